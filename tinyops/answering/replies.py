"""From an engine's replies to an answer. Generated text is left for `grading` to score."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tinyops.answering.cache import Reply
from tinyops.answering.encoder import Encoded
from tinyops.engines.engine import Written
from tinyops.protocols.generation import Generation
from tinyops.records import Answer


def read_replies(encoded: Encoded, replies: Sequence[Reply], trial: int) -> Answer:
    prompt, scoring = encoded.prompt, encoded.prompt.protocol.scoring
    answer = partial(
        Answer, prompt.item.item_id, prompt.item.scenario, prompt=encoded.text, trial=trial, truncated=encoded.truncated
    )
    if isinstance(scoring, Generation):
        (written,) = replies
        assert isinstance(written, Written)
        return answer(np.nan, output=written.text, cut_off=written.cut_off, output_tokens=written.tokens)
    log_likelihoods = np.array(replies, dtype=float)
    return answer(log_likelihoods=tuple(log_likelihoods.tolist()), **scoring.outcome(prompt.options, log_likelihoods))
