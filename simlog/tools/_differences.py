"""The differences between the leaves of paired frames, once they are lined up."""

import dataclasses
import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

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
from simlog.tools._distance import Distance, Limits, Value, distance, same_bytes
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


def frame_order(difference: Difference) -> int:
    return STATIC if difference.frame is None else difference.frame


class Group(NamedTuple):
    """Some leaves, and the frames of A in which to compare them, with their partners in B."""

    names: Sequence[str]
    pairs: Mapping[int, int]


class _Relation(NamedTuple):
    """How a leaf of B stands to the same leaf of A."""

    alignment: Alignment = Alignment()
    displacement: str | None = None


class LeafComparer:
    def __init__(self, a: Survey, b: Survey, limits: Limits) -> None:
        self._a, self._b, self._limits = a, b, limits
        self._relations: dict[tuple[Any, ...], _Relation] = {}

    def differences(
        self, groups: Sequence[Group], advance: Callable[[int], object]
    ) -> Iterator[Difference]:
        """Those of the static leaves, and then frame by frame."""
        # A leaf that is static in both is compared once. One that is static in one, in every frame.
        in_a, in_b = self._a.static.leaves.keys(), self._b.static.leaves.keys()
        static = in_a & in_b if any(group.pairs for group in groups) else in_a | in_b
        once = [name for group in groups for name in group.names if name in static]
        yield from self._in_frames(once, {STATIC: STATIC}, int)
        each = [
            self._in_frames([name for name in names if name not in static], pairs, advance)
            for names, pairs in groups
        ]
        yield from heapq.merge(*each, key=frame_order)

    def _in_frames(
        self, names: Sequence[str], pairs: Mapping[int, int], advance: Callable[[int], object]
    ) -> Iterator[Difference]:
        runs = self._a, self._b
        names = [name for name in names if not all(is_fill_value(run, name) for run in runs)]
        sources = self._a.source, self._b.source
        for ours, theirs in paired_blocks(*sources, list(pairs), list(pairs.values()), names):
            yield from self._in_blocks(ours, theirs)
            advance(len(ours.frames))

    def _in_blocks(self, ours: Block, theirs: Block) -> Iterator[Difference]:
        names = ours.forms | theirs.forms
        distances = {name: self._distances(name, ours, theirs) for name in names}
        for frame in ours.frames.tolist():
            for name in names:
                if found := next(distances[name], None):
                    yield Difference(None if frame == STATIC else frame, name, *found)

    def _distances(self, name: str, ours: Block, theirs: Block) -> Iterator[Distance | None]:
        """For each frame. It ends early if the rest are equal."""
        if not all(name in one.arrays and one.forms[name].holds_numbers for one in (ours, theirs)):
            for row in range(len(ours.frames)):
                yield distance(_value(ours, name, row), _value(theirs, name, row), self._limits)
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
            found = distance(left, right, self._limits, relation.alignment.conversion)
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
    """Also of a scene that has lost its annotations."""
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
