"""Any history of changes and reads on one long-lived Scene, against a dict of arrays."""

import contextlib
import copy
import itertools
import shutil
import tempfile

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import simlog
from simlog import Relative, Scene
from simlog.errors import InputError

TEXTURE = np.random.default_rng(0).random((70, 170))  # Only time predicts it. It has two tiles.
TINY = TEXTURE[:5, :30]  # Its frames go into tables.
TOLERANCES = [None, 1e-2, Relative(1e-3), {"fluid": 1e-3}]
SEEDS = st.integers(0, 2**16)


def leaves_at(texture, step, rows=None):
    """Each write has other values, so a frame that stands in for another is noticed."""
    return {
        "step": np.array(step),
        "u": 1e-6 + texture[:rows] * (1 + step / 8),
        "fluid.p": (texture[:, :20] * np.cos(step / 9)).astype("f4"),
        "fluid.ids": (texture[:, :40] * 1000).astype("i2") + step,
    }


def nested(leaves):
    state = {}
    for name, array in leaves.items():
        *parents, key = name.split(".")
        (state.setdefault(parents[0], {}) if parents else state)[key] = array
    return state


def flat(state):
    fluid = {f"fluid.{key}": one for key, one in state.get("fluid", {}).items()}
    return {key: one for key, one in state.items() if key != "fluid"} | fluid


def any_region(rng, shape):
    rows, columns = (rng.integers(size, size=3) for size in shape)
    regions = [
        (int(rows[0]), int(columns[0])),
        np.s_[int(rows[0]) :, :: int(columns[0]) + 1],
        np.s_[::-1, int(columns[0])],
        (rows, columns),
        rng.random(shape) < rng.choice([0.002, 0.5]),
    ]
    return regions[rng.integers(len(regions))]


class Store(RuleBasedStateMachine):
    def __init__(self, directory, options):
        super().__init__()
        self.directory, self.options = tempfile.mkdtemp(dir=directory), dict(options)
        self.texture = self.options.pop("texture", TEXTURE)
        self.rows = len(self.texture)
        self.run_factor = 4 if self.texture is TINY else 1
        self.frames = {}  # by number and name: the array, and the error that it may have
        self.static = {}
        self.saved = None  # the frames and the static leaves at the newest checkpoint, and its step
        self.steps = itertools.count()

    @initialize(compression=st.sampled_from(["fast", "small", "none"]), background=st.booleans())
    def create(self, compression, background):
        self.scene = Scene.create(
            self.directory, compression=compression, background=background, **self.options
        )
        self.follower = Scene.at(self.scene.path)
        self.background = background
        self.append(10)

    def teardown(self):
        if hasattr(self, "scene"):
            self.scene.close()

    def note(self, frame, leaves, exact=False):
        tolerance = None if exact else self.options.get("tolerance")
        for name, array in leaves.items():
            limit = tolerance.get(name.split(".")[0]) if type(tolerance) is dict else tolerance
            if type(limit) is Relative:
                limit = limit.fraction * (float(array.max()) - float(array.min()))
            is_lossy = limit and array.dtype.kind == "f"
            self.frames.setdefault(frame, {})[name] = array, limit if is_lossy else 0

    def next_frame(self):
        return max([*self.frames, *(self.saved[0] if self.saved else ())], default=-1) + 1

    # Changes.

    @rule(count=st.integers(1, 9))
    def append(self, count):
        for _ in range(count * self.run_factor):
            leaves = leaves_at(self.texture, next(self.steps))
            self.scene.write(nested(leaves))
            self.note(self.next_frame(), leaves)

    @rule(count=st.integers(1, 18))
    def append_at_once(self, count):
        each = [leaves_at(self.texture, next(self.steps)) for _ in range(count * self.run_factor)]
        self.scene.write_frames(nested({n: np.stack([one[n] for one in each]) for n in each[0]}))
        for leaves in each:
            self.note(self.next_frame(), leaves)

    # With 2 rows, the field is a small leaf.
    @rule(exact=st.booleans(), rows=st.sampled_from([None, 2, -1]), gap=st.integers(0, 3))
    def append_an_odd_one(self, exact, rows, gap):
        frame, leaves = self.next_frame() + gap, leaves_at(self.texture, next(self.steps), rows)
        self.scene.write(nested(leaves), frame=frame, exact=exact)
        self.note(frame, leaves, exact)

    @precondition(lambda self: self.frames)
    @rule(seed=SEEDS, start=st.sampled_from(["", "u", "fluid", "fluid.p"]))
    def rewrite(self, seed, start):
        frame = int(np.random.default_rng(seed).choice(list(self.frames)))
        leaves = leaves_at(self.texture, next(self.steps))
        leaves = {name: one for name, one in leaves.items() if name.startswith(start)}
        self.scene.write(nested(leaves), frame=frame)
        self.note(frame, leaves)

    @rule(count=st.integers(1, 4))
    def rewind(self, count):
        last = max(self.next_frame() - 1 - count, -1)
        self.scene.rewind(last)
        self.frames = {n: one for n, one in self.frames.items() if n <= last}
        if self.saved and max(self.saved[0], default=-1) > last:
            self.saved = None

    @rule(name=st.sampled_from(["wall", "floor"]), value=st.integers(0, 1))
    def write_static(self, name, value):
        array = TEXTURE[:20] + value
        if self.frames and name in self.static and not np.array_equal(self.static[name], array):
            with pytest.raises(InputError, match="cannot change"):
                self.scene.write_static({name: array})
        else:
            self.scene.write_static({name: array})
            self.static[name] = array

    @rule()
    def checkpoint(self):
        self.scene.checkpoint({"step": (step := next(self.steps))}, keep=1)
        self.saved = copy.deepcopy(self.frames), dict(self.static), step

    @precondition(lambda self: self.saved and self.saved[0])
    @rule(reopens=st.booleans())
    def resume(self, reopens):
        if reopens:
            self.reopen(0)
        frames, static, step = self.saved
        assert self.scene.resume({"step": -1}) == {"step": step}
        self.frames, self.static = copy.deepcopy(frames), dict(static)

    @rule(seed=SEEDS)
    def compact(self, seed):
        rng, last_saved = (
            np.random.default_rng(seed),
            max(self.saved[0] if self.saved else (), default=-1),
        )
        ends = max(self.frames, default=-1), last_saved
        kept = [n for n in sorted(self.frames) if n in ends or rng.random() < 0.9]
        self.scene.compact(keep=kept or None)
        dropped = self.frames.keys() - kept
        for frames in (self.frames, self.saved[0] if self.saved else {}):
            for frame in dropped:
                frames.pop(frame, None)

    @rule(seed=SEEDS)
    def reopen(self, seed):
        self.scene.close()
        if "keyframes" in self.options and seed % 2:
            self.options["tolerance"] = TOLERANCES[seed // 2 % len(TOLERANCES)]
        tolerance = self.options.get("tolerance")
        self.scene = Scene.at(self.scene.path, tolerance=tolerance, background=self.background)

    # Reads.

    def check(self, got, frame, name, region=...):
        array, bound = self.frames[frame][name]
        got, where = np.asarray(got), f"{name} at frame {frame}"
        assert (got.dtype, got.shape) == (array.dtype, array[region].shape), where
        assert (np.abs(got.astype(float) - array[region]) <= bound).all(), where
        assert ((array.min() <= got) & (got <= array.max())).all(), where

    def read_stack(self, scene, frames, name, region=None):
        frames = [n for n in frames if len(self.frames[n][name][0]) == self.rows]
        if frames:
            stack = scene.read_frames(name, frames, region=region)
            for frame, got in zip(frames, stack, strict=True):
                self.check(got, frame, name, ... if region is None else region)

    @precondition(lambda self: self.frames)
    @rule(seed=SEEDS, follows=st.booleans())
    def read(self, seed, follows):
        """A walk forwards, which fills the caches, with jumps to the frames around it."""
        rng, frames = np.random.default_rng(seed), sorted(self.frames)
        scene = self.follower if follows else self.scene
        if follows:
            self.scene.flush()
            scene.refresh()
        assert scene.frames == frames
        name = str(rng.choice(["u", "u", "fluid.p", "fluid.ids"]))
        region = (
            any_region(rng, leaves_at(self.texture, 0)[name].shape) if rng.random() < 0.4 else None
        )
        start = rng.integers(len(frames))
        for at in range(start, min(start + 8, len(frames))):
            if region is None:
                self.check(scene.read_array(name, frames[at]), frames[at], name)
            elif len(self.frames[frames[at]][name][0]) == self.rows:
                got = scene.read_array(name, frames[at], region=region)
                self.check(got, frames[at], name, region)
            if rng.random() < 0.4:
                near = rng.permutation(frames[max(at - 1, 0) : at + 5]).tolist()
                self.read_stack(scene, near[: rng.integers(2, 5)], name, region)

    @precondition(lambda self: self.frames)
    @rule(seed=SEEDS)
    def read_whole_frames(self, seed):
        rng, frames = np.random.default_rng(seed), sorted(self.frames)
        for frame in frames[rng.integers(len(frames)) :][:3]:
            got = flat(self.scene.read(frame=frame))
            for name, array in self.static.items():
                assert np.array_equal(got.pop(name), array)
            assert set(got) == set(self.frames[frame])
            for name, array in got.items():
                self.check(array, frame, name)

    @precondition(lambda self: self.frames)
    @rule(seed=SEEDS, is_sorted=st.booleans())
    def read_many_frames(self, seed, is_sorted):
        frames = np.random.default_rng(seed).choice(list(self.frames), 18).tolist()
        self.read_stack(self.scene, sorted(frames) if is_sorted else frames, "fluid.p")

    @precondition(lambda self: self.frames and self.texture is TINY)
    @rule(seed=SEEDS, is_killed=st.booleans())
    def read_a_copy(self, seed, is_killed):
        """A stretch of frames, through the spans of the index or after a scan of the log."""
        frames = sorted(self.frames)
        assert self.scene.frames == frames
        if not is_killed:
            self.reopen(seed)
        path = shutil.copytree(self.scene.path, f"{tempfile.mkdtemp(dir=self.directory)}/copy")
        assert Scene.at(path).frames == frames and simlog.verify(path).ok
        self.read_stack(Scene.at(path), frames[seed % len(frames) // 2 :], "fluid.p")

    @precondition(lambda self: self.frames)
    @rule(seed=SEEDS)
    def read_shuffled_batches(self, seed):
        self.scene.flush()
        by_step = {int(one["step"][0]): frame for frame, one in self.frames.items()}
        reader = simlog.BatchReader(self.scene, ["fluid.p", "step"])
        for fields, steps in itertools.islice(reader.all_batches(3, shuffle=True, seed=seed), 4):
            for got, step in zip(fields, steps.tolist(), strict=True):
                self.check(got, by_step[step], "fluid.p")

    @precondition(lambda self: self.frames)
    @rule()
    def read_ranges(self):
        ranges = self.scene.ranges("u")
        written = [self.frames[frame]["u"][0] for frame in sorted(self.frames)]
        assert ranges.min.tolist() == [one.min() for one in written]
        assert ranges.max.tolist() == [one.max() for one in written]


CASES = {
    "npz": {"format": "npz"},
    "tiny": {"texture": TINY},
    "alone": {"keyframes": 1},
    "alone, lossy": {"keyframes": 1, "tolerance": TOLERANCES[1]},
    "predicted": {"keyframes": 4},
    "predicted, lossy": {"keyframes": 8, "tolerance": TOLERANCES[2]},
}


@pytest.mark.parametrize("has_core", [True, False], ids=["core", "no core"])
@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_any_history_reads_as_a_dict_of_arrays(
    tmp_path, monkeypatch, options, has_core, without_core
):
    # So that a few dozen frames fill several pages of spans.
    monkeypatch.setattr("simlog._format.journal._rows._PAGE_ROWS", 32)
    monkeypatch.setattr("simlog._format.journal._pages._ROWS_A_SPAN", 3)
    monkeypatch.setattr("simlog._format.log._store._WHOLE_TABLES", 16)
    is_varied = options.get("keyframes", 1) > 1 or "texture" in options
    examples = 10 if has_core and is_varied else 3
    with contextlib.nullcontext() if has_core else without_core():
        run_state_machine_as_test(
            lambda: Store(tmp_path, options),
            settings=settings(max_examples=examples, stateful_step_count=20),
        )
