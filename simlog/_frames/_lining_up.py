"""The frames of one leaf, lined up with its first: in their units, axes and components.

A frame is stored as it was given, so that it can be restored exactly. What `annotate` said holds
for all frames alike, so only the words of the leaf's array adapter can differ between them.
"""

import dataclasses
import json
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from simlog._frames._aligned import AlignedSource
from simlog._model import (
    Alignment,
    Description,
    Form,
    Layout,
    Shape,
    Source,
    View,
    adapter_words,
    align,
    interpret,
    parse_annotation,
    structure_cache,
    unit_conversion,
    words_on_parts,
)

_AXIS_WORDS = ("dims", "types", "labels", "components")


class Meaning(NamedTuple):
    """What an adapter said of a leaf in one write."""

    words: Mapping[str, Any]
    outline: Hashable  # Writes with equal outlines are lined up already.


@structure_cache(lambda layout: len(layout.leaves))
def meanings_in(layout: Layout) -> dict[str, Meaning]:
    """Of those leaves that have units or named axes."""
    on_parts: dict[str, dict[str, Any]] = {}
    for node in layout.root.walk():
        if node.index < 0 and node.about:
            on_parts |= words_on_parts(node.name, json.loads(node.about))
    found = {}
    for leaf in layout.leaves:
        if not (leaf.about or leaf.name in on_parts):
            continue
        words = on_parts.get(leaf.name, {}) | adapter_words(leaf.about)
        said = parse_annotation(words)
        if said.units or said.dims:
            bounds = said.bounds if isinstance(said.bounds, Mapping) else {}
            places = {**bounds, **said.positions}
            falling = frozenset(dim for dim, ends in places.items() if ends and ends[-1] < ends[0])
            labels = said.components, tuple(sorted(said.labels.items()))
            found[leaf.name] = Meaning(words, (said.units, said.dims, labels, falling))
    return found


def _meanings_shown(view: View) -> Iterator[tuple[str, Meaning]]:
    for write, layout in enumerate(view.frame_layouts):
        for name, meaning in meanings_in(layout).items():
            if name in view.leaves and view.leaves[name][0] == write:
                yield name, meaning


def meanings_of(source: Source, *, but: int | None = None) -> dict[str, list[tuple[int, Meaning]]]:
    """For each leaf, the first frame with each of its outlines, in order. `but` is passed over."""
    found: dict[str, dict[Hashable, tuple[int, Meaning]]] = {}
    for view, frames in source.views():
        first = next((int(frame) for frame in frames[:2] if frame != but), None)
        if first is None:
            continue
        for name, meaning in _meanings_shown(view):
            found.setdefault(name, {}).setdefault(meaning.outline, (first, meaning))
    return {name: list(firsts.values()) for name, firsts in found.items()}


class Standard:
    """What a leaf's frames are lined up with: the first that names units, and that names axes."""

    def __init__(self, source: Source, name: str, firsts: list[tuple[int, Meaning]]) -> None:
        self._name, self._path = name, source.path
        self._units: tuple[int, str] | None = None
        self._axes: tuple[int, Mapping[str, Any], Shape] | None = None
        for frame, meaning in firsts:
            said = parse_annotation(meaning.words)
            if said.units and not self._units:
                self._units = frame, said.units
            if said.dims and not self._axes:
                self._axes = frame, meaning.words, source.describe([frame], [name])[0][0].shape

    def alignment(
        self, words: Mapping[str, Any], shape: Shape, where: str
    ) -> tuple[Alignment, dict[str, Any]]:
        """For a frame of the leaf, with the words that hold afterwards. Raises InputError."""
        alignment, changed, said = Alignment(), {}, parse_annotation(words)
        # Frames with another number of axes are never stacked, so they cannot be mistaken.
        if self._axes and said.dims and len(shape) == len(self._axes[2]):
            frame, first_words, first_shape = self._axes
            first = self._without_units(first_words, first_shape)
            own = self._without_units(words, shape)
            alignment = align(first, own, f"frame {frame} of {self._path}", where)
            if not alignment.is_identity or first.dims != own.dims:
                changed = _axis_words(first_words, first, own, alignment)
        if self._units and said.units:
            frame, changed["units"] = self._units
            what = f"{self._name!r} in {where} to its units in frame {frame} of {self._path},"
            conversion = unit_conversion(said.units, changed["units"], what)
            alignment = dataclasses.replace(alignment, conversion=conversion)
        return alignment, changed

    def _without_units(self, words: Mapping[str, Any], shape: Shape) -> Description:
        return interpret(self._name, shape, parse_annotation({**words, "units": None}))


def _axis_words(
    first_words: Mapping[str, Any],
    first: Description,
    own: Description,
    alignment: Alignment,
) -> dict[str, Any]:
    """The first frame's names, with this frame's own places, since a grid may move."""
    changed: dict[str, Any] = {key: first_words.get(key) for key in (*_AXIS_WORDS, "xarray")}
    if not any(axis.positions is not None for axis in own.axes):
        return changed
    changed |= {"bounds": {}, "coordinates": {}}
    for axis in first.axes:
        partner = own.axes[alignment.order[axis.index] if alignment.order else axis.index]
        step = -1 if axis.index in alignment.reversed_axes else 1
        if partner.bounds:
            changed["bounds"][axis.name] = partner.bounds[::step]
        if partner.is_stretched and partner.positions is not None:
            changed["coordinates"][axis.name] = partner.positions[::step].tolist()
    return changed


class _LinedUp(AlignedSource):
    def __init__(self, source: Source, mixed: dict[str, list[tuple[int, Meaning]]]) -> None:
        super().__init__(source)
        self._mixed = mixed
        self._standards: dict[str, Standard] = {}

    def changes(self, name: str) -> bool:
        return name in self._mixed

    def alignment(self, name: str, frame: int, form: Form) -> tuple[Alignment, str]:
        view = self.view(frame)
        meaning = meanings_in(view.layouts[view.leaves[name][0]]).get(name)
        if meaning is None or meaning.outline == self._mixed[name][0][1].outline:
            return Alignment(), form.about
        if name not in self._standards:
            self._standards[name] = Standard(self.source, name, self._mixed[name])
        standard = self._standards[name]
        alignment, changed = standard.alignment(meaning.words, form.shape, f"frame {frame}")
        words = json.loads(form.about or "{}") | changed
        return alignment, json.dumps({key: one for key, one in words.items() if one is not None})


def lined_up(source: Source) -> Source:
    """`source` itself, unless the frames of some leaf differ in their meaning."""
    if len(source.views()) < 2:
        return source
    mixed = {name: firsts for name, firsts in meanings_of(source).items() if len(firsts) > 1}
    return _LinedUp(source, mixed) if mixed else source
