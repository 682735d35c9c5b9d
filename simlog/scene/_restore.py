"""From a frame's leaves to the user's state: plain containers, or the types of a template."""

import json
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from simlog._model import UNNAMED, Kind, Node, Stored, build, encode, is_function
from simlog._store import Frame, Store
from simlog.arrays import Encoded, adapter_for
from simlog.errors import InputError, InputTypeError, MissingDataError
from simlog.struct import ALL_ITEMS, Trace, Walk, kind_of, rebuild

# Reads the leaves with these names, and returns them by name.
Load = Callable[[Sequence[str]], Mapping[str, Stored]]
# Makes one node of the result, once the values are there.
_Make = Callable[[Mapping[str, Stored]], Any]


def restore(store: Store, frame: Frame, template: Any, load: Load) -> Any:
    if template is None:
        values = load(list(frame.view.leaves))
        return frame.view.build(lambda node: _plain(node, values))
    plan = _Plan(store, frame, template)
    make = plan.node(Trace(template))
    return make(load(plan.wanted))


def _plain(node: Node, values: Mapping[str, Stored]) -> Any:
    if node.index >= 0:
        return values[node.name].value
    if node.about:
        return {child.key: _plain(child, values) for child in node.children}
    return build(node, lambda inner: _plain(inner, values))


def _name(trace: Trace) -> str:
    return UNNAMED if trace.parent is None else trace.path()


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether reading without a template would give a value like this one."""
    if type(value) in (dict, list, tuple) and depth < 16:
        children = value.values() if type(value) is dict else value
        return all(_is_plain(child, depth + 1) for child in children)
    try:
        encode(value)
    except InputTypeError:
        return False
    return True


class _Plan:
    """Finds every leaf that a template needs before any is read."""

    def __init__(self, store: Store, frame: Frame, template: Any) -> None:
        self.wanted: list[str] = []
        self._store = store
        self._view = frame.view
        self._place = store.path
        self._frame = frame
        self._walk = Walk(item_condition=ALL_ITEMS)
        self._by_value = self._selects(template)

    def _stored(self, name: str) -> Node | None:
        if name in self._view.leaves:
            return self._view.leaves[name][1]
        compound = self._view.containers.get(name)
        return compound if compound and compound.about else None

    def _selects(self, template: Any) -> bool:
        """Whether the template's leaves are the names of the leaves to read."""
        pairs = []
        for leaf in Walk().leaves(Trace(template)):
            if isinstance(leaf.value, str):
                pairs.append((_name(leaf), leaf.value))
            elif not is_function(leaf.value):
                return False
        by_path = [self._stored(path) for path, _ in pairs]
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
        return True

    def node(self, trace: Trace) -> _Make:
        value, name = trace.value, _name(trace)
        kind = kind_of(value)
        if trace.is_constant:
            stored = self._stored(name)
            subtree = self._view.containers.get(name)
            if subtree and not subtree.partial and _is_plain(value):
                stored = stored or subtree
            if stored:
                return self._read(stored, value)
            if subtree is None or kind is None:
                return lambda values: value
        if kind is not None:
            makes = {child.key: self.node(child) for child in self._walk.children(kind, trace)}
            return lambda values: rebuild(
                kind, trace, {key: make(values) for key, make in makes.items()}, validate=True
            )
        if self._by_value and isinstance(value, str):
            name = value
        stored = self._stored(name)
        if stored:
            return self._read(stored, value)
        if is_function(value):
            return lambda values: value
        error = self._store.missing_leaf(self._frame.number, self._view, name)
        if trace.parent is None and isinstance(value, numbers.Integral):
            raise MissingDataError(
                f"{error} The first argument of read is a template; for a frame's number, pass "
                f"frame={value}."
            )
        raise error

    def _read(self, node: Node, template: Any) -> _Make:
        self.wanted += (leaf.name for leaf in node.walk() if leaf.index >= 0)
        cls: type = type(template)
        adapter = adapter_for(cls)
        if adapter is None or not (node.kind in (Kind.ARRAY, Kind.NUMPY_SCALAR) or node.about):
            return lambda values: _plain(node, values)

        def make(values: Mapping[str, Stored]) -> Any:
            # Another program's file says only when it is read what it holds.
            about = values[node.name].form.about if node.index >= 0 else node.about
            stored = Encoded(_plain(node, values), json.loads(about or "{}"))
            try:
                return adapter.decode(template, stored)
            except (TypeError, ValueError, AttributeError) as error:
                raise InputTypeError(
                    f"Cannot read the leaf {node.name!r} of {self._place} as a "
                    f"{cls.__name__}: {error}."
                ) from error

        return make
