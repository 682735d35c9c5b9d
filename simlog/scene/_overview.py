"""A scene at a glance, also where it is damaged: for a notebook, and for `simlog.info`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simlog._model import Leaf, Survey, Tolerance, shortened, size_text, spread
from simlog._store import FORMATS
from simlog.errors import CorruptSceneError, MissingDataError

if TYPE_CHECKING:
    from simlog.scene._run import Run

COLUMNS = ("leaf", "shape", "dtype", "frames", "stored", "")


class Overview:
    """What cannot be found out for damage is left empty, and `damage` says why."""

    def __init__(self, scene: "Run") -> None:
        self._scene = scene
        self._survey: Survey | None = None
        self.damage: dict[str, None] = {}
        self.frames: list[int] = []
        self.times: list[float] = []  # the first and the last that are known
        self.properties: dict[str, Any] = {}
        self.compression: str | None = None
        self.tolerance: Tolerance = None
        self.keyframes: int | None = None
        self._is_outdated = False
        self.annotations: dict[str, dict[str, Any]] = {}
        self.leaves: dict[str, Leaf] = {}
        with self._noting_damage():
            self.properties = scene.properties
        with self._noting_damage():
            self.compression, self.tolerance, self.keyframes = scene._coding()
        with self._noting_damage():
            self.frames, self._is_outdated = scene.frames, scene._is_outdated()
            self._survey = Survey(scene._store)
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

    def frames_text(self) -> str:
        text = f"{len(self.frames):,}"
        if self.frames:
            text += f", from {self.frames[0]} to {self.frames[-1]}"
        if self.times:
            text += f", time {self.times[0]:g} to {self.times[1]:g}"
        return text

    def storage_text(self) -> str:
        if self._scene.format not in FORMATS:
            return self._scene.format
        predicted = f", keyframes {self.keyframes}" * ((self.keyframes or 1) > 1)
        text = f"{self._scene.format}, compression {self.compression or 'unknown'}{predicted}"
        return text + ", format version 1" * self._is_outdated

    def cells(self, leaf: Leaf) -> list[str]:
        """What goes under each of `COLUMNS` but the first."""
        annotation = self.annotations.get(leaf.name, {})
        notes = [str(annotation["units"])] if annotation.get("units") else []
        if leaf.lossy:
            some = f" in {leaf.lossy} of {leaf.seen} frames"
            notes.append(f"lossy{some if leaf.lossy < leaf.seen and not leaf.estimated else ''}")
        return [
            _shape_text(leaf, annotation.get("dims") or ()),
            shortened(" or ".join(leaf.types), 48) or "?",
            "static" if leaf.static else f"{leaf.frames:,}",
            "~" * leaf.estimated + size_text(leaf.stored_bytes) if leaf.seen else "?",
            ", ".join(notes),
        ]


def _shape_text(leaf: Leaf, dims: Sequence[str]) -> str:
    forms = []
    for least, most in leaf.extremes():
        sizes = [f"{a}..{b}" if a < b else str(a) for a, b in zip(least, most, strict=True)]
        if len(dims) == len(sizes):
            sizes = [f"{dim}={size}" for dim, size in zip(dims, sizes, strict=True)]
        forms.append(f"({', '.join(sizes)})")
    return " or ".join(forms)
