"""Stored frames as snapshots, which can be written again."""

from collections.abc import Collection, Mapping
from typing import Any

from simlog._model import (
    STATIC,
    Kind,
    Layout,
    Node,
    Snapshot,
    Source,
    Stored,
    Wanted,
    item_key,
    snapshot,
    view_of,
)


def snapshots_of(
    source: Source, frames: list[int], names: Collection[str] | None
) -> dict[int, Snapshot | None]:
    """Frames of one view without the static leaves, or with STATIC those alone, ready to write.

    With `names`, only those leaves are read and kept. None if that leaves nothing.
    """
    view = source.view(frames[0])
    layouts = view.layouts if frames == [STATIC] else view.frame_layouts
    wanted = [name for name in view_of(layouts, ()).leaves if names is None or name in names]
    found = source.read(frames, list(map(Wanted, wanted)))
    if source.view(frames[0]).layouts != view.layouts:  # A writer has replaced it meanwhile.
        return snapshots_of(source, frames, names)
    return {
        frame: _assemble(layouts, {name: found[name, position] for name in wanted})
        for position, frame in enumerate(frames)
    }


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
