"""The demo ends with a comparison of its two runs, a promotion gate and a small comparison of prompts."""

from pathlib import Path

from tinyops.demo.run import BANK
from tinyops.progress import log
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.compare import Comparison, compare_checkpoints
from tinyops.workflows.compare_prompts import PromptComparison, PromptRanking
from tinyops.workflows.evaluate.summarise import Evaluation
from tinyops.workflows.gate import GateResult, gate
from tinyops.workflows.services import Services

POLICY: dict[str, object] = {"rules": [{"scenario": "mean", "min_gain": 0.02}]}
COMPARED_ITEMS = 300
TEMPLATES = [
    {"name": "plain"},
    {"name": "instructed", "preamble": "Complete the last sentence from the facts.\n"},
    {"name": "quoted", "prompt": 'The story says: "{{ question }}'},
]


def compare_runs(services: Services, rival: Evaluation, last: Evaluation) -> Comparison:
    """Say which of two runs ended better."""
    log.info("Comparing the two runs.")
    runs = [f"runs:/{one.run_id}" for one in (rival, last)]
    return compare_checkpoints(services, runs, BankOptions(BANK), budget=COMPARED_ITEMS)


def gate_last_against_first(services: Services, first: Evaluation, last: Evaluation) -> GateResult:
    """Register the two checkpoints, and gate the last with the first as champion."""
    log.info("Gating step %d against step %d.", last.step, first.step)
    client, name = services.store.client, f"demo-{first.run_id[:8]}"
    with services.store.calling("register the checkpoints"):
        client.create_registered_model(name)
        for evaluation in (first, last):
            client.create_model_version(name, Path(evaluation.origin.checkpoint).as_uri(), evaluation.run_id)
        client.set_registered_model_alias(name, "champion", "1")
    return gate(services, f"models:/{name}/2", BankOptions(BANK), POLICY, promote=True)


def compare_templates(services: Services, last: Evaluation) -> PromptRanking:
    """Rank three prompt templates on the last checkpoint."""
    log.info("Comparing %d prompt templates on step %d.", len(TEMPLATES), last.step)
    return PromptComparison(services, BankOptions(BANK), TEMPLATES, ["reading"]).compare(
        [last.origin.checkpoint], 80, False
    )[0]
