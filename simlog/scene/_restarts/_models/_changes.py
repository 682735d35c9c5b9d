"""What a run has changed in one model's attributes. What it has left alone stays the script's."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from simlog.arrays import class_name
from simlog.scene._restarts._models._parts import (
    ARRAYS,
    GONE,
    HOOKS,
    MODE,
    VALUES,
    Key,
    Met,
    is_module,
    is_plain_object,
    key_text,
    parts_of,
    walk,
)
from simlog.scene._restarts._models._values import Encoder, Unstorable, memory_of
from simlog.scene._restore import can_refill, fingerprint

_MOST_COPIED_BYTES = 1 << 16  # of an array, so that a return to a checkpoint can undo its change


class Change(NamedTuple):
    module: str  # the path of the one that it lies in
    holder: str  # the path of the object that has changed
    key: Key
    value: Any

    @property
    def name(self) -> str:
        return self.holder + key_text(self.key)


class Unstored(NamedTuple):
    """A change that no checkpoint holds, such as a new hook."""

    module: str
    holder: str
    name: str
    is_data: bool
    mark: str  # what tells that a script has made the change too, if anything does
    before: str = "tool"  # what was in its place: "tool", "empty" or "absent"
    contents: str = ""  # a digest of its data, if the run's start is not known


def mark_of(key: Key, value: Any) -> str:
    size = value if key == HOOKS else len(value) if type(value) in (tuple, list, dict) else ""
    return f"{class_name(type(value))} {size}"


class WatchedModel:
    """A model as it was when this was made.

    Attributes:
        is_start: Whether the run began with that. If not, all its attributes count as changed.
        known: By path, the objects that a restarted script will have too.
        shared: The ids of the objects that it holds, and the state too.
        is_checkpointed: Whether it has run in this process, and so has what was not stored.
        restored: The places that `resume` has set. They count as changed, whatever they hold.
        inherited: Likewise, the unstored changes that the model had at `resume`.
    """

    def __init__(self, model: Any, state: Mapping[str, Any], is_start: bool) -> None:
        """`state` has the state's objects by path."""
        self.is_start, self.is_checkpointed = is_start, False
        self.device = str(next((one.device for one in model.parameters()), ""))
        self.modules = {f".{name}".rstrip("."): one for name, one in model.named_modules()}
        self.weights = {f".{name}": one for name, one in model.named_parameters()}
        self.weights |= dict(_lasting_buffers(self.modules))
        self.known = {**self.modules, **self.weights}
        for path, one in state.items():
            if hasattr(one, "load_state_dict") and one is not model:
                self.known[f"/{path}"] = one
        self._loaded = set(map(id, self.known.values()))  # Those have state dicts.
        self.restored: set[tuple[str, Key]] = set()
        self.inherited: list[Unstored] = []
        self._parts = {path: (path, {HOOKS: 0}) for path in self.modules}  # each with its module
        self._digests: dict[str, tuple[str, object]] = {}
        self._copies: dict[str, Any] = {}
        if is_start:
            self._note_start()
        held = (
            self.known.values() if is_start else (one for _, _, one, _ in self._walk(self.modules))
        )
        self.shared = set(map(id, held)) & set(map(id, state.values())) - {id(model)}

    def _walk(self, roots: Mapping[str, Any]) -> Iterator[Met]:
        return walk(roots, self._loaded)

    def contents(self, value: Any) -> str:
        """A digest of the arrays and numbers that it leads to."""
        found: list[object] = []
        for _, _, one, parts in self._walk({"": value}):
            found += [digest(one)] if _can_change(one) else []
            found += (part for part in (parts or {}).values() if isinstance(part, int | float))
        return hashlib.sha256(repr(found).encode()).hexdigest()[:16]

    def _note_start(self) -> None:
        trained = set(map(memory_of, self.weights.values()))
        for module, path, one, parts in self._walk(self.modules):
            found = {path: one}
            if is_module(one) and path not in self.modules:  # as in a plain list
                weights = (*one.named_parameters(), *one.named_buffers())
                found |= {f"{path}.{name}": weight for name, weight in weights}
            for name, inner in found.items():
                self.known[name] = inner
                if _can_change(inner) and memory_of(inner) not in trained:
                    self._digests[name] = module, digest(inner)
                    if inner.nbytes <= _MOST_COPIED_BYTES:
                        self._copies[name] = _copy(inner)
            if parts is not None:
                self._parts[path] = module, parts

    def first(self, change: Change) -> Any:
        if change.key == VALUES:
            return self._copies.get(change.holder, GONE)
        return self._parts.get(change.holder, ("", {}))[1].get(change.key, GONE)

    def changes(self, has_mode: Callable[[Any], bool]) -> Iterator[Change]:
        """`has_mode` tells whether a module's mode counts."""
        for path, (module, first) in self._parts.items():
            now = parts_of(self.known[path]) or {}
            for key in {**now, **first}:
                value = now.get(key, GONE)
                is_left = is_same(value, first.get(key, GONE)) and (path, key) not in self.restored
                is_left = is_left and not _is_iterator(value)
                if not is_left and (key != MODE or has_mode(self.known[path])):
                    yield Change(module, path, key, value)
        for path, (module, start) in self._digests.items():
            if (path, VALUES) in self.restored or digest(self.known[path]) != start:
                yield Change(module, path, VALUES, self.known[path])

    def record(self, changes: list[Change], arrays: list[Any]) -> dict[str, Any]:
        """JSON data, which refers to what it adds to `arrays`."""
        # A buffer that the run has replaced is no longer what a restart loads under its name.
        gone = {k for k, one in _lasting_buffers(self.modules) if one is not self.weights.get(k)}
        known = {path: one for path, one in self.known.items() if path not in gone}
        encoder, stored, unstored = Encoder(known, arrays), [], list(self.inherited)
        for change in changes:
            module, holder, key, value = change
            first = self.first(change)
            try:
                if _is_iterator(value):
                    raise Unstorable(is_data=True)
                if key == HOOKS or (first is GONE and self.is_start and _is_owner(value)):
                    raise Unstorable(is_data=False)
                # By itself, an array would stand for the script's own.
                encoded = encoder.encoded(key[1], _copy(value) if key == VALUES else value)
                stored.append([module, holder, key[0], *encoded])
            except Unstorable as error:
                is_alike = _is_iterator(value) or mark_of(key, value) == mark_of(key, first)
                mark = "" if is_alike else mark_of(key, value)
                is_empty = first is None or key == HOOKS or isinstance(first, tuple)
                before = "absent" if first is GONE else "empty" if is_empty else "tool"
                contents = self.contents(value) if error.is_data and not self.is_start else ""
                found = change.name, error.is_data, mark, before, contents
                unstored.append(Unstored(module, holder, *found))
        return {
            "changes": stored,
            "unstored": list(dict.fromkeys(unstored)),
            "objects": encoder.finish(),
            "has start": self.is_start,
            "device": self.device,
        }


def _lasting_buffers(modules: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, module in modules.items():
        for name, one in module.named_buffers(recurse=False):
            if name not in vars(module).get("_non_persistent_buffers_set", ()):
                yield f"{path}.{name}", one


def _is_iterator(value: Any) -> bool:
    """Nothing shows how far it has come. A file is a tool."""
    return hasattr(type(value), "__next__") and not hasattr(type(value), "__exit__")


def _is_owner(value: Any) -> bool:
    """Whether it is a trainer or the like, which holds a module and is no part of one."""
    held = (one for _, _, one, _ in walk({"": value}, ()))
    return is_plain_object(value) and any(map(is_module, held))


def _copy(array: Any) -> Any:
    return array.copy() if isinstance(array, np.ndarray) else array.detach().clone()


def _plain(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.detach()


def _can_change(value: Any) -> bool:
    is_array = type(value) in ARRAYS
    return is_array and bool(memory_of(value)) and can_refill(_plain(value), _plain(value))


def digest(array: Any) -> object:
    """None if NumPy lacks its dtype or its layout."""
    found = fingerprint(_plain(array))
    return found if isinstance(found, tuple) else None


def is_same(first: Any, second: Any) -> bool:
    """Whether they are one object, or equal numbers or texts."""
    if type(first) is type(second) and type(first) in (torch.device, torch.Size):
        return bool(first == second)
    return first is second or fingerprint([first]) == fingerprint([second])
