"""Scene: the public face of a recorded run."""

import builtins
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from simlog._model import (
    Source,
    Survey,
    Tolerance,
    apply_settings,
    checked_annotation,
    checked_properties,
    checked_time_units,
    coding_of,
    frame_number,
    tolerance_of,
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
    Store,
    check_removable,
    checked_format,
    inner_path,
    listing,
    open_store,
    read_properties,
    remove_scene,
    take_lock,
    update_properties,
)
from simlog.arrays import reading_as
from simlog.errors import InputError, InputTypeError
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import _writing
from simlog.scene._agreement import Agreement, require_annotated_units
from simlog.scene._annotating import annotate
from simlog.scene._batch import SceneBatch
from simlog.scene._choosing import Choice, frames_to_drop
from simlog.scene._opening import create_if_vacant, create_stores, require_properties
from simlog.scene._restarts import (
    Attempt,
    Calls,
    Checkpoint,
    History,
    Restarts,
    listed_checkpoints,
)
from simlog.scene._run import Run
from simlog.scene._summaries import Summaries, key_list
from simlog.scene._times import Clock
from simlog.scene._writers import Writers, open_on_first
from simlog.tracing import active, span

if TYPE_CHECKING:
    from simlog.summary import SummaryWriter

State = TypeVar("State")

_open_scenes: "weakref.WeakValueDictionary[int, Scene]" = weakref.WeakValueDictionary()


class Scene(Run):
    """The folder of one run: its frames, properties, checkpoints and summaries.

    Get one from `open`, `create` or `at`. Any number of processes may read a scene, and one may
    write it: from its first write until it is closed, as at the end of a `with` block.

    Example:
        >>> with simlog.Scene.open("runs/decay", properties={"rate": 0.5}) as scene:
        ...     for step in range(3):
        ...         scene.write({"u": np.full(4, 0.5**step), "step": step}, time=step / 10)
        >>> scene.read(frame=-1)
        {'u': array([0.25, 0.25, 0.25, 0.25]), 'step': 2}
    """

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
        self._writers = Writers()
        self._opened: Store | None = None
        self._recorder: Recorder | None = None
        self._identity = Identity(storage, identity)
        # Without a cycle, a scene that is dropped closes its files at once.
        admits = functools.partial(_admits_events, weakref.ref(self))
        self._summaries = Summaries(storage, self._identity.require, admits)
        _open_scenes[id(self)] = self

    # A dataset holds many scenes, most of which never need these.

    @functools.cached_property
    def _agreement(self) -> Agreement:
        return Agreement()

    @functools.cached_property
    def _history(self) -> History:
        return History(self._storage, self._identity.require, self._summaries.sizes)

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
        time_units: str | None = ...,
        calendar: str | None = ...,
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
        time_units: str | None = None,
        calendar: str | None = None,
    ) -> "Scene | SceneBatch":
        """Make a scene in the next free `directory/sim_000000`, `sim_000001`, and so on.

        Args:
            directory: The local folder of the scenes. It is made if it is missing.
            properties: What describes the run, as JSON data or NumPy values. With `count` it may
                be a list that has one dict for each scene.
            format: "log", or PhiFlow's file for each leaf and frame: "npz" or "phiflow1".
            compression: "fast", "small" or "none". All are lossless.
            tolerance: Makes large float arrays lossy, and bounds their error. It is a number, a
                `Relative`, or a dict of those by leaf or subtree.
            background: Compress and store in a thread. A kill then loses the frames in its queue.
            count: Make this many scenes, as a `SceneBatch`.
            copy_source: Keep the calling script and the package versions in the scene's `src/`.
            keyframes: One write in this many stands alone, and the others are predicted from
                those before. That saves room, but damage to a write reaches the next keyframe.
            comm: An mpi4py communicator, or "jax". All its ranks make the call, and then write
                this one scene together.
            time_units: What the frames' times count, as in CF: "s", or "hours since 2020-01-01".
            calendar: The calendar of such a date, as in CF, such as "noleap" or "360_day".

        Returns:
            The empty scene, or with `count` the batch.

        Raises:
            InputError: A setting is unknown, or does not go with the format, or `directory` is
                a URL.
            StorageError: The folder cannot be made.

        Example:
            >>> simlog.Scene.create("runs", tolerance=simlog.Relative(1e-3))
            Scene('.../runs/sim_000000')
        """
        if comm is not None:
            return _together(cls.create, locals(), "directory")
        settings = _given(compression=compression, tolerance=tolerance, keyframes=keyframes)
        parent, units = storage_at(directory), checked_time_units(time_units, calendar)
        stores = create_stores(parent, format, units, settings, properties, count, copy_source)
        scenes = [cls._of(store, None, {}, background) for store in stores]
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
        """Open a scene that exists, to read it or to go on writing.

        Settings that are given replace the scene's own, from its next write on.

        Args:
            path: The scene's own folder, or its URL. At a URL it is read-only.
            format: For npz files, "phiflow1" or "npz": with or without PhiFlow 1's axes.
            compression: As for `create`.
            tolerance: As for `create`. None makes later writes exact.
            background: As for `create`.
            storage_options: For a URL, as fsspec takes them.
            keyframes: As for `create`.
            comm: As for `create`.

        Returns:
            The scene, with the frames that it has now. `refresh` takes in later ones.

        Raises:
            SceneNotFoundError: There is no scene at the path.
            FormatVersionError: A newer simlog wrote it.
        """
        if comm is not None:
            return _together(cls.at, locals(), "path")
        settings = _given(compression=compression, tolerance=tolerance, keyframes=keyframes)
        format = None if format is None else checked_format(format)
        store = open_store(storage_at(path, storage_options), format)
        store.catalog  # noqa: B018  The scene shows the frames that it has now.
        apply_settings(settings, Manifest(format=store.format))
        return cls._of(store, format, settings, background)

    @classmethod
    def _of(
        cls, store: Store, format: str | None, settings: Mapping[str, Any], background: bool
    ) -> "Scene":
        scene = cls(store.storage, format, settings, background, store.identity)
        scene._opened = store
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
        time_units: str | None = None,
        calendar: str | None = None,
    ) -> "Scene":
        """Find the scene at exactly `path`, or make it if the path is missing or an empty folder.

        With `resume`, a job can then run the same code each time that it starts.

        Args:
            path: The scene's own folder. Listings and datasets of its parent include it.
            properties: Those of a new scene. One that is there must have them already.
            format: As for `create` in a new scene, and as for `at` in one that is there.
            compression: Likewise.
            tolerance: Likewise.
            keyframes: Likewise.
            background: As for `create`.
            comm: As for `create`.
            time_units: As for `create`. A scene that is there gets them if it has none.
            calendar: As for `create`.

        Returns:
            The scene.

        Raises:
            InputError: The stored properties, format or time units differ from those given.
            SceneNotFoundError: The path holds something else.

        Example:
            >>> with simlog.Scene.open("runs/jet", properties={"viscosity": 0.01}) as scene:
            ...     scene.write({"step": 0})
            >>> simlog.Scene.open("runs/jet").frames
            [0]
        """
        if comm is not None:
            return _together(cls.open, locals(), "path")
        settings = _given(compression=compression, tolerance=tolerance, keyframes=keyframes)
        described, storage = checked_properties(properties), storage_at(path)
        units = checked_time_units(time_units, calendar)
        create_if_vacant(storage, format, units, settings, described)
        scene = cls.at(path, format=format, background=background, **settings)
        require_properties(scene.path, described, scene.properties)
        if units is not None:
            scene._store.set_time_units(units)
        return scene

    @classmethod
    def list(
        cls, directory: PathLike, *, storage_options: Mapping[str, Any] | None = None
    ) -> builtins.list["Scene"]:
        """List a directory's scenes. Each is opened when it is first used.

        Args:
            directory: The path or URL of the folder that holds them.
            storage_options: For a URL, as fsspec takes them.

        Returns:
            The numbered scenes, and then by name those that `open` made.
        """
        found = listing(storage_at(directory, storage_options))
        return [cls(storage, identity=identity) for storage, identity in found]

    @property
    def _store(self) -> Store:
        """What the handle shows: after `resume` its checkpoint, even if nothing was withdrawn."""
        whole = self._whole
        waiting = (self._recorder or self._writers.rank) and self._history.postponed
        return waiting.of(whole) if waiting else whole

    @property
    def _whole(self) -> Store:
        """The store, with every earlier write in it."""
        if self._recorder is not None:
            self._recorder.settle()
        if self._opened is None:
            with self._lock:
                self._opened = self._opened or self._identity.open(self._format)
                self._opened.trusted, self._writers.is_stale = self._writers.trusted, False
        if self._writers.is_stale:
            self._writers.is_stale = False
            self._opened.refresh()
        return self._opened

    @property
    def _lined_up(self) -> Source:
        return self._agreement.lined_up(self._store)

    @property
    def _requests(self) -> int:
        return self._storage.requests

    def _as_reader(self) -> contextlib.AbstractContextManager[None]:
        writers = self._writers
        return super()._as_reader() if writers.is_alone else reading_as(writers.rank, writers.count)

    def _canonical(self) -> str:
        return self._storage.canonical()

    def _reopened(self, format: str | None) -> Any:
        if self._recorder is not None:
            self._recorder.settle()
        format, identity = format or self._format, self._identity.number
        return Scene(self._storage, format, self._settings, identity=identity)

    def _recording(self) -> Recorder:
        """For a call that changes the scene."""
        self._admits()
        return self._own_recorder()

    def _admits(self, *names: Iterable[str]) -> bool:
        return self._history.postponed is None or self._restarts().admits(*names)

    def _own_recorder(self) -> Recorder:
        if self._recorder is None:
            disk_of(self._storage)
            with self._lock:
                if self._recorder is None:
                    change = functools.partial(apply_settings, self._settings)
                    self._recorder = Recorder(
                        self._whole,
                        change if self._settings else None,
                        self._background,
                        watches_time=True,
                        syncs_itself=self._writers.is_alone,
                        folds=self._writers.is_alone,
                    )
                    weakref.finalize(self, self._recorder.finalize)
                    weakref.finalize(self, self._history.finalize)
        return self._recorder

    # Writing.

    def write(
        self,
        obj: Any,
        names: Any = None,
        frame: int | None = None,
        *,
        time: Any = None,
        exact: bool = False,
    ) -> None:
        """Store a state as a frame, whole or not at all.

        You may change your arrays as soon as the call returns. Unless the scene writes in the
        background, the frame then survives a kill.

        Args:
            obj: Arrays, numbers and text, in any nesting of dicts, lists and dataclasses.
            names: A string to store `obj` under, or a struct of strings shaped like `obj`. By
                default a leaf is named by its path, such as "fluid.density".
            frame: The frame's number; by default the one after the last. In a frame that exists,
                the leaves of `obj` are added or replaced, and the others stay.
            time: The simulation's time at this frame: a number in `time_units`, or a quantity,
                an xarray value, a duration or a date, which is converted to them.
            exact: Ignore the scene's tolerance for this write.

        Raises:
            InputTypeError: A leaf cannot be stored. The message names it, and a remedy.
            InputError: Two leaves would have one name, or `frame` or `time` cannot be used, or a
                variable that stays in the frame would get another constant, or a leaf's units or
                axes cannot be lined up with those of its earlier frames.
            SceneLockedError: The scene has another writer.
            StorageError: The disk refused, as when it is full. Earlier frames stay.

        Example:
            >>> with simlog.Scene.create("runs") as scene:
            ...     scene.write({"fluid": {"density": np.ones((8, 8))}, "step": 0}, time=0.0)
            ...     scene.write(np.zeros((8, 8)), "pressure", frame=0)
            >>> scene.fieldnames
            ['fluid.density', 'step', 'pressure']
        """
        if active.sinks:  # Even an idle span would be a tenth of a tiny write.
            with span("scene.write", category="scene"):
                self._write(obj, names, frame, time, exact)
        else:
            self._write(obj, names, frame, time, exact)

    def _write(self, obj: Any, names: Any, frame: int | None, time: Any, exact: bool) -> None:
        recorder = self._writers.is_alone and self._recorder
        if not (recorder and names is None and not exact and recorder.repeat(obj, frame, time)):
            _writing.write(self, obj, names, frame, time, exact)

    def _is_repeated(self, obj: Any, names: Any = None) -> bool:
        """Whether an earlier start of the job has made this write, and has gone on."""
        if is_behind := self._history.calls.is_behind:
            writers = self._writers
            given = writers.on_each("write", lambda: writers.capture(obj, names).layout.names)
            writers.on_first("write", lambda: self._admits(given, Survey(self._whole).leaves))
        return is_behind

    def _clock(self) -> Clock:
        return Clock(lambda: self._opened or self._whole, lambda: self._whole)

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

        Example:
            >>> with simlog.Scene.create("runs") as scene:
            ...     scene.write_frames({"q": np.arange(6).reshape(3, 2)}, times=[0.0, 0.5, 1.0])
            >>> scene.read(frame=2)
            {'q': array([4, 5])}
        """
        with span("scene.write_frames", category="scene"):
            if self._is_repeated(obj):
                return
            if self._writers.is_alone:
                _writing.write_frames([self], obj, times)
            else:
                _writing.write_frames_on_ranks(self, obj, times)

    @uninterrupted
    def write_static(self, obj: Any) -> None:
        """Store leaves that never change, such as a mesh, once and exactly. Every frame shows them.

        To write the same values again, as a restarted job does, changes nothing.

        Args:
            obj: A struct, as for `write`.

        Raises:
            InputError: Frames have a leaf of the same name, or show this one with other values.
        """
        with span("scene.write_static", category="scene"):
            _writing.write_static(self, obj)

    @uninterrupted
    def rewind(self, frame: int, *, summaries: Iterable[str | int] = ()) -> None:
        """Withdraw the frames and checkpoints after a frame. Only `compact` frees the frames' room.

        Args:
            frame: The last frame to keep, or -1 for none.
            summaries: The keys of summaries whose steps are frame numbers, to rewind them too.

        Raises:
            SceneLockedError: The scene has another writer.
        """
        last, given = self._writers.on_each(
            "rewind", lambda: (frame_number(frame), key_list(summaries))
        )

        def withdraw() -> bool:
            if last < -1:
                raise InputError(
                    f"rewind takes the last frame to keep, or -1 for none, not {last}."
                )
            keys = self._summaries.existing(given)
            takes_checkpoints = False
            if waiting := self._history.postponed:  # Frames that others have added may now go.
                takes_checkpoints = self._own_recorder().rewind(max(last, waiting.last_frame))
            takes_checkpoints |= self._recording().rewind(last)
            for key in keys:
                self.summaries(key).rewind(last)
            return takes_checkpoints

        if self._writers.on_first("rewind", withdraw, last):
            self._history.calls, self._history.postponed = Calls(), None

    @handlers_wait
    def compact(self, *, keep: Choice = None) -> None:
        """Free the room of rewound and replaced frames, in place and atomically.

        No value changes. Other readers go on. It needs room for a second copy of what stays. While
        `resume` hides something, it does nothing unless `keep` is given.

        Args:
            keep: Frame numbers, or a slice of `frames`. The other frames are deleted for good.

        Raises:
            MissingDataError: A frame in `keep` is absent.
            InputError: `keep` selects no frame, or is a slice that leaves a leaf in none.
            CorruptSceneError: A frame that would stay is damaged. Nothing was changed.
            SceneLockedError: The scene has another writer.
        """
        self._writers.on_each("compact", self._writers.close_parts)
        self._writers.on_first("compact", lambda: compact(self, keep))

    # Restarting.

    @uninterrupted
    def checkpoint(
        self,
        state: Any,
        *,
        keep: int | None = 3,
        label: str | None = None,
        score: float | None = None,
    ) -> None:
        """Store `state` exactly, for `resume`. It is not a frame.

        When the call returns it is on the disk, as are the frames and summaries before it.

        Args:
            state: All that the run needs to go on, as any struct.
            keep: How many ordinary checkpoints stay, counting this one. With None, none is deleted,
                and this one stays for good. So does the newest from before a blow-up.
            label: A name by which `resume` finds it. It then stays for good.
            score: A number such as a validation loss. The checkpoint with the lowest stays.

        Raises:
            InputTypeError: A part of the state cannot be stored. The message names it. The
                earlier checkpoints stay, as after any other error.
        """
        with span("scene.checkpoint", category="scene"):
            self._restarts().checkpoint(state, keep, label, score)

    @handlers_wait
    def resume(
        self,
        state: State,
        *,
        checkpoint: str | Checkpoint | None = None,
        edits: str | None = None,
    ) -> State:
        """Go back to the newest sound checkpoint, and withdraw what the job wrote after it.

        If the job had ended, that is only hidden from this handle, until it writes something else.
        What other handles have added to the frames that stay is kept.

        Args:
            state: The state that a new run starts from. It gives the types. Its models,
                optimizers, random generators and callable objects are loaded in place, and so are
                the arrays and containers that the run has changed in place.
            checkpoint: Go back to this one instead: a label, or one of `checkpoints`.
            edits: What to do if `state` differs from the one that the run began with, in a
                constant, a key, a shape or a dtype. "take" goes on with the constants, keys and
                dtypes of `state`, and "ignore" goes on as stored.

        Returns:
            The checkpoint's state. A run that has not got past its start keeps `state` as its
            first checkpoint, and returns it.

        Raises:
            IncompatibleStructs: `state` has edits, or does not fit the checkpoint.
            InputError: The run is finished, and has no checkpoint but that of its start. Or
                another handle has appended frames of other leaves.
            MissingDataError: The scene has frames but no checkpoint, or not the one asked for.
            CorruptSceneError: Every checkpoint is damaged. After any of these, nothing was changed.

        Example:
            >>> with simlog.Scene.open("runs/jet") as scene:
            ...     for step in range(5):
            ...         scene.write({"step": step})
            ...         if step == 2:
            ...             scene.checkpoint({"step": step})
            ...     scene.resume({"step": 0})
            {'step': 2}
            >>> scene.frames
            [0, 1, 2]
        """
        with span("scene.resume", category="scene"):
            return self._restarts().resume(state, checkpoint, edits)

    def _restarts(self) -> Restarts:
        parts = self._writers, self._own_recorder, self._summaries, self._history
        return Restarts(self._storage, *parts, lambda: self._whole)

    @property
    def checkpoints(self) -> builtins.list[Checkpoint]:
        """A `Checkpoint` for each that the scene has now, oldest first."""
        share = self._writers.rank, self._writers.count
        return listed_checkpoints(self._storage, self._identity.require, share)

    @property
    def history(self) -> builtins.list[Attempt]:
        """An `Attempt` for each time that a job has called `resume`, oldest first."""
        return self._history.attempts()

    @uninterrupted
    def flush(self) -> None:
        """Make the frames and summaries written so far survive a loss of power.

        Raises:
            StorageError: The disk refused the sync, or a write in the background.
        """
        self._writers.on_first("flush", self._flush)

    def _flush(self) -> None:
        with contextlib.ExitStack() as steps:  # One failure must not skip the other.
            steps.callback(self._summaries.flush)
            if self._recorder is not None:
                self._recorder.flush()

    def close(self) -> None:
        """Flush, and let another writer in. The scene can still be read, and written again."""
        self._close(None)

    @uninterrupted
    def _close(self, error: BaseException | None) -> None:
        """Ranks close together, unless this one leaves by an exception."""
        try:
            if error is None:
                self._writers.on_first("close", lambda: self._close_own(None))
            else:
                self._writers.leave_by(error)
        except BaseException as failure:
            error = failure
            raise
        finally:
            if error is not None or self._writers.rank:
                self._close_own(error)

    def _close_own(self, error: BaseException | None) -> None:
        with contextlib.ExitStack() as steps:
            steps.callback(self._writers.close_parts)
            steps.callback(self._summaries.close)
            if self._recorder is not None:
                steps.callback(self._recorder.close)
            if self._opened is not None:
                self._opened.release_memory()
            self._history.calls, self._history.postponed = Calls(), None
            self._history.first_states.clear()
            self._history.end(error)  # while the lock is held, since the next writer goes by it

    @uninterrupted
    def remove(self) -> None:
        """Delete the scene with all that is in it, your own files too.

        Raises:
            SceneLockedError: The scene has another writer.
        """
        self._writers.close_parts()
        if self._writers.rank:
            return
        disk = disk_of(self._storage)
        check_removable(disk, self._identity.open(None).format)
        self._summaries.close()
        with attempt(f"remove {self.path}"):
            lock = (self._recorder and self._recorder.close(sync=False)) or take_lock(disk)
        try:
            remove_scene(disk, lock)
        finally:
            self._opened = self._recorder = self._history.postponed = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(error)

    @handlers_wait
    def refresh(self) -> None:
        """Take in what another process has written since the scene was opened."""
        self._whole.refresh()
        self._summaries.refresh()

    @property
    def path(self) -> str:
        """The scene's absolute path, or its URL without a password or a query."""
        return self._storage.path

    @property
    def compression(self) -> str:
        """The codec setting of the next write: "fast", "small" or "none"."""
        return self._settings.get("compression", self._store.manifest.compression)

    @property
    def tolerance(self) -> Tolerance:
        """The bound on the error of the next write, as `create` takes it. None if it is exact."""
        return self._settings.get("tolerance", tolerance_of(self._store.manifest))

    @property
    def keyframes(self) -> int:
        """One write in this many stands alone. With 1, none is predicted from another."""
        return int(self._settings.get("keyframes", coding_of(self._store.manifest).keyframes))

    # What describes the run.

    @property
    def properties(self) -> dict[str, Any]:
        """A dict of what describes the run: a copy of what `description.json` holds now."""
        found = read_properties(self._storage)
        self._identity.require()
        return found

    @uninterrupted
    def put_properties(self, update: Mapping[str, Any] | None = None, **more: Any) -> None:
        """Add or replace properties, atomically. Any process may, while another writes frames.

        Args:
            update: JSON data or NumPy values, by name.
            **more: The same, as keywords.

        Raises:
            InputTypeError: JSON cannot hold a value.
        """
        disk = disk_of(self._storage)
        changes = checked_properties(update) | checked_properties(more)
        if not self._writers.rank:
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
        bounds_units: Any = None,
        boundary: Any = None,
        components: Sequence[str] | None = None,
        centering: str | None = None,
        pseudo: bool | None = None,
        mesh: Any = None,
        coordinates: Mapping[str, str] | None = None,
        valid: str | None = None,
        fill_value: float | Sequence[float] | None = None,
    ) -> None:
        """Say what a leaf's axes mean, for pictures, exports, statistics and symmetries.

        It may come before the leaf's first write. What is not given stays as it was.

        Args:
            name: The leaf.
            dims: A name for each axis, as a list or as text such as "yx" or "lat lon".
            units: The units of the values.
            bounds: The `(lower, upper)` of the axes in space, as a list or as a dict by name.
            bounds_units: Their unit, or one for each axis. Quantities bring their own.
            boundary: The boundary condition, such as "periodic".
            components: Names for the entries of the component axis: directions, such as
                `["y", "x"]`, or channels, such as `["prey", "predator"]`.
            centering: "cell" if the values lie at the cells' centres, or "node".
            pseudo: Whether a mirror flips the sign once more, as it does for vorticity.
            mesh: The `Mesh` on which the values lie.
            coordinates: By axis or direction, the leaf with the positions: one axis of a stretched
                grid, as in `{"z": "depth"}`, or all of a curvilinear one.
            valid: A leaf that is false, 0 or NaN where a cell is missing, as land is at sea.
            fill_value: The value, perhaps NaN, that missing cells hold, or a list of such values.

        Raises:
            InputError: A value cannot be used, or does not fit the leaf as it is stored. Or this
                job has written the leaf already, and its tolerance would then have spared values.

        Example:
            >>> scene = simlog.Scene.create("runs")
            >>> scene.annotate("temperature", dims="yx", units="K")
            >>> scene.annotations["temperature"]["dims"]
            ['y', 'x']
        """
        disk_of(self._storage)
        given = {"dims": dims, "units": units, "bounds": bounds, "boundary": boundary}
        given |= {"components": components, "centering": centering, "pseudo": pseudo, "mesh": mesh}
        given |= {"coordinates": coordinates, "valid": valid, "fill_value": fill_value}
        values = checked_annotation(name, given | {"bounds_units": bounds_units})
        if self._writers.rank:
            self._writers.is_stale = True
            return
        require_annotated_units(self._store, name, values.get("units"))
        annotate(self._whole, name, values, is_writing=self._recorder is not None)
        if self._recorder is not None:
            self._recorder.note_annotations()
        self._summaries.refresh()

    def subpath(self, name: PathLike, *, create: bool = False) -> str:
        """Give the path of a file or folder of your own in the scene.

        Args:
            name: A relative path.
            create: Make it as a folder.

        Returns:
            The whole path.

        Raises:
            InputError: `name` leaves the scene, or lies in `store`, which is simlog's.
        """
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
        """Give the writer of the TensorBoard run in `summary/<key>`.

        Args:
            key: The run's name, such as "sim" or "validation".

        Returns:
            A `SummaryWriter` that knows the scene's annotations, and closes with it.

        Example:
            >>> with simlog.Scene.create("runs") as scene:
            ...     scene.summaries("sim").scalar("energy", 1.5, step=0)
            >>> simlog.EventReader(scene.subpath("summary/sim")).scalars("energy")[0].value
            1.5
        """
        disk_of(self._storage)
        return self._summaries.silent(key) if self._writers.rank else self._summaries.writer(key)

    def __reduce__(self) -> tuple[Any, ...]:
        options = (self._format, self._settings, self._background, self._identity.number)
        return _reopen, (self._storage.address, self._storage.options, *options)

    def __fspath__(self) -> str:
        return self._storage.address

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scene) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"Scene({self.path!r})"


def _together(opening: Callable[..., Any], arguments: Mapping[str, Any], where: str) -> Scene:
    """The first rank opens it with `opening`, and all then open what it has found."""
    path, call = arguments[where], f"Scene.{opening.__name__}"
    options = {name: one for name, one in arguments.items() if name not in ("cls", "comm", where)}
    ranks, storage, identity = open_on_first(
        arguments["comm"], call, path, options, lambda: opening(path, **options)._store
    )
    # A new scene has its settings already.
    names = ("compression", "tolerance", "keyframes") if where == "path" else ()
    scene = Scene(
        storage, None, _given(**{name: options[name] for name in names}), identity=identity
    )
    scene._writers = ranks
    return scene


def _given(**settings: Any) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not ...}


def _admits_events(reference: "weakref.ref[Scene]") -> bool:
    scene = reference()
    return scene is None or scene._history.postponed is None or scene._restarts().admits_events()


def compact(scene: Scene, keep: Choice, advance: Callable[[int], object] = int) -> None:
    if keep is not None and not scene._admits():
        return
    waiting = scene._history.postponed
    if (store := scene._store) is scene._whole and not (waiting and waiting.repeated):
        scene._own_recorder().compact(lambda: frames_to_drop([store], keep), advance)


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
