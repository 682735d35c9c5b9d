"""The tolerance that holds for a copy: its own, on top of what its source had lost."""

from collections.abc import Collection, Mapping

import numpy as np

from simlog._codec import can_lose
from simlog._model import Limit, Relative, Survey, Tolerance, limit_for, tolerances_so_far
from simlog.scene import Scene, store_of


def total_tolerance(source: Scene, names: Collection[str], added: Tolerance) -> Tolerance:
    """How far these leaves may be from the values first written, once `added` is applied."""
    before = tolerances_so_far(store_of(source).manifest)
    if not before or (len(before) == 1 and added is None):
        return before[0] if before else added
    survey = Survey(store_of(source))
    totals: dict[str, Limit] = {}
    for name, leaf in survey.leaves.items():
        is_float = any(
            node.ndim and node.dtype is not None and can_lose(node.dtype) for node in leaf.nodes
        )
        if name not in names or leaf.static or not is_float:
            continue
        earlier, own = [limit_for(one, name) for one in before], limit_for(added, name)
        if name in survey.said.services:  # To name it would make later writes of it lossy.
            if not _is_lossy(source, name, survey.typical_frame(name)):
                earlier = []
            if not (isinstance(added, Mapping) and name in added):
                own = 0.0
        if total := _sum(source, name, [one for one in earlier if one], own):
            totals[name] = total
    is_scene_wide = not any(isinstance(one, Mapping) for one in (*before, added))
    if is_scene_wide and len(set(totals.values())) == 1:
        return next(iter(totals.values()))
    return totals or added


def _is_lossy(source: Scene, name: str, frame: int) -> bool:
    return store_of(source).describe([frame], [name], sizes=True)[0][0].is_lossy


def _sum(source: Scene, name: str, earlier: list[Limit], own: Limit) -> Limit:
    """Of `own`, and the largest of the limits that some of the leaf's frames may have had."""
    if not earlier:
        return own
    fraction = max((one.fraction for one in earlier if isinstance(one, Relative)), default=0.0)
    absolute = max((one for one in earlier if not isinstance(one, Relative)), default=0.0)
    own_fraction, own_absolute = (own.fraction, 0.0) if isinstance(own, Relative) else (0.0, own)
    # The first loss may have moved both ends of the range, in either direction.
    if not (absolute or own_absolute):
        return Relative(fraction + own_fraction * (1 + 2 * fraction))
    if not (fraction or own_fraction):
        return absolute + own_absolute
    ranges = source.ranges(name)
    width = float(np.nan_to_num(ranges.max.astype(float) - ranges.min).max(initial=0))
    first = max(absolute, fraction * width / max(1 - 2 * fraction, 0.01))
    return first + own_absolute + own_fraction * (width + 2 * first)
