from markdown_it import MarkdownIt

from tinyops.procedures.gate.policy import Rule
from tinyops.procedures.gate.verdict import RuleResult, Verdict
from tinyops.reports.gate_summary import gate_summary


def test_users_text_stays_text():
    text = "a\\|b | `<img src=x>`\n# [link](x) **bold**"
    check = RuleResult(Rule(scenario=text, max_drop=0.01), "fail", -0.052, -0.1, -0.02, 64, text)
    summary = gate_summary(Verdict((check,), 64, (text,), (text,) * 25, 0.05, 0), text, {"Bank": text})
    page = MarkdownIt("commonmark").enable("table").render(summary)
    assert not any(tag in page for tag in ("<img", "<a ", "<h1", "<strong"))
    cells = [line for line in page.splitlines() if line.startswith("<td>")]
    assert cells[1:7] == [
        f"<td>{x}</td>" for x in ("difference &gt; -1", "blocking", "fail", "-5.2", "-10.0 to -2.0", 64)
    ]
    assert "and 5 more" in page
