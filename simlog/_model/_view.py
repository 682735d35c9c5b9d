"""What a frame shows: its writes laid over one another, and the static leaves beside them."""

import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from simlog._model._caches import structure_cache
from simlog._model._layout import UNNAMED, Layout, Node
from simlog._model._leaves import Kind
from simlog._model._overlay import Overlay, static_and_not, two_leaves

_LEAVES = operator.attrgetter("leaves")


class _Tree:
    """What some writes show. Raises Malformed if two leaves have one name."""

    def __init__(
        self, earlier: "_Tree | None", top: list[Node], leaves: Iterable[tuple[int, Node]]
    ):
        self.top: list[Node] = earlier.top + top if earlier else top
        self.keys: set[Any] = {node.key for node in top}.union(earlier.keys if earlier else ())
        self.leaves: dict[str, tuple[int, Node]] = dict(earlier.leaves if earlier else ())
        self.containers: dict[str, Node] = dict(earlier.containers if earlier else ())
        for leaf in leaves:
            if self.leaves.setdefault(leaf[1].name, leaf) is not leaf:
                raise two_leaves(leaf[1].name)
        for node in (node for one in top if one.index < 0 for node in one.walk()):
            if node.index < 0:
                self.containers.setdefault(node.name, node)


_trees: "weakref.WeakValueDictionary[tuple[Layout, ...], _Tree]" = weakref.WeakValueDictionary()


def _tree_of(layouts: tuple[Layout, ...]) -> _Tree:
    """A write that only adds keys extends the tree before it, so a job may read as it adds."""
    if (tree := _trees.get(layouts)) is not None:
        return tree
    if len(layouts) == 1:
        tree = _Tree(None, layouts[0].top, ((0, leaf) for leaf in layouts[0].leaves))
    elif (earlier := _trees.get(layouts[:-1])) is not None and _only_adds(layouts[-1], earlier):
        last = len(layouts) - 1
        tree = _Tree(earlier, layouts[last].top, ((last, leaf) for leaf in layouts[last].leaves))
    else:
        overlay = Overlay(layouts)
        tree = _Tree(None, overlay.top(), overlay.shown_leaves())
    _trees[layouts] = tree
    return tree


def _only_adds(layout: Layout, earlier: _Tree) -> bool:
    return not layout.is_sequence and earlier.keys.isdisjoint(layout.keys)


class View:
    """`layouts` are the frame's writes, oldest first, then the static ones.

    Raises Malformed, with the reason, if they clash.
    """

    def __init__(self, frame: tuple[Layout, ...], static: tuple[Layout, ...]) -> None:
        self.frame_layouts = frame
        self.layouts = frame + static
        self._trees = own, common = _tree_of(frame), _tree_of(static)
        self.top, self.static = own.top, common.top  # the top-level nodes
        self.static_names = common.leaves.keys()
        # Each leaf, with the position in `layouts` of the write that holds it.
        self.leaves, self.containers = own.leaves, own.containers
        if not frame:
            self.leaves, self.containers = common.leaves, common.containers
        elif static:
            _require_apart(own, common)
            shift = len(frame)
            self.leaves = own.leaves | {
                n: (w + shift, one) for n, (w, one) in common.leaves.items()
            }
            self.containers = own.containers | common.containers | own.containers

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


def _require_apart(own: _Tree, static: _Tree) -> None:
    """Only plain dicts may be in both."""
    for name in own.containers.keys() & static.containers.keys():
        if not (own.containers[name].is_plain_dict and static.containers[name].is_plain_dict):
            raise static_and_not(name)
    for leaves, other in ((own.leaves, static), (static.leaves, own)):
        for name in leaves.keys() & other.leaves.keys() or leaves.keys() & other.containers.keys():
            raise static_and_not(name)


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


@structure_cache(lambda frame, static: sum(map(len, map(_LEAVES, frame + static))), unique=True)
def view_of(frame: tuple[Layout, ...], static: tuple[Layout, ...]) -> View:
    return View(frame, static)
