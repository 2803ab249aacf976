import json

import pytest

from tests.models import CHAT_TEMPLATE, plain_greedy, save_tiny, tiny_model, tiny_tokenizer
from tests.protocols.outputs import generating, item
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.errors import CheckpointError, InputError
from tinyops.protocols.catalog import load_protocol
from tinyops.protocols.prompts import Prompter
from tinyops.settings import load_settings

THINKING_TEMPLATE = CHAT_TEMPLATE + "{% if enable_thinking is not false %}<think>\n{% endif %}"
ITEM = item(choices=["red", "green"], answer="red")
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model whose tokenizer and chat template both add a BOS, and which would like to sample."""
    folder = save_tiny(tmp_path_factory.mktemp("model"), adds_bos=True)
    sampling = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 3.0, "max_new_tokens": 2}
    (folder / "generation_config.json").write_text(json.dumps(sampling))
    return folder


def encode(folder, protocol, max_length=None, **changes):
    settings = load_settings(max_length=max_length)
    (answerer := CheckpointAnswerer(settings)).open(open_checkpoint(str(folder), settings))
    return answerer._encoder.encode([Prompter(protocol.model_copy(update=changes))(ITEM)])[0]


def choosing():
    return load_protocol("arc_challenge").model_copy(update={"shots": 0})


@pytest.mark.parametrize(("chat", "bos", "count"), [(0, None, 1), (0, False, 0), (1, None, 1), (1, True, 1)])
def test_bos_stands_once_at_most(folder, chat, bos, count):
    assert encode(folder, generating(), chat=chat, bos=bos).requests[0].tokens.count(0) == count


def test_a_long_prompt_loses_its_start_and_keeps_its_bos(folder):
    whole, cut = (encode(folder, choosing(), length, preamble="red " * 50) for length in (None, 24))
    assert (whole.truncated, cut.truncated) == (False, True)
    assert cut.requests[0].tokens == (0, *whole.requests[0].tokens[-22:])


def test_stop_strings_wait_for_the_end_of_thinking(folder):
    protocol = generating(stop=["\n"])
    assert encode(folder, protocol, chat=True).requests[0].stop == ("\n",)
    assert encode(folder, protocol, chat=True, chat_template=THINKING_TEMPLATE).requests[0].stop == ()
    assert encode(folder, protocol, preamble="Reason between <think> and </think>.").requests[0].stop == ()


def test_chat_options_reach_the_template_and_the_date_is_fixed(folder):
    template = "{{ strftime_now('%Y') }}" + THINKING_TEMPLATE
    encoded = encode(folder, generating(), chat=True, chat_template=template, chat_options={"enable_thinking": False})
    assert encoded.text == "2025<s>[user]\nQuestion 0?</s>[assistant]\n"


def test_a_choice_is_scored_after_the_thinking_block_that_a_template_opens(folder):
    tokens = encode(folder, choosing(), chat=True, chat_template=THINKING_TEMPLATE).requests[0].tokens
    assert tiny_tokenizer().decode(tokens).endswith("<think>\n\n</think>\n\nred")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"chat_template": "{{ raise_exception('No system role') }}"}, "refused.*No system role"),
        ({"chat_template": "{{ messages[-1].content }}", "system": "Be brief."}, "leaves out the system prompt"),
        ({"chat_options": {"tokenize": True}}, "may not set 'tokenize'"),
    ],
)
def test_a_template_that_cannot_carry_the_protocol_is_an_error(folder, changes, message):
    with pytest.raises((CheckpointError, InputError), match=message):
        encode(folder, generating(), chat=True, **changes)


def test_a_tokenizer_without_a_template_is_an_error(tmp_path):
    (save_tiny(tmp_path) / "chat_template.jinja").unlink()
    with pytest.raises(CheckpointError, match="has none"):
        encode(tmp_path, generating(), chat=True)


def chat_with(engine, model, protocol, asked):
    settings = load_settings(engine=engine, dtype="float32", cache=False, max_length=256)
    answerer, prompt = CheckpointAnswerer(settings), Prompter(protocol)(asked)
    answerer.open(open_checkpoint(str(model), settings))
    ((answer,),) = answerer.answer([prompt])
    return answerer, prompt, answer


def test_a_chat_model_writes_what_its_template_and_greedy_decoding_give(folder):
    protocol = generating(max_tokens=10).model_copy(update={"chat": True, "system": "Be brief."})
    *_, answer = chat_with("transformers", folder, protocol, ITEM)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Question 0?"}]
    tokens = tiny_tokenizer(True).apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert answer.output == tiny_tokenizer().decode(plain_greedy(tiny_model(), tokens, 10))


@pytest.mark.vllm
def test_both_engines_read_the_ids_of_a_real_chat_template_and_write_the_same(monkeypatch):
    CheckpointAnswerer(load_settings(engine="vllm"))  # sets the variables that vLLM reads on import
    from vllm import LLMEngine, SamplingParams

    read, step = [], LLMEngine.step

    def recording(engine):
        outputs = step(engine)
        read.extend(output.prompt_token_ids for output in outputs)
        return outputs

    monkeypatch.setattr(LLMEngine, "step", recording)
    protocol = load_protocol("gsm8k_chat")
    scoring = protocol.scoring.model_copy(update={"max_tokens": 24})
    protocol = protocol.model_copy(update={"system": "Be brief.", "scoring": scoring})
    asked = item(question="Ann has 3 pears and buys 4. How many has she now?", answer=7)
    _, prompt, first = chat_with("transformers", CHAT_MODEL, protocol, asked)
    answerer, _, second = chat_with("vllm", CHAT_MODEL, protocol, asked)
    monkeypatch.undo()
    (own,) = answerer._engine._llm.chat(prompt.messages(prompt.question), SamplingParams(max_tokens=1), use_tqdm=False)
    assert tuple(own.prompt_token_ids) == answerer._encoder.encode([prompt])[0].requests[0].tokens
    assert own.prompt_token_ids in read
    assert (first.prompt, first.output) == (second.prompt, second.output)
    assert len(first.output) > 20
