"""Three ranks that are threads, behind the calls of one scene, so that any fault can meet parts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import simlog
from benchmarks.thread_ranks import team

SIZE = 3


def share(state, rank):
    """Each array becomes a shard of its first axis."""
    if isinstance(state, dict):
        return {key: share(value, rank) for key, value in state.items()}
    return simlog.Shard(np.array_split(state, SIZE)[rank]) if type(state) is np.ndarray else state


class Together:
    """Rank 0 is the calling thread."""

    def __init__(self, path):
        self._pool, comms = ThreadPoolExecutor(SIZE - 1), team(SIZE)
        self._scenes = self._each(lambda rank: simlog.Scene.at(path, comm=comms[rank]))
        self.path = path

    def _each(self, work):
        others = [self._pool.submit(work, rank) for rank in range(1, SIZE)]
        try:
            first = work(0)
        finally:
            for other in others:
                other.exception()
        return [first, *(other.result() for other in others)]

    @property
    def frames(self):
        return self._scenes[0].frames

    def __getattr__(self, name):
        def collective(*arguments, **options):
            def call(rank):
                own = (share(argument, rank) for argument in arguments)
                getattr(self._scenes[rank], name)(*own, **options)

            self._each(call)

        return collective
