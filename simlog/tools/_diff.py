"""`diff`: where two runs part, and how the difference grows."""

import itertools
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simlog._foreign import Opener
from simlog._frames import blocks, time_conversion
from simlog._model import (
    STATIC,
    Kind,
    Selection,
    Source,
    as_float,
    counted,
    shortened,
    spread,
    value_text,
)
from simlog._storage import PathLike
from simlog.errors import CorruptSceneError, InputError, InputTypeError
from simlog.scene import Run, source_of
from simlog.tools._distance import Limits, Value, distance
from simlog.tools._options import StorageOptions, paired, refusal, require_named
from simlog.tools._report import Report, bar, warn
from simlog.tools._text import frames_text, place_text, table

_GROWTH_ROWS, _BAR = 12, 24
_JSON_KEYS = ["a", "b", "same", "frames", "only_in_a", "only_in_b", "first", "first_by_leaf"]
_JSON_KEYS += ["largest_by_leaf", "growth", "properties"]


@dataclass
class Difference:
    """How one leaf differs in one frame.

    Attributes:
        frame: Its number, or None for a static leaf.
        leaf: Its name, or None for the frame's time.
        differs: Whether it is by more than the tolerances allow.
        what: If so, the difference in words.
        largest: The greatest `|a - b|`. It is infinite where a value is finite on one side alone,
            and None if the leaf holds no numbers.
        relative: `|a - b| / |b|` in the L2 norm, likewise.
    """

    frame: int | None
    leaf: str | None
    differs: bool
    what: str
    largest: float | None
    relative: float | None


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

    Two values agree if `|a - b| <= atol + rtol * |b|`, or if both are NaN.

    Args:
        a: A scene, a member of a dataset, or the path or URL of a scene or another program's file.
        b: The reference, likewise.
        atol: The absolute tolerance.
        rtol: The tolerance relative to the value in `b`.
        by: How frames are matched. "frame" matches them by number. "time" compares the times that
            both scenes have, to within rounding, and the result counts frames as `a` does.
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
        InputError: An option has a value that cannot be used.

    Example:
        >>> for name, last in (("new", 3.5), ("reference", 3.0)):
        ...     with simlog.Scene.open(name) as scene:
        ...         scene.write_frames({"u": np.array([1.0, 2.0, last])})
        >>> found = simlog.diff("new", "reference", atol=1e-6)
        >>> found.equal, found.first_frame, found.first.largest
        (False, 2, 0.5)
    """
    limits = Limits(_tolerance("atol", atol), _tolerance("rtol", rtol))
    opener = Opener(layout, time_axis, scene_axis, static, decode, storage_options)
    scenes = opener.one_of_each(a, b)
    place = " or ".join(scene.path for scene in scenes)
    known = list(dict.fromkeys(name for scene in scenes for name in scene.fieldnames))
    selection = Selection.checked(fields, exclude, frames)
    require_named("exclude", selection.exclude, known, place)
    names = selection.names(known, place)
    left, right = (dict(zip(scene.frames, scene.times, strict=True)) for scene in scenes)
    pairs = paired(scenes[0], scenes[1], by or "").partner_of
    if by == "time" or fields is None:
        convert = time_conversion(source_of(scenes[1]), source_of(scenes[0]))
        right = {n: None if time is None else float(convert(time)) for n, time in right.items()}
    if by == "time" and not pairs:
        fault = "The scenes have no time in common. Perhaps match frames by number, with "
        raise refusal(fault, "by='frame'", ".", "--by frame")
    every = sorted(pairs if common else left if by == "time" else left | right)
    chosen = selection.numbers(every, place)
    if common and not chosen:
        raise refusal(
            "The scenes have no frame in common, so ",
            "common=True",
            " compares nothing.",
            "--common",
        )
    pairs = {n: pairs[n] for n in chosen if n in pairs}
    if by == "time" and chosen and not pairs:
        raise InputError(f"{scenes[1].path} has no frame at the time of any that was chosen.")
    times = {n: (left[n], left[n] if by == "time" else right[n]) for n in pairs}
    with bar(progress, "comparing", len(times)) as steps:
        sources = list(map(source_of, scenes))
        differences = _differences(sources, names, pairs, times, limits, steps.update)
        first, largest, growth = _outstanding(
            one for one in differences if one.leaf is not None or fields is None
        )
    only = [n for n in chosen if n not in right], [n for n in chosen if n not in left]
    parted = [*only[0], *only[1]]
    if by == "time":
        ours = {n: left[n] for n in chosen}
        theirs = {} if common or frames is not None else right
        only = _outside(ours, right, pairs), _outside(theirs, left, set(pairs.values()))
        # Where only B goes on, A parts from it at the frame that it lacks.
        start = min((time or 0.0 for time in left.values()), default=0.0)
        is_early = any((right[n] or 0.0) < start for n in only[1])
        parted = only[0] + [min(left) if is_early else max(left) + 1] * bool(only[1])
    if first and chosen:
        parted.append(chosen[0] if first[0].frame is None else first[0].frame)
    found = Comparison(
        scenes[0].path, scenes[1].path, len(times), *only, min(parted, default=None),
        first, largest, growth, _properties(scenes),
    )  # fmt: skip
    data = {key: getattr(found, "equal" if key == "same" else key) for key in _JSON_KEYS}
    return found._worded(_lines(found, {n: left[n] for n in times}, by), data)


def _outside(
    times: Mapping[int, Any], other: Mapping[int, Any], matched: Collection[int]
) -> list[int]:
    """The frames before the other run's first or after its last, by a step of it or more.

    A run with a longer interval ends earlier by less than that, and is not incomplete.
    """
    ordered = sorted(time for time in other.values() if time is not None)
    before, after = (np.diff(ends).sum() * 0.999 for ends in (ordered[:2], ordered[-2:]))
    beyond = (
        n
        for n, t in times.items()
        if t is None or not ordered[0] - before < t < ordered[-1] + after
    )
    return [frame for frame in beyond if frame not in matched]


def _tolerance(keyword: str, value: Any) -> float:
    message = f"{keyword} must be a finite number that is not negative, not {value!r}."
    if not isinstance(value, numbers.Real):
        raise InputTypeError(message)
    if not 0 <= as_float(value) < math.inf:
        raise InputError(message)
    return float(value)


def _values(
    source: Source, frames: list[int], names: Collection[str]
) -> Iterator[dict[str, Value]]:
    """Those of the leaves that each frame has. Small frames are read many at once."""
    for block in blocks(source, frames, names):
        for row in range(len(block.frames)):
            leaves = {name: block.stored(name, row) for name in block.forms}
            yield {name: Value(leaf.form.kind, leaf.array) for name, leaf in leaves.items()}


def _differences(
    sources: Sequence[Source],
    names: list[str],
    pairs: Mapping[int, int],
    times: Mapping[int, tuple[float | None, float | None]],
    limits: Limits,
    advance: Callable[[], Any],
) -> Iterator[Difference]:
    """Those of the static leaves, and then of each of the `pairs` of frames."""
    # A leaf that is static in both is compared once. One that is static in one, in every frame.
    a, b = (source.view(STATIC).leaves.keys() for source in sources)
    static = a & b if times else a | b
    once = [name for name in names if name in static]
    others = [name for name in names if name not in static]
    sides = [
        itertools.chain(_values(one, [STATIC], once), _values(one, own, others))
        for one, own in zip(sources, ([*pairs], [*pairs.values()]), strict=True)
    ]
    for frame, left, right in zip((STATIC, *times), *sides, strict=True):
        for name in {**left, **right}:
            if found := distance(left.get(name), right.get(name), limits):
                yield Difference(None if frame == STATIC else frame, name, *found)
        if frame != STATIC:
            in_a, in_b = times[frame]
            if in_a != in_b and (found := distance(_time(in_a), _time(in_b), limits)):
                yield Difference(frame, None, *found)
            advance()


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


def _time(time: float | None) -> Value | None:
    return None if time is None else Value(Kind.NUMBER, np.array(time))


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


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def _frame(one: Difference) -> str:
    return "static" if one.frame is None else str(one.frame)


def _leaf(one: Difference) -> str:
    return "(time)" if one.leaf is None else one.leaf


def _lines(found: Comparison, times: Mapping[int, float | None], by: str) -> Iterator[str]:
    yield f"A: {found.a}"
    yield f"B: {found.b}"
    if by == "time":
        yield "Frames are matched by time, and numbered as in A."
    for key, pair in found.properties.items():
        a, b = (shortened(value_text(pair.get(side, "absent")), 40) for side in "ab")
        yield f"Property {key!r}: {a} in A, {b} in B"
    for side, frames in (("A", found.only_in_a), ("B", found.only_in_b)):
        if frames:
            yield f"Only in {side}: {frames_text(frames)}"
    compared = counted(found.frames, "frame") + " in common" * (not found.equal)
    largest = {one.leaf: one for one in found.largest_by_leaf}
    if not largest:
        yield f"No difference in {compared}."
        return
    if (first := found.first) is None:
        top = max(largest.values(), key=_size)
        place = place_text([top.frame], [_leaf(top)])
        yield f"Within tolerance in {compared}."
        yield f"The largest difference is {_size(top):.3g}, at {place}."
        return
    yield f"First difference at {place_text([first.frame], [_leaf(first)])}: {first.what}"
    yield ""
    rows = [("leaf", "from frame", "max |a-b|", "at frame", "at first")]
    for one in found.first_by_leaf:
        top = largest[one.leaf]
        at = _frame(top) if _size(top) else "-"
        rows.append((_leaf(one), _frame(one), _number(top.largest), at, one.what))
    yield from table(rows, right=(1, 2, 3))
    worst = {one.frame: one for one in found.growth if one.frame is not None}
    later = [frame for frame in times if frame >= (first.frame or 0)]
    if worst and len(later) > 1:
        yield ""
        yield from _growth({n: worst.get(n) for n in spread(later, _GROWTH_ROWS)}, times)


def _growth(
    shown: Mapping[int, Difference | None], times: Mapping[int, float | None]
) -> Iterator[str]:
    ratios = {frame: one.relative or 0 for frame, one in shown.items() if one}
    logs = {frame: math.log10(ratio) for frame, ratio in ratios.items() if 0 < ratio < math.inf}
    low, high = min(logs.values(), default=0) - 1, max(logs.values(), default=0)
    rows = [("frame", "time", "worst leaf", "max |a-b|", "relative L2", "(log scale)" * bool(logs))]
    for frame, one in shown.items():
        time = "-" if times[frame] is None else f"{times[frame]:g}"
        cells = (_leaf(one), _number(one.largest), _number(one.relative)) if one else ("", "0", "0")
        length = math.ceil(_BAR * (logs[frame] - low) / (high - low)) if frame in logs else 0
        rows.append((str(frame), time, *cells, "#" * length))
    return table(rows, right=(0, 1, 3, 4))
