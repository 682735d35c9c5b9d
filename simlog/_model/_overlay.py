"""The writes of one frame, laid over one another.

A write replaces the top-level nodes that it holds, except that a container which is marked as
merging takes over the children of the one that it meets.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

from simlog._model._caches import structure_cache
from simlog._model._layout import Layout, Node, with_merging
from simlog._model._leaves import Kind
from simlog.errors import Malformed


@dataclasses.dataclass(slots=True)
class _Branch:
    write: int
    node: Node
    children: dict[Any, "_Branch"]
    is_merged: bool = False  # whether `children` are no longer just those of `node`

    def walk(self) -> Iterator["_Branch"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def as_node(self) -> Node:
        if not self.is_merged:
            return self.node
        children = [child.as_node() for child in self.children.values()]
        return dataclasses.replace(self.node, children=children)


class Overlay:
    """Which nodes of a frame's writes still show. The writes are numbered from 0.

    Adding a write takes time for the nodes that it holds or replaces, and none for the others.
    """

    def __init__(self, layouts: tuple[Layout, ...]) -> None:
        self.first_layouts = layouts  # those that it was made of
        self.layouts: dict[int, Layout] = {}  # the writes of which something shows, and the last
        self.leaves: dict[str, tuple[int, Node]] = {}  # each with its write
        self.count = 0
        self._top: dict[Any, _Branch] = {}
        self._shown: Counter[int] = Counter()  # by write, its nodes that show
        self._names: Counter[str] = Counter()  # of the nodes that show
        self._dicts: Counter[str] = Counter()  # of those that are plain dicts
        self._sequence: int | None = None  # the last write that had a list or tuple at its root
        self._emptied: list[int] = []
        for layout in layouts:
            self.add(layout)

    def add(self, layout: Layout) -> list[int]:
        """Returns the earlier writes of which nothing shows any more."""
        write, self.count = self.count, self.count + 1
        self.layouts[write] = layout
        for key in self._cut_off_by(layout):
            self._remove(self._top.pop(key))
        if layout.is_sequence:
            # The root counts as a node, since without this write a longer list would show again.
            if self._sequence is not None:
                self._release(self._sequence)
            self._sequence, self._shown[write] = write, 1
        self._lay(self._top, layout.top, write)
        hidden = [earlier for earlier in self._emptied if earlier != write]
        self._emptied = [] if self._shown[write] else [write]
        for earlier in hidden:
            del self.layouts[earlier], self._shown[earlier]
        return hidden

    def _cut_off_by(self, layout: Layout) -> list[Any]:
        """The keys of an earlier list at the root, which a new one ends."""
        if self._sequence is None or not layout.is_sequence:
            return []
        merging = {node.key for node in layout.top if node.merges}
        keys = (node.key for node in self.layouts[self._sequence].top if node.key not in merging)
        return [key for key in keys if self.layouts[self._top[key].write].is_sequence]

    def _lay(self, branches: dict[Any, _Branch], nodes: list[Node], write: int) -> None:
        for node in nodes:
            old = branches.get(node.key)
            if old is not None and node.merges and _is_alike(old.node, node):
                self._merge(old, node, write)
                continue
            if old is not None:
                self._remove(old)
            branches[node.key] = new = _Branch(write, node, {})
            self._shown[write] += 1
            self._names[node.name] += 1
            self._dicts[node.name] += node.is_plain_dict
            if node.index >= 0:
                self.leaves[node.name] = write, node
            self._lay(new.children, node.children, write)

    def _merge(self, old: _Branch, node: Node, write: int) -> None:
        old.is_merged = True
        if node.partial and not old.node.partial:
            old.node = dataclasses.replace(old.node, partial=True)
        for key in _beyond(old, node):
            self._remove(old.children.pop(key))
        if node.kind is not Kind.DICT:  # The new list gives the length, so its write must stay.
            self._release(old.write)
            old.write = write
            self._shown[write] += 1
        self._lay(old.children, node.children, write)

    def _remove(self, top: _Branch) -> None:
        for branch in top.walk():
            node = branch.node
            self._release(branch.write)
            self._names[node.name] -= 1
            self._dicts[node.name] -= node.is_plain_dict
            if self.leaves.get(node.name) == (branch.write, node):
                del self.leaves[node.name]

    def _release(self, write: int) -> None:
        self._shown[write] -= 1
        if not self._shown[write]:
            self._emptied.append(write)

    def top(self) -> list[Node]:
        return [branch.as_node() for branch in self._top.values()]

    def shown_leaves(self) -> Iterator[tuple[int, Node]]:
        """In the order of the tree, each with its write. Damage may give two of them one name."""
        branches = (branch for top in self._top.values() for branch in top.walk())
        return ((branch.write, branch.node) for branch in branches if branch.node.index >= 0)

    # Before a write.

    def has(self, name: str) -> bool:
        return self._names[name] > 0

    def fitted(self, layout: Layout, wholes: tuple[range, ...]) -> Layout:
        """`layout`, with those containers marked as merging that would else drop a neighbour.

        `wholes` are the objects that take no other's parts, as in a `Snapshot`. Raises Malformed,
        with the reason, if the write does not fit.
        """
        nodes = list(layout.root.walk()) if wholes else []
        merging = _merging(self._top, layout.top, {nodes[one.start] for one in wholes})
        fitted = with_merging(layout, set(merging)) if merging else layout
        replaced = self.replaced_by(fitted)
        for leaf in layout.leaves:
            if leaf.name in self.leaves and leaf.name not in replaced:
                raise two_leaves(leaf.name)
        return fitted

    def replaced_by(self, layout: Layout) -> dict[str, tuple[int, Node]]:
        """By name, the leaves that `add` would remove, each with its write."""
        gone = [
            *map(self._top.__getitem__, self._cut_off_by(layout)),
            *_gone(self._top, layout.top),
        ]
        branches = (branch for top in gone for branch in top.walk())
        return {one.node.name: (one.write, one.node) for one in branches if one.node.index >= 0}

    def require_apart(self, layout: Layout) -> None:
        """Raise if a frame's write shares a name with these static writes, other than a dict's."""
        if not self._top:
            return
        for name in self._names.keys() & layout.names.keys():
            is_dict = layout.names[name] and self._dicts[name] == self._names[name]
            if self._names[name] and not is_dict:
                raise static_and_not(name)


def _is_alike(old: Node, new: Node) -> bool:
    """1, 1.0 and True are one key, so the names must agree too."""
    return old.index < 0 and (old.kind, old.name) == (new.kind, new.name)


def _merging(branches: dict[Any, _Branch], nodes: list[Node], wholes: set[Node]) -> list[Node]:
    found = []
    for node in nodes:
        old = branches.get(node.key)
        if old is None or node.about or node in wholes or not _is_alike(old.node, node):
            continue
        inner = _merging(old.children, node.children, wholes)
        has_all = node.kind is not Kind.DICT or old.children.keys() <= {
            c.key for c in node.children
        }
        if has_all and not inner:
            continue
        if old.node.about:
            raise Malformed(f"{node.name!r} is stored as one object, and this is only a part of it")
        found += [node, *inner]
    return found


def _gone(branches: dict[Any, _Branch], nodes: list[Node]) -> Iterator[_Branch]:
    for node in nodes:
        if (old := branches.get(node.key)) is None:
            continue
        if node.merges and _is_alike(old.node, node):
            yield from _gone(old.children, node.children)
            yield from map(old.children.__getitem__, _beyond(old, node))
        else:
            yield old


def _beyond(old: _Branch, node: Node) -> range:
    """The items that a list loses to a shorter one."""
    return range(0) if node.kind is Kind.DICT else range(len(node.children), len(old.children))


def two_leaves(name: str) -> Malformed:
    return Malformed(f"two leaves, under different keys, would be named {name!r}")


def static_and_not(name: str) -> Malformed:
    return Malformed(f"{name!r} would be both static and per frame")


@structure_cache(lambda layouts: sum(len(one.leaves) for one in layouts))
def overlay_of(layouts: tuple[Layout, ...]) -> Overlay:
    """It is shared, so nothing may be added to it."""
    return Overlay(layouts)
