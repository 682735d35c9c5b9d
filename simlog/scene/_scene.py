"""Scene: the public face of a recorded run."""

import builtins
import contextlib
import functools
import math
import numbers
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    STATIC,
    Snapshot,
    Survey,
    Tolerance,
    apply_settings,
    capture,
    checked_annotation,
    checked_properties,
    frame_number,
    tolerance_of,
    trim_caches,
)
from simlog._storage import PathLike, Storage, after_fork, attempt, disk_of, in_order, storage_at
from simlog._store import (
    Recorder,
    Store,
    check_removable,
    checked_format,
    create_scene,
    inner_path,
    new_manifest,
    open_store,
    read_properties,
    remove_scene,
    scenes_in,
    take_lock,
    update_properties,
)
from simlog.arrays import to_numpy
from simlog.errors import CorruptSceneError, InputError, InputTypeError
from simlog.scene import _reading
from simlog.scene._annotating import annotate
from simlog.scene._constants import warn_of_replaced
from simlog.scene._restore import restore
from simlog.scene._summaries import Summaries, key_list
from simlog.tracing import span

if TYPE_CHECKING:
    from simlog.scene._batch import SceneBatch
    from simlog.summary import SummaryWriter

Result = TypeVar("Result")

_open_scenes: "weakref.WeakValueDictionary[int, Scene]" = weakref.WeakValueDictionary()


class Scene:
    """One run: its frames, properties and summaries. Get one from `create`, `at` or `list`."""

    def __init__(
        self,
        storage: Storage,
        format: str | None = None,
        settings: Mapping[str, Any] | None = None,
        background: bool = False,
    ) -> None:
        """A private constructor."""
        if isinstance(storage, str | os.PathLike):
            raise InputTypeError("Open a scene with Scene.at(path), or make one with Scene.create.")
        self._storage = storage
        self._format = format
        self._settings = dict(settings or {})
        self._background = background
        self._lock = threading.RLock()
        self._opened: Store | None = None
        self._recorder: Recorder | None = None
        self._summaries = Summaries(storage)
        _open_scenes[id(self)] = self

    @overload
    @classmethod
    def create(
        cls,
        directory: PathLike,
        *,
        properties: Mapping[str, Any] | None = ...,
        format: str = ...,
        compression: str = ...,
        tolerance: Tolerance = ...,
        background: bool = ...,
        count: None = ...,
        copy_source: bool = ...,
    ) -> "Scene": ...

    @overload
    @classmethod
    def create(cls, directory: PathLike, *, count: int, **options: Any) -> "SceneBatch": ...

    @classmethod  # type: ignore[misc]
    def create(
        cls,
        directory: PathLike,
        *,
        properties: Mapping[str, Any] | None = None,
        format: str = "log",
        compression: str = "fast",
        tolerance: Tolerance = None,
        background: bool = False,
        count: int | None = None,
        copy_source: bool = False,
    ) -> "Scene | SceneBatch":
        """Make the next free `directory/sim_000000`, `sim_000001`, ..., or `count` of them."""
        from simlog.scene._batch import SceneBatch
        from simlog.scene._script import copy_source as furnish

        if count is not None and (not isinstance(count, numbers.Integral) or count < 1):
            raise InputError(f"count must be a whole number from 1 up, not {count!r}.")
        parent, described = storage_at(directory), checked_properties(properties)
        scenes = []
        for _ in range(count or 1):
            manifest = new_manifest(
                checked_format(format), compression=compression, tolerance=tolerance
            )
            storage = create_scene(
                parent, manifest, described, furnish=furnish if copy_source else None
            )
            scenes.append(cls(storage, background=background))
            scenes[-1].refresh()
        return scenes[0] if count is None else SceneBatch(scenes)

    @classmethod
    def at(
        cls,
        path: PathLike,
        *,
        format: str | None = None,
        compression: str | EllipsisType = ...,
        tolerance: Tolerance | EllipsisType = ...,
        background: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> "Scene":
        """Open a scene, to read it or to go on writing. Settings given here replace its own."""
        given = {"compression": compression, "tolerance": tolerance}
        settings = {key: value for key, value in given.items() if value is not ...}
        format = None if format is None else checked_format(format)
        scene = cls(storage_at(path, storage_options), format, settings, background)
        new_manifest(scene.format, **settings)  # It checks them.
        scene._store.catalog  # noqa: B018  The scene shows the frames that it has now.
        return scene

    @classmethod
    def list(
        cls, directory: PathLike, *, storage_options: Mapping[str, Any] | None = None
    ) -> builtins.list["Scene"]:
        """The scenes in `directory`, by number. Each is opened when it is first used."""
        return builtins.list(map(cls, scenes_in(storage_at(directory, storage_options))))

    @property
    def _store(self) -> Store:
        """The store, with every earlier write in it."""
        if self._recorder is not None:
            self._recorder.settle()
        if self._opened is None:
            with self._lock:
                self._opened = self._opened or open_store(self._storage, self._format)
        return self._opened

    def _recording(self) -> Recorder:
        if self._recorder is None:
            disk_of(self._storage)
            with self._lock:
                if self._recorder is None:
                    change = functools.partial(apply_settings, self._settings)
                    self._recorder = Recorder(
                        self._store, change if self._settings else None, self._background
                    )
                    weakref.finalize(self, self._recorder.finalize)
        return self._recorder

    # Writing.

    def write(
        self,
        obj: Any,
        names: Any = None,
        frame: int | None = None,
        *,
        time: float | None = None,
        exact: bool = False,
    ) -> None:
        """Store `obj`, whole or not at all, as a frame; by default the one after the last."""
        with span("scene.write", category="scene"):
            snapshot = capture(obj, names)
            if names is not None and frame is not None and self._revises(snapshot, frame):
                warn_of_replaced(self._store, snapshot, frame_number(frame))
            self._write(snapshot, frame, time, exact)

    def _revises(self, snapshot: Snapshot, frame: int) -> bool:
        """Whether constants go to a frame that may exist, found without waiting for the queue."""
        has_constants = any(leaf.shared for leaf in snapshot.layout.leaves)
        return has_constants and 0 <= frame_number(frame) < self._recording().next_frame()

    def _write(self, snapshot: Snapshot, frame: int | None, time: Any, exact: bool) -> None:
        if frame is not None and (frame := frame_number(frame)) < 0:
            raise InputError(f"Frame numbers are never negative, and {frame} is.")
        self._recording().write(snapshot, frame, None if time is None else _seconds(time), exact)

    def write_static(self, obj: Any) -> None:
        """Store leaves, such as a mesh, once and exactly. They appear in every frame."""
        with span("scene.write_static", category="scene"):
            self._recording().write(capture(obj), STATIC, None, exact=True)

    def rewind(self, frame: int, *, summaries: Iterable[str | int] = ()) -> None:
        """Keep the frames up to `frame` (-1: none), and likewise the steps of some summary keys."""
        if (frame := frame_number(frame)) < -1:
            raise InputError(f"rewind takes the last frame to keep, or -1 for none, not {frame}.")
        keys = self._summaries.existing(key_list(summaries))
        self._recording().rewind(frame)
        for key in keys:
            self.summaries(key).rewind(frame)

    def flush(self) -> None:
        """Make the frames and summaries written so far survive a loss of power."""
        with contextlib.ExitStack() as steps:  # One failure must not skip the other.
            steps.callback(self._summaries.flush)
            if self._recorder is not None:
                self._recorder.flush()

    def close(self) -> None:
        """Flush, and let another writer in. The scene can still be read, and written again."""
        with contextlib.ExitStack() as steps:
            steps.callback(self._summaries.close)
            if self._recorder is not None:
                self._recorder.close()
        trim_caches()

    def remove(self) -> None:
        """Delete the scene with all that is in it."""
        disk = disk_of(self._storage)
        store = open_store(disk, None)
        check_removable(disk, store.format)
        with contextlib.suppress(CorruptSceneError):  # A damaged scene is still a scene.
            (self._opened or store).require_same_scene()
        self._summaries.close()
        with attempt(f"remove {self.path}"):
            lock = (self._recorder and self._recorder.close(sync=False)) or take_lock(disk)
        try:
            remove_scene(disk)
        finally:
            lock.release()
            self._opened = self._recorder = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Reading.

    def read(self, obj: Any = None, frame: int = 0) -> Any:
        """A frame as plain containers, or as the types of the template `obj`."""
        store = self._store

        def read() -> Any:
            (found,) = store.resolve([store.numbered(frame)])
            return restore(store, found, obj, functools.partial(store.leaves_of, found))

        return store.consistently(read)

    def read_array(self, name: str, frame: int, *, region: Any = None) -> Any:
        """One leaf. With `region`, an index such as `np.s_[10:20, :, 0]`, only that part of it."""
        store, name = self._store, _leaf_name(name)
        if region is None:
            return store.leaves(store.numbered(frame), [name])[name].value
        return _reading.read_region(store, name, store.numbered(frame), region)

    def read_frames(self, name: str, frames: Iterable[int] | slice | None = None) -> NDArray[Any]:
        """One leaf of `frames`, or of all frames that have it, stacked along a new first axis."""
        store, name = self._store, _leaf_name(name)
        chosen, count = _reading.chosen_frames(store, name, frames)
        return _reading.read_stacked(store, name, chosen)[:count]

    def refresh(self) -> None:
        """Take in what another process has written since the scene was opened."""
        self._store.refresh()
        self._summaries.refresh()

    @property
    def path(self) -> str:
        return self._storage.path

    @property
    def format(self) -> str:
        return self._store.format

    @property
    def compression(self) -> str:
        return self._settings.get("compression", self._store.manifest.compression)

    @property
    def tolerance(self) -> Tolerance:
        return self._settings.get("tolerance", tolerance_of(self._store.manifest))

    @property
    def frames(self) -> builtins.list[int]:
        """The frame numbers, ascending."""
        return self._store.frames().tolist()

    @property
    def times(self) -> builtins.list[float | None]:
        """The time of each of `frames`; None where none was given."""
        return [None if math.isnan(time) else time for time in self._store.times().tolist()]

    def frames_with(self, names: str | Iterable[str]) -> builtins.list[int]:
        """The frames that have all these leaves."""
        wanted = {names} if isinstance(names, str) else set(map(_leaf_name, names))
        return Survey(self._store).frames_with(wanted).tolist()

    @property
    def fieldnames(self) -> builtins.list[str]:
        """The names of the leaves of all frames, static ones too, in the order of appearance."""
        return builtins.list(Survey(self._store).leaves)

    # What describes the run.

    @property
    def properties(self) -> dict[str, Any]:
        """A copy of what `description.json` holds now."""
        return read_properties(self._storage)

    def put_properties(self, update: Mapping[str, Any] | None = None, **more: Any) -> None:
        """Add or replace properties, atomically. Any process may, while another writes frames."""
        update_properties(
            disk_of(self._storage), {**checked_properties(update), **checked_properties(more)}
        )

    @property
    def annotations(self) -> dict[str, dict[str, Any]]:
        """By leaf name, those of dims, units, bounds and boundary that are known."""
        return Survey(self._store).annotations()

    def annotate(
        self,
        name: str,
        *,
        dims: Sequence[str] | None = None,
        units: str | None = None,
        bounds: Any = None,
        boundary: Any = None,
    ) -> None:
        """Say what a leaf's axes mean, for pictures and exports. What is not given is kept."""
        disk_of(self._storage)
        given = {"dims": dims, "units": units, "bounds": bounds, "boundary": boundary}
        annotate(self._store, name, checked_annotation(name, given))
        self._summaries.refresh()

    def subpath(self, name: PathLike, *, create: bool = False) -> str:
        """The path of a file or folder of your own in the scene. `create` makes the folder."""
        relative = inner_path(os.fspath(name), "subpath")
        if relative.partition("/")[0].casefold() == "store":
            raise InputError("The folder 'store' holds the scene's frames. Choose another name.")
        path = f"{self.path}/{relative}"
        if create:
            disk = disk_of(self._storage)
            self._store.format  # noqa: B018  A removed scene must not come back as a bare folder.
            with attempt(f"create {path}"):
                disk.make_folder(relative)
        return path

    def summaries(self, key: str | int) -> "SummaryWriter":
        """The writer of the TensorBoard run in `summary/<key>`. It knows the annotated dims."""
        disk_of(self._storage)
        return self._summaries.writer(key)

    def __reduce__(self) -> tuple[Any, ...]:
        options = (self._format, self._settings, self._background)
        return _reopen, (self.path, self._storage.options, *options)

    def __fspath__(self) -> str:
        return self.path

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scene) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"Scene({self.path!r})"

    def _repr_html_(self) -> str:
        from simlog.scene._notebook import scene_html

        return scene_html(self)


def storage_of(scene: Scene) -> Storage:
    return scene._storage


def store_of(scene: Scene) -> Store:
    """The scene's own `Source`, which shows the frames that the scene shows."""
    return scene._store


def reopened(scene: Scene, format: str | None = None) -> Scene:
    """A handle of our own, which shows the files as they are now and can be dropped."""
    if scene._recorder is not None:
        scene._recorder.settle()
    return Scene(scene._storage, format or scene._format, scene._settings)


def for_each(function: Callable[[Scene], Result], scenes: Sequence[Scene]) -> Iterator[Result]:
    """Like `map`, but in threads where each call waits for a server."""
    return in_order(function, scenes, max((one._storage.requests for one in scenes), default=1))


def _reopen(path: str, storage_options: Mapping[str, Any] | None, *options: Any) -> Scene:
    return Scene(storage_at(path, storage_options), *options)


def _leaf_name(name: Any) -> str:
    if not isinstance(name, str):
        raise InputTypeError(f"A leaf's name is a str, not {name!r}.")
    return name


def _seconds(time: Any) -> float:
    if type(time) is not float:
        array = to_numpy(time)
        time = array.item() if array.size == 1 and array.dtype.kind not in "bmM" else time
        if not isinstance(time, int | float | np.floating) or isinstance(time, bool):
            raise InputTypeError(f"time must be a number, not {time!r}.")
        if isinstance(time, int) and (abs(time) > 2**1023 or float(time) != time):
            raise InputError(f"time is stored as a float, which cannot hold {time} exactly.")
    if not math.isfinite(time):
        raise InputError(f"time must be finite, not {time}.")
    return float(time)


@after_fork
def _after_fork() -> None:
    """Another thread may have held any lock when the process forked."""
    for scene in builtins.list(_open_scenes.values()):
        scene._lock, scene._summaries.lock = threading.RLock(), threading.RLock()
        if scene._recorder is not None:
            scene._recorder.disown()
