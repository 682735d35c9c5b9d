"""The fields' boundaries in The Well's three words: wall, open and periodic."""

from collections.abc import Mapping, Sequence

from simlog._model import Axis
from simlog.export._fields import Field

_WORDS = {
    "periodic": "periodic",
    **dict.fromkeys(("wall", "closed", "constant", "dirichlet", "no-slip", "zero"), "wall"),
    **dict.fromkeys(("noslip", "slip", "free-slip"), "wall"),
    **dict.fromkeys(("open", "zero-gradient", "neumann", "outflow", "boundary"), "open"),
}

Side = tuple[str, int]  # an axis, and its end: 0 or -1


def _words(one: Field, names: Mapping[str | None, str]) -> dict[Side, str | None]:
    """For each side that the field says something of. None if there is no word for it."""
    return {
        (names[axis.direction], -end): _WORDS.get(kind)
        for axis in one.description.space
        for end, kind in enumerate(axis.sides)
        if kind is not None
    }


def shared_boundary(
    fields: Sequence[Field], axes: Sequence[Axis], notes: list[str]
) -> dict[Side, str]:
    """One word for each side, since The Well's loader gives all fields the same.

    A vector has the say: at a wall the pressure's gradient is zero, and at an outflow its value is
    fixed, which taken alone would mean the opposite.
    """
    names = {axis.direction: axis.name for axis in axes}
    said = {one.name: _words(one, names) for one in sorted(fields, key=_rank)}
    found: dict[Side, tuple[str, str]] = {}
    for name, words in said.items():
        if None in words.values():
            notes.append(
                f"The boundary of {name!r} is not wall, open or periodic, and is kept only as an "
                "attribute."
            )
        for side, word in words.items():
            if word and found.setdefault(side, (word, name))[0] != word:
                notes.append(
                    "The Well's loader has one boundary for all fields. Where they differ, it gets "
                    f"that of {found[side][1]!r}, and that of {name!r} is kept only as an "
                    "attribute."
                )
    unknown = [
        dim + "-+"[end] for dim in names.values() for end in (0, -1) if (dim, end) not in found
    ]
    if found and unknown:
        notes.append(f"The Well's loader will take {', '.join(unknown)} for open: no field says.")
    return {side: word for side, (word, _) in found.items()}


def _rank(one: Field) -> tuple[bool, bool, bool]:
    is_vector = not one.channels and (len(one.value_axes) == 1 or one.description.staggered)
    word = one.name.rpartition(".")[2].lower()
    is_flow = word.startswith(("vel", "mom")) or word in ("u", "v", "w", "ux", "uy", "vx", "vy")
    return not is_vector, not is_flow, word in ("p", "pressure")
