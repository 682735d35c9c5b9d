"""Giving stored nodes the types of a template: what is stored decides the items."""

import collections
import contextlib
import enum
import functools
import json
import os
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

import numpy as np

from simlog import struct
from simlog._model import Kind, Node, is_function
from simlog.arrays import Shard, adapter_of, array_named, class_name, container_kind, framework_of
from simlog.errors import UNPARSABLE, IncompatibleStructs, InputTypeError, listed, warn
from simlog.scene._restore._classes import class_named, example_of
from simlog.scene._restore._loading import Loading, is_optimizer, is_random_stream
from simlog.scene._restore._nodes import (
    Values,
    assembled,
    description,
    encoded,
    is_plain,
    noted,
    plain,
)
from simlog.struct import ALL_ITEMS, PLAIN_OBJECT, STATEFUL, Trace, Walk, plain_key, rebuild, where

_ARRAYS = (Kind.ARRAY, Kind.NUMPY_SCALAR)
_WALK = Walk(item_condition=ALL_ITEMS)


class Taking:
    """Makes one result. No object is changed before `finish`, so an error leaves all as it was.

    When `resuming`, the template's models, random streams and plain objects are loaded in place,
    since other objects hold them. A template is *lent* where it is a sibling's, and stands for an
    item that the state lacks.

    Attributes:
        from_template: The nodes for which the template's own value is the result.
        is_vetted: Whether the template's keys are known to be meant, so that any further stored
            ones are the run's own doing.
        accepts_losses: Whether to resume although a type or a function cannot be brought back.
    """

    def __init__(self, place: str, values: Values, *, resuming: bool) -> None:
        self.from_template: Set[Node] = frozenset()
        self.is_vetted = False
        self.accepts_losses = not resuming
        self._place = place
        self._values = values
        self._resuming = resuming
        self._is_in_state_dict = False  # It is made anew, whatever becomes of its object.
        self._loading = Loading(place)
        self._shared: dict[str, dict[type, Any]] = {}  # by identity, then by the type asked for
        self._classless: list[str] = []
        self._losses: list[str] = []

    def whole(self, root: Node, template: Any) -> Any:
        """All that is stored. A template's own objects go first, so all that held them get them."""
        if any(noted(node, "identity") for node in root.walk()):
            for node, trace in _loaded_in_place(root, Trace(template)):
                self.take(node, trace)
        return self.take(root, Trace(template))

    def take(self, node: Node, trace: Trace, lent: bool = False) -> Any:
        """All of `node`, in the types of the template at `trace`."""
        if node in self.from_template:
            return trace.value
        return self._once(node, trace.value, lambda: self._typed(node, trace, lent))

    def _may_change(self, value: Any, lent: bool) -> bool:
        """Whether to load this object of the template in place. Only its first node may."""
        return self._resuming and not lent and self._loading.claim(value)

    def _once(self, node: Node, template: Any, make: Callable[[], Any]) -> Any:
        """An object that the state held in several places is one object again."""
        if (identity := noted(node, "identity")) is None:
            return make()
        made = self._shared.setdefault(identity, {})
        if made and template is None:
            return next(iter(made.values()))
        if type(template) not in made:
            value = make()
            made[type(template)] = made.setdefault(type(value), value)
        return made[type(template)]

    def _typed(self, node: Node, trace: Trace, lent: bool) -> Any:
        value = trace.value
        if lent and node.index < 0 and not _may_stand_for(value, node):
            return self._untyped(node)
        kind = container_kind(value, checkpoint=True)
        if kind is STATEFUL and not self._is_in_place() and not _is_state_dict(node, value):
            kind = container_kind(value)
        if kind is None and node.index < 0 and adapter_of(value) is None:
            kind = struct.last_resort_kind(value)
        if kind is None and is_random_stream(value) and not lent:
            return self._random_stream(node, trace)
        if kind is None or node.kind is Kind.NONE:
            return self._unit(node, trace, lent)
        if node.index >= 0 or description(node.about):
            if kind.is_open:
                return self._untyped(node)
            raise self._mismatch(trace, "a single value")
        if kind is STATEFUL:
            return self._stateful(node, trace, lent)
        if kind is PLAIN_OBJECT and self._may_change(value, lent):
            self._loading.set_attributes(value, self._attributes(node.children, trace, lent, node))
            return self._loading.built(value, value)
        children, attributes = self._children(kind, node, trace, lent)
        return _with_versions(self.rebuilt(kind, trace, children, attributes, lent, node), node)

    def _is_in_place(self) -> bool:
        return self._resuming and not self._is_in_state_dict

    def rebuilt(
        self,
        kind: struct.Kind,
        trace: Trace,
        children: dict[Any, Any],
        attributes: Sequence[Node],
        lent: bool = False,
        node: Node | None = None,
    ) -> Any:
        """A copy of the container at `trace`, with these children and these other attributes."""
        values = self._attributes(attributes, trace, lent, node)

        def join(template: Any, children: dict[Any, Any]) -> Any:
            new = kind.join(template, children)
            if values:
                struct.set_attributes(new, values)
            return new

        new = rebuild(kind._replace(join=join), trace, children, validate=True)
        if self._resuming and node is not None and node.partial:
            others = struct.attributes(trace.value) if kind.keeps_attributes else {}
            self._loading.hold(new, others | children, {child.key for child in node.children})
        return self._loading.built(trace.value, new)

    def _attributes(
        self, nodes: Sequence[Node], owner: Trace, lent: bool, parent: Node | None
    ) -> dict[str, Any]:
        own = _attributes_of(owner.value) if nodes else {}
        values = {}
        for node in nodes:
            before: Any = own.get(node.key)
            value = self.take(node, Trace(before, node.key, owner, owner.is_constant), lent)
            # What was left out beside it, such as the plan of an FFT, may work on this very array.
            is_held = parent is not None and parent.partial and _can_fill(before, value, node)
            if is_held and self._may_change(before, lent):
                value = self._loading.fill(before, value)
            values[node.key] = value
        return values

    def _random_stream(self, node: Node, trace: Trace) -> Any:
        stored = self.leaf(node, trace)
        if type(stored) is type(trace.value) and self._may_change(trace.value, lent=False):
            return self._loading.continue_stream(trace, stored)
        return stored

    def leaf(self, node: Node, trace: Trace, lent: bool = False) -> Any:
        """`node` through the adapter of the template, or else plain."""
        adapter = _adapter(trace.value, node)
        if adapter is None:
            return plain(node, self._values)
        value = self._decoded(adapter, node, trace.value)
        is_trained: Callable[[Any], bool] = getattr(adapter, "is_trained", lambda value: False)
        if lent or not (is_trained(trace.value) and is_trained(value)):
            return value
        return self._loading.trained(trace.value, value, in_place=self._is_in_place())

    def _decoded(self, adapter: Any, node: Node, template: Any) -> Any:
        try:
            if node.partial and struct.kind_of(template) is None:
                raise ValueError("some of its parts are missing")
            return adapter.decode(template, encoded(node, self._values))
        except UNPARSABLE as error:
            reason = f"it has no {error}" if type(error) is KeyError else str(error).rstrip(".")
            cls, name = type(template), noted(node)
            other = f" It was stored as a {name}." if name not in (None, class_name(cls)) else ""
            raise InputTypeError(
                f"Cannot read the leaf {node.name!r} of {self._place} as a {cls.__name__}: "
                f"{reason}.{other}"
            ) from error

    def _unit(self, node: Node, trace: Trace, lent: bool) -> Any:
        value, name = trace.value, noted(node)
        if _adapter(value, node) and (not lent or name is None or _may_stand_for(value, node)):
            return self.leaf(node, trace, lent)
        if name and type(value).__module__ == "numpy" and array_named(name) is not None:
            return plain(node, self._values)
        return self._untyped(node)

    def _untyped(self, node: Node) -> Any:
        """A node for which the template has no type. A framework's array needs none."""
        return self._once(node, None, lambda: self._anew(node))

    def _anew(self, node: Node) -> Any:
        name = noted(node)
        if name and node.index >= 0 and (example := array_named(name)) is not None:
            return self._decoded(adapter_of(example), node, example)
        if name and self._resuming and (example := example_of(node, name)) is not None:
            with contextlib.suppress(IncompatibleStructs, InputTypeError):
                return self._typed(node, Trace(example, node.key, Trace(None)), lent=True)
        if name and name != class_name(Shard):  # The whole array is all that its shards were.
            self._classless.append(f"{node.name} ({name})")
        if node.index >= 0:
            return plain(node, self._values)
        children = [self._untyped(child) for child in node.children]
        if node.kind is Kind.DICT:
            keys = [self._key(child.key, node, {}) for child in node.children]
            return dict(zip(keys, children, strict=True))
        return assembled(node, children)

    def _children(
        self, kind: struct.Kind, node: Node, trace: Trace, lent: bool
    ) -> tuple[dict[Any, Any], list[Node]]:
        """The container's new children, and the nodes of its other attributes."""
        own = {plain_key(child.key): child for child in _WALK.children(kind, trace)}
        stored = {child.key: child for child in node.children}
        # A field may have become another attribute, or the other way round.
        others = struct.attributes(trace.value) if kind.has_fields else {}
        attributes = [
            stored.pop(child.key)
            for child in node.children
            if kind.keeps_attributes
            and child.key not in own
            and (child.key in others or noted(child, "attribute"))
        ]
        if (kind.plain is dict) != (node.kind is Kind.DICT) and not node.partial:
            raise self._mismatch(trace, f"a {node.kind.name.lower()}")
        # What could not be stored comes from the template.
        absent = {key: one for key, one in own.items() if key not in stored}
        kept = {key for key, one in absent.items() if node.partial and _is_left_out(one)}
        is_explained = kept or kind.keeps_attributes or any(one.partial for one in node.children)
        if node.partial and not is_explained:
            self._losses.append(
                f"The {type(trace.value).__name__} at {where(trace)} held a function or a constant "
                f"that {self._place} could not store, and the state has none to take its place."
            )
        if node.partial and not kept:
            kept = {key for key, one in absent.items() if one.value is None}
        is_top = self._is_in_place() and trace.parent is None and kind.plain is not list
        is_open = kind.is_open and not is_top
        if self.is_vetted:
            is_open = kind.is_open or _takes_new_attributes(kind, trace.value, stored.keys() - own)
        if not is_open:
            self._require_same(
                trace, absent.keys() - kept, [stored[k] for k in stored if k not in own]
            )
        keys = [*stored, *(key for key in own if key in kept)]
        if not (is_open or kind.is_open):
            keys = list(own)
        if kind.plain is not dict:
            if set(keys) != set(range(len(keys))):
                raise self._mismatch(trace, "a list with a function in another place")
            keys = list(range(len(keys)))
        siblings = _Siblings(own, stored) if stored.keys() - own.keys() else None
        children = {}
        for key in keys:
            if key in own:
                child = own[key]
                children[child.key] = (
                    child.value if key in kept else self.take(stored[key], child, lent)
                )
            elif siblings is not None:
                children[self._key(key, node, own)] = self._extra(stored[key], siblings, trace)
        return children, attributes

    def _extra(self, node: Node, siblings: "_Siblings", parent: Trace) -> Any:
        sibling = siblings.like(node)
        if sibling is None:
            return self._untyped(node)
        return self.take(node, Trace(sibling.value, node.key, parent, sibling.is_constant), True)

    def _key(self, key: Any, parent: Node, own: dict[Any, Trace]) -> Any:
        """An extra item's key, as a member of the enum that its siblings' keys are from."""
        name, first = noted(parent, "class of keys"), next(iter(own.values()), None)
        cls = type(first.key) if first is not None else None
        if name and self._resuming and not isinstance(cls, enum.EnumType):
            cls = class_named(name)
        if isinstance(cls, enum.EnumType):
            members: dict[Any, Any] = {plain_key(member): member for member in cls}
            if key in members:
                return members[key]
        if name:
            self._classless.append(f"the key {key!r} of {parent.name} ({name})")
        return key

    def _require_same(self, trace: Trace, lacking: set[Any], extra: list[Node]) -> None:
        problems = []
        if extra:
            problems.append(f"lacks {listed([node.name for node in extra])}")
        if lacking:
            names = sorted(Trace(None, key, trace).path() for key in lacking)
            problems.append(f"has {listed(names)}, which is not stored")
        if problems:
            raise IncompatibleStructs(
                f"The state does not fit {self._place}: its {type(trace.value).__name__} at "
                f"{where(trace)} {' and '.join(problems)}. Give a state with the stored fields, or "
                "read the parts that fit with a template."
            )

    def _mismatch(self, trace: Trace, stored: str) -> IncompatibleStructs:
        return IncompatibleStructs(
            f"The state does not fit {self._place}: at {where(trace)} it has a "
            f"{type(trace.value).__name__}, where {stored} is stored."
        )

    # Objects with a state_dict.

    def _stateful(self, node: Node, trace: Trace, lent: bool) -> Any:
        self._require_same_optimizer(node, trace)
        own = STATEFUL.split(trace.value)
        kind = struct.kind_of(own)
        assert kind is not None
        inner = Trace(own, trace.key, trace.parent, trace.is_constant)
        is_in_place = self._is_in_place() and not lent
        was_inside, self._is_in_state_dict = self._is_in_state_dict, True
        try:
            children, _ = self._children(kind, node, inner, lent)
        finally:
            self._is_in_state_dict = was_inside
        state = _with_versions(rebuild(kind, inner, children, validate=False), node)
        self._require_exact(node, own, state)
        return self._loading.load(trace, state, in_place=is_in_place, is_lent=lent)

    def _require_same_optimizer(self, node: Node, trace: Trace) -> None:
        """torch's optimizers and schedulers load any other's state. A module checks its keys."""
        name = noted(node)
        if name and is_optimizer(trace.value) and not _may_stand_for(trace.value, node):
            raise IncompatibleStructs(
                f"{where(trace)} is a {name} in {self._place}, and a "
                f"{type(trace.value).__name__} would take over its settings. Give one of the "
                "stored class, and make the new one afterwards."
            )

    def _require_exact(self, node: Node, own: Any, state: Any) -> None:
        """A torch module copies what it loads into its own tensors."""
        for key, value in state.items():
            pair = own.get(key), value
            are_tensors = all(hasattr(one, "element_size") for one in pair)
            is_cast = are_tensors and pair[0].dtype != value.dtype
            if is_cast and pair[0].dtype.itemsize <= value.dtype.itemsize:
                raise IncompatibleStructs(
                    f"{key!r} of {node.name!r} is {value.dtype} in {self._place}, and would be "
                    f"rounded to {own[key].dtype}. Give a model of the stored dtype, and convert "
                    "it afterwards."
                )

    def finish(self) -> None:
        """Make the changes to the template's own objects: all of them, or none."""
        if self._classless:
            self._losses.append(
                f"The state has no type for {listed(self._classless)} of {self._place}, and only "
                "plain values can stand in. Give its list or dict an item of that class."
            )
        if self._losses and not self.accepts_losses:
            raise IncompatibleStructs(
                f"{' '.join(self._losses)} To go on all the same, pass edits='ignore'."
            )
        for loss in self._losses:
            warn(loss)
        self._loading.finish()


class _Siblings:
    """Finds the item of a template that is like one that the template lacks."""

    def __init__(self, own: dict[Any, Trace], stored: dict[Any, Node]) -> None:
        self._by_class = {class_name(type(one.value)): one for one in own.values()}
        # Those whose own stored item was of the same class, which may have been renamed since.
        pairs = [(one, stored[key]) for key, one in own.items() if key in stored]
        self._by_stored = {
            (noted(node), node.kind): one for one, node in pairs if one.value is not None
        }

    def like(self, node: Node) -> Trace | None:
        name = noted(node)
        same = self._by_class.get(name or f"builtins.{node.kind.name.lower()}")
        paired = self._by_stored.get((name, node.kind))
        return (same or paired) if name else (paired or same)


def _loaded_in_place(node: Node, trace: Trace) -> Iterator[tuple[Node, Trace]]:
    """The template's models, streams and plain objects that the state held in several places."""
    value = trace.value
    kind = container_kind(value, checkpoint=True)
    if kind is None or kind is STATEFUL:
        is_own = kind or is_random_stream(value) or struct.last_resort_kind(value) is PLAIN_OBJECT
        if is_own and noted(node, "identity"):
            yield node, trace
        return
    own = {plain_key(child.key): child for child in _WALK.children(kind, trace)}
    for child in node.children:
        if child.key in own:
            yield from _loaded_in_place(child, own[child.key])


def _takes_new_attributes(kind: struct.Kind, value: Any, names: Set[Any]) -> bool:
    """Whether a copy may have other attributes than `value`, as a namespace may."""
    has_room = hasattr(value, "__dict__") and not hasattr(value, "__pydantic_extra__")
    is_by_attribute = kind.has_fields or kind.split is struct.attributes
    return is_by_attribute and (has_room or all(hasattr(type(value), str(one)) for one in names))


def _attributes_of(value: Any) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        return struct.other_attributes(PLAIN_OBJECT, value, {})
    return struct.attributes(value)


def _can_fill(array: Any, value: Any, node: Node) -> bool:
    """Whether `value` can be copied into `array`, and no other leaf shares its memory."""
    if type(array) is not np.ndarray or type(value) is not np.ndarray or not array.flags.writeable:
        return False
    is_alike = (array.shape, array.dtype) == (value.shape, value.dtype)
    return is_alike and not (noted(node, "identity") or noted(node, "view"))


def _is_state_dict(node: Node, value: Any) -> bool:
    is_dataclass = container_kind(value) is not STATEFUL
    return not is_dataclass or {one.key for one in node.children} == set(value.state_dict())


def _with_versions(state_dict: Any, node: Node) -> Any:
    """torch converts the state of an older module by the versions that it was saved with."""
    if isinstance(state_dict, collections.OrderedDict):
        for versions in filter(None, (noted(child, "versions") for child in node.children)):
            vars(state_dict)["_metadata"] = json.loads(versions)
    return state_dict


def _adapter(template: Any, node: Node) -> Any:
    """The template's adapter, if it is to decode this node."""
    adapter = adapter_of(template)
    if adapter is None or node.kind is Kind.NONE:
        return None
    if framework_of(adapter):
        fits = node.kind in _ARRAYS or (node.index < 0 and bool(description(node.about)))
    else:
        fits = node.index < 0 or noted(node) is not None
    return adapter if fits else None


def _may_stand_for(template: Any, node: Node) -> bool:
    """Whether a lent template is of the stored class, in whichever module that is now."""
    name = noted(node)
    if name is None:
        is_alike = node.partial or (type(template) is dict) == (node.kind is Kind.DICT)
        return type(template) in (dict, list, tuple) and is_alike
    return name.partition(".")[2] == type(template).__name__


def _is_left_out(trace: Trace) -> bool:
    """Whether it may be code, a tool, or a constant that cannot be stored."""
    value = trace.value
    if is_function(value) or isinstance(value, os.PathLike) or struct.reaches_back(trace):
        return True
    is_known = container_kind(value, checkpoint=True) or adapter_of(value)
    return not is_plain(value) and (trace.is_constant or not is_known)
