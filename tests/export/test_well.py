import json
import pathlib

import h5py
import numpy as np
import pytest
import yaml
from the_well.data import WellDataset
from the_well.data.normalization import RMSNormalization, ZScoreNormalization

import simlog
from simlog.errors import InputError


@pytest.fixture
def export(tmp_path):
    def export(source=tmp_path / "runs", **options):
        return simlog.convert(source, tmp_path / "out", format="well", **options)

    return export


def statistics(path):
    return yaml.safe_load(pathlib.Path(path, "stats.yaml").read_text())


@pytest.mark.parametrize("compression", [None, "fast"])
def test_well_dataset_loads_fields_scalars_grid_and_boundaries(smoke, export, compression):
    _, (_, arrays) = smoke(0), smoke(1, count=3)
    dataset = WellDataset(f"{export(compression=compression)}/data/train")
    assert len(dataset) == 4 + 2
    assert dataset.metadata.field_names == {0: ["density"], 1: ["velocity_x", "velocity_y"], 2: []}
    sample = {key: one.numpy() for key, one in dataset[5].items()}
    wanted = np.concatenate([arrays["density"][..., None], arrays["velocity"]], axis=-1)
    np.testing.assert_array_equal(sample["input_fields"], wanted[1:2], strict=True)
    np.testing.assert_array_equal(sample["output_fields"], wanted[2:3], strict=True)
    np.testing.assert_array_equal(sample["constant_fields"][..., 0], np.eye(8, 6))
    assert sample["input_scalars"].item() == arrays["energy"][1]
    assert sample["constant_scalars"].tolist() == [1.5]
    assert sample["space_grid"][0, 0].tolist() == [0.125, -2.5]
    assert sample["output_time_grid"].tolist() == [0.5]
    assert sample["boundary_conditions"].tolist() == [[2, 2], [0, 1]]  # periodic; wall, open


def test_statistics_are_those_of_the_training_split(smoke, export, tmp_path):
    made = dict(smoke(seed) for seed in range(5))
    path = export(split=(0.6, 0.2, 0.2))
    parts = simlog.Dataset.load(tmp_path / "runs").split(0.6, 0.2, 0.2)
    for name, part in zip(("train", "valid", "test"), parts, strict=True):
        files = sorted(one.stem for one in pathlib.Path(path, "data", name).iterdir())
        assert files == [pathlib.Path(scene).name for scene in part]
    found = statistics(path)
    for name in ("density", "velocity"):
        values = np.stack([made[scene][name] for scene in parts[0]]).astype(float)
        for suffix, data in (("", values), ("_delta", np.diff(values, axis=1))):
            axes = (0, 1, 2, 3)
            rms = np.sqrt(np.square(data).mean(axes))
            for key, wanted in (("mean", data.mean(axes)), ("std", data.std(axes)), ("rms", rms)):
                np.testing.assert_allclose(found[key + suffix][name], wanted, rtol=1e-12)


@pytest.mark.filterwarnings("error:.*ormalization")
@pytest.mark.parametrize("normalization", [ZScoreNormalization, RMSNormalization])
def test_the_well_normalises_with_the_statistics(smoke, export, normalization):
    scene, _ = smoke()
    dataset = WellDataset(
        export(scene),
        well_split_name="train",
        use_normalization=True,
        normalization_type=normalization,
        n_steps_output=4,
    )
    fields = np.concatenate([dataset[0]["input_fields"], dataset[0]["output_fields"]])
    np.testing.assert_allclose(np.square(fields).mean((0, 1, 2)), 1, rtol=1e-5)


def test_tensors_channels_and_odd_names(record, export):
    random = np.random.default_rng(0)
    name = 'ρ: "1e-5" 😀'
    states = [
        {
            "stress": random.random((5, 6, 2, 2)),
            "rgb": random.random((3, 5, 6)),
            name: np.full((5, 6), 1e-5),
            "force": np.array([n, 2]),
        }
        for n in range(2)
    ]
    path = export(record(states, properties={"solver": "euler", "dataset_name": 3}))
    dataset = WellDataset(f"{path}/data/train")
    assert dataset.metadata.field_names[0] == ["rgb_0", "rgb_1", "rgb_2", name]
    assert dataset.metadata.scalar_names == ["force_0", "force_1"]
    fields = dataset[0]["output_fields"][0].numpy()
    np.testing.assert_array_equal(fields[..., 1], states[1]["rgb"][1].T)
    np.testing.assert_array_equal(
        fields[..., 4:], states[1]["stress"].reshape(5, 6, 4).swapaxes(0, 1)
    )
    assert statistics(path)["mean"][name] == 1e-5
    assert np.shape(statistics(path)["std"]["stress"]) == (2, 2)
    with h5py.File(f"{path}/data/train/sim_000000.hdf5") as file:
        assert json.loads(file.attrs["properties"]) == {"solver": "euler", "dataset_name": 3}


def test_phiflow_scene_is_centred_and_keeps_its_walls(record, export):
    from phi import flow

    boundary = flow.extrapolation.combine_sides(x=flow.PERIODIC, y=(0, flow.ZERO_GRADIENT))
    flow.math.seed(0)
    grids = [flow.StaggeredGrid(flow.Noise(), boundary, x=5, y=4) for _ in range(2)]
    scene = record([{"v": one, "p": flow.CenteredGrid(1, boundary, x=5, y=4)} for one in grids])
    sample = WellDataset(f"{export(scene)}/data/train")[0]
    wanted = grids[1].at_centers().values.numpy("x,y,vector")
    np.testing.assert_allclose(sample["output_fields"][0, ..., 1:], wanted, atol=1e-5)
    assert sample["boundary_conditions"].tolist() == [[2, 2], [0, 1]]


def test_what_the_well_cannot_hold_is_named(record, export, tmp_path):
    odd = {"position": np.ones((7, 2)), "coarse": np.ones((4, 4)), "note": "text"}
    record([{"u": np.ones((8, 8)), **odd}, {"u": np.ones((8, 8)), "late": 1.0, **odd}])
    with pytest.raises(InputError, match="The Well cannot hold") as caught:
        export()
    assert all(f"{name!r} in sim_000000 (" in str(caught.value) for name in [*odd, "late"])
    assert not (tmp_path / "out").exists()
    with pytest.warns(UserWarning, match="'late' in sim_000000 \\(some frames of 'u' lack it"):
        assert list(statistics(export(skip_unsupported=True))["mean"]) == ["u"]


def test_scenes_must_share_their_grid_and_fields(record, export):
    record([{"u": np.ones((8, 8))}] * 2)
    record([{"u": np.ones((8, 6)), "v": np.ones((8, 6))}] * 2)
    with pytest.raises(InputError, match="sim_000000 and .*sim_000001 differ in the grid, 'v'"):
        export()
    with pytest.raises(InputError, match="needs a field on a grid in two or more frames"):
        export(record([{"energy": 1.0}] * 2))


def test_what_would_mislead_training_is_pointed_out(record, export):
    states = {frame: {"u": np.full(8, np.nan)} for frame in (0, 1, 5)}
    with pytest.warns(UserWarning) as notes:
        path = export(record(states, annotations={"u": {"boundary": "sponge"}}))
    text = " ".join(str(note.message) for note in notes)
    assert "not evenly spaced" in text and "boundary of 'u'" in text and "has NaN" in text
    assert np.isnan(statistics(path)["mean"]["u"])


def test_well_file_comes_back_as_a_scene(smoke, export, tmp_path):
    scene, arrays = smoke()
    file = f"{export(scene)}/data/train/sim_000000.hdf5"
    back = simlog.Scene.at(simlog.convert(file, tmp_path / "back"))
    assert back.times == scene.times
    np.testing.assert_array_equal(back.read_frames("velocity"), arrays["velocity"], strict=True)
    assert back.annotations["velocity"]["bounds"] == {"x": [0, 2], "y": [-3, 3]}
    assert back.properties["viscosity"] == 0.5


def test_coordinates_may_come_with_each_frame_unless_they_move(record, export):
    said = {"u": {"dims": ["z"], "coordinates": {"z": "height"}}}
    height = np.arange(6, dtype="f4") ** 2
    scene = record([{"u": height, "height": height}] * 2, annotations=said)
    with h5py.File(f"{export(scene)}/data/train/sim_000000.hdf5") as file:
        np.testing.assert_array_equal(file["dimensions/z"], height)
    scene = record([{"u": height, "height": n * height} for n in (1, 2)], annotations=said)
    with pytest.raises(InputError, match="'u': its cells move"):
        export(scene, overwrite=True)


def test_missing_cells_come_back_as_missing(record, export):
    land = np.eye(6, 5, dtype=bool)
    scene = record([{"u": np.ma.masked_array(np.full((6, 5), n, "i2"), land)} for n in (1, 4)])
    path = export(scene)
    assert [statistics(path)[key]["u.data"] for key in ("mean", "mean_delta")] == [2.5, 3]
    (back,) = simlog.Dataset.open(path)
    assert back.annotations["u.data"]["fill_value"] == "nan"
    np.testing.assert_array_equal(np.isnan(back.read_array("u.data", 1)), land.T)


def test_all_scenes_get_the_units_of_the_first(record, export):
    for value, units, clock in ((1, "km", "min"), (3000, "m", "s")):
        states = [{"u": np.full(8, value, "f4")}] * 2
        record(states, dt=30, time_units=clock, annotations={"u": {"units": units}})
    path = export()
    assert statistics(path)["mean"] == {"u": pytest.approx(2)}
    second = simlog.Dataset.open(path)[1]
    assert (second.times, second.time_units) == ([0, 0.5], "min")
    assert (second.describe("u").units, second.read_array("u", 0)[0]) == ("km", pytest.approx(3))
    record(states, annotations={"u": {"units": "kg"}})
    with pytest.raises(InputError, match="'u' of .*sim_000002.*'kg'.*'km'"):
        export(overwrite=True)


def test_scenes_whose_axes_run_against_each_other_are_refused(record, export):
    for bounds in ((0, 1), (1, 0)):
        record([{"u": np.ones(8)}] * 2, annotations={"u": {"bounds": bounds}})
    with pytest.raises(InputError, match="differ in the grid"):
        export()


@pytest.mark.parametrize("name", ["p", "particles_per_cell"])
def test_a_doubtful_guess_is_said_whatever_the_leaf_is_called(record, export, name):
    state = dict.fromkeys(["u", name], np.ones((5, 5), "f4"))
    with pytest.warns(UserWarning, match=f"Took the axes of '{name}' for y, x"):
        export(record([state] * 2, annotations={"u": {"dims": "xy"}}))


@pytest.mark.parametrize("split", [0.8, (), (0, 1), (0.25,) * 4])
def test_a_split_is_up_to_three_fractions(smoke, export, split):
    with pytest.raises(InputError, match="split is the fractions for train, valid and test"):
        export(smoke(count=2)[0], split=split)
