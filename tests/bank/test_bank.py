import json
from dataclasses import replace

import pytest

from tests.populations import answers, fitted
from tests.replay import Row, plain_bank
from tinyops.bank.bank import read_bank
from tinyops.bank.combine import combine_banks
from tinyops.bank.storage import ANCHOR_SETS, ITEMS, MANIFEST, PARAMETERS
from tinyops.errors import BankError
from tinyops.procedures.measure.measure import measure

MODEL = answers([0.3], 5)[0]


def test_a_saved_bank_measures_the_same_and_keeps_notes(tmp_path):
    bank = replace(fitted(), about={"credit": "Someone"})
    plain_bank(quiz=5).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    bank.save(tmp_path)
    loaded = read_bank(tmp_path)
    assert loaded.digest == bank.digest != fitted().digest
    assert measure(loaded, Row(bank, MODEL)) == measure(bank, Row(bank, MODEL))
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_bank_of_items_alone_has_the_hash_that_runs_of_release_0_1_are_pinned_to():
    assert plain_bank(100, quiz=[10, 200]).digest == "aa1c8c4096c9"


def test_saving_does_not_replace_another_folder(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(BankError, match="not a bank"):
        plain_bank(quiz=5).save(tmp_path)


@pytest.mark.parametrize("name", [MANIFEST, ITEMS, PARAMETERS, ANCHOR_SETS])
def test_a_file_that_is_cut_short_is_noticed(tmp_path, name):
    fitted().save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(BankError, match="damaged"):
        read_bank(tmp_path)


def test_an_edit_is_noticed(tmp_path):
    fitted().save(tmp_path)
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    manifest["settings"]["fits"]["prose"]["reach"] = 0.1
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(BankError, match="content hash"):
        read_bank(tmp_path)


@pytest.mark.parametrize("method", ["staged", "paper"])
def test_combined_banks_estimate_as_they_do_apart(method, tmp_path):
    banks = replace(plain_bank(10, quiz=50), about={"private": True}, seed=5), fitted(method)
    combine_banks(banks).save(tmp_path)
    both = read_bank(tmp_path)
    together = measure(both, Row(both, [*MODEL[:50], *MODEL]))
    for bank in banks:
        for scenario, alone in measure(bank, Row(bank, MODEL)).items():
            assert (together[scenario].score, together[scenario].asked) == pytest.approx((alone.score, alone.asked))
    assert both.about["private"]
    assert both.reference_scores("prose") == banks[1].reference_scores("prose")
    with pytest.raises(BankError, match="'quiz' is in 2"):
        combine_banks([banks[0], both])


def test_about_keeps_any_json(tmp_path):
    about = {"credit": ["a", None], "parent": None, "private": 1, "own": {"limit": float("inf")}}
    replace(plain_bank(quiz=5), about=about).save(tmp_path)
    assert read_bank(tmp_path).about == about
