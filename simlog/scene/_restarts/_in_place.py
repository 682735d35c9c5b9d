"""What a run changes in the very objects that its script gave to `resume`.

The script may hold those too, as a solver holds its array. So a restart must fill them, and not
put others in their places. It fills no other, since the script may still need its values.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from simlog import struct
from simlog._store import Store
from simlog.arrays import Shard, container_kind, is_module
from simlog.scene._restarts._module_numbers import WatchedModule
from simlog.scene._restore import fingerprint, is_refillable
from simlog.scene._writers import IN_PLACE_FRAME
from simlog.struct import STATEFUL

_CHANGED = object()  # in place of a fingerprint that need not be taken again


class InPlace(NamedTuple):
    """What a checkpoint says of these objects."""

    kept: dict[str, bool]  # by path, those that the run still had, and whether it had changed them
    numbers: dict[str, dict[str, float]]  # by a torch module's path, its changed attributes

    @classmethod
    def read(cls, checkpoint: Store) -> "InPlace":
        if IN_PLACE_FRAME not in checkpoint.frames():
            return cls({}, {})
        return cls(*json.loads(checkpoint.leaves(IN_PLACE_FRAME, ["json"])["json"].value))

    def state(self) -> dict[str, str]:
        return {"json": json.dumps(self)}

    @classmethod
    def common(cls, each: list["InPlace"]) -> "InPlace":
        """What holds for all ranks."""
        first = each[0]
        paths = [path for path in first.kept if all(path in one.kept for one in each)]
        numbers = {
            path: found
            for path, found in first.numbers.items()
            if all(one.numbers.get(path) == found for one in each)
        }
        return cls({path: any(one.kept[path] for one in each) for path in paths}, numbers)


class GivenObjects:
    """Watches them, from one handle's `resume` on."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Any, object]] = {}  # by path, each with its fingerprint
        self._modules: dict[int, WatchedModule] = {}  # by id

    def watch_modules(self, objects: dict[str, Any]) -> None:
        for _, module in _modules(objects):
            self._watched(module)

    def _watched(self, module: Any) -> WatchedModule:
        if id(module) not in self._modules:
            self._modules[id(module)] = WatchedModule(module)
        return self._modules[id(module)]

    def watch(self, objects: dict[str, Any], resumed: InPlace | None) -> None:
        """After `resumed`, the run has only those of them that it had kept."""
        kept = dict.fromkeys(objects, False) if resumed is None else resumed.kept
        self._kept = {
            path: (one, _CHANGED if kept[path] else fingerprint(one))
            for path, one in objects.items()
            if path in kept
        }

    def changes(self, state: Any) -> InPlace:
        """It lets go of the objects that `state` lacks."""
        now = objects_of(state)
        self._kept = {
            path: (one, start if start is _CHANGED or start == fingerprint(one) else _CHANGED)
            for path, (one, start) in self._kept.items()
            if path in now and _is_same(one, now[path])
        }
        numbers = {path: self._changed_numbers(module) for path, module in _modules(now)}
        kept = {path: start is _CHANGED for path, (_, start) in self._kept.items()}
        return InPlace(kept, {path: found for path, found in numbers.items() if found})

    def _changed_numbers(self, module: Any) -> dict[str, float]:
        """There are none if other attributes in it have changed too, as all may be one cache."""
        changed = self._watched(module).changed_numbers()
        if changed and any(self._watched(one).has_other_changes() for one in module.modules()):
            return {}
        return changed

    def set_numbers(self, state: Any, stored: InPlace) -> None:
        for path, module in _modules(objects_of(state) if self._modules or stored.numbers else {}):
            self._watched(module).go_back_to(
                stored.numbers.get(path, {}), self._changed_numbers(module)
            )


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


def _modules(objects: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, model in objects.items():
        cls: type = type(model)
        for name, module in model.named_modules() if is_module(cls) else ():
            yield f"{path}.{name}", module
