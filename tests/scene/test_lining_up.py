"""The frames of a leaf, and the scenes of a batch, in other units or orders of axes."""

import numpy as np
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import simlog
from simlog import Scene, SceneBatch
from simlog.errors import InputError
from simlog.scene._agreement import Agreement

pytestmark = pytest.mark.heavy

UNITS = pint.UnitRegistry()
COORDS = {"x": [0.0, 1, 2, 3, 4], "y": [0.0, 1, 3, 7, 8, 9], "species": ["prey", "predator"]}


def recorded(folder, *values, **annotation):
    with Scene.create(folder) as scene:
        scene.annotate("u", **annotation)
        for value in values:
            scene.write({"u": value, "step": 1})
    return scene


def disguised(rng, field):
    """The same field, with its axes in any order and direction, in kelvin or in Celsius."""
    field = field.transpose(*rng.permutation(field.dims))
    field = field.isel({dim: slice(None, None, rng.choice([1, -1])) for dim in field.dims})
    return (field - 273.15).assign_attrs(units="degC") if rng.random() < 0.5 else field


def fields(seed, count):
    rng = np.random.default_rng(seed)
    truth = 300 + rng.random((count, 5, 6, 2))
    plain = [xr.DataArray(one, COORDS, tuple(COORDS), attrs={"units": "K"}) for one in truth]
    return truth, [plain[0], *(disguised(rng, one) for one in plain[1:])]


@pytest.mark.parametrize("seed", range(2))
def test_whatever_reads_many_frames_lines_them_up_with_the_first(tmp_path, seed):
    truth, given = fields(seed, 6)
    scene, name = Scene.at(recorded(tmp_path, *given).path), "u.values"
    assert_allclose(scene.read_frames(name), truth)
    assert_allclose(scene.read_frames(name, [4, 1], region=np.s_[1:3, 5]), truth[[4, 1], 1:3, 5])
    assert_allclose(scene.read_frames(name, region=([0, 4], [1, 2])), truth[:, [0, 4], [1, 2]])
    assert_array_equal(scene.read_frames("u.y"), [COORDS["y"]] * 6)
    assert_allclose(scene.ranges(name).min, truth.min((1, 2, 3)))
    assert_allclose(scene.table(name).iloc[:, 1:], truth.reshape(6, -1))
    assert_allclose(simlog.BatchReader(scene, name)[:], truth)
    assert_allclose(simlog.Dataset(scene).statistics(name)[name].mean, truth.mean((0, 1, 2)))
    assert_allclose(xr.open_dataset(scene.path, engine="simlog")[name], truth)


def test_one_frame_and_a_copy_keep_what_was_written(tmp_path):
    _, given = fields(0, 4)
    scene = recorded(tmp_path, *given)
    copy = Scene.at(simlog.convert(scene, tmp_path / "copy", compression="small"))
    for frame, field in enumerate(given):
        for one in (scene, copy):
            xr.testing.assert_identical(one.read({"u": field}, frame)["u"], field)


def test_integers_and_frames_without_a_unit_are_stacked_in_the_first_unit(tmp_path):
    scene = recorded(tmp_path, 1, 2 * UNITS.km, 2500 * UNITS.m)
    assert scene.read_frames("u").tolist() == [1, 2, 2.5]


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (np.ones(2) * UNITS.m, np.ones(2) * UNITS.s, "from 'second' to 'meter'"),
        (xr.DataArray(np.ones(5), dims="x"), xr.DataArray(np.ones(5), dims="y"), "'x'.* and .*'y'"),
    ],
)
def test_frames_that_cannot_be_lined_up_are_refused(tmp_path, monkeypatch, first, second, words):
    with Scene.at(recorded(tmp_path, first).path) as scene:
        with pytest.raises(InputError, match=words):
            scene.write({"u": second})
        assert scene.frames == [0]
        # An earlier release has stored such frames.
        monkeypatch.setattr(Agreement, "require", lambda *arguments: None)
        scene.write({"u": second, "step": 2})
    with pytest.raises(InputError, match=words):
        scene.read_frames("u")
    assert scene.read_frames("step").tolist() == [1, 2] and simlog.info(scene).ok
    assert_array_equal(scene.read_array("u", 1), 1)


def test_a_leaf_may_change_its_meaning_once_no_frame_has_the_old_one(tmp_path):
    with recorded(tmp_path, 1 * UNITS.m) as scene:
        scene.write({"u": 1 * UNITS.s}, frame=0)
        scene.rewind(-1)
        scene.write({"u": 1 * UNITS.kg})
    assert scene.describe("u").units == "kilogram"


def test_an_annotation_cannot_make_kilometres_into_metres(tmp_path):
    with pytest.raises(InputError, match="quantity in 'kilometer'.* units 'm'"):
        recorded(tmp_path, 1 * UNITS.km, units="m")
    scene = recorded(tmp_path, 1 * UNITS.km, units="km")
    with pytest.raises(InputError, match="quantity in 'kilometer'.* units 'm'"):
        scene.annotate("u", units="m")


@pytest.mark.parametrize("seed", range(2))
def test_a_batch_lines_its_scenes_up_with_the_first(tmp_path, seed):
    truth, given = fields(seed, 4)
    batch, name = SceneBatch([recorded(tmp_path, one) for one in given]), "u.values"
    assert_allclose(batch.read_array(name, 0), truth)
    assert_allclose(batch.read_array(name, 0, region=np.s_[1, 2:]), truth[:, 1, 2:])
    assert_allclose(batch.read_frames(name), truth[None])
    assert_allclose(batch.ranges(name).max, truth.max((1, 2, 3))[None])
    assert_allclose(batch.table(name).iloc[:, 1:], truth.reshape(4, -1))


def test_a_batch_goes_by_annotations_too(tmp_path):
    u = np.arange(25.0).reshape(5, 5)
    first = recorded(tmp_path, u, dims="yx", units="km")
    batch = SceneBatch([first, recorded(tmp_path, 1000 * u.T, dims="xy", units="m")])
    assert_array_equal(batch.read()["u"], [u, u])
    batch = SceneBatch([first, recorded(tmp_path, u, units="s")])
    for read in (batch.read, lambda: batch.read_frames("u"), lambda: batch.ranges("u")):
        with pytest.raises(InputError, match="from 's' to 'km'"):
            read()
    assert batch.table()["step"].tolist() == [1, 1]


def test_a_write_that_one_scene_of_a_batch_refuses_reaches_none(tmp_path):
    batch = SceneBatch([recorded(tmp_path, np.ones(2) * unit) for unit in (UNITS.m, UNITS.s)])
    with batch, pytest.raises(InputError, match="from 'meter' to 'second'"):
        batch.write({"u": np.ones((2, 2)) * UNITS.m})
    assert [scene.frames for scene in batch] == [[0], [0]]


def test_the_table_of_a_batch_has_its_times_in_one_unit(tmp_path):
    with SceneBatch([Scene.create(tmp_path, time_units=one) for one in ("h", "min")]) as batch:
        batch.write(np.zeros(2), time=2 * UNITS.hour)
    assert batch.table()["time"].tolist() == [2, 2]


def test_lining_up_keeps_fill_values_and_the_dtype_of_a_mask(tmp_path):
    heights, sea = np.array([[1.0, -999, 3], [4, 5, 6]]), np.ones((2, 3), bool)
    with Scene.create(tmp_path) as scene:
        scene.annotate("h", dims="yx", units="km", fill_value=-999, valid="sea")
        scene.write({"h": heights, "sea": sea})
    with Scene.create(tmp_path) as scene:
        scene.annotate("h", dims="xy", units="m", fill_value=-999, valid="sea")
        scene.write({"h": np.where(heights < 0, -999, 1000 * heights).T, "sea": sea.T})
    batch, masks = simlog.BatchReader(simlog.Dataset.load(tmp_path), ("h", "sea"))[:]
    assert batch.tolist() == [heights.tolist()] * 2 and masks.dtype == bool


def test_another_unit_for_a_leaf_that_has_frames_is_refused_until_the_first_is_cleared(tmp_path):
    with Scene.create(tmp_path) as scene:
        scene.annotate("h", units="km")
        scene.annotate("h", units="m")
        scene.write({"h": 1000.0})
        scene.annotate("h", units="metre")
        with pytest.raises(InputError, match="would turn the values that it has"):
            scene.annotate("h", units="km")
        scene.annotate("h", units="")
        scene.annotate("h", units="km")
    assert scene.describe("h").units == "km"
