"""Stored frames as snapshots, which can be written again."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from simlog._frames import blocks
from simlog._model import (
    STATIC,
    Kind,
    Layout,
    Node,
    Snapshot,
    Source,
    Stored,
    View,
    item_key,
    snapshot,
    view_of,
)


def snapshots_of(
    source: Source, frames: Sequence[int], names: Collection[str] | None
) -> Iterator[tuple[int, Snapshot | None]]:
    """Each frame without the static leaves, or with STATIC those alone, ready to write.

    With `names`, only those leaves are read and kept. None if that leaves nothing.
    """
    views = [source.view(frame) for frame in frames]
    shown = {_own_layouts(view, frame): None for view, frame in zip(views, frames, strict=True)}
    stored = dict.fromkeys(name for layouts in shown for name in view_of(layouts, ()).leaves)
    wanted = [name for name in stored if names is None or name in names]
    for block in blocks(source, frames, wanted):
        for row, frame in enumerate(block.frames.tolist()):
            view = views[block.start + row]
            if source.view(frame).layouts != view.layouts:  # A writer has replaced it meanwhile.
                yield from snapshots_of(source, [frame], names)
            else:
                contents = {name: block.stored(name, row) for name in block.forms}
                yield frame, _assemble(_own_layouts(view, frame), contents)


def _own_layouts(view: View, frame: int) -> tuple[Layout, ...]:
    return view.layouts if frame == STATIC else view.frame_layouts


def static_snapshot(source: Source, names: Collection[str] | None) -> Snapshot | None:
    return next(snapshots_of(source, [STATIC], names))[1]


def _assemble(layouts: tuple[Layout, ...], contents: Mapping[str, Stored]) -> Snapshot | None:
    if not layouts:
        return None
    root = view_of(layouts, ()).own_root  # Several writes become one.
    if not _survives(root, contents):
        return None
    items: list[Any] = []
    _add(root, None, contents, items)
    names = (node.name for node in root.walk() if node.index >= 0)
    return snapshot(tuple(items), [contents[name].array for name in names if name in contents])


def _add(node: Node, key: Any, contents: Mapping[str, Stored], items: list[Any]) -> bool:
    """Add a node that survives. Returns whether all of it does."""
    if node.index >= 0:
        form, array, _ = contents[node.name]
        items.append((key, form.kind, array.ndim, array.dtype, form.about, node.shared, False))
        return True
    kept = [child for child in node.children if _survives(child, contents)]
    whole = len(kept) == len(node.children)
    # A list with holes would shift its items, so it becomes a dict of positions.
    kind = node.kind if whole else Kind.DICT
    start = len(items)
    items.append(None)
    for child in kept:
        whole &= _add(child, item_key(child.key) if kind is Kind.DICT else None, contents, items)
    # A compound object that lacks a part cannot be rebuilt, so it becomes a plain dict. At the
    # root, though, the description is what puts "unnamed." before its parts' names.
    about = node.about if whole or start == 0 else ""
    items[start] = (key, kind, len(kept), None, about, node.shared, node.partial or not whole)
    return whole


def _survives(node: Node, contents: Mapping[str, Stored]) -> bool:
    """A container goes when all its leaves do. One that never had any stays."""
    names = [leaf.name for leaf in node.walk() if leaf.index >= 0]
    return not names or any(name in contents for name in names)
