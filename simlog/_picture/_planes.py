"""Which planes of a field to show, and which way up."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Dims, as_reals, axis_names, component_axes, runs_downward, spatial_axes
from simlog.errors import InputError


class Plane(NamedTuple):
    """One picture's worth of a field."""

    # [rows, columns] with the top row first; for a field with one spatial axis, a plain curve.
    values: NDArray[np.floating[Any]]
    across: str
    up: str  # Empty for a curve.
    note: str  # Such as "magnitude, z=16": how the plane was taken from the field.


def planes(array: Any, dims: Dims | None = None, what: str = "the field") -> list[Plane]:
    """What to show of a field: itself, or the three mid-slices of a volume.

    Vectors and complex numbers give their magnitude. Any further axis is cut in the middle.
    """
    values = as_reals(array, what)
    names = axis_names(values.shape, dims, what)
    spatial = spatial_axes(names)
    if not values.size or not spatial:
        raise InputError(
            f"There is nothing to draw in {what}: its axes {names} are {values.shape}."
        )
    sizes = dict(zip(names, values.shape, strict=True))
    spatial = [name for name in spatial if sizes[name] > 1] if len(spatial) == 3 else spatial
    if len(spatial) == 3:
        first, second, third = spatial
        views = [[first, second], [first, third], [second, third]]
    else:
        views = [spatial or spatial_axes(names)[:2]]
    return [_plane(values, sizes, view) for view in views]


def _plane(values: NDArray[Any], sizes: dict[str, int], view: list[str]) -> Plane:
    components = [name for name in component_axes(sizes) if sizes[name] > 1]
    kept = [name for name in sizes if name in view or name in components]
    cut = values[tuple(slice(None) if name in kept else sizes[name] // 2 for name in sizes)]
    cut = cut.transpose([kept.index(name) for name in components + view[::-1]]).astype(np.float64)
    notes = [f"{n}={size // 2}" for n, size in sizes.items() if n not in kept and size > 1]
    if components:
        parts = cut.reshape(-1, *cut.shape[len(components) :])
        with np.errstate(over="ignore"):
            cut = functools.reduce(np.hypot, parts)
        notes.insert(0, "magnitude")
    if len(view) == 1:
        return Plane(cut, view[0], "", ", ".join(notes))
    return Plane(cut if runs_downward(view[1]) else cut[::-1], view[0], view[1], ", ".join(notes))


def shrunk(values: NDArray[Any], axis: int, factor: int) -> NDArray[Any]:
    """Means of `factor` cells each, in which a single NaN still shows."""
    starts = np.arange(0, values.shape[axis], factor)
    counts = np.expand_dims(np.diff(starts, append=values.shape[axis]), 1 - axis)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.add.reduceat(values / factor, starts, axis) * (factor / counts)
