"""Vectors and tensors that have a leaf for each component, and leaves that only look like it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from simlog._model import Axes, Components, Entry
from simlog.errors import InputError, InputTypeError

# For each vector, its leaves by their direction. None leaves it to their names.
Vectors: TypeAlias = tuple[dict[str, str], ...] | None

_FLOWS = "vel|velocity|mom|momentum"
_KNOWN = f"[uvbejf]|{_FLOWS}|vorticity|force|flux"  # Not the d of "dx", or the flu of "flux".
_COMPONENT = re.compile(rf"(.+[_.]|(?:.+\.)?(?:{_KNOWN}))([xyz]{{1,2}})", re.I)
_FLOW = re.compile(rf"(.+[_.])?({_FLOWS})", re.I)
# Names that agree in the groups of one of these may be components, or species, or anything.
_LOOKALIKES = [
    re.compile(pattern, re.I)
    for pattern in (
        r"(.+[_.])?[uvw](\d*)",
        rf"((?:.+[_.])?(?:[uvb]|{_FLOWS})[_.]?)[0-3]",
        r"(.+\.)?[xyz][_-](?!coord)(.+)",
        r"(\w.+)[xyz]",
    )
]
_PSEUDO = re.compile(
    r"(?i:vorticity|curl|magnetic|helicity|stream_?function)|\b(B|omega|vort)([._]?[xyz])?$"
)


def checked_vectors(vectors: Any) -> Vectors:
    if vectors is None:
        return None
    listed = [vectors] if isinstance(vectors, Mapping) else vectors
    if not isinstance(listed, Sequence) or not all(
        isinstance(one, Mapping) and all(isinstance(text, str) for text in (*one, *one.values()))
        for one in listed
    ):
        raise InputTypeError(
            "vectors is a list with a dict of leaves by direction for each vector, as in "
            f"[{{'x': 'u', 'y': 'v'}}], not {vectors!r}."
        )
    leaves = [name for one in listed for name in one.values()]
    if len(set(leaves)) < len(leaves):
        raise InputError(f"vectors names a leaf twice: {leaves}.")
    return tuple(map(dict, listed))


def families(
    names: Iterable[str], space: Sequence[str], coordinates: Mapping[str, str], vectors: Vectors
) -> dict[str, Components]:
    """By name, the leaves that are one component each, as "Vx" or "E.y", with all of their kind.

    `coordinates` has the axis of each leaf that is one of the position's.
    """
    spelt = {dim.lower(): dim for dim in (*"xyz", *space)}

    def along(text: str) -> tuple[str, ...]:
        found = [text.lower()] if text.lower() in spelt else list(text.lower())
        if not 0 < len(found) <= 2 or not spelt.keys() >= set(found):
            raise InputError(
                f"vectors has the direction {text!r}. Use x, y, z or one of the axes "
                f"{list(space)}, or for a tensor two of those, as in 'xy'."
            )
        return tuple(spelt[one] for one in found)

    entries = {name: Entry("", (dim,)) for name, dim in coordinates.items()}
    for number, vector in enumerate(vectors or ()):
        entries |= {name: Entry(str(number), along(key)) for key, name in vector.items()}
    for name in names if vectors is None else ():
        *quantity, last = re.split(r"[_.](?=[^_.]*$)", name)
        if quantity and last in space:
            entries[name] = Entry(name.removesuffix(last), (last,))
        elif match := _COMPONENT.fullmatch(name):
            entries[name] = Entry(match[1], along(match[2]))
    kinds: dict[tuple[str, int], dict[str, Entry]] = {}
    for name, entry in entries.items():
        kinds.setdefault((entry.quantity, len(entry.directions)), {})[name] = entry
    return {
        name: Components(0, tuple(kin), tuple(kin.values()))
        for kin in kinds.values()
        # "slice_xy" and "slice_xz" make no tensor, nor "Vx" and "VX" a vector.
        if vectors or any(len(set(one.directions)) == 1 for one in kin.values())
        if len(set(kin.values())) == len(kin)
        for name in kin
    }


def _lookalikes(name: str, names: Collection[str]) -> list[str]:
    for pattern in _LOOKALIKES:
        if own := pattern.fullmatch(name):
            matches = filter(None, map(pattern.fullmatch, names))
            if len(found := [one[0] for one in matches if one.groups() == own.groups()]) > 1:
                return found
    return []


def doubts(leaves: Mapping[str, Axes], scalars: Collection[str]) -> Iterator[str]:
    """Of these leaves, which are in no family. `scalars` are the scene's with no other axes."""
    remedy = "If it is right to leave their signs and order alone, pass vectors=[]."
    for name, axes in leaves.items():
        entries = [entry for part in axes.components for entry in part.entries]
        channels = [entry.quantity for entry in entries if not entry.directions]
        if found := next(filter(None, (_lookalikes(one, channels) for one in channels)), None):
            yield (
                f"The symmetries take the components {found} of {name!r} for scalars. If they "
                f"are a vector's, annotate them with names like 'u_x' and 'u_y'. {remedy}"
            )
        elif axes.pseudo or any(entry.directions for entry in entries):
            continue
        elif name in scalars and (found := _lookalikes(name, scalars)):
            yield (
                f"The symmetries take the leaves {found} for scalars. If they are a vector's "
                f"components, pass vectors=[{dict(zip('xyz', found, strict=False))}]. {remedy}"
            )
        elif _FLOW.fullmatch(name):
            yield (
                f"The symmetries take the values of {name!r} for scalars. If they have a "
                "direction, call the axis of their components 'vector' in its dims, or without "
                f"one pass vectors=[{{'x': {name!r}}}]. {remedy}"
            )


def pseudo_doubts(abouts: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Few foreign formats say it, and it is easily forgotten."""
    for name, about in abouts.items():
        if _PSEUDO.search(name) and "pseudo" not in about:
            yield (
                f"By its name {name!r} is a pseudo-quantity, which a mirror flips once more, but "
                f"Flip takes it for an ordinary one. Call annotate({name!r}, pseudo=True) on each "
                "scene, or pass pseudo=False to say that it is ordinary."
            )
        elif "pseudo" not in about and (
            found := list(filter(_PSEUDO.search, about.get("components", ())))
        ):
            yield (
                f"By their names the components {found} of {name!r} are pseudo-quantities, which "
                "a mirror flips once more, but Flip takes them for ordinary ones. Store them in a "
                "leaf with pseudo=True, or annotate pseudo=False to say that they are ordinary."
            )
