"""The layouts of The Well, PDEBench, openPMD and Dedalus."""

import shutil

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simlog
from simlog import Dataset
from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

_random = np.random.default_rng(0)
X, Y = np.arange(6) / 4 + 0.125, np.arange(4.0) + 0.5


def random(*shape):
    return _random.random(shape, np.float32)


@pytest.fixture
def well(hdf5):
    """Two trajectories of five frames on a grid of 6 by 4, with the fields that it is given."""

    def well(path, fields, boundaries=()):
        def flags(sample, time):
            return {"sample_varying": sample, "time_varying": time}

        arrays = {"dimensions/time": np.arange(10.0).reshape(2, 5), "dimensions/x": X}
        arrays |= {"dimensions/y": Y, "scalars/Re": np.float32([0.01, 0.02])}
        root = {"n_trajectories": 2, "n_spatial_dims": 2, "grid_type": "cartesian"}
        attrs = {
            "/": root | {"dataset_name": "test", "Ma": np.float32(0.1)},
            "dimensions": {"spatial_dims": ["x", "y"]},
            **{f"dimensions/{dim}": flags(dim == "time", False) for dim in ("time", "x", "y")},
            "scalars/Re": flags(True, False),
            "boundary_conditions": {},
        }
        for name, (array, sample, time, varying) in fields.items():
            arrays[name], attrs[name] = array, flags(sample, time) | {"dim_varying": varying}
        for group in ("scalars", "t0_fields", "t1_fields", "t2_fields"):
            names = [name.partition("/")[2] for name in arrays if name.startswith(group)]
            attrs[group] = {"field_names": np.array(names, h5py.string_dtype())}
        for number, (kind, dims, mask, owners) in enumerate(boundaries):
            arrays[f"boundary_conditions/b{number}/mask"] = mask = np.array(mask, bool)
            attrs[f"boundary_conditions/b{number}"] = flags(mask.ndim > len(dims), False) | {
                "bc_type": kind,
                "associated_dims": dims,
                "associated_fields": np.array(owners, h5py.string_dtype()),
            }
        return hdf5(path, arrays, attrs)

    return well


FULL = True, True, [True, True]


def test_a_well_file_gives_what_the_wells_own_loader_does(well):
    from the_well.data import WellDataset

    fields = {
        "t0_fields/p": (random(2, 5, 6, 4), *FULL),
        "t0_fields/layer": (random(5, 1, 4), False, True, [False, True]),
        "t1_fields/v": (random(2, 5, 6, 4, 2), *FULL),
        "t2_fields/s": (random(2, 5, 6, 4, 2, 2), *FULL),
        "t0_fields/depth": (random(2, 6, 1), True, False, [True, False]),
    }
    sides = [("PERIODIC", ["x"], [1, 0, 0, 0, 0, 1], []), ("WALL", ["y"], [1, 0, 0, 0], [])]
    well("set/data/train/a.hdf5", fields, sides)
    loader = WellDataset("set/data/train", n_steps_input=4, normalize_time_grid=False)
    runs = Dataset.open("set")
    assert len(runs) == len(loader) == 2
    for run, sample in zip(runs, loader, strict=False):
        names = ("p", "layer", "v", "s")
        found = [run.read_frames(name)[:4].reshape(4, 6, 4, -1) for name in names]
        assert_array_equal(np.concatenate(found, -1), sample["input_fields"])
        assert_array_equal(run.read_array("depth", 3), sample["constant_fields"][..., 0])
        assert run.times[:4] == sample["input_time_grid"].tolist()
        assert sample["boundary_conditions"].tolist() == [[2, 2], [0, 1]]
        assert_array_equal(
            run.read_array("layer", 2, region=np.s_[1:3, ::2]), found[1][2, 1:3, ::2, 0]
        )
    assert runs[0].annotations["v"] == {
        "dims": ["x", "y", "vector"],
        "components": ["x", "y"],
        "bounds": {"x": [0, 1.5], "y": [0, 4]},
        "boundary": {"x": "periodic", "y-": "wall", "y+": "open"},
    }
    assert [(run.properties["Re"], run.properties["Ma"]) for run in runs] == [
        (0.01, 0.1),
        (0.02, 0.1),
    ]
    assert runs[0].fieldnames[:8] == ["p", "layer", "v", "s", "x", "y", "depth", "Re"]


def test_the_shapes_of_the_wells_specification_are_read_too(well):
    flat, line = random(2, 5, 6, 4, 4), random(2, 5, 6)
    fields = {"t2_fields/s": (flat, *FULL), "t0_fields/h": (line, True, True, [True, False])}
    run = Dataset.open(well("a.hdf5", fields))[1]
    assert_array_equal(run.read_frames("s"), flat[1].reshape(5, 6, 4, 2, 2))
    assert_array_equal(run.read_frames("h"), np.repeat(line[1, ..., None], 4, -1))
    assert run.annotations["h"]["bounds"] == {"x": [0, 1.5], "y": [0, 4]}


def test_boundaries_go_by_field_and_trajectory_and_inner_ones_stay_leaves(well):
    fields = {f"t0_fields/{name}": (random(2, 5, 6, 4), *FULL) for name in "pq"}
    body = np.pad(np.ones((2, 2)), ((2, 2), (1, 1)))
    sides = [
        ("open", ["x"], [1, 0, 0, 0, 0, 1], ["p"]),
        ("wall", ["x"], [1, 0, 0, 0, 0, 1], ["q"]),
        ("wall", ["y"], [[1, 0, 0, 1], [0, 0, 0, 0]], []),
        ("wall", ["x", "y"], body, []),
    ]
    first, second = Dataset.open(well("a.hdf5", fields, sides))
    assert first.annotations["p"]["boundary"] == {"x": "open", "y": "wall"}
    assert [first.annotations["q"]["boundary"], second.annotations["p"]["boundary"]] == [
        "wall",
        "open",
    ]
    assert_array_equal(first.read_array("boundary_conditions.b3.mask", 0), body)


def test_masks_are_leaves_of_a_scene_and_no_fields_of_the_well(well):
    sides = [("wall", ["y"], [1, 0, 0, 1], []), ("wall", ["x", "y"], np.eye(6, 4), [])]
    path = well("a.hdf5", {"t0_fields/p": (random(2, 5, 6, 4), *FULL)}, sides)
    with h5py.File(path, "a") as file:
        file.attrs["grid_type"] = "cylindrical"
        file["boundary_conditions/b0/values"] = np.zeros(4)
    scene = simlog.Scene.list(simlog.convert(path, "scenes"))[0]
    assert scene.read_array("boundary_conditions.b0.mask", 0).tolist() == [1, 0, 0, 1]
    with pytest.warns(UserWarning, match="Left out") as caught:
        again = Dataset.open(simlog.convert(path, "again", format="well"))[0]
    assert ["b1.mask" in str(one.message) for one in caught] == [True]
    assert {n for n in again.fieldnames if "boundary" not in n} == {"p", "x", "y", "Re", "Ma"}
    assert again.annotations["p"]["boundary"] == {"x": "open", "y": "wall"}
    assert again.properties["grid_type"] == "cylindrical"


def test_a_whole_well_dataset_keeps_its_splits_apart(well):
    for split in ("test", "train", "valid"):
        well(f"set/data/{split}/a.hdf5", {"t0_fields/p": (random(2, 5, 6, 4), *FULL)})
    open("set/stats.yaml", "w").close()
    splits = [run.properties["split"] for run in Dataset.open("set")]
    assert splits == ["train", "train", "valid", "valid", "test", "test"]
    assert len(Dataset.open("set/data/valid", layout="well")) == 2
    again = Dataset.open(simlog.convert("set", "again", format="well"))
    assert [run.path.split("/")[-2] for run in again] == splits


def test_a_well_field_that_contradicts_its_attributes_is_named(well):
    fields = {"t0_fields/p": (random(2, 5, 6, 4), *FULL), "t0_fields/q": (random(5, 6, 4), *FULL)}
    with pytest.warns(UserWarning, match="Left out 'q'.*does not fit its attributes"):
        assert "q" not in Dataset.open(well("a.hdf5", fields))[0].fieldnames


def test_the_wells_own_sample_file_opens():
    from the_well.utils.dummy_data import write_dummy_data

    write_dummy_data("a.hdf5")
    run = Dataset.open("a.hdf5")[1]
    with h5py.File("a.hdf5") as file:
        assert_array_equal(run.read_frames("field"), file["t1_fields/field"][1])
        assert_array_equal(run.table()["time_varying_scalar"], file["scalars/time_varying_scalar"])
    assert (run.properties["a"], run.annotations["field"]["boundary"]) == (0.25, "periodic")


@pytest.mark.parametrize("size", [3, 6])  # as many trajectories as frames and cells, too
def test_a_pdebench_tensor_gives_a_member_for_each_row(hdf5, size):
    tensor = random(size, 6, 6)
    arrays = {"tensor": tensor, "x-coordinate": X, "t-coordinate": np.arange(7) / 4}
    runs = Dataset.open(hdf5("1D_Burgers_Sols_Nu0.01.hdf5", arrays, {"/": {"Nu": 0.01}}))
    assert_array_equal([run.read_frames("tensor") for run in runs], tensor)
    assert runs[2].times == [0, 0.25, 0.5, 0.75, 1, 1.25]
    wanted = {"dims": ["x"], "bounds": {"x": [0, 1.5]}, "boundary": "periodic"}
    assert runs[2].annotations["tensor"] == wanted | {"pseudo": True}
    assert runs[2].properties == {"Nu": 0.01, "attributes": {"t-coordinate": {"unused": [1.5]}}}


def test_pdebenchs_compressible_darcy_and_incompressible_flows(hdf5):
    grid = {"x-coordinate": X, "y-coordinate": Y}
    fields = {name: random(3, 5, 6, 4) for name in ("density", "pressure", "Vx", "Vy")}
    run = Dataset.open(hdf5("a.hdf5", grid | fields | {"t-coordinate": np.arange(6.0)}))[2]
    assert_array_equal(run.read(frame=4)["Vy"], fields["Vy"][2, 4])
    assert run.annotations["Vx"] == {"dims": ["x", "y"], "bounds": {"x": [0, 1.5], "y": [0, 4]}}

    fields = {"tensor": random(3, 1, 6, 4), "nu": random(3, 6, 4)}
    run = Dataset.open(hdf5("b.hdf5", grid | fields))[1]
    assert run.frames == [0] and (run.read_array("nu", 0) == fields["nu"][1]).all()

    fields = {"velocity": random(2, 6, 6, 6, 2), "particles": random(2, 6, 6, 6, 1)}
    fields |= {"force": random(2, 6, 6, 2), "t": np.arange(12.0).reshape(2, 6)}
    run = Dataset.open(hdf5("c.h5", fields, {"/": {"config": "NU: 0.01\nseed: 7\n"}}))[1]
    assert (run.times[0], run.properties["NU"]) == (6, 0.01)
    assert_array_equal(run.read_array("force", 5), fields["force"][1])
    assert run.annotations["force"] == {"dims": ["x", "y", "vector"]}


@pytest.mark.parametrize("dims", ["xy", "yx"])
def test_pdebench_gives_a_member_for_each_seed(hdf5, dims):
    arrays, attrs = {}, {}
    for seed in (0, 2, 10):
        arrays[f"{seed:04d}/data"] = random(3 + seed, *({"x": 6, "y": 4}[dim] for dim in dims), 2)
        grid = {"x": X, "y": Y, "t": np.arange(3.0 + seed)}
        arrays |= {f"{seed:04d}/grid/{name}": values for name, values in grid.items()}
        attrs[f"{seed:04d}"] = {"config": f"name: react\nsim:\n  Du: 0.001\n  seed: {seed}\n"}
    runs = Dataset.open(hdf5("a.h5", arrays, attrs, compression="lzf"))
    assert [(run.properties["seed"], run.times[-1]) for run in runs] == [(0, 2), (2, 4), (10, 12)]
    assert_array_equal(runs[2].read_frames("data"), arrays["0010/data"])
    assert runs[1].annotations["data"]["dims"] == [*dims, "channel"]
    assert runs[1].annotations["data"]["bounds"] == {"x": [0, 1.5], "y": [0, 4]}
    assert runs[1].properties["Du"] == 0.001
    assert [*Dataset.open("a.h5#0002"), *Dataset.open(runs[1].path)] == [runs[1]] * 2


@pytest.mark.parametrize("name", ["groups.h5", "files", "files/step_%T.h5", "files/*.h5"])
def test_an_openpmd_series_is_one_trajectory(written, name):
    with pytest.warns(UserWarning, match="The components of 'meshes.E' are staggered"):
        (run,) = Dataset.open(written / "openpmd" / name)
    assert (run.frames, run.times, run.properties["dt"]) == ([0, 50, 100], [0, 0.005, 0.01], 0.1)
    cells = np.arange(24.0).reshape(4, 6) + 50
    state, said = run.read(frame=50), run.annotations
    assert_array_equal(state["meshes"]["rho"], cells)
    assert_array_equal(state["meshes"]["J"], np.stack([2 * cells, -2 * cells], -1))
    assert_array_equal(state["particles"]["e"]["charge"], [-1] * 5)
    assert_array_equal(run.read_array("particles.e.position", 100)[5], [10.625, 11.625])
    bounds = {"y": [2, 6], "x": [0, 3]}
    assert said["meshes.rho"] == {"dims": ["y", "x"], "bounds": bounds, "units": "1000 m^-3 kg"}
    assert said["meshes.E.x"]["bounds"] == {"y": [1.5, 5.5], "x": [0, 3]}
    assert said["meshes.J"] == {
        "dims": ["y", "x", "vector"],
        "components": ["x", "y"],
        "bounds": {"y": [2, 5], "x": [0, 2.5]},
        "centering": "node",
    }
    with pytest.warns(UserWarning):
        scene = simlog.Scene.at(simlog.convert(written / "openpmd" / name, "copy"))
    assert (scene.frames, scene.times, scene.annotations) == (run.frames, run.times, said)
    assert_array_equal(scene.read_array("meshes.J", 50), state["meshes"]["J"])


def test_openpmd_particles_are_at_their_position_plus_its_offset(hdf5):
    cells, within = np.array([0, 2**24 + 1, 7], "i4"), np.float32([0.5, 0.25, 0])
    arrays = {"data/0/particles/e/position/x": within, "data/0/particles/e/positionOffset/x": cells}
    attrs = {path: {"unitSI": unit} for path, unit in zip(arrays, (2.0, 6.0), strict=True)}
    path = hdf5("a.h5", arrays, attrs | {"/": {"openPMD": "1.1.0"}})
    (run,) = Dataset.open(path)
    particles = run.read()["particles"]["e"]
    assert particles["position"][:, 0].tolist() == [0.5, 3 * (2**24 + 1) + 0.25, 21]
    assert not particles["positionOffset"].any()
    assert run.annotations["particles.e.position"]["units"] == "2"
    with pytest.warns(UserWarning, match="counts from"):
        stored = simlog.Scene.at(simlog.convert(path, "copy", decode=False)).read()["particles"][
            "e"
        ]
    assert_array_equal(stored["position"][:, 0], within, strict=True)
    assert_array_equal(stored["positionOffset"][:, 0], cells, strict=True)


def test_openpmd_from_fortran_with_a_moving_window_and_a_late_record(hdf5):
    arrays = {f"data/{n}/fields/rho": random(4, 6) for n in (1, 2)} | {"data/2/fields/phi": X}
    attrs = {"/": {"openPMD": "1.1.0", "meshesPath": "fields/"}}
    for n in (1, 2):
        attrs[f"data/{n}"] = {"time": n, "dt": 1 / n}
        grid = {"axisLabels": ["x", "y"], "gridSpacing": [1, 2], "gridGlobalOffset": [n, 0]}
        attrs[f"data/{n}/fields/rho"] = grid | {"dataOrder": "F", "position": [0.5, 0.5]}
    with pytest.warns(UserWarning, match="'bounds.fields.rho' has each frame's"):
        (run,) = Dataset.open(hdf5("a.h5", arrays, attrs))
    assert run.annotations["fields.rho"] == {"dims": ["y", "x"]}
    assert run.read_array("bounds.fields.rho", 2).tolist() == [[0, 8], [2, 8]]
    assert (run.frames_with("fields.phi"), run.read_frames("dt").tolist()) == ([2], [1, 0.5])
    with pytest.warns(UserWarning):
        assert simlog.Scene.at(simlog.convert("a.h5", "copy")).frames_with("fields.phi") == [2]
    with pytest.raises(InputError, match="only with layout='arrays'"):
        Dataset.open("a.h5", time_axis=0)


def test_openpmd_by_its_iteration_format_with_records_in_the_iteration_itself(hdf5):
    root = {"openPMD": "1.1.0", "iterationEncoding": "fileBased", "meshesPath": ""}
    grid = {"axisLabels": ["x"], "gridSpacing": [0.25], "position": [0.5]}
    for n in (1, 3):
        attrs = {"/": root | {"iterationFormat": "run_%02T_3d"}, f"data/{n}/rho": grid}
        attrs[f"data/{n}/eps"] = grid | {"value": np.float32(0.1), "shape": np.uint64([6])}
        hdf5(f"out/run_{n:02d}_3d.h5", {f"data/{n}/rho": X}, attrs)
    (run,) = Dataset.open("out")
    assert run.frames == [1, 3]
    assert run.annotations["rho"] == {"dims": ["x"], "bounds": {"x": [0, 1.5]}}
    assert_array_equal(run.read_array("eps", 3), np.full(6, 0.1, np.float32), strict=True)


def test_the_sets_of_a_dedalus_run_are_one_trajectory(written):
    snapshots, parts = Dataset.open([written / "dedalus/snapshots", written / "dedalus/parts"])
    x, z = snapshots.read_array("x", 0), snapshots.read_array("z", 0)
    for run in (snapshots, parts):
        assert (run.frames, run.times) == ([0, 1, 2, 3, 4], [0, 0.25, 0.5, 0.75, 1])
        wanted = np.sin(np.pi * x[:, None] / 2) + z + np.reshape(run.times, (-1, 1, 1))
        assert_allclose(run.read_frames("tasks.b"), wanted, atol=1e-12)
    assert snapshots.read_frames("scales.iteration").tolist() == [0, 2, 4, 6, 8]
    assert snapshots.annotations["tasks.u"] == {
        "dims": ["vector", "x", "z"],
        "components": ["x", "z"],
        "bounds": {"x": [-0.25, 3.75]},
        "boundary": {"x": "periodic"},
    }
    assert snapshots.annotations["tasks.grad"]["dims"] == ["vector", "vector_2", "x", "z"]
    assert Dataset.open(written / "dedalus/snapshots/snapshots_s2.h5")[0].times == [0.75, 1]


def test_an_even_grid_of_cell_centres_is_not_periodic_in_dedalus(written):
    shutil.copy(written / "dedalus/snapshots/snapshots_s1.h5", ".")
    with h5py.File("snapshots_s1.h5", "a") as file:
        file["tasks/b"].dims[1][0][...] += 0.25
    assert "boundary" not in Dataset.open("snapshots_s1.h5")[0].annotations["tasks.b"]


@pytest.mark.parametrize(("waves", "is_periodic"), [(1, True), (0.5, False)])
def test_the_wavenumbers_of_dedalus_2_tell_fourier_from_sines(written, waves, is_periodic):
    shutil.copy(written / "dedalus/snapshots/snapshots_s1.h5", ".")
    with h5py.File("snapshots_s1.h5", "a") as file:
        file["tasks/b"].dims[1][0][...] += 0.25 if is_periodic else -3
        file["scales/kx"] = np.arange(4) * waves * 2 * np.pi / 4
    assert ("boundary" in Dataset.open("snapshots_s1.h5")[0].annotations["tasks.b"]) == is_periodic


def test_a_dedalus_set_whose_parts_are_lost_does_not_read_as_zeros(written):
    shutil.copy(written / "dedalus/parts/parts_s1.h5", ".")
    with pytest.raises(InputError, match="parts_s1_p0.h5, which is missing"):
        Dataset.open("parts_s1.h5")
    with pytest.raises(InputError, match="what one process of a Dedalus run wrote"):
        Dataset.open(written / "dedalus/parts/parts_s1/parts_s1_p0.h5")


@pytest.mark.parametrize("layout", ["well", "pdebench", "openpmd", "netcdf"])
def test_a_layout_that_the_file_does_not_have_is_refused(hdf5, layout):
    with pytest.raises(InputError, match="layout"):
        Dataset.open(hdf5("a.h5", {"u": random(5, 6), "t": np.arange(5)}), layout=layout)
