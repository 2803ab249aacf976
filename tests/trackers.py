"""What W&B and TensorBoard were sent, read back from their own files."""

import json
import struct
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.processes import wait_until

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
    """Return the steps and values of a scalar in the event files under the folder, in the order of writing.

    Of one run's points, TensorBoard shows only those that no earlier or equal step follows. `tensorboard_view` asks it.
    """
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


@contextmanager
def tensorboard_view(folder):
    """Run TensorBoard's data server on the folder, and yield a function from a run and a tag to the points shown."""
    import grpc
    from tensorboard.context import RequestContext
    from tensorboard.data.grpc_provider import GrpcDataProvider, make_stub
    from tensorboard_data_server import server_binary

    with tempfile.NamedTemporaryFile("r") as port:
        options = f"--logdir={folder}", "--reload=1", "--port=0", f"--port-file={port.name}", "--die-after-stdin"
        with subprocess.Popen([server_binary(), "--host=127.0.0.1", *options], stdin=subprocess.PIPE):
            wait_until(Path(port.name).read_text)
            address = f"127.0.0.1:{Path(port.name).read_text().strip()}"
            provider = GrpcDataProvider(address, make_stub(grpc.insecure_channel(address)))

            def shown(run, tag):
                runs = provider.read_scalars(RequestContext(), experiment_id="", plugin_name="scalars", downsample=1000)
                return [(point.step, point.value) for point in runs.get(run, {}).get(tag, ())]

            yield shown
