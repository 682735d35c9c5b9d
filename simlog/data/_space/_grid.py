"""The one grid that the leaves of an example share, and how each of them lies on it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model import Axis, Description, Shape, direction_named
from simlog.errors import suggest

Crop: TypeAlias = int | tuple[int | None, ...] | dict[str, int | None] | None

_FEW = 16  # So few values beside a grid are taken for parameters, if a crop is all that is asked.
_UNSAID = {None, "none", "undefined"}  # PhiFlow has the words for what it derives.
_ANNOTATE = "Name them with annotate, as in dims=('y', 'x', 'vector')."


class UnsuitableGrid(Exception):
    """Why a crop or a symmetry cannot treat a scene. The caller says which, and where."""


@dataclass(frozen=True, eq=False)
class GridAxis:
    name: str
    cells: int  # which is also the period
    size: int  # the cells of an example
    wall: str  # why it is not periodic; empty if it is
    steps: NDArray[np.float64]  # between neighbouring values; empty if that is not known
    direction: int  # -1 if its coordinate falls, as a latitude often does
    only_nodes: bool  # whether no leaf has values in the cells

    @property
    def width(self) -> float | None:
        return float(self.steps.mean()) if len(self.steps) else None

    @property
    def is_even(self) -> bool:
        return bool(np.allclose(self.steps, self.width or 0, 1e-2, 0))

    @property
    def is_symmetric(self) -> bool:
        return bool(np.allclose(self.steps, self.steps[::-1], 1e-2, 0))


class LeafOnGrid(NamedTuple):
    """A leaf that a crop or a symmetry may change."""

    leaf: Description
    along: dict[int, int]  # for each of the grid's axes that it has, its own axis


def _on_faces(leaf: Description) -> bool:
    return leaf.staggered or leaf.centering == "node"


def _names(axes: Sequence[Axis]) -> list[str]:
    return [axis.name for axis in axes]


class Grid:
    """Raises UnsuitableGrid for leaves that it cannot place. Only a crop goes by guessed axes.

    `exact` is for symmetries. `repeats` tells whether the last node along a periodic axis is the
    first one again. `orders` has the order in which the dataset gives the axes of those leaves
    that are stored in another.
    """

    def __init__(
        self,
        leaves: Mapping[str, Description],
        crop: Crop,
        exact: bool,
        repeats: Mapping[str, bool],
        orders: Mapping[str, Sequence[int]],
    ) -> None:
        fields = {name: leaf for name, leaf in leaves.items() if leaf.space}
        if not fields:
            raise UnsuitableGrid(
                f"none of the leaves {list(leaves)} has the axes of a grid. {_ANNOTATE}"
            )
        self.reference = max(fields, key=lambda name: _rank(fields[name]))
        self._main, self._exact = fields[self.reference], exact
        self.names = tuple(_names(self._main.space))
        found = {name: self._place(name, leaf) for name, leaf in leaves.items()}
        self.leaves = {name: one for name, one in found.items() if one}
        sizes = self._sizes(crop, orders)
        self.axes = [self._axis(position, size, repeats) for position, size in enumerate(sizes)]

    def position(self, name: str) -> int:
        if name not in self.names:
            raise UnsuitableGrid(
                f"{self.reference!r} has no spatial axis {name!r}, only {list(self.names)}."
                f"{suggest(name, self.names)}"
            )
        return self.names.index(name)

    def shape_of(self, name: str) -> Shape:
        """That of a leaf in an example."""
        leaf, along = self.leaves[name]
        shape = list(leaf.shape)
        for position, axis in along.items():
            if shape[axis] > 1:
                shape[axis] -= self.axes[position].cells - self.axes[position].size
        return tuple(shape)

    def _place(self, name: str, leaf: Description) -> LeafOnGrid | None:
        exact = self._exact
        is_labelled = len(leaf.axes) == sum(not part.guessed for part in leaf.components)
        if leaf.guessed and leaf.size > 1 and not (leaf.mesh or is_labelled):
            if exact:
                raise UnsuitableGrid(
                    f"the axes of {name!r}, of shape {leaf.shape}, are unknown. {_ANNOTATE}"
                )
            return self._place_by_shape(name, leaf)
        if leaf.rows is not None:
            raise UnsuitableGrid(
                f"{name!r} lies on {'a mesh' if leaf.mesh else 'particles'}, and not on the grid. "
                "Leave it out, or treat it in a transform."
            )
        if exact and leaf.curvilinear:
            raise UnsuitableGrid(
                f"{name!r} lies on a curvilinear grid, which a symmetry would not keep."
            )
        along = {n: leaf.dims.index(dim) for n, dim in enumerate(self.names) if dim in leaf.dims}
        along = {} if leaf.guessed else along
        for axis in (*leaf.space, *leaf.others):
            is_named = direction_named(axis.name) is not None
            if axis.index in along.values():
                is_known = is_named or self._main.axis(axis.name).bounds is not None or not exact
            elif axis.length > 1 and axis.role == "space" and (is_named or len(leaf.space) > 1):
                raise UnsuitableGrid(
                    f"{name!r} has the spatial axes {_names(leaf.space)}, and "
                    f"{self.reference!r} has {list(self.names)}. Give them the same names."
                )
            else:  # An axis of two or three might be a vector's.
                is_known = not exact or axis.length not in (2, 3) or axis.role in ("batch", "time")
            if axis.length > 1 and not is_known:
                raise UnsuitableGrid(
                    f"the meaning of the axis {axis.name!r} of {name!r} is unknown. If it is in "
                    "space, call it x, y or z, or give it bounds. Otherwise call it 'vector' or "
                    "'channel'."
                )
        is_moved = along or (exact and (leaf.components or leaf.pseudo))
        return LeafOnGrid(leaf, along) if is_moved else None

    def _place_by_shape(self, name: str, leaf: Description) -> LeafOnGrid | None:
        lengths = [axis.length for axis in self._main.space]
        if [axis.length for axis in leaf.space] == lengths:
            return LeafOnGrid(leaf, dict(enumerate(axis.index for axis in leaf.space)))
        is_list = len(leaf.axes) == 1 < len(lengths) or leaf.size <= _FEW
        if is_list and not any(abs(a - b) <= 1 for a in leaf.shape for b in lengths):
            return None
        raise UnsuitableGrid(
            f"the axes of {name!r} are unknown, and its shape {leaf.shape} does not tell how it "
            f"lies on the grid of {self.reference!r}, of shape {self._main.shape}. {_ANNOTATE}"
        )

    def _sizes(self, crop: Crop, orders: Mapping[str, Sequence[int]]) -> Sequence[int | None]:
        if isinstance(crop, dict):
            if self._main.guessed:
                raise UnsuitableGrid(f"the axes of {self.reference!r} have no names. {_ANNOTATE}")
            by_axis = {self.position(name): size for name, size in crop.items()}
            return list(map(by_axis.get, range(len(self.names))))
        if not isinstance(crop, tuple):
            return [crop] * len(self.names)
        if len(crop) != len(self.names):
            has, hint = ("seems to have", f" {_ANNOTATE}") if self._main.guessed else ("has", "")
            raise UnsuitableGrid(
                f"it takes a size for each spatial axis, and {self.reference!r}, of shape "
                f"{self._main.shape}, {has} {list(self.names)}.{hint}"
            )

        def in_a_batch(name: str) -> list[int]:
            """The grid's axes, in the order in which a batch of this leaf has them."""
            leaf, along = self.leaves[name]
            order = orders.get(name) or range(len(leaf.axes))
            return sorted(along, key=lambda position: order.index(along[position]))

        positions = in_a_batch(self.reference)
        for name in self.leaves if len(set(crop)) > 1 else ():
            if in_a_batch(name) != sorted(in_a_batch(name), key=positions.index):
                raise UnsuitableGrid(
                    f"{name!r} and {self.reference!r} have their axes in different orders. Give "
                    "the sizes as a dict, by the axes' names."
                )
        return [crop[positions.index(position)] for position in range(len(crop))]

    def _axis(self, position: int, size: int | None, repeats: Mapping[str, bool]) -> GridAxis:
        dim = self.names[position]
        leaves = {name: one.leaf for name, one in self.leaves.items() if position in one.along}
        own = {name: leaf.axes[self.leaves[name].along[position]] for name, leaf in leaves.items()}
        # A leaf of length 1 is the same all along the axis.
        own = {name: axis for name, axis in own.items() if axis.length > 1} or own
        first = min(own, key=lambda name: (_on_faces(leaves[name]), not leaves[name].staggered))
        wall, is_staggered = _wall(own), leaves[first].staggered
        only_nodes = _on_faces(leaves[first]) and not is_staggered
        last_node = only_nodes and (bool(wall) or repeats[dim])
        cells = own[first].length - (is_staggered or last_node)
        if size is not None and size > cells + last_node:
            raise UnsuitableGrid(f"{first!r} has only {cells + last_node} along {dim!r}.")
        size = cells if size is None else size - last_node
        for name, axis in own.items():
            # A crop takes the same indices of leaves that are up to half a cell apart.
            room = 0 if self._exact else 0.5 / max(cells, 1)
            _require_same_bounds(name, axis, first, own[first], room)
            spare = axis.length - cells
            fits = spare == _on_faces(leaves[name]) or (not spare and not wall)
            # Another resolution can still be mirrored and turned. One value more or less cannot.
            if not fits and (abs(spare) <= 1 or size < cells):
                raise UnsuitableGrid(
                    f"along {dim!r}, {name!r} has {axis.length} values and {first!r} has "
                    f"{own[first].length}, so they lie on different grids. Nodes need "
                    "centering='node', and are one more than the cells."
                )
        places = (axis.positions for axis in (own[first], *own.values()))
        steps = np.diff(next((one for one in places if one is not None), []))
        direction = -1 if steps.sum() < 0 else 1
        return GridAxis(dim, cells, size, wall, abs(steps), direction, only_nodes)


def _rank(leaf: Description) -> tuple[Any, ...]:
    """The leaf that says most about the grid has the highest."""
    named = 0 if leaf.guessed else sum(bool(direction_named(axis.name)) for axis in leaf.space)
    return named, len(leaf.space), not leaf.guessed, math.prod(axis.length for axis in leaf.space)


def _wall(axes: Mapping[str, Axis]) -> str:
    """A leaf that says nothing, such as a mask, goes along with the others."""
    said = {name: axis for name, axis in axes.items() if set(axis.sides) - _UNSAID}
    for name, axis in said.items():
        if not axis.is_periodic:
            return f"the boundary of {name!r} there is {' and '.join(map(repr, axis.sides))}"
    return "" if said else f"the boundary of {next(iter(axes))!r} there is unknown"


def _require_same_bounds(name: str, axis: Axis, other: str, theirs: Axis, room: float) -> None:
    if axis.bounds and theirs.bounds:
        slack = (room + 1e-5) * abs(axis.bounds[1] - axis.bounds[0])
        if not np.allclose(axis.bounds, theirs.bounds, 0, slack):
            raise UnsuitableGrid(
                f"along {theirs.name!r}, {name!r} has the bounds {axis.bounds} and {other!r} has "
                f"{theirs.bounds}, so they lie on different grids."
            )
