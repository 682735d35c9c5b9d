"""Windows and differences follow a leaf's own frames, and stop at breaks in time."""

import itertools
import warnings

import numpy as np
import pytest

from simlog import BatchReader, Dataset, Scene
from simlog.errors import InputError


@pytest.fixture
def timed(tmp_path):
    """`u` counts the frames."""

    def record(times, numbers=None):
        with Scene.create(tmp_path) as scene, warnings.catch_warnings(action="ignore"):
            for u, time in enumerate(times):
                scene.write({"u": u**2}, frame=numbers and numbers[u], time=time)
        return scene

    return record


@pytest.mark.parametrize(
    ("times", "lengths"),
    [
        ([0, 1, 2, 3, 2, 3, 4], [4, 3]),
        ([0, 1, 2, 2, 3], [3, 2]),
        ([0, 1, 0], [2, 1]),
        ([0, 1, 2, 4, 5], [3, 2]),
        ([0, 1, 2, 3, 50, 90, 91], [4, 1, 2]),
        ([0, 1.1, 2.0, 3.05, 6, 7.1, 7.3], [4, 3]),
        ([9, 8, 7, 3, 2, 5, 4], [3, 2, 2]),
        ([0, 31, 59, 90, 120], [5]),
        ([0, 1, 2, 4, 8, 16], [6]),
        ([0, 1, 2, 3, 4, 5, 15, 25, 35], [9]),
        ([7, 7, 7, 7], [4]),
        ([0, 1, None, 3, 4, 1], [5, 1]),
    ],
    ids=str,
)
def test_nothing_spans_a_step_back_or_a_hole(timed, times, lengths):
    scene, values = timed(times), np.arange(len(times)) ** 2
    stretches = np.split(values, np.cumsum(lengths)[:-1])
    assert [one.tolist() for one in BatchReader(scene, "u", frames="all")] == [
        one.tolist() for one in stretches
    ]
    pairs = [list(pair) for one in stretches for pair in itertools.pairwise(one)]
    assert BatchReader(scene, "u", frames=2)[:].tolist() == pairs
    assert BatchReader(scene, "u")[:].tolist() == values.tolist()
    delta = Dataset(scene).statistics()["u"].delta
    assert (delta.count, delta.mean) == (len(pairs), pytest.approx(np.diff(pairs).mean()))


def test_without_times_a_hole_shows_in_the_frames_numbers(timed):
    scene = timed([None] * 5, [0, 10, 20, 50, 60])
    assert [len(one) for one in BatchReader(scene, "u", frames="all")] == [3, 2]


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("shares_frames", [True, False])
def test_each_leaf_has_its_own_rate(tmp_path, has_times, shares_frames):
    with Scene.create(tmp_path) as scene, warnings.catch_warnings(action="ignore"):
        for step in range(41):
            due = [{"energy": step}, {"field": np.full(6, step)}][: 1 + (step % 8 == 0)]
            for state in [due[0] | due[-1]] if shares_frames else due:
                scene.write(state, time=step / 10 if has_times else None)
    fields = BatchReader(scene, "field", frames=3, skip=1)[:][..., 0]
    assert fields.tolist() == [[8, 16, 24], [16, 24, 32], [24, 32, 40]]
    assert BatchReader(scene, "energy", frames="all")[:].tolist() == [list(range(41))]
    deltas = {name: one.delta for name, one in Dataset(scene).statistics().items()}
    assert {name: (one.min, one.max, one.count) for name, one in deltas.items()} == {
        "energy": (1, 1, 40),
        "field": (8, 8, 5 * 6),
    }


def test_a_position_from_windows_that_crossed_a_break_is_refused(timed, monkeypatch):
    scene = timed([0, 1, 2, 3, 50, 51, 52, 53])
    with monkeypatch.context() as patch:
        patch.setattr("simlog.data._windows.breaks_in", lambda *_: np.empty(0, int))
        saved = BatchReader(scene, "u", frames=2).all_batches().state_dict()
    with pytest.raises(InputError, match="position was saved"):
        BatchReader(scene, "u", frames=2).all_batches().load_state_dict(saved)
