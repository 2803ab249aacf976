"""This module decides what each worker asks of the cluster, and how many workers the cluster can hold."""

import os
from dataclasses import dataclass
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tinyops.cluster.runtime import is_private
from tinyops.engines.catalog import engine_traits
from tinyops.errors import ClusterError
from tinyops.settings import Settings

_MOST_CPUS = 8


@dataclass(frozen=True)
class Placement:
    """A placement gives the GPUs, CPUs and threads of each worker, and the number of workers that fit."""

    gpus: float
    cpus: int
    threads: int
    workers: int


def plan_placement(settings: Settings) -> Placement:
    """Plan for the cluster as it is now. One worker is always asked for, so that an autoscaler can bring its node."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not engine_traits(settings).loads_weights:
        return Placement(gpus=0, cpus=0, threads=1, workers=1)
    present = [node.get("GPU", 0) for node in nodes]
    gpus = float(any(present)) if settings.gpus_per_worker is None else settings.gpus_per_worker
    if gpus:
        if is_private() and gpus > max(present):
            raise ClusterError(f"gpus_per_worker is {gpus:g}, but this machine has {max(present):g} GPUs. Lower it.")
        if settings.max_gpus is not None and gpus > settings.max_gpus:
            raise ClusterError(f"A worker needs {gpus:g} GPUs, but max_gpus is {settings.max_gpus:g}. Raise it.")
        room = settings.max_gpus / gpus if settings.max_gpus else sum(_times(gpus, count) for count in present)
        if is_private():
            room = min(room, _times(gpus, present[0]))
        cpus = settings.cpus_per_worker or 0
        return Placement(gpus, cpus, threads=cpus or 4, workers=max(1, int(room + 1e-9)))
    sizes = [int(node["CPU"]) for node in nodes if node.get("CPU")] or [1]
    if is_private():  # nobody else uses it, so nothing is reserved
        threads = settings.cpus_per_worker or int(os.getenv("OMP_NUM_THREADS") or sizes[0])
        return Placement(gpus=0, cpus=0, threads=threads, workers=1)
    cpus = settings.cpus_per_worker or min(_MOST_CPUS, *sizes)
    return Placement(gpus=0, cpus=cpus, threads=cpus, workers=max(1, sum(size // cpus for size in sizes)))


def _times(gpus: float, present: float) -> float:
    """Return how many workers a node has room for. A fraction never spans two GPUs."""
    return present // gpus if gpus >= 1 else present * int(1 / gpus + 1e-9)


def describe_cluster() -> str:
    """Return a phrase that gives the cluster's nodes, CPUs and GPUs."""
    nodes, total = sum(node["Alive"] for node in ray.nodes()), ray.cluster_resources()
    place = "on this machine" if is_private() else f"with {nodes} nodes"
    return f"Ray {place}, {total.get('CPU', 0):g} CPUs and {total.get('GPU', 0):g} GPUs"


def nodes_without(folder: Path, settings: Settings) -> list[str]:
    """Return the addresses of the nodes that could hold a worker but do not have `folder`."""
    needed = "GPU" if plan_placement(settings).gpus else "CPU"
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(needed)]
    look = ray.remote(num_cpus=0)(lambda: folder.is_dir())
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    seen = ray.get([look.options(scheduling_strategy=place).remote() for place in places])
    return [node["NodeManagerAddress"] for node, sees in zip(nodes, seen, strict=True) if not sees]
