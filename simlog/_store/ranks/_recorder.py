"""A collective write. Each rank appends its parts to a file of its own, and then the first appends
the entry that names them, and so makes the frame exist for all."""

import contextlib
import errno
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simlog._model import STATIC, Coding, Shape, Snapshot, digest
from simlog._storage import Storage, attempt, disk_of
from simlog._store.journal import PACKED_BELOW
from simlog._store.log import PartWriter, limit_of, parted, range_of, relative_bound
from simlog._store.ranks._boxes import Box, Claim, arranged
from simlog._store.ranks._offers import (
    Offer,
    checksum_of,
    checksums_of,
    claims_of,
    described,
    differing,
    digest_of,
    disagreement,
)
from simlog._store.ranks._team import Team, require_same

if TYPE_CHECKING:
    from simlog._store import Recorder

_STRUCTURES_COMPARED = 1024

# The state, and the frame, time and exactness to write it with.
Request = tuple[Snapshot, int | None, float | None, bool]


class _Verdict(NamedTuple):
    dissenter: int = 0  # a rank whose leaves are not the first's
    differs: bool = False  # whether a leaf that is no shard does
    small: Sequence[str] = ()  # the shards that lie in the entry's pack, and so travel to the first
    parted: Sequence[str] = ()
    segment: int = 0
    marker: int = 0
    coding: Coding = Coding("fast", None, 1)
    syncs: bool = False
    is_there: bool = False  # whether these are static leaves that the scene has already


class _Write:
    def __init__(self, call: str, request: Request, is_checkpoint: bool) -> None:
        self.call = call
        self.snapshot, self.frame, self.time, self.exact = request
        leaves = map(self.snapshot.layout.leaves.__getitem__, self.snapshot.boxes)
        self.shards = {leaf.name: leaf for leaf in leaves}
        self.structure = self.snapshot.layout, tuple(self.snapshot.boxes), is_checkpoint
        self.boxes: dict[str, tuple[Shape, list[Box]]] = {}  # of all ranks; known on the first

    def held(self, name: str) -> list[tuple[Any, Any]]:
        return self.snapshot.boxes[self.shards[name].index].held


def _digests(write: _Write, offers: list[Offer]) -> dict[str, list[tuple[Shape, Shape, bytes]]]:
    return {
        name: [(start, shape, offers[rank].digests[name][n]) for rank, n, start, shape in boxes]
        for name, (_, boxes) in write.boxes.items()
    }


class SharedRecorder:
    def __init__(self, team: Team, storage: Storage) -> None:
        self._team, self._storage = team, storage
        self._parts: PartWriter | None = None
        self._has_lost_file = False
        self._compared: set[bytes] = set()  # the structures whose other leaves have been compared
        self._reported: set[str] = set()
        self._arranged: dict[str, tuple[list[Claim], tuple[Shape, list[Box]]]] = {}

    def write(
        self,
        call: str,
        request: Callable[[], Request],
        first: Callable[[], "Recorder"],
        *,
        is_checkpoint: bool = False,
    ) -> list[str]:
        """`first` gives the scene's Recorder, and is called on the first rank alone.

        Returns the leaves that differ between the ranks, each only once.
        """
        writes: list[_Write] = []

        def checksums(write: _Write) -> dict[str, object]:
            """Large leaves are compared at their structure's first write, and small ones always."""
            is_new = digest_of(*write.structure) not in self._compared
            return checksums_of(write.snapshot, self._reported, None if is_new else PACKED_BELOW)

        def offer() -> Offer:
            writes.append(write := _Write(call, request(), is_checkpoint))
            return Offer(
                f"frame={write.frame}, time={write.time}, exact={bool(write.exact)}",
                digest_of(*write.structure),
                claims_of(write.snapshot),
                checksum_of(checksums(write)),
                self._has_lost_file,
                {
                    name: [digest(array) for _, array in write.held(name)]
                    for name in (write.shards if write.frame == STATIC else ())
                },
            )

        agree = self._team.agree
        verdict = agree(call, offer, lambda offers: self._decide(writes[0], offers, first()))
        (write,) = writes
        if verdict.dissenter:
            self._name_the_difference(write, verdict.dissenter)
        if verdict.is_there:
            return []
        limits = self._limits(write, verdict)
        agree(
            call,
            lambda: self._append(write, verdict, limits),
            lambda reports: self._commit(write, verdict, reports, first()),
        )
        found = agree(call, lambda: checksums(write), differing) if verdict.differs else []
        self._reported.update(found)
        if len(self._compared) < _STRUCTURES_COMPARED:
            self._compared.add(digest_of(*write.structure))
        return found

    def differing(self, call: str, snapshot: Snapshot | None) -> list[str]:
        """The leaves that are no shards, and are not the same on all ranks."""
        own = {} if snapshot is None else checksums_of(snapshot, (), None)
        return self._team.agree(call, lambda: own, differing)

    def _decide(self, write: _Write, offers: list[Offer], recorder: "Recorder") -> _Verdict:
        require_same(write.call, [offer.arguments for offer in offers])
        for rank, offer in enumerate(offers):
            if offer.digest != offers[0].digest:
                return _Verdict(dissenter=rank)
        # Boxes seldom move, and checking thousands of them takes a while.
        known, self._arranged = self._arranged, {}
        small, apart = [], []
        for name in offers[0].claims:
            claims = [offer.claims[name] for offer in offers]
            before, found = known.get(name, (None, None))
            shape, boxes = found if found and before == claims else arranged(name, claims)
            self._arranged[name], write.boxes[name] = (claims, (shape, boxes)), (shape, boxes)
            if math.prod(shape) * write.shards[name].dtype.itemsize < PACKED_BELOW:
                small.append(name)
            elif len(boxes) > 1 or boxes[0].rank:
                apart.append(name)
        verdict = _Verdict(0, len({offer.checksum for offer in offers}) > 1, small, apart)
        if apart:
            anew = any(offer.has_lost_file for offer in offers)
            whole = self._whole(write, verdict, None)
            if write.frame == STATIC and recorder.has_static(whole, _digests(write, offers)):
                return _Verdict(is_there=True)
            write.frame, segment, marker, coding = recorder.prepare(whole, write.frame, anew=anew)
            coding = Coding(coding.compression, None, 1) if write.exact else coding
            verdict = verdict._replace(segment=segment, marker=marker, coding=coding)
        return verdict._replace(syncs=recorder.is_sync_due())

    def _name_the_difference(self, write: _Write, rank: int) -> None:
        def own() -> dict[str, str]:
            return described(*write.structure) if self._team.rank in (0, rank) else {}

        def refuse(found: list[dict[str, str]]) -> None:
            raise disagreement(rank, found[0], found[rank])

        self._team.agree(write.call, own, refuse)

    def _limits(self, write: _Write, verdict: _Verdict) -> dict[str, float | None]:
        """Each parted leaf's absolute tolerance. A relative one is of the whole leaf's range."""
        given = {n: limit_of(verdict.coding.tolerance, write.shards[n]) for n in verdict.parted}
        limits: dict[str, float | None] = {n: limit or None for n, (limit, _) in given.items()}
        relative = [name for name, (limit, is_relative) in given.items() if limit and is_relative]

        def own() -> dict[str, list[tuple[Any, Any]]]:
            return {n: [range_of(one) for _, one in write.held(n) if one.size] for n in relative}

        def bounds(found: list[dict[str, list[tuple[Any, Any]]]]) -> dict[str, float | None]:
            pairs = {name: [pair for one in found for pair in one[name]] for name in relative}
            return {name: relative_bound(given[name][0], pairs[name]) for name in relative}

        return limits | self._team.agree(write.call, own, bounds) if relative else limits

    def _append(
        self, write: _Write, verdict: _Verdict, limits: dict[str, float | None]
    ) -> dict[str, list[Any]]:
        """By name, for each box: where it now lies, or else its values."""
        report: dict[str, list[Any]] = {n: [a for _, a in write.held(n)] for n in verdict.small}
        with self._failing("write"):
            if verdict.parted:
                if self._parts and self._parts.segment != verdict.segment:
                    self.close()
                self._has_lost_file = False
            for name in verdict.parted:
                coding = verdict.coding._replace(tolerance=limits[name])
                report[name] = [
                    self._writer(verdict).add(name, start, array, coding) if array.size else None
                    for start, array in write.held(name)
                ]
            if self._parts is not None:
                self._parts.end_write()
        if verdict.syncs:
            self.sync()
        return report

    def _writer(self, verdict: _Verdict) -> PartWriter:
        if self._parts is None:
            disk, rank = disk_of(self._storage), self._team.rank
            self._parts = PartWriter(disk, verdict.segment, verdict.marker, rank)
        return self._parts

    def _commit(
        self,
        write: _Write,
        verdict: _Verdict,
        reports: list[dict[str, list[Any]]],
        recorder: "Recorder",
    ) -> None:
        kept = {
            name: parted(
                [
                    (rank, start, shape, reports[rank][name][number])
                    for rank, number, start, shape in write.boxes[name][1]
                ]
            )
            for name in verdict.parted
        }
        whole = self._whole(write, verdict, reports)._replace(kept=kept or None)
        recorder.write(whole, write.frame, write.time, write.exact)
        if verdict.syncs:
            recorder.flush()

    def _whole(
        self, write: _Write, verdict: _Verdict, reports: list[dict[str, list[Any]]] | None
    ) -> Snapshot:
        """The state with each leaf in its whole shape. A parted one has no values."""
        arrays = list(write.snapshot.arrays)
        for name, (shape, boxes) in write.boxes.items():
            leaf = write.shards[name]
            if name in verdict.parted or reports is None:
                arrays[leaf.index] = np.broadcast_to(np.zeros((), leaf.dtype), shape)
            elif name in verdict.small:
                arrays[leaf.index] = whole = np.zeros(shape, leaf.dtype)
                for rank, number, start, sizes in boxes:
                    place = (slice(a, a + b) for a, b in zip(start, sizes, strict=True))
                    whole[tuple(place)] = reports[rank][name][number]
            else:
                arrays[leaf.index] = write.held(name)[boxes[0].number][1]
        return write.snapshot._replace(arrays=arrays, state=None, boxes={})

    @contextlib.contextmanager
    def _failing(self, action: str) -> Iterator[None]:
        """A failure ends this rank's file. The next write then starts new ones for all."""
        try:
            with attempt(f"{action} the parts of rank {self._team.rank} in {self._storage.path}"):
                yield
        except BaseException:
            self._has_lost_file = True
            parts, self._parts = self._parts, None
            if parts is not None:
                with contextlib.suppress(OSError):  # The first failure is the one to report.
                    parts.close()
            raise

    def sync(self) -> None:
        """Make this rank's parts durable."""
        if self._parts is not None:
            with self._failing("sync"):
                self._parts.sync()

    def close(self) -> None:
        """Without a word to the other ranks."""
        parts, self._parts = self._parts, None
        if parts is not None:
            self._has_lost_file = True
            with self._failing("sync"):
                parts.close()

    def finalize(self) -> None:
        """The same, for parts that may have been deleted, and then need no sync."""
        try:
            self.close()
        except OSError as error:
            if error.errno != errno.ENOENT and not isinstance(error, FileNotFoundError):
                raise
