"""The rule by which `SummaryWriter.log` picks a form for each leaf of a struct."""

import contextlib
import datetime
import enum
import functools
import numbers
import os
import random
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog import struct
from simlog._model import (
    STATIC,
    Annotation,
    Description,
    Dims,
    Survey,
    as_numbers,
    axis_names,
    direction_named,
    interpret,
    is_numeric,
)
from simlog._picture import Field, StoredCells, drawn_axes, holds_positions, present
from simlog.arrays import Encoded, adapter_for, container_kind
from simlog.errors import InputError, InputTypeError, MissingDataError, suggest
from simlog.summary import _kinds as kinds
from simlog.summary._input import as_tag
from simlog.summary._kinds import Warn
from simlog.summary._logged_arrays import Arrays, SceneNotes, survey_of

_KIND_OF_FORM = {
    "scalar": kinds.SCALARS,
    "histogram": kinds.HISTOGRAMS,
    "text": kinds.TEXT,
    "image": kinds.IMAGES,
    "field": kinds.IMAGES,
    "points": kinds.POINTS,
}

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_SHOWN_AS_TEXT = (enum.Enum, os.PathLike, datetime.date, datetime.time, datetime.timedelta)


class Loggable(NamedTuple):
    tag: str
    form: str  # The name of the writer's method that suits the value.
    value: Any  # for the form "field", a Field


class _SceneWalk(struct.Walk):
    """Enters the objects that a scene takes apart too, except stateful ones such as models."""

    def kind(self, trace: struct.Trace) -> struct.Kind | None:
        kind = struct.kind_of(trace.value) or container_kind(trace.value)
        return None if kind is struct.STATEFUL else kind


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
        yield tag, value, about


def _interpreted(
    path: str,
    array: NDArray[Any],
    about: Mapping[str, Any],
    others: Arrays,
    notes: SceneNotes,
    warn: Warn,
) -> tuple[Survey, Description]:
    """Describe the array with the annotations of the scene's leaf of its name.

    If those do not fit, as for a slice of that leaf, it is described without them.
    """
    name = path.replace("/", ".")
    try:
        survey = survey_of(name, array, about, others, notes)
        leaf = survey.describe(name)
        for mask in leaf.missing.masks:
            survey.mask_axes(leaf, survey.needed_leaf(mask.leaf, name, "valid cells"), STATIC)
        return survey, leaf
    except (InputError, MissingDataError) as error:
        if not notes.declared:
            raise
        if isinstance(error, MissingDataError):
            warn(path, f"is drawn with no more than its dims. {error}")
            about = {**about, "dims": notes.declared.get(name, {}).get("dims")}
    return _interpreted(path, array, about, {}, SceneNotes({}), warn)


def _renamed(
    path: str, array: NDArray[Any], about: Mapping[str, Any], dims: Dims, notes: SceneNotes
) -> tuple[Mapping[str, Any], SceneNotes]:
    """Give the array the caller's `dims`, and drop the annotations that name other axes."""
    name = path.replace("/", ".")
    said = notes.declared.get(name, {})
    missing = {key: said[key] for key in ("valid", "fill_value") if key in said}
    own = {"dims": axis_names(array.shape, dims, repr(path)), "staggered": about.get("staggered")}
    return own, notes._replace(declared={name: missing})


def _channels(tag: str, leaf: Description) -> list[tuple[str, dict[str, int]]]:
    """The tag of each named channel with the cut that gives it, or else that of the whole."""
    for part in leaf.components:
        if part.channels:
            axis = leaf.dims[part.axis]
            return [(as_tag(f"{tag}/{name}"), {axis: n}) for n, name in enumerate(part.channels)]
    return [(tag, {})]


def as_fields(
    tag: str, value: Any, dims: Dims | None, notes: SceneNotes, warn: Warn
) -> list[tuple[str, Field]]:
    """What to draw of `value`, by tag."""
    about: Mapping[str, Any] = {}
    with contextlib.suppress(InputTypeError):  # A grid that cannot be stored can still be drawn.
        parts = {name: part for name, *part in _arrays(tag, value, {})}
        value, about = parts.get(tag, (value, {}))
    what = f"the field {tag!r}"
    if isinstance(value, np.ma.MaskedArray):
        array: NDArray[Any] = np.ma.MaskedArray(as_numbers(value.data, what), value.mask)
    else:
        array = as_numbers(value, what)
    if dims is not None:
        about, notes = _renamed(tag, array, about, dims, notes)
    # The caller says that it is a field, so it is not taken for points or a short list.
    survey, leaf = _interpreted(tag, array, {"centering": "cell", **about}, {}, notes, warn)
    if not leaf.size:
        raise InputError(f"There is nothing to draw in {what}: its shape is {leaf.shape}.")
    if leaf.kind in ("scalar", "other") and (leaf.guessed or not leaf.axes):
        raise InputError(
            f"Cannot tell the axes of {what} from its shape {leaf.shape}. A field has one to three "
            "spatial axes; name any others, as in dims=('batch', 'y', 'x', 'vector')."
        )
    cells = StoredCells(survey, leaf.name, STATIC)
    return [(name, Field(cells, cut)) for name, cut in _channels(tag, leaf)]


def _form(leaf: Description, dtype: np.dtype[Any]) -> str:
    """The form in which each channel of the leaf is logged."""
    cells = [axis for axis in leaf.axes if axis.role != "component"]
    is_said = not leaf.guessed or any(not part.guessed for part in leaf.components)
    if leaf.mesh:  # Without its mesh, a field is neither a picture nor a cloud of points.
        return "points" if leaf.name == leaf.mesh.points else "histogram"
    if leaf.size and is_said and any(direction_named(axis.name) for axis in leaf.space):
        return "field"
    # Before scalars and empty arrays, so that a cloud keeps its form while it grows from nothing.
    if holds_positions(leaf):
        return "points"
    if leaf.size == 1 or (not cells and any(part.channels for part in leaf.components)):
        return "scalar"
    if not leaf.size or leaf.kind not in ("curve", "grid") or len(drawn_axes(leaf)) < 2:
        return "histogram"
    is_photo = leaf.guessed and dtype == np.uint8 and leaf.shape[2:] in ((3,), (4,))
    return "image" if is_photo else "field"


@functools.lru_cache(maxsize=1024)
def _is_a_list(shape: tuple[int, ...]) -> bool:
    """Whether a bare array of this shape is no picture. This spares a model's biases a survey."""
    return _form(interpret("", shape, Annotation()), np.dtype(float)) in ("scalar", "histogram")


def _of_array(tag: str, survey: Survey, leaf: Description) -> list[Loggable]:
    dtype, found = survey.typical_form(leaf.name).dtype, []
    form = _form(leaf, dtype)
    for name, cut in _channels(tag, leaf):
        if form == "field":
            found.append(Loggable(name, form, Field(StoredCells(survey, leaf.name, STATIC), cut)))
            continue
        values = leaf.centred(survey.read(leaf.name, STATIC))
        for axis, index in cut.items():
            values = values.take(index, leaf.axis(axis).index)
        if form == "histogram":
            values = present(values)
        elif form == "points" and leaf.rows:
            values = np.moveaxis(values, leaf.rows.index, 0)
        found.append(Loggable(name, form, values))
    return found


def _of_value(tag: str, value: Any, warn: Warn) -> list[Loggable]:
    """What to log of a value whose axes need no meaning."""
    if isinstance(value, np.ndarray | np.generic):
        if is_numeric(value.dtype):
            return [Loggable(tag, "scalar" if value.size == 1 else "histogram", value)]
        if value.dtype.kind in "USTOMm" and value.ndim <= 2:
            return [Loggable(tag, "text", value)]
    elif isinstance(value, numbers.Number):
        return [Loggable(tag, "scalar", value)]
    elif isinstance(value, (str, bytes, *_SHOWN_AS_TEXT)):
        return [Loggable(tag, "text", value)]
    elif value is None or callable(value) or isinstance(value, _GENERATORS):
        return []
    warn(tag, f"is a {type(value).__name__} that TensorBoard has no form for, and is left out")
    return []


def leaves(
    obj: Any, prefix: str, dims: Mapping[str, Dims], notes: SceneNotes, warn: Warn
) -> list[Loggable]:
    """What to log of `obj`. `dims` names the axes of some leaves, by tag without the prefix."""
    if not isinstance(dims, Mapping):
        raise InputTypeError("dims must be a dict of axis names by leaf, such as {'smoke': 'xy'}.")
    parts: dict[str, tuple[str, Any, Mapping[str, Any]]] = {}
    for trace in _SceneWalk().leaves(struct.Trace(obj)):
        path = trace.path("/")
        for name, value, about in _arrays(path, trace.value, {}):
            if (name or "unnamed") in parts:
                raise InputError(f"Two leaves have the tag {name!r}. Rename one of them.")
            below = name if path else name.removeprefix("/")
            tag = as_tag("/".join(filter(None, (prefix, below))) or "unnamed")
            parts[name or "unnamed"] = tag, value, about
    for name in dims.keys() - parts.keys():
        raise MissingDataError(f"dims names {name!r}, which is no leaf.{suggest(name, parts)}")
    arrays = {
        name.replace("/", "."): value
        for name, (_, value, _) in parts.items()
        if isinstance(value, np.ndarray) and value.ndim and is_numeric(value.dtype)
    }
    found = []
    for path, (tag, value, about) in parts.items():
        name, own = path.replace("/", "."), notes
        is_said = about or path in dims or name in notes.declared
        if name not in arrays or (not is_said and _is_a_list(value.shape)):
            found += _of_value(tag, value, warn)
            continue
        if path in dims:
            about, own = _renamed(path, value, about, dims[path], notes)
        found += _of_array(tag, *_interpreted(path, value, about, arrays, own, warn))
    return found


def fitted(leaf: Loggable, held: str | None) -> Loggable:
    """`leaf` in a form or under a tag that goes with `held`, the kind that its tag has so far."""
    if held in (None, _KIND_OF_FORM[leaf.form]):
        return leaf
    if held == kinds.HISTOGRAMS and leaf.form == "scalar":
        return leaf._replace(form="histogram")
    return leaf._replace(tag=f"{leaf.tag}/{leaf.form}")
