"""An array that is being logged, as a field with the meaning that it would have in its scene."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    Annotation,
    Apart,
    Declared,
    Form,
    Frames,
    Item,
    Kind,
    Source,
    Stored,
    Survey,
    View,
    Wanted,
    layout_of,
    take,
    view_of,
)

Arrays = Mapping[str, NDArray[Any]]  # by leaf name


def _no_leaves(names: Sequence[str]) -> Arrays:
    return {}


class SceneNotes(NamedTuple):
    """What a scene tells the writers of its summaries."""

    declared: Declared
    # Gives those of some leaves that the scene has, as they were last written.
    last_written: Callable[[Sequence[str]], Arrays] = _no_leaves


def survey_of(
    name: str, array: NDArray[Any], about: Mapping[str, Any], others: Arrays, notes: SceneNotes
) -> Survey:
    """A run that holds the array, and the leaves with its valid cells and its coordinates.

    `about` is what its adapter says. Those leaves come from `others`, or else from the scene.
    """
    arrays, main = {name: array}, name
    if isinstance(array, np.ma.MaskedArray):
        main = f"{name}.data"
        parts = {"data": array.data, "mask": np.ma.getmaskarray(array), "fill_value": np.zeros(())}
        arrays = {f"{name}.{key}": part for key, part in parts.items()}
    abouts = {main: json.dumps(about, default=str) if about else ""}
    survey = Survey(_LoggedArrays(arrays, abouts, notes.declared))
    if wanted := _serving(survey.annotation(main)):
        found = {other: others[other] for other in wanted if other in others}
        found |= notes.last_written([other for other in wanted if other not in found])
        survey = Survey(_LoggedArrays(found | arrays, abouts, notes.declared))
    return survey


def _serving(said: Annotation) -> list[str]:
    """The leaves that may hold the valid cells or the coordinates."""
    valid = [mask.leaf for mask in said.missing.masks if mask.marks_valid]
    return [*valid, *said.coordinates.values(), *(said.dims or ())]


class _LoggedArrays(Source):
    """A run without frames, whose static leaves are arrays in memory."""

    path, format = "the scene", "memory"

    def __init__(self, arrays: Arrays, abouts: Mapping[str, str], declared: Declared) -> None:
        self._arrays = arrays
        owners = (name.removesuffix(".data") for name in arrays)
        self._declared = {name: declared[name] for name in (*arrays, *owners) if name in declared}
        self._forms = {
            name: Form(Kind.ARRAY, array.dtype, array.shape, abouts.get(name, ""))
            for name, array in arrays.items()
        }
        leaves = [
            Item(name, Kind.ARRAY, len(form.shape), form.dtype, form.about, False, False)
            for name, form in self._forms.items()
        ]
        root = Item(None, Kind.DICT, len(leaves), None, "", False, False)
        self._view = view_of((), (layout_of((root, *leaves)),))

    def frames(self) -> NDArray[np.int64]:
        return np.empty(0, np.int64)

    def times(self, frames: Frames | None = None) -> NDArray[np.float64]:
        return np.empty(0)

    def properties(self) -> dict[str, Any]:
        return {}

    def declared(self) -> Any:
        return self._declared

    def revision(self) -> object:
        return None

    def views(self) -> list[tuple[View, NDArray[np.int64]]]:
        return []

    def view(self, frame: int) -> View:
        return self._view

    def describe(
        self, frames: Frames, names: Sequence[str], *, sizes: bool = False
    ) -> list[list[Form]]:
        return [[self._forms[name] for name in names]]

    def read(self, frames: Frames, wanted: Sequence[Wanted], rows: Frames | None = None) -> Apart:
        found: Apart = {}
        for name, _, region in wanted:
            array = take(self._arrays[name], region and region.picks)
            found[name, 0] = Stored(self._forms[name], array, array)
        return found
