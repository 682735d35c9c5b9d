"""What the commands over `simlog.tools` share: the tools' words, as a command says them."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from simlog.cli._terminal import say, say_json
from simlog.errors import SimlogError
from simlog.tools import Complaint, NotDrawn, Notice, Report, command_text, data_of, lines_of


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    say(f"simlog: {'' if isinstance(message, NotDrawn) else 'warning: '}{message}", error=True)


@contextlib.contextmanager
def as_command() -> Iterator[bool]:
    """Print a tool's notices, and name flags in its errors. Gives whether to draw progress."""
    with warnings.catch_warnings(action="always", category=Notice):
        warnings.showwarning = _show_warning
        try:
            yield sys.stderr.isatty()
        except SimlogError as error:
            if text := command_text(error):
                error.args = (text,)
            raise


def show(report: Report, as_json: bool = False) -> None:
    if as_json:
        say_json(data_of(report))
        return
    for line in lines_of(report):
        say(line, error=isinstance(line, Complaint))
