"""This module decides where a training run's model is scored, and keeps other processes off the trainer's GPUs."""

import os
from collections.abc import Sequence
from typing import Literal

from tinyops.errors import InputError
from tinyops.settings import Settings

Devices = Sequence[int | str] | Literal["trainer", "cpu"] | None


def resolve_devices(devices: Devices, settings: Settings, prefers_trainer: bool = False) -> Devices:
    """Return the devices to score on. Where none and no cluster are given, a machine with GPUs lends the trainer's."""
    if devices and devices not in ("trainer", "cpu") and not isinstance(devices, list | tuple | range):
        raise InputError(f'devices is {devices!r}. Give "trainer", "cpu" or a list of spare GPUs, such as [7].')
    if devices or _has_cluster(settings):
        return devices
    return "trainer" if prefers_trainer or _visible_gpus() else None


def spare_gpus(devices: Devices, settings: Settings, in_use: Sequence[int] | None) -> str:
    """Return the companion's CUDA_VISIBLE_DEVICES. `in_use` has the trainer's GPUs, by position among the visible."""
    if not devices or isinstance(devices, str) or _has_cluster(settings):
        return ""
    visible, spare = _visible_gpus(), list(map(str, devices))
    if ranks := os.getenv("LOCAL_WORLD_SIZE"):  # a launcher's ranks take the first GPUs
        in_use = [*range(int(ranks)), *(in_use or ())]
    if taken := [gpu for index, gpu in enumerate(visible) if gpu in spare and (in_use is None or index in in_use)]:
        raise InputError(
            f"The trainer can use GPU {taken[0]}, so it is not spare. Leave it out of the trainer's "
            "CUDA_VISIBLE_DEVICES, or leave `devices` out to score on the trainer's own GPUs between steps."
        )
    return ",".join(spare)


def _has_cluster(settings: Settings) -> bool:
    return settings.ray_address not in (None, "local")


def _visible_gpus() -> list[str]:
    if (named := os.getenv("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in named.replace(" ", "").split(",") if gpu not in ("", "-1")]
    import torch

    return list(map(str, range(torch.cuda.device_count())))
