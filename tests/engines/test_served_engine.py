"""A served model, against the same model run here."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.answering.test_answerer import PROMPTS
from tests.banks import PROTOCOLS
from tests.conftest import SERVED_MODEL
from tests.models import save_tiny
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint, open_served
from tinyops.errors import EngineError
from tinyops.protocols.prompts import Prompter
from tinyops.records import Item
from tinyops.settings import load_settings

SUMS = [
    Prompter(PROTOCOLS["sums"])(Item(f"s{n}", "sums", "sums", {"question": f"{n} + 2", "answer": 1})) for n in (1, 5)
]


def answers(model, prompts, **options):
    answerer = CheckpointAnswerer(settings := load_settings(**options))
    answerer.open((open_served if settings.served_url else open_checkpoint)(model, settings))
    return [answer for batch in answerer.answer(prompts) for answer in batch]


@pytest.mark.vllm
def test_vllm_serve_gives_the_answers_of_the_transformers_engine(vllm_server):
    served = answers(SERVED_MODEL, PROMPTS[:3] + SUMS, engine="served", served_url=vllm_server)
    for theirs, ours in zip(served, answers(SERVED_MODEL, PROMPTS[:3] + SUMS), strict=True):
        assert (theirs.output, theirs.cut_off) == (ours.output, ours.cut_off)
        assert theirs.log_likelihoods == pytest.approx(ours.log_likelihoods, abs=5e-3)
    with pytest.raises(EngineError, match="has no model 'other'"):
        answers("other", SUMS, engine="served", served_url=vllm_server, tokenizer=SERVED_MODEL)


def test_a_server_without_prompt_log_probabilities_can_only_generate(tmp_path):
    class TextOnly(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()
            choice = {"text": " 3", "finish_reason": "stop", "logprobs": {"token_logprobs": [-0.1]}}
            self.wfile.write(json.dumps({"data": [{"id": "model"}], "choices": [choice]}).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), TextOnly) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {
            "engine": "served",
            "served_url": f"http://127.0.0.1:{server.server_port}",
            "tokenizer": str(save_tiny(tmp_path)),
        }
        assert [answer.output for answer in answers("model", SUMS, **options)] == [" 3", " 3"]
        with pytest.raises(EngineError, match="no log-probabilities of a prompt"):
            answers("model", PROMPTS[:1], **options)
        server.shutdown()
