"""The error that a large leaf may have."""

from typing import Any

from numpy.typing import NDArray

from simlog._codec import can_lose, core, finite_range
from simlog._model import Node, Relative, Tolerance, limit_for


def limit_of(tolerance: Tolerance, leaf: Node) -> tuple[float, bool]:
    """Its limit, and whether that is a fraction of its range."""
    if tolerance is None or leaf.shared or not can_lose(leaf.dtype):
        return 0.0, False
    limit = limit_for(tolerance, leaf.name)
    return (limit.fraction, True) if isinstance(limit, Relative) else (limit, False)


def bound_of(tolerance: Tolerance, leaf: Node, array: NDArray[Any]) -> float:
    limit, is_relative = limit_of(tolerance, leaf)
    if not is_relative:
        return limit
    low, high = core().value_range(array)[:2] if core() else finite_range(array)
    # Halving first keeps the range of huge values finite.
    return 0.0 if low is None else limit * 2 * (high / 2 - low / 2)
