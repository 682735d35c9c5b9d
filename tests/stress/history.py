"""A seeded history of all that changes a scene, and what the scene shows after each step."""

import functools
import random

import numpy as np

SYNCS = ("flush", "checkpoint")


@functools.lru_cache(256)
def leaf(step):
    """Runs of steps share a size and are alike, for the sake of the fast path and keyframes."""
    run = np.random.default_rng(step // 12)
    size = int(run.choice([3, 700, 20_000]))
    change = np.random.default_rng(step).integers(0, 4, size)
    return {"step": step, "x": run.integers(0, 2 ** run.integers(1, 60), size) + change}


class History:
    """`states[n]` is {frame: {key: the step that wrote it}} after n steps."""

    def __init__(self, seed):
        self._rng = random.Random(seed)
        self._keys = "ab"
        self.steps = []
        self.states = [{}]

    def grow(self, count):
        rng = self._rng
        while len(self.steps) < count:
            state, draw = dict(self.states[-1]), rng.random()
            last = max(state, default=-1)
            if draw < 0.02:
                step = ("compact", [frame for frame in state if rng.random() < 0.8] or [*state])
                state = {frame: state[frame] for frame in step[1]}
            elif draw < 0.06:
                step = rng.choice([("flush",), ("checkpoint", leaf(len(self.steps)))])
            elif draw < 0.1 or last > 30:
                step = ("rewind", rng.randint(-1, last))
                state = {frame: keys for frame, keys in state.items() if frame <= step[1]}
            else:
                frame = rng.randint(0, last + 2) if draw < 0.25 else last + 1
                if rng.random() < 0.2:
                    self._keys = rng.choice(["ab", "ab", "a", "bc"])
                step = ("write", frame, self._keys)
                state[frame] = {**state.get(frame, {}), **dict.fromkeys(step[2], len(self.steps))}
            self.steps.append(step)
            self.states.append(state)

    def apply(self, scene, number):
        self.grow(number + 1)
        action, *arguments = self.steps[number]
        if action == "write":
            scene.write(dict.fromkeys(arguments[1], leaf(number)), frame=arguments[0])
        elif action == "compact":
            scene.compact(keep=arguments[0])
        else:
            getattr(scene, action)(*arguments)

    def last_flush(self, done):
        self.grow(done)
        return max((n for n in range(done) if self.steps[n][0] in SYNCS), default=0)

    def find(self, scene, least, most):
        """The number of steps, from `least` to `most`, that the scene shows exactly."""
        self.grow(most)
        shown = {frame: checked(scene.read(frame=frame)) for frame in scene.frames}
        for checkpoint in scene.checkpoints:
            checked({"state": checkpoint.read()})
        matches = [n for n in range(least, most + 1) if self.states[n] == shown]
        assert matches, f"{scene.path} shows no state from step {least} to {most}: {shown}"
        return matches[-1]


def checked(frame):
    """The step that wrote each key, whose values must be that step's."""
    for stored in frame.values():
        assert np.array_equal(stored["x"], leaf(stored["step"])["x"])
    return {key: stored["step"] for key, stored in frame.items()}
