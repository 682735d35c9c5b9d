"""What handles other than the job's have written to the frames that a return would withdraw."""

from simlog._model import Layout
from simlog._store import Store
from simlog.errors import InputError, listed


def _names(layout: Layout) -> tuple[str, ...]:
    return tuple(leaf.name for leaf in layout.leaves)


class LaterAdditions:
    """Those in the frames after `last`.

    Attributes:
        are_the_runs: Whether they are frames of a job that opens its scene for each step.
    """

    def __init__(self, store: Store, last: int, has_resumed: bool) -> None:
        with store.lock:
            catalog = store.catalog
            tables = (one[one["frame"] > last] for one in catalog.rows.tables())
            has_any = any(len(catalog.of_the_job(one)) < len(one) for one in tables)
        views = store.views() if has_any else []
        began = [view.frame_layouts[0] for view, frames in views if frames[0] <= last]
        self._usual = set(map(_names, began))
        reopened = {_names(one) for one in began if one.is_appended or not has_resumed}
        self._path, self._last = store.path, last
        self._layouts = [
            layout
            for view, frames in views
            for layout in view.frame_layouts
            if layout.is_addition and frames[-1] > last
        ]
        self.are_the_runs = any(
            one.is_appended and _names(one) in reopened for one in self._layouts
        )

    def require_none(self, has_finished: bool) -> None:
        """Frames like the run's own go, as does what was added to a killed job's."""
        new = [one for one in self._layouts if one.is_appended and _names(one) not in self._usual]
        amended = [one for one in self._layouts if has_finished and not one.is_appended]
        if (lost := new + amended) and not self.are_the_runs:
            names = dict.fromkeys(name for one in lost for name in _names(one))
            raise InputError(
                f"The job cannot go on without withdrawing the frames after {self._last} of "
                f"{self._path}, and others have written {listed(list(names))} there. Copy what you "
                f"need, and then call rewind({self._last})."
            )
