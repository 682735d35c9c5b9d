"""`diff`: where two runs part, and how the difference grows."""

import heapq
import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simlog._foreign import Opener
from simlog._frames import UnclearTimes, time_conversion, time_units_of
from simlog._model import (
    Kind,
    Selection,
    Source,
    Survey,
    as_float,
    shortened,
)
from simlog._storage import PathLike
from simlog.errors import CorruptSceneError, InputError, InputTypeError
from simlog.scene import Run, source_of
from simlog.tools._diff_text import comparison_lines
from simlog.tools._differences import (
    Difference,
    Group,
    LeafComparer,
    difference_at,
    frame_order,
    survey_of,
)
from simlog.tools._distance import Tolerances, Value, distance
from simlog.tools._matching import match_frames
from simlog.tools._options import StorageOptions, refusal, require_named
from simlog.tools._report import Report, bar, warn

_JSON_KEYS = ["a", "b", "same", "frames", "only_in_a", "only_in_b", "first", "first_by_leaf"]
_JSON_KEYS += ["largest_by_leaf", "growth", "properties"]


@dataclass(repr=False)
class Comparison(Report):
    """What `diff` finds. It prints as `simlog diff` does.

    Attributes:
        a: The first scene's path.
        b: The second's.
        frames: How many were compared.
        only_in_a: The frames that `b` lacks.
        only_in_b: The frames that `a` lacks.
        first_frame: The first that differs or that one scene lacks, or None. A static leaf is part
            of every frame.
        first_by_leaf: Each leaf's first `Difference` beyond the tolerances, the earliest first.
        largest_by_leaf: Each leaf's largest.
        growth: The worst leaf of each frame in which any value is not the same.
        properties: Those that differ, with their values under "a" and "b".
    """

    a: str
    b: str
    frames: int
    only_in_a: list[int]
    only_in_b: list[int]
    first_frame: int | None
    first_by_leaf: list[Difference]
    largest_by_leaf: list[Difference]
    growth: list[Difference]
    properties: dict[str, dict[str, Any]]

    @property
    def equal(self) -> bool:
        """Whether both have the same frames, and these agree. Properties do not count."""
        return not (self.first_by_leaf or self.only_in_a or self.only_in_b)

    @property
    def first(self) -> Difference | None:
        """The earliest difference beyond the tolerances, in the frames that both have."""
        return next(iter(self.first_by_leaf), None)


def diff(
    a: Run | PathLike,
    b: Run | PathLike,
    *,
    atol: float = 0,
    rtol: float = 0,
    by: str = "frame",
    fields: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    frames: Iterable[int] | slice | None = None,
    common: bool = False,
    layout: str | None = None,
    time_axis: int | str | None = None,
    scene_axis: int | str | None = None,
    static: str | Iterable[str] = (),
    decode: bool = True,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> Comparison:
    """Find the first frame and leaf where two scenes part, and how the difference grows.

    Two values agree if `|a - b| <= atol + rtol * |b|`, or if both are NaN or missing. First `b` is
    lined up with `a`: in its units, and in the order and direction of its axes and components.

    Args:
        a: A scene, a member of a dataset, or the path or URL of a scene or another program's file.
        b: The reference, likewise.
        atol: The absolute tolerance.
        rtol: The tolerance relative to the value in `b`.
        by: How frames are matched. "frame" matches them by number. "time" compares each leaf at the
            times that both have it, to within rounding, and counts frames as `a` does.
        fields: Compare only these leaves or subtrees, and not the frames' times.
        exclude: Leave out these leaves or subtrees.
        frames: Frame numbers, or a slice of the list of frames.
        common: Ignore the frames that only one scene has. By time, those between the other's frames
            are always ignored, and only those before its first or after its last count.
        layout: For other programs' files, which are read in place as by `Dataset.open`.
        time_axis: Likewise.
        scene_axis: Likewise.
        static: Likewise.
        decode: Likewise.
        storage_options: For a URL, as fsspec takes them. A `Scene` keeps its own.
        progress: Draw a bar on stderr while the work lasts.

    Returns:
        A `Comparison`, with `.equal` and `.first_frame`. It prints as `simlog diff` does.

    Raises:
        SceneNotFoundError: One of the scenes is not there.
        MissingDataError: A leaf or frame that was named is in neither.
        CorruptSceneError: A frame is damaged.
        InputError: An option has a value that cannot be used, or a leaf or the times of the two
            cannot be lined up.

    Example:
        >>> for name, last in (("new", 3.5), ("reference", 3.0)):
        ...     with simlog.Scene.open(name) as scene:
        ...         scene.write_frames({"u": np.array([1.0, 2.0, last])})
        >>> found = simlog.diff("new", "reference", atol=1e-6)
        >>> found.equal, found.first_frame, found.first.largest
        (False, 2, 0.5)
    """
    tolerances = Tolerances(_tolerance("atol", atol), _tolerance("rtol", rtol))
    opener = Opener(layout, time_axis, scene_axis, static, decode, storage_options)
    scenes = opener.one_of_each(a, b)
    place = " or ".join(scene.path for scene in scenes)
    known = list(dict.fromkeys(name for scene in scenes for name in scene.fieldnames))
    selection = Selection.checked(fields, exclude, frames)
    require_named("exclude", selection.exclude, known, place)
    names = selection.names(known, place)
    ours, theirs = (survey_of(source_of(scene)) for scene in scenes)
    if by not in ("frame", "time"):
        raise InputError(f"by must be 'frame' or 'time', not {shortened(repr(by), 40)}.")
    matched = match_frames(ours, theirs, by, names, selection, common)
    compared = matched.compared.tolist()
    with bar(progress, "comparing", sum(len(group.frames) for group in matched.groups)) as steps:
        comparer = LeafComparer(ours, theirs, tolerances)
        of_static = comparer.in_static_leaves(matched.groups)
        of_frames = comparer.in_frames(matched.groups, steps.update)
        of_times = []
        if by == "frame" and fields is None:
            of_times = _time_differences(ours.source, theirs.source, compared, tolerances)
        differences = heapq.merge(of_static, of_frames, matched.unpaired, of_times, key=frame_order)
        first, largest, growth = _outstanding(differences)
    parted = matched.parted.tolist()
    if first and len(matched.chosen):
        parted.append(int(matched.chosen[0]) if first[0].frame is None else first[0].frame)
    found = Comparison(
        a=scenes[0].path,
        b=scenes[1].path,
        frames=len(compared),
        only_in_a=matched.only_in_a.tolist(),
        only_in_b=matched.only_in_b.tolist(),
        first_frame=min(parted, default=None),
        first_by_leaf=first,
        largest_by_leaf=largest,
        growth=growth,
        properties=_properties(scenes),
    )
    data = {key: getattr(found, "equal" if key == "same" else key) for key in _JSON_KEYS}
    times = _times_of(ours.source)
    shown = _frames_of_differing_leaves(ours, found, matched.groups)
    lines = comparison_lines(found, {n: times[n] for n in shown}, time_units_of(ours.source), by)
    return found._worded(lines, data)


def _frames_of_differing_leaves(a: Survey, found: Comparison, groups: Sequence[Group]) -> list[int]:
    """A difference in a leaf that is seldom compared must not seem to vanish in between."""
    leaves = {one.leaf for one in found.largest_by_leaf}
    frames = {one.frame for one in found.growth if one.frame is not None}
    for group in groups:
        differing = leaves.intersection(group.names)
        for series in a.series:
            if None in leaves or not differing.isdisjoint(series.names):
                frames.update(np.intersect1d(group.frames, series.frames).tolist())
    return sorted(frames)


def _times_of(source: Source) -> dict[int, float]:
    """By frame. NaN where there is none."""
    return dict(zip(source.frames().tolist(), source.times().tolist(), strict=True))


def _time_differences(
    a: Source, b: Source, frames: Sequence[int], tolerances: Tolerances
) -> list[Difference]:
    try:
        conversion = time_conversion(b, a)
    except UnclearTimes as error:
        raise refusal(f"{error} To compare leaves alone, name them in ", "fields=", ".") from None
    times_a, times_b, units = _times_of(a), _times_of(b), time_units_of(a)
    differences = []
    for frame in frames:
        in_a, in_b = times_a[frame], times_b[frame]
        if (math.isnan(in_a) and math.isnan(in_b)) or (in_a == in_b and conversion.is_identity):
            continue
        found = distance(_time(in_a), _time(in_b), tolerances, conversion)
        if found and found.differs and found.largest and units:
            shown = units.show(in_a), units.show(float(conversion(in_b)))
            if shown[0] != shown[1]:
                found = found._replace(what=f"{shown[0]} in A, {shown[1]} in B")
        if found:
            differences.append(difference_at(frame, None, found))
    return differences


def _tolerance(keyword: str, value: Any) -> float:
    message = f"{keyword} must be a finite number that is not negative, not {value!r}."
    if not isinstance(value, numbers.Real):
        raise InputTypeError(message)
    if not 0 <= as_float(value) < math.inf:
        raise InputError(message)
    return float(value)


def _size(difference: Difference) -> float:
    return difference.largest or 0.0


def _gravity(difference: Difference) -> tuple[bool, float]:
    """Leaves have units of their own, so only their relative differences can be ranked."""
    return difference.differs, difference.relative or 0.0


def _outstanding(differences: Iterable[Difference]) -> list[list[Difference]]:
    """Each leaf's first beyond the tolerances, each leaf's largest, and each frame's worst."""
    first: dict[str | None, Difference] = {}
    largest: dict[str | None, Difference] = {}
    worst: dict[int | None, Difference] = {}
    for one in differences:
        if one.differs:
            first.setdefault(one.leaf, one)
        largest[one.leaf] = max(largest.get(one.leaf, one), one, key=_size)
        worst[one.frame] = max(worst.get(one.frame, one), one, key=_gravity)
    return [list(found.values()) for found in (first, largest, worst)]


def _time(time: float) -> Value | None:
    return None if math.isnan(time) else Value(Kind.NUMBER, np.array(time))


def _properties(scenes: Sequence[Run]) -> dict[str, dict[str, Any]]:
    """Those that differ, each with its value in A and in B as far as they have one."""
    try:
        sides = {"a": scenes[0].properties, "b": scenes[1].properties}
    except CorruptSceneError as error:
        warn(error)
        return {}
    pairs = {
        key: {side: own[key] for side, own in sides.items() if key in own}
        for key in {**sides["a"], **sides["b"]}
    }
    return {
        key: pair
        for key, pair in pairs.items()
        if len(pair) == 1 or (pair["a"] != pair["b"] and repr(pair["a"]) != repr(pair["b"]))
    }
