import random

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from tests.models import CORPUS, tiny_tokenizer
from tinyops.answering.tokenising import CachedTokenizer

PIECES = [*" ".join(CORPUS).split(), " ", " ", " ", "\n", "é", "</s>", "1" * 150, " " * 7]


def unsplit_tokenizer():
    """As Llama 2's: it marks a text's start, and its merges are not held within words."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.train_from_iterator([*CORPUS, "".join(PIECES)], trainers.BpeTrainer(vocab_size=200, show_progress=False))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.mark.parametrize("make", [tiny_tokenizer, unsplit_tokenizer])
def test_a_joined_text_has_the_tokens_of_the_whole(make):
    tokenizer, rng = make(), random.Random(0)
    cached = CachedTokenizer(tokenizer, 10**6)
    for _ in range(2000):
        context, rest = ("".join(rng.choices(PIECES, k=rng.randint(0, most))) for most in (80, 3))
        assert list(cached.joined(context, rest)) == tokenizer(context + rest, add_special_tokens=False).input_ids


@pytest.mark.parametrize("make", [tiny_tokenizer, unsplit_tokenizer])
def test_contexts_behind_the_same_shots_have_the_tokens_of_the_whole(make):
    tokenizer, rng = make(), random.Random(0)
    cached = CachedTokenizer(tokenizer, 10**6)
    for _ in range(100):
        shots = "".join(rng.choices(PIECES, k=300))
        contexts = [shots + "".join(rng.choices(PIECES, k=rng.randint(0, 20))) for _ in range(3)]
        cached.prepare((context, " yes") for context in contexts)
        assert [list(cached(one)) for one in contexts] == tokenizer(contexts, add_special_tokens=False).input_ids
