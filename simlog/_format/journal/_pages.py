"""The bytes of a page of the index: its rows one by one, or as spans of evenly spaced ones.

Here rows are an array of int64 with the fields of `Row`. A span is its first row, the count of its
rows, and the step between their frames. Each row of it lies directly after the one before.
"""

import numpy as np
from numpy.typing import NDArray

from simlog._codec import decode_tile, encode_tile
from simlog.errors import CorruptSceneError, Malformed

Fields = NDArray[np.int64]

FRAME, STRUCTURE, SEGMENT, OFFSET, LENGTH, BLOCKS, TIME, COUNT, STEP = range(9)
ROW_FIELDS, SPAN_FIELDS = 7, 9
MAX_PAGE_BYTES = 1 << 26

_SPANNED = 0x80  # in place of a tile's codec, plus the count of spans
_SPAN_BYTES = 8 * SPAN_FIELDS
_MOST_SPANS, _LONGEST_SPAN = 64, 4096
_ROWS_A_SPAN = 64  # With fewer, the spans would take more room than the rows.


def malformed_index() -> CorruptSceneError:
    return CorruptSceneError(
        "A scene's file store/index is malformed. Delete it, and it will be rebuilt."
    )


def packed_page(rows: Fields) -> bytes:
    head = len(rows).to_bytes(4, "little")
    if (spans := _spans_of(rows)) is None:
        return head + encode_tile(rows, "fast")
    times = encode_tile(np.ascontiguousarray(rows[:, TIME]), "fast")
    return head + bytes([_SPANNED + len(spans)]) + spans.tobytes() + times


def _spans_of(rows: Fields) -> Fields | None:
    """None unless there are few."""
    if not _ROWS_A_SPAN <= len(rows) <= _LONGEST_SPAN:
        return None
    before, after = rows[:-1], rows[1:]
    steps = after[:, FRAME] - before[:, FRAME]
    follows = (steps > 0) & (before[:, LENGTH] > 0) & (before[:, BLOCKS] == 0)
    follows &= after[:, OFFSET] == before[:, OFFSET] + before[:, LENGTH]
    for field in (STRUCTURE, SEGMENT, LENGTH, BLOCKS):
        follows &= after[:, field] == before[:, field]
    follows[1:] &= ~follows[:-1] | (steps[1:] == steps[:-1])
    starts = np.flatnonzero(np.append(True, ~follows))
    if len(starts) > min(_MOST_SPANS, len(rows) // _ROWS_A_SPAN):
        return None
    counts = np.diff(starts, append=len(rows))
    own_steps = np.where(counts > 1, np.append(steps, 1)[starts], 1)
    return np.column_stack([rows[starts], counts, own_steps]).astype("<i8")


def row_count(packed: bytes) -> int:
    count = int.from_bytes(packed[:4], "little")
    if not 0 < count * 8 * ROW_FIELDS <= MAX_PAGE_BYTES:
        raise malformed_index()
    return count


def span_bytes(packed: bytes) -> bytes:
    """Empty for a page that has its rows one by one."""
    count = packed[4] - _SPANNED if len(packed) > 4 else 0
    return packed[5 : 5 + count * _SPAN_BYTES] if count > 0 else b""


def parsed_spans(data: bytes) -> Fields:
    if len(data) % _SPAN_BYTES:
        raise malformed_index()
    spans = np.frombuffer(data, "<i8").reshape(-1, SPAN_FIELDS)
    if spans[:, COUNT:].min() < 1 or spans[:, COUNT].max() > _LONGEST_SPAN:
        raise malformed_index()
    return spans


def as_spans(rows: Fields) -> Fields:
    """A span for each row."""
    spans = np.ones((len(rows), SPAN_FIELDS), "<i8")
    spans[:, :ROW_FIELDS] = rows
    return spans


def rows_at(spans: Fields, numbers: NDArray[np.int64]) -> Fields:
    """Of each span, the row that has this number in it. Its time is that of the span's first."""
    rows = spans[:, :ROW_FIELDS].copy()
    rows[:, FRAME] += numbers * spans[:, STEP]
    rows[:, OFFSET] += numbers * spans[:, LENGTH]
    return rows


def unpack_page(packed: bytes, out: Fields) -> None:
    if not (data := span_bytes(packed)):
        _decode(packed, 4, out)
        return
    spans = parsed_spans(data)
    if (counts := spans[:, COUNT]).sum() != len(out):
        raise malformed_index()
    numbers = np.arange(len(out)) - (counts.cumsum() - counts).repeat(counts)
    out[:] = rows_at(spans.repeat(counts, axis=0), numbers)
    out[:, TIME] = times_beside_spans(packed)


def check_order(rows: Fields, expected: tuple[int, int] | None) -> None:
    """The frames must start at the first of `expected`, never fall, and stay below its second."""
    frames = rows[:, FRAME]
    is_misplaced = expected and (frames[0] != expected[0] or frames[-1] >= expected[1])
    if is_misplaced or (frames[1:] < frames[:-1]).any():
        raise malformed_index()


def times_beside_spans(packed: bytes) -> Fields:
    """The bits of each row's time, in a page that has spans."""
    _decode(packed, 5 + len(span_bytes(packed)), times := np.empty(row_count(packed), "<i8"))
    return times


def _decode(packed: bytes, offset: int, out: Fields) -> None:
    try:
        decode_tile(memoryview(packed)[offset:], out)
    except Malformed as error:
        raise malformed_index() from error
