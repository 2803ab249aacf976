"""A score is that of the model that was in memory at the save, or the checkpoint is refused with the cause."""

import json
from functools import partial

import pytest
import torch
from transformers import AutoTokenizer

from tests.answering.test_answerer import PROMPTS
from tests.checkpoints import saves
from tests.models import CHAT_TEMPLATE, plain_log_likelihood, save_tiny, tiny_model, tiny_tokenizer
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import Source, open_checkpoint
from tinyops.cluster.pool import Pool
from tinyops.engines.engine import ScoreRequest
from tinyops.engines.pretrained import load_tokenizer
from tinyops.errors import CheckpointError, TinyopsError, first_line
from tinyops.settings import load_settings

ASKED = PROMPTS[:3]
WHOLE_LAYERS = ["embed_tokens", "lm_head"]
SCORED = {
    "verl's merger": saves.verl_merger,
    "verl's actor": saves.verl_actor,
    "verl's actor with an adapter": saves.verl_actor_with_adapter,
    "NeMo-RL's policy": saves.nemo_policy,
    "torchtune's epoch": saves.torchtune_epoch,
    "merged beside its adapter": saves.merged_beside_adapter,
    "base beside its adapter": saves.base_beside_adapter,
    "TRL's adapter with a reference": saves.adapter_with_a_reference,
    "new shards, old file": saves.new_shards_beside_an_old_file,
    "new file, old index": saves.new_file_beside_an_old_index,
    "new pickle, old file": saves.new_pickle_beside_an_old_file,
    "new file, old pickle": saves.new_file_beside_an_old_pickle,
    "value head in a file": saves.with_a_value_head,
    "value head among the weights": partial(saves.with_extra_tensors, **{"v_head.summary.weight": torch.ones(1, 64)}),
    "untied under a tied config": saves.untied_under_a_tied_config,
    "replicated layers": partial(saves.adapter, layer_replication=[[0, 2], [1, 2]]),
    "DoRA": partial(saves.adapter, use_dora=True),
    "PiSSA": partial(saves.adapter, init_lora_weights="pissa"),
    "LoRA on a tied head": partial(saves.adapter, target_modules=["q_proj", "lm_head"]),
    "added tokens": saves.adapter_with_added_tokens,
    "added tokens, trained whole": partial(saves.adapter_with_added_tokens, modules_to_save=WHOLE_LAYERS),
    "added tokens, untied": partial(saves.adapter_with_added_tokens, tied=False, target_modules=WHOLE_LAYERS),
    "added tokens, trained alone": partial(saves.adapter_with_added_tokens, only_new_tokens=True),
    "LoRA on fused experts": saves.adapter_of_fused_experts,
    **{kind: partial(saves.multimodal, kind=kind) for kind in saves.MULTIMODAL},
    "Qwen3.5 LoRA, text side": partial(saves.multimodal_adapter, kind="qwen3_5", on_the_text_side=True),
    "Qwen3.5 LoRA, whole": partial(saves.multimodal_adapter, kind="qwen3_5", on_the_text_side=False),
    "Qwen3.5 LoRA, vision too": partial(
        saves.multimodal_adapter, kind="qwen3_5", on_the_text_side=False, target_modules="all-linear"
    ),
    "Mistral 3 LoRA": partial(saves.multimodal_adapter, kind="mistral3", on_the_text_side=False),
}


def two_saves_at_once(folder):
    saves.save(tiny_model(seed=1), save_tiny(folder), max_shard_size="100KB")


def three_layers_under_a_config_of_two(folder):
    saves.edit_json(save_tiny(folder, num_hidden_layers=3) / "config.json", num_hidden_layers=2)


def adapter_of_a_deeper_model(folder):
    saves.trained_adapter(base := save_tiny(folder.with_name("base"), num_hidden_layers=3)).save_pretrained(folder)
    save_tiny(base)


def old_adapter_beside_other_weights(folder):
    saves.adapter(folder)
    save_tiny(folder, seed=1)


def adapter_on_an_adapter(folder):
    saves.adapter(folder.with_name("first"))
    saves.adapter(folder, seed=1)
    saves.edit_json(folder / "adapter_config.json", base_model_name_or_path=str(folder.with_name("first")))


def relora(folder):
    saves.adapter(folder)
    save_tiny(folder / "relora", seed=1)


LORA_A = "model.layers.0.self_attn.q_proj.lora_A.default.weight"
REFUSED = {
    "verl's alpha of 0": (partial(saves.verl_merger, lora_alpha=0), "lora_alpha of 0"),
    "two saves at once": (two_saves_at_once, "weights of two saves"),
    "a pickle of the same moment": (lambda f: saves.save_pickle(tiny_model(seed=1), save_tiny(f)), "two saves"),
    "an adapter among the weights": (partial(saves.with_extra_tensors, **{LORA_A: torch.ones(4, 64)}), "lora_A"),
    "too many layers": (three_layers_under_a_config_of_two, r"layers\.2"),
    "an adapter with too many layers": (adapter_of_a_deeper_model, r"layers\.2"),
    "its own base": (lambda f: saves.merged_beside_adapter(f, str(f)), "whether the adapter is merged"),
    "an old adapter": (old_adapter_beside_other_weights, "neither its base"),
    "an adapter on an adapter": (adapter_on_an_adapter, "holds an adapter too"),
    "ReLoRA": (relora, "ReLoRA"),
    "only a critic": (lambda folder: save_tiny(folder / "critic" / "huggingface"), "holds no model"),
    "two models": (lambda folder: [save_tiny(folder / name) for name in "ab"], "several models"),
}


def plain_values(model, folder, tolerance=1e-3):
    """Return the log-likelihoods of the choices by a plain forward pass, with the tokenizer that was saved."""
    tokenizer = AutoTokenizer.from_pretrained(open_checkpoint(str(folder), settings()).tokenizer)
    values = []
    for prompt in ASKED:
        for option in prompt.options:
            text = prompt.text(option.context)
            context, whole = (tokenizer.encode(part) for part in (text, f"{text} {option.continuation}"))
            values.append(plain_log_likelihood(model, ScoreRequest(tuple(whole), len(whole) - len(context))))
    return pytest.approx(values, abs=tolerance)


def settings(**changes):
    return load_settings(**{"cache": False, "allow_pickle": True} | changes)


def values(folder, answerer=None, **changes):
    answerer = answerer or CheckpointAnswerer(settings(**changes))
    answerer.open(open_checkpoint(str(folder), settings(**changes)))
    answers = sorted((answer for batch in answerer.answer(ASKED) for answer in batch), key=lambda one: one.item_id)
    return [value for answer in answers for value in answer.log_likelihoods]


@pytest.mark.parametrize("case", SCORED)
def test_the_saved_model_is_scored(tmp_path, case):
    model = SCORED[case](folder := tmp_path / "saved")
    assert values(folder) == plain_values(model, folder)


@pytest.mark.parametrize("case", REFUSED)
def test_a_doubtful_checkpoint_is_refused_with_the_cause(tmp_path, case):
    write, cause = REFUSED[case]
    write(folder := tmp_path / "saved")
    with pytest.raises(CheckpointError, match=cause):
        values(folder)


def test_a_pickled_copy_of_the_weights_needs_no_permission_but_a_newer_save_does(tmp_path):
    model = saves.save_pickle(tiny_model(), save_tiny(tmp_path))
    saves.age(tmp_path / "model.safetensors")
    assert values(tmp_path, allow_pickle=False) == plain_values(model, tmp_path)
    saves.save_pickle(tiny_model(seed=1), tmp_path)
    with pytest.raises(CheckpointError, match="bin is a pickle"):
        values(tmp_path, allow_pickle=False)


def test_the_times_of_a_download_choose_nothing(tmp_path):
    saves.new_shards_beside_an_old_file(tmp_path)
    with pytest.raises(CheckpointError, match="two saves"):
        open_checkpoint("s3://bucket/step-1", settings(), tmp_path, downloaded=True)


def test_no_adapter_leaves_a_trace_in_the_base_that_a_warm_engine_keeps(tmp_path):
    warm, plain = CheckpointAnswerer(settings()), saves.adapter(tmp_path / "plain", seed=5)
    for case in ("replicated layers", "DoRA", "PiSSA", "LoRA on a tied head"):
        model = SCORED[case](tmp_path / case)
        assert values(tmp_path / case, warm) == plain_values(model, tmp_path / case)
        assert values(tmp_path / "plain", warm) == plain_values(plain, tmp_path / "plain")
    assert values(tmp_path / "base", warm) == plain_values(tiny_model(), tmp_path / "base")


def test_a_template_that_is_only_in_chat_template_json_is_used(tmp_path):
    (save_tiny(tmp_path) / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))
    tokenizer = load_tokenizer(open_checkpoint(str(tmp_path), settings()), settings())
    turn = [{"role": "user", "content": "yes"}]
    assert tokenizer.apply_chat_template(turn) == tiny_tokenizer().apply_chat_template(turn)


def test_a_quoted_error_keeps_the_cause_on_its_second_line():
    error = RuntimeError("Error(s) in loading state_dict:\n\tsize mismatch for lm_head.weight.\nMore.")
    assert first_line(error) == "Error(s) in loading state_dict: size mismatch for lm_head.weight"


@pytest.fixture(scope="module")
def vllm_values():
    pools = {dtype: Pool(settings(engine="vllm", dtype=dtype)) for dtype in ("float32", "bfloat16")}

    def ask(folder, dtype="float32"):
        with pools[dtype].worker() as worker:
            return [x for one in worker.answer(Source(str(folder)), ASKED) for x in one.log_likelihoods]

    yield ask
    for pool in pools.values():
        pool.close()


# One case for each way in which weights reach vLLM. Those of the same architecture follow each other, to save starts.
FOR_VLLM = [
    "new shards, old file",
    "new pickle, old file",
    "value head among the weights",
    "verl's actor with an adapter",
    "untied under a tied config",
    "LoRA on a tied head",
    "added tokens",
    "LoRA on fused experts",
    "gemma3",
    "Mistral 3 LoRA",
]


@pytest.mark.vllm
@pytest.mark.parametrize("case", FOR_VLLM)
def test_vllm_scores_the_saved_model(vllm_values, tmp_path, case):
    model = SCORED[case](folder := tmp_path / "saved")
    assert vllm_values(folder) == plain_values(model, folder, tolerance=5e-3)


@pytest.mark.vllm
@pytest.mark.parametrize("on_the_text_side", [True, False])
def test_vllm_scores_an_adapter_of_a_hybrid_model_in_bfloat16(vllm_values, tmp_path, on_the_text_side):
    folder = tmp_path / "saved"
    model = saves.multimodal_adapter(folder, "qwen3_5", on_the_text_side, target_modules="all-linear")
    expected = plain_values(model, folder, tolerance=0.2)
    assert vllm_values(folder, "bfloat16") == expected  # vLLM's recurrent layers take no float32
    with model.disable_adapter():
        assert plain_values(model, folder).expected != expected


@pytest.mark.vllm
@pytest.mark.parametrize("case", ["too many layers", "an adapter with too many layers"])
def test_vllm_refuses_unused_tensors(vllm_values, tmp_path, case):
    write, cause = REFUSED[case]
    write(folder := tmp_path / "saved")
    with pytest.raises(TinyopsError, match=cause):
        vllm_values(folder)
