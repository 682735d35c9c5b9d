"""Collects the leaves, times and annotations that a layout finds in a file."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._attributes import (
    GUESSED,
    JSON_KEYS,
    ORIGINAL,
    direction_of,
    extent,
    is_placeholder,
    parsed,
    take_annotation,
    with_attributes,
)
from simlog._foreign._leaf_readers import ArraySlice, LeafReader, Refused
from simlog._foreign._source import ForeignSource, FrameSpan, spans_of
from simlog._foreign.containers import Array, Ending, Tree, leaf_name, listed, plain
from simlog._model import TimeUnits, covers, direction_named, names_components
from simlog.errors import InputError


@dataclass
class TrajectoryBuilder:
    tree: Tree
    numbers: Sequence[int] = ()
    scenes: int | None = None  # the length of the scene axis
    times: NDArray[np.float64] | None = None  # one row for all scenes, or one for each
    time_units: TimeUnits | None = None
    clock_path: str | None = None  # of the array along the time axis that gave the times
    # By leaf: the frames that it is in, with the reader for each stretch. Others are static.
    stretches: dict[str, list[tuple[range, LeafReader]]] = field(default_factory=dict)
    endings: dict[int, Ending] = field(default_factory=dict)  # by scene, if it may be unfinished
    parts: dict[str, LeafReader] = field(default_factory=dict)  # these three by leaf
    paths: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, dict[str, Any]] = field(default_factory=dict)
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)  # the rest, by name
    scene_annotations: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    parameters: dict[str, list[Any]] = field(default_factory=dict)  # a property for each scene
    obstacles: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _cuts: dict[str, ArraySlice] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.properties = dict(self.tree.attrs[""])
        self.attributes = {leaf_name(p): attrs for p, attrs in self.tree.attrs.items() if p}
        self.notes += self.tree.notes
        if set(str(self.properties.get("coordinates")).split()) <= self.tree.arrays.keys():
            del self.properties["coordinates"]  # It is xarray's list of them.

    def take(self, path: str, array: Array) -> None:
        """Keep the attributes of an array that is no leaf."""
        attrs = dict(array.attrs)
        for key in listed(parsed(attrs.pop(JSON_KEYS, None))):
            if isinstance(key, str) and key in self.properties:
                value = self.properties[key]
                self.properties[key] = bool(value) if value in (0, 1) else parsed(value)
        self.attributes[leaf_name(path)] = attrs

    def add(self, path: str, part: LeafReader) -> str:
        """Take a leaf, and return its name."""
        name = leaf_name(path)
        if name in self.parts:
            raise InputError(f"{path!r} and {self.paths[name]!r} would both be named {name!r}.")
        self.parts[name], self.paths[name] = part, path
        if isinstance(part, ArraySlice):
            self._describe(name, part)
        return name

    def hold_one_frame(self, static: Collection[str]) -> None:
        """The leaves have no time axis, and all but those named make a frame."""
        for name, part in self.parts.items():
            if not covers(static, name):
                self.stretches[name] = [(range(1), part)]

    def drop_time_attributes(self) -> None:
        """In simlog's own exports, the attributes of the times only repeat `time_units`."""
        for key in ("units", "calendar", ORIGINAL + "units") if self.time_units else ():
            self.attributes.get("time", {}).pop(key, None)

    def _by_leaf(self) -> list[dict[str, Any]]:
        return [self.parts, self.stretches, self._cuts, self.annotations, self.attributes]

    def remove(self, name: str) -> None:
        for named in self._by_leaf():
            named.pop(name, None)

    def rename(self, name: str, to: str) -> None:
        """Rename a leaf that lies in no group."""
        for named in self._by_leaf():
            if name in named:
                named[to] = named.pop(name)
        del self.paths[name]
        self.paths[to] = to

    def _describe(self, name: str, cut: ArraySlice) -> None:
        array, dims = cut.array, cut.dims
        self._cuts[name] = cut
        attrs = self.attributes[name] = dict(array.attrs)
        # Times and frame numbers are not coordinates of a leaf.
        if re.fullmatch(r"((time|frame)(_\S+)? ?)+", str(attrs.get("coordinates"))):
            del attrs["coordinates"]
        elif isinstance(attrs.get("coordinates"), str):
            attrs["coordinates"] = re.sub(r" frame(_\S+)?$", "", attrs["coordinates"])
        found = take_annotation(name, attrs)
        if "components" in found and len(found["components"]) not in cut.form.shape:
            del found["components"]
            attrs["components"] = array.attrs["components"]
        is_named = dims and all(dims) and len(set(dims)) == len(dims)
        is_guessed = listed(parsed(attrs.pop(GUESSED, None))) == dims
        if is_named and not is_guessed and not all(map(is_placeholder, map(str, dims))):
            found = {"dims": dims} | found
        if "dims" in found and not _are_renamed(found["dims"], dims):
            found = found | {"dims": dims}  # It was cut or transposed after it was exported.
        if array.nan_is_missing:
            found["fill_value"] = "nan"
        self.annotations[name] = found
        if cut.scene is not None and not (cut.moves or cut.kept) and array.dtype.kind in "biufUST":
            self.parameters[name] = plain(array.whole())

    def _coordinate(self, name: str, axis: int, by_origin: dict[str, str]) -> str | None:
        """The leaf that gives the positions along an axis of another."""
        array, folders = self._cuts[name].array, self.paths[name].split("/")[:-1]
        dim = self.annotations[name]["dims"][axis]
        scales = array.scales[array.dims.index(dim)] if array.scales and dim in array.dims else ()
        near = (".".join([*folders[:n], str(dim)]) for n in range(len(folders), -1, -1))
        for other in (*map(by_origin.get, scales), *near, f"{dim}-coordinate"):
            if dim and other != name and (found := self._cuts.get(other or "")):
                is_along = found.dims in ([dim], [None]) and not found.moves
                if is_along and found.form.shape == (self.parts[name].form.shape[axis],):
                    return other
        return None

    def _located(self) -> list[dict[str, dict[str, Any]]]:
        """The annotations with bounds and components added: one set, or one for each scene."""
        by_origin = {cut.array.path: name for name, cut in self._cuts.items()}
        links = [
            (name, str(dim), other)
            for name in self._cuts
            for axis, dim in enumerate(self.annotations[name].get("dims", ()))
            if (other := self._coordinate(name, axis, by_origin))
        ]
        rows = {other: self._rows(self._cuts[other]) for other in {link[2] for link in links}}
        extents = {other: list(map(extent, values)) for other, values in rows.items()}
        differing = [one for one in extents.values() if len(set(one)) > 1]
        count = max([1, *map(len, differing), *map(len, self.scene_annotations.values())])
        located = []
        for scene in range(count):
            found: dict[str, dict[str, Any]] = {name: {} for name in self.annotations}
            for name, each in self.scene_annotations.items():
                found[name] |= each[scene]
            for name, dim, other in links:
                labels = rows[other][0]
                if bounds := extents[other][scene % len(extents[other])]:
                    if self.annotations[name].get("centering") == "node":
                        ends = rows[other][scene % len(rows[other])][[0, -1]]
                        bounds = tuple(ends.tolist())
                    found[name].setdefault("bounds", {})[dim] = list(bounds)
                elif labels.dtype.kind in "UST" and names_components(dim):
                    names = plain(labels)
                    if len({*names} - {""}) == len(names):
                        found[name].setdefault("components", names)
            merged = {name: {**own, **found[name], **own} for name, own in self.annotations.items()}
            located.append({name: one for name, one in merged.items() if one})
        return located

    def _link_coordinates(self, name: str) -> None:
        """Annotate the coordinates that CF's attributes mark as x, y or z, whatever their names."""
        said, folder = self.annotations[name], name.removesuffix(name.rpartition(".")[2])
        dims = said.get("dims", ())
        named = str(self.attributes[name].get("coordinates", "")).split()
        found: dict[str, str] = {}
        for word in (*named, *dims):
            other = folder + word if folder + word in self._cuts else word
            if (cut := self._cuts.get(other)) is None or cut.form.dtype.kind not in "fiu":
                continue
            direction = direction_of(cut.array.attrs)
            if not direction or not cut.kept or not {*cut.dims} <= {*dims}:
                continue
            if len(cut.kept) > 1:
                fits = direction != "z"
            else:  # Stations have a longitude and a latitude along one axis.
                fits = direction not in map(direction_named, dims) and (
                    word in dims or direction == "z"
                )
            if fits:
                found.setdefault(direction, other)
        if found and name not in found.values():
            said.setdefault("coordinates", found)

    def _drop_loose_links(self) -> None:
        """Drop links to masks and coordinates that a cut-down export no longer has."""

        def serves(other: str, name: str) -> bool:
            own = set(self._cuts[other].dims) if other in self._cuts else set()
            return len(own) == 1 or (bool(own) and own <= set(self._cuts[name].dims))

        for name, said in self.annotations.items():
            if "valid" in said and not serves(said["valid"], name):
                del said["valid"]
            links = said.pop("coordinates", {})
            if kept := {key: other for key, other in links.items() if serves(other, name)}:
                said["coordinates"] = kept

    def _rows(self, cut: ArraySlice) -> NDArray[Any]:
        values = cut.array.whole()
        return values[None] if cut.scene is None else np.moveaxis(values, cut.scene, 0)

    def _spans(self, ending: Ending, place: str) -> list[FrameSpan]:
        stretches, every = [], range(len(self.numbers))
        for name, part in self.parts.items():
            end = ending.ends.get(name, ending.doubts.get(name, ending.length))
            own = self.stretches.get(name, [(every, part)] if part.moves else [])
            for frames, reader in own:
                stretches.append((range(frames.start, min(frames.stop, end)), {name: reader}))
                if name in ending.doubts:
                    refused: LeafReader = Refused(
                        reader,
                        f"{name!r} of {place} was never written from its frame {end} on, and the "
                        "file does not tell whether its writer was stopped or skipped zeros. Read "
                        "only the frames before, or pass decode=False to read these as zeros.",
                    )
                    stretches.append((range(max(frames.start, end), frames.stop), {name: refused}))
        return spans_of(ending.length, stretches)

    def trajectories(self, format: str, *, label: str = "") -> list[ForeignSource]:
        """A source for each scene. `label` names the group that they come from, if any."""
        for name in self._cuts:
            self._link_coordinates(name)
        self._drop_loose_links()
        located, file = self._located(), self.tree.file
        properties = with_attributes(self.properties, self.attributes)
        static = {
            name: part
            for name, part in self.parts.items()
            if not part.moves and name not in self.stretches
        }
        whole = Ending(len(self.numbers), len(self.numbers), {}, {})
        shared = self._spans(whole, file.path)
        every = range(1 if self.scenes is None else self.scenes)
        begun = [index for index in every if self.endings.get(index, whole).length]
        found = []
        for index in begun or every:
            own = "/".join(filter(None, [label, "" if self.scenes is None else str(index)]))
            path = f"{file.path}#{own.replace('/', '.')}" if own else file.path
            parameters = {key: all_[index % len(all_)] for key, all_ in self.parameters.items()}
            numbers, spans = self.numbers, shared
            times = None if self.times is None else self.times[index % len(self.times)]
            if ending := self.endings.get(index):
                numbers, spans = numbers[: ending.length], self._spans(ending, path)
                if times is not None:
                    times = times[: ending.length].copy()
                    times[ending.timed :] = np.nan
            found.append(
                ForeignSource(
                    path,
                    format,
                    [file],
                    numbers,
                    times,
                    spans,
                    static,
                    self.paths,
                    properties | parameters if parameters else properties,
                    located[index % len(located)],
                    self.obstacles,
                    self.notes,
                    index,
                    own,
                    self.time_units,
                    tuple(ending.ends) if ending else (),
                )
            )
        return found


def _are_renamed(original: Sequence[str], dims: Sequence[str | None]) -> bool:
    """Whether `dims` are the original names, to which an export may have added a suffix."""
    pairs = zip(original, dims, strict=False)
    return len(original) == len(dims) and all(str(dim).startswith(name) for name, dim in pairs)
