"""A folder is refused if some of its training lies in files that would not be loaded."""

import pytest
import torch

from tests.checkpoints import saves
from tests.models import save_tiny, tiny_model
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.errors import CheckpointError
from tinyops.settings import load_settings


def stale_adapter(folder):
    saves.merged_beside_adapter(folder)
    saves.edit_json(folder / "adapter_config.json", lora_alpha=3)


def trained_apart(folder):
    saves.adapter(folder)
    torch.save({"lm_head.weight": torch.ones(400, 64)}, folder / "non_lora_trainables.bin")


def newer_pickle(folder, name, **options):
    saves.age(save_tiny(folder) / "model.safetensors")
    torch.save(tiny_model(seed=1).state_dict(), folder / name, **options)


def newer_policy(folder):
    saves.age(save_tiny(folder) / "model.safetensors")
    save_tiny(folder / "policy", seed=1)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (stale_adapter, "neither its base"),
        (trained_apart, "non_lora_trainables.bin"),
        (lambda folder: newer_pickle(folder, "pytorch_model_fsdp.bin"), "later save"),
        (lambda folder: newer_pickle(folder, "pytorch_model.bin", _use_new_zipfile_serialization=False), "pickle"),
        (newer_policy, "policy/model.safetensors, which is of a later save"),
    ],
)
def test_it_is_refused_with_the_cause(tmp_path, write, cause):
    write(folder := tmp_path / "saved")
    with pytest.raises(CheckpointError, match=cause):
        open_checkpoint(str(folder), load_settings())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("config", [{"lora_alpha": 32}, {"use_rslora": True, "alpha_pattern": {"q_proj": 2}}])
def test_an_adapter_is_recognised_in_weights_that_were_merged_with_rounding(tmp_path, dtype, config):
    model = saves.adapter(folder := tmp_path / "saved", **config)
    saves.save(model.to(dtype).merge_and_unload(), folder)
    assert open_checkpoint(str(folder), load_settings()).base.folder == tmp_path / "base"
