"""Making a run's changes in a restarted script's model.

Code and tools, such as hooks and loggers, are never stored. If the run has changed those, its other
changes in that module may only stand for them, as a flag does for a hook that is added once.
Nothing tells which, so they count as a loss, by name.

So do numbers and texts that differ from the script's if the run's start is not known: they may be
edits.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from simlog.errors import listed
from simlog.scene._restarts._models._changes import (
    Change,
    Unstored,
    WatchedModel,
    digest,
    is_same,
    mark_of,
)
from simlog.scene._restarts._models._parts import (
    GONE,
    GRADIENT,
    ITEM,
    MODE,
    STREAM,
    VALUES,
    Key,
    is_module,
    key_text,
    part_of,
    parts_of,
    put,
)
from simlog.scene._restarts._models._values import Decoder
from simlog.scene._restore import can_refill

_Put = tuple[Any, Key, Any]

# What may stand for an unstored change, by what was in its place. An attribute that was absent has
# mostly been set from outside, and one that had a tool would go on with the old one in silence.
_GUARDS: Mapping[str, type] = {"absent": bool, "empty": int, "tool": object}

_NO_CHANGES: Mapping[str, Any] = {
    "changes": [],
    "unstored": [],
    "objects": [],
    "has start": True,
    "device": "",
}


class Restoring:
    """Changes nothing before `apply`."""

    def __init__(
        self, model: WatchedModel, record: Mapping[str, Any], arrays: Any, edits: str | None
    ) -> None:
        self._edits, self._seen = edits, record.get("seen to change", ())
        self._model, record = model, record or _NO_CHANGES
        # In the process that wrote the checkpoint, the model has changes of its own.
        later = list(model.changes(lambda _: False)) if record["has start"] else []
        own = model.record(later, [])["unstored"]
        unstored = [Unstored(*one) for one in record["unstored"]]
        made = [one for one in own if model.is_checkpointed or not one.is_data]
        self._present = [one for one in unstored if one in made or self._has(one)]
        self._missing = [one for one in unstored if one not in self._present]
        self._puts: list[_Put] = []
        self._doubtful: list[Change] = []
        self._unlike: list[str] = []  # the names of what the run or the script has changed
        if edits not in ("take", "ignore"):
            self._unlike += (one.name for one in self._present if self._has_other_contents(one))
        self._restored: set[tuple[str, Key]] = set()
        stored = list(self._decoded(record, arrays))
        for change in stored:
            self._redo(change, record["has start"])
        places = {(one.holder, one.key) for one in stored}
        for change in later:
            if (change.holder, change.key) not in places and not _lying_in(own, change.module):
                self._undo(change)

    def _own(self, change: Unstored) -> list[tuple[Key, Any]]:
        """What the script has in its place, if anything."""
        parts = parts_of(self._model.known.get(change.holder)) or {}
        return [(k, one) for k, one in parts.items() if change.holder + key_text(k) == change.name]

    def _has(self, change: Unstored) -> bool:
        is_stale = change.is_data and self._was_seen_to_change(change.name)
        return not is_stale and any(mark_of(*one) == change.mark for one in self._own(change))

    def _has_other_contents(self, change: Unstored) -> bool:
        own = (self._model.contents(one) for _, one in self._own(change))
        return bool(change.contents) and change.contents not in own

    def _decoded(self, record: Mapping[str, Any], arrays: Any) -> Iterator[Change]:
        model = self._model
        device = model.device if record["device"] != model.device else ""
        decoder = Decoder(model.known, record["objects"], arrays, device)
        for module, holder, sort, name, value in record["changes"]:
            try:
                key, value = (sort, decoder.decoded(name)), decoder.decoded(value)
                if not _fits(model.known[holder], key, value):
                    raise LookupError(holder)
            except LookupError:  # The script has been edited.
                name = holder + key_text((sort, name))
                self._missing.append(Unstored(module, holder, name, True, ""))
            else:
                yield Change(module, holder, key, value)

    def _redo(self, change: Change, has_start: bool) -> None:
        _, path, key, value = change
        holder = self._model.known[path]
        if key == MODE and self._edits == "read":
            return
        if key not in (GRADIENT, MODE) and self._guarded(change):
            # A library marks a model that it has set up, and will set up the script's too.
            if isinstance(value, bool) and part_of(holder, key) is GONE:
                return
            if any(_differences(holder, key, value, set(), ())):
                self._doubtful.append(change)
                return
        elif has_start or key in (GRADIENT, MODE):
            self._puts.append((holder, key, value))
        else:
            self._merge(change)
        if has_start:
            self._restored.add((path, key))

    def _merge(self, change: Change) -> None:
        """Without the run's start. The script's objects stay, since others may hold them."""
        holder = self._model.known[change.holder]
        puts = list(_differences(holder, change.key, change.value, set(), self._model.shared))
        has_data = not all(_may_be_a_setting(*one) for one in puts)
        if has_data or self._edits == "ignore" or self._was_seen_to_change(change.name):
            self._puts += puts
        elif puts and self._edits != "take":
            self._unlike.append(change.name)

    def _was_seen_to_change(self, name: str) -> bool:
        return any(f"{one}.".startswith((f"{name}.", f"{name}[")) for one in self._seen)

    def _guarded(self, change: Change) -> list[Unstored]:
        near = _lying_in(self._missing, change.module)
        return [one for one in near if isinstance(change.value, _GUARDS[one.before])]

    def _undo(self, change: Change) -> None:
        first = self._model.first(change)
        if change.key == VALUES and first is GONE:  # Nobody has what it held at the checkpoint.
            self._missing.append(Unstored(change.module, change.holder, change.name, True, ""))
        else:
            self._puts.append((self._model.known[change.holder], change.key, first))

    def losses(self, path: str) -> Iterator[str]:
        def named(names: Iterable[str]) -> str:
            return listed(list(dict.fromkeys(f"{path}{one}".lstrip(". ") for one in names)))

        if data := [one.name for one in self._missing if one.is_data]:
            yield (
                f"The run changed {named(data)}, and the checkpoint cannot bring that back. Set "
                "it before resume, keep its data in a buffer, or make it a "
                "functools.cached_property if it is a cache."
            )
        elif self._doubtful:
            tools = [tool.name for one in self._doubtful for tool in self._guarded(one)]
            yield (
                f"The run changed {named(one.name for one in self._doubtful)}, which may go "
                f"together with {named(tools)}, and no checkpoint holds those. Set them up before "
                "resume, or give the module a get_extra_state, which says what its state is."
            )
        if self._unlike:
            yield (
                f"The checkpoint has other values in {named(self._unlike)}, and nothing tells "
                "whether the run or the script has changed them, since the run did not begin with "
                "resume. Resume with edits='take' for the script's."
            )

    def apply(self) -> None:
        for holder, key, value in self._puts:
            put(holder, key, value)
        self._model.restored, self._model.inherited = self._restored, self._present


def _lying_in(changes: Iterable[Unstored], module: str) -> list[Unstored]:
    return [one for one in changes if f"{one.module}.".startswith(f"{module}.")]


def _fits(holder: Any, key: Key, value: Any) -> bool:
    if key in (GRADIENT, VALUES):
        is_alike = isinstance(holder, np.ndarray if type(value) is np.ndarray else torch.Tensor)
        may_grow = key == VALUES and isinstance(holder, torch.Tensor)
        return is_alike and (may_grow or holder.shape == value.shape)
    if key[0] == ITEM:
        return isinstance(holder, dict)
    parts = parts_of(holder)
    return parts is not None and (key[1] is not None or key in parts)


def _may_be_a_setting(holder: Any, key: Key, new: Any) -> bool:
    """Whether it is a number or a text, in place of one or inside another object."""
    own = part_of(holder, key) if key[1] is not None else None
    is_inner = key != STREAM and not is_module(holder) and _is_plain(new)
    return new is GONE or is_inner or isinstance(own, int | float | str)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _differences(
    holder: Any, key: Key, new: Any, met: set[int], shared: Container[int]
) -> Iterator[_Put]:
    """The fewest changes that give a part of `holder` the contents of `new`.

    `shared` has the ids of the arrays that the state holds too.
    """
    own = part_of(holder, key)
    if type(own) is tuple is type(new) and len(own) == len(new):
        for n, one in enumerate(own):
            if any(True for _ in _differences({n: one}, (ITEM, n), new[n], set(met), shared)):
                yield holder, key, new
                break
        return
    if is_same(own, new) or (key != VALUES and id(own) in met):
        return
    is_array = all(isinstance(one, np.ndarray | torch.Tensor) for one in (own, new))
    if is_array and digest(own) is not None and digest(own) == digest(new):
        return
    if isinstance(own, torch.Tensor) and own.requires_grad and own.is_leaf and is_array:
        yield own, VALUES, new.detach()  # An optimizer may hold it.
    elif id(own) in shared and can_refill(own, new):
        yield own, VALUES, new
    elif type(own) is type(new) and (wanted := parts_of(new)) is not None:
        met.add(id(own))
        for inner in {**wanted, **(parts_of(own) or {})}:
            yield from _differences(own, inner, wanted.get(inner, GONE), met, shared)
    else:
        yield holder, key, new
