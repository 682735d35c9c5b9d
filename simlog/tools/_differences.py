"""The differences between the leaves of paired frames, once they are lined up."""

import dataclasses
import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import Block, comparable_descriptions, paired_blocks
from simlog._model import (
    STATIC,
    Alignment,
    Conversion,
    Source,
    Survey,
    align,
    displacement,
)
from simlog.errors import CorruptSceneError
from simlog.tools._distance import Distance, Tolerances, Value, distance, same_bytes
from simlog.tools._report import warn


@dataclasses.dataclass
class Difference:
    """How one leaf differs in one frame.

    Attributes:
        frame: Its number, or None for a static leaf.
        leaf: Its name, or None for the frame's time.
        differs: Whether it is by more than the tolerances allow.
        what: If so, the difference in words.
        largest: The greatest `|a - b|`, in the units of `a`. It is infinite where a value is finite
            or missing on one side alone, and None if the leaf holds no numbers.
        relative: `|a - b| / |b|` in the L2 norm, likewise.
    """

    frame: int | None
    leaf: str | None
    differs: bool
    what: str
    largest: float | None
    relative: float | None


def difference_at(frame: int | None, leaf: str | None, found: Distance) -> Difference:
    return Difference(frame, leaf, found.differs, found.what, found.largest, found.relative)


def frame_order(difference: Difference) -> int:
    return STATIC if difference.frame is None else difference.frame


class Group(NamedTuple):
    """Some leaves, and the frames of A in which to compare them, with their partners in B."""

    names: Sequence[str]
    frames: NDArray[np.int64]
    partners: NDArray[np.int64]

    def between(self, first: int, last: int) -> "Group":
        some = slice(*np.searchsorted(self.frames, [first, last + 1]))
        return Group(self.names, self.frames[some], self.partners[some])


class _Relation(NamedTuple):
    """How a leaf of B stands to the same leaf of A."""

    alignment: Alignment = Alignment()
    displacement: str | None = None


class LeafComparer:
    """Compares the leaves of two runs in paired frames, for `diff` and for the viewer."""

    def __init__(self, a: Survey, b: Survey, tolerances: Tolerances) -> None:
        self._a, self._b, self._tolerances = a, b, tolerances
        self._relations: dict[tuple[Any, ...], _Relation] = {}

    def in_static_leaves(self, groups: Sequence[Group]) -> Iterator[Difference]:
        static, once = self._static(groups), np.array([STATIC])
        names = [name for group in groups for name in group.names if name in static]
        return self._in_group(Group(names, once, once), int)

    def in_frames(
        self, groups: Sequence[Group], advance: Callable[[int], object] = int
    ) -> Iterator[Difference]:
        static = self._static(groups)
        moving = (
            group._replace(names=[name for name in group.names if name not in static])
            for group in groups
        )
        return heapq.merge(*(self._in_group(group, advance) for group in moving), key=frame_order)

    def _static(self, groups: Sequence[Group]) -> set[str]:
        """A leaf that is static in both is compared once, and one that is in one in every frame."""
        in_a, in_b = self._a.static.leaves.keys(), self._b.static.leaves.keys()
        return in_a & in_b if any(len(group.frames) for group in groups) else in_a | in_b

    def _in_group(self, group: Group, advance: Callable[[int], object]) -> Iterator[Difference]:
        for frame, name, found in self.distances(group, advance):
            yield difference_at(None if frame == STATIC else frame, name, found)

    def distances(
        self, group: Group, advance: Callable[[int], object] = int
    ) -> Iterator[tuple[int, str, Distance]]:
        """For each frame and leaf that is not the same in both."""
        a, b = self._a, self._b
        wanted = [
            one for one in group.names if not (is_fill_value(a, one) and is_fill_value(b, one))
        ]
        for ours, theirs in paired_blocks(a.source, b.source, group.frames, group.partners, wanted):
            each = {name: self._distances(name, ours, theirs) for name in ours.forms | theirs.forms}
            for frame in ours.frames.tolist():
                for name, distances in each.items():
                    if found := next(distances, None):
                        yield frame, name, found
            advance(len(ours.frames))

    def _distances(self, name: str, ours: Block, theirs: Block) -> Iterator[Distance | None]:
        """One for each frame of the blocks, or none at all if the blocks are equal."""
        if not all(name in one.arrays and one.forms[name].holds_numbers for one in (ours, theirs)):
            for row in range(len(ours.frames)):
                yield distance(_value(ours, name, row), _value(theirs, name, row), self._tolerances)
            return
        relation = self._relation(name, ours, theirs)
        a, b = ours.arrays[name], theirs.arrays[name]
        kinds = ours.forms[name].kind, theirs.forms[name].kind
        is_alike = (kinds[0], a.dtype, a.shape) == (kinds[1], b.dtype, b.shape)
        is_plain = relation.alignment.is_identity and not relation.displacement
        if is_alike and is_plain and same_bytes(a, b):
            return
        missing_a = self._a.missing_cells(name, ours.frames, a)
        missing_b = self._b.missing_cells(name, theirs.frames, b)
        # The units are converted later, a part at a time and in double precision.
        arrange = dataclasses.replace(relation.alignment, conversion=Conversion()).apply
        b, missing_b = arrange(b), None if missing_b is None else arrange(missing_b)
        for row in range(len(a)):
            left = Value(kinds[0], a[row, ...], None if missing_a is None else missing_a[row, ...])
            right = Value(kinds[1], b[row, ...], None if missing_b is None else missing_b[row, ...])
            found = distance(left, right, self._tolerances, relation.alignment.conversion)
            if relation.displacement and not (found and found.differs):
                found = Distance(True, f"lies elsewhere: {relation.displacement}")
            yield found

    def _relation(self, name: str, ours: Block, theirs: Block) -> _Relation:
        forms = ours.forms[name], theirs.forms[name]
        key = name, *((form.about, len(form.shape)) for form in forms)
        if key not in self._relations:
            self._relations[key] = self._find_relation(name, ours, theirs)
        return self._relations[key]

    def _find_relation(self, name: str, ours: Block, theirs: Block) -> _Relation:
        frames = int(ours.frames[0]), int(theirs.frames[0])
        pair = comparable_descriptions(self._a, self._b, name, *frames)
        if pair is None:
            return _Relation()
        a, b = pair
        return _Relation(align(a, b, self._a.source.path, self._b.source.path), displacement(a, b))


def is_fill_value(run: Survey, name: str) -> bool:
    """Whether the leaf only says how a masked array shows its missing cells."""
    owner = name.removesuffix(".fill_value")
    return owner != name and run.said.main_leaf(owner) == f"{owner}.data"


def survey_of(source: Source) -> Survey:
    """A scene that has lost its annotations gets a survey without them, and a warning."""
    try:
        return Survey(source, source.declared())
    except CorruptSceneError as error:
        warn(error)
        return Survey(source, {})


def _value(block: Block, name: str, row: int) -> Value | None:
    if name not in block.forms:
        return None
    stored = block.stored(name, row)
    return Value(stored.form.kind, stored.array)
