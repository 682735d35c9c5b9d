"""Giving stored nodes the types of a template: what is stored decides the items."""

import contextlib
import copy
import enum
from collections.abc import Callable, Iterator
from typing import Any

from simlog import struct
from simlog._model import Kind, Node, is_function
from simlog.arrays import adapter_of, array_named, class_name, container_kind, framework_of
from simlog.errors import UNPARSABLE, IncompatibleStructs, InputTypeError, listed, warn
from simlog.scene._restore._nodes import (
    Values,
    assembled,
    description,
    encoded,
    is_plain,
    noted,
    plain,
)
from simlog.struct import ALL_ITEMS, STATEFUL, Trace, Walk, plain_key, rebuild, where

_ARRAYS = (Kind.ARRAY, Kind.NUMPY_SCALAR)
_WALK = Walk(item_condition=ALL_ITEMS)


class Taking:
    """Makes one result. No object is loaded before `finish`, so an error leaves all as it was.

    A template is *lent* where it is a sibling's, and stands for an item that the state lacks.
    """

    def __init__(self, place: str, values: Values, *, in_place: bool) -> None:
        self._place = place
        self._values = values
        self._in_place = in_place
        self._loads: list[tuple[Trace, Any, Any]] = []  # the place, the object and its state_dict
        self._trained: dict[int, tuple[Any, Any]] = {}  # by its template's id: a tensor, its values
        # One memo for all copies, so that the copy of an optimizer trains the copy of its model.
        self._copies: dict[int, Any] = {}
        self._shared: dict[str, dict[type, Any]] = {}  # by identity, then by the type asked for
        self._classless: list[str] = []

    def take(self, node: Node, trace: Trace, lent: bool = False) -> Any:
        """All of `node`, in the types of the template at `trace`."""
        return self._once(node, trace.value, lambda: self._typed(node, trace, lent))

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
        if kind is STATEFUL and not self._in_place and not self._is_state_dict(node, value):
            kind = container_kind(value)
        if kind is None or node.kind is Kind.NONE:
            return self._unit(node, trace, lent)
        if node.index >= 0 or description(node.about):
            if kind.is_open:
                return self._untyped(node)
            raise self._mismatch(trace, "a single value")
        if kind is STATEFUL:
            return self._stateful(node, trace, lent)
        return rebuild(kind, trace, self._children(kind, node, trace, lent), validate=True)

    def leaf(self, node: Node, trace: Trace, lent: bool = False) -> Any:
        """`node` through the adapter of the template, or else plain."""
        adapter = _adapter(trace.value, node)
        if adapter is None:
            return plain(node, self._values)
        value = self._decoded(adapter, node, trace.value)
        is_trained: Callable[[Any], bool] = getattr(adapter, "is_trained", lambda value: False)
        key = id(trace.value)
        if lent or key in self._trained or not (is_trained(trace.value) and is_trained(value)):
            return value
        tensor = trace.value if self._in_place else self._copies.setdefault(key, value)
        self._trained[key] = tensor, value
        return tensor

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
        if name or noted(node, "class of keys"):
            self._classless.append(f"{node.name} ({name or noted(node, 'class of keys')})")
        if node.index >= 0:
            return plain(node, self._values)
        return assembled(node, [self._untyped(child) for child in node.children])

    def _children(self, kind: struct.Kind, node: Node, trace: Trace, lent: bool) -> dict[Any, Any]:
        own = {plain_key(child.key): child for child in _WALK.children(kind, trace)}
        stored = {child.key: child for child in node.children}
        if (kind.plain is dict) != (node.kind is Kind.DICT) and not node.partial:
            raise self._mismatch(trace, f"a {node.kind.name.lower()}")
        # What could not be stored comes from the template.
        absent = {key: one for key, one in own.items() if key not in stored}
        kept = {key for key, one in absent.items() if node.partial and _is_left_out(one)}
        if node.partial and not kept and not any(child.partial for child in node.children):
            kept = {key for key, one in absent.items() if one.value is None}
            self._warn_of_left_out(trace)
        for back in (own[key] for key in kept if self._in_place and struct.reaches_back(own[key])):
            warn(
                f"The constant {back.name!r} of a {type(trace.value).__name__} refers to a "
                f"{type(back.value).__name__} that contains it. It still refers to that of the "
                "state that resume was given, so set it anew."
            )
        is_top = self._in_place and trace.parent is None and kind.plain is not list
        if is_top or not kind.is_open:
            self._require_same(
                trace, absent.keys() - kept, [stored[k] for k in stored if k not in own]
            )
        if not lent:
            struct.warn_of_other_attributes(kind, trace, {c.key: c.value for c in own.values()})
        keys = [*stored, *(key for key in own if key in kept)] if kind.is_open else list(own)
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
        return children

    def _extra(self, node: Node, siblings: "_Siblings", parent: Trace) -> Any:
        sibling = siblings.like(node)
        if sibling is None:
            return self._untyped(node)
        return self.take(node, Trace(sibling.value, node.key, parent, sibling.is_constant), True)

    def _key(self, key: Any, parent: Node, own: dict[Any, Trace]) -> Any:
        """An extra item's key, as a member of the enum that its siblings' keys are from."""
        first = next(iter(own.values()), None)
        if first is not None and isinstance(first.key, enum.Enum):
            members = {plain_key(member): member for member in type(first.key)}
            if key in members:
                return members[key]
        if name := noted(parent, "class of keys"):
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

    def _warn_of_left_out(self, trace: Trace) -> None:
        warn(
            f"The {type(trace.value).__name__} at {where(trace)} held a function or a constant "
            f"that {self._place} could not store, and the state has none there to take its place."
        )

    # Objects with a state_dict.

    def _is_state_dict(self, node: Node, value: Any) -> bool:
        is_dataclass = container_kind(value) is not STATEFUL
        return not is_dataclass or {one.key for one in node.children} == set(value.state_dict())

    def _stateful(self, node: Node, trace: Trace, lent: bool) -> Any:
        own = STATEFUL.split(trace.value)
        kind = struct.kind_of(own)
        assert kind is not None
        inner = Trace(own, trace.key, trace.parent, trace.is_constant)
        with self._as_copies():
            state = rebuild(kind, inner, self._children(kind, node, inner, lent), validate=False)
        self._warn_of_casts(node, own, state)
        self._warn_of_other_class(node, trace)
        target = trace.value
        if lent or not self._in_place:
            try:
                target = _copied(target, {} if lent else self._copies)
            except Exception as error:
                raise InputTypeError(
                    f"Cannot read {where(trace)} of {self._place}: the template's "
                    f"{type(target).__name__} must not change, and cannot be copied ({error}). "
                    "Read its state_dict() and load that, or use checkpoint and resume."
                ) from error
        self._loads.append((trace, target, state))
        return target

    @contextlib.contextmanager
    def _as_copies(self) -> Iterator[None]:
        """A state_dict is made anew, whatever becomes of its object."""
        before, self._in_place = self._in_place, False
        try:
            yield
        finally:
            self._in_place = before

    def _warn_of_other_class(self, node: Node, trace: Trace) -> None:
        """torch's optimizers and schedulers load any other's state. A module checks its keys."""
        name, cls = noted(node), type(trace.value)
        if name and _optimizes(trace.value) and not _may_stand_for(trace.value, node):
            warn(
                f"{where(trace)} is a {name} in {self._place}, and is loaded into a "
                f"{cls.__name__}, which takes over its settings. To change it, resume with the "
                "stored class, and make the new one afterwards."
            )

    def _warn_of_casts(self, node: Node, own: Any, state: Any) -> None:
        """A torch module copies what it loads into its own tensors."""
        for key, value in state.items():
            pair = own.get(key), value
            are_tensors = all(hasattr(one, "element_size") for one in pair)
            is_cast = are_tensors and pair[0].dtype != value.dtype
            if is_cast and pair[0].dtype.itemsize <= value.dtype.itemsize:
                warn(
                    f"{key!r} of {node.name!r} is {value.dtype} in {self._place}, and may be "
                    f"rounded to the template's {own[key].dtype}."
                )
                return

    def finish(self) -> None:
        """Load the objects that have a state_dict: all of them, or none."""
        if self._classless:
            warn(
                f"The state has no type for {listed(self._classless)} of {self._place}, so plain "
                "values stand in. Give its list or dict an item of that class, or convert them."
            )
        if self._loads:
            self._load_all()
        for tensor, value in self._trained.values():
            if tensor is not value:
                tensor.data = value.data

    def _load_all(self) -> None:
        with contextlib.ExitStack() as undo:
            for trace, target, state in self._loads:
                if target is trace.value:
                    undo.callback(target.load_state_dict, copy.deepcopy(target.state_dict()))
                try:
                    STATEFUL.join(target, state)
                except Exception as error:
                    raise IncompatibleStructs(
                        f"The {type(target).__name__} at {where(trace)} cannot load what "
                        f"{self._place} holds: {error}"
                    ) from error
            undo.pop_all()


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


def _optimizes(value: Any) -> bool:
    return any(str(base.__module__).startswith("torch.optim") for base in type(value).__mro__)


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """A torch optimizer's own copy lacks all attributes but three, and LBFGS needs others."""
    new = copy.deepcopy(value, memo)
    for name, one in vars(value).items() if _optimizes(value) else ():
        if name not in vars(new) and not callable(one):  # A scheduler ties `step` to the original.
            setattr(new, name, copy.deepcopy(one, memo))
    return new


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
    return is_function(trace.value) or (trace.is_constant and not is_plain(trace.value))
