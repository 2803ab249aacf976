"""A registered model is compared with the champion. The verdict is recorded, and a pass may promote it."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest
from typing import Any

import xxhash

from tinyops.answering.asker import Asker
from tinyops.answering.grading import Grading
from tinyops.bank.bank import Bank
from tinyops.bank.identity import BankIdentity
from tinyops.errors import InputError
from tinyops.procedures.gate.decide import decide, sampled_items
from tinyops.procedures.gate.policy import EACH, MEAN, Policy, PolicyRef, load_policy
from tinyops.procedures.gate.verdict import RuleResult, Verdict
from tinyops.procedures.measure.sampling import FreshTrials
from tinyops.progress import log, task
from tinyops.records import Answer, Origin
from tinyops.reports.gate_summary import gate_summary
from tinyops.tracking.answers import store_answers
from tinyops.tracking.gates import Attempt, CandidateVersion
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.diagnostics import FLAG_LIMITS, Diagnostics, diagnose, raised_flags
from tinyops.workflows.models import Models, items_at_once
from tinyops.workflows.services import Services
from tinyops.workflows.sources import find_source

_FLAG_CAUSES = {"cut_off": "outputs on {} hit the token limit", "truncated": "prompts on {} lost their start"}
_FLAG_REMEDIES = {"cut_off": "raise max_tokens", "truncated": "use fewer shots"}


@dataclass(frozen=True)
class GateResult:
    """A gate's verdict, with all that is recorded beside it."""

    verdict: Verdict
    origins: Mapping[str, Origin]
    """The origin of the `candidate`, and of the `champion` if there is one."""
    bank: BankIdentity
    policy: Policy
    run_id: str
    earlier: Sequence[Attempt]
    diagnostics: Mapping[str, Diagnostics]
    """The diagnostics of each role's answers."""
    weighted_by_subscenario: Sequence[str]

    @property
    def title(self) -> str:
        return " against ".join(origin.checkpoint for origin in self.origins.values())

    @property
    def remarks(self) -> dict[str, str]:
        """What a reader should know besides the checks: answers, their lengths, flags and the weighting."""
        lengths = [
            f"{role} {found['output_tokens']:.0f} on {scenario}"
            for role, own in self.diagnostics.items()
            for scenario, found in own.items()
            if "output_tokens" in found
        ]
        accepted = [text for _, _, flag, text in _flags(self.diagnostics) if flag in self.policy.accepted_flags]
        count = self.verdict.champion_asked
        remarks = {
            "Answers of the champion": [f"{count}, cached ones included"] if count > self.verdict.asked else [],
            "Mean output in tokens": lengths,
            "Accepted by the policy": accepted,
            "Each subscenario counts equally in": self.weighted_by_subscenario,
        }
        return {name: "; ".join(parts) for name, parts in remarks.items() if parts}

    @property
    def summary(self) -> str:
        facts = {role.title(): f"{one.fingerprint}, {one.engine}, {one.dtype}" for role, one in self.origins.items()}
        facts |= {"Bank": f"{self.bank.ref} ({self.bank.digest})", "Run": self.run_id}
        facts |= self.remarks
        if self.earlier:
            facts["Earlier attempts"] = ", ".join(f"{one.outcome} as version {one.version}" for one in self.earlier)
        return gate_summary(self.verdict, self.title, facts)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON, as `verdict.json` holds it."""
        return self.verdict.to_dict() | {
            **{role: asdict(origin) for role, origin in self.origins.items()},
            "bank": self.bank.to_dict(),
            "policy": self.policy.model_dump(mode="json", exclude_none=True),
            "diagnostics": dict(self.diagnostics),
            "weighted_by_subscenario": list(self.weighted_by_subscenario),
            "run_id": self.run_id,
            "attempt": len(self.earlier) + 1,
        }


def gate(
    services: Services,
    model: str,
    choice: BankOptions,
    policy: PolicyRef | None = None,
    *,
    alias: str = "champion",
    promote: bool = False,
) -> GateResult:
    """Gate the version `models:/NAME/VERSION`. With `promote`, a pass moves `alias` to it."""
    policy, prepared = load_policy(policy or Policy()), choice.open(services)
    bank, candidate = prepared.bank, CandidateVersion(services.store, model, alias)
    policy.rules_for(bank.scenarios, has_champion=candidate.champion is not None)
    versions = {"candidate": candidate.version, "champion": candidate.champion}
    uris = {role: candidate.uri(version) for role, version in versions.items() if version}

    with Models(services, bank.protocols.values()) as opener, task("Answers") as advance:
        models = {role: opener.open(find_source(services, uri)) for role, uri in uris.items()}
        origins = {role: checkpoint.origin for role, checkpoint in models.items()}
        fingerprint, *opponent = (origin.fingerprint for origin in origins.values())
        earlier = candidate.attempts(fingerprint)
        seed = _kept_seed(services.settings.seed, earlier, samples=bool(sampled_items(bank, policy).any()))
        attempt = candidate.begin(fingerprint, seed, " ".join([*opponent, bank.digest]), origins["candidate"].step)
        askers = {
            role: Asker(one, prepared.prompt_for, Grading(services.settings), advance) for role, one in models.items()
        }
        asks = {role: FreshTrials(asker.ask, asker.prefetch) for role, asker in askers.items()}
        # Other weights get other items, so that no candidate can be tuned to the gate's.
        own_seed = xxhash.xxh32_intdigest(f"{seed}/{fingerprint}".encode())
        at_once = 1 if "batch" in policy.model_fields_set else items_at_once(services.settings, models.values(), [bank])
        verdict = decide(bank, asks["candidate"], asks.get("champion"), seed=own_seed, policy=policy, at_once=at_once)
        if verdict.outcome == "pass" and FLAG_LIMITS.keys() - policy.accepted_flags:
            asks["candidate"](_to_judge_flags(bank, policy, askers["candidate"].answers))

    diagnostics = {role: diagnose(asker.answers) for role, asker in askers.items()}
    rivals = [one for one in earlier if one.contest == attempt.contest]
    verdict = verdict.doubting(lambda check: _flagged(check, diagnostics, policy) or _failed_before(check, rivals))
    gate_result = GateResult(
        verdict, origins, prepared.identity, policy, attempt.run_id, earlier, diagnostics, bank.weighted_by_subscenario
    )
    candidate.record(attempt.run_id, verdict, gate_result.to_dict(), gate_result.summary)
    for role, asker in askers.items():
        store_answers(services.store, attempt.run_id, role, asker.answers, bank.private)
    if promote and verdict.outcome == "pass":
        candidate.promote()
    return gate_result


def _kept_seed(given: int, earlier: Sequence[Attempt], samples: bool) -> int:
    if not earlier or (first := earlier[0].seed) == given:
        return given
    if samples:  # the workers sample by the given seed
        raise InputError(f"These weights were first gated with seed {first}, which a rerun keeps. Give --seed {first}.")
    log.info("These weights were first gated with seed %d, which a rerun keeps.", first)
    return first


def _to_judge_flags(bank: Bank, policy: Policy, answers: Sequence[Answer]) -> list[str]:
    """Return the random items that give each scenario of a blocking rule as many answers as an evaluation has.

    A test can pass after 16 answers, among which a tenth of cut-off outputs often leaves no trace.
    """
    ruled = {rule.scenario for rule in policy.rules if rule.blocking}
    asked, wanted = {answer.item_id for answer in answers}, []
    for scenario, part in bank.columns.items():
        if ruled & {scenario, MEAN, EACH}:
            sample = bank.ids_of(part[bank.stored_anchors(scenario, "random").positions])
            short = len(sample) - len(asked.intersection(bank.ids_of(part)))
            fresh = [item for item in sample if item not in asked]
            wanted.append(random.Random(0).sample(fresh, max(0, short)))
    in_turn = [item for turn in zip_longest(*wanted) for item in turn if item is not None]
    return in_turn[: policy.budget and max(0, policy.budget - len(answers))]


def _flags(diagnostics: Mapping[str, Diagnostics]) -> Iterator[tuple[str, str, str, str]]:
    """Yield the role, scenario and name of each flag that an evaluation would raise, and its cause in words."""
    for role, own in diagnostics.items():
        for scenario, shares in own.items():
            for flag in raised_flags(shares):
                yield role, scenario, flag, f"{shares[flag]:.0%} of the {role}'s {_FLAG_CAUSES[flag].format(scenario)}"


def _flagged(check: RuleResult, diagnostics: Mapping[str, Diagnostics], policy: Policy) -> str:
    return "; ".join(
        f"{cause}: {_FLAG_REMEDIES[flag]}, or put {flag} in the policy's accepted_flags"
        for role, scenario, flag, cause in _flags(diagnostics)
        if flag not in policy.accepted_flags and check.rule.scenario in (scenario, MEAN)
        if role == "candidate" or check.rule.compares
    )


def _failed_before(check: RuleResult, attempts: Sequence[Attempt]) -> str:
    """Return why a pass is in doubt if the rule failed in an earlier attempt, or else nothing.

    Another batch size or rule draws other items, and that must be no second chance. The exact score may overrule.
    """
    runs = [one.run_id for one in attempts if check.rule.claim in one.failed]
    return f"it failed in run {runs[0]}" if runs and check.outcome == "pass" and not check.exact else ""
