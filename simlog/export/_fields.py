"""A quantity as VTK and The Well take it: at the cells' centres, with the axes in space first."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Axis, Components, Description
from simlog.export._columns import Column, Columns, written_labels


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    """A leaf, or a vector that has a leaf for each component."""

    description: Description
    columns: tuple[Column, ...]

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def leaves(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def column(self) -> Column:
        """The first. All are in the same frames, with the same shapes."""
        return self.columns[0]

    @functools.cached_property
    def place_axes(self) -> tuple[Axis, ...]:
        """Those in space, in the order x, y, z, or the one that counts points or cells."""
        leaf = self.description
        if leaf.kind in ("scalar", "other"):
            return ()
        return (leaf.rows,) if leaf.rows else leaf.space_xyz

    @functools.cached_property
    def lengths(self) -> tuple[int | tuple[int, ...], ...]:
        """Of `place_axes`, in cells; by frame where they change."""
        stored = (self.column.lengths(axis.index) for axis in self.place_axes)
        return tuple(map(_one_less, stored) if self.description.staggered else stored)

    @functools.cached_property
    def value_axes(self) -> list[Axis]:
        """The others that are longer than 1, with that of named channels last."""
        places = {axis.index for axis in self.place_axes}
        axes = [one for one in self.description.axes if one.index not in places and one.length != 1]
        return sorted(axes, key=lambda axis: bool(self._part(axis).channels))

    @property
    def channels(self) -> tuple[str, ...]:
        """The names along the last of `value_axes`, if those are channels and not a vector."""
        return self._part(self.value_axes[-1]).channels if self.value_axes else ()

    def _part(self, axis: Axis) -> Components:
        parts = (part for part in self.description.components if part.axis == axis.index)
        return next(parts, Components(axis.index, (), ()))

    def labels(self, axis: Axis) -> tuple[str, ...]:
        return written_labels(self._part(axis))

    def directions(self, axis: Axis) -> tuple[str, ...]:
        """The direction of each entry along one of `value_axes`, if they have any."""
        alone = dataclasses.replace(self.description, components=(self._part(axis),))
        return alone.vector_directions

    def arranged(self, arrays: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """The values along `place_axes` and then `value_axes`. Leading axes pass through."""
        parts = [np.asarray(arrays[name]) for name in self.leaves]
        array = np.stack(parts, -1) if len(parts) > 1 else parts[0]
        if not self.place_axes and self.column.shapes is not None and not self.channels:
            return array
        array = self.description.centred(array)
        lead = array.ndim - len(self.description.axes)
        kept = [*range(lead), *(lead + one.index for one in (*self.place_axes, *self.value_axes))]
        single = [axis for axis in range(array.ndim) if axis not in kept]
        return array.transpose(kept + single).reshape([array.shape[axis] for axis in kept])

    def missing(self, arrays: Mapping[str, NDArray[Any]]) -> NDArray[np.bool]:
        """Of one frame, along `place_axes`: where all its values are missing."""
        masks = self.arranged({name: np.ma.getmaskarray(arrays[name]) for name in self.leaves})
        return np.asarray(masks.all(axis=tuple(range(len(self.place_axes), masks.ndim))))


def _one_less(lengths: int | tuple[int, ...]) -> int | tuple[int, ...]:
    return lengths - 1 if isinstance(lengths, int) else tuple(max(n - 1, 0) for n in lengths)


def joined_vectors(found: Columns, columns: Sequence[Column]) -> Iterator[Field]:
    """A field for each column, but one for the components of a vector that always come together."""
    by_name = {column.name: column for column in columns}
    for column in columns:
        vector = column.description.vector
        parts = [by_name[name] for name in vector.leaves if name in by_name] if vector else []
        is_whole = (
            vector
            and len(parts) == len(vector.leaves)
            and all(_in_step(column, one) for one in parts)
        )
        if not vector or not is_whole or found.survey.has_leaf(vector.name):
            yield Field(column.description, (column,))
        elif column is parts[0]:
            whole = found.survey.describe(vector.name, column.frame)
            yield Field(whole, tuple(parts))


def _in_step(one: Column, other: Column) -> bool:
    return (
        (one.static, one.shape) == (other.static, other.shape)
        and np.array_equal(one.present, other.present)  # type: ignore[arg-type]
        and np.array_equal(one.shapes, other.shapes)  # type: ignore[arg-type]
    )
