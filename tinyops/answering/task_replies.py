"""lm-eval's tasks need more of an engine's replies than other protocols do, and these functions read that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinyops.engines.engine import Completion, Reply
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.thinking import Tags


@dataclass(frozen=True, slots=True)
class TaskReading:
    """This is what it takes of a tokenizer to read the replies to one prompt of a task."""

    hidden: re.Pattern[str] | None = None
    """Matches the special tokens, which lm-eval leaves out of generated text."""
    greedy_texts: tuple[set[str], ...] = ()
    """For each option, how its tokens read if the model generates them. Decoders differ over a first space."""

    def fields(self, prompt: Prompt, replies: Sequence[Reply]) -> dict[str, Any]:
        """Return the fields of an `Answer` that the replies give. The score is for the task to give."""
        completions = [reply for reply in replies if isinstance(reply, Completion)]
        if isinstance(scoring := prompt.protocol.scoring, Generation):
            output, *further = (self.hidden.sub("", one.text) if self.hidden else one.text for one in completions)
            first = {"output": output, "cut_off": completions[0].cut_off, "output_tokens": completions[0].tokens}
            return first | {"score": np.nan, "further_outputs": tuple(further)}
        values = np.array(replies[: len(prompt.options)], dtype=float)
        greedy = tuple(one.text in texts for one, texts in zip(completions, self.greedy_texts, strict=True))
        found = {"score": np.nan, "log_likelihoods": tuple(values.tolist()), "greedy": greedy}
        return scoring.outcome(prompt.options, values) | found


def special_tokens(tokenizer: Any, kept: Tags) -> re.Pattern[str] | None:
    """Return a pattern for the tokenizer's special tokens, other than those in the tags that mark thinking."""
    special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    hidden = [token for token in special if not any(token in tag for pair in kept for tag in pair)]
    return re.compile("|".join(map(re.escape, hidden))) if hidden else None
