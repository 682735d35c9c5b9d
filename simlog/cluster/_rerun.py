"""Calling `simulate` on a scene that an interrupted run has left, without a frame stored twice.

A function that starts clean gives the right result whatever it does. So the earlier frames stay
only if `simulate` has resumed, has read the last of them, or numbers its frames. Any other call is
stopped at its first write, and made again on the emptied scene.

That would lose the frames of a function that goes on from a file of its own, whatever the scene
has. So a first write that is not like the first frame is refused.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from simlog._model import Snapshot, capture, extremes
from simlog._storage import Storage, disk_of
from simlog._store import UNFINISHED, summary_keys
from simlog.errors import InputError, SimlogError
from simlog.scene import Scene, chosen_frames, source_of, storage_of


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
        self._judge_blind(lambda: capture(obj, names), lambda: options.get("time"))
        self._stop_if(not self._knows_place or frame == self._earlier[0])
        super().write(obj, names, frame, **options)
        self.judge_new_frames()

    def write_frames(self, obj: Any, *, times: Any = None) -> None:
        def first() -> Snapshot:
            stacks = capture(obj)
            return stacks._replace(arrays=[one[:1] if one.ndim else one for one in stacks.arrays])

        times = list(times) if isinstance(times, Iterator) else times
        self._judge_blind(first, lambda: None if times is None else next(iter(times), None))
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
        if not self._goes_on:
            if added := super().frames[len(self._earlier) :]:
                self._stop_if(not self._continues(added[0]))
            self._is_judged = True

    def _judge_blind(self, written: Callable[[], Snapshot], time: Callable[[], Any]) -> None:
        """For the first write of a function that has asked the scene nothing."""
        if self._knows_place or self._has_looked or self._goes_on or self.starts_over:
            return
        (first,), now = source_of(self).times(self._earlier[:1]), self._clock().time(time())
        if not ((now is not None and now <= first) or self._is_like_first(written())):
            raise InputError(
                f"{self.path} has the frames of an interrupted run, and nothing tells whether "
                "this call starts over or goes on: its first write is not like the first frame. "
                "To start over, call scene.rewind(-1) first. To go on, pass frame= to write."
            )

    def _is_like_first(self, written: Snapshot) -> bool:
        """Whether a leaf that has changed since the first frame, if any has, is as it was there."""
        source = source_of(self)
        arrays = {leaf.name: written.arrays[leaf.index] for leaf in written.layout.leaves}
        first, last = (
            source.leaves(frame, [name for name in arrays if name in source.view(frame).leaves])
            for frame in (self._earlier[0], self._earlier[-1])
        )
        varying = [k for k in first if k not in last or not _is_same(first[k].array, last[k].array)]
        for name in varying or first:
            # A lossy leaf has the extremes of its values as they were written.
            ((form,),) = source.describe(self._earlier[:1], [name], sizes=True)
            is_rounded = form.is_lossy and form.extremes == extremes(arrays[name])
            if is_rounded or _is_same(first[name].array, arrays[name]):
                return True
            if name in last and _is_near(first[name].array, arrays[name], last[name].array):
                return True
        return False

    def _stop_if(self, starts_over: bool) -> None:
        if self.starts_over or (starts_over and not self._goes_on):
            self.starts_over = True
            raise StartsOver("This run starts over, so the sweep will empty its scene first.")

    def _continues(self, frame: int) -> bool:
        """A function may read the last frame only to show it, say, and begin anew."""
        first, *later = self._earlier
        is_steady = bool(later) and self._are_alike(first, later[0])
        if not self._knows_place or (not is_steady and self._are_alike(first, frame)):
            return False
        before, now = source_of(self).times([self._earlier[-1], frame])
        return math.isnan(before + now) or bool(now > before)

    def _are_alike(self, *frames: int) -> bool:
        source = source_of(self)
        names = list(set.intersection(*(set(source.view(frame).leaves) for frame in frames)))
        one, other = (source.leaves(frame, names) for frame in frames)
        return all(_is_same(one[name].array, other[name].array) for name in names)


def _is_same(first: Any, second: Any) -> bool:
    return bool(first.tobytes() == second.tobytes())


def _is_near(first: Any, new: Any, last: Any) -> bool:
    """Whether `new` is `first` but for rounding, beside how far the run has gone."""
    if not (first.dtype.kind == "f" and 0 < first.size == new.size == last.size):
        return False
    near, far = (abs(one.ravel() - first.ravel()).max() for one in (new, last))
    return bool(near <= 1e-3 * far)


def run_in(place: Storage, simulate: Callable[[Scene], None], background: bool) -> None:
    """An error leaves the scene as it would a `with` block, so that `resume` knows of it."""
    if not ((earlier := Scene.at(place.path).frames) and _went_on(place, simulate, background)):
        with Scene.at(place.path, background=background) as scene:
            if earlier:  # The next sweep must know it too, if this call fails.
                last = scene.times[-1] if len(earlier) > 1 else None
                note = f"It began with frame {earlier[0]} and reached the time {last}\n"
                disk_of(place).replace(UNFINISHED, (place.read(UNFINISHED) or b"") + note.encode())
            if earlier or (not scene.checkpoints and summary_keys(place)):
                scene.rewind(-1, summaries=summary_keys(place))
            simulate(scene)
    if noted := re.search(rb"frame (\d+) .* time (\S+)", place.read(UNFINISHED) or b""):
        _require_same_beginning(Scene.at(place.path), int(noted[1]), noted[2])


def _require_same_beginning(scene: Scene, first_frame: int, last_time: bytes) -> None:
    time = next(iter(scene.times), None)
    is_later = time is not None and last_time != b"None" and time > float(last_time)
    if is_later or min(scene.frames, default=math.inf) > first_frame:
        raise InputError(
            f"{scene.path} was emptied to start over, but its run has not written frame "
            f"{first_frame} as before. If it goes on from a file of its own, ignore that when "
            "scene.frames is empty. Remove the scene to have it run anew."
        )


def _went_on(place: Storage, simulate: Callable[[Scene], None], background: bool) -> bool:
    with InterruptedScene(place, background=background) as scene:
        try:
            simulate(scene)
            scene.judge_new_frames()  # It may have written through another handle.
        except Exception:
            # A callback's error may come wrapped in another, or be swallowed.
            if not scene.starts_over:
                raise
    return not scene.starts_over
