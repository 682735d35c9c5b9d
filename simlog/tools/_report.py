"""How the tools answer: with a result, and on the way with warnings and a progress bar."""

import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from tqdm import tqdm

from simlog._model import printable


class Complaint(str):
    """A line of a report that names an error. A command sends it to stderr."""


def complaint(error: object) -> Complaint:
    return Complaint(f"simlog: error: {error}")


@dataclass(kw_only=True, repr=False)
class Report:
    """A result that shows as its command's text, with control characters spelt out."""

    _lines: Sequence[str] = field(default=(), init=False, compare=False)
    _data: Mapping[str, Any] = field(default_factory=dict, init=False, compare=False)

    def _worded(self, lines: Iterable[str], data: Mapping[str, Any] | None = None) -> Self:
        """Set what the command prints, as text and with `--json`."""
        self._lines, self._data = list(lines), data or {}
        return self

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines))


def lines_of(report: Report) -> Sequence[str]:
    return report._lines


def data_of(report: Report) -> Mapping[str, Any]:
    return report._data


def attributes(result: Any) -> dict[str, Any]:
    """A dataclass's public fields, in their order."""
    return {one.name: getattr(result, one.name) for one in fields(result) if one.name[0] != "_"}


class Notice(UserWarning):
    """A tool went on without something."""


def warn(message: object, kind: type[Notice] = Notice) -> None:
    """Warn at the line that called the tool."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(printable(str(message)), kind, stacklevel=level)


def bar(shown: bool, action: str, total: int, unit: str = "frame") -> "tqdm[Any]":
    """A bar on stderr, which appears only once the work has lasted a while."""
    return tqdm(desc=action, total=total, unit=unit, disable=not shown, leave=False, delay=0.5)
