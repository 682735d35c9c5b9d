"""From a user's state to a layout and a list of arrays. Nothing is written, and nothing copied."""

import functools
import json
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog import struct
from simlog._model import _dtypes, _layout, _leaves
from simlog._model._caches import structure_cache
from simlog._model._layout import UNNAMED, Layout
from simlog._model._leaves import Kind, Verbatim
from simlog.arrays import adapter_for
from simlog.errors import IncompatibleStructs, InputError, InputTypeError, Malformed
from simlog.struct import Trace, check_descent, kind_of, plain_key

_CONTAINER_KINDS: dict[type, Kind] = {dict: Kind.DICT, list: Kind.LIST, tuple: Kind.TUPLE}
_ARRAY = Kind.ARRAY


class Snapshot(NamedTuple):
    """A state as the stores take it. The arrays may still be the user's own."""

    items: tuple[tuple[Any, ...], ...]
    layout: Layout
    arrays: list[NDArray[Any]]
    plan: Any = None  # where the leaves will lie, once a store has adapted the snapshot


def capture(obj: Any, names: Any = None) -> Snapshot:
    walk = _Capture()
    if names is None:
        walk.node(Trace(obj), None)
    else:
        walk.named(obj, names)
    if not walk.items:
        raise InputTypeError(f"Cannot store a {type(obj).__name__}: it is a function, not data.")
    return snapshot(tuple(walk.items), walk.arrays)


def snapshot(items: tuple[tuple[Any, ...], ...], arrays: list[NDArray[Any]]) -> Snapshot:
    return Snapshot(items, _checked_layout(items), arrays)


@structure_cache(len)
def _checked_layout(items: tuple[tuple[Any, ...], ...]) -> Layout:
    try:
        layout = _layout.layout_of(items)
    except Malformed as error:
        raise InputError(f"Cannot store this state: {error}.") from error
    for name, count in Counter(leaf.name for leaf in layout.leaves).items():
        if count > 1:
            raise InputError(
                f"{count} leaves have the name {name!r}. Keys are joined with dots and turned into "
                "text, so 'a.b' meets b inside a, and 1 meets '1'. Rename one, or pass names."
            )
    for node in layout.root.walk():
        if len({child.key for child in node.children}) < len(node.children):
            raise InputError(f"Two keys of {node.name!r} would be stored as the same key.")
    return layout


@functools.lru_cache(maxsize=256)
def _check_dtype(dtype: np.dtype[Any]) -> None:
    try:
        _dtypes.to_text(dtype)
    except (Malformed, TypeError) as error:
        raise InputTypeError(f"its dtype {dtype} is not one of NumPy's or ml_dtypes'") from error


class _Capture:
    def __init__(self) -> None:
        self.items: list[Any] = []
        self.arrays: list[NDArray[Any]] = []

    def node(self, trace: Trace, key: Any) -> bool:
        """Add the node under `key`, unless it is left out. Returns whether all of it was added."""
        value = trace.value
        kind = None if type(value) is Verbatim else kind_of(value)
        if kind is None:
            return self._leaf(trace, key)
        if trace.is_constant and _reaches_back(trace):
            return False
        check_descent(trace)
        items, arrays, constants = self.items, self.arrays, kind.constants
        start = len(items)
        items.append(None)
        keyed, whole = kind.plain is dict, True
        kept: list[tuple[int, Any]] = []
        for inner, child in kind.split(value).items():
            position = len(items)
            shared = trace.is_constant or inner in constants
            stored = inner if keyed else None
            if keyed and type(inner) is not str:
                stored = _item_key(inner, trace)
            if type(child) is np.ndarray and child.dtype.kind in "fiubc":
                items.append((stored, _ARRAY, child.ndim, child.dtype, "", shared, False))
                arrays.append(child)
            elif not self.node(Trace(child, inner, trace, shared), stored):
                whole = False
                if len(items) == position:
                    continue
            kept.append((position, inner))
        container = _CONTAINER_KINDS[kind.plain]
        if not keyed and len(kept) < len(value):
            # A list with holes would shift its items, so it is kept as a dict of positions.
            container = Kind.DICT
            for position, inner in kept:
                items[position] = (_layout.item_key(inner), *items[position][1:])
        items[start] = (key, container, len(kept), None, "", trace.is_constant, not whole)
        return whole

    def _leaf(self, trace: Trace, key: Any) -> bool:
        try:
            leaf = _encode(trace.value)
        except InputTypeError as error:
            if trace.is_constant or _leaves.is_function(trace.value):
                return False
            name = UNNAMED if trace.parent is None else trace.path()
            raise InputTypeError(f"Cannot store the leaf {name!r}: {error}.") from error
        self._add(key, leaf, trace.is_constant or leaf.shared)
        return True

    def _add(self, key: Any, leaf: Verbatim, shared: bool) -> None:
        kind, content, about, _ = leaf
        if kind is Kind.DICT:
            self.items.append((key, kind, len(content), None, about, shared, False))
            for part, inner in content.items():
                self._add(part, inner, shared)
        else:
            self.items.append((key, kind, content.ndim, content.dtype, about, shared, False))
            self.arrays.append(content)

    def named(self, obj: Any, names: Any) -> None:
        """Add a dict of the variables under their new names and the constants under their paths."""
        if isinstance(names, int):
            raise InputTypeError(
                f"names must be a str or a struct of them, not {names}. For a frame's number, "
                f"pass frame={names}."
            )
        roots = [(names, Trace(obj, names, Trace(None)))] if isinstance(names, str) else []
        roots = roots or _renamed(Trace(obj), names)
        self.items.append(None)
        count = 0
        for name, trace in roots:
            before = len(self.items)
            self.node(trace, str(name))
            count += len(self.items) > before
        self.items[0] = (None, Kind.DICT, count, None, "", False, False)


def _reaches_back(trace: Trace) -> bool:
    ancestor = trace.parent
    while ancestor is not None and ancestor.value is not trace.value:
        ancestor = ancestor.parent
    return ancestor is not None


def _item_key(key: Any, parent: Trace) -> Any:
    try:
        return _layout.item_key(plain_key(key))
    except TypeError as error:
        path = Trace(None, key, parent).path()
        raise InputTypeError(f"Cannot store the key of {path!r}: {error}.") from error


def _encode(value: Any) -> Verbatim:
    cls: type = type(value)
    if cls is Verbatim:
        return value
    adapter = adapter_for(cls)
    if adapter is None:
        kind, array = _leaves.encode(value)
        _check_dtype(array.dtype)
        return Verbatim(kind, array)
    content, description = adapter.encode(value)
    about = json.dumps(description) if description or isinstance(content, dict) else ""
    if isinstance(content, dict):
        return Verbatim(Kind.DICT, {part: _encode(one) for part, one in content.items()}, about)
    return _encode(content)._replace(about=about)


def _renamed(trace: Trace, names: Any) -> list[tuple[str, Trace]]:
    def visit(node: Trace, name: Any) -> None:
        kind = kind_of(node.value)
        if kind is None:
            if not isinstance(name, str) and not callable(node.value):
                raise InputTypeError(f"The name of {node.path()!r} must be a str, not {name!r}.")
            pairs.append((name, node))
            return
        given = kind_of(name).split(name)  # type: ignore[union-attr]
        for key, child in kind.split(node.value).items():
            inner = Trace(child, key, node, key in kind.constants)
            if inner.is_constant:
                pairs.append((inner.path(), inner))
            else:
                visit(inner, given[key])

    try:
        struct.zip([trace.value, names])
    except IncompatibleStructs as error:
        raise IncompatibleStructs(
            f"names (struct 1) must be shaped like the state (struct 0). {error}"
        ) from None
    pairs: list[tuple[str, Trace]] = []
    visit(trace, names)
    return pairs
