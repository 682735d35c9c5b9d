"""Tables, and the words for places in a scene."""

import collections
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence

from simlog._model import STATIC, printable
from simlog._store import Examination


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(unicodedata.combining(letter) > 0 for letter in text)


def table(rows: Iterable[Sequence[object]], right: Collection[int] = ()) -> Iterator[str]:
    """Aligned columns. Those numbered in `right` are flush right."""
    texts = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        gaps = [" " * (width - _width(text)) for text, width in zip(row, widths, strict=True)]
        cells = [gaps[n] + text if n in right else text + gaps[n] for n, text in enumerate(row)]
        yield "  ".join(cells).rstrip()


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
            every = f" every {step}" if step > 1 else ""
            parts.append(f"{frames[start]}-{frames[stop - 1]}{every}")
        start = stop
    return f"{'frames' if len(frames) > 1 else 'frame'} {', '.join(parts)}"


def place_text(frames: Iterable[int | None], leaves: Sequence[str] = ()) -> str:
    """Such as "frames 3-5, leaf 'density'". The static leaves are at STATIC, or None."""
    numbers = sorted(STATIC if frame is None else frame for frame in frames)
    places = ["the static leaves"] if STATIC in numbers else []
    if numbers := [number for number in numbers if number != STATIC]:
        places.append(frames_text(numbers))
    names = f", {'leaves' if len(leaves) > 1 else 'leaf'} {', '.join(map(repr, leaves))}"
    return " and ".join(places) + (names if leaves else "")


def checkpoint_text(frame: int) -> str:
    return (
        f"the checkpoint {'before the first frame' if frame == STATIC else f'after frame {frame}'}"
    )


def damage_lines(examination: Examination) -> Iterator[str]:
    """An indented line for each damaged place. Frames with one fault in common share it."""
    groups = collections.defaultdict(list)
    for one in examination.damage:
        groups[one._replace(frame=None if one.frame is None else 0)].append(one.frame or 0)
    for one, frames in groups.items():
        place = "" if one.offset is None else f", byte {one.offset}"
        if one.frame is not None:
            place = f", {place_text(set(frames), one.leaves)}"
        if one.checkpoint is not None:
            place += f", {checkpoint_text(one.checkpoint)}"
        yield f"  {one.file}{place}: {one.reason}"
