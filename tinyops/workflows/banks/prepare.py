"""A bank is prepared for asking: its items get their text, and its scenarios their protocols."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinyops.answering.grading import Grading
from tinyops.bank.bank import Bank
from tinyops.bank.identity import BankIdentity
from tinyops.bank.ref import LONGEST_STORED, BankRef
from tinyops.errors import BankError, InputError
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.procedures.fit.resize import resized
from tinyops.procedures.fit.reweight import reweighted
from tinyops.protocols import extractors
from tinyops.protocols.catalog import ProtocolRefs, assign_protocols, chat_protocol, load_protocol
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt, Prompter
from tinyops.protocols.protocol import Protocol
from tinyops.readers.tables import Source
from tinyops.records import Answer, Item, Weighting
from tinyops.tasks.choice import TaskChoice
from tinyops.tasks.load import check_options, makings_of_bank
from tinyops.workflows.banks.item_text import has_text, with_text
from tinyops.workflows.banks.resolve import BankLike, resolve_bank
from tinyops.workflows.banks.task_banks import with_tasks
from tinyops.workflows.banks.text_cache import TextCache
from tinyops.workflows.services import Services

if TYPE_CHECKING:
    from tinyops.tracking.run_log import RunLog


def metric_name(scenario: str) -> str:
    """Return the scenario's part of a metric's name, in the few characters that MLflow allows."""
    return re.sub(r"[^\w-]+", "_", scenario)[:100]


def through_chat(protocols: Mapping[str, Protocol]) -> dict[str, Protocol]:
    """Return the protocols with their prompts sent through the model's chat template."""
    return {scenario: protocol.model_copy(update={"chat": True}) for scenario, protocol in protocols.items()}


@dataclass(frozen=True)
class PreparedBank:
    """A bank in which every scenario has a protocol, and every item its text."""

    bank: Bank
    ref: BankRef
    weighting: Weighting | None = None
    """The weighting that the user asked for, which has been applied to the bank."""
    anchors: int | None = None
    """The same for the number of anchors."""

    def __post_init__(self) -> None:
        bank = self.bank
        if bare := next((item for item in bank.items if not has_text(item)), None):
            raise BankError(
                f"The bank has no text for items such as {bare.item_id!r}, so no model can be asked. "
                "Give --items a file that holds the questions, or use `tinyops estimate` on a harness's log."
            )
        if unset := [scenario for scenario in bank.scenarios if scenario not in bank.protocols]:
            raise BankError(f"There is no protocol for {unset[0]!r}. Give --protocol, and --fewshot if it has shots.")
        names = ["mean", *map(metric_name, bank.scenarios)]
        if clash := next((name for name in names if names.count(name) > 1), None):
            raise BankError(f"Two sets of metrics would be named {clash!r} in MLflow. Rename the scenario.")

    @cached_property
    def identity(self) -> BankIdentity:
        """What the bank's results say of it."""
        own = self.bank.protocols.values()
        protocols = ", ".join(sorted({f"{one.name} {one.digest}" for one in own}))[:LONGEST_STORED]
        version = {"extractors": extractors.VERSION} if any(isinstance(one.scoring, Generation) for one in own) else {}
        asked_for: dict[str, Any] = {"weighting": self.weighting, "anchors": self.anchors}
        return BankIdentity(ref=self.ref, digest=self.bank.digest, protocols=protocols, **asked_for, **version)

    @cached_property
    def _prompters(self) -> dict[str, Prompter]:
        return {scenario: Prompter(protocol) for scenario, protocol in self.bank.protocols.items()}

    def would_ask(self, answer: Answer) -> bool:
        """Return whether a stored answer is to one of these items, under the same prompt and decoding."""
        return answer.item_id in self.bank.column_of and answer.prompt_digest == self.prompt_for(answer.item_id).digest

    def prompt_for(self, item_id: str) -> Prompt:
        """Render an item's prompt under its scenario's protocol."""
        item = self.bank.items[self.bank.column_of[item_id]]
        return self._prompters[item.scenario](item)


@dataclass(frozen=True)
class BankOptions:
    """A bank, or items with no bank yet, and how the user wants them asked."""

    bank: BankLike | None = None
    items: Source | None = None
    protocol: ProtocolRefs = None
    fewshot: Source | None = None
    shots: int | None = None
    chat: bool = False
    anchors: int | None = None
    weighting: Weighting | None = None
    """The weighting of an earlier series, which holds unless the settings name another."""
    task: TaskChoice = TaskChoice()  # noqa: RUF009
    """lm-eval tasks in place of `items`, or those that `bank` was fitted from."""
    earlier: BankIdentity | None = None
    """The bank of an earlier series, whose number of anchors holds and whose protocols `chat` does not replace."""

    @property
    def has_items(self) -> bool:
        """Whether it gives items of its own, as a table or as tasks."""
        return self.items is not None or bool(self.task)

    def as_flags(self) -> str:
        """Return the choice as text, by which a watcher knows whether another's checkpoints are its to score."""
        given = {"bank": self.bank, "items": self.items, "protocol": self.protocol, "fewshot": self.fewshot}
        words = [f"--{name} {_as_word(value)}" for name, value in given.items() if value is not None]
        words += self.task.flags() + [f"--shots {self.shots}"] * (self.shots is not None) + ["--chat"] * self.chat
        return " ".join(words + [f"--anchors {self.anchors}"] * (self.anchors is not None))

    def makings(self) -> dict[str, Any]:
        """Return the arguments that make a new bank of these items or tasks."""
        given = {"items": self.items, "protocol": self.protocol, "fewshot": self.fewshot, "shots": self.shots}
        return makings_of_bank(self.task, **given)

    def open(self, services: Services, run_log: RunLog | None = None) -> PreparedBank:
        """Load and prepare the bank. With a run, it must be the bank that the run began with."""
        pinned = run_log.pinned_bank() if run_log else None
        weighting = services.settings.weighting or self.weighting or (pinned.lasting_weighting if pinned else None)
        anchors = earlier.anchors if self.anchors is None and (earlier := pinned or self.earlier) else self.anchors
        if self.bank is None:
            bank, ref = self._from_items(weighting, anchors)
        else:
            check_options(self.task, protocol=self.protocol)
            bank, ref = self._from_bank(services, self.bank, pinned)
            bank = resized(with_tasks(bank, self.task, self.shots), anchors)
        bank = reweighted(bank, weighting)
        if self.chat:
            bank = bank.under(through_chat(bank.protocols))
        prepared = PreparedBank(bank, ref, weighting, anchors)
        Grading(services.settings).prepare(bank.protocols.values())
        if run_log:
            run_log.check_bank(prepared.identity, pinned)
        return prepared

    def _from_items(self, weighting: Weighting | None, anchors: int | None) -> tuple[Bank, BankRef]:
        if not self.has_items:
            raise InputError("There is nothing to ask. Give --bank, --task, or --items with --protocol.")
        bank = bank_without_reference(anchors=anchors or 100, weighting=weighting, **self.makings())
        return bank, BankRef.of_items(f"the task {', '.join(bank.scenarios)}" if self.task else self.items)

    def _from_bank(self, services: Services, ref: BankLike, pinned: BankIdentity | None) -> tuple[Bank, BankRef]:
        bank, fixed_ref = resolve_bank(services, ref, pinned.ref if pinned else None)
        kept, earlier = TextCache(bank, services.settings), pinned or self.earlier
        # Release 0.1 left out the items that a benchmark had gained.
        bank = with_text(bank, self.items, kept, adding=not (earlier and earlier.is_of_first_release))
        if self.chat and not self.protocol:
            # Release 0.1 sent the bank's own protocol through the chat template, and its runs go on that way.
            begun = f", {earlier.protocols}" if earlier else ""
            free = {name: chat_protocol(one) for name, one in bank.protocols.items() if f", {one.name} " not in begun}
            bank = bank.under({name: one for name, one in free.items() if self.shots in (None, one.shots)})
        # A bank that ships no text has no shots either, so the ones that it gets now are its own.
        of_tasks = set() if self.protocol else {name for name, one in bank.protocols.items() if one.task}
        plain = {name: one for name, one in bank.protocols.items() if not one.task}
        unshot = {name: one for name, one in plain.items() if one.shots and not one.examples}
        if not (unshot or self.protocol or self.fewshot is not None or self.shots is not None):
            return bank, fixed_ref
        wanted = self.protocol or plain
        if self.fewshot is not None:
            examples: Sequence[Item] = kept.read_copy(self.fewshot, "examples")
        else:
            shots = (
                self.shots
                if self.shots is not None or not isinstance(wanted, str | Path)
                else load_protocol(wanted).shots
            )
            examples = () if shots == 0 else kept.examples(unshot)
        asked = [item for item in bank.items if item.scenario not in of_tasks]
        protocols = assign_protocols(asked, wanted, examples, self.shots)
        if self.items is not None and self.fewshot is not None:  # shots alone may be a trial, and no local copy
            kept.keep_examples(examples)
        own = {
            name: one.model_copy(update={"examples": protocols[name].examples})
            for name, one in unshot.items()
            if name in protocols
        }
        return replace(bank, protocols={**bank.protocols, **own}).under(protocols), fixed_ref


def _as_word(given: object) -> str:
    if not isinstance(given, str | Path):
        return f"<the script's {type(given).__name__}>"
    return str(Path(given).resolve() if Path(given).exists() else given)
