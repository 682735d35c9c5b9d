"""The one grid that the leaves of an example share, and how each of them lies on it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model import Axes, Shape, is_grid
from simlog.errors import suggest

Crop: TypeAlias = int | tuple[int | None, ...] | dict[str, int | None] | None

_FEW = 16  # So few values beside a grid are taken for parameters, if a crop is all that is asked.
_UNSAID = {None, "none", "undefined"}  # PhiFlow has the words for what it derives.
_ANNOTATE = "Name them with annotate, as in dims=('y', 'x', 'vector')."


class Unfit(Exception):
    """Why a crop or a symmetry cannot treat a scene. The caller says which, and where."""


@dataclass(frozen=True, eq=False)
class Line:
    """One axis of the grid."""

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


class Placed(NamedTuple):
    """A leaf that a crop or a symmetry may change."""

    axes: Axes
    along: dict[int, int]  # for each of the grid's axes that it has, its own axis


def _is_named(name: str) -> bool:
    return is_grid((), [name.lower()])


def _on_faces(axes: Axes) -> bool:
    return axes.staggered or axes.centering == "node"


class Grid:
    """Raises Unfit for leaves that it cannot place. Only a crop goes by guessed axes.

    `exact` is for symmetries. `repeats` tells whether the last node along a periodic axis is the
    first one again.
    """

    def __init__(
        self, leaves: Mapping[str, Axes], crop: Crop, exact: bool, repeats: Mapping[str, bool]
    ) -> None:
        fields = {name: axes for name, axes in leaves.items() if axes.space}
        if not fields:
            raise Unfit(f"none of the leaves {list(leaves)} has the axes of a grid. {_ANNOTATE}")
        self.reference = max(fields, key=lambda name: _rank(fields[name]))
        self._axes = fields[self.reference]
        self.names, self._exact = self._axes.space_names, exact
        found = {name: self._place(name, axes) for name, axes in leaves.items()}
        self.leaves = {name: one for name, one in found.items() if one}
        self.lines = [
            self._line(axis, size, repeats) for axis, size in enumerate(self._sizes(crop))
        ]

    def position(self, name: str) -> int:
        if name not in self.names:
            raise Unfit(
                f"{self.reference!r} has no spatial axis {name!r}, only {list(self.names)}."
                f"{suggest(name, self.names)}"
            )
        return self.names.index(name)

    def shape_of(self, name: str) -> Shape:
        """That of a leaf in an example."""
        axes, along = self.leaves[name]
        shape = list(axes.shape)
        for position, axis in along.items():
            if shape[axis] > 1:
                shape[axis] -= self.lines[position].cells - self.lines[position].size
        return tuple(shape)

    def _place(self, name: str, axes: Axes) -> Placed | None:
        count, exact = math.prod(axes.shape), self._exact
        is_labelled = len(axes.shape) == len(axes.components)
        if count > 1 and axes.guessed and not (axes.mesh or is_labelled):
            if exact:
                raise Unfit(
                    f"the axes of {name!r}, of shape {axes.shape}, are unknown. {_ANNOTATE}"
                )
            return self._guess(name, axes)
        if axes.rows is not None:
            raise Unfit(
                f"{name!r} lies on {'a mesh' if axes.mesh else 'particles'}, and not on the grid. "
                "Leave it out, or treat it in a transform."
            )
        along = {n: axes.names.index(one) for n, one in enumerate(self.names) if one in axes.names}
        along = {} if axes.guessed else along
        for axis in (*axes.space, *axes.others):
            dim, length = axes.names[axis], axes.shape[axis]
            if axis in along.values():
                is_known = _is_named(dim) or dim in self._axes.bounds or not exact
            elif length > 1 and axis in axes.space and (_is_named(dim) or len(axes.space) > 1):
                raise Unfit(
                    f"{name!r} has the spatial axes {list(axes.space_names)}, and "
                    f"{self.reference!r} has {list(self.names)}. Give them the same names."
                )
            else:  # An axis of two or three might be a vector's.
                is_known = not exact or length not in (2, 3) or dim in ("batch", "time", "t")
            if length > 1 and not is_known:
                raise Unfit(
                    f"the meaning of the axis {dim!r} of {name!r} is unknown. If it is in space, "
                    "call it x, y or z, or give it bounds. Otherwise call it 'vector' or 'channel'."
                )
        is_moved = along or (exact and (axes.components or axes.pseudo))
        return Placed(axes, along) if is_moved else None

    def _guess(self, name: str, axes: Axes) -> Placed | None:
        lengths = [self._axes.shape[axis] for axis in self._axes.space]
        if [axes.shape[axis] for axis in axes.space] == lengths:
            return Placed(axes, dict(enumerate(axes.space)))
        is_list = len(axes.shape) == 1 < len(lengths) or math.prod(axes.shape) <= _FEW
        if is_list and not any(abs(a - b) <= 1 for a in axes.shape for b in lengths):
            return None
        raise Unfit(
            f"the axes of {name!r} are unknown, and its shape {axes.shape} does not tell how it "
            f"lies on the grid of {self.reference!r}, of shape {self._axes.shape}. {_ANNOTATE}"
        )

    def _sizes(self, crop: Crop) -> Sequence[int | None]:
        if isinstance(crop, dict):
            if self._axes.guessed:
                raise Unfit(f"the axes of {self.reference!r} have no names. {_ANNOTATE}")
            by_axis = {self.position(name): size for name, size in crop.items()}
            return list(map(by_axis.get, range(len(self.names))))
        if not isinstance(crop, tuple):
            return [crop] * len(self.names)
        if len(crop) != len(self.names):
            raise Unfit(
                f"it takes a size for each spatial axis, and {self.reference!r}, of shape "
                f"{self._axes.shape}, {'seems to have' if self._axes.guessed else 'has'} "
                f"{list(self.names)}.{f' {_ANNOTATE}' * self._axes.guessed}"
            )
        for name, (_, along) in self.leaves.items():
            if len(set(crop)) > 1 and list(along.values()) != sorted(along.values()):
                raise Unfit(
                    f"{name!r} and {self.reference!r} have their axes in different orders. Give "
                    "the sizes as a dict, by the axes' names."
                )
        return crop

    def _line(self, position: int, size: int | None, repeats: Mapping[str, bool]) -> Line:
        dim = self.names[position]
        # A leaf of length 1 is the same all along the axis.
        on = {name: one for name, one in self.leaves.items() if position in one.along}
        lengths = {name: axes.shape[along[position]] for name, (axes, along) in on.items()}
        full = [name for name in on if lengths[name] > 1] or list(on)
        first = min(full, key=lambda name: (_on_faces(on[name].axes), not on[name].axes.staggered))
        axes, wall = on[first].axes, _wall({name: on[name].axes for name in full}, dim)
        only_nodes = _on_faces(axes) and not axes.staggered
        extra = axes.staggered or (only_nodes and (bool(wall) or repeats[dim]))
        cells = lengths[first] - extra
        if size is not None and size > cells + (extra and only_nodes):
            raise Unfit(f"{first!r} has only {cells + (extra and only_nodes)} along {dim!r}.")
        size = cells if size is None else size - (extra and only_nodes)
        for name in full:
            # A crop takes the same indices of leaves that are up to half a cell apart.
            _compare(
                name, on[name].axes, first, axes, dim, 0 if self._exact else 0.5 / max(cells, 1)
            )
            spare = lengths[name] - cells
            fits = spare == _on_faces(on[name].axes) or (not spare and not wall)
            # Another resolution can still be mirrored and turned. One value more or less cannot.
            if not fits and (abs(spare) <= 1 or size < cells):
                raise Unfit(
                    f"along {dim!r}, {name!r} has {lengths[name]} values and {first!r} has "
                    f"{lengths[first]}, so they lie on different grids. Nodes need "
                    "centering='node', and are one more than the cells."
                )
        places = (on[name].axes.coordinates(dim) for name in (first, *full))
        steps = np.diff(next((one for one in places if one is not None), []))
        return Line(dim, cells, size, wall, abs(steps), -1 if steps.sum() < 0 else 1, only_nodes)


def _rank(axes: Axes) -> tuple[Any, ...]:
    """The leaf that says most about the grid has the highest."""
    named = 0 if axes.guessed else sum(map(_is_named, axes.space_names))
    return named, len(axes.space), not axes.guessed, math.prod(axes.shape[n] for n in axes.space)


def _wall(leaves: Mapping[str, Axes], dim: str) -> str:
    """A leaf that says nothing, such as a mask, goes along with the others."""
    said = {name: axes.sides(dim) for name, axes in leaves.items()}
    said = {name: sides for name, sides in said.items() if set(sides) - _UNSAID}
    for name, sides in said.items():
        if not leaves[name].is_periodic(dim):
            return f"the boundary of {name!r} there is {' and '.join(map(repr, sides))}"
    return "" if said else f"the boundary of {next(iter(leaves))!r} there is unknown"


def _compare(name: str, axes: Axes, other: str, others: Axes, dim: str, room: float) -> None:
    if dim in axes.bounds and dim in others.bounds:
        own, theirs = axes.bounds[dim], others.bounds[dim]
        if not np.allclose(own, theirs, 0, (room + 1e-5) * abs(own[1] - own[0])):
            raise Unfit(
                f"along {dim!r}, {name!r} has the bounds {own} and {other!r} has {theirs}, so "
                "they lie on different grids."
            )
