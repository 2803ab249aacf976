"""Prompt templates are raced on checkpoints, and the comparison is logged to MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tinyops.answering.asker import Asker
from tinyops.answering.grading import Grading
from tinyops.checkpoints.locate import Source
from tinyops.errors import InputError
from tinyops.procedures.prompts.race import ITEMS, Race, check_size, race
from tinyops.procedures.prompts.templates import TemplatesRef, apply_template, read_templates
from tinyops.progress import task
from tinyops.protocols.catalog import ProtocolRefs
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.readers.items import read_examples
from tinyops.readers.tables import Source as Table
from tinyops.records import Answer, Origin
from tinyops.reports.template_chart import template_chart
from tinyops.settings import load_settings
from tinyops.tasks.choice import Metrics, TaskChoice, Tasks
from tinyops.tracking.answers import store_answers
from tinyops.tracking.comparisons import ComparisonLog
from tinyops.workflows.banks.prepare import BankOptions, PreparedBank
from tinyops.workflows.banks.resolve import BankLike
from tinyops.workflows.evaluate.diagnostics import diagnose, raised_flags
from tinyops.workflows.models import Models, items_at_once
from tinyops.workflows.services import Services
from tinyops.workflows.sources import find_source


@dataclass(frozen=True)
class PromptRanking(Race):
    """One checkpoint's race, with where it came from and where it was logged."""

    origin: Origin
    run_id: str
    flags: Mapping[str, tuple[str, ...]]
    """The flags that each template raised, as keys of `tinyops.results.FLAGS`."""
    weighted_by_subscenario: tuple[str, ...]


def compare_prompts(
    checkpoint: str | Path,
    bank: BankLike | None,
    templates: TemplatesRef,
    *,
    scenarios: Sequence[str] = (),
    per_template: int = ITEMS,
    even: bool = False,
    items: Table | None = None,
    protocol: ProtocolRefs = None,
    fewshot: Table | None = None,
    task: Tasks = None,
    metric: Metrics = None,
    exact_prompts: bool = False,
    confirm_run_unsafe_code: bool = False,
    **settings: Any,
) -> PromptRanking:
    """Rank prompt templates on a checkpoint, and log the comparison to a new MLflow run.

    Args:
        checkpoint: A folder, hub name, URL, or `runs:/` or `models:/` URI.
        bank: A bank or its reference. With None, give `items` and `protocol`.
        templates: A YAML file or a list. Each template has a `name` and changes to the bank's protocols.
        scenarios: The scenarios to compare on, by default all.
        per_template: The budget, as the average number of answers per template and scenario.
        even: Whether every template gets the same share of the budget, however poor it looks.
        items: A file or table of items, or the text of a bank that has none.
        protocol: A protocol's name or file, in place of the bank's.
        fewshot: Solved examples to draw shots from.
        task: lm-eval tasks, as in `tinyops.evaluate`, with `metric`, `exact_prompts` and `confirm_run_unsafe_code`.
        **settings: Any of `tinyops.settings.Settings`, and `config`, a YAML file of them.

    Returns:
        The templates' `standings`, best first, with the `finding` in one sentence.

    Example:
        ranking = tinyops.compare_prompts("out/checkpoint-500", "starter", "conf/templates.yaml")
        print(ranking.finding)
    """
    tasks = TaskChoice.of(task, metric, exact_prompts, confirm_run_unsafe_code)
    with Services(load_settings(**settings)) as services:
        services.expect_models([checkpoint])
        comparison = PromptComparison(
            services, BankOptions(bank, items, protocol, fewshot, task=tasks), templates, scenarios
        )
        return comparison.compare([checkpoint], per_template, even)[0]


class PromptComparison:
    """The templates to compare, each checked against every item before any model is touched."""

    def __init__(
        self, services: Services, choice: BankOptions, templates: TemplatesRef, scenarios: Sequence[str] = ()
    ) -> None:
        self._services, self._templates, self._base = services, read_templates(templates), choice.open(services)
        bank = self._base.bank
        if unknown := set(scenarios) - set(bank.scenarios):
            raise InputError(f"The bank has no scenario {min(unknown)!r}. Choose from: {', '.join(bank.scenarios)}.")
        self._scenarios = tuple(dict.fromkeys(scenarios)) or bank.scenarios
        examples = () if choice.fewshot is None else read_examples(choice.fewshot)
        self._protocols: dict[str, Mapping[str, Protocol]] = {
            name: apply_template(bank, template, self._scenarios, examples)
            for name, template in self._templates.items()
        }
        self._prepared = {name: PreparedBank(bank.under(own), self._base.ref) for name, own in self._protocols.items()}

    def preview(self) -> dict[str, list[Prompt]]:
        """Return each template's prompt for the first item of every scenario."""
        bank = self._base.bank
        firsts = [bank.items[bank.columns[scenario][0]].item_id for scenario in self._scenarios]
        return {name: list(map(prepared.prompt_for, firsts)) for name, prepared in self._prepared.items()}

    def compare(
        self, checkpoints: Sequence[str | Path], per_template: int = ITEMS, even: bool = False
    ) -> list[PromptRanking]:
        """Race the templates on each checkpoint, whose place in the list is the step of its metrics."""
        check_size(len(self._templates), per_template)
        Grading(self._services.settings).prepare(one for own in self._protocols.values() for one in own.values())
        done: list[PromptRanking] = []
        weighted = tuple(name for name in self._base.bank.weighted_by_subscenario if name in self._scenarios)
        for step, source in enumerate([find_source(self._services, ref) for ref in checkpoints]):
            origin, found, answers = self._race(source, per_template, even)
            flags = {name: raised_flags(*diagnose(given).values()) for name, given in answers.items()}
            context: dict[str, Any] = {
                "origin": origin,
                "run_id": self._log.run_id,
                "weighted_by_subscenario": weighted,
            }
            done.append(PromptRanking(**vars(found) | context, flags=flags))
            self._log.add(found, step, origin.checkpoint)
            private = self._base.bank.private
            for name, child in self._log.children.items():
                store_answers(self._services.store, child, f"checkpoint-{step}", answers[name], private)
            chart = template_chart({one.origin.checkpoint: one for one in done})
            self._log.sum_up({"checkpoints": [one.to_dict() for one in done]}, chart)
        return done

    @cached_property
    def _log(self) -> ComparisonLog:
        return ComparisonLog(self._services.store, self._base.identity, self._templates)

    def _race(self, source: Source, per_template: int, even: bool) -> tuple[Origin, Race, dict[str, list[Answer]]]:
        bank, settings = self._base.bank, self._services.settings
        # Chat templates go first: a tokenizer that refuses one then does so before the weights are loaded.
        names = sorted(self._protocols, key=lambda name: not any(one.chat for one in self._protocols[name].values()))
        sampled = [name for name in names if self._protocols[name].keys() & self._prepared[name].bank.sampled_scenarios]
        total = len(names) * sum(min(per_template, len(bank.columns[scenario])) for scenario in self._scenarios)
        models = Models(self._services, (one for own in self._protocols.values() for one in own.values()))
        with task(Path(source.name).name, total) as advance, models:
            model, grading = models.open(source), Grading(settings)
            askers = {name: Asker(model, self._prepared[name].prompt_for, grading, advance) for name in names}
            asks = {name: asker.ask for name, asker in askers.items()}

            def prefetch(items: Mapping[str, list[str]]) -> None:
                Asker.prefetch_together({askers[name]: [(item, 0) for item in own] for name, own in items.items()})

            at_once = items_at_once(settings, [model], (prepared.bank for prepared in self._prepared.values()))
            options: dict[str, Any] = {"even": even, "sampled": sampled, "at_once": at_once, "prefetch": prefetch}
            found = race(bank, asks, per_template, settings.seed, scenarios=self._scenarios, **options)
        return model.origin, found, {name: asker.answers for name, asker in askers.items()}
