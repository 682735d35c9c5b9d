"""Values over time, as curves and as CSV, and leaves that are shown as text."""

import contextlib
import csv
import dataclasses
import io
import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import UnclearTimes, block_length, time_conversion
from simlog._model import STATIC, Kind, as_float, as_numbers, shortened
from simlog._picture import CutLine, Scale, ValueRange, conversion, healthy_range, padded, present
from simlog.errors import CorruptSceneError, InputError, SimlogError
from simlog.tools import Group, LeafComparer, Tolerances
from simlog.viewer import _meshes, _scales
from simlog.viewer._comparing import ShownRuns, columns_of, result_or_reason
from simlog.viewer._kinds import cut_of, same_place
from simlog.viewer._library import Library
from simlog.viewer._probing import MOST_CURVES, Track, exact, tracks_of
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording
from simlog.viewer._scan import salvaged
from simlog.viewer._tiles import Line, Tile, TileAxis, chart_for, time_axis

_LEAST_WINDOW = 1024  # frames
_ROWS_AT_ONCE = 4096
_LONGEST_TEXT = 20_000


class _Curves(NamedTuple):
    """Some values of one run over time: its own, or their differences from the first run's."""

    number: int  # the run's position
    is_difference: bool
    run: Recording
    frames: NDArray[np.int64]
    labels: list[str]
    key: Hashable  # Curves of one run that have the same key have the same values.
    read: Callable[[NDArray[np.int64]], NDArray[Any]]  # [frames, labels], masked where missing

    def blocks(self) -> Iterator[tuple[NDArray[np.int64], NDArray[Any] | None]]:
        """All frames with their values, or with None where a frame has none."""
        length = block_length(16 * len(self.labels))
        for start in range(0, len(self.frames), length):
            some = self.frames[start : start + length]
            yield from salvaged(some, self.read, self.run.memory.damage)

    def rows(self, frames: NDArray[np.int64]) -> NDArray[Any]:
        """For a scan: the first values as floats, and then whether each is missing."""
        values = _floats(self.read(frames)[:, :MOST_CURVES])
        return np.hstack([np.ma.getdata(values), np.ma.getmaskarray(values)])


def _floats(values: NDArray[Any]) -> NDArray[Any]:
    plain = np.ma.getdata(values)
    if plain.dtype == object:
        plain = np.vectorize(as_float, [float])(plain)
    return np.ma.MaskedArray(as_numbers(plain, "the leaf"), np.ma.getmask(values), float)


def _curves_of(runs: ShownRuns) -> tuple[list[_Curves], list[str]]:
    """The question's curves, and notes on why some runs have none."""
    found: list[_Curves | str] = []
    if runs.question.mode == "norms":
        notes = [] if runs.all[1:] else ["Tick another run, to see how far it is from this one."]
        found += [result_or_reason(_norms, runs, n) for n in range(1, len(runs.all))]
    else:
        tracks, notes = tracks_of(runs)
        for n, one in tracks.items():
            frames = one.run.frames_with(one.name)
            found.append(_Curves(n, False, one.run, frames, one.labels, one.key, one.read))
            if n and runs.question.difference and 0 in tracks:
                found.append(result_or_reason(_differences, runs, n, one, tracks[0]))
    notes += [one for one in found if isinstance(one, str)]
    if not (curves := [one for one in found if isinstance(one, _Curves)]):
        raise InputError(notes[0])
    return curves, notes


def _compared(
    runs: ShownRuns,
    number: int,
    labels: list[str],
    key: Hashable,
    compare: Callable[[NDArray[np.int64], NDArray[np.int64]], NDArray[Any]],
) -> _Curves:
    """`compare` takes frames of a later run, and their partners in the first."""
    run, first = runs.all[number], runs.all[0]
    pairs = runs.shared(run)

    def read(frames: NDArray[np.int64]) -> NDArray[Any]:
        try:
            return compare(frames, pairs.partners[np.searchsorted(pairs.frames, frames)])
        except CorruptSceneError as error:  # The timeline must not note it for the wrong run.
            raise InputError(str(error)) from error

    key = key, runs.by, first.name, first.memory.epoch
    return _Curves(number, True, run, pairs.frames, labels, key, read)


def _differences(runs: ShownRuns, number: int, track: Track, base: Track) -> _Curves:
    labels = [label for label in track.labels if label in base.labels]
    if not labels:
        raise InputError(f"It has other components in {track.run.name} than in {base.run.name}.")

    def values(one: Track, frames: NDArray[np.int64]) -> NDArray[Any]:
        return _floats(one.read(frames)[:, list(map(one.labels.index, labels))])

    def subtract(frames: NDArray[np.int64], partners: NDArray[np.int64]) -> NDArray[Any]:
        return values(track, frames) - values(base, partners)

    return _compared(runs, number, labels, (track.key, base.key), subtract)


def _norms(runs: ShownRuns, number: int) -> _Curves:
    """The largest value and the L2 norm of a leaf's difference, as `simlog diff` finds them."""
    run, first = runs.all[number], runs.all[0]
    panel = first.panel(runs.question.leaf)
    runs.difference(runs.field(run, run.panel(panel.name).probes[-1]))  # It says why there is none.
    # No value counts as beyond these limits, so only leaves that cannot be subtracted differ.
    comparer = LeafComparer(first.survey, run.survey, Tolerances(math.inf, 0))

    def measure(frames: NDArray[np.int64], partners: NDArray[np.int64]) -> NDArray[Any]:
        rows = np.zeros((len(frames), 2))
        for frame, _, found in comparer.distances(Group(panel.leaves, partners, frames)):
            if found.differs:
                raise InputError(found.what)
            row = rows[np.searchsorted(partners, frame)]
            row[:] = max(row[0], found.largest or 0), math.hypot(row[1], found.norm or 0)
        return rows

    return _compared(runs, number, ["largest", "L2 norm"], ("norms", panel.name), measure)


def series(library: Library, question: Question) -> Answer:
    runs, deadline = ShownRuns(library, question), question.deadline()
    (curves, notes), done, scales = _curves_of(runs), 1.0, []
    columns: list[Answer] = []
    axis = _time_axis(runs, curves)
    for is_difference in sorted({one.is_difference for one in curves}):
        tile = chart_for(axis, question)
        for one in curves:
            if one.is_difference == is_difference:
                done = min(done, _draw(runs, one, tile, deadline))
        if not columns:
            tile.remark(", ".join(dict.fromkeys(notes)))
        scale = _scale(tile.lines, question, is_difference=bool(columns))
        scales.append(_scales.described(scale, tile.values()))
        tiles = [tile.painted(scale)]
        columns.append({"run": 0, "difference": is_difference, "tiles": tiles, "error": ""})
    return {"done": done, "columns": columns, "scales": scales, "plain": False, "sliders": []}


def _time_axis(runs: ShownRuns, curves: list[_Curves]) -> TileAxis:
    each = [runs.clock(one.run, one.frames[[0, -1]]) for one in curves if len(one.frames)]
    ends = np.concatenate(each or [[0, 1]])
    axis = time_axis(padded(ends.min(), ends.max(), 0), runs.by_time, runs.lead.source.time_units())
    if not runs.question.logx:
        return axis
    after_zero = (one.frames[runs.position(one.run, one.frames, 0) :][:1] for one in curves)
    starts = map(runs.clock, (one.run for one in curves), after_zero)
    return axis.logarithmic(np.concatenate(list(starts)))


def _draw(runs: ShownRuns, curves: _Curves, tile: Tile, deadline: float) -> float:
    """Add their lines, as far as they have been read. Returns that share."""
    run, count = curves.run, min(len(curves.labels), MOST_CURVES)
    first, last = (runs.position(run, curves.frames, end) for end in tile.window[0])
    # A scan of many frames is coarse, so a zoom gets its own. A small pan does not.
    step = max(1 << max((last - first).bit_length() - 1, 0), _LEAST_WINDOW)
    start, stop = max(first - 1, 0) // step * step, (last // step + 1) * step
    key = "series", curves.key, start, stop if stop < len(curves.frames) else None
    rows = run.scan(key, curves.frames[start:stop], 2 * count, curves.rows, deadline)
    x = runs.clock(run, rows.frames[rows.sound])
    numbers, missing = np.hsplit(rows.values[rows.sound], 2)
    values = np.ma.MaskedArray(numbers, missing > 0)
    first, last = np.searchsorted(x, tile.window[0])
    seen = slice(max(first - 1, 0), last + 1)
    for entry, y in enumerate(values.T):
        tile.add_line(Line(curves.labels[entry], x[seen], y[seen], curves.number, entry))
    if rows.lacking:
        tile.remark(f"{rows.lacking:,} of the frames of {run.name} have no such value")
    if count < len(curves.labels) and "entries" not in tile.note:
        tile.remark(f"the first {count} of {len(curves.labels)} entries")
    return rows.done


def instant(library: Library, question: Question) -> Answer:
    """The values of those curves at the frame that lies nearest to a time, or as they last were."""
    runs, place = ShownRuns(library, question), question.point[0]
    curves = [one for one in _curves_of(runs)[0] if len(one.frames)]
    if not curves:
        return {"at": None}
    each = [(one.run, runs.nearest(one.run, one.frames, place)) for one in curves]
    lead, frame = min(each, key=lambda one: abs(runs.clock(one[0], [one[1]])[0] - place))
    if (own := runs.partner(lead, frame, runs.lead)) is not None:
        lead, frame = runs.lead, own
    runs, rows = ShownRuns(library, dataclasses.replace(question, lead=lead.name, frame=frame)), []
    for one in sorted(curves, key=lambda one: one.is_difference):
        with contextlib.suppress(SimlogError):  # That run has no value then.
            if count := one.frames.searchsorted(runs.frame_in(one.run), "right"):
                (values,) = one.read(one.frames[count - 1 : count])
                pairs = list(zip(one.labels, map(exact, values), strict=True))[:MOST_CURVES]
                row = {"run": one.number, "difference": one.is_difference, "values": pairs}
                rows.append(row | {"when": runs.when(one.run, one.frames[count - 1])})
    return {
        "at": {},
        "index": "",
        "place": lead.time_text(frame),
        "lead": lead.name,
        "frame": frame,
        "rows": rows,
        "note": f"frame {frame} of {lead.name}" if runs.all[1:] else f"frame {frame}",
    }


def _scale(lines: list[Line], question: Question, *, is_difference: bool) -> Scale:
    limits = None if is_difference else question.limits
    if question.stretch == "log":
        ranges = ValueRange(log=True)
        ranges.add([line.y for line in lines])
        return ranges.scale(limits=limits)
    finite = (y[np.isfinite(y)] for y in (present(line.y) for line in lines))
    each = [healthy_range(np.stack([y, y], 1)) for y in finite if len(y)]
    low, high = limits or (min(each, default=(0,))[0], max((one[1] for one in each), default=1))
    if question.stretch == "diverging" and not limits:
        low, high = min(low, -high), max(-low, high)
    return Scale(*((low, high) if low < high else padded(low, high)), "viridis")


def csv_parts(library: Library, question: Question) -> Iterator[str]:
    """A curve with every row and every digit: over time, along a line, or along the one axis."""
    runs = ShownRuns(library, question)
    if question.ask == "series":
        rows = _history_rows(runs)
    else:
        rows = _cut_rows(runs) if question.line else _profile_rows(runs)
    if len(runs.all) == 1:  # The first column says whose each row is.
        rows = (row[1:] for row in rows)
    while True:
        csv.writer(out := io.StringIO()).writerows(itertools.islice(rows, _ROWS_AT_ONCE))
        yield out.getvalue()
        if not out.getvalue():
            return


def _inert(text: str) -> str:
    """A spreadsheet would take it for a formula."""
    return f"'{text}" if re.match(r"[\t\r\n]|\s*[-=+@]", text) else text


def _cell(value: Any) -> str:
    return "" if np.ma.is_masked(value) else exact(value)


def _headings(name: str, labels: list[str]) -> list[str]:
    return [_inert(f"{name}[{label}]" if label else name) for label in labels]


def _history_rows(runs: ShownRuns) -> Iterator[list[Any]]:
    curves, _ = _curves_of(runs)
    labels = list(dict.fromkeys(label for one in curves for label in one.labels))
    units = runs.lead.source.time_units()
    time = f"time [{units}]" if units else "time"
    yield ["run", "frame", time, *_headings(runs.question.leaf, labels)]
    for one in sorted(curves, key=lambda one: one.is_difference):
        whose = _whose(runs, one.run, one.is_difference)
        for frames, values in one.blocks():
            times = np.full(len(frames), np.nan)
            with contextlib.suppress(UnclearTimes):  # Then they have no place in this column.
                times = time_conversion(one.run.source, runs.lead.source)(one.run.times_of(frames))
            for n, (frame, when) in enumerate(zip(frames, times, strict=True)):
                own = {} if values is None else dict(zip(one.labels, values[n], strict=True))
                cells = (_cell(own.get(label, "")) for label in labels)
                yield [whose, frame, "" if np.isnan(when) else when, *cells]


def _whose(runs: ShownRuns, run: Recording, is_difference: bool) -> str:
    return _inert(f"{run.name} - {runs.all[0].name}" if is_difference else run.name)


def _cut_rows(runs: ShownRuns) -> Iterator[list[Any]]:
    question = runs.question
    columns, first = columns_of(runs)
    for _, is_difference, field in columns:
        if isinstance(field, str):
            continue
        at = same_place(field, first, question.at)
        cut, view = cut_of(field, at, question)
        if field is first:
            assert view.y is not None
            heading = _headings(question.leaf, [field.part if field.panel.parts else ""])
            yield ["run", "frame", _inert(view.x.name), _inert(view.y.name), *heading]
        whose = _whose(runs, field.recording, is_difference)
        points = CutLine(question.line).points(cut.centres)
        for point, value in zip(points, cut.values(), strict=True):
            yield [whose, field.frame, *point, _cell(value)]


def _profile_rows(runs: ShownRuns) -> Iterator[list[Any]]:
    fields = list(map(runs.field, runs.all))
    if any(
        one.panel.kind != "line" or one.panel.entries != fields[0].panel.entries for one in fields
    ):
        raise InputError(f"{runs.question.leaf!r} is not one curve in all these runs.")
    for field in fields:
        name = next(iter(field.sizes)) if field.leaf.mesh else field.panel.space[0]
        if field is fields[0]:
            along = "x" if field.leaf.mesh else _inert(name)
            yield ["run", along, *_headings(field.panel.name, field.panel.entries)]
        at = field.same_place(fields[0], runs.question.at) | {name: range(field.sizes[name])}
        places = _meshes.on_mesh(field).places[:, 0] if field.leaf.mesh else field.centres(name)
        for place, values in zip(places, field.entries(at, [name], exact=True), strict=True):
            yield [_inert(field.recording.name), place, *map(_cell, values)]


def text(library: Library, question: Question) -> Answer:
    runs, texts = ShownRuns(library, question), []
    for run in runs.all:
        try:
            leaf = run.panel(question.leaf)
            frame = STATIC if leaf.is_static else runs.current(run, leaf.name)
            with run.reading(frame):
                lines = [_text(run, name, frame, runs.units) for name in leaf.leaves]
            texts.append(
                {"text": "\n".join(lines), "note": leaf.why, "when": runs.when(run, frame)}
            )
        except SimlogError as error:
            texts.append({"text": "", "note": str(error), "when": ""})
    return {"texts": texts}


def _text(run: Recording, name: str, frame: int, units: str | None) -> str:
    ((form,),) = run.source.describe([frame], [name])
    if form.nbytes > 1 << 24:
        return f"{form.nbytes:,} bytes, which are too many to show."
    value = run.source.leaves(frame, [name])[name].value
    if form.kind is Kind.BIG_INT and value.bit_length() > 10_000:
        value = hex(value)
    panel = run.panel(name)
    convert = conversion(panel.leaf.units if panel.leaf else None, units, repr(name))
    if form.is_numeric and panel.kind == "number" and form.size <= MOST_CURVES:
        if form.kind is not Kind.ARRAY:
            return exact(convert(value))
        return ", ".join(map(exact, convert(run.survey.masked(name, [frame], value[None])).ravel()))
    if form.is_numeric:
        value = convert(value)
    with np.printoptions(floatmode="unique", linewidth=100):
        return shortened(exact(value), _LONGEST_TEXT)
