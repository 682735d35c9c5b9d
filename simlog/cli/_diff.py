"""`simlog diff`."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import click
import numpy as np

from simlog.cli._distance import Distance, Limits, Value, distance
from simlog.cli._examination import place_text
from simlog.cli._main import FOUND
from simlog.cli._options import frames_option, json_option, locate, scene_at, storage_option
from simlog.cli._terminal import frames_text, progress, say, say_json, say_table
from simlog.errors import CorruptSceneError, InputError
from simlog.export._selection import Selection, require_leaves
from simlog.scene import Scene
from simlog.scene._leaves import Kind
from simlog.scene._overview import counted, shortened, spread, value_text
from simlog.scene._rows import STATIC

_GROWTH_ROWS, _BAR = 12, 24


class _Finding(NamedTuple):
    frame: int
    leaf: str | None  # None for the frame's time
    distance: Distance

    @property
    def label(self) -> str:
        return "(time)" if self.leaf is None else self.leaf

    def data(self) -> dict[str, Any]:
        frame = None if self.frame == STATIC else self.frame
        return {"frame": frame, "leaf": self.leaf, **self.distance._asdict()}


def _size(finding: _Finding) -> float:
    return finding.distance.largest or 0.0


def _gravity(finding: _Finding) -> tuple[bool, float]:
    """Leaves have units of their own, so only their relative differences can be ranked."""
    return finding.distance.differs, finding.distance.relative or 0.0


@dataclass
class _Comparison:
    frames: list[int]  # those that both scenes have
    times: dict[int, float | None]  # A's
    only: dict[str, list[int]]
    first: dict[str | None, _Finding] = field(default_factory=dict)  # beyond the limits, by leaf
    largest: dict[str | None, _Finding] = field(default_factory=dict)
    worst: dict[int, _Finding] = field(default_factory=dict)  # by frame

    def add(self, frame: int, leaf: str | None, found: Distance | None) -> None:
        if found is not None:
            finding = _Finding(frame, leaf, found)
            if found.differs:
                self.first.setdefault(leaf, finding)
            self.largest[leaf] = max(self.largest.get(leaf, finding), finding, key=_size)
            self.worst[frame] = max(self.worst.get(frame, finding), finding, key=_gravity)

    @property
    def same(self) -> bool:
        return not (self.first or any(self.only.values()))


def _limit(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if not 0 <= value < math.inf:
        raise click.BadParameter(f"it must be finite and not negative, and {value} is not.")
    return value


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--atol", default=0.0, callback=_limit, help="The absolute tolerance.")
@click.option("--rtol", default=0.0, callback=_limit, help="The tolerance relative to B's value.")
@click.option("--field", "fields", multiple=True, metavar="NAME", help="Only this leaf or subtree.")
@click.option("--exclude", multiple=True, metavar="NAME", help="Not this leaf or subtree.")
@frames_option
@click.option("--common", is_flag=True, help="Ignore frames that only one scene has.")
@json_option
@storage_option
def command(
    a: str,
    b: str,
    atol: float,
    rtol: float,
    fields: tuple[str, ...],
    exclude: tuple[str, ...],
    frames: slice | list[int] | None,
    common: bool,
    as_json: bool,
    storage_options: dict[str, Any] | None,
) -> None:
    """Find the first frame and leaf where scenes A and B part, and how the difference grows.

    Two values agree if |a - b| <= atol + rtol * |b|, or if both are NaN. Frames are matched by
    number. Properties that differ are listed, but do not count as a difference.

    \b
    Example:
      simlog diff runs/sim_000000 runs/sim_000001 --atol 1e-6
    """
    scenes = [scene_at(files) for files in locate(storage_options, a, b)]
    selection = Selection.checked(fields or None, exclude, frames)
    comparison = _compare(scenes, selection, Limits(atol, rtol), common)
    properties = _properties(scenes)
    if as_json:
        say_json(_data(scenes, comparison, properties))
    else:
        _say(scenes, comparison, properties)
    if not comparison.same:
        raise click.exceptions.Exit(FOUND)


def _values(scene: Scene, number: int, names: Collection[str]) -> dict[str, Value]:
    store = scene._store

    def read() -> dict[str, Value]:
        frame = store.static() if number == STATIC else store.frame(number)
        with store.open([frame], [name for name in frame.view.leaves if name in names]) as (found,):
            return {leaf.node.name: Value(leaf.node.kind, leaf.array()) for leaf in found}

    return store.consistently(read)


def _compare(
    scenes: list[Scene], selection: Selection, limits: Limits, common: bool
) -> _Comparison:
    place = " or ".join(scene.path for scene in scenes)
    known = list(dict.fromkeys(name for scene in scenes for name in scene.fieldnames))
    require_leaves(selection.exclude, known, place, "--exclude")
    names = selection.names(known, place)
    a, b = (dict(zip(scene.frames, scene.times, strict=True)) for scene in scenes)
    chosen = selection.numbers(sorted(a.keys() & b if common else a.keys() | b), place)
    if common and not chosen:
        raise InputError("The scenes have no frame in common, so --common compares nothing.")
    only = {"A": [n for n in chosen if n not in b], "B": [n for n in chosen if n not in a]}
    comparison = _Comparison([n for n in chosen if n in a and n in b], a, only)
    # A leaf that is static in both is compared once. One that is static in one, in every frame.
    static = [scene._store.static().view.leaves.keys() for scene in scenes]
    once = {name for name in names if name in static[0] and name in static[1]}
    if not comparison.frames:
        once = {name for name in names if name in static[0] or name in static[1]}
    each = set(names) - once
    with progress("comparing", len(comparison.frames)) as bar:
        for frame in (STATIC, *comparison.frames):
            left, right = (_values(one, frame, once if frame == STATIC else each) for one in scenes)
            for name in {**left, **right}:
                comparison.add(frame, name, distance(left.get(name), right.get(name), limits))
            if frame == STATIC:
                continue
            if a[frame] != b[frame] and selection.fields is None:
                pair = (_time(a[frame]), _time(b[frame]))
                comparison.add(frame, None, distance(pair[0], pair[1], limits))
            bar.update()
    return comparison


def _time(time: float | None) -> Value | None:
    return None if time is None else Value(Kind.NUMBER, np.array(time))


def _properties(scenes: list[Scene]) -> dict[str, dict[str, Any]]:
    """Those that differ, each with its value in A and in B as far as they have one."""
    try:
        sides = {"a": scenes[0].properties, "b": scenes[1].properties}
    except CorruptSceneError as error:
        say(f"simlog: warning: {error}", error=True)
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


def _data(scenes: list[Scene], comparison: _Comparison, properties: Any) -> dict[str, Any]:
    first = [finding.data() for finding in comparison.first.values()]
    return {
        "a": scenes[0].path,
        "b": scenes[1].path,
        "same": comparison.same,
        "frames": len(comparison.frames),
        "only_in_a": comparison.only["A"],
        "only_in_b": comparison.only["B"],
        "first": first[0] if first else None,
        "first_by_leaf": first,
        "largest_by_leaf": [finding.data() for finding in comparison.largest.values()],
        "growth": [finding.data() for finding in comparison.worst.values()],
        "properties": properties,
    }


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def _frame(finding: _Finding) -> str:
    return "static" if finding.frame == STATIC else str(finding.frame)


def _say(scenes: list[Scene], comparison: _Comparison, properties: dict[str, Any]) -> None:
    say(f"A: {scenes[0].path}")
    say(f"B: {scenes[1].path}")
    for key, pair in properties.items():
        a, b = (shortened(value_text(pair.get(side, "absent")), 40) for side in "ab")
        say(f"Property {key!r}: {a} in A, {b} in B")
    for side, frames in comparison.only.items():
        if frames:
            say(f"Only in {side}: {frames_text(frames)}")
    compared = counted(len(comparison.frames), "frame") + " in common" * (not comparison.same)
    if not comparison.largest:
        say(f"No difference in {compared}.")
        return
    if not comparison.first:
        top = max(comparison.largest.values(), key=_size)
        place = place_text([top.frame], [top.label])
        say(f"Within tolerance in {compared}.")
        say(f"The largest difference is {_size(top):.3g}, at {place}.")
        return
    first = next(iter(comparison.first.values()))
    say(f"First difference at {place_text([first.frame], [first.label])}: {first.distance.what}")
    say()
    rows = [("leaf", "from frame", "max |a-b|", "at frame", "at first")]
    for leaf, finding in comparison.first.items():
        top = comparison.largest[leaf]
        size, at = _number(top.distance.largest), _frame(top) if _size(top) else "-"
        rows.append((finding.label, _frame(finding), size, at, finding.distance.what))
    say_table(rows, right=(1, 2, 3))
    _say_growth(comparison, [frame for frame in comparison.frames if frame >= first.frame])


def _say_growth(comparison: _Comparison, frames: list[int]) -> None:
    if len(frames) < 2 or not comparison.worst.keys() - {STATIC}:
        return
    shown = {frame: comparison.worst.get(frame) for frame in spread(frames, _GROWTH_ROWS)}
    ratios = {frame: one.distance.relative or 0 for frame, one in shown.items() if one}
    logs = {frame: math.log10(ratio) for frame, ratio in ratios.items() if 0 < ratio < math.inf}
    low, high = min(logs.values(), default=0) - 1, max(logs.values(), default=0)
    rows = [("frame", "time", "worst leaf", "max |a-b|", "relative L2", "(log scale)" * bool(logs))]
    for frame, one in shown.items():
        time = comparison.times[frame]
        cells = ("", "0", "0")
        if one is not None:
            cells = (one.label, _number(one.distance.largest), _number(one.distance.relative))
        bar = "#" * math.ceil(_BAR * (logs[frame] - low) / (high - low)) if frame in logs else ""
        rows.append((str(frame), "-" if time is None else f"{time:g}", *cells, bar))
    say()
    say_table(rows, right=(0, 1, 3, 4))
