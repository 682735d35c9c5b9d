"""The tile codecs' decoder in NumPy, for installs without the compiled core. See docs/tiles.md."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._codec import _zstd
from simlog.errors import Malformed
from simlog.records import Buffer

Array = NDArray[Any]

_RAW, _PLANES, _PLANES_ZSTD, _ZSTD, _SHUFFLED_ZSTD, _CHANGES_ZSTD = 0, 5, 6, 7, 8, 10
_CONSTANT, _INTEGERS, _FIXED_POINT, _QUANTISED = range(4)
_HAS_LOW_BITS, _HAS_EXCEPTIONS, _USES_RICE, _INTERPOLATES, _RUNS, _HAS_LIMITS = (
    4,
    8,
    16,
    32,
    64,
    128,
)
_TIME_WEIGHTS = ((), (1,), (2, -1), (3, -3, 1), (1, 1, -1))
_INTERPOLANTS = np.array(
    [
        [[0, 16, 0, 0], [0, 8, 8, 0], [0, 6, 12, -2]],
        [[-8, 24, 0, 0], [-2, 12, 6, 0], [-1, 9, 9, -1]],
    ]
)


def decode(payload: Buffer, out: Array, context: list[Array] | None) -> None:
    """Fill `out`, a tile of native-endian numbers or bools with any strides.

    `context` holds the tile's earlier writes, and takes in this one. It is empty at a keyframe.
    """
    data = memoryview(payload).cast("B")
    _require(0 < len(data) <= out.nbytes + 1)
    parts = 2 if out.dtype.kind == "c" else 1
    kind, size = {"c": "f", "b": "u"}.get(out.dtype.kind, out.dtype.kind), out.itemsize // parts
    value = np.dtype(f"{'i' if kind == 'f' else kind}{size}")
    lane = np.dtype(f"i{max(size, 4)}")
    axes = _axes(out.shape)
    count = out.size * parts // math.prod(axes)

    codec, body = data[0], data[1:]
    if codec in (_PLANES, _PLANES_ZSTD):
        rest = _Section(body)
        bulk = _Section(rest.take(rest.number("<u4")).data)
        if codec == _PLANES_ZSTD:
            rest = _Section(_expand(rest.left.data, out.nbytes))
        reader = _Planes(bulk, rest, axes, lane, kind == "f")
        with np.errstate(all="ignore"):
            planes = [reader.read([write[:, n] for write in context or ()]) for n in range(count)]
        _require(not len(bulk.left) and not len(rest.left))
        values = np.stack(planes, axis=1).astype(value, copy=False)
    elif codec in (_RAW, _ZSTD, _SHUFFLED_ZSTD, _CHANGES_ZSTD):
        flat = np.frombuffer(body if codec == _RAW else _expand(body, out.nbytes), np.uint8)
        _require(len(flat) == out.nbytes)
        if codec == _CHANGES_ZSTD:
            flat = np.bitwise_xor.accumulate(flat.reshape(-1, axes[2]))
        if codec >= _SHUFFLED_ZSTD:
            flat = flat.reshape(size, count, -1).T.ravel()
        values = flat.view(value).reshape(-1, count)
    else:
        raise Malformed("a tile's codec is unknown")
    if context is not None:
        context[:] = [values.astype(lane), *context][: 3 if size >= 4 else 1]
    target = out.view(np.uint8) if out.dtype.kind == "b" else out  # A copy of bools may tidy them.
    target[...] = values.reshape(-1).view(target.dtype).reshape(out.shape)


def _require(condition: Any) -> None:
    if not condition:
        raise Malformed("a tile is malformed")


def _expand(frame: Buffer, capacity: int) -> bytes:
    data = _zstd.decompress(frame, capacity)
    _require(data)
    return data


def _axes(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The shape of a plane: what is left of the tile's without its components."""
    lengths, components = [n for n in shape if n > 1], 1
    while len(lengths) > 1 and components * lengths[-1] <= 9:
        components *= lengths.pop()
    *outer, rows, columns = 1, 1, *lengths
    return math.prod(outer), rows, columns


class _Section:
    def __init__(self, data: Buffer) -> None:
        self.left = np.frombuffer(data, np.uint8)

    def take(self, size: int) -> Array:
        _require(size <= len(self.left))
        taken, self.left = self.left[:size], self.left[size:]
        return taken

    def number(self, dtype: Any) -> Any:
        return self.take(np.dtype(dtype).itemsize).view(dtype).item()

    def fields(self, lengths: list[int]) -> list[int]:
        """Numbers of these counts of bits, closed up."""
        number = int.from_bytes(self.take((sum(lengths) + 7) // 8).tobytes(), "little")
        places = itertools.accumulate(lengths, initial=0)
        return [number >> at & (1 << n) - 1 for at, n in zip(places, lengths, strict=False)]


def _field(words: Array, places: Array, strings: Array, lengths: Array) -> Array:
    """The `lengths` bits from those numbered `places` on, in `strings`: columns of `words`."""
    bits, places = 8 * words.itemsize, places.astype(np.intp)
    used, row = (places % bits).astype(words.dtype), places // bits
    found = words[row, strings] >> used | words[row + 1, strings] << bits - used
    return found & ~(~words.dtype.type(0) << lengths.astype(words.dtype))


class _Planes:
    """Reads one plane after another. Integers are signed lanes, which wrap round."""

    def __init__(
        self, bulk: _Section, control: _Section, axes: tuple[int, ...], lane: Any, is_float: bool
    ) -> None:
        self.bulk, self.control, self.axes = bulk, control, axes
        self.lane, self.real, self.is_float = lane, np.dtype(f"f{lane.itemsize}"), is_float
        self.word = np.dtype(f"u{lane.itemsize}")
        self.bits, self.count = 8 * lane.itemsize, math.prod(axes)

    def read(self, past: list[Array]) -> Array:
        if self.control.left[:1].tolist() != [_RUNS]:
            return self._read_values(past)
        self.control.take(1)
        signed = self._unpack(-(-self.count // 16), False)
        masks = signed << 1 ^ signed >> self.bits - 1
        starts = np.unpackbits(masks.astype("<u2").view(np.uint8), bitorder="little")
        _require(starts[0] and not starts[self.count :].any() and not (masks >> 16).any())
        places = np.cumsum(starts[: self.count], dtype=np.intp) - 1
        axes = (1, 1, int(places[-1]) + 1)
        shorter = _Planes(self.bulk, self.control, axes, self.lane, self.is_float)
        return shorter._read_values([])[places]

    def _read_values(self, past: list[Array]) -> Array:
        control, lane, info = self.control, self.lane, np.finfo(self.real)
        flags = control.number("u1")
        if flags == _CONSTANT:
            return np.full(self.count, control.number(lane), lane)
        mapping, (shift, first, second) = flags & 3, control.take(3).tolist()
        time, orders = first & 15, (first >> 4, second & 15, second >> 4)
        most_order = 0 if flags & _INTERPOLATES else 8
        _require(not flags & _RUNS and mapping != _CONSTANT and time < len(_TIME_WEIGHTS))
        _require(mapping == _FIXED_POINT or not flags & _HAS_LOW_BITS)
        _require(mapping == _QUANTISED or not flags & _HAS_LIMITS)
        _require(shift <= (info.nmant if self.is_float else self.bits - 1))
        _require(
            all(n <= min(most_order, side - 1) for n, side in zip(orders, self.axes, strict=True))
        )
        if len(past) < len(_TIME_WEIGHTS[time]):
            raise Malformed("a tile is predicted from a write that is missing")
        history = zip(_TIME_WEIGHTS[time], past, strict=False)

        if mapping == _INTEGERS:
            flip = np.iinfo(lane).max >> shift if self.is_float else 0
            guess = sum(
                weight * (old >> shift ^ (old >> self.bits - 1 & flip)) for weight, old in history
            )
        else:
            step = self.real.type(control.number(self.real))
            _require(self.is_float and 2.0 ** (8 - info.maxexp) <= step <= 2.0 ** (info.maxexp - 8))
            guess = sum(
                weight * self._truncated(old.view(self.real) * (16 / step))
                for weight, old in history
            )
            guess = guess + (8 if mapping == _QUANTISED else guess >> self.bits - 1 & 15) >> 4
        limits = control.take(2 * lane.itemsize).view(self.real) if flags & _HAS_LIMITS else None
        if not time:
            guess = control.number(lane)
        if flags & _HAS_LOW_BITS:
            words = self.bulk.take(control.number("<u4"))
            counts = control.fields([self.bits.bit_length() - 1] * 8)
            heads = control.fields(counts)

        residuals = self._unpack(self.count, bool(flags & _USES_RICE))
        if mapping == _QUANTISED:
            residuals = residuals << shift
        if flags & _INTERPOLATES:
            integers = _from_levels(residuals, self.axes, 0).ravel() + guess
        else:
            integers = _from_differences(residuals, self.axes, orders).ravel() + guess
        if mapping == _INTEGERS:
            values = (integers ^ (integers >> self.bits - 1 & flip)) << shift
        else:
            values = (integers.astype(self.real) * step).view(lane)
        if limits is not None:
            reals = values.view(self.real)
            reals[reals < limits[0]] = limits[0]
            reals[reals > limits[1]] = limits[1]
        if flags & _HAS_LOW_BITS:
            top = int(step.view(lane) >> info.nmant) + info.nmant - shift
            lengths = (top - (values >> info.nmant)) % self.bits * (integers != 0)
            values |= self._low_bits(words, counts, heads, lengths) << shift
        if flags & _HAS_EXCEPTIONS:
            count = control.number("<u4")
            _require(count <= self.count)
            gaps, changes = self._unpack(count, True), self._unpack(count, False)
            places = np.cumsum(gaps.astype(np.int64) + 1) - 1
            _require(((gaps >= 0) & (gaps < self.count) & (places < self.count)).all())
            values[places] = np.cumsum(changes, dtype=lane)
        return values

    def _low_bits(self, data: Array, counts: list[int], heads: list[int], lengths: Array) -> Array:
        lengths = np.pad(lengths, (0, -self.count % 8)).reshape(-1, 8)
        # A string's head is the end of its word 0.
        skipped = self.bits - np.array(counts)
        ends = skipped + np.cumsum(lengths, axis=0)
        rows = (ends - 1) // self.bits
        turns, strings = np.nonzero(np.diff(rows, axis=0, prepend=0)[::-1])
        _require(len(data) == len(turns) * self.word.itemsize and not (ends[-1] % self.bits).any())
        words = np.zeros((rows.max() + 3, 8), self.word)
        words[0] = np.array(heads, self.word) << skipped.astype(self.word)
        words[rows[::-1][turns, strings], strings] = data.view(self.word)
        fields = _field(words, ends - lengths, np.arange(8), lengths)
        return fields.ravel()[: self.count].view(self.lane)

    def _truncated(self, reals: Array) -> Array:
        return np.where(np.abs(reals) < 2.0 ** (self.bits - 1), reals, 0).astype(self.lane)

    def _unpack(self, count: int, rice: bool) -> Array:
        groups = -(-count // 16)
        if groups <= 4:
            widths = self.control.take(groups).astype(np.int64)
        else:
            widths = np.cumsum(self._unpack(groups, rice), dtype=self.lane).astype(np.int64)
        _require(((widths >= 0) & (widths <= self.bits)).all())
        low = np.maximum(widths - rice, 0)[:, None]
        rows, rest = divmod(int(low.sum()), self.bits)
        words = np.zeros((rows + 2, 16), self.word)
        words[:rows] = self.bulk.take(2 * self.bits * rows).view(self.word).reshape(rows, 16)
        words[rows] = self.bulk.fields([rest] * 16)
        unsigned = _field(words, np.cumsum(low, axis=0) - low, np.arange(16), low)
        low = low.astype(self.word)
        if not rice:
            return (unsigned - (1 << low - 1)).ravel()[:count].view(self.lane)
        if used := np.count_nonzero(widths):
            bits = np.unpackbits(self.control.left, bitorder="little")
            ones = np.flatnonzero(bits)[: 16 * used]
            _require(len(ones) == 16 * used)
            highs = np.diff(ones, prepend=-1).reshape(used, 16) - 1 & 255
            unsigned[widths > 0] |= highs.astype(self.word) << low[widths > 0]
            self.control.take(int(ones[-1]) // 8 + 1)
        return (unsigned >> 1 ^ -(unsigned & 1)).ravel()[:count].view(self.lane)


def _from_differences(residuals: Array, axes: tuple[int, ...], orders: tuple[int, ...]) -> Array:
    rows = axes[0] * axes[1]
    first, rest = np.split(residuals, [orders[2] * rows])
    values = np.hstack([first.reshape(-1, rows).T, rest.reshape(rows, -1)]).reshape(axes)
    for axis, order in enumerate(orders):
        for start in reversed(range(order)):
            part = np.moveaxis(values, axis, 0)[start:]
            np.cumsum(part, axis=0, dtype=part.dtype, out=part)
    return values


def _from_levels(residuals: Array, axes: tuple[int, ...], axis: int) -> Array:
    if len(residuals) == 1:
        return residuals.reshape(axes)
    evens, odds = (axes[axis] + 1) // 2, axes[axis] // 2
    coarse, fine = ((*axes[:axis], n, *axes[axis + 1 :]) for n in (evens, odds))
    even = _from_levels(residuals[: math.prod(coarse)], coarse, (axis + 1) % 3)
    even, row = np.moveaxis(even, axis, -1), np.arange(odds)
    weights = _INTERPOLANTS[np.minimum(row, 1), np.minimum(evens - 1 - row, 2)].astype(even.dtype)
    total = sum(weights[:, k] * even.take(row + k - 1, axis=-1, mode="clip") for k in range(4))
    odd = np.moveaxis(residuals[math.prod(coarse) :].reshape(fine), axis, -1) + (total + 8 >> 4)
    values = np.empty(axes, even.dtype)
    np.moveaxis(values, axis, -1)[..., ::2], np.moveaxis(values, axis, -1)[..., 1::2] = even, odd
    return values
