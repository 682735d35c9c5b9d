"""What a source holds, leaf by leaf, found without decoding it."""

import contextlib
import functools
import itertools
import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model._annotations import KEYS
from simlog._model._axes import Axes, axes_of
from simlog._model._layout import Node
from simlog._model._leaves import Form
from simlog._model._source import STATIC, Frames, Source
from simlog._model._view import View
from simlog._model._wording import type_name

_FRAMES_AT_ONCE = 64


@dataclass(eq=False)
class Leaf:
    """One leaf over all frames."""

    name: str
    path: tuple[str, ...]  # the parts of the name; a key may have a dot in it
    static: bool
    frames: int = 0  # how many have it
    nodes: list[Node] = field(default_factory=list)  # one for each view that has it
    # The rest is known from the frames that were looked at.
    about: dict[str, Any] = field(default_factory=dict)  # its array adapter's words, in the first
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


class Survey:
    """It starts from the index alone. `look` adds the shapes of some frames."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.views = source.views()
        self.static = source.view(STATIC)

    @functools.cached_property
    def leaves(self) -> dict[str, Leaf]:
        """Those of all frames, static ones too, in the order of appearance."""
        leaves: dict[str, Leaf] = {}
        for view, frames in self.views or [(self.static, np.empty(0, np.int64))]:
            for name, (_, node) in view.leaves.items():
                if name not in leaves:
                    leaves[name] = Leaf(name, _path(name, view), name in view.static_names)
                leaves[name].frames += len(frames)
                leaves[name].nodes.append(node)
        return leaves

    def frames_with(self, names: Collection[str]) -> NDArray[np.int64]:
        """The frames that have all these leaves."""
        groups = [some for view, some in self.views if all(name in view.leaves for name in names)]
        if len(groups) == 1:
            return groups[0]
        return np.sort(np.concatenate([np.empty(0, np.int64), *groups]))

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
        for view in (*(view for view, _ in self.views), self.static):
            for node in (*view.containers.values(), *(node for _, node in view.leaves.values())):
                about = _said(node.about)
                for name, described in {node.name: about, **_parts(node.name, about)}.items():
                    if values := {key: described[key] for key in KEYS if key in described}:
                        found.setdefault(name, values)
        for name, values in self.source.declared().items():
            found[name] = {**found.get(name, {}), **values}
        return found

    def about(self, name: str) -> dict[str, Any]:
        """All that is said of a leaf: its array adapter's words, overlaid with its annotation."""
        leaf = self.leaves[name]
        if not leaf.forms:
            self.look(self.frames_with([name])[:1], [name])
        return {**leaf.about, **self._declared.get(name, {})}

    @functools.cached_property
    def _declared(self) -> dict[str, dict[str, Any]]:
        return self.source.declared()

    def axes(self, name: str, shape: tuple[int, ...] | None = None) -> Axes:
        """What the axes of a leaf mean, in this shape or else in the first that was seen."""
        about, forms = self.about(name), self.leaves[name].forms
        if shape is None:
            shape = next((form.shape for form in forms if form.is_numeric), ())
        format = getattr(self.source, "format", "")
        return axes_of(shape, about, repr(name), format, self.coordinates(about.get("dims", ())))

    def coordinates(self, dims: Iterable[str]) -> dict[str, NDArray[np.float64]]:
        """Of those axes that have a static leaf of their name, with that axis alone."""
        known = (dim for dim in dims if dim in self.leaves and self.leaves[dim].static)
        names = [dim for dim in known if list(self.about(dim).get("dims", ())) == [dim]]
        found = self.source.leaves(STATIC, names) if names else {}
        return {
            name: one.array.astype(np.float64)
            for name, one in found.items()
            if one.form.is_numeric and one.array.ndim == 1 and one.array.dtype.kind in "fiu"
        }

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
        step = 1 if guard else _FRAMES_AT_ONCE
        for view, having in [(self.static, None), *self.views]:
            own = view.leaves.keys() if having is None else view.leaves.keys() - view.static_names
            wanted = [name for name in view.leaves if name in own and name in chosen]
            some = [STATIC] if having is None else having[np.isin(having, frames)].tolist()
            groups: dict[tuple[Form, ...], list[int]] = {}
            if sample and wanted and some:
                probes = sorted({some[0], some[len(some) // 2], some[-1]})
                rows = {tuple(self.source.describe([one], wanted)[0]) for one in probes}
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
                    self._see(self.leaves[name], view, form, members)

    def _weigh(self, names: Sequence[str], forms: Sequence[Form]) -> tuple[Form, ...]:
        for name, form in zip(names, forms, strict=True):
            leaf = self.leaves[name]
            leaf.seen_stored_bytes += form.stored_bytes
            leaf.lossy += form.is_lossy
            leaf.codecs |= form.codecs
        return tuple([Form(*form[:4]) for form in forms])

    def _see(self, leaf: Leaf, view: View, form: Form, frames: list[int]) -> None:
        if not leaf.forms:
            leaf.about = _about(leaf.name, view.containers, form)
            if "coordinates" in leaf.about and _moves(leaf):
                del leaf.about["coordinates"]  # Those of one frame would misplace the others.
        leaf.forms.setdefault(form, []).append(frames)
        leaf.seen += len(frames)
        leaf.seen_bytes += len(frames) * form.nbytes


def _moves(leaf: Leaf) -> bool:
    abouts = {node.about or "{}" for node in leaf.nodes}
    return len({str(json.loads(one).get("coordinates")) for one in abouts}) > 1


def _likeness(form: Form) -> object:
    """The length of text or of a random state says nothing of the leaf's shape."""
    return form if form.is_numeric else form.kind


def _length(row: Sequence[Form]) -> int:
    return sum(math.prod(form.shape) for form in row)


def _path(name: str, view: View) -> tuple[str, ...]:
    dots = [n for n, letter in enumerate(name) if letter == "." and name[:n] in view.containers]
    return tuple(name[a + 1 : b] for a, b in itertools.pairwise([-1, *dots, len(name)]))


def _parts(owner: str, about: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """What a compound object says of its parts. The names of a mesh's leaves start at it, too."""
    found = {}
    prefix = f"{owner}." if owner else ""
    for key, part in about.get("parts", {}).items():
        if mesh := part.get("mesh"):
            part = {**part, "mesh": mesh | {n: prefix + mesh[n] for n in ("points", "cells")}}
        found[prefix + key] = part
    return found


def _said(text: str) -> dict[str, Any]:
    """A node's description. xarray's names the axis of components, unless that was split off."""
    about: dict[str, Any] = json.loads(text or "{}")
    if "xarray" in about and (dim := about["xarray"].get("components")) in about.get("dims", ()):
        about["components"] = about["labels"][dim]
    return about


def _about(name: str, containers: Mapping[str, Node], form: Form) -> dict[str, Any]:
    """A compound object describes its parts."""
    about: dict[str, Any] = {}
    for owner in ("", *(name[:n] for n, letter in enumerate(name) if letter == ".")):
        if owner in containers and (whole := containers[owner].about):
            about |= _parts(owner, json.loads(whole)).get(name, {})
    about |= _said(form.about)
    if about.keys() == {"dims"} and about["dims"][-2:] == ["x", "vector"]:
        # Only PhiFlow 1's files are described so. Read by its convention, they have a batch axis,
        # and their components are in the order of the axes.
        first, *space, _ = about["dims"]
        about |= {"phiflow": 1, "labels": {"vector": space} if first == "batch" else {}}
    return about
