"""What a frame shows: its writes laid over one another, and the static leaves beside them."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

from simlog._model._caches import structure_cache
from simlog._model._layout import UNNAMED, Layout, Node
from simlog._model._leaves import Kind
from simlog._model._overlay import Overlay, static_and_not, two_leaves


class View:
    """`layouts` are the frame's writes, oldest first, then the static ones.

    Raises Malformed, with the reason, if they clash.
    """

    def __init__(self, frame: tuple[Layout, ...], static: tuple[Layout, ...]) -> None:
        self.frame_layouts = frame
        self.layouts = frame + static
        # Each leaf, with the position in `layouts` of the write that holds it.
        self.leaves: dict[str, tuple[int, Node]] = {}
        self.containers: dict[str, Node] = {}
        self.top, leaves = _shown(frame)  # the top-level nodes
        self._add(self.top, leaves)
        self.static, leaves = _shown(static)
        self.static_names = {node.name for _, node in leaves}
        for node in (node for top in self.static for node in top.walk()):
            own = self.containers.get(node.name)
            if node.name in self.leaves or (own and not (own.is_plain_dict and node.is_plain_dict)):
                raise static_and_not(node.name)
        self._add(self.static, [(len(frame) + write, node) for write, node in leaves])

    def _add(self, top: list[Node], leaves: Iterable[tuple[int, Node]]) -> None:
        for leaf in leaves:
            if self.leaves.setdefault(leaf[1].name, leaf) is not leaf:
                raise two_leaves(leaf[1].name)
        for node in (node for one in top if one.index < 0 for node in one.walk()):
            if node.index < 0:
                self.containers.setdefault(node.name, node)

    @functools.cached_property
    def own_root(self) -> Node:
        """The frame's writes as one node."""
        return _root_of(self.frame_layouts, self.top)

    @functools.cached_property
    def root(self) -> Node:
        """The same with the static leaves. A dict that is in both is two of its children."""
        return _root_of(self.layouts, self.top + self.static)

    def build(self, value: Callable[[Node], Any]) -> Any:
        """The frame as plain containers. `value` gives each leaf and each compound object."""
        if not (self.top and self.static):
            return build(self.root, value)
        result: dict[Any, Any] = {}
        for node in self.root.children:
            _merge(result, node.key, build(node, value))
        return result


def _shown(layouts: tuple[Layout, ...]) -> tuple[list[Node], list[tuple[int, Node]]]:
    """The top-level nodes, and the leaves with their writes."""
    if len(layouts) == 1:
        return layouts[0].top, [(0, leaf) for leaf in layouts[0].leaves]
    overlay = Overlay(layouts)
    return overlay.top(), list(overlay.shown_leaves())


def _root_of(layouts: tuple[Layout, ...], top: list[Node]) -> Node:
    for layout in reversed(layouts):
        if layout.top == top:
            return layout.root
        if layout.is_sequence and len(layout.top) == len(top):
            pairs = zip(layout.top, top, strict=True)
            if all(own is shown or own.merges for own, shown in pairs):
                return dataclasses.replace(layout.root, children=top)
    return Node(None, UNNAMED, Kind.DICT, None, 0, "", False, False, children=top)


def build(node: Node, value: Callable[[Node], Any]) -> Any:
    if node.index >= 0 or node.about:
        return value(node)
    if node.kind is Kind.DICT:
        return {child.key: build(child, value) for child in node.children}
    children = [build(child, value) for child in node.children]
    return children if node.kind is Kind.LIST else tuple(children)


def _merge(target: dict[Any, Any], key: Any, value: Any) -> None:
    if key not in target:
        target[key] = value
    elif type(value) is dict and type(target[key]) is dict:
        for inner, child in value.items():
            _merge(target[key], inner, child)
    else:  # 1, 1.0 and True are one key with three names, so the clash shows only here.
        target[str(key)] = value


@structure_cache(lambda frame, static: sum(len(one.leaves) for one in frame + static), unique=True)
def view_of(frame: tuple[Layout, ...], static: tuple[Layout, ...]) -> View:
    return View(frame, static)
