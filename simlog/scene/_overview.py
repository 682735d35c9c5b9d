"""What a scene holds, found without decoding it: for a notebook, and for `simlog info`."""

import contextlib
import functools
import html
import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from simlog.errors import CorruptSceneError, MissingDataError, SimlogError
from simlog.scene._files import Files
from simlog.scene._leaves import Kind
from simlog.scene._settings import Relative, Tolerance
from simlog.scene._store import Store, StoredLeaf

if TYPE_CHECKING:
    from simlog.scene._scene import Scene

Item = TypeVar("Item")

_FRAMES_AT_ONCE = 64
_NOTEBOOK_FRAMES, _NOTEBOOK_ROWS, _NOTEBOOK_CELL = 5, 60, 200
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


@dataclass
class Leaf:
    """One leaf over all frames. What its values are like is known from the `seen` frames only."""

    name: str
    path: tuple[str, ...]  # the parts of the name; a key may have a dot in it
    static: bool
    frames: int = 0
    seen: int = 0
    lossy: int = 0  # in how many of the seen frames
    seen_bytes: int = 0
    seen_stored_bytes: int = 0
    types: dict[str, None] = field(default_factory=dict)
    shapes: set[tuple[int, ...]] = field(default_factory=set)  # none unless it is numeric
    codecs: set[str] = field(default_factory=set)

    def see(self, leaf: StoredLeaf) -> None:
        codecs, size, kind = leaf.codecs(), leaf.stored_bytes(), leaf.node.kind
        self.seen += 1
        self.lossy += "quantised" in codecs
        self.codecs |= codecs
        self.seen_stored_bytes += size
        self.seen_bytes += math.prod(leaf.shape) * leaf.dtype.itemsize
        self.types[type_name(kind, leaf.dtype)] = None
        if kind not in _TYPES:
            self.shapes.add(leaf.shape)

    @property
    def estimated(self) -> bool:
        return not self.static and self.seen < self.frames

    def _in_all(self, size: int) -> int:
        return round(size * self.frames / self.seen) if self.estimated and self.seen else size

    @property
    def stored_bytes(self) -> int:
        return self._in_all(self.seen_stored_bytes)

    @property
    def decoded_bytes(self) -> int:
        return self._in_all(self.seen_bytes)

    def extremes(self) -> list[tuple[list[int], list[int]]]:
        """For each number of axes that the leaf has had, their least and greatest lengths."""
        groups = itertools.groupby(sorted(self.shapes, key=len), len)
        lengths = [list(zip(*shapes, strict=True)) for _, shapes in groups]
        return [(list(map(min, axes)), list(map(max, axes))) for axes in lengths]

    def _shape_text(self, dims: Sequence[str]) -> str:
        forms = []
        for least, most in self.extremes():
            sizes = [f"{a}..{b}" if a < b else str(a) for a, b in zip(least, most, strict=True)]
            if len(dims) == len(sizes):
                sizes = [f"{dim}={size}" for dim, size in zip(dims, sizes, strict=True)]
            forms.append(f"({', '.join(sizes)})")
        return " or ".join(forms)

    def cells(self, annotation: Mapping[str, Any]) -> list[str]:
        """What goes under each of `COLUMNS` but the first."""
        notes = [str(annotation["units"])] if annotation.get("units") else []
        if self.lossy:
            some = f" in {self.lossy} of {self.seen} frames"
            notes.append(f"lossy{some if self.lossy < self.seen and not self.estimated else ''}")
        return [
            self._shape_text(annotation.get("dims") or ()),
            shortened(" or ".join(self.types), 48) or "?",
            "static" if self.static else f"{self.frames:,}",
            "~" * self.estimated + size_text(self.stored_bytes) if self.seen else "?",
            ", ".join(notes),
        ]


COLUMNS = ("leaf", "shape", "dtype", "frames", "stored", "")


@functools.lru_cache(maxsize=256)
def type_name(kind: Kind, dtype: np.dtype[Any]) -> str:
    """A dtype, or for what comes back as a Python value, its type."""
    return _NUMBERS.get(dtype.kind, "") if kind is Kind.NUMBER else _TYPES.get(kind) or str(dtype)


class Overview:
    """What cannot be found out for damage is left empty, and `damage` says why."""

    def __init__(self, scene: "Scene") -> None:
        self._scene = scene
        self.damage: dict[str, None] = {}
        self.frames: list[int] = []
        self.times: list[float] = []  # the first and the last that are known
        self.properties: dict[str, Any] = {}
        self.compression: str | None = None
        self.tolerance: Tolerance = None
        self.annotations: dict[str, dict[str, Any]] = {}
        self.leaves: dict[str, Leaf] = {}
        with self._noting_damage():
            self.properties = scene.properties
        with self._noting_damage():
            self.compression, self.tolerance = scene.compression, scene.tolerance
        self._debuts: list[int] = []
        with self._noting_damage(), (store := scene._store).lock:
            self.frames = scene.frames
            self._list_leaves(store)
            times = store.catalog.times()
            known = times[~np.isnan(times)]
            self.times = known[[0, -1]].tolist() if len(known) else []
            self.annotations = scene.annotations

    @contextlib.contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except CorruptSceneError as error:
            self.damage[str(error)] = None

    def _list_leaves(self, store: Store) -> None:
        static = (store.static().view, np.empty(0, np.int64))
        for view, frames in [*store.catalog.views(), static]:
            own = [name for name in view.leaves if name not in view.static_names]
            # Looking at these frames shows every leaf at least once.
            if any(name not in self.leaves for name in own):
                self._debuts.append(int(frames[0]))
            for name in view.leaves:
                if name not in self.leaves:
                    path = _path(name, view.containers)
                    self.leaves[name] = Leaf(name, path, name in view.static_names)
                self.leaves[name].frames += len(frames)

    def sample(self, count: int | None, structures: int | None = None) -> list[int]:
        """About `count` frames, or all, and the first frame of each new leaf."""
        if count is None:
            return self.frames
        return sorted({*spread(self.frames, count), *self._debuts[:structures]})

    def look_at(self, frames: Sequence[int], advance: Callable[[int], Any] = int) -> None:
        """Learn the shapes, dtypes and sizes of the static leaves and of these frames."""
        store = self._scene._store
        if not self.leaves:
            return
        with self._noting_damage(), store.open([store.static()], None) as (found,):
            self._see(found, static=True)
        for start in range(0, len(frames), _FRAMES_AT_ONCE):
            some = frames[start : start + _FRAMES_AT_ONCE]
            for frame in some:
                # A writer may have rewound the frame since it was listed.
                with self._noting_damage(), contextlib.suppress(MissingDataError):
                    store.consistently(functools.partial(self._look_at_frame, store, frame))
            advance(len(some))

    def _look_at_frame(self, store: Store, number: int) -> None:
        frame = store.frame(number)
        names = [name for name in frame.view.leaves if name not in frame.view.static_names]
        # Asked for all leaves at once, a remote store would fetch their values too.
        for some in [names] if store.files.is_local else [names[:1], names[1:]]:
            with store.open([frame], some) as (found,):
                self._see(found, static=False)

    def _see(self, found: Iterable[StoredLeaf], *, static: bool) -> None:
        for stored in found:
            leaf = self.leaves.get(stored.node.name)
            if leaf is not None and leaf.static == static:
                leaf.see(stored)

    def frames_text(self) -> str:
        text = f"{len(self.frames):,}"
        if self.frames:
            text += f", from {self.frames[0]} to {self.frames[-1]}"
        if self.times:
            text += f", time {self.times[0]:g} to {self.times[1]:g}"
        return text

    def storage_text(self) -> str:
        return f"{self._scene.format}, compression {self.compression or 'unknown'}"


def _path(name: str, containers: Mapping[str, Any]) -> tuple[str, ...]:
    dots = [n for n, letter in enumerate(name) if letter == "." and name[:n] in containers]
    return tuple(name[a + 1 : b] for a, b in itertools.pairwise([-1, *dots, len(name)]))


def event_files(files: Files, folder: str = "summary") -> list[str]:
    """The event files at any depth below `folder`, by their names in `files`."""
    if files.is_local:
        found = (
            os.path.relpath(f"{parent}/{name}", files.path)
            for parent, _, names in os.walk(f"{files.path}/{folder}")
            for name in names
        )
    else:
        remote: Any = files
        with remote.request("list", folder) as root:
            remote.system.invalidate_cache(root)
            found = (path[len(remote.root) + 1 :] for path in remote.system.find(root))
    return sorted(name for name in found if "tfevents" in os.path.basename(name))


def summary_keys(files: Files) -> list[str]:
    folders = {os.path.dirname(name) for name in event_files(files)}
    return sorted(folder.removeprefix("summary/") for folder in folders - {"summary"})


def _row(cells: Iterable[str], tag: str = "td", last_spans: int = 1) -> str:
    texts = [html.escape(printable(shortened(cell, _NOTEBOOK_CELL))) for cell in cells]
    spans = [""] * (len(texts) - 1) + [f' colspan="{last_spans}"' * (last_spans > 1)]
    pairs = zip(spans, texts, strict=True)
    joined = "".join(f'<{tag}{span} style="text-align:left">{text}</{tag}>' for span, text in pairs)
    return f"<tr>{joined}</tr>"


def _section(head: Sequence[str], rows: Iterable[Sequence[str]], count: int) -> str:
    lines = [head, *itertools.islice(rows, _NOTEBOOK_ROWS)] if count else []
    if count > _NOTEBOOK_ROWS:
        lines.append([f"and {count - _NOTEBOOK_ROWS:,} more"])
    return "".join(
        _row(cells, "td" if n else "th", len(COLUMNS) - len(cells) + 1)
        for n, cells in enumerate(lines)
    )


def _sections(scene: "Scene") -> str:
    overview = Overview(scene)
    overview.look_at(overview.sample(_NOTEBOOK_FRAMES, _NOTEBOOK_ROWS))
    facts = [("frames", overview.frames_text()), ("format", overview.storage_text())]
    if overview.tolerance is not None:
        facts.append(("tolerance", tolerance_text(overview.tolerance)))
    if keys := summary_keys(scene._files):
        facts.append(("summaries", ", ".join(keys)))
    facts += [("damage", text.replace(f"{scene.path}/", "")) for text in overview.damage]
    leaves = (
        [name, *leaf.cells(overview.annotations.get(name, {}))]
        for name, leaf in overview.leaves.items()
    )
    properties = ((key, value_text(value)) for key, value in overview.properties.items())
    return (
        "".join(_row(fact, "td", len(COLUMNS) - 1) for fact in facts)
        + _section(COLUMNS, leaves, len(overview.leaves))
        + _section(("property", "value"), properties, len(overview.properties))
    )


def scene_html(scene: "Scene") -> str:
    """The scene as a table. Only a few frames are looked at, so sizes may be estimates."""
    try:
        body = _sections(scene)
    except SimlogError as error:  # A notebook would show a traceback for merely naming the scene.
        body = _row([str(error)])
    title = html.escape(printable(f"Scene {scene.path}"))
    # The classes keep MathJax from setting what lies between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{title}</caption>{body}</table>'
