"""Where each tag's events lie in a run's files, and which of them still count."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from simlog import records
from simlog._storage import attempt
from simlog.errors import CorruptSceneError
from simlog.proto.event_pb2 import Event, SessionLog
from simlog.records import Block, blocks
from simlog.summary import _kinds as kinds
from simlog.summary._files import event_files, existing_files, opened
from simlog.summary._scalars import plain_scalars
from simlog.summary._tensors import from_tensor

# One entry of a series. Only scalars have a value here; the others are read again when asked for,
# so a run's images need not fit in memory. `file` counts in the run's current list of files.
ROW = np.dtype(
    [("step", "i8"), ("wall_time", "f8"), ("value", "f8"), ("offset", "i8"), ("file", "i4")]
)
Key: TypeAlias = tuple[str, str]  # A kind and a tag.


class Rewind(NamedTuple):
    offset: int
    first_withdrawn: int
    file_sizes: Mapping[str, int]


def keys_of(event: Event, known: Mapping[str, str]) -> Iterator[tuple[Key, kinds.Value | None]]:
    """The series that `event` adds to. `known` gives the kinds of the tags seen so far."""
    match event.WhichOneof("what"):
        case "summary":
            for value in event.summary.value:
                if kind := kinds.kind_of(value, known.get(value.tag)):
                    yield (kind, value.tag), value
        case "tagged_run_metadata":
            yield (kinds.RUN_METADATA, event.tagged_run_metadata.tag), None
        case "graph_def":
            yield (kinds.GRAPH, kinds.GRAPH_TAG), None
        case "meta_graph_def":
            yield (kinds.META_GRAPH, kinds.META_GRAPH_TAG), None


def _number(value: kinds.Value) -> float:
    return (
        float(from_tensor(value.tensor).item()) if value.HasField("tensor") else value.simple_value
    )


class FileIndex:
    """What has been read of one file."""

    def __init__(self, path: PurePath, identity: object) -> None:
        self.path = path
        self.identity = identity
        self.position = 0  # behind the last whole record
        self.size = 0
        self.series: dict[Key, list[NDArray[Any]]] = {}  # Rows in the order of the file.
        self.kinds: dict[str, str] = {}  # Each tag's first kind.
        self.rewinds: dict[str | None, list[Rewind]] = {}  # By tag; under None those of all.
        self.is_addition: dict[str, bool] = {}  # As it was last said of each tag.
        self.records_read = 0
        self.damage: list[tuple[int, str]] = []
        self._lost = False

    def read(self, size: int) -> None:
        with opened(self.path) as file:
            for block in blocks(file.read, self.position, size, self._lost):
                self._add(block)
                self.position, self._lost = block.end, block.lost

    def _add(self, block: Block) -> None:
        self.damage += block.damage
        self.records_read += len(block.starts)
        offsets = block.starts + (block.offset - records.HEAD)
        parts: dict[Key, list[NDArray[Any]]] = defaultdict(list)
        others = np.ones(len(offsets), bool)
        for found in plain_scalars(block):
            others[found.rows] = False
            rows = np.zeros(len(found.rows), ROW)
            rows["step"], rows["wall_time"] = found.steps, found.wall_times
            with np.errstate(invalid="ignore"):  # A signalling NaN.
                rows["value"], rows["offset"] = found.values, offsets[found.rows]
            parts[kinds.SCALARS, found.tag].append(rows)
        parsed: dict[Key, list[tuple[Any, ...]]] = defaultdict(list)
        places = np.column_stack([block.starts, block.lengths, offsets])[others]
        for start, length, offset in places.tolist():
            try:
                event = Event.FromString(block.data[start : start + length])
                for key, value in keys_of(event, self.kinds):
                    number = _number(value) if value and key[0] == kinds.SCALARS else 0.0
                    parsed[key].append((event.step, event.wall_time, number, offset, 0))
                    self.kinds.setdefault(key[1], key[0])
            except (DecodeError, ValueError, TypeError):
                self.damage.append((offset, "a record is not a valid event"))
                continue
            if event.HasField("session_log"):
                log, sizes = event.session_log, dict(event.session_log.file_sizes)
                self.is_addition.update(log.is_addition)
                if log.status == SessionLog.START:
                    self.rewinds.setdefault(None, []).append(Rewind(offset, event.step, sizes))
                for tag, step in log.first_withdrawn.items():
                    self.rewinds.setdefault(tag, []).append(Rewind(offset, step, sizes))
        for key, tuples in parsed.items():
            parts[key].append(np.array(tuples, ROW))
        joined = {key: np.concatenate(arrays) for key, arrays in parts.items()}
        for key in sorted(joined, key=lambda key: joined[key]["offset"].min()):
            rows = joined[key]
            self.kinds.setdefault(key[1], key[0])
            self.series.setdefault(key, []).append(rows[np.argsort(rows["offset"], kind="stable")])


def _latest(rows: NDArray[Any]) -> NDArray[Any]:
    """The rows by step. Logging a step again hides what was logged before, from that step on."""
    steps = rows["step"]
    if (steps[1:] > steps[:-1]).all():
        return rows
    order = np.argsort(steps, kind="stable")
    again = order[1:][steps[order[1:]] == steps[order[:-1]]]
    limits = np.full(len(rows), np.iinfo(np.int64).max)
    limits[again - 1] = steps[again]
    shown = steps < np.minimum.accumulate(limits[::-1])[::-1]
    return rows[order[shown[order]]]


def _not_withdrawn(rows: NDArray[Any], rewinds: list[tuple[int, int]]) -> NDArray[Any]:
    """Each rewind is the offset that it reaches up to, and the first step that it withdraws."""
    if not rewinds:
        return rows
    reaches, steps = np.array(sorted(rewinds), np.int64).T
    # For a row before the reach of the nth, the least step that the nth or a later one withdraws.
    limits = np.append(np.minimum.accumulate(steps[::-1])[::-1], np.iinfo(np.int64).max)
    return rows[rows["step"] < limits[reaches.searchsorted(rows["offset"], side="right")]]


class RunIndex:
    """The files of a run, or one event file, as far as they have been read.

    `known` is what was read of them earlier.
    """

    def __init__(
        self, path: PurePath, *, keep_repeats: bool = False, known: Iterable[FileIndex] = ()
    ) -> None:
        self._path = path
        self._keep_repeats = keep_repeats
        self.files = list(known)
        self.reload()

    def reload(self) -> None:
        before = {file.path: file for file in self.files}
        files = []
        for path, status in (existing_files([self._path]) or event_files(self._path)).items():
            file = before.get(path)
            if file is None or file.identity != status.identity or file.position > status.size:
                file = FileIndex(path, status.identity)
            try:
                if file.position < status.size:
                    file.read(status.size)
            except FileNotFoundError:  # Deleted since it was listed.
                continue
            file.size = status.size
            files.append(file)
        self.files = files

    def series(self) -> list[Key]:
        """Every series, with those that were withdrawn whole."""
        return list(dict.fromkeys(key for file in self.files for key in file.series))

    def rows(self, key: Key, sizes: Mapping[str, int] | None = None) -> NDArray[Any]:
        """The entries of a series that still count: by step, or as written if it has no steps.

        With `sizes`, it is as if each file, by name, had no entries beyond that many bytes.
        """
        parts = [np.empty(0, ROW)]
        for file, rows in self.unwithdrawn(key):
            size = file.position if sizes is None else sizes.get(file.path.name, 0)
            parts.append(rows if size >= file.position else rows[rows["offset"] < size])
        rows = np.concatenate(parts)
        if key[0] in kinds.STEPLESS:
            return rows
        return (
            rows[np.argsort(rows["step"], kind="stable")] if self._keep_repeats else _latest(rows)
        )

    def unwithdrawn(self, key: Key) -> list[tuple[FileIndex, NDArray[Any]]]:
        """The files that have the series, with their rows of it that no rewind has withdrawn."""
        found, later = [], list[Rewind]()
        for number, file in reversed(list(enumerate(self.files))):
            own = [*file.rewinds.get(None, ()), *file.rewinds.get(key[1], ())]
            if key in file.series:
                rows, name = np.concatenate(file.series[key]), file.path.name
                rows["file"] = number
                rewinds = [(one.offset, one.first_withdrawn) for one in own]
                rewinds += [
                    (one.file_sizes.get(name, file.position), one.first_withdrawn) for one in later
                ]
                is_stepped = key[0] not in kinds.STEPLESS
                found.append((file, _not_withdrawn(rows, rewinds) if is_stepped else rows))
            later += own
        return found[::-1]

    def event(self, row: Any) -> Event:
        """Read the event behind a row again."""
        path, offset = self.files[row["file"]].path, int(row["offset"])
        try:
            with attempt(f"read {path} again; reload the reader"), opened(path) as file:
                length = records.payload_length(file.read(offset, records.HEAD))
                record = file.read(offset, length + records.OVERHEAD)
            return Event.FromString(records.unframe(record))
        except (records.BadRecord, records.ShortRecord) as error:
            raise CorruptSceneError(f"{path} is damaged at byte {offset}: {error}.") from error
