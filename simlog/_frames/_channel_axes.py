"""The axes whose entries are different quantities, which statistics and scores keep apart."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Description, direction_named

_MOST_CHANNELS, _MOST_BESIDE_ONE_AXIS = 16, 8


def channel_axes(leaf: Description) -> list[int]:
    """Those of components, and a short one beside the cells that has a name such as "field"."""
    has_named_cells = not leaf.guessed and bool(leaf.space or leaf.rows)
    return [
        axis.index
        for axis in leaf.axes
        if axis.role == "component"
        or (axis.role == "other" and has_named_cells and 1 < axis.length <= _MOST_CHANNELS)
    ]


def doubtful_axis(leaf: Description) -> int | None:
    """One that may lie in space or hold channels, as the first of the shape (6, 64, 64) may."""
    if len(leaf.axes) < 2 or channel_axes(leaf):
        return None
    most = _MOST_CHANNELS if len(leaf.axes) > 2 else _MOST_BESIDE_ONE_AXIS
    for axis in (leaf.axes[0], leaf.axes[-1]):
        is_placed = axis.positions is not None or (direction_named(axis.name) and not leaf.guessed)
        if is_placed or axis.role not in ("space", "other") or axis.length < 2:
            continue
        is_short = axis.length <= min(most, np.delete(leaf.shape, axis.index).min() / 2)
        if is_short or (axis.role == "other" and not leaf.guessed and leaf.space):
            return axis.index
    return None


def holds_channels(frame: NDArray[Any], axis: int) -> bool:
    """Whether the entries along a doubtful axis differ in size, and not as a field's planes do.

    Entries of one size give nearly the same figures either way. `frame` may be a masked array.
    """
    rows = np.moveaxis(frame, axis, 0).reshape(frame.shape[axis], -1)
    rows = np.ma.getdata(rows)[:, ~np.ma.getmaskarray(rows).any(0)]
    rows = rows.astype(complex if np.iscomplexobj(rows) else float)
    if not rows.size or not np.isfinite(rows).all():
        return False
    spreads = rows.std(1)
    varying = rows[spreads > 0]  # A wall is constant.
    if len(varying) < 2 or rows.std() <= 2 * spreads[spreads > 0].min():
        return False
    # Neighbouring planes are alike, and so are their sizes where the field is largest.
    is_related = (np.diagonal(np.corrcoef(varying), 1).real > 0.5).all()
    sizes = abs(varying).mean(1)
    return bool(not is_related or abs(np.diff(sizes)).max() > 0.8 * sizes.max())
