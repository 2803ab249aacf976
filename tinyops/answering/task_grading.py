"""A task scores the answers to its prompts, which it gets in the form that lm-eval's own models give."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tinyops.errors import InputError
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.stops import before_stop
from tinyops.protocols.task_ref import Replies, TaskRef
from tinyops.protocols.thinking import without_thinking
from tinyops.records import Answer


def scored_by_tasks(pairs: Sequence[tuple[Prompt, Answer]]) -> list[tuple[Prompt, Answer]]:
    """Return the pairs with a score or a failure for each answer to a task's prompt. The others stay as they are."""
    by_task: dict[TaskRef, dict[int, tuple[Prompt, Answer]]] = defaultdict(dict)
    for number, (prompt, answer) in enumerate(pairs):
        if prompt.protocol.task and (answer.output or not answer.failure):  # else there is nothing to score
            by_task[prompt.protocol.task][number] = prompt, answer
    scored = list(pairs)
    for task, own in by_task.items():
        found = task.loaded().scores(task.metric, [(pair[0].item, _replies(*pair)) for pair in own.values()])
        for (number, (prompt, answer)), one in zip(own.items(), found, strict=True):
            answer = replace(answer, score=one.score, failure=one.failure)
            if isinstance(scoring := prompt.protocol.scoring, Generation):
                is_open = not any(stop in _outside_thoughts(scoring, answer, answer.output) for stop in scoring.stop)
                answer = replace(answer, unparsed=one.unparsed, cut_off=answer.cut_off and is_open)
            scored[number] = prompt, answer
    return scored


def _replies(prompt: Prompt, answer: Answer) -> Replies:
    scoring = prompt.protocol.scoring
    if isinstance(scoring, Generation):
        outputs = [answer.output, *answer.further_outputs]
        if len(outputs) != prompt.repeats or not answer.prompt.endswith(prompt.reply_start):
            raise InputError(
                f"The task {prompt.item.subscenario!r} sets `repeats` or `gen_prefix`, which this way of running a "
                "model does not apply. Use an engine that has the model's tokenizer."
            )
        return [[before_stop(_outside_thoughts(scoring, answer, output), scoring.stop) for output in outputs]]
    greedy = answer.greedy or [False] * len(answer.log_likelihoods)
    return [[pair] for pair in zip(answer.log_likelihoods, greedy, strict=True)]


def _outside_thoughts(scoring: Generation, answer: Answer, output: str) -> str:
    return without_thinking(output, scoring.thinking_tags, answer.prompt)
