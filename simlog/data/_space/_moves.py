"""What one turn does to each leaf: which values go where, and with which sign."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import XYZ, Components, Description, names_vector
from simlog.data._space._grid import Grid, UnsuitableGrid
from simlog.data._space._symmetries import Turn, handedness

_ALL, _BACKWARDS = slice(None), slice(None, None, -1)

Images = Mapping[str, tuple[str, int]]


class ComponentMove(NamedTuple):
    """Of one component. The indices are into stacks of frames, so the first axis is theirs."""

    source: tuple[slice, ...]
    target: tuple[slice, ...]
    negated: bool
    # Padding belongs at the upper end. By axis, the order to take before the axis is reversed.
    repadded: tuple[tuple[int, NDArray[np.intp]], ...]


class LeafTurn(NamedTuple):
    """How one leaf of an example comes about: its components are mixed, and then its cells move."""

    origin: str  # the leaf that it is made of
    moves: tuple[ComponentMove, ...] = ()
    # For the axes up to the last one in space: their directions, and then their order. Both are
    # empty if nothing changes.
    directions: tuple[slice, ...] = ()
    order: tuple[int, ...] = ()
    fills: tuple[float, ...] = ()  # the values that mark missing cells, and so keep their sign

    def follow(self, box: NDArray[Any], out: NDArray[Any]) -> None:
        """Both are C-contiguous, and `box` is overwritten."""
        stays = all(move.source == move.target for move in self.moves)
        mixed = box if stays else np.empty_like(box)
        for source, target, negated, repadded in self.moves:
            part = box[source]
            for axis, taken in repadded:
                part = part.take(taken, axis)
            if negated:
                with np.errstate(over="ignore"):
                    marks = [(part == fill, fill) for fill in self.fills]
                # With some strides, such as a 2 by 2 tensor's, np.negative of NumPy 2.4 takes the
                # values of other cells.
                np.subtract(-np.zeros((), part.dtype), part, out=mixed[target])
                for is_missing, fill in marks:
                    if is_missing.any():
                        mixed[target][is_missing] = fill
            elif repadded or not stays:
                mixed[target] = part
        self._cells(out)[...] = self._cells(mixed)[self.directions].transpose(self.order)

    def _cells(self, array: NDArray[Any]) -> NDArray[Any]:
        """With each cell's values as one item, which NumPy moves several times as fast."""
        rows = array.reshape(*array.shape[: len(self.order)], -1)
        size = rows.shape[-1] * array.itemsize
        return rows.view(f"{'u' if size in (1, 2, 4, 8) else 'V'}{size}")[..., 0]


def _require_related(name: str, part: Components, images: Images) -> None:
    """Nothing says whether x runs along the rows, or along the longitude."""
    directions = {one for entry in part.entries for one in entry.directions}
    others = [dim for dim in images if dim.lower() not in XYZ and dim not in directions]
    if directions - images.keys() and any(images[dim] != (dim, 1) for dim in others):
        raise UnsuitableGrid(
            f"{name!r} has components along {sorted(directions)}, and the grid has the axes "
            f"{list(images)}. Name the components after the axes."
        )


def _mixed(name: str, leaf: Description, part: Components, images: Images) -> list[tuple[int, int]]:
    """For each entry of a component axis, the entry that it comes from, and its sign."""
    dim, length = leaf.dims[part.axis], leaf.shape[part.axis]
    is_vector = names_vector(dim)
    if not part.labels and (length == 1 or not is_vector):
        return [(n, 1) for n in range(length)]
    if not part.labels or (is_vector and {"u", "v"} <= set(part.channels)):
        raise UnsuitableGrid(
            f"the directions of the {length} entries along the axis {dim!r} of {name!r} are "
            "unknown. Annotate them, as in components=['x', 'y'] or ['u_x', 'u_y', 'p'], or call "
            "the axis 'channel' if they are scalars."
        )
    _require_related(name, part, images)
    if (moved := part.moved(images)) is None:
        raise UnsuitableGrid(
            f"{name!r} has the components {list(part.labels)}, and a turn makes others of them."
        )
    return list(zip(*moved, strict=True))


def _origin(name: str, family: Components | None, images: Images) -> tuple[str, int]:
    if family is None:
        return name, 1
    _require_related(name, family, images)
    if (moved := family.moved(images)) is None:
        raise UnsuitableGrid(
            f"{name!r} is a component, and a turn makes others of it than the leaves "
            f"{list(family.labels)}. If its name misleads, list the real ones in vectors."
        )
    position = family.labels.index(name)
    return family.labels[moved[0][position]], moved[1][position]


def _order(grid: Grid, turn: Turn, name: str, origin: str) -> list[int]:
    """For each axis of the leaf, the axis of its origin that becomes it."""
    leaf, along = grid.leaves[name]
    sources = {turn[position][0]: axis for position, axis in grid.leaves[origin].along.items()}
    theirs = grid.shape_of(origin)
    alike = {*sources.values()} == {*along.values()} and len(theirs) == len(leaf.shape)
    if alike and sources.keys() == along.keys():
        moved = {along[position]: axis for position, axis in sources.items()}
        order = [moved.get(axis, axis) for axis in range(len(theirs))]
        if tuple(theirs[axis] for axis in order) == grid.shape_of(name):
            return order
    raise UnsuitableGrid(
        f"{origin!r} has the axes {list(grid.leaves[origin].leaf.dims)} and the shape {theirs}, "
        "which a turn would change. Store it with all the axes of the grid."
    )


def _repadded(grid: Grid, leaf: Description, position: int) -> NDArray[np.intp]:
    """A staggered component's cells along an axis, after the entry that is to pad them."""
    line = grid.axes[position]
    is_whole, padding = line.size == line.cells, 0
    if is_whole and not line.wall:
        padding = line.size - 1
    elif is_whole and leaf.axis(line.name).sides == ("constant", "constant"):
        padding = line.size
    return np.array([padding, *range(line.size)])


def leaf_turn(grid: Grid, turn: Turn, name: str, family: Components | None) -> LeafTurn:
    """Raises UnsuitableGrid."""
    # A turn moves indices, and a component points the way in which its coordinate grows.
    images = {
        line.name: (grid.names[to], sign * line.direction * grid.axes[to].direction)
        for line, (to, sign) in zip(grid.axes, turn, strict=True)
    }
    if all(image == (dim, 1) for dim, image in images.items()):
        return LeafTurn(name)
    origin, sign = _origin(name, family, images)
    order = _order(grid, turn, name, origin)
    leaf, along = grid.leaves[origin]
    sign *= handedness(turn) if leaf.pseudo else 1
    mirrored = {axis: position for position, axis in along.items() if turn[position][1] < 0}
    mixes = {part: _mixed(origin, leaf, part, images) for part in leaf.components}
    if leaf.staggered and [bool(part.directions) for part in mixes] != [True]:
        raise UnsuitableGrid(
            f"{origin!r} is staggered, and does not have one component for each axis."
        )
    # Entries that all stay as they are go in one piece.
    mixes = {
        part: mix
        for part, mix in mixes.items()
        if leaf.staggered or mix != [(n, 1) for n in range(len(mix))]
    }
    moves = []
    for entries in itertools.product(*map(enumerate, mixes.values())):
        source, target = [_ALL] * len(order), [_ALL] * len(order)
        repadded: list[tuple[int, NDArray[np.intp]]] = []
        for part, (to, (of, _)) in zip(mixes, entries, strict=True):
            source[part.axis], target[part.axis] = slice(of, of + 1), slice(to, to + 1)
            for axis, position in mirrored.items() if leaf.staggered else ():
                if grid.names[position] != part.directions[of]:
                    repadded.append((axis + 1, _repadded(grid, leaf, position)))
        negated = sign * math.prod(one for _, (_, one) in entries) < 0 and leaf.purpose != "mask"
        moves.append(ComponentMove((_ALL, *source), (_ALL, *target), negated, tuple(repadded)))
    outer = range(max(along.values(), default=-1) + 1)
    directions = _ALL, *(_BACKWARDS if axis in mirrored else _ALL for axis in outer)
    stacked = (0, *(order[axis] + 1 for axis in outer))
    return LeafTurn(origin, tuple(moves), directions, stacked, leaf.missing.fill_values)
