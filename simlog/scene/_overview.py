"""A scene at a glance, also where it is damaged: for a notebook, and for `simlog.info`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from simlog._model import (
    Description,
    Leaf,
    Survey,
    TimeUnits,
    Tolerance,
    counted,
    shortened,
    size_text,
    spread,
    tolerance_text,
    tolerances_so_far,
)
from simlog._store import FORMATS, Store
from simlog.errors import CorruptSceneError, InputError, MissingDataError

if TYPE_CHECKING:
    from simlog.scene._run import Run
    from simlog.scene._scene import Scene

COLUMNS = ("leaf", "shape", "dtype", "frames", "stored", "")
_MOST_SERIES = 6


class Overview:
    """What cannot be found out for damage is left empty, and `damage` says why."""

    def __init__(self, scene: "Run") -> None:
        self._scene = scene
        self.is_remote = scene._requests > 1
        self._survey: Survey | None = None
        self.damage: dict[str, None] = {}
        self.frames: list[int] = []
        self.times: list[float] = []  # the first and the last that are known
        self.time_units: TimeUnits | None = None
        self.properties: dict[str, Any] = {}
        self.compression: str | None = None
        self.tolerance: Tolerance = None
        self.earlier_tolerances: list[Tolerance] = []
        self.keyframes: int | None = None
        self._is_version_1 = False
        self.annotations: dict[str, dict[str, Any]] = {}
        self.leaves: dict[str, Leaf] = {}
        declared = {}
        with self._noting_damage():
            self.properties = scene.properties
        with self._noting_damage():
            if isinstance(store := scene._store, Store):
                own = cast("Scene", scene)  # Its settings may replace those of the store.
                self.compression, self.tolerance = own.compression, own.tolerance
                self.keyframes = own.keyframes
                used = tolerances_so_far(store.manifest)
                self.earlier_tolerances = [one for one in used if one != self.tolerance]
        with self._noting_damage():
            declared, self.time_units = scene._store.declared(), scene._store.time_units()
        with self._noting_damage():
            self.frames = scene.frames
            if isinstance(store := scene._store, Store) and store.format == "log":
                self._is_version_1 = store.catalog.version == 1
            self._survey = Survey(scene._store, declared)
            self.leaves = self._survey.leaves
            times = scene._store.times()
            known = times[~np.isnan(times)]
            self.times = known[[0, -1]].tolist() if len(known) else []
            self.annotations = self._survey.annotations()

    @contextlib.contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            # A writer may have rewound a frame since it was listed.
            with contextlib.suppress(MissingDataError):
                yield
        except CorruptSceneError as error:
            self.damage[str(error)] = None

    def sample(self, count: int | None, structures: int | None = None) -> list[int]:
        """About `count` frames, or all, and the first frame of each new leaf."""
        if count is None or self._survey is None:
            return self.frames
        return sorted({*spread(self.frames, count), *self._survey.debuts()[:structures]})

    def look_at(self, frames: Sequence[int], advance: Callable[[int], Any] = int) -> None:
        """Learn the shapes, dtypes and sizes of the static leaves and of these frames."""
        if self._survey is not None:
            self._survey.look(frames, sizes=True, guard=self._noting_damage, advance=advance)

    def describe(self, name: str) -> Description | None:
        """None for a leaf that is damaged, or that its annotation does not fit."""
        if self._survey is not None:
            with self._noting_damage(), contextlib.suppress(InputError):
                return self._survey.describe(name)
        return None

    def frames_text(self) -> str:
        text = f"{len(self.frames):,}"
        if self.frames:
            text += f", from {self.frames[0]} to {self.frames[-1]}"
        return text + self._times_text(self.times)

    def _times_text(self, times: Sequence[float]) -> str:
        show = self.time_units.show if self.time_units else "{:g}".format
        return f", time {show(times[0])} to {show(times[-1])}" if len(times) else ""

    def series_texts(self) -> list[str]:
        """The leaves that share their frames, unless all do. Those with most frames come first."""
        if self._survey is None or len(series := self._survey.series) < 2:
            return []
        source, texts = self._survey.source, []
        for one in series[:_MOST_SERIES]:
            names = shortened(", ".join(one.names), 48)
            texts.append(f"{names}: {counted(len(one.frames), 'frame')}")
            with self._noting_damage():
                ends = source.times(one.frames[[0, -1]])
                texts[-1] += self._times_text(ends[~np.isnan(ends)].tolist())
        if len(series) > _MOST_SERIES:
            texts.append(f"and {len(series) - _MOST_SERIES:,} more")
        return texts

    def tolerance_text(self) -> str:
        earlier = " or ".join(map(tolerance_text, self.earlier_tolerances))
        return tolerance_text(self.tolerance) + (earlier and f"; for earlier frames {earlier}")

    def storage_text(self) -> str:
        if self._scene.format not in FORMATS:
            return self._scene.format
        parts = [self._scene.format, f"compression {self.compression or 'unknown'}"]
        if (self.keyframes or 1) > 1:
            parts.append(f"keyframes {self.keyframes}")
        if self._is_version_1:
            parts.append("format version 1")
        return ", ".join(parts)

    def cells(self, leaf: Leaf) -> list[str]:
        """What goes under each of `COLUMNS` but the first."""
        described = self.describe(leaf.name)
        notes = _notes(described) if described else []
        if leaf.lossy:
            some = f" in {leaf.lossy} of {leaf.seen} frames"
            notes.append(f"lossy{some if leaf.lossy < leaf.seen and not leaf.estimated else ''}")
        return [
            _shape_text(leaf, described.dims if described and not described.guessed else ()),
            shortened(" or ".join(leaf.types), 48) or "?",
            "static" if leaf.static else f"{leaf.frames:,}",
            ("~" if leaf.estimated else "") + size_text(leaf.stored_bytes) if leaf.seen else "?",
            ", ".join(notes),
        ]


def _notes(leaf: Description) -> list[str]:
    notes = [leaf.units] if leaf.units else []
    if leaf.purpose in ("coordinate", "mask"):
        notes.append(leaf.purpose)
    elif leaf.kind not in ("scalar", "other"):
        notes.append(leaf.kind)
    if leaf.missing:
        notes.append("can have missing cells")
    return notes


def _shape_text(leaf: Leaf, dims: Sequence[str]) -> str:
    forms = []
    for least, most in leaf.extremes():
        sizes = [f"{a}..{b}" if a < b else str(a) for a, b in zip(least, most, strict=True)]
        if len(dims) == len(sizes):
            sizes = [f"{dim}={size}" for dim, size in zip(dims, sizes, strict=True)]
        forms.append(f"({', '.join(sizes)})")
    return " or ".join(forms)
