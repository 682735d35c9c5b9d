"""Which checkpoints stay when a new one comes."""

import math
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from simlog._model import Source, extremes, is_numeric
from simlog.proto.scene_pb2 import Moment

Key = TypeVar("Key", bound=Hashable)
Nonfinite = tuple[float, float]  # how many leaves have NaN or infinities, and how many values are


class Retention(Generic[Key]):
    """Gets the checkpoints in their order. Those that are kept for good cost nothing later."""

    def __init__(self, nonfinite: Callable[[Key], Nonfinite]) -> None:
        self._count_nonfinite = nonfinite
        self._ordinary: dict[Key, Nonfinite | None] = {}  # with their counts, once needed
        self._first: Key | None = None  # the one that holds the starting state
        self._best: Key | None = None
        self._best_score = math.inf

    def add(self, key: Key, moment: Moment) -> None:
        if not (moment.kept or moment.label):
            self._ordinary[key] = None
        if moment.is_first:
            self._first = key
        if moment.HasField("score") and moment.score < self._best_score:
            self._best, self._best_score = key, moment.score

    def take_needless(self, keep: int) -> list[Key]:
        """Forget those that need not stay, and return them."""
        older = list(self._ordinary)[:-keep]
        spared = {self._best, *self._healthiest()} if older else set()
        needless = [key for key in older if key not in spared]
        for key in needless:
            del self._ordinary[key]
        return needless

    def _healthiest(self) -> set[Key]:
        """The newest with the fewest that are not finite, as a state may always have some.

        Those may also come with the first step, as on land, so it is asked again without the start.
        """
        for key, count in self._ordinary.items():
            self._ordinary[key] = self._count_nonfinite(key) if count is None else count
        newest_first = list(reversed(self._ordinary))
        later = [key for key in newest_first if key != self._first]
        return {
            min(keys, key=lambda key: self._ordinary[key] or ()) for keys in (newest_first, later)
        }


def nonfinite_in(source: Source) -> Nonfinite:
    """Leaves count first, since a log that starts as NaN loses some at each step.

    Where a leaf's range is stored, it is not read.
    """
    counts = []
    for frame in source.frames().tolist():
        leaves = source.view(frame).leaves
        names = [name for name, (_, node) in leaves.items() if node.dtype.kind in "fcV"]
        (forms,) = source.describe([frame], names, sizes=True)
        counts += [form.extremes[2] for form in forms if form.extremes]
        unranged = [name for name, form in zip(names, forms, strict=True) if not form.extremes]
        counts += [_nonfinite(one.array) for one in source.leaves(frame, unranged).values()]
    return sum(map(bool, counts)), sum(counts)


def _nonfinite(array: NDArray[Any]) -> int:
    if array.dtype.names:
        return sum(_nonfinite(array[name]) for name in array.dtype.names)
    return extremes(array)[2] if is_numeric(array.dtype) else 0
