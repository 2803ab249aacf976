"""What W&B and TensorBoard were sent, read back from their own files."""

import json
import struct
from pathlib import Path

_BLOCK = 32768
_FRAME = struct.Struct("<IHB")  # checksum, length, kind
_WHOLE, _LAST = 1, 4


def wandb_records(folder):
    """Yield the records of the offline runs under the folder. A run's file is whole only once it has finished."""
    from wandb.proto.wandb_internal_pb2 import Record

    for file in sorted(Path(folder).rglob("*.wandb")):
        # After a header as long as a frame's, it is a LevelDB log: records are cut into frames that fit its blocks.
        data, at, parts = file.read_bytes(), _FRAME.size, b""
        while at + _FRAME.size <= len(data):
            if (room := _BLOCK - at % _BLOCK) < _FRAME.size:
                at += room
                continue
            _, length, kind = _FRAME.unpack_from(data, at)
            at += _FRAME.size + length
            parts += data[at - length : at]
            if kind in (_WHOLE, _LAST):
                yield Record.FromString(parts)
                parts = b""


def wandb_points(folder) -> list[dict]:
    """Return the history rows of the offline runs under the folder, in the order in which they were logged."""
    rows = (record.history.item for record in wandb_records(folder) if record.HasField("history"))
    return [{item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row} for row in rows]


def tensorboard_points(folder, tag) -> list[tuple[int, float]]:
    """Return the steps and values of a scalar in the event files under the folder, in the order of writing."""
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    files = sorted(Path(folder).rglob("*tfevents*"))
    events = (event for file in files for event in EventFileLoader(str(file)).Load())
    return [
        (event.step, make_ndarray(value.tensor).item())
        for event in events
        for value in event.summary.value
        if value.tag == tag
    ]
