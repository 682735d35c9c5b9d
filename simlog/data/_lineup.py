"""Bringing the scenes of a dataset to one convention: units, axes and the order of components."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from simlog._frames import AlignedSource
from simlog._model import Alignment, Description, Form, Source, Survey, align, unit_conversion
from simlog.errors import InputError, SimlogError
from simlog.scene import Run, reopened, source_of


class Convention(NamedTuple):
    """How a dataset gives a leaf."""

    leaf: Description
    path: str  # of the scene that set it


class Lineup:
    """The first scene with a leaf sets its convention. Later ones fill in what that leaves open.

    `required` are conventions that hold before any scene is seen. `lead` is a scene outside the
    dataset to go by, if the first one inside can be lined up with it.
    """

    def __init__(
        self,
        names: Sequence[str] | None = None,
        lead: Run | None = None,
        required: Mapping[str, Convention] = {},
    ) -> None:
        self.conventions, self.lead = dict(required), lead
        self._required, self._has_only_lead = required, False
        # Leaves need no description for as long as all scenes say the same of them as this one.
        self._undescribed: tuple[Survey, Sequence[str]] | None = None
        self._said: object = None
        if lead is not None:
            with contextlib.suppress(SimlogError):  # It may have been left out for its damage.
                survey = Survey(source_of(reopened(lead)))
                self.add_scene(survey, list(filter(survey.has_leaf, names or survey.leaves)))
            self._has_only_lead = True

    def add_scene(self, survey: Survey, names: Sequence[str]) -> dict[str, Alignment]:
        """As `add`, for these leaves of a scene."""
        if not self.conventions:
            if self._undescribed is None:
                self._undescribed = survey, names
                self._said = None if has_coordinates(survey, names) else _said(survey)
                return {}
            if _said(survey) == self._said:
                self._has_only_lead = False
                return {}
        return self.add(described(survey, names), survey.source.path)

    def add(self, leaves: Mapping[str, Description], path: str) -> dict[str, Alignment]:
        """What brings a scene's leaves to the conventions, for those that must change.

        Raises InputError, which names both scenes, unless that is certain.
        """
        has_only_lead, self._has_only_lead = self._has_only_lead, False
        try:
            if self._undescribed:
                (first, names), self._undescribed = self._undescribed, None
                self.add(described(first, names), first.source.path)
            found = {name: self._add_leaf(name, leaf, path) for name, leaf in leaves.items()}
        except SimlogError:
            if not has_only_lead:
                raise
            self.conventions = dict(self._required)
            return self.add(leaves, path)
        return {name: one for name, one in found.items() if not one.is_identity}

    def _add_leaf(self, name: str, leaf: Description, path: str) -> Alignment:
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


class LinedUpScene(AlignedSource):
    def __init__(self, source: Source, alignments: Mapping[str, Alignment]) -> None:
        super().__init__(source)
        self._alignments = alignments

    def changes(self, name: str) -> bool:
        return name in self._alignments

    def alignment(self, name: str, frame: int, form: Form) -> tuple[Alignment, str]:
        if self._alignments[name].ndim not in (0, len(form.shape)):
            raise InputError(f"{name!r} does not fit its dims at frame {frame} of {self.path}.")
        return self._alignments[name], form.about


def shared_conventions(groups: Iterable[Mapping[str, Convention]]) -> dict[str, Convention]:
    """Those of several sets of statistics. A reader can give a leaf in one way only."""
    lineup = Lineup()
    for group in groups:
        for name, (leaf, path) in group.items():
            if lineup.add({name: leaf}, path):
                raise InputError(
                    f"{name!r} is normalised by statistics of {lineup.conventions[name].path} and "
                    f"of {path}, which differ in its units or axes. Take both from parts of one "
                    "dataset."
                )
    return lineup.conventions


def described(survey: Survey, names: Sequence[str]) -> dict[str, Description]:
    """Those of the leaves that hold numbers."""
    return {
        name: survey.describe(name) for name in names if survey.typical_form(name).holds_numbers
    }


def _said(survey: Survey) -> object:
    """Equal for scenes of one structure and with the same annotations."""
    structures = [[layout.id for layout in view.layouts] for view, _ in survey.views]
    return survey.source.declared(), structures


def has_coordinates(survey: Survey, names: Sequence[str]) -> bool:
    """Then only reading them tells which way the axes of one of these leaves run."""
    # A mask or a coordinate has the axes of the leaf that it serves, which is a declared one.
    for name in {*names, *survey.source.declared()}:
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
