"""A frame as a reader has found it, and which of its writes hold the leaves that are asked for."""

from typing import NamedTuple

from simlog._format.journal._rows import Row
from simlog._model import Node, View, structure_cache


class Frame(NamedTuple):
    number: int
    view: View
    rows: list[Row]  # of each of the view's layouts


class LeafGroup:
    """Of the leaves that a read asks for, those that one write of the frame holds."""

    __slots__ = ("index", "leaves")

    def __init__(self, index: int) -> None:
        self.index = index  # of the write among the frame's
        self.leaves: list[tuple[int, Node]] = []  # each with its position among those asked for


@structure_cache(lambda view, names: len(names))
def leaf_groups(view: View, names: tuple[str, ...]) -> list[LeafGroup]:
    groups: dict[int, LeafGroup] = {}
    for position, name in enumerate(names):
        index, node = view.leaves[name]
        if index not in groups:
            groups[index] = LeafGroup(index)
        groups[index].leaves.append((position, node))
    return list(groups.values())
