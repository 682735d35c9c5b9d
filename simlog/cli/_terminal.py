"""All that the commands print goes through here, so that stored text cannot steer a terminal."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any

import click
from tqdm import tqdm

from simlog._model import printable


def say(line: str = "", *, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = printable(line).encode(encoding, "backslashreplace").decode(encoding)
    with tqdm.external_write_mode(stream, nolock=True):
        click.echo(text, err=error)


def say_json(data: Any) -> None:
    click.echo(json.dumps(_strict(data), indent=2, allow_nan=False))


def _strict(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become "nan", "inf" and "-inf"."""
    if isinstance(data, Mapping):
        return {key: _strict(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_strict(value) for value in data]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data
