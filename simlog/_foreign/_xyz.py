"""Extended XYZ: for each frame a count, a line of keys and values, and a line for each particle.

ASE parses the line of keys. In simlog's own export, the key `simlog` says what the leaves were.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._leaf_readers import ArraySlice, LeafReader, constant
from simlog._foreign._source import ForeignSource, FrameSpan
from simlog._foreign.containers import TEXT, Array, SingleFile, leaf_paths, plain, reading
from simlog._model import XYZ, Picks, TimeUnits, checked_annotation, take
from simlog._storage import Storage
from simlog.errors import import_extra

_TYPES = {"R": "float64", "I": "int64", "L": "bool", "S": "str"}
_NAMES = {"pos": "positions"}  # as in ASE
_PLAIN = "species:S:1:pos:R:3"


class _Block(NamedTuple):
    rows: int
    start: int  # of the rows, in bytes
    size: int
    keys: dict[str, Any]
    columns: dict[str, tuple[str, range]]  # the type of each, and its places on a line


class _Column(NamedTuple):
    start: int
    size: int
    places: list[int]
    row_shape: tuple[int, ...]
    axis: int  # of the particles

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        lines = _lines(array.file, self.start, self.size)
        words = np.array([[line[n] for n in self.places] for line in lines], TEXT)
        if out.dtype.kind == "b":
            words = np.isin(words.astype("U1"), ["T", "t", "1"])
        values = words.astype(out.dtype if out.dtype.kind in "biuT" else float)
        out[...] = take(np.moveaxis(values.reshape(-1, *self.row_shape), 0, self.axis), picks)


@functools.lru_cache(maxsize=2)
def _lines(file: SingleFile, start: int, size: int) -> list[list[str]]:
    with file.stream() as stream:
        stream.seek(start)
        return [line.split() for line in stream.read(size).decode().splitlines()]


def _blocks(file: SingleFile, notes: list[str]) -> Iterator[_Block]:
    parse = import_extra("ase.io.extxyz", "xyz").key_val_str_to_dict
    with file.stream() as stream:
        for first in filter(None, map(bytes.strip, stream)):
            if not first.isdigit():
                raise ValueError(f"a frame starts with {first[:40]!r}, and not with a count")
            comment, start = stream.readline().decode(), stream.tell()
            sizes = list(map(len, itertools.islice(stream, int(first))))
            if len(sizes) < int(first) or not comment:
                notes.append(f"The last frame of {file.path} is not complete, and is left out.")
                return
            keys = parse(comment) if "=" in comment else {}
            words, columns, place = str(keys.pop("Properties", _PLAIN)).split(":"), {}, 0
            for name, kind, width in zip(words[::3], words[1::3], words[2::3], strict=True):
                columns[name] = _TYPES[kind], range(place, place := place + int(width))
            yield _Block(len(sizes), start, sum(sizes), keys, columns)


def _leaves_in(block: _Block) -> Iterator[dict[str, Any]]:
    """The leaves of a frame, in the form in which simlog's own export lists them."""
    for column, (dtype, places) in block.columns.items():
        shape = [len(places)] if len(places) > 1 else []
        yield {"name": _NAMES.get(column, column), "column": column, "dtype": dtype, "shape": shape}
    for key, value in block.keys.items():
        is_number = np.asarray(value).dtype.kind in "iuf" and key not in block.columns
        if is_number and key.lower() not in ("time", "frame", ""):
            dtype = "float64" if key == "Lattice" else np.asarray(value).dtype.name
            yield {"name": key, "key": key, "dtype": dtype, "shape": np.shape(value)}


def _part(file: SingleFile, block: _Block, leaf: dict[str, Any]) -> LeafReader | None:
    dtype: Any = TEXT if leaf["dtype"] == "str" else np.dtype(leaf["dtype"])
    shape, entries = tuple(leaf["shape"]), leaf.get("entries")
    if leaf.get("key") in block.keys:
        values = np.ravel(block.keys[leaf["key"]], order="F")  # ASE's matrices are in that order.
        return constant(
            file, (values if entries is None else values[entries]).astype(dtype).reshape(shape)
        )
    if leaf.get("column") not in block.columns:
        return None
    places, axis = list(block.columns[leaf["column"]][1]), leaf.get("axis", 0)
    places = places if entries is None else [places[n] for n in entries]
    column = _Column(block.start, block.size, places, shape, axis)
    shape = (*shape[:axis], block.rows, *shape[axis:])
    return ArraySlice(
        Array(file, leaf["name"], shape, dtype, (None,) * len(shape), {}, view=column)
    )


def _described(blocks: list[_Block]) -> dict[str, Any]:
    """What an export would say of another program's file."""
    keys = blocks[0].keys
    same = [key for key in keys if len({repr(plain(one.keys.get(key))) for one in blocks}) == 1]
    annotations: dict[str, dict[str, Any]] = {}
    for block in {repr(one.columns): one for one in blocks}.values():
        for column, (_, places) in block.columns.items():
            more = {1: [], 3: ["vector"]}.get(len(places), ["channel"])
            annotations[_NAMES.get(column, column)] = {"dims": ["particle", *more]}
    if "Lattice" in keys and (said := annotations.get("positions")):
        edges, low = np.diag(keys["Lattice"]), np.broadcast_to(keys.get("Origin", 0.0), 3)
        is_box = (keys["Lattice"] == np.diag(edges)).all() and (edges > 0).all()
        if is_box and {"Lattice", "Origin"} & keys.keys() <= {*same}:
            said["bounds"] = dict(zip(XYZ, np.stack([low, low + edges], 1).tolist(), strict=True))
        periodic = itertools.compress(XYZ, np.broadcast_to(keys.get("pbc", True), 3))
        if sides := dict.fromkeys(periodic, "periodic"):
            said["boundary"] = "periodic" if len(sides) == 3 else sides
    properties = {key: plain(keys[key]) for key in same if key != "Lattice"}
    return {"properties": properties, "annotations": annotations}


def _number(block: _Block, *keys: str) -> Any:
    values = (block.keys.get(key) for key in keys)
    return next((one for one in values if isinstance(one, np.number)), np.nan)


def read(storage: Storage) -> ForeignSource:
    file, notes = SingleFile(storage), list[str]()
    blocks = list(_blocks(file, notes))
    with reading(file.path):
        if not blocks:
            raise EOFError("it has no complete frame")
        own = blocks[0].keys.get("simlog")
        said = own if isinstance(own, dict) else _described(blocks)
        spans, static = [], dict[str, LeafReader]()
        for block in blocks:
            leaves = said["leaves"] if "leaves" in said else _leaves_in(block)
            parts = {one["name"]: part for one in leaves if (part := _part(file, block, one))}
            static = {
                name: parts.pop(name) for name in said.get("static", ()) if name in parts
            } | static
            spans.append(FrameSpan(1, parts))
        annotations = {
            name: checked_annotation(name, one) for name, one in said["annotations"].items()
        }
    numbers = [_number(block, "frame") for block in blocks]
    if (
        not all(isinstance(one, np.integer) for one in numbers)
        or min(np.diff(numbers, prepend=-1)) < 1
    ):
        numbers = list(range(len(blocks)))
    times = np.array([_number(block, "time", "Time") for block in blocks], np.float64)
    units = said.get("time_units")
    names = {*static, *(name for span in spans for name in span.parts)}
    return ForeignSource(
        file.path,
        "arrays",
        [file],
        list(map(int, numbers)),
        times,
        spans,
        static,
        leaf_paths(names),
        said["properties"],
        annotations,
        notes=notes,
        clock_units=TimeUnits(units, said.get("calendar") or "standard") if units else None,
    )
