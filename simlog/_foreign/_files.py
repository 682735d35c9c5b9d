"""A file for each step, or Gadget's several, as one trajectory."""

import collections
import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from simlog._foreign import _groups
from simlog._foreign._cutting import ReadOptions
from simlog._foreign._joining import joined, times_in
from simlog._foreign._source import ForeignSource
from simlog._foreign.containers import Tree, concatenated, listed
from simlog.errors import InputError

_DIGITS = re.compile(r"\d+", re.ASCII)
_PART = re.compile(r"(.*)\.(\d+)(\.h(?:df)?5)", re.ASCII)
_MOST_DIGITS = 7  # A longer number is likelier a date than a step's.


def runs_of_files(
    sources: Sequence[ForeignSource], static: Collection[str], *, is_asked: bool
) -> dict[ForeignSource, ForeignSource]:
    """For each source that is a part of a longer run, that run."""
    families: dict[str, list[ForeignSource]] = collections.defaultdict(list)
    for one in sources:
        if is_asked:
            families[one.label].append(one)
        elif _is_one_moment(one):
            families[_family(one)].append(one)
    found: dict[ForeignSource, ForeignSource] = {}
    for family in families.values():
        family = list({one.path: one for one in family}.values())
        # Files whose calendars, units or axes do not go together are no run, unless that is asked.
        with contextlib.suppress(*() if is_asked else (InputError,)):
            for pieces in [_in_order(family)] if is_asked else _split(_by_number(family)):
                if len(pieces) > 1:
                    found |= dict.fromkeys(pieces, _run(pieces, static))
    return found


def _name(source: ForeignSource) -> str:
    return os.path.basename(source.files[0].path)


def _family(source: ForeignSource) -> str:
    """A key that is the same for the files of a folder whose names differ only by numbers."""
    # Gadget has a folder for the parts of each snapshot.
    folder = re.sub(r"/snapdir_\d+$", "", os.path.dirname(source.path))
    return f"{folder}/{_DIGITS.sub('0', _name(source))}"


def _is_one_moment(source: ForeignSource) -> bool:
    is_file = bool(source.storages()) and not source.label and source.format == "arrays"
    return is_file and len(source.numbers) == 1 and not np.isnan(source.times()[0])


def _by_number(sources: list[ForeignSource]) -> list[ForeignSource]:
    """Sort by the numbers in the files' names, so that 0.25 comes before 0.5."""
    numbers = re.compile(r"\d+(?:\.\d+)?", re.ASCII)
    return sorted(sources, key=lambda one: list(map(float, numbers.findall(_name(one)))))


def _first_times(sources: list[ForeignSource]) -> list[float]:
    return [[*times_in(sources[0].clock_units, one), np.nan][0] for one in sources]


def _in_order(sources: list[ForeignSource]) -> list[ForeignSource]:
    """Sort by the numbers in their names, or else by their times, or else not at all."""
    if len(set(map(_family, sources))) == 1 and sources[0].storages():
        return _by_number(sources)
    times = _first_times(sources)
    if np.isnan(times).any():
        return sources
    return [sources[n] for n in np.argsort(times, kind="stable")]


def _varying_numbers(sources: list[ForeignSource]) -> list[tuple[str, ...]]:
    """For each number in their names that is not the same in all, what each has there."""
    columns = zip(*(_DIGITS.findall(_name(one)) for one in sources), strict=False)
    return [column for column in columns if len(set(column)) > 1]


def _split(sources: list[ForeignSource]) -> Iterator[list[ForeignSource]]:
    """Split a family into runs. A number may count those, as in run2_step10 and wrfout_d02."""
    columns, times = _varying_numbers(sources), _first_times(sources)
    if len(columns) < 2:
        if len(set(times)) > 1:  # Those of one time are the members of an ensemble.
            yield sources
    elif (np.diff(times) > 0).all():
        yield sources
    else:
        # The steps' own number may come first, as in step10_rank2.
        for column in columns:
            parts: dict[str, list[int]] = collections.defaultdict(list)
            for position, number in enumerate(column):
                parts[number].append(position)
            if all(len({times[n] for n in part}) > 1 for part in parts.values() if len(part) > 1):
                for part in parts.values():
                    yield from _split([sources[n] for n in part])
                return


def _run(pieces: list[ForeignSource], static: Collection[str]) -> ForeignSource:
    counts = [len(one.numbers) for one in pieces]
    starts = [0, *itertools.accumulate(counts)][:-1]
    columns = _varying_numbers(pieces)
    if len(columns) == 1 and set(counts) == {1} and pieces[0].storages():
        own = list(map(int, columns[0]))
        is_fit = own == sorted(set(own)) and own[-1] < 10**_MOST_DIGITS
        starts = own if is_fit else starts
    numbered = [
        replace(one, numbers=list(range(start, start + count)))
        for one, start, count in zip(pieces, starts, counts, strict=True)
    ]
    return joined(numbered, _pattern([one.path for one in pieces]), static)


def _pattern(paths: list[str]) -> str:
    """A pattern that matches all the paths, such as snapshot_*.hdf5."""
    columns = zip(*(re.split(r"(\d+|[/.])", path) for path in paths), strict=False)
    return "".join(column[0] if len(set(column)) == 1 else "*" for column in columns)


def _part_count(tree: Tree) -> int:
    said = listed(tree.attrs.get("Header", {}).get("NumFilesPerSnapshot"))
    return said[0] if said and type(said[0]) is int else 1


def gadget_pattern(tree: Tree) -> str | None:
    """The pattern of all parts, such as snap_003.*.hdf5, if the file is a part of a snapshot."""
    match = _PART.fullmatch(tree.file.path)
    return f"{match[1]}.*{match[3]}" if match and _part_count(tree) > 1 else None


def gadget_snapshot(trees: list[Tree], pattern: str, reading: ReadOptions) -> list[ForeignSource]:
    if len(trees) != _part_count(trees[0]):
        raise InputError(
            f"The snapshot {pattern} has its particles in {_part_count(trees[0])} files, not in "
            f"the {len(trees)} given. Open that pattern or its folder, with all of them there."
        )
    trees = sorted(trees, key=lambda tree: int(tree.file.path.split(".")[-2]))
    # A part has no group for a type of which it has no particles.
    arrays = {path: one for tree in reversed(trees) for path, one in tree.arrays.items()}
    attrs = {path: one for tree in reversed(trees) for path, one in tree.attrs.items()}
    for path, array in arrays.items():
        if path.startswith("PartType") and array.ndim:
            arrays[path] = concatenated([one.arrays[path] for one in trees if path in one.arrays])
    attrs["Header"] = {k: v for k, v in attrs["Header"].items() if k != "NumPart_ThisFile"}
    whole = Tree(trees[0].file, arrays, attrs, [note for one in trees for note in one.notes])
    files = [tree.file for tree in trees]
    return [replace(run, path=pattern, files=files) for run in _groups.read(whole, reading)]
