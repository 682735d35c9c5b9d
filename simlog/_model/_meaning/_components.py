"""The entries of a component axis: directions in space, or named channels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from simlog._model._meaning._names import XYZ, direction_named, names_components, names_vector

_SUFFIXED = re.compile(r"(.*?)([xyz]{1,2})")
# A component's leaf has a separator or a known quantity before its direction, unlike "dx".
_QUANTITIES = "[uvbejf]|vel|velocity|mom|momentum|vorticity|force|flux"
_COMPONENT_LEAF = re.compile(rf"(.+[_.]|(?:.+\.)?(?:{_QUANTITIES}))([xyz]{{1,2}})", re.I)


class Entry(NamedTuple):
    quantity: str  # "velocity_" of "velocity_x"; empty for a plain direction
    directions: tuple[str, ...]  # none for a scalar, one in a vector, two in a tensor


class Components(NamedTuple):
    """One component axis."""

    axis: int
    labels: tuple[str, ...]  # empty if nothing says what the entries are
    entries: tuple[Entry, ...]  # one for each label
    guessed: bool = False  # whether the labels are only the convention

    @property
    def directions(self) -> tuple[str, ...]:
        """The axis in space along which each entry points. Empty unless this is one vector."""
        if all(not quantity and len(along) == 1 for quantity, along in self.entries):
            return tuple(along[0] for _, along in self.entries)
        return ()

    @property
    def channels(self) -> tuple[str, ...]:
        """The names of entries that are drawn and exported apart. Empty for a vector."""
        return () if self.directions else self.labels

    def moved(self, images: Mapping[str, tuple[str, int]]) -> tuple[list[int], list[int]] | None:
        """Where each entry comes from, and its sign, once space is mirrored or turned.

        `images` takes a direction to its image: {"x": ("y", 1), "y": ("x", -1)} is a quarter turn.
        Directions that it leaves out stay. None if an entry has no label, or its image is missing.
        """
        places = {entry: n for n, entry in enumerate(self.entries)}
        sources, signs = [0] * len(places), [1] * len(places)
        for n, (quantity, along) in enumerate(self.entries):
            moves = [images.get(direction, (direction, 1)) for direction in along]
            image = tuple(direction for direction, _ in moves)
            # A symmetric tensor has "xy" and no "yx".
            place = places.get(Entry(quantity, image), places.get(Entry(quantity, image[::-1])))
            if place is None:
                return None
            sources[place], signs[place] = n, (-1) ** sum(sign < 0 for _, sign in moves)
        return (sources, signs) if places else None


def components_of(axis: int, labels: Sequence[str], space: Sequence[str]) -> Components:
    """Labels such as "x", "xy" or "velocity_x" have directions. Any other names a scalar."""
    spelt = {name.lower(): name for name in (*XYZ, *space)}

    def guess(label: str) -> Entry:
        if label.lower() in spelt:
            return Entry("", (spelt[label.lower()],))
        if match := _SUFFIXED.fullmatch(label.lower()):
            return Entry(label[: match.end(1)], tuple(spelt[letter] for letter in match[2]))
        return Entry(label, ())

    guesses = list(map(guess, labels))
    kin = Counter((quantity, len(along)) for quantity, along in guesses)
    entries = [
        # "density" and "flux" merely end in such a letter.
        one
        if len(one.quantity) < 2 or one.quantity[-1] in "_ ." or kin[one[0], len(one[1])] > 1
        else Entry(label, ())
        for label, one in zip(labels, guesses, strict=True)
    ]
    if len(set(entries)) < len(entries):  # As for "x" beside "X".
        entries = [Entry(label, ()) for label in labels]
    return Components(axis, tuple(labels), tuple(entries))


def split_components(names: Iterable[str], space: Sequence[str]) -> dict[str, Entry]:
    """The leaves that are named as one component each, such as "Vx", "E.y" or "stress_xy"."""
    spelt = {dim.lower(): dim for dim in (*XYZ, *space)}
    entries = {}
    for name in names:
        *quantity, last = re.split(r"[_.](?=[^_.]*$)", name)
        if quantity and last in space:
            entries[name] = Entry(name.removesuffix(last), (last,))
        elif match := _COMPONENT_LEAF.fullmatch(name):
            entries[name] = Entry(match[1], tuple(spelt[letter] for letter in match[2].lower()))
    return entries


def labelled_axes(
    shape: tuple[int, ...], dims: Sequence[str] | None, labels: Sequence[str]
) -> list[int]:
    """The axes whose entries the annotation `components` names: one, or the two of a tensor."""
    fitting = [axis for axis, length in enumerate(shape) if labels and length == len(labels)]
    if not fitting:
        return []
    is_vector = bool(components_of(0, labels, dims or ()).directions)
    if dims is None:
        for end, inner in ((len(shape) - 1, len(shape) - 2), (0, 1)):
            if end in fitting:
                is_tensor = is_vector and inner in fitting and len(shape) > 2
                return sorted({end, inner}) if is_tensor else [end]
        return []
    named = [axis for axis in fitting if names_components(dims[axis])]
    named = [axis for axis in named if names_vector(dims[axis]) == is_vector] or named
    if not named and not any(map(names_vector, dims) if is_vector else ()):
        named = [n for n in fitting if not direction_named(dims[n]) and dims[n] not in labels]
    return named[-2:] if is_vector and len(shape) > 2 else named[-1:]
