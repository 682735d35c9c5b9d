"""How far apart two values of one leaf are."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import NUMERIC, Conversion, Kind, decode, is_numeric, shortened, type_name

_VALUES_AT_ONCE = 1 << 18
_SAME_UNITS = Conversion()


class Value(NamedTuple):
    """A leaf as it is stored."""

    kind: Kind
    array: NDArray[Any]
    missing: NDArray[np.bool] | None = None


class Tolerances(NamedTuple):
    atol: float
    rtol: float


class Distance(NamedTuple):
    """The part of a `Difference` that does not say where it is, and the L2 norm of `a - b`."""

    differs: bool
    what: str = ""
    largest: float | None = None
    relative: float | None = None
    norm: float | None = None


def distance(
    a: Value | None, b: Value | None, tolerances: Tolerances, conversion: Conversion = _SAME_UNITS
) -> Distance | None:
    """None if the two are equal. NaN equals NaN. `conversion` leads from B's units to A's."""
    if a is None or b is None:
        return Distance(True, f"only in {'B' if a is None else 'A'}")
    types = [type_name(one.kind, one.array.dtype.newbyteorder("=")) for one in (a, b)]
    # No other program's file tells Python's float from NumPy's.
    is_alike = a.kind in NUMERIC and b.kind in NUMERIC and a.array.dtype == b.array.dtype
    is_alike = is_alike or types[0] == types[1]
    retyped = None if is_alike else Distance(True, f"{types[0]} in A, {types[1]} in B")
    if a.kind not in NUMERIC or b.kind not in NUMERIC:
        return retyped or _of_encoded(a, b)
    if a.array.shape != b.array.shape:
        return Distance(True, f"shape {a.array.shape} in A, {b.array.shape} in B")
    if conversion.is_identity and same_bytes(a.array, b.array):
        found = None
    elif is_numeric(a.array.dtype) and is_numeric(b.array.dtype):
        found = _of_numbers(a, b, tolerances, conversion)
    else:
        found = _of_other_arrays(a.array, b.array, tolerances)
    # Whoever gives a tolerance compares numbers, perhaps float32 with float64.
    return found if any(tolerances) or not retyped or (found and found.differs) else retyped


def same_bytes(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.dtype == b.dtype and a.tobytes() == b.tobytes()


def _of_encoded(a: Value, b: Value) -> Distance | None:
    if np.array_equal(a.array, b.array):
        return None
    if a.kind in (Kind.GENERATOR, Kind.BIG_INT):
        return Distance(True, f"another {'state' if a.kind is Kind.GENERATOR else 'integer'}")
    first, second = (shortened(repr(decode(one.kind, one.array)), 40) for one in (a, b))
    return Distance(True, f"{first} in A, {second} in B")


def _of_other_arrays(a: NDArray[Any], b: NDArray[Any], tolerances: Tolerances) -> Distance | None:
    if a.dtype.names and a.dtype.names == b.dtype.names:
        found = [
            one._replace(what=f"field {name!r}: {one.what}")
            for name in a.dtype.names
            if (one := distance(Value(Kind.ARRAY, a[name]), Value(Kind.ARRAY, b[name]), tolerances))
        ]
        return max(found, key=lambda one: (one.differs, one.largest or 0), default=None)
    if a.dtype.kind != b.dtype.kind or (a.dtype.kind == "V" and a.dtype != b.dtype):
        return Distance(True, f"{a.dtype} in A, {b.dtype} in B")
    unequal = (a != b) & ((a == a) | (b == b))  # NaT equals NaT.
    count = int(np.count_nonzero(unequal))
    if not count:
        return None
    return Distance(
        True, _where(Value(Kind.ARRAY, a), Value(Kind.ARRAY, b), count, int(unequal.argmax()))
    )


def _where(
    a: Value, b: Value, count: int, position: int, conversion: Conversion = _SAME_UNITS
) -> str:
    index = tuple(map(int, np.unravel_index(position, a.array.shape)))

    def shown(value: Value, convert: Conversion) -> str:
        if value.missing is not None and value.missing[index]:
            return "missing"
        return shortened(str(convert(value.array[index])), 40)

    pair = f"{shown(a, _SAME_UNITS)} in A, {shown(b, conversion)} in B"
    if not conversion.is_identity:
        pair += " (in A's units)"
    return f"{count:,} of {a.array.size:,} values; at {list(index)}, {pair}" if index else pair


def _norm(values: NDArray[Any]) -> float:
    """Scaled first, so that the squares neither overflow nor vanish."""
    top = float(values.max(initial=0))
    return top * math.sqrt(np.square(values / top).sum()) if 0 < top < math.inf else top


def _wide_type(a: NDArray[Any], b: NDArray[Any]) -> Any:
    # float64 would round 64-bit integers.
    is_long = any(one.dtype.char in "lLqQgG" for one in (a, b))
    wide: Any = np.longdouble if is_long else np.float64
    if any("complex" in one.dtype.name for one in (a, b)):
        return np.result_type(wide, np.complex128)
    return wide


def _precision(a: NDArray[Any], b: NDArray[Any]) -> float:
    """The share of a value by which storing it in other units may have rounded it."""
    floats = [np.dtype(np.float64), *(one.dtype for one in (a, b) if one.dtype.kind in "fc")]
    return 4 * max(float(np.finfo(dtype).eps) for dtype in floats)


def _of_numbers(
    a: Value, b: Value, tolerances: Tolerances, conversion: Conversion
) -> Distance | None:
    wide = _wide_type(a.array, b.array)
    flat_a, flat_b = a.array.reshape(-1), b.array.reshape(-1)
    missing_a, missing_b = (
        np.broadcast_to(False, flat_a.shape) if one is None else one.reshape(-1)
        for one in (a.missing, b.missing)
    )
    are_integers = conversion.is_identity and {flat_a.dtype.kind, flat_b.dtype.kind} <= set("iu")
    count, worst, position, largest, error, size = 0, -1.0, 0, 0.0, 0.0, 0.0
    for start in range(0, flat_a.size, _VALUES_AT_ONCE):
        part = slice(start, start + _VALUES_AT_ONCE)
        with np.errstate(all="ignore"):
            x, y = flat_a[part].astype(wide), conversion(flat_b[part].astype(wide))
            equal = flat_a[part] == flat_b[part] if are_integers else x == y
            if a.missing is not None or b.missing is not None:
                x[missing_a[part]], y[missing_b[part]] = np.nan, np.nan
            equal |= np.isnan(x) & np.isnan(y)
            sizes = np.where(np.isfinite(y), np.abs(y), 0)
            gaps = np.where(np.isfinite(x) & np.isfinite(y), np.abs(x - y), np.inf)
            if not conversion.is_identity:
                equal |= gaps <= _precision(flat_a, flat_b) * (sizes + abs(conversion.offset))
            gaps[equal] = 0
            # On some machines a long double is a float64, and two large integers have no gap.
            beyond = gaps > tolerances.atol + tolerances.rtol * sizes if any(tolerances) else ~equal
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
    what = _where(a, b, count, position, conversion) if count else ""
    return Distance(count > 0, what, largest, relative, error)
