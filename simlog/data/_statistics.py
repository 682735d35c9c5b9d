"""A dataset's statistics: one pass over each scene, merged in the order of the scenes."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._storage import checked_executor, results
from simlog.data._moments import Moments
from simlog.data._tally import Tally, merge_tallies, pooling, tally_scene
from simlog.data._windows import current_source, no_such_leaf
from simlog.errors import InputError, InputTypeError, warn
from simlog.scene import Run, for_each


@dataclasses.dataclass(frozen=True, eq=False)
class Statistics:
    """The statistics of one leaf, from `Dataset.statistics`.

    Each array has a value for each component, is read-only, and broadcasts against a frame.

    Attributes:
        min: The least value, or of complex values the least magnitude.
        max: The greatest.
        mean: The mean.
        std: The standard deviation, with the variance divided by `count`.
        rms: The root of the mean square.
        count: The number of values behind each component.
        delta: The same for each frame minus the one before. None if no two such frames have one
            shape.
    """

    min: NDArray[Any]
    max: NDArray[Any]
    mean: NDArray[Any]
    std: NDArray[Any]
    rms: NDArray[Any]
    count: int
    delta: "Statistics | None" = None


def _finished(moments: Moments, delta: Statistics | None = None) -> Statistics:
    figures = (moments.low, moments.high, moments.mean, moments.std, moments.rms)
    low, high, mean, std, rms = map(np.array, figures)
    for array in (low, high, mean, std, rms):
        array.flags.writeable = False  # The cache hands the same arrays to every caller.
    return Statistics(low, high, mean, std, rms, moments.size, delta)


def _statistics(tally: Tally) -> Statistics | None:
    values, steps, _ = tally
    if values is None:
        return None
    if steps is not None and steps.mean.shape != values.mean.shape:
        steps = steps.pooled()
    return _finished(values, steps and _finished(steps))


def _fingerprint(scene: Run) -> bytes:
    """Bytes that change when the scene's frames or annotations do."""
    return hashlib.sha256(repr((scene.path, current_source(scene).revision())).encode()).digest()


class StatisticsCache:
    def __init__(self) -> None:
        self._fingerprint = b""
        self._known: dict[str, Statistics] = {}
        self._all: tuple[str, ...] | None = None

    def get(self, scenes: Sequence[Run], names: Any, executor: Any) -> dict[str, Statistics]:
        wanted = _checked_names(names)
        executor = checked_executor(executor)
        if not scenes:
            raise InputError("A dataset without scenes has no statistics.")
        # Taken before the pass, so that a scene that grows meanwhile counts as changed.
        fingerprint = hashlib.sha256(b"".join(for_each(_fingerprint, scenes))).digest()
        if fingerprint != self._fingerprint:
            self._fingerprint, self._known, self._all = fingerprint, {}, None
        if wanted is None:
            if self._all is None:
                self._known = _compute(scenes, None, executor)
                self._all = tuple(self._known)
            wanted = self._all
        elif missing := tuple(name for name in wanted if name not in self._known):
            self._known.update(_compute(scenes, missing, executor))
        return {name: self._known[name] for name in wanted}


def _checked_names(names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise InputTypeError(f"statistics takes a leaf's name or a list of names, not {names!r}.")
    return tuple(dict.fromkeys(listed))


def _compute(
    scenes: Sequence[Run], names: tuple[str, ...] | None, executor: Any
) -> dict[str, Statistics]:
    totals: dict[str, Tally] = {}
    with np.errstate(all="ignore"):  # NaN and infinity in the data show in the result.
        for tallies in results(functools.partial(tally_scene, names), scenes, executor):
            for name, tally in tallies.items():
                totals[name] = merge_tallies(totals.get(name, Tally()), tally)
        found = {name: one for name, tally in totals.items() if (one := _statistics(tally))}
    for name in names or ():
        if name not in totals:
            raise no_such_leaf(name, scenes)
        if name not in found:
            raise InputError(f"The leaf {name!r} is empty in every frame, and has no statistics.")
    for name, (_, _, axis) in totals.items():
        if axis is not None:
            warn(pooling("statistics", name, axis))
    return found
