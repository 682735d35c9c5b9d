"""Functions of one struct."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from simlog.errors import IncompatibleStructs, InputError, InputTypeError, MissingDataError, suggest
from simlog.struct._trace import Trace, where
from simlog.struct._walk import (
    ALL_ITEMS,
    ItemCondition,
    LeafCondition,
    Walk,
    call_with_leaves,
    rebuild,
)


def isstruct(obj: Any, leaf_condition: LeafCondition = None) -> bool:
    """Whether `obj` has children, as opposed to being a leaf.

    Args:
        obj: Any value.
        leaf_condition: A node for which `leaf_condition(node)` is true counts as a leaf.

    Returns:
        True for a mapping, list, tuple, dataclass or registered class, even an empty one.

    Example:
        >>> isstruct({"u": 1.0}), isstruct("text")
        (True, False)
    """
    return Walk(leaf_condition).kind(Trace(obj)) is not None


def flatten(
    obj: Any,
    leaf_condition: LeafCondition = None,
    trace: bool = False,
    item_condition: ItemCondition = None,
) -> list[Any]:
    """The leaves of a struct, in insertion order.

    Args:
        obj: A struct, or a single leaf.
        leaf_condition: A node for which `leaf_condition(node)` is true counts as a leaf.
        trace: Give each leaf's `Trace` in place of its value.
        item_condition: Which items to visit: `VARIABLES` (the default), `CONSTANTS`, `ALL_ITEMS`,
            or those for whose `Trace` a function is true.

    Returns:
        A list, which `unflatten` takes back.

    Raises:
        InputError: The struct contains itself, or is nested more than 128 deep.

    Example:
        >>> flatten({"b": [1, 2], "a": None})
        [1, 2, None]
    """
    leaves = Walk(leaf_condition, item_condition).leaves(Trace(obj))
    return list(leaves) if trace else [leaf.value for leaf in leaves]


def unflatten(
    flat: Iterable[Any],
    obj: Any,
    leaf_condition: LeafCondition = None,
    item_condition: ItemCondition = None,
) -> Any:
    """Put leaves back into a struct.

    Args:
        flat: The new leaves, in the order of `flatten`.
        obj: The struct that gives the types and keys. It is not changed.
        leaf_condition: As it was given to `flatten`.
        item_condition: As it was given to `flatten`.

    Returns:
        A copy of `obj` with those leaves.

    Raises:
        IncompatibleStructs: `flat` has more or fewer values than `obj` has leaves.

    Example:
        >>> unflatten([10, 20], {"x": 1, "y": (2,)})
        {'x': 10, 'y': (20,)}
    """
    values = list(flat)
    walk = Walk(leaf_condition, item_condition)
    leaves = list(walk.leaves(Trace(obj)))
    if len(values) != len(leaves):
        short = len(values) < len(leaves)
        detail = f" There is none for {where(leaves[len(values)])}." if short else ""
        raise IncompatibleStructs(
            f"The struct has {len(leaves)} leaves, but {len(values)} values were given.{detail}"
        )
    remaining = iter(values)
    return walk.map(lambda leaf: next(remaining), Trace(obj), validate=True)


def map(
    function: Callable[..., Any],
    obj: Any,
    leaf_condition: LeafCondition = None,
    recursive: bool = True,
    trace: bool = False,
    item_condition: ItemCondition = None,
) -> Any:
    """Apply a function to each leaf.

    Args:
        function: Takes a leaf and returns the new one. Over the result of `zip`, it takes one
            argument for each struct. An exception from it gets the leaf's path as a note.
        obj: A struct, or a single leaf. It is not changed.
        leaf_condition: A node for which `leaf_condition(node)` is true counts as a leaf.
        recursive: If False, the direct children of `obj` are the leaves.
        trace: Pass each leaf's `Trace` in place of its value.
        item_condition: Which items to visit: `VARIABLES` (the default), `CONSTANTS`, `ALL_ITEMS`,
            or those for whose `Trace` a function is true. The others pass through unchanged.

    Returns:
        A copy of `obj`, of the same types, with the new leaves.

    Example:
        >>> map(abs, {"x": -1, "y": (2, -3)})
        {'x': 1, 'y': (2, 3)}
    """
    walk = Walk(leaf_condition, item_condition, recursive)
    if trace:
        return walk.map(function, Trace(obj), validate=True)
    return walk.map(lambda leaf: call_with_leaves(function, leaf.value), Trace(obj), validate=True)


def names(
    obj: Any,
    leaf_condition: LeafCondition = None,
    full_path: bool = True,
    basename: str | None = None,
    separator: str = ".",
) -> Any:
    """Name each leaf by its path.

    Args:
        obj: A struct. Its constants are left as they are.
        leaf_condition: A node for which `leaf_condition(node)` is true counts as a leaf.
        full_path: If False, a name is only the leaf's own key.
        basename: Goes before each name.
        separator: Goes between the keys.

    Returns:
        A copy of `obj` with a name in place of each leaf.

    Example:
        >>> names({"velocity": [0.0, 0.0]}, basename="fluid")
        {'velocity': ['fluid.velocity.0', 'fluid.velocity.1']}
    """

    def name(leaf: Trace) -> str:
        own = leaf.path(separator) if full_path else leaf.name
        if basename is None:
            return own
        return basename if leaf.parent is None else f"{basename}{separator}{own}"

    return Walk(leaf_condition).map(name, Trace(obj), validate=False)


def copy_with(obj: Any, changes: Mapping[str, Any]) -> Any:
    """Replace some nodes of a struct.

    Args:
        obj: A struct. It is not changed.
        changes: The new values by their paths. A path may lead to a leaf, a container or a
            constant.

    Returns:
        A copy of `obj` that shares all other nodes with it.

    Raises:
        MissingDataError: The struct has no such path.
        InputError: A path names two nodes, or lies inside another that is changed.

    Example:
        >>> copy_with({"grid": {"dx": 1.0, "n": 8}}, {"grid.dx": 0.5})
        {'grid': {'dx': 0.5, 'n': 8}}
    """
    if not isinstance(changes, Mapping) or not all(isinstance(path, str) for path in changes):
        raise InputTypeError("copy_with takes a dict whose keys are paths, such as 'grid.dx'.")
    walk = Walk(item_condition=ALL_ITEMS)
    applied: set[str] = set()
    seen: list[str] = []

    def change(node: Trace) -> Any:
        kind = walk.kind(node)
        if kind is None:
            return node.value
        children = {child.key: change_child(child) for child in walk.children(kind, node)}
        return rebuild(kind, node, children, validate=True)

    def change_child(child: Trace) -> Any:
        path = child.path()
        seen.append(path)
        if path in changes:
            if path in applied:
                raise InputError(f"The path {path!r} names two nodes of the struct.")
            applied.add(path)
            return changes[path]
        leads_on = any(target.startswith(f"{path}.") for target in changes)
        return change(child) if leads_on else child.value

    result = change(Trace(obj))
    for path in changes:
        if path in applied:
            continue
        for outer in applied:
            if path.startswith(f"{outer}."):
                raise InputError(f"Cannot change both {outer!r} and {path!r}, which is inside it.")
        raise MissingDataError(f"The struct has no path {path!r}.{suggest(path, seen)}")
    return result
