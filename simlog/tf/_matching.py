"""Pairs a struct that describes a graph's tensors with a struct of values, by key."""

from collections.abc import Callable, Iterator
from typing import Any

from simlog.errors import IncompatibleStructs
from simlog.struct import Trace, Walk, kind_of, where


def matches(
    walk: Walk, node: Trace, value: Any, needs: Callable[[Trace], bool], subject: str
) -> Iterator[tuple[Trace, Any]]:
    """Each leaf below `node`, with the part of `value` that has the same path.

    Unlike in `struct.zip`, that part may be a nested list, and a leaf for which `needs` is false
    may have none. `subject` names `value` in errors.
    """
    kind = walk.kind(node)
    if kind is None:
        yield node, value
        return
    children = walk.children(kind, node)
    other = kind_of(value)
    if other is None:
        if any(map(needs, walk.leaves(node))):
            raise IncompatibleStructs(
                f"{subject} has a {type(value).__name__} at {where(node)}, where it needs a struct "
                f"with the keys {[child.key for child in children]}."
            )
        yield node, value
        return
    given = other.split(value)
    absent = [child for child in children if child.key not in given]
    if absent or len(given) > len(children):
        keys = {child.key for child in children}
        missing = [
            leaf.path()
            for child in absent
            if walk.visits(child)
            for leaf in walk.leaves(child)
            if needs(leaf)
        ]
        extra = [Trace(None, key, node).path() for key in given if key not in keys]
        if missing or extra:
            raise IncompatibleStructs(
                f"{subject} does not match at {where(node)}: missing {missing}, extra {extra}."
            )
    for child in children:
        if child.key in given and walk.visits(child):
            yield from matches(walk, child, given[child.key], needs, subject)
