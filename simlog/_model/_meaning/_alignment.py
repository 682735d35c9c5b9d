"""Lining one leaf up with another: the order and direction of axes, of components, and units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model._meaning._description import Axis, Description
from simlog._model._meaning._names import direction_named, runs_downward
from simlog._model._units import Conversion, unit_conversion
from simlog.errors import InputError


@dataclass(frozen=True)
class Alignment:
    """Turns the values of a second leaf into those that a first would hold."""

    order: tuple[int, ...] = ()  # the second's axis for each of the first's; empty if the same
    reversed_axes: tuple[int, ...] = ()  # as the first counts them
    components: tuple[tuple[int, tuple[int, ...]], ...] = ()  # such an axis, and where each is
    conversion: Conversion = Conversion()
    ndim: int = 0

    @property
    def is_identity(self) -> bool:
        moves = self.order or self.reversed_axes or self.components
        return not moves and self.conversion.is_identity

    def shape(self, second: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(second[axis] for axis in self.order) if self.order else second

    def apply(self, values: NDArray[Any]) -> NDArray[Any]:
        """Axes before the leaf's own, such as one of frames, pass through. It may give a view."""
        lead = values.ndim - self.ndim
        if self.order:
            values = values.transpose(*range(lead), *(lead + axis for axis in self.order))
        if self.reversed_axes:
            values = np.flip(values, tuple(lead + axis for axis in self.reversed_axes))
        for axis, places in self.components:
            values = values.take(places, lead + axis)
        return self.conversion(values)


def align(
    first: Description, second: Description, first_where: str = "", second_where: str = ""
) -> Alignment:
    """Raises InputError, which names both, unless it is certain how to line them up.

    What only one of them says is taken to hold for both. Lengths are not compared.
    """
    first_where, second_where = first_where or "the first", second_where or "the second"

    def refusal(what: str, ours: Sequence[str], theirs: Sequence[str], remedy: str) -> InputError:
        return InputError(
            f"{first.name!r} has the {what} {list(ours)} in {first_where}, and {list(theirs)} in "
            f"{second_where}, so the two cannot be lined up. {remedy}"
        )

    conversion = Conversion()
    if first.units and second.units:
        what = f"{first.name!r} of {second_where} to the units of {first_where}"
        conversion = unit_conversion(second.units, first.units, what)
    if _says_nothing(first) or _says_nothing(second):
        return Alignment(conversion=conversion)
    if (partners := _partners(first, second)) is None:
        raise refusal("axes", first.dims, second.dims, "Annotate them with the same dims.")
    pairs = list(zip(first.axes, partners, strict=True))
    reversed_axes = tuple(a.index for a, b in pairs if _is_placed(a, b) and a.falls != b.falls)
    if first.staggered != second.staggered or (first.staggered and reversed_axes):
        raise InputError(
            f"{first.name!r} lies on other faces or cells in {first_where} than in "
            f"{second_where}, so the two cannot be lined up."
        )
    components = []
    theirs = {part.axis: part for part in second.components}
    for ours in first.components:
        other = theirs.get(partners[ours.axis].index)
        if other is None or not (ours.labels and other.labels):
            continue
        wanted, given = ([label.lower() for label in one.labels] for one in (ours, other))
        if len(set(given)) < len(given):
            wanted, given = list(ours.labels), list(other.labels)
        if sorted(wanted) == sorted(given):
            if wanted != given:
                components.append((ours.axis, tuple(map(given.index, wanted))))
        elif not (ours.guessed or other.guessed):
            raise refusal("components", ours.labels, other.labels, "Give them the same names.")
    order = tuple(axis.index for axis in partners)
    order = () if order == tuple(range(len(order))) else order
    return Alignment(order, reversed_axes, tuple(components), conversion, len(first.axes))


def _says_nothing(leaf: Description) -> bool:
    """Whether nothing is said of its axes. A bare prediction is taken to lie as its truth does."""
    is_placed = any(axis.positions is not None for axis in leaf.space)
    is_labelled = not all(part.guessed for part in leaf.components)
    return (leaf.guessed or leaf.kind == "scalar") and not (is_placed or is_labelled)


def _is_placed(*axes: Axis) -> bool:
    return all(axis.length > 1 and (axis.bounds or axis.is_stretched) for axis in axes)


def _same_direction(a: Axis, b: Axis) -> bool:
    """As of "lon" and "x". Rows and depths are counted downward, and so are no y or z."""
    direction = direction_named(a.name)
    is_alike = direction is not None and direction == direction_named(b.name)
    return is_alike and runs_downward(a.name) == runs_downward(b.name)


def _partners(first: Description, second: Description) -> list[Axis] | None:
    """The second's axis for each of the first's."""
    if len(first.axes) != len(second.axes):
        return None
    rules: list[Callable[[Axis, Axis], bool]] = [
        lambda a, b: a.name.lower() == b.name.lower(),
        _same_direction,
        lambda a, b: a.role == b.role and a.role not in ("space", "other"),
    ]
    if first.guessed or second.guessed:
        is_labelled = all(not part.guessed for one in (first, second) for part in one.components)
        rules = [
            lambda a, b: is_labelled and a.role == b.role == "component",
            lambda a, b: True,
        ]
    found: dict[int, Axis] = {}
    free = list(second.axes)
    for rule in rules:
        for axis in first.axes:
            partner = next((other for other in free if rule(axis, other)), None)
            if partner is not None and axis.index not in found:
                found[axis.index] = partner
                free.remove(partner)
    return None if free else [found[axis.index] for axis in first.axes]


def displacement(first: Description, second: Description) -> str | None:
    """How two leaves differ in where they lie, if they do by more than half a cell."""
    partners = _partners(first, second) or ()
    for ours, theirs in zip(first.axes, partners, strict=False):
        a, b = ours.positions, theirs.positions
        if a is None or b is None or not _is_placed(ours, theirs):
            continue
        if ours.units and theirs.units:
            b = unit_conversion(theirs.units, ours.units, f"the axis {ours.name!r}")(b)
        a, b = np.sort(a), np.sort(b)
        if len(a) != len(b):
            a, b = a[[0, -1]], b[[0, -1]]
        # Programs differ by up to a cell in where they say that a grid ends.
        cell = (a[-1] - a[0]) / (min(ours.length, theirs.length) - 1)
        if np.abs(a - b).max() > 0.501 * cell:
            return f"along {ours.name}, {_span(ours)} against {_span(theirs)}"
    return None


def _span(axis: Axis) -> str:
    positions = np.frombuffer(axis.stored_positions)
    start, end = axis.bounds or (positions[0], positions[-1])
    return f"{start:g} to {end:g} {axis.units or ''}".rstrip()
