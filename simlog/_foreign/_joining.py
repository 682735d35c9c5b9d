"""One trajectory of frames that lie apart: in a group each, or in several files."""

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._attributes import time_units_in, with_attributes
from simlog._foreign._clocks import CLOCKS, clock_name, read_times
from simlog._foreign._cutting import ends_early
from simlog._foreign._leaf_readers import ArraySlice, Computed, Excerpt, LeafReader, constant
from simlog._foreign._source import ForeignSource, FrameSpan, Stretch, spans_of
from simlog._foreign.containers import TEXT, File, leaf_name, listed
from simlog._model import TimeUnits, covers, unit_conversion
from simlog.errors import InputError

_COMPARED = 1 << 14  # A larger array is not read to see whether each file has the same.

Spans = list[list[FrameSpan]]  # for each piece


def times_in(units: TimeUnits | None, piece: ForeignSource) -> NDArray[np.float64]:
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
                parts[name] = Computed(conversion, parts[name])


def _are_the_same(parts: list[LeafReader], scene: int) -> bool:
    first = parts[0]
    arrays = {id(one.array if isinstance(one, ArraySlice) else one) for one in parts}
    if len(arrays) == 1:
        return True
    if first.form.size > _COMPARED or any(one.form != first.form for one in parts):
        return False
    each = (one.values(scene) for one in parts)
    return len({repr(one.tolist()) if one.dtype == TEXT else one.tobytes() for one in each}) == 1


def _static(
    pieces: Sequence[ForeignSource], spans: Spans, named: Collection[str]
) -> dict[str, LeafReader]:
    """The leaves that are static in all pieces, and alike. The others go into their frames."""
    moving, static = {name for own in spans for _, parts in own for name in parts}, {}
    for name in dict.fromkeys(name for piece in pieces for name in piece.static):
        each = [piece.static[name] for piece in pieces if name in piece.static]
        if name not in moving and (covers(named, name) or _are_the_same(each, pieces[0].index)):
            static[name] = each[0]
            continue
        for piece, own in zip(pieces, spans, strict=True):
            for _, parts in own if name in piece.static else ():
                parts[name] = piece.static[name]
    return static


def _settled(
    file: File, each: list[dict[str, Any]], group: str, spans: Spans, paths: dict[str, str]
) -> dict[str, Any]:
    """The attributes of a group. Numbers that change become leaves, and other values a list."""
    kept = {}
    for key in dict.fromkeys(key for attrs in each for key in attrs):
        values, path = [attrs.get(key) for attrs in each], f"{group}/{key}".removeprefix("/")
        numbers = (one for value in values for one in listed(value))
        if len(set(map(repr, values))) == 1:
            kept[key] = values[0]
        elif (
            "/" in key
            or leaf_name(path) in paths
            or not all(type(n) in (int, float, bool) for n in numbers)
        ):
            kept[key] = values
        elif clock_name(key) not in CLOCKS:
            paths[leaf_name(path)] = path
            for value, own in zip(values, spans, strict=True):
                for _, parts in own if value is not None else ():
                    parts[leaf_name(path)] = constant(file, value)
    return kept


def _properties(pieces: Sequence[ForeignSource], spans: Spans, paths: dict[str, str]) -> Any:
    file, roots = pieces[0].files[0], [dict(piece.described) for piece in pieces]
    others: list[dict[str, Any]] = [
        root.pop("attributes") if isinstance(root.get("attributes"), dict) else {} for root in roots
    ]
    merged = {name: attrs for own in reversed(others) for name, attrs in own.items()}
    for name in merged:  # Those of arrays stay the first piece's.
        each = [own.get(name, {}) for own in others]
        is_group = name not in paths and name.rpartition(".")[2].lower() not in CLOCKS
        if is_group and all(isinstance(one, dict) for one in each):
            merged[name] = _settled(file, each, name.replace(".", "/"), spans, paths)
    return with_attributes(_settled(file, roots, "", spans, paths), merged)


def _annotations(
    pieces: Sequence[ForeignSource], spans: Spans, paths: dict[str, str], notes: list[str]
) -> dict[str, dict[str, Any]]:
    """The annotations that hold for all pieces. Bounds that change become a leaf."""
    annotations = {name: one for p in reversed(pieces) for name, one in p.annotations.items()}
    for name, first in annotations.items():
        each = [piece.annotations.get(name, first) for piece in pieces]
        for piece, own, said in zip(pieces, spans, each, strict=True):
            _line_up(name, first, said, own, f"{name!r} of {piece.path}")
        if any("fill_value" in one for one in each):  # Perhaps only the last file has gaps.
            annotations[name] = first = first | {"fill_value": "nan"}
        changing = [key for key in first if any(one.get(key) != first[key] for one in each)]
        changing = [key for key in changing if key not in ("units", "fill_value")]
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
                        parts[f"bounds.{name}"] = constant(
                            pieces[0].files[0], list(one["bounds"].values())
                        )
    return annotations


def joined(
    pieces: Sequence[ForeignSource], path: str, named_static: Collection[str]
) -> ForeignSource:
    """One trajectory of pieces that follow each other, and already have their frame numbers."""
    numbers = [number for piece in pieces for number in piece.numbers]
    for before, after in itertools.pairwise(piece for piece in pieces if len(piece.numbers)):
        if after.numbers[0] <= before.numbers[-1]:
            raise InputError(
                f"{before.path} and {after.path} both have the frame {after.numbers[0]}. "
                "Open them apart."
            )
    notes = [note for piece in pieces for note in piece.notes]
    spans = [[FrameSpan(n, dict(parts)) for n, parts in piece.spans] for piece in pieces]
    paths = {name: one for piece in pieces for name, one in piece.paths.items()}
    static = _static(pieces, spans, named_static)
    properties = _properties(pieces, spans, paths)
    annotations = _annotations(pieces, spans, paths, notes)
    units = next(filter(None, (piece.clock_units for piece in pieces)), None)
    times = np.concatenate([times_in(units, piece) for piece in pieces])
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
        described=properties,
        annotations=annotations,
        obstacles={name: why for piece in pieces for name, why in piece.obstacles.items()},
        notes=list(dict.fromkeys(notes)),
        label="",
    )


def on_one_clock(series: Sequence[ForeignSource]) -> list[ForeignSource]:
    """Renumber the frames of several series by their place among the times of all."""
    times = [times_in(series[0].clock_units, one) for one in series]
    every = np.unique(np.concatenate(times))
    pairs = zip(series, times, strict=True)
    return [replace(one, numbers=every.searchsorted(own).tolist()) for one, own in pairs]


def by_own_clocks(run: ForeignSource, owners: Mapping[str, list[str]]) -> ForeignSource:
    """Put leaves at the times of their own clock. `owners` lists them by the leaf that is it.

    Leaves stay in the run's frames if their clock agrees with those, or cannot be merged with them.
    """
    series, moved = [], set[str]()
    for clock, names in owners.items():
        part = run.spans[0].parts.get(clock)
        if isinstance(part, ArraySlice) and (found := read_times(part.array)):
            own = _series(run, names, found[0], time_units_in(found[1].attrs))
            with contextlib.suppress(InputError):  # The units do not go together.
                times = times_in(run.clock_units, own)
                if _rise(times) and not _agree(times, run.times()[: len(times)]):
                    series.append(own)
                    moved.update(names)
    others = run.spans[0].parts.keys() - moved
    rest = _series(run, others, run.times(), run.clock_units)
    if not series or not others or not _rise(rest.times()):
        return run
    series.insert(0, rest)
    # A leaf that fills its own series does not end early.
    stale = {ends_early(name, len(one.numbers)) for one in series for name in one.spans[0].parts}
    notes = [note for note in run.notes if note not in stale]
    return replace(interleaved(on_one_clock(series)), notes=notes)


def _series(
    run: ForeignSource, names: Collection[str], times: NDArray[np.float64], units: TimeUnits | None
) -> ForeignSource:
    """Some leaves that start at the run's first frame, as far as they go, at the given times."""
    spans = [span for span in run.only(names).spans if span.parts]
    count = sum(span.length for span in spans)
    times = np.append(times, np.full(count, np.nan))[:count]
    return replace(run, numbers=range(count), clock=times, clock_units=units, spans=spans)


def _agree(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> bool:
    """To a hundredth of a step, since one clock may have been rounded to single precision."""
    step = np.diff(ours).min() if len(ours) > 1 else 0
    return bool(np.allclose(ours, theirs, rtol=0, atol=step / 100))


def _rise(times: NDArray[np.float64]) -> bool:
    return bool((np.diff(times, prepend=-np.inf) > 0).all())


def interleaved(series: Sequence[ForeignSource]) -> ForeignSource:
    """One trajectory of the leaves of several, which each have some of its frames."""
    numbers = np.unique(np.concatenate([one.frames() for one in series]))
    times, stretches = np.full(len(numbers), np.nan), list[Stretch]()
    units = next(filter(None, (one.clock_units for one in series)), None)
    for one in series:
        positions = np.searchsorted(numbers, one.frames())
        times[positions] = np.fmax(times[positions], times_in(units, one))
        ends = np.cumsum([length for length, _ in one.spans])
        for (_, parts), own in zip(one.spans, np.split(positions, ends), strict=False):
            edges = [0, *(np.flatnonzero(np.diff(own) > 1) + 1).tolist(), len(own)]
            for start, stop in itertools.pairwise(edges) if len(own) else ():
                later: dict[str, LeafReader] = {
                    name: Excerpt(part, start) for name, part in parts.items()
                }
                stretches.append((range(int(own[start]), int(own[stop - 1]) + 1), later))
    spans = spans_of(len(numbers), stretches)
    merged: dict[str, Any] = {
        key: {name: value for one in series for name, value in getattr(one, key).items()}
        for key in ("static", "paths", "annotations", "obstacles")
    }
    merged["described"] = series[0].described
    for others in (one.described.get("attributes") for one in series):
        if isinstance(others, dict):
            merged["described"] = with_attributes(merged["described"], others)
    merged["notes"] = list(dict.fromkeys(note for one in series for note in one.notes))
    return replace(
        series[0], numbers=numbers.tolist(), clock=times, clock_units=units, spans=spans, **merged
    )
