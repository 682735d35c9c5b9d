import json
import multiprocessing
import pathlib
import warnings
from concurrent.futures import ProcessPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from phi import flow
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

import simlog
from simlog.errors import InputError


def series(path, name):
    """The times that the collection lists, and the data sets as VTK reads them."""
    times, meshes = [], []
    for step in ElementTree.parse(f"{path}/{name}.pvd").iter("DataSet"):
        file = f"{path}/{step.get('file')}"
        ElementTree.parse(file)
        reader = vtkXMLGenericDataObjectReader()
        reader.SetFileName(file)
        reader.Update()
        times.append(float(step.get("timestep")))
        meshes.append(reader.GetOutput())
    return times, meshes


def cells(image, name):
    """A cell array by (x, y, z), looked up through VTK's own numbering."""
    shape = [max(points - 1, 1) for points in image.GetDimensions()]
    values = vtk_to_numpy(image.GetCellData().GetArray(name))
    numbers = [image.ComputeCellId(index) for index in np.ndindex(*shape)]
    return values[numbers].reshape(*shape, *values.shape[1:])


@pytest.fixture(autouse=True)
def no_reader_errors(capfd):
    """VTK's readers report a bad file only on stderr."""
    yield
    assert "ERR" not in capfd.readouterr().err


@pytest.fixture
def export(tmp_path):
    return lambda scene, **options: simlog.convert(scene, tmp_path / "out", format="vtk", **options)


@pytest.mark.parametrize("compression", [None, "none", "small"])
def test_grid_has_its_values_bounds_and_times(smoke, export, compression):
    scene, arrays = smoke()
    path = export(scene, compression=compression)
    times, images = series(path, "grid")
    assert times == [0, 0.5, 1, 1.5, 2]
    for n, image in enumerate(images):
        assert image.GetBounds() == (0, 2, -3, 3, 0, 0)
        np.testing.assert_array_equal(
            cells(image, "density")[:, :, 0], arrays["density"][n], strict=True
        )
        velocity = cells(image, "velocity")[:, :, 0]
        np.testing.assert_array_equal(velocity[..., :2], arrays["velocity"][n])
        assert not velocity[..., 2].any()
        np.testing.assert_array_equal(cells(image, "solid")[:, :, 0], np.eye(8, 6))
        assert image.GetFieldData().GetArray("energy").GetValue(0) == arrays["energy"][n]
        assert image.GetFieldData().GetArray("TimeValue").GetValue(0) == times[n]
    described = json.loads(pathlib.Path(path, "scene.json").read_text())
    assert described["properties"] == scene.properties


def test_axes_go_by_their_names(record, export):
    values = np.random.default_rng(0).random((3, 7, 5, 6))
    state = {
        "u": values,
        "same": values[0],
        "coarse": np.ones((4, 4), np.int16),
        "turn": np.arange(4.0),
    }
    path = export(record([state], annotations={"u": {"dims": ("vector", "z", "y", "x")}}))
    (image,), (coarse,) = series(path, "grid")[1], series(path, "grid_2")[1]
    np.testing.assert_array_equal(cells(image, "u"), values.T)
    np.testing.assert_array_equal(cells(image, "same"), values[0].T)
    assert cells(coarse, "coarse").dtype == np.int16
    assert image.GetFieldData().GetArray("turn").GetTuple(0) == (0, 1, 2, 3)


@pytest.mark.parametrize("size", [2**17, 2**18 + 5])
def test_arrays_of_several_compressed_blocks(record, export, size):
    values = np.random.default_rng(0).random(size)
    (image,) = series(export(record([{"u": values}])), "grid")[1]
    np.testing.assert_array_equal(vtk_to_numpy(image.GetCellData().GetArray("u")), values)


def test_grid_may_be_refined_and_leaves_may_come_and_go(record, export):
    states = [{"u": np.ones((4, 5))}, {"t": np.full((5, 5), "7")}, {"u": np.ones((8, 10))}]
    path = export(record(states, annotations={"u": {"dims": "xy", "bounds": [(0, 1), (0, 2)]}}))
    times, images = series(path, "grid")
    assert times == [0, 2]
    assert [one.GetDimensions() for one in images] == [(5, 6, 1), (9, 11, 1)]
    assert {one.GetBounds() for one in images} == {(0, 1, 0, 2, 0, 0)}
    assert series(path, "values")[1][0].GetFieldData().GetAbstractArray("t").GetValue(0) == "7"


@pytest.mark.parametrize("bounds", [None, {"x": (0, 10)}])
def test_coordinates_that_are_leaves_make_a_rectilinear_grid(record, export, bounds):
    dims = {"u": {"dims": ("x", "y"), "bounds": bounds}, "x": {"dims": ("x",)}}
    values = np.arange(20.0).reshape(4, 5)
    scene = record([{"u": values}], static={"x": np.array([0, 1, 4, 9.0])}, annotations=dims)
    (grid,) = series(export(scene), "grid")[1]
    assert grid.GetPointData().GetArray("u").GetValue(grid.FindPoint((4, 3.5, 0))) == values[2, 3]


def test_particles_carry_their_attributes_as_their_number_changes(record, export):
    random = np.random.default_rng(0)
    states = [
        {"v": random.random((n, 2)), "position": random.random((n, 2)), "id": np.arange(n)}
        | {"density": np.ones((5, 5))}
        for n in (5, 0, 2)
    ]
    path = export(record(states))
    for state, cloud in zip(states, series(path, "particles")[1], strict=True):
        assert cloud.GetNumberOfPoints() == cloud.GetNumberOfVerts() == len(state["id"])
        if len(state["id"]):
            points = vtk_to_numpy(cloud.GetPoints().GetData())
            np.testing.assert_array_equal(points[:, :2], state["position"])
            np.testing.assert_array_equal(
                vtk_to_numpy(cloud.GetPointData().GetArray("v"))[:, :2], state["v"]
            )
            np.testing.assert_array_equal(
                vtk_to_numpy(cloud.GetPointData().GetArray("id")), state["id"]
            )
    assert len(series(path, "grid")[1]) == 3


def test_guessed_positions_are_named_and_can_be_overruled(record, export):
    scene = record([{"a": np.zeros((5, 3)), "b": np.ones((5, 3)), "m": np.arange(5)}])
    with pytest.warns(UserWarning, match="Took 'a' for the positions"):
        export(scene)
    with warnings.catch_warnings(action="error"):
        (cloud,) = series(export(scene, positions="b", overwrite=True), "particles")[1]
    assert cloud.GetPoint(0) == (1, 1, 1)
    assert all(map(cloud.GetPointData().HasArray, "am"))
    with pytest.raises(KeyError, match="positions names 'r'"):
        export(scene, positions="r", overwrite=True)


def test_named_positions_take_a_vector_in_separate_leaves_to_their_particles(record, export):
    scene = record([{"b": np.ones((5, 2)), "vx": np.arange(5.0), "vy": np.full(5, 7.0)}])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        for executor in (None, worker):
            path = export(scene, positions="b", executor=executor, overwrite=True)
            (cloud,) = series(path, "particles")[1]
            assert cloud.GetPointData().GetArray("v").GetTuple(3) == (3, 7, 0)


@pytest.mark.parametrize("boundary", [0, flow.ZERO_GRADIENT, flow.PERIODIC], ids=str)
def test_phiflow_fields_are_centred_as_phiflow_centres_them(record, export, boundary):
    flow.math.seed(0)
    box = flow.Box(y=(0, 3), x=(1, 2))
    velocity = flow.StaggeredGrid(flow.Noise(), boundary, box, y=5, x=4)
    points = flow.math.random_uniform(flow.instance(dots=6), flow.channel(vector="y,x"))
    cloud = flow.PointCloud(flow.Sphere(points, radius=0.1), points * 2)
    path = export(record([{"velocity": velocity, "cloud": cloud}]))
    (image,), (particles,) = series(path, "grid")[1], series(path, "particles")[1]
    assert image.GetBounds() == (1, 2, 0, 3, 0, 0)
    wanted = velocity.at_centers().values.vector["x,y"].numpy("x,y,vector")
    np.testing.assert_allclose(cells(image, "velocity")[:, :, 0, :2], wanted, atol=1e-5)
    wanted = points.vector["x,y"].numpy("dots,vector")
    np.testing.assert_array_equal(vtk_to_numpy(particles.GetPoints().GetData())[:, :2], wanted)
    values = vtk_to_numpy(particles.GetPointData().GetArray("cloud.values"))
    np.testing.assert_array_equal(values[:, :2], 2 * wanted)


@pytest.mark.parametrize("format", ["npz", "phiflow1"])
@pytest.mark.parametrize("store", [None, "log"])
def test_phiflow1_velocity_is_centred_under_either_convention(
    phiflow_scenes, export, tmp_path, format, store
):
    path = phiflow_scenes / "phiflow-1.5.1/smoke/sim_000000"
    scene = simlog.Scene.at(path, format=format)
    source = simlog.convert(scene, tmp_path / "log", format=store) if store else scene
    with pytest.warns(UserWarning, match="Took 'velocity' for a staggered grid"):
        image = series(export(source), "grid")[1][3]
    faces = np.load(path / "velocity_000003.npz")["arr_0"]  # (y, x, (vx, vy))
    wanted = (faces[:-1, :-1, 0] + faces[:-1, 1:, 0]) / 2
    assert wanted.any()
    np.testing.assert_allclose(cells(image, "velocity")[:, :, 0, 0], wanted.T, rtol=1e-6)


def test_names_and_text_stay_text(record, export):
    name = '<a href="x">&ρ\''
    (image,) = series(export(record([{name: np.ones((4, 4)), "note": "</Array> é"}])), "grid")[1]
    assert image.GetCellData().GetArrayName(0) == name
    assert image.GetFieldData().GetAbstractArray("note").GetValue(0) == "</Array> é"


def test_what_vtk_cannot_hold_is_named(record, export):
    def state():
        batch = flow.CenteredGrid(flow.math.zeros(flow.batch(b=2), flow.spatial(x=4, y=4)))
        odd = {"wave": np.ones(5, complex), "phase": np.ones((5,) * 4), "a\x01": 1}
        return {"u": np.ones((4, 4)), "batch": batch, **odd}

    scene = record([state(), state()])
    with pytest.raises(InputError, match="VTK cannot hold") as caught:
        export(scene)
    assert all((repr(name) in str(caught.value)) == (name != "u") for name in state())
    with pytest.warns(UserWarning, match="'batch' \\(it holds a batch"):
        assert len(series(export(scene, skip_unsupported=True), "grid")[1]) == 2


def test_times_that_do_not_rise_give_way_to_frame_numbers(record, export):
    with pytest.warns(UserWarning, match="Frame numbers stand for the times"):
        states = {3: {"u": np.full((5, 6), 1)}, 5: {"u": np.full((5, 6), 2)}}
        times, images = series(export(record(states, dt=0)), "grid")
    assert times == [3, 5]
    assert [one.GetCellData().GetArray("u").GetValue(0) for one in images] == [1, 2]


def test_a_guess_that_a_neighbour_puts_in_doubt_is_said(record, export):
    scene = record([dict.fromkeys("up", np.ones((5, 5)))], annotations={"u": {"dims": "xy"}})
    with pytest.warns(UserWarning, match="axes of 'p' for y, x, as pictures do, .* 'u' are x, y"):
        export(scene)


def test_a_grid_moves_with_its_bounds_or_its_coordinates(record, export):
    def state(n):
        window = flow.CenteredGrid(0, 0, flow.Box(x=(n, n + 1)), x=4)
        return {"window": window, "u": np.ones(5), "height": (n + 1) * np.arange(5.0) ** 2}

    said = {"u": {"dims": ["z"], "coordinates": {"z": "height"}}}
    path = export(record([state(0), state(1)], annotations=said))
    bounds = [[one.GetBounds() for one in series(path, name)[1]] for name in ("grid", "grid_2")]
    assert bounds[0] == [(0, 1, 0, 0, 0, 0), (1, 2, 0, 0, 0, 0)]
    assert bounds[1] == [(0, 0, 0, 0, 0, 16), (0, 0, 0, 0, 0, 32)]


def test_a_chosen_leaf_of_particles_takes_their_positions_along(record, export):
    scene = record([{"position": np.ones((12, 3)), "mass": np.arange(12.0)}])
    (cloud,) = series(export(scene, fields="mass"), "particles")[1]
    assert cloud.GetPointData().GetArray("mass").GetRange() == (0, 11)


@pytest.mark.parametrize("placed", [{}, {"centering": "node"}, {"coordinates": {"y": "lat"}}])
def test_cells_are_hidden_where_all_fields_miss_them_and_a_blow_up_is_not(record, export, placed):
    sea, lat = np.ones((5, 6), bool), np.array([80.0, 40, 30, 0, -5])
    sea[0, :2] = False
    u, v = np.ones((5, 6)), np.ones((5, 6))
    u[4, 5] = v[4, 5] = np.nan
    v[0, 1:3] = -1
    said = {"u": {"valid": "sea"}, "v": {"fill_value": -1}}
    said = {name: {"dims": "yx", **placed, **one} for name, one in said.items()}
    static = {"sea": sea} | ({"lat": lat} if "coordinates" in placed else {})
    (grid,) = series(export(record([{"u": u, "v": v}], static=static, annotations=said)), "grid")[1]
    is_visible = grid.IsPointVisible if placed else grid.IsCellVisible
    row = 4 if "coordinates" in placed else 0  # The latitudes rise in the file.
    assert [n for n in range(30) if not is_visible(n)] == [6 * row + 1]


@pytest.mark.filterwarnings("error::UserWarning")
def test_atoms_have_their_names_and_their_cell_is_no_cloud(record, export):
    state = {"pos": np.ones((5, 3)), "cell": np.eye(3), "name": np.array(list("ABCDE"))}
    path = export(record([state]))
    (cloud,) = series(path, "particles")[1]
    assert cloud.GetPointData().GetAbstractArray("name").GetValue(4) == "E"
    assert cloud.GetFieldData().GetArray("cell").GetNumberOfValues() == 9


@pytest.mark.parametrize("lon", [[170, 175, -180, -175], [5, 0, 355, 350]])
def test_a_map_across_the_date_line_stays_in_one_piece(export, lon):
    lon = np.array(lon, float)
    source = xr.Dataset({"u": (("lat", "lon"), [lon, lon])}, {"lat": [0.0, 1], "lon": lon})
    _, (grid,) = series(export(simlog.Dataset.open(source)[0]), "grid")
    x = vtk_to_numpy(grid.GetXCoordinates())
    assert np.diff(x).tolist() == [5, 5, 5]
    np.testing.assert_array_equal(
        vtk_to_numpy(grid.GetPointData().GetArray("u"))[:4] % 360, x % 360
    )


def test_wavenumbers_in_the_order_of_an_fft_are_sorted(record, export, read_vtk):
    k = np.fft.fftfreq(8) * 8
    annotations = {"P": {"dims": ["ky", "kx"]}}
    scene = record([{"P": 10 * k[:, None] + k}], static={"kx": k, "ky": k}, annotations=annotations)
    found = read_vtk(f"{export(scene)}/grid/grid_000000.vtr")
    x, y, _ = found["Points"].T
    assert x[:8].tolist() == list(range(-4, 4))
    np.testing.assert_array_equal(found["P"], 10 * y + x)


def test_a_curvilinear_grid_goes_on_across_the_date_line(record, export, read_vtk):
    j, i = np.mgrid[:5, :8]
    static = {"lon": (300.0 + 15 * i + j) % 360, "lat": 10.0 * j + i}
    annotations = {"u": {"dims": "yx", "coordinates": {"x": "lon", "y": "lat"}}}
    scene = record([{"u": 300.0 + 15 * i + j}], static=static, annotations=annotations)
    found = read_vtk(f"{export(scene)}/grid/grid_000000.vts")
    np.testing.assert_array_equal(found["Points"][:, 0], found["u"])
