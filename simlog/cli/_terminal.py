"""All that the commands print goes through here, so that stored text cannot steer a terminal."""

import json
import math
import sys
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import click
from tqdm import tqdm

from simlog.scene._overview import printable


def say(line: str = "", *, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = printable(line).encode(encoding, "backslashreplace").decode(encoding)
    with tqdm.external_write_mode(stream, nolock=True):
        click.echo(text, err=error)


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(unicodedata.combining(letter) > 0 for letter in text)


def say_table(rows: Iterable[Sequence[object]], right: Collection[int] = ()) -> None:
    """Print aligned columns. Those numbered in `right` are flush right."""
    texts = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        gaps = [" " * (width - _width(text)) for text, width in zip(row, widths, strict=True)]
        cells = [gaps[n] + text if n in right else text + gaps[n] for n, text in enumerate(row)]
        say("  ".join(cells).rstrip())


def say_json(data: Any) -> None:
    click.echo(json.dumps(_strict(data), indent=2, allow_nan=False))


def _strict(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become "nan", "inf" and "-inf"."""
    if isinstance(data, dict):
        return {key: _strict(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_strict(value) for value in data]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data


def progress(action: str, total: int, unit: str = "frame") -> "tqdm[Any]":
    """A bar on stderr. It shows only at a terminal, and only once the work has lasted a while."""
    return tqdm(desc=action, total=total, unit=unit, disable=None, leave=False, delay=0.5)


def frames_text(frames: Sequence[int]) -> str:
    """Ascending numbers as "frame 3", or as "frames 3-7, 9, 20-60 every 10"."""
    parts, start = [], 0
    while start < len(frames):
        stop = start + 1
        step = frames[stop] - frames[start] if stop < len(frames) else 1
        while stop < len(frames) and frames[stop] - frames[stop - 1] == step:
            stop += 1
        if stop - start < (2 if step == 1 else 4):
            stop = start + 1
            parts.append(str(frames[start]))
        else:
            parts.append(f"{frames[start]}-{frames[stop - 1]}{f' every {step}' * (step > 1)}")
        start = stop
    return f"frame{'s' * (len(frames) > 1)} {', '.join(parts)}"
