"""One run as it was at one moment: what has been learnt of it, and its leaves as fields."""

import contextlib
import copy
import functools
import secrets
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from simlog._model import STATIC, Survey, split_dims
from simlog._picture import (
    Cells,
    DifferenceCells,
    Field,
    LinedUpCells,
    StoredCells,
    entry_labels,
    frame_ranges,
    time_text,
    wholes,
)
from simlog._store import checkpoints_in
from simlog.errors import (
    CorruptSceneError,
    InputError,
    MissingDataError,
    SceneNotFoundError,
    SimlogError,
    suggest,
)
from simlog.scene import Run, Scene, source_of
from simlog.viewer._panels import Panel
from simlog.viewer._scan import Rows, Scan, parts_of, salvaged

Kept = TypeVar("Kept")

_MOST_KEPT, _MOST_KEPT_BYTES = 2048, 64 << 20


class _Memory:
    """What stays true while frames are only added."""

    def __init__(self) -> None:
        self.epoch = secrets.token_hex(4)
        self.damage: dict[int, str] = {}  # by frame, as far as reads have met it
        self.kept: dict[Hashable, Any] = {}  # the most recently used last
        self.lock = threading.Lock()


class Recording:
    def __init__(self, name: str, run: Run, before: "Recording | None" = None) -> None:
        self.name, self.run, self.source = name, run, source_of(run)
        self.frames = self.source.frames()
        self._state = self.checkpoints, self.is_being_written, _ = self._current_state()
        self._is_gone = False
        self.revision = secrets.token_hex(4)
        self.survey = Survey(self.source)
        self._panels: dict[str, Panel] = {}
        self._renamed: tuple[Mapping[str, str], Recording] | None = None
        self._lock = threading.RLock()
        self._writes, self._declared = self.source.writes(), repr(self.source.declared())
        has_grown = before is not None and self._continues(before)
        self.memory: _Memory = before.memory if before and has_grown else _Memory()

    def _current_state(self) -> tuple[list[int], bool, str]:
        if self.source.folder is None:
            return [], False, ""
        saved = [one.frame for one in checkpoints_in(self.source.folder)]
        return saved, bool(self.source.is_being_written()), repr(self.source.revision())

    def _continues(self, before: "Recording") -> bool:
        is_same = self._declared == before._declared and before._writes[0] > 0
        return is_same and self.source.writes(before._writes[0]) == before._writes

    def has_changed(self) -> bool:
        """Whether its scene has been written to, or has gone."""
        assert isinstance(self.run, Scene)
        try:
            self.run.refresh()
        except SceneNotFoundError:
            self._is_gone = True
        return self._is_gone or self._current_state() != self._state

    def refreshed(self, anew: Run) -> "Recording":
        """`anew` is a new handle of whatever lies at its path now."""
        if self.source.folder is not None and not self._is_gone:
            return Recording(self.name, self.run, self)
        return Recording(self.name, anew)

    def with_dims(self, dims: Mapping[str, str]) -> "Recording":
        """The same run with other names for some leaves' axes, as far as those fit."""
        with self._lock:
            if dims and (self._renamed is None or self._renamed[0] != dims):
                other = copy.copy(self)
                for name, text in dims.items():
                    with contextlib.suppress(SimlogError):
                        other.survey = other.survey.with_dims(name, split_dims(text))
                other._panels, other._renamed = {}, None
                vars(other).pop("names", None)  # Other leaves may now be a vector.
                other.memory = self.keep(("dims", *dims.items()), _Memory)
                other.memory.damage = self.memory.damage
                self._renamed = dims, other
            return self._renamed[1] if dims and self._renamed else self

    def version(self, frame: int) -> Hashable:
        """Differs once a frame has changed. The last one may while the memory is kept."""
        is_settled = len(self.frames) and frame < self.frames[-1]
        return self.name, frame, self.memory.epoch if is_settled else self.revision

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """A small cache, which a rewind empties."""
        kept = self.memory.kept
        with self.memory.lock:
            found = kept.pop(key, None)
        found = make() if found is None else found
        with self.memory.lock:
            kept[key] = found
            while len(kept) > _MOST_KEPT:
                del kept[next(iter(kept))]
            if isinstance(found, Scan):
                scans = {key: one.nbytes for key, one in kept.items() if isinstance(one, Scan)}
                while len(scans) > 4 and sum(scans.values()) > _MOST_KEPT_BYTES:
                    del kept[oldest := next(iter(scans))], scans[oldest]
        return found

    def scan(
        self,
        key: Hashable,
        frames: NDArray[np.int64],
        width: int,
        compute: Callable[[NDArray[np.int64]], Any],
        deadline: float,
    ) -> Rows:
        scan = self.keep((key, width), lambda: Scan(width, self.memory.damage))
        return scan.advance(frames, self.revision, compute, deadline)

    @contextlib.contextmanager
    def reading(self, frame: int) -> Iterator[None]:
        """Note the damage that is met, for the timeline."""
        try:
            yield
        except CorruptSceneError as error:
            if frame != STATIC:
                self.memory.damage[frame] = str(error)
            raise

    @functools.cached_property
    def times(self) -> NDArray[np.float64]:
        """NaN where a frame has none, or has lost it."""
        with contextlib.suppress(CorruptSceneError):
            if len(times := self.source.times()) == len(self.frames):
                return times
        times = np.full(len(self.frames), np.nan)
        for part in parts_of(len(times)):
            for some, own in salvaged(self.frames[part], self.source.times, self.memory.damage):
                times[np.searchsorted(self.frames, some)] = np.nan if own is None else own
        return times

    @functools.cached_property
    def clock_fault(self) -> str:
        """Why its times cannot be an axis, if they cannot. A time may be repeated."""
        untimed, first_untimed, back, has_moved, latest = 0, None, None, False, np.empty(0)
        for part in parts_of(len(self.frames)):
            frames, is_timed = self.frames[part], np.isfinite(self.times[part])
            if first_untimed is None and not is_timed.all():
                first_untimed = frames[is_timed.argmin()]
            untimed += int(np.count_nonzero(~is_timed))
            times = np.append(latest, self.times[part][is_timed])
            steps, latest = np.diff(times), times[-1:]
            if back is None and (steps < 0).any():
                back = frames[is_timed][(steps < 0).argmax() - len(steps)]
            has_moved |= bool(steps.any())
        if untimed and untimed == len(self.frames):
            return f"{self.name} has no times"
        if untimed > len(self.memory.damage):
            return f"frame {first_untimed} of {self.name} has no time"
        if back is not None:
            return f"the time of {self.name} goes back at frame {back}"
        is_still = len(self.frames) - untimed > 1 and not has_moved
        return f"the time of {self.name} stands still" if is_still else ""

    def times_of(self, frames: Any) -> Any:
        return self.times[np.searchsorted(self.frames, frames).clip(0, len(self.frames) - 1)]

    def time_text(self, frame: int) -> str:
        """A date, or a time with enough digits to tell it from its neighbours. Empty for none."""
        position = int(np.searchsorted(self.frames, frame))
        if not self.has(frame) or np.isnan(time := self.times[position]):
            return ""
        steps = np.abs(np.diff(self.times[max(position - 1, 0) : position + 2]))
        units = self.source.time_units()
        text = time_text(time, units, steps[steps > 0].min(initial=np.inf))
        return text if units and units.has_dates else f"time {text}"

    def clock(self, frames: NDArray[np.int64], by_time: bool) -> NDArray[np.float64]:
        """Where frames lie along an axis. One whose time is lost lies between its neighbours."""
        if not by_time or not len(frames):
            return frames.astype(np.float64)
        places = self.times_of(frames)
        if not np.isfinite(places).all():
            known = self._beside_lost_times
            between = np.interp(frames, self.frames[known], self.times[known])
            return np.where(np.isfinite(places), places, between)
        return places

    @functools.cached_property
    def _beside_lost_times(self) -> NDArray[np.intp]:
        """The positions of the frames that have a time, and a neighbour without one."""
        parts = parts_of(len(self.times))
        lost = np.concatenate(
            [np.flatnonzero(~np.isfinite(self.times[p])) + p.start for p in parts]
        )
        return np.setdiff1d(np.clip([lost - 1, lost + 1], 0, len(self.times) - 1), lost)

    def has(self, frame: int) -> bool:
        position = np.searchsorted(self.frames, frame)
        return bool(position < len(self.frames) and self.frames[position] == frame)

    @functools.cached_property
    def _listed(self) -> dict[str, str]:
        """By stored leaf, the name under which it is shown. An array object is shown as one."""
        found = {leaf: leaf for leaf in self.survey.leaves}
        for leaf, whole in wholes(self.survey).items():
            if whole not in self.survey.vectors:
                parts = (leaf, f"{whole}.mask", f"{whole}.fill_value")
                found |= {part: whole for part in parts if part in found}
        return found

    def listed_name(self, leaf: str) -> str:
        return self._listed.get(leaf, leaf)

    @functools.cached_property
    def names(self) -> list[str]:
        """Of the leaves, and of the vectors that have a leaf for each component."""
        before = {vector.leaves[0]: name for name, vector in self.survey.vectors.items()}
        each = (one for name in self._listed.values() for one in (before.get(name, name), name))
        return list(dict.fromkeys(each))

    def panel(self, name: str) -> Panel:
        with self._lock:
            if name not in self._panels:
                if name not in self.survey.leaves and name not in self.names:
                    hint = suggest(name, self.survey.leaves)
                    raise MissingDataError(f"{self.name} has no leaf {name!r}.{hint}")
                self._panels[name] = Panel(self.survey, name)
            return self._panels[name]

    def frames_with(self, name: str) -> NDArray[np.int64]:
        return self.survey.frames_with(self.panel(name).leaves)

    def ranges(self, name: str, frames: Any) -> NDArray[np.float64]:
        """For each frame the least and the greatest finite value, and the count of faults."""
        return frame_ranges(self.survey, name, frames, self.run.ranges)


class RunField(Field):
    """One leaf in one frame of a run, or its difference from the field `base` of the first run.

    For a static leaf, `frame` is the one whose mesh it lies on.
    """

    def __init__(
        self,
        recording: Recording,
        panel: Panel,
        cells: Cells,
        frame: int,
        part: str,
        space_units: Mapping[str, str],
        base: "RunField | None" = None,
    ) -> None:
        self.recording, self.frame, self.base = recording, frame, base
        self.space_units = space_units
        self.panel, self.has_labels = panel, panel.has_labels and not base
        parts, entries = self.panel.parts, self.panel.entries
        self.part = part if part in parts else next(iter(parts), "magnitude")
        super().__init__(cells, {"": entries.index(self.part)} if self.part in entries else {})

    @property
    def versions(self) -> tuple[Hashable, ...]:
        """A key for caches, which changes whenever its values do."""
        return self.recording.version(self.frame), *(self.base.versions if self.base else ())

    def index_text(self, at: Mapping[str, int]) -> str:
        """A cell's index as NumPy takes it, such as "3, 7, :"."""
        dims = self.leaf.dims[:-1] if len(self.panel.leaves) > 1 else self.leaf.dims
        return ", ".join(str(at.get(name, ":")) for name in dims)


def run_field(
    recording: Recording,
    name: str,
    frame: int,
    part: str = "",
    units: str | None = None,
    space_units: Mapping[str, str] = {},
) -> RunField:
    """Values are converted to `units`, and positions to `space_units`."""
    panel = recording.panel(name)
    if panel.leaf is None or panel.kind in ("number", "text"):
        raise InputError(f"{name!r} of {recording.name} cannot be drawn. {panel.why}")
    own = STATIC if panel.is_static and not (panel.meshes and recording.has(frame)) else frame
    guard = functools.partial(recording.reading, own)
    with guard():
        if not recording.source.view(own).leaves.keys() >= set(panel.leaves):
            raise MissingDataError(f"Frame {frame} has no leaf {name!r}.")
    cells = StoredCells(
        recording.survey, name, own, units=units, space_units=space_units, guard=guard
    )
    if (
        cells.leaf.dims != panel.leaf.dims
        or (not panel.is_bare and entry_labels(cells.leaf) != entry_labels(panel.leaf))
        or cells.is_complex != panel.is_complex
    ):
        raise InputError(
            f"{name!r} has the shape {cells.leaf.shape} at frame {frame}, and {panel.shape} or "
            "another type in others."
        )
    return RunField(recording, panel, cells, frame, part, space_units)


def difference(field: RunField, base: RunField) -> RunField:
    """One run's field less another's. It lies on the cells of that other."""
    lined_up = LinedUpCells(field.cells, base.cells, (base.recording.name, field.recording.name))
    if lined_up.is_complex != base.cells.is_complex:
        raise InputError("Real and complex values have no difference.")
    cells = DifferenceCells(lined_up, base.cells)
    return RunField(
        field.recording, base.panel, cells, field.frame, field.part, base.space_units, base
    )
