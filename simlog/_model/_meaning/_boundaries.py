"""The kind of boundary at each end of an axis, from the ways in which it can be written."""

from collections.abc import Sequence
from typing import Any


def sides_of(
    boundary: Any, name: str, space: Sequence[str], dims: Sequence[str]
) -> tuple[str | None, str | None]:
    """In lower case, and None where nothing is said. A number gives "constant".

    `boundary` is one for all sides, a list by axis, a dict by axis or side ("x-"), or PhiFlow's.
    """
    if isinstance(boundary, list):
        boundary = dict(zip(space if len(boundary) <= len(space) else dims, boundary, strict=False))
    return _kind(_side(boundary, name, 0)), _kind(_side(boundary, name, 1))


def _side(boundary: Any, dim: str, end: int) -> Any:
    if not isinstance(boundary, dict):
        return boundary
    if "type" in boundary and not isinstance(boundary.get("dims"), dict):
        return boundary
    by_side = boundary["dims"] if "type" in boundary else boundary
    here = by_side.get(dim + "-+"[end], by_side.get(dim))
    return here[end] if isinstance(here, list) and len(here) == 2 else here


def _kind(boundary: Any) -> str | None:
    kind = boundary.get("type") if isinstance(boundary, dict) else boundary
    if isinstance(kind, int | float):
        return "constant"
    return None if kind is None else str(kind).lower().replace("_", "-")
