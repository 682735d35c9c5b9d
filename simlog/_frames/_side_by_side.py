"""Several runs that are read as one: each leaf in the units, axes and components of the first."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from simlog._frames._aligned import AlignedSource
from simlog._frames._moments import Moment
from simlog._model import (
    Alignment,
    Annotation,
    Description,
    Form,
    Source,
    Survey,
    View,
    align,
    unit_conversion,
)
from simlog.errors import CorruptSceneError, InputError, MissingDataError, SimlogError


def comparable_descriptions(
    a: Survey, b: Survey, name: str, frame_a: int, frame_b: int
) -> tuple[Description, Description] | None:
    """A leaf in two runs. None if nothing that is said of it could tell them apart."""
    form_a, form_b = a.form(name, frame_a), b.form(name, frame_b)
    if not (form_a.holds_numbers and form_b.holds_numbers) or len(form_a.shape) != len(
        form_b.shape
    ):
        return None
    said_a, said_b = a.annotation(name, form_a.about), b.annotation(name, form_b.about)
    # A mask or coordinates may have the axes of the leaf that they serve.
    if said_a == said_b == Annotation() and name not in a.said.services:
        return None
    try:
        return a.describe(name, frame_a), b.describe(name, frame_b)
    except (InputError, MissingDataError):
        if said_a != said_b:
            raise
        return None  # What is said does not fit the leaf, but it is the same for both.


class Convention(NamedTuple):
    """How several runs give a leaf."""

    leaf: Description
    path: str  # of the run that set it


class Lineup:
    """The first run with a leaf sets its convention. Later ones fill in what that leaves open.

    `required` are conventions that hold before any run is seen.
    """

    def __init__(self, required: Mapping[str, Convention] = {}) -> None:
        self.conventions, self._required = dict(required), required
        self._has_only_lead = False
        # Leaves need no description for as long as all runs say the same of them as this one.
        self._undescribed: tuple[Survey, Sequence[str]] | None = None
        self._last: tuple[object, dict[str, Alignment]] = None, {}  # what a run said, and needed

    def follow(self, lead: Survey, names: Iterable[str]) -> None:
        """Go by a run that is none of them, if the first of them can be lined up with it."""
        self.add_run(lead, list(filter(lead.has_leaf, names)))
        self._has_only_lead = True

    def add_run(self, survey: Survey, names: Sequence[str]) -> dict[str, Alignment]:
        """As `add`, for these leaves of a run."""
        said = what_is_said(survey.source), names
        if said == self._last[0]:
            self._has_only_lead = False
            return self._last[1]
        if self.conventions or self._undescribed:
            found = self.add(described(survey, names), survey.source.path)
        else:
            self._undescribed, found = (survey, names), {}
        self._last = None if has_coordinates(survey, names) else said, found
        return found

    def add(self, leaves: Mapping[str, Description], path: str) -> dict[str, Alignment]:
        """What brings a run's leaves to the conventions, for those that must change.

        Raises InputError, which names both runs, unless that is certain.
        """
        has_only_lead, self._has_only_lead = self._has_only_lead, False
        try:
            if self._undescribed:
                (first, names), self._undescribed = self._undescribed, None
                self.add(described(first, names), first.source.path)
            found = {name: self.add_leaf(name, leaf, path) for name, leaf in leaves.items()}
        except SimlogError:
            if not has_only_lead:
                raise
            self.conventions = dict(self._required)
            return self.add(leaves, path)
        return {name: one for name, one in found.items() if not one.is_identity}

    def add_leaf(self, name: str, leaf: Description, path: str) -> Alignment:
        common, first_path = self.conventions.setdefault(name, Convention(leaf, path))
        if leaf == common:
            return Alignment()
        if len(leaf.axes) != len(common.axes):  # They can be pooled or listed, and never stacked.
            what = f"{name!r} of {path} to the units of {first_path}"
            units = common.units or leaf.units or ""
            return Alignment(conversion=unit_conversion(leaf.units or units, units, what))
        alignment = align(common, leaf, first_path, path)
        if (fuller := _filled_in(common, leaf, alignment)) != common:
            self.conventions[name] = Convention(fuller, path)
        return alignment


class SideBySide:
    """A `Lineup` of runs that are all at hand, made for each leaf when it is first read.

    With a moment for each, the runs are lined up as they are then.
    """

    def __init__(self, sources: Sequence[Source], moments: Sequence[Moment] = ()) -> None:
        self._sources, self._moments = sources, moments
        self._alignments: dict[str, dict[int, Alignment]] = {}

    @functools.cached_property
    def are_alike(self) -> bool:
        """A quick test, which the scenes that one batch has written pass."""
        views: Sequence[View | None] = [moment.view for moment in self._moments]
        first, *others = map(what_is_said, self._sources, views or itertools.repeat(None))
        if any(other != first for other in others):
            return False
        declared = _declared(self._sources[0])
        return not (declared and has_coordinates(Survey(self._sources[0], declared), ()))

    @functools.cached_property
    def _surveys(self) -> list[Survey]:
        return [Survey(source, _declared(source)) for source in self._sources]

    def sources(self) -> Sequence[Source]:
        if self.are_alike:
            return self._sources
        return [
            LinedUpRun(source, functools.partial(self.alignment, position))
            for position, source in enumerate(self._sources)
        ]

    def alignment(self, position: int, name: str) -> Alignment:
        """For a leaf of one of the runs. Raises InputError, which names two of them."""
        if not self.are_alike and name not in self._alignments:
            self._alignments[name] = self._line_up(name)
        return self._alignments.get(name, {}).get(position, Alignment())

    def _line_up(self, name: str) -> dict[int, Alignment]:
        lineup, found = Lineup(), {}
        for position, run in enumerate(self._surveys):
            if run.has_leaf(name) and run.typical_form(name).holds_numbers:
                frame = self._moments[position].frame_of(name) if self._moments else None
                found[position] = lineup.add_leaf(name, run.describe(name, frame), run.source.path)
        return found


class LinedUpRun(AlignedSource):
    def __init__(self, source: Source, alignment_of: Callable[[str], Alignment | None]) -> None:
        super().__init__(source)
        self._alignment_of = alignment_of

    def changes(self, name: str) -> bool:
        with contextlib.suppress(InputError):  # It is refused when it is read.
            alignment = self._alignment_of(name)
            return alignment is not None and not alignment.is_identity
        return True

    def alignment(self, name: str, frame: int, form: Form) -> tuple[Alignment, str]:
        alignment = self._alignment_of(name) or Alignment()
        if alignment.ndim not in (0, len(form.shape)):
            raise InputError(f"{name!r} does not fit its dims at frame {frame} of {self.path}.")
        return alignment, form.about


def described(survey: Survey, names: Sequence[str]) -> dict[str, Description]:
    """Those of the leaves that hold numbers."""
    return {
        name: survey.describe(name) for name in names if survey.typical_form(name).holds_numbers
    }


def what_is_said(source: Source, view: View | None = None) -> object:
    """Equal for runs, or for views of them, with one structure and the same annotations."""
    views = [view] if view else [one for one, _ in source.views()]
    return _declared(source), [[layout.id for layout in one.layouts] for one in views]


def has_coordinates(survey: Survey, names: Sequence[str]) -> bool:
    """Then only reading them tells which way the axes of one of these leaves run."""
    # A mask or a coordinate has the axes of the leaf that it serves, which is a declared one.
    for name in {*names, *_declared(survey.source)}:
        said = survey.annotation(name)
        if said.coordinates or any(survey.said.axis_leaf(name, dim) for dim in said.dims or ()):
            return True
    return False


def _filled_in(common: Description, leaf: Description, alignment: Alignment) -> Description:
    """Or else metres and kilometres would both agree with a first scene that has no units."""
    order, picks = alignment.order or range(len(leaf.axes)), dict(alignment.components)
    takes_names = common.guessed and not leaf.guessed
    axes = []
    for own, source in zip(common.axes, order, strict=True):
        theirs = leaf.axes[source]
        axis = dataclasses.replace(theirs, index=own.index) if takes_names else own
        placed = theirs if own.positions is None else own
        axes.append(
            dataclasses.replace(
                axis, bounds=placed.bounds, stored_positions=placed.stored_positions
            )
        )
    parts = {part.axis: part for part in common.components if not (takes_names and part.guessed)}
    for part in leaf.components:
        axis_index = order.index(part.axis)
        is_open = axis_index not in parts or (parts[axis_index].guessed and not part.guessed)
        if is_open and axis_index not in picks and axes[axis_index].role == "component":
            parts[axis_index] = part._replace(axis=axis_index)
    return dataclasses.replace(
        common,
        axes=tuple(axes),
        components=tuple(parts[axis] for axis in sorted(parts)),
        units=common.units or leaf.units,
        guessed=common.guessed and leaf.guessed,
    )


def _declared(source: Source) -> dict[str, dict[str, Any]]:
    try:
        return source.declared()
    except CorruptSceneError:  # A scene that has lost its manifest can still be read.
        return {}
