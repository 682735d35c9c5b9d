"""A volume seen along one axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Axis
from simlog._picture import _field
from simlog._picture._field import Field, Picks
from simlog._picture._grids import PlaneView
from simlog._picture._missing import faults

_CLEARLY = 1.5  # times as far from the background as the other extreme


class Projection(PlaneView):
    """Each pixel has the "mean", the "least", the "greatest" or else the extreme of its line.

    The extreme is the value that stands out from the line's background, above it or below.
    """

    def __init__(
        self, field: Field, axes: Sequence[Axis], at: Mapping[str, int], method: str
    ) -> None:
        """`axes` run across, up, and along the line of sight."""
        across, up, along = axes
        super().__init__(field, across, up, at)
        self.along = along.name
        self.method = method if method in ("mean", "least", "greatest") else "extreme"
        self.notes = (f"{self.method} along {self.along}",)

    @np.errstate(all="ignore")
    def plane(self, rows: range, columns: range) -> NDArray[Any]:
        depth = range(self.field.sizes[self.along])
        step = max(_field.AT_ONCE // (len(rows) * len(columns)), 1)
        total, low, high = 0.0, np.inf, -np.inf
        count = np.zeros((len(rows), len(columns)), int)
        for start in depth[::step]:
            picks = {self.up: rows, self.across: columns, self.along: depth[start:][:step]}
            values = self.field.values({**self.at, **picks}, [self.along, self.up, self.across])
            if not start:
                front = values[0].copy()
            count += np.ma.count(values, 0) if np.ma.is_masked(values) else len(values)
            total = total + np.ma.filled(values, 0).sum(0, np.float64)
            low = np.minimum(low, np.ma.filled(values, np.inf).min(0))
            high = np.maximum(high, np.ma.filled(values, -np.inf).max(0))
        mean = total / count
        found: Any = {"mean": mean, "least": low, "greatest": high}.get(self.method)
        if found is None:
            found = _extreme(low, high, mean, front, values[-1])
        return found if count.all() else np.ma.MaskedArray(found, count == 0)

    def pick(self, point: Sequence[float]) -> dict[str, int] | None:
        """The cell whose value is nearest to the one shown, or the first that is not finite."""
        if (found := super().pick(point)) is None:
            return None
        row, column = found[self.up], found[self.across]
        shown = self.plane(range(row, row + 1), range(column, column + 1))[0]
        line: Picks = {**self.at, **found, self.along: range(self.field.sizes[self.along])}
        values = self.field.values(line, [self.along])
        bad = faults(values)
        return found | {
            self.along: int(bad.argmax() if bad.any() else abs(values - shown).argmin())
        }


def _extreme(low: Any, high: Any, mean: Any, *ends: NDArray[Any]) -> NDArray[Any]:
    """Unless one clearly stands out, the one that is farther from zero."""
    front, back = (np.where(np.ma.getmask(end), mean, np.ma.getdata(end)) for end in ends)
    # The background is the mean, unless a feature fills most of the line. Then the ends have it.
    backgrounds = np.stack([mean, np.clip(mean, np.minimum(front, back), np.maximum(front, back))])
    below, above = backgrounds - low, high - backgrounds
    is_dip, is_peak = (below > _CLEARLY * above).all(0), (above > _CLEARLY * below).all(0)
    return np.where(is_dip | np.isneginf(low) | ((-low > high) & ~is_peak), low, high)
