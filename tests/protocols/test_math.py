"""`compare: math` on model-written outputs."""

import pytest

from tests.protocols.outputs import generating

EQUAL = [
    ("\\boxed{12.5\\%}", "12.5"),
    ("\\boxed{12.5}", "12.5\\%"),
    ("\\boxed{12.5\\%}", "0.125"),
    ("\\boxed{10^{ 10^{10} }}", "10^{10^{10}}"),
    ("\\boxed{\\frac{1}{\\sqrt2}}", "\\sqrt{2}/2"),
    ("\\boxed{1.6×10⁻¹⁹}", "1.6\\times10^{-19}"),
    ("\\boxed{1.6e-19}", "16 \\times 10^{-20}"),
    ("\\boxed{0.0000002}", "2\\times10^{-7}"),
    ("\\boxed{0.333333}", "\\frac13"),
    ("\\boxed{0.1x + 0.2x}", "\\frac{3x}{10}"),
    ("\\boxed{x = 5}", "5"),
    ("\\boxed{5 \\text{ cm}}", "5"),
    ("\\boxed{5}", "5\\text{ cm}"),
    ("\\boxed{5 \\text{ square units}}", "5"),
    ("\\boxed{5 \\text{ centimetres}}", "5\\text{ cm}"),
    ("The answer is $abc$.", "cba"),
    ("It costs $5 for 2, so one costs $2.50.", "\\frac52"),
    ("The answer is\n\\[\nx^2 + 1\n\\]\nfor all 3 cases.", "1+x^2"),
    ("So $x = 3$ and $y = 4$, which gives\n$$xy = 12$$\nWe are done.", "12"),
    ("\\boxed{5 \\text{ inches}}", "5\\mbox{ inches}"),
    ("\\boxed{\\$32{,}348}", "\\$32,\\!348"),
    ("\\boxed{4:30 \\text{ PM}}", "4:30\\text{ p.m.}"),
    ("\\boxed{\\text{east}}", "\\text{East}"),
    ("\\boxed{Evelyn}", "\\text{Evelyn}"),
    ("\\boxed{C}", "\\text{(C)}"),
    ("\\boxed{5, 2}", "2, 5"),
    ("\\boxed{[2, \\infty)}", "[2,\\infty)"),
    ("\\boxed{3 + 2\\mathrm{i}}", "2i+3"),
    ("\\boxed{\\begin{pmatrix} 0.5 \\\\ 2 \\end{pmatrix}}", "\\begin{pmatrix} 1/2 \\\\ 2 \\end{pmatrix}"),
    ("\\boxed{4}. No, that is off. \\boxed{8}", "8"),
    ("The answer is 2√3.", "\\sqrt{12}"),
    ("The answer is $\\frac{\\pi}{2}$, as 3 checks show.", "\\pi/2"),
    ("**Answer: 18**\n\nShe sells 9 eggs.", "18"),
    ("The answer is 18 dollars for 9 eggs.", "18"),
    ("Final Answer: The final answer is $x^2+1$. I hope it is correct.", "1+x^2"),
    ("So the area is $\\frac{3}{4}$.", "0.75"),
    ("\\boxed{7}\nThe answer is a prime.", "7"),
    ("\\boxed{7}\nThe answer is correct.", "7"),
    ("x^2 + 1", "1+x^2"),
    ("2\\sqrt{3}", "\\sqrt{12}"),
]
UNEQUAL = [
    ("\\boxed{12.5\\%}", "1250"),
    ("\\boxed{9^{9^{9^{9}}}}", "3"),
    ("\\boxed{1e999999999}", "3"),
    ("\\boxed{100000000!}", "3"),
    pytest.param("\\boxed{" + "1+" * 50_000 + "1}", "3", id="endless sum"),
    ("\\boxed{1.6×10⁻¹⁹}", "3.2×10⁻¹⁹"),
    ("\\boxed{0.0000002}", "0.0000003"),
    ("\\boxed{0.0000001}", "0"),
    ("\\boxed{(0.0000002, 1)}", "(0.0000003, 1)"),
    ("\\boxed{10^{-20}x}", "10^{-21}x"),
    ("\\boxed{\\frac{1}{2004!}}", "\\frac{1}{2006!}"),
    ("\\boxed{2^{-2000}}", "2^{-2001}"),
    ("\\boxed{1000000.1}", "1000000"),
    ("\\boxed{0.33}", "\\frac13"),
    ("\\boxed{9:15\\text{ a.m.}}", "9:15\\text{ p.m.}"),
    ("\\boxed{5\\text{ cm}}", "5\\text{ km}"),
    ("\\boxed{5\\text{ million}}", "5"),
    ("\\boxed{2:30}", "1:15 \\text{ p.m.}"),
    ("\\boxed{3 \\text{ or } 4}", "3"),
    ("\\boxed{3} or \\boxed{4}", "4"),
    ("\\boxed{3 + 2\\text{i}}", "5"),
    ("\\boxed{[1,2)}", "[1,2]"),
    ("\\boxed{\\pm 3}", "3"),
    ("\\boxed{x > 3}", "3"),
    ("\\boxed{dog}", "god"),
    ("\\boxed{4}. No, that is off. It is \\boxed{", "4"),
    ("The answer is not 5.", "5"),
    ("The answer is 5 or 6.", "6"),
    ("The answer is 5 or maybe 6.", "5"),
    ("It is either 5 or 6.", "6"),
    ("2\\sqrt{3}", "2"),
    ("x^2 + 1", "1"),
    ("I cannot tell.", "i"),
]


@pytest.mark.parametrize(("output", "target"), EQUAL)
def test_equal_expressions_get_credit(output, target):
    assert generating(compare="math").grade({"answer": target}, output) == 1


@pytest.mark.parametrize(("output", "target"), UNEQUAL)
def test_other_expressions_get_none(output, target):
    assert generating(compare="math").grade({"answer": target}, output) == 0
