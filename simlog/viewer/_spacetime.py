"""A leaf with one axis, against time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._picture import edges_around, image_of, ruler_of, telling
from simlog.errors import InputError, MissingDataError
from simlog.viewer._fields import RunField
from simlog.viewer._question import Question
from simlog.viewer._recording import Recording
from simlog.viewer._scan import salvaged
from simlog.viewer._tiles import Tile, TileAxis, axis_of, tile_for
from simlog.viewer._timeline import ranges

_MOST_FRAMES, _MOST_VALUES = 2048, 1 << 26


def tile(
    field: RunField,
    at: Mapping[str, int],
    question: Question,
    has_clock: bool,
    fields_at: Callable[[int], RunField],
) -> Tile:
    """`fields_at` gives what is drawn for one of the run's frames."""
    recording, (across,) = field.recording, field.panel.space
    frames = recording.frames_with(field.panel.name)
    places = recording.clock(frames, has_clock)
    label, ends = "time" if has_clock else "frame", edges_around(places)[[0, -1]]
    up = TileAxis("when", label, (float(ends[0]), float(ends[1])))
    found = tile_for(axis_of(ruler_of(field, field.axes[across])), up, question, is_even=False)
    first, last = np.searchsorted(places, found.window[1])
    chosen = np.arange(max(first - 1, 0), min(last + 1, len(frames)))
    most = max(min(_MOST_FRAMES, _MOST_VALUES // field.leaf.size), 8)
    if (count := len(chosen)) > most:
        chosen = chosen[_telling_frames(recording, field.panel.name, chosen, most)]
        found.remark(f"{len(chosen):,} of {count:,} frames, with the extremes")
    lacking: list[int] = []

    def plane(rows: range, columns: range) -> NDArray[Any]:
        def read(some: Sequence[int]) -> Any:
            try:
                each = [fields_at(int(frame)) for frame in some]
            except MissingDataError as error:
                raise InputError(str(error)) from None
            if any(one.sizes != field.sizes for one in each):
                raise InputError("It has another shape.")
            return [one.values({**at, across: columns}, [across]) for one in each]

        parts: list[NDArray[Any]] = []
        for some, values in salvaged(frames[chosen[rows]], read, recording.memory.damage):  # type: ignore[arg-type]
            lacking.extend(some if values is None else ())
            parts += [np.full(len(columns), np.nan)] if values is None else values
        return np.ma.stack(parts) if any(map(np.ma.is_masked, parts)) else np.stack(parts)

    edges = field.edges(across), edges_around(places[chosen])
    found.show(image_of(plane, *edges, found.window, found.pixels), labelled=True)
    if lacking:
        found.remark(f"unreadable frames show as NaN: {len(lacking):,}, from {lacking[0]}")
    return found


def _telling_frames(recording: Recording, name: str, chosen: NDArray[Any], most: int) -> Any:
    low, high, faults = ranges(recording, name, np.inf).values[chosen].T
    picks = (telling(np.where(faults > 0, np.nan, one), most // 3) for one in (low, high))
    return np.union1d(np.union1d(*picks), np.linspace(0, len(chosen) - 1, most // 3).astype(int))
