"""Checking a write against what the scene holds, before any of it is stored."""

import contextlib
import difflib
import json
from collections.abc import Mapping

from simlog._format.journal import Frame, Row, Store
from simlog._model import (
    NUMERIC,
    STATIC,
    Layout,
    Node,
    Region,
    Relative,
    Shape,
    Snapshot,
    Stored,
    Tolerance,
    Wanted,
    digest,
    limit_for,
    static_and_not,
    view_of,
)
from simlog.errors import CorruptSceneError, InputError, Malformed, suggest, warn

_MISSPELT = 0.8  # how alike two keys must be, as difflib counts it

# By name, for the leaves that lie on several ranks: each box's start, shape and `digest`.
Shards = Mapping[str, list[tuple[Shape, Shape, bytes]]]


class Admission:
    """For the scene's writer, which holds the store's lock around each call."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.forget()

    def forget(self) -> None:
        """Call it when leaves may show that it has not admitted."""
        # As `Layout.names`, of all frames. It may have names that have been withdrawn since.
        self._in_frames: dict[str, bool] | None = None
        self._noted: Layout | None = None

    def fit(self, snapshot: Snapshot, frame: int) -> Snapshot:
        """The write as it must be stored for the frame to keep its other leaves."""
        catalog, layout = self._store.catalog, snapshot.layout
        try:
            if frame == STATIC:
                self._require_in_no_frame(layout)
            else:
                catalog.writes(STATIC).overlay.require_apart(layout)
            if frame <= catalog.rows.last_frame():
                fitted = catalog.writes(frame).overlay.fitted(layout, snapshot.wholes)
                snapshot = snapshot if fitted is layout else snapshot._replace(layout=fitted)
        except Malformed as error:
            raise InputError(f"Cannot write this to {self._store.path}: {error}.") from None
        if frame != STATIC and self._in_frames is not None and layout is not self._noted:
            self._noted = layout
            _add_names(self._in_frames, layout.names)
        return snapshot

    def _require_in_no_frame(self, layout: Layout) -> None:
        if self._in_frames is None or _clashes(self._in_frames, layout):
            self._in_frames, self._noted = {}, None
            for view, _ in self._store.catalog.views():
                nodes = [node for top in view.top for node in top.walk()]
                _add_names(self._in_frames, {node.name: True for node in nodes})
                _add_names(self._in_frames, {n.name: False for n in nodes if not n.is_plain_dict})
            for name in _clashes(self._in_frames, layout):
                raise static_and_not(name)

    def has_static(self, snapshot: Snapshot, shards: Shards) -> bool:
        """Whether all of it is there already. Raises if it would change what frames show."""
        store, layout = self._store, snapshot.layout
        overlay, rows = store.catalog.writes(STATIC)
        if store.catalog.rows.last_frame() == STATIC:
            return False
        own, same = {leaf.name: leaf for leaf in layout.leaves}, 0
        for name, (write, _) in overlay.replaced_by(self.fit(snapshot, STATIC).layout).items():
            frame = alone(store, rows[write])
            with contextlib.suppress(CorruptSceneError):  # To write it again is the only remedy.
                if name not in own or not _holds(store, frame, snapshot, own[name], shards):
                    raise InputError(
                        f"The static leaf {name!r} of {store.path} cannot change, since the frames "
                        "that are there show it too. If it changes during the run, write it in the "
                        "frames under another name. To start anew, call rewind(-1) first."
                    )
                same += 1
        return same == len(own) and all(map(overlay.has, layout.names))


def _add_names(known: dict[str, bool], names: Mapping[str, bool]) -> None:
    for name, is_dict in names.items():
        known[name] = is_dict and known.get(name, True)


def _clashes(known: dict[str, bool], layout: Layout) -> list[str]:
    """Only plain dicts may be both static and per frame."""
    return [n for n, is_dict in layout.names.items() if n in known and not (is_dict and known[n])]


def alone(store: Store, row: Row) -> Frame:
    """One write as a frame, which costs the same however many others the frame has."""
    return Frame(row.frame, view_of(store.catalog.layouts([row]), ()), [row])


def _holds(store: Store, frame: Frame, snapshot: Snapshot, leaf: Node, shards: Shards) -> bool:
    """Whether a stored write has the same leaf as the snapshot."""
    ((form,),), array = store.forms([frame], (leaf.name,), False), snapshot.arrays[leaf.index]
    is_same_kind = form.kind is leaf.kind or {form.kind, leaf.kind} <= NUMERIC
    if not is_same_kind or form.dtype != array.dtype:
        return False
    if form.shape != array.shape and (store.format, form.shape) != ("phiflow1", (1, *array.shape)):
        return False
    # Another release may say more or less of the same object, but no other unit.
    said, says = json.loads(form.about or "{}"), json.loads(leaf.about or "{}")
    if any(said[key] != says[key] for key in said.keys() & says.keys()):
        return False
    if leaf.name not in shards:
        return digest(_read(store, frame, leaf.name, None).array) == digest(array)
    for start, shape, expected in shards[leaf.name]:
        picks = tuple(range(at, at + size) for at, size in zip(start, shape, strict=True))
        if digest(_read(store, frame, leaf.name, Region(form.shape, picks)).array) != expected:
            return False
    return True


def _read(store: Store, frame: Frame, name: str, region: Region | None) -> Stored:
    return store.read_resolved([frame], [Wanted(name, None, region)])[name, 0]


def require_own_constants(store: Store, snapshot: Snapshot, number: int) -> None:
    """Raise if the write would change a constant of a variable that stays in the frame."""
    with store.lock, contextlib.suppress(Malformed, CorruptSceneError):  # Those come up elsewhere.
        overlay, rows = store.catalog.writes(number)
        replaced = overlay.replaced_by(overlay.fitted(snapshot.layout, snapshot.wholes))
        for leaf in snapshot.layout.leaves:
            write, old = replaced.get(leaf.name, (0, None))
            if old is None or not (leaf.shared and old.shared):
                continue
            if _holds(store, alone(store, rows[write]), snapshot, leaf, {}):
                continue
            for write, layout in overlay.layouts.items():
                for variable in _variables_beside(layout.root, leaf.name):
                    stays = overlay.leaves.get(variable.name) == (write, variable)
                    if stays and variable.name not in replaced:
                        raise InputError(
                            f"This write would change the constant {leaf.name!r}, which belongs to "
                            f"{variable.name!r} in frame {number} of {store.path}. To keep both, "
                            "write each state under a key, as in {'a': first, 'b': second}."
                        )


def _variables_beside(container: Node, constant: str) -> list[Node]:
    """The leaves of the state that has this constant."""
    for child in container.children:
        if any(node.name == constant for node in child.walk()):
            if not child.shared:
                return _variables_beside(child, constant)
            return [node for node in container.walk() if node.index >= 0 and not node.shared]
    return []


def check_tolerance_names(tolerance: Tolerance, layout: Layout) -> None:
    """A name that the state lacks may be that of a later leaf, or be misspelt."""
    if not isinstance(tolerance, Mapping):
        return
    others = [name for name in layout.names if name not in tolerance]
    for name, limit in tolerance.items():
        if name in layout.names or not (hint := suggest(name, others)).endswith("?"):
            continue
        message = f"tolerance names {name!r}, which this state lacks.{hint}"
        parent, _, key = name.rpartition(".")
        siblings = {
            one.rpartition(".")[2]: one for one in others if one.rpartition(".")[0] == parent
        }
        for near in difflib.get_close_matches(key, siblings, cutoff=_MISSPELT):
            if _may_be_looser(inherited := limit_for(tolerance, siblings[near]), limit):
                raise InputError(
                    f"{message} {siblings[near]!r} would be stored with the tolerance {inherited}. "
                    "If that is right, name it in tolerance too."
                )
        warn(message)


def _may_be_looser(first: float | Relative, second: float | Relative) -> bool:
    one, other = (x.fraction if isinstance(x, Relative) else x for x in (first, second))
    return one > other if isinstance(first, Relative) == isinstance(second, Relative) else one > 0
