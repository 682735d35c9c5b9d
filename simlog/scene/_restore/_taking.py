"""Giving stored nodes the types of a template: what is stored decides the items."""

import contextlib
import enum
import functools
import types
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

import numpy as np

from simlog import struct
from simlog._model import Kind, Node
from simlog.arrays import (
    Shard,
    adapter_of,
    array_named,
    class_name,
    container_kind,
    framework_of,
    is_module,
    training_adapter,
)
from simlog.errors import UNPARSABLE, IncompatibleStructs, InputTypeError, listed, warn
from simlog.scene._restore._classes import (
    class_named,
    example_of,
    is_in_program,
    objects_in,
    type_of,
)
from simlog.scene._restore._loading import Completing, Loading, is_optimizer, is_random_stream
from simlog.scene._restore._matching import Match, Siblings, may_stand_for, mismatch, own_items
from simlog.scene._restore._nodes import (
    Values,
    assembled,
    description,
    encoded,
    noted,
    parameter_numbers,
    plain,
    stored_type,
)
from simlog.scene._restore._refilling import can_refill, is_alike
from simlog.scene._restore._state_dicts import (
    has_shapes,
    is_state_dict,
    require_exact,
    require_same_optimizer,
    with_versions,
)
from simlog.struct import FUNCTION, PLAIN_OBJECT, STATEFUL, Trace, plain_key, rebuild, where

_ARRAYS = (Kind.ARRAY, Kind.NUMPY_SCALAR)
_NOTHING = object()
_FUNCTION_CLASSES = {None, *map(class_name, (types.FunctionType, *struct.METHODS))}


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
        kept: By name, the template's objects that the run has kept, and whether it changed each.
        completing: Gives torch models what their state dicts lack.
    """

    def __init__(self, place: str, values: Values, *, resuming: bool) -> None:
        self.from_template: Set[Node] = frozenset()
        self.is_vetted = False
        self.accepts_losses = not resuming
        self.kept: dict[str, tuple[Any, bool]] = {}
        self.completing: Completing | None = None
        self._place = place
        self._values = values
        self._resuming = resuming
        self._is_in_state_dict = False  # It is made anew, whatever becomes of its object.
        self._loading = Loading(place)
        self._shared: dict[str, dict[type, Any]] = {}  # by identity, then by the type asked for
        self._lent_to_functions: set[int] = set()  # by id, the template's objects
        self._template: Any = None
        self._classless: list[str] = []
        self._losses: list[str] = []

    def whole(self, root: Node, template: Any) -> Any:
        """All that is stored. A template's own objects go first, so all that held them get them."""
        self._template = template
        if any(noted(node, "identity") or noted(node, "parameters") for node in root.walk()):
            own = list(_loaded_in_place(root, Trace(template)))
            for node, trace in own:  # An optimizer tells which of two models is the script's.
                if is_optimizer(trace.value) and training_adapter(trace.value):
                    self._loading.bind(trace, trace.value, parameter_numbers(node) or {})
            for node, trace in own:
                if noted(node, "identity"):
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
        if node.kind is Kind.ARRAY and not lent and _is_bare_array(value.__class__):  # as most are
            return self._refilled(node, value, self.leaf(node, trace), lent)
        if self._resuming and self._is_replaced(node, trace):
            return self._anew(node, value)
        if noted(node, "code"):
            return value
        if lent and node.index < 0 and not may_stand_for(value, node):
            return self._untyped(node)
        kind = container_kind(value, checkpoint=True)
        if kind is STATEFUL and not self._is_in_place() and not is_state_dict(node, value):
            kind = container_kind(value)
        if kind is None and node.index < 0 and adapter_of(value) is None:
            kind = struct.last_resort_kind(value)
        if kind is None and is_random_stream(value) and not lent:
            return self._random_stream(node, trace)
        if kind is None or node.kind is Kind.NONE:
            return self._refilled(node, value, self._unit(node, trace, lent), lent)
        if node.index >= 0 or description(node.about):
            if kind.is_open or kind is FUNCTION:
                return self._untyped(node)
            raise mismatch(self._place, trace, "a single value")
        if kind is STATEFUL:
            return self._stateful(node, trace, lent)
        if kind is FUNCTION or isinstance(value, functools.partial):
            self._lent_to_functions.update(map(id, struct.lent_to(value)))
        if kind is FUNCTION:
            return self._function(node, trace, lent)
        if kind is PLAIN_OBJECT and self._may_change(value, lent):
            self._loading.set_attributes(value, self._attributes(node.children, trace, lent, node))
            return self._loading.built(value, value)
        children, attributes = self._children(kind, node, trace, lent)
        return with_versions(self.rebuilt(kind, trace, children, attributes, lent, node), node)

    def _is_replaced(self, node: Node, trace: Trace) -> bool:
        """Whether the run has put an object of another type, or another function, in its place."""
        value, adapter = trace.value, adapter_of(trace.value)
        if framework_of(adapter) or not (adapter or callable(value) or container_kind(value)):
            return noted(node, "code") is not None  # For any other node, `_unit` decides.
        stored = stored_type(node)
        # Earlier releases noted no variants, and nothing of the root.
        if stored in (type_of(value), class_name(type(value))) or is_optimizer(value):
            return False
        if not stored and (trace.parent is None or node.index >= 0):
            return False
        if adapter and not isinstance(value, enum.Enum):  # It may well decode a related class.
            return self._example(node, value) is not None
        if self.is_vetted and not self.accepts_losses:  # The script's edits are in the nodes.
            return True
        # Without a record of the start, what the program lacks counts as renamed.
        if not stored or trace.parent is None:
            return False
        is_known = is_in_program(stored) and not isinstance(value, dict)
        return is_known or self._example(node, value) is not None

    @functools.cached_property
    def _objects(self) -> dict[str, list[Any]]:
        return objects_in(self._template)

    def _example(self, node: Node, replaced: Any) -> Any:
        """An object of the stored type, from the program or from anywhere in the template."""
        if (example := example_of(node)) is not None:
            return example
        name = stored_type(node)
        found = self._objects.get(name, []) if name else []
        if isinstance(replaced, struct.METHODS):
            found = [getattr(replaced.__self__, name.rpartition(".")[2], None), *found]
        if parameter_numbers(node) is not None:  # The same layers may come in other sizes.
            found = [one for one in found if has_shapes(one, node, self._values)]
        return next((one for one in found if type_of(one) == name), None)

    def _function(self, node: Node, trace: Trace, lent: bool) -> Any:
        """The template's, with what it held at the checkpoint."""
        function = trace.value
        if noted(node) not in _FUNCTION_CLASSES:  # The run has put data in its place.
            return self._untyped(node)
        if not self._may_change(function, lent):
            if self._resuming:
                self._losses.append(
                    f"{self._place} holds what the function at {where(trace)} has changed, and the "
                    "state has no function of its own there to take it."
                )
            return function
        held = self._attributes(node.children, trace, lent, None)
        if isinstance(function, struct.METHODS):
            return struct.bound_to(function, held.get("__self__", function.__self__))
        self._loading.set_attributes(function, held)
        return function

    def _refilled(self, node: Node | None, own: Any, new: Any, lent: bool) -> Any:
        """`own` stays if the run has kept it or a function has it, as others may hold it."""
        if node is None:
            return new
        kept, is_changed = self.kept.get(node.name, (_NOTHING, False))
        is_lent = id(own) in self._lent_to_functions and not noted(node, "view")
        if is_lent or (kept is own and is_changed):
            may_fill = can_refill(own, new) and self._may_change(own, lent)
            return self._loading.refill(own, new) if may_fill else new
        return own if kept is own and is_alike(own, new) and self._may_change(own, lent) else new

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
        new = self._refilled(node, trace.value, new, lent)
        if self._resuming and node is not None and node.partial:
            others = struct.attributes(trace.value) if kind.keeps_attributes else {}
            stored = {child.key for child in node.children if not noted(child, "code")}
            self._loading.hold(new, others | children | values, stored)
        return self._loading.built(trace.value, new)

    def _attributes(
        self, nodes: Sequence[Node], owner: Trace, lent: bool, parent: Node | None
    ) -> dict[str, Any]:
        own = struct.holdings(owner.value) if nodes else {}
        values = {}
        for node in nodes:
            before: Any = own.get(node.key)
            value = self.take(node, Trace(before, node.key, owner, owner.is_constant), lent)
            # What was left out beside it, such as the plan of an FFT, may work on this very array.
            is_held = parent is not None and parent.partial and _is_own_array(before, node)
            is_held = is_held and sum(one is before for one in own.values()) == 1
            if is_held and can_refill(before, value) and self._may_change(before, lent):
                value = self._loading.refill(before, value)
            if value is not before or not noted(node, "code"):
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
        if _adapter(value, node) and (not lent or name is None or may_stand_for(value, node)):
            return self.leaf(node, trace, lent)
        if name and type(value).__module__ == "numpy" and array_named(name) is not None:
            return plain(node, self._values)
        return self._untyped(node)

    def _untyped(self, node: Node) -> Any:
        """A node for which the template has no type. A framework's array needs none."""
        return self._once(node, None, lambda: self._anew(node))

    def _anew(self, node: Node, replaced: Any = None) -> Any:
        name = noted(node)
        if name and node.index >= 0 and (example := array_named(name)) is not None:
            return self._decoded(adapter_of(example), node, example)
        if name and self._resuming and (example := self._example(node, replaced)) is not None:
            lent = struct.last_resort_kind(example) is not FUNCTION  # It cannot be copied.
            with contextlib.suppress(IncompatibleStructs, InputTypeError):
                return self._typed(node, Trace(example, node.key, Trace(None)), lent)
        if noted(node, "code") or (name and name in _FUNCTION_CLASSES):
            self._losses.append(
                f"{self._place} has the function {noted(node, 'variant') or name} at "
                f"{node.name!r}, and the program has none under that name. Define it at the top "
                "of a module, or let a number in the state choose between functions."
            )
            return replaced
        if name and name != class_name(Shard):  # The whole array is all that its shards were.
            self._classless.append(f"{node.name} ({name})")
        if node.index >= 0:
            return plain(node, self._values)
        if node.kind is Kind.DICT:
            items = [one for one in node.children if not noted(one, "parameters")]
            return {self._key(one.key, node, {}): self._untyped(one) for one in items}
        return assembled(node, [self._untyped(child) for child in node.children])

    def _children(
        self, kind: struct.Kind, node: Node, trace: Trace, lent: bool
    ) -> tuple[dict[Any, Any], list[Node]]:
        """The container's new children, and the nodes of its other attributes."""
        match = Match(self._place, kind, node, trace)
        if match.has_lost_some:
            self._losses.append(
                f"The {type(trace.value).__name__} at {where(trace)} held a function or a constant "
                f"that {self._place} could not store, and the state has none to take its place."
            )
        is_top = self._is_in_place() and trace.parent is None and kind.plain is not list
        if not (match.takes_other_keys() if self.is_vetted else kind.is_open and not is_top):
            match.require_same_keys()
        own, stored = match.own, match.stored
        siblings = Siblings(own, stored) if stored.keys() - own.keys() else None
        children = {}
        for key in match.result_keys():
            if key not in stored:
                children[own[key].key] = own[key].value
            elif key in own:
                children[own[key].key] = self.take(stored[key], own[key], lent)
            elif siblings is not None:
                children[self._key(key, node, own)] = self._extra(stored[key], siblings, trace)
        return children, match.attributes

    def _extra(self, node: Node, siblings: Siblings, parent: Trace) -> Any:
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

    def _stateful(self, node: Node, trace: Trace, lent: bool) -> Any:
        require_same_optimizer(self._place, node, trace)
        own = STATEFUL.split(trace.value)
        kind = struct.kind_of(own)
        assert kind is not None
        inner = Trace(own, trace.key, trace.parent, trace.is_constant)
        numbers = parameter_numbers(node) if training_adapter(trace.value) else None
        if not (lent or self._is_in_state_dict):  # One object cannot take two stored ones.
            is_taken = numbers and self._loading.is_bound_elsewhere(trace.value, numbers)
            lent = bool(is_taken) or not self._loading.claim(trace.value)
        is_in_place = self._is_in_place() and not lent
        was_inside, self._is_in_state_dict = self._is_in_state_dict, True
        try:
            children, _ = self._children(kind, node, inner, lent)
        finally:
            self._is_in_state_dict = was_inside
        state = with_versions(rebuild(kind, inner, children, validate=False), node)
        require_exact(self._place, node, own, state)
        target = self._loading.load(trace, state, in_place=is_in_place, is_lent=lent)
        if numbers is not None and self._resuming:
            self._loading.bind(trace, target, numbers)
            self._loading.freeze(target, plain(node.children[-1], self._values))
        if self.completing and is_module(target.__class__):
            completion = self.completing(node.name if trace.parent else "", target)
            self._losses += completion.losses
            self._loading.complete(completion)
        return target

    def finish(self) -> None:
        """Make the changes to the template's own objects: all of them, or none."""
        if self._classless:
            self._losses.append(
                f"The state has no type for {listed(self._classless)} of {self._place}, and only "
                "plain values can stand in. Start the state with an object of that class, there or "
                "in any other place, such as a copy of the model instead of None."
            )
        if self._losses and not self.accepts_losses:
            raise IncompatibleStructs(
                f"{' '.join(self._losses)} To go on all the same, pass edits='ignore'."
            )
        for loss in self._losses:
            warn(loss)
        self._loading.finish()


def _loaded_in_place(node: Node, trace: Trace) -> Iterator[tuple[Node, Trace]]:
    """The template's models, streams and plain objects, each with its node."""
    value = trace.value
    kind = container_kind(value, checkpoint=True)
    if kind is None or kind is STATEFUL:
        is_own = kind or is_random_stream(value) or struct.last_resort_kind(value) is PLAIN_OBJECT
        if is_own:
            yield node, trace
        return
    own = own_items(kind, trace)
    for child in node.children:
        if child.key in own:
            yield from _loaded_in_place(child, own[child.key])


@functools.lru_cache(maxsize=256)
def _is_bare_array(cls: Any) -> bool:
    return type(array_named(class_name(cls))) is cls


def _is_own_array(value: Any, node: Node) -> bool:
    """Whether it is an array, and no other leaf shares its memory."""
    return type(value) is np.ndarray and not (noted(node, "identity") or noted(node, "view"))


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
