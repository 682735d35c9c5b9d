"""The symmetries that users ask for, and what each needs of a grid."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from simlog._model import split_dims
from simlog.data._space._grid import Grid, UnsuitableGrid
from simlog.errors import InputError, InputTypeError

# For each axis of a grid, the axis that it becomes, and 1 or -1 for its direction there.
Turn: TypeAlias = tuple[tuple[int, int], ...]

_RADIUS = re.compile(r"(log_?)?r(adius)?", re.I)
_ANGLE = re.compile(r"theta|phi|lat(itude)?|lon(gitude)?", re.I)


def unturned(count: int) -> Turn:
    return tuple((axis, 1) for axis in range(count))


def then(first: Turn, second: Turn) -> Turn:
    return tuple([(second[axis][0], sign * second[axis][1]) for axis, sign in first])


def handedness(turn: Turn) -> int:
    """The determinant: -1 for a mirror image."""
    swaps = sum(a > b for (a, _), (b, _) in itertools.combinations(turn, 2))
    return -1 if (swaps + sum(sign < 0 for _, sign in turn)) % 2 else 1


def _turns(count: int, axes: Sequence[int], targets: Iterable[Sequence[int]]) -> list[Turn]:
    """With each of the orders `targets` for `axes`, every choice of their directions."""
    found = []
    for order, signs in itertools.product(targets, itertools.product((1, -1), repeat=len(axes))):
        images = dict(zip(axes, zip(order, signs, strict=True), strict=True))
        found.append(tuple(images.get(axis, (axis, 1)) for axis in range(count)))
    return found


class Symmetry:
    def __init__(self, axes: str | Sequence[str] | None = None) -> None:
        names = split_dims(axes) if isinstance(axes, str) else axes
        if names is not None:
            if not isinstance(names, Sequence) or not all(isinstance(one, str) for one in names):
                raise InputTypeError(
                    f"{type(self).__name__} takes the names of axes, such as 'x' or ['x', 'y'], "
                    f"not {axes!r}."
                )
            if not names or len(set(names)) < len(names):
                raise InputError(f"{type(self).__name__} needs different axes, not {axes!r}.")
        self._axes = None if names is None else tuple(names)

    def _chosen(self, grid: Grid) -> list[int]:
        return sorted(map(grid.position, self._axes or grid.names))

    def _turns(self, grid: Grid) -> list[Turn]:
        """Those among which it draws. Saved runs depend on their order. Raises UnsuitableGrid."""
        return [unturned(len(grid.names))]

    def _rolled(self, grid: Grid) -> list[int]:
        """The axes along which it shifts. Raises UnsuitableGrid."""
        return []

    def __repr__(self) -> str:
        return f"{type(self).__name__}({f'axes={list(self._axes)}' if self._axes else ''})"


class Flip(Symmetry):
    """Mirrors an example along each axis, with a chance of one half for each.

    Components along that axis change their sign, and pseudo-quantities change it once more.

    Args:
        axes: Names of spatial axes, such as "x" or ["x", "y"]. By default, all.

    Example:
        >>> runs = Dataset.open({"v": np.ones((20, 4, 4, 2))}, time_axis=0)
        >>> runs[0].annotate("v", dims=("x", "y", "vector"))
        >>> BatchReader(runs, "v", augment=[Flip("x")])[:].min(axis=(0, 1, 2))
        array([-1.,  1.])
    """

    def _turns(self, grid: Grid) -> list[Turn]:
        axes = self._chosen(grid)
        for axis in axes:
            if _RADIUS.fullmatch(grid.names[axis]):
                raise UnsuitableGrid(
                    f"the axis {grid.names[axis]!r} is a radius, which has no mirror image. Name "
                    "the other axes."
                )
            if not grid.axes[axis].is_symmetric:
                raise UnsuitableGrid(
                    f"the cells along {grid.names[axis]!r} are stretched towards one end, so the "
                    "mirror image lies on another grid. Name the other axes."
                )
        return _turns(len(grid.names), axes, [axes])


class Rotate90(Symmetry):
    """Turns an example by quarter turns: in one of 4 ways in 2D, and one of 24 in 3D.

    Vectors and tensors turn with it. The cells, and the grid or its crop, must be squares or cubes.

    Args:
        axes: Two axes of a 3D grid, to turn only in their plane.
    """

    def __init__(self, *, axes: str | Sequence[str] | None = None) -> None:
        super().__init__(axes)

    def _turns(self, grid: Grid) -> list[Turn]:
        axes = self._chosen(grid)
        names, lines = [grid.names[axis] for axis in axes], [grid.axes[axis] for axis in axes]
        if len(axes) < 2:
            raise UnsuitableGrid(
                f"a turn takes two or three spatial axes, and there is only {names[0]!r}."
            )
        hint = " To turn in one plane, name its axes." if len(axes) > 2 else ""
        if curved := [name for name in names if _RADIUS.fullmatch(name) or _ANGLE.fullmatch(name)]:
            raise UnsuitableGrid(f"with the axis {curved[0]!r}, the grid is not Cartesian.{hint}")
        if uneven := [line.name for line in lines if not line.is_even]:
            raise UnsuitableGrid(f"the cells along {uneven[0]!r} are unequal.{hint}")
        widths = {line.name: line.width for line in lines}
        known = [width for width in widths.values() if width is not None]
        if known and (len(known) < len(axes) or not np.allclose(known, known[0], 2e-3, 0)):
            raise UnsuitableGrid(
                f"the cells of {grid.reference!r} are unequal: their sides are {widths}.{hint}"
            )
        shape, along = grid.shape_of(grid.reference), grid.leaves[grid.reference].along
        sizes = {grid.names[axis]: shape[along[axis]] for axis in axes}
        if len(set(sizes.values())) > 1:
            raise UnsuitableGrid(
                f"{grid.reference!r} has the sizes {sizes}, so turned examples would differ in "
                f"shape. Pass a crop with equal sides.{hint}"
            )
        every = _turns(len(grid.names), axes, itertools.permutations(axes))
        return [turn for turn in every if handedness(turn) > 0]


class Roll(Symmetry):
    """Shifts an example along periodic axes, by any whole number of cells.

    Along an axis that is cropped it adds nothing, because a crop starts anywhere and wraps round.

    Args:
        axes: Names of spatial axes, as they are stored. By default, all.
    """

    def _rolled(self, grid: Grid) -> list[int]:
        axes = self._chosen(grid)
        for line in (grid.axes[axis] for axis in axes):
            if line.wall:
                periodic = [one.name for one in grid.axes if not one.wall]
                raise UnsuitableGrid(
                    f"the axis {line.name!r} is not periodic: {line.wall}. "
                    + (f"Use Roll({periodic})." if periodic else "Annotate it, if it is.")
                )
            if not line.is_even:
                raise UnsuitableGrid(
                    f"the cells along {line.name!r} are unequal. Name the other axes."
                )
        return axes
