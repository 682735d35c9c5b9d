"""Scene: the public face of a recorded run."""

import builtins
import contextlib
import functools
import numbers
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self, overload

from simlog._model import (
    STATIC,
    Snapshot,
    Tolerance,
    apply_settings,
    capture,
    checked_annotation,
    checked_properties,
    coding_of,
    frame_number,
    properties_of_each,
    tolerance_of,
    trim_caches,
)
from simlog._storage import (
    PathLike,
    Storage,
    after_fork,
    attempt,
    disk_of,
    handlers_wait,
    storage_at,
    uninterrupted,
)
from simlog._store import (
    Identity,
    Recorder,
    Saved,
    Store,
    check_removable,
    checked_format,
    checkpoints_in,
    create_scene,
    inner_path,
    listing,
    new_manifest,
    open_checkpoint,
    read_properties,
    remove_scene,
    summary_keys,
    take_lock,
    update_properties,
)
from simlog.errors import InputError, InputTypeError
from simlog.proto.scene_pb2 import Manifest
from simlog.scene._annotating import annotate
from simlog.scene._checkpoints import (
    Checkpoint,
    Restarts,
    State,
    checked_keep,
    newest_sound,
    read_state,
)
from simlog.scene._choosing import Choice, checked_frame, chosen_frames
from simlog.scene._constants import Units, warn_of_replaced
from simlog.scene._opening import claim, require_properties
from simlog.scene._restore import resumed
from simlog.scene._run import Run
from simlog.scene._shared import Together, open_together
from simlog.scene._splitting import Stacks, split_frames
from simlog.scene._summaries import Summaries, key_list
from simlog.scene._times import many_seconds
from simlog.scene._times import seconds as _seconds
from simlog.tracing import span

if TYPE_CHECKING:
    from simlog.scene._batch import SceneBatch
    from simlog.summary import SummaryWriter

_open_scenes: "weakref.WeakValueDictionary[int, Scene]" = weakref.WeakValueDictionary()


class Scene(Run):
    """One run: its frames, properties and summaries. Get one from `open`, `create` or `at`."""

    _share = 0, 1  # this process's rank, and the number of ranks

    def __init__(
        self,
        storage: Storage,
        format: str | None = None,
        settings: Mapping[str, Any] | None = None,
        background: bool = False,
        identity: int | None = None,
    ) -> None:
        """A private constructor."""
        if isinstance(storage, str | os.PathLike):
            raise InputTypeError("Open a scene with Scene.at(path), or make one with Scene.create.")
        super().__init__()
        self._storage = storage
        self._format = format
        self._settings = dict(settings or {})
        self._background = background
        self._lock = threading.RLock()
        self._opened: Store | None = None
        self._recorder: Recorder | None = None
        self._units = Units()
        self._identity = Identity(storage, identity)
        self._summaries = Summaries(storage, self._identity.require)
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
        keyframes: int = ...,
        comm: Any = ...,
    ) -> "Scene": ...

    @overload
    @classmethod
    def create(cls, directory: PathLike, *, count: int, **options: Any) -> "SceneBatch": ...

    @classmethod  # type: ignore[misc]
    def create(
        cls,
        directory: PathLike,
        *,
        properties: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        format: str = "log",
        compression: str = "fast",
        tolerance: Tolerance = None,
        background: bool = False,
        count: int | None = None,
        copy_source: bool = False,
        keyframes: int = 1,
        comm: Any = None,
    ) -> "Scene | SceneBatch":
        """Make the next free `directory/sim_000000`, `sim_000001`, ..., or `count` of them.

        With `count`, `properties` may be a list that has one dict for each scene. With `comm`, an
        mpi4py communicator or "jax", all its ranks make the call and then write one scene.
        """
        if comm is not None:
            return _together(cls.create, locals(), "directory")
        from simlog.scene._batch import SceneBatch
        from simlog.scene._script import copy_source as furnish

        if count is not None and (not isinstance(count, numbers.Integral) or count < 1):
            raise InputError(f"count must be a whole number from 1 up, not {count!r}.")
        parent, scenes = storage_at(directory), []
        for described in properties_of_each(properties, count):
            manifest = new_manifest(
                checked_format(format),
                compression=compression,
                tolerance=tolerance,
                keyframes=keyframes,
            )
            storage = create_scene(
                parent, manifest, described, furnish=furnish if copy_source else None
            )
            scenes.append(cls(storage, None, None, background, manifest.identity))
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
        keyframes: int | EllipsisType = ...,
        comm: Any = None,
    ) -> "Scene":
        """Open a scene, to read it or to go on writing. Settings given here replace its own."""
        if comm is not None:
            return _together(cls.at, locals(), "path")
        settings = _given(compression=compression, tolerance=tolerance, keyframes=keyframes)
        format = None if format is None else checked_format(format)
        scene = cls(storage_at(path, storage_options), format, settings, background)
        catalog = scene._store.catalog  # The scene shows the frames that it has now.
        apply_settings(settings, Manifest(format=scene.format, version=catalog.version))
        return scene

    @classmethod
    def open(
        cls,
        path: PathLike,
        *,
        properties: Mapping[str, Any] | None = None,
        format: str | None = None,
        compression: str | EllipsisType = ...,
        tolerance: Tolerance | EllipsisType = ...,
        keyframes: int | EllipsisType = ...,
        background: bool = False,
        comm: Any = None,
    ) -> "Scene":
        """The scene at exactly `path`, which is made if the path is missing or an empty folder.

        Args:
            path: The scene's own folder. Listings and datasets of its parent include it.
            properties: Those of a new scene. One that is there must have them already.
            format, compression, tolerance, keyframes, background: As for `create` in a new scene,
                and as for `at` in one that is there.
            comm: An mpi4py communicator, or "jax". All its ranks make the call, and then write
                this one scene together.

        Raises:
            InputError: The stored properties or format differ from those given.
            SceneNotFoundError: The path holds something else.

        Example:
            with simlog.Scene.open("runs/jet", properties={"viscosity": 0.01}) as scene:
                state = scene.resume({"step": 0})
        """
        if comm is not None:
            return _together(cls.open, locals(), "path")
        settings = _given(compression=compression, tolerance=tolerance, keyframes=keyframes)
        described, storage = checked_properties(properties), storage_at(path)
        claim(storage, format, settings, described)
        scene = cls.at(path, format=format, background=background, **settings)
        require_properties(scene.path, described, scene.properties)
        return scene

    @classmethod
    def list(
        cls, directory: PathLike, *, storage_options: Mapping[str, Any] | None = None
    ) -> builtins.list["Scene"]:
        """The scenes in `directory`: the numbered ones, and then by name those that `open` made.

        Each is opened when it is first used.
        """
        found = listing(storage_at(directory, storage_options))
        return [cls(storage, identity=identity) for storage, identity in found]

    @property
    def _store(self) -> Store:
        """The store, with every earlier write in it."""
        if self._recorder is not None:
            self._recorder.settle()
        if self._opened is None:
            with self._lock:
                self._opened = self._opened or self._identity.open(self._format)
        return self._opened

    @property
    def _requests(self) -> int:
        return self._storage.requests

    def _canonical(self) -> str:
        return self._storage.canonical()

    def _reopened(self, format: str | None) -> Any:
        if self._recorder is not None:
            self._recorder.settle()
        format, identity = format or self._format, self._identity.number
        return Scene(self._storage, format, self._settings, identity=identity)

    def _coding(self) -> tuple[str, Tolerance, int]:
        return self.compression, self.tolerance, self.keyframes

    def _summary_keys(self) -> builtins.list[str]:
        return summary_keys(self._storage)

    def _recording(self) -> Recorder:
        if self._recorder is None:
            disk_of(self._storage)
            with self._lock:
                if self._recorder is None:
                    change = functools.partial(apply_settings, self._settings)
                    self._recorder = self._new_recorder(change if self._settings else None)
                    weakref.finalize(self, self._recorder.finalize)
        return self._recorder

    def _new_recorder(self, settings: Callable[[Manifest], None] | None) -> Recorder:
        return Recorder(self._store, settings, self._background, watches_time=True)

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
            recorder = self._recorder
            if not (recorder and names is None and not exact and recorder.repeat(obj, frame, time)):
                self._write_anew(obj, names, frame, time, exact)

    @uninterrupted
    def _write_anew(self, obj: Any, names: Any, frame: int | None, time: Any, exact: bool) -> None:
        snapshot = capture(obj, names)
        if names is not None and frame is not None and self._revises(snapshot, frame):
            warn_of_replaced(self._store, snapshot, frame_number(frame))
        self._write(snapshot, frame, time, exact)

    def _revises(self, snapshot: Snapshot, frame: int) -> bool:
        """Whether constants go to a frame that may exist, found without waiting for the queue."""
        has_constants = any(leaf.shared for leaf in snapshot.layout.leaves)
        return has_constants and 0 <= frame_number(frame) < self._recording().next_frame()

    def _write(self, snapshot: Snapshot, frame: int | None, time: Any, exact: bool) -> None:
        frame = checked_frame(frame)
        self._units.check(snapshot.layout, lambda: self._store)
        self._recording().write(snapshot, frame, None if time is None else _seconds(time), exact)

    @handlers_wait
    def write_frames(self, obj: Any, *, times: Any = None) -> None:
        """Store a whole trajectory, such as `jax.lax.scan` returns, after the last frame.

        Each frame is stored whole or not at all. Arrays of no frames store nothing.

        Args:
            obj: A struct in which each array's first axis is time. Constants and leaves without
                axes go to every frame.
            times: A list or an array with the time of each frame.

        Raises:
            InputError: The arrays or `times` differ in length, or a time is not finite.
            InputTypeError: A leaf cannot be stored or split. After either, nothing was written.
        """
        with span("scene.write_frames", category="scene"):
            floats = many_seconds(times)
            for stacks in split_frames(capture(obj), None if floats is None else len(floats)):
                self._write_frames(stacks, floats, None)

    def _write_frames(self, stacks: Stacks, times: Any, frame: int | None) -> None:
        self._units.check(stacks.first.layout, lambda: self._store)
        self._recording().write_frames(*stacks, times, frame)

    @uninterrupted
    def write_static(self, obj: Any) -> None:
        """Store leaves, such as a mesh, once and exactly. They appear in every frame."""
        with span("scene.write_static", category="scene"):
            self._recording().write(capture(obj), STATIC, None, exact=True)

    @uninterrupted
    def rewind(self, frame: int, *, summaries: Iterable[str | int] = ()) -> None:
        """Keep the frames and checkpoints up to `frame` (-1: no frame), and some keys' steps."""
        if (frame := frame_number(frame)) < -1:
            raise InputError(f"rewind takes the last frame to keep, or -1 for none, not {frame}.")
        keys = self._summaries.existing(key_list(summaries))
        self._recording().rewind(frame)
        for key in keys:
            self.summaries(key).rewind(frame)

    @handlers_wait
    def compact(self, *, keep: Choice = None) -> None:
        """Free the room of rewound and replaced frames, in place and atomically.

        No value changes. Other readers go on. It needs room for a second copy of what stays.

        Args:
            keep: Frame numbers, or a slice of `frames`. The other frames are deleted for good.

        Raises:
            MissingDataError: A frame in `keep` is absent.
            CorruptSceneError: A frame that would stay is damaged. Nothing was changed.
            SceneLockedError: The scene has another writer.
        """
        compact(self, keep)

    # Restarting.

    @uninterrupted
    def checkpoint(self, state: Any, *, keep: int | None = 3) -> None:
        """Store `state` exactly, for `resume`. It is not a frame.

        When the call returns it is on the disk, as are the frames and summaries before it.

        Args:
            state: All that the run needs to go on, as any struct.
            keep: How many checkpoints stay, counting this one. With None, all.

        Raises:
            InputTypeError: A leaf cannot be stored. The earlier checkpoints stay, as after any
                other error.
        """
        with span("scene.checkpoint", category="scene"):
            keep, snapshot = checked_keep(keep), capture(state, checkpoint=True)
            self._restarts().take(snapshot, keep)

    @handlers_wait
    def resume(self, state: State) -> State:
        """Go back to the newest sound checkpoint, and withdraw the frames and steps after it.

        Args:
            state: The state that a new run starts from. It gives the types, and its models and
                optimizers are loaded in place.

        Returns:
            The checkpoint's state. A scene with no frame or checkpoint keeps `state` as its
            first checkpoint, and returns it.

        Raises:
            MissingDataError: The scene has frames but no checkpoint.
            CorruptSceneError: Every checkpoint is damaged.
            SimlogError: `state` does not fit the checkpoint. After any of these, nothing was
                withdrawn.
        """
        restarts = self._restarts()
        with span("scene.resume", category="scene"), restarts.recorder.held():
            if not (candidates := restarts.candidates()):
                self.checkpoint(state)
                return state
            saved, restored = newest_sound(
                self.path, candidates, lambda one: self._resumed(one, state)
            )
            restarts.return_to(saved)
            return restored

    def _resumed(self, saved: Saved, state: State) -> State:
        return read_state(open_checkpoint(self._storage, saved), resumed, state, self._share)

    def _restarts(self) -> Restarts:
        return Restarts(self._store, self._recording(), self._summaries)

    @property
    def checkpoints(self) -> builtins.list[Checkpoint]:
        """Those that the scene has now, oldest first."""
        found, require = checkpoints_in(self._storage), self._identity.require
        require()
        return [
            Checkpoint(saved.frame, saved, self._storage, require, self._share) for saved in found
        ]

    @uninterrupted
    def flush(self) -> None:
        """Make the frames and summaries written so far survive a loss of power."""
        with contextlib.ExitStack() as steps:  # One failure must not skip the other.
            steps.callback(self._summaries.flush)
            if self._recorder is not None:
                self._recorder.flush()

    @uninterrupted
    def close(self) -> None:
        """Flush, and let another writer in. The scene can still be read, and written again."""
        with contextlib.ExitStack() as steps:
            steps.callback(self._summaries.close)
            if self._opened is not None:
                self._opened.release_memory()
            if self._recorder is not None:
                self._recorder.close()
        trim_caches()

    @uninterrupted
    def remove(self) -> None:
        """Delete the scene with all that is in it."""
        disk = disk_of(self._storage)
        check_removable(disk, self._identity.open(None).format)
        self._summaries.close()
        with attempt(f"remove {self.path}"):
            lock = (self._recorder and self._recorder.close(sync=False)) or take_lock(disk)
        try:
            remove_scene(disk, lock)
        finally:
            self._opened = self._recorder = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @handlers_wait
    def refresh(self) -> None:
        """Take in what another process has written since the scene was opened."""
        self._store.refresh()
        self._summaries.refresh()

    @property
    def path(self) -> str:
        return self._storage.path

    @property
    def compression(self) -> str:
        return self._settings.get("compression", self._store.manifest.compression)

    @property
    def tolerance(self) -> Tolerance:
        return self._settings.get("tolerance", tolerance_of(self._store.manifest))

    @property
    def keyframes(self) -> int:
        """Each write may be predicted from up to this many, less one, before it."""
        return int(self._settings.get("keyframes", coding_of(self._store.manifest).keyframes))

    # What describes the run.

    @property
    def properties(self) -> dict[str, Any]:
        """A copy of what `description.json` holds now."""
        found = read_properties(self._storage)
        self._identity.require()
        return found

    @uninterrupted
    def put_properties(self, update: Mapping[str, Any] | None = None, **more: Any) -> None:
        """Add or replace properties, atomically. Any process may, while another writes frames."""
        disk, changes = (
            disk_of(self._storage),
            checked_properties(update) | checked_properties(more),
        )
        self._identity.require()
        update_properties(disk, changes)

    @uninterrupted
    def annotate(
        self,
        name: str,
        *,
        dims: Sequence[str] | None = None,
        units: str | None = None,
        bounds: Any = None,
        boundary: Any = None,
        components: Sequence[str] | None = None,
        centering: str | None = None,
        pseudo: bool | None = None,
        mesh: Any = None,
    ) -> None:
        """Say what a leaf's axes mean, for pictures and exports. What is not given is kept."""
        disk_of(self._storage)
        given = {"dims": dims, "units": units, "bounds": bounds, "boundary": boundary}
        given |= {"components": components, "centering": centering, "pseudo": pseudo, "mesh": mesh}
        annotate(self._store, name, checked_annotation(name, given))
        self._summaries.refresh()

    def subpath(self, name: PathLike, *, create: bool = False) -> str:
        """The path of a file or folder of your own in the scene. `create` makes the folder."""
        relative = inner_path(os.fspath(name), "subpath")
        if relative.partition("/")[0].casefold() == "store":
            raise InputError("The folder 'store' holds the scene's frames. Choose another name.")
        path = f"{self.path}/{relative}"
        self._identity.require()
        if create:
            disk = disk_of(self._storage)
            with attempt(f"create {path}"):
                disk.make_folder(relative)
        return path

    def summaries(self, key: str | int) -> "SummaryWriter":
        """The writer of the TensorBoard run in `summary/<key>`. It knows the annotated dims."""
        disk_of(self._storage)
        return self._summaries.writer(key)

    def __reduce__(self) -> tuple[Any, ...]:
        options = (self._format, self._settings, self._background, self._identity.number)
        return _reopen, (self.path, self._storage.options, *options)

    def __fspath__(self) -> str:
        return self.path

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scene) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"Scene({self.path!r})"


class _SharedScene(Together, Scene):
    """One that was opened with `comm`."""


def _together(opening: Callable[..., Any], arguments: Mapping[str, Any], path: str) -> Scene:
    options = {name: one for name, one in arguments.items() if name not in ("cls", "comm", path)}
    return open_together(_SharedScene, arguments["comm"], opening, arguments[path], options)


def _given(**settings: Any) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not ...}


def compact(scene: Scene, keep: Choice, advance: Callable[[int], object] = int) -> None:
    store = scene._store
    scene._recording().compact(lambda: chosen_frames([store], None, keep), advance)


def storage_of(scene: Scene) -> Storage:
    return scene._storage


def store_of(scene: Scene) -> Store:
    """The scene's own `Source`, which shows the frames that the scene shows."""
    return scene._store


def _reopen(path: str, storage_options: Mapping[str, Any] | None, *options: Any) -> Scene:
    return Scene(storage_at(path, storage_options), *options)


@after_fork
def _after_fork() -> None:
    """Another thread may have held any lock when the process forked."""
    for scene in builtins.list(_open_scenes.values()):
        scene._lock, scene._summaries.lock = threading.RLock(), threading.RLock()
        if scene._recorder is not None:
            scene._recorder.disown()
