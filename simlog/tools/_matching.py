"""Which frames `diff` compares, and which of them one run lacks."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simlog._frames import pair_frames, pair_series, time_conversion
from simlog._model import Conversion, Selection, Source, Survey
from simlog.errors import InputError
from simlog.tools._differences import Difference, Group, frame_order
from simlog.tools._options import refusal, suggesting_numbers


class Matched(NamedTuple):
    chosen: list[int]  # the frames that were asked for
    groups: list[Group]
    only_in_a: list[int]
    only_in_b: list[int]
    parted: list[int]  # the frames, as A counts them, at which one run lacks the other's
    unpaired: Sequence[Difference] = ()  # the leaves that have no time in common


def match_by_number(
    a: Survey, b: Survey, names: list[str], selection: Selection, common: bool
) -> Matched:
    pairs = pair_frames(a.source, b.source, "frame").partner_of
    in_a, in_b = set(a.source.frames().tolist()), set(b.source.frames().tolist())
    chosen = selection.numbers(sorted(pairs if common else in_a | in_b), _place(a, b))
    if common and not chosen:
        fault = "The scenes have no frame in common, so "
        raise refusal(fault, "common=True", " compares nothing.", "--common")
    only_in_a = [frame for frame in chosen if frame not in in_b]
    only_in_b = [frame for frame in chosen if frame not in in_a]
    group = Group(names, {frame: frame for frame in chosen if frame in pairs})
    return Matched(chosen, [group], only_in_a, only_in_b, only_in_a + only_in_b)


def match_by_time(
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
    paired = sorted({frame for _, pairing in series for frame in pairing.partner_of})
    if not paired:
        fault = "The scenes have no time in common. Perhaps match frames by number, with "
        raise refusal(fault, "by='frame'", ".", "--by frame")
    times_a, times_b = times_of(a.source), times_of(b.source, time_conversion(b.source, a.source))
    chosen = selection.numbers(paired if common else sorted(times_a), _place(a, b))
    is_chosen = set(chosen).__contains__
    if (chosen or common) and not any(map(is_chosen, paired)):
        raise InputError(f"{b.source.path} has no frame at the time of any that was chosen.")
    groups, unpaired = [Group(static, {})], []
    only_in_a: set[int] = set()
    only_in_b: set[int] = set()
    for alike, pairing in series:
        ours = {frame: times_a[frame] for frame in pairing.candidates.tolist() if is_chosen(frame)}
        theirs = {frame: times_b[frame] for frame in pairing.other_candidates.tolist()}
        if not len(pairing.frames):
            what = "no time in common"
            if not (len(pairing.candidates) and theirs):
                what = "only in B" if theirs else "only in A"
            first = min(ours, default=chosen[0] if chosen else None)
            unpaired += [Difference(first, name, True, what, None, None) for name in alike]
            continue
        pairs = {frame: other for frame, other in pairing.partner_of.items() if is_chosen(frame)}
        groups.append(Group(alike, pairs))
        if not common:
            only_in_a.update(_outside(ours, theirs, pairs))
        if not common and selection.frames is None:
            only_in_b.update(_outside(theirs, ours, set(pairs.values())))
    parted = list(only_in_a)
    if only_in_b:  # Where only B goes on, A parts from it at the frame that it lacks.
        earliest = min(times_b[frame] for frame in only_in_b)
        later = (frame for frame, time in times_a.items() if time >= earliest)
        parted.append(next(later, max(times_a) + 1))
    unpaired.sort(key=frame_order)
    return Matched(chosen, groups, sorted(only_in_a), sorted(only_in_b), parted, unpaired)


def times_of(source: Source, conversion: Conversion | None = None) -> dict[int, float]:
    """By frame. NaN where there is none."""
    times = source.times() if conversion is None else conversion(source.times())
    return dict(zip(source.frames().tolist(), times.tolist(), strict=True))


def _place(a: Survey, b: Survey) -> str:
    return f"{a.source.path} or {b.source.path}"


def _outside(
    times: Mapping[int, float], other: Mapping[int, float], matched: Collection[int]
) -> list[int]:
    """The frames without a time, and those a step or more outside the other run's times.

    A run with a longer interval ends earlier by less than that, and is not incomplete.
    """
    ordered = sorted(time for time in other.values() if not math.isnan(time))
    before, after = (np.diff(ends).sum() * 0.999 for ends in (ordered[:2], ordered[-2:]))
    start, end = ordered[0] - before, ordered[-1] + after
    return [frame for frame, time in times.items() if not (start < time < end or frame in matched)]
