"""A trainer and its companion process leave each other messages, and neither ever waits for the other."""

import json
import os
import tempfile
from contextlib import suppress
from typing import Any

Message = dict[str, Any]


class Channel:
    """A channel is a nameless file of JSON lines. Unlike a pipe it never fills, and a restarted reader gets it all."""

    def __init__(self, descriptor: int | None = None) -> None:
        """Make a new channel, or open the one whose descriptor this process has inherited."""
        self._file = tempfile.TemporaryFile("ab+") if descriptor is None else os.fdopen(descriptor, "ab+")  # noqa: SIM115
        self.descriptor, self._read = self._file.fileno(), 0

    def send(self, kind: str, **content: Any) -> None:
        """Add a message of this kind."""
        # It begins a line too, since a full disk may have cut off the one before.
        os.write(self.descriptor, f"\n{json.dumps({'kind': kind, **content})}\n".encode())

    def receive(self) -> list[Message]:
        """Return the whole messages that have come since the last call."""
        new = os.pread(self.descriptor, os.fstat(self.descriptor).st_size - self._read, self._read)
        whole, messages = new[: new.rfind(b"\n") + 1], []
        self._read += len(whole)
        for line in filter(None, whole.splitlines()):
            with suppress(ValueError):
                messages.append(json.loads(line))
        return messages
