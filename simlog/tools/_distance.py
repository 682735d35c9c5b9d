"""How far apart two values of one leaf are."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import NUMERIC, Kind, decode, is_numeric, shortened, type_name

_VALUES_AT_ONCE = 1 << 18


class Value(NamedTuple):
    """A leaf as it is stored."""

    kind: Kind
    array: NDArray[Any]


class Limits(NamedTuple):
    atol: float
    rtol: float


class Distance(NamedTuple):
    """The part of a `Difference` that does not say where it is."""

    differs: bool
    what: str = ""
    largest: float | None = None
    relative: float | None = None


def distance(a: Value | None, b: Value | None, limits: Limits) -> Distance | None:
    """None if the two are equal. NaN equals NaN."""
    if a is None or b is None:
        return Distance(True, f"only in {'B' if a is None else 'A'}")
    types = [type_name(one.kind, one.array.dtype.newbyteorder("=")) for one in (a, b)]
    retyped = Distance(True, f"{types[0]} in A, {types[1]} in B") if len(set(types)) > 1 else None
    if a.kind not in NUMERIC or b.kind not in NUMERIC:
        return retyped or _of_encoded(a, b)
    if a.array.shape != b.array.shape:
        return Distance(True, f"shape {a.array.shape} in A, {b.array.shape} in B")
    found = _of_arrays(a.array, b.array, limits)
    # Whoever gives a tolerance compares numbers, perhaps float32 with float64.
    return found if any(limits) or not retyped or (found and found.differs) else retyped


def _of_encoded(a: Value, b: Value) -> Distance | None:
    if np.array_equal(a.array, b.array):
        return None
    if a.kind in (Kind.GENERATOR, Kind.BIG_INT):
        return Distance(True, f"another {'state' if a.kind is Kind.GENERATOR else 'integer'}")
    first, second = (shortened(repr(decode(*one)), 40) for one in (a, b))
    return Distance(True, f"{first} in A, {second} in B")


def _of_arrays(a: NDArray[Any], b: NDArray[Any], limits: Limits) -> Distance | None:
    if a.dtype == b.dtype and a.tobytes() == b.tobytes():
        return None
    if is_numeric(a.dtype) and is_numeric(b.dtype):
        return _of_numbers(a, b, limits)
    if a.dtype.names and a.dtype.names == b.dtype.names:
        found = [
            one._replace(what=f"field {name!r}: {one.what}")
            for name in a.dtype.names
            if (one := distance(Value(Kind.ARRAY, a[name]), Value(Kind.ARRAY, b[name]), limits))
        ]
        return max(found, key=lambda one: (one.differs, one.largest or 0), default=None)
    if a.dtype.kind != b.dtype.kind or (a.dtype.kind == "V" and a.dtype != b.dtype):
        return Distance(True, f"{a.dtype} in A, {b.dtype} in B")
    unequal = (a != b) & ((a == a) | (b == b))  # NaT equals NaT.
    count = int(np.count_nonzero(unequal))
    return Distance(True, _where(a, b, count, int(unequal.argmax()))) if count else None


def _where(a: NDArray[Any], b: NDArray[Any], count: int, position: int) -> str:
    index = tuple(map(int, np.unravel_index(position, a.shape)))
    pair = f"{shortened(str(a[index]), 40)} in A, {shortened(str(b[index]), 40)} in B"
    return f"{count:,} of {a.size:,} values; at {list(index)}, {pair}" if index else pair


def _norm(values: NDArray[Any]) -> float:
    """Scaled first, so that the squares neither overflow nor vanish."""
    top = float(values.max(initial=0))
    return top * math.sqrt(np.square(values / top).sum()) if 0 < top < math.inf else top


def _of_numbers(a: NDArray[Any], b: NDArray[Any], limits: Limits) -> Distance | None:
    # float64 would round 64-bit integers.
    is_long = any(one.dtype.char in "lLqQgG" for one in (a, b))
    wide: Any = np.longdouble if is_long else np.float64
    if any("complex" in one.dtype.name for one in (a, b)):
        wide = np.result_type(wide, np.complex128)
    count, worst, position, largest, error, size = 0, -1.0, 0, 0.0, 0.0, 0.0
    for start in range(0, a.size, _VALUES_AT_ONCE):
        left, right = (one.reshape(-1)[start : start + _VALUES_AT_ONCE] for one in (a, b))
        with np.errstate(all="ignore"):
            x, y = left.astype(wide), right.astype(wide)
            equal = (x == y) | (np.isnan(x) & np.isnan(y))
            finite = np.isfinite(x) & np.isfinite(y)
            gaps = np.where(equal, 0, np.where(finite, np.abs(x - y), np.inf))
            sizes = np.where(np.isfinite(y), np.abs(y), 0)
            beyond = gaps > limits.atol + limits.rtol * sizes
            if not any(limits) and {left.dtype.kind, right.dtype.kind} <= set("iu"):
                beyond = left != right  # On some machines a long double is a float64.
            largest = max(largest, float(gaps.max()))
            error, size = math.hypot(error, _norm(gaps)), math.hypot(size, _norm(sizes))
        if beyond.any():
            count += int(np.count_nonzero(beyond))
            at = int(np.where(beyond, gaps, -1).argmax())
            if gaps[at] > worst:
                worst, position = gaps[at], start + at
    if not (count or largest):
        return None
    relative = error / size if size and error < math.inf else math.inf
    return Distance(count > 0, _where(a, b, count, position) if count else "", largest, relative)
