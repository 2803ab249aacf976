"""Each engine against a plain forward pass of every sequence."""

import gc
import json
import random

import pytest

from tests.models import plain_greedy, plain_log_likelihood, save_tiny, tiny_model, tiny_tokenizer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.engines.catalog import make_engine
from tinyops.engines.engine import GenerationRequest, ScoreRequest
from tinyops.engines.tree import TokenTree, reads_trees
from tinyops.settings import load_settings

GROUPED = {"num_key_value_heads": 1, "head_dim": 32}
ARCHITECTURES = {
    "llama": ({}, True),
    "gpt2": ({}, True),
    "qwen2": ({"num_attention_heads": 4, "num_key_value_heads": 2}, True),
    "gpt_neox": ({}, True),
    "mistral": (GROUPED | {"sliding_window": 9}, True),
    "gemma3_text": (GROUPED | {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}, True),
    "qwen3": (GROUPED, True),
    "bloom": ({}, False),
    "mamba": ({}, False),
}


def random_tokens(rng, count):
    return tuple(rng.choices(range(2, 300), k=count))


def score_requests(seed):
    """Two prefixes and none; choices that begin alike, repeat, or are one token long; a tree of several chunks."""
    rng, requests = random.Random(seed), []
    for prefix in (random_tokens(rng, 70), random_tokens(rng, 32), ()):
        for length in (1, 26, 32, 200, 400) if len(prefix) == 70 else (1, 32):
            context, stem = prefix + random_tokens(rng, length), random_tokens(rng, 40)
            for choice in (stem, stem, stem[:1], stem[:35] + random_tokens(rng, 3), random_tokens(rng, 1)):
                requests.append(ScoreRequest(context + choice, len(choice), len(prefix)))
    rng.shuffle(requests)
    return requests


def loaded(name, folder):
    gc.collect()  # a vLLM engine of an earlier test destroys the process groups whenever it is collected
    settings = load_settings(engine=name, dtype="float32")
    engine = make_engine(settings, gpu_share=0)
    engine.load(open_checkpoint(str(folder), settings), tiny_tokenizer(), 1024)
    return engine


@pytest.fixture(scope="module", params=[*ARCHITECTURES, pytest.param("vllm", marks=pytest.mark.vllm)])
def engine_and_model(request, tmp_path_factory):
    name, kind = ("vllm", "llama") if request.param == "vllm" else ("transformers", request.param)
    config, as_tree = ARCHITECTURES[kind]
    folder, model = save_tiny(tmp_path_factory.mktemp(kind), kind, **config), tiny_model(kind, **config)
    sampling = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 3.0, "eos_token_id": 1}
    (folder / "generation_config.json").write_text(json.dumps(sampling))
    assert reads_trees(model) == as_tree
    return loaded(name, folder), model


def test_log_likelihoods_equal_a_plain_pass_in_any_order_and_when_asked_again(engine_and_model):
    engine, model = engine_and_model
    requests = score_requests(0)
    if model.config.model_type == "mamba":  # slow on a CPU
        requests = [request for request in requests if len(request.tokens) < 50]
    expected = [plain_log_likelihood(model, request) for request in requests]
    assert engine.log_likelihoods(requests) == pytest.approx(expected, abs=2e-3)
    assert engine.log_likelihoods(requests[::-1]) == pytest.approx(expected[::-1], abs=2e-3)


def test_generation_is_greedy_whatever_the_checkpoint_prefers(engine_and_model):
    engine, model = engine_and_model
    rng = random.Random(1)
    prefix = random_tokens(rng, 20)
    prompts = [prefix + random_tokens(rng, length) for length in (1, 9, 30, 4)]
    requests = [GenerationRequest(p, count, (1,), shared=20) for p, count in zip(prompts, (12, 3, 1, 8), strict=True)]
    requests.append(requests[0])
    for request, completion in zip(requests, engine.generate(requests), strict=True):
        expected = plain_greedy(model, request.tokens, request.max_tokens)
        # A text that ends within a character is completed differently by each decoder.
        assert completion.text.replace("\ufffd", "") == tiny_tokenizer().decode(expected).replace("\ufffd", "")
        assert completion.cut_off


def test_generation_ends_at_an_end_token_or_a_stop_string(engine_and_model):
    engine, model = engine_and_model
    tokens = random_tokens(random.Random(2), 12)
    free = plain_greedy(model, tokens, 24)
    text = tiny_tokenizer().decode(free)
    stop = next(character for character in reversed(text) if character.isascii())
    ended, stopped = engine.generate(
        [GenerationRequest(tokens, 24, (free[0],)), GenerationRequest(tokens, 25, stop=(stop,))]
    )
    assert (ended.text, ended.cut_off) == ("", False)
    assert (stopped.text.replace("\ufffd", ""), stopped.cut_off) == (text.split(stop)[0].replace("\ufffd", ""), False)


def test_a_sample_depends_on_its_seed_alone(engine_and_model):
    engine, _ = engine_and_model
    tokens = random_tokens(random.Random(3), 12)
    first, second = (GenerationRequest(tokens, 10, temperature=2.0, top_p=0.95, seed=seed) for seed in (1, 2))
    together = engine.generate([first, second])
    assert together[0] != together[1]
    assert engine.generate([second]) == together[1:]


@pytest.mark.parametrize("seed", range(20))
def test_a_tree_holds_each_distinct_beginning_once(seed):
    rng = random.Random(seed)
    sequences = [tuple(rng.choices(range(3), k=rng.randint(1, 6))) for _ in range(12)]
    tree = TokenTree(sequences)
    assert len(tree.tokens) == len({sequence[:n] for sequence in sequences for n in range(1, len(sequence) + 1)})
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tuple(tree.tokens[path]) == sequence
        assert [node for node in range(path[-1] + 1) if path[-1] < tree.ends[node]] == list(path)
