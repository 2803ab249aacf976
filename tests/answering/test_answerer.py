"""Warm engines against cold ones, adapters, and the cache."""

import pytest
from safetensors.torch import load_file, save_file

from tests.banks import PROTOCOLS, tiny_items
from tests.models import save_adapter, save_tiny, tiny_tokenizer
from tinyops.answering.cache import ReplyCache
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.engines.engine import Completion
from tinyops.engines.transformers_engine import TransformersEngine
from tinyops.errors import CheckpointError
from tinyops.protocols.prompts import Prompter
from tinyops.readers.items import read_items
from tinyops.settings import load_settings

PROMPTS = [Prompter(PROTOCOLS["colours"])(item) for item in read_items(tiny_items())[:10]]


def values(answerer, folder):
    answerer.open(open_checkpoint(str(folder), load_settings()))
    answers = sorted((answer for batch in answerer.answer(PROMPTS) for answer in batch), key=lambda one: one.item_id)
    return [value for answer in answers for value in answer.log_likelihoods]


def cold(folder):
    return pytest.approx(values(CheckpointAnswerer(load_settings(cache=False)), folder), abs=1e-3)


def merged_adapter(folder, base, **config):
    """Saves an adapter, and returns the folder of the same model with the adapter merged in."""
    save_adapter(folder, base, **config).save_pretrained(merged := folder.with_name(f"{folder.name}-merged"))
    tiny_tokenizer().save_pretrained(merged)
    return merged


def test_a_warm_engine_answers_as_a_cold_one_through_adapters_and_architectures(tmp_path):
    base, warm = save_tiny(tmp_path / "base", tie_word_embeddings=False), CheckpointAnswerer(load_settings(cache=False))
    for name, config in {"a": {}, "b": {"seed": 1, "modules_to_save": ["lm_head"]}, "c": {"seed": 2}}.items():
        merged = merged_adapter(tmp_path / name, base, **config)
        assert values(warm, tmp_path / name) == cold(merged) != cold(base).expected
    for folder in (base, save_tiny(tmp_path / "next", seed=1), save_tiny(tmp_path / "other", "gpt2")):
        assert values(warm, folder) == cold(folder)


def test_an_adapter_that_matches_no_module_is_refused(tmp_path):
    save_adapter(tmp_path / "adapter", save_tiny(tmp_path / "base"))
    path = tmp_path / "adapter" / "adapter_model.safetensors"
    save_file({name.replace("layers", "blocks"): tensor for name, tensor in load_file(path).items()}, path)
    with pytest.raises(CheckpointError, match="does not match"), pytest.warns(UserWarning, match="missing"):
        values(CheckpointAnswerer(load_settings()), tmp_path / "adapter")


def test_a_cached_reply_serves_only_the_same_weights_and_dtype(tmp_path):
    def asks_the_model(folder, **settings):
        values(answerer := CheckpointAnswerer(load_settings(cache_dir=tmp_path / "cache", **settings)), folder)
        return "model" in answerer.take_seconds()

    first, second = save_tiny(tmp_path / "a"), save_tiny(tmp_path / "b", seed=1)
    asked = [
        asks_the_model(first),
        asks_the_model(first),
        asks_the_model(second),
        asks_the_model(first, dtype="bfloat16"),
    ]
    assert asked == [True, False, True, True]


def test_a_batch_that_exhausts_memory_is_halved(tmp_path, monkeypatch):
    expected, score = cold(save_tiny(tmp_path)), TransformersEngine.log_likelihoods

    def small_device(engine, requests):
        if len(requests) > 7:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return score(engine, requests)

    monkeypatch.setattr(TransformersEngine, "log_likelihoods", small_device)
    assert values(CheckpointAnswerer(load_settings(cache=False)), tmp_path) == expected


def test_a_cache_that_cannot_be_written_changes_no_answer(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert values(CheckpointAnswerer(load_settings(cache_dir=tmp_path / "file")), save_tiny(tmp_path / "a")) == cold(
        tmp_path / "a"
    )
    assert "without the cache" in caplog.text


def test_the_cache_drops_its_oldest_replies_at_its_limit(tmp_path):
    cache, keys = ReplyCache(tmp_path, most_gb=0.001), [str(n).encode() for n in range(5000)]
    for start in range(0, len(keys), 100):
        cache.put(dict.fromkeys(keys[start : start + 100], Completion("x" * 1000, False)))
    assert list(ReplyCache(tmp_path, most_gb=0.001).get([keys[0], keys[-1]])) == keys[-1:]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 1.2e6
