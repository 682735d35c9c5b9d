"""A collective write. Each rank appends its parts to a file of its own, and then the first appends
the entry that names them, and so makes the frame exist for all."""

import contextlib
import errno
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simlog._format.journal import PACKED_BELOW
from simlog._format.log import Boxes, LossRule, PartWriter, parted
from simlog._model import EXACT, STATIC, Coding, Loss, Shape, Snapshot, digest
from simlog._storage import Storage, attempt, disk_of
from simlog._store.ranks._boxes import Box, ShardBoxes, arranged
from simlog._store.ranks._reports import (
    RankReport,
    checksum_of,
    checksums_of,
    described,
    differing,
    digest_of,
    disagreement,
    shard_boxes_of,
)
from simlog._store.ranks._team import Team, require_same
from simlog.errors import InputError, listed

if TYPE_CHECKING:
    from simlog._store import Recorder


# The state, and the frame, time and exactness to write it with.
Request = tuple[Snapshot, int | None, float | None, bool]


class _Decision(NamedTuple):
    dissenter: int = 0  # a rank whose leaves are not the first's
    differs: bool = False  # whether a leaf that is no shard does
    small: Sequence[str] = ()  # the shards that lie in the entry's pack, and so travel to the first
    parted: Sequence[str] = ()
    segment: int = 0
    marker: int = 0
    coding: Coding = Coding("fast", None, 1)
    syncs: bool = False
    is_there: bool = False  # whether these are static leaves that the scene has already
    rules: Mapping[str, LossRule] = {}  # for the parted leaves
    starts: Mapping[tuple[str, int], Shape] = {}  # of joined shards by rank, where masks need them


class _Write:
    def __init__(self, call: str, request: Request, is_checkpoint: bool) -> None:
        self.call = call
        self.snapshot, self.frame, self.time, self.exact = request
        leaves = map(self.snapshot.layout.leaves.__getitem__, self.snapshot.boxes)
        self.shards = {leaf.name: leaf for leaf in leaves}
        self.structure = self.snapshot.layout, tuple(self.snapshot.boxes), is_checkpoint
        # Each rank has a random stream of its own, and a frame takes the first's.
        self.checksums = checksums_of(self.snapshot, with_generators=is_checkpoint)
        self.boxes: dict[str, tuple[Shape, list[Box]]] = {}  # of all ranks; known on the first
        self.starts: dict[str, Shape] = {}  # of this rank's boxes that are joined to the others'

    def held(self, name: str) -> list[tuple[Any, Any]]:
        return self.snapshot.boxes[self.shards[name].index].held

    def at_hand(self, name: str) -> Boxes:
        """What this rank has of any leaf."""
        if name in self.shards:
            return [(self.starts.get(name, at), one) for at, one in self.held(name) if one.size]
        leaves = zip(self.snapshot.layout.leaves, self.snapshot.arrays, strict=True)
        return [((0,) * array.ndim, array) for leaf, array in leaves if leaf.name == name]


def _prepare(
    write: _Write, whole: Snapshot, decision: _Decision, recorder: "Recorder", *, anew: bool
) -> _Decision:
    """Admit a write whose parts are yet to come. With `anew`, it goes to a new segment."""
    store = recorder.store
    with recorder.held() as writer, store.lock:
        _, write.frame = writer.admit(store.adapt(whole), write.frame)
        if not store.manifest.parted:
            store.edit_manifest(lambda manifest: setattr(manifest, "parted", True))
        if anew:
            writer.end_segment()
        writer.begin_segment()
        coding = Coding(writer.coding.compression, None, 1) if write.exact else writer.coding
        rules = {
            name: writer.tolerances.rule(coding.tolerance, whole, write.frame, write.shards[name])
            for name in decision.parted
        }
        here = store.catalog.position
    return decision._replace(segment=here.segment, marker=here.marker, coding=coding, rules=rules)


def _digests(
    write: _Write, reports: list[RankReport]
) -> dict[str, list[tuple[Shape, Shape, bytes]]]:
    return {
        name: [(start, shape, reports[rank].digests[name][n]) for rank, n, start, shape in boxes]
        for name, (_, boxes) in write.boxes.items()
    }


class SharedRecorder:
    def __init__(self, team: Team, storage: Storage) -> None:
        self._team, self._storage = team, storage
        self._parts: PartWriter | None = None
        self._has_lost_file = False
        self._static_masks: dict[str, Boxes] = {}
        self._arranged: dict[str, tuple[list[ShardBoxes], tuple[Shape, list[Box]]]] = {}

    def write(
        self,
        call: str,
        request: Callable[[], Request],
        first: Callable[[], "Recorder"],
        *,
        is_checkpoint: bool = False,
    ) -> list[str]:
        """`first` gives the scene's Recorder, and is called on the first rank alone.

        Returns the leaves that differ between the ranks. Only a checkpoint may have any.
        """
        writes: list[_Write] = []

        def report() -> RankReport:
            writes.append(write := _Write(call, request(), is_checkpoint))
            return RankReport(
                f"frame={write.frame}, time={write.time}, exact={bool(write.exact)}",
                digest_of(*write.structure),
                shard_boxes_of(write.snapshot),
                checksum_of(write.checksums),
                self._has_lost_file,
                {
                    name: [digest(array) for _, array in write.held(name)]
                    for name in (write.shards if write.frame == STATIC else ())
                },
            )

        agree = self._team.agree
        decision = agree(call, report, lambda reports: self._decide(writes[0], reports, first()))
        (write,) = writes
        if decision.dissenter:
            self._name_the_difference(write, decision.dissenter)
        found = agree(call, lambda: write.checksums, differing) if decision.differs else []
        if found and not is_checkpoint:
            raise InputError(
                f"{listed(found)} differs between the ranks, and a frame of {self._storage.path} "
                "holds one value. Reduce it over the ranks, make it a Shard, or leave it out."
            )
        write.starts = {
            name: at for (name, rank), at in decision.starts.items() if rank == self._team.rank
        }
        if decision.is_there:
            self._keep_static_masks(write)
            return []
        losses = self._losses(write, decision)
        agree(
            call,
            lambda: self._append(write, decision, losses),
            lambda written: self._commit(write, decision, written, first()),
        )
        self._keep_static_masks(write)
        return found

    def differing(self, call: str, snapshot: Snapshot | None) -> list[str]:
        """The leaves that are no shards, and are not the same on all ranks."""
        own = {} if snapshot is None else checksums_of(snapshot, with_generators=True)
        return self._team.agree(call, lambda: own, differing)

    def _decide(self, write: _Write, reports: list[RankReport], recorder: "Recorder") -> _Decision:
        require_same(write.call, [report.arguments for report in reports])
        for rank, report in enumerate(reports):
            if report.digest != reports[0].digest:
                return _Decision(dissenter=rank)
        # Boxes seldom move, and checking thousands of them takes a while.
        known, self._arranged = self._arranged, {}
        small, apart = [], []
        for name in reports[0].claims:
            claims = [report.claims[name] for report in reports]
            before, found = known.get(name, (None, None))
            shape, boxes = found if found and before == claims else arranged(name, claims)
            self._arranged[name], write.boxes[name] = (claims, (shape, boxes)), (shape, boxes)
            if math.prod(shape) * write.shards[name].dtype.itemsize < PACKED_BELOW:
                small.append(name)
            elif len(boxes) > 1 or boxes[0].rank:
                apart.append(name)
        decision = _Decision(0, len({report.checksum for report in reports}) > 1, small, apart)
        starts = {
            (name, box.rank): box.start
            for name, claim in reports[0].claims.items()
            for box in (write.boxes[name][1] if claim.shape is None else ())
        }
        if apart:
            anew = any(report.has_lost_file for report in reports)
            whole = self._whole(write, decision, None)
            if write.frame == STATIC and recorder.has_static(whole, _digests(write, reports)):
                return _Decision(is_there=True, starts=starts)
            decision = _prepare(write, whole, decision, recorder, anew=anew)
        if write.frame == STATIC or any(rule.masks for rule in decision.rules.values()):
            decision = decision._replace(starts=starts)
        return decision._replace(syncs=recorder.is_sync_due())

    def _name_the_difference(self, write: _Write, rank: int) -> None:
        def own() -> dict[str, str]:
            return described(*write.structure) if self._team.rank in (0, rank) else {}

        def refuse(found: list[dict[str, str]]) -> None:
            raise disagreement(rank, found[0], found[rank])

        self._team.agree(write.call, own, refuse)

    def _losses(self, write: _Write, decision: _Decision) -> dict[str, Loss]:
        """Each parted leaf's. A range is that of all ranks' cells."""
        rules = decision.rules
        ranged = [name for name, rule in rules.items() if rule.needs_range]

        def boxes_of(name: str) -> Boxes:
            return write.at_hand(name) or self._static_masks.get(name, ())

        def own() -> dict[str, list[Any] | None]:
            return {name: rules[name].ranges(write.at_hand(name), boxes_of) for name in ranged}

        def decide(found: list[dict[str, list[Any] | None]]) -> dict[str, Loss]:
            losses = dict.fromkeys(ranged, EXACT)  # where some rank lacks its part of a mask
            for name in ranged:
                if all(one[name] is not None for one in found):
                    losses[name] = rules[name].loss(r for one in found for r in one[name] or ())
            return losses

        losses = {name: rule.loss(()) for name, rule in rules.items()}
        return losses | self._team.agree(write.call, own, decide) if ranged else losses

    def _keep_static_masks(self, write: _Write) -> None:
        """Other ranks' files need not show on this machine yet, so they are not read back."""
        for leaf in write.snapshot.layout.leaves if write.frame == STATIC else ():
            self._static_masks.pop(leaf.name, None)
            if leaf.dtype.kind in "biu" and leaf.dtype.itemsize == 1:
                boxes = write.at_hand(leaf.name)
                self._static_masks[leaf.name] = [(at, array.copy()) for at, array in boxes]

    def _append(
        self, write: _Write, decision: _Decision, losses: dict[str, Loss]
    ) -> dict[str, list[Any]]:
        """By name, for each box: where it now lies, or else its values."""
        own: dict[str, list[Any]] = {n: [a for _, a in write.held(n)] for n in decision.small}
        with self._failing("write"):
            if decision.parted:
                if self._parts and self._parts.segment != decision.segment:
                    self.close()
                self._has_lost_file = False
            for name in decision.parted:
                coding, loss = decision.coding, losses[name]
                own[name] = [
                    self._writer(decision).add(name, start, array, coding, loss)
                    if array.size
                    else None
                    for start, array in write.held(name)
                ]
            if self._parts is not None:
                self._parts.end_write()
        if decision.syncs:
            self.sync()
        return own

    def _writer(self, decision: _Decision) -> PartWriter:
        if self._parts is None:
            disk, rank = disk_of(self._storage), self._team.rank
            self._parts = PartWriter(disk, decision.segment, decision.marker, rank)
        return self._parts

    def _commit(
        self,
        write: _Write,
        decision: _Decision,
        written: list[dict[str, list[Any]]],
        recorder: "Recorder",
    ) -> None:
        kept = {
            name: parted(
                [
                    (rank, start, shape, written[rank][name][number])
                    for rank, number, start, shape in write.boxes[name][1]
                ]
            )
            for name in decision.parted
        }
        whole = self._whole(write, decision, written)._replace(kept=kept or None)
        recorder.write(whole, write.frame, write.time, write.exact)
        if decision.syncs:
            recorder.flush()

    def _whole(
        self, write: _Write, decision: _Decision, written: list[dict[str, list[Any]]] | None
    ) -> Snapshot:
        """The state with each leaf in its whole shape. A parted one has no values."""
        arrays = list(write.snapshot.arrays)
        for name, (shape, boxes) in write.boxes.items():
            leaf = write.shards[name]
            if name in decision.parted or written is None:
                arrays[leaf.index] = np.broadcast_to(np.zeros((), leaf.dtype), shape)
            elif name in decision.small:
                arrays[leaf.index] = whole = np.zeros(shape, leaf.dtype)
                for rank, number, start, sizes in boxes:
                    place = (slice(a, a + b) for a, b in zip(start, sizes, strict=True))
                    whole[tuple(place)] = written[rank][name][number]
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
