"""A hosted model answers chat protocols in text. It needs no tokenizer, files or worker, so the caller asks it."""

import hashlib
import json
import math
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from time import perf_counter

from tinyops.answering.batches import longest_first
from tinyops.answering.cache import ReplyCache
from tinyops.checkpoints.checkpoint import served_fingerprint
from tinyops.checkpoints.locate import HOSTED_SCHEME
from tinyops.checkpoints.steps import step_in_name
from tinyops.engines.chat_client import ChatClient
from tinyops.engines.engine import Completion, sampling_seed
from tinyops.errors import InputError
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.records import WITHHELD, Answer, Deliver, Origin
from tinyops.settings import Settings


def why_not_hosted(protocols: Iterable[Protocol]) -> str | None:
    """Return why chat completions cannot serve one of the protocols, with a remedy, or None if they serve all."""
    # What no flag can mend is named first.
    for protocol in sorted(protocols, key=lambda protocol: isinstance(protocol.scoring, Generation)):
        subject = f"Protocol {protocol.name!r}"
        if not isinstance(protocol.scoring, Generation):
            return f"{subject} scores by likelihood, which chat completions do not give. Use a generation protocol."
        if not protocol.chat:
            return f"{subject} is for base models, and chat completions take a conversation. Give --chat."
        if protocol.chat_template:
            return f"{subject} has a chat_template, and a hosted model applies its own. Remove it."
    return None


class HostedModel:
    """This is a `Model` behind the chat completions endpoint at `served_url`.

    The protocols are those that it will be asked under. They are checked before anything is sent.
    """

    def __init__(self, settings: Settings, name: str, protocols: Iterable[Protocol]) -> None:
        if not name:
            raise InputError(f"{HOSTED_SCHEME} names no model. Give {HOSTED_SCHEME}NAME.")
        if cause := why_not_hosted(protocols):
            raise InputError(f"{HOSTED_SCHEME}{name} cannot be asked. {cause}")
        self._settings, self._client = settings, (client := ChatClient(settings, name))
        # Options are only named, since a gateway may take a secret among them.
        options = [f"{'without' if value is None else 'with'} {key}" for key, value in settings.served_options.items()]
        revision = [f"revision {settings.served_revision}"] if settings.served_revision else []
        engine = ", ".join([f"served as {client.model} by {client.host}", *revision, *options])
        fingerprint = served_fingerprint(settings, name, client.model, settings.served_options)
        self.origin = Origin(HOSTED_SCHEME + name, fingerprint, engine, "auto", step_in_name(name))
        self.seconds = {"model": 0.0}
        """The time spent waiting for replies."""
        self.work = Counter[str]()
        self.outputs_at_once = settings.served_concurrency
        self._cache = ReplyCache(settings.cache_dir / "answers", settings.cache_gb) if settings.caches_served else None
        self._lock = threading.Lock()

    def answer(self, prompts: Sequence[Prompt], deliver: Deliver) -> None:
        """Hand each answer to `deliver`, ungraded. An error cancels the requests that wait."""
        if cause := why_not_hosted(prompt.protocol for prompt in prompts):  # a group's tasks may differ in kind
            raise InputError(f"{self.origin.checkpoint} cannot be asked. {cause}")
        if odd := next((one for one in prompts if one.reply_start or one.repeats > 1), None):
            raise InputError(
                f"{odd.item.subscenario!r} sets `gen_prefix` or `repeats`, which a hosted model cannot be given. "
                "Use a task without them."
            )
        start, threads = perf_counter(), ThreadPoolExecutor(self._settings.served_concurrency)
        try:
            calls = {threads.submit(self._answer, prompts[place]): place for place in longest_first(prompts)}
            for call in as_completed(calls):
                deliver({calls[call]: call.result()})
        finally:
            threads.shutdown(cancel_futures=True)
            self.seconds["model"] += perf_counter() - start

    def _answer(self, prompt: Prompt) -> Answer:
        item, trial, messages = prompt.item, prompt.trial, prompt.messages(prompt.question)
        known = item.item_id, item.scenario, math.nan, json.dumps(messages, ensure_ascii=False)
        if not (completion := self._complete(prompt, messages)):
            return Answer(*known, "", trial, failure=WITHHELD)
        return Answer(*known, completion.text, trial, cut_off=completion.cut_off, output_tokens=completion.tokens)

    def _complete(self, prompt: Prompt, messages: list[dict[str, str]]) -> Completion | None:
        """Return the reply to a prompt, from the cache if it is there. A withheld one is asked for again next time."""
        scoring = prompt.protocol.scoring
        assert isinstance(scoring, Generation)
        seed = sampling_seed(self._settings.seed, prompt.trial, prompt.item.item_id)
        body, thinking = self._client.request(prompt.protocol, messages, seed), scoring.thinking_tags[:1]
        if self._cache is None:
            return self._client.complete(body, thinking)
        # The seed counts even where it is not sent, as a hosted model may answer each trial differently.
        key = hashlib.sha256(json.dumps([self.origin.fingerprint, body, seed, thinking]).encode()).digest()
        with self._lock:
            if isinstance(known := self._cache.get([key]).get(key), Completion):
                return known
        if completion := self._client.complete(body, thinking):
            with self._lock:
                self._cache.put({key: completion})
        return completion
