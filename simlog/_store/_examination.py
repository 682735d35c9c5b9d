"""Reads all of a scene, and finds which leaves of which frames are sound, lost or in doubt."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._format.journal import Catalog, Frame, Replaced, Row, segment_name
from simlog._format.log import LogStore
from simlog._model import STATIC, Delivery, Wanted, view_of
from simlog._storage import Storage
from simlog._store import _checksums
from simlog._store._checkpoints import Saved, checkpoints_in, open_checkpoint
from simlog._store._checksums import Damage
from simlog._store._directory import open_store
from simlog.errors import CorruptSceneError, Malformed, MissingDataError, SceneNotFoundError

_FRAMES_AT_ONCE = 64
_BYTES_AT_ONCE = 16 << 20

Visit = Callable[[int, str, Any], None]


def _distinct(catalog: Catalog, field: str) -> Iterator[NDArray[Any]]:
    """Page by page, since a table of all rows would double the memory."""
    return (np.unique(table[field]) for table in catalog.rows.tables())


class Examination:
    """`store` is a private view of the scene, in which whatever survives can be read.

    Making it takes stock of the log. `run` reads the rest.
    """

    def __init__(self, storage: Storage, format: str | None = None) -> None:
        self.store = open_store(storage, format)
        self.store.is_quiet = True
        self.damage: list[Damage] = []
        self.checkpoints: dict[Saved, bool] = {}  # whether each is sound
        self.sound: dict[int, list[str]] = {}  # for each frame that has lost something, the rest
        self.doubtful: set[int] = set()  # a lost write may have replaced or rewound these
        self.untimed: set[int] = set()  # the frames whose time, if they had one, is lost
        self._catalog = self.store.catalog
        self.has_gaps = bool(self._catalog.gaps)
        # By segment, the stretches whose every byte was checked as the leaves were read.
        self._checked: _checksums.Stretches = {}
        self._rewound: set[int] = set()
        self.damage += _checksums.check_manifest(self.store)
        self.damage += _checksums.check_mark_and_index(storage)
        self.lacking = self._catalog.shortfall()
        if self.lacking:
            reason = f"the scene lacks {self.lacking}, as a copy of a running one may"
            self.damage.append(Damage(segment_name(self._catalog.durable.segment), reason))
        self._take_stock(self._catalog)
        self._readable = np.concatenate(
            [np.empty(0, np.int64), *_distinct(self.store.catalog, "frame")]
        )

    def run(self, visit: Visit | None = None, advance: Callable[[int], object] = int) -> None:
        """`visit` gets the frame, name and value of each sound leaf, in the order of the frames."""
        for frames in self._batches():
            self._read(frames, visit)
            advance(sum(frame != STATIC for frame in frames))
        self.damage += _checksums.check_log(self.store.storage, self._catalog, self._checked)
        self.damage += _checksums.check_description(self.store)
        self.damage += _checksums.check_events(self.store.storage)
        for saved in checkpoints_in(self.store.storage):
            if (found := damage_in(self.store.storage, saved)) is not None:
                self.checkpoints[saved] = not found
                self.damage += found
        if self.damage:
            self.store.require_same_scene()

    def is_outdated(self) -> bool:
        """Whether what it took for damage may be the work of a compaction meanwhile."""
        return bool(self.damage) and self.store.was_compacted(self._catalog)

    @property
    def frames(self) -> NDArray[np.int64]:
        """All that are known to have been written, the lost ones too."""
        known = np.union1d(self._readable, list(self.sound)) if self.sound else self._readable
        known = known[known.searchsorted(0) :]
        return np.setdiff1d(known, list(self._rewound)) if self._rewound else known

    def time(self, frame: int) -> float:
        """Of a frame that can be read. NaN if it has none, or has lost it."""
        return self.store.catalog.rows.at(frame)[-1].time

    def _take_stock(self, catalog: Catalog) -> None:
        """A catalog refuses whatever it cannot vouch for, so note that, and go on without it."""
        for gap in catalog.gaps:
            reason = "writes are lost here, and nothing says which frames they held"
            self.damage.append(Damage(segment_name(gap.segment), reason, offset=gap.offset))
        structures = {one for some in _distinct(catalog, "structure") for one in some.tolist()}
        lost = {one for one in structures if catalog.layout(one) is None}
        if not (lost or catalog.gaps):
            return
        revisions = [(gap.segment, gap.offset) for gap in catalog.gaps if gap.revises]
        rest = Catalog(catalog.path, catalog.version)
        rest.structures, rest.usual_shapes = catalog.structures, catalog.usual_shapes
        rest.markers = catalog.markers
        rest.position.CopyFrom(catalog.position)
        table = (Row._make(row.tolist()) for row in catalog.rows.table())
        for frame, group in itertools.groupby(table, lambda row: row.frame):
            kept: list[Row] = []
            for row in group:
                if row.structure not in lost:
                    kept.append(row)
                    continue
                reason = "its structure is lost"
                self.damage.append(Damage(segment_name(row.segment), reason, frame))
                self.sound[frame] = []
                if kept:
                    self.doubtful.add(frame)
            if kept:
                rest.rows.put(frame, kept)
                if revisions and (kept[0].segment, kept[0].offset) < max(revisions):
                    self.doubtful.add(frame)
        self.store.show(rest)

    def _batches(self) -> Iterator[list[int]]:
        """Frames of one structure, and few enough to hold in memory."""
        batch: list[int] = []
        size, first, common = 0, 0, None
        for frame in map(int, self._readable):
            rows = self.store.catalog.rows.at(frame)
            structures = [row.structure for row in rows]
            if batch and (structures != common or size >= _BYTES_AT_ONCE):
                yield batch
                batch, size = [], 0
            if rows and not rows[-1].length and frame != STATIC:
                self.untimed.add(frame)
            batch.append(frame)
            common = structures
            first = self._size(frame) if len(batch) == 1 else first
            size += max(first, sum(row.blocks for row in rows))
        if batch:
            yield batch

    def _size(self, frame: int) -> int:
        """What a frame takes in memory, but at least its share of a batch."""
        try:
            own = self._own(frame)
            (forms,) = self.store.forms([own], tuple(own.view.leaves), sizes=False)
        except (CorruptSceneError, MissingDataError):  # Reading it will say what is wrong.
            return _BYTES_AT_ONCE
        return max(sum(form.nbytes for form in forms), _BYTES_AT_ONCE // _FRAMES_AT_ONCE)

    def _own(self, number: int) -> Frame:
        """A frame without the static leaves, which are read once for all."""
        catalog = self.store.catalog
        rows = catalog.rows.at(number)
        if not rows:
            raise MissingDataError(f"Frame {number} was rewound while it was being read.")
        try:
            return Frame(number, view_of(catalog.layouts(rows), ()), rows)
        except Malformed as error:
            raise catalog.damage(rows[-1], str(error)) from None

    def _read(self, numbers: Sequence[int], visit: Visit | None) -> None:
        """Many frames at once, which from a URL is one request. After a failure, leaf by leaf."""
        delivery = Delivery(len(numbers), None)
        try:
            frames = list(map(self._own, numbers))
            names = list(frames[0].view.leaves)
            self.store.fetch(frames, list(map(Wanted, names)), delivery, 0)
        except (CorruptSceneError, MissingDataError):
            for number in numbers:
                self.store.consistently(functools.partial(self._read_carefully, number, visit))
            return
        for position, frame in enumerate(frames):
            for name in names if visit else ():
                visit(frame.number, name, delivery.apart[name, position].value)  # type: ignore[misc]
            self._note(frame, names, {})

    def _read_carefully(self, number: int, visit: Visit | None) -> None:
        try:
            frame = self._own(number)
        except MissingDataError:  # By a writer at work, which is no damage.
            self.sound.pop(number, None)
            self._rewound.add(number)
            return
        except CorruptSceneError as error:
            self.damage.append(Damage(*self._cause(error), number))
            self.sound[number] = []
            return
        sound, lost = [], collections.defaultdict(list)
        for name in frame.view.leaves:
            try:
                value = self.store.leaves_of(frame, [name])[name].value
            except Replaced:
                raise
            except CorruptSceneError as error:
                lost[self._cause(error)].append(name)
                continue
            sound.append(name)
            if visit is not None:
                visit(number, name, value)
        self._note(frame, sound, lost)

    def _cause(self, error: CorruptSceneError) -> tuple[str, str]:
        file = (error.file or "store").removeprefix(f"{self.store.path}/")
        return file, error.reason or str(error)

    def _note(self, frame: Frame, sound: list[str], lost: dict[tuple[str, str], list[str]]) -> None:
        if lost or frame.number in self.sound:
            self.sound[frame.number] = sound
        self.damage += [Damage(*cause, frame.number, tuple(names)) for cause, names in lost.items()]
        if not isinstance(self.store, LogStore):
            return
        # A write whose leaves were all read has had each of its bytes checked.
        for group in self.store.leaf_groups(frame, tuple(frame.view.leaves)):
            row = frame.rows[group.index]
            if row.length and len(group.leaves) == len(frame.view.layouts[group.index].leaves):
                for one in (row, *self.store.parts_of(self._catalog, [row])):
                    _checksums.note_checked(self._checked, one)


def damage_in(scene: Storage, saved: Saved) -> list[Damage] | None:
    """Of one checkpoint. None if its writer has deleted it meanwhile."""
    try:
        open_checkpoint(scene, saved)
        examination = Examination(scene.child(saved.name))
        examination.run()
        found = [(f"{saved.name}/{one.file}", one) for one in examination.damage]
    except (CorruptSceneError, SceneNotFoundError) as error:
        found = [(saved.name, Damage("", getattr(error, "reason", None) or str(error)))]
    if found and saved not in checkpoints_in(scene):
        return None
    return [
        Damage(file, one.reason, None, one.leaves, one.offset, saved.frame) for file, one in found
    ]
