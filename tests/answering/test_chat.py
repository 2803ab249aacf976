"""Where a reply starts and ends, under templates shaped like those of published models."""

import json
from copy import deepcopy

import pytest

from tests.answering.test_encoder import ITEM, chat_with, choosing, encode
from tests.models import plain_greedy, save_adapter, save_tiny, tiny_model, tiny_tokenizer
from tests.protocols.outputs import generating
from tinyops.answering.chat import Turn, read_turn

MARKS = ["<|im_end|>", "<turn|>", "<|start|>", "<|end|>", "<|return|>", "<|channel|>", "<|message|>", "<|user|>"]
HARMONY = (
    "{% for m in messages %}<|start|>{{ m.role }}{% if m.role == 'assistant' %}<|channel|>final{% endif %}<|message|>"
    "{{ m.content }}{{ '<|return|>' if m.role == 'assistant' and loop.last else '<|end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)


def template(before, after, prompt=None):
    """Each message stands between `before`, in which ROLE is its role, and `after`."""
    turn = before.replace("ROLE", "{{ m.role }}") + "{{ m.content }}" + after
    opening = before.replace("ROLE", "assistant") if prompt is None else prompt
    return "{% for m in messages %}" + turn + "{% endfor %}{% if add_generation_prompt %}" + opening + "{% endif %}"


def chatting(chat_template, **scoring):
    return generating(**scoring).model_copy(update={"chat": True, "chat_template": chat_template})


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = deepcopy(tiny_tokenizer())
    tokenizer.add_tokens(MARKS, special_tokens=True)
    return tokenizer


@pytest.mark.parametrize(
    ("chat_template", "token", "stop"),
    [
        (template("<|im_start|>ROLE\n", "<|im_end|>\n"), "<|im_end|>", None),
        (template("ROLE\n", "<turn|>\n", "assistant\n<|channel>thought\n<channel|>"), "<turn|>", None),
        (template("ROLE\n", " <|end|>\n") + "{{ '' if add_generation_prompt else eos_token }}", "<|end|>", None),
        (template("<|ROLE|>\n", ""), "<|user|>", None),
        (template("ROLE\n", "<end_of_turn>\n"), None, "<end_of_turn>"),
        (template("### ROLE:\n", "\n\n"), None, "\n\n### user:"),
        (template("### ROLE:\n", "\n\n") + "{{ '' if add_generation_prompt else eos_token }}", "</s>", None),
        (template("", "\n"), None, None),
        ("{{ raise_exception('One question only') if messages[1:] else messages[0].content }}", None, None),
    ],
)
def test_the_end_of_a_turn_comes_from_the_template(tokenizer, chat_template, token, stop):
    tokens = (tokenizer.convert_tokens_to_ids(token),) if token else ()
    assert read_turn(tokenizer, chatting(chat_template)) == Turn("", tokens, (stop,) if stop else ())


def test_a_gpt_oss_reply_does_not_end_with_its_thought(tokenizer):
    assert read_turn(tokenizer, chatting(HARMONY)).end_tokens == (tokenizer.convert_tokens_to_ids("<|return|>"),)


def test_a_gpt_oss_choice_is_scored_in_the_final_channel_and_a_reply_may_still_think(tmp_path):
    save_tiny(tmp_path)
    scored = encode(tmp_path, choosing(), chat=True, chat_template=HARMONY).requests[0]
    assert tiny_tokenizer().decode(scored.tokens).endswith("<|start|>assistant<|channel|>final<|message|>red")
    assert tiny_tokenizer().decode(scored.tokens[-scored.scored :]) == "red"
    assert encode(tmp_path, chatting(HARMONY)).text.endswith("<|start|>assistant")


def test_a_model_stops_at_the_end_of_its_turn_though_no_setting_names_that_token(tmp_path):
    # Only replies end in the mark, so the prompt is the same whichever token plays that part.
    ending = "{% if m.role == 'assistant' %}MARK{% endif %}"
    prompt = tiny_tokenizer()("user: Question 0?assistant: ")["input_ids"]
    written = plain_greedy(tiny_model(), prompt, 12)
    names = tiny_tokenizer().convert_ids_to_tokens(written)
    at = next(n for n, name in enumerate(names) if n and not name.isascii() and name not in names[:n])
    tokenizer = deepcopy(tiny_tokenizer())
    tokenizer.add_tokens([names[at]], special_tokens=True)
    tokenizer.save_pretrained(save_tiny(tmp_path))
    protocol = chatting(template("ROLE: ", ending.replace("MARK", names[at])), max_tokens=12)
    *_, answer = chat_with("transformers", tmp_path, protocol, ITEM)
    assert (answer.output, answer.cut_off) == (tiny_tokenizer().decode(written[:at]), False)


def test_an_adapters_own_end_tokens_count_beside_its_bases(tmp_path):
    base, adapter = save_tiny(tmp_path / "base"), tmp_path / "adapter"
    save_adapter(adapter, base)
    for folder, tokens in ((base, 7), (adapter, [8, 9])):
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": tokens}))
    assert [encode(one, generating()).requests[0].end_tokens for one in (base, adapter)] == [(1, 7), (1, 7, 8, 9)]
