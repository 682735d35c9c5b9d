"""The error that a large leaf may have."""

from collections.abc import Iterable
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
    return relative_bound(limit, [range_of(array)]) if is_relative else limit


def range_of(array: NDArray[Any]) -> tuple[Any, Any]:
    """The least and the greatest finite value, or None twice."""
    return core().value_range(array)[:2] if core() else finite_range(array)


def relative_bound(fraction: float, ranges: Iterable[tuple[Any, Any]]) -> float:
    """For a leaf whose parts have these ranges."""
    ends = [end for pair in ranges for end in pair if end is not None]
    # Halving first keeps the range of huge values finite.
    return fraction * 2 * (max(ends) / 2 - min(ends) / 2) if ends else 0.0
