"""What is said of one leaf, parsed from the JSON of its adapter, its file and `annotate`."""

import contextlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from simlog._model._meaning._mesh import Centering, Mesh
from simlog._model._meaning._names import Interval
from simlog.errors import UNPARSABLE


class Mask(NamedTuple):
    """A leaf of booleans that tells which cells of another leaf are missing."""

    leaf: str
    marks_valid: bool  # A masked array's mask marks the missing cells instead.


@dataclass(frozen=True)
class Missing:
    """How to tell which cells are missing. It is false if none can be."""

    masks: tuple[Mask, ...] = ()
    fill_values: tuple[float, ...] = ()
    nan: bool = False  # whether NaN is a fill value too

    def __bool__(self) -> bool:
        return bool(self.masks or self.fill_values or self.nan)


@dataclass(frozen=True)
class Annotation:
    """What is said of a leaf, without any guess. It has not been checked against the shape.

    Keys that name axes are in lower case.
    """

    dims: tuple[str, ...] | None = None
    units: str | None = None
    bounds: Mapping[str, Interval] | tuple[Interval, ...] = ()
    bounds_units: str | Mapping[str, str | None] | tuple[str | None, ...] = ()
    boundary: str | None = None  # as JSON
    components: tuple[str, ...] = ()
    centering: Centering | None = None
    pseudo: bool | None = None
    mesh: Mesh | None = None
    coordinates: Mapping[str, str] = field(default_factory=dict)  # leaves, by axis or direction
    missing: Missing = Missing()
    # Only adapters and files say the rest.
    staggered: bool = False
    axis_types: tuple[str, ...] = ()  # PhiFlow's "batch", "spatial", "instance" and "channel"
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # entries' names, by axis
    positions: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # of stretched axes
    corners: tuple[int, ...] | None = None  # where a table of cells keeps each of VTK's corners
    attributes: Mapping[str, str] = field(default_factory=dict)  # an xarray object's, if text
    is_coordinate: bool = False  # of an xarray object
    has_checksum: bool = False  # Then frames that say the same of it have the same values.
    is_phiflow1: bool = False  # PhiFlow 1 has written it, and does not mark staggered grids.
    reversed_components: bool = False  # A vector without labels is z, y, x.

    @property
    def needs(self) -> tuple[str, ...]:
        """The other leaves that it names."""
        mesh = (self.mesh.points, self.mesh.cells) if self.mesh else ()
        return *mesh, *self.coordinates.values(), *(mask.leaf for mask in self.missing.masks)


def adapter_words(text: str) -> dict[str, Any]:
    """A node's `about`, under the keys of `annotate` where it has a word of its own for them."""
    if not text:
        return {}
    about: dict[str, Any] = json.loads(text)
    with contextlib.suppress(*UNPARSABLE):
        # xarray's names the axis of components, unless that was split off.
        if (dim := about["xarray"]["components"]) in about["dims"]:
            about["components"] = about["labels"][dim]
    if "xarray" in about and "coordinates" in about:
        about["positions"] = about.pop("coordinates")
    with contextlib.suppress(*UNPARSABLE):
        if about.keys() == {"dims"} and about["dims"][-2:] == ["x", "vector"]:
            # Only PhiFlow 1's files are described so. Read by its convention, they have a batch
            # axis, and their components are in the order of the axes.
            first, *space, _ = about["dims"]
            about |= {"phiflow": 1, "labels": {"vector": space} if first == "batch" else {}}
    return about


def words_on_parts(owner: str, about: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """What a compound object says of its parts. The names of a mesh's leaves start at it, too."""
    found = {}
    prefix = f"{owner}." if owner else ""
    for key, part in about.get("parts", {}).items():
        if mesh := part.get("mesh"):
            part = {**part, "mesh": mesh | {n: prefix + mesh[n] for n in ("points", "cells")}}
        found[prefix + key] = part
    return found


def _texts(items: list[Any]) -> tuple[str, ...]:
    return tuple(map(str, items))


def _floats(items: list[Any]) -> tuple[float, ...]:
    return tuple(map(float, items))


def _interval(ends: list[Any]) -> Interval:
    lower, upper = _floats(ends)
    return lower, upper


def _by_axis(parse: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    return lambda values: {dim.lower(): parse(value) for dim, value in values.items()}


def _bounds(bounds: Any) -> Mapping[str, Interval] | tuple[Interval, ...]:
    if isinstance(bounds, dict):
        return _by_axis(_interval)(bounds)
    return tuple(map(_interval, bounds))


def _bounds_units(units: Any) -> str | Mapping[str, str | None] | tuple[str | None, ...]:
    if isinstance(units, dict):
        return _by_axis(lambda one: one)(units)
    return units if isinstance(units, str) else tuple(units)


def _missing(said: Mapping[str, Any]) -> Missing:
    masks = (Mask(said["valid"], True),) if isinstance(said.get("valid"), str) else ()
    given = said.get("fill_value", [])
    fills = [
        one if isinstance(one, int) else float(one)
        for one in (given if isinstance(given, list) else [given])
    ]
    numbers = tuple(one for one in fills if not math.isnan(one))
    return Missing(masks, numbers, nan=len(numbers) < len(fills))


# By field of an Annotation, the key that it comes from and how that is parsed.
_FIELDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "dims": ("dims", _texts),
    "units": ("units", lambda units: str(units) or None),
    "bounds": ("bounds", _bounds),
    "bounds_units": ("bounds_units", _bounds_units),
    "boundary": ("boundary", json.dumps),
    "components": ("components", _texts),
    "centering": ("centering", lambda word: word if word in ("cell", "node") else None),
    "pseudo": ("pseudo", bool),
    "mesh": ("mesh", lambda names: Mesh(**names)),
    "coordinates": ("coordinates", _by_axis(str)),
    "staggered": ("staggered", bool),
    "axis_types": ("types", _texts),
    "labels": ("labels", _by_axis(_texts)),
    "positions": ("positions", _by_axis(_floats)),
    "corners": ("corners", lambda corners: tuple(map(int, corners))),
    "attributes": ("xarray", lambda own: dict(own["attrs"])),
    "is_coordinate": ("xarray", lambda own: own["is"] == "coordinate"),
    "has_checksum": ("xarray", lambda own: "checksum" in own),
    "is_phiflow1": ("phiflow", lambda kind: kind == 1),
}
_NOTHING = Annotation()


def parse_annotation(said: Mapping[str, Any]) -> Annotation:
    """An adapter may use one of the keys for something else. Then that key says nothing."""
    if not said:
        return _NOTHING
    fields = {}
    for name, (key, parse) in _FIELDS.items():
        if said.get(key) is not None:
            with contextlib.suppress(*UNPARSABLE):
                fields[name] = parse(said[key])
    with contextlib.suppress(*UNPARSABLE):
        fields["missing"] = _missing(said)
    return Annotation(**fields)
