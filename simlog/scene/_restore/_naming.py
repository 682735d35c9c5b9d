"""Filling a template by name: it decides which leaves are read."""

import numbers
from collections.abc import Callable
from typing import Any

from simlog import struct
from simlog._model import Kind, Node, Shown, Source, is_function, leaf_name
from simlog.arrays import adapter_of, container_kind, framework_of, is_module
from simlog.errors import IncompatibleStructs, InputError, MissingDataError, listed, warn
from simlog.scene._restore._nodes import attributes_in, description, is_hidden, is_plain, noted
from simlog.scene._restore._state_dicts import is_state_dict
from simlog.scene._restore._taking import Taking
from simlog.struct import ALL_ITEMS, DEQUE, PLAIN_OBJECT, STATEFUL, Trace, Walk, where

# Makes one node of the result, once the values are there.
_Make = Callable[[Taking], Any]


class Plan:
    """Finds every leaf that a template needs before any is read."""

    def __init__(self, store: Source, frame: Shown, template: Any) -> None:
        self.wanted: list[str] = []
        self._store = store
        self._view = frame.view
        self._place = store.path
        self._frame = frame
        self._walk = Walk(item_condition=ALL_ITEMS)
        self._by_value = self._selects(template)
        self._entered: set[str] = set()  # the containers that the template has too
        self._shortened: list[str] = []

    def _stored(self, name: str) -> Node | None:
        """A leaf, or an object that its adapter has described."""
        if name in self._view.leaves:
            return self._view.leaves[name][1]
        compound = self._view.containers.get(name)
        return compound if compound and compound.about and description(compound.about) else None

    def _container(self, trace: Trace, name: str, kind: struct.Kind | None) -> Node | None:
        if trace.parent is not None or self._stored(name):
            return self._view.containers.get(name)
        # One object may be all of the static leaves too, such as a mesh from write_static.
        return self._view.root if kind is None else self._view.own_root

    def _selects(self, template: Any) -> bool:
        """Whether the template's leaves are the names of the leaves to read."""
        pairs = []
        for leaf in Walk().leaves(Trace(template)):
            if isinstance(leaf.value, str):
                pairs.append((leaf_name(leaf), leaf.value))
            elif not is_function(leaf.value):
                return False
        by_path = [self._stored(path) for path, _ in pairs]
        for stored, (_, value) in zip(by_path, pairs, strict=True):
            if stored and type(value) is not str and noted(stored):  # a member of a StrEnum
                return False
        if not all(self._stored(value) for _, value in pairs):
            # Neither reading may fit. The stored kinds tell which one the user meant.
            return not all(by_path) and not any(one and one.kind is Kind.TEXT for one in by_path)
        for path, value in pairs if all(by_path) else ():
            if path != value:
                raise InputError(
                    f"The template is ambiguous: at {path!r} it holds {value!r}, and {self._place} "
                    "has leaves with both names. Use read_array, or put None in the template to "
                    "read by path."
                )
        return bool(pairs)

    def node(self, trace: Trace) -> _Make:
        value, name = trace.value, leaf_name(trace)
        kind = container_kind(value)
        if self._by_value and isinstance(value, str) and not trace.is_constant:
            name = value
        stored = self._stored(name)
        subtree = self._container(trace, name, kind)
        if subtree and self._takes_whole(trace, kind, subtree):
            self._want(subtree)
            return lambda taking: taking.take(subtree, trace)
        if trace.is_constant:
            if subtree and not subtree.partial and is_plain(value):
                stored = stored or subtree
            if not stored and (subtree is None or kind is None):
                return lambda taking: value
        if stored and (trace.is_constant or kind is None or struct.kind_of(value) is None):
            self._want(stored)
            return lambda taking: taking.leaf(stored, trace)
        if subtree is None and stored is None and kind and self._was_left_out(trace):
            if not is_function(value):
                warn(f"{self._place} has no state for {where(trace)}, so the template's stands in.")
            return lambda taking: value
        if kind is not None and kind is not STATEFUL and kind is not DEQUE:
            return self._children(kind, trace, subtree or stored)
        if is_function(value):
            return lambda taking: value
        error = self._store.missing_leaf(self._frame.number, self._view, name)
        if trace.parent is None and isinstance(value, numbers.Integral):
            raise MissingDataError(
                f"{error} The first argument of read is a template; for a frame's number, pass "
                f"frame={value}."
            )
        raise error

    def _was_left_out(self, trace: Trace) -> bool:
        """Whether the frame says that it lacks a function here, and this object could be it."""
        value = trace.value
        cls: type = type(value)
        if trace.parent is None or not callable(value) or struct.kind_of(value) or is_module(cls):
            return False
        if trace.parent.parent is None:
            return any(layout.root.partial for layout in self._view.frame_layouts)
        owner = self._view.containers.get(trace.parent.path())
        return owner is not None and owner.partial

    def _takes_whole(self, trace: Trace, kind: struct.Kind | None, subtree: Node) -> bool:
        """Whether what is stored decides the parts of this object, rather than the template."""
        value = trace.value
        if kind is None:
            adapter = adapter_of(value)
            if adapter is None and attributes_in(subtree):
                return struct.last_resort_kind(value) is PLAIN_OBJECT
            is_lost = trace.is_constant and subtree.partial and not subtree.children
            return adapter is not None and framework_of(adapter) is None and not is_lost
        if kind is STATEFUL:
            return True
        if kind.has_fields and container_kind(value, checkpoint=True) is STATEFUL:
            # A frame has such a dataclass's fields, and a checkpoint its state_dict.
            return is_state_dict(subtree, value)
        if trace.is_constant and kind.is_open and not subtree.partial and not is_plain(value):
            # Only a dict keeps items that are not stored, as a class keeps a new field.
            own = set(map(struct.plain_key, kind.split(value)))
            stored = {child.key for child in subtree.children}
            return not stored <= own or (kind.plain is not dict and stored != own)
        return kind is DEQUE

    def _children(self, kind: struct.Kind, trace: Trace, stored: Node | None) -> _Make:
        children = self._walk.children(kind, trace)
        makes = {child.key: self.node(child) for child in children}
        attributes = []
        if stored is not None:
            # A checkpoint also has the attributes beside the fields.
            attributes = attributes_in(stored)
            own = struct.attributes(trace.value) if attributes else {}
            attributes = [one for one in attributes if one.key in own and one.key not in makes]
            for node in attributes:
                self._want(node)
            if stored.index < 0:
                self._entered.add(stored.name)
            if not self._by_value and (lack := _lack(kind, len(children), stored)):
                self._shortened.append(f"the {type(trace.value).__name__} at {where(trace)} {lack}")
        return lambda taking: taking.rebuilt(
            kind, trace, {key: make(taking) for key, make in makes.items()}, attributes
        )

    def _want(self, node: Node) -> None:
        if node.index >= 0:
            self.wanted.append(node.name)
            return
        for inner in node.walk():
            self.wanted.append(inner.name) if inner.index >= 0 else self._entered.add(inner.name)

    def check(self, strict: bool) -> None:
        """Raise, or else warn, for what the frame holds and the template leaves out."""
        place = f"frame {self._frame.number} of {self._place}"
        if strict:
            taken = self._entered.union(self.wanted)
            nodes = [one for top in self._view.top for one in top.walk()]
            taken.update(inner.name for one in nodes if is_hidden(one) for inner in one.walk())
            ends = (one for one in nodes if not one.children)
            if left := [one.name for one in ends if one.name not in taken]:
                raise IncompatibleStructs(
                    f"The template leaves out {listed(left)} of {place}. Add what is missing, or "
                    "read without strict=True."
                )
        elif self._shortened:
            others = len(self._shortened) - 1
            more = f", and so do {others} more" if others else ""
            warn(
                f"The template leaves out items of {place}: {self._shortened[0]}{more}. Give it as "
                "many items, or read without a template. To restart, use checkpoint and resume."
            )


def _lack(kind: struct.Kind, count: int, stored: Node) -> str:
    """What a template's container of `count` items cuts off, where that is hardly meant."""
    if stored.index >= 0:
        return (
            "is empty where a leaf is stored" if not count and stored.kind is not Kind.NONE else ""
        )
    size = sum(kind.plain is not dict or not is_hidden(one) for one in stored.children)
    if kind.plain is not dict and stored.kind is Kind.DICT:  # A list that has lost a function.
        size = max((one.key + 1 for one in stored.children if type(one.key) is int), default=size)
    is_short = count < size and (kind.plain is not dict or not count)
    return f"has {count} of the {size} that are stored" if is_short else ""
