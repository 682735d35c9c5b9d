"""Printing to the terminal, and ending a server from it."""

import contextlib
import signal
import sys
from collections.abc import Iterator

import click
from tqdm import tqdm

from simlog._model import printable


def say(line: str = "", *, error: bool = False) -> None:
    """All text that the commands print goes through here, so that none can steer a terminal."""
    stream = sys.stderr if error else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = printable(line).encode(encoding, "backslashreplace").decode(encoding)
    with tqdm.external_write_mode(stream, nolock=True):
        click.echo(text, err=error)


@contextlib.contextmanager
def until_stopped() -> Iterator[contextlib.ExitStack]:
    """Ctrl-C and SIGTERM end the block quietly, and close what it has put on the stack."""
    with contextlib.ExitStack() as resources, contextlib.suppress(KeyboardInterrupt):
        before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
        resources.callback(signal.signal, signal.SIGTERM, before)
        yield resources
