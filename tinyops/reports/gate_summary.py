"""A gate's verdict is summarised as Markdown for a pull request, with ids and scores but no item's text."""

from collections.abc import Callable, Mapping, Sequence

from tinyops.procedures.gate.verdict import RuleResult, Verdict

HEADERS = ("Scenario", "Rule", "Kind", "Outcome", "Estimate", "Bounds", "Items", "Note")
_IDS_SHOWN = 20


def check_row(check: RuleResult, quote: Callable[[str], str] = str) -> list[str]:
    """Return one rule's table cells, in the order of `HEADERS`. `quote` escapes those that hold users' text."""

    def points(share: float | None) -> str:
        return "" if share is None else f"{100 * share:{'+' if check.rule.compares else ''}.1f}"

    return [
        quote(check.rule.scenario),
        check.rule.condition,
        "blocking" if check.rule.blocking else "advisory",
        check.outcome,
        points(check.estimate),
        "" if check.low is None else f"{points(check.low)} to {points(check.high)}",
        str(check.asked),
        check.note and quote(check.note),
    ]


def gate_summary(verdict: Verdict, title: str, facts: Mapping[str, str]) -> str:
    """Return the verdict as Markdown: a table of the rules, then `facts` and the items gained and lost."""
    rows = [HEADERS, ["---"] * len(HEADERS), *(check_row(check, _cell) for check in verdict.checks)]
    return "\n".join(
        [
            f"## Gate: {verdict.outcome} for {_code(title)}",
            "",
            *(f"| {' | '.join(row)} |" for row in rows),
            "",
            f"Figures are in points, and a difference is candidate − champion. The candidate gave {verdict.asked} "
            f"answers. A wrong pass has a chance of at most {100 * verdict.alpha:g}%, and so has a wrong fail.",
            "",
            *(f"- {name}: {_code(text)}" for name, text in facts.items()),
            *(f"- {name}: {_ids(ids)}" for name, ids in (("Gained", verdict.gained), ("Lost", verdict.lost)) if ids),
            "",
        ]
    )


def _ids(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _IDS_SHOWN} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(map(_code, ids[:_IDS_SHOWN])) + more


def _code(text: str) -> str:
    """Return the text as a code span, in which nothing counts as markup, a link or a mention."""
    return "`" + "".join(c if c.isprintable() else " " for c in text).replace("`", "'") + "`"


def _cell(text: str) -> str:
    return _code(text.replace("\\", "/").replace("|", "\\|"))
