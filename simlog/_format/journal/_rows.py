"""The table of writes, sorted by frame, in pages that are decoded only when they are needed."""

import bisect
import functools
import itertools
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._format.journal import _pages
from simlog._format.journal._pages import MAX_PAGE_BYTES, ROW_FIELDS, Fields, malformed_index
from simlog._model import STATIC
from simlog.errors import Malformed
from simlog.records import Buffer

MAX_FRAME = 2**62

Place = tuple[int, int]  # in the log: a segment, and an offset in it

_ROW = struct.Struct("<qQQQQQd")
_SPAN = struct.Struct("<qQQQQQdQQ")
_FRAME = struct.Struct("<q")
ROW_BYTES = _ROW.size
_PAGE_ROWS = 1024


class Row(NamedTuple):
    frame: int
    structure: int
    segment: int
    offset: int  # of the entry record, or of the row in a table
    length: int  # likewise; 0 if it is lost
    blocks: int  # the bytes of block records just before the entry
    time: float  # NaN if none was given

    @property
    def place(self) -> Place:
        return self.segment, self.offset


_DTYPE = np.dtype([(name, f"<{c}") for name, c in zip(Row._fields, "qQQQQQd", strict=True)])


def as_table(fields: Fields) -> NDArray[Any]:
    """The same memory, with the names of `Row`."""
    return fields.reshape(-1).view(_DTYPE)


def row_bytes(rows: Iterable[Row]) -> bytes:
    return b"".join([_ROW.pack(*row) for row in rows])


def rows_in(table: NDArray[Any]) -> list[Row]:
    return list(map(Row._make, table.tolist()))


def table_of(rows: Iterable[Row]) -> NDArray[Any]:
    return np.frombuffer(row_bytes(rows), _DTYPE)


def is_from(table: NDArray[Any], place: Place) -> NDArray[np.bool]:
    """Which rows of a table lie at `place` or after it."""
    segments, (segment, offset) = table["segment"], place
    return (segments > segment) | ((segments == segment) & (table["offset"] >= offset))


def row_at(rows: Buffer, index: int) -> Row:
    return Row._make(_ROW.unpack_from(rows, index * _ROW.size))


class _Page:
    """Rows in one or both of two forms. All rows of a frame are in one page."""

    __slots__ = ("_frames", "_rows", "_times", "spans", "stored")

    def __init__(
        self, rows: bytearray | None, packed: bytes = b"", frames: tuple[int, int] | None = None
    ) -> None:
        self._rows, self.stored = rows, packed  # empty if it has changed
        self.spans = _pages.span_bytes(packed)  # empty unless it is stored in that form
        self._frames = frames  # by the index, its first frame and that of the next page
        self._times: NDArray[np.float64] | None = None  # beside the spans

    def spanned_at(self, frame: int) -> list[Row]:
        """The rows of a frame, for which the spans need not be unpacked."""
        if self._times is None:
            self._check_spans()
            self._times = _pages.times_beside_spans(self.stored).view("<f8")
        found, before = [], 0
        for span in _SPAN.iter_unpack(self.spans):
            first, structure, segment, offset, length, blocks, _, count, step = span
            number, rest = divmod(frame - first, step)
            if 0 <= number < count and not rest:
                offset, time = (offset + number * length) % 2**64, self._times.item(before + number)
                found.append(Row(frame, structure, segment, offset, length, blocks, time))
            before += count
        return found

    def _check_spans(self) -> None:
        """They must hold all the page's rows, in order, and just the frames that the index says."""
        spans = [] if len(self.spans) % _SPAN.size else list(_SPAN.iter_unpack(self.spans))
        ends = [end for first, *_, n, step in spans for end in (first, first + (n - 1) * step)]
        if sum(span[-2] for span in spans) != len(self) or not all(span[-1] for span in spans):
            raise malformed_index()
        first, stop = self._frames or (ends[0], MAX_FRAME + 1)
        if ends != sorted(ends) or ends[0] != first or ends[-1] >= stop:
            raise malformed_index()

    def rows(self) -> bytearray:
        if self._rows is None:
            # Not decoded in place: a view that outlived the call would keep the rows from resizing.
            self._rows = bytearray(self.fields().tobytes())
        return self._rows

    def __len__(self) -> int:
        if self._rows is not None:
            return len(self._rows) // _ROW.size
        return _pages.row_count(self.stored)

    def fields(self, out: Fields | None = None) -> Fields:
        """A copy of the rows. A packed page is decoded straight into `out`, and stays packed."""
        out = np.empty((len(self), ROW_FIELDS), "<i8") if out is None else out
        if self._rows is None:
            _pages.unpack_page(self.stored, out)
            _pages.check_order(out, self._frames)
        else:
            out[:] = np.frombuffer(bytes(self._rows), "<i8").reshape(out.shape)
        return out

    def times(self) -> Fields:
        if self.spans:
            return _pages.times_beside_spans(self.stored)
        return self.fields()[:, _pages.TIME]

    def shrink(self) -> None:
        """Keep only the packed form, if there is one."""
        if self.stored:
            self._rows = None

    def edit(self) -> bytearray:
        rows = self.rows()
        self.stored, self.spans, self._frames, self._times = b"", b"", None, None
        return rows

    def packed(self) -> bytes:
        if not self.stored:
            self.stored = _pages.packed_page(self.fields())
            self.spans = _pages.span_bytes(self.stored)
        return self.stored

    def first_after(self, frame: int) -> int:
        """The byte offset of the first row whose frame is above `frame`."""
        rows = self.rows()
        if not rows or _FRAME.unpack_from(rows, len(rows) - _ROW.size)[0] <= frame:
            return len(rows)  # A writer mostly asks for the last frame.
        offsets = range(0, len(rows), _ROW.size)
        return _ROW.size * bisect.bisect_right(
            offsets, (frame,), key=functools.partial(_FRAME.unpack_from, rows)
        )

    def extent(self, frame: int) -> tuple[int, int]:
        rows, stop = self.rows(), self.first_after(frame)
        for start in range(stop, max(stop - 4 * _ROW.size, 0), -_ROW.size):  # Most have few rows.
            if _FRAME.unpack_from(rows, start - _ROW.size)[0] != frame:
                return start, stop
        return self.first_after(frame - 1), stop


class Rows:
    def __init__(self, first_frames: Iterable[int] = (), pages: Sequence[bytes] = ()) -> None:
        self.first_frames = firsts = list(first_frames)
        if len(pages) != len(firsts) or firsts != sorted(firsts) or min(firsts, default=0) < STATIC:
            raise malformed_index()
        frames = itertools.pairwise([*firsts, MAX_FRAME + 1])
        self._pages = [_Page(None, *pair) for pair in zip(pages, frames, strict=True)]

    @classmethod
    def of_version_1(cls, pages: Iterable[bytes]) -> "Rows":
        """Its pages hold each column as differences, in a zlib stream. Raises Malformed."""
        rows = cls()
        for packed in pages:
            try:
                data = zlib.decompressobj().decompress(packed, MAX_PAGE_BYTES)
            except zlib.error as error:
                raise Malformed("a page is malformed") from error
            if not data or len(data) % _ROW.size:
                raise Malformed("a page is malformed")
            columns = np.frombuffer(data, "<u8").reshape(len(Row._fields), -1)
            page = bytearray(columns.cumsum(axis=1).astype("<u8").T.tobytes())
            rows._pages.append(_Page(page))
            rows.first_frames.append(_FRAME.unpack_from(page)[0])
        return rows

    def packed_pages(self) -> list[bytes]:
        return [page.packed() for page in self._pages]

    def last_frame(self) -> int:
        """The highest frame; -1 if there is none."""
        if not self._pages:
            return STATIC
        rows = self._pages[-1].rows()
        return _FRAME.unpack_from(rows, len(rows) - _ROW.size)[0]

    def from_the_end(self, count: int) -> int:
        """The frame that is last but `count - 1`; -1 if there are fewer."""
        if count == 1:
            return self.last_frame()
        for page in reversed(self._pages):
            frames = np.unique(np.frombuffer(bytes(page.rows()), _DTYPE)["frame"])
            if count <= len(frames):
                return int(frames[-count])
            count -= len(frames)
        return STATIC

    def frames_from(self, frame: int) -> list[int]:
        """Ascending."""
        found: dict[int, None] = {}
        for page in self._pages[max(bisect.bisect_right(self.first_frames, frame) - 1, 0) :]:
            rows = _ROW.iter_unpack(page.rows()[page.first_after(frame - 1) :])
            found |= dict.fromkeys(row[0] for row in rows)
        return list(found)

    def at(self, frame: int) -> list[Row]:
        """The rows of `frame`, oldest first."""
        number = bisect.bisect_right(self.first_frames, frame) - 1
        if number < 0:
            return []
        page = self._pages[number]
        if page.spans:
            return page.spanned_at(frame)
        rows = page.rows()
        # Most scenes have one row for each frame and no gaps, which spares the search.
        start = (frame - self.first_frames[number]) * _ROW.size
        stop = start + _ROW.size
        if not start and number > 1:  # A pass in order need not leave all pages unpacked.
            self._pages[number - 2].shrink()
        if stop <= len(rows) and (row := _ROW.unpack_from(rows, start))[0] == frame:
            is_first = not start or _FRAME.unpack_from(rows, start - _ROW.size)[0] < frame
            if is_first and (stop == len(rows) or _FRAME.unpack_from(rows, stop)[0] > frame):
                return [Row._make(row)]
        start, stop = page.extent(frame)
        return list(map(Row._make, _ROW.iter_unpack(rows[start:stop])))

    def extend(self, rows: bytes) -> None:
        """Add rows whose frames ascend, and are above all others."""
        if not rows:
            return
        # The pages of tiny writes are mostly spans, of which a long one costs no more to open.
        full, start = _PAGE_ROWS * (1 if row_at(rows, 0).blocks else 4) * _ROW.size, 0
        if self._pages and (room := full - len(self._pages[-1].rows())) > 0:
            self._pages[-1].edit().extend(rows[:room])
            start = room
        for at in range(start, len(rows), full):
            self._pages.append(_Page(bytearray(rows[at : at + full])))
            self.first_frames.append(_FRAME.unpack_from(rows, at)[0])

    def count(self, frame: int) -> int:
        """The length of `at`."""
        number = bisect.bisect_right(self.first_frames, frame) - 1
        start, stop = self._pages[number].extent(frame) if number >= 0 else (0, 0)
        return (stop - start) // _ROW.size

    def newest(self, frame: int) -> Row | None:
        """The last of `at`."""
        number = bisect.bisect_right(self.first_frames, frame) - 1
        if number < 0:
            return None
        page = self._pages[number]
        row = row_at(page.rows(), page.first_after(frame) // _ROW.size - 1)
        return row if row.frame == frame else None

    def put(self, frame: int, rows: list[Row]) -> None:
        """Make `rows` the rows of `frame`."""
        number = self._page_for(frame)
        start, stop = self._pages[number].extent(frame)
        self._pages[number].edit()[start:stop] = row_bytes(rows)
        self._balance(number)

    def add(self, row: Row, replaced: Iterable[Row]) -> None:
        """Make `row` the newest of its frame, in place of some of the others."""
        number = self._page_for(row.frame)
        start, stop = self._pages[number].extent(row.frame)
        data = self._pages[number].edit()
        data[stop:stop] = _ROW.pack(*row)
        for old in replaced:
            at = data.index(_ROW.pack(*old)[: -_FRAME.size], start)  # NaNs may differ in bits.
            del data[at : at + _ROW.size]
        if not start or len(data) > 2 * _PAGE_ROWS * _ROW.size:
            self._balance(number)

    def _page_for(self, frame: int) -> int:
        if not self._pages:
            self._pages.append(_Page(bytearray()))
            self.first_frames.append(frame)
        return max(bisect.bisect_right(self.first_frames, frame) - 1, 0)

    def _balance(self, number: int) -> None:
        """Drop a page that has become empty, and split one that has become long."""
        page = self._pages[number]
        if not (data := page.rows()):
            del self._pages[number], self.first_frames[number]
            return
        self.first_frames[number] = _FRAME.unpack_from(data)[0]
        if len(data) > 2 * _PAGE_ROWS * _ROW.size:
            start, stop = page.extent(_FRAME.unpack_from(data, _PAGE_ROWS * _ROW.size)[0])
            if cut := stop if stop < len(data) else start:
                self._pages.insert(number + 1, _Page(data[cut:]))
                self.first_frames.insert(number + 1, _FRAME.unpack_from(data, cut)[0])
                del data[cut:]

    def drop_after(self, frame: int) -> None:
        kept = bisect.bisect_right(self.first_frames, frame)
        del self._pages[kept:], self.first_frames[kept:]
        if self._pages:
            del self._pages[-1].edit()[self._pages[-1].first_after(frame) :]

    def table(self) -> NDArray[Any]:
        """A copy of all rows, with the fields of `Row`."""
        if len(self._pages) == 1:
            return np.frombuffer(bytearray(self._pages[0].rows()), _DTYPE)  # It is soon needed.
        stops = list(itertools.accumulate(map(len, self._pages)))
        fields = np.empty((stops[-1] if stops else 0, ROW_FIELDS), "<i8")
        for page, start, stop in zip(self._pages, [0, *stops], stops, strict=False):
            page.fields(fields[start:stop])
        return as_table(fields)

    def tables(self) -> Iterator[NDArray[Any]]:
        """The same, a page at a time."""
        return (as_table(page.fields()) for page in self._pages)

    def times(self) -> NDArray[np.float64]:
        """Of each row. There must be one."""
        return np.concatenate([page.times() for page in self._pages]).view("<f8")

    def spans(self) -> Fields | None:
        """All rows as spans, if most pages are packed so."""
        packed = [page.spans for page in self._pages]
        if not packed or 2 * packed.count(b"") > len(packed):
            return None
        parts = [
            data or _pages.as_spans(page.fields()).tobytes()
            for data, page in zip(packed, self._pages, strict=True)
        ]
        return _pages.parsed_spans(b"".join(parts))

    def is_longer_than(self, count: int) -> bool:
        """Roughly, and without decoding a page."""
        return (len(self._pages) - 1) * _PAGE_ROWS > count
