"""How the tools answer: with a result, and on the way with warnings and a progress bar."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Generic, Self, TypeVar

from tqdm import tqdm

from simlog import errors
from simlog._model import printable

Finding = TypeVar("Finding")


class Complaint(str):
    """A line of a report that names an error. A command sends it to stderr."""


def complaint(error: object) -> Complaint:
    return Complaint(f"simlog: error: {error}")


@dataclass(kw_only=True, repr=False)
class Report:
    """A result that shows as its command's text, with control characters spelt out."""

    _lines: Sequence[str] = field(default=(), init=False, compare=False)
    _data: Mapping[str, Any] | None = field(default=None, init=False, compare=False)

    def _worded(self, lines: Iterable[str], data: Mapping[str, Any] | None = None) -> Self:
        """Set what the command prints, as text and with `--json`."""
        self._lines, self._data = list(lines), data
        return self

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines))


@dataclass(repr=False)
class Directory(Report, Generic[Finding]):
    """What `info` or `verify` finds in a directory of scenes. It prints as their commands do.

    Attributes:
        path: The directory.
        scenes: A `ListedScene` or a `Verification` for each scene.
        ok: Whether each of those is.
    """

    path: str
    scenes: list[Finding]
    ok: bool


def lines_of(report: Report) -> Sequence[str]:
    return report._lines


def data_of(value: Any) -> Any:
    """A result as JSON data. That has no NaN or infinity, so they become "nan", "inf", "-inf"."""
    if is_dataclass(value):
        value = value._data if isinstance(value, Report) else vars(value)
    if isinstance(value, Mapping):
        return {key: data_of(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(data_of, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class Notice(UserWarning):
    """A tool went on without something."""


def warn(message: object, kind: type[Notice] = Notice) -> None:
    errors.warn(printable(str(message)), kind)


def bar(
    shown: bool, action: str, total: int, unit: str = "frame", items: Any = None
) -> "tqdm[Any]":
    """A bar on stderr, which appears only once the work has lasted a while."""
    return tqdm(items, action, total, unit=unit, disable=not shown, leave=False, delay=0.5)
