"""IFEval's replies are graded by its authors' checkers, as lm-eval ships them."""

from collections.abc import Callable
from random import Random
from unittest.mock import patch

from tinyops.errors import InputError
from tinyops.extras import require_lm_eval
from tinyops.records import Item


def versions() -> dict[str, Callable[[Item, str], float]]:
    """Return the grader by its version, or refuse if the checkers lack a package or their data."""
    require_lm_eval("IFEval's checkers", "nltk", "langdetect", "immutabledict")
    import nltk

    try:  # before the checkers are imported, which would download it unasked and go on if that failed
        nltk.data.find("tokenizers/punkt_tab")
    except LookupError as error:
        raise InputError(
            "IFEval's checkers need NLTK's data for splitting sentences. Run `python -m nltk.downloader punkt_tab`, "
            "or point NLTK_DATA at a copy."
        ) from error
    return {"1": _follows_all_instructions}


def _follows_all_instructions(item: Item, output: str) -> float:
    """Return the item's strict accuracy at the prompt level."""
    from langdetect import DetectorFactory
    from lm_eval.tasks.ifeval import instructions, utils

    example = utils.InputExample(0, item.fields["instruction_id_list"], item.fields["question"], item.fields["kwargs"])
    # The language is detected by sampling, and a checker that is told to count "#" or "!" draws a letter instead.
    with patch.object(DetectorFactory, "seed", 0), patch.object(instructions, "random", Random(0)):
        return float(utils.test_instruction_following_strict(example, output).follow_all_instructions)
