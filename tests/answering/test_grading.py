import importlib
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocols.outputs import generating, grade, grade_all
from tinyops.answering.grading import Grading
from tinyops.errors import GradingError, InputError
from tinyops.protocols.equivalence import Equivalence
from tinyops.protocols.graders import register_grader
from tinyops.protocols.protocol import Protocol
from tinyops.settings import load_settings


def by_length(item, output):
    return "long" if len(output) > len(item.fields["question"]) else "short"


def as_written(item, output):
    if output == "exit":
        sys.exit(1)
    return {"none": None, "word": "unlisted", "true": True}[output] if output.isalpha() else float(output)


@pytest.fixture
def install_grader(tmp_path, monkeypatch):
    """Installs a package with the entry point `shouts`, anew on each call."""
    (info := tmp_path / "loud-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: loud\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tinyops.graders]\nshouts = loud_grader:grade\n")
    monkeypatch.syspath_prepend(tmp_path)

    def install(expression):
        (tmp_path / "loud_grader.py").write_text(f"def grade(item, output):\n    return {expression}\n")
        sys.modules.pop("loud_grader", None)
        importlib.invalidate_caches()

    yield install
    sys.modules.pop("loud_grader", None)


@pytest.mark.parametrize(
    ("scoring", "answer", "output", "score"),
    [
        ({}, "Oslo", " Oslo\n", 1),
        ({}, "Oslo", "oslo", 0),
        ({"compare": "words"}, ["Kristiania", "Oslo"], "**oslo.**", 1),
        ({"compare": "words", "target": "{{ answer.names }}"}, {"names": ["a b", "c"]}, "C", 1),
        ({"compare": "f1"}, ["Bergen", "Oslo city"], "in Oslo", 0.5),
        ({"compare": "number"}, 0, "3 - 3 = 0.", 1),
        ({"compare": "number"}, 1e-7, "0.0000001", 1),
        ({"compare": "number"}, 5, "<think>5</think>-5", 0),
        ({"compare": "number", "stop": ["\n"]}, 5, "<think>\n7\n</think>\n\n5\n6", 1),
        ({"compare": "number", "thinking": [["(", ")"]]}, 5, "5 (or 7)", 1),
        ({"compare": "letter"}, "C", "The answer is (C)", 1),
        ({"pattern": r"Answer: (\w+)"}, "x", "Answer: x Answer: y", 1),
        ({"pattern": r"Answer: (\w+)", "match": "last"}, "x", "Answer: x Answer: y", 0),
    ],
)
def test_comparisons(scoring, answer, output, score):
    graded = grade(generating(**scoring), output, answer=answer)
    assert (graded.score, graded.unparsed, graded.output) == (score, False, output)


@pytest.mark.parametrize(("prompt", "output"), [("", "<think>It is 5"), ("<think>\n", "It is 5"), ("", "No idea")])
def test_an_output_without_an_answer_is_wrong_and_marked(prompt, output):
    graded = grade(generating(compare="number"), output, prompt=prompt, cut_off=True, answer=5)
    assert (graded.score, graded.unparsed, graded.cut_off) == (0, True, True)


def test_an_output_that_reached_its_stop_string_was_not_cut_off():
    assert not grade(generating(stop=["\n"]), "<think>\n</think>5\nand so on", cut_off=True, answer=5).cut_off


def test_mathematical_equivalence_off_the_main_thread():
    cases = [
        (r"\frac{1}{2}", r"So $\boxed{0.5}$, in 3 steps.", 1),
        (r"$\frac{\sqrt{2}}{2}$", r"\boxed{\dfrac{1}{\sqrt2}}", 1),
        (r"(x+1)^2", r"\boxed{x} no, \boxed{x^2 + 2x + 1}", 1),
        (r"Hence \boxed{\{1, 2\}}.", r"\boxed{\{2, 1\}}", 1),
        (r"\text{even}", r"\boxed{even}", 1),
        ("1000", "The final answer is $1,000$.", 1),
        ("[1, 2)", r"\boxed{[1, 2]}", 0),
        (r"\frac{1}{3}", r"\boxed{0.33}", 0),
        ("2", "I give up", None),
    ]
    grading, protocol = Grading(load_settings()), generating(compare="math")
    with ThreadPoolExecutor(2) as pool:
        graded = pool.map(lambda case: grade(protocol, case[1], grading=grading, answer=case[0]), cases)
    assert [None if answer.unparsed else answer.score for answer in graded] == [case[2] for case in cases]


def test_an_endless_comparison_fails_and_the_next_one_works():
    equivalent = Equivalence(cpu_seconds=0.7)
    with pytest.raises(GradingError, match="did not decide"):
        equivalent(r"\boxed{\sum_{k=1}^{99999999} \sin(k^2)}", ["2"])
    assert equivalent(r"\boxed{2.0}", ["2"])


def test_a_function_gives_categories_and_stays_out_of_what_workers_get():
    protocol = generating(grader=by_length, categories={"short": 1, "long": 0.25})
    graded = grade_all(protocol, ["<think>at great length</think>brief", "at very great length"])
    assert [(answer.score, answer.category) for answer in graded] == [(1, "short"), (0.25, "long")]
    assert b"test_grading" not in pickle.dumps(protocol)


@pytest.mark.parametrize("output", ["exit", "crash", "none", "word", "1.5", "-1", "+nan"])
def test_a_failed_grading_is_missing_and_never_zero(output):
    failed, *others = grade_all(generating(grader=as_written), [output, "0.5", "true", "0"])
    assert math.isnan(failed.score)
    assert "as_written" in failed.failure
    assert [(answer.score, answer.failure) for answer in others] == [(0.5, None), (1, None), (0, None)]


def test_too_many_failures_are_an_error_that_names_the_cause():
    with pytest.raises(GradingError, match=r"'quiz'.*'as_written' raised KeyError"):
        grade_all(generating(grader=as_written), ["1", "crash"] * 20)


def test_an_installed_grader_is_pinned_by_its_source(install_grader):
    install_grader("output.isupper()")
    first = generating(grader="shouts")
    assert [answer.score for answer in grade_all(first, ["HI", "hi"])] == [1, 0]
    install_grader("output.endswith('!')")
    assert generating(grader="shouts").digest != first.digest
    with pytest.raises(InputError, match="needs version"):
        Grading(load_settings()).prepare([first])


@pytest.mark.parametrize("name", ["loud_grader:grade", "loud_grader.grade", "loud_grader", "{folder}/loud_grader.py"])
def test_a_stored_protocol_imports_no_code_by_path(install_grader, tmp_path, name):
    install_grader("1")
    stored = generating().model_dump(mode="json")
    stored["scoring"]["grader"] = {"name": name.format(folder=tmp_path), "version": "1"}
    with pytest.raises(InputError, match="No grader"):
        grade(Protocol.model_validate(stored), "HI")
    assert "loud_grader" not in sys.modules


def test_a_function_with_hidden_state_needs_a_version():
    def above(limit):
        return lambda item, output: float(output) > limit

    with pytest.raises(InputError, match="version"):
        register_grader(above(1))
    low, high = (generating(grader=register_grader(above(limit), "above", str(limit))) for limit in (1, 3))
    assert (grade(low, "2").score, grade(high, "2").score) == (1, 0)
    assert low.digest != high.digest == generating(grader="above").digest


def test_grading_loads_no_model_library():
    code = "import sys, tinyops.answering.grading; sys.exit(bool({'torch', 'transformers', 'sympy'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
