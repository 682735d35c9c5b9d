import json

import numpy as np

import simlog


def simulate(scene, nu):
    scene.write({"nu": nu})


def test_a_narrow_float_property_is_the_number_that_it_prints_as(tmp_path):
    values = np.random.default_rng(0).integers(0, 0x7F00_0000, 2000).astype("u4").view("f4")
    properties = {"nu": np.float32(0.01), "box": np.float16([0.1, np.inf]), "all": values}
    simlog.Scene.create(tmp_path, properties=properties).close()
    (scene,) = simlog.Dataset.load(tmp_path).filter(lambda p: p["nu"] == 0.01)
    assert scene.properties["box"] == [0.1, np.inf]
    np.testing.assert_array_equal(np.float32(scene.properties["all"]), values)


def test_a_sweep_knows_a_float32_by_its_exact_value_and_shows_it_as_it_prints(tmp_path):
    grid = {"nu": np.float32([0.01, 0.02])}
    first = simlog.sweep(simulate, grid, tmp_path, workers=1)
    assert [scene.properties["nu"] for scene in first] == [0.01, 0.02]
    (stored,) = (tmp_path / "sim_000000").rglob("sweep.json")
    assert json.loads(stored.read_text()) == {"nu": 0.009999999776482582}  # as ever
    assert list(simlog.sweep(simulate, grid, tmp_path, workers=1)) == list(first)
