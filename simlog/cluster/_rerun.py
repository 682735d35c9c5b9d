"""Calling `simulate` on a scene that an interrupted run has left, without a frame stored twice.

A function that starts clean gives the right result whatever it does. So the earlier frames stay
only if `simulate` shows that it goes on from them. Any other call is stopped at its first write,
and made again on the emptied scene.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._storage import Storage
from simlog._store import summary_keys
from simlog.errors import SimlogError
from simlog.scene import Scene, source_of, storage_of


class StartsOver(SimlogError):
    """Stops a call of `simulate` that does not go on from the earlier frames."""


class InterruptedScene(Scene):
    """A scene with an earlier attempt's frames, which notes what `simulate` makes of them.

    Attributes:
        starts_over: Whether a write has shown that it does not go on from them.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.starts_over = False
        self._earlier = super().frames
        self._has_looked = False  # It has asked for the frames, their numbers or their times.
        self._has_read_last = False
        self._goes_on = False

    @property
    def frames(self) -> list[int]:
        self._has_looked = True
        return super().frames

    @property
    def times(self) -> list[float | None]:
        self._has_looked = True
        return super().times

    def read(self, obj: Any = None, frame: int = 0, **options: Any) -> Any:
        self._has_looked = True
        self._has_read_last |= frame in (-1, self._earlier[-1])
        return super().read(obj, frame, **options)

    def resume(self, *arguments: Any, **options: Any) -> Any:
        # The sweep knows that the run is unfinished, even if the scene was closed without an error.
        match self.checkpoints:
            case []:
                self.rewind(-1)
            case [only] if only.frame == -1:
                super().rewind(-1)
        self._goes_on = True
        return super().resume(*arguments, **options)

    def rewind(self, frame: int, *, summaries: Any = ()) -> None:
        if frame == -1 and not self._goes_on:
            summaries = summary_keys(storage_of(self))
        super().rewind(frame, summaries=summaries)
        self._goes_on = True

    def write(self, obj: Any, names: Any = None, frame: int | None = None, **options: Any) -> None:
        self._stop_if(not self._has_looked if frame is None else frame == self._earlier[0])
        super().write(obj, names, frame, **options)
        self.judge_new_frames()

    def write_frames(self, obj: Any, **options: Any) -> None:
        self._stop_if(not self._has_looked)
        super().write_frames(obj, **options)
        self.judge_new_frames()

    def judge_new_frames(self) -> None:
        if not self._goes_on:
            if added := super().frames[len(self._earlier) :]:
                self._stop_if(not self._continues(added[0]))
            self._goes_on = True

    def _stop_if(self, starts_over: bool) -> None:
        if self.starts_over or (starts_over and not self._goes_on):
            self.starts_over = True
            raise StartsOver("This run starts over, so the sweep will empty its scene first.")

    def _continues(self, frame: int) -> bool:
        """A function may look at the frames only to number a picture, say, and begin anew."""
        first, *later = self._earlier
        is_steady = bool(later) and self._are_alike(first, later[0])
        if not is_steady and self._are_alike(first, frame):
            return False
        before, now = source_of(self).times([self._earlier[-1], frame])
        if not math.isnan(before + now):
            return bool(now > before)
        has_chosen_frame = not self._has_looked  # Or else it would have been stopped.
        return self._has_read_last or has_chosen_frame or self._counts_on(frame)

    def _counts_on(self, frame: int) -> bool:
        """Whether a leaf, such as a step counter, has changed by as much as before, or by 1."""
        for values in self._values([*self._earlier[-2:], frame]):
            if len({one.shape for one in values}) == 1 and values[0].dtype.kind in "iuf":
                *earlier, now = np.diff(np.array(values, float), axis=0)
                before = earlier[0] if earlier else np.ones_like(now)
                if before.any() and np.allclose(before, now, atol=0):
                    return True
        return False

    def _are_alike(self, first: int, frame: int) -> bool:
        return all(a.tobytes() == b.tobytes() for a, b in self._values([first, frame]))

    def _values(self, frames: list[int]) -> list[list[NDArray[Any]]]:
        """For each leaf that all of `frames` have, its arrays in them."""
        source = source_of(self)
        names = set.intersection(*(set(source.view(frame).leaves) for frame in frames))
        found = [source.leaves(frame, list(names)) for frame in frames]
        return [[leaves[name].array for leaves in found] for name in names]


def run_in(place: Storage, simulate: Callable[[Scene], None], background: bool) -> None:
    """An error leaves the scene as it would a `with` block, so that `resume` knows of it."""
    if Scene.at(place.path).frames:
        with InterruptedScene(place, background=background) as interrupted:
            if _went_on(interrupted, simulate):
                return
            Scene.rewind(interrupted, -1, summaries=summary_keys(place))
    with Scene.at(place.path, background=background) as scene:
        if not scene.checkpoints and (keys := summary_keys(place)):
            scene.rewind(-1, summaries=keys)
        simulate(scene)


def _went_on(scene: InterruptedScene, simulate: Callable[[Scene], None]) -> bool:
    try:
        simulate(scene)
        scene.judge_new_frames()  # It may have written through another handle.
    except Exception:
        # A callback's error may come wrapped in another, or be swallowed.
        if not scene.starts_over:
            raise
    return not scene.starts_over
