"""Reading a region of a leaf, and its frames stacked."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Frames, Kind, Source, Survey, Wanted, join, split_index
from simlog._store import Store
from simlog.errors import InputError, InputTypeError, MissingDataError, suggest


def read_region(source: Source, name: str, frame: int, index: Any) -> Any:
    """`leaf[index]`, decoding only the tiles that hold it."""
    while True:
        ((form,),) = source.describe([frame], [name])
        whole = None if form.kind is Kind.ARRAY else source.leaves(frame, [name])[name].value
        try:
            if form.kind is not Kind.ARRAY:
                return whole[index]  # type: ignore[index]
            region, rest = split_index(index, form)
        except (IndexError, TypeError) as error:
            raise InputError(
                f"Cannot take the region {index!r} of {name!r}, of shape {form.shape}: {error}."
            ) from error
        found = source.read([frame], [Wanted(name, None, region)])[name, 0]
        if region.suits(found.form):  # Or else a writer has replaced the frame meanwhile.
            return found.array[rest]


def chosen_frames(store: Store, name: str, frames: Any) -> tuple[Frames, int]:
    """The frames that a user means, and their count. For none it gives one, to show the shape."""
    if frames is not None and not isinstance(frames, Iterable | slice):
        raise InputTypeError(f"frames must be a list, a range or a slice, not {frames!r}.")
    if isinstance(frames, Iterable) and (listed := list(map(store.numbered, frames))):
        return listed, len(listed)
    survey = Survey(store)
    having = survey.frames_with([name])
    if not len(having):
        hint = suggest(name, survey.leaves)
        raise MissingDataError(f"{store.path} has no frame with a leaf {name!r}.{hint}")
    chosen = having if frames is None else having[frames if isinstance(frames, slice) else slice(0)]
    return chosen if len(chosen) else having[:1], len(chosen)


def read_stacked(source: Source, name: str, frames: Frames) -> NDArray[Any]:
    """`frames` is not empty."""
    ((form,),) = source.describe(frames[:1], [name])
    stack = np.empty((len(frames), *form.shape), form.dtype) if form.is_numeric else None
    # Text, None, and numbers whose Python type changes, cannot be decoded in place.
    apart = source.read(frames, [Wanted(name, stack)])
    if stack is not None and not apart:
        return stack
    for (_, position), (other, *_) in sorted(apart.items(), key=lambda item: item[0]):
        if form.is_numeric and other.is_numeric and other.shape != form.shape:
            raise InputError(
                f"Cannot stack the leaf {name!r} of {source.path}: it has the shape {form.shape} "
                f"at first and {other.shape} at frame {frames[position]}. "
                "Read its frames one by one."
            )
    values = [
        apart[name, n].value if stack is None or (name, n) in apart else stack[n]
        for n in range(len(frames))
    ]
    return join(values, f"the leaf {name!r} of {source.path}")
