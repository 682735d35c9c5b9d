"""Warnings for a write that changes what should stay the same: a constant, or a leaf's unit."""

import contextlib
import json
from collections.abc import Callable

from simlog import struct
from simlog._model import Layout, Snapshot, Source, decode, structure_cache
from simlog.errors import CorruptSceneError, MissingDataError, warn


def warn_of_replaced(source: Source, snapshot: Snapshot, number: int) -> None:
    """Warn if writing `snapshot` changes a constant and keeps a variable that came with it.

    `names` renames variables only, so two states in one frame can meet at a constant's path.
    """
    # A frame that is absent or damaged has no constant to lose.
    with contextlib.suppress(MissingDataError, CorruptSceneError):
        view = source.view(number)
        kept = {
            part: node.name
            for part, node in view.top
            if node.key not in snapshot.layout.keys and not node.shared
        }
        for leaf, array in zip(snapshot.layout.leaves, snapshot.arrays, strict=True):
            part, _ = view.leaves.get(leaf.name, (None, None))
            if not leaf.shared or part not in kept:
                continue
            old = source.leaves(number, [leaf.name])[leaf.name].value
            if struct.compare([old, decode(leaf.kind, array)]):
                warn(
                    f"This write replaces the constant {leaf.name!r}, which was written with "
                    f"{kept[part]!r}, by another value: names renames variables only. To keep "
                    "both, write each state under a key, as in {'a': first, 'b': second}.",
                )


@structure_cache(lambda layout: len(layout.leaves))
def _units_in(layout: Layout) -> dict[str, str]:
    abouts = ((leaf.name, leaf.about) for leaf in layout.leaves if '"units"' in leaf.about)
    return {name: units for name, about in abouts if (units := json.loads(about).get("units"))}


class Units:
    """Each frame keeps its own unit, but whatever reads many frames takes their bare numbers."""

    def __init__(self) -> None:
        self._known: dict[str, str] | None = None

    def check(self, layout: Layout, source: Callable[[], Source]) -> None:
        """`source` may wait for queued writes, so it is asked once, and only if there are units."""
        if not (units := _units_in(layout)):
            return
        if self._known is None:
            layouts = [one for view, _ in source().views() for one in view.frame_layouts]
            self._known = {k: v for one in reversed(layouts) for k, v in _units_in(one).items()}
        for name, unit in units.items():
            if (first := self._known.setdefault(name, unit)) != unit:
                warn(
                    f"The leaf {name!r} is in {unit!r} now, and was in {first!r} at first. A "
                    "template reads each frame in its own unit, but read_frames, tables, pictures "
                    "and exports take all for the first. Convert it before writing."
                )
