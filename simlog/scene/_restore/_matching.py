"""Matching the items of a template's container with those of a stored one."""

import os
from collections.abc import Set
from typing import Any

from simlog import struct
from simlog._model import Kind, Node, is_function
from simlog.arrays import adapter_of, class_name, container_kind
from simlog.errors import IncompatibleStructs, listed
from simlog.scene._restore._nodes import is_plain, noted
from simlog.struct import ALL_ITEMS, Trace, Walk, plain_key, where

_WALK = Walk(item_condition=ALL_ITEMS)


def own_items(kind: struct.Kind, trace: Trace) -> dict[Any, Trace]:
    """The template's, by their stored keys."""
    return {plain_key(child.key): child for child in _WALK.children(kind, trace)}


def mismatch(place: str, trace: Trace, stored: str) -> IncompatibleStructs:
    return IncompatibleStructs(
        f"The state does not fit {place}: at {where(trace)} it has a "
        f"{type(trace.value).__name__}, where {stored} is stored."
    )


class Match:
    """One container on both sides.

    Attributes:
        own: The template's items.
        stored: The stored ones.
        attributes: The stored nodes that are no items, but other attributes.
        left_out: The keys of `own` that stand in for what could not be stored, such as functions.
        has_lost_some: Whether something could not be stored, and nothing stands in for it.
    """

    def __init__(self, place: str, kind: struct.Kind, node: Node, trace: Trace) -> None:
        self._place, self._kind, self._trace = place, kind, trace
        if (kind.plain is dict) != (node.kind is Kind.DICT) and not node.partial:
            raise mismatch(place, trace, f"a {node.kind.name.lower()}")
        self.own = own_items(kind, trace)
        self.stored: dict[Any, Node] = {}
        self.attributes: list[Node] = []
        # A field may have become another attribute, or the other way round.
        others = struct.attributes(trace.value) if kind.has_fields else {}
        for child in node.children:
            is_other = kind.keeps_attributes and child.key not in self.own
            if noted(child, "parameters"):  # It is no entry of the state dict.
                continue
            if is_other and (child.key in others or noted(child, "attribute")):
                self.attributes.append(child)
            else:
                self.stored[child.key] = child
        absent = [key for key in self.own if key not in self.stored] if node.partial else []
        if noted(node, "functions"):  # The run has removed any function that is not named.
            absent = [key for key in absent if not _would_be_named(self.own[key])]
        self.left_out = [key for key in absent if _cannot_be_stored(self.own[key])]
        is_below = kind.keeps_attributes or any(child.partial for child in node.children)
        self.has_lost_some = node.partial and not self.left_out and not is_below
        self.left_out = self.left_out or [key for key in absent if self.own[key].value is None]

    def takes_other_keys(self) -> bool:
        """Whether a copy of the template can hold just the stored items, as a namespace can."""
        kind, value = self._kind, self._trace.value
        if not (kind.has_fields or kind.split is struct.attributes):
            return kind.is_open
        has_room = hasattr(value, "__dict__") and not hasattr(value, "__pydantic_extra__")
        return has_room or all(hasattr(type(value), str(key)) for key in self._extra())

    def _extra(self) -> Set[Any]:
        return self.stored.keys() - self.own.keys()

    def require_same_keys(self) -> None:
        problems, trace = [], self._trace
        if extra := [node.name for key, node in self.stored.items() if key not in self.own]:
            problems.append(f"lacks {listed(extra)}")
        if lacking := self.own.keys() - self.stored.keys() - set(self.left_out):
            names = sorted(Trace(None, key, trace).path() for key in lacking)
            problems.append(f"has {listed(names)}, which is not stored")
        if problems:
            raise IncompatibleStructs(
                f"The state does not fit {self._place}: its {type(trace.value).__name__} at "
                f"{where(trace)} {' and '.join(problems)}. Give a state with the stored fields, or "
                "read the parts that fit with a template."
            )

    def result_keys(self) -> list[Any]:
        keys = [*self.stored, *self.left_out]
        if self._kind.plain is dict:
            is_fixed = not self._kind.is_open and self.own.keys() == set(keys)
            return list(self.own) if is_fixed else keys
        if set(keys) != set(range(len(keys))):
            raise mismatch(self._place, self._trace, "a list with a function in another place")
        return list(range(len(keys)))


def _would_be_named(trace: Trace) -> bool:
    is_own = trace.is_constant or struct.reaches_back(trace)
    return not is_own and (trace.value is None or callable(trace.value))


def _cannot_be_stored(trace: Trace) -> bool:
    """Whether it may be code, a tool, or such a constant."""
    value = trace.value
    if is_function(value) or isinstance(value, os.PathLike) or struct.reaches_back(trace):
        return True
    is_known = container_kind(value, checkpoint=True) or adapter_of(value)
    return not is_plain(value) and (trace.is_constant or not is_known)


class Siblings:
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


def may_stand_for(template: Any, node: Node) -> bool:
    """Whether a lent template is of the stored class, in whichever module that is now."""
    name = noted(node)
    if name is None:
        is_alike = node.partial or (type(template) is dict) == (node.kind is Kind.DICT)
        return type(template) in (dict, list, tuple) and is_alike
    return name.partition(".")[2] == type(template).__name__
