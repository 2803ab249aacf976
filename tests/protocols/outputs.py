"""Grading made-up outputs, as an evaluation would."""

import math

from tinyops.answering.grading import Grading
from tinyops.protocols.prompts import Prompter
from tinyops.protocols.protocol import Protocol
from tinyops.records import Answer, Item
from tinyops.settings import load_settings


def generating(**scoring):
    return Protocol(name="own", prompt="{{ question }}", scoring={"kind": "generation"} | scoring)


def item(number=0, subscenario="quiz", **fields):
    return Item(f"q{number}", "quiz", subscenario, {"question": f"Question {number}?"} | fields)


def grade_all(protocol, outputs, grading=None, prompt="", cut_off=False, **fields):
    prompts = [Prompter(protocol)(item(number, **fields)) for number in range(len(outputs))]
    answers = [Answer(f"q{n}", "quiz", math.nan, prompt, output, cut_off=cut_off) for n, output in enumerate(outputs)]
    return (grading or Grading(load_settings())).grade(prompts, answers)


def grade(protocol, output, **options):
    return grade_all(protocol, [output], **options)[0]
