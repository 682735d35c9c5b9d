"""Edits: how a script's starting state differs from the one that its run began with."""

import dataclasses
import enum
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simlog._model import Form, Kind, Node, Snapshot, Stored, decode
from simlog.arrays import FROZEN
from simlog.errors import IncompatibleStructs
from simlog.scene._restarts._outline import Outline, Shape
from simlog.scene._restore import description, is_hidden, is_in_program, stored_type
from simlog.struct import key_text

Path = tuple[str, ...]

_MOST_NAMED = 50


class Change(enum.Enum):
    ADDED = enum.auto()
    REMOVED = enum.auto()
    CONSTANT = enum.auto()
    DTYPE = enum.auto()
    DOMAIN = enum.auto()
    TYPE = enum.auto()
    SHAPE = enum.auto()  # It cannot be taken.
    SCHEDULED = enum.auto()  # Nor can a setting that the run has changed too.
    FUNCTION = enum.auto()  # It is always taken, and never mentioned: code is the script's.


class Edit(NamedTuple):
    path: Path
    change: Change
    phrase: str = ""
    types: tuple[str, str] | None = None  # the one that the script has replaced, and the new one

    def __str__(self) -> str:
        return f"{'.'.join(self.path)!r} {self.phrase}" if self.path else f"the state {self.phrase}"


def edits_between(start: Outline, script: Outline, stored: Outline | None) -> Iterator[Edit]:
    """Where `script` differs from `start`, and does not just agree with what the run has `stored`.

    So a state that the run itself has grown, such as a live optimizer, may serve as well.
    """
    yield from _edits(start, script, stored, ())
    yield from _type_edits(start, script, stored or start)


def _type_edits(start: Outline, script: Outline, stored: Outline) -> Iterator[Edit]:
    """Another class or function is an edit if the program has both, and else a new name."""
    is_known = start.type is not None
    began, given, now = (
        dict(nodes_in(one)) for one in (start if is_known else stored, script, stored)
    )
    old_types, new_types = ({one.type for one in nodes.values()} for nodes in (began, given))
    for path in [path for path in given if path in began]:
        old, new = began[path].type or "", given[path].type or ""
        last = (now.get(path, began[path]).type) or ""
        is_leaf = given[path].children is None
        is_shuffled = old and new and old in new_types and new in old_types
        if new in (old, last) or is_shuffled or (is_leaf and not (old and new)):
            continue
        if is_leaf or not is_in_program(old):
            # A function may have been edited before.
            is_same = last.partition("#")[0] == new.partition("#")[0]
            yield Edit(path, Change.FUNCTION, types=(last if is_same else old, new))
        elif is_known:
            was, has = (one.removeprefix("builtins.function ") or "plain" for one in (old, new))
            yield Edit(path, Change.TYPE, f"was {was}, and is {has} now", (old, new))


def nodes_in(outline: Outline, path: Path = ()) -> Iterator[tuple[Path, Outline]]:
    yield path, outline
    for key, child in (outline.children or {}).items():
        yield from nodes_in(child, (*path, key))


def _edits(start: Outline, script: Outline, stored: Outline | None, path: Path) -> Iterator[Edit]:
    if script == start:
        return
    if script.domain not in (start.domain, stored and stored.domain):
        yield Edit(path, Change.DOMAIN, "has other bounds or boundaries")
    if script.is_partial and not start.is_partial:
        yield Edit(path, Change.FUNCTION)
    if script.children is None and start.children is None:
        yield from _leaf_edits(start, script, stored, path)
    elif script.children is not None and start.children is not None:
        yield from _key_edits(start, script.children, stored, path)
    elif stored is not None and (stored.children is None) == (script.children is None):
        yield from _edits(stored, script, stored, path)
    else:
        was, now = ("one value" if one.children is None else "a struct" for one in (start, script))
        change = Change.CONSTANT if script.is_constant else Change.SHAPE
        yield Edit(path, change, f"was {was}, and is {now} now")


def _key_edits(
    began: Outline, script: Mapping[str, Outline], parent: Outline | None, path: Path
) -> Iterator[Edit]:
    start, stored = began.children or {}, (parent and parent.children) or {}
    has_stored_keys = parent is not None and script.keys() == stored.keys()
    for key, one in script.items():
        if key in start:
            yield from _edits(start[key], one, stored.get(key), (*path, key))
        elif one.is_hidden:
            if began.type is not None and key != FROZEN:
                yield Edit((*path, key), Change.FUNCTION)
        elif has_stored_keys:
            found = _edits(stored[key], one, stored[key], (*path, key))
            yield from (edit for edit in found if edit.change is not Change.CONSTANT)
        else:
            yield Edit((*path, key), Change.ADDED, "is new")
    if not has_stored_keys:
        yield from (Edit((*path, k), Change.REMOVED, "is gone") for k in start if k not in script)


def _leaf_edits(
    start: Outline, script: Outline, stored: Outline | None, path: Path
) -> Iterator[Edit]:
    now = stored or start
    # An attribute beside the fields is a setting, such as a gain, as long as the run leaves it be.
    is_setting = script.is_constant or (start.digest and start.digest == now.digest)
    if is_setting and script.digest and script.box == start.box:
        if script.digest not in (start.digest, now.digest):
            yield Edit(path, Change.CONSTANT, changed_value(start, script))
    elif not (_fits(script.shape, start.shape) or _fits(script.shape, now.shape)):
        yield Edit(path, Change.SHAPE, f"had the shape {start.shape}, and has {script.shape} now")
    elif start.dtype and script.dtype not in ("", start.dtype, now.dtype):
        yield Edit(path, Change.DTYPE, f"was {start.dtype}, and is {script.dtype} now")


def changed_value(start: Outline, script: Outline) -> str:
    is_shown = start.text and script.text
    return f"was {start.text}, and is {script.text} now" if is_shown else "has changed"


def _fits(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(m == n or None in (m, n) for m, n in zip(a, b, strict=True))


def named(edits: Sequence[Edit]) -> str:
    shown = [str(edit) for edit in edits[:_MOST_NAMED]]
    if len(edits) > _MOST_NAMED:
        shown.append(f"and {len(edits) - _MOST_NAMED} more")
    return "; ".join(shown)


class Merger:
    """Makes a checkpoint's tree anew, with some edits of the script's state in it.

    Attributes:
        values: Those of the new tree's leaves, by name.
        from_script: The nodes that are the script's.
    """

    def __init__(
        self, place: str, values: Mapping[str, Stored], script: Snapshot, edits: Sequence[Edit]
    ) -> None:
        self.values = dict(values)
        self.from_script: set[Node] = set()
        self._place = place
        self._script = script
        self._edits = {(edit.path, edit.change): edit for edit in edits}
        self._paths = {edit.path[:n] for edit in edits for n in range(len(edit.path) + 1)}
        # A type that is gone is replaced everywhere, also in what the run has added.
        kept = {"", *map(stored_type, script.layout.root.walk())}
        self._types: dict[tuple[Path | None, str], str] = {}
        for edit in edits:
            if edit.types:
                old, new = edit.types
                is_gone = old not in kept and not is_in_program(old)
                self._types[None if is_gone else edit.path, old] = new

    def merged(self, stored: Node, script: Node) -> Node:
        return self._merged(self._retyped(stored, ()) if self._types else stored, script, ())

    def _retyped(self, stored: Node, path: Path) -> Node:
        children = [self._retyped(one, (*path, key_text(one.key))) for one in stored.children]
        node, old = dataclasses.replace(stored, children=children), stored_type(stored)
        if (new := self._types.get((path, old), self._types.get((None, old)))) is not None:
            name, _, variant = new.partition(" ")
            notes = {"class": name, "variant": variant}
            node.about = json.dumps(json.loads(stored.about or "{}") | notes)
        return node

    def _merged(self, stored: Node, script: Node, path: Path) -> Node:
        if path not in self._paths:
            return stored
        if edit := self._edits.get((path, Change.SHAPE)):
            raise self._refusal(edit, "stored values do not fit another shape")
        if edit := self._edits.get((path, Change.SCHEDULED)):
            raise self._refusal(edit, "the run has changed that setting too")
        if (path, Change.CONSTANT) in self._edits:
            return self._taken(script)
        node = dataclasses.replace(stored)
        if (path, Change.DOMAIN) in self._edits:
            node.about = json.dumps(json.loads(stored.about or "{}") | description(script.about))
        if stored.index >= 0:
            self._convert(node, script, self._edits.get((path, Change.DTYPE)))
        elif script.index < 0:
            node.partial = stored.partial or script.partial
            node.children = self._children(stored, script, path)
            if len(node.children) != len(stored.children) and description(script.about):
                node.about = script.about  # It may list the parts, such as a table's columns.
        return node

    def _children(self, stored: Node, script: Node, path: Path) -> list[Node]:
        own = {key_text(one.key): one for one in script.children}
        kept = {key_text(one.key): one for one in stored.children}
        added = [key for key in own if ((*path, key), Change.ADDED) in self._edits]
        for key in own.keys() - kept.keys():
            edit = self._edits.get(((*path, key), Change.FUNCTION))
            if edit and not edit.types and is_hidden(own[key]):
                added.append(key)
        removed = [
            edit for key in kept if (edit := self._edits.get(((*path, key), Change.REMOVED)))
        ]
        children = {
            key: self._merged(one, own[key], (*path, key)) if key in own else one
            for key, one in kept.items()
        }
        is_sequence = Kind.DICT not in (stored.kind, script.kind)
        if is_sequence and (added or removed) and len(kept) + len(added) - len(removed) != len(own):
            edit = removed[0] if removed else Edit((*path, added[0]), Change.ADDED, "is new")
            raise self._refusal(edit, "the run has changed the length of that list too")
        for edit in removed:
            del children[edit.path[-1]]
        children |= {key: self._taken(own[key]) for key in own if key in added and key not in kept}
        return sorted(children.values(), key=lambda one: one.key == FROZEN)

    def _taken(self, script: Node) -> Node:
        """Its values count only inside a library's object, which is made anew from its parts."""
        self.from_script.add(script)
        for node in script.walk():
            if node.index >= 0:
                array = self._script.arrays[node.index]
                form = Form(node.kind, node.dtype, array.shape, node.about)
                self.values[node.name] = Stored(form, array, decode(node.kind, array))
        return script

    def _convert(self, node: Node, script: Node, edit: Edit | None) -> None:
        """Give a stored leaf the new description of its node, and the script's dtype."""
        form, array, value = self.values[node.name]
        if edit is not None:
            if not isinstance(value, np.ndarray | np.generic):
                raise self._refusal(edit, "only a whole array can be converted")
            if not np.can_cast(array.dtype, script.dtype, "same_kind"):
                raise self._refusal(edit, f"its stored values are {array.dtype}")
            with np.errstate(over="ignore"):
                converted = array.astype(script.dtype)
            if not _is_close(array, converted):
                raise self._refusal(edit, "its stored values do not fit that dtype")
            array, value = converted, decode(form.kind, converted)
        self.values[node.name] = Stored(form._replace(about=node.about), array, value)

    def _refusal(self, edit: Edit, reason: str) -> IncompatibleStructs:
        return IncompatibleStructs(
            f"{self._place} cannot take this edit, since {reason}: {edit}. Undo it, go on as "
            "stored with edits='ignore', or open another path for a new run."
        )


def _is_close(array: np.ndarray, converted: np.ndarray) -> bool:
    """Whether the conversion has rounded at most, and nothing has overflowed."""
    if converted.dtype.kind in "iub" or array.dtype.names:
        return bool(np.array_equal(array, converted))
    return bool(np.array_equal(np.isfinite(array), np.isfinite(converted)))
