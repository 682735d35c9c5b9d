"""The rule by which `SummaryWriter.log` picks a form for each leaf of a struct."""

import contextlib
import datetime
import enum
import numbers
import os
import random
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from simlog import struct
from simlog._model import (
    Dims,
    axis_names,
    guessed_names,
    is_grid,
    is_numeric,
    is_positions,
    spatial_axes,
)
from simlog._picture import channel_fields
from simlog.arrays import Encoded, adapter_for, at_centres, container_kind
from simlog.errors import InputError, InputTypeError, MissingDataError, suggest
from simlog.summary import _kinds as kinds
from simlog.summary._input import as_tag
from simlog.summary._kinds import Warn

_KIND_OF_FORM = {
    "scalar": kinds.SCALARS,
    "histogram": kinds.HISTOGRAMS,
    "text": kinds.TEXT,
    "image": kinds.IMAGES,
    "field": kinds.IMAGES,
    "points": kinds.POINTS,
}

Annotations = Mapping[str, Mapping[str, Any]]  # by leaf name

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_SHOWN_AS_TEXT = (enum.Enum, os.PathLike, datetime.date, datetime.time, datetime.timedelta)


class Leaf(NamedTuple):
    tag: str
    form: str  # The name of the writer's method that suits the value.
    value: Any
    dims: list[str] | None = None


class _SceneWalk(struct.Walk):
    """It also enters the objects that only a scene takes apart, but for models and the like."""

    def kind(self, trace: struct.Trace) -> struct.Kind | None:
        kind = struct.kind_of(trace.value) or container_kind(trace.value)
        return None if kind is struct.STATEFUL else kind


def _form(shape: tuple[int, ...], dtype: np.dtype[Any], dims: list[str] | None) -> str:
    if is_grid(shape, dims):
        return "field"
    # Before scalars and empty arrays, so that a cloud keeps its form while it grows from nothing.
    if is_positions(shape, dims):
        return "points"
    if all(size == 1 for size in shape):
        return "scalar"
    if not all(shape) or sum(size > 1 for size in shape) < 2:
        return "histogram"
    if dims is not None:
        return "field" if len(spatial_axes(dims)) > 1 else "histogram"
    if dtype == np.uint8 and len(shape) == 3 and shape[2] in (3, 4):
        return "image"
    return "field" if guessed_names(shape) else "histogram"


def _arrays(tag: str, value: Any, about: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """The tag, the array or other value, and what is said of it, for each part of a leaf."""
    cls: type = type(value)
    adapter: Any = adapter_for(cls)
    if cls is Encoded:
        value, about = value
    elif show := adapter and getattr(adapter, "shown", adapter.encode):
        try:
            value, about = show(value)
        except InputTypeError as error:
            raise InputTypeError(f"Cannot log {tag!r}: {error}.") from error
    if "jax_key" in about or "torch_generator" in about:
        return
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        value = {name: np.asanyarray(value)[name] for name in value.dtype.names}
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _arrays(f"{tag}/{name}", part, about.get("parts", {}).get(name, {}))
    else:
        yield tag, at_centres(value, about), about


def _annotated(tag: str, value: Any, annotated: Annotations) -> Mapping[str, Any]:
    """What the scene says of its leaf of this name, unless `value` is not that leaf but a slice."""
    about, shape = annotated.get(tag.replace("/", "."), {}), getattr(value, "shape", ())
    if "dims" in about and len(set(map(str.lower, about["dims"]))) != len(shape):
        return {}
    return about if "components" not in about or len(about["components"]) in shape else {}


def _channels(tag: str, value: Any, about: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """The tag, the array and the dims of each named channel, or else of the whole."""
    if "components" not in about or not isinstance(value, np.ndarray):
        return [(tag, value, about.get("dims"))]
    parts = channel_fields(value, about, repr(tag))
    return [(as_tag(f"{tag}/{name}") if name else tag, *one) for name, one in parts.items()]


def as_fields(
    tag: str, value: Any, dims: Dims | None, annotated: Annotations
) -> list[tuple[str, Any, Dims | None]]:
    """What to draw of `value`, and its axes' names from the caller, the scene or its library."""
    array, own = value, {}
    with contextlib.suppress(InputTypeError):  # A grid that cannot be stored can still be drawn.
        parts = {name: part for name, *part in _arrays(tag, value, {})}
        array, own = parts.get(tag, (value, {}))
    if dims is not None:
        return [(tag, array, dims)]
    return [
        (name, part, found if found and spatial_axes([dim.lower() for dim in found]) else None)
        for name, part, found in _channels(tag, array, {**own, **_annotated(tag, array, annotated)})
    ]


def _leaf(tag: str, value: Any, dims: Dims | None, warn: Warn) -> Leaf | None:
    if isinstance(value, np.ndarray | np.generic):
        if is_numeric(value.dtype):
            names = None if dims is None else axis_names(value.shape, dims, repr(tag))
            return Leaf(tag, _form(value.shape, value.dtype, names), value, names)
        if value.dtype.kind in "USTOMm" and value.ndim <= 2:
            return Leaf(tag, "text", value)
    elif isinstance(value, numbers.Number):
        return Leaf(tag, "scalar", value)
    elif isinstance(value, (str, bytes, *_SHOWN_AS_TEXT)):
        return Leaf(tag, "text", value)
    elif value is None or callable(value) or isinstance(value, _GENERATORS):
        return None
    warn(tag, f"is a {type(value).__name__} that TensorBoard has no form for, and is left out")
    return None


def leaves(
    obj: Any, prefix: str, dims: Mapping[str, Dims], annotated: Annotations, warn: Warn
) -> list[Leaf]:
    """What to log of `obj`. `dims` names the axes of some leaves, by tag without the prefix."""
    if not isinstance(dims, Mapping):
        raise InputTypeError("dims must be a dict of axis names by leaf, such as {'smoke': 'xy'}.")
    found: dict[str, list[Leaf | None]] = {}
    for trace in _SceneWalk().leaves(struct.Trace(obj)):
        path = trace.path("/")
        for name, value, own in _arrays(path, trace.value, {}):
            if name in found:
                raise InputError(f"Two leaves have the tag {name!r}. Rename one of them.")
            below = name if path else name.removeprefix("/")
            tag = as_tag("/".join(filter(None, (prefix, below))) or "unnamed")
            about = {**own, **_annotated(name or "unnamed", value, annotated)}
            if (name or "unnamed") in dims:
                about = {"dims": dims[name or "unnamed"]}
            parts = _channels(tag, value, about)
            mesh = about.get("mesh")
            if mesh and isinstance(value, np.ndarray) and name.replace("/", ".") != mesh["points"]:
                # Without its mesh, a field is neither a picture nor a cloud of points.
                parts = [(one, part.ravel(), None) for one, part, _ in parts]
            found[name] = [_leaf(*part, warn) for part in parts]
    for name in dims:
        if name not in found and (name != "unnamed" or "" not in found):
            raise MissingDataError(f"dims names {name!r}, which is no leaf.{suggest(name, found)}")
    return [leaf for some in found.values() for leaf in some if leaf is not None]


def fitted(leaf: Leaf, held: str | None) -> Leaf:
    """`leaf`, given that its tag already holds the kind `held`. A leaf's shape may change."""
    if held in (None, _KIND_OF_FORM[leaf.form]):
        return leaf
    if held == kinds.HISTOGRAMS and leaf.form == "scalar":
        return leaf._replace(form="histogram")
    return leaf._replace(tag=f"{leaf.tag}/{leaf.form}")
