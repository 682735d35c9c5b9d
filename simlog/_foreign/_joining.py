"""One trajectory of frames that lie apart: in a group each, or in several files."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._builder import TrajectoryBuilder, going_back
from simlog._foreign._parts import Constant, Converted, FromStep, LeafReader
from simlog._foreign._source import ForeignSource, FrameSpan
from simlog._model import TimeUnits, covers, unit_conversion
from simlog.errors import InputError


def varying(each: Sequence[Mapping[str, Any]]) -> list[str]:
    """The attributes that differ between some groups."""
    keys = dict.fromkeys(key for attrs in each for key in attrs)
    return [key for key in keys if len({repr(attrs.get(key)) for attrs in each}) > 1]


def one_frame(
    builder: TrajectoryBuilder, format: str, label: str, static: Collection[str]
) -> ForeignSource:
    """A builder whose arrays have no time axis, as one frame and these static leaves."""
    (piece,) = builder.trajectories(format, label=label)
    fixed = {name: part for name, part in piece.static.items() if covers(static, name)}
    own = {name: part for name, part in piece.static.items() if name not in fixed}
    return replace(piece, spans=[FrameSpan(1, own)], static=fixed)


def _times_in(units: TimeUnits | None, piece: ForeignSource) -> NDArray[np.float64]:
    if units is None or piece.clock_units is None:
        return piece.times()
    return piece.clock_units.conversion_to(units, f"the times of {piece.path}")(piece.times())


def _line_up(
    name: str, first: Mapping[str, Any], said: Mapping[str, Any], own: list[FrameSpan], what: str
) -> None:
    """Give a piece's leaf the units that it has in the first. The two dicts are annotations."""
    for key in ("dims", "components"):
        if key in first and key in said and first[key] != said[key]:
            raise InputError(
                f"{what} has the {key} {said[key]}, but {first[key]} in earlier frames. Open them "
                "apart."
            )
    if "units" in first and "units" in said:
        conversion = unit_conversion(said["units"], first["units"], what)
        for _, parts in own:
            if name in parts and not conversion.is_identity:
                parts[name] = Converted(parts[name], conversion)


def joined(pieces: Sequence[ForeignSource], path: str) -> ForeignSource:
    """The pieces are in order, and have their frames' numbers. The first gives the properties."""
    numbers = [number for piece in pieces for number in piece.numbers]
    for before, after in itertools.pairwise(piece for piece in pieces if len(piece.numbers)):
        if after.numbers[0] <= before.numbers[-1]:
            raise InputError(
                f"{before.path} and {after.path} both have the frame {after.numbers[0]}. "
                "Open them apart."
            )
    notes = [note for piece in pieces for note in piece.notes]
    annotations: dict[str, dict[str, Any]] = {}
    for piece in reversed(pieces):
        annotations |= piece.annotations
    spans = [[FrameSpan(n, dict(parts)) for n, parts in piece.spans] for piece in pieces]
    paths = {name: one for piece in pieces for name, one in piece.paths.items()}
    for name, first in annotations.items():
        each = [piece.annotations.get(name, first) for piece in pieces]
        for piece, own, said in zip(pieces, spans, each, strict=True):
            _line_up(name, first, said, own, f"{name!r} of {piece.path}")
        changing = [key for key in first if any(one.get(key) != first[key] for one in each)]
        changing = [key for key in changing if key != "units"]
        if not changing:
            continue
        annotations[name] = {key: one for key, one in first.items() if key not in changing}
        notes.append(f"{name!r} has no annotation for what changes: {', '.join(changing)}.")
        if "bounds" in changing:
            notes[-1] += f" The leaf 'bounds.{name}' has each frame's."
            paths[f"bounds.{name}"] = f"bounds/{paths[name]}"
            for own, one in zip(spans, each, strict=True):
                for _, parts in own if isinstance(one.get("bounds"), dict) else ():
                    if name in parts:
                        parts[f"bounds.{name}"] = Constant(list(one["bounds"].values()))
    static: dict[str, LeafReader] = {}
    for piece in reversed(pieces):
        static |= piece.static
    units = next(filter(None, (piece.clock_units for piece in pieces)), None)
    times = np.concatenate([_times_in(units, piece) for piece in pieces])
    if (np.diff(times) < 0).any():
        notes.append(going_back(path))
    return replace(
        pieces[0],
        path=path,
        files=list(dict.fromkeys(file for piece in pieces for file in piece.files)),
        numbers=numbers,
        clock=times,
        clock_units=units,
        spans=[one for own in spans for one in own],
        static=static,
        paths=paths,
        annotations=annotations,
        obstacles={name: why for piece in pieces for name, why in piece.obstacles.items()},
        notes=list(dict.fromkeys(notes)),
        label="",
    )


def interleaved(series: Sequence[ForeignSource]) -> ForeignSource:
    """One trajectory of the leaves of several, which each have some of its frames."""
    numbers = np.unique(np.concatenate([one.frames() for one in series]))
    times, having = np.full(len(numbers), np.nan), np.zeros((len(numbers), len(series)), bool)
    units = next(filter(None, (one.clock_units for one in series)), None)
    for n, one in enumerate(series):
        positions = np.searchsorted(numbers, one.frames())
        times[positions], having[positions, n] = _times_in(units, one), True
    edges = [0, *(np.flatnonzero(np.diff(having, axis=0).any(axis=1)) + 1).tolist(), len(numbers)]
    spans, done = [], [0] * len(series)
    for start, stop in itertools.pairwise(edges):
        parts: dict[str, LeafReader] = {}
        for n in np.flatnonzero(having[start]).tolist():
            (span,) = series[n].spans
            parts |= {name: FromStep(part, done[n]) for name, part in span.parts.items()}
            done[n] += stop - start
        spans.append(FrameSpan(stop - start, parts))
    merged: dict[str, Any] = {
        key: {name: value for one in series for name, value in getattr(one, key).items()}
        for key in ("static", "paths", "annotations", "obstacles")
    }
    merged["notes"] = list(dict.fromkeys(note for one in series for note in one.notes))
    return replace(
        series[0], numbers=numbers.tolist(), clock=times, clock_units=units, spans=spans, **merged
    )
