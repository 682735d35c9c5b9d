"""What a run changes in the very objects that its script gave to `resume`.

The script may hold those too, as a solver holds its array. So a restart must fill them, and not
put others in their places. It fills no other, since the script may still need its values.
"""

import functools
import json
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simlog import records, struct
from simlog._model import Region, Wanted
from simlog._store import Store
from simlog.arrays import Shard, container_kind, is_module
from simlog.scene._restore import Completing, Completion, fingerprint, is_refillable
from simlog.scene._writers import IN_PLACE_FRAME, Writers
from simlog.struct import STATEFUL

if TYPE_CHECKING:
    from simlog.scene._restarts._models import WatchedModels

_CHANGED = object()  # in place of a fingerprint that need not be taken again


class InPlace(NamedTuple):
    """What a checkpoint says of these objects, for one rank."""

    kept: dict[str, bool]  # by path, those that the run still had, and whether it had changed them
    models: bytes | None  # the changes in torch's. None if only other ranks' are stored.

    @classmethod
    def read(cls, checkpoint: Store, rank: int, ranks: int) -> "InPlace":
        if IN_PLACE_FRAME not in checkpoint.frames():
            return cls({}, b"")
        kept, sizes = json.loads(checkpoint.leaves(IN_PLACE_FRAME, ["json"])["json"].value)
        if "models" not in checkpoint.view(IN_PLACE_FRAME).leaves:
            return cls(kept, b"")
        if len(sizes) != ranks and any(size is not None for size in sizes[1:]):
            return cls(kept, None)
        own = rank if len(sizes) == ranks and sizes[rank] is not None else 0
        ends = np.cumsum([0, *(size or 0 for size in sizes)]).tolist()
        if not sizes[own]:
            return cls(kept, b"")
        region = Region((ends[-1],), (range(ends[own], ends[own + 1]),))
        (found,) = checkpoint.read([IN_PLACE_FRAME], [Wanted("models", None, region)]).values()
        return cls(kept, found.array.tobytes())

    def frame(self, writers: Writers) -> dict[str, Any] | None:
        """What all ranks store of theirs. One whose models are like the first's has no size."""
        models = self.models or b""

        def common(each: list[tuple[dict[str, bool], int, int]]) -> tuple[Any, list[int | None]]:
            paths = [path for path in each[0][0] if all(path in one for one, *_ in each)]
            kept = {path: any(one[path] for one, *_ in each) for path in paths}
            sizes = [None if one[1:] == each[0][1:] else one[1] for one in each]
            return kept, [each[0][1], *sizes[1:]]

        report = self.kept, len(models), records.checksum(models)
        kept, sizes = writers.agree("checkpoint", lambda: report, common)
        if not any(sizes):
            return {"json": json.dumps([kept, []])} if kept else None
        own = np.frombuffer(models if sizes[writers.rank] else b"", np.uint8)
        return {
            "json": json.dumps([kept, sizes]),
            "models": own if writers.is_alone else Shard(own),
        }


class GivenObjects:
    """Watches them, from one handle's `resume` on."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Any, object]] = {}  # by path, each with its fingerprint
        self.objects: dict[str, Any] = {}  # by path, those of the `resume` that is under way

    @functools.cached_property
    def _models(self) -> "WatchedModels":
        from simlog.scene._restarts._models import WatchedModels  # It imports torch.

        return WatchedModels()

    def meet(self, state: Any) -> None:
        """As `resume` begins."""
        self.objects = objects_of(state)
        if models := _models_among(self.objects):
            self._models.watch(models, self.objects)

    def watch(self, resumed: InPlace | None) -> None:
        """As it ends. After `resumed`, the run has only those of them that it had kept."""
        objects, self.objects = self.objects, {}
        kept = dict.fromkeys(objects, False) if resumed is None else resumed.kept
        self._kept = {
            path: (one, _CHANGED if kept[path] else fingerprint(one))
            for path, one in objects.items()
            if path in kept
        }

    def changed(self, objects: dict[str, Any]) -> dict[str, bool]:
        """Which of the given objects are among these, and whether each has changed."""
        return {
            path: start is _CHANGED or start != fingerprint(one)
            for path, (one, start) in self._kept.items()
            if path in objects and _is_same(one, objects[path])
        }

    def changes(self, state: Any, is_between_steps: bool) -> InPlace:
        """It lets go of the objects that `state` lacks."""
        now = objects_of(state)
        kept, models = self.changed(now), _models_among(now)
        self._kept = {
            path: (one, _CHANGED if kept[path] else start)
            for path, (one, start) in self._kept.items()
            if path in kept
        }
        stored, shared = (
            self._models.changes(models, now, is_between_steps) if models else (b"", [])
        )
        return InPlace(dict.fromkeys(shared, True) | kept, stored)

    def completing(self, stored: InPlace, objects: dict[str, Any], edits: str | None) -> Completing:
        made = functools.cache(
            lambda: self._models.completing(stored.models or b"", objects, edits)
        )

        def complete(name: str, model: Any) -> Completion:
            if stored.models is None:
                loss = (
                    "The ranks' models had changed in different ways, and their number is another."
                )
                return Completion([loss], lambda: None)
            return made()(name, model)

        return complete


def objects_of(state: Any) -> dict[str, Any]:
    """By path, its containers, arrays and other objects that can change, outside constants."""
    found, entered, pending = {}, set(), [("", state)]
    while pending:
        path, value = pending.pop()
        kind = container_kind(value, checkpoint=True)
        if kind or is_refillable(value):
            found[path] = value
        if kind and kind is not STATEFUL and id(value) not in entered:
            entered.add(id(value))
            parts = {**(struct.attributes(value) if kind.has_fields else {}), **kind.split(value)}
            pending += [
                (f"{path}.{struct.key_text(key)}" if path else struct.key_text(key), one)
                for key, one in reversed(parts.items())
                if key not in kind.constants and not isinstance(one, float | int | str | None)
            ]
    return found


def _is_same(first: Any, second: Any) -> bool:
    """A solver may hand out a new view of its array each time."""
    if type(first) is Shard is type(second):
        return _is_same(first.local, second.local)
    if type(first) is np.ndarray is type(second):
        return first.__array_interface__ == second.__array_interface__
    return first is second


def _models_among(objects: dict[str, Any]) -> dict[str, Any]:
    return {path: one for path, one in objects.items() if is_module(one.__class__)}
