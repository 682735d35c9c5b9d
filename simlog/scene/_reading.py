"""Reading a region of a leaf, and its frames stacked."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Form, Kind, Region, Shape, Source, Wanted, join, slab, split_basic
from simlog.errors import InputError
from simlog.scene._choosing import Numbers, first_with
from simlog.scene._gathering import Gathering

_BYTES_AT_ONCE = 1 << 19
_SLAB_BYTES = 1 << 21  # stands in for a tile where the source names none
_BOX_BYTES = 1 << 22  # enough for several threads
_READ_COST = 1 << 18  # One more read from a disk takes as long as decoding so many bytes.
_MOST_FRAMES = 256  # that are resolved at once
_TINY_BYTES = 4096  # If such a leaf lacks its usual form, little memory was taken in vain.
_BAD_INDEX = (LookupError, TypeError, ValueError, OverflowError)

Misfits = dict[int, Form]  # by position, the frames in which a leaf has another form than expected


def read_region(source: Source, name: str, frame: int, index: Any) -> Any:
    """`leaf[index]`, decoding only the tiles that hold it."""
    if (part := source.glance(frame, name, index)) is not None:
        return part if part.ndim else part[()]
    ((form,),) = source.describe([frame], [name])
    while _is_tiled(form, index):
        stack, misfits = _read_alike(source, name, np.array([frame]), form, index)
        if not misfits:
            # Of one value, NumPy gives a scalar or an array without axes, as the index decides.
            is_scalar = stack.ndim == 1 and np.isscalar(np.broadcast_to(0, form.shape)[index])
            return stack[0] if is_scalar else stack[0, ...]
        form = misfits[0]  # A writer has replaced the frame meanwhile.
    return _indexed(source, name, frame, index)


def read_frames(source: Source, name: str, frames: Numbers, index: Any) -> NDArray[Any]:
    """`leaf[index]` of each frame, or with None the whole leaf, along a new first axis."""
    if not len(frames):
        return read_frames(source, name, first_with(source, name), index)[:0]
    # To look at the first frame may cost as much as all the rest.
    usual = source.usual_form(int(frames[0]), name) if index is None else None
    if usual and usual.is_numeric and usual.nbytes <= _TINY_BYTES:
        return _read_whole(source, name, frames, usual)
    ((form,),) = source.describe(frames[:1], [name])
    if index is None:
        return _read_whole(source, name, frames, form)
    return _read_regions(source, name, frames, form, index)


def tile_of(source: Source, name: str, frame: int, form: Form) -> Shape:
    """The shape of the parts in which to read a leaf that is not empty."""
    return source.tile(frame, name) or slab(form.shape, _SLAB_BYTES // form.dtype.itemsize)


def by_form(misfits: Iterable[tuple[int, Form]]) -> dict[Form, list[int]]:
    groups: dict[Form, list[int]] = {}
    for position, form in sorted(misfits, key=lambda pair: pair[0]):
        groups.setdefault(form, []).append(position)
    return groups


def _read_whole(source: Source, name: str, frames: Numbers, form: Form) -> NDArray[Any]:
    """`form` is the one that the leaf is likely to have."""
    stack = np.empty((len(frames), *form.shape), form.dtype) if form.is_numeric else None
    # Text, None, and numbers whose Python type changes, cannot be decoded in place.
    apart = source.read(frames, [Wanted(name, stack)])
    if stack is not None and not apart:
        return stack
    first, *others = (
        apart[name, n].form if (name, n) in apart else form for n in range(len(frames))
    )
    for frame, other in zip(frames[1:], others, strict=True):
        if first.is_numeric and other.is_numeric and other.shape != first.shape:
            raise InputError(
                f"Cannot stack the leaf {name!r} of {source.path}: it has the shape {first.shape} "
                f"at first and {other.shape} at frame {frame}. Read its frames one by one."
            )
    values = [
        apart[name, n].value if stack is None or (name, n) in apart else stack[n]
        for n in range(len(frames))
    ]
    return join(values, f"the leaf {name!r} of {source.path}")


def _read_regions(source: Source, name: str, frames: Numbers, form: Form, index: Any) -> Any:
    """`form` is the leaf's in the first frame. Each other form costs one more pass."""
    what = f"this region of the leaf {name!r} of {source.path}"
    if not _is_tiled(form, index):
        return join([_indexed(source, name, frame, index) for frame in frames.tolist()], what)
    stack, misfits = _read_alike(source, name, frames, form, index)
    others: dict[int, Any] = {}
    for other, positions in by_form(misfits.items()).items():
        part = _read_regions(source, name, frames[positions], other, index)
        if part.shape[1:] != stack.shape[1:]:
            raise InputError(
                f"Cannot stack {what}: it has the shape {stack.shape[1:]} at first and "
                f"{part.shape[1:]} at frame {frames[positions[0]]}. Read its frames one by one."
            )
        if part.dtype == stack.dtype:
            stack[positions] = part
        else:
            others.update(zip(positions, part, strict=True))
    return join([others.get(n, one) for n, one in enumerate(stack)], what) if others else stack


def _read_alike(
    source: Source, name: str, frames: Numbers, form: Form, index: Any
) -> tuple[NDArray[Any], Misfits]:
    """The regions of the frames in which the leaf has `form`. The other rows stay unfilled."""
    if basic := split_basic(index, form.shape):
        return _slice(source, name, frames, form, *basic)
    try:
        gathering = Gathering(index, form.shape)
    except _BAD_INDEX as error:
        raise _refusal(source, name, int(frames[0]), form, index, error) from error
    return _gather(source, name, frames, form, gathering)


def _slice(
    source: Source, name: str, frames: Numbers, form: Form, region: Region, rest: Sequence[Any]
) -> tuple[NDArray[Any], Misfits]:
    stack = np.empty((len(frames), *region.sizes), form.dtype)
    apart = source.read(frames, [Wanted(name, stack, region)])
    misfits = {position: found.form for (_, position), found in apart.items()}
    view = stack[:, *rest]
    if view.flags.c_contiguous:
        return view, misfits
    # A negative step. Other libraries refuse such a view, and a copy would double the memory.
    result, step = stack.reshape(view.shape), max(_BYTES_AT_ONCE // stack[0].nbytes, 1)
    for start in range(0, len(stack), step):
        result[start : start + step] = view[start : start + step].copy()
    return result, misfits


def _gather(
    source: Source, name: str, frames: Numbers, form: Form, gathering: Gathering
) -> tuple[NDArray[Any], Misfits]:
    stack = np.empty((len(frames), *gathering.shape), form.dtype)
    if not stack.nbytes:
        found = source.describe(frames, [name])
        return stack, {n: other for n, (other,) in enumerate(found) if other[:3] != form[:3]}
    size, tile = form.dtype.itemsize, tile_of(source, name, int(frames[0]), form)
    most_values = max(_BOX_BYTES // size, 1)
    overhead = (
        _READ_COST * (1 if source.requests == 1 else 16) // size // min(len(frames), _MOST_FRAMES)
    )
    boxes = gathering.boxes(tile, most_values, overhead)
    sizes = [math.prod(box.region.sizes) for box in boxes]
    step = min(max(most_values // max(sizes), 1), len(frames))
    step = step if len(boxes) == 1 else min(step, _MOST_FRAMES)
    room = np.empty(step * max(sizes), form.dtype)

    def read(start: int) -> Misfits:
        some, misfits = frames[start : start + step], Misfits()
        # All boxes of a frame must come from one write of it.
        read_box = functools.partial(source.read, some)
        if len(boxes) > 1:
            read_box = functools.partial(source.read_resolved, source.resolve(some))
        for box, count in zip(boxes, sizes, strict=True):
            blocks = room[: len(some) * count].reshape(len(some), *box.region.sizes)
            apart = read_box([Wanted(name, blocks, box.region)])
            misfits |= {start + position: found.form for (_, position), found in apart.items()}
            gathering.place(box, blocks, stack[start : start + step])
        return misfits

    misfits: Misfits = {}
    for start in range(0, len(frames), step):
        misfits |= source.consistently(functools.partial(read, start))
    return stack, misfits


def _is_tiled(form: Form, index: Any) -> bool:
    """Text and Python's other values, and the fields of records, are cut from the whole leaf."""
    fields = isinstance(index, str) or (isinstance(index, list) and str in map(type, index))
    return form.kind is Kind.ARRAY and form.dtype.itemsize > 0 and not fields


def _indexed(source: Source, name: str, frame: int, index: Any) -> Any:
    form, _, value = source.leaves(frame, [name])[name]
    try:
        part = value[index]
    except _BAD_INDEX as error:
        raise _refusal(source, name, frame, form, index, error) from error
    return part.copy() if isinstance(part, np.ndarray) and part.itemsize else part


def _refusal(
    source: Source, name: str, frame: int, form: Form, index: Any, error: Exception
) -> InputError:
    return InputError(
        f"Cannot take the region {index!r} of {name!r}, of shape {form.shape}, at frame {frame} of "
        f"{source.path}: {error}."
    )
