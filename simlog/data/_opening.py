"""Opening many scenes, without keeping the index of each in memory."""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from simlog.scene import Scene
from simlog.scene._view import View

Result = TypeVar("Result")

_REMOTE_THREADS = 16


def reopened(scene: Scene) -> Scene:
    """A handle of our own, which shows the files as they are now and can be dropped."""
    if scene._recorder is not None:
        scene._recorder.settle()
    return copy.copy(scene)


def for_each(function: Callable[[Scene], Result], scenes: Sequence[Scene]) -> Iterator[Result]:
    """Like `map`, but in threads where each call waits for a server."""
    if all(scene._files.is_local for scene in scenes):
        yield from map(function, scenes)
        return
    with ThreadPoolExecutor(_REMOTE_THREADS, thread_name_prefix="simlog-open") as pool:
        for start in range(0, len(scenes), 8 * _REMOTE_THREADS):
            yield from pool.map(function, scenes[start : start + 8 * _REMOTE_THREADS])


def frames_and_views(scene: Scene) -> tuple[NDArray[np.int64], list[View], NDArray[np.intp]]:
    """The frame numbers, the distinct views, and for each frame the position of its view."""
    with (store := scene._store).lock:
        frames, groups = store.catalog.frames(), list(store.catalog.views())
    which = np.zeros(len(frames), np.intp)
    for position, (_, members) in enumerate(groups[1:], 1):
        which[np.searchsorted(frames, members)] = position
    return frames, [view for view, _ in groups], which
