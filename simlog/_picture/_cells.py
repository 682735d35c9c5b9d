"""A picture's numbers: those of a stored leaf, of one lined up with another, or a difference."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    Axis,
    Conversion,
    Description,
    Survey,
    align,
    displacement,
    ordinary,
    type_name,
    unit_conversion,
)
from simlog.errors import InputError

Guard = Callable[[], contextlib.AbstractContextManager[Any]]


def plain_units(units: str) -> str:
    """Degrees east and north are one unit, also where no units library is installed."""
    return re.sub(r"(?i)^degrees?_?(e|east|n|north)?$", "degree", units)


def conversion(own: str | None, wanted: str | None, what: str) -> Conversion:
    """From one unit to another. Numbers without units are taken to have the wanted ones."""
    if not (own and wanted):
        return Conversion()
    return unit_conversion(plain_units(own), plain_units(wanted), what)


def _axis_in(axis: Axis, units: str | None) -> Axis:
    if not (axis.units and units) or axis.units == units:
        return axis
    convert = conversion(axis.units, units, f"the axis {axis.name!r}")
    bounds = axis.bounds and tuple(convert(axis.bounds))
    positions = convert(np.frombuffer(axis.stored_positions)).tobytes()
    return dataclasses.replace(axis, units=units, bounds=bounds, stored_positions=positions)


class Cells(Protocol):
    """One frame of a leaf, at the cells' centres."""

    leaf: Description
    is_complex: bool

    def read(self, picks: Sequence[range]) -> NDArray[Any]:
        """A part, masked where cells are missing. Each pick rises, and no component is left out."""

    def curvilinear(self, direction: str) -> NDArray[Any]:
        """The positions along one of `leaf.curvilinear`, which broadcast against the values."""


class StoredCells:
    """A stored leaf, of which only the picked part is read. `guard` surrounds each read."""

    def __init__(
        self,
        survey: Survey,
        name: str,
        frame: int,
        *,
        units: str | None = None,
        space_units: Mapping[str, str] = {},
        guard: Guard = contextlib.nullcontext,
    ) -> None:
        """Values that have other units are converted to `units`, and positions to `space_units`.

        Those are by direction, or by the name of an axis that has none.
        """
        self._survey, self._frame, self._guard = survey, frame, guard
        with guard():
            self._stored = stored = survey.describe(name, frame)
            forms = [survey.form(leaf, frame) for leaf in stored.leaves]
        for form in forms:
            if not form.holds_numbers:
                kind = type_name(form.kind, form.dtype)
                raise InputError(f"At frame {frame}, {name!r} holds {kind}, not numbers.")
        self.is_complex = any(ordinary(form.dtype).kind == "c" for form in forms)
        self._convert, self._space_units = conversion(stored.units, units, repr(name)), space_units
        leaf = stored.at_centres()
        self.leaf = dataclasses.replace(
            leaf,
            units=leaf.units and (units or leaf.units),
            axes=tuple(
                _axis_in(one, space_units.get(one.direction or one.name)) for one in leaf.axes
            ),
            box={direction: tuple(self._convert(ends)) for direction, ends in leaf.box.items()},
        )

    def read(self, picks: Sequence[range]) -> NDArray[Any]:
        stored = self._stored
        if not stored.staggered:
            return self._convert(self._read_stored(tuple(picks)))
        pairs = list(zip(stored.axes, picks, strict=True))
        faces = tuple(
            range(pick.start, min(pick.stop + 1, axis.length)) if axis.role == "space" else pick
            for axis, pick in pairs
        )
        steps = (pick.step if axis.role == "space" else 1 for axis, pick in pairs)
        centred = stored.centred(self._read_stored(faces))
        return self._convert(centred[tuple(slice(None, None, step) for step in steps)])

    def _read_stored(self, picks: tuple[range, ...]) -> NDArray[Any]:
        with self._guard():
            return self._survey.read_region(self._stored, self._frame, picks)

    def curvilinear(self, direction: str) -> NDArray[Any]:
        leaf = self.leaf.curvilinear[direction]
        with self._guard():
            values = self._survey.read_beside(self.leaf, leaf, self._frame)
        units = self._survey.annotation(leaf).units
        return conversion(units, self._space_units.get(direction), repr(leaf))(values)


class LinedUpCells:
    """Another run's cells, as if they were stored like `model`. `places` name the two runs."""

    def __init__(self, cells: Cells, model: Cells, places: tuple[str, str]) -> None:
        self._cells, self._model = cells, model
        ours, theirs = model.leaf, cells.leaf
        self._alignment = align(ours, theirs, *places)
        if self._alignment.shape(theirs.shape) != ours.shape:
            raise InputError(
                f"{ours.name!r} has the shape {ours.shape} in {places[0]}, and {theirs.shape} in "
                f"{places[1]}, so the two have no difference."
            )
        if apart := displacement(ours, theirs):
            raise InputError(f"{ours.name!r} has other bounds {apart} in {' and '.join(places)}.")
        self.leaf = dataclasses.replace(ours, units=ours.units or theirs.units)
        self.is_complex = cells.is_complex

    def read(self, picks: Sequence[range]) -> NDArray[Any]:
        own = list(picks)
        for axis in self._alignment.reversed_axes:
            last, pick = self.leaf.shape[axis] - 1, picks[axis]
            own[axis] = range(last - pick[-1], last - pick[0] + 1, pick.step)
        order = self._alignment.order or range(len(own))
        values = self._alignment.apply(self._cells.read([own[n] for n in np.argsort(order)]))
        if self._model.leaf.missing and not self._cells.leaf.missing:
            # A prediction seldom says where the land is.
            return np.ma.MaskedArray(values, np.ma.getmaskarray(self._model.read(picks)))
        return values

    def curvilinear(self, direction: str) -> NDArray[Any]:
        return self._model.curvilinear(direction)


class DifferenceCells:
    """`cells` less `base`, which are stored alike."""

    def __init__(self, cells: Cells, base: Cells) -> None:
        self._cells, self._base = cells, base
        self.leaf, self.is_complex = base.leaf, cells.is_complex or base.is_complex

    def read(self, picks: Sequence[range]) -> NDArray[Any]:
        wide = np.complex128 if self.is_complex else np.float64
        with np.errstate(all="ignore"):
            return self._cells.read(picks).astype(wide) - self._base.read(picks).astype(wide)

    def curvilinear(self, direction: str) -> NDArray[Any]:
        return self._base.curvilinear(direction)
