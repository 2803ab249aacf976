"""Tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.table import Table

    from tinyops.results import Estimate, Result
    from tinyops.workflows.evaluate.publish import Evaluation


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> Table:
    """Every cell is plain text. A column without any is left out."""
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
    return None if share is None else f"{100 * share:.1f}"


def with_interval(found: Estimate) -> str:
    return f"{points(found.score)} ({points(found.low)} to {points(found.high)})"


def result_notes(results: Sequence[Result]) -> list[str]:
    """Say what each of the results' flags means, and where subscenarios count equally."""
    from tinyops.results import FLAGS, weighting_notes

    raised = {flag for result in results for found in (*result.values(), result.mean) for flag in found.flags}
    meanings = [f"{flag}: {meaning}" for flag, meaning in FLAGS.items() if flag in raised]
    return meanings + weighting_notes(name for result in results for name in result.weighted_by_subscenario)


def evaluation_table(evaluation: Evaluation) -> Table:
    from tinyops.workflows.evaluate.publish import with_mean

    def row(name: str, found: Estimate) -> list[Any]:
        measured, samples = evaluation.diagnostics.get(name, {}), evaluation.samples.get(name)
        log_probability = measured.get("right_log_probability")
        return [
            name,
            with_interval(found),
            evaluation.full and points(with_mean(evaluation.full)[name].score),
            found.asked,
            samples and f"{points(samples.bayes.mean)} ± {points(samples.bayes.std)}",
            None if log_probability is None else f"{log_probability:.3f}",
            *(f"{measured[share]:.0%}" if share in measured else None for share in ("unparsed", "cut_off")),
            f"{measured['output_tokens']:.0f}" if "output_tokens" in measured else None,
            ", ".join(found.flags),
        ]

    headers = (
        "Scenario",
        "Score (95% interval)",
        "Full",
        "Items",
        "Bayes@N",
        "Log-prob.",
        "Unparsed",
        "Cut off",
        "Tokens",
        "Flags",
    )
    return table(headers, [row(*pair) for pair in with_mean(evaluation).items()])


def steps_table(evaluations: Sequence[Evaluation]) -> Table:
    """A row for each checkpoint of one run."""
    from tinyops.workflows.evaluate.publish import with_mean

    def cell(evaluation: Evaluation, name: str) -> str:
        truth = f", true {points(with_mean(evaluation.full)[name].score)}" if evaluation.full else ""
        return with_interval(with_mean(evaluation)[name]) + truth

    rows = [
        [one.step, *(cell(one, name) for name in with_mean(one)), ", ".join(one.mean.flags)]
        for one in sorted(evaluations, key=lambda one: one.step)
    ]
    return table(["Step", *with_mean(evaluations[0]), "Flags"], rows)
