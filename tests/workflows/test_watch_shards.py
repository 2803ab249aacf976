"""`tinyops watch` and `tinyops eval` take sharded saves as they take any other."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.checkpoints.saves import save_shards
from tests.models import save_tiny, tiny_model, tiny_tokenizer
from tinyops.settings import load_settings
from tinyops.workflows.watch.backlog import Backlog


def save_as_accelerate(folder, seed):
    save_shards(folder / "pytorch_model_fsdp_0", {"model": (model := tiny_model(seed=seed)).state_dict()})
    save_shards(folder / "optimizer_0", {"optimizer": torch.ones(9)})
    model.config.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def test_shards_are_waited_for_and_held_without_the_optimiser(tmp_path):
    metadata = save_as_accelerate(tmp_path / "out" / "checkpoint-1", 1) / "pytorch_model_fsdp_0" / ".metadata"
    draft = metadata.rename(metadata.with_name(".metadata.tmp"))
    backlog = Backlog(str(tmp_path / "out"), "owner", load_settings(settle_seconds=0), scored=(), handed_over=False)
    assert (backlog.look(last_call=False), backlog.newest(())) == ([], None)
    draft.rename(metadata)
    assert backlog.look(last_call=False) == []
    shutil.rmtree(tmp_path / "out" / "checkpoint-1")
    assert backlog.look(last_call=False) == []
    held = backlog.newest(())
    held.check_whole(load_settings())
    assert [path.name for path in Path(held.place).glob("*/")] == ["pytorch_model_fsdp_0"]


@pytest.mark.servers
def test_shards_get_the_score_of_the_plain_model_and_leave_nothing(cli, tiny_bank, tmp_path):
    sharded = save_as_accelerate(tmp_path / "out" / "checkpoint-1", 1)
    options = "--bank", tiny_bank, "--json"
    (watched,) = json.loads(cli("watch", sharded.parent, "--once", *options).stdout)["scored"]
    folders = sharded, save_tiny(tmp_path / "plain-1", seed=1)
    (evaluated,), (plain,) = (json.loads(cli("eval", folder, *options).stdout) for folder in folders)
    assert (evaluated["step"], evaluated["fingerprint"]) == (1, watched["fingerprint"])
    assert evaluated["scenarios"] == plain["scenarios"]
    assert not list(load_settings().cache_dir.glob("downloads/*/*/"))
