"""A dataset's statistics: one pass over each scene, merged in the order of the scenes.

Rounding depends on that order, so it is fixed: no executor can change a bit of the result.
"""

import dataclasses
import functools
import hashlib
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._frames import (
    Convention,
    LeafSums,
    Moments,
    channel_axes,
    doubtful_axes,
    merge_sums,
    sums_of_run,
)
from simlog._model import Survey, leaf_names
from simlog._storage import checked_executor, results
from simlog.data._windows import current_source, lineup_after, no_such_leaf
from simlog.errors import InputError
from simlog.scene import Run, for_each


@dataclasses.dataclass(frozen=True, eq=False)
class Statistics:
    """The statistics of one leaf, from `Dataset.statistics`.

    Each array has a value for each component, is read-only, and broadcasts against a frame.
    Missing cells do not count.

    Attributes:
        min: The least value, or of complex values the least magnitude.
        max: The greatest.
        mean: The mean.
        std: The standard deviation, with the variance divided by `count`.
        rms: The root of the mean square.
        count: The number of values behind each component. It is an array if missing cells make
            that differ between them.
        delta: The same for each frame minus the one before. None if no two such frames have one
            shape.
    """

    min: NDArray[Any]
    max: NDArray[Any]
    mean: NDArray[Any]
    std: NDArray[Any]
    rms: NDArray[Any]
    count: int | NDArray[np.int64]
    delta: "Statistics | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _known, (CONVENTIONS.get(self), *vars(self).values())


# It is no field, since users build, store and compare statistics by their fields.
CONVENTIONS: "weakref.WeakKeyDictionary[Statistics, Convention]" = weakref.WeakKeyDictionary()


def _known(convention: Convention | None, *fields: Any) -> Statistics:
    statistics = Statistics(*fields)
    if convention:
        CONVENTIONS[statistics] = convention
    return statistics


def _finished(
    moments: Moments, skipped: int, convention: Convention, delta: Statistics | None = None
) -> Statistics:
    """The arrays lose their first `skipped` axes."""

    def final(figure: Any) -> NDArray[Any]:
        array = np.array(figure).reshape(moments.mean.shape[skipped:])
        array.flags.writeable = False  # The cache hands the same arrays to every caller.
        return array

    figures = (moments.low, moments.high, moments.mean, moments.std, moments.rms)
    low, high, mean, std, rms = (final(np.where(moments.size, one, np.nan)) for one in figures)
    count = final(moments.size) if np.ptp(moments.size) else int(np.max(moments.size))
    return _known(convention, low, high, mean, std, rms, count, delta)


def _statistics(sums: LeafSums, convention: Convention) -> Statistics:
    values, steps = sums.values, sums.steps
    assert values is not None
    doubtful = doubtful_axes(convention.leaf)
    axes = [*channel_axes(convention.leaf), *sums.channels.intersection(doubtful)]
    if doubtful:
        values, steps = values.pooled(axes), steps and steps.pooled(axes)
    if steps is not None and np.shape(steps.mean) != np.shape(values.mean):
        steps = steps.pooled()
    # Up to the first axis of components, broadcasting needs no axes.
    skipped = min(axes, default=0)
    skipped = skipped if set(values.mean.shape[:skipped]) <= {1} else 0
    return _finished(values, skipped, convention, steps and _finished(steps, skipped, convention))


def _fingerprint(scene: Run) -> bytes:
    """Bytes that change when the scene's frames or annotations do."""
    return hashlib.sha256(repr((scene.path, current_source(scene).revision())).encode()).digest()


class StatisticsCache:
    def __init__(self) -> None:
        self._fingerprint = b""
        self._known: dict[str, Statistics] = {}
        self._all: tuple[str, ...] | None = None

    def get(
        self, scenes: Sequence[Run], lead: Run | None, names: Any, executor: Any
    ) -> dict[str, Statistics]:
        wanted = None if names is None else leaf_names(names, "names")
        executor = checked_executor(executor)
        if not scenes:
            raise InputError("A dataset without scenes has no statistics.")
        # Taken before the pass, so that a scene that grows meanwhile counts as changed.
        fingerprint = hashlib.sha256(b"".join(for_each(_fingerprint, scenes))).digest()
        if fingerprint != self._fingerprint:
            self._fingerprint, self._known, self._all = fingerprint, {}, None
        if wanted is None:
            if self._all is None:
                self._known = _compute(scenes, lead, None, executor)
                self._all = tuple(self._known)
            wanted = self._all
        elif missing := tuple(name for name in wanted if name not in self._known):
            self._known.update(_compute(scenes, lead, missing, executor))
        return {name: self._known[name] for name in wanted}


def _sums_of(names: Sequence[str] | None, scene: Run) -> dict[str, LeafSums]:
    """Executors run this in other processes."""
    return sums_of_run(Survey(current_source(scene)), names)


def _compute(
    scenes: Sequence[Run], lead: Run | None, names: tuple[str, ...] | None, executor: Any
) -> dict[str, Statistics]:
    totals: dict[str, LeafSums] = {}
    lineup = lineup_after(lead, names)
    with np.errstate(all="ignore"):  # NaN and infinity in the data show in the result.
        each = results(functools.partial(_sums_of, names), scenes, executor)
        for scene, by_name in zip(scenes, each, strict=True):
            leaves = {name: sums.leaf for name, sums in by_name.items() if sums.leaf}
            alignments = lineup.add(leaves, scene.path)
            for name, sums in by_name.items():
                aligned = sums.aligned(alignments[name]) if name in alignments else sums
                totals[name] = merge_sums(totals.get(name, LeafSums()), aligned)
        found = {
            name: _statistics(sums, lineup.conventions[name])
            for name, sums in totals.items()
            if sums.values
        }
    for name in names or ():
        if name not in totals:
            raise no_such_leaf(name, scenes)
        if name not in found:
            raise InputError(
                f"The leaf {name!r} is empty or missing in every frame, and has no statistics."
            )
    return found
