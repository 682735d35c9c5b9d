"""Reads all of a scene, and finds which leaves of which frames are sound, lost or in doubt."""

import collections
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from simlog.cli import _checksums
from simlog.cli._checksums import Damage
from simlog.cli._terminal import frames_text, progress
from simlog.errors import CorruptSceneError, MissingDataError
from simlog.scene import Scene
from simlog.scene._catalog import Catalog, segment_name
from simlog.scene._files import Files
from simlog.scene._npz_leaves import Replaced
from simlog.scene._rows import STATIC, Row
from simlog.scene._store import Frame, StoredLeaf
from simlog.scene._view import view_of

_FRAMES_AT_ONCE = 64
_BYTES_AT_ONCE = 64 << 20

Visit = Callable[[int, str, Any], None]


class Examination:
    """`scene` is a private view of the scene, in which whatever survives can be read."""

    def __init__(self, files: Files, visit: Visit | None = None) -> None:
        """`visit` gets the frame, name and value of each sound leaf, in the order of the frames."""
        self.scene = Scene(files)
        self._store = self.scene._store
        self._visit = visit
        self.damage: list[Damage] = []
        self.rows: dict[int, list[Row]] = {}  # the readable writes of each frame, static ones too
        self.sound: dict[int, list[str]] = {}  # for each frame that has lost something, the rest
        self.doubtful: set[int] = set()  # a lost write may have replaced or rewound these
        self.has_gaps = False
        self._checked: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)

        catalog = self._store.catalog
        self.damage += _checksums.check_manifest(self._store)
        self.damage += _checksums.check_mark_and_index(files)
        self._take_stock(catalog)
        with progress(os.path.basename(files.path), len(self.rows)) as bar:
            for numbers in self._batches():
                self._read(numbers)
                bar.update(len(numbers))
        self.damage += _checksums.check_log(files, catalog, self._checked)
        self.damage += _checksums.check_description(self._store)
        self.damage += _checksums.check_events(files)

    @property
    def frames(self) -> list[int]:
        """All that are known to have been written, the lost ones too."""
        return sorted({*self.rows, *self.sound} - {STATIC})

    def time(self, frame: int) -> float | None:
        time = self.rows[frame][-1].time
        return None if math.isnan(time) else time

    def _take_stock(self, catalog: Catalog) -> None:
        """A catalog refuses whatever it cannot vouch for, so note that, and go on without it."""
        for gap in catalog.gaps:
            self.has_gaps = True
            reason = "writes are lost here, and nothing says which frames they held"
            self.damage.append(Damage(segment_name(gap.segment), reason, offset=gap.offset))
        revisions = [(gap.segment, gap.offset) for gap in catalog.gaps if gap.revises]
        table = map(Row._make, catalog.rows.table().tolist())
        for frame, group in itertools.groupby(table, lambda row: row.frame):
            kept: list[Row] = []
            for row in group:
                if catalog._layout(row.structure) is not None:
                    kept.append(row)
                    continue
                self.damage.append(
                    Damage(segment_name(row.segment), "its structure is lost", frame)
                )
                self.sound[frame] = []
                if kept:
                    self.doubtful.add(frame)
            if kept:
                self.rows[frame] = kept
                if revisions and (kept[0].segment, kept[0].offset) < max(revisions):
                    self.doubtful.add(frame)
        if self.has_gaps or self.sound:
            rest = self._store._catalog = Catalog(catalog.path)
            rest.structures = catalog.structures
            rest.position.CopyFrom(catalog.position)
            for frame, rows in self.rows.items():
                rest.rows.put(frame, rows)

    def _batches(self) -> Iterator[list[int]]:
        batch: list[int] = []
        size = 0
        for frame, rows in list(self.rows.items()):
            batch.append(frame)
            size += sum(row.blocks for row in rows)
            # An npz leaf from a URL holds on to its file, whose size the log does not tell.
            if len(batch) == _FRAMES_AT_ONCE or size > _BYTES_AT_ONCE or not size:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _own(self, number: int) -> Frame:
        """A frame without the static leaves, which are read once for all."""
        catalog = self._store.catalog
        rows = catalog.rows.at(number)
        if not rows:
            raise MissingDataError(f"Frame {number} was rewound while it was being read.")
        try:
            return Frame(number, view_of(catalog.layouts(rows), ()), rows)
        except ValueError as error:
            raise catalog.damage(rows[-1], str(error)) from None

    def _read(self, numbers: Sequence[int]) -> None:
        """Many frames at once, which from a URL is one request. After a failure, leaf by leaf."""
        try:
            frames = list(map(self._own, numbers))
            with self._store.open(frames, None) as opened:
                for frame, leaves in zip(frames, opened, strict=True):
                    for leaf in leaves:
                        self._decode(frame.number, leaf)
                    self._note(frame, list(frame.view.leaves), {})
                    numbers = numbers[1:]
        except (CorruptSceneError, MissingDataError):
            for number in numbers:
                self._store.consistently(functools.partial(self._read_carefully, number))

    def _decode(self, frame: int, leaf: StoredLeaf) -> None:
        value = leaf.value()
        if self._visit is not None:
            self._visit(frame, leaf.node.name, value)

    def _read_carefully(self, number: int) -> None:
        try:
            frame = self._own(number)
        except MissingDataError:  # By a writer at work, which is no damage.
            self.sound.pop(number, None)
            del self.rows[number]
            return
        except CorruptSceneError as error:
            self.damage.append(Damage(*self._cause(error), number))
            self.sound[number] = []
            return
        sound, lost = [], collections.defaultdict(list)
        for name in frame.view.leaves:
            try:
                with self._store.open([frame], [name]) as ((leaf,),):
                    self._decode(number, leaf)
                sound.append(name)
            except Replaced:
                raise
            except CorruptSceneError as error:
                lost[self._cause(error)].append(name)
        self._note(frame, sound, lost)

    def _cause(self, error: CorruptSceneError) -> tuple[str, str]:
        file, reason = error._finding or ("store", str(error))
        return file.removeprefix(f"{self.scene.path}/"), reason

    def _note(self, frame: Frame, sound: list[str], lost: dict[tuple[str, str], list[str]]) -> None:
        if lost or frame.number in self.sound:
            self.sound[frame.number] = sound
        self.damage += [Damage(*cause, frame.number, tuple(names)) for cause, names in lost.items()]
        if self._store.format != "log":
            return
        # A write whose leaves were all read has had each of its bytes checked.
        read = collections.Counter(part for part, _ in frame.view.leaves.values())
        for part, count in read.items():
            row = frame.rows[part]
            if row.length and count == len(frame.view.layouts[part].leaves):
                self._checked[row.segment].append(
                    (row.offset - row.blocks, row.offset + row.length)
                )


def place_text(frames: Iterable[int], leaves: Sequence[str] = ()) -> str:
    """Such as "frames 3-5, leaf 'density'"."""
    numbers = sorted(frames)
    places = ["the static leaves"] * (STATIC in numbers)
    if numbers := [number for number in numbers if number != STATIC]:
        places.append(frames_text(numbers))
    names = f", {'leaves' if len(leaves) > 1 else 'leaf'} {', '.join(map(repr, leaves))}"
    return " and ".join(places) + (names if leaves else "")


def damage_lines(examination: Examination) -> list[str]:
    """A line for each damaged place. Frames that have one fault in common share a line."""
    groups = collections.defaultdict(list)
    for one in examination.damage:
        groups[one._replace(frame=None if one.frame is None else 0)].append(one.frame or 0)
    lines = []
    for one, frames in groups.items():
        place = "" if one.offset is None else f", byte {one.offset}"
        if one.frame is not None:
            place = f", {place_text(set(frames), one.leaves)}"
        lines.append(f"{one.file}{place}: {one.reason}")
    return lines
