"""One scene's sums for the statistics, from a pass that holds a few frames at a time."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import Block, blocks
from simlog._model import Form, Kind, Source, Survey, is_numeric, statistics_components
from simlog.data._moments import Moments, merge
from simlog.data._windows import current_source
from simlog.errors import InputTypeError
from simlog.scene import Run

_VALUES_AT_ONCE = 1 << 16  # in float64, so that the several passes over them stay in the cache
_MOST_CHANNELS = 8

About = Mapping[str, Any]  # a leaf's annotations


class Tally(NamedTuple):
    values: Moments | None = None
    steps: Moments | None = None  # of the differences between frames
    pooled: int | None = None  # an axis that seems to hold channels, and is not said to


def merge_tallies(a: Tally, b: Tally) -> Tally:
    pooled = b.pooled if a.pooled is None else a.pooled
    return Tally(merge(a.values, b.values), merge(a.steps, b.steps), pooled)


def pooled_channels(frame: NDArray[Any], about: About) -> int | None:
    """A short axis at either end, whose entries differ so much that pooling them does harm."""
    if "dims" in about or "components" in about or frame.ndim < 2 or not frame.size:
        return None
    kept = statistics_components(frame.shape, None)
    for axis in {0, frame.ndim - 1}.difference(kept):
        others = [size for n, size in enumerate(frame.shape) if n not in (axis, *kept)]
        if others and 1 < frame.shape[axis] <= min(_MOST_CHANNELS, min(others) / 2):
            rows = np.moveaxis(frame, axis, 0).reshape(frame.shape[axis], -1)
            if rows.shape[1] >= 2 * _MOST_CHANNELS:  # Fewer values differ by chance.
                moments = Moments.of(rows.astype(complex if np.iscomplexobj(rows) else float, "C"))
                if moments.pooled().std > 2 * moments.std.min():
                    return axis
    return None


def pooling(what: str, name: str, axis: int) -> str:
    """The warning for an axis that `pooled_channels` found."""
    return (
        f"The {what} of {name!r} pool the entries of its {'last' if axis else 'first'} "
        "axis, which look like channels of different sizes. To get a value for each, or to "
        "say that the axis is in space, name the axes, as in "
        f"scene.annotate({name!r}, dims=('channel', 'y', 'x'))."
    )


def _moments(
    block: NDArray[Any], about: About, minus: NDArray[Any] | None = None
) -> Moments | None:
    """Of the frames stacked in `block`, or of their differences from those in `minus`."""
    if not block.size:
        return None
    shape = block.shape[1:]
    axes = statistics_components(shape, about.get("dims"), about.get("components", ()))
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


def _numbers(source: Source, block: Block, name: str, strict: bool) -> NDArray[Any] | None:
    """None for a leaf that holds no numbers."""
    form = block.forms[name]
    if _holds_numbers(form):
        return block.arrays[name]
    if strict and form.kind is not Kind.NONE:
        raise InputTypeError(
            f"The leaf {name!r} of {source.path} does not hold numbers, so it has no statistics."
        )
    return None


class _Pass:
    def __init__(self, survey: Survey, strict: bool) -> None:
        self.tallies: dict[str, Tally] = {}
        self._about = survey.annotations()
        self._source, self._strict = survey.source, strict
        self._previous: dict[str, NDArray[Any]] = {}  # the leaves of the frame before

    def _add(self, name: str, values: Moments | None, steps: Moments | None) -> None:
        self.tallies[name] = merge_tallies(self.tallies.get(name, Tally()), Tally(values, steps))

    def frames(self, frames: Sequence[int], names: list[str]) -> None:
        for block in blocks(self._source, frames, names):
            self._previous = {k: one for k, one in self._previous.items() if k in block.forms}
            for name in block.forms:
                self._block(name, _numbers(self._source, block, name, self._strict))

    def _block(self, name: str, block: NDArray[Any] | None) -> None:
        before, about = self._previous.pop(name, None), self._about.get(name, {})
        if block is None:
            self._add(name, None, None)
            return
        if before is not None and before.shape[1:] == block.shape[1:]:
            self._add(name, None, _moments(block[:1], about, before))
        self._add(name, _moments(block, about), _moments(block[1:], about, block[:-1]))
        self._previous[name] = block[-1:]

    def note_channels(self) -> None:
        """By the last frame, as first ones are often blank."""
        for name, block in self._previous.items():
            self._note(name, block)

    def _note(self, name: str, block: NDArray[Any]) -> None:
        pooled = pooled_channels(block[0, ...], self._about.get(name, {}))
        self.tallies[name] = merge_tallies(self.tallies[name], Tally(pooled=pooled))

    def static(self, frames: Sequence[int], names: list[str]) -> None:
        """Static leaves count as part of every frame, but are read once."""
        for name in names:
            (first,) = blocks(self._source, frames[:1], [name])
            block = _numbers(self._source, first, name, self._strict)
            once = None if block is None else _moments(block, self._about.get(name, {}))
            if once is None:
                self._add(name, None, None)
                continue
            still = _moments(block, self._about.get(name, {}), block) if len(frames) > 1 else None  # type: ignore[arg-type]
            self._add(name, once.repeated(len(frames)), still and still.repeated(len(frames) - 1))
            self._note(name, block)  # type: ignore[arg-type]


def tally_scene(names: Sequence[str] | None, scene: Run) -> dict[str, Tally]:
    """The tallies of those of `names` that the scene has. Executors run this in other processes."""
    survey = Survey(current_source(scene))
    frames = survey.source.frames().tolist()
    if not frames:
        return {}
    run, static = _Pass(survey, strict=names is not None), survey.static.leaves
    chosen = [name for name in names or survey.leaves if name in survey.leaves]
    with np.errstate(all="ignore"):
        run.frames(frames, [name for name in chosen if name not in static])
        run.note_channels()
        run.static(frames, [name for name in chosen if name in static])
    return run.tallies
