"""SceneBatch: several scenes that are written and read as one, along a leading axis."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from simlog import struct
from simlog._model import (
    CONTAINERS,
    STATIC,
    Item,
    Kind,
    Snapshot,
    Stored,
    capture,
    frame_number,
    join,
    snapshot,
)
from simlog.errors import InputError, InputTypeError
from simlog.scene._restore import restore
from simlog.scene._summaries import key_list

if TYPE_CHECKING:
    from simlog.scene._scene import Scene


class SceneBatch:
    """Scene `i` holds `array[i]` of each array. Constants and scalars go to every scene whole."""

    def __init__(self, scenes: Iterable["Scene"]) -> None:
        self.scenes = tuple(scenes)
        if not self.scenes or not all(hasattr(scene, "_recording") for scene in self.scenes):
            raise InputTypeError("A SceneBatch takes one or more Scene objects.")
        if len(set(self.scenes)) < len(self.scenes):
            raise InputError("A SceneBatch cannot hold one scene twice.")

    def __len__(self) -> int:
        return len(self.scenes)

    def __iter__(self) -> Iterator["Scene"]:
        return iter(self.scenes)

    def __getitem__(self, index: int) -> "Scene":
        return self.scenes[index]

    def __repr__(self) -> str:
        return f"SceneBatch({list(self.scenes)})"

    def _split(self, whole: Snapshot) -> list[Snapshot]:
        leaves = zip(whole.layout.leaves, whole.arrays, strict=True)
        items, splits = [], []
        for item in map(Item._make, whole.items):
            if '"dims"' in item.about and not item.shared:
                raise InputTypeError(
                    "A SceneBatch cannot split objects whose axes have names, such as PhiFlow's. "
                    "Write each part to its own scene of the batch."
                )
            if item.kind not in CONTAINERS:
                leaf, array = next(leaves)
                split = item.kind is Kind.ARRAY and array.ndim > 0 and not item.shared
                if split and len(array) != len(self):
                    raise InputError(
                        f"The leaf {leaf.name!r} has the shape {array.shape}, but its first axis "
                        f"must be {len(self)}, the number of scenes. Mark it constant, or write it "
                        "to each scene."
                    )
                item = item._replace(size=item.size - 1) if split else item._replace(shared=True)
                splits.append(split)
            items.append(item)
        pairs = list(zip(whole.arrays, splits, strict=True))
        return [
            snapshot(tuple(items), [array[n, ...] if split else array for array, split in pairs])
            for n in range(len(self))
        ]

    def write(
        self,
        obj: Any,
        names: Any = None,
        frame: int | None = None,
        *,
        time: float | None = None,
        exact: bool = False,
    ) -> None:
        """Atomic for each scene. By default the frame follows the last one that all scenes have."""
        parts = self._split(capture(obj, names))
        if frame is None:
            frame = min(scene._recording().next_frame() for scene in self)
        for scene, part in zip(self, parts, strict=True):
            scene._write(part, frame, time, exact)

    def write_static(self, obj: Any) -> None:
        for scene, part in zip(self, self._split(capture(obj)), strict=True):
            scene._recording().write(part, STATIC, None, exact=True)

    def _number(self, frame: int) -> int:
        frame = frame_number(frame)
        return frames[frame] if frame < 0 and -frame <= len(frames := self.frames) else frame

    def _load(self, frame: int, names: Sequence[str]) -> dict[str, Stored]:
        stores = [scene._store for scene in self]
        found = [store.leaves(store.numbered(frame), names) for store in stores]
        view, joined = stores[0].view(stores[0].numbered(frame)), {}
        for name in names:
            values = [leaves[name].value for leaves in found]
            common = view.leaves[name][1].shared and not struct.compare(values)
            value = values[0] if common else join(values, f"the leaf {name!r} of the batch")
            joined[name] = found[0][name]._replace(value=value)
        return joined

    def read(self, obj: Any = None, frame: int = 0) -> Any:
        store = self.scenes[0]._store
        (found,) = store.resolve([store.numbered(self._number(frame))])
        return restore(store, found, obj, functools.partial(self._load, found.number))

    def read_array(self, name: str, frame: int) -> Any:
        return self._load(self._number(frame), [name])[name].value

    def read_frames(self, name: str, frames: Iterable[int] | None = None) -> NDArray[Any]:
        """Shaped (frames, scenes, ...)."""
        chosen = self.frames_with(name) if frames is None else list(frames)
        if not chosen:
            return np.stack([scene.read_frames(name, []) for scene in self], axis=1)
        return join([self.read_array(name, frame) for frame in chosen], f"the leaf {name!r}")

    @property
    def paths(self) -> list[str]:
        return [scene.path for scene in self]

    @property
    def frames(self) -> list[int]:
        """The frames that all scenes have."""
        return self.frames_with([])

    def frames_with(self, names: str | Iterable[str]) -> list[int]:
        wanted = [names] if isinstance(names, str) else list(names)
        return sorted(set.intersection(*(set(scene.frames_with(wanted)) for scene in self)))

    @property
    def times(self) -> list[float | None]:
        """The first scene's time for each of `frames`."""
        times = dict(zip(self.scenes[0].frames, self.scenes[0].times, strict=True))
        return [times[frame] for frame in self.frames]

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

    def _each(self, action: Callable[["Scene"], None]) -> None:
        with contextlib.ExitStack() as steps:  # One failure must not skip the others.
            for scene in reversed(self.scenes):
                steps.callback(action, scene)

    def put_properties(self, update: Mapping[str, Any] | None = None, **more: Any) -> None:
        self._each(lambda scene: scene.put_properties(update, **more))

    def annotate(self, name: str, **annotations: Any) -> None:
        """Describe the leaf as each scene holds it, without the leading axis."""
        self._each(lambda scene: scene.annotate(name, **annotations))

    def rewind(self, frame: int, *, summaries: Iterable[str | int] = ()) -> None:
        keys = key_list(summaries)
        self._each(lambda scene: scene.rewind(frame, summaries=keys))

    def refresh(self) -> None:
        self._each(lambda scene: scene.refresh())

    def flush(self) -> None:
        self._each(lambda scene: scene.flush())

    def close(self) -> None:
        self._each(lambda scene: scene.close())

    def remove(self) -> None:
        self._each(lambda scene: scene.remove())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
