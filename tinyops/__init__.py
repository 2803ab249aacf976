"""Benchmark scores for every training checkpoint, from about 100 items each."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinyops import privacy

privacy.set_defaults(privacy.NO_TELEMETRY)

if TYPE_CHECKING:
    from tinyops.errors import TinyopsError as TinyopsError
    from tinyops.procedures.fit import fit_bank as fit_bank
    from tinyops.procedures.measure import estimate as estimate
    from tinyops.procedures.measure import measure as measure
    from tinyops.readers.responses import read_responses as read_responses
    from tinyops.workflows.banks import load_bank as load_bank
    from tinyops.workflows.evaluate import evaluate as evaluate

# Loaded on first use, so that `import tinyops` costs a training script nothing.
_MODULES = {
    "TinyopsError": "errors",
    "Scorer": "integrations.scorer",
    "bayes_at_n": "stats.bayes",
    "decide": "procedures.decide",
    "estimate": "workflows.estimate",
    "evaluate": "workflows.evaluate",
    "fit_bank": "procedures.fit",
    "load_bank": "workflows.banks",
    "load_protocol": "protocols.catalog",
    "measure": "procedures.measure",
    "pass_at_k": "stats.bayes",
    "rank_with_ties": "stats.bayes",
    "read_responses": "readers.responses",
    "read_trials": "readers.responses",
    "register_grader": "protocols.graders",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tinyops' has no attribute {name!r}")
    return getattr(import_module(f"tinyops.{_MODULES[name]}"), name)
