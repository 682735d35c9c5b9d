"""Lossless coding of an integer array: differences along its smooth axes, byte planes, zstd."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._codec import _zstd
from simlog.errors import Malformed
from simlog.records import Buffer

_COMPONENTS = 4  # A last axis up to this long holds components, which are coded one after another.
_SAMPLE = 1600
_MOST_PASSES = 8


def decompress(data: Buffer, size: int) -> NDArray[np.uint8]:
    """Raises Malformed unless `data` is one zstd frame of `size` bytes."""
    if len(found := _zstd.decompress(data, size)) != size:
        raise Malformed("a block cannot be decompressed to its size")
    return np.frombuffer(found, np.uint8)


def planar(array: NDArray[Any]) -> NDArray[Any]:
    """A view of `array` with its axes in the order in which they are coded."""
    has_components = array.ndim > 1 and array.shape[-1] <= _COMPONENTS
    return np.moveaxis(array, -1, 0) if has_components else array


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


def _difference(values: NDArray[Any], axis: int) -> NDArray[Any]:
    result = np.empty(values.shape, values.dtype)
    first, rest = _along(axis, slice(1)), _along(axis, slice(1, None))
    result[first] = values[first]
    np.subtract(values[rest], values[_along(axis, slice(-1))], out=result[rest])
    return result


def _passes(values: NDArray[Any]) -> list[int]:
    """The axes to difference along, chosen greedily on a sample from the middle."""
    axes = [axis for axis, size in enumerate(values.shape) if size > 2]
    side = max(int(_SAMPLE ** (1 / max(len(axes), 1))), 6)
    middle = tuple(slice(max(n - side, 0) // 2, (n + side) // 2) for n in values.shape)
    sample = values[middle]

    def bits(residuals: NDArray[Any]) -> float:
        sizes = np.abs(residuals, dtype=np.float32)
        sizes += 0.5
        return float(np.add.reduce(np.log2(sizes, out=sizes), axis=None)) / sizes.size

    if not (sample != sample.flat[0]).any():  # A quiet middle says nothing about the rest.
        return [axis for axis in axes if values.shape[axis] > _COMPONENTS][-2:]
    chosen: list[int] = []
    sample = sample - sample.flat[sample.size // 2]
    cost = bits(sample)
    while len(chosen) < _MOST_PASSES:
        trials = {
            axis: sample[_along(axis, slice(1, None))] - sample[_along(axis, slice(-1))]
            for axis in axes
            if sample.shape[axis] > 2
        }
        costs = {axis: bits(trial) for axis, trial in trials.items()}
        if not costs or min(costs.values()) > cost - 0.05:
            break
        best = min(costs, key=costs.__getitem__)
        chosen.append(best)
        sample, cost = trials[best], costs[best]
    return chosen


def encode(values: NDArray[Any]) -> bytes:
    """`values` are signed integers in coding order. Arithmetic wraps round, so nothing is lost."""
    passes = _passes(values)
    for axis in passes:
        values = _difference(values, axis)
    width = values.itemsize
    # Zigzag order (0, -1, 1, -2, ...) leaves the high bytes of small residuals zero.
    folded = np.left_shift(values, 1, order="C")
    folded ^= values >> (8 * width - 1)
    folded = folded.reshape(-1).view(f"u{width}")
    used = (int(folded.max()).bit_length() + 7) // 8
    planes = [
        _zstd.compress((folded >> (8 * n) if n else folded).astype(np.uint8)) for n in range(used)
    ]
    sizes = np.array([len(plane) for plane in planes], "<u4").tobytes()
    return b"".join([bytes([len(passes), *passes, used]), sizes, *planes])


def decode(data: Buffer, shape: tuple[int, ...], width: int) -> NDArray[Any]:
    """Signed integers of `width` bytes. Raises Malformed if `data` is not from `encode`."""
    count = data[0] if len(data) else 0
    if len(data) < count + 2 or count > _MOST_PASSES:
        raise Malformed("a block's list of axes is malformed")
    *passes, used = bytes(data[1 : count + 2])
    if used > width or any(axis >= len(shape) for axis in passes):
        raise Malformed("a block's list of axes is malformed")
    start = count + 2 + 4 * used
    if len(data) < start:
        raise Malformed("a block's list of planes is cut short")
    folded = np.zeros(shape, f"u{width}")
    for number, size in enumerate(np.frombuffer(data, "<u4", used, count + 2).tolist()):
        plane = decompress(data[start : start + size], folded.size).reshape(shape)
        folded |= np.left_shift(plane, 8 * number, dtype=folded.dtype) if number else plane
        start += size
    values = (folded >> 1).view(f"i{width}")
    folded &= 1
    values ^= np.negative(folded, out=folded).view(values.dtype)
    for axis in passes:
        np.cumsum(values, axis=axis, dtype=values.dtype, out=values)
    return values


def deliver(values: NDArray[Any], out: NDArray[Any]) -> None:
    """Copy `values`, which are in coding order, to `out`."""
    target = planar(out)
    if target is out:
        out[...] = values
    else:  # NumPy would otherwise run its inner loop over the few components.
        for component, plane in zip(target, values, strict=True):
            component[...] = plane
