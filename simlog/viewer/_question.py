"""What the page may ask, and the limits of that."""

import dataclasses
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from simlog._model import Interval, shortened
from simlog.errors import InputError

Answer: TypeAlias = dict[str, Any]

MOST_QUESTIONS, MOST_RUNS = 16, 8
MOST_PIXELS = 4096  # along one side of a picture
MOST_PIXELS_IN_ALL = 1 << 25
_PATIENCE = 0.15  # seconds, after which a long job answers with what it has, to be asked again


def _is_text(value: Any) -> bool:
    return type(value) is str


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= 1.7976931348623157e308


def _whole(low: int, high: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and low <= value <= high


def _list(check: Callable[[Any], bool], least: int, most: int) -> Callable[[Any], bool]:
    return lambda one: type(one) is list and least <= len(one) <= most and all(map(check, one))


def _by_name(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda one: type(one) is dict and len(one) <= 32 and all(map(check, one.values()))


def _is_interval(value: Any) -> bool:
    return _list(_is_number, 2, 2)(value) and value[0] < value[1]


def _is_flag(value: Any) -> bool:
    return type(value) is bool


def _is_line(value: Any) -> bool:
    return _list(_is_number, 4, 4)(value) and value[:2] != value[2:]


def _is_scale(value: Any) -> bool:
    if type(value) is not list or len(value) not in (4, 5) or not _is_interval(value[:2]):
        return False
    low, _, colormap, linear, *classes = value
    if not all(map(_list(_is_number, 0, 32), classes)):
        return False
    is_log = _is_number(linear) and (linear > 0 or (linear == 0 and low > 0))
    return _is_text(colormap) and (linear is None or is_log)


def _is_coordinate(value: Any) -> bool:
    if type(value) is not list or len(value) != 5:
        return False
    name, position, units, *counts = value
    is_placed = (position is None or _is_number(position)) and (units is None or _is_text(units))
    return _is_text(name) and is_placed and all(map(_whole(0, 2**62), counts))


def _field(default: Any, check: Callable[[Any], bool], wanted: str) -> Any:
    return field(default_factory=lambda: default, metadata={"check": check, "wanted": wanted})


def _text() -> Any:
    return _field("", _is_text, "text")


@dataclass(frozen=True)
class Question:
    """`ask` names the answer, which uses those of the other fields that it needs."""

    ask: str = _text()
    runs: list[str] = _field([], _list(_is_text, 0, MOST_RUNS), f"up to {MOST_RUNS} runs")
    lead: str = _text()  # the run that `frame` counts in; by default the first
    by: str = _text()  # how the frames of runs are matched: "time", "frame", or whichever suits
    frame: int = _field(0, _whole(0, 2**62), "a frame's number")
    leaf: str = _text()
    part: str = _text()  # a component's label, or "magnitude"
    # "spacetime" for one axis; for three, the projection, as in "mean z"; or a series of "norms"
    mode: str = _text()
    line: list[float] = _field([], _is_line, "x and y of two points")  # of a cut through `view`
    logx: bool = _field(False, _is_flag, "true or false")  # for curves
    colour: str = _text()  # the leaf that colours particles
    colour_units: str = _text()
    over: list[str] = _field([], _list(_is_text, 0, 8), "up to 8 leaves")  # particles and arrows
    difference: bool = _field(False, _is_flag, "true or false")
    at: dict[str, int] = _field({}, _by_name(_whole(0, 2**62)), "an index by axis")
    # A place, as "probe" has answered. A picture marks it, and a series follows it.
    pin: list[Any] = _field([], _list(_is_coordinate, 0, 32), "a place's coordinates")
    dims: dict[str, str] = _field({}, _by_name(_is_text), "the names of axes by leaf")
    zoom: dict[str, Interval] = _field({}, _by_name(_is_interval), "a rising pair by axis")
    size: list[int] = _field(
        [512, 512], _list(_whole(1, MOST_PIXELS), 2, 2), f"two sides of up to {MOST_PIXELS}"
    )
    stretch: str = _text()  # "linear", "log" or "diverging"; by default as the values suggest
    colormap: str = _text()
    limits: Interval | None = _field(None, _is_interval, "two finite numbers, lowest first")
    # Of the values and of their differences, as "range" has answered. By default the frame's own.
    scales: list[Any] = _field([], _list(_is_scale, 0, 2), "up to two scales")
    view: int = _field(0, _whole(0, 3), "0 to 3")  # which of a leaf's views `point` lies in
    column: int = _field(0, _whole(0, MOST_RUNS), "a run's position")  # and of which run
    point: list[float] = _field([0, 0], _list(_is_number, 2, 2), "two finite numbers")
    tolerance: float = _field(0, lambda one: _is_number(one) and one >= 0, "a number from 0")
    known: str = _text()  # the revision of the list of runs that the page has

    def deadline(self) -> float:
        return time.monotonic() + _PATIENCE


_FIELDS = {one.name: one.metadata for one in dataclasses.fields(Question)}


def parse(text: str) -> list[Question]:
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        given = None
    if not _list(lambda one: type(one) is dict, 1, MOST_QUESTIONS)(given):
        raise InputError(f"q must be a JSON list of 1 to {MOST_QUESTIONS} questions.")
    for key, value in (item for one in given for item in one.items()):
        if key not in _FIELDS:
            raise InputError(f"A question has no field {shortened(key, 40)!r}.")
        if not _FIELDS[key]["check"](value):
            wanted = _FIELDS[key]["wanted"]
            raise InputError(f"{key} must be {wanted}, not {shortened(repr(value), 60)}.")
    questions = [Question(**one) for one in given]
    if sum(one.size[0] * one.size[1] * len(one.runs) for one in questions) > MOST_PIXELS_IN_ALL:
        raise InputError(f"One request may ask for up to {MOST_PIXELS_IN_ALL:,} pixels.")
    return questions
