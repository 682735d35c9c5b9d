"""Which frames `diff` compares, and which of them one run lacks."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._frames import Pairing, pair_frames, pair_series, time_conversion
from simlog._model import Selection, Survey
from simlog.errors import InputError
from simlog.tools._differences import Difference, Group, frame_order
from simlog.tools._options import refusal, suggesting_numbers

Numbers: TypeAlias = NDArray[np.int64]  # of frames, ascending

_NONE: Numbers = np.empty(0, np.int64)


class Matched(NamedTuple):
    chosen: Numbers  # the frames that were asked for
    groups: list[Group]
    compared: Numbers  # the frames of all groups
    only_in_a: Numbers
    only_in_b: Numbers
    parted: Numbers  # the frames, as A counts them, at which one run lacks the other's
    unpaired: Sequence[Difference] = ()  # the leaves that have no time in common


def match_frames(
    a: Survey, b: Survey, by: str, names: list[str], selection: Selection, common: bool
) -> Matched:
    match = _match_by_time if by == "time" else _match_by_number
    return match(a, b, names, selection, common)


def _match_by_number(
    a: Survey, b: Survey, names: list[str], selection: Selection, common: bool
) -> Matched:
    pairing = pair_frames(a.source, b.source, "frame")
    in_a, in_b = pairing.candidates, pairing.other_candidates
    chosen = _chosen(selection, pairing.frames if common else _union([in_a, in_b]), a, b)
    if common and not len(chosen):
        fault = "The scenes have no frame in common, so "
        raise refusal(fault, "common=True", " compares nothing.", "--common")
    only_in_a, only_in_b = chosen[~np.isin(chosen, in_b)], chosen[~np.isin(chosen, in_a)]
    group = _group(names, pairing, chosen)
    parted = _union([only_in_a, only_in_b])
    return Matched(chosen, [group], group.frames, only_in_a, only_in_b, parted)


def _match_by_time(
    a: Survey, b: Survey, names: list[str], selection: Selection, common: bool
) -> Matched:
    """Each leaf goes by its own frames. One that is static in both is compared once anyway."""
    is_static = a.static.leaves.keys() & b.static.leaves.keys()
    static = [name for name in names if name in is_static]
    moving = [name for name in names if name not in is_static]
    with suggesting_numbers():
        series = list(pair_series(a, b, moving, "time"))
        if not any(a.has_leaf(name) and b.has_leaf(name) for name in moving):
            series.append(([], pair_frames(a.source, b.source, "time")))
    paired = _union([pairing.frames for _, pairing in series])
    if not len(paired):
        fault = "The scenes have no time in common. Perhaps match frames by number, with "
        raise refusal(fault, "by='frame'", ".", "--by frame")
    in_a = _Timed(a.source.frames(), a.source.times())
    in_b = _Timed(b.source.frames(), time_conversion(b.source, a.source)(b.source.times()))
    chosen = _chosen(selection, paired if common else in_a.frames, a, b)
    if not len(compared := paired[np.isin(paired, chosen)]):
        raise InputError(f"{b.source.path} has no frame at the time of any that was chosen.")
    groups, unpaired, beyond_b, beyond_a = [Group(static, _NONE, _NONE)], [], [], []
    for alike, pairing in series:
        ours = in_a.among(pairing.candidates[np.isin(pairing.candidates, chosen)])
        theirs = in_b.among(pairing.other_candidates)
        if not len(pairing.frames):
            what = "no time in common"
            if not (len(pairing.candidates) and len(theirs.frames)):
                what = "only in B" if len(theirs.frames) else "only in A"
            first = int(ours.frames[0] if len(ours.frames) else chosen[0])
            unpaired += [Difference(first, name, True, what, None, None) for name in alike]
            continue
        groups.append(_group(alike, pairing, chosen))
        if not common:
            beyond_b.append(ours.outside(theirs, groups[-1].frames))
        if not common and selection.frames is None:
            beyond_a.append(theirs.outside(ours, groups[-1].partners))
    only_in_a, only_in_b = _union(beyond_b), _union(beyond_a)
    parted = only_in_a
    if len(only_in_b):  # Where only B goes on, A parts from it at the frame that it lacks.
        later = in_a.frames[in_a.times >= in_b.among(only_in_b).times.min()]
        parted = np.append(parted, later[0] if len(later) else in_a.frames[-1] + 1)
    unpaired.sort(key=frame_order)
    return Matched(chosen, groups, compared, only_in_a, only_in_b, parted, unpaired)


def _chosen(selection: Selection, frames: Numbers, a: Survey, b: Survey) -> Numbers:
    if selection.frames is None:
        return frames
    place = f"{a.source.path} or {b.source.path}"
    return np.array(selection.numbers(frames.tolist(), place), np.int64)


def _group(names: list[str], pairing: Pairing, chosen: Numbers) -> Group:
    if (kept := np.isin(pairing.frames, chosen)).all():
        return Group(names, pairing.frames, pairing.partners)
    return Group(names, pairing.frames[kept], pairing.partners[kept])


def _union(each: list[Numbers]) -> Numbers:
    return np.unique(np.concatenate([_NONE, *each]))


class _Timed(NamedTuple):
    frames: Numbers
    times: NDArray[np.float64]  # in A's units, and NaN where there is none

    def among(self, some: Numbers) -> "_Timed":
        return _Timed(some, self.times[np.searchsorted(self.frames, some)])

    def outside(self, other: "_Timed", matched: Numbers) -> Numbers:
        """The frames without a time, and those a step or more outside the other run's times.

        A run with a longer interval ends earlier by less than that, and is not incomplete.
        """
        ordered = np.sort(other.times[~np.isnan(other.times)])
        before, after = (np.diff(ends).sum() * 0.999 for ends in (ordered[:2], ordered[-2:]))
        is_inside = (ordered[0] - before < self.times) & (self.times < ordered[-1] + after)
        return self.frames[~(is_inside | np.isin(self.frames, matched))]
