"""The openPMD standard in HDF5: a group for each iteration, in one file or in a file each."""

import functools
import os
import re
from typing import Any

import numpy as np

from simlog._foreign._builder import TrajectoryBuilder
from simlog._foreign._cutting import FILES, ReadOptions
from simlog._foreign._joining import joined
from simlog._foreign._leaf_readers import ArraySlice, Computed, LeafReader, Stacked, constant
from simlog._foreign._source import ForeignSource
from simlog._foreign._steps import beside, subtrees
from simlog._foreign.containers import Array, Held, Tree, last, leaf_name, listed
from simlog._model import TimeUnits
from simlog.errors import InputError

_BASE_UNITS = ("m", "kg", "s", "A", "K", "mol", "cd")
_DIRECTIONS = ("x", "y", "r", "t", "z")
_PLACE = ("position", "positionOffset")
_GRID = ("axisLabels", "gridSpacing", "gridGlobalOffset", "gridUnitSI", "dataOrder")

_Component = tuple[LeafReader, dict[str, Any]]  # with its attributes over those of its record


def matches_layout(tree: Tree) -> bool:
    return "openPMD" in tree.attrs[""] and "data" in tree.attrs


def series(tree: Tree) -> str | None:
    """A pattern that is the same for the files of one run, if it has several."""
    folder, name = os.path.split(tree.file.path)
    if tree.attrs[""].get("iterationEncoding") != "fileBased":
        return None
    # It may lack the suffix. If the files were renamed, their own number has to tell.
    said = re.split(r"%\d*T", os.path.basename(str(tree.attrs[""].get("iterationFormat"))))
    pattern = r"(\d+)".join(map(re.escape, said)) + r"(?:\.\w+)?"
    if len(said) == 2 and (match := re.fullmatch(pattern, name)):
        return f"{folder}/{name[: match.start(1)]}%T{name[match.end(1) :]}"
    numbers = "|".join(map(str, _iterations(tree).values()))
    return f"{folder}/" + re.sub(rf"(?<!\d)0*({numbers})(?=\D*\.\w+$)", "%T", name, count=1)


def _iterations(tree: Tree) -> dict[str, int]:
    matches = filter(None, (re.fullmatch(r"data/(\d{1,18})", path) for path in tree.attrs))
    return {match[0]: int(match[1]) for match in matches}


def read(trees: list[Tree], reading: ReadOptions) -> list[ForeignSource]:
    place = trees[0].file.path
    if reading.time_axis not in (None, FILES) or reading.scene_axis is not None:
        raise InputError(
            f"{place} is an openPMD series, whose iterations are its frames. It takes time_axis "
            "and scene_axis only with layout='arrays'."
        )
    frames = []
    for tree in trees:
        version, numbers = str(tree.attrs[""]["openPMD"]), _iterations(tree)
        if version.partition(".")[0] not in ("1", "2") or not numbers:
            raise InputError(
                f"{tree.file.path} follows openPMD {version}, and has {len(numbers)} groups of "
                "iterations. Versions 1 and 2 with such groups are known; layout='arrays' reads "
                "the arrays as they are."
            )
        inner, rest = subtrees(tree, list(numbers))
        frames += [(numbers[path], own, rest) for path, own in inner.items()]
    frames.sort(key=lambda frame: frame[0])
    pieces = [_iteration(*frame, reading) for frame in frames]
    return [joined(pieces, place if len(trees) == 1 else str(series(trees[0])), reading.static)]


def _iteration(number: int, own: Tree, rest: Tree, reading: ReadOptions) -> ForeignSource:
    attrs, root = own.attrs[""], rest.attrs[""]
    kept = {key: one for key, one in attrs.items() if key != "time"}
    builder = TrajectoryBuilder(beside(own._replace(attrs=own.attrs | {"": kept}), rest), [number])
    if isinstance(time := attrs.get("time"), int | float):
        builder.times = np.array([[time * attrs.get("timeUnitSI", 1.0)]], np.float64)
        builder.time_units = TimeUnits("s")
    meshes, particles = (str(root.get(f"{k}Path", k)).strip("/") for k in ("meshes", "particles"))
    records: dict[str, dict[str, _Component]] = {}
    static = list(reading.static)
    for path, array in builder.tree.arrays.items():
        record = _record(path, particles, 2) or _record(path, meshes, 1)
        if array.obstacle:
            builder.obstacles[leaf_name(path)] = array.obstacle
        elif path not in own.arrays:
            static.append(builder.add(path, ArraySlice(array)))
        elif record is None or "/particlePatches/" in path:
            builder.add(path, ArraySlice(array))
        else:
            said = own.attrs.get(record, {}) | array.attrs
            records.setdefault(record, {})[path] = _component(array, said), said
    for species in dict.fromkeys(map(os.path.dirname, records)):
        _add_offsets(builder, species, records, reading.decode)
    for record, components in records.items():
        _add_record(builder, record, components, is_mesh=not _record(record, particles, 2))
    builder.hold_one_frame(static)
    return builder.trajectories("openpmd", label=str(number))[0]


def _record(path: str, folder: str, depth: int) -> str | None:
    """`folder` is empty where the records lie in the iteration's own group, as Smilei's do."""
    names, above = path.split("/"), [name for name in folder.split("/") if name not in ("", ".")]
    is_inside = names[: len(above)] == above and len(names) - len(above) in (depth, depth + 1)
    return "/".join(names[: len(above) + depth]) if is_inside else None


def _component(array: Array, attrs: dict[str, Any]) -> LeafReader:
    """The shape of a constant one is in the order of the axes' labels."""
    if isinstance(array.view, Held) and _is_fortran(attrs):
        array = array._replace(shape=array.shape[::-1])
    return ArraySlice(array)


def _is_fortran(attrs: dict[str, Any]) -> bool:
    return bool(attrs.get("dataOrder") == "F")


def _add_record(
    builder: TrajectoryBuilder, record: str, found: dict[str, _Component], *, is_mesh: bool
) -> None:
    """The components are one leaf if they lie at the same points, and have one unit."""
    likeness = {
        repr((part.form.shape, said.get("position"), said.get("unitSI")))
        for part, said in found.values()
    }
    names = [last(path) for path in found]
    if record in found or len(likeness) > 1:
        leaves = found
        if len(likeness) > 1:
            builder.notes.append(
                f"The components of {leaf_name(record)!r} are staggered, or differ in unit. Each "
                "is a leaf, with its own bounds and units."
            )
    else:
        names.sort(key=lambda name: ((*_DIRECTIONS, name).index(name), name))
        parts, each = zip(*(found[f"{record}/{name}"] for name in names), strict=True)
        leaves = {record: (Stacked(parts), each[0])}
        for path in found:
            builder.attributes.pop(leaf_name(path), None)
    for path, (part, attrs) in leaves.items():
        name, is_stack = builder.add(path, part), isinstance(part, Stacked)
        shape = part.form.shape[: len(part.form.shape) - is_stack]
        said = _grid(attrs, shape) if is_mesh else {}
        if not is_mesh and len(shape) == 1:
            said["dims"] = ["particle"]
        if is_stack:
            said["components"] = names
            if "dims" in said:
                said["dims"].append("vector")
        if units := _units(attrs):
            said["units"] = units
        # An axial vector, known by its unit, the tesla.
        if is_mesh and attrs.get("unitDimension") == [0, 1, -2, -1, 0, 0, 0]:
            said["pseudo"] = True
        builder.annotations[name] = said
        taken = ("unitDimension", "unitSI", *_GRID * ("bounds" in said))
        builder.attributes[name] = {key: one for key, one in attrs.items() if key not in taken}


def _add_offsets(
    builder: TrajectoryBuilder,
    species: str,
    records: dict[str, dict[str, _Component]],
    decode: bool,
) -> None:
    """Add `positionOffset` to `position` and zero it, so that their sum stays the place."""
    positions, offsets = (records.get(f"{species}/{key}", {}) for key in _PLACE)
    for path, (offset, attrs) in offsets.items():
        if _is_zero(offset):
            continue
        own = f"{species}/position/{last(path)}"
        position, said = positions.get(own, (None, {}))
        if decode and position and position.form.shape == offset.form.shape:
            factor = attrs.get("unitSI", 1) / said.get("unitSI", 1)
            positions[own] = Computed(functools.partial(_shifted, factor), position, offset), said
            zero = np.zeros((), offset.form.dtype)
            offsets[path] = constant(builder.tree.file, zero, offset.form.shape), attrs
        else:
            name = leaf_name(species)
            builder.notes.append(
                f"'{name}.position' counts from '{name}.positionOffset', so it is not the "
                "particles' place."
            )


def _shifted(factor: float, position: Any, offset: Any) -> Any:
    """In float64, since a place within a cell is small beside the cell's own."""
    return np.float64(factor) * offset + position


def _is_zero(part: LeafReader) -> bool:
    view = part.array.view if isinstance(part, ArraySlice) else None
    return isinstance(view, Held) and not view.values.any()


def _grid(attrs: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """The bounds, in metres, are those of cells around the points at which the values lie."""
    order = -1 if _is_fortran(attrs) else 1
    labels, spacing, offset, unit, position = (
        listed(attrs.get(key))[::order] for key in (*_GRID[:4], "position")
    )
    modes = ["mode"] if attrs.get("geometry") == "thetaMode" else []
    count = len(labels)
    if not count or len(modes) + count != len(shape) or len(set(labels)) < count:
        return {}
    said: dict[str, Any] = {"dims": [*modes, *labels]}
    if len(spacing) != count:
        return said
    position = position[-count:] if len(position) >= count else (position or [0.5])[:1] * count
    unit = unit if len(unit) == count else (unit or [1.0])[:1] * count
    offset = offset if len(offset) == count else [0.0] * count
    half = 0.5 if any(position) else 0.0
    axes = zip(labels, shape[len(modes) :], spacing, offset, position, unit, strict=True)
    said["bounds"] = {
        dim: [scale * (start + step * (at - half)), scale * (start + step * (at + size - 1 + half))]
        for dim, size, step, start, at, scale in axes
    }
    return said if half else said | {"centering": "node"}


def _units(attrs: dict[str, Any]) -> str:
    """The units as UDUNITS writes them. Values stay as stored, so this includes `unitSI`."""
    powers = zip(_BASE_UNITS, listed(attrs.get("unitDimension")), strict=False)
    words = [unit if power == 1 else f"{unit}^{power:g}" for unit, power in powers if power]
    factor = attrs.get("unitSI", 1)
    return " ".join(words if factor == 1 else [repr(factor).removesuffix(".0"), *words])
