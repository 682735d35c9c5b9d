"""Sizes, counts, types and stored text as people read them."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from simlog._model._leaves import Kind
from simlog._model._settings import Relative, Tolerance

Item = TypeVar("Item")

_TYPES = {
    Kind.NONE: "None",
    Kind.TEXT: "str",
    Kind.BYTES: "bytes",
    Kind.BIG_INT: "int",
    Kind.GENERATOR: "Generator",
    Kind.STRINGS: "StringDType",
}
_NUMBERS = {"b": "bool", "i": "int", "f": "float", "c": "complex"}


def printable(text: str) -> str:
    """`text` with control characters, direction marks and lone surrogates spelt out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1000 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.{0 if unit == 'B' or size >= 100 else 1}f} {unit}"


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def tolerance_text(tolerance: Tolerance) -> str:
    if isinstance(tolerance, Mapping):
        return ", ".join(f"{name}: {tolerance_text(one)}" for name, one in tolerance.items())
    if isinstance(tolerance, Relative):
        return f"{tolerance.fraction:g} of the range"
    return "none" if tolerance is None else f"{tolerance:g}"


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly apart, with the last and if there is room the first."""
    if len(items) <= count:
        return list(items)
    positions = np.linspace(len(items) - 1, 0, count).round().astype(int)
    return [items[position] for position in positions[::-1]]


@functools.lru_cache(maxsize=256)
def type_name(kind: Kind, dtype: np.dtype[Any]) -> str:
    """A dtype, or for what comes back as a Python value, its type."""
    return _NUMBERS.get(dtype.kind, "") if kind is Kind.NUMBER else _TYPES.get(kind) or str(dtype)
