"""A step that was scored in the trainer has no files of its own, but may have been saved just afterwards."""

import time
from pathlib import Path

from tinyops.checkpoints.saved import describe_saved
from tinyops.tracking.run_log import Claim


def describe_save(checkpoint: Path, step: int, fingerprint: str) -> Claim:
    """Return the note that the weights with this fingerprint, as they were in memory, are now in `checkpoint`."""
    return Claim(step, 0, fingerprint, _stamp(checkpoint, step), time.time_ns() // 10**6, str(checkpoint))


def is_unchanged(save: Claim) -> bool:
    """Say whether the checkpoint's files are still those of the note."""
    return _stamp(Path(save.path), save.step) == save.stamp


def _stamp(checkpoint: Path, step: int) -> str:
    return describe_saved(checkpoint, step, checkpoint.name).stamp
