"""What each rank says of its state before any of it is written."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c

from simlog._codec import octets
from simlog._model import NUMERIC, Kind, Layout, Snapshot, structure_cache
from simlog._store.ranks._boxes import ShardBoxes
from simlog.errors import InputError


class RankReport(NamedTuple):
    arguments: str
    digest: bytes  # of `described`, which itself travels only if the ranks disagree
    claims: dict[str, ShardBoxes]
    checksum: bytes  # likewise, of `checksums_of`
    has_lost_file: bool
    digests: dict[str, list[bytes]]  # of each box of a static shard


def shard_boxes_of(snapshot: Snapshot) -> dict[str, ShardBoxes]:
    leaves = snapshot.layout.leaves
    return {
        leaves[index].name: ShardBoxes(
            one.shape, tuple((at, array.shape) for at, array in one.held)
        )
        for index, one in snapshot.boxes.items()
    }


def checksums_of(snapshot: Snapshot, *, with_generators: bool) -> dict[str, object]:
    """Of the leaves that are no shards."""
    found: dict[str, object] = {}
    for leaf, array in zip(snapshot.layout.leaves, snapshot.arrays, strict=True):
        if leaf.index not in snapshot.boxes and (
            with_generators or leaf.kind is not Kind.GENERATOR
        ):
            values: Any = octets(np.ascontiguousarray(array)) if array.nbytes else b""
            found[leaf.name] = array.shape, crc32c(values)
    return found


def described(layout: Layout, shards: tuple[int, ...], is_checkpoint: bool) -> dict[str, str]:
    """By name, what the ranks must agree on. A checkpoint gives all of them the first's types."""
    found = {}
    for node in layout.root.walk() if is_checkpoint else layout.leaves:
        is_shard, words = node.index in shards, node.kind.name.lower().replace("_", " ")
        if node.index >= 0:
            values = f"{node.dtype} with {node.ndim} axes"
            words = values if node.kind in NUMERIC and not is_checkpoint else f"{words}, {values}"
        about = f" {node.about}" if node.about and (is_shard or is_checkpoint) else ""
        found[node.name] = f"a shard of {words}{about}" if is_shard else words + about
    return found


@structure_cache(lambda layout, shards, is_checkpoint: len(layout.leaves))
def digest_of(layout: Layout, shards: tuple[int, ...], is_checkpoint: bool) -> bytes:
    return checksum_of(described(layout, shards, is_checkpoint))


def checksum_of(by_name: Mapping[str, object]) -> bytes:
    return hashlib.sha256(ascii(sorted(by_name.items())).encode()).digest()[:16]


def disagreement(rank: int, first: Mapping[str, str], other: Mapping[str, str]) -> InputError:
    name = next(name for name in (*first, *other) if first.get(name) != other.get(name))
    return InputError(
        f"The ranks disagree on {name!r}: on rank 0 it is {first.get(name, 'absent')}, and on rank "
        f"{rank} {other.get(name, 'absent')}. All must give the same names and dtypes."
    )


def differing(checksums: list[dict[str, object]]) -> list[str]:
    """The leaves that are no shards, and are not the same on all ranks."""
    first, *others = checksums
    return [name for name in first if any(one.get(name) != first[name] for one in others)]
