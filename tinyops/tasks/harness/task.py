"""One of lm-eval's tasks answers for single documents here, in any order, as it would in a whole evaluation."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from cachetools import LRUCache
from lm_eval.defaults import DEFAULT_OTHER_SEED

from tinyops.errors import InputError
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.protocols.task_ref import Replies, TaskScore
from tinyops.records import Item
from tinyops.tasks.harness import scoring
from tinyops.tasks.harness.faults import is_of_the_setup, where
from tinyops.tasks.harness.requests import as_prompt, build_requests, changed_by, decoding
from tinyops.tasks.harness.version import version_of
from tinyops.tasks.outline import TaskOutline

_NO_MATCH = "[invalid]"
"""What lm-eval's filters give for a reply that holds no answer."""
_CACHED_PASSES = 8


class HarnessTask:
    """This wraps a task with its documents, and with what made-up replies have shown about its metrics."""

    def __init__(self, task: Any) -> None:
        if getattr(task, "MULTIMODAL", False):
            raise InputError(f"The task {task.task_name!r} has images or sound, and tinyops asks only by text.")
        self._task, self._documents, config = task, list(task.eval_docs), task.config
        self._passes: LRUCache[str, list[list[Any]]] = LRUCache(_CACHED_PASSES)
        self._trial = cache(self._score_if_sure_of)
        requests = build_requests(task, self._documents[0], 0, shots=0)
        generates = requests[0].request_type == "generate_until"
        generation, ignored = decoding(requests[0].args[1]) if generates else (None, [])
        self._metrics, refused = scoring.sort_metrics(task, self._documents[0], self._made_up_replies(requests))
        if requests[0].request_type == "loglikelihood_rolling":
            refused |= dict.fromkeys(self._metrics, "needs the likelihood of whole documents")
            self._metrics = {}
        self.outline = TaskOutline(
            name=task.task_name,
            version=version_of(task, self._documents),
            documents=json.loads(json.dumps(self._documents, default=str)),
            shots=config.num_fewshot,
            delimiter=config.target_delimiter,
            separator=config.fewshot_delimiter,
            generation=generation,
            metrics=list(self._metrics),
            refused=refused,
            ignored=ignored,
        )

    def prompt(self, position: int, protocol: Protocol, item: Item, changes: dict[str, str]) -> Prompt:
        """Return a document's requests under the protocol, and under these `changes` of the task's settings."""
        assert protocol.task
        with changed_by(self._task, protocol, changes):
            requests = self._requests(position, protocol)
            prompt = as_prompt(self._task, self._documents[position], requests, protocol, item)
        if not prompt.options:
            return prompt
        # A task may tell the right choices in any way, but always by its scores.
        metric, count = protocol.task.metric, len(requests)
        options = tuple(
            option._replace(right=not option.alone and self._trial(metric, position, number, count, True) > 0.5)
            for number, option in enumerate(prompt.options)
        )
        needs_greedy = any(
            self._trial(metric, position, number, count, False) <= 0.5
            for number, one in enumerate(options)
            if one.right
        )
        return replace(prompt, options=options, needs_greedy=needs_greedy)

    def scores(self, metric: str, answered: Sequence[tuple[int, Replies]]) -> list[TaskScore]:
        """Filter and score the replies to the documents at these positions."""
        documents = [self._documents[position] for position, _ in answered]
        pairs = [(document, replies) for document, (_, replies) in zip(documents, answered, strict=True)]
        results = scoring.filtered(self._task, self._metrics[metric][1], pairs)
        return [self._score(metric, *pair) for pair in zip(documents, results, strict=True)]

    def _score(self, metric: str, document: Any, results: list[Any]) -> TaskScore:
        name = self.outline.name
        try:
            value = scoring.metric_values(self._task, document, results).get(self._metrics[metric][0], math.nan)
        except (Exception, SystemExit) as error:
            if is_of_the_setup(error):
                raise
            return TaskScore(math.nan, failure=f"the task {name!r} raised {where(error)}")
        if (score := scoring.as_score(value)) is None:
            others = ", ".join(repr(other) for other in self._metrics if other != metric) or "none"
            raise InputError(f"The metric {metric!r} of {name!r} {scoring.NO_MEAN}. Its others are: {others}.")
        failure = f"the task {name!r} gave no {metric}" if math.isnan(score) else None
        return TaskScore(score, unparsed=isinstance(results[0], str) and results[0] == _NO_MATCH, failure=failure)

    def _score_if_sure_of(self, metric: str, position: int, chosen: int, requests: int, is_greedy: bool) -> float:
        return self.scores(metric, [(position, scoring.favouring(chosen, requests, is_greedy))])[0].score

    def _requests(self, position: int, protocol: Protocol) -> list[Any]:
        assert protocol.task
        task, own = self._task, self.outline.shots
        shots = min(own or 0, protocol.shots) if protocol.task.own_shots or own == 0 else protocol.shots
        if shots > len(pool := getattr(getattr(task, "sampler", None), "df", range(shots))):
            raise InputError(f"The task {task.task_name!r} has {len(pool)} solved examples. Give fewer --shots.")
        # From the seed that lm-eval starts with, each document gets the shots that it would give to the first.
        task.set_fewshot_seed(DEFAULT_OTHER_SEED)
        if not (shots and protocol.task.exact_prompts):
            return build_requests(task, self._documents[position], position, shots, protocol)
        if (key := protocol.digest) not in self._passes:  # a document's shots depend on all the draws before it
            documents = enumerate(self._documents)
            self._passes[key] = [build_requests(task, one, number, shots, protocol) for number, one in documents]
        return self._passes[key][position]

    def _made_up_replies(self, requests: Sequence[Any]) -> list[Replies]:
        """Return replies to the first document that should give low and high scores."""
        if requests[0].request_type == "loglikelihood_rolling":
            return []
        if requests[0].request_type == "loglikelihood":
            return [scoring.favouring(chosen, len(requests)) for chosen in range(len(requests))]
        target = self._task.doc_to_target(self._documents[0])
        texts = "", str(target[0] if isinstance(target, list) and target else target)
        return [[[text] * (requests[0].repeats or 1)] for text in texts]
