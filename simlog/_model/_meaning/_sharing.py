"""How a leaf of coordinates or a mask lies on the axes of the leaf that it serves."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model._meaning._description import Axis, Description
from simlog.errors import InputError

_LONGITUDE = re.compile(r"(^|[._])x?lon(g|gitude)?([._]|$)", re.IGNORECASE)


def across_date_line(places: NDArray[Any], name: str, units: str | None) -> NDArray[Any]:
    """Longitudes that jump back go on instead, or a cell would span the globe."""
    is_angle = units.startswith("degree") if units else _LONGITUDE.search(name)
    for axis in range(places.ndim) if is_angle and np.isfinite(places).all() else ():
        steps = np.diff(places, axis=axis)
        if (steps > 0).any() and (steps < 0).any():
            places = np.unwrap(places, period=360, axis=axis)
    return places


def with_positions(axis: Axis, leaf: str, values: NDArray[Any]) -> Axis | None:
    """The axis, placed by a leaf of its positions or of its cells' edges. Otherwise None."""
    if values.dtype.kind not in "fiu" or values.shape not in ((axis.length,), (axis.length + 1,)):
        return None
    positions, bounds = values.astype(np.float64), axis.bounds
    if len(positions) > axis.length:
        bounds = float(positions[0]), float(positions[-1])
        positions = positions[:-1] / 2 + positions[1:] / 2
    return dataclasses.replace(
        axis, coordinate=leaf, bounds=bounds, stored_positions=positions.tobytes()
    )


def shared_axes(
    leaf: Description, name: str, shape: tuple[int, ...], dims: Sequence[str] | None
) -> tuple[int, ...]:
    """For each axis of a mask or of coordinates, the axis of the leaf that it serves."""
    by_name = {axis.name.lower(): axis for axis in leaf.axes}
    if dims is not None and all(dim.lower() in by_name for dim in dims):
        choices: list[Sequence[Axis]] = [[by_name[dim.lower()] for dim in dims]]
    else:
        cells = [axis for axis in leaf.axes if axis.role != "component"]
        level = [axis for axis in leaf.space if axis.direction != "z"]
        choices = [leaf.axes, cells, leaf.space, level, cells[max(len(cells) - len(shape), 0) :]]
    for axes in choices:
        if tuple(axis.length for axis in axes) == shape:
            return tuple(axis.index for axis in axes)
    raise InputError(
        f"{name!r} has the shape {shape}, which does not fit the cells of {leaf.name!r}, whose "
        f"axes {list(leaf.dims)} have the lengths {leaf.shape}. If its axes are in another order, "
        "annotate its dims first."
    )


def spread_over(values: NDArray[Any], axes: Sequence[int], count: int) -> NDArray[Any]:
    """Values along `shared_axes`, so that they broadcast against a leaf that has `count` axes."""
    ordered = values.transpose(np.argsort(axes))
    return np.expand_dims(ordered, [axis for axis in range(count) if axis not in axes])
