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

_NOTES = {"class", "class of keys", "identity", "memory order", "view", "attribute", "versions"}
_NOTES |= {"variant", "code", "functions", "root", "parameters", "subclass"}
_SUBCLASSES = {"recarray": np.recarray, "matrix": np.matrix}


@functools.lru_cache(maxsize=256)
def _parsed(about: str) -> Mapping[str, Any]:
    """The weights of a model all say the same. The result is shared, so do not change it."""
    return json.loads(about or "{}")


def noted(node: Node, what: str = "class") -> str | None:
    """One of the notes that a node has in a checkpoint, a deque or a state_dict."""
    about = node.about
    if not about and node.children:  # The root's notes are on its first child.
        about = _parsed(node.children[0].about).get("root", "")
    name = _parsed(about).get(what) if about else None
    return name if name and isinstance(name, str) else None


def stored_type(node: Node) -> str:
    """Its class and its variant, as `type_of` gives them. Empty for a plain value."""
    name = noted(node)
    return f"{name} {noted(node, 'variant') or ''}".strip() if name else ""


def is_hidden(node: Node) -> bool:
    """Whether only `resume` has a use for it: a function's name, or a list of frozen parameters."""
    if noted(node, "parameters"):
        return True
    if node.index >= 0 or not node.about:
        return False
    if noted(node, "code"):
        return True
    is_code = noted(node) == "builtins.function" or parameter_numbers(node) is not None
    return is_code and all(map(is_hidden, node.children))


def parameter_numbers(node: Node) -> dict[str, int] | None:
    """For a stored module or optimizer. A number means one parameter in the whole checkpoint."""
    note = noted(node.children[-1], "parameters") if node.children else None
    return json.loads(note) if note else None


@structure_cache(lambda node: len(node.children))
def attributes_in(node: Node) -> list[Node]:
    """The children that a checkpoint has beside an object's fields."""
    return [one for one in node.children if noted(one, "attribute") and not is_hidden(one)]


def description(about: str) -> dict[str, Any]:
    """What an adapter has said."""
    if _parsed(about).keys() <= _NOTES:
        return {}
    return {key: value for key, value in json.loads(about).items() if key not in _NOTES}


def assembled(node: Node, children: list[Any]) -> Any:
    if node.kind is Kind.DICT:
        return {child.key: one for child, one in zip(node.children, children, strict=True)}
    return children if node.kind is Kind.LIST else tuple(children)


def plain(node: Node, values: Values) -> Any:
    if node.index >= 0:
        value = values[node.name].value
        return _as_it_lay(node, value) if node.about else value
    if any(one.about and is_hidden(one) for one in node.children):
        return {one.key: plain(one, values) for one in node.children if not is_hidden(one)}
    return assembled(node, [plain(child, values) for child in node.children])


def _as_it_lay(node: Node, value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if order := noted(node, "memory order"):
        axes = range(value.ndim)[::-1] if order == "F" else json.loads(order)
        value = np.ascontiguousarray(value.transpose(axes)).transpose(np.argsort(axes))
    subclass = _SUBCLASSES.get(noted(node, "subclass") or "")
    return value.view(subclass) if subclass else value


def encoded(node: Node, values: Values) -> Encoded:
    """The node as an adapter gave it."""
    if node.index >= 0:
        # Another program's file says only when it is read what it holds.
        stored = values[node.name]
        return decode_inner(Encoded(_as_it_lay(node, stored.value), description(stored.form.about)))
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
