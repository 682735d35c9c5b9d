"""What stored nodes say of themselves, and their values without a template."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from simlog._model import Kind, Node, Stored, encode, structure_cache
from simlog.arrays import Encoded, decode_inner
from simlog.errors import InputTypeError
from simlog.struct import Placement, placed

Values = Mapping[str, Stored]

_NOTES = ("class", "class of keys", "identity", "memory order", "view", "attribute", "versions")


@functools.lru_cache(maxsize=256)
def _parsed(about: str) -> Mapping[str, Any]:
    """The weights of a model all say the same. The result is shared, so do not change it."""
    return json.loads(about or "{}")


def noted(node: Node, what: str = "class") -> str | None:
    """One of the notes that a node has in a checkpoint, a deque or a state_dict."""
    name = _parsed(node.about).get(what) if node.about else None
    return name if isinstance(name, str) else None


@structure_cache(lambda node: len(node.children))
def attributes_in(node: Node) -> list[Node]:
    """The children that a checkpoint has beside an object's fields."""
    return [child for child in node.children if noted(child, "attribute")]


def description(about: str) -> dict[str, Any]:
    """What an adapter has said."""
    keys = [key for key in _parsed(about) if key not in _NOTES]
    own = json.loads(about) if keys else {}
    return {key: own[key] for key in keys}


def assembled(node: Node, children: list[Any]) -> Any:
    if node.kind is Kind.DICT:
        return {child.key: one for child, one in zip(node.children, children, strict=True)}
    return children if node.kind is Kind.LIST else tuple(children)


def plain(node: Node, values: Values) -> Any:
    if node.index >= 0:
        value = values[node.name].value
        return np.asfortranarray(value) if node.about and noted(node, "memory order") else value
    return assembled(node, [plain(child, values) for child in node.children])


def encoded(node: Node, values: Values) -> Encoded:
    """The node as an adapter gave it."""
    if node.index >= 0:
        # Another program's file says only when it is read what it holds.
        stored = values[node.name]
        return decode_inner(Encoded(stored.value, description(stored.form.about)))
    parts = [encoded(child, values) for child in node.children]
    content = assembled(node, [part if part.about else part.content for part in parts])
    return Encoded(content, description(node.about))


def as_views(root: Node, values: Values) -> Values:
    """`values`, with the arrays that shared memory in the state sharing it again."""
    buffers: dict[int, Any] = {}
    joined = dict(values)
    for node in root.walk():
        if (note := noted(node, "view")) and isinstance(values[node.name].value, np.ndarray):
            view = placed(values[node.name].value, Placement(*json.loads(note)), buffers)
            joined[node.name] = values[node.name]._replace(array=view, value=view)
    return joined


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether reading without a template would give a value like this one."""
    if type(value) in (dict, list, tuple) and depth < 16:
        children = [*value, *value.values()] if type(value) is dict else value
        return all(is_plain(child, depth + 1) for child in children)
    try:
        encode(value)
    except InputTypeError:
        return False
    return True
