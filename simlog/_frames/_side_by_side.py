"""Several runs that are read as one: each leaf lined up with that of one of them."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from simlog._frames._aligned import AlignedSource
from simlog._frames._moments import Moment
from simlog._model import Alignment, Annotation, Description, Form, Source, Survey, align
from simlog.errors import CorruptSceneError, InputError, MissingDataError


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


class SideBySide:
    """With a moment for each, the runs are lined up as they are then."""

    def __init__(self, sources: Sequence[Source], moments: Sequence[Moment] = ()) -> None:
        self._sources, self._moments = sources, moments
        self._standards: dict[str, Survey | None] = {}
        self._alignments: dict[tuple[int, str], Alignment] = {}

    @functools.cached_property
    def are_alike(self) -> bool:
        """A quick test, which the scenes that one batch has written pass."""
        said = []
        for position, source in enumerate(self._sources):
            views = (
                [self._moments[position].view]
                if self._moments
                else [view for view, _ in source.views()]
            )
            said.append(([view.layouts for view in views], _declared(source)))
        # Leaves of coordinates may run in other directions, although the same is said of them.
        has_coordinates = any(
            "coordinates" in words or words.get("dims") == [name.rpartition(".")[2]]
            for name, words in said[0][1].items()
        )
        return not has_coordinates and all(other == said[0] for other in said[1:])

    @functools.cached_property
    def _surveys(self) -> list[Survey]:
        return [Survey(source, _declared(source)) for source in self._sources]

    def sources(self) -> Sequence[Source]:
        if self.are_alike:
            return self._sources
        return [_Member(source, self, position) for position, source in enumerate(self._sources)]

    def alignment(self, position: int, name: str) -> Alignment:
        """For a leaf of one of the runs. Raises InputError, which names both runs."""
        if self.are_alike:
            return Alignment()
        if (position, name) not in self._alignments:
            self._alignments[position, name] = self._find_alignment(self._surveys[position], name)
        return self._alignments[position, name]

    def _find_alignment(self, own: Survey, name: str) -> Alignment:
        first = self._standard(name)
        if first is None or first is own or not own.has_leaf(name):
            return Alignment()
        pair = comparable_descriptions(
            first, own, name, self._frame(first, name), self._frame(own, name)
        )
        return align(*pair, first.source.path, own.source.path) if pair else Alignment()

    def _frame(self, run: Survey, name: str) -> int:
        if not self._moments:
            return run.typical_frame(name)
        return self._moments[self._surveys.index(run)].frame_of(name)

    def _standard(self, name: str) -> Survey | None:
        """Of the runs with the leaf, the first that says most: one that says nothing fits any."""

        def amount_said(run: Survey) -> int:
            said = run.annotation(name)
            return bool(said.units) + bool(said.dims) + bool(said.components)

        if name not in self._standards:
            having = [run for run in self._surveys if run.has_leaf(name)]
            self._standards[name] = max(having, key=amount_said, default=None)
        return self._standards[name]


class _Member(AlignedSource):
    def __init__(self, source: Source, group: SideBySide, position: int) -> None:
        super().__init__(source)
        self._group, self._position = group, position

    def changes(self, name: str) -> bool:
        with contextlib.suppress(InputError):  # It is refused when it is read.
            return not self._group.alignment(self._position, name).is_identity
        return True

    def alignment(self, name: str, frame: int, form: Form) -> tuple[Alignment, str]:
        return self._group.alignment(self._position, name), form.about


def _declared(source: Source) -> dict[str, dict[str, Any]]:
    try:
        return source.declared()
    except CorruptSceneError:  # A scene that has lost its manifest can still be read.
        return {}
