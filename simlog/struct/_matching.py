"""Functions of several structs, which are matched by key."""

import builtins
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from simlog.errors import IncompatibleStructs, InputError
from simlog.struct._kinds import Zipped
from simlog.struct._trace import Trace, where
from simlog.struct._walk import ALL_ITEMS, ItemCondition, LeafCondition, Walk, rebuild

_Children = dict[Any, Trace]


def zip(
    structs: Iterable[Any],
    leaf_condition: LeafCondition = None,
    item_condition: ItemCondition = None,
    zip_parents_if_incompatible: bool = False,
) -> Any:
    """Pair the leaves of several structs by key, so that `map` passes them as arguments.

    Args:
        structs: One struct or more, with the same keys in any order.
        leaf_condition: A node for which `leaf_condition(node)` is true counts as a leaf.
        item_condition: Which items to visit: `VARIABLES` (the default), `CONSTANTS`, `ALL_ITEMS`,
            or those for whose `Trace` a function is true. The others come from the first struct.
        zip_parents_if_incompatible: Pair nodes whole where their keys differ, instead of raising.

    Returns:
        A copy of the first struct, with a tuple of all structs' values at each leaf.

    Raises:
        IncompatibleStructs: The keys differ. It names the path, and the missing and extra keys.

    Example:
        >>> zip([{"x": 1, "y": 2}, {"y": 20, "x": 10}])
        {'x': (1, 10), 'y': (2, 20)}
    """
    walk = Walk(leaf_condition, item_condition)

    def pair(nodes: list[Trace]) -> Any:
        kind = walk.kind(nodes[0])
        families = [_children(walk, node) for node in nodes]
        problem = _mismatch(walk, nodes, families)
        if problem and not zip_parents_if_incompatible:
            raise IncompatibleStructs(f"The structs differ at {where(nodes[0])}: {problem}.")
        if problem or kind is None:
            return Zipped(node.value for node in nodes)
        present = [family for family in families if family is not None]
        children = {
            key: pair([family[key] for family in present]) if walk.visits(child) else child.value
            for key, child in present[0].items()
        }
        return rebuild(kind, nodes[0], children, validate=False)

    roots = [Trace(struct) for struct in structs]
    if not roots:
        raise InputError("zip needs at least one struct.")
    return pair(roots)


def _children(walk: Walk, node: Trace) -> _Children | None:
    kind = walk.kind(node)
    return None if kind is None else {child.key: child for child in walk.children(kind, node)}


def _mismatch(walk: Walk, nodes: list[Trace], families: list[_Children | None]) -> str:
    first = families[0]
    for index, other in enumerate(families[1:], 1):
        if (first is None) != (other is None):
            leaf, struct = (0, index) if first is None else (index, 0)
            return (
                f"struct {struct} has a {type(nodes[struct].value).__name__} with the keys "
                f"{list(first or other or ())}, where struct {leaf} has a leaf of type "
                f"{type(nodes[leaf].value).__name__}"
            )
        if first is not None and other is not None:
            missing = [one for key, one in first.items() if key not in other and walk.visits(one)]
            extra = [one for key, one in other.items() if key not in first and walk.visits(one)]
            if missing or extra:
                return (
                    f"against struct 0, struct {index} has missing keys {_listed(missing)} "
                    f"and extra keys {_listed(extra)}"
                )
    return ""


def _listed(nodes: list[Trace]) -> str:
    nested = [node.path() for node in nodes if node.parent and node.parent.parent]
    return f"{[node.key for node in nodes]}" + (f" ({', '.join(nested)})" if nested else "")


def compare(structs: Iterable[Any]) -> set[str]:
    """Find where structs differ in keys, shapes or values. NaN equals NaN.

    Args:
        structs: The structs to compare, with their constants.

    Returns:
        The paths of the differences; empty if there are none.

    Example:
        >>> sorted(compare([{"a": 1, "b": [1, 2]}, {"a": 1, "b": [1, 3], "c": 0}]))
        ['b.1', 'c']
    """
    walk = Walk(item_condition=ALL_ITEMS)

    def differences(nodes: list[Trace]) -> Iterator[str]:
        families = [one for node in nodes if (one := _children(walk, node)) is not None]
        if len(families) == len(nodes):
            for key, child in {k: v for family in families for k, v in family.items()}.items():
                if all(key in family for family in families):
                    yield from differences([family[key] for family in families])
                else:
                    yield child.path()
        elif families or not all(_equal(nodes[0].value, node.value) for node in nodes[1:]):
            yield nodes[0].path()

    return set(differences([Trace(struct) for struct in structs]))


def _equal(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, np.random.Generator) and isinstance(b, np.random.Generator):
        return not compare([a.bit_generator.state, b.bit_generator.state])
    if getattr(a, "shape", ()) != getattr(b, "shape", ()):
        return False
    if type(a) is not type(b) and hasattr(type(a), "shape") and hasattr(type(b), "shape"):
        a, b = (np.asarray(x.detach().cpu() if hasattr(x, "detach") else x) for x in (a, b))
    fields: Any = [getattr(getattr(x, "dtype", None), "names", None) for x in (a, b)]
    if any(fields):
        columns = ([x[name] for name in fields[0]] for x in (a, b))
        return fields[0] == fields[1] and all(builtins.map(_equal, *columns))
    same = (a == b) | ((a != a) & (b != b))
    return bool(same.all() if hasattr(same, "all") else np.all(same))
