"""Scenes that store the same fields in other ways give the same batches and statistics."""

import pickle

import numpy as np
import pytest
import xarray as xr

from simlog import BatchReader, Dataset, Scene
from simlog.data import Flip, ListStream, NormalizedStream, StaticStream
from simlog.errors import InputError

# [frame, x, y, component], in degC
FIELD = np.random.default_rng(0).integers(-40, 40, (3, 6, 5, 2)).astype(float)
PLAIN = {"dims": "xyc", "components": ["air", "sea"], "bounds": {"x": (0, 6), "y": (0, 5)}}
PLAIN |= {"units": "degC"}


@pytest.fixture
def scene(tmp_path):
    def record(frames, static=None, **about):
        with Scene.create(tmp_path) as made:
            if static:
                made.write_static(static)
            for frame in frames:
                made.write({"u": frame})
            if about:
                made.annotate("u", **about)
        return made

    return record


def stored_otherwise(rng):
    values, about = FIELD, dict(PLAIN, bounds=dict(PLAIN["bounds"]))
    for axis, dim in enumerate("xy", 1):
        if rng.integers(2):
            values, about["bounds"][dim] = np.flip(values, axis), about["bounds"][dim][::-1]
    if rng.integers(2):
        values, about["components"] = values[..., ::-1], ["sea", "air"]
    if rng.integers(2):
        values, about["units"] = values + 273.15, "K"
    else:
        values = values.astype(rng.choice(["i2", "f4"]))
    order = rng.permutation(3)
    about["dims"] = ["xyc"[axis] for axis in order]
    return values.transpose(0, *(order + 1)), about


@pytest.mark.parametrize("seed", range(4))
def test_any_way_of_storing_a_field_gives_the_same_batches_and_statistics(scene, seed):
    rng = np.random.default_rng(seed)
    others = [scene(values, **about) for values, about in map(stored_otherwise, [rng] * 4)]
    dataset = Dataset([scene(FIELD, **PLAIN), *others])
    windows = pickle.loads(pickle.dumps(BatchReader(dataset, "u", frames=3)))
    for batch in (windows[::-1], [windows[n] for n in range(5)]):
        np.testing.assert_allclose(batch, [FIELD] * 5, atol=1e-9)
    np.testing.assert_allclose(BatchReader(dataset[1:], ListStream("u"))[:3], FIELD, atol=1e-9)

    boxes = [FIELD[0, x : x + 6, y : y + 2] for x in [0] for y in range(4)]
    boxes += [box[::-1] for box in boxes]
    for box in BatchReader(dataset, "u", crop=(6, 2), augment=[Flip("x")], shift=3)[:]:
        assert any(np.allclose(box, one) for one in boxes)

    found = dataset.statistics()["u"]
    for statistics, values in ((found, FIELD), (found.delta, np.diff(FIELD, axis=0))):
        for name in ("min", "max", "mean", "std"):
            wanted = getattr(values, name)((0, 1, 2))
            np.testing.assert_allclose(getattr(statistics, name), wanted, atol=1e-9)


def test_latitudes_that_fall_in_one_file_are_reversed_with_their_coordinates():
    coordinates = {"time": np.arange(3.0), "lon": np.arange(6.0), "lat": np.arange(5.0)}
    rising = xr.Dataset({"u": (("time", "lon", "lat"), FIELD[..., 0])}, coordinates)
    dataset = Dataset.open([rising, rising.isel(lat=slice(None, None, -1))])
    u, lat = BatchReader(dataset, ["u", StaticStream("lat")], frames=3)[:]
    np.testing.assert_array_equal(u, [FIELD[..., 0]] * 2)
    np.testing.assert_array_equal(lat, [np.arange(5.0)] * 2)


def test_a_mask_is_transposed_with_its_array(scene):
    masked = np.ma.masked_less(FIELD[:, :5, :, 0], 0)
    dataset = Dataset([scene(masked, dims="xy"), scene(masked.transpose(0, 2, 1), dims="yx")])
    np.testing.assert_array_equal(BatchReader(dataset, "u.mask", frames=3)[:], [masked.mask] * 2)


def test_later_scenes_agree_with_each_other_where_the_first_says_nothing(scene):
    swapped = PLAIN | {"dims": "yxc", "components": ["sea", "air"], "units": "K"}
    other = scene(FIELD.transpose(0, 2, 1, 3)[..., ::-1] + 273.15, **swapped)
    dataset = Dataset([scene(FIELD), scene(FIELD, **PLAIN), other])
    np.testing.assert_allclose(BatchReader(dataset, "u", frames=3)[:], [FIELD] * 3, atol=1e-9)
    np.testing.assert_allclose(dataset.statistics()["u"].std, FIELD.std((0, 1, 2)))


def test_the_parts_of_a_dataset_and_the_users_of_its_statistics_keep_its_units(scene):
    dataset = Dataset([scene([1.0, 3.0], units="km"), scene([1000, 3000], units="m")])
    for part in (*dataset.split(0.5, 0.5), pickle.loads(pickle.dumps(dataset[1:]))):
        assert BatchReader(part, "u")[:].tolist() == [1, 3] and part.statistics()["u"].mean == 2
    assert BatchReader(dataset[1], "u")[:].tolist() == [1000, 3000]
    normal = NormalizedStream("u", Dataset(dataset[0]).statistics())
    assert BatchReader(dataset[1], normal)[:].tolist() == [-1, 1]
    in_metres = NormalizedStream("u", Dataset(dataset[1]).statistics())
    with pytest.raises(InputError, match="differ in its units"):
        BatchReader(dataset, [normal, in_metres])


@pytest.mark.parametrize(
    ("other", "both"),
    [
        ({"units": "m"}, "'m' to 'degC'"),
        ({"components": ["air", "ice"]}, "'sea'.*'ice'"),
        ({"dims": "xzc", "bounds": {"x": (0, 6)}}, "'y'.*'z'"),
    ],
)
def test_what_cannot_be_lined_up_is_refused_until_it_is_left_out(scene, other, both):
    dataset = Dataset([scene(FIELD, **PLAIN), scene(FIELD, **PLAIN | other)])
    for use in (Dataset.statistics, lambda scenes: BatchReader(scenes, "u")):
        with pytest.raises(InputError, match=both) as caught:
            use(dataset)
        assert all(one.path in str(caught.value) for one in dataset)
        use(dataset[1:])


@pytest.mark.parametrize("way", ["masked", "valid", "fill value"])
def test_missing_cells_count_in_no_statistic(scene, way):
    land = np.random.default_rng(1).random(FIELD.shape) < 0.3
    land = np.broadcast_to(land[0, ..., :1], land.shape) if way == "valid" else land
    stored = np.where(land, 1e20, FIELD)
    if way == "masked":
        dataset = Dataset(scene(np.ma.masked_array(stored, land)))
    elif way == "valid":
        dataset = Dataset(scene(stored, {"sea": ~land[0, ..., 0]}, valid="sea"))
    else:
        fill = {"_FillValue": 1e20}
        dataset = Dataset.open(xr.Dataset({"u": (("time", "x", "y", "c"), stored, fill)}))
    assert len(dataset.statistics()) == 1
    found, sea = dataset.statistics("u")["u"], np.ma.masked_array(FIELD, land)
    for statistics, values in ((found, sea), (found.delta, sea[1:] - sea[:-1])):
        for name in ("min", "max", "mean", "std", "count"):
            np.testing.assert_allclose(getattr(statistics, name), getattr(values, name)((0, 1, 2)))


def test_a_fill_value_is_neither_mirrored_nor_converted(scene):
    u = np.where(FIELD < 0, -999, FIELD)
    about = {"dims": ["x", "y", "vector"], "fill_value": -999}
    dataset = Dataset([scene(u, units=units, **about) for units in ("m/s", "km/s")])
    batch = BatchReader(dataset, "u", augment=[Flip()])[:]
    assert (batch == -999).sum((1, 2, 3)).tolist() == (FIELD < 0).sum((1, 2, 3)).tolist() * 2
    assert ((batch < 0) & (batch != -999)).any()


def test_a_component_or_a_leaf_that_is_always_missing_has_no_statistics(scene):
    half = np.ma.masked_array(FIELD, np.broadcast_to([False, True], FIELD.shape))
    found = Dataset(scene(half)).statistics()["u.data"]
    np.testing.assert_allclose(found.mean, [FIELD[..., 0].mean(), np.nan])
    assert found.count.tolist() == [90, 0]
    with pytest.raises(InputError, match="missing in every frame"):
        Dataset(scene(np.ma.masked_all(FIELD.shape))).statistics("u")


def test_a_window_over_frames_that_are_stored_in_other_ways_has_one(scene):
    square = xr.DataArray(FIELD[0, :5, :, 0], dims=("x", "y"), attrs={"units": "km"})
    dataset = Dataset(scene([square, (square.T * 1000).assign_attrs(units="m")]))
    (name,) = dataset.statistics()
    np.testing.assert_allclose(BatchReader(dataset, name, frames=2)[0], [square] * 2)
    np.testing.assert_allclose(dataset.statistics()[name].delta.rms, 0, atol=1e-12)
