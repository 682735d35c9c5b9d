"""The rules by which pictures choose frames, scales, words and places."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simlog
from simlog import _picture
from simlog._model import Survey, TimeUnits
from simlog._picture import Field, MeshField, MeshSeries, StoredCells, ValueRange
from simlog.scene import source_of

NOISE = np.random.default_rng(0).normal(size=(40, 50))


@pytest.fixture
def survey_of(tmp_path):
    def write(frames, static=None, **annotations):
        with simlog.Scene.create(tmp_path) as scene:
            scene.write_static(static or {"seed": 0})
            for name, annotation in annotations.items():
                scene.annotate(name, **annotation)
            for frame in frames:
                scene.write(frame if isinstance(frame, dict) else {"u": frame})
        return Survey(source_of(scene))

    return write


def healthy(frames):
    ranges = ValueRange()
    for frame in frames:
        ranges.add([frame])
    return ranges.healthy()


@pytest.mark.parametrize("growth", [np.linspace(0, 1, 40), np.linspace(0, 1, 40) ** 2, [1] * 10])
def test_growth_that_levels_off_after_a_long_calm_is_no_blow_up(growth):
    frames = [NOISE * size for size in [1e-4] * 100 + list(growth)]
    assert healthy(frames) == (NOISE.min(), NOISE.max())
    assert NOISE.max() <= healthy(frames + [NOISE * 3.0**n for n in range(20)])[1] < 5 * NOISE.max()


def test_a_small_source_sets_the_scale_and_a_fill_value_does_not():
    source, filled = NOISE / 1e4, NOISE.copy()
    source[3, 4], filled[:2] = 1, -9999
    assert healthy([source, source])[1] == 1
    assert healthy([filled, filled]) == (NOISE[2:].min(), NOISE[2:].max())


@settings(max_examples=30)
@given(st.integers(1, 5000), st.sampled_from([8, 32, 500]), st.integers(0, 2**32))
def test_few_frames_tell_the_extremes_and_the_first_fault(count, most, seed):
    random = np.random.default_rng(seed)
    frames, ranges = 3 * np.arange(count), np.sort(random.normal(size=(count, 3)))
    ranges[:, 2] = random.random(count) < 0.01
    found = _picture.notable_frames(frames, most, ranges)
    wanted = [0, -1, ranges[:, 0].argmin(), ranges[:, 1].argmax(), ranges[:, 2].argmax()]
    assert {*frames[wanted]} <= {*found} <= {*frames} and len(found) <= most + 3


def test_labels_are_told_from_counts(survey_of):
    y, x = np.indices((60, 80))
    grains = np.random.default_rng(0).permutation(48)[y // 10 * 8 + x // 10]
    blob = (255 * np.exp(-((x - 40) ** 2 + (y - 30) ** 2) / 40)).astype("u1")
    labels = {"phase": 100 * (x // 30), "grain": grains, "wall": x < 3}
    counts = {"blob": blob, "ramp": x // 2, "floats": 1.0 * (x // 30), "zero": 0 * x}
    survey = survey_of([labels | counts | {"kelvin": x // 30}], kelvin={"units": "K"})
    assert {name for name in survey.leaves if _picture.holds_labels(survey, name)} == {*labels}
    for values in (labels["phase"], grains):
        ranges = ValueRange(labels=True)
        ranges.add([values])
        colours = ranges.scale().colours(np.unique(values)[:18])
        assert len(np.unique(colours, axis=0)) == len(colours)
    starts = [_picture.pixel_starts(60, 7), _picture.pixel_starts(80, 9)]
    assert np.isin(_picture.shrunk(10.0 * (x // 8), starts), 10 * np.arange(10)).all()


@pytest.mark.parametrize("width", [16, 17, 18, 19, 32, 36, 72])
def test_many_labels_in_rows_make_no_stripes(width):
    ranks, ranges = np.arange(12 * width).reshape(12, width), ValueRange(labels=True)
    ranges.add([ranks])
    colours = ranges.scale().colours(ranks)
    for axis in (0, 1):
        assert np.diff(colours, axis=axis).any(axis=-1).mean() > (0.85 if width % 18 else 0.99)


def test_nan_from_the_start_is_land_and_later_nan_is_a_fault(survey_of):
    coast = np.where(np.arange(50) < 10, np.nan, NOISE)
    blown, stray = coast.copy(), NOISE.copy()
    blown[7, 30] = stray[1, 1] = np.nan
    frames = [{"u": u, "stray": stray, "lost": NOISE * np.nan} for u in (coast, coast, blown)]
    survey = survey_of(frames, {"depth": coast, "other": coast[:, ::-1]})
    assert {name for name in survey.leaves if survey.land(name)} == {"u", "depth"}
    assert not Field(StoredCells(survey, "u", 1)).has_faults()
    assert Field(StoredCells(survey, "u", 2)).has_faults()
    assert _picture.first_fault(survey, "u", 2)[0] == (7, 30)
    scene = simlog.Scene.at(survey.source.path)
    assert _picture.frame_ranges(survey, "u", [0, 1, 2], scene.ranges)[:, 2].tolist() == [0, 0, 1]
    report = simlog.verify(scene, finite=True)
    found = {one.leaf: (one.frame, one.position) for one in report.not_finite}
    assert found == {
        "other": (None, (0, 40)),
        "stray": (0, (1, 1)),
        "lost": (0, (0, 0)),
        "u": (0, (0, 0)),
        "depth": (None, (0, 0)),
    }
    assert "If that is land, say so with annotate('u', " in str(report)


@pytest.mark.parametrize(
    ("units", "window", "labels"),
    [
        (("seconds since 1970-01-01",), (1577836830, 1577837100), "00:01 00:02 00:03 00:04 00:05"),
        (("days since 2001-02-27", "360_day"), (0, 4), "02-27 02-28 02-29 02-30 03-01"),
        (("days since 2000-01-15",), (0, 400), "2000-04 2000-07 2000-10 2001-01"),
    ],
)
def test_an_axis_of_dates_has_round_ticks_in_its_own_calendar(units, window, labels):
    ticks, _ = _picture.date_ticks(TimeUnits(*units), window, 5)
    assert [label for _, label in ticks] == labels.split()
    assert all(label in TimeUnits(*units).show(time) for time, label in ticks)


@given(st.floats(-1e12, 1e12), st.floats(1e-3, 1e6))
def test_neighbours_are_told_apart(value, step):
    assert abs(float(_picture.number_text(value, step)) - value) < step / 2


def test_a_place_is_found_on_other_grids_and_meshes(survey_of):
    y, x = np.indices((11, 21)) / 5
    corner = (np.arange(10)[:, None] * 21 + np.arange(20)).reshape(-1, 1)
    static = {"xy": np.stack([x, y], -1).reshape(-1, 2), "quads": np.add(corner, [0, 1, 22, 21])}
    mesh = {"mesh": simlog.Mesh("xy", "quads", "quad")}
    shapes = {"coarse": (2, 4), "turned": (40, 20), "half": (2, 4), "curved": (11, 21)}
    shapes |= {"nodes": (231,), "cells": (200,), "alike": (2, 4), "bare": (4, 8)}
    box = {"bounds": {"x": (0, 4), "y": (0, 2)}, "bounds_units": "m"}
    survey = survey_of(
        [{name: np.zeros(shape) for name, shape in shapes.items()}],
        static | {"east": x + y / 2, "north": y},
        coarse={"dims": "yx", **box},
        turned={"dims": "xy", "bounds": {"x": (0, 4), "y": (2, 0)}},
        half={"dims": "yx", "bounds": {"x": (0, 2), "y": (0, 2)}},
        curved={"dims": "yx", "coordinates": {"x": "east", "y": "north"}},
        nodes=mesh,
        cells=mesh,
    )

    def cell(name, x, y):
        field = Field(StoredCells(survey, name, 0))
        on = field.leaf.mesh and MeshField(MeshSeries(survey, field.leaf.mesh, [0]), field, 0)
        place = _picture.place_of(Field(StoredCells(survey, "coarse", 0)), {"y": 0, "x": 2})
        place = [one._replace(position=at) for one, at in zip(place, (y, x), strict=True)]
        return _picture.cell_at(field, place, on)

    assert cell("turned", 2.55, 0.45) == {"x": 25, "y": 15}
    assert cell("curved", 2.58, 0.42) == {"x": 12, "y": 2}
    assert cell("nodes", 2.55, 0.45) == {"n": 2 * 21 + 13}
    assert cell("cells", 2.55, 0.45) == {"n": 2 * 20 + 12}
    assert cell("alike", 2.55, 0.45) == {"y": 0, "x": 2}
    for name, x in [("half", 2.5), ("curved", 0.1), ("nodes", 4.1), ("bare", 1)]:
        with pytest.raises(_picture.NoSuchPlace):
            cell(name, x, 1.5)


def test_a_projection_shows_a_dip_on_a_slope_and_a_blob_that_fills_its_lines(survey_of):
    z, y, x = np.indices((20, 20, 20)) - 9.5
    ball, slope = 1.0 * (x**2 + y**2 + z**2 < 81), 300 + x
    slope[4, 5, 17] -= 2
    survey = survey_of([{"ball": ball, "slope": slope}])
    for name, wanted in {"ball": ball.max(0), "slope": slope.min(0)}.items():
        field = Field(StoredCells(survey, name, 0))
        view = _picture.Projection(field, field.leaf.space_xyz, {"z": 0}, "")
        assert np.array_equal(view.values(), wanted)
    assert view.pick([17, 5]) == {"x": 17, "y": 5, "z": 4}
