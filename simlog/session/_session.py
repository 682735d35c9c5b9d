"""The session whose fetches are callables."""

import functools
import os
from typing import TYPE_CHECKING, Any, Self

from simlog import struct, tracing
from simlog.errors import InputError, InputTypeError
from simlog.session._feeding import feed_pairs, keyword_arguments
from simlog.session._fetching import Fetches, call
from simlog.session._logging import Entry, Runs
from simlog.session._profiler import Profiler
from simlog.struct import ItemCondition

if TYPE_CHECKING:
    from simlog.scene import Scene


class Session:
    """Runs structs of callables, and keeps their summaries and traces in `scene`.

    With `scene=None` it logs nothing.
    """

    def __init__(self, scene: "Scene | None") -> None:
        if scene is not None and not hasattr(scene, "summaries"):
            raise InputTypeError(
                f"A session takes one Scene or None, not a {type(scene).__name__}. "
                "Get a scene from Scene.create(directory) or Scene.at(path)."
            )
        self.scene = scene
        self._runs = Runs(scene)
        self._closed = False

    def run(
        self,
        fetches: Any,
        feed_dict: Any = None,
        summary_key: str | int | None = None,
        time: int | None = None,
        merged_summary: Any = None,
        item_condition: ItemCondition = struct.ALL_ITEMS,
    ) -> Any:
        """Evaluate `fetches` and return the results in the same structure.

        Each callable gets `feed_dict` as keyword arguments; other leaves pass through.
        `merged_summary` is a struct of values, or a function of the results that returns one. It
        is logged in the run `summary_key` at step `time`, by default the step after the last.
        """
        self._check_open()
        entry = self._runs.entry(summary_key, time, merged_summary)
        with tracing.span("run", category="session"):
            return self._run(fetches, feed_dict, item_condition, merged_summary, entry)

    def profiler(self, *, directory: str | os.PathLike[str] | None = None) -> Profiler:
        """A context manager that traces this thread's runs, spans, writes and batch loads.

        It saves `trace_<n>.json` in `directory`, by default the scene's `profile`.
        """
        self._check_open()
        if directory is None and self.scene is not None:
            place = functools.partial(self.scene.subpath, "profile")
            return Profiler(place(), place)
        return Profiler(directory)

    def close(self) -> None:
        """Flush the summaries. The scene stays open."""
        if not self._closed:
            self._closed = True
            self._runs.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("This session is closed. Make a new one.")

    def _run(
        self, fetches: Any, feed_dict: Any, items: ItemCondition, summary: Any, entry: Entry | None
    ) -> Any:
        arguments = keyword_arguments(feed_pairs(feed_dict))
        wanted = Fetches(fetches, items)
        results = wanted.filled(
            [
                call(leaf, arguments) if callable(leaf.value) else leaf.value
                for leaf in wanted.leaves
            ]
        )
        if entry is not None:
            entry.write(summary(results) if callable(summary) else summary)
        return results
