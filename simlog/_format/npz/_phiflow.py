"""PhiFlow's conventions for npz files, without PhiFlow: version 1's axes, and the later grids."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._format.npz import _pickle
from simlog._format.npz._archive import Archive, Header
from simlog._model import CONTAINERS, Form, Item, Kind, Node, Snapshot, checked_text, snapshot
from simlog.errors import UNPARSABLE, InputError, Malformed

_DESCRIPTION = (
    "field_type",
    "dim_names",
    "dim_types",
    "dim_item_names",
    "lower",
    "upper",
    "bounds_item_names",
    "extrapolation",
)


# PhiFlow 1.


def to_phiflow1(state: Snapshot) -> Snapshot:
    """Drop a leading axis of size 1, and reverse the last."""
    for node in state.layout.root.walk():
        if "phiflow" in json.loads(node.about or "{}"):
            raise InputError(
                f"Cannot store the leaf {node.name!r}: format='phiflow1' moves axes, and a "
                "PhiFlow 3 object names its own. Use format='npz'."
            )
    leaves = zip(state.layout.leaves, state.arrays, strict=True)
    items, arrays = [], []
    for item in map(Item._make, state.items):
        if item.kind not in CONTAINERS:
            node, array = next(leaves)
            if has_phiflow1_axes(Form(node.kind, array.dtype, array.shape, node.about)):
                array = (array[0] if array.ndim > 1 and len(array) == 1 else array)[..., ::-1]
                item = item._replace(size=array.ndim)
            arrays.append(array)
        items.append(item)
    return snapshot(tuple(items), arrays)._replace(wholes=state.wholes)


def has_phiflow1_axes(form: Form) -> bool:
    """An array that an adapter has described, such as a JAX key, must come back as it was."""
    described = json.loads(form.about).keys() - {"dims"} if form.about else ()
    return form.kind is Kind.ARRAY and len(form.shape) > 0 and not described


def phiflow1_shape(stored: tuple[int, ...]) -> tuple[int, ...]:
    return stored if len(stored) > 1 and stored[0] == 1 else (1, *stored)


def _phiflow1_about(shape: tuple[int, ...], format: str) -> str:
    """Its files name no axes, but a grid has one component, or one for each axis."""
    if len(shape) not in (3, 4) or shape[-1] not in (1, len(shape) - 1):
        return ""
    batch = ["batch"] if format == "phiflow1" and phiflow1_shape(shape) != shape else []
    return json.dumps({"dims": [*batch, *["z", "y", "x", "vector"][-len(shape) :]]})


# Writing PhiFlow 3's grids.


def is_grid(node: Node) -> bool:
    return bool(node.about) and json.loads(node.about).get("phiflow") == "grid"


@functools.lru_cache(maxsize=256)
def grid_members(node: Node) -> dict[str, NDArray[Any]]:
    """What PhiFlow 3 needs beside the member `data`."""
    about = json.loads(node.about)
    try:
        boundary = _record(about["boundary"])
    except Malformed as error:
        raise InputError(
            f"Cannot store the leaf {node.name!r} in an npz file: PhiFlow reads {error} only from "
            "a pickle, and simlog writes none. Use format='log', which holds it."
        ) from None
    lower, upper = zip(*about["bounds"].values(), strict=True)
    return {
        "field_type": np.array("StaggeredGrid" if about.get("staggered") else "CenteredGrid"),
        "dim_names": np.array(about["dims"]),
        "dim_types": np.array(about["types"]),
        "lower": np.array(lower),
        "upper": np.array(upper),
        "bounds_item_names": np.array(list(about["bounds"])),
        "extrapolation": boundary,
    }


def _record(boundary: Mapping[str, Any]) -> NDArray[Any]:
    """PhiFlow only looks up keys in a boundary's dict, so a structured scalar can stand in."""
    kind = boundary["type"]
    if kind == "mixed_v2":
        raise Malformed(f"a boundary that differs from side to side ({kind!r})")
    if kind in ("conditional", "unreadable") or boundary.get("dims", ["vector"]) != ["vector"]:
        raise Malformed(f"this {kind!r} boundary")
    fields = {
        key: _record(value) if isinstance(value, dict) else np.array(value)
        for key, value in boundary.items()
        if key not in ("dims", "types", "labels")
    }
    dtype = [(key, value.dtype, value.shape) for key, value in fields.items()]
    return np.array(tuple(fields.values()), dtype)


# Reading what any version wrote.


def array_member(archive: Archive) -> str:
    return "data" if "data" in archive.names else archive.names[-1]


def about(archive: Archive, shape: tuple[int, ...], format: str) -> str:
    """What the PhiFlow adapter would have said of the array. Raises Malformed."""
    if archive.names == ["arr_0"] and not archive.is_ours:
        return _phiflow1_about(shape, format)
    if not {"data", "field_type", "dim_names", "dim_types"} <= set(archive.names):
        return ""
    members = tuple((name, *archive.small(name)) for name in _DESCRIPTION if name in archive.names)
    try:
        return _grid_about(members, len(shape))
    except UNPARSABLE as error:
        raise Malformed("its description of the grid is malformed") from error


@functools.lru_cache(maxsize=64)
def _grid_about(members: tuple[tuple[str, Header, bytes], ...], axes: int) -> str:
    stored = {name: (header, data) for name, header, data in members}
    values = {name: _value(*stored[name]) for name in stored if name != "extrapolation"}
    dims, types = list(map(str, values["dim_names"])), list(map(str, values["dim_types"]))
    if not axes == len(set(dims)) == len(dims) == len(types):
        raise Malformed(f"it has {axes} axes, but names them {dims}")
    spatial = [dim for dim, kind in zip(dims, types, strict=True) if kind == "spatial"]
    corners = [np.broadcast_to(values[end], len(spatial)).tolist() for end in ("lower", "upper")]
    order = values.get("bounds_item_names") or spatial
    labels = zip(dims, values.get("dim_item_names") or (), strict=False)
    described: dict[str, Any] = {
        "phiflow": "grid",
        "dims": dims,
        "types": types,
        "labels": {dim: list(map(str, names)) for dim, names in labels if names},
        "bounds": {dim: [float(a), float(b)] for dim, a, b in zip(order, *corners, strict=True)},
    }
    try:
        described["boundary"] = _boundary(_value(*stored["extrapolation"]))
    except (Malformed, ValueError) as error:
        # The array is still of use, and the annotation says what is not.
        described["boundary"] = {"type": "unreadable", "reason": str(error)}
    if values["field_type"] == "StaggeredGrid":
        described["staggered"] = True
    return json.dumps(described)


def _value(header: Header, data: bytes) -> Any:
    if header.dtype.hasobject:
        return _pickle.loads(data)
    if not data:
        return []
    values = np.frombuffer(data, header.dtype)
    return _plain(values.reshape(header.shape, order="F" if header.fortran else "C"))


def _plain(array: NDArray[Any]) -> Any:
    if array.dtype.names:
        return {name: _plain(array[name]) for name in array.dtype.names}
    return checked_text(array).tolist()


def _boundary(stored: Any) -> Any:
    """PhiFlow 2 names a side ('x', False) where PhiFlow 3 says 'x-'."""
    if not isinstance(stored, dict):
        return stored
    return {
        key[0] + "-+"[key[1]] if isinstance(key, tuple) else key: _boundary(value)
        for key, value in stored.items()
    }
