"""`--chat` takes a bank's chat variant, except in a run that began without it."""

import re
from dataclasses import replace

import pandas as pd
import pytest

import tinyops
from tests.banks import steps
from tests.models import save_tiny
from tinyops.bank.identity import BankIdentity
from tinyops.readers.identity import text_hash
from tinyops.workflows.banks import prepare
from tinyops.workflows.banks.prepare import BankOptions, PreparedBank


def sums(numbers):
    return pd.DataFrame(
        {"item_id": f"q{n}", "scenario": "sums", "question": f"{n} + 1?", "answer": n + 1, "solution": f"#### {n + 1}"}
        for n in numbers
    )


@pytest.fixture
def bank():
    return tinyops.new_bank(sums(range(2)), "gsm8k", sums(range(10, 15)))


def test_the_variant_needs_no_shots_and_yields_to_a_protocol_or_shots_that_are_named(make_services, tmp_path, bank):
    services = make_services(cache_dir=tmp_path)
    hashed = tuple(replace(one, fields={"text_hash": text_hash(one.fields)}) for one in bank.items)
    ready = replace(bank, items=hashed, protocols={"sums": tinyops.load_protocol("gsm8k")})

    def asked_by(**options):
        protocol = BankOptions(ready, sums(range(2)), chat=True, **options).open(services).bank.protocols["sums"]
        return protocol.name, protocol.chat, protocol.shots

    assert asked_by() == asked_by(shots=0) == asked_by(fewshot=sums(range(10, 15))) == ("gsm8k_chat", True, 0)
    assert asked_by(protocol="gsm8k") == ("gsm8k", True, 5)
    assert asked_by(shots=2) == ("gsm8k", True, 2)


@pytest.mark.servers
def test_a_run_of_the_first_release_goes_on_through_the_template(cli, services, run_id, tmp_path, monkeypatch, bank):
    bank.save(tmp_path / "bank")
    first, second = (save_tiny(tmp_path / f"checkpoint-{step}", seed=step) for step in (1, 2))
    options, identity = ("--bank", tmp_path / "bank", "--chat"), PreparedBank.identity.func
    with monkeypatch.context() as patch:
        old = property(lambda self: BankIdentity(**identity(self).model_dump(exclude={"extractors", "weighting"})))
        patch.setattr(PreparedBank, "identity", old)
        patch.setattr(prepare, "chat_protocol", lambda protocol: protocol)
        assert cli("eval", first, "--run-id", run_id, *options).exit_code == 0
    go_on = "eval", second, "--run-id", run_id, *options
    series = re.search(r"tinyops regrade .*--series ([\w-]+)`", " ".join(cli(*go_on).stderr.split()))[1]
    assert cli("regrade", run_id, *options).exit_code == cli(*go_on, "--series", series).exit_code == 0
    assert steps(services, run_id, f"{series}/mean/gp_irt") == [1, 2]
    assert cli("bank", "rescore", run_id, *options, "--from-series", series, "--series", "again").exit_code == 0
