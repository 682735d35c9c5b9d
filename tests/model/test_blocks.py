import numpy as np
import pytest

import simlog
from simlog import Scene
from simlog._frames import blocks, paired_blocks
from simlog._model import STATIC
from simlog.errors import MissingDataError
from simlog.scene import source_of


class Counting:
    """A source that counts the frames of each read."""

    def __init__(self, run):
        self.source, self.reads = source_of(run), []

    def __getattr__(self, name):
        return getattr(self.source, name)

    def read(self, frames, *rest):
        self.reads.append(len(frames))
        return self.source.read(frames, *rest)


@pytest.mark.parametrize("format", ["log", "npz"])
@pytest.mark.parametrize("seed", range(3))
def test_blocks_hold_each_frame_as_it_was_written(tmp_path, format, seed):
    rng, states = np.random.default_rng(seed), []
    for step in range(30):
        shape, dtype = (2 + (rng.random() < 0.2), 2), "f4" if rng.random() < 0.2 else "f8"
        state = {"u": rng.random(shape).astype(dtype), "note": "x" * step, "step": step}
        states.append({name: state[name] for name in state if name == "step" or rng.random() < 0.9})
    with Scene.create(tmp_path, format=format) as scene:
        for state in states:
            scene.write(state)
    frames, seen = [*range(30), *rng.integers(0, 30, 10)], []
    for block in blocks(source_of(scene), frames, ["u", "note"]):
        assert block.frames.tolist() == frames[block.positions]
        for row, frame in enumerate(block.frames):
            assert block.forms.keys() == states[frame].keys() - {"step"}
            for name in block.forms:
                np.testing.assert_array_equal(
                    block.stored(name, row).value, states[frame][name], strict=True
                )
            seen.append(frame)
    assert seen == frames


def test_a_block_keeps_to_its_limit_when_frames_grow(tmp_path):
    with Scene.create(tmp_path) as scene:
        for size in [1] * 50 + [10_000] * 50:
            scene.write({"u": np.zeros(size)})
    sizes = [one.arrays["u"].nbytes for one in blocks(source_of(scene), range(100), ["u"], 250_000)]
    assert max(sizes) == 240_000


def test_leaves_that_are_not_wanted_do_not_end_a_block(tmp_path):
    with Scene.create(tmp_path) as scene:
        for step in range(200):
            scene.write({"step": step} | ({"u": np.zeros(3)} if step % 2 else {}))
    assert len(list(blocks(source_of(scene), range(200), ["step"]))) <= 4


def test_a_leaf_whose_shape_always_changes_is_read_in_few_calls(tmp_path):
    with Scene.create(tmp_path) as scene:
        for size in range(200):
            scene.write({"u": np.zeros(size)})
    assert len(list(blocks(source := Counting(scene), range(200), ["u"]))) == 200
    assert sum(source.reads) <= 2 * 200 and len(source.reads) < 20


def test_frames_that_take_turns_are_read_in_few_calls(tmp_path):
    with Scene.create(tmp_path) as scene:
        for step in range(200):
            scene.write({"step": step} | ({"u": np.zeros(3)} if step % 2 else {}))
    found = list(blocks(source := Counting(scene), range(200), ["step", "u"]))
    assert [block.arrays["step"].item() for block in found] == list(range(200))
    assert len(source.reads) < 20


def test_blocks_end_where_the_chunks_of_a_file_do(tmp_path):
    group = pytest.importorskip("zarr").open_group(tmp_path / "run.zarr", mode="w")
    group.create_array("u", data=np.ones((30, 64)), chunks=(7, 64))
    (run,) = simlog.Dataset.open(tmp_path / "run.zarr", time_axis=0)
    found = blocks(source_of(run), range(3, 30), ["u"], limit=1)
    assert [int(block.frames[0]) for block in found] == [3, 7, 14, 21, 28]


def test_paired_blocks_hold_the_same_pairs_where_the_runs_change_apart(tmp_path):
    with Scene.create(tmp_path, count=2) as runs:
        for step in range(40):
            runs[0].write({"u": np.full(1 + step // 7, step)})
            runs[1].write({"u": np.full(1 + step // 11, step)})
    found = paired_blocks(*map(source_of, runs), range(20), range(0, 40, 2), ["u"])
    pairs = [zip(a.arrays["u"][:, 0], b.arrays["u"][:, 0], strict=True) for a, b in found]
    assert [pair for some in pairs for pair in some] == [(n, 2 * n) for n in range(20)]


def test_static_leaves_and_absent_frames(tmp_path):
    with Scene.create(tmp_path) as scene:
        scene.write_static({"x": np.arange(3)})
        scene.write({"u": 1.0})
    (block,) = blocks(source_of(scene), [STATIC], ["x", "u"])
    assert list(block.arrays) == ["x"] and block.arrays["x"].tolist() == [[0, 1, 2]]
    with pytest.raises(MissingDataError, match="no frame 5"):
        list(blocks(source_of(scene), [0, 5], ["u"]))
