"""Values over time, as curves and as CSV, and leaves that are shown as text."""

import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from simlog._model import STATIC, Kind, shortened
from simlog._picture import Scale, ValueRange, healthy_range, padded, present, telling
from simlog.errors import InputError, SimlogError
from simlog.viewer import _meshes, _scales
from simlog.viewer._comparing import ShownRuns
from simlog.viewer._library import Library
from simlog.viewer._probing import MOST_CURVES, exact, tracks_of
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording
from simlog.viewer._scan import salvaged
from simlog.viewer._tiles import Line, TileAxis, chart_for

_LONGEST_TEXT = 20_000
_ROWS_AT_ONCE = 4096


def series(library: Library, question: Question) -> Answer:
    runs, deadline = ShownRuns(library, question), question.deadline()
    (tracks, notes), lines, done = tracks_of(runs), [], 1.0
    if not tracks:
        raise InputError(notes[0])
    ends: list[float] = []
    for n, track in tracks.items():
        run, frames = track.run, track.run.frames_with(track.name)
        chosen = range(min(len(track.labels), MOST_CURVES))
        key = "series", track.key
        rows = run.scan(key, frames, 2 * len(chosen), track.rows, deadline)
        x, done = runs.clock(run, rows.frames)[rows.sound], min(done, rows.done)
        ends += runs.clock(run, frames[[0, -1]]).tolist() if len(frames) else []
        numbers, missing = np.hsplit(rows.values[rows.sound], 2)
        values = np.ma.MaskedArray(numbers, missing > 0)
        lines += [Line(track.labels[k], x, values[:, k], n, k) for k in chosen]
        if lacking := int((~rows.sound).sum()):
            notes.append(f"{lacking:,} of the frames of {run.name} have no such value")
        if len(track.labels) > MOST_CURVES:
            notes.append(f"the first {MOST_CURVES} of {len(track.labels)} entries")
    groups = [lines, _differences(lines)][: 1 + (question.difference and len(runs.all) > 1)]
    label = "time" if runs.by_time else "frame"
    when = TileAxis("when", label, padded(min(ends, default=0), max(ends, default=1), 0))
    columns, scales = [], []
    for n, group in enumerate(groups):
        tile = chart_for(when, question)
        tile.note = "" if n else ", ".join(dict.fromkeys(notes))
        for line in group:
            first, last = np.searchsorted(line.x, tile.window[0])
            first = max(first - 1, 0)
            kept = first + telling(line.y[first : last + 1], 2 * tile.pixels[0])
            tile.lines.append(line._replace(x=line.x[kept], y=line.y[kept]))
        scale = _scale(tile.lines, question, is_difference=bool(n))
        scales.append(_scales.described(scale, tile.values()))
        columns.append(
            {"run": 0, "difference": bool(n), "tiles": [tile.painted(scale)], "error": ""}
        )
    return {"done": done, "columns": columns, "scales": scales, "plain": False, "sliders": []}


def instant(library: Library, question: Question) -> Answer:
    """The values of those curves that lie nearest to a time."""
    runs, rows = ShownRuns(library, question), []
    tracks, _ = tracks_of(runs)
    place = question.point[0]
    nearest = {one.run: runs.nearest(one.run, one.name, place) for one in tracks.values()}
    if not nearest:
        return {"at": None}
    apart = {run: abs(runs.clock(run, np.array([one]))[0] - place) for run, one in nearest.items()}
    guide = min(apart, key=apart.__getitem__)
    for n, track in tracks.items():
        with contextlib.suppress(SimlogError):  # That run has no value then.
            (values,) = track.read(np.array([runs.frame_in(track.run, nearest[guide], guide)]))
            pairs = list(zip(track.labels, map(exact, values), strict=True))
            rows.append({"run": n, "difference": False, "values": pairs[:MOST_CURVES]})
    when, frame = guide.times_of(nearest[guide]), runs.shown_as(guide, nearest[guide])
    where = {} if np.isnan(when) else {"time": when}
    return {
        "at": {},
        "index": "",
        "place": where,
        "frame": frame,
        "rows": rows,
        "note": f"frame {frame}",
    }


def _differences(lines: list[Line]) -> list[Line]:
    """Where a later run has a value at the same time as the first."""
    found = []
    for line, base in itertools.product(lines, lines):
        if line.run and not base.run and line.label == base.label and len(base.x):
            nearest = np.searchsorted(base.x[:-1] / 2 + base.x[1:] / 2, line.x)
            step = np.diff(base.x).min(initial=np.inf)
            same = np.abs(base.x[nearest] - line.x) <= (1e-3 * step if step < np.inf else 0)
            found.append(line._replace(x=line.x[same], y=(line.y - base.y[nearest])[same]))
    return found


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
    """A curve with every row and every digit: over time, or else along the leaf's one axis."""
    runs = ShownRuns(library, question)
    rows = _history_rows(runs) if question.ask == "series" else _profile_rows(runs)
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
    (tracks, errors), is_many = tracks_of(runs), len(runs.all) > 1
    if not tracks:
        raise InputError(errors[0])
    labels = list(dict.fromkeys(label for track in tracks.values() for label in track.labels))
    yield ["run"] * is_many + ["frame", "time", *_headings(runs.question.leaf, labels)]
    for track in tracks.values():
        run, frames = track.run, track.run.frames_with(track.name)
        for part in np.array_split(frames, math.ceil(len(frames) / _ROWS_AT_ONCE) or 1):
            for some, values in salvaged(part, track.read, run.memory.damage):
                for n, (frame, when) in enumerate(zip(some, run.times_of(some), strict=True)):
                    own = {} if values is None else dict(zip(track.labels, values[n], strict=True))
                    start = [_inert(run.name)] * is_many + [frame, "" if np.isnan(when) else when]
                    yield start + [_cell(own.get(label, "")) for label in labels]


def _profile_rows(runs: ShownRuns) -> Iterator[list[Any]]:
    fields, is_many = list(map(runs.field, runs.all)), len(runs.all) > 1
    if any(
        one.panel.kind != "line" or one.panel.entries != fields[0].panel.entries for one in fields
    ):
        raise InputError(f"{runs.question.leaf!r} is not one curve in all these runs.")
    for field in fields:
        name = next(iter(field.sizes)) if field.leaf.mesh else field.panel.space[0]
        if field is fields[0]:
            along = "x" if field.leaf.mesh else _inert(name)
            yield ["run"] * is_many + [along, *_headings(field.panel.name, field.panel.entries)]
        at = field.same_place(fields[0], runs.question.at) | {name: range(field.sizes[name])}
        places = _meshes.on_mesh(field).places[:, 0] if field.leaf.mesh else field.centres(name)
        for place, values in zip(places, field.entries(at, [name], exact=True), strict=True):
            yield [_inert(field.recording.name)] * is_many + [place, *map(_cell, values)]


def text(library: Library, question: Question) -> Answer:
    runs, texts = ShownRuns(library, question), []
    for run in runs.all:
        try:
            leaf = run.panel(question.leaf)
            frame = STATIC if leaf.is_static else runs.current(run, leaf.name)
            with run.reading(frame):
                lines = [_text(run, name, frame) for name in leaf.leaves]
            texts.append({"text": "\n".join(lines), "note": leaf.why})
        except SimlogError as error:
            texts.append({"text": "", "note": str(error)})
    return {"texts": texts}


def _text(run: Recording, name: str, frame: int) -> str:
    ((form,),) = run.source.describe([frame], [name])
    if form.nbytes > 1 << 24:
        return f"{form.nbytes:,} bytes, which are too many to show."
    value = run.source.leaves(frame, [name])[name].value
    if form.kind is Kind.BIG_INT and value.bit_length() > 10_000:
        value = hex(value)
    if form.is_numeric and run.panel(name).kind == "number" and form.size <= MOST_CURVES:
        return ", ".join(map(exact, np.ravel(value) if form.kind is Kind.ARRAY else [value]))
    with np.printoptions(floatmode="unique", linewidth=100):
        return shortened(exact(value), _LONGEST_TEXT)
