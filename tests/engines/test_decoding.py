"""The transformers engine's batch of outputs, against plain passes of one sequence at a time."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import TopPLogitsWarper

from tests.engines.test_engines import ARCHITECTURES, GROUPED, random_tokens
from tests.models import plain_greedy, tiny_model, tiny_tokenizer
from tinyops.engines import decoding, runners, slot_attention
from tinyops.engines.engine import GenerationRequest
from tinyops.engines.outputs import Outputs
from tinyops.engines.sampling import sample
from tinyops.engines.slots import Slots
from tinyops.engines.transformers_engine import InMemoryEngine

WINDOWED = GROUPED | {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
MODELS = {kind: ARCHITECTURES[kind][0] for kind in ("qwen2", "gemma3_text")} | {
    "gemma2": WINDOWED | {"attn_logit_softcapping": 0.5, "attn_implementation": "eager"},
    "gemma4_text": WINDOWED | {"vocab_size_per_layer_input": 400, "global_head_dim": 64},  # layers of two sizes
    "gpt_oss": WINDOWED | {"num_local_experts": 2, "num_experts_per_tok": 1, "initializer_range": 0.5},  # has sinks
}


def mixed_requests(count, most=12):
    """Three sets of shots and none, with limits of all sizes, and one prompt that comes twice."""
    rng = random.Random(0)
    shots = [random_tokens(rng, length) for length in (20, 7, 33, 0)]
    requests = [
        GenerationRequest(own + random_tokens(rng, rng.randint(1, 9)), rng.randint(1, most), shared=len(own))
        for own in rng.choices(shots, k=count)
    ]
    return [
        *requests,
        replace(requests[0], tokens=(5, 6, 7), shared=0),
        replace(requests[1], tokens=(5, 6, 7), shared=0),
    ]


def sizes_of_slots(monkeypatch):
    """Return a list that gets the number of tokens that slots make room for."""
    held, resize = [], Slots.resize
    monkeypatch.setattr(Slots, "resize", lambda *given: held.append(given[1] * given[2]) or resize(*given))
    return held


def cramp(monkeypatch, room):
    """Make every limit so small that slots grow, prefixes are replaced, and prompts take several passes and tiles."""
    monkeypatch.setattr(runners, "room_for_tokens", lambda _: room)
    monkeypatch.setattr(decoding, "TOKENS_PER_PASS", 16)
    monkeypatch.setattr(decoding, "LEAST_GROWTH", 1)
    monkeypatch.setattr(slot_attention, "MOST_SCORES", 100)
    monkeypatch.setattr(slot_attention, "SLOTS_PER_CPU_TILE", 2)


@pytest.mark.parametrize("kind", MODELS)
def test_greedy_outputs_are_those_of_plain_passes_however_little_fits(kind, monkeypatch):
    model, requests = tiny_model(kind, **MODELS[kind]), mixed_requests(10, most=8)
    expected = [tiny_tokenizer().decode(plain_greedy(model, one.tokens, one.max_tokens)) for one in requests]
    monkeypatch.delattr(runners.PlainRunner, "generate")
    engine = InMemoryEngine(model, tiny_tokenizer())
    assert [one.text for one in engine.generate(requests)] == expected
    cramp(monkeypatch, 160)
    monkeypatch.setattr(slot_attention, "fused_attention", slot_attention.plain_attention)  # as on a GPU
    assert [one.text for one in engine.generate(requests)] == expected


def test_attention_that_slots_cannot_compute_is_left_to_the_model():
    model, (request, *_) = tiny_model("doge", **GROUPED), mixed_requests(2)
    expected = tiny_tokenizer().decode(plain_greedy(model, request.tokens, request.max_tokens))
    assert InMemoryEngine(model, tiny_tokenizer()).generate([request])[0].text == expected


def test_all_prefixes_share_their_steps_and_finished_rows_cost_nothing():
    engine, requests = InMemoryEngine(tiny_model(), tiny_tokenizer()), mixed_requests(40)[:40]
    finished = [requests[place].max_tokens for some in engine.stream(requests) for place in some]
    assert finished == sorted(one.max_tokens for one in requests)
    own = sum(len(one.tokens) - one.shared + one.max_tokens - 1 for one in requests)
    assert engine.work == {"steps": 1 + max(finished), "tokens": 20 + 7 + 33 + own}


def test_waiting_requests_join_a_long_one_within_the_room(monkeypatch):
    held = sizes_of_slots(monkeypatch)
    monkeypatch.setattr(runners, "room_for_tokens", lambda _: 4 * 64)
    engine = InMemoryEngine(tiny_model(), tiny_tokenizer())
    engine.generate([GenerationRequest((2, 3, 4, 5 + n), 5 if n else 60) for n in range(31)])
    assert max(held) == 4 * 64
    assert engine.work["steps"] == 60 + 9  # the long one waits only while the next three prompts are read


def test_outputs_that_outgrow_the_room_go_on_later_where_they_stopped(monkeypatch):
    roomy, cramped = (InMemoryEngine(tiny_model(), tiny_tokenizer()) for _ in range(2))
    requests = [GenerationRequest((2, 3 + n), 24, temperature=n % 2, seed=n) for n in range(8)]
    expected = roomy.generate(requests)
    cramp(monkeypatch, 60)
    held = sizes_of_slots(monkeypatch)
    assert cramped.generate(requests) == expected
    assert max(held) <= 60
    assert cramped.work["tokens"] > roomy.work["tokens"]


def test_samples_do_not_depend_on_the_batch(monkeypatch):
    engine = InMemoryEngine(tiny_model(), tiny_tokenizer())
    requests = [
        replace(one, temperature=n % 3 * 0.7, top_p=0.9 if n % 2 else 1, seed=n)
        for n, one in enumerate(mixed_requests(12))
    ]
    together = engine.generate(requests)
    assert together == [engine.generate([one])[0] for one in requests]
    cramp(monkeypatch, 160)
    assert together == engine.generate(requests[::-1])[::-1]


@pytest.mark.parametrize(("top_p", "varied"), [(1, "seeds"), (0.5, "lengths"), (0.95, "seeds")])
def test_samples_follow_the_tempered_nucleus(top_p, varied):
    logits, count = torch.randn(1, 150, generator=torch.Generator().manual_seed(0)), 20_000
    chances = TopPLogitsWarper(top_p)(None, logits.double() / 1.5).softmax(-1)[0].numpy()
    noise = {"seeds": np.zeros(count, int), "lengths": np.zeros(count, int), varied: np.arange(count)}
    drawn = sample(logits.expand(count, -1), np.full(count, 1.5), np.full(count, top_p), **noise)
    counts = np.bincount(drawn, minlength=150)
    assert not counts[chances == 0].any()
    assert chisquare(counts[chances > 0], count * chances[chances > 0]).pvalue > 0.001


@pytest.mark.parametrize("stop", ["\n\n", "Question:", "é!", "日本", " "])
def test_an_output_ends_at_the_token_that_completes_a_stop_string(stop):
    tokenizer, number = tiny_tokenizer(), np.array([0])
    tokens = tokenizer(f"Which:本\nsum!{stop}is 19", add_special_tokens=False).input_ids
    outputs, written = Outputs([GenerationRequest((2,), 99, stop=(stop,))], tokenizer), 0
    while not outputs.finished(number):
        outputs.extend(number, torch.eye(400)[[tokens[written]]])
        written += 1
    assert stop in tokenizer.decode(tokens[:written])
    assert stop not in tokenizer.decode(tokens[: written - 1])
    assert outputs.completion(0).text == "Which:本\nsum!"
