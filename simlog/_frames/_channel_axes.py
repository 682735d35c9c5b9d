"""The axes whose entries are different quantities, which statistics and scores keep apart."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Axis, Description, direction_named

_FEW, _MOST_CHANNELS, _MOST_DOUBTFUL = 8, 16, 32


def channel_axes(leaf: Description) -> list[int]:
    """Those of components, and a short one that has a name such as "field", or no cells beside."""
    is_clear = not leaf.guessed or not (leaf.space or leaf.rows)
    return [
        axis.index
        for axis in leaf.axes
        if axis.role == "component"
        or (axis.role == "other" and is_clear and 1 < axis.length <= _MOST_CHANNELS)
    ]


def doubtful_axes(leaf: Description) -> list[int]:
    """Those that may lie in space or hold channels, as the first of the shape (6, 64, 64) may."""
    known, found = channel_axes(leaf), []
    for axis in leaf.axes:
        is_placed = axis.positions is not None or (direction_named(axis.name) and not leaf.guessed)
        if is_placed or axis.index in known or axis.role not in ("space", "other"):
            continue
        is_named = axis.role == "other" and not leaf.guessed and leaf.space
        if axis.length > 1 and (
            is_named or axis.length <= min(_MOST_DOUBTFUL, max(leaf.shape) / 2)
        ):
            found.append(axis.index)
    return found


def axes_of_channels_in(frame: NDArray[Any], leaf: Description) -> list[int]:
    """The doubtful axes that hold channels, by a frame's finite values. It may be masked."""
    if frame.ndim != len(leaf.axes) or not frame.size:
        return []
    with np.errstate(all="ignore"):
        return [axis for axis in doubtful_axes(leaf) if _holds_channels(frame, leaf.axes[axis])]


def _holds_channels(frame: NDArray[Any], axis: Axis) -> bool:
    """Whether the entries differ in size, and not as a field's planes do.

    Entries of one size give nearly the same figures either way.
    """
    rows = np.moveaxis(frame, axis.index, 0).reshape(frame.shape[axis.index], -1)
    rows = np.ma.masked_invalid(rows.astype(complex if np.iscomplexobj(rows) else float))
    spreads = np.ma.filled(rows.std(1), 0)
    varying = rows[spreads > 0]  # A wall is constant.
    if len(varying) < 2 or rows.std() <= 2 * spreads[spreads > 0].min():
        return False
    # Neighbouring planes are alike, and so are their sizes where the field is largest.
    centred = np.ma.filled(varying - varying.mean(1, keepdims=True), 0)
    is_unrelated = np.diagonal(np.corrcoef(centred), 1).real <= 0.5
    sizes = np.ma.getdata(abs(varying).mean(1))
    breaks = is_unrelated | (abs(np.diff(sizes)) > sizes.max() / 2)
    # A field may have a front or two, if it has planes enough.
    most = min(_MOST_CHANNELS, max(_FEW, rows.shape[1] ** 0.5))
    return bool(breaks.any() if len(rows) <= most or axis.role == "other" else breaks.mean() > 0.5)
