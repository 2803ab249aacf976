"""A twin answers as the saved model would, and leaves the model in training as it is."""

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from tests.models import plain_log_likelihood, tiny_model, tiny_tokenizer
from tinyops.engines.engine import ScoreRequest
from tinyops.engines.transformers_engine import InMemoryEngine, speed_up
from tinyops.engines.twin import Twin, check_can_twin, language_model
from tinyops.errors import InputError, TinyopsError

REQUEST = ScoreRequest(tuple(range(5, 25)), 4, shared=8)


def scored(module, dtype=torch.float32):
    twin = Twin(module, dtype)
    speed_up(twin.model)
    return InMemoryEngine(twin.model, tiny_tokenizer()).log_likelihoods([REQUEST])[0]


def state_of(model):
    return [(part.training, dict(vars(part)), list(part._forward_hooks)) for part in model.modules()], repr(
        vars(model.config)
    )


def refuse(*_, **__):
    raise AssertionError("the trainer's own forward was called")


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("llama", {"attention_dropout": 0.5}),
        ("gpt2", {}),
        ("bloom", {"hidden_dropout": 0.5}),
        ("mixtral", {"num_key_value_heads": 1, "output_router_logits": True}),
    ],
)
def test_a_twin_sees_through_what_training_adds(kind, config):
    model = tiny_model(kind, **config)
    expected = plain_log_likelihood(model, REQUEST)
    model.train().activation_checkpointing_enable()
    layers = next(part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    layers[0], model.forward = checkpoint_wrapper(layers[0]), refuse
    layers[1]._compiled_call_impl = refuse
    compiled, before = torch.compile(model, backend=refuse), state_of(model)
    assert scored(compiled) == pytest.approx(expected, abs=1e-4)
    assert state_of(model) == before


def test_a_twin_shares_weights_unless_they_need_another_dtype():
    config = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    model = get_peft_model(tiny_model(), config)
    own = {parameter.data_ptr() for parameter in model.parameters()}
    assert {parameter.data_ptr() for parameter in Twin(model, torch.float32).model.parameters()} == own
    halved = Twin(model, torch.bfloat16).model
    assert {("lora_" in name, one.dtype) for name, one in halved.named_parameters()} == {
        (True, torch.float32),
        (False, torch.bfloat16),
    }
    assert halved.lm_head.weight is halved.model.embed_tokens.weight
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_fingerprint_changes_with_any_one_weight(dtype):
    model = tiny_model().to(dtype)
    seen = [Twin(model, dtype).fingerprint()]
    assert Twin(model, dtype).fingerprint() == seen[0]
    for parameter in model.parameters():
        last = parameter.data.view(-1)[-1:]
        last.copy_(torch.nextafter(last, last + 1))
        seen.append(Twin(model, dtype).fingerprint())
    assert len(set(seen)) == len(seen)


def test_of_several_models_the_one_that_learns_is_scored():
    parts = {"reference": tiny_model().requires_grad_(False).train(), "teacher": tiny_model(), "own": tiny_model()}
    with pytest.raises(InputError, match="Give one as `model`"):
        language_model(torch.nn.ModuleDict(parts))
    assert language_model(torch.nn.ModuleDict(parts | {"own": parts["own"].train()})) is parts["own"]


def test_the_scripts_hooks_and_observers_see_nothing():
    model = tiny_model()
    model.model.norm = torch.nn.Sequential(model.model.norm, torch.ao.quantization.FakeQuantize())
    model.model.layers[0].self_attn.register_forward_pre_hook(refuse)
    before = {name: buffer.tolist() for name, buffer in model.named_buffers()}
    scored(model)
    assert {name: buffer.tolist() for name, buffer in model.named_buffers()} == before


def test_a_model_that_was_cast_as_a_whole_answers_as_its_checkpoint(tmp_path):
    (model := tiny_model().to(torch.bfloat16)).save_pretrained(tmp_path)
    saved = type(model).from_pretrained(tmp_path, dtype=torch.float32)
    assert scored(model) == pytest.approx(plain_log_likelihood(saved, REQUEST), abs=1e-4)


def test_what_cannot_be_brought_together_is_refused_with_the_way_that_works():
    partitioned, offloaded = tiny_model(), tiny_model()
    partitioned.lm_head.weight.ds_id = 0  # as DeepSpeed marks its parameters
    offloaded.model.norm.to("meta")
    for model, cause in ((partitioned, "ZeRO-3"), (offloaded, "offloading")):
        with pytest.raises(InputError, match=f"{cause}.* spare GPUs"):
            check_can_twin(model)
    with pytest.raises(TinyopsError, match="acts on the prompt"):
        check_can_twin(get_peft_model(tiny_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)))
