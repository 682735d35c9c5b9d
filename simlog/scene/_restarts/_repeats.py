"""Knowing the writes that a finished job makes again, when it is started again."""

import math
from collections.abc import Sequence

import numpy as np

from simlog._codec import finite_range
from simlog._model import (
    STATIC,
    Loss,
    Snapshot,
    Survey,
    Wanted,
    digest,
    extremes,
    limit_for,
    tolerance_of,
)
from simlog._storage import Storage
from simlog._store import (
    EarlierView,
    Frame,
    Row,
    Store,
    alone,
    checkpoints_in,
    open_checkpoint,
    writes_after,
)
from simlog.errors import CorruptSceneError
from simlog.proto.scene_pb2 import Moment
from simlog.scene._restarts._in_place import InPlace

Write = tuple[Snapshot, float | None]  # with its time
Marks = tuple[str, float, bool]  # a checkpoint's label and score, and whether it stays for good

_MOST_CLOSING_CHECKPOINTS = 4  # that a job takes of its last state


class Rerun:
    """Follows a loop of the user's own, for as long as it writes what the scene has already."""

    def __init__(self, whole: Store, view: EarlierView) -> None:
        self._whole, self._view, self._done = whole, view, 0
        with whole.lock:
            self._expected = writes_after(whole, view.saved)

    def repeats(self, writes: Sequence[Write], frame: int | None, exact: bool) -> bool:
        """All of them or none. Without `frame`, they are new frames."""
        if self._are_expected(writes, frame, exact):
            return True
        shown = self._view.of(self._whole)
        if frame is None or not (frame == STATIC or shown.catalog.rows.newest(frame)):
            return False
        return holds(shown, shown.resolve([frame])[0], *writes[0], exact)

    def _are_expected(self, writes: Sequence[Write], frame: int | None, exact: bool) -> bool:
        last, rows = self._view.last_frame, self._expected[self._done : self._done + len(writes)]
        if not 0 < len(writes) == len(rows):
            return False
        for write, row in zip(writes, rows, strict=True):
            is_in_place = row.frame == (last + 1 if frame is None else frame)
            if not (is_in_place and self._is_row(write, row, row.frame > last, exact)):
                return False
            last = max(last, row.frame)
        self._done += len(writes)
        for row in rows:
            self._view.repeat(row, self._whole)
        return True

    def _is_row(self, write: Write, row: Row, is_new: bool, exact: bool) -> bool:
        snapshot, time = write
        try:
            stored = alone(self._whole, row)
        except CorruptSceneError:
            return False
        has_more = len(stored.view.leaves) > len(snapshot.layout.leaves)
        has_more |= is_new and time is None and not math.isnan(row.time)
        return not has_more and holds(self._whole, stored, snapshot, time, exact)


def marks_of(moment: Moment) -> Marks:
    return moment.label, moment.score, moment.kept


def marks_beside(
    scene: Storage, state: Snapshot, in_place: InPlace, rank: int, ranks: int
) -> list[Marks]:
    """Those of the last checkpoints, as far as they hold this state at one frame."""
    last, found = checkpoints_in(scene)[-_MOST_CLOSING_CHECKPOINTS:], []
    for saved in reversed(last):
        try:
            store = open_checkpoint(scene, saved)
        except CorruptSceneError:
            break
        if not (
            saved.frame == last[-1].frame
            and InPlace.read(store, rank, ranks).models == in_place.models
            and len(store.view(0).leaves) == len(state.layout.leaves)
            and holds(store, store.resolve([0])[0], state, None, exact=True)
        ):
            break
        found.append(marks_of(store.manifest.moment))
    return found


def are_doubled(store: Store, last: int) -> bool:
    """Whether the frames after `last` are copies of closing writes that came just before them.

    A steady or periodic run makes copies too. Those have later times, or the leaves of its others.
    """
    frames = store.frames()
    count = int((frames > last).sum())
    if not 0 < 2 * count <= len(frames):
        return False
    old, new = frames[-2 * count : -count].tolist(), frames[-count:].tolist()
    times = store.times(new)
    if not np.array_equal(store.times(old), times, equal_nan=True):
        return False
    if np.isnan(times).all():
        earlier = [view for view, some in store.views() if some[0] < old[0]]
        names = store.view(new[0]).leaves.keys()
        if not earlier or any(names <= view.leaves.keys() for view in earlier):
            return False
    return all(_is_copy(store, *pair) for pair in zip(old, new, strict=True))


def _is_copy(store: Store, old: int, new: int) -> bool:
    if not (names := list(store.view(new).leaves)) or names - store.view(old).leaves.keys():
        return False
    forms, values = store.describe([old, new], names, sizes=True), store.leaves(old, names)
    # Lossy leaves may be rounded in other ways, but have the extremes of what was written.
    return all(
        one.extremes == other.extremes
        if one.is_lossy and other.is_lossy
        else digest(values[name].array) == digest(store.leaves(new, [name])[name].array)
        for name, one, other in zip(names, *forms, strict=True)
    )


def last_frame_of(store: Store, after: int, writes: Sequence[Write], exact: bool) -> int | None:
    """Where they end, if the last frames with their leaves lie beyond `after`, and hold them."""
    names = [leaf.name for first, _ in writes[:1] for leaf in first.layout.leaves]
    frames = Survey(store).frames_with(names)[-len(writes) :].tolist() if names else []
    if not names or len(frames) < len(writes) or frames[0] <= after:
        return None
    # A script may have added to a frame as its last one, which it would not be this time.
    own = [one for one in store.view(frames[-1]).frame_layouts[1:] if not one.is_addition]
    if own and frames[-1] != store.numbered(-1):
        return None
    return frames[-1] if _hold(store, frames, writes, exact) else None


def _hold(store: Store, frames: Sequence[int], writes: Sequence[Write], exact: bool) -> bool:
    """As new frames, which have a time only if they were given one."""
    return all(
        (time is not None or math.isnan(store.times([frame])[0]))
        and holds(store, store.resolve([frame])[0], snapshot, time, exact)
        for frame, (snapshot, time) in zip(frames, writes, strict=True)
    )


def _has_leaves(frame: Frame, snapshot: Snapshot) -> bool:
    return all(leaf.name in frame.view.leaves for leaf in snapshot.layout.leaves)


def holds(store: Store, frame: Frame, snapshot: Snapshot, time: float | None, exact: bool) -> bool:
    """Whether the frame has those values, and that time if one is given."""
    if snapshot.boxes or not _has_leaves(frame, snapshot):
        return False
    if time is not None and time != frame.rows[len(frame.view.frame_layouts) - 1].time:
        return False
    for leaf, array in zip(snapshot.layout.leaves, snapshot.arrays, strict=True):
        name = leaf.name
        try:
            ((form,),) = store.forms([frame], (name,), True)
            if (form.dtype, form.shape, form.about) != (array.dtype, array.shape, leaf.about):
                return False
            stored = store.read_resolved([frame], [Wanted(name)])[name, 0].array
        except CorruptSceneError:
            return False
        # A lossy leaf has the extremes of its values as they were written.
        if form.is_lossy and not exact and form.extremes == extremes(array):
            limit = limit_for(tolerance_of(store.manifest), name)
            bound = Loss.of(limit, finite_range(array)).bound
            is_same = np.allclose(stored, array, rtol=0, atol=bound, equal_nan=True)
        else:
            is_same = digest(stored) == digest(array)
        if not is_same:
            return False
    return True
