"""Which planes of a field to show, and which way up."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    Axes,
    Dims,
    as_reals,
    axes_of,
    axis_names,
    component_axes,
    runs_downward,
    spatial_axes,
)
from simlog.errors import InputError


class Plane(NamedTuple):
    """One picture's worth of a field."""

    # [rows, columns] with the top row first; for a field with one spatial axis, a plain curve.
    values: NDArray[np.floating[Any]]
    across: str
    up: str  # Empty for a curve.
    note: str  # Such as "magnitude, z=16": how the plane was taken from the field.


def planes(
    array: Any,
    dims: Dims | None = None,
    what: str = "the field",
    at: Mapping[str, int] | None = None,
) -> list[Plane]:
    """What to show of a field: itself, or three slices of a volume.

    Vectors and complex numbers give their magnitude. Any further axis is cut. Slices and cuts lie
    where `at` says, or else in the middle.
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
    cuts = {name: size // 2 for name, size in sizes.items()} | dict(at or {})
    return [_plane(values, sizes, view, cuts) for view in views]


def channel_fields(
    array: NDArray[Any], about: Mapping[str, Any], what: str
) -> dict[str, tuple[NDArray[Any], list[str]]]:
    """Each named channel by its name, with its dims. A field without any is under ""."""
    axes = axes_of(array.shape, about, what)
    names = drawn_names(axes)
    for axis, channels in ((part.axis, part.channels) for part in axes.components):
        if channels:
            rest = names[:axis] + names[axis + 1 :]
            return {name: (array.take(n, axis), rest) for n, name in enumerate(channels)}
    return {"": (array, names)}


def drawn_names(axes: Axes) -> list[str]:
    """The axes' names for `planes`, which knows an axis of components by its name alone."""
    parts = {part.axis for part in axes.components}
    return [f"component_{n}" if n in parts else name for n, name in enumerate(axes.names)]


def stays(interest: float, best: float, is_middle: bool) -> bool:
    """Whether a slice is good enough. One that has found a feature is slow to move on."""
    return interest >= (0.9 if is_middle else 0.75) * best


def focus(
    values: NDArray[Any], names: Sequence[str], before: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Where to cut each axis: at a value that is not finite, or else where values vary most.

    A cut stays where it was `before`, or in the middle, while that shows nearly as much. An axis
    that is not in space, such as a batch, moves only for a value that is not finite.
    """
    parts = component_axes(names)
    cut = [name for name, size in zip(names, values.shape, strict=True) if size > 1]
    cut, space = [name for name in cut if name not in parts], spatial_axes(names)
    if len(cut) <= 2 and {*cut} <= {*space}:
        return {}
    with np.errstate(over="ignore"):
        for axis in sorted(map(names.index, parts), reverse=True):
            if values.shape[axis] > 1:
                values = np.hypot.reduce(values.astype(np.float64), axis, keepdims=True)
    found = {}
    for name in sorted(cut, key=space.__contains__):
        axis = names.index(name)
        size, across = values.shape[axis], tuple(n for n in range(values.ndim) if n != axis)
        with np.errstate(invalid="ignore"):
            interest = values.max(across) / 2.0 - values.min(across) / 2.0
        if not np.isfinite(interest).all():
            # Of slices with such values, one that has others too says more.
            interest = ~np.isfinite(interest) * (1.0 + 2 * np.isfinite(values).any(across))
        elif name not in space:
            interest = np.zeros(size)
        index = min((before or {}).get(name, size // 2), size - 1)
        if not stays(interest[index], interest.max(), index == size // 2):
            best = np.flatnonzero(interest == interest.max())
            index = int(best[len(best) // 2])
        found[name] = index
        if name not in space:
            values = values.take([index], axis)
    return found


def _plane(
    values: NDArray[Any], sizes: dict[str, int], view: list[str], cuts: Mapping[str, int]
) -> Plane:
    components = [name for name in component_axes(sizes) if sizes[name] > 1]
    kept = [name for name in sizes if name in view or name in components]
    cut = values[tuple(slice(None) if name in kept else cuts[name] for name in sizes)]
    cut = cut.transpose([kept.index(name) for name in components + view[::-1]]).astype(np.float64)
    notes = [f"{n}={cuts[n]}" for n, size in sizes.items() if n not in kept and size > 1]
    if components:
        parts = cut.reshape(-1, *cut.shape[len(components) :])
        with np.errstate(over="ignore"):
            cut = functools.reduce(np.hypot, parts)
        notes.insert(0, "magnitude")
    if len(view) == 1:
        return Plane(cut, view[0], "", ", ".join(notes))
    return Plane(cut if runs_downward(view[1]) else cut[::-1], view[0], view[1], ", ".join(notes))
