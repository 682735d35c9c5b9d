"""NumPy dtypes as text, and back without evaluating anything."""

import json
import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.errors import UNPARSABLE, Malformed

_SIMPLE = re.compile(r"[<>|][biufcmMSUV]\d{1,10}(\[\d*[A-Za-z]+\])?")
_EXTENDED = re.compile(r"(bfloat|float|u?int|b?complex)\d+\w*")


def is_extended(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is one of ml_dtypes: bfloat16, float8 and the like."""
    return dtype.type.__module__.startswith("ml_dtypes")


def to_text(dtype: np.dtype[Any]) -> str:
    described = _describe(dtype)
    return described if isinstance(described, str) else json.dumps(described)


def _describe(dtype: np.dtype[Any]) -> Any:
    if is_extended(dtype) and dtype.isnative:
        return dtype.name
    if dtype.subdtype is not None:
        return [_describe(dtype.subdtype[0]), dtype.subdtype[1]]
    if dtype.names is not None:
        fields: Any = [dtype.fields[name] for name in dtype.names]  # type: ignore[index]
        return {
            "names": dtype.names,
            "formats": [_describe(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [field[2] if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
        }
    if dtype.isbuiltin == 2 or not _SIMPLE.fullmatch(dtype.str):
        raise Malformed(f"the dtype {dtype} cannot be stored")
    return dtype.str


def from_text(text: str) -> np.dtype[Any]:
    """Raises Malformed for text that `to_text` cannot have written."""
    try:
        return _build(json.loads(text) if text.startswith("{") else text)
    except UNPARSABLE as error:
        raise Malformed(f"{text[:80]!r} is not a dtype") from error


def _build(described: Any) -> np.dtype[Any]:
    if isinstance(described, list):
        base, shape = described
        return np.dtype((_build(base), tuple(shape)))
    if isinstance(described, dict):
        fields: Any = {**described, "formats": [_build(one) for one in described["formats"]]}
        return np.dtype(fields)
    if _SIMPLE.fullmatch(described):
        return np.dtype(described)
    if _EXTENDED.fullmatch(described):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, described))
    raise TypeError(described)


def checked_text(array: NDArray[Any]) -> NDArray[Any]:
    """`array`, or Malformed. NumPy would turn any four bytes into a character of a Python str."""
    if array.dtype.kind == "U":
        codes = np.frombuffer(array.tobytes(), f"{array.dtype.str[0]}u4")
        if codes.max(initial=0) > sys.maxunicode:
            raise Malformed("its text holds a number that is no character")
    return array
