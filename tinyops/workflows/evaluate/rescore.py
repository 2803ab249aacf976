"""A run's stored scores are estimated again with another version of its bank, or of the estimator."""

from collections import Counter
from dataclasses import replace
from functools import partial

from tinyops.errors import BankError
from tinyops.procedures.measure.measure import measure
from tinyops.procedures.measure.sampling import average
from tinyops.settings import Settings
from tinyops.stats.constants import ESTIMATOR_VERSION
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.banks.prepare import BankOptions, PreparedBank
from tinyops.workflows.evaluate.replay import StoredRun, replay
from tinyops.workflows.evaluate.score import audit_seed
from tinyops.workflows.evaluate.summarise import Evaluation, trials_of
from tinyops.workflows.evaluate.transcript import Transcript, answers_to
from tinyops.workflows.services import Services


def rescore(services: Services, run_id: str, choice: BankOptions, source: str) -> tuple[str, list[Evaluation]]:
    """Estimate each step of the series `source` again, and return the new series' name and its evaluations."""
    stored = StoredRun(RunLog(services.store, run_id, source))
    logged = stored.records[0].bank
    # A bank that is given here has a weighting of its own, which only one that the user asked for outranks.
    prepared = replace(choice, weighting=logged.weighting, earlier=logged).open(services)
    if not logged.has_protocols_of(prepared.identity):
        raise BankError(
            f"The run was answered under {logged.protocols}, and this bank asks by "
            f"{prepared.identity.protocols}. Ask the checkpoints again with `tinyops watch --once --series NAME`."
        )
    if prepared.identity.uses_extractors:  # the stored grades are taken as they are
        stored.log.check_extractors(prepared.identity, logged)
    return replay(services, prepared, stored, partial(_for_this_bank, services.settings, prepared))


def _for_this_bank(settings: Settings, prepared: PreparedBank, record: Record, stored: Transcript) -> Transcript:
    answers, opening, full = (
        list(filter(prepared.would_ask, x)) for x in (stored.answers, stored.opening, stored.full)
    )
    known = {item: average(trials) for item, trials in trials_of(full).items()}
    full = full if len(known) == len(prepared.bank.items) else []
    scenario_of = {answer.item_id: answer.scenario for answer in answers}
    audit = tuple(item for item in stored.audit if item in scenario_of)
    is_unchanged = record.bank.digest == prepared.bank.digest and all(
        str(found.estimator).endswith(f"/{ESTIMATOR_VERSION}") for found in record.result.values()
    )
    is_banks_pick = not (stored.design and stored.design.baselines)
    if full and is_banks_pick and not is_unchanged:  # with every answer there, the bank can ask as it would a model
        count, seed = max(Counter(map(scenario_of.get, audit)).values(), default=0), audit_seed(settings, record.origin)
        long = prepared.bank.long_scenarios(settings.long_output)
        asked = measure(prepared.bank, lambda ids: [known[item] for item in ids], count, seed, one_round=long)
        answers, audit = answers_to(asked.answers, full), asked.audit
    design = stored.design and replace(stored.design, audit=audit)
    return replace(stored, answers=answers, audit=audit, opening=opening, full=full, design=design)
