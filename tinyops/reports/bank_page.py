"""The HTML page of a bank shows its held-out errors, its items' curves and the items that look faulty."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.collections import LineCollection

from tinyops.bank.bank import Bank
from tinyops.bank.fits import ValidationResult
from tinyops.procedures.fit.item_report import ITEM_FLAGS, item_report
from tinyops.readers.identity import QUESTION_FIELDS
from tinyops.reports.charts import ACCENT, BAD, BEST, CARD, MUTED, chart, svg
from tinyops.reports.page import render
from tinyops.stats.population import Population, ability_of, at

MAX_CURVES = 24
MAX_DOTS = 1500


def bank_page(bank: Bank, ref: str) -> str:
    """Return a self-contained HTML page about the bank, which the page calls `ref`."""
    rows = item_report(bank) if bank.staged else []
    sections = [_section(bank, name, [row for row in rows if row["scenario"] == name]) for name in bank.scenarios]
    return render("bank.html", bank=bank, ref=ref, sections=sections, item_flags=ITEM_FLAGS)


def _section(bank: Bank, scenario: str, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return what the page's template shows of one scenario. `rows` is that scenario's item report."""
    fit, known = bank.fits[scenario], bank.reference_scores(scenario)
    section = {"name": scenario, "fit": fit, "size": len(bank.columns[scenario]), "known": list(known.values())}
    if not rows:
        return section
    anchors, order = bank.anchor_set(scenario).positions, list(ITEM_FLAGS)
    flagged = [{**row, "text": _question(bank, row["item_id"])} for row in rows if row["flags"]]
    by_difficulty = np.array(sorted(anchors, key=lambda position: rows[position]["difficulty"]))
    return section | {
        "flagged": sorted(flagged, key=lambda row: (order.index(row["flags"][0]), row["discrimination"])),
        "error_chart": fit.checks and _error_chart(fit.checks),
        "curves_chart": _curves_chart(bank.staged[scenario].population, _evenly_spaced(by_difficulty, MAX_CURVES)),
        "items_chart": _items_chart(rows, anchors),
        "thinned": len(rows) > MAX_DOTS,
    }


def _question(bank: Bank, item_id: str) -> str:
    """Return an item's question, or an empty string if the bank is private or lacks it."""
    fields = {} if bank.private else bank.item(item_id).fields
    return next((str(fields[name]) for name in QUESTION_FIELDS if fields.get(name)), "")


def _evenly_spaced(values: np.ndarray, limit: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(limit, len(values))).round().astype(int)]


def _error_chart(checks: Sequence[ValidationResult]) -> Markup:
    axes = chart("Items asked", "Error (points)")
    for held_out, error, style, colour in (
        ("families", "random_error", "o--", MUTED),
        ("families", "error", "o-", ACCENT),
        ("strongest", "error", "o", BEST),
    ):
        errors = {one.anchors: 100 * getattr(one, error) for one in checks if one.held_out == held_out}
        axes.plot(list(errors), list(errors.values()), style, color=colour, markersize=4.5)
    axes.set(xticks=sorted({one.anchors for one in checks}), ylim=(0, None))
    return svg(axes)


def _curves_chart(population: Population, positions: np.ndarray) -> Markup:
    axes, scores = chart("A model's score (points)", "Item's expected score"), np.linspace(0, 1, 41)
    curves = at(population.curves[:, positions], ability_of(scores)).T
    axes.axvspan(100 * population.scores.min(), 100 * population.scores.max(), color=MUTED, alpha=0.12, linewidth=0)
    lines = [np.column_stack([100 * scores, curve]) for curve in curves]
    axes.add_collection(LineCollection(lines, colors=ACCENT, alpha=0.55, linewidths=1))
    axes.set(xlim=(0, 100), ylim=(0, 1.02))
    return svg(axes)


def _items_chart(rows: Sequence[Mapping[str, Any]], anchors: np.ndarray) -> Markup:
    axes = chart("Difficulty", "Discrimination")
    places = np.array([(row["difficulty"], row["discrimination"]) for row in rows])
    shown, flagged = _evenly_spaced(np.arange(len(rows)), MAX_DOTS), np.array([bool(row["flags"]) for row in rows])
    axes.plot(*places[shown[~flagged[shown]]].T, "o", color=MUTED, alpha=0.3, markersize=2.5, mew=0)
    axes.plot(*places[shown[flagged[shown]]].T, "o", color=BAD, alpha=0.7, markersize=3, mew=0)
    axes.plot(*places[anchors].T, "o", color=ACCENT, markersize=4.5, mec=CARD, mew=0.5)
    return svg(axes)
