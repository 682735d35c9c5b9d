"""A scene as a table in a notebook."""

import html
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from simlog._model import printable, shortened, value_text
from simlog._store import summary_keys
from simlog.errors import SimlogError
from simlog.scene._overview import COLUMNS, Overview

if TYPE_CHECKING:
    from simlog.scene._run import Run

_FRAMES, _ROWS, _CELL = 5, 60, 200


def _row(cells: Iterable[str], tag: str = "td", last_spans: int = 1) -> str:
    texts = [html.escape(printable(shortened(cell, _CELL))) for cell in cells]
    spans = [""] * (len(texts) - 1) + [f' colspan="{last_spans}"' if last_spans > 1 else ""]
    pairs = zip(spans, texts, strict=True)
    joined = "".join(f'<{tag}{span} style="text-align:left">{text}</{tag}>' for span, text in pairs)
    return f"<tr>{joined}</tr>"


def _section(head: Sequence[str], rows: Iterable[Sequence[str]], count: int) -> str:
    lines = [head, *itertools.islice(rows, _ROWS)] if count else []
    if count > _ROWS:
        lines.append([f"and {count - _ROWS:,} more"])
    return "".join(
        _row(cells, "td" if n else "th", len(COLUMNS) - len(cells) + 1)
        for n, cells in enumerate(lines)
    )


def _sections(scene: "Run") -> str:
    overview = Overview(scene)
    overview.look_at(overview.sample(_FRAMES, _ROWS))
    facts = [("frames", overview.frames_text()), ("format", overview.storage_text())]
    if overview.tolerance is not None or overview.earlier_tolerances:
        facts.append(("tolerance", overview.tolerance_text()))
    if (folder := scene._store.folder) and (keys := summary_keys(folder)):
        facts.append(("summaries", ", ".join(keys)))
    facts += [("damage", text.replace(f"{scene.path}/", "")) for text in overview.damage]
    leaves = ([name, *overview.cells(leaf)] for name, leaf in overview.leaves.items())
    properties = ((key, value_text(value)) for key, value in overview.properties.items())
    return (
        "".join(_row(fact, "td", len(COLUMNS) - 1) for fact in facts)
        + _section(COLUMNS, leaves, len(overview.leaves))
        + _section(("property", "value"), properties, len(overview.properties))
    )


def scene_html(scene: "Run") -> str:
    """The scene as a table. Only a few frames are looked at, so sizes may be estimates."""
    try:
        body = _sections(scene)
    except SimlogError as error:  # A notebook would show a traceback for merely naming the scene.
        body = _row([str(error)])
    title = html.escape(printable(f"Scene {scene.path}"))
    # The classes keep MathJax from setting what lies between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{title}</caption>{body}</table>'
