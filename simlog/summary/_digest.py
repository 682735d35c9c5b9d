"""A note of which steps a run's files hold, so that each new writer need not read them all again.

It is only a cache: one that is absent, damaged or at odds with the files is passed over. It has two
framed records: JSON with each file's name, position and series, and then the deflated differences
of the series' steps and offsets.
"""

import contextlib
import json
import zlib
from pathlib import PurePath
from typing import Any

import numpy as np

from simlog import records
from simlog._storage import Disk
from simlog.errors import UNPARSABLE, Malformed
from simlog.summary._files import event_files, opened
from simlog.summary._index import ROW, FileIndex, RunIndex

_DIGEST = ".simlog-digest"
_WORTH_SAVING = 32  # records that the next writer would read again
_ENDING = 32  # bytes before a file's position, which hold a record's checksum


def steps_index(logdir: PurePath) -> RunIndex:
    """An index of the run whose rows may have only their steps and offsets."""
    known = []
    with contextlib.suppress(OSError, zlib.error, Malformed, *UNPARSABLE):
        known = _load(logdir)
    index = RunIndex(logdir, known=known)
    is_sound = not any(file.damage for file in index.files)
    unsaved = sum(max(file.records_read - 1, 0) for file in index.files)  # Each has a header.
    if is_sound and unsaved > _WORTH_SAVING:
        with contextlib.suppress(OSError):
            _save(logdir, index)
    return index


def _ending(file: FileIndex) -> str:
    """The last bytes that were read. They differ if the file was cut short and has grown again."""
    start = max(file.position - _ENDING, 0)
    with opened(file.path) as handle:
        return bytes(handle.read(start, file.position - start)).hex()


def _save(logdir: PurePath, index: RunIndex) -> None:
    disk = Disk(str(logdir))
    series: dict[FileIndex, list[Any]] = {file: [] for file in index.files}
    for key in index.series():
        for file, rows in index.unwithdrawn(key):
            series[file].append((key, rows))
    described, numbers = [], [np.empty(0, np.int64)]
    for file, found in series.items():
        if file.records_read:  # A loss of power must not tear what the digest calls sound.
            disk.sync(file.path.name)
        counts = [[*key, len(rows)] for key, rows in found]
        notes = file.kinds, file.is_addition
        described.append([file.path.name, file.position, _ending(file), counts, *notes])
        numbers += [rows[column] for _, rows in found for column in ("step", "offset")]
    packed = zlib.compress(np.diff(np.concatenate(numbers), prepend=0).astype("<i8").tobytes(), 1)
    data = records.frame(json.dumps(described).encode()) + records.frame(packed)
    disk.replace(_DIGEST, data, durable=False)


def _load(logdir: PurePath) -> list[FileIndex]:
    if (data := Disk(str(logdir)).read(_DIGEST)) is None:
        return []
    cut = records.payload_length(data) + records.OVERHEAD
    numbers = np.frombuffer(zlib.decompress(records.unframe(data[cut:])), "<i8").cumsum()
    present, files = event_files(logdir), []
    for name, position, ending, counts, *notes in json.loads(bytes(records.unframe(data[:cut]))):
        file = FileIndex(logdir / name, present[logdir / name].identity)
        file.position, (file.kinds, file.is_addition) = position, notes
        if _ending(file) != ending:
            return []
        for kind, tag, count in counts:
            rows = np.zeros(count, ROW)
            rows["step"], rows["offset"] = numbers[:count], numbers[count : 2 * count]
            file.series[kind, tag], numbers = [rows], numbers[2 * count :]
        files.append(file)
    return files
