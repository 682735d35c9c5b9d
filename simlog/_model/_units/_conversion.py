"""Converting numbers between units that are given as text. Units libraries know the units."""

import functools
import importlib
import importlib.util
import math
import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simlog.errors import InputError, MissingExtraError, import_extra

# Units come from files, and pint and unyt evaluate them. So attributes, quotes and towers of
# powers never reach a library.
_PLAIN_TEXT = re.compile(r"[\w °%*^/().+-]{1,200}")
_TOWER_OF_POWERS = re.compile(r"(\*\*|\^)[\d\s().*/+-]*(\*\*|\^)")
_BARE_POWER = re.compile(r"(?<=[^\W\d_])(?<!\d[eE])(?=-?\d)")  # as in "m2 s-1"
_DOT_PRODUCT = re.compile(r"\.(?!\d)")  # as in "kg.m-2"
_MODERATE_SCALE = 1e9

# Two threads would each make a registry of pint's, and the units of two cannot be compared.
_asking = threading.RLock()
os.register_at_fork(
    before=_asking.acquire, after_in_parent=_asking.release, after_in_child=_asking.release
)


@dataclass(frozen=True)
class Conversion:
    """Turns numbers in one unit into numbers in another: `value * scale + offset`."""

    scale: float = 1.0
    offset: float = 0.0

    @property
    def is_identity(self) -> bool:
        return self.scale == 1 and self.offset == 0

    def __call__(self, values: Any) -> Any:
        """The result has `dtype(values.dtype)`. The identity returns `values` themselves."""
        if self.is_identity:
            return values
        values = np.asanyarray(values)
        dtype = self.dtype(values.dtype)
        precise = values.astype(np.result_type(dtype, np.float64))
        # 9 / 1000 is 0.009, and 9 * 0.001 is not.
        divisor = round(1 / self.scale)
        if divisor > 1 and math.isclose(divisor * self.scale, 1, rel_tol=1e-14):
            converted = precise / float(divisor) + self.offset
        else:
            converted = precise * self.scale + self.offset
        return converted.astype(dtype, copy=False)

    def dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        """Single precision stays, unless the scale could take values out of its range."""
        if self.is_identity:
            return given
        if given.char in "fF" and 1 / _MODERATE_SCALE <= abs(self.scale) <= _MODERATE_SCALE:
            return given
        return np.result_type(given, np.float64) if given.kind in "fc" else np.dtype(np.float64)

    @classmethod
    def rounded(cls, scale: float, offset: float = 0.0) -> "Conversion":
        """Without the noise in a library's last digits, by which 1000 is 999.9999999999999."""
        return cls(_without_noise(scale), _without_noise(offset))


def _without_noise(number: float) -> float:
    short = float(f"{number:.10g}")
    return short if math.isclose(short, number, rel_tol=1e-14) else float(number)


def unit_conversion(source: str, target: str, what: str = "a value") -> Conversion:
    """How to get from `source` to `target`. Errors name both, and `what` is being converted."""
    if source == target:
        return Conversion()
    try:
        with _asking:
            found = _ask_libraries(source, target)
    except MissingExtraError as error:
        raise MissingExtraError(
            f"Cannot convert {what} from {source!r} to {target!r}. {error}"
        ) from error
    if found is None:
        raise InputError(
            f"Cannot convert {what} from {source!r} to {target!r}: they are not known as units of "
            "one quantity."
        )
    return found


@functools.lru_cache(maxsize=256)
def _ask_libraries(source: str, target: str) -> Conversion | None:
    """No library reads the spellings of all others, so the first that knows both units answers."""
    texts = [text.strip() or "1" for text in (source, target)]
    if not all(_PLAIN_TEXT.fullmatch(text) and not _TOWER_OF_POWERS.search(text) for text in texts):
        return None
    import_extra("pint", "units")
    if _differ_by_an_angle(*texts):
        return None
    for library, converter in _CONVERTERS.items():
        if importlib.util.find_spec(library) is None:
            continue
        try:
            return _as_conversion(converter(*texts))
        except Exception:  # Their parsers raise errors of every kind, even AssertionError.
            continue
    import_extra("cf_units", "units")  # If it is missing, it might have known them.
    return None


def _as_conversion(convert: Callable[[float], float]) -> Conversion | None:
    """None for logarithmic units, such as decibels."""
    with np.errstate(all="ignore"):
        offset, far = float(convert(0.0)), 2.0**60  # So far that the offset costs no digits.
        scale = (float(convert(far)) - offset) / far
        is_linear = math.isclose(convert(1.0), scale + offset, rel_tol=1e-9)
    is_usable = is_linear and math.isfinite(offset) and 0 < abs(scale) < math.inf
    return Conversion.rounded(scale, offset) if is_usable else None


def _differ_by_an_angle(source: str, target: str) -> bool:
    """Libraries take a radian for 1, and so would take 1 Hz for 1 rad/s."""
    try:
        roots = [_pint_registry().get_root_units(_pint_unit(text))[1] for text in (source, target)]
    except Exception:  # As in `_ask_libraries`.
        return False
    return "radian" in str(roots[0] / roots[1]) and "radian" not in map(str, roots)


@functools.cache
def _pint_registry() -> Any:
    return importlib.import_module("pint").UnitRegistry()


def _with_operators(text: str) -> str:
    return _BARE_POWER.sub("**", _DOT_PRODUCT.sub("*", text))


def _pint_unit(text: str) -> Any:
    return _pint_registry().parse_units(_with_operators(text))


def _by_pint(source: str, target: str) -> Callable[[float], float]:
    old, new = _pint_unit(source), _pint_unit(target)
    return lambda value: _pint_registry().convert(value, old, new)


def _by_astropy(source: str, target: str) -> Callable[[float], float]:
    units = importlib.import_module("astropy.units")
    old, new = units.Unit(source), units.Unit(target)
    return lambda value: old.to(new, value, units.temperature())


def _by_unyt(source: str, target: str) -> Callable[[float], float]:
    unyt = importlib.import_module("unyt")
    old, new = (unyt.Unit(_with_operators(text)) for text in (source, target))
    return lambda value: unyt.unyt_quantity(value, old).to_value(new)


def _by_udunits(source: str, target: str) -> Callable[[float], float]:
    cf_units = importlib.import_module("cf_units")
    with cf_units.suppress_errors():
        old, new = cf_units.Unit(source), cf_units.Unit(target)
        if not (old / new).is_dimensionless():  # It would convert a unit to its reciprocal.
            raise ValueError
    return lambda value: old.convert(value, new)


# The extra brings pint and UDUNITS. Whoever has written quantities of the others has them too.
_CONVERTERS = {"pint": _by_pint, "astropy": _by_astropy, "unyt": _by_unyt, "cf_units": _by_udunits}
