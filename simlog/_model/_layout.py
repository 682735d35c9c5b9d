"""The structure of one write: its containers, keys, leaf names and dtypes, but not its shapes."""

import functools
import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from simlog._model import _dtypes
from simlog._model._caches import structure_cache
from simlog._model._leaves import CONTAINERS, NUMERIC, Kind
from simlog.errors import UNPARSABLE, Malformed
from simlog.proto import scene_pb2
from simlog.struct import MAX_DEPTH, key_text

UNNAMED = "unnamed"
MAX_NODES = 1 << 20
MAX_AXES = 64
MAX_NAME = 4096


class Item(NamedTuple):
    """A node as a walk meets it. Walks make plain tuples of this form, which is quicker."""

    key: Any  # a str; any other key as (its JSON,); None at the root and in lists and tuples
    kind: Kind
    size: int  # a container's children, or a leaf's axes
    dtype: np.dtype[Any] | None
    about: str
    shared: bool
    partial: bool


@dataclass(slots=True, eq=False)
class Node:
    key: Any
    name: str
    kind: Kind
    dtype: Any  # None for a container, and for another program's file until it is read
    ndim: int
    about: str
    shared: bool
    partial: bool
    index: int = -1  # among the layout's leaves; -1 for a container
    children: list["Node"] = field(default_factory=list)
    merges: bool = False  # with the container that it is written over

    @property
    def is_plain_dict(self) -> bool:
        return self.kind is Kind.DICT and not self.about

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))


class Layout:
    """Immutable, and shared between the scenes that have it. `id` is a hash of `data`.

    So writers need not agree on how to number their structures.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.id = structure_id(data)
        self.leaves: list[Node] = []
        try:
            structure = scene_pb2.Structure.FromString(data)
            messages, self.is_addition = structure.nodes, structure.is_addition
            self.is_appended = structure.is_appended
            if len(messages) > MAX_NODES:
                raise Malformed(f"a structure has more than {MAX_NODES} nodes")
            remaining = iter(messages)
            self.root = self._node(next(remaining), remaining, UNNAMED, UNNAMED, 0)
        except (DecodeError, StopIteration, *UNPARSABLE) as error:
            raise Malformed("a structure is malformed") from error
        if next(remaining, None) is not None:
            raise Malformed("a structure has nodes outside its root")
        # What a later write to the same frame replaces, one by one.
        self.top = (
            self.root.children if self.root.index < 0 and not self.root.about else [self.root]
        )
        self.is_sequence = self.root.kind in (Kind.LIST, Kind.TUPLE)
        self.keys = frozenset(node.key for node in self.top)

    def _node(self, message: Any, rest: Iterator[Any], key: Any, name: str, depth: int) -> Node:
        kind = Kind(message.kind)
        if depth > MAX_DEPTH:
            raise Malformed(f"a structure is nested more than {MAX_DEPTH} deep")
        if len(name) > MAX_NAME:
            raise Malformed(f"the name {name[:40]!r}... has more than {MAX_NAME} characters")
        if message.about and not isinstance(json.loads(message.about), dict):
            raise Malformed(f"the description of {name!r} is malformed")
        node = Node(key, name, kind, None, 0, message.about, message.shared, message.partial)
        if kind in CONTAINERS:
            node.merges = message.merges
            prefix = f"{name}." if depth or message.about else ""
            for position in range(message.count):
                child = next(rest)
                inner = _key(json.loads(child.key)) if kind is Kind.DICT else position
                path = prefix + key_text(inner)
                node.children.append(self._node(child, rest, inner, path, depth + 1))
            return node
        node.dtype = _dtypes.from_text(message.dtype) if message.dtype else None
        node.ndim = message.count
        if not _fits(node):
            raise Malformed(f"the leaf {name!r} has an impossible dtype or number of axes")
        node.index = len(self.leaves)
        self.leaves.append(node)
        return node

    @functools.cached_property
    def names(self) -> dict[str, bool]:
        """Of the top-level nodes and those in them, and whether only plain dicts have each."""
        names: dict[str, bool] = {}
        for node in (node for top in self.top for node in top.walk()):
            names[node.name] = node.is_plain_dict and names.get(node.name, True)
        return names


def _fits(leaf: Node) -> bool:
    if leaf.kind is Kind.ARRAY:
        return leaf.ndim <= MAX_AXES
    if leaf.kind in NUMERIC:
        return leaf.ndim == 0 and leaf.dtype is not None
    return leaf.ndim == 1 and leaf.dtype is not None and leaf.dtype == np.uint8


def structure_id(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")


@structure_cache(lambda data: len(data) // 10, unique=True)  # about 10 bytes a node
def parse_layout(data: bytes) -> Layout:
    """Raises Malformed if `data` is not a sound Structure."""
    return Layout(data)


@structure_cache(len)
def layout_of(items: Sequence[tuple[Any, ...]]) -> Layout:
    """The layout with these `Item`s, in depth-first order. Raises Malformed beyond the limits."""
    structure = scene_pb2.Structure()
    for key, kind, size, dtype, about, shared, partial in items:
        structure.nodes.add(
            kind=kind,
            key=json.dumps(key) if type(key) is str else key and key[0],
            count=size,
            dtype="" if dtype is None else _dtypes.to_text(dtype),
            about=about,
            shared=shared,
            partial=partial,
        )
    return parse_layout(structure.SerializeToString())


def with_merging(layout: Layout, containers: Collection[Node]) -> Layout:
    """The same, but with these of its containers marked as merging."""
    structure = scene_pb2.Structure.FromString(layout.data)
    for message, node in zip(structure.nodes, layout.root.walk(), strict=True):
        message.merges = node in containers
    return parse_layout(structure.SerializeToString())


@structure_cache(lambda layout, _: len(layout.leaves))
def as_addition(layout: Layout, is_appended: bool) -> Layout:
    """The same, for a write to a scene with checkpoints that is not their job's."""
    marks = scene_pb2.Structure(is_addition=True, is_appended=is_appended)
    return parse_layout(layout.data + marks.SerializeToString())


def flat_layout(abouts: Mapping[str, str]) -> Layout:
    """A dict of another program's arrays, whose dtypes are known only once they are read."""
    leaves = [Item(name, Kind.ARRAY, 0, None, text, False, False) for name, text in abouts.items()]
    return layout_of((Item(None, Kind.DICT, len(leaves), None, "", False, False), *leaves))


def item_key(key: Any) -> Any:
    """A built-in key as an `Item` holds it. Raises TypeError for one that cannot be stored."""
    return key if type(key) is str else (json.dumps(_key_data(key)),)


def _key_data(key: Any) -> Any:
    if type(key) is tuple:
        return [_key_data(part) for part in key]
    if type(key) is bytes:
        return {"bytes": key.hex()}
    if key is None or (type(key) in (str, bool, int, float) and key == key):
        return key
    raise TypeError(f"{key!r} is not a str, bytes, int, float, bool, None or a tuple of these")


def _key(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(_key(part) for part in data)
    return bytes.fromhex(data["bytes"]) if isinstance(data, dict) else data
