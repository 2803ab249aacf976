"""Charts are drawn with Matplotlib and embedded in pages as SVG.

Titles and legends are HTML, so no text from a user ever reaches Matplotlib.
"""

import io
import re

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

# Stand-ins, which become the style sheet's variables, so that charts follow the reader's light or dark scheme.
_COLOURS = ("accent", "best", "bad", "ink", "muted", "line", "card")
ACCENT, BEST, BAD, INK, MUTED, LINE, CARD = (f"#01010{number}" for number in range(len(_COLOURS)))
_MARGINS = (0.56, 0.2, 0.48, 0.12)
"""The left, right, bottom and top margins, in inches. They are fixed, so that charts line up."""


def chart(x_label: str, y_label: str, wide: bool = False) -> Axes:
    """Return empty axes in the style that all charts share."""
    (width, height), (left, right, bottom, top) = (5.6, 3.0) if wide else (3.7, 2.5), _MARGINS
    place = left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height
    axes = Figure(figsize=(width, height)).add_axes(place, axisbelow=True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)
    axes.grid(axis="y", color=LINE, linewidth=0.8)
    axes.tick_params(length=0, pad=5, labelsize=9.5, labelcolor=MUTED)
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    axes.set_xlabel(x_label, color=MUTED, size=9.5)
    axes.set_ylabel(y_label, color=MUTED, size=9.5, labelpad=6)
    return axes


def step_chart(y_label: str, span: tuple[int, int], wide: bool) -> Axes:
    """Return empty axes whose x axis covers the training steps in `span`."""
    axes, padding = chart("Step", y_label, wide), max(0.03 * (span[1] - span[0]), 0.5)
    axes.set_xlim(span[0] - padding, span[1] + padding)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return axes


def svg(axes: Axes) -> Markup:
    """Return the chart as compact inline SVG that takes its colours and fonts from the page."""
    drawn = io.StringIO()
    with rc_context({"svg.fonttype": "none", "text.usetex": False, "savefig.bbox": "standard"}):
        axes.figure.savefig(drawn, format="svg", transparent=True)  # type: ignore[union-attr]
    text = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", drawn.getvalue(), flags=re.DOTALL)
    text = re.sub(r'(?<=<g) id="[^"]*"|font-family: [^;"]*;? ?', "", text[text.index("<svg") :])
    text = re.sub(r"#01010(\d)\b", lambda colour: f"var(--{_COLOURS[int(colour[1])]})", text)
    text = re.sub(r'(?<=\.\d\d)\d+(?=[ ")])', "", text)  # coordinates, to a hundredth of a point
    return Markup(re.sub(r"\s+", " ", text))
