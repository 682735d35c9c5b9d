"""Writing and reading frames, on four workloads, against every peer."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import peers, recorded, workloads
from benchmarks.harness import Row, keep_heap
from benchmarks.trials import Make, measure

DEFAULT, NONE = "default", '"none"'
OURS: dict[str, Make] = {DEFAULT: peers.Simlog, NONE: partial(peers.Simlog, compression="none")}
COMPRESSED: dict[str, Make] = {
    "npz": peers.Npz,
    "h5py, Blosc LZ4": partial(peers.Hdf5, filters=peers.blosc_filter),
    "zarr": peers.Zarr,
    "tensorstore": peers.Tensorstore,
}
PLAIN: dict[str, Make] = {
    "h5py": peers.Hdf5,
    "ADIOS2": peers.Adios,
    "gsd, flushed": partial(peers.Gsd, flush=True),
    "gsd, buffered": peers.Gsd,
    "bare system calls": peers.Writev,
}
WORKLOADS: dict[str, Callable[[], list[workloads.Frame]]] = {
    "Turbulence": recorded.turbulence,
    "Rigid bodies": workloads.rigid_bodies,
    "3D": workloads.volume,
    "Particles": workloads.particles,
}
TARGETS = {
    ("Turbulence", "write", "npz"): 20,
    ("Turbulence", "size", "npz"): 1,
    ("Turbulence", "write", "h5py, Blosc LZ4"): 1,
    ("Turbulence", "write", "bare system calls"): 1 / 1.4,
    ("Turbulence", "write", "h5py"): 1,
    ("Turbulence", "write", "ADIOS2"): 1,
    ("Turbulence", "write", "gsd, flushed"): 2,
    ("Turbulence", "read", "npz"): 10,
    ("Rigid bodies", "write", "npz"): 50,
    ("Rigid bodies", "write", "ADIOS2"): 3,
    ("Rigid bodies", "read", "npz"): 10,
}
UNITS = {"write": "µs", "read": "µs", "size": "kB", "close": "ms"}


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    for workload, generate in WORKLOADS.items():
        costs = measure({**OURS, **COMPRESSED, **PLAIN}, generate(), directory, rounds=3)
        for work, unit in UNITS.items():
            for peer in (*COMPRESSED, *PLAIN):
                if (work == "size" and peer in PLAIN) or (
                    work == "close" and peer != "bare system calls"  # The only other that syncs.
                ):
                    continue
                # Small leaves are never compressed, so the default is the like of every peer.
                ours = DEFAULT if peer in COMPRESSED or workload == "Rigid bodies" else NONE
                pair = (getattr(costs[name], work) for name in (ours, peer))
                target = TARGETS.get((workload, work, peer))
                yield Row(f"{workload}, {ours}, {work}", peer, next(pair), next(pair), unit, target)
