"""The chart of a prompt comparison shows each template's score with its interval."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from tinyops.procedures.prompts.race import Race


def template_chart(races: Mapping[str, Race]) -> Figure:
    """Draw a row per template, in the first checkpoint's order, with a colour per checkpoint."""
    names = [standing.template for standing in next(iter(races.values())).standings]
    figure = Figure(figsize=(8, 1.6 + len(names) * (0.2 + 0.12 * len(races))), layout="constrained")
    axes, marks = figure.subplots(), []
    for number, race in enumerate(races.values()):
        shift = 0.7 * ((number + 0.5) / len(races) - 0.5)
        rows = [names.index(one.template) + shift for one in race.standings]
        marks += axes.plot([100 * one.score for one in race.standings], rows, "o")
        lows, highs = ([100 * getattr(one, end) for one in race.standings] for end in ("low", "high"))
        axes.hlines(rows, lows, highs, color=marks[-1].get_color())
    axes.set_yticks(range(len(names)), [_label(name) for name in names])
    axes.set(xlabel="Score, with its 95% interval (points)", ylim=(len(names) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(marks, [_label(name) for name in races], loc="outside upper left", frameon=False)
    return figure


def _label(text: str) -> str:
    """Return a short label, with dollar signs escaped because Matplotlib reads a formula between them."""
    short = text if len(text) <= 50 else f"{text[:15]}…{text[-34:]}"
    return "".join(c if c.isprintable() else " " for c in short).replace("$", r"\$")
