"""Tiny real models with random weights, and a tokenizer that needs no download."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)
CORPUS = [
    "Question: What is the sum of 12 and 7? Answer: The sum is 19. Which planet has the most rings?",
    "The following are multiple choice questions (with answers) about the water, the air and the earth.",
    "A. one\nB. two\nC. three\nD. four\nAnswer: A B C D yes no red green blue",
]
SIZES = {
    "vocab_size": 400,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,  # so that context matters, and a wrong mask shows
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}


@cache
def tiny_tokenizer(adds_bos=False):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=SIZES["vocab_size"], special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="</s>", chat_template=CHAT_TEMPLATE
    )


def tiny_model(kind="llama", seed=0, **config):
    torch.manual_seed(seed)
    defaults = {"num_key_value_heads": 1, "tie_word_embeddings": True} if kind == "llama" else {}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES | defaults | config)).eval()


def save_tiny(folder, kind="llama", seed=0, adds_bos=False, **config):
    tiny_model(kind, seed, **config).save_pretrained(folder)
    tiny_tokenizer(adds_bos).save_pretrained(folder)
    return folder


def save_adapter(folder, base, seed=0, **config):
    """A LoRA adapter that changes its base model. Returns the merged model."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    options = {"r": 4, "target_modules": ["q_proj", "v_proj"], "init_lora_weights": False} | config
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(**options))
    for name, parameter in model.named_parameters():
        if "modules_to_save" in name:
            parameter.data.mul_(1.5)
    model.save_pretrained(folder)
    return model.merge_and_unload().eval()


@torch.inference_mode()
def plain_log_likelihood(model, request):
    tokens = torch.tensor(request.tokens)
    log_probabilities = model(tokens[None]).logits[0, :-1].float().log_softmax(-1).gather(1, tokens[1:, None])
    return float(log_probabilities[-request.scored :].sum())


@torch.inference_mode()
def plain_greedy(model, tokens, count):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[-count:]
