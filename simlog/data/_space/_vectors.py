"""Vectors and tensors that have a leaf for each component, and leaves that only look like it."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from simlog._model import Components, Description, Entry, split_components
from simlog.data._space._grid import UnsuitableGrid
from simlog.errors import InputError, InputTypeError

# For each vector, its leaves by their direction. None leaves it to their names.
Vectors: TypeAlias = tuple[dict[str, str], ...] | None

_FLOWS = "vel|velocity|mom|momentum"
_FLOW = re.compile(rf"(.+[_.])?({_FLOWS})", re.I)
# Names that differ only by the words of one of these may be components, or species, or anything.
_DIRECTIONS = ("u|v|w", "uu|vv|ww", "[xyz](?![_-]coord)", "east|north|up", "zonal|meridional")
_NUMBERED = re.compile(rf"((?:.+[_.])?(?:[uvb]|{_FLOWS})[_.]?)([0-3])", re.I)
_PSEUDO = re.compile(
    r"(?i:vorticity|curl|helicity|stream_?function)|\b(omega|vort)([._]?[xyz])?$"
    r"|\b(B|(?i:magnetic)\w*?)[._]?[xyz]$"
)
_MAGNETIC = re.compile(r"(?i:magnetic)|\bB$")  # A scalar of such a name is a pressure or a species.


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
    if vectors is None:
        entries |= split_components(names, space)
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


@functools.lru_cache(maxsize=4096)
def _stems(name: str) -> dict[tuple[str, ...], str]:
    """Each word in the name that may be a direction, by what is round it."""
    stems: dict[tuple[str, ...], str] = {
        (name[: found.start()], words, name[found.end(1) :]): found[1].lower()
        for words in _DIRECTIONS
        for found in re.finditer(f"(?=({words}))", name, re.I)
    }
    if numbered := _NUMBERED.fullmatch(name):
        stems[numbered[1],] = numbered[2]
    return stems


def _lookalikes(name: str, names: Collection[str]) -> list[str]:
    for stem in _stems(name):
        alike = (one for one in names if stem in _stems(one))
        if len(found := {_stems(one)[stem]: one for one in alike}) > 1:
            return [found[word] for word in sorted(found)]
    return []


def require_no_lookalikes(leaves: Mapping[str, Description], scalars: Collection[str]) -> None:
    """Of these leaves, which are in no family. `scalars` are the scene's with no other axes."""
    remedy = "If they are scalars, pass vectors=[]."
    for name, leaf in leaves.items():
        entries = [entry for part in leaf.components for entry in part.entries]
        channels = [entry.quantity for entry in entries if not entry.directions]
        if found := next(filter(None, (_lookalikes(one, channels) for one in channels)), None):
            raise UnsuitableGrid(
                f"the components {found} of {name!r} may be a vector's. If so, annotate them with "
                f"names like 'u_x' and 'u_y'. {remedy}"
            )
        if leaf.pseudo or any(entry.directions for entry in entries):
            continue
        if name in scalars and (found := _lookalikes(name, scalars)):
            raise UnsuitableGrid(
                f"the leaves {found} may be a vector's components. If so, pass "
                f"vectors=[{dict(zip('xyz', found, strict=False))}]. {remedy}"
            )
        if _FLOW.fullmatch(name):
            raise UnsuitableGrid(
                f"the values of {name!r} may have a direction. If so, call the axis of their "
                "components 'vector' in its dims, or without one pass "
                f"vectors=[{{'x': {name!r}}}]. {remedy}"
            )


def require_known_handedness(leaves: Mapping[str, Description]) -> None:
    """Few foreign formats say whether a leaf is a pseudo-quantity, and it is easily forgotten."""
    for name, leaf in leaves.items():
        if leaf.pseudo is not None:
            continue
        if _PSEUDO.search(name) or (leaf.components and _MAGNETIC.search(name)):
            raise UnsuitableGrid(
                f"by its name {name!r} is a pseudo-quantity, which a mirror flips once more. Call "
                f"annotate({name!r}, pseudo=True) on each scene, or with pseudo=False if it is not."
            )
        labels = [label for part in leaf.components for label in part.labels]
        if found := list(filter(_PSEUDO.search, labels)):
            raise UnsuitableGrid(
                f"by their names the components {found} of {name!r} are pseudo-quantities, which "
                "a mirror flips once more. Store them in a leaf with pseudo=True, or annotate "
                "pseudo=False if they are not."
            )
