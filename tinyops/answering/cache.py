"""Engines' replies on disk, so that nothing is asked twice."""

import json
import sqlite3
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path

import xxhash

from tinyops.engines.engine import ScoreRequest, WriteRequest, Written

Request = ScoreRequest | WriteRequest
Reply = float | Written


def cache_key(scope: str, request: Request) -> bytes:
    """`scope` names the weights, tokenizer, engine and dtype. A request holds its token ids, decoding and seed."""
    options = [getattr(request, field.name) for field in fields(request) if field.name not in ("tokens", "shared")]
    return xxhash.xxh3_128_digest(repr((scope, options)).encode() + array("i", request.tokens).tobytes())


class ReplyCache:
    def __init__(self, folder: Path | None) -> None:
        """Without a folder, replies last as long as this object."""
        if folder:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._database = sqlite3.connect(folder / "replies.sqlite" if folder else ":memory:", timeout=60)
        self._database.execute("CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT) WITHOUT ROWID")

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Reply]:
        found: dict[bytes, Reply] = {}
        for key in keys:
            if row := self._database.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone():
                reply = json.loads(row[0])
                found[key] = Written(**reply) if isinstance(reply, dict) else reply
        return found

    def put(self, replies: Mapping[bytes, Reply]) -> None:
        with self._database:
            rows = [(key, json.dumps(reply, default=asdict)) for key, reply in replies.items()]
            self._database.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)
