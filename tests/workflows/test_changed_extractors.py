"""A run that began with other extractors is never continued in silence."""

import re

import pytest

from tests.models import save_tiny
from tests.workflows.test_regrade import ITEMS
from tinyops.bank.identity import BankIdentity
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.workflows.banks.prepare import PreparedBank


@pytest.fixture
def begin(tmp_path, monkeypatch, cli, run_id):
    """Logs step 1 as release 0.1 did, with no version of the extractors, and returns the command for step 2."""
    monkeypatch.chdir(tmp_path)

    def begin(scoring):
        (tmp_path / "own.yaml").write_text(f"prompt: '{{{{ question }}}}'\nscoring: {scoring}")
        bank_without_reference(ITEMS, protocol="own.yaml").save("bank")
        first, second = (save_tiny(tmp_path / f"checkpoint-{step}", seed=step) for step in (1, 2))
        identity = PreparedBank.identity.func
        with monkeypatch.context() as patch:
            old = property(lambda self: BankIdentity(**identity(self).model_dump(exclude={"extractors"})))
            patch.setattr(PreparedBank, "identity", old)
            assert cli("eval", first, "--run-id", run_id, "--bank", "bank").exit_code == 0
        return "eval", second, "--run-id", run_id, "--bank", "bank"

    return begin


def test_a_run_goes_on_by_the_commands_that_the_refusal_names(begin, cli, services, run_id):
    go_on = begin("{kind: generation, max_tokens: 3, compare: letter}")
    for command in (("bank", "rescore", run_id, "--bank", "bank"), go_on):
        refused = cli(*command)
        message = " ".join(refused.stderr.split())
        assert (refused.exit_code, "version 1 of the answer extractors" in message) == (1, True)
    regrade, series = (quoted.split() for quoted in re.findall("`(.*?)`", message))
    assert cli(*regrade[1:]).exit_code == cli(*go_on, *series).exit_code == 0
    history = services.store.client.get_metric_history
    steps = [[point.step for point in history(run_id, f"{name}/estimate_answers")] for name in ("tinyops", series[1])]
    assert steps == [[1], [1, 2]]


def test_a_run_of_likelihoods_goes_on_as_it_is(begin, cli):
    assert cli(*begin("{kind: choice}")).exit_code == 0
