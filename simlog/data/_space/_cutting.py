"""Reading an example's box of each leaf, and putting it into the batch as the symmetries say."""

import contextlib
import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    Alignment,
    Components,
    Description,
    Region,
    Shown,
    Source,
    Survey,
    Wanted,
    exact_dtype,
    is_numeric,
    require_leaves,
    whole_number,
)
from simlog.data._space._grid import Crop, Grid, UnsuitableGrid
from simlog.data._space._moves import LeafTurn, leaf_turn
from simlog.data._space._symmetries import Flip, Roll, Symmetry, Turn, then, unturned
from simlog.data._space._vectors import (
    checked_vectors,
    families,
    require_known_handedness,
    require_no_lookalikes,
)
from simlog.errors import InputError, InputTypeError

_ALL = slice(None)


class _AxisRead(NamedTuple):
    """What one read takes along an axis, and which parts of that go where in the box."""

    pick: range
    pastes: list[tuple[slice, slice]] | None = None  # None if it is all of the box, in order


def _axis_reads(length: int, period: int, start: int, count: int) -> list[_AxisRead]:
    if start + count <= length:
        return [_AxisRead(range(start, start + count))]
    before, after = slice(period - start), slice(period - start, None)
    rest = count - (period - start)
    if count >= period:  # Two reads would decode the tiles at the seam twice.
        return [_AxisRead(range(length), [(slice(start, period), before), (slice(rest), after)])]
    return [
        _AxisRead(range(start, period), [(_ALL, before)]),
        _AxisRead(range(rest), [(_ALL, after)]),
    ]


@contextlib.contextmanager
def _blamed(what: str, path: str) -> Iterator[None]:
    try:
        yield
    except UnsuitableGrid as reason:
        raise InputError(f"Cannot apply {what} to {path}: {reason}") from None


class ExampleCutter:
    """Makes the examples of all scenes whose leaves lie alike."""

    def __init__(
        self,
        grid: Grid,
        names: Iterable[str],
        dtypes: Mapping[str, np.dtype[Any]],
        kin: Mapping[str, Components],
        symmetries: Sequence[Symmetry],
        path: str,
    ) -> None:
        self._grid, self.dtypes = grid, dtypes
        self.shapes = {name: grid.shape_of(name) for name in names if name in grid.leaves}
        self._still = unturned(len(grid.names))
        self._choices: list[list[Turn]] = []
        self._leaf_turns = {self._still: {name: LeafTurn(name) for name in self.shapes}}
        rolled, reached = set[int](), {self._still}
        for symmetry in symmetries:
            with _blamed(repr(symmetry), path):
                rolled.update(symmetry._rolled(grid))
                self._require_one_resolution(rolled)
                self._choices.append(symmetry._turns(grid))
                reached = {then(a, b) for a in reached for b in self._choices[-1]}
                for turn in sorted(reached - self._leaf_turns.keys()):
                    self._leaf_turns[turn] = {
                        name: self._checked(name, leaf_turn(grid, turn, name, kin.get(name)))
                        for name in self.shapes
                    }
        self._starts = [  # how many there are along each axis
            line.cells
            if not line.wall and (line.size < line.cells or position in rolled)
            else line.cells - line.size + 1
            for position, line in enumerate(grid.axes)
        ]

    def _require_one_resolution(self, positions: set[int]) -> None:
        for name, (leaf, along) in self._grid.leaves.items():
            for position in positions & along.keys():
                line, length = self._grid.axes[position], leaf.shape[along[position]]
                if length not in (1, line.cells, line.cells + 1):
                    raise UnsuitableGrid(
                        f"along {line.name!r}, {name!r} has {length} values on a grid of "
                        f"{line.cells} cells, so no shift suits both."
                    )

    def _checked(self, name: str, found: LeafTurn) -> LeafTurn:
        dtype = self.dtypes[found.origin]
        is_signed = dtype.kind not in "bu" and is_numeric(dtype)
        if not is_signed and any(move.negated for move in found.moves):
            raise UnsuitableGrid(f"{found.origin!r} changes its sign, and is of the dtype {dtype}.")
        if self.dtypes[name] != dtype:
            raise UnsuitableGrid(
                f"it turns {found.origin!r} into {name!r}, which has another dtype."
            )
        return found

    def reach(self, name: str, centre: NDArray[Any], spread: NDArray[Any]) -> float:
        """How many spreads from the centre a symmetry can take a value that was within one."""
        shape, farthest = (1, *self.shapes[name]), 1.0
        centre, spread = (np.broadcast_to(one, shape) for one in (centre, abs(spread)))
        found = (one[name] for one in self._leaf_turns.values() if one[name].origin == name)
        for source, target, negated, _ in (move for one in found for move in one.moves):
            ends = centre[source], spread[source], centre[target], spread[target]
            old, size, new, unit = (one.flat[0] for one in ends)
            farthest = max(farthest, (abs((-old if negated else old) - new) + size) / unit)
        return farthest

    def fill(
        self, source: Source, frames: Sequence[int], draw: int, outs: Mapping[str, NDArray[Any]]
    ) -> None:
        """Make these leaves of one example. The digits of `draw` are its random choices."""
        starts, turn = [], self._still
        for count in self._starts:
            draw, start = divmod(draw, count)
            starts.append(start)
        for choices in self._choices:
            draw, chosen = divmod(draw, len(choices))
            turn = then(turn, choices[chosen])
        leaf_turns, boxes = self._leaf_turns[turn], {}
        for name, out in outs.items():
            origin = leaf_turns[name].origin
            boxes[origin] = out
            if leaf_turns[name].order:
                boxes[origin] = np.empty((len(out), *self._grid.shape_of(origin)), out.dtype)
        parts = [
            [(name, box, reads) for reads in self._parts(name, starts, turn)]
            for name, box in boxes.items()
        ]

        def read_parts() -> None:
            """Where the box wraps round, all its parts must come from one write of a frame."""
            shown = source.resolve(frames)
            for together in itertools.zip_longest(*parts):
                self._read(source, shown, list(filter(None, together)))

        source.consistently(read_parts)
        for name, out in outs.items():
            if leaf_turns[name].order and out.size:
                leaf_turns[name].follow(boxes[leaf_turns[name].origin], out)

    def _parts(self, name: str, starts: list[int], turn: Turn) -> Iterator[tuple[_AxisRead, ...]]:
        """One, unless the box wraps round."""
        leaf, along = self._grid.leaves[name]
        by_axis = [[_AxisRead(range(length))] for length in leaf.shape]
        for position, axis in along.items():
            line, length = self._grid.axes[position], leaf.shape[axis]
            if length > 1:
                start = starts[position]
                # Of periodic nodes, each cell has its lower one, which in a mirror is its upper.
                is_lower = length == line.cells and leaf.centering == "node" and not line.only_nodes
                if is_lower and turn[position][1] < 0:
                    start = (start + 1) % length
                count = length - line.cells + line.size
                by_axis[axis] = _axis_reads(length, line.cells, start, count)
        return itertools.product(*by_axis)

    def _read(
        self,
        source: Source,
        frames: Sequence[Shown],
        parts: list[tuple[str, NDArray[Any], tuple[_AxisRead, ...]]],
    ) -> None:
        wanted = []
        for name, box, reads in parts:
            picks, pastes = zip(*reads, strict=True) if reads else ((), ())
            region, dtype = Region(self._grid.leaves[name].leaf.shape, picks), self.dtypes[name]
            is_direct = box.dtype == dtype and not any(pastes)
            room = box if is_direct else np.empty((len(box), *region.sizes), dtype)
            wanted.append(Wanted(name, room, region))
        apart = source.read_resolved(frames, wanted)
        for (name, box, reads), (_, room, region) in zip(parts, wanted, strict=True):  # type: ignore[assignment]
            assert room is not None
            if apart:
                odd = {n: one for (leaf, n), one in apart.items() if leaf == name}
                for position, (form, *_) in odd.items():
                    if not region.suits(form):
                        raise InputError(
                            f"Cannot crop or turn {name!r}: in {source.path} it has the shape "
                            f"{form.shape} at frame {frames[position].number}, and {region.shape} "
                            "in others."
                        )
                rows = [odd[n].array if n in odd else room[n] for n in range(len(room))]
                room = np.stack([cast(row, box.dtype, repr(name)) for row in rows])
            if room is not box:
                room = cast(room, box.dtype, repr(name))
                for pairs in itertools.product(*(one or [(_ALL, _ALL)] for _, one in reads)):
                    box[:, *(to for _, to in pairs)] = room[:, *(of for of, _ in pairs)]


def cast(array: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """The values of a leaf in its batches' dtype, unless that would round an integer."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "iu" and exact_dtype([array, np.empty(0, dtype)]).kind == "O":
        raise InputError(
            f"{name} is {array.dtype} in some places and of another dtype in others, so its "
            f"batches are {dtype}, which would round its integers beyond 2**53. Store it in one "
            "dtype, or read those scenes apart."
        )
    return array.astype(dtype)


def _checked_crop(crop: Any) -> Crop:
    def size(value: Any) -> int | None:
        return None if value is None else whole_number("A size in crop", value, 1)

    if crop is None or isinstance(crop, numbers.Integral):
        return size(crop)
    if isinstance(crop, Mapping):
        return {str(name): size(value) for name, value in crop.items()}
    if isinstance(crop, str) or not isinstance(crop, Iterable):
        raise InputTypeError(
            f"crop is a size for each spatial axis, as in (64, 64) or {{'x': 64}}, not {crop!r}."
        )
    return tuple(map(size, crop))


def _plane(survey: Survey, name: str, leaf: Description, axis: int, index: int) -> NDArray[Any]:
    """One plane of the leaf in its last frame."""
    picks = list(map(range, leaf.shape))
    picks[axis] = picks[axis][index:][:1]
    wanted = Wanted(name, None, Region(leaf.shape, tuple(picks)))
    found = survey.source.read(survey.frames_with([name])[-1:], [wanted])
    return found[name, 0].array.astype(complex)


def _repeats(survey: Survey, leaves: Mapping[str, Description], dim: str) -> bool:
    """Whether the last node is the first again. Spectral codes, for one, leave it out."""
    for name, leaf in leaves.items():
        for axis in leaf.space if leaf.centering == "node" else ():
            if axis.name != dim or not axis.is_periodic or axis.length <= 2:
                continue
            first, second, last = (_plane(survey, name, leaf, axis.index, n) for n in (0, 1, -1))
            step, seam = np.nansum(abs(second - first)), np.nansum(abs(last - first))
            if seam > 0.1 * step:  # Under a tolerance, the two need not be equal.
                return False
    return True


class CropAndSymmetries:
    """A reader's crop and symmetries."""

    def __init__(self, crop: Any, augment: Any, vectors: Any) -> None:
        self._crop, self._vectors = _checked_crop(crop), checked_vectors(vectors)
        listed = [augment] if isinstance(augment, Symmetry) else () if augment is None else augment
        self._symmetries = tuple(listed) if isinstance(listed, Iterable) else (listed,)
        if not all(isinstance(one, Symmetry) for one in self._symmetries):
            raise InputTypeError(
                "augment is a list of symmetries, as in [simlog.data.Flip(), simlog.data.Roll()], "
                f"not {augment!r}. A function of your own goes in transform."
            )
        self._known: dict[Any, ExampleCutter] = {}
        self._last: tuple[object, ExampleCutter] | None = None

    def __bool__(self) -> bool:
        return self._crop is not None or bool(self._symmetries)

    def __repr__(self) -> str:
        crop = [] if self._crop is None else [f"crop={self._crop}"]
        return " and ".join([*crop, *map(repr, self._symmetries)])

    def cutter(
        self,
        survey: Survey,
        names: Sequence[str],
        alignments: Mapping[str, Alignment],
        likeness: object,
    ) -> ExampleCutter:
        """For these leaves as they are stored. Raises InputError for what it cannot treat.

        A scene with the `likeness` of the last one needs no description.
        """
        if self._last and self._last[0] == (likeness, alignments):
            return self._last[1]
        leaves = {name: survey.describe(name) for name in names}
        kin = self._families(survey, leaves) if self._symmetries else {}
        leaves |= {one: survey.describe(one) for family in kin.values() for one in family.labels}
        dtypes = {name: survey.typical_form(name).dtype for name in leaves}
        dims = dict.fromkeys(axis.name for leaf in leaves.values() for axis in leaf.space)
        repeats = {dim: _repeats(survey, leaves, dim) for dim in dims}
        orders = {name: one.order for name, one in alignments.items()}
        key = tuple(tuple(one.items()) for one in (leaves, dtypes, kin, repeats, orders))
        if key not in self._known:
            path = survey.source.path
            with _blamed(repr(self), path):
                grid = Grid(leaves, self._crop, bool(self._symmetries), repeats, orders)
            cutter = ExampleCutter(grid, names, dtypes, kin, self._symmetries, path)
            with _blamed(repr(self), path):
                self._require_known_directions(survey, grid, kin)
            self._known[key] = cutter
        # Only values tell where coordinates lie, and whether the last node repeats the first.
        has_values = any(axis.coordinate for leaf in leaves.values() for axis in leaf.axes)
        if likeness and not has_values and all(one.centering != "node" for one in leaves.values()):
            self._last = (likeness, alignments), self._known[key]
        return self._known[key]

    def _families(self, survey: Survey, leaves: Mapping[str, Description]) -> dict[str, Components]:
        said = [name for one in self._vectors or () for name in one.values()]
        require_leaves(said, list(survey.leaves), survey.source.path, "vectors")
        axes = [axis for leaf in leaves.values() for axis in leaf.space]
        space = list(dict.fromkeys(axis.name for axis in axes))
        coordinates = {axis.coordinate: axis.name for axis in axes if axis.coordinate}
        kin = families(survey.leaves, space, coordinates, self._vectors)
        return {n: kin[n] for n in leaves if n in kin and (leaves[n].space or n in said)}

    def _require_known_directions(self, survey: Survey, grid: Grid, kin: Mapping[str, Any]) -> None:
        leaves = {
            name: one.leaf for name, one in grid.leaves.items() if one.leaf.purpose == "values"
        }
        if any(isinstance(one, Flip) for one in self._symmetries):
            require_known_handedness(leaves)
        if self._vectors is None and not all(isinstance(one, Roll) for one in self._symmetries):
            dims = {name: survey.annotation(name).dims or () for name in survey.leaves}
            scalars = [name for name in dims if {*dims[name]} == {*grid.names}]
            known = {name for family in kin.values() for name in family.labels}
            require_no_lookalikes({n: one for n, one in leaves.items() if n not in known}, scalars)
