"""One scene's sums for the statistics, from a pass that holds a few frames at a time."""

import functools
import itertools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Form, Kind, Source, Survey, Wanted, is_numeric, statistics_components
from simlog.data._moments import Moments, merge
from simlog.data._windows import source_of
from simlog.errors import InputTypeError
from simlog.scene import Scene

_BYTES_AT_ONCE = 4 << 20
_FRAMES_AT_ONCE = 256
_VALUES_AT_ONCE = 1 << 16  # in float64, so that the several passes over them stay in the cache

Dims = Sequence[str] | None


class Tally(NamedTuple):
    values: Moments | None = None
    steps: Moments | None = None  # of the differences between frames


def merge_tallies(a: Tally, b: Tally) -> Tally:
    return Tally(*map(merge, a, b))


def _moments(block: NDArray[Any], dims: Dims, minus: NDArray[Any] | None = None) -> Moments | None:
    """Of the frames stacked in `block`, or of their differences from those in `minus`."""
    if not block.size:
        return None
    shape = block.shape[1:]
    axes = statistics_components(shape, dims)
    kept = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    kept = kept[axes[0] :] if axes else []

    def rows(array: NDArray[Any]) -> NDArray[Any]:
        moved = np.moveaxis(array, [axis + 1 for axis in axes], range(len(axes)))
        return moved.reshape(*kept, -1)

    values, earlier = rows(block), None if minus is None else rows(minus)
    is_complex = np.iscomplexobj(block) or np.iscomplexobj(minus)  # type: ignore[arg-type]
    wide = np.complex128 if is_complex else np.float64
    total, step = None, max(_VALUES_AT_ONCE // math.prod(kept), 64)
    for start in range(0, values.shape[-1], step):
        piece = values[..., start : start + step].astype(wide, order="C")
        if earlier is not None:
            piece -= earlier[..., start : start + step].astype(wide, order="C")
        total = merge(total, Moments.of(piece))
    return total


def _holds_numbers(form: Form) -> bool:
    numeric = form.is_numeric and is_numeric(form.dtype)
    return numeric and not (form.about and "jax_key" in json.loads(form.about))


def _blocks(
    source: Source, frames: Sequence[int], names: list[str], strict: bool
) -> list[list[NDArray[Any] | None]]:
    """For each leaf, its frames in stacks of one shape and dtype; None for what is no number."""
    result: list[list[NDArray[Any] | None]] = [[] for _ in names]
    described, start = source.describe(frames, names), 0
    for forms, group in itertools.groupby(described):
        count, wanted = len(list(group)), []
        for name, form, blocks in zip(names, forms, result, strict=True):
            blocks.append(
                np.empty((count, *form.shape), form.dtype) if _holds_numbers(form) else None
            )
            if blocks[-1] is not None:
                wanted.append(Wanted(name, blocks[-1]))
            elif strict and form.kind is not Kind.NONE:
                raise InputTypeError(
                    f"The leaf {name!r} of {source.path} does not hold numbers, so it has no "
                    "statistics."
                )
        if source.read(frames[start : start + count], wanted):  # A writer has replaced a frame.
            return _blocks(source, frames, names, strict)
        start += count
    return result


class _Pass:
    def __init__(self, survey: Survey, strict: bool) -> None:
        self.tallies: dict[str, Tally] = {}
        self._dims = {name: one.get("dims") for name, one in survey.annotations().items()}
        self._read = functools.partial(_blocks, survey.source, strict=strict)
        self._previous: dict[str, NDArray[Any]] = {}  # the leaves of the frame before

    def _add(self, name: str, values: Moments | None, steps: Moments | None) -> None:
        self.tallies[name] = merge_tallies(self.tallies.get(name, Tally()), Tally(values, steps))

    def frames(self, frames: Sequence[int], names: list[str]) -> None:
        """Add successive frames, which follow those of the last call and have all these leaves."""
        self._previous = {name: one for name, one in self._previous.items() if name in names}
        start, count = 0, 1
        while names and start < len(frames):
            leaves = self._read(frames[start : start + count], names)
            size = sum(block.nbytes for one in leaves for block in one if block is not None)
            for name, blocks in zip(names, leaves, strict=True):
                for block in blocks:
                    self._block(name, block)
            start += count
            count = max(min(count * _BYTES_AT_ONCE // (size + 1), 4 * count, _FRAMES_AT_ONCE), 1)

    def _block(self, name: str, block: NDArray[Any] | None) -> None:
        before, dims = self._previous.pop(name, None), self._dims.get(name)
        if block is None:
            self._add(name, None, None)
            return
        if before is not None and before.shape[1:] == block.shape[1:]:
            self._add(name, None, _moments(block[:1], dims, before))
        self._add(name, _moments(block, dims), _moments(block[1:], dims, block[:-1]))
        self._previous[name] = block[-1:]

    def static(self, frames: Sequence[int], names: list[str]) -> None:
        """Static leaves count as part of every frame, but are read once."""
        for name in names:
            ((block,),) = self._read(frames[:1], [name])
            once = None if block is None else _moments(block, self._dims.get(name))
            if once is None:
                self._add(name, None, None)
                continue
            still = _moments(block, self._dims.get(name), block) if len(frames) > 1 else None  # type: ignore[arg-type]
            self._add(name, once.repeated(len(frames)), still and still.repeated(len(frames) - 1))


def tally_scene(names: Sequence[str] | None, scene: Scene) -> dict[str, Tally]:
    """The tallies of those of `names` that the scene has. Executors run this in other processes."""
    survey = Survey(source_of(scene))
    frames, views = survey.source.frames(), [view for view, _ in survey.views]
    if not len(frames):
        return {}
    which = np.zeros(len(frames), np.intp)  # for each frame, the position of its view
    for position, (_, members) in enumerate(survey.views):
        which[np.searchsorted(frames, members)] = position
    run = _Pass(survey, strict=names is not None)
    chosen = [[name for name in names or view.leaves if name in view.leaves] for view in views]
    static = views[0].static_names
    edges = [0, *(np.flatnonzero(np.diff(which)) + 1).tolist(), len(frames)]
    with np.errstate(all="ignore"):
        for start, stop in itertools.pairwise(edges):
            moving = [name for name in chosen[which[start]] if name not in static]
            run.frames(frames[start:stop].tolist(), moving)
        run.static(frames.tolist(), [name for name in chosen[0] if name in static])
    return run.tallies
