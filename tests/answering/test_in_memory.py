"""A model in memory, with no folder, against the same model saved as a checkpoint."""

from dataclasses import asdict

import pytest

from tests.answering.test_answerer import PROMPTS
from tests.engines.test_served_engine import SUMS, answers
from tests.models import save_tiny, tiny_model, tiny_tokenizer
from tinyops.answering.answerer import Answerer
from tinyops.answering.encoder import Encoder
from tinyops.engines.transformers_engine import InMemoryEngine
from tinyops.records import Origin


def answers_in_memory(model, tokenizer, prompts):
    encoder = Encoder(tokenizer, model.config, 32768, model.generation_config.eos_token_id)
    answerer = Answerer(InMemoryEngine(model, tokenizer), encoder, Origin("live", "live", "transformers", "float32"))
    return [answer for batch in answerer.answer(prompts) for answer in batch]


@pytest.mark.parametrize("kind", ["llama", "bloom"])  # one reads token trees, and the other cannot
def test_a_model_in_memory_answers_as_its_checkpoint_does(kind, tmp_path):
    live = answers_in_memory(tiny_model(kind), tiny_tokenizer(), PROMPTS + SUMS)
    saved = answers(str(save_tiny(tmp_path, kind)), PROMPTS + SUMS, cache=False, dtype="float32")
    assert sum(bool(answer.output_tokens) for answer in live) == len(SUMS)
    for ours, theirs in zip(live, saved, strict=True):
        for name, value in asdict(ours).items():
            assert value == pytest.approx(getattr(theirs, name), abs=1e-4, nan_ok=True), name


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_a_model_in_memory_keeps_its_attention_and_its_way_of_sampling(kind):
    model = tiny_model(kind)
    model.generation_config.update(do_sample=True, repetition_penalty=3.0)

    def state():
        return model.config._attn_implementation, model.generation_config.to_dict()

    def outputs(model):
        return [answer.output for answer in answers_in_memory(model, tiny_tokenizer(), SUMS)]

    before = state()
    assert outputs(model) == outputs(tiny_model(kind))
    assert state() == before
