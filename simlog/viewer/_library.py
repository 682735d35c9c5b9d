"""The runs as they come, grow and go. A request can name only what is listed here."""

import json
import math
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from simlog._model import TimeUnits, shortened
from simlog._storage import Storage
from simlog.errors import InputError, MissingDataError, SimlogError
from simlog.scene import Run, Scene, source_of
from simlog.viewer._finding import Finder
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording

_MOST_OPEN = 12
_ROW_SECONDS = 2  # for which a row of the table counts as fresh


class Library:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._open: dict[str, Recording] = {}  # the most recently used last
        self._rows: dict[str, tuple[float, Answer]] = {}
        self._listing, self._opening = threading.Lock(), threading.Lock()
        self._list(is_first=True)

    def _list(self, *, is_first: bool = False) -> None:
        start = time.monotonic()
        self._places, self._notes = self._finder.find(is_first=is_first)
        # Looking for new runs takes at most a tenth of the time.
        self._due = time.monotonic() + 10 * (time.monotonic() - start)

    def _run(self, name: str) -> Run:
        """A scene's handle is our own, which no writer shares."""
        if (place := self._places.get(name)) is None:
            where = self._finder.title
            raise MissingDataError(f"There is no run {shortened(name, 80)!r} in {where}.")
        if not isinstance(place, Storage):
            return place
        self._finder.require_scene_inside(place)
        return Scene(place)

    def open(self, name: str, *, refresh: bool = False) -> Recording:
        with self._opening:
            found = self._open.pop(name, None)
            if found is None or (refresh and self._has_changed(found)):
                run = self._run(name)
                found = Recording(name, run) if found is None else found.refreshed(run)
            self._open[name] = found
            while len(self._open) > _MOST_OPEN:
                del self._open[next(iter(self._open))]
        return found

    def _has_changed(self, recording: Recording) -> bool:
        place = self._places.get(recording.name)
        return recording.has_changed() if isinstance(place, Storage) else place is not recording.run

    def recordings(self, question: Question) -> list[Recording]:
        if not question.runs:
            raise InputError("The question names no run.")
        return [self.open(name).with_dims(question.dims) for name in question.runs]

    def pulse(self, question: Question) -> Answer:
        """What has changed. The page asks every second."""
        if time.monotonic() > self._due and self._listing.acquire(blocking=False):
            try:
                self._list()
            except SimlogError as error:  # The runs that are known may still be read.
                self._notes = [str(error)]
            finally:
                self._listing.release()
        revisions = []
        for name in question.runs:
            try:
                revisions.append(self.open(name, refresh=True).revision)
            except SimlogError as error:
                revisions.append(str(error))
        names = list(self._places)
        listing = str(hash(tuple(names)))
        found = {"title": self._finder.title, "listing": listing, "revisions": revisions}
        return found | {"notes": self._notes, "names": None if listing == question.known else names}

    def table(self, question: Question) -> Answer:
        """A row for each run, as far as they have been read. The oldest rows are read anew."""
        deadline, names = question.deadline(), list(self._places)
        rows = self._rows = {name: self._rows[name] for name in names if name in self._rows}
        for name in sorted(names, key=lambda name: rows.get(name, (0,))[0]):
            now = time.monotonic()
            if now > deadline or (name in rows and now < rows[name][0] + _ROW_SECONDS):
                break
            rows[name] = now, self._row(name)
        found = [rows[name][1] for name in names if name in rows]
        return {"rows": found, "done": len(found) / len(names) if names else 1}

    def _row(self, name: str) -> Answer:
        row: Answer = {"name": name, "properties": []}
        try:
            # A second handle of an open run would have an index of its own.
            run = self.open(name, refresh=True).run if name in self._open else self._run(name)
            row["properties"] = list(flattened(run.properties))
            source = source_of(run)
            row["frames"], row["writing"] = len(source.frames()), source.is_being_written()
            for last in source.times(source.frames()[-1:]).tolist():
                row["time"] = _time_cell(last, source.time_units())
        except SimlogError as error:
            row["error"] = str(error)
        return row


def _time_cell(time: float, units: TimeUnits | None) -> str:
    """A date or a bare number, which the table can sort and filter."""
    if math.isnan(time):
        return ""
    return units.show(time) if units and units.has_dates else f"{time:.12g}"


def flattened(properties: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """As text, since JavaScript's numbers would round a seed."""
    for key, value in properties.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + key, shortened(text, 200)
