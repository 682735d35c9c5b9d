"""Other programs' files give what scenes with the same values give."""

import os
import pickle

import h5py
import numpy as np
import pytest

import simlog
from simlog import BatchReader, Dataset
from simlog.data import Flip, NormalizedStream, PropertyStream, Roll, Rotate90, TimeStream
from simlog.errors import InputError


@pytest.fixture(scope="module")
def both(record, tmp_path_factory):
    rng = np.random.default_rng(0)
    frames = rng.random((4, 5, 8, 8, 3), np.float32)
    scenes = [[{"p": one[..., 0], "u": one[..., 1:]} for one in run] for run in frames]
    recorded = record(*scenes, properties=[{"nu": n // 2} for n in range(4)])
    for scene in recorded:
        for name, dims in {"p": "x y", "u": "x y vector"}.items():
            scene.annotate(name, dims=dims, bounds=[(0, 1), (0, 1)], boundary="periodic")
    well = simlog.convert(recorded, tmp_path_factory.mktemp("well") / "data", format="well")
    return recorded, Dataset.open(well)


@pytest.mark.parametrize("options", [{}, {"crop": (5, 5), "augment": [Flip(), Rotate90(), Roll()]}])
def test_batches_of_a_well_dataset(both, assert_same, options):
    def batches(dataset):
        normal = NormalizedStream("u", dataset.statistics())
        fields = ["p", normal, TimeStream().astype("f4"), PropertyStream("nu").astype("f4")]
        reader = BatchReader(dataset, fields, frames=2, skip=1, **options)
        return list(pickle.loads(pickle.dumps(reader)).loader(5, shuffle=True))

    assert_same(*map(batches, both))


def test_members_are_split_filtered_shown_and_scored(both):
    recorded, opened = both
    assert [len(part) for part in (opened + opened).split(0.5, 0.5, stratify="nu")] == [4, 4]
    assert list(opened.filter(lambda properties: properties["nu"] == 1)) == list(opened[2:])
    assert "4 scenes" in opened._repr_html_()
    scores = simlog.metrics.evaluate(recorded[1], opened[1])
    assert scores["u"]["mse"].tolist() == [0] * 5
    by_path = simlog.metrics.evaluate(recorded[1].path, opened[1].path)
    assert by_path["u"]["mse"].tolist() == [0] * 5
    with pytest.raises(InputError, match="holds 4 trajectories"):
        simlog.metrics.evaluate(recorded[1], os.path.dirname(opened[1].path))


def test_a_position_is_refused_on_another_file_of_the_same_name(tmp_path):
    def batches(folder, value):
        (tmp_path / folder).mkdir()
        with h5py.File(tmp_path / folder / "u.h5", "w") as file:
            file["u"] = np.full((2, 3, 8), value)
        dataset = Dataset.open(tmp_path / folder / "u.h5", scene_axis=0, time_axis=1)
        return BatchReader(dataset, "u").all_batches(2)

    position = batches("train", 1.0).state_dict() | {"given": 4}
    with pytest.raises(InputError, match="other scenes"):
        batches("valid", 2.0).load_state_dict(position)
    moved = batches("copy", 1.0)
    moved.load_state_dict(position)
    assert len(list(moved)) == 1


def test_arrays_in_memory_can_be_annotated_for_symmetries():
    u = np.arange(8.0).reshape(1, 4, 2)
    (member,) = dataset = Dataset.open({"u": u}, time_axis=0)
    member.annotate("u", dims=["x", "channel"], components=["u_x", "p"])
    loader = BatchReader(dataset, "u", augment=[Flip()]).loader()
    seen = {batch.tobytes() for _ in range(20) for batch in loader}
    assert seen == {u.tobytes(), (u[:, ::-1] * [-1, 1]).tobytes()}
    assert repr(dataset) == "<Dataset: 1 scene>"


@pytest.mark.parametrize("store", ["log", "keyframes", "chunks", "flat"])
def test_crops_that_wrap_across_tiles_and_chunks(record, tmp_path, monkeypatch, store):
    monkeypatch.setenv("SIMLOG_THREADS", "2")
    u = np.arange(3 * 600 * 500, dtype="f4").reshape(3, 600, 500)
    if store in ("log", "keyframes"):
        dataset = record([{"u": one} for one in u], keyframes=1 if store == "log" else 3)
    else:
        with h5py.File(tmp_path / "u.h5", "w") as file:
            file.create_dataset("u", data=u, chunks=(2, 64, 64) if store == "chunks" else None)
        dataset = Dataset.open(tmp_path / "u.h5", time_axis=0)
    dataset[0].annotate("u", dims="yx", boundary="periodic")
    loader = BatchReader(dataset, "u", frames=2, crop=(400, 350)).loader(2)
    for _ in range(4):
        for start, window in enumerate(*loader):
            corner = np.unravel_index(int(window[0, 0, 0]), u.shape)[1:]
            wanted = np.roll(u[start : start + 2], np.negative(corner), (1, 2))[:, :400, :350]
            np.testing.assert_array_equal(window, wanted)
