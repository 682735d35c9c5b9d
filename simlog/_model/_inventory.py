"""What a source holds, leaf by leaf, found without decoding it."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model._checking_annotations import KEYS
from simlog._model._layout import Node
from simlog._model._leaves import Form
from simlog._model._meaning import (
    Annotation,
    Declared,
    RunAnnotations,
    adapter_words,
    words_on_parts,
)
from simlog._model._source import STATIC, Frames, Source
from simlog._model._view import View
from simlog._model._wording import type_name
from simlog.errors import CorruptSceneError, MissingDataError, suggest

_FRAMES_AT_ONCE = 64
_NO_FRAMES = np.empty(0, np.int64)
_SHORT = 4  # An axis of up to this length may be taken for components.


@dataclass(eq=False)
class Leaf:
    """One leaf over all frames."""

    name: str
    path: tuple[str, ...]  # the parts of the name; a key may have a dot in it
    static: bool
    frames: int = 0  # how many have it
    nodes: list[Node] = field(default_factory=list)  # one for each view that has it
    # The rest is known from the frames that were looked at.
    forms: dict[Form, list[list[int]]] = field(default_factory=dict)  # with groups of their frames
    seen: int = 0
    lossy: int = 0  # in how many of the seen frames
    seen_bytes: int = 0
    seen_stored_bytes: int = 0
    codecs: set[str] = field(default_factory=set)

    @property
    def estimated(self) -> bool:
        return not self.static and self.seen < self.frames

    def _in_all(self, size: int) -> int:
        return round(size * self.frames / self.seen) if self.estimated and self.seen else size

    @property
    def stored_bytes(self) -> int:
        return self._in_all(self.seen_stored_bytes)

    @property
    def decoded_bytes(self) -> int:
        return self._in_all(self.seen_bytes)

    def extremes(self) -> list[tuple[list[int], list[int]]]:
        """For each number of axes that the leaf has had, their least and greatest lengths."""
        shapes = {form.shape for form in self.forms if form.is_numeric}
        groups = itertools.groupby(sorted(shapes, key=len), len)
        lengths = [list(zip(*shapes, strict=True)) for _, shapes in groups]
        return [(list(map(min, axes)), list(map(max, axes))) for axes in lengths]

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys(type_name(form.kind, form.dtype) for form in self.forms))


@dataclass(frozen=True, eq=False)
class Series:
    """The leaves that were written in the same frames."""

    names: tuple[str, ...]
    frames: NDArray[np.int64]


def few_frames(frames: Frames) -> list[int]:
    """The first, the middle and the last, or else STATIC."""
    if (last := len(frames) - 1) < 0:
        return [STATIC]
    return [int(frames[position]) for position in sorted({0, round(last / 2), last})]


class Inventory:
    """The leaves of a source, the frames that have each, and their annotations.

    These come from the index alone. `look` reads the shapes and dtypes of some frames too.
    """

    def __init__(self, source: Source, declared: Declared | None = None) -> None:
        """`declared` takes the place of the source's annotations."""
        self.source = source
        self._declared_instead = declared
        self.views = source.views()
        self.static = source.view(STATIC)
        self._every_view = [*(view for view, _ in self.views), self.static]
        self._typical: dict[str, int] = {}
        self._known_forms: dict[tuple[str, int], Form] = {}  # by leaf and frame
        self._last_forms: dict[str, tuple[int, Form]] = {}
        self._frames_with: dict[tuple[str, ...], NDArray[np.int64]] = {}
        self._merged: dict[tuple[int, ...], NDArray[np.int64]] = {}  # by the views' positions

    @functools.cached_property
    def leaves(self) -> dict[str, Leaf]:
        """Those of all frames, static ones too, in the order of appearance."""
        leaves: dict[str, Leaf] = {}
        for view, frames in self.views or [(self.static, _NO_FRAMES)]:
            for name, (_, node) in view.leaves.items():
                if name not in leaves:
                    leaves[name] = Leaf(name, _path(name, view), name in view.static_names)
                leaves[name].frames += len(frames)
                leaves[name].nodes.append(node)
        return leaves

    @functools.cached_property
    def series(self) -> list[Series]:
        """Each leaf that is not static is in one. Those with the most frames come first."""
        having: dict[str, list[int]] = {}
        for number, (view, _) in enumerate(self.views):
            for name in view.leaves:
                if name not in view.static_names:
                    having.setdefault(name, []).append(number)
        groups: dict[tuple[int, ...], list[str]] = {}
        for name, numbers in having.items():
            groups.setdefault(tuple(numbers), []).append(name)
        found = [
            Series(tuple(names), self._frames_in(numbers)) for numbers, names in groups.items()
        ]
        return sorted(found, key=lambda one: -len(one.frames))

    def frames_with(self, names: Collection[str]) -> NDArray[np.int64]:
        """The frames that have all these leaves or subtrees."""
        if (key := tuple(names)) not in self._frames_with:
            numbers = tuple(
                number
                for number, (view, _) in enumerate(self.views)
                if all(name in view.leaves or name in view.containers for name in key)
            )
            self._frames_with[key] = self._frames_in(numbers)
        return self._frames_with[key]

    def _frames_in(self, views: tuple[int, ...]) -> NDArray[np.int64]:
        """The frames that show any of these views. All leaves that have those share the array."""
        if len(views) < 2:
            return self.views[views[0]][1] if views else _NO_FRAMES
        if views not in self._merged:
            frames = np.concatenate([self.views[number][1] for number in views])
            frames.sort()
            self._merged[views] = frames
        return self._merged[views]

    def _node(self, name: str) -> Node | None:
        """Of a leaf or a container, in the first frame that has it."""
        for view in self._every_view:
            if name in view.leaves:
                return view.leaves[name][1]
            if name in view.containers:
                return view.containers[name]
        return None

    def nodes_of(self, name: str) -> list[Node]:
        """One for each view that has the leaf."""
        return [view.leaves[name][1] for view in self._every_view if name in view.leaves]

    def has_leaf(self, name: str) -> bool:
        return name in self.static.leaves or any(name in view.leaves for view, _ in self.views)

    def leaf_for(self, name: str) -> str:
        """`name` if it is a leaf, or the leaf with the numbers of a masked array or a DataArray."""
        if found := name if self.has_leaf(name) else self.said.main_leaf(name):
            return found
        hint = suggest(name, self.leaves)
        raise MissingDataError(f"{self.source.path} has no leaf {name!r}.{hint}")

    def frames_of(self, name: str) -> NDArray[np.int64]:
        """The frames in which a leaf was written: none, if it is static."""
        return _NO_FRAMES if name in self.static.leaves else self.frames_with([name])

    def frame_with(self, name: str, frame: int) -> int:
        """Where a leaf was last written by this frame, or else its first frame, or STATIC."""
        frames = self.frames_of(self.leaf_for(name))
        if not len(frames):
            return STATIC
        return int(frames[max(int(np.searchsorted(frames, frame, "right")) - 1, 0)])

    def form(self, name: str, frame: int) -> Form:
        """A leaf's form in a frame. Of the frames that only this asks for, the last is cached."""
        if (name, frame) in self._known_forms:
            return self._known_forms[name, frame]
        last = self._last_forms.get(name)
        if last is None or last[0] != frame:
            last = self._last_forms[name] = frame, self.source.describe([frame], [name])[0][0]
        return last[1]

    def typical_frame(self, name: str) -> int:
        """The leaf's first; or if it is small there, its largest of the first, middle and last.

        A cloud of points may begin empty, and would then pass for something else.
        """
        if name not in self._typical:
            sizes: dict[int, int] = {}
            probes = few_frames(self.frames_of(self.leaf_for(name)))
            for frame in probes:
                try:
                    form = self._known_forms[name, frame] = self.form(name, frame)
                except CorruptSceneError:
                    if frame == probes[-1] and not sizes:
                        raise
                    continue
                sizes[frame] = form.size if form.is_numeric else -1
                too_short = 0 if self.annotation(name, form.about).dims else _SHORT
                if form.is_numeric and all(length > too_short for length in form.shape):
                    break
            self._typical[name] = max(sizes, key=sizes.__getitem__)
        return self._typical[name]

    def typical_form(self, name: str) -> Form:
        return self.form(name, self.typical_frame(name))

    @functools.cached_property
    def said(self) -> RunAnnotations:
        return RunAnnotations(self._node, lambda: self.leaves, self._declared, self.static.leaves)

    def annotation(self, name: str, about: str | None = None) -> Annotation:
        """What is said of a leaf. `about` is that of one of its forms; by default, of the first."""
        said = self.said.of(name, about)
        if self.source.format == "phiflow1":
            return dataclasses.replace(said, reversed_components=True)
        return said

    def is_constant(self, name: str) -> bool:
        """Whether it is static, or the axis of an xarray object that is the same in all frames."""
        is_same = len({node.about for node in self.nodes_of(name)}) == 1
        return name in self.static.leaves or (is_same and self.annotation(name).has_checksum)

    def debuts(self) -> list[int]:
        """Frames that between them show every leaf that is not static."""
        known, frames = set(self.static.leaves), []
        for view, some in self.views:
            if not view.leaves.keys() <= known:
                known |= view.leaves.keys()
                frames.append(int(some[0]))
        return frames

    def annotations(self) -> dict[str, dict[str, Any]]:
        """What the leaves say of themselves, overlaid with what was declared."""
        found: dict[str, dict[str, Any]] = {}
        for view in self._every_view:
            for node in (*view.containers.values(), *(node for _, node in view.leaves.values())):
                about = adapter_words(node.about)
                each = {node.name: about, **words_on_parts(node.name, about)}
                for name, described in each.items():
                    if values := {key: described[key] for key in KEYS if key in described}:
                        found.setdefault(name, values)
        for name, declared in self._declared.items():
            found[name] = {**found.get(name, {}), **declared}
        return found

    @functools.cached_property
    def _declared(self) -> Declared:
        return self.source.declared() if self._declared_instead is None else self._declared_instead

    def look(
        self,
        frames: Frames,
        names: Iterable[str] | None = None,
        *,
        sizes: bool = False,
        sample: bool = False,
        guard: Callable[[], contextlib.AbstractContextManager[Any]] | None = None,
        advance: Callable[[int], object] = int,
    ) -> None:
        """Learn the forms of these leaves, or of all, in the ascending `frames` and if static.

        With `sample`, frames of one view are taken to be alike if three of them are. With `guard`,
        each frame is looked at inside one, so that an error can be noted and passed over.
        """
        chosen = self.leaves.keys() if names is None else set(names)
        step, asked = 1 if guard else _FRAMES_AT_ONCE, np.asarray(frames, np.int64)
        for view, having in [(self.static, None), *self.views]:
            own = view.leaves.keys() if having is None else view.leaves.keys() - view.static_names
            wanted = [name for name in view.leaves if name in own and name in chosen]
            some = [STATIC] if having is None else _common(having, asked)
            groups: dict[tuple[Form, ...], list[int]] = {}
            if sample and wanted and some:
                rows = {tuple(self.source.describe([one], wanted)[0]) for one in few_frames(some)}
                if len({tuple(map(_likeness, row)) for row in rows}) == 1:
                    groups[max(rows, key=_length)], some = some, []
            for start in range(0, len(some) if wanted else 0, step):
                with (guard or contextlib.nullcontext)():
                    batch = some[start : start + step]
                    found = self.source.describe(batch, wanted, sizes=sizes)
                    for frame, forms in zip(batch, found, strict=True):
                        row = self._weigh(wanted, forms) if sizes else tuple(forms)
                        groups.setdefault(row, []).append(frame)
                advance(len(batch) * (having is not None))
            for row, members in groups.items():
                for name, form in zip(wanted, row, strict=True):
                    self._see(self.leaves[name], form, members)

    def _weigh(self, names: Sequence[str], forms: Sequence[Form]) -> tuple[Form, ...]:
        for name, form in zip(names, forms, strict=True):
            leaf = self.leaves[name]
            leaf.seen_stored_bytes += form.stored_bytes
            leaf.lossy += form.is_lossy
            leaf.codecs |= form.codecs
        return tuple([Form(*form[:4]) for form in forms])

    def _see(self, leaf: Leaf, form: Form, frames: list[int]) -> None:
        self._known_forms[leaf.name, frames[0]] = form
        leaf.forms.setdefault(form, []).append(frames)
        leaf.seen += len(frames)
        leaf.seen_bytes += len(frames) * form.nbytes


def _common(first: NDArray[np.int64], second: NDArray[np.int64]) -> list[int]:
    """Of two ascending arrays. It takes time and room only for the shorter."""
    few, many = sorted((first, second), key=len)
    return few[many.take(many.searchsorted(few), mode="clip") == few].tolist()


def _likeness(form: Form) -> object:
    """The length of text or of a random state says nothing of the leaf's shape."""
    return form if form.is_numeric else form.kind


def _length(row: Sequence[Form]) -> int:
    return sum(math.prod(form.shape) for form in row)


def _path(name: str, view: View) -> tuple[str, ...]:
    dots = [n for n, letter in enumerate(name) if letter == "." and name[:n] in view.containers]
    return tuple(name[a + 1 : b] for a, b in itertools.pairwise([-1, *dots, len(name)]))
