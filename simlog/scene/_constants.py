"""A warning for a write that changes a leaf's unit."""

import json
from collections.abc import Callable

from simlog._model import Layout, Source, structure_cache
from simlog.errors import warn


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
