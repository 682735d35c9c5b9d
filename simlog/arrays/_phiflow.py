"""The fields of PhiFlow 3 (grids and point clouds), and the shapes that a cloud is made of."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from phi import geom
from phi.field import Field
from phiml import math

from simlog.arrays import Encoded
from simlog.arrays import _phiflow_boundaries as boundaries
from simlog.arrays import _phiflow_tensors as tensors
from simlog.errors import InputTypeError

LIBRARY = "phi"

_SHAPES = {geom.Point: "point", geom.Sphere: "sphere", geom.Box: "box"}


def handles(cls: type) -> bool:
    return issubclass(cls, Field) or cls in _SHAPES


def to_numpy(value: Any) -> NDArray[Any]:
    """A grid's values, or the positions of a cloud or a shape."""
    if not isinstance(value, Field):
        return tensors.to_numpy(value.center)
    return _grid_values(value) if value.is_grid else tensors.to_numpy(value.geometry.center)


def encode(value: Any) -> Encoded:
    if not isinstance(value, Field):
        return tensors.compound(_parts(value), {"phiflow": _SHAPES[type(value)]})
    boundary = boundaries.encode(value.boundary)
    if value.is_grid:
        about = {"phiflow": "grid", **tensors.describe(value.shape), **_extent(value.bounds)}
        staggered = {"staggered": True} if value.is_staggered else {}
        return Encoded(_grid_values(value), {**about, "boundary": boundary, **staggered})
    if type(value.geometry) not in _SHAPES or value.values is None or value.is_staggered:
        raise InputTypeError(
            f"it is a field on a {type(value.geometry).__name__}, not a grid or a cloud of points, "
            "spheres or boxes with a value for each. Store field.values"
        )
    about = {
        "phiflow": "cloud",
        "elements": _SHAPES[type(value.geometry)],
        "boundary": boundary,
        "variable_attrs": list(value.variable_attrs),
    }
    return tensors.compound({**_parts(value.geometry), "values": value.values}, about)


def _grid_values(grid: Any) -> NDArray[Any]:
    values = grid.values
    if not grid.is_staggered or not values.available:
        return tensors.to_array(values, grid.shape)
    axes = grid.resolution.names
    if values.shape.get_item_names("~vector") != axes or "vector" in values.shape:
        raise InputTypeError(
            f"its staggered values, of shape {values.shape}, are not one component for each of "
            f"{axes}. Store field.values"
        )
    with tensors.keeping(values.dtype):
        try:
            padded = grid.staggered_tensor()
        except (AssertionError, NotImplementedError):
            # This boundary gives no values outside the grid. The padding is never read back.
            sides = {axis: grid.boundary.valid_outer_faces(axis) for axis in axes}
            components = [
                math.pad(
                    values[{"~vector": axis}],
                    {**dict.fromkeys(axes, (0, 1)), axis: (1 - low, 1 - high)},
                    0,
                )
                for axis, (low, high) in sides.items()
            ]
            padded = math.stack(components, math.channel(vector=axes))
    return tensors.to_array(padded, grid.shape)


def _extent(box: Any) -> dict[str, Any]:
    """A Box is its centre and size, which its corners would give back only after rounding."""
    if box.shape.rank > 1:
        raise InputTypeError(f"its bounds vary along {box.shape.without('vector')}. Unstack it")
    vector = box.pos.shape
    both = [tensors.to_array(math.expand(one, vector), vector) for one in (box.pos, box.size)]
    center, size = np.stack(both)
    corners = np.stack([center - size / 2, center + size / 2], axis=1).tolist()
    return {
        "bounds": dict(zip(vector.get_item_names("vector"), corners, strict=True)),
        "box": {"center": center.tolist(), "size": size.tolist(), "dtype": center.dtype.name},
    }


def _parts(shape: Any) -> dict[str, Any]:
    parts = {"points": shape.center}
    if isinstance(shape, geom.Sphere):
        parts["radius"] = shape.radius
    elif isinstance(shape, geom.Box):
        parts["size"] = shape.size
        if shape.rot.dtype.kind is not object:
            parts["rotation"] = shape.rot
        if shape.is_open.any:
            parts["is_open"] = shape.is_open
    return parts


def decode(template: Any, stored: Encoded) -> Any:
    if "phiflow" not in stored.about:
        stored = stored._replace(about=tensors.about_for(encode(template), stored))
    kind, is_field = stored.about["phiflow"], isinstance(template, Field)
    if kind not in (("grid", "cloud") if is_field else _SHAPES.values()):
        raise ValueError(f"it was stored as a {kind}. Put one in the template")
    numbers = template.values if is_field else template.center
    backend = math.NUMPY if numbers is None else numbers.backend
    if not isinstance(stored.content, dict):
        return _grid(stored.content, stored.about, backend)
    parts = tensors.parts_of(stored, backend)
    with tensors.keeping(parts["points"].dtype):
        shape = _shape(stored.about.get("elements", kind), parts)
        if not is_field:
            return shape
        boundary = boundaries.decode(stored.about["boundary"], shape.vector.item_names)
        return Field(shape, parts["values"], boundary, tuple(stored.about["variable_attrs"]))


def _shape(kind: str, parts: Mapping[str, Any]) -> Any:
    if kind == "point":
        return geom.Point(parts["points"])
    if kind == "sphere":
        return geom.Sphere(parts["points"], radius=parts["radius"])
    rotation, is_open = math.wrap(parts.get("rotation")), math.wrap(parts.get("is_open", False))
    return geom.Box(parts["points"], parts["size"], rotation, is_open)


def _grid(array: NDArray[Any], about: Mapping[str, Any], backend: Any) -> Any:
    axes = tuple(about["bounds"])
    boundary = boundaries.decode(about["boundary"], axes)
    lower, upper = np.array(list(about["bounds"].values())).T
    box = about.get("box", {"center": (lower + upper) / 2, "size": upper - lower, "dtype": "f8"})
    center, size = (
        math.wrap(np.array(box[key], box["dtype"]), math.channel(vector=axes))
        for key in ("center", "size")
    )
    values = tensors.wrap(array, about, backend)
    resolution = values.shape.spatial
    with tensors.keeping(array.dtype):
        if about.get("staggered"):
            values = _faces(values, boundary)
            resolution = resolution.with_sizes([size - 1 for size in resolution.sizes])
        bounds = _shape("box", {"points": center, "size": size})
        return Field(geom.UniformGrid(resolution, bounds), values, boundary)


def _faces(padded: Any, boundary: Any) -> Any:
    """Each component, without the padding that made them all one size."""
    axes = padded.shape.spatial.names
    components = []
    for position, axis in enumerate(axes):
        low, high = boundary.valid_outer_faces(axis)
        own = slice(1 - low, None if high else -1)
        index = {**dict.fromkeys(axes, slice(-1)), axis: own, "vector": position}
        components.append(padded[index])
    return math.stack(components, math.dual(vector=axes))
