"""Another harness's log is read in the way that a bank's protocols ask for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from tinyops import progress
from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.protocols.generation import Generation
from tinyops.protocols.likelihood import Choice, Letter
from tinyops.protocols.prompts import Prompt, Prompter
from tinyops.protocols.protocol import Protocol
from tinyops.readers.logs.find import find_logs
from tinyops.readers.logs.log import Log, Reply
from tinyops.readers.logs.scores import CHANCE_OVERLAP, metric_names, named
from tinyops.readers.matching import Document, Matcher
from tinyops.readers.tables import Source
from tinyops.records import Answer, Item
from tinyops.settings import Settings

_LIKELIHOOD_METRICS = {"acc", "acc_norm"}


class LogReading:
    """The reading of logs for one bank, which notes where they were run under another protocol."""

    def __init__(self, bank: Bank, metrics: list[str], settings: Settings) -> None:
        self._bank, self._metrics, self._settings = bank, metrics, settings
        self._digests = {scenario: protocol.digest for scenario, protocol in bank.protocols.items()}
        # Grading needs no shots, and a bank that ships no text has none.
        self._prompter = cache(lambda scenario: Prompter(bank.protocols[scenario].model_copy(update={"shots": 0})))
        self.other_protocol: set[str] = set()
        """The scenarios whose logs show that they were not run by the bank's protocol."""

    def settle(self, log: Log, matched: dict[Document, str]) -> Log:
        """Return the log with only the scores that count for the bank. `matched` gives each document's item."""
        items = [self._bank.item(matched[sample.document]) for sample in log.samples]
        if replies := [sample.reply for sample in log.samples if sample.reply]:
            scores = self._grade(log, items, replies)
            graded = [replace(one, scores={"score": score}) for one, score in zip(log.samples, scores, strict=True)]
            return replace(log, samples=graded)
        scenarios = sorted({item.scenario for item in items} & self._bank.protocols.keys())
        offered = metric_names(log)
        own = [name for scenario in scenarios for name in _own_metrics(self._bank.protocols[scenario])]
        preferred = [*self._metrics, *self._bank.about.get("metric", ()), *own, *(["exact_match"] if own else [])]
        chosen = named(offered, preferred) or offered
        self.other_protocol |= {
            name for name in scenarios if _differs(self._bank.protocols[name], log, offered, chosen)
        }
        narrowed = [{name: one.scores[name] for name in chosen if name in one.scores} for one in log.samples]
        return replace(
            log, samples=[replace(one, scores=kept) for one, kept in zip(log.samples, narrowed, strict=True)]
        )

    def _grade(self, log: Log, items: list[Item], replies: list[Reply]) -> list[float]:
        """Grade an exported task's outputs, so that they count exactly as in `tinyops eval`."""
        prompts = []
        for item, reply in zip(items, replies, strict=True):
            protocol = self._bank.protocols.get(item.scenario)
            if protocol is None or self._digests[item.scenario] not in reply.digests:
                raise InputError(f"{log.name} was exported from a bank with another protocol. Use that bank.")
            if reply.prompt_changed != protocol.chat:
                self.other_protocol.add(item.scenario)
            # A bank may hold only the hash of an item's text, which the exported text has just matched.
            prompts.append(self._prompter(item.scenario)(replace(item, fields=reply.fields | dict(item.fields))))
        answers = [_answer(prompt, reply) for prompt, reply in zip(prompts, replies, strict=True)]
        if any(isinstance(prompt.protocol.scoring, Generation) for prompt in prompts):
            from tinyops.answering.grading import Grading

            answers = Grading(self._settings).grade(prompts, answers)
        return [answer.score for answer in answers]


def warn_of_other_protocols(bank: Bank, sources: Sequence[Source]) -> None:
    """Say so if reference models' logs record another way of asking than the bank's."""
    matcher, found = Matcher(bank.items), []
    paths = [Path(source) for source in sources if bank.protocols and isinstance(source, str | Path)]
    for log in (log for path in paths for log in find_logs(path)):
        ways = {name: way for name, protocol in bank.protocols.items() if (way := _asked_otherwise(protocol, log))}
        if not ways or any(sample.reply for sample in log.samples):  # an exported task has its shots in the prompt
            continue
        matched = matcher.match(log.task, (sample.document for sample in log.samples)).values()
        own = [ways[name] for item in matched if (name := bank.item(item).scenario) in ways]
        if len(own) >= CHANCE_OVERLAP * len(log.samples):
            found.append(f"{log.name} was run {own[0]}")
    if found:
        message = "Some logs (%d) are of another protocol than the bank's: %s. Leave them out, or fit by theirs."
        progress.log.warning(message, len(found), found[0])


def _answer(prompt: Prompt, reply: Reply) -> Answer:
    scoring, item = prompt.protocol.scoring, prompt.item
    if isinstance(scoring, Generation):
        return Answer(item.item_id, item.scenario, np.nan, reply.prompt, reply.outputs[0])
    values = np.array(reply.outputs, dtype=float)
    score = scoring.score(prompt.options, values) if np.isfinite(values).all() else np.nan
    return Answer(item.item_id, item.scenario, score, reply.prompt, "")


def _own_metrics(protocol: Protocol) -> list[str]:
    """Return lm-eval's names for the protocol's way of scoring."""
    if protocol.task:
        return [protocol.task.metric]
    scoring = protocol.scoring
    if isinstance(scoring, Generation):
        if scoring.compare != "number":
            return []
        return ["exact_match,strict-match" if "####" in scoring.pattern else "exact_match,flexible-extract"]
    if isinstance(scoring, Choice) and scoring.per_character:
        return ["acc_norm"]
    return ["acc", "acc_norm"] if isinstance(scoring, Letter) else ["acc"]


def _asked_otherwise(protocol: Protocol, log: Log) -> str | None:
    """Return the first way in which a log records that its prompts were not the protocol's."""
    if log.shots not in (None, protocol.shots):
        return f"with {log.shots} shots"
    if (framing := log.framing) is None:
        return None
    if (framing.chat_template is not None) != protocol.chat:
        return f"{'without' if protocol.chat else 'with'} a chat template"
    if protocol.chat_template not in (None, framing.chat_template):
        return "with another chat template"
    if framing.has_system_prompt != bool(protocol.system):
        return f"{'without' if protocol.system else 'with'} a system prompt"
    if protocol.chat and protocol.shots and not framing.shots_as_turns:
        return "with its shots in one turn"
    return None


def _differs(protocol: Protocol, log: Log, offered: list[str], chosen: list[str]) -> bool:
    own = set(_own_metrics(protocol))
    if _asked_otherwise(protocol, log):
        return True
    if isinstance(protocol.scoring, Generation) and own.isdisjoint(offered):
        return _LIKELIHOOD_METRICS.issuperset(chosen)
    return own.isdisjoint(chosen)
