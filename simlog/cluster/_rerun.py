"""Calling `simulate` on a scene that an interrupted run has left, without a frame stored twice.

A function that starts clean gives the right result whatever it does. So the earlier frames stay
only if `simulate` has resumed, has read the last of them, or numbers its frames. Any other call is
stopped at its first write, and made again on the emptied scene.

That would lose the frames of a function that goes on from a file of its own, whatever the scene
has. So they go only once a first write has been like the first frame. A function that has asked
about them gets a trial for that, on the scene with its frames hidden.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from simlog._model import Snapshot, capture
from simlog._storage import Storage
from simlog._store import Store, cut, open_store, snapshots_of, summary_keys
from simlog.cluster._first_frame import is_first_frame, is_same
from simlog.errors import InputError, SimlogError
from simlog.scene import Scene, chosen_frames, source_of, storage_of


class StartsOver(SimlogError):
    """Stops a call of `simulate` that does not go on from the earlier frames."""


class InterruptedScene(Scene):
    """A scene with an earlier attempt's frames, which notes what `simulate` makes of them.

    Attributes:
        starts_over: Whether a write has shown that it does not go on from them.
        needs_trial: Whether it has yet to show that it would write them again.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.starts_over, self.needs_trial = False, True
        self._earlier = self._whole.frames().tolist()
        self._has_looked = False  # On an empty scene, it may do otherwise.
        self._knows_place = False  # It has read the last frame, or has numbered a new one.
        self._is_judged = False

    @property
    def _goes_on(self) -> bool:
        """`Session.simulate` resumes too, and that shows in the history."""
        return self._is_judged or bool(self._history.start or self._history.calls.number)

    @property
    def frames(self) -> list[int]:
        self._has_looked = True
        return super().frames

    @property
    def times(self) -> list[float | None]:
        self._has_looked = True
        return super().times

    def read(self, obj: Any = None, frame: int = 0, **options: Any) -> Any:
        self._knows_place |= frame in (-1, self._earlier[-1])
        return super().read(obj, frame, **options)

    def read_array(self, name: str, frame: int, **options: Any) -> Any:
        self._knows_place |= frame in (-1, self._earlier[-1])
        return super().read_array(name, frame, **options)

    def read_frames(self, name: str, frames: Any = None, **options: Any) -> Any:
        self._knows_place |= self._earlier[-1] in chosen_frames([source_of(self)], name, frames)
        return super().read_frames(name, frames, **options)

    def resume(self, *arguments: Any, **options: Any) -> Any:
        # The sweep knows that the run is unfinished, even if the scene was closed without an error.
        match self.checkpoints:
            case []:
                self.rewind(-1)
            case [only] if only.frame == -1:
                super().rewind(-1)
        self._is_judged = True
        return super().resume(*arguments, **options)

    def rewind(self, frame: int, *, summaries: Any = ()) -> None:
        if frame == -1 and not self._goes_on:
            summaries = summary_keys(storage_of(self))
        super().rewind(frame, summaries=summaries)
        self._is_judged = True

    def write(self, obj: Any, names: Any = None, frame: int | None = None, **options: Any) -> None:
        self._knows_place |= frame is not None
        if self._is_blind:
            self._require_first(capture(obj, names), options.get("time"))
        self.needs_trial &= frame != self._earlier[0]
        self._stop_if(not self._knows_place or frame == self._earlier[0])
        super().write(obj, names, frame, **options)
        self.judge_new_frames()

    def write_frames(self, obj: Any, *, times: Any = None) -> None:
        times = list(times) if isinstance(times, Iterator) else times
        if self._is_blind:
            self._require_first(*_first_of(obj, times))
        self._stop_if(not self._knows_place)
        super().write_frames(obj, times=times)
        self.judge_new_frames()

    def write_static(self, obj: Any) -> None:
        try:
            super().write_static(obj)
        except InputError:  # The earlier frames have other values. Any other fault comes again.
            self.starts_over = True
            raise

    def judge_new_frames(self) -> None:
        """A batch or another handle may have written them, unseen."""
        if not self._goes_on:
            self._whole.refresh()
            added = self._whole.frames()[len(self._earlier) :].tolist()
            if added and not self._continues(added[0]):
                ((_, written),) = snapshots_of(self._whole, added[:1], None)
                (time,) = self._whole.times(added[:1])
                Scene.rewind(self, self._earlier[-1])
                if written and not (self._knows_place or self._has_looked):
                    self._require_first(written, None if math.isnan(time) else time)
                self._stop_if(True)
            self._is_judged = True

    @property
    def _is_blind(self) -> bool:
        """Whether it has asked the scene nothing."""
        return not (self._knows_place or self._has_looked or self._goes_on or self.starts_over)

    def _require_first(self, written: Snapshot, time: Any) -> None:
        if not is_first_frame(self._whole, self._earlier, written, self._clock().time(time)):
            raise InputError(
                f"{self.path} has the frames of an interrupted run, and nothing tells whether "
                "this call starts over or goes on: its first write is not like the first frame. "
                "To start over, call scene.rewind(-1) first. To go on, pass frame= to write."
            )
        self.needs_trial = False

    def _stop_if(self, starts_over: bool) -> None:
        if self.starts_over or (starts_over and not self._goes_on):
            self.starts_over = True
            raise StartsOver("This run starts over, so the sweep will empty its scene first.")

    def _continues(self, frame: int) -> bool:
        """A function may read the last frame only to show it, say, and begin anew."""
        if not self._knows_place:
            return False
        first, *later = self._earlier
        is_steady = bool(later) and self._are_alike(first, later[0])
        if not is_steady and self._are_alike(first, frame):
            return False
        before, now = source_of(self).times([self._earlier[-1], frame])
        return math.isnan(before + now) or bool(now > before)

    def _are_alike(self, *frames: int) -> bool:
        source = source_of(self)
        names = list(set.intersection(*(set(source.view(frame).leaves) for frame in frames)))
        one, other = (source.leaves(frame, names) for frame in frames)
        return all(is_same(one[name].array, other[name].array) for name in names)


class _Trial(InterruptedScene):
    """It seems to have no frames, and takes none."""

    def judge_new_frames(self) -> None:
        self._knows_place = self._has_looked = False  # It has seen none of the earlier ones.
        super().judge_new_frames()

    @functools.cached_property
    def _store(self) -> Store:
        return cut(open_store(storage_of(self), None), -1, None)

    def write(self, obj: Any, names: Any = None, frame: int | None = None, **options: Any) -> None:
        if frame is None:
            self._require_first(capture(obj, names), options.get("time"))
        elif frame != self._earlier[0]:
            raise _neither(self.path)
        self._stop_if(True)

    def write_frames(self, obj: Any, *, times: Any = None) -> None:
        self._require_first(*_first_of(obj, times))
        self._stop_if(True)

    def rewind(self, frame: int, *, summaries: Any = ()) -> None:
        self._stop_if(True)

    def _restarts(self) -> Any:
        self.starts_over = True  # On an emptied scene, `resume` and `simulate` would.
        self._stop_if(True)

    def checkpoint(self, state: Any, **options: Any) -> None:
        pass

    def write_static(self, obj: Any) -> None:
        pass


def _first_of(obj: Any, times: Any) -> tuple[Snapshot, Any]:
    stacks = capture(obj)
    first = stacks._replace(arrays=[one[:1] if one.ndim else one for one in stacks.arrays])
    return first, None if times is None else next(iter(times), None)


def _neither(path: str) -> InputError:
    return InputError(
        f"{path} has the frames of an interrupted run, and this call would neither go on from them "
        "nor write them again. If it goes on from a file of its own, ignore that when scene.frames "
        "is empty. Or remove the scene, to have it run anew."
    )


def run_in(place: Storage, simulate: Callable[[Scene], None], background: bool) -> None:
    """An error leaves the scene as it would a `with` block, so that `resume` knows of it."""
    if not ((earlier := Scene.at(place.path).frames) and _went_on(place, simulate, background)):
        with Scene.at(place.path, background=background) as scene:
            if earlier or (not scene.checkpoints and summary_keys(place)):
                scene.rewind(-1, summaries=summary_keys(place))
                scene.close()  # As in a new run, another handle may be the one that writes.
            simulate(scene)


def _went_on(place: Storage, simulate: Callable[[Scene], None], background: bool) -> bool:
    """If not, it has shown that it starts over. Raises if it shows neither."""
    scene = _tried(InterruptedScene(place, background=background), simulate)
    if scene.starts_over and scene.needs_trial and not _tried(_Trial(place), simulate).starts_over:
        raise _neither(place.path)
    return not scene.starts_over


def _tried(scene: InterruptedScene, simulate: Callable[[Scene], None]) -> InterruptedScene:
    with scene:
        try:
            simulate(scene)
            scene.judge_new_frames()  # It may have written through another handle.
        except Exception:
            # A callback's error may come wrapped in another, or be swallowed.
            if not scene.starts_over:
                raise
    return scene
