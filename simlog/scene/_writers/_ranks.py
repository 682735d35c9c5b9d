"""The ranks that write a scene together."""

import collections
import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from simlog._model import Snapshot, capture
from simlog._storage import Disk, PathLike, Storage, core_set, share_cores, storage_at
from simlog._store import Identity, Recorder, Store, open_store
from simlog._store.ranks import Request, SharedRecorder, Team, require_same, team_of
from simlog.arrays import Boxes
from simlog.errors import InputError, SceneNotFoundError
from simlog.scene._writers._alone import Writers

Result = TypeVar("Result")

_REFUSALS = {
    "background": "a frame must exist for all ranks or for none when write returns",
    "count": "a batch has one writer. Split the communicator, and make a scene for each part",
    "format": "an npz file holds a whole leaf. Use format='log', to which `simlog convert` copies",
}


def open_on_first(
    comm: Any, call: str, path: PathLike, options: Mapping[str, Any], opening: Callable[[], Store]
) -> tuple["Ranks", Storage, int]:
    """The first rank makes or finds the scene. All get its place and its identity."""
    team, url_options = team_of(comm), options.get("storage_options")

    def own() -> tuple[Any, ...]:
        for name in _REFUSALS:
            if options.get(name) not in (None, False, "log"):
                raise _refusal(name, options[name])
        same = {k: v for k, v in options.items() if k not in ("properties", "storage_options")}
        cores = os.uname().nodename, tuple(sorted(core_set()))
        return repr((storage_at(path, url_options).canonical(), same)), cores

    def decide(reports: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        require_same(call, [arguments for arguments, _ in reports])
        store = opening()
        if store.format != "log":
            raise _refusal("format", store.format)
        sharers, here = collections.Counter(cores for _, cores in reports), store.catalog.position
        return store.storage.address, store.identity, sharers, (here.segment, here.offset)

    def require_in_sight() -> None:
        try:
            Identity(storage, identity).require()
        except SceneNotFoundError:
            raise SceneNotFoundError(
                f"Rank {team.rank} does not see the scene that rank 0 has opened at "
                f"{storage.path}. It must be on a file system that all ranks share."
            ) from None

    address, identity, sharers, trusted = team.agree(call, own, decide)
    share_cores(sharers[own()[1]])
    storage = storage_at(address, url_options)
    team.on_each(call, require_in_sight)
    return Ranks(team, storage, trusted), storage, identity


def _refusal(name: str, value: Any) -> InputError:
    return InputError(f"{name}={value!r} cannot be used with comm: {_REFUSALS[name]}.")


class Ranks(Writers):
    is_alone = False

    def __init__(self, team: Team, scene: Storage, trusted: tuple[int, int]) -> None:
        self.rank, self.count, self.trusted = team.rank, team.size, trusted
        self._team, self._parts = team, SharedRecorder(team, scene)
        weakref.finalize(self, self._parts.finalize)

    def on_first(self, call: str, act: Callable[[], Result], *arguments: Any) -> Result:
        """Once all ranks' parts are durable."""
        self.is_stale = self.rank > 0
        self._team.on_each(call, self._parts.sync)
        return self._team.on_first(call, act, *arguments)

    def on_each(self, call: str, act: Callable[[], Result]) -> Result:
        return self._team.on_each(call, act)

    def agree(
        self, call: str, own: Callable[[], Any], decide: Callable[[list[Any]], Result]
    ) -> Result:
        return self._team.agree(call, own, decide)

    def write(
        self, call: str, request: Callable[[], Request], recorder: Callable[[], Recorder]
    ) -> None:
        self.is_stale = self.rank > 0
        self._parts.write(call, request, recorder)

    def write_checkpoint(
        self, place: Disk, state: Snapshot, beside: Mapping[int, Snapshot]
    ) -> None:
        with contextlib.ExitStack() as files:
            shared = SharedRecorder(self._team, place)
            files.callback(shared.finalize)

            @functools.cache
            def recorder() -> Recorder:
                made = Recorder(open_store(place, None), syncs_itself=False)
                return files.enter_context(contextlib.closing(made))

            def write(frame: int, part: Callable[[], Snapshot]) -> list[str]:
                request = lambda: (part(), frame, None, True)  # noqa: E731
                return shared.write("checkpoint", request, recorder, is_checkpoint=True)

            if names := write(0, lambda: state):
                write(1, lambda: _own_leaves(state, names))
            for frame in beside:
                write(frame, functools.partial(beside.__getitem__, frame))
            self._team.agree("checkpoint", shared.close, lambda _: recorder().close())

    def differing(self, snapshot: Snapshot | None) -> list[str]:
        return self._parts.differing("resume", snapshot)

    def close_parts(self) -> None:
        self._parts.finalize()

    def leave_by(self, error: BaseException, *, is_shared: bool = False) -> None:
        self._team.left_by(error, is_shared=is_shared)


def _own_leaves(snapshot: Snapshot, names: Sequence[str]) -> Snapshot:
    """A checkpoint's frame 1: each rank's values of these leaves, joined, and their shapes."""
    arrays = dict(zip((leaf.name for leaf in snapshot.layout.leaves), snapshot.arrays, strict=True))
    values = [arrays[name].reshape(-1) for name in names]
    shapes = [np.array([arrays[name].shape], np.int64) for name in names]
    own = capture({"names": list(names), "values": values, "shapes": shapes})
    joined = list(enumerate(own.arrays))[len(names) :]
    return own._replace(boxes={index: Boxes(one, None, [(None, one)]) for index, one in joined})
