"""One leaf in one frame, read by the names of its axes, and never more of it than is needed."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    STATIC,
    Interval,
    Shape,
    Source,
    Wanted,
    as_numbers,
    bounds_by_dim,
    is_numeric,
    slab,
    split_basic,
    type_name,
)
from simlog.errors import InputError, MissingDataError
from simlog.tools import edges_around
from simlog.viewer._recording import Recording

Picks: TypeAlias = Mapping[str, int | range]

AT_ONCE = 1 << 22  # values
_LONGEST_AXIS = 1 << 24


class Field:
    def __init__(self, recording: Recording, name: str, frame: int, part: str = "") -> None:
        self.recording, self.leaf = recording, recording.leaf(name)
        self.frame = frame  # which a static leaf shares with its mesh
        self.own_frame = STATIC if self.leaf.is_static else frame
        self.part = part if part in self.leaf.parts else next(iter(self.leaf.parts), "magnitude")
        with recording.reading(self.own_frame):
            if name not in recording.source.view(self.own_frame).leaves:
                raise MissingDataError(f"Frame {frame} has no leaf {name!r}.")
            ((form,),) = recording.source.describe([self.own_frame], [name])
        if not (form.is_numeric and is_numeric(form.dtype)):
            raise InputError(f"At frame {frame}, {name!r} is {type_name(form.kind, form.dtype)}.")
        if self.leaf.panel in ("number", "text"):
            raise InputError(f"{name!r} of {recording.name} cannot be drawn. {self.leaf.why}")
        self.shape, self.axes = form.shape, self.leaf.subject.axes(form.shape)
        usual = self.leaf.axes
        self._parts = [one.axis for one in self.axes.components]
        if self.axes.names != usual.names or any(
            self.axes.shape[axis] != usual.shape[axis] for axis in self._parts
        ):
            raise InputError(
                f"{name!r} has the shape {form.shape} at frame {frame}, and {self.leaf.shape} in "
                "others."
            )
        faces = self.axes.space if self.axes.staggered else ()
        self.sizes = {
            name: size - (axis in faces)
            for axis, (name, size) in enumerate(zip(self.axes.names, self.axes.shape, strict=True))
            if axis not in self._parts
        }
        self.size = math.prod(self.shape)
        self._whole: NDArray[Any] | None = None

    def index(self, picks: Mapping[str, int | slice]) -> tuple[int | slice, ...]:
        """Into the stored array, which may have further axes of length 1."""
        found = [picks.get(name, slice(None)) for name in self.axes.names]
        if len(found) == len(self.shape):
            return tuple(found)
        rest = iter(found)
        return tuple(0 if size == 1 else next(rest) for size in self.shape)

    def stored(self, index: Any) -> NDArray[Any]:
        if self._whole is not None:
            return self._whole[index]
        with self.recording.reading(self.own_frame):
            return _region(self.recording.source, self.leaf.name, self.own_frame, index, self.shape)

    def hold(self) -> None:
        """Say that several reads will follow, which between them cover it."""
        if self._whole is None and self.size <= 4 * AT_ONCE:
            with self.recording.reading(self.own_frame):
                name = self.leaf.name
                self._whole = self.recording.source.leaves(self.own_frame, [name])[name].array

    def entries(self, picks: Picks, order: Sequence[str], *, exact: bool = False) -> NDArray[Any]:
        """[*order, entries]. Other axes need an index in `picks`, and those of `order` may."""
        spans = {name: _span(picks.get(name, range(size))) for name, size in self.sizes.items()}
        faces = self.axes.space_names if self.axes.staggered else ()
        cuts = {
            name: slice(one.start, one.stop + 1) if name in faces else _slice(one)
            for name, one in spans.items()
        }
        array = as_numbers(self.stored(self.index(cuts)), repr(self.leaf.name))
        if faces:
            steps = (spans[name].step if name in faces else 1 for name in self.axes.names)
            array = self.leaf.subject.centred(array)[tuple(slice(None, None, n) for n in steps)]
        first = [self.axes.names.index(name) for name in order]
        array = array.transpose(first + [n for n in range(array.ndim) if n not in first])
        if array.dtype.kind == "c":
            array = np.stack([array.real, array.imag], -1)
        array = array if array.dtype.kind == "f" or exact else array.astype(np.float64)
        return array.reshape(*array.shape[: len(order)], len(self.leaf.entries))

    def values(self, picks: Picks, order: Sequence[str]) -> NDArray[Any]:
        """One number for each place: the chosen part."""
        entries = self.entries(picks, order)
        if entries.shape[-1] == 1:
            return entries[..., 0]
        if self.part in self.leaf.entries:
            return entries[..., self.leaf.entries.index(self.part)]
        found = np.sqrt(np.einsum("...i,...i", entries, entries, dtype=np.float64))
        if np.isfinite(found).all() and not 0 <= found.max(initial=0) < 1e-150:
            return found
        return np.hypot.reduce(entries.astype(np.float64), axis=-1)  # slow, but never overflows

    def slabs(self) -> Iterator[dict[str, range]]:
        """Picks that between them cover it, each small enough to be read at once."""
        sizes = tuple(self.sizes.values())
        if all(sizes):
            sides = slab(sizes, AT_ONCE // len(self.leaf.entries))
            counts = [-(-size // side) for size, side in zip(sizes, sides, strict=True)]
            for corner in np.ndindex(*counts):
                each = zip(self.sizes.items(), corner, sides, strict=True)
                yield {name: range(size)[n * side :][:side] for (name, size), n, side in each}

    def first_fault(self) -> dict[str, int] | None:
        """The first place with a value that is not finite."""
        for picks in self.slabs():
            bad = ~np.isfinite(self.entries(picks, list(picks))).all(axis=-1)
            if bad.any():
                place = np.unravel_index(bad.argmax(), bad.shape)
                return {name: picks[name][n] for name, n in zip(picks, place, strict=True)}
        return None

    # Where the cells of a grid lie.

    @functools.cached_property
    def _bounds(self) -> dict[str, Interval]:
        about = self.leaf.subject.about
        names = self.axes.names if "dims" in about else self.axes.space_names
        found = bounds_by_dim(about, names).items()
        return {name.lower(): ends for name, ends in found if ends[0] != ends[1]}

    def _given(self, name: str) -> NDArray[np.float64] | None:
        places = self.axes.given.get(name)
        if places is None or len(places) != self.sizes[name] or not np.isfinite(places).all():
            return None
        steps = np.diff(places)
        return places if (steps > 0).all() or (steps < 0).all() else None

    def is_placed(self, name: str) -> bool:
        """Whether the axis has coordinates, and not only indices."""
        return name in self._bounds or self._given(name) is not None

    def edges(self, name: str) -> NDArray[np.float64]:
        size = self.sizes[name]
        if not 0 < size <= _LONGEST_AXIS:
            raise InputError(
                f"{self.leaf.name!r} has {size:,} cells along {name} at frame {self.frame}. "
                f"From 1 to {_LONGEST_AXIS:,} can be drawn."
            )
        if (given := self._given(name)) is not None:
            return edges_around(given)
        if name in self._bounds and self.axes.centering == "node" and not self.axes.staggered:
            return edges_around(np.linspace(*self._bounds[name], size))
        return np.linspace(*self._bounds.get(name, (-0.5, size - 0.5)), size + 1)

    def centres(self, name: str) -> NDArray[np.float64]:
        if (given := self._given(name)) is not None:
            return given
        edges = self.edges(name)
        return (
            edges[:-1] / 2 + edges[1:] / 2 if self.is_placed(name) else np.arange(len(edges) - 1.0)
        )

    def cell(self, name: str, place: float) -> int | None:
        """The index of the cell that holds a coordinate."""
        edges = self.edges(name)
        sign = 1 if edges[0] < edges[-1] else -1
        index = int(np.searchsorted(sign * edges, sign * place, "right")) - 1
        return index if 0 <= index < len(edges) - 1 else None

    def same_place(self, other: "Field", at: Mapping[str, int]) -> dict[str, int]:
        """An index along each axis, for the place that `at` names in another grid."""
        found = {}
        for name, size in self.sizes.items():
            index = min(at.get(name, size // 2), other.sizes.get(name, size) - 1)
            if other is not self and name in other.sizes and self.is_placed(name):
                index = int(np.abs(self.centres(name) - other.centres(name)[index]).argmin())
            found[name] = min(index, size - 1)
        return found


class Difference(Field):
    """One run's field less another's."""

    def __init__(self, field: Field, base: Field) -> None:
        vars(self).update(vars(field))
        self.field, self.base = field, base
        entries = field.leaf.entries
        if field.sizes != base.sizes or sorted(entries) != sorted(base.leaf.entries):
            raise InputError(f"The shapes {field.shape} and {base.shape} have no difference.")
        for name in field.sizes:
            if field.axes.rows is None and field.is_placed(name) and base.is_placed(name):
                ours, theirs = field.edges(name), base.edges(name)
                if not np.allclose(ours, theirs, 0, 1e-4 * np.ptp(ours)):
                    raise InputError(f"The two grids lie elsewhere along {name}.")
        self._order = list(map(base.leaf.entries.index, entries))

    def hold(self) -> None:
        self.field.hold()
        self.base.hold()

    def entries(self, picks: Picks, order: Sequence[str], *, exact: bool = False) -> NDArray[Any]:
        ours = self.field.entries(picks, order).astype(np.float64)
        return ours - self.base.entries(picks, order)[..., self._order]


def _region(source: Source, name: str, frame: int, index: Any, shape: Shape) -> NDArray[Any]:
    """`index` has whole numbers and slices."""
    basic = split_basic(index, shape)
    assert basic is not None
    found = source.read([frame], [Wanted(name, None, basic[0])])[name, 0]
    if not basic[0].suits(found.form):
        raise InputError(f"Frame {frame} has been replaced meanwhile.")
    return found.array[basic[1]]


def _span(pick: int | range) -> range:
    return pick if isinstance(pick, range) else range(pick, pick + 1)


def _slice(span: range) -> slice:
    return slice(span.start, span.stop, span.step)
