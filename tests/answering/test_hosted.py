"""A hosted model, against a server that has the habits and faults of real ones, and against real vLLM."""

import json
import math
import time
from dataclasses import replace

import pytest

from tests.banks import PROTOCOLS
from tests.conftest import SERVED_MODEL
from tests.endpoints import saying, serving
from tests.engines.test_served_engine import answers
from tinyops.answering.grading import Grading
from tinyops.answering.hosted import HostedModel
from tinyops.errors import EndpointError, EngineError, InputError, UnreachableError
from tinyops.protocols.prompts import Prompter
from tinyops.protocols.protocol import Protocol
from tinyops.records import WITHHELD, Item
from tinyops.settings import load_settings


def chatting(scoring=(), **options):
    scoring = {"kind": "generation", "compare": "number", "max_tokens": 20} | dict(scoring)
    return Protocol(**{"name": "sums", "prompt": "{{ question }}", "chat": True, "scoring": scoring} | options)


def answers_of(model, prompts, trial):
    given = {}
    model.answer([replace(prompt, trial=trial) for prompt in prompts], given.update)
    return [given[place] for place in range(len(prompts))]


def prompts_of(protocol, count):
    return [
        Prompter(protocol)(Item(f"s{n}", "sums", "sums", {"question": f"{n} + 2", "answer": n + 2}))
        for n in range(count)
    ]


def question(body):
    return body["messages"][-1]["content"]


def adding(body):
    return saying(str(sum(int(word) for word in question(body).split() if word.isdecimal())), finish_reason="stop")


@pytest.fixture
def server(tmp_path):
    with serving(adding) as server:

        def model(protocol=None, name="model", **settings):
            settings = load_settings(**{"served_url": server.url, "cache_dir": tmp_path} | settings)
            return HostedModel(settings, name, [protocol or chatting()])

        def ask(protocol=None, count=1, trial=0, **settings):
            prompts = prompts_of(protocol or chatting(), count)
            given = answers_of(model(protocol, **settings), prompts, trial)
            return Grading(load_settings()).grade(prompts, given)

        def first_item_gets(reply):
            server.reply = lambda body: reply if question(body) == "0 + 2" else adding(body)

        server.model, server.ask, server.first_item_gets = model, ask, first_item_gets
        yield server


def test_a_request_holds_the_conversation_and_nothing_that_a_strict_server_refuses(server):
    examples = {"*": ({"question": "1 + 1", "answer": 2},)}
    (answer,) = server.ask(chatting({"stop": list("abcdef")}, system="Add.", shots=1, examples=examples))
    turns = [("system", "Add."), ("user", "1 + 1"), ("assistant", "2"), ("user", "0 + 2")]
    messages = [{"role": role, "content": text} for role, text in turns]
    assert server.seen[-1][1] == {"model": "model", "messages": messages, "max_tokens": 20, "temperature": 0}
    assert (answer.score, json.loads(answer.prompt)) == (1, messages)


def test_answers_keep_their_order_when_replies_do_not(server):
    server.reply = lambda body: time.sleep(0.1 * (question(body) == "0 + 2")) or adding(body)
    assert [answer.output for answer in server.ask(count=12)] == [str(n + 2) for n in range(12)]


def message(finish="stop", **fields):
    return {"choices": [{"message": fields, "finish_reason": finish}], "usage": {"completion_tokens": 7}}


PARTS = [{"type": "thinking", "thinking": [{"type": "text", "text": "9"}]}, {"type": "text", "text": "2"}]
REPLIES = {  # each with its output, score, and whether it is cut off and unparsed
    "reasoning": (message(content="2", reasoning="END 9"), "<think>END 9</think>2", 1, False, False),
    "reasoning_content": (message(content="9", reasoning_content="2"), "<think>2</think>9", 0, False, False),
    "all spent on thought": (message("length", content=None, reasoning="2"), "<think>2</think>", 0, True, True),
    "no message": ({"choices": [{"finish_reason": "length"}], "usage": {"completion_tokens": 7}}, "", 0, True, True),
    "parts": (message(content=PARTS), "2", 1, False, False),
    "refusal": (message(content=None, refusal="I cannot."), "I cannot.", 0, False, True),
    "empty": (message(content=""), "", 0, False, True),
    "cut off": (message("length", content="2 \ud83d"), "2 \ufffd", 1, True, False),
    "cut off after a stop": (message("length", content="2 END 9"), "2 END 9", 1, False, False),
}


@pytest.mark.parametrize("kind", REPLIES)
def test_only_the_reply_is_graded_wherever_the_server_puts_it(server, kind):
    reply, *expected = REPLIES[kind]
    server.first_item_gets(reply)
    (answer,) = server.ask(chatting({"stop": ["END"]}))
    assert [answer.output, answer.score, answer.cut_off, answer.unparsed, answer.output_tokens] == [*expected, 7]


@pytest.mark.parametrize("thinking", [[], [["[[", "]]"]]])
def test_reasoning_is_not_graded_whatever_the_protocols_tags(server, thinking):
    server.first_item_gets(message(content="Unsure.", reasoning="2"))
    assert server.ask(chatting({"thinking": thinking}))[0].unparsed


WITHHOLDINGS = {
    "filtered reply": message("content_filter", content="2"),
    "filtered prompt": (400, json.dumps({"error": {"message": "Our policy " * 40, "code": "content_filter"}})),
    "broken off": message("abort", content="2"),
    "router's error": {"error": {"code": 502, "message": "The provider failed"}},
}


@pytest.mark.parametrize("kind", WITHHOLDINGS)
def test_a_withheld_reply_is_missing_and_not_wrong_and_is_asked_for_again(server, kind):
    server.first_item_gets(WITHHOLDINGS[kind])
    withheld, other = server.ask(count=2, served_revision="a")
    assert (math.isnan(withheld.score), withheld.failure, other.score) == (True, WITHHELD, 1)
    (regraded,) = Grading(load_settings()).grade(prompts_of(chatting(), 1), [withheld])
    assert math.isnan(regraded.score)
    server.reply = adding
    assert server.ask(served_revision="a")[0].score == 1


@pytest.mark.parametrize("reply", [(200, "<html>"), [], {"choices": []}, {"choices": [{"text": "2"}]}, saying(2)])
def test_a_reply_of_another_shape_is_an_error(server, reply):
    server.first_item_gets(reply)
    with pytest.raises(EndpointError, match="Check the address"):
        server.ask()


def test_samples_get_a_seed_for_each_item_and_trial(server):
    def seeds(**options):
        server.ask(chatting({"temperature": 0.7, "top_p": 0.9}), count=8, served_concurrency=1, **options)
        assert server.seen[-1][1].items() >= {"temperature": 0.7, "top_p": 0.9}.items()
        return [body["seed"] for _, body in server.seen[-8:]]

    drawn = [*seeds(), *seeds(trial=1), *seeds(seed=1)]
    assert (len(set(drawn)), seeds()) == (24, drawn[:8])
    assert max(drawn) < 2**31


def test_a_reasoning_model_gets_the_newer_limit_and_may_be_spared_the_temperature(server):
    def strict(body):
        if "max_tokens" in body:
            return 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        return (400, "'temperature' does not support 0") if "temperature" in body else adding(body)

    server.reply, options = strict, {"temperature": None, "reasoning_effort": "low"}
    with pytest.raises(EndpointError, match=r"refuses temperature.*null in served_options"):
        server.ask()
    assert server.ask(served_options=options)[0].score == 1
    assert server.seen[-1][1].items() >= {"max_completion_tokens": 20, "reasoning_effort": "low"}.items()
    assert server.model(served_options=options).origin.engine.endswith("without temperature, with reasoning_effort")


@pytest.mark.parametrize("options", [{"temperature": 1}, {"max_tokens": None}, {"model": "other"}])
def test_options_cannot_replace_the_protocol_or_the_model(options):
    with pytest.raises(InputError, match="follows from the"):
        load_settings(served_options=options)


def test_options_and_the_revision_reach_another_process(monkeypatch):
    given = load_settings(served_options={"seed": None}, served_revision=7)
    for name, value in given.as_variables().items():
        monkeypatch.setenv(name, value)
    assert (load_settings().served_options, load_settings().served_revision) == ({"seed": None}, "7")


def test_vllm_is_told_to_ignore_the_checkpoints_sampling_settings(server):
    server.models = {"data": [{"id": "model", "owned_by": "vllm"}]}
    server.ask(chatting(chat_options={"enable_thinking": False}))
    expected = {"repetition_penalty": 1, "top_k": -1, "top_p": 1, "chat_template_kwargs": {"enable_thinking": False}}
    assert server.seen[-1][1].items() >= expected.items()


def test_a_name_need_not_be_listed_unless_the_server_has_one_model(server):
    for server.models in ({"data": [{"id": "a"}, {"id": "b"}]}, [{"id": "a"}]):
        assert server.ask()[0].score == 1
    server.models = {"data": [{"id": "a"}]}
    with pytest.raises(EngineError, match=r"no model 'model'\. It serves: a"):
        server.model()


def test_the_origin_names_the_version_behind_an_alias_and_follows_it(server):
    def origin(version, **settings):
        server.reply = lambda body: adding(body) | {"model": version}
        return server.model(**settings).origin

    first = origin("model-05")
    assert (first.checkpoint, first.engine) == (
        "served:/model",
        f"served as model-05 by 127.0.0.1:{server.server_port}",
    )
    others = [origin("model-08"), origin("model-05", served_revision="b"), origin("model-05", served_options={"a": 1})]
    assert len({one.fingerprint for one in (first, origin("model-05"), *others)}) == 4
    server.first_item_gets(saying("2") | {"model": "model-08"})
    with pytest.raises(EngineError, match="and then as model-08"):
        server.ask()


def test_replies_are_reused_only_under_a_revision_that_the_user_names(server):
    def paid(**options):
        server.seen.clear()
        assert [answer.score for answer in server.ask(count=3, **options)] == [1, 1, 1]
        return len(server.seen) - 1  # the greeting

    assert [paid(), paid(), paid(served_revision="a"), paid(served_revision="a")] == [3, 3, 3, 0]
    assert [paid(served_revision="b"), paid(served_revision="a", trial=1)] == [3, 3]
    assert paid(served_revision="a", cache=False) == 3


def test_an_outage_ends_the_asking_and_what_was_paid_for_is_kept(server):
    server.reply = lambda body: (503, "down") if question(body) == "105 + 2" else adding(body)  # the sixth asked
    with pytest.raises(UnreachableError, match="503"):
        server.ask(count=500, served_revision="a", served_concurrency=1)
    assert len(server.seen) < 100
    server.seen.clear()
    assert [answer.score for answer in server.ask(count=105, served_revision="a")] == [1] * 105
    assert len(server.seen) == 1 + 100


def test_a_long_rate_limit_is_waited_out_whatever_its_header(server):
    busy, server.retry_after = [(429, "slow down"), (529, "overloaded")] * 4, "0.5"
    server.reply = lambda body: busy.pop() if busy else adding(body)
    assert server.ask()[0].score == 1


def test_secrets_reach_the_server_and_no_origin_or_message(server, monkeypatch):
    monkeypatch.setenv("TINYOPS_SERVED_KEY", "hush-hush\n")
    options = {"served_url": f"{server.url}/?key=hush2", "served_options": {"api_key": "hush3"}}
    assert "hush" not in repr(server.model(**options).origin)
    assert (server.seen[0][0], server.path) == ("Bearer hush-hush", "/v1/chat/completions?key=hush2")
    server.reply = lambda body: (401, f"hush-hush is no key for {server.path}")
    with pytest.raises(EndpointError, match="401") as refusal:
        server.model(**options)
    monkeypatch.setenv("TINYOPS_SERVED_KEY", "hush\u200bhush")
    with pytest.raises(InputError, match="Copy it again") as mistyped:
        server.model()
    assert "hush" not in f"{refusal.value} {mistyped.value}"


@pytest.mark.parametrize(
    ("protocols", "cause"),
    [
        ([chatting(), PROTOCOLS["sums"], PROTOCOLS["colours"]], "scores by likelihood"),
        ([PROTOCOLS["sums"]], "Give --chat"),
        ([chatting(chat_template="{{ messages }}")], "applies its own"),
    ],
)
def test_a_protocol_that_needs_tokens_is_refused_before_anything_is_sent(server, protocols, cause):
    with pytest.raises(InputError, match=cause):
        HostedModel(load_settings(served_url=server.url), "model", protocols)
    assert not server.seen


@pytest.mark.vllm
def test_vllm_serve_gives_in_text_the_answers_of_the_transformers_engine(vllm_server):
    def ask(protocol, trial=0):
        return answers_of(HostedModel(settings, SERVED_MODEL, [protocol]), prompts_of(protocol, 2), trial)

    settings, examples = load_settings(served_url=vllm_server), {"*": ({"question": "1 + 1", "answer": 2},)}
    short = chatting({"max_tokens": 12}, system="Give the sum alone.", shots=1, examples=examples)
    long = chatting({"max_tokens": 12}, prompt="Write a long story about {{ question }}.")
    for protocol in (short, long):
        expected = answers(SERVED_MODEL, prompts_of(protocol, 2))
        assert [(one.output, one.cut_off) for one in ask(protocol)] == [(one.output, one.cut_off) for one in expected]
        assert expected[0].cut_off == (protocol is long)
    sampled = chatting({"max_tokens": 8, "temperature": 1.5})
    first, again, second = ([one.output for one in ask(sampled, trial)] for trial in (0, 0, 1))
    assert first == again != second
    with pytest.raises(EndpointError, match="lower the protocol's max_tokens"):
        ask(chatting({"max_tokens": 4096}))
