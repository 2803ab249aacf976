"""These functions inspect the GPUs that this process can use."""

import time

import torch

from tinyops.engines.engine import GPU_MEMORY_SHARE
from tinyops.errors import ClusterError


def describe_devices() -> str:
    """Name the GPUs that this process can use, or else the CPU."""
    return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))) or "the CPU"


def check_gpus_are_free() -> None:
    """Raise if another process holds memory on this worker's GPUs, as a trainer that Ray did not start may."""
    for _ in range(10):  # a worker that has just ended takes a moment to let go
        memories = map(torch.cuda.mem_get_info, range(torch.cuda.device_count()))
        if all(free >= GPU_MEMORY_SHARE * total for free, total in memories):
            return
        time.sleep(1)
    raise ClusterError(
        "Another process, perhaps the trainer, uses this worker's GPU. Name spare GPUs in CUDA_VISIBLE_DEVICES, "
        "or share one on purpose with a gpus_per_worker under 1."
    )
