"""One frame of a leaf, sliced by the names of its axes and reduced to a number for each cell."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model import Axis, Survey, as_numbers, slabs, take
from simlog._picture._cells import Cells
from simlog._picture._choosing import arrow_directions
from simlog._picture._missing import faults
from simlog.errors import InputError

Picks: TypeAlias = Mapping[str, int | range]  # by axis

AT_ONCE = 1 << 22  # values
_LONGEST_AXIS = 1 << 24


class Field:
    """One frame of a leaf. `axes` are those that do not count components."""

    has_labels = False  # whether its values name regions, and so must not be interpolated

    def __init__(self, cells: Cells, chosen: Mapping[str, int] = {}) -> None:
        """`chosen` has an index for some axes of components, and under "" for one of `entries`.

        The picture shows the one entry that this leaves, or else the magnitude of those.
        """
        self.cells, self.leaf = cells, cells.leaf
        self._held: NDArray[Any] | None = None
        self.axes = {axis.name: axis for axis in self.leaf.axes if axis.role != "component"}
        self.sizes = {name: axis.length for name, axis in self.axes.items()}
        parts = [axis for axis in self.leaf.axes if axis.role == "component"]
        numbers = np.arange(math.prod(axis.length for axis in parts) * (1 + cells.is_complex))
        self._count = len(numbers)
        index = tuple(chosen.get(axis.name, slice(None)) for axis in parts)
        shape = (*(axis.length for axis in parts), 1 + cells.is_complex)
        left = numbers.reshape(shape)[index].ravel().tolist()
        self._shown = [chosen[""]] if "" in chosen else left
        rest = tuple(
            part for part in self.leaf.components if self.leaf.dims[part.axis] not in chosen
        )
        directions = (
            ()
            if cells.is_complex
            else arrow_directions(dataclasses.replace(self.leaf, components=rest))
        )
        # Of a vector, the entry that points along each direction.
        self.directions: dict[str | None, int] = dict(zip(directions, left, strict=False))

    @property
    def is_magnitude(self) -> bool:
        return len(self._shown) > 1

    def hold(self) -> bool:
        """Keep all its cells in memory for the reads that follow. False if they are too many."""
        if self._held is None and self.leaf.size <= 4 * AT_ONCE:
            self._held = self.cells.read(self.ranges({}))
        return self._held is not None

    def ranges(self, picks: Picks) -> list[range]:
        """A range for each axis of the leaf. One that is not in `picks` is whole."""
        each = (picks.get(axis.name, range(axis.length)) for axis in self.leaf.axes)
        return [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in each]

    def entries(self, picks: Picks, order: Sequence[str], *, exact: bool = False) -> NDArray[Any]:
        """[*order, entries], as floats unless `exact`. Other axes need an index in `picks`."""
        ranges = self.ranges(picks)
        cells = self.cells.read(ranges) if self._held is None else take(self._held, ranges)
        first = [self.axes[name].index for name in order]
        cells = cells.transpose(first + [n for n in range(cells.ndim) if n not in first])
        shape = (*cells.shape[: len(order)], self._count)
        array = np.ma.getdata(cells)
        if not exact:
            array = as_numbers(array, repr(self.leaf.name))
            array = array if array.dtype.kind in "fc" else array.astype(np.float64)
        if self.cells.is_complex:
            array = np.stack([array.real, array.imag], -1)
        if not np.ma.is_masked(cells):
            return array.reshape(shape)
        mask = np.ma.getmaskarray(cells)[..., None].repeat(1 + self.cells.is_complex, -1)
        return np.ma.MaskedArray(array.reshape(shape), mask.reshape(shape))

    def values(self, picks: Picks, order: Sequence[str]) -> NDArray[Any]:
        """One number for each place."""
        entries = self.entries(picks, order)
        if len(self._shown) == 1:
            return entries[..., self._shown[0]]
        return magnitudes(entries if len(self._shown) == self._count else entries[..., self._shown])

    def slabs(self, fixed: Mapping[str, int] = {}) -> Iterator[dict[str, range]]:
        """Picks of the other axes that cover it, each small enough to be read at once."""
        sizes = {name: size for name, size in self.sizes.items() if name not in fixed}
        for picks in slabs(tuple(sizes.values()), AT_ONCE // self._count) if self._count else ():
            yield dict(zip(sizes, picks, strict=True))

    def has_faults(self) -> bool:
        return any(faults(self.entries(picks, list(picks))).any() for picks in self.slabs())

    # Where the cells of a grid lie.

    def is_placed(self, name: str) -> bool:
        """Whether the axis has positions, and not only indices."""
        return _positions(self.axes[name]) is not None

    def centres(self, name: str) -> NDArray[np.float64]:
        axis = self.axes[name]
        if not 0 < axis.length <= _LONGEST_AXIS:
            raise InputError(
                f"{self.leaf.name!r} has {axis.length:,} cells along {name}. "
                f"From 1 to {_LONGEST_AXIS:,} can be drawn."
            )
        positions = _positions(axis)
        return np.arange(float(axis.length)) if positions is None else positions

    def edges(self, name: str) -> NDArray[Any]:
        axis, centres = self.axes[name], self.centres(name)
        if axis.on_nodes and axis.length > 1:
            return edges_around(centres, closed=True)
        if not self.is_placed(name):
            return np.arange(axis.length + 1) - 0.5
        if axis.bounds and not axis.is_stretched:
            return np.linspace(*axis.bounds, axis.length + 1)
        return edges_around(centres)

    def cell(self, name: str, place: float) -> int | None:
        """The index of the cell that holds a position."""
        index = int(cells_at(self.edges(name), place))
        return None if index < 0 else index

    def curved_positions(
        self, direction: str, at: Mapping[str, int], whole: Collection[str] = ()
    ) -> NDArray[Any]:
        """Those of a curvilinear grid: all along the axes in `whole`, and at `at` on the others."""
        index = tuple(slice(None) if dim in whole else at.get(dim, 0) for dim in self.leaf.dims)
        return np.broadcast_to(self.cells.curvilinear(direction), self.leaf.shape)[index]

    def same_place(self, other: "Field", at: Mapping[str, int]) -> dict[str, int]:
        """An index along each axis, for the place that `at` names in another grid."""
        found = {}
        for name, size in self.sizes.items():
            index = min(at.get(name, size // 2), other.sizes.get(name, size) - 1)
            if other is not self and name in other.sizes and self.is_placed(name):
                index = int(np.abs(self.centres(name) - other.centres(name)[index]).argmin())
            found[name] = min(index, size - 1)
        return found


def first_fault(survey: Survey, name: str, frame: int) -> tuple[tuple[int, ...], Any] | None:
    """The index and the value of a stored leaf's first fault, as `verify` names it."""
    leaf = survey.describe(name, frame)
    for picks in slabs(leaf.shape, AT_ONCE):
        values = survey.read_region(leaf, frame, picks)
        if (bad := faults(values)).any():
            index = np.unravel_index(bad.argmax(), bad.shape)
            return tuple(pick[n] for pick, n in zip(picks, index, strict=True)), values[index]
    return None


def magnitudes(entries: NDArray[Any]) -> NDArray[Any]:
    """The norms along the last axis. One is missing if any of its entries is."""
    plain = np.ma.filled(entries, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        found = np.sqrt(np.einsum("...i,...i", plain, plain, dtype=np.float64))
        if not np.isfinite(found).all() or 0 <= found.max(initial=0) < 1e-150:
            found = np.hypot.reduce(plain.astype(np.float64), axis=-1)  # slow, but never overflows
    if np.ma.is_masked(entries):
        return np.ma.MaskedArray(found, np.ma.getmaskarray(entries).any(axis=-1))
    return found


def _positions(axis: Axis) -> NDArray[np.float64] | None:
    """Those of the cells' centres. None unless they rise or fall all along the axis."""
    if not axis.is_stretched:
        return None if axis.bounds is None or axis.bounds[0] == axis.bounds[1] else axis.positions
    positions = np.frombuffer(axis.stored_positions)
    steps = np.diff(positions)
    is_ordered = np.isfinite(positions).all() and ((steps > 0).all() or (steps < 0).all())
    return positions if is_ordered else None


def cells_at(edges: NDArray[Any], places: Any) -> NDArray[np.intp]:
    """The index of the cell that holds each place, or -1. The edges rise or fall."""
    sign = 1 if edges[0] < edges[-1] else -1
    found = np.searchsorted(sign * edges[1:-1], sign * places, "right")
    return np.where((edges.min() <= places) & (places <= edges.max()), found, -1)


def edges_around(centres: NDArray[Any], closed: bool = False) -> NDArray[Any]:
    """Halfway between neighbours along the first axis. If `closed`, they end at the outer ones."""
    if len(centres) == 1:
        half = np.maximum(0.5, np.abs(centres) * 5e-7)
        return np.concatenate([centres - half, centres + half])
    middles = centres[1:] / 2 + centres[:-1] / 2
    ends = centres[[0, -1]]
    ends = ends if closed else ends + (ends - middles[[0, -1]])
    return np.concatenate([ends[:1], middles, ends[1:]])
