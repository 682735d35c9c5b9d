"""`names` renames variables only, so two states in one frame can meet at a constant's path."""

import contextlib
import warnings

from simlog import struct
from simlog._model import Snapshot, Source, decode
from simlog.errors import CorruptSceneError, MissingDataError


def warn_of_replaced(source: Source, snapshot: Snapshot, number: int) -> None:
    """Warn if writing `snapshot` changes a constant and keeps a variable that came with it."""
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
                warnings.warn(
                    f"This write replaces the constant {leaf.name!r}, which was written with "
                    f"{kept[part]!r}, by another value: names renames variables only. To keep "
                    "both, write each state under a key, as in {'a': first, 'b': second}.",
                    stacklevel=3,
                )
