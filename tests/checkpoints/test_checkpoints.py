import json
import shutil

import pytest
import torch

from tests.models import save_adapter, save_tiny, tiny_model, tiny_tokenizer
from tinyops.checkpoints.hub import is_hub_name
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.checkpoints.steps import step_in_name
from tinyops.errors import CheckpointError
from tinyops.settings import load_settings


def opened(folder, **settings):
    return open_checkpoint(str(folder), load_settings(**settings))


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("out/checkpoint-500/", 500),
        ("global_step_12", 12),
        ("iter_0002000", 2000),
        ("epoch=1-step=40.ckpt", 40),
        ("EleutherAI/pythia-70m@step3000", 3000),
        ("run/300", 300),
        ("models:/chat/3", None),
        ("step-7/final", None),
        ("Llama-3-8B", None),
        ("llama-iter1-checkpoint-500", 500),
        ("checkpoint-500-iter1", 500),
        ("from-step9000-checkpoint-5", 5),
        ("ckpt_2024-05-01_step_300", 300),
        ("ckpt_2024-05-01", None),
        ("ckpt_20240501_iter_7", 7),
        ("step1000-tokens4B", 1000),
        ("epoch_1", 1),
        ("checkpoint-epoch-3", 3),
        ("huggingface/ba500", 500),
        ("ep2-ba500-rank0.pt", 500),
        ("mamba2", None),
        ("global_step_10/actor/huggingface", 10),
        ("step_500/policy", 500),
    ],
)
def test_steps_in_names(name, step):
    assert step_in_name(name) == step


def test_the_trainers_state_outranks_the_name(tmp_path):
    (save_tiny(tmp_path / "checkpoint-2") / "trainer_state.json").write_text('{"global_step": 800}')
    assert opened(tmp_path / "checkpoint-2").step == 800


def test_the_fingerprint_follows_weights_and_not_the_place(tmp_path):
    first, other = opened(save_tiny(tmp_path / "a")), opened(save_tiny(tmp_path / "b", seed=1))
    wider = opened(save_tiny(tmp_path / "c", hidden_size=32))
    assert opened(shutil.copytree(tmp_path / "a", tmp_path / "copy")).fingerprint == first.fingerprint
    assert first.fingerprint != other.fingerprint
    assert first.architecture == other.architecture != wider.architecture


def test_an_adapter_takes_its_bases_tokenizer_and_fingerprint(tmp_path):
    save_adapter(tmp_path / "adapter", base := save_tiny(tmp_path / "base"))
    before = opened(tmp_path / "adapter")
    save_tiny(base, seed=1)
    assert before.tokenizer == base
    assert opened(tmp_path / "adapter").fingerprint != before.fingerprint
    with pytest.raises(CheckpointError, match="overwritten"):
        before.check_unchanged()


@pytest.mark.parametrize("setting", ["tokenizer", "base_model"])
def test_a_checkpoint_without_a_tokenizer_takes_the_configured_one(tmp_path, setting):
    tiny_model().save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "words")
    assert opened(tmp_path / "model", **{setting: str(tmp_path / "words")}).tokenizer == tmp_path / "words"


def test_pickled_weights_need_permission(tmp_path):
    (save_tiny(tmp_path) / "model.safetensors").unlink()
    torch.save(tiny_model().state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(CheckpointError, match="allow_pickle"):
        opened(tmp_path)
    assert opened(tmp_path, allow_pickle=True).folder == tmp_path


@pytest.mark.parametrize(
    ("file", "remedy"),
    [
        ("global_step5/mp_rank_00_model_states.pt", "zero_to_fp32.py"),
        ("shard-00001-model-00001-of-00001.safetensors", "consolidate_distributed_checkpoint"),
        ("last.ckpt", "load_from_checkpoint"),
        ("actor/model_world_size_8_rank_0.pt", "verl.model_merger merge --backend fsdp --local_dir .*/actor "),
        ("actor/dist_ckpt/__0_0.distcp", "--backend megatron"),
        ("model_and_optim/__0_0.distcp", "convert_checkpoint_to_hf.py"),
        ("policy/weights/iter_0000000/__0_0.distcp", "convert_megatron_to_hf.py"),
        ("ep0-ba500-rank0.pt", "convert_composer_to_hf.py"),
    ],
)
def test_other_formats_are_refused_with_the_command_that_converts_them(tmp_path, file, remedy):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).touch()
    (tmp_path / "config.json").write_text(json.dumps({}))
    with pytest.raises(CheckpointError, match=remedy):
        opened(tmp_path)


@pytest.mark.parametrize("inner", ["model", "artifacts/checkpoint-5"])
def test_a_model_is_found_inside_mlflows_wrapping(tmp_path, inner):
    tiny_model().save_pretrained(tmp_path / inner)
    tiny_tokenizer().save_pretrained(tmp_path / "components" / "tokenizer")
    assert (opened(tmp_path).folder, opened(tmp_path).tokenizer.name) == (tmp_path / inner, "tokenizer")


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    assert [is_hub_name(ref) for ref in ("out/secret-9", "./x", "/a/b", "org/model")] == [False, False, False, True]
