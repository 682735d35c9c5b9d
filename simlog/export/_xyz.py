"""Converting to extended XYZ: for each frame a line of `key=value`, and a line for each particle.

ASE's writer is not used, since it rounds to eight decimals.
"""

import collections
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from simlog._model import STATIC, XYZ, Survey, sides_of
from simlog.errors import InputError, listed
from simlog.export._attributes import all_properties
from simlog.export._columns import TEXT, Column, Columns
from simlog.export._fields import Field
from simlog.export._geometry import Particles, locate, positions_needed
from simlog.export._target import Advance, FileTarget, Plan
from simlog.scene import source_of

_ELEMENTS = """
    X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br
    Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er
    Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md
    No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
"""
_SYMBOLS = np.array(_ELEMENTS.split(), TEXT)  # by atomic number. X stands for no element.
# The names of the leaves that the format has a place of its own for.
_SPECIES = ("species", "symbols", "symbol", "elements", "element")
_NUMBERS = ("numbers", "atomic_numbers", "Z")
_BOXES = ("cell", "box", "box.edges", "lattice", "Lattice")
# What ASE or this writer would take for something else.
_RESERVED = {"species", "symbols", "pos", "positions", "Z", "numbers", "move_mask", "Properties"}
_RESERVED |= {"Lattice", "Origin", "pbc", "stress", "virial", "uid", "frame", "time", "simlog"}
_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
_MOST_IN_A_KEY = 64
_ROWS_AT_ONCE = 1 << 14
_PLAIN_TEXT = re.compile(r"(?!(?i:t|f|true|false|nan|inf|infinity)$)[A-Za-z]\w*", re.ASCII)

Arrays = Mapping[str, NDArray[Any]]


@dataclass
class _Item:
    """A leaf as a column, or as a key of the frame's line."""

    column: Column
    word: str
    # For each number on the line, which of the row's or the value's it is. -1 gives 0.
    order: NDArray[np.intp]
    axis: int | None = None  # that counts the particles, in a column

    def numbers(self, array: NDArray[Any]) -> NDArray[Any]:
        """A row for each particle, or one row."""
        rows = np.asarray(array)[None] if self.axis is None else np.moveaxis(array, self.axis, 0)
        rows = np.asarray(rows).reshape(len(rows), math.prod(self.shape))
        return np.where(self.order < 0, np.zeros((), rows.dtype), rows[:, self.order])

    @property
    def shape(self) -> list[int]:
        return [length for n, length in enumerate(self.column.shape) if n != self.axis]

    def legend(self) -> dict[str, Any]:
        """What a reader needs to make the leaf again."""
        dtype, order = self.column.dtype, self.order.tolist()
        found = {"name": self.column.name, "key" if self.axis is None else "column": self.word}
        found |= {"dtype": "str" if dtype == TEXT else dtype.name}
        entries = [order.index(n) for n in range(math.prod(self.shape))]
        return (
            found
            | {"shape": self.shape}
            | ({} if entries == [*range(len(order))] else {"entries": entries})
            | ({"axis": self.axis} if self.axis else {})
        )


@dataclass
class _Layout:
    found: Columns  # over the frames that have the particles
    positions: Field
    items: list[_Item]


class XyzTarget(FileTarget):
    title = "Extended XYZ"
    signature = b' simlog="_JSON '

    def needs(self, survey: Survey, names: Collection[str]) -> Iterable[str]:
        for leaf in positions_needed(survey, names, self.options.positions):
            yield leaf
            yield from (_beside(leaf, word) for word in (*_SPECIES, *_NUMBERS, *_BOXES, "pbc"))

    def examine(self, plan: Plan) -> None:
        found = self._columns(plan)
        geometry = locate(found)
        if not geometry.particles:
            raise InputError(
                f"Extended XYZ holds particles, and {plan.source.path} has no leaf with their "
                "positions. Name it with positions (--positions), or convert to .nc."
            )
        particles = max(geometry.particles, key=lambda one: one.positions.description.size)
        plan.notes += particles.guesses
        plan.obstacles |= geometry.obstacles
        found = _in_frames_of(particles, found, plan)
        items = _items(found, particles, plan.obstacles)
        found.drop(plan.obstacles)
        plan.details = _Layout(found, particles.positions, items)

    def arrange(self, plans: Sequence[Plan]) -> None:
        if len(plans) > 1:
            raise InputError(
                f"An XYZ file holds one run, and the source has {len(plans)}. Convert each by "
                f"itself, such as {plans[0].source.path}."
            )

    def write(self, plans: Sequence[Plan], file: BinaryIO, advance: Advance) -> None:
        layout: _Layout = plans[0].details
        properties = all_properties(layout.found)
        taken = _RESERVED | {item.word for item in layout.items}
        shown = {
            key: _value(value if isinstance(value, str) else np.array([value]))
            for key, value in properties.items()
            if isinstance(value, str | int | float) and key not in taken and key == _word(key)
        }
        first = {"simlog": _json(_legend(layout, properties))}
        for frame, time, arrays in layout.found.each_frame():
            columns = _columns(layout, arrays)
            header = (f"{word}:{_letter(rows)}:{rows.shape[1]}" for word, rows in columns.items())
            keys = {"Properties": ":".join(header)} | _box(layout, frame) | _keys(layout, arrays)
            keys |= {"frame": str(frame)} if frame != STATIC else {}
            keys |= {} if math.isnan(time) else {"time": repr(time)}
            line = " ".join(f"{key}={value}" for key, value in (keys | shown | first).items())
            file.write(f"{len(columns['pos'])}\n{line}\n".encode())
            file.writelines(_lines(list(columns.values())))
            first = {}
            advance(1)


def _beside(leaf: str, word: str) -> str:
    return leaf.removesuffix(leaf.rpartition(".")[2]) + word


def _word(text: str) -> str:
    return re.sub(r"\W|^(?=\d)|^$", "_", text, flags=re.ASCII)


def _in_frames_of(particles: Particles, found: Columns, plan: Plan) -> Columns:
    """A frame without particles has no place in the file."""
    column = particles.positions.column
    if column.present is None:
        return found
    thinned = []
    for name, other in found.columns.items():
        if not (other.presence & column.present).any():
            plan.obstacles.setdefault(name, f"no frame has both it and {column.name!r}")
        elif not other.static and (other.presence & ~column.present).any():
            thinned.append(name)
    if thinned := [name for name in thinned if name not in plan.obstacles]:
        plan.notes.append(
            f"Extended XYZ has only the frames of {column.name!r}, so these are taken only in "
            f"those: {listed(thinned)}."
        )
    return found.at(np.flatnonzero(column.present), found.columns)


def _items(found: Columns, particles: Particles, obstacles: dict[str, str]) -> list[_Item]:
    """The columns and then the keys. What can be neither goes to `obstacles`."""
    positions = particles.positions
    special = list(_box_items(found, positions))
    for item in special:
        obstacles.pop(item.column.name, None)
    placed = {item.column.name for item in special}
    items = _column_items(found, positions, "pos")
    others: list[Field | Column] = []
    for one in particles.fields:
        if placed & {*one.leaves} or obstacles.keys() & {*one.leaves}:
            continue
        last, word = one.name.rpartition(".")[2], None
        if one.column.dtype == TEXT:
            texts = _texts_in(found, one.column)
            if not all(text.split() == [text] for text in texts):
                obstacles[one.name] = "a column cannot hold text that is empty or has spaces"
                continue
            word = "species" if last in _SPECIES and texts <= {*_SYMBOLS.tolist()} else None
        elif last in _NUMBERS and one.column.dtype.kind in "iu" and not one.value_axes:
            word = "Z"
        if word and all(item.word != word for item in items):
            items += _column_items(found, one, word)
        else:
            others.append(one)
    placed |= {name for one in (positions, *particles.fields) for name in one.leaves}
    for name, column in found.columns.items():
        if name not in placed and name not in obstacles:
            if why := _obstacle_to_key(column):
                obstacles[name] = why
            else:
                others.append(column)
    for other, word in zip(others, _words([one.name for one in others]), strict=True):
        if isinstance(other, Field):
            items += _column_items(found, other, word)
        else:
            items.append(_Item(other, word, np.arange(math.prod(other.shape))))
    return items + special


def _texts_in(found: Columns, column: Column) -> set[str]:
    if column.static:
        return {*found.read_static(column).ravel().tolist()}
    each = (one for _, arrays in found.blocks([column]) for one in arrays.values())
    return {text for array in each for text in array.ravel().tolist()}


def _obstacle_to_key(column: Column) -> str | None:
    leaf = column.description
    is_list = leaf.guessed and len(leaf.axes) == 1 and not leaf.mesh
    if leaf.size > _MOST_IN_A_KEY and not is_list:
        return "it has no row for each particle, and is too large for a frame's line"
    return None if column.shapes is None else "it has no row for each particle, and changes shape"


def _words(names: Sequence[str]) -> Iterator[str]:
    """The last part of each name, as "forces" of "atoms.results.forces", if that is clear."""
    lasts = [_word(name.rpartition(".")[2]) for name in names]
    counts, taken = collections.Counter(lasts), set(_RESERVED)
    for name, last in zip(names, lasts, strict=True):
        word = last if counts[last] == 1 and not name.rpartition(".")[2].isdigit() else _word(name)
        # ASE calls the entries of the column v, v0, v1 and v2.
        while word in taken or (word[-1].isdigit() and word.rstrip("0123456789") in counts):
            word += "_"
        taken.add(word)
        yield word


def _column_items(found: Columns, one: Field, word: str) -> list[_Item]:
    """A vector has the entries x, y and z. Those that it lacks are 0."""
    axis, axes = one.place_axes[0].index, one.value_axes
    directions = one.directions(axes[0]) if len(axes) == 1 else ()
    size = math.prod(other.length for other in axes)
    if not directions and word != "pos":
        return [_Item(found.columns[one.name], word, np.arange(size), axis)]
    directions = directions or XYZ[:size]
    order = np.array([directions.index(name) if name in directions else -1 for name in XYZ])
    if len(one.leaves) == 1:
        return [_Item(found.columns[one.name], word, order, axis)]
    each = (np.where(order == n, 0, -1) for n in range(len(one.leaves)))
    return [
        _Item(found.columns[name], word, own, axis)
        for name, own in zip(one.leaves, each, strict=True)
    ]


def _box_items(found: Columns, positions: Field) -> Iterator[_Item]:
    """The leaves beside the positions that give the box, its periodic sides, and the stress."""
    count = math.prod(axis.length for axis in positions.value_axes)

    def is_whole(column: Column) -> bool:
        is_by_particle = column.description.rows and not column.description.guessed
        return column.shapes is None and not (column.obstacle or is_by_particle)

    def first(words: Sequence[str], kinds: str, *shapes: tuple[int, ...]) -> Column | None:
        names = (name for word in words for name in (_beside(positions.name, word), word))
        columns = (found.columns[name] for name in names if name in found.columns)
        fitting = (one for one in columns if one.shape in shapes and one.dtype.kind in kinds)
        return next((one for one in fitting if is_whole(one)), None)

    if box := first(_BOXES, "f", (3, 3), (count, count), (3,), (count,), ()):
        order, side = np.full((3, 3), -1), box.shape[0] if box.shape else count
        if len(box.shape) == 2:
            order[:side, :side] = np.arange(side**2).reshape(side, side)
        else:  # The lengths of its edges.
            order[range(side), range(side)] = range(side) if box.shape else 0
        yield _Item(box, "Lattice", order.ravel())
    if pbc := first(["pbc"], "b", (3,), (count,), ()):
        own = [*range(pbc.shape[0])] if pbc.shape else [0] * count
        yield _Item(pbc, "pbc", np.array([*own, -1, -1][:3]))
    for word in ("stress", "virial"):
        tensor = first([f"results.{word}", f"info.{word}", word], "f", (3, 3), (6,))
        if tensor:
            order = _VOIGT if tensor.shape == (6,) else np.arange(9).reshape(3, 3).T
            yield _Item(tensor, word, order.ravel())


def _legend(layout: _Layout, properties: Mapping[str, Any]) -> dict[str, Any]:
    """All that simlog needs to read the run back."""
    found, said = layout.found, layout.found.run.annotations
    annotations = {}
    for name, column in found.columns.items():
        missing = {"fill_value": "nan"} if column.can_miss else {}
        if own := said.get(found.whole_name(name), {}) | said.get(name, {}) | missing:
            annotations[name] = own
    units = source_of(found.run).time_units()
    return {
        "leaves": [item.legend() for item in layout.items],
        "static": [name for name, column in found.columns.items() if column.static],
        "annotations": annotations,
        "properties": properties,
        "time_units": units and units.text,
        "calendar": units.calendar if units and units.has_dates else None,
    }


def _columns(layout: _Layout, arrays: Arrays) -> dict[str, NDArray[Any]]:
    """Readers expect the species first, and then the positions."""
    columns: dict[str, NDArray[Any]] = {}
    for item in layout.items:
        if item.axis is not None and item.column.name in arrays:
            rows = item.numbers(arrays[item.column.name])
            columns[item.word] = np.where(item.order < 0, columns.get(item.word, rows), rows)
    columns["pos"] = columns["pos"].astype(np.float64)
    numbers = columns.get("Z", np.zeros((len(columns["pos"]), 1), int))
    return {
        "species": _SYMBOLS[np.where((numbers > 0) & (numbers < len(_SYMBOLS)), numbers, 0)]
    } | columns


def _keys(layout: _Layout, arrays: Arrays) -> dict[str, str]:
    items = (one for one in layout.items if one.axis is None and one.column.name in arrays)
    return {item.word: _value(item.numbers(arrays[item.column.name])[0]) for item in items}


def _box(layout: _Layout, frame: int) -> dict[str, str]:
    """From the positions' bounds and boundary, or from a leaf as it was last written."""
    survey, column = layout.found.survey, layout.positions.column
    leaf = survey.describe(column.name, frame) if column.moves else column.description
    keys = {}
    if leaf.box:
        lower, upper = np.transpose([leaf.box.get(name, (0.0, 0.0)) for name in XYZ])
        keys = {"Lattice": _value(np.diag(upper - lower).ravel()), "Origin": _value(lower)}
    axes = layout.positions.value_axes
    directions = (layout.positions.directions(axes[0]) if axes else ()) or XYZ[:1]
    boundary = json.loads(leaf.boundary or "null")
    periodic = {
        name
        for name in directions
        if sides_of(boundary, name, directions, directions) == ("periodic", "periodic")
    }
    keys["pbc"] = _value(np.array([name in periodic for name in XYZ]))
    for item in layout.items:
        if item.word in ("Lattice", "pbc") and item.column.present is not None:
            keys[item.word] = _value(item.numbers(survey.last_written(item.column.name, frame))[0])
    return keys


def _letter(rows: NDArray[Any]) -> str:
    """ASE's integers have 32 bits, so larger ones pass for floats, or beyond those for text."""
    if rows.dtype.kind not in "iu":
        return {"b": "L", "f": "R", "T": "S"}[rows.dtype.kind]
    reach = max(-int(rows.min(initial=0)), int(rows.max(initial=0)))
    return "I" if reach < 2**31 else "R" if reach <= 2**53 else "S"


def _texts(values: NDArray[Any]) -> Iterable[str]:
    """Each float has all the digits that a reader of doubles needs to get the same number."""
    return map(str, (np.where(values, "T", "F") if values.dtype == bool else values).tolist())


def _lines(columns: Sequence[NDArray[Any]]) -> Iterator[bytes]:
    for start in range(0, len(columns[0]), _ROWS_AT_ONCE):
        some = [_texts(one) for rows in columns for one in rows[start : start + _ROWS_AT_ONCE].T]
        yield "".join(f"{' '.join(row)}\n" for row in zip(*some, strict=True)).encode()


def _value(values: NDArray[Any] | str) -> str:
    if isinstance(values, str):
        return values if _PLAIN_TEXT.fullmatch(values) else _json(values)
    if values.dtype.kind in "TO" or not values.size:
        return _value(str(values[0])) if values.size == 1 else _json(values.tolist())
    text = " ".join(_texts(values))
    return text if values.size == 1 else f'"{text}"'


def _json(value: Any) -> str:
    """ASE's way to hold any value."""
    text = json.dumps(value, separators=(",", ":")).replace("\\", "\\\\").replace('"', '\\"')
    return f'"_JSON {text}"'
