"""What is said of all leaves of a run, and which leaves serve others as masks or coordinates."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from simlog._model._meaning._annotation import (
    Annotation,
    Mask,
    adapter_words,
    parse_annotation,
    words_on_parts,
)

if TYPE_CHECKING:
    from simlog._model import Layout, Node

Purpose = Literal["values", "coordinate", "mask", "mesh", "detail"]
Declared = Mapping[str, Mapping[str, Any]]  # what `annotate` or a file said, by leaf


class Service(NamedTuple):
    """What a leaf does for another."""

    purpose: Purpose
    client: str  # the first leaf that it serves


def _split(name: str) -> tuple[str, str]:
    """The prefix that a leaf shares with its siblings, and its key."""
    key = name.rpartition(".")[2]
    return name.removesuffix(key), key


class RunAnnotations:
    """The `Annotation` of each leaf. Each is parsed when asked for, so wide states stay cheap.

    `find` gives the node of a leaf or a container, and `names` lists the leaves.
    """

    def __init__(
        self,
        find: Callable[[str], Node | None],
        names: Callable[[], Iterable[str]],
        declared: Declared,
        static: Container[str],
    ) -> None:
        self._static = static
        self._find, self._names, self._declared = find, names, declared
        self._known: dict[tuple[str, str], Annotation] = {}
        self._parts: dict[str, dict[str, dict[str, Any]]] = {}

    def is_leaf(self, name: str) -> bool:
        node = self._find(name)
        return node is not None and node.index >= 0

    def main_leaf(self, name: str) -> str | None:
        """The leaf with the numbers of a masked array or a DataArray, each of which has several."""
        if self._own_mask(f"{name}.data"):
            return f"{name}.data"
        owner = self._find(name)
        is_array = owner is not None and '"dims"' in owner.about
        return f"{name}.values" if is_array and self.is_leaf(f"{name}.values") else None

    def _own_mask(self, name: str) -> str | None:
        """NumPy's masked arrays are stored as data, mask and fill_value; pandas' lack the last."""
        prefix, key = _split(name)
        if key != "data" or not self.is_leaf(name):
            return None
        mask, owner = self._find(f"{prefix}mask"), self._find(prefix[:-1])
        is_pandas = owner is not None and '"dtype"' in owner.about
        if mask is None or mask.dtype != bool:
            return None
        return mask.name if is_pandas or self.is_leaf(f"{prefix}fill_value") else None

    def of(self, name: str, about: str | None = None) -> Annotation:
        """`about` is what the leaf's adapter said in some frame; by default, in the first."""
        if about is None:
            node = self._find(name)
            about = node.about if node else ""
        if (name, about) not in self._known:
            said = parse_annotation(self._words(name, about))
            if mask := self._own_mask(name):
                masks = (Mask(mask, False), *said.missing.masks)
                said = dataclasses.replace(
                    said, missing=dataclasses.replace(said.missing, masks=masks)
                )
            self._known[name, about] = said
        return self._known[name, about]

    def _words(self, name: str, about: str) -> dict[str, Any]:
        """Those of the objects around a leaf, then its adapter's, then those that were declared."""
        words: dict[str, Any] = {}
        for outer in ("", *(name[:n] for n, letter in enumerate(name) if letter == ".")):
            words |= self._words_on_parts(outer).get(name, {})
        words |= adapter_words(about)
        owner = _split(name)[0][:-1]
        if owner in self._declared and self.main_leaf(owner) == name:
            words |= self._declared[owner]
        return words | dict(self._declared.get(name, {}))

    def _words_on_parts(self, owner: str) -> dict[str, dict[str, Any]]:
        if owner not in self._parts:
            node = self._find(owner)
            self._parts[owner] = words_on_parts(
                owner, json.loads(node.about or "{}") if node else {}
            )
        return self._parts[owner]

    def axis_leaf(self, name: str, dim: str) -> str | None:
        """The leaf that is named after an axis of another, and has that axis alone.

        A static one need not say so.
        """
        for other in (_split(name)[0] + dim, dim):
            if (node := self._find(other)) and node.index >= 0:
                dims = self.of(other).dims
                if dims == (dim,) or (dims is None and node.ndim == 1 and other in self._static):
                    return other
        pdebench = f"{dim}-coordinate"
        return pdebench if self.is_leaf(pdebench) else None

    @functools.cached_property
    def services(self) -> dict[str, Service]:
        """For each leaf that is a mask, a coordinate or a part of a mesh, what it serves."""
        found: dict[str, Service] = {}
        mesh_objects: dict[str, str] = {}
        stored = list(self._names())
        for name in dict.fromkeys([*stored, *self._declared]):
            name = self.main_leaf(name) or name
            for other, purpose in self.needed_by(name):
                found.setdefault(other, Service(purpose, name))
            mesh = self.of(name).mesh
            if mesh and "mesh" not in self._declared.get(name, {}):
                mesh_objects.setdefault(_split(mesh.points)[0], name)
        for name in stored:
            said = self.of(name)
            if said.is_coordinate:
                found.setdefault(name, Service("coordinate", name))
            for prefix, client in mesh_objects.items():
                if name.startswith(prefix) and not (said.mesh or said.dims):
                    found.setdefault(name, Service("detail", client))
        return found

    def needed_by(self, name: str) -> Iterable[tuple[str, Purpose]]:
        said = self.of(name)
        if said.mesh:
            yield said.mesh.points, "mesh"
            yield said.mesh.cells, "mesh"
        for mask in said.missing.masks:
            yield mask.leaf, "mask"
        if self._own_mask(name):
            yield f"{_split(name)[0]}fill_value", "detail"
        for other in said.coordinates.values():
            yield self.main_leaf(other) or other, "coordinate"
        for dim in said.dims or ():
            if (axis := self.axis_leaf(name, dim)) and axis != name:
                yield axis, "coordinate"


def annotations_in(layout: Layout, declared: Declared) -> RunAnnotations:
    """For a writer, which has one write and no survey."""
    nodes = {node.name: node for node in layout.root.walk()}
    leaves = [leaf.name for leaf in layout.leaves]
    return RunAnnotations(nodes.get, lambda: leaves, declared, static=nodes)  # Any of them may be.
