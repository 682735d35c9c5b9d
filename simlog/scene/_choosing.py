"""Which frames a user means. Many frames are one array, and cost no Python each."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._frames import with_needed_frames
from simlog._model import Source, Survey, bounded_range, counted, frame_number
from simlog.errors import InputError, InputTypeError, MissingDataError, listed, suggest

Numbers: TypeAlias = NDArray[np.int64]
Choice: TypeAlias = Iterable[int] | slice | None

_LONG_RANGE = 1 << 16  # From here on, listing the scene's frames costs little beside it.
_FEW = 16  # To look up so many frames is quicker than to list all of a long scene.


def leaf_name(name: Any) -> str:
    if not isinstance(name, str):
        raise InputTypeError(f"A leaf's name is a str, not {name!r}.")
    return name


def leaf_with_numbers(source: Source, name: Any) -> str:
    """The leaf itself, or "u.data" for the masked array "u", or "u.values" for a DataArray."""
    return Survey(source).said.main_leaf(leaf_name(name)) or name


def chosen_frames(stores: Sequence[Source], name: str | None, frames: Choice) -> Numbers:
    """A list holds frame numbers. A slice counts those in which all stores have the leaf."""
    if frames is None or isinstance(frames, slice):
        having = common_frames(stores, [] if name is None else [name])
        if name is not None and not len(having):
            for store in stores:
                first_with(store, name)
        try:
            return having if frames is None else having[frames]
        except TypeError:
            raise InputTypeError(f"A slice of frames takes integers, not {frames!r}.") from None
    if isinstance(frames, range) and frames[_LONG_RANGE:]:
        frames = bounded_range(frames, max(len(stores[0].frames()), _LONG_RANGE))
    numbers = _listed(frames, stores[0].missing_frame)
    behind = np.flatnonzero(numbers < 0)
    if len(stores) == 1 and len(behind) <= _FEW:
        numbers[behind] = list(map(stores[0].numbered, numbers[behind].tolist()))
    elif len(behind):
        for store in stores:
            store.numbered(int(numbers.min()))
        common = common_frames(stores, [])
        if numbers.min() < -len(common):
            raise MissingDataError(
                f"The batch has no frame {numbers.min()}: its scenes share {len(common)} frames."
            )
        numbers[behind] = common[numbers[behind]]
    return numbers


def frames_to_drop(stores: Sequence[Source], keep: Choice) -> Numbers:
    """The frames that `compact(keep=keep)` deletes. Only frames that all stores have count."""
    held, kept = common_frames(stores, []), chosen_frames(stores, None, keep)
    for store in stores:
        positions_of(store, kept)
    if len(held) and not len(kept):
        place = stores[0].path if len(stores) == 1 else "the batch"
        raise InputError(
            f"keep selects none of the frames of {place}, so nothing was deleted. It has "
            f"{counted(len(held), 'frame')}, from {held[0]} to {held[-1]}.{_hint(keep, held)} To "
            "delete all frames, call rewind(-1)."
        )
    for survey in map(Survey, stores):
        kept = with_needed_frames(survey, kept, survey.leaves)
    dropped = np.setdiff1d(held, kept)
    # Leaves that are written at a rate of their own may lie between the frames of a slice.
    for store in stores if isinstance(keep, slice) else ():
        for series in Survey(store).series:
            if np.isin(series.frames, dropped).all():
                raise InputError(
                    f"This slice would delete every frame of {store.path} that has "
                    f"{listed(series.names)}, so nothing was deleted. Give keep as frame numbers, "
                    f"such as scene.frames[::10] + scene.frames_with({series.names[0]!r})."
                )
    return dropped


def _hint(keep: Choice, held: Numbers) -> str:
    if not isinstance(keep, slice):
        return ""
    hint = " A slice counts positions, not frame numbers"
    if keep.start is None or not 0 < keep.start <= held[-1]:
        return f"{hint}."
    start, stop = np.searchsorted(held, [keep.start, keep.stop or 0])
    if keep.stop is None:
        return f"{hint}: the frames from {keep.start} on are the slice {start}:."
    if start >= stop:
        return f"{hint}."
    return (
        f"{hint}: the frames from {keep.start} to before {keep.stop} are the slice {start}:{stop}."
    )


def _listed(frames: Any, missing: Callable[[int], Exception]) -> Numbers:
    """The frame numbers as a new array, which the caller may change."""
    if not isinstance(frames, Iterable) or getattr(frames, "ndim", 1) == 0:
        raise InputTypeError(f"frames must be a list, a range or a slice, not {frames!r}.")
    if hasattr(frames, "__array__"):
        array = np.asarray(frames)
        if array.ndim == 1 and array.dtype.kind in "iu" and array.max(initial=0) < 2**63:
            return array.astype(np.int64)
    if not isinstance(frames, range):
        frames = list(frames)
        frames = frames if set(map(type, frames)) <= {int} else list(map(frame_number, frames))
    elif len(frames[:2]) == 2 and max(abs(frames[0]), abs(frames[-1])) < 2**62:
        return np.arange(len(frames)) * frames.step + frames.start
    try:
        return np.array(frames, np.int64)
    except OverflowError:
        raise missing(max(frames, key=abs)) from None


def common_frames(sources: Sequence[Source], names: Sequence[str]) -> Numbers:
    """The frames in which all sources have all these leaves."""
    common, *others = (Survey(source).frames_with(names) for source in sources)
    for frames in others:
        if not np.array_equal(common, frames):
            common = np.intersect1d(common, frames, assume_unique=True)
    return common


def first_with(source: Source, name: str) -> Numbers:
    """One frame that has the leaf. It shows what a result for no frames looks like."""
    survey = Survey(source)
    if not len(having := survey.frames_with([name])):
        hint = suggest(name, survey.leaves)
        raise MissingDataError(f"{source.path} has no frame with a leaf {name!r}.{hint}")
    return having[:1]


def positions_of(source: Source, frames: Numbers) -> NDArray[np.intp]:
    """Where these frames are among the source's. Raises for one that is absent."""
    held = source.frames()
    if len(absent := frames[~np.isin(frames, held)]):
        raise source.missing_frame(int(absent[0]))
    return np.searchsorted(held, frames)
