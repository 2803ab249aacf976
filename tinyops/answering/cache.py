"""This module keeps the replies of engines and judges on disk, so that nothing is asked twice."""

import json
import sqlite3
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path

import diskcache
import xxhash

from tinyops.engines.engine import Completion, Reply, Request
from tinyops.errors import first_line
from tinyops.progress import log


class ReplyCache:
    """A reply cache holds up to `most_gb` of replies in `folder`, and drops the oldest first.

    Without a usable folder, replies last as long as this object. `scope` names whatever decides a reply besides its
    request: the weights, tokenizer, engine and dtype.
    """

    def __init__(self, folder: Path | None = None, most_gb: float = 0, scope: str = "") -> None:
        self._scope = scope
        self._in_memory: dict[bytes, Reply] = {}
        self._on_disk: diskcache.Cache | None = None
        if folder:
            with self._optional():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                # The default journal needs shared memory, which a network file system lacks.
                self._on_disk = diskcache.Cache(folder, size_limit=int(most_gb * 1e9), sqlite_journal_mode="delete")

    def key(self, request: Request) -> bytes:
        """Return the key of a request's reply, which covers the scope and the request's tokens, decoding and seed."""
        options = [getattr(request, field.name) for field in fields(request) if field.name not in ("tokens", "shared")]
        return xxhash.xxh3_128_digest(repr((self._scope, options)).encode() + array("i", request.tokens).tobytes())

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Reply]:
        """Return the replies that are stored under any of these keys."""
        found = {key: self._in_memory[key] for key in keys if key in self._in_memory}
        if self._on_disk is not None:
            with self._optional(), self._on_disk.transact():
                stored = {key: json.loads(text) for key in keys if (text := self._on_disk.get(key))}
                found |= {key: Completion(**one) if isinstance(one, dict) else one for key, one in stored.items()}
        return found

    def put(self, replies: Mapping[bytes, Reply]) -> None:
        """Store the replies under their keys."""
        if self._on_disk is not None:
            with self._optional(), self._on_disk.transact():
                for key, reply in replies.items():
                    self._on_disk.set(key, json.dumps(reply, default=asdict))
        if self._on_disk is None:
            self._in_memory |= replies

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, diskcache.Timeout) as error:
            self._on_disk = None
            log.warning("Going on without the cache of replies: %s.", first_line(error))
