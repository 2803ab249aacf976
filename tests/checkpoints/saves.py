"""Folders as trainers leave them. Each function writes one, and returns the model that was in memory at the save."""

import json
import os
import warnings

import torch
import torch.distributed.checkpoint as dcp
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from tests.models import SIZES, save_tiny, tiny_model, tiny_tokenizer

ADDED_TOKENS = ["Which is", "Question: "]
_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
_TEXT = SIZES | {"num_key_value_heads": 1, "head_dim": 32}
_SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]}
_IMAGE_TOKENS = {"image_token_id": 396, "video_token_id": 397, "vision_start_token_id": 398, "vision_end_token_id": 399}
_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "rope_parameters": _SECTIONS | {"partial_rotary_factor": 1.0},
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
}
MULTIMODAL = {
    "gemma3": {
        "text_config": _TEXT | {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]},
        "vision_config": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1},
        "mm_tokens_per_image": 4,
        **{"image_token_index": 399, "boi_token_index": 397, "eoi_token_index": 398},
    },
    "mistral3": {
        "text_config": _TEXT | {"model_type": "mistral", "sliding_window": None},
        "vision_config": {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 32, "head_dim": 16}
        | {"num_hidden_layers": 1, "num_attention_heads": 2},
        "image_token_index": 399,
    },
    "qwen2_5_vl": {"text_config": _TEXT | {"rope_parameters": _SECTIONS}, "vision_config": _VISION} | _IMAGE_TOKENS,
    "qwen3_vl": {
        "text_config": _TEXT | {"rope_parameters": _SECTIONS},
        "vision_config": _VISION | {"deepstack_visual_indexes": [0]},
    }
    | _IMAGE_TOKENS,
    "qwen3_5": {"text_config": _TEXT | _HYBRID, "vision_config": _VISION} | _IMAGE_TOKENS,
}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def age(*paths, seconds=3600):
    for path in paths:
        os.utime(path, (path.stat().st_mtime - seconds,) * 2)


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    tiny_tokenizer().save_pretrained(folder)
    return model


def save_pickle(model, folder):
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return model


def save_shards(folder, state):
    with warnings.catch_warnings(action="ignore"):  # that there is only one rank
        dcp.save(state, checkpoint_id=folder, no_dist=True)


def trained_adapter(base, seed=0, **config):
    """Return a PEFT model on `base`, a folder or a model, whose trainable tensors have all moved."""
    model = base if isinstance(base, torch.nn.Module) else AutoModelForCausalLM.from_pretrained(base)
    torch.manual_seed(seed)
    model = get_peft_model(model, LoraConfig(**{"r": 8, "target_modules": ["q_proj", "v_proj"]} | config)).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def verl_merger(folder, lora_alpha=8):
    model = trained_adapter(save_tiny(folder))
    model.save_pretrained(folder / "lora_adapter")
    edit_json(folder / "lora_adapter" / "adapter_config.json", base_model_name_or_path=None, lora_alpha=lora_alpha)
    return model


def verl_actor(folder):
    save(tiny_model(seed=2), folder / "critic" / "huggingface")
    model = save(tiny_model(seed=1), folder / "actor" / "huggingface")
    (folder / "actor" / "model_world_size_2_rank_0.pt").touch()
    return model


def verl_actor_with_adapter(folder):
    model = trained_adapter(base := save_tiny(folder.with_name("base")))
    model.save_pretrained(folder / "actor" / "lora_adapter")
    AutoConfig.from_pretrained(base).save_pretrained(folder / "actor" / "huggingface")
    return model


def nemo_policy(folder):
    (model := tiny_model(seed=1)).save_pretrained(folder / "policy" / "weights" / "model" / "consolidated")
    (folder / "policy" / "weights" / "model" / "shard-00001-model-00001-of-00001.safetensors").touch()
    tiny_tokenizer().save_pretrained(folder / "policy" / "tokenizer")
    return model


def merged_beside_adapter(folder, base_name=None):
    model = trained_adapter(save_tiny(folder.with_name("base")))
    model.save_pretrained(folder)
    if base_name:
        edit_json(folder / "adapter_config.json", base_model_name_or_path=base_name)
    return save(model.merge_and_unload(), folder, max_shard_size="100KB")


def torchtune_epoch(folder):
    model = merged_beside_adapter(folder, base_name=str(folder))
    (folder / "adapter_model.pt").touch()
    return model


def base_beside_adapter(folder):
    model = trained_adapter(save_tiny(folder.with_name("base")))
    model.save_pretrained(save_tiny(folder) / "adapter")
    return model


def adapter_with_a_reference(folder):
    model = trained_adapter(base := save_tiny(folder.with_name("base")))
    model.save_pretrained(folder)
    trained_adapter(base, seed=1).save_pretrained(folder / "ref")
    return model


def new_shards_beside_an_old_file(folder):
    age(save_tiny(folder) / "model.safetensors")
    return save(tiny_model(seed=1), folder, max_shard_size="100KB")


def new_file_beside_an_old_index(folder):
    save(tiny_model(), folder, max_shard_size="100KB")
    return save(tiny_model(seed=1), folder)


def new_pickle_beside_an_old_file(folder):
    age(save_tiny(folder) / "model.safetensors")
    return save_pickle(tiny_model(seed=1), folder)


def new_file_beside_an_old_pickle(folder):
    save_pickle(tiny_model(), save_tiny(folder))
    age(folder / "pytorch_model.bin")
    return save(tiny_model(seed=1), folder)


def with_extra_tensors(folder, **tensors):
    path = save_tiny(folder) / "model.safetensors"
    save_file(load_file(path) | tensors, path, {"format": "pt"})
    return tiny_model()


def with_a_value_head(folder):
    model = with_extra_tensors(folder)
    save_file({"v_head.summary.weight": torch.ones(1, 64)}, folder / "value_head.safetensors")
    return model


def untied_under_a_tied_config(folder):
    model = save(tiny_model(tie_word_embeddings=False), folder)
    edit_json(folder / "config.json", tie_word_embeddings=True)
    return model


def adapter(folder, **config):
    base = folder.with_name("base")
    model = trained_adapter(base if base.exists() else save_tiny(base), **config)
    model.save_pretrained(folder)
    return model


def adapter_with_added_tokens(folder, tied=True, **config):
    from transformers import AutoTokenizer

    base = save_tiny(folder.with_name("base"), tie_word_embeddings=tied, vocab_size=len(tiny_tokenizer()))
    tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base)
    tokenizer.add_tokens(ADDED_TOKENS)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    if config.pop("only_new_tokens", False):
        config["trainable_token_indices"] = tokenizer.convert_tokens_to_ids(ADDED_TOKENS)
    (model := trained_adapter(model, **config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def adapter_of_fused_experts(folder):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    base = save_tiny(folder.with_name("base"), "qwen3_moe", **_TEXT | experts)
    (model := trained_adapter(base, target_modules="all-linear")).save_pretrained(folder)
    return model


def multimodal(folder, kind):
    torch.manual_seed(0)
    return save(AutoModelForImageTextToText.from_config(AutoConfig.for_model(kind, **MULTIMODAL[kind])).eval(), folder)


def multimodal_adapter(folder, kind, on_the_text_side, **config):
    multimodal(base := folder.with_name("base"), kind)
    model = (AutoModelForCausalLM if on_the_text_side else AutoModelForImageTextToText).from_pretrained(base)
    (model := trained_adapter(model, **config)).save_pretrained(folder)
    return model
