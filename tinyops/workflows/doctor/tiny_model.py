"""A tiny model with random weights lets an engine be tried without any download."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tinyops.protocols.prompts import Prompt

_SIZES = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
_HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1}
_WEIGHT_SPREAD = 0.1
"""Large enough that a wrong mask or stale weights show, and small enough for 16-bit numbers."""


def save_trial_model(seed: int, folder: Path) -> Path:
    """Write the model of this seed, which is the same on every machine, and return its folder."""
    _model(seed).save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    return folder


def plain_log_likelihoods(seed: int, prompts: Sequence[Prompt]) -> np.ndarray:
    """Return every choice's log-likelihood, each from a forward pass of its own, in float32 on the CPU."""
    import torch

    model, tokenizer, values = _model(seed), _tokenizer(), []
    for prompt in prompts:
        for option in prompt.options:
            context = prompt.text(option.context)
            tokens = torch.tensor(tokenizer.encode(f"{context} {option.continuation}"))
            with torch.inference_mode():
                each = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
            values.append(float(each[len(tokenizer.encode(context)) - 1 :].sum()))
    return np.array(values)


def _model(seed: int) -> Any:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(**_SIZES, **_HEADS, tie_word_embeddings=True, bos_token_id=None, eos_token_id=0)
    model, rng = LlamaForCausalLM(config).eval(), np.random.default_rng(seed)
    for _, matrix in sorted(pair for pair in model.named_parameters() if pair[1].ndim == 2):
        matrix.data = torch.tensor(rng.normal(0, _WEIGHT_SPREAD, matrix.shape), dtype=torch.float32)
    return model


def _tokenizer() -> Any:
    """Return a tokenizer with one token for each byte."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=alphabet[0])
