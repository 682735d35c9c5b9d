"""A source that shows another's leaves in other units, or with their axes in another order."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    Alignment,
    Apart,
    Conversion,
    Delivery,
    Form,
    Frames,
    Picks,
    Shape,
    Source,
    Survey,
    TimeUnits,
    View,
    Wanted,
    take,
)
from simlog.errors import InputError


class AlignedSource(Source):
    """Leaves that need no change are read as quickly as ever. The others come frame by frame."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.path, self.format = source.path, source.format
        self.requests, self.identity, self.origin = source.requests, source.identity, source.origin
        self.folder = source.folder

    @abc.abstractmethod
    def changes(self, name: str) -> bool:
        """Whether a leaf may need an alignment in some frame."""

    @abc.abstractmethod
    def alignment(self, name: str, frame: int, form: Form) -> tuple[Alignment, str]:
        """For a leaf with numbers, and its `about` afterwards. It may raise InputError."""

    def describe(
        self, frames: Frames, names: Sequence[str], *, sizes: bool = False
    ) -> list[list[Form]]:
        described = [list(row) for row in self.source.describe(frames, names, sizes=sizes)]
        for column, name in enumerate(names):
            if self.changes(name):
                for frame, row in zip(frames, described, strict=True):
                    with contextlib.suppress(InputError):  # It is refused when it is read.
                        row[column], _ = self._aligned_form(name, int(frame), row[column])
        return described

    def read(self, frames: Frames, wanted: Sequence[Wanted], rows: Frames | None = None) -> Apart:
        unchanged = [one for one in wanted if not self.changes(one.name)]
        changed = [one for one in wanted if self.changes(one.name)]
        if not changed:
            return self.source.read(frames, wanted, rows)
        delivery = Delivery(len(frames), rows)
        for position, frame in enumerate(map(int, frames)):
            found = self.source.leaves(frame, [one.name for one in changed])
            for one in changed:
                form, alignment = self._aligned_form(one.name, frame, found[one.name].form)
                array = self.aligned(one.name, found[one.name].array, alignment)
                _deliver(delivery, one, position, form, array)
        return delivery.apart | (self.source.read(frames, unchanged, rows) if unchanged else {})

    def aligned(self, name: str, array: NDArray[Any], alignment: Alignment) -> NDArray[Any]:
        """A fill value is in no unit, and stays as it is."""
        aligned = alignment.apply(array)
        if not alignment.conversion.is_identity:
            moving = dataclasses.replace(alignment, conversion=Conversion())
            for fill in self._survey.annotation(name).missing.fill_values:
                with np.errstate(over="ignore"):
                    aligned = np.where(moving.apply(array) == fill, fill, aligned)
        return aligned

    @functools.cached_property
    def _survey(self) -> Survey:
        return Survey(self.source)

    def _aligned_form(self, name: str, frame: int, form: Form) -> tuple[Form, Alignment]:
        if not form.holds_numbers:
            return form, Alignment()
        alignment, about = self.alignment(name, frame, form)
        form = form._replace(shape=alignment.shape(form.shape), about=about)
        if not alignment.conversion.is_identity:
            form = form._replace(dtype=alignment.conversion.dtype(form.dtype), extremes=None)
        return form, alignment

    def glance(self, frame: int, name: str, index: Any) -> NDArray[Any] | None:
        return None if self.changes(name) else self.source.glance(frame, name, index)

    def tile(self, frame: int, name: str) -> Shape | None:
        if not self.changes(name):
            return self.source.tile(frame, name)
        return self.describe([frame], [name])[0][0].shape

    # The rest is the other source's.

    def frames(self) -> NDArray[np.int64]:
        return self.source.frames()

    def times(self, frames: Frames | None = None) -> NDArray[np.float64]:
        return self.source.times(frames)

    def time_units(self) -> TimeUnits | None:
        return self.source.time_units()

    def properties(self) -> dict[str, Any]:
        return self.source.properties()

    def declared(self) -> dict[str, dict[str, Any]]:
        return self.source.declared()

    def revision(self) -> object:
        return self.source.revision()

    def is_being_written(self) -> bool | None:
        return self.source.is_being_written()

    def writes(self, count: int | None = None) -> tuple[int, int]:
        return self.source.writes(count)

    def views(self) -> list[tuple[View, NDArray[np.int64]]]:
        return self.source.views()

    def view(self, frame: int) -> View:
        return self.source.view(frame)

    def frames_at_once(self, names: Collection[str]) -> int:
        return self.source.frames_at_once(names)


def _deliver(
    delivery: Delivery, wanted: Wanted, position: int, form: Form, array: NDArray[Any]
) -> None:
    def fill(out: NDArray[Any], picks: Picks | None) -> None:
        out[...] = take(np.asarray(array), picks)

    delivery.put(wanted, position, form, fill)
