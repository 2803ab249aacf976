"""Saves of `torch.distributed.checkpoint` are scored as the model that was in memory, or refused with the cause."""

import dataclasses
import io
import pickle
import tempfile
from pathlib import Path

import fsspec
import pytest
import torch
import torch.distributed.checkpoint as dcp
from peft import PromptTuningConfig, get_peft_model

from tests.answering.test_answerer import PROMPTS
from tests.checkpoints import saves
from tests.checkpoints.saves import save_shards
from tests.models import save_tiny, tiny_model
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.adapters import read_tensors
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.checkpoints.remote import download_checkpoint
from tinyops.checkpoints.shards.metadata import Piece, StoredTensor
from tinyops.errors import CheckpointError
from tinyops.settings import load_settings

SHARD = "__0_0.distcp"


def opened(folder, scratch, **settings):
    settings = load_settings(**{name: str(value) for name, value in settings.items()})
    return open_checkpoint(str(folder), settings, new_folder=lambda: Path(tempfile.mkdtemp(dir=scratch)))


def scores(checkpoint):
    (answerer := CheckpointAnswerer(load_settings(cache=False))).open(checkpoint)
    return {answer.item_id: answer.log_likelihoods for batch in answerer.answer(PROMPTS[:2]) for answer in batch}


def assert_same_tensors(gathered, plain):
    """The names are compared too, since vLLM knows only those that `save_pretrained` writes."""
    torch.testing.assert_close(read_tensors(gathered.save.shards), read_tensors(plain.save.shards), rtol=0, atol=0)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("base"))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "step-5"


@pytest.fixture
def read(folder, base, tmp_path):
    return lambda **settings: opened(folder, tmp_path, **{"base_model": base} | settings)


def state(seed=1, **config):
    return tiny_model(seed=seed, **config).state_dict()


@pytest.mark.parametrize(
    "make",
    [
        lambda _: tiny_model(seed=1).bfloat16(),
        lambda _: tiny_model("gpt_neox"),
        lambda _: tiny_model("qwen3_moe", num_experts=4, num_experts_per_tok=2, num_key_value_heads=1),
        lambda place: type(saves.multimodal(place, "gemma3")).from_pretrained(place),
    ],
    ids=["bfloat16", "renamed", "experts", "multimodal"],
)
def test_the_files_are_those_of_save_pretrained(make, folder, read, tmp_path):
    model = saves.save(make(tmp_path / "start"), tmp_path / "plain")
    save_shards(folder, {"app": {"model": model.state_dict()}})
    gathered, plain = read(base_model=tmp_path / "plain"), opened(tmp_path / "plain", tmp_path)
    assert_same_tensors(gathered, plain)
    assert (gathered.fingerprint, gathered.step) == (plain.fingerprint, 5)


def test_a_large_model_is_written_in_several_files(folder, read, base, tmp_path, monkeypatch):
    monkeypatch.setattr("tinyops.checkpoints.shards.gather.FILE_BYTES", 100_000)
    save_shards(folder, state(seed=0))
    assert len((gathered := read()).save.shards) > 2
    assert scores(gathered) == scores(opened(base, tmp_path))


@pytest.mark.parametrize("changes", [{"vocab_size": 410}, {"tie_word_embeddings": False}])
def test_the_tensors_outrank_the_bases_vocabulary_and_tying(changes, folder, read, tmp_path):
    save_shards(folder, state(**changes))
    assert scores(read()) == scores(opened(save_tiny(tmp_path / "plain", seed=1, **changes), tmp_path))


def test_the_configuration_is_the_checkpoints_then_the_base_models_then_the_tokenizers(folder, read, base, tmp_path):
    save_shards(folder / "pytorch_model_fsdp_0", {"model": state()})
    with pytest.raises(CheckpointError, match=r"holds no config\.json.*--base-model"):
        opened(folder, tmp_path)
    other = save_tiny(tmp_path / "other", rms_norm_eps=0.1)
    assert opened(folder, tmp_path, tokenizer=base).fingerprint == read(tokenizer=other).fingerprint
    of_base, of_other = read().fingerprint, read(base_model=other).fingerprint
    tiny_model(rms_norm_eps=0.1).config.save_pretrained(folder)
    assert read().fingerprint == of_other != of_base


def test_the_fingerprint_follows_the_weights_alone(folder, read):
    fingerprints = []
    for seed, key, moment in ((1, "model", 0.0), (1, "net", 1.0), (2, "net", 1.0)):
        save_shards(folder, {key: state(seed), "optimizer": {"state": {"w": {"exp_avg": torch.tensor(moment)}}}})
        fingerprints.append(read().fingerprint)
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_of_two_models_the_user_names_one(folder, read, base, tmp_path):
    save_shards(folder, state(0) | {"ema": state(1)})
    with pytest.raises(CheckpointError, match=r"several models, under '\.' and 'ema'\. Set model_key"):
        read()
    assert_same_tensors(read(model_key="."), opened(base, tmp_path))
    assert_same_tensors(read(model_key="ema"), opened(save_tiny(tmp_path / "ema", seed=1), tmp_path))


@pytest.mark.parametrize("whole", [True, False], ids=["with its base", "alone"])
@pytest.mark.parametrize(
    "config",
    [{"lora_alpha": 32}, {"use_dora": True, "modules_to_save": ["norm"]}, {"init_lora_weights": "pissa"}],
    ids=["plain", "DoRA", "PiSSA"],
)
def test_a_lora_is_scored_once_its_configuration_is_known(config, whole, folder, read, base, tmp_path):
    (model := saves.trained_adapter(base, **config)).save_pretrained(tmp_path / "plain")
    trained = {name: parameter.data for name, parameter in model.named_parameters() if parameter.requires_grad}
    save_shards(folder, {"model": model.state_dict() if whole else trained})
    with pytest.raises(CheckpointError, match=r"holds a LoRA but no adapter_config\.json"):
        read()
    model.peft_config["default"].save_pretrained(folder)
    expected = scores(opened(tmp_path / "plain", tmp_path))
    assert scores(opened(folder, tmp_path)) == {item: pytest.approx(one, abs=1e-3) for item, one in expected.items()}


def prompt_tuned():
    return get_peft_model(tiny_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)).state_dict()


def two_adapters():
    (model := saves.trained_adapter(tiny_model())).add_adapter("ref", model.peft_config["default"])
    return model.state_dict()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"reference": state()}, "a model under 'reference'"),
        (lambda: {"tok_embeddings.weight": torch.ones(2)}, "convert_command"),
        (lambda: state(intermediate_size=32), r"in the shape \(32, 64\)"),
        (lambda: {name: one for name, one in state().items() if name != "model.norm.weight"}, "lacks model.norm"),
        (lambda: state(num_hidden_layers=3), r"would not use, such as model\.layers\.2"),
        (lambda: {"model": state(), "extra": {"q_proj.lora_A.weight": torch.ones(2)}}, "apart from its model"),
        (prompt_tuned, "other than a LoRA"),
        (two_adapters, "several adapters"),
    ],
)
def test_a_doubtful_state_is_refused_with_the_cause(make, cause, folder, read):
    save_shards(folder, make())
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(CheckpointError, match=cause):
        scores(read())


def cut(path):
    path.write_bytes(path.read_bytes()[:1000])


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda folder: (folder / ".metadata").unlink(), r"lack their \.metadata"),
        (lambda folder: (folder / ".metadata").rename(folder / "__0.metadata"), "use_collectives"),
        (lambda folder: cut(folder / ".metadata"), "incomplete or damaged"),
        (lambda folder: cut(folder / SHARD), "incomplete or damaged"),
        (lambda folder: (folder / SHARD).rename(folder / "__1_0.distcp"), "lacks its shard"),
        (lambda folder: saves.age(folder / ".metadata"), "of a later save"),
        (lambda folder: saves.age(save_tiny(folder) / "model.safetensors"), "of a later save"),
    ],
)
def test_an_unfinished_save_is_refused(harm, cause, folder, read):
    save_shards(folder, state())
    harm(folder)
    with pytest.raises(CheckpointError, match=cause):
        read()


@pytest.mark.parametrize(
    ("blocks", "covered"),
    [
        ([(0, 0, 3, 4), (3, 0, 1, 4)], True),
        ([(0, 0, 2, 2), (0, 2, 2, 2), (2, 0, 2, 2), (2, 2, 2, 2)], True),
        ([(0, 0, 2, 2), (2, 2, 2, 2)], False),
        ([(0, 0, 2, 4), (1, 0, 2, 4)], False),
        ([(0, 0, 3, 4)], False),
    ],
)
def test_pieces_must_cover_their_tensor(blocks, covered):
    assert StoredTensor((4, 4), tuple(Piece(one[:2], one[2:], SHARD, 0, 1) for one in blocks)).is_covered() == covered


class Marker:
    """Unpickling this creates an empty file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def edit_metadata(folder, edit):
    edit(metadata := pickle.loads((folder / ".metadata").read_bytes()))
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def move_a_piece(metadata, **changes):
    index = next(index for index in metadata.storage_data if index.fqn.endswith("model.norm.weight"))
    metadata.storage_data[index] = dataclasses.replace(metadata.storage_data[index], **changes)


def test_code_in_the_metadata_is_refused_and_not_run(folder, read, tmp_path):
    save_shards(folder, state())
    edit_metadata(folder, lambda metadata: setattr(metadata, "planner_data", Marker(tmp_path / "ran")))
    with pytest.raises(CheckpointError, match="could run code"):
        read(allow_pickle=True)
    assert not (tmp_path / "ran").exists()
    dcp.FileSystemReader(folder).read_metadata()
    assert (tmp_path / "ran").exists(), "PyTorch's own reader runs it"


def test_code_in_a_shard_is_not_run(folder, read, tmp_path):
    save_shards(folder, {"model": state(), "loader": Marker(tmp_path / "ran")})
    read()
    torch.save(Marker(tmp_path / "ran"), content := io.BytesIO())
    length = (folder / "__9_0.distcp").write_bytes(content.getvalue())
    edit_metadata(folder, lambda found: move_a_piece(found, relative_path="__9_0.distcp", offset=0, length=length))
    with pytest.raises(CheckpointError, match="no plain tensor"):
        read()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("start", ["..", "{parent}"])
def test_the_metadata_cannot_point_out_of_its_folder(start, folder, read, tmp_path):
    save_shards(folder, state())
    (tmp_path / SHARD).write_bytes((folder / SHARD).read_bytes())
    edit_metadata(folder, lambda found: move_a_piece(found, relative_path=f"{start.format(parent=tmp_path)}/{SHARD}"))
    for attempt in (read, lambda: download_checkpoint(folder.as_uri(), tmp_path / "download")):
        with pytest.raises(CheckpointError, match="no shard beside it"):
            attempt()


def test_a_download_leaves_out_the_optimiser_even_within_a_shard(folder, read, base, tmp_path):
    moments = torch.full((1000,), 7, dtype=torch.uint8)
    save_shards(folder, {"model": state(), "optimizer": {"state": moments}})
    save_shards(folder / "optimizer_0", {"optimizer": moments})
    fsspec.filesystem("memory").put(str(folder), url := f"memory://{tmp_path.name}/step-5", recursive=True)
    copy = download_checkpoint(url, tmp_path / "download")
    assert sorted(path.name for path in copy.iterdir()) == [".metadata", SHARD]
    assert [bytes(moments.tolist()) in (place / SHARD).read_bytes() for place in (folder, copy)] == [True, False]
    assert opened(copy, tmp_path, base_model=base).fingerprint == read().fingerprint
