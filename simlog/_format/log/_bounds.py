"""The error that a large leaf may have."""

from typing import Any

from numpy.typing import NDArray

from simlog._codec import can_lose, finite_range
from simlog._model import Coding, Limit, Loss, Node, Relative, limit_for


def limit_of(coding: Coding, leaf: Node) -> Limit:
    """0 for a leaf that stays exact."""
    if leaf.name in coding.losses:
        return coding.losses[leaf.name].bound
    if coding.tolerance is None or leaf.shared or not can_lose(leaf.dtype):
        return 0.0
    limit = limit_for(coding.tolerance, leaf.name)
    return 0.0 if limit == Relative(0) else limit


def loss_of(coding: Coding, leaf: Node, array: NDArray[Any]) -> Loss:
    if leaf.name in coding.losses:
        return coding.losses[leaf.name]
    limit = limit_of(coding, leaf)
    return Loss.of(limit, finite_range(array) if isinstance(limit, Relative) else None)
