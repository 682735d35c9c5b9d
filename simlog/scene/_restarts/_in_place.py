"""What a run has changed in the very objects that its script gave to `resume`.

The script may hold those too, as a solver holds its array. So a restart must fill them, and not
put others in their places.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from simlog import struct
from simlog._model import capture, digest
from simlog._store import Store
from simlog.arrays import Shard, container_kind, is_module, module_attributes
from simlog.scene._restore import is_refillable, resumed
from simlog.scene._writers import IN_PLACE_FRAME, Writers
from simlog.struct import STATEFUL, Trace

Objects = Mapping[str, Any]  # by path


def objects_of(state: Any) -> dict[str, Any]:
    """Its containers, arrays and other objects that can change, outside constants and models."""
    found, seen, pending = {}, set(), [Trace(state)]
    for trace in pending:
        if isinstance(value := trace.value, float | int | str | None) or id(value) in seen:
            continue
        seen.add(id(value))
        kind = container_kind(value, checkpoint=True)
        if kind or is_refillable(value):
            found[trace.path()] = value
        if kind and kind is not STATEFUL:
            parts = {**(struct.attributes(value) if kind.has_fields else {}), **kind.split(value)}
            pending += [Trace(parts[key], key, trace) for key in parts if key not in kind.constants]
    return found


def _is_same(first: Any, second: Any) -> bool:
    """A solver may hand out a new view of its array each time."""
    if type(first) is Shard is type(second):
        return _is_same(first.local, second.local)
    if type(first) is np.ndarray is type(second):
        return first.__array_interface__ == second.__array_interface__
    return first is second


class InPlace(NamedTuple):
    """What a checkpoint says of these objects."""

    paths: list[str]  # of those that the run still had
    # By a model's path and a module's name in it: the attributes that the run had changed.
    attributes: dict[tuple[str, str], Any]

    @classmethod
    def of(cls, given: Objects, now: Objects) -> "InPlace":
        paths = [path for path in given if path in now and _is_same(given[path], now[path])]
        attributes = {}
        for key, module in _modules(now):
            if changed := module_attributes().changed(module):
                attributes[key] = changed
        return cls(paths, attributes)

    def on_all(self, writers: Writers) -> "InPlace":
        """What holds for every rank."""

        def facts() -> set[Any]:
            return {*self.paths, *((key, _digest(one)) for key, one in self.attributes.items())}

        common = writers.agree("checkpoint", facts, lambda each: set.intersection(*each))
        attributes = {
            key: one for key, one in self.attributes.items() if (key, _digest(one)) in common
        }
        return InPlace([path for path in self.paths if path in common], attributes)

    def state(self) -> dict[str, Any]:
        return {"paths": json.dumps(self.paths), "attributes": list(self.attributes.items())}

    @classmethod
    def read(cls, checkpoint: Store) -> "InPlace":
        if IN_PLACE_FRAME not in checkpoint.frames():
            return cls([], {})
        view = checkpoint.view(IN_PLACE_FRAME)
        values = checkpoint.leaves(IN_PLACE_FRAME, list(view.leaves))
        state = resumed(checkpoint.path, view.own_root, values, None, accepts_losses=True)
        return cls(json.loads(state["paths"]), dict(state["attributes"]))

    def set_attributes(self, state: Any) -> None:
        for key, module in _modules(objects_of(state) if self.attributes else {}):
            module_attributes().restore(module, self.attributes.get(key, []))


def _modules(objects: Objects) -> Iterator[tuple[tuple[str, str], Any]]:
    for path, model in objects.items():
        cls: type = type(model)
        for name, module in model.named_modules() if is_module(cls) else ():
            yield (path, name), module


def _digest(attributes: Any) -> tuple[Any, ...]:
    snapshot = capture(attributes)
    return snapshot.layout.id, *map(digest, snapshot.arrays)


def watch_models(objects: Objects) -> None:
    """From now on, a change to one of their plain attributes is the run's."""
    for _, module in _modules(objects):
        module_attributes().watch(module)
