"""The HTML page of a training run shows its scores and loss by step, and its best checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import NullFormatter

from tinyops.reports.charts import ACCENT, BAD, BEST, CARD, INK, step_chart, svg
from tinyops.reports.page import render
from tinyops.reports.standings import Standings
from tinyops.results import FLAGS, Estimate, Result, weighting_notes

Loss = tuple[str, np.ndarray, np.ndarray]
"""A metric's name, steps and values."""
MAX_DOTS = 40
"""A chart with more checkpoints than this draws a line without markers."""
SCORE_BINS, LOSS_BINS = 150, 300
"""Longer series are averaged into this many bins."""
LOG_SCALE_RATIO = 30
"""The loss is drawn on a log scale if its peak is more than this many times its median."""


def run_page(
    standings: Standings, loss: Loss | None, gaps: Sequence[tuple[int, str, str]], facts: Mapping[str, Any]
) -> str:
    """Return a self-contained HTML page about a run. Each of `gaps` is an evaluation that gave no score."""
    checkpoints = standings.checkpoints
    scenarios = list(dict.fromkeys(name for one in checkpoints for name in one.estimate))
    unscored = sorted({step for step, _, _ in gaps} - {one.step for one in checkpoints})
    steps = [checkpoints[0].step, checkpoints[-1].step, *unscored, *(loss[1][[0, -1]] if loss else ())]
    span = min(steps), max(steps)
    raised = {flag for one in checkpoints for flag in (*one.estimate.mean.flags, *one.result.mean.flags)}
    return render(
        "run.html",
        **facts,
        standings=standings,
        scenarios=scenarios,
        weighting_notes=weighting_notes(checkpoints[-1].estimate.weighted_by_subscenario),
        gaps=gaps,
        unscored=unscored,
        averaged=len(checkpoints) > SCORE_BINS,
        flags={flag: meaning for flag, meaning in FLAGS.items() if flag in raised},
        mean_chart=_score_chart(standings, None, unscored, span),
        charts={name: _score_chart(standings, name, unscored, span) for name in scenarios if len(scenarios) > 1},
        loss=loss and {"name": loss[0], "chart": _loss_chart(*loss[1:], span), "broken": np.isnan(loss[2]).sum()},
    )


def _score_chart(standings: Standings, scenario: str | None, unscored: Sequence[int], span: tuple[int, int]) -> Markup:
    """Draw a scenario's score by step, or the mean score if `scenario` is None."""

    def part(result: Result | None) -> Estimate | None:
        return None if result is None else result.get(scenario) if scenario else result.mean

    def table(results: Mapping[int, Result | None]) -> np.ndarray:
        found = {step: part(result) for step, result in results.items()}
        rows = [(step, 100 * one.score, 100 * one.low, 100 * one.high) for step, one in found.items() if one]
        return np.reshape(rows, (-1, 4)).T

    axes, checkpoints = step_chart("Score (points)", span, wide=not scenario), standings.checkpoints
    estimates = table({one.step: one.estimate for one in checkpoints})
    steps, scores, lows, highs = (_bin_means(row, _bin_starts(len(row), SCORE_BINS)) for row in estimates)
    few = len(steps) <= MAX_DOTS
    if len(steps) == 1:
        axes.vlines(steps, lows, highs, color=ACCENT, alpha=0.16, linewidth=12)
    axes.fill_between(steps, lows, highs, color=ACCENT, alpha=0.16, linewidth=0)
    axes.plot(steps, scores, color=ACCENT, linewidth=1.8 if few else 1.4, marker="o" if few else "", markersize=4)
    axes.plot(*table({one.step: one.full for one in checkpoints})[:2], "x", color=INK, markersize=5, zorder=4)
    if not scenario:
        tied = set(standings.tied)
        ties = table({one.step: standings.compared(one) for one in checkpoints if one.step in tied})[:2]
        if few:
            axes.plot(*ties, "o", color=BEST, markerfacecolor=CARD, markeredgewidth=1.5, markersize=7)
        else:
            axes.plot(*ties, "o", color=BEST, markersize=2, zorder=1.5)
        best = standings.best
        axes.plot(best.step, 100 * standings.compared(best).mean.score, "o", color=BEST, mec=CARD, ms=10)
        on_axis: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False, "scaley": False}
        axes.plot(unscored, np.zeros(len(unscored)), "^", color=BAD, markersize=5, zorder=4, **on_axis)
    return svg(axes)


def _loss_chart(steps: np.ndarray, values: np.ndarray, span: tuple[int, int]) -> Markup:
    """Draw the loss by step. A long history is binned, with a band over each bin's range to keep spikes visible."""
    axes = step_chart("Loss", span, wide=True)
    starts = _bin_starts(len(steps), LOSS_BINS)
    middles, means = _bin_means(steps, starts), _bin_means(values, starts)
    lows, highs = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    axes.fill_between(middles, lows, highs, color=INK, alpha=0.2, linewidth=0)
    axes.plot(middles, means, color=INK, linewidth=1.4)
    if (
        np.isfinite(values).any()
        and np.nanmin(values) > 0
        and np.nanmax(values) > LOG_SCALE_RATIO * np.nanmedian(values)
    ):
        axes.set_yscale("log")
        axes.set_ylabel("Loss (log scale)")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.tick_params(which="minor", length=0)
    return svg(axes)


def _bin_starts(count: int, bins: int) -> np.ndarray:
    return np.linspace(0, count, min(count, bins), endpoint=False).astype(int)


def _bin_means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the mean of each bin's finite values."""
    counts = np.add.reduceat(np.isfinite(values), starts)
    return np.add.reduceat(np.nan_to_num(values), starts) / np.where(counts, counts, np.nan)
