"""What a frame shows: its writes laid over one another, and the static leaves beside them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from simlog._model._caches import structure_cache
from simlog._model._layout import Layout, Node
from simlog._model._leaves import Kind
from simlog.errors import Malformed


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
        self.static_names: set[str] = set()
        # The top-level nodes that show, each with the position of its write.
        self.top = list(_visible(frame, 0))
        self.static = list(_visible(static, len(frame)))
        for part, top in self.top:
            self._add(part, top)
        taken = {*self.leaves, *self.containers}
        for part, top in self.static:
            for node in top.walk():
                if node.name in taken and not (_mergeable(node) and self._takes_more(node.name)):
                    raise Malformed(f"{node.name!r} would be both static and per frame")
                if node.index >= 0:
                    self.static_names.add(node.name)
            self._add(part, top)

    @functools.cached_property
    def _root(self) -> Node | None:
        """The root of the one write that is all that the frame shows, if there is one."""
        tops = self.top + self.static
        parts = {part for part, _ in tops} or range(len(self.layouts))[-1:]
        whole = len(parts) == 1 and len(self.layouts[min(parts)].top) == len(tops)
        return self.layouts[min(parts)].root if whole else None

    def _takes_more(self, name: str) -> bool:
        return name not in self.leaves and _mergeable(self.containers[name])

    def _add(self, part: int, top: Node) -> None:
        for node in top.walk():
            if node.index < 0:
                self.containers.setdefault(node.name, node)
            elif self.leaves.setdefault(node.name, (part, node))[1] is not node:
                raise Malformed(f"two leaves, under different keys, would be named {node.name!r}")

    def build(self, value: Callable[[Node], Any]) -> Any:
        """The frame as plain containers. `value` gives each leaf and each compound object."""
        if self._root is not None:
            return build(self._root, value)
        result: dict[Any, Any] = {}
        for _, node in self.top + self.static:
            _merge(result, node.key, build(node, value))
        return result


def _mergeable(node: Node) -> bool:
    return node.kind is Kind.DICT and not node.about


def _visible(layouts: tuple[Layout, ...], first: int) -> Iterator[tuple[int, Node]]:
    top: dict[Any, tuple[int, Node]] = {}
    for part, layout in enumerate(layouts):
        if layout.is_sequence:
            top = {key: one for key, one in top.items() if not layouts[one[0]].is_sequence}
        top.update((node.key, (part, node)) for node in layout.top)
    return ((first + part, node) for part, node in top.values())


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
