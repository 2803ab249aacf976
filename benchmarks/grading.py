"""Grade the model-labelled hard cases, and time long outputs: `python benchmarks/grading.py [CASES.jsonl]`."""

import json
import os
import sys
from pathlib import Path
from time import process_time

import tinyops
from tinyops.protocols.protocol import Protocol

SHARED = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[2] / "shared"))
LONG = 100_000
LOOPS = ["9", "1,", "1+", "(", "(1", "2^", " ", "\n", "*", "A or ", "(A) ", "A is correct ", "answer is ", "Answer: 1 "]
LOOPS += ["\\boxed{", "\\boxed{1}, \\boxed{2}, ", "\\frac{", "\\text{", "<think>", "So we add 2 and 3, which gives 5. "]


def protocol_of(case: dict) -> Protocol:
    if "protocol" in case:
        return tinyops.load_protocol(case["protocol"])
    return Protocol(name="case", prompt="", scoring={"kind": "generation"} | case["settings"])


def report_cases(path: Path) -> None:
    cases = [json.loads(line) for line in path.read_text().split("\n") if line]
    for case in cases:
        fields = {name: case[name] for name in ("answer", "choices") if name in case}
        case["score"] = protocol_of(case).grade(fields, case["output"], case.get("prompt", ""))
        if case["score"] != case["right_score"]:
            print(f"{case['kind']}: {case['score']:g} for {case['output']!r} against {case['answer']!r}")
    right, wrong = ([case["score"] for case in cases if case["right_score"] == label] for label in (1, 0))
    print(f"Right answers read: {right.count(1)} of {len(right)}")
    print(f"Wrong answers credited: {len(wrong) - wrong.count(0)} of {len(wrong)}")


def report_times() -> None:
    """Print the CPU time for prose, and for the slowest of the loops that a broken model might write."""
    for name in ("gsm8k_chat", "mmlu_pro_chat", "mmlu_pro"):
        protocol, seconds = tinyops.load_protocol(name), {}
        for loop in LOOPS:
            start = process_time()
            protocol.grade({"answer": 1, "choices": ["red", "green", "blue"]}, loop * (LONG // len(loop)))
            seconds[loop] = process_time() - start
        slowest = max(seconds, key=seconds.__getitem__)
        print(f"{name}, {LONG:,} characters: prose {seconds[LOOPS[-1]]:.2f} s, {slowest!r} {seconds[slowest]:.2f} s")


if __name__ == "__main__":
    report_cases(Path(sys.argv[1]) if sys.argv[1:] else SHARED / "data" / "grading_cases.jsonl")
    report_times()
