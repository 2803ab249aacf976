"""These are the public names. Each is imported at its first use."""

from .errors import TinyopsError as TinyopsError
from .integrations.scorer import Scorer as Scorer
from .procedures.drift.detect import check_drift as check_drift
from .procedures.drift.refit_bank import refit_bank as refit_bank
from .procedures.fit.fit_bank import fit_bank as fit_bank
from .procedures.fit.fit_bank import new_bank as new_bank
from .procedures.gate.decide import decide as decide
from .procedures.history.history import History as History
from .procedures.measure.measure import measure as measure
from .protocols.catalog import load_protocol as load_protocol
from .protocols.graders import register_grader as register_grader
from .readers.responses import read_responses as read_responses
from .readers.responses import read_trials as read_trials
from .records import Evidence as Evidence
from .stats.bayes import bayes_at_n as bayes_at_n
from .stats.bayes import pass_at_k as pass_at_k
from .stats.bayes import rank_with_ties as rank_with_ties
from .workflows.banks.resolve import load_bank as load_bank
from .workflows.compare import compare as compare
from .workflows.compare_prompts import compare_prompts as compare_prompts
from .workflows.evaluate.checkpoints import evaluate as evaluate
from .workflows.harness.estimate import estimate as estimate
