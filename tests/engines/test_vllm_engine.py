"""What vLLM is started with, and how many tokens it computes."""

import json
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.answering.test_answerer import values
from tests.engines.test_engines import ARCHITECTURES, loaded, random_tokens
from tests.models import plain_log_likelihood, save_tiny, tiny_model
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.engines.catalog import make_engine
from tinyops.engines.engine import GenerationRequest, ScoreRequest, context_for
from tinyops.engines.transformers_engine import TransformersEngine
from tinyops.engines.vllm_options import start_options
from tinyops.errors import InputError, OutOfMemoryError
from tinyops.settings import load_settings

H100 = 80 << 30


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return open_checkpoint(str(save_tiny(tmp_path_factory.mktemp("model"))), load_settings())


def options_for(checkpoint, gpu_bytes, share, needed=None, **own):
    return start_options(load_settings(dtype="bfloat16", vllm_options=own), checkpoint, needed or {}, gpu_bytes, share)


@pytest.mark.parametrize(
    ("longest", "limit", "context"), [(0, 32768, 4096), (4500, 32768, 6144), (4500, 5000, 5000), (900, 1024, 1024)]
)
def test_the_context_follows_the_prompts_within_the_models_limit(longest, limit, context):
    assert context_for(longest, limit) == context


def test_the_users_options_beat_the_defaults_and_add_to_the_checkpoints_overrides(checkpoint):
    needed = {"hf_overrides": {"tie_word_embeddings": False}}
    options = options_for(checkpoint, [H100] * 4, 4, needed, enforce_eager=False, hf_overrides={"head_dtype": "model"})
    assert options["hf_overrides"] == {"tie_word_embeddings": False, "head_dtype": "model"}
    assert (options["enforce_eager"], options["tensor_parallel_size"]) == (False, 4)
    assert "kv_cache_memory_bytes" not in options


def test_workers_that_share_a_gpu_get_caches_of_a_fixed_size_within_their_shares(checkpoint):
    weights = 2 * tiny_model().num_parameters()

    def cache(gpu_bytes, **own):
        return options_for(checkpoint, [gpu_bytes], 0.5, **own)["kv_cache_memory_bytes"]

    assert cache(10 * weights) == pytest.approx((4.5 * weights - weights) / 2, abs=1)
    assert cache(10 * weights, quantization="fp8") == pytest.approx((4.5 * weights - weights / 2) / 2, abs=1)
    assert cache(2 * weights, kv_cache_memory_bytes=7) == 7
    with pytest.raises(OutOfMemoryError, match="Raise gpus_per_worker"):
        cache(2 * weights)


def test_options_reach_another_process_and_bad_ones_are_refused(monkeypatch):
    options = {"quantization": "fp8", "enforce_eager": False, "hf_overrides": {"sliding_window": None}}
    for name, value in load_settings(vllm_options=options).as_variables().items():
        monkeypatch.setenv(name, value)
    assert load_settings().vllm_options == options
    for value, remedy in {"quantization=fp8": "JSON", json.dumps({"max_model_len": 9}): "set max_length"}.items():
        monkeypatch.setenv("TINYOPS_VLLM_OPTIONS", value)
        with pytest.raises(InputError, match=remedy):
            load_settings()


def test_a_cached_reply_serves_only_the_same_quantisation(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("tinyops.answering.loading.resolve_auto", lambda settings: settings)
    monkeypatch.setattr("tinyops.answering.loading.version", lambda _: "0")
    monkeypatch.setattr("tinyops.answering.loading.make_engine", TransformersEngine)

    def run(**options):
        answerer = CheckpointAnswerer(
            load_settings(engine="vllm", dtype="float32", cache_dir=tmp_path, vllm_options=options)
        )
        values(answerer, checkpoint.folder)
        return "model" in answerer.take_seconds(), answerer.open(checkpoint)[0].dtype

    assert [run(), run(max_num_seqs=8)] == [(True, "float32"), (False, "float32")]
    assert [run(quantization="fp8"), run(quantization="fp8")] == [(True, "float32+fp8"), (False, "float32+fp8")]


@pytest.mark.vllm
def test_vllm_knows_the_options_for_gpus_and_does_not_compile_its_sampler(checkpoint, monkeypatch):
    monkeypatch.delenv("VLLM_USE_FLASHINFER_SAMPLER", raising=False)
    with pytest.raises(InputError, match=r"no option quantisation\. Did you mean quantization"):
        make_engine(load_settings(engine="vllm", vllm_options={"quantisation": "fp8"}), 0)
    from vllm import EngineArgs, envs

    assert envs.environment_variables["VLLM_USE_FLASHINFER_SAMPLER"]() is False
    shared = EngineArgs(str(checkpoint.folder), **options_for(checkpoint, [H100], 0.5))
    parallel = EngineArgs(str(checkpoint.folder), **options_for(checkpoint, [H100] * 4, 4))
    assert 0 < shared.kv_cache_memory_bytes < H100 * shared.gpu_memory_utilization <= H100 / 2
    assert (parallel.tensor_parallel_size, parallel.distributed_executor_backend) == (4, "mp")


def ask_and_count(folder, batches):
    """Return the replies to each batch, and the number of tokens that passed through the model's embedding for it."""
    engine, counts, results = loaded("vllm", folder), [], []

    def watch(model):
        (layer,) = (module for name, module in model.named_modules() if name.endswith("embed_tokens"))
        layer.register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].numel()))

    engine._llm.apply_model(watch)
    for batch in batches:
        counts.clear()
        engine.work.clear()
        ask = engine.log_likelihoods if isinstance(batch[0], ScoreRequest) else engine.generate
        results.append((ask(batch), sum(counts)))
        assert engine.work == {"steps": len(counts), "tokens": sum(counts)}
    return results


@pytest.mark.vllm
@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_vllm_computes_the_shots_once(tmp_path, kind):
    (config, _), rng = ARCHITECTURES[kind], random.Random(0)
    shots = random_tokens(rng, 20 * 32)  # whole blocks of the cache

    def questions():
        return [shots + random_tokens(rng, 10) for _ in range(3)]

    def choices(length):
        return [ScoreRequest(q + random_tokens(rng, length), length, len(shots)) for q in questions() for _ in "ABCD"]

    scoring = [choices(5), choices(5), choices(1)]
    writing = [GenerationRequest(question, 4, shared=len(shots)) for question in questions()]
    # Two engines in one process would share vLLM's process groups.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        results = process.submit(ask_and_count, save_tiny(tmp_path, kind, **config), [*scoring, writing]).result()
    assert [count for _, count in results] == [len(shots) + 12 * (10 + 5), 12 * (10 + 5), 3 * 10, 3 * (10 + 3)]
    model = tiny_model(kind, **config)
    for requests, (scores, _) in zip(scoring, results, strict=False):
        assert scores == pytest.approx([plain_log_likelihood(model, request) for request in requests], abs=2e-3)
