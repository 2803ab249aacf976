"""Benchmark scores for every training checkpoint, from about 100 items each."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinyops import privacy

privacy.set_defaults(privacy.NO_TELEMETRY)
# Mirrors of the hub advise a time-out of years, but its HTTP client overflows beyond 24 days.
if len(os.getenv("HF_HUB_ETAG_TIMEOUT", "")) > 6:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "999999"

if TYPE_CHECKING:
    from tinyops.errors import TinyopsError as TinyopsError
    from tinyops.integrations.scorer import Scorer as Scorer
    from tinyops.procedures.drift.detect import check_drift as check_drift
    from tinyops.procedures.drift.refit_bank import refit_bank as refit_bank
    from tinyops.procedures.fit.fit_bank import fit_bank as fit_bank
    from tinyops.procedures.gate.decide import decide as decide
    from tinyops.procedures.measure.measure import measure as measure
    from tinyops.protocols.catalog import load_protocol as load_protocol
    from tinyops.protocols.graders import register_grader as register_grader
    from tinyops.readers.responses import read_responses as read_responses
    from tinyops.readers.responses import read_trials as read_trials
    from tinyops.records import Evidence as Evidence
    from tinyops.stats.bayes import bayes_at_n as bayes_at_n
    from tinyops.stats.bayes import pass_at_k as pass_at_k
    from tinyops.stats.bayes import rank_with_ties as rank_with_ties
    from tinyops.workflows.banks.resolve import load_bank as load_bank
    from tinyops.workflows.compare_prompts import compare_prompts as compare_prompts
    from tinyops.workflows.evaluate.checkpoints import evaluate as evaluate
    from tinyops.workflows.harness.estimate import estimate as estimate

# Loaded on first use, so that `import tinyops` costs a training script nothing.
_MODULES = {
    "Evidence": "records",
    "Scorer": "integrations.scorer",
    "TinyopsError": "errors",
    "bayes_at_n": "stats.bayes",
    "check_drift": "procedures.drift.detect",
    "compare_prompts": "workflows.compare_prompts",
    "decide": "procedures.gate.decide",
    "estimate": "workflows.harness.estimate",
    "evaluate": "workflows.evaluate.checkpoints",
    "fit_bank": "procedures.fit.fit_bank",
    "load_bank": "workflows.banks.resolve",
    "load_protocol": "protocols.catalog",
    "measure": "procedures.measure.measure",
    "pass_at_k": "stats.bayes",
    "rank_with_ties": "stats.bayes",
    "read_responses": "readers.responses",
    "read_trials": "readers.responses",
    "refit_bank": "procedures.drift.refit_bank",
    "register_grader": "protocols.graders",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tinyops' has no attribute {name!r}")
    return getattr(import_module(f"tinyops.{_MODULES[name]}"), name)
