import json
import pickle

import ml_dtypes
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import simlog
from simlog._format.log import LogStore
from simlog._storage._remote import Remote
from simlog.errors import InputError


def opened(scene, **options):
    return xr.open_dataset(scene.path, engine="simlog", **options)


@pytest.mark.parametrize("format", ["log", "npz"])
def test_scene_shows_with_coordinates_annotations_and_properties(smoke, format):
    scene, arrays = smoke(format=format)
    dataset = opened(scene)
    assert list(dataset.data_vars) == ["density", "velocity", "energy", "solid"]
    assert dataset.velocity.dims == ("frame", "x", "y", "vector")
    assert dataset.solid.dims == ("x", "y")
    for name, array in arrays.items():
        np.testing.assert_array_equal(dataset[name].values, array, strict=True)
    np.testing.assert_array_equal(dataset.solid.values, np.eye(8, 6, dtype=bool), strict=True)
    assert dataset.frame.values.tolist() == [0, 2, 4, 6, 8]
    assert dataset.time.values.tolist() == [0, 0.5, 1, 1.5, 2]
    assert dataset.y.values.tolist() == [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]
    assert dataset.density.attrs["units"] == "kg/m^3"
    assert json.loads(dataset.density.boundary) == {"x": "periodic", "y": ["wall", "open"]}
    assert dataset.attrs == {"viscosity": 0.5, "solver": '{"name": "<stable> & fluids"}'}
    assert xr.open_dataset(scene.path).identical(dataset)


def test_nothing_is_decoded_until_it_is_used(smoke, monkeypatch):
    scene, arrays = smoke()
    reads, read = [], LogStore.read

    def counted(store, frames, wanted, rows=None):
        reads.extend((frames, one.name, one.region.picks) for one in wanted)
        return read(store, frames, wanted, rows)

    monkeypatch.setattr(LogStore, "read", counted)
    monkeypatch.setattr(LogStore, "glance", lambda *_: None)  # So every read is counted.
    part = opened(scene).density.sel(frame=4).isel(x=slice(2, 5))
    repr(opened(scene, chunks={}))
    assert reads == []
    np.testing.assert_array_equal(part.values, arrays["density"][2, 2:5])
    assert reads == [([4], "density", (range(2, 5), range(6)))]


@pytest.mark.parametrize("chunks", [{}, "auto", {"frame": 2, "x": 3}])
@pytest.mark.filterwarnings("ignore:The specified chunks")
def test_dask_chunks_survive_pickling(record, chunks):
    fields = np.random.default_rng(0).random((5, 8, 6))
    states = [{"u": one, "phase": "é" * n} for n, one in enumerate(fields)]
    scene = record(states, annotations={"u": {"dims": ("x", "y")}})
    dataset = pickle.loads(pickle.dumps(opened(scene, chunks=chunks)))
    assert dataset.u.chunks is not None
    np.testing.assert_allclose(dataset.u.mean("frame").compute(), fields.mean(0))
    assert dataset.phase.values.tolist() == ["é" * n for n in range(5)]


def indices(length):
    inside = st.integers(-length, length - 1)
    ends = st.none() | st.integers(-length, length)
    forward = st.builds(slice, ends, ends, st.sampled_from([None, 2, 3]))
    return inside | forward | st.just(slice(None, None, -1)) | st.lists(inside, max_size=5)


@pytest.fixture(scope="module")
def lazy_and_loaded(tmp_path_factory):
    values = np.arange(5 * 7 * 4.0).reshape(5, 7, 4)
    ragged = np.full_like(values, np.nan)
    with simlog.Scene.create(tmp_path_factory.mktemp("runs")) as scene:
        scene.write_static({"mesh": values[0]})
        for frame, rows in enumerate([7, 0, 3, None, 7]):
            extra = {"ragged": None if rows is None else values[frame, :rows]}
            scene.write({"full": values[frame], **extra})
            ragged[frame, : rows or 0] = values[frame, : rows or 0]
    return opened(scene, cache=False), {"full": values, "ragged": ragged, "mesh": values[0]}


@settings(max_examples=120)
@given(key=st.tuples(indices(5), indices(7), indices(4)))
def test_any_index_gives_what_it_gives_in_memory(lazy_and_loaded, key):
    dataset, arrays = lazy_and_loaded
    for name, array in arrays.items():
        lazy, index = dataset[name].variable, key[-array.ndim :]
        wanted = xr.Variable(lazy.dims, array)[index].values
        np.testing.assert_array_equal(lazy[index].values, wanted, strict=True)


def test_leaves_of_varying_shape_are_padded_and_counted(record):
    states = [
        {"position": np.full((n, 2), n, np.float32), "id": np.arange(n, dtype=np.int32)}
        for n in (2, 0, 3)
    ]
    dims = {"position": {"dims": ("particle", "vector")}, "id": {"dims": ("particle",)}}
    dims["position"]["bounds"] = [(0, 1), (0, 1)]
    dataset = opened(record(states, annotations=dims))
    assert dataset.position.dims == ("frame", "particle", "vector")
    assert list(dataset.coords) == ["frame", "particle_count"]
    assert dataset.particle_count.values.tolist() == [2, 0, 3]
    nan = np.nan
    np.testing.assert_array_equal(dataset.id, [[0, 1, nan], [nan, nan, nan], [0, 1, 2]])


def test_a_leaf_that_is_none_at_times_says_where_it_is(record):
    dataset = opened(record([{"a": 1.0, "b": None}, {"a": 2, "b": 5}, {"a": 3.5, "b": None}]))
    assert dataset.a.values.tolist() == [1, 2, 3.5]
    np.testing.assert_array_equal(dataset.b, [np.nan, 5, np.nan])
    assert dataset.b_present.values.tolist() == [False, True, False]
    assert "time" not in dataset.coords


def test_padding_never_rounds_an_integer(record):
    dataset = opened(record([{"id": np.array([2**53 + 1])}, {"id": np.array([1, 2])}]))
    with pytest.raises(InputError, match="'id' .* cannot hold its value 9007199254740993"):
        dataset.id.load()


def test_what_is_no_array_is_named(record):
    scene = record(
        [{"u": 1.0, "rng": np.random.default_rng(0), "w": np.ones((2,) * n)} for n in (1, 2)]
    )
    with pytest.warns(UserWarning, match="'rng': it is a random generator; 'w': its number of"):
        assert list(opened(scene)) == ["u"]


@pytest.mark.filterwarnings("error")
def test_dropped_leaves_raise_no_warning(record):
    scene = record([{"u": 1.0, "v": 2.0, "state": {"rng": np.random.default_rng(0)}}], dt=1)
    assert list(opened(scene, drop_variables=["state", "v", "time"]).variables) == ["u", "frame"]


def test_names_never_collide(record):
    state = {"time": 7.0, "frame": 9, "x": np.ones(4), "fine": np.ones(8), "axis": np.ones(3)}
    dims = {name: {"dims": ("x",), "bounds": [(0, 1)]} for name in ("x", "fine")}
    dims |= {"axis": {"dims": ("z",)}, "z": {"dims": ("z",)}}
    dataset = opened(record([state], dt=1, static={"z": np.array([1, 4, 9])}, annotations=dims))
    assert (dataset.time.item(), dataset.time_.item()) == (0, 7)
    assert (dataset.frame.item(), dataset.frame_.item()) == (0, 9)
    assert dataset.x.dims == ("frame", "x_x") and dataset.fine.dims == ("frame", "x_fine")
    assert dataset.axis.sel(z=9).item() == 1
    assert opened(record([{"time": 0.5, "u": 1}])).u.time.item() == 0.5


def test_unusual_dtypes_keep_their_values(record):
    state = {
        "half": np.array([1.5, -2], ml_dtypes.bfloat16),
        "big": np.array([1, 2], ">i2"),
        "day": np.array(["2020-01-02", "NaT"], "M8[s]"),
        "names": np.array(["a", "bc"]),
    }
    dataset = opened(record([state])).isel(frame=0)
    for name, array in state.items():
        assert dataset[name].values.tolist() == array.tolist()
    assert dataset.half.dtype == np.float32


def test_scene_without_frames_opens(record):
    dataset = opened(record([], static={"mesh": np.ones(7)}))
    assert dict(dataset.sizes) == {"frame": 0, "x": 7}


def test_damage_raises_when_it_is_read(record, tmp_path):
    scene = record([{"u": np.full(100_000, n, float)} for n in range(2)], compression="none")
    with open(f"{scene.path}/store/000001.log", "r+b") as file:
        file.seek(400_000)
        file.write(b"!")
    dataset = opened(scene)
    assert dataset.u[1].values.sum() == 100_000
    with pytest.raises(simlog.CorruptSceneError, match="frame 0, leaf 'u'"):
        dataset.u[0].load()


def test_phiflow_scene_opens_with_faces_apart_from_centres(phiflow_scenes):
    path = next(phiflow_scenes.glob("phiflow-3.4.0/*/sim_000000/velocity_000000.npz"))
    dataset = xr.open_dataset(path.parent, engine="simlog")
    with np.load(path) as stored:
        np.testing.assert_array_equal(dataset.velocity[0], stored["data"])
        assert dataset.x_face.values[[0, -1]].tolist() == [stored["lower"][0], stored["upper"][0]]


def test_scene_object_keeps_its_convention(phiflow_scenes):
    scene = simlog.Scene.at(phiflow_scenes / "phiflow-1.5.1/smoke/sim_000000", format="phiflow1")
    for dataset in (
        xr.open_dataset(scene, engine="simlog", chunks={}),
        opened(scene, format="phiflow1"),
    ):
        assert dataset.density.dims == ("frame", "batch", "y", "x", "vector")
        np.testing.assert_array_equal(dataset.velocity, scene.read_frames("velocity"))


def test_directory_opens_as_a_tree(smoke, tmp_path):
    _, (_, arrays) = smoke(0), smoke(1, count=3)
    tree = xr.open_datatree(tmp_path / "runs", engine="simlog")
    assert list(tree) == ["sim_000000", "sim_000001"]
    np.testing.assert_array_equal(tree["sim_000001"].density, arrays["density"])


def test_url_opens_in_as_many_requests_for_any_length(smoke, url, monkeypatch):
    requests, request = [], Remote.request
    counts = []
    for count in (50, 150):
        scene, arrays = smoke(count=count)
        simlog.convert(scene, f"{url}/{count}")
        with monkeypatch.context() as patch:
            patch.setattr(Remote, "request", lambda *a: requests.append(a) or request(*a))
            dataset = xr.open_dataset(f"{url}/{count}", engine="simlog")
        counts.append(len(requests))
        requests.clear()
        np.testing.assert_array_equal(dataset.velocity, arrays["velocity"])
    assert counts[0] > 0 and counts[1] <= counts[0] + 2  # Two frames may share a fetched block.


def test_change_of_shape_that_the_sample_missed_is_an_error(record, url):
    simlog.convert(record([{"u": np.ones(n)} for n in (6, 7, 6, 6, 6)]), url)
    with pytest.raises(InputError, match=r"\(7,\) at frame 1.*shapes='all'"):
        xr.open_dataset(url, engine="simlog").load()
    dataset = xr.open_dataset(url, engine="simlog", shapes="all")
    assert dataset.u.count("x").values.tolist() == [6, 7, 6, 6, 6]


def test_listing_engines_does_not_load_the_scene_layer(run_python):
    run_python("""
        import sys, xarray
        assert "simlog" in xarray.backends.list_engines()
        assert "simlog.scene" not in sys.modules
    """)


def _weather(levels):
    coords = {"lat": ("lat", [60.1, 0.1, -59.9], {"units": "degree"}), "level": levels}
    return xr.Dataset({"T": (("level", "lat"), np.arange(12.0).reshape(4, 3))}, coords)


def test_a_recorded_dataset_keeps_its_axes(record):
    weather = _weather([1000, 850, 500, 50])
    back = opened(record([weather] * 2)).isel(frame=1, drop=True)
    xr.testing.assert_equal(back, weather)
    assert back.lat.units == "degree" and back.level.dtype == weather.level.dtype


def test_axes_of_recorded_datasets_are_shared_only_if_they_are_the_same(record):
    low, high = _weather([1000, 850, 500, 50]), _weather([40, 20, 10, 1])
    back = opened(record([{"low": low, "high": high}] * 2))
    for name, one in (("low.T", low), ("high.T", high)):
        assert back[name].dims[2] == "lat"
        assert back[back[name].dims[1]].values.tolist() == one.level.values.tolist()


def test_an_axis_that_moves_ever_so_little_is_in_each_frame(record):
    levels = [[0, 1, 2, 3.0], [0, 1 + 1e-9, 2, 3]]
    assert opened(record(list(map(_weather, levels))))["level"].values.tolist() == levels
