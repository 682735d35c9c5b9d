"""HDF5's datasets whose values are in other files. Where those lack them, HDF5 gives zeros."""

import contextlib
import itertools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers._tree import Array, last
from simlog._model import Picks, Shape
from simlog._storage import storage_at
from simlog.errors import StorageError, import_extra

Cells = list[NDArray[np.int64]]  # all combinations of some indices along each axis
_DEEPEST = 8  # Parts may have parts, and may lead back.


class _Lacking(Exception):
    """Says why a dataset cannot be read."""


def lies_elsewhere(storage: Any) -> bool:
    """`storage` is a dataset's creation property list."""
    is_virtual = storage.get_layout() == import_extra("h5py", "hdf5").h5d.VIRTUAL
    return is_virtual or storage.get_external_count() > 0


class _WithGaps(NamedTuple):
    stored: Array
    present: list[Cells]

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        """HDF5 is asked for no cell past the end of a part, as that can crash it."""
        out[...] = np.nan
        for cells in self.present:
            there = map(np.intersect1d, picks, cells)
            for box in itertools.product(*map(_as_ranges, there)):
                self.stored.read(box, room := np.empty(tuple(map(len, box)), out.dtype))
                out[np.ix_(*map(np.searchsorted, picks, box))] = room


def _as_ranges(indices: NDArray[np.int64]) -> list[range]:
    steps = np.diff(indices)
    step = int(steps.min()) if len(steps) else 1
    runs = np.split(indices, np.flatnonzero(steps != step) + 1)
    return [range(int(run[0]), int(run[-1]) + 1, step) for run in runs if len(run)]


class PartFiles:
    """The other files of one HDF5 file. `open` opens one in the way that HDF5 will."""

    def __init__(self, open: Callable[[str], Any]) -> None:
        self._open = open
        self.stamps: dict[str, object] = {}  # by path

    def require_unchanged(self) -> None:
        for path, stamp in self.stamps.items():
            if _stamp(path) != stamp:
                raise StorageError(f"{path} has changed or gone since it was opened.")

    def checked(self, array: Array, dataset: Any, notes: list[str]) -> Array:
        """The array with NaN where no part has a value, or with an obstacle if that cannot be."""
        try:
            present = self._present(dataset, 0)
        except _Lacking as why:
            return array._replace(obstacle=str(why))
        if _covers(present, dataset.shape):
            return array
        if array.dtype.kind not in "fc":
            return array._replace(obstacle="the files with its values do not have all of them")
        notes.append(f"The files with the values of {array.path!r} lack some. Those are missing.")
        return array._replace(view=_WithGaps(array, present), nan_is_missing=True)

    def _present(self, dataset: Any, depth: int) -> list[Cells]:
        storage, folder = dataset.id.get_create_plist(), os.path.dirname(dataset.file.filename)
        if not dataset.is_virtual:
            return [self._in_raw_files(dataset)]
        found = []
        for n in range(storage.get_virtual_count()):
            name, inner = storage.get_virtual_filename(n), storage.get_virtual_dsetname(n)
            cells = _cells(storage.get_virtual_vspace(n), dataset.shape)
            # In a pattern, HDF5 stops at the first part that is missing.
            if "%b" in name + inner:
                self.stamps[os.path.join(folder, name)] = _stamp(os.path.join(folder, name))
            else:
                places = [os.path.join(folder, name), name, os.path.join(folder, last(name))]
                path = dataset.file.filename if name == "." else self._found(name, places)
                shape = self._shape_of(path, inner, depth)
                cells = _within(cells, storage.get_virtual_srcspace(n), shape)
            found.append(cells)
        return found

    def _found(self, name: str, places: list[str]) -> str:
        for path in map(os.path.abspath, places):
            if storage_at(path).exists():
                self.stamps[path] = _stamp(path)
                return path
        raise _Lacking(f"some of its values are in {name}, which is missing")

    def _shape_of(self, path: str, name: str, depth: int) -> Shape:
        try:
            with self._open(path) as file:
                part = file[name]
                self._found(name, [part.file.filename])  # A link may lead on to yet another.
                if lies_elsewhere(part.id.get_create_plist()) and (
                    depth == _DEEPEST or not _covers(self._present(part, depth + 1), part.shape)
                ):
                    raise _Lacking(f"some of its values are in {path}, which lacks them")
                return part.shape
        except KeyError:
            raise _Lacking(f"some of its values are in {path}, which has no {name!r}") from None
        except OSError as error:
            raise _Lacking(f"some of its values are in {path}, which cannot be read") from error

    def _in_raw_files(self, dataset: Any) -> Cells:
        """The whole rows before the first file that is short ends."""
        size = 0
        for name, offset, length in dataset.external:
            with contextlib.closing(storage_at(self._found(name, [name])).open("")) as handle:
                there = min(max(handle.size() - offset, 0), length)
            size += there
            if there < length:
                break
        rows = size // max(dataset.dtype.itemsize * math.prod(dataset.shape[1:]), 1)
        return [np.arange(n if axis else min(n, rows)) for axis, n in enumerate(dataset.shape)]


def _stamp(path: str) -> object:
    return list(storage_at(path).walk().values())


def _covers(present: list[Cells], shape: Shape) -> bool:
    """Whether the parts fill the shape. A count tells, as HDF5 allows no two to overlap."""
    return sum(math.prod(map(len, cells)) for cells in present) >= math.prod(shape)


def _cells(space: Any, shape: Shape) -> Cells:
    """What a selection takes. One without an end stops at `shape`."""
    h5s = import_extra("h5py", "hdf5").h5s
    if space.get_select_type() == h5s.SEL_ALL:
        return list(map(np.arange, shape))
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        raise _Lacking("it takes cells from other files in a way that cannot be checked")
    cells = []
    for start, stride, count, block, size in zip(
        *space.get_regular_hyperslab(), shape, strict=True
    ):
        is_endless = h5s.UNLIMITED in (count, block)
        count, block = (size if one == h5s.UNLIMITED else one for one in (count, block))
        indices = np.ravel(start + stride * np.arange(count)[:, None] + np.arange(block))
        cells.append(indices[indices < size] if is_endless else indices)
    return cells


def _within(cells: Cells, space: Any, shape: Shape) -> Cells:
    """Those of a part's cells in the whole that it has, given its selection and its real shape."""
    taken = _cells(space, shape)
    there = [own[own < size] for own, size in zip(taken, shape, strict=True)]
    wanted, count = math.prod(map(len, cells)), math.prod(map(len, there))
    if count >= wanted:
        return cells
    # HDF5 pairs the cells of the two in their order, so a part that is a step behind is the start.
    axis = next((n for n, own in enumerate(cells) if len(own) > 1), 0)
    row = wanted // len(cells[axis])
    is_behind = all(len(a) == len(b) for a, b in zip(taken[1:], there[1:], strict=True))
    if not is_behind or count % row:
        raise _Lacking("one of the files with its values has another shape than it should")
    return [own[: count // row] if n == axis else own for n, own in enumerate(cells)]
