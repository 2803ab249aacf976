"""Results are shown in the terminal as tables."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.table import Table

    from tinyops.procedures.prompts.race import Standing
    from tinyops.results import Change, Estimate, Result
    from tinyops.workflows.evaluate.summarise import Evaluation

_DIAGNOSTICS = (
    ("Log-prob.", "right_log_probability", ".3f"),
    ("Unparsed", "unparsed", ".0%"),
    ("Cut off", "cut_off", ".0%"),
    ("Tokens", "output_tokens", ".0f"),
)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> Table:
    """Return a table whose cells are all plain text. A column without any text is left out."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from tinyops.progress import printable

    cells = [["" if cell is None else printable(cell) for cell in row] for row in rows]
    used = [column for column in range(len(headers)) if not cells or any(row[column] for row in cells)]
    built = Table(box=box.SIMPLE_HEAD, title=title and Text(printable(title), "bold"), title_justify="left")
    for column in used:
        built.add_column(Text(printable(headers[column])), overflow="fold")
    for row in cells:
        built.add_row(*(Text(row[column]) for column in used))
    return built


def points(share: float | None) -> str | None:
    """Write a share in [0, 1] as points out of 100."""
    return None if share is None else f"{100 * share:.1f}"


def with_interval(found: Estimate | Standing) -> str:
    """Write an estimate and its interval in points."""
    return f"{points(found.score)} ({points(found.low)} to {points(found.high)})"


def result_notes(results: Sequence[Result]) -> list[str]:
    """Say where a score fell, what each flag means, and where subscenarios count equally."""
    from tinyops.results import FLAGS, weighting_notes

    raised = {flag for result in results for found in (*result.values(), result.mean) for flag in found.flags}
    meanings = [f"{flag}: {meaning}" for flag, meaning in FLAGS.items() if flag in raised]
    falls = [f"At step {fall.step}, {fall}." for result in results for fall in result.falls]
    return falls + meanings + weighting_notes(name for result in results for name in result.weighted_by_subscenario)


def evaluation_table(evaluation: Evaluation) -> Table:
    """Return a table with a row for each scenario of one evaluation."""

    def row(name: str, found: Estimate) -> dict[str, Any]:
        measured, samples = evaluation.diagnostics.get(name, {}), evaluation.samples.get(name)
        return {
            "Scenario": name,
            "Score (95% interval)": with_interval(found),
            "Since the start": _change(evaluation.since_start, name),
            "Since the step before": _change(evaluation.since_previous, name),
            "Full": evaluation.full and points(evaluation.full.with_mean[name].score),
            "Items": found.asked,
            "Bayes@N": samples and f"{points(samples.bayes.mean)} ± {points(samples.bayes.std)}",
            **{header: format(measured[key], form) if key in measured else None for header, key, form in _DIAGNOSTICS},
            "Flags": ", ".join(found.flags),
        }

    rows = [row(*pair) for pair in evaluation.with_mean.items()]
    return table(list(rows[0]), [list(one.values()) for one in rows])


def steps_table(evaluations: Sequence[Evaluation]) -> Table:
    """Return a table with a row for each checkpoint of one run."""

    def cell(evaluation: Evaluation, name: str) -> str:
        truth = f", true {points(evaluation.full.with_mean[name].score)}" if evaluation.full else ""
        return with_interval(evaluation.with_mean[name]) + truth

    rows = [
        [
            one.step,
            *(cell(one, name) for name in one.with_mean),
            _change(one.since_start, "mean"),
            ", ".join(one.mean.flags),
        ]
        for one in sorted(evaluations, key=lambda one: one.step)
    ]
    return table(["Step", *evaluations[0].with_mean, "Mean since the start", "Flags"], rows)


def _change(change: Change | None, name: str) -> str | None:
    found = change and (change if name == "mean" else change.scenarios.get(name))
    return found.as_change if found else None
