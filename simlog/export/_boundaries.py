"""A leaf's boundary annotation in The Well's three words: wall, open and periodic."""

from collections.abc import Sequence
from typing import Any

from simlog.export._columns import Column

_WORDS = {
    "periodic": "periodic",
    **dict.fromkeys(("wall", "closed", "constant", "dirichlet", "no-slip", "zero"), "wall"),
    **dict.fromkeys(("open", "zero-gradient", "neumann", "outflow", "boundary"), "open"),
}


def sides(column: Column, dims: Sequence[str]) -> dict[tuple[str, int], str | None]:
    """By axis and end (0 or -1), the word, or None if there is none for it."""
    boundary = column.about.get("boundary")
    if isinstance(boundary, list) and len(boundary) <= len(column.dims or dims):
        boundary = dict(zip(column.dims or dims, boundary, strict=False))
    found = {(dim, end): _at(boundary, dim, end) for dim in dims for end in (0, -1)}
    return {side: _word(one) for side, one in found.items() if one is not None}


def _at(boundary: Any, dim: str, end: int) -> Any:
    if not isinstance(boundary, dict):
        return boundary
    if "type" in boundary and not isinstance(boundary.get("dims"), dict):
        return boundary
    by_side = boundary["dims"] if "type" in boundary else boundary
    here = by_side.get(dim + "-+"[end], by_side.get(dim))
    return here[end] if isinstance(here, list) and len(here) == 2 else here


def _word(boundary: Any) -> str | None:
    kind = boundary.get("type") if isinstance(boundary, dict) else boundary
    if isinstance(kind, int | float):
        return "wall"
    return _WORDS.get(str(kind).lower().replace("_", "-"))
