"""SceneBatch: several scenes that are written and read as one, along a leading axis."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from simlog import struct
from simlog._frames import Moment, SideBySide, moment_at, moment_of_frame, time_conversion
from simlog._model import STATIC, Source, Stored, capture, join, join_across
from simlog._storage import handlers_wait, in_order, uninterrupted
from simlog._store import Store
from simlog.errors import InputError, InputTypeError
from simlog.scene import _reading, _writing
from simlog.scene._choosing import (
    Choice,
    Numbers,
    chosen_frames,
    common_frames,
    frames_to_drop,
    leaf_name,
    leaf_with_numbers,
)
from simlog.scene._ranges import Ranges, ranges_of, side_by_side
from simlog.scene._restore import restore
from simlog.scene._splitting import split_scenes
from simlog.scene._summaries import key_list
from simlog.scene._table import table_of
from simlog.scene._times import time_to_read

if TYPE_CHECKING:
    import pandas

    from simlog.scene._scene import Scene

Result = TypeVar("Result")


class SceneBatch:
    """Scenes that are written and read as one, such as an ensemble under `jax.vmap`.

    Scene `i` holds `array[i]` of each array. Constants and leaves without axes go to every scene
    whole. A batch is a sequence of its scenes, and its methods take the arguments of `Scene`'s.
    Where a leaf's units or axes differ between the scenes, reading lines them up with the first.

    Args:
        scenes: One or more scenes. `Scene.create(directory, count=n)` makes a batch of new ones.

    Attributes:
        scenes: Those, as a tuple.

    Raises:
        InputError: A scene comes twice, or was opened with `comm`.

    Example:
        >>> with simlog.Scene.create("runs", count=2) as batch:
        ...     batch.write({"u": np.array([[1, 2, 3], [4, 5, 6]]), "step": 0})
        >>> batch[1].read()
        {'u': array([4, 5, 6]), 'step': 0}
    """

    def __init__(self, scenes: Iterable["Scene"]) -> None:
        self.scenes = tuple(scenes)
        if not self.scenes or not all(hasattr(scene, "_recording") for scene in self.scenes):
            raise InputTypeError("A SceneBatch takes one or more Scene objects.")
        if any(not scene._writers.is_alone for scene in self.scenes):
            raise InputError("A SceneBatch cannot hold a scene that was opened with comm.")
        if len(set(self.scenes)) < len(self.scenes):
            raise InputError("A SceneBatch cannot hold one scene twice.")
        self._was_in_step = False  # whether its own last write is known to have reached all

    def __len__(self) -> int:
        return len(self.scenes)

    def __iter__(self) -> Iterator["Scene"]:
        return iter(self.scenes)

    def __getitem__(self, index: int) -> "Scene":
        return self.scenes[index]

    def __repr__(self) -> str:
        return f"SceneBatch({list(self.scenes)})"

    @uninterrupted
    def write(
        self,
        obj: Any,
        names: Any = None,
        frame: int | None = None,
        *,
        time: Any = None,
        exact: bool = False,
    ) -> None:
        """As `Scene.write`, for arrays shaped (scenes, ...). It is atomic in each scene.

        By default the frame follows the last, which must be the same in all scenes. If a kill left
        a batch's last frame in its first scenes only, that frame is written again.
        """
        parts = split_scenes(capture(obj, names), len(self))
        with self._turn_to_write(frame) as number:
            if names is not None:
                for scene, part in zip(self, parts, strict=True):
                    _writing.check_constants(scene, part, frame)
            requests = _writing.checked_requests(self.scenes, parts, number, time, exact)
            for scene, request in zip(self, requests, strict=True):
                scene._recording().write(*request)

    @contextlib.contextmanager
    def _in_turn(self) -> Iterator[None]:
        """Keep other threads' writes out of all scenes. Every batch takes them in one order."""
        with contextlib.ExitStack() as turns:
            for scene in sorted(self.scenes, key=lambda scene: scene.path):
                turns.enter_context(scene._recording().in_turn())
            yield

    @contextlib.contextmanager
    def _turn_to_write(self, frame: int | None) -> Iterator[int]:
        """Gives the frame to write to."""
        with self._in_turn():
            if frame is not None:
                yield frame
                return
            frame, self._was_in_step = self._next_frame(), False
            yield frame
            self._was_in_step = True

    def _next_frame(self) -> int:
        following = [scene._recording().next_frame() for scene in self]
        first, last = min(following), max(following)
        if first == last and self._was_in_step:
            return first
        store = self.scenes[0]._store
        # Scenes are written in order, so a kill leaves the first ones ahead by one frame.
        is_cut_short = last == first + 1 and following == sorted(following, reverse=True)
        if first < last and not (is_cut_short and store.manifest.batched and not self._was_in_step):
            raise InputError(
                f"The scenes of this batch end at different frames, {first - 1} to {last - 1}. To "
                f"go on after the shortest and withdraw the rest, call rewind({first - 1}). To "
                f"keep all, write with frame={last}."
            )
        if not store.manifest.batched:
            store.edit_manifest(lambda manifest: setattr(manifest, "batched", True))
        return first

    @handlers_wait
    def write_frames(self, obj: Any, *, times: Any = None) -> None:
        """As `Scene.write_frames`, for arrays shaped (scenes, frames, ...), as `vmap` gives them.

        An array with the first axis alone gives each scene one value for all its frames. The
        frames follow the last, as in `write`, and `times` is the same for all.
        """
        _writing.write_frames(self.scenes, obj, times, self._turn_to_write(None))

    @uninterrupted
    def write_static(self, obj: Any) -> None:
        """As `Scene.write_static`, for arrays shaped (scenes, ...)."""
        pairs = list(zip(self, split_scenes(capture(obj), len(self)), strict=True))
        with self._in_turn():
            # Each may refuse, so all are asked before any is written.
            lacking = [one for one in pairs if not one[0]._recording().has_static(one[1], {})]
            for scene, part in lacking:
                scene._recording().write(part, STATIC, None, exact=True)

    def _moments(self, frame: int, time: Any = None) -> list[Moment]:
        """Each scene at a frame, or else at a time in the first scene's units."""
        stores = self._stores
        if time is None:
            (number,) = chosen_frames(stores, None, [frame]).tolist()
            return [moment_of_frame(store, number) for store in stores]
        time = time_to_read(stores[0], frame, time)
        return [moment_at(one, float(time_conversion(stores[0], one)(time))) for one in stores]

    def _load(self, moments: Sequence[Moment], names: Sequence[str]) -> dict[str, Stored]:
        stores, joined = self._stores, {}
        found = [moment.leaves(store, names) for store, moment in zip(stores, moments, strict=True)]
        together = SideBySide(stores, moments)
        for name in names:
            values = [leaves[name].value for leaves in found]
            for position in range(0 if together.are_alike else len(stores)):
                if not (alignment := together.alignment(position, name)).is_identity:
                    values[position] = alignment.apply(found[position][name].array)
            common = moments[0].view.leaves[name][1].shared and not struct.compare(values)
            value = values[0] if common else join(values, f"the leaf {name!r} of the batch")
            joined[name] = found[0][name]._replace(value=value)
        return joined

    def read(
        self, obj: Any = None, frame: int = 0, *, time: Any = None, strict: bool = False
    ) -> Any:
        """As `Scene.read`, with the scenes' arrays stacked along a new first axis."""
        moments = self._moments(frame, time)
        load = functools.partial(self._load, moments)
        return restore(self.scenes[0]._store, moments[0], obj, load, strict=strict)

    def read_array(self, name: str, frame: int, *, region: Any = None) -> Any:
        """As `Scene.read_array`, shaped (scenes, ...). `region` indexes one scene's leaf."""
        moments = self._moments(frame)
        if region is None:
            return self._load(moments, [name])[name].value
        chosen = chosen_frames(self._stores, leaf_name(name), [frame])
        return self._stacked(SideBySide(self._stores, moments), name, chosen, region)[0]

    @property
    def _stores(self) -> list[Store]:
        return [scene._store for scene in self]

    def _side_by_side(self) -> SideBySide:
        return SideBySide([scene._lined_up for scene in self])

    def read_frames(self, name: str, frames: Choice = None, *, region: Any = None) -> NDArray[Any]:
        """As `Scene.read_frames`, shaped (frames, scenes, ...).

        `region` indexes one scene's leaf, once it is lined up. A leaf that went to every scene
        whole, and is the same in all, has no axis for the scenes.
        """
        chosen = chosen_frames(self._stores, leaf_name(name), frames)
        return self._stacked(self._side_by_side(), name, chosen, region)

    def _stacked(
        self, together: SideBySide, name: str, chosen: Numbers, region: Any
    ) -> NDArray[Any]:
        stacks = _read_each(
            lambda one: _reading.read_frames(one, name, chosen, region), together.sources()
        )
        if _is_shared(self.scenes[0]._store, name, chosen):
            first = next(stacks)
            for alike, stack in enumerate(stacks, 1):
                if struct.compare([_comparable(first), _comparable(stack)]):
                    stacks = itertools.chain([first] * alike, [stack], stacks)
                    break
            else:
                return first
        return join_across(stacks, len(self), f"the leaf {name!r} of the batch")

    def ranges(self, name: str, frames: Choice = None) -> Ranges:
        """As `Scene.ranges`. `.min`, `.max` and `.nonfinite` are shaped (frames, scenes)."""
        sources = [scene._lined_up for scene in self]
        name = leaf_with_numbers(sources[0], name)
        chosen, together = chosen_frames(sources, name, frames), SideBySide(sources)
        each = _read_each(lambda source: ranges_of(source, name, chosen), sources)
        found = []
        for position, own in enumerate(each):
            convert = together.alignment(position, name).conversion
            found.append(dataclasses.replace(own, min=convert(own.min), max=convert(own.max)))
        return side_by_side(found)

    def table(
        self, names: str | Iterable[str] | None = None, frames: Choice = None
    ) -> "pandas.DataFrame":
        """As `Scene.table`, indexed by the scene's position in the batch and by frame.

        It holds each scene to its own end, and `frames` selects in each by itself.
        """
        return table_of(self._side_by_side().sources(), names, frames, batch=True)

    @property
    def paths(self) -> list[str]:
        """Each scene's path."""
        return [scene.path for scene in self]

    @property
    def frames(self) -> list[int]:
        """The frames that all scenes have."""
        return self.frames_with([])

    def frames_with(self, names: str | Iterable[str]) -> list[int]:
        """As `Scene.frames_with`: the frames in which every scene has these leaves."""
        wanted = [names] if isinstance(names, str) else list(map(leaf_name, names))
        return common_frames(self._stores, wanted).tolist()

    @property
    def times(self) -> list[float | None]:
        """The first scene's time for each of `frames`."""
        times = dict(zip(self.scenes[0].frames, self.scenes[0].times, strict=True))
        return [times[frame] for frame in self.frames]

    @property
    def time_units(self) -> str | None:
        """What `times` count: the first scene's units."""
        return self.scenes[0].time_units

    @property
    def fieldnames(self) -> list[str]:
        """The leaves that all scenes have."""
        first, *others = (scene.fieldnames for scene in self)
        return [name for name in first if all(name in other for other in others)]

    @property
    def properties(self) -> dict[str, Any]:
        """The properties on which all scenes agree."""
        first, *others = (scene.properties for scene in self)
        return {
            key: value
            for key, value in first.items()
            if all(key in other and not struct.compare([value, other[key]]) for other in others)
        }

    @uninterrupted
    def _each(self, action: Callable[["Scene"], None]) -> None:
        with contextlib.ExitStack() as steps:  # One failure must not skip the others.
            for scene in reversed(self.scenes):
                steps.callback(action, scene)

    def put_properties(self, update: Mapping[str, Any] | None = None, **more: Any) -> None:
        """As `Scene.put_properties`, with the same values for every scene."""
        self._each(lambda scene: scene.put_properties(update, **more))

    def annotate(self, name: str, **annotations: Any) -> None:
        """As `Scene.annotate`. Describe the leaf as one scene holds it, without the first axis."""
        self._each(lambda scene: scene.annotate(name, **annotations))

    def rewind(self, frame: int, *, summaries: Iterable[str | int] = ()) -> None:
        """As `Scene.rewind`, in every scene."""
        keys = key_list(summaries)
        with self._in_turn():
            self._each(lambda scene: scene.rewind(frame, summaries=keys))

    def compact(self, *, keep: Choice = None) -> None:
        """As `Scene.compact`. `keep` selects among `frames`, and a scene's other frames stay."""
        with self._in_turn():
            dropped = frames_to_drop(self._stores, keep)
            for scene in self:
                scene.compact(keep=np.setdiff1d(scene._store.frames(), dropped))

    def refresh(self) -> None:
        """Take in what other processes have written to the scenes."""
        self._each(lambda scene: scene.refresh())

    def flush(self) -> None:
        """Make all that was written to the scenes survive a loss of power."""
        self._each(lambda scene: scene.flush())

    def close(self) -> None:
        """Flush the scenes, and let other writers in."""
        self._each(lambda scene: scene.close())

    def remove(self) -> None:
        """Delete every scene, with all that is in it."""
        self._each(lambda scene: scene.remove())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._each(lambda scene: scene.__exit__(*exception))


def _read_each(read: Callable[[Source], Result], sources: Sequence[Source]) -> Iterator[Result]:
    return in_order(read, sources, max(source.requests for source in sources))


def _is_shared(source: Source, name: str, frames: Numbers) -> bool:
    """Whether there are frames, and the leaf went to every scene whole in each."""
    return len(frames) > 0 and not any(
        name in view.leaves and not view.leaves[name][1].shared and np.isin(having, frames).any()
        for view, having in source.views()
    )


def _comparable(stack: NDArray[Any]) -> Any:
    return stack.tolist() if stack.dtype == object else stack
