import pytest

from tinyops.bank.identity import BankIdentity
from tinyops.bank.ref import BankRef

KINDS = {
    "starter": "built-in",
    "quiz": "registered",
    "quiz@current": "registered",
    "quiz/3": "registered",
    "/banks/made in May": "folder",
    "starter+quiz/3+/banks/own": "combined",
    "/gone/a+~nobody-at-all/01": "combined",
    "items in a+b.jsonl": "items",
    "items given in Python": "items",
    "a bank given in Python": "object",
}


@pytest.mark.parametrize(("text", "kind"), KINDS.items())
def test_a_reference_is_stored_as_the_text_that_it_was_read_from(text, kind):
    stored = {"ref": text, "digest": "d", "protocols": "p"}
    assert BankIdentity(**stored).ref.kind == kind
    assert BankIdentity(**stored).to_dict() == stored


def test_a_folder_may_have_a_plus_in_its_name(tmp_path):
    (folder := tmp_path / "c++").mkdir()
    assert BankRef.parse(folder).banks == (BankRef(kind="folder", name=str(folder)),)


def test_an_alias_is_pinned_to_the_version_of_the_same_bank():
    pinned = BankRef.parse("quiz/3+sums/1")
    assert str(BankRef.parse("sums@current+quiz/4+starter").pinned_to(pinned)) == "sums/1+quiz/4+starter"
