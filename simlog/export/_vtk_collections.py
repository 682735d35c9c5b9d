"""Which `.pvd` files a run becomes, and which of its frames each of them lists."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from simlog.export._columns import TEXT, Column, Columns
from simlog.export._geometry import Geometry, Grid, MeshWithFields, Particles

_MOST_IN_A_ROW = 64
_Item = TypeVar("_Item")

# None stands for the values of the whole frame alone.
Subject = Grid | MeshWithFields | Particles | None


class VtkCollection(NamedTuple):
    subject: Subject
    shown: NDArray[np.bool]  # by frame, whether it has a file


def collections_of(
    found: Columns, geometry: Geometry
) -> tuple[dict[str, VtkCollection], dict[str, Columns]]:
    """The collections, and the tables of the values that their frames would miss, by name."""
    series = found.series()
    numbers = {name: n for n, one in enumerate(series) for name in one.columns}
    collections: dict[str, VtkCollection] = {}
    for kind, subjects in (
        ("grid", geometry.grids),
        ("mesh", geometry.meshes),
        ("particles", geometry.particles),
    ):
        some = [part for one in subjects for part in _by_series(found, one, numbers)]
        collections |= _numbered(kind, some)
    covered = _in_any(found, [one.shown for one in collections.values()])
    values = [one.column for one in geometry.values if not one.column.static]
    missed = {one.name: one for one in values if (one.presence & ~covered).any()}
    tables = [table for one in series if (table := _table(one, missed)).columns]
    tabled = {name for one in tables for name in one.columns}
    rest = [one.presence for name, one in missed.items() if name not in tabled]
    if rest or not collections:  # Field data needs a file to be in.
        collections["values"] = VtkCollection(None, _in_any(found, rest))
    covered |= _in_any(found, rest)
    covered[:1] |= not covered.any()
    for name, one in collections.items():
        if not one.shown.any():  # What never changes is shown with the others, or else once.
            collections[name] = one._replace(shown=covered)
    return collections, _numbered("table", tables)


def _numbered(kind: str, items: Sequence[_Item]) -> dict[str, _Item]:
    return {f"{kind}_{n}" if n > 1 else kind: one for n, one in enumerate(items, 1)}


def _in_any(found: Columns, each: Iterable[NDArray[np.bool] | np.bool]) -> NDArray[np.bool]:
    return functools.reduce(np.logical_or, each, np.zeros(len(found.frames), bool))


def _table(series: Columns, names: Collection[str]) -> Columns:
    """Those of the leaves that make a short row in each frame. Text has one entry in a row."""
    fitting = [
        name
        for name, one in series.columns.items()
        if name in names and one.is_steady
        if 0 < one.description.size <= (1 if one.dtype == TEXT else _MOST_IN_A_ROW)
    ]
    return series.at(np.arange(len(series.frames)), fitting)


def _by_series(
    found: Columns, subject: Grid | MeshWithFields | Particles, numbers: Mapping[str, int]
) -> Iterator[VtkCollection]:
    """A collection for each series of its fields, so that all steps of one have the same arrays.

    `numbers` tells each leaf's series. Static fields are in every collection.
    """
    groups: dict[int, list[Column]] = {}
    for one in subject.fields:
        if not one.column.static:
            groups.setdefault(numbers[one.column.name], []).append(one.column)
    places = subject.positions.columns if isinstance(subject, Particles) else ()
    places = (subject.points, subject.cells) if isinstance(subject, MeshWithFields) else places
    # Points that are written where no field is have a collection too.
    covered = _in_any(found, [one.presence for columns in groups.values() for one in columns])
    points = next((column for column in places if not column.static), None)
    if points and (points.presence & ~covered).any():
        groups = {numbers[points.name]: [points]} | groups
    for number, columns in groups.items():
        own = [one for one in subject.fields if numbers.get(one.column.name, number) == number]
        shown = _in_any(found, [one.presence for one in columns])
        yield VtkCollection(dataclasses.replace(subject, fields=own), shown)
    if not groups:
        yield VtkCollection(subject, _in_any(found, []))
