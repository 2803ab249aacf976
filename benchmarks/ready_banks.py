"""Make the built-in banks of public benchmarks: `python benchmarks/ready_banks.py NAME ...`.

Runs are tied to a bank's content hash, so a released bank that is made again must first be kept under another name.
"""

import argparse
import os
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from sources import SOURCES, responses_of

import tinyops
from tinyops.bank.bank import Bank
from tinyops.readers.identity import HASH_FIELD, text_hash
from tinyops.readers.items import read_items
from tinyops.readers.responses import LABELS
from tinyops.workflows.banks.benchmark_fields import standardised

DATA = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[2] / "shared")) / "data"
BUILT_IN = Path(tinyops.__file__).with_name("builtin_banks")


@dataclass(frozen=True)
class Recipe:
    """What a bank is made from. Its name is that of its one scenario."""

    items: str
    credit: str
    matrix: str | None = None
    """The folder of the reference models' responses, if there are any. `sources.py` adds those of other sources."""
    source: tuple[str, str] | None = None
    """Who evaluated them, and how."""
    protocol_match: str | None = None
    protocol: str | None = None
    """By default, the built-in protocol of the bank's name."""
    metric: str | None = None
    """The metric to read from lm-eval's logs, where they have several and the protocol does not tell."""
    lowest_score: float = 0.0
    """A reference model that scores less is taken for a failed evaluation, and left out."""


_LEADERBOARD_V2 = (
    "Results of the Open LLM Leaderboard v2, as collected in socialfoundations/benchmark-prediction (MIT), and put in "
    "order by way of Kinds-of-Intelligence-CFI/PredictaBoard."
)
_V2_SOURCE = "Open LLM Leaderboard v2", "its task in lm-eval"
_V2_ITEMS = "matrices/leaderboard_v2_text/items.jsonl"
_MIXED_TEMPLATES = "Some models were asked through their chat templates, and the source does not say which."
RECIPES = {
    "arc_challenge": Recipe(
        items="matrices/arc/items.jsonl",
        matrix="arc",
        credit="ARC-Challenge by AI2. Results of the Open LLM Leaderboard, as collected in "
        "socialfoundations/benchmark-prediction (MIT).",
        protocol_match="The scoring (likelihood per character) is the same. The source records neither the number "
        "of shots nor chat templates, so the prompts may differ.",
    ),
    "gsm8k": Recipe(
        items="matrices/gsm8k/items.jsonl",
        matrix="gsm8k",
        credit="GSM8K by OpenAI (MIT). Results of the Open LLM Leaderboard v1, as collected in "
        "marvelcell/TailoredBench, of WildEval/ZeroEval (Apache-2.0), and of all-the-noises/all-the-noises.github.io.",
        protocol_match="The leaderboard's have the same prompt, 5 shots and grading, though it drew other shots for "
        "each item and also stopped at any colon. The others were asked as chat models.",
    ),
    "mmlu_pro": Recipe(
        items="matrices/mmlu_pro/items.jsonl",
        matrix="mmlu_pro",
        credit="MMLU-Pro and its results by TIGER-AI-Lab (Apache-2.0), by way of aims-foundations/torch_measure (MIT). "
        "Results of the Open LLM Leaderboard v2, by way of Kinds-of-Intelligence-CFI/PredictaBoard (GPL-3.0).",
        protocol_match="TIGER-AI-Lab's have its 5 worked examples and answer pattern. Its chat models were asked "
        "through APIs, and an output that names no answer counts as wrong here. The leaderboard's chose a "
        "letter at once.",
    ),
    "math500": Recipe(
        items="matrices/math500/items.jsonl",
        matrix="math500",
        source=("Latency-Response-Theory-Model", "chain of thought, no shot or one"),
        # Among those below are phi-4 and Llama 3 8B, which solve far more when they are asked otherwise.
        lowest_score=0.02,
        credit="MATH by Hendrycks et al., and OpenAI's 500 of its problems. Results from "
        "Toby-X/Latency-Response-Theory-Model (MIT).",
        protocol_match="Steps and a boxed answer in 10,240 tokens, with no chat template, but in other words. They had "
        "one worked example or none, were sampled at a temperature of 0.5, and scored nothing without a box.",
    ),
    "ifeval": Recipe(
        items=_V2_ITEMS,
        matrix="leaderboard_v2_text",
        source=_V2_SOURCE,
        metric="prompt_level_strict_acc",
        credit=f"IFEval by Zhou et al. {_LEADERBOARD_V2}",
        protocol_match=f"The same prompts, token limit and checkers. {_MIXED_TEMPLATES}",
    ),
    "bbh": Recipe(
        items="matrices/bbh/items.jsonl",
        matrix="bbh",
        source=_V2_SOURCE,
        credit="BIG-Bench Hard by Suzgun et al. Results of the Open LLM Leaderboard v2, by way of "
        "Kinds-of-Intelligence-CFI/PredictaBoard (GPL-3.0).",
        protocol_match=f"The same prompts, 3 shots and scoring. {_MIXED_TEMPLATES}",
    ),
    "musr": Recipe(
        items=_V2_ITEMS,
        matrix="leaderboard_v2_text",
        source=_V2_SOURCE,
        credit=f"MuSR by Sprague et al. {_LEADERBOARD_V2}",
        protocol_match=f"The same prompts and scoring. {_MIXED_TEMPLATES}",
    ),
    "math_hard": Recipe(
        items=_V2_ITEMS,
        matrix="leaderboard_v2_text",
        source=_V2_SOURCE,
        credit=f"MATH by Hendrycks et al. {_LEADERBOARD_V2}",
        protocol_match="The same prompts and 4 shots, on five of the seven subjects: the source has neither algebra "
        "nor counting and probability. The grading seems to have demanded the shots' closing sentence, since strong "
        f"chat models score near 0, and tinyops does not. {_MIXED_TEMPLATES}",
    ),
    "mmlu": Recipe(items="matrices/mmlu/items.jsonl", credit="MMLU by Hendrycks et al."),
    "hellaswag": Recipe(
        items="text/hellaswag_validation.jsonl", protocol="hellaswag_cleaned", credit="HellaSwag by Zellers et al."
    ),
    "winogrande": Recipe(items="text/winogrande_dev.jsonl", credit="Winogrande by AI2."),
    "truthfulqa": Recipe(items="text/truthfulqa_mc.jsonl", credit="TruthfulQA by Lin, Hilton and Evans (Apache-2.0)."),
}


def make(name: str, recipe: Recipe) -> Bank:
    """Return the bank, with a hash in place of each item's text."""
    texts = standardised(name, (item for item in read_items(DATA / recipe.items) if item.scenario == name))
    items = pd.DataFrame(
        {"item_id": one.item_id, "scenario": name, "subscenario": one.subscenario, **one.fields} for one in texts
    )
    protocol = tinyops.load_protocol(recipe.protocol or name)
    # The items are checked against the protocol without its shots, which come with the text.
    if recipe.matrix:
        responses = responses_of(name) if name in SOURCES else _responses(recipe, list(items.item_id))
        bank = tinyops.fit_bank(responses, items, protocol=protocol, shots=0)
    else:
        bank = tinyops.new_bank(items, protocol, shots=0)
    hashed = tuple(replace(item, fields={HASH_FIELD: text_hash(item.fields)}) for item in bank.items)
    about = {
        "credit": recipe.credit,
        "protocol_match": recipe.protocol_match,
        "metric": recipe.metric and [recipe.metric],
    }
    known = {key: value for key, value in about.items() if value}
    return replace(bank, items=hashed, protocols={name: protocol}, about=known)


def _responses(recipe: Recipe, item_ids: list[str]) -> pd.DataFrame:
    table = pd.read_parquet(DATA / "matrices" / str(recipe.matrix) / "responses.parquet")
    labels = [name for name in LABELS if name in table]
    table = table.loc[table[item_ids].astype(float).mean(axis=1) >= recipe.lowest_score, labels + item_ids]
    return table.assign(source=recipe.source[0], protocol=recipe.source[1]) if recipe.source else table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(RECIPES))
    for name in parser.parse_args().names:
        make(name, RECIPES[name]).save(BUILT_IN / name)
        print(name, f"{sum(file.stat().st_size for file in (BUILT_IN / name).iterdir()) / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
