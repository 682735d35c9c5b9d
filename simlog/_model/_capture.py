"""From a user's state to a layout and a list of arrays. Nothing is written, and nothing copied."""

import collections
import enum
import functools
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog import struct
from simlog._model import _layout, _leaves
from simlog._model._layout import MAX_NODES, Item, Layout
from simlog._model._leaves import Kind
from simlog._model._unstorable import (
    SIZED,
    check_dtype,
    checked_layout,
    count_nodes,
    is_left_out,
    leaf_name,
    reason_for,
    refusal_of_part,
    too_many_nodes,
    warn_of_attributes,
    warn_of_constant,
)
from simlog.arrays import (
    FROZEN,
    Boxes,
    Encoded,
    adapter_of,
    class_name,
    container_kind,
    encode_inner,
    framework_of,
    is_part,
    training_adapter,
    variant_of,
)
from simlog.errors import (
    IncompatibleStructs,
    InputTypeError,
    SimlogError,
)
from simlog.struct import (
    DEQUE,
    FUNCTION,
    PLAIN_OBJECT,
    STATEFUL,
    Trace,
    check_descent,
    kind_of,
    plain_key,
)

_CONTAINER_KINDS: dict[type, Kind] = {dict: Kind.DICT, list: Kind.LIST, tuple: Kind.TUPLE}
_ARRAY = Kind.ARRAY
_UNCHANGING = (float, int, complex, str, bytes, tuple, np.generic, enum.Enum, type(None))
_DELIBERATE = (SimlogError, Warning)
_COUNT_FROM = 1 << 15  # nodes. A larger state is counted before the walk takes more memory.
_FROM_THE_SCRIPT = (
    "If the script makes it anew at each start, keep it in a constant() field or a "
    "functools.cached_property instead"
)


class Snapshot(NamedTuple):
    """A state as the stores take it. The arrays may still be the user's own."""

    items: tuple[tuple[Any, ...], ...]
    layout: Layout
    arrays: list[NDArray[Any]]
    plan: Any = None  # where the leaves will lie, once a store has adapted the snapshot
    state: Any = None  # what it was taken from, if that alone decides it
    kept: Any = None  # by name, the stored blocks of leaves that a copy takes over as they are
    wholes: tuple[range, ...] = ()  # the items of each object whose arrays have no common axis
    boxes: Mapping[int, Boxes] = {}  # by index, the leaves of which this rank holds a part


def capture(
    obj: Any,
    names: Any = None,
    *,
    checkpoint: bool = False,
    ranks: bool = False,
    to_compare: bool = False,
) -> Snapshot:
    """For a checkpoint, each node also notes its class, and all that a restart needs is taken.

    If it is only `to_compare` with one, it does not matter how its arrays lie in memory.
    """
    walk = _Capture(obj, checkpoint, ranks)
    if names is None:
        walk.node(Trace(obj), None, checkpoint)
    else:
        walk.named(obj, names)
    if not walk.items:
        raise InputTypeError(f"Cannot store a {type(obj).__name__}: it is a function, not data.")
    if checkpoint and not to_compare:
        walk.note_memory()
    items, state = tuple(walk.items), obj if names is None else None
    layout, wholes = checked_layout(items), tuple(walk.wholes)
    return Snapshot(items, layout, walk.arrays, None, state, None, wholes, walk.boxes)


def snapshot(items: tuple[tuple[Any, ...], ...], arrays: list[NDArray[Any]]) -> Snapshot:
    return Snapshot(items, checked_layout(items), arrays)


class _Capture:
    def __init__(self, state: Any, checkpoint: bool, ranks: bool) -> None:
        self.boxes: dict[int, Boxes] = {}
        self._ranks = ranks
        self.items: list[Any] = []
        self.arrays: list[NDArray[Any]] = []
        self.wholes: list[range] = []
        self._state = state
        self._checkpoint = checkpoint
        self._count_from: float = _COUNT_FROM
        self._met: dict[int, tuple[int, Any]] = {}  # by id: an object's first item, and itself
        self._parameters: dict[int, int] = {}  # by id, a number for each of torch's
        self._is_in_attribute = False  # The walk is inside an attribute that is no field.
        self._renaming = "", ""  # the start of a path, and that of its name

    def node(self, trace: Trace, key: Any, noting: bool = False) -> bool:
        """Add the node under `key`, unless it is left out. Returns whether all of it was added.

        `noting` has classes noted, for the places where a template may lack an item.
        """
        start, count = len(self.items), len(self.arrays)
        if not trace.is_constant:
            whole = self._add(trace, key, noting)
            is_code = self._checkpoint and len(self.items) == start and callable(trace.value)
            if is_code and start and not struct.reaches_back(trace):  # Only its name is kept.
                about = json.dumps(_classes(trace.value) | {"code": "only"})
                self.items.append((key, Kind.DICT, 0, None, about, False, True))
            return whole
        try:
            return self._add(trace, key, noting)
        except Exception as error:
            # A constant may be any object, and its own methods may fail in any way.
            is_foreign = kind_of(trace.value) is None and not isinstance(error, _DELIBERATE)
            if not (is_foreign or isinstance(error, InputTypeError)):
                raise
            self._take_back(start, count)
            warn_of_constant(trace, repr(error) if is_foreign else str(error).rstrip("."))
            return False

    def _take_back(self, items: int, arrays: int) -> None:
        del self.items[items:], self.arrays[arrays:]
        while self.wholes and self.wholes[-1].start >= items:
            self.wholes.pop()
        self.boxes = {index: one for index, one in self.boxes.items() if index < arrays}
        while self._met and next(reversed(self._met.values()))[0] >= items:
            self._met.popitem()

    def _last_resort_kind(self, trace: Trace) -> struct.Kind | None:
        """For a callable object, and for what lies in an attribute, which would be left out."""
        value = trace.value
        if not callable(value):
            is_wanted = self._is_in_attribute
        elif not _leaves.is_function(value):  # A model with weights, or an operator like a matrix.
            is_wanted = self._is_in_attribute and hasattr(value, "shape")
        elif self._checkpoint or self._is_in_attribute:
            is_wanted = True
        else:
            is_wanted = not trace.is_constant and struct.array_in(value) is not None
        kind = struct.last_resort_kind(value) if is_wanted and not adapter_of(value) else None
        if kind is FUNCTION and (trace.is_constant or not self._checkpoint):
            return None
        is_empty = kind in (PLAIN_OBJECT, FUNCTION) and not struct.other_attributes(kind, value, {})
        return None if is_empty else kind

    def _add(self, trace: Trace, key: Any, noting: bool) -> bool:
        value = trace.value
        kind = container_kind(value, self._checkpoint)
        if kind is None and (self._is_in_attribute or callable(value)):
            kind = self._last_resort_kind(trace)
        if kind is None:
            return self._leaf(trace, key, noting)
        if (trace.is_constant or self._is_in_attribute) and struct.reaches_back(trace):
            return False
        check_descent(trace)
        items, arrays, constants = self.items, self.arrays, kind.constants
        start = len(items)
        if start + (len(value) if isinstance(value, SIZED) else 0) > self._count_from:
            self._count_from = float("inf")
            count_nodes(self._state, set(), {})
        if start > MAX_NODES:
            raise too_many_nodes()
        children = kind.split(value)
        has_parameters = kind is STATEFUL and self._checkpoint and not trace.is_constant
        torch = training_adapter(value) if has_parameters else None
        if kind is STATEFUL and not children and callable(value) and not torch:
            return self._leaf(trace, key, noting)
        notes = _notes(kind, value, children, self._checkpoint) if noting else {}
        if kind.has_fields and not (self._checkpoint or trace.is_constant):
            warn_of_attributes(trace, struct.arrays_beside_fields(kind, value, children))
        noting = noting or kind is STATEFUL or kind is DEQUE or (trace.is_constant and kind.is_open)
        items.append(None)
        keyed, whole = kind.plain is dict, True
        kept: list[tuple[int, Any]] = []
        for inner, child in children.items():
            position = len(items)
            shared = trace.is_constant or inner in constants
            stored = inner if keyed else None
            if keyed and type(inner) is not str:
                stored = _item_key(inner, trace)
            if type(child) is np.ndarray and child.dtype.kind in "fiubc":
                items.append((stored, _ARRAY, child.ndim, child.dtype, "", shared, False))
                arrays.append(child)
            elif not self.node(Trace(child, inner, trace, shared), stored, noting):
                whole = False
                if len(items) == position:
                    continue
            kept.append((position, inner))
            if self._checkpoint:
                self._note_identity(child, position)
        container = _CONTAINER_KINDS[kind.plain]
        if not keyed and len(kept) < len(value):
            # A list with holes would shift its items, so it is kept as a dict of positions.
            container = Kind.DICT
            for position, inner in kept:
                items[position] = (_layout.item_key(inner), *items[position][1:])
        count = len(kept)
        if (
            noting
            and count
            and (versions := _module_versions(children if kind is STATEFUL else value))
        ):
            self._add_note(start + 1, "versions", versions)
        if kind is PLAIN_OBJECT or (self._checkpoint and kind.keeps_attributes):
            others = struct.other_attributes(kind, value, children)
            if isinstance(value, collections.OrderedDict):
                others.pop("_metadata", None)
            added, has_all = self._attributes(trace, others, is_keyed=keyed)
            count, whole = count + added, whole and has_all and kind is not FUNCTION
        if torch:
            self._add_parameters(torch, trace)
            count += 1
        if self._checkpoint and kind.is_open and not (whole or trace.is_constant):
            notes["functions"] = "named"
        about = json.dumps(notes) if notes else ""
        if trace.parent is None:  # Notes of its own would put "unnamed." before all names.
            if about and count and self._checkpoint:
                self._add_note(start + 1, "root", about)
            about = ""
        if kind is FUNCTION and not count:  # It refers only to code, tools and its own holders.
            del items[start:]
            return False
        items[start] = (key, container, count, None, about, trace.is_constant, not whole)
        if kind is STATEFUL or kind is PLAIN_OBJECT:
            self.wholes.append(range(start, len(items)))
        return whole

    def _add_parameters(self, torch: Any, owner: Trace) -> None:
        """Add which parameters a module or an optimizer has, and which of them are frozen."""
        position, known = len(self.items), self._parameters
        self._attributes(owner, {FROZEN: torch.frozen(owner.value)}, is_keyed=True)
        own = torch.parameters(owner.value)
        numbers = {name: known.setdefault(id(one), len(known)) for name, one in own.items()}
        self._add_note(position, "parameters", json.dumps(numbers))

    def _attributes(
        self, owner: Trace, attributes: Mapping[str, Any], *, is_keyed: bool
    ) -> tuple[int, bool]:
        """Add those beside its children. Returns how many, and whether nothing was left out."""
        count, whole = 0, True
        was_inside, self._is_in_attribute = self._is_in_attribute, True
        try:
            for name, value in attributes.items():
                position = len(self.items)
                whole &= self.node(Trace(value, name, owner, owner.is_constant), name, noting=True)
                if len(self.items) == position:
                    continue
                if not is_keyed:
                    cls = type(owner.value).__name__
                    raise InputTypeError(
                        f"Cannot store the {cls} at {struct.where(owner)}: it has the attribute "
                        f"{name!r} beside its items. Make it a dataclass with both as fields, or "
                        f"say how it comes apart, with simlog.struct.register({cls}, split, join)."
                    )
                count += 1
                self._add_note(position, "attribute", name)
                if self._checkpoint:
                    self._note_identity(value, position)
        finally:
            self._is_in_attribute = was_inside
        return count, whole

    def _note_identity(self, value: Any, position: int) -> None:
        """The next step depends on which objects are shared. Code is the script's in each place."""
        if not (isinstance(value, _UNCHANGING) or '"code": "only"' in self.items[position][4]):
            first, _ = self._met.setdefault(id(value), (position, value))
            for one in (first, position) if first != position else ():
                self._add_note(one, "identity", str(first))

    def note_memory(self) -> None:
        """Note how arrays lie: a change shows in all that overlap, and sums depend on the order."""
        positions = [n for n, item in enumerate(self.items) if item[3] is not None]
        arrays = {
            position: array
            for index, (position, array) in enumerate(zip(positions, self.arrays, strict=True))
            if self.items[position][1] is _ARRAY and index not in self.boxes
        }
        views = struct.overlapping(arrays)
        for position, array in arrays.items():
            if position in views:
                self._add_note(position, "view", json.dumps(views[position]))
            elif not array.flags.c_contiguous and 0 not in array.strides:
                axes = np.argsort(-np.abs(array.strides), kind="stable").tolist()
                if axes != sorted(axes):
                    self._add_note(position, "memory order", json.dumps(axes))
        in_place = {n for whole in self.wholes for n in whole}  # Loading a model keeps its views.
        loose = {n: value for n, value in self._met.values() if n not in in_place}
        if pair := struct.overlapping_on_devices(loose):
            nodes = list(checked_layout(tuple(self.items)).root.walk())
            first, second = (nodes[position].name for position in pair)
            raise InputTypeError(
                f"Cannot store {first!r} and {second!r} in a checkpoint: "
                "they share memory on a GPU, and would come back apart. Keep the whole array in "
                "the state, and take its views after resume."
            )

    def _add_note(self, position: int, key: str, note: str) -> None:
        item = Item._make(self.items[position])
        about = json.dumps(json.loads(item.about or "{}") | {key: note})
        self.items[position] = tuple(item._replace(about=about))

    def _leaf(self, trace: Trace, key: Any, noting: bool) -> bool:
        value = trace.value
        if (trace.is_constant or self._is_in_attribute) and isinstance(value, os.PathLike):
            return False  # A job that has moved keeps its own paths.
        start, count = len(self.items), len(self.arrays)
        try:
            adapter = adapter_of(value)
            if adapter is None:
                self._array(value, key, "", trace.is_constant)
                if self._checkpoint and type(value) in (np.recarray, np.matrix):
                    self._add_note(start, "subclass", type(value).__name__)
            else:
                self._object(adapter, trace, key, noting)
        except InputTypeError as error:
            self._take_back(start, count)
            if is_left_out(trace, self._is_in_attribute, error):
                return False
            reason = reason_for(value, error)
            if self._is_in_attribute:
                reason += f". {_FROM_THE_SCRIPT}"
            raise InputTypeError(
                f"Cannot store the leaf {leaf_name(trace)!r}: {reason}."
            ) from error
        return True

    def _array(self, value: Any, key: Any, about: str, shared: bool) -> None:
        kind, array = _leaves.encode(value.sample if type(value) is Boxes else value)
        check_dtype(array.dtype)
        self.items.append((key, kind, array.ndim, array.dtype, about, shared, False))
        if type(value) is Boxes:
            self.boxes[len(self.arrays)] = value
        self.arrays.append(array)

    def _object(self, adapter: Any, trace: Trace, key: Any, noting: bool) -> None:
        exact = self._checkpoint and hasattr(adapter, "encode_all")
        encode = adapter.encode_all if exact else adapter.encode
        encode = adapter.encode_part if self._ranks and is_part(trace.value) else encode
        content, about = encode(trace.value)
        is_framework, start = framework_of(adapter) is not None, len(self.items)
        if is_framework and type(content) is np.ndarray and not about:  # as a model's many weights
            text = _class_note(class_name(type(trace.value))) if noting else ""
            self._array(content, key, text, trace.is_constant)
            return
        if isinstance(content, dict | list | tuple):
            # At the root, a description would put "unnamed." before the names of the parts.
            is_noted = noting and trace.parent is not None
        else:
            is_noted = noting or not is_framework
        note = {"class": class_name(type(trace.value))} if is_noted else {}
        path, name = self._renaming
        name += leaf_name(trace).removeprefix(path)
        prefix = f"{name}." if about or path or trace.parent is not None else ""
        whole = Trace(Encoded(content, {**about, **note}), is_constant=trace.is_constant)
        self._part(whole, key, prefix)
        if not (is_framework or getattr(adapter, "DIVISIBLE", False)):
            self.wholes.append(range(start, len(self.items)))

    def _part(self, trace: Trace, key: Any, prefix: str) -> None:
        """Add what an adapter has given. `prefix` starts the names of the object's parts."""
        value, about, shared = trace.value, "", trace.is_constant
        if type(value) is not np.ndarray:
            part = encode_inner(value if type(value) is Encoded else Encoded(value))
            value, about = part.content, _description(part.about, prefix)
        if not isinstance(value, dict | list | tuple):
            try:
                self._array(value, key, about, shared)
            except InputTypeError as error:
                if trace.parent is None and not isinstance(error, _leaves.Unknown):
                    raise
                raise InputTypeError(refusal_of_part(trace.path(), value, error)) from None
            return
        check_descent(trace)
        if len(self.items) + len(value) > MAX_NODES:
            raise too_many_nodes()
        kind = next(kind for cls, kind in _CONTAINER_KINDS.items() if isinstance(value, cls))
        self.items.append((key, kind, len(value), None, about, shared, False))
        for inner, child in value.items() if isinstance(value, dict) else enumerate(value):
            stored = _item_key(inner, trace) if kind is Kind.DICT else None
            self._part(Trace(child, inner, trace, shared), stored, prefix)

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
            self._renaming = leaf_name(trace), str(name)
            self.node(trace, str(name))
            count += len(self.items) > before
        self.items[0] = (None, Kind.DICT, count, None, "", False, False)


def _item_key(key: Any, parent: Trace) -> Any:
    try:
        return _layout.item_key(plain_key(key))
    except TypeError as error:
        path = Trace(None, key, parent).path()
        raise InputTypeError(f"Cannot store the key of {path!r}: {error}.") from error


def _classes(value: Any, with_variant: bool = True) -> dict[str, str]:
    variant = variant_of(value) if with_variant else ""
    return {"class": class_name(type(value))} | ({"variant": variant} if variant else {})


def _notes(
    kind: struct.Kind, value: Any, children: Mapping[Any, Any], checkpoint: bool
) -> dict[str, str]:
    """The classes of a container and of its keys, where reading it plainly would lose them."""
    note = {} if type(value) is kind.plain else _classes(value, checkpoint)
    for key in children if kind.plain is dict else ():
        if type(key) is not str and plain_key(key) != key:
            note["class of keys"] = class_name(type(key))
    return note


@functools.lru_cache(maxsize=256)
def _class_note(name: str) -> str:
    return json.dumps({"class": name})


def _description(about: Mapping[str, Any], prefix: str) -> str:
    if mesh := about.get("mesh"):  # An adapter knows its parts' names, but not the object's.
        names = {part: prefix + mesh[part] for part in ("points", "cells")}
        about = {**about, "mesh": {**mesh, **names}}
    try:
        return json.dumps(about) if about else ""
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"its description is not JSON data ({error})") from error


def _module_versions(state_dict: Any) -> str | None:
    """What torch notes on a state dict, so that a newer module can convert an older one's."""
    is_ordered = isinstance(state_dict, collections.OrderedDict)
    versions = vars(state_dict).get("_metadata") if is_ordered else None
    try:
        return None if versions is None else json.dumps(versions)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"Cannot store the _metadata of a state dict: {error}.") from error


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
