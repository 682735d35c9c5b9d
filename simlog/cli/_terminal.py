"""All text that the commands print goes through here, so that none can steer a terminal."""

import sys

import click
from tqdm import tqdm

from simlog._model import printable


def say(line: str = "", *, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = printable(line).encode(encoding, "backslashreplace").decode(encoding)
    with tqdm.external_write_mode(stream, nolock=True):
        click.echo(text, err=error)
