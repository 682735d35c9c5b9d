"""Sizes, as geometric means over turbulence and four solvers, at every step and at every 16th.

A scene's size is all of its files, with checksums and index. A peer's is its coded bytes alone.
Peers get each component of a vector as an array of its own. Blosc codes frame by frame, as the
default does; pcodec does that or takes all 16 frames, whichever is smaller; SZ3 takes all 16, with
the widest bound that simlog has for the leaf in any of them. Everything is decoded and compared.
"""

import io
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from pcodec import ChunkConfig, standalone

import simlog
from benchmarks import peers, recorded, workloads
from benchmarks.harness import Row, size_of
from benchmarks.workloads import Array, Frame

_FRACTION = 1e-3

# From all frames of one component, and the error that is allowed, to bytes.
Peer = Callable[[Array, float], int]


def _bounds(stack: Array) -> Array:
    """Of each frame of a leaf."""
    return _FRACTION * np.ptp(stack.reshape(len(stack), -1).astype(np.float64), axis=1)


def _require_within(found: Array, stack: Array, bounds: Array | float) -> None:
    errors = np.abs(found.astype(np.float64) - stack).reshape(len(stack), -1).max(axis=1)
    # The slack is for a range that was worked out in the leaf's own precision.
    if not (errors <= bounds * (1 + 1e-6)).all():
        raise AssertionError(f"Errors of {errors} exceed the bounds {bounds}.")


def _simlog(frames: list[Frame], directory: Path, **options: Any) -> float:
    """kB a frame."""
    with simlog.Scene.create(directory, **options) as scene:
        for frame in frames:
            scene.write(frame)
    for name, stack in workloads.stacked(frames).items():
        found = simlog.Scene.at(scene.path).read_frames(name)
        if "tolerance" in options:
            _require_within(found, stack, _bounds(stack))
        else:
            np.testing.assert_array_equal(found, stack, strict=True)
    size = size_of(Path(scene.path))
    scene.remove()
    return size / len(frames) / 1e3


def _through_hdf5(stack: Array, chunks: tuple[int, ...], filters: Any) -> tuple[Array, int]:
    memory = io.BytesIO()
    with h5py.File(memory, "w") as file:
        file.create_dataset("leaf", data=stack, chunks=chunks, **filters)
    with h5py.File(memory) as file:  # Opened again, or the chunk cache would answer.
        return file["leaf"][...], file["leaf"].id.get_storage_size()


def _blosc(stack: Array, bound: float) -> int:
    found, size = _through_hdf5(stack, (1, *stack.shape[1:]), peers.blosc_filter(stack))
    np.testing.assert_array_equal(found, stack)
    return size


def _sz3(stack: Array, bound: float) -> int:
    found, size = _through_hdf5(stack, stack.shape, hdf5plugin.SZ3(absolute=bound))
    _require_within(found, stack, bound)
    return size


def _pcodec(stack: Array, bound: float) -> int:
    def size(values: Array) -> int:
        coded = standalone.simple_compress(values.ravel(), ChunkConfig())
        np.testing.assert_array_equal(standalone.simple_decompress(coded), values.ravel())
        return len(coded)

    return min(size(stack), sum(map(size, stack)))


def _peer(code: Peer, frames: list[Frame]) -> float:
    """kB a frame."""
    size = 0
    for stack in workloads.stacked(frames).values():
        is_vector = stack.ndim > 2 and stack.shape[-1] <= 3
        bound = float(_bounds(stack).max())
        for component in np.moveaxis(stack, -1, 0) if is_vector else [stack]:
            size += code(np.ascontiguousarray(component), bound)
    return size / len(frames) / 1e3


def _awkward(flow: list[Frame]) -> dict[str, list[Frame]]:
    """Fields on which prediction gains nothing."""
    rng = np.random.default_rng(0)
    makers: dict[str, Callable[[Array], Array]] = {
        "zeros": np.zeros_like,
        "a mask of bools": lambda field: field > 1,
        "a mask of floats": lambda field: (field > 1).astype(np.float32),
        "a field masked by NaN": lambda field: np.where(field > 0, np.nan, field),
        "normal noise": lambda field: rng.standard_normal(field.shape, np.float32),
        "random bits": lambda field: rng.integers(0, 1 << 32, field.shape, np.uint32),
    }
    return {
        name: [{"field": make(frame["vorticity"])} for frame in flow]
        for name, make in makers.items()
    }


def run(directory: Path) -> Iterator[Row]:
    runs, mean = recorded.runs(), statistics.geometric_mean
    cases = runs | _awkward(runs["turbulence, every 16th step"])
    ours = {name: _simlog(frames, directory) for name, frames in cases.items()}
    blosc = {name: _peer(_blosc, frames) for name, frames in cases.items()}
    means = mean(ours[name] for name in runs), mean(blosc[name] for name in runs)
    yield Row("Size of five solvers, default", "Blosc LZ4", *means, "kB", 1.2)
    worst = max(cases, key=lambda name: ours[name] / blosc[name])
    work = f"Size in the worst of {len(cases)} cases ({worst}), default"
    yield Row(work, "Blosc LZ4", ours[worst], blosc[worst], "kB", 1 / 1.02)

    comparisons: list[tuple[str, dict[str, Any], str, Peer, float]] = [
        ('"small"', {"compression": "small"}, "pcodec", _pcodec, 1.4),
        ("1e-3 of the range", {"tolerance": simlog.Relative(_FRACTION)}, "SZ3, 16 frames", _sz3, 1),
    ]
    for setting, options, peer, code, target in comparisons:
        ours = {name: _simlog(one, directory, keyframes=8, **options) for name, one in runs.items()}
        theirs = {name: _peer(code, one) for name, one in runs.items()}
        work = f"{setting}, `keyframes=8`"
        means = mean(ours.values()), mean(theirs.values())
        yield Row(f"Size of five solvers, {work}", peer, *means, "kB", target)
        smooth = "ripples, every step"
        yield Row(
            f"Size of smooth waves at every step, {work}", peer, ours[smooth], theirs[smooth], "kB"
        )
