import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib import colormaps

import simlog
from simlog._picture import MISSING_COLOUR, NAN_COLOUR, Scale, SteadyRange, grid_views, palette
from simlog.errors import InputError
from simlog.summary._card import draw
from simlog.summary._leaves import as_fields
from simlog.summary._logged_arrays import SceneNotes

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def drawn(writer, read):
    def picture(array, **options):
        tag = f"field{len(read().tags()['images'])}"
        writer.field(tag, array, 0, **options)
        return read().images(tag)[0].pixels()

    return picture


def field_of(array, dims=None):
    ((_, field),) = as_fields("f", array, dims, SceneNotes({}), pytest.fail)
    return field


def views(array, dims=None):
    return grid_views(field_of(array, dims), {})


def quadrants(picture):
    """The colours of a 2 by 2 field, top row first."""
    return picture[68:197:128, 68:197:128].astype(int)


def colours(name, fractions):
    return colormaps[name](np.array(fractions, float))[..., :3] * 255


def test_x_runs_right_and_y_runs_up_whatever_the_axis_order(drawn):
    by_y_then_x = np.array([[0, 1], [2, 3]])
    expected = colours("viridis", [[2 / 3, 1], [0, 1 / 3]])
    for array, dims in [
        (by_y_then_x, None),
        (by_y_then_x, "yx"),
        (by_y_then_x.T, ("x", "y")),
        (by_y_then_x.T, "x, z"),
        (by_y_then_x[::-1], ("row", "col")),
        (by_y_then_x.T[None, ..., None], ("batch", "x", "y", "vector")),
    ]:
        np.testing.assert_allclose(quadrants(drawn(array, dims=dims)), expected, atol=1)


def test_signed_data_diverges_around_zero(drawn):
    expected = colours("RdBu_r", [[0.75, 1], [0.25, 0.5]])
    np.testing.assert_allclose(quadrants(drawn([[-1, 0], [1, 2]])), expected, atol=3)


def test_a_slight_undershoot_does_not_count_as_signed(drawn):
    expected = colours("viridis", [[1, 1], [0, 0]])
    np.testing.assert_allclose(quadrants(drawn([[-1e-6, 0], [1, 1]])), expected, atol=1)


def test_limits_and_colour_map_can_be_chosen(drawn):
    picture = drawn([[-5, 0], [10, np.inf]], limits=(0, 30), colormap="magma_r")
    expected = colours("magma_r", [[1 / 3, 1], [0, 0]])
    np.testing.assert_allclose(quadrants(picture), expected, atol=1)


def test_nan_and_masked_cells_have_colours_that_no_value_has(drawn):
    picture = drawn(np.ma.array([[np.nan, 1], [2, 3]], mask=[[0, 0], [0, 1]]))
    assert (quadrants(picture) == NAN_COLOUR).all(axis=-1).tolist() == [[0, 0], [1, 0]]
    assert (quadrants(picture) == MISSING_COLOUR).all(axis=-1).tolist() == [[0, 1], [0, 0]]
    for name in ("viridis", "RdBu_r"):
        for colour, least in ((NAN_COLOUR, 100), (MISSING_COLOUR, 60)):
            assert np.abs(palette(name)[:256].astype(int) - colour).sum(axis=1).min() > least


def test_one_nan_shows_in_a_field_that_is_shrunk(drawn):
    large = np.ones((100, 3001))
    large[50, 1501] = np.nan
    picture = drawn(large)
    assert picture.shape[1] < 1200 and (picture == NAN_COLOUR).all(axis=-1).any()


def test_the_scale_is_a_bar_with_figures(drawn):
    one, other = drawn([[0, 1], [2, 3]]), drawn([[0, 100], [200, 300]])
    np.testing.assert_allclose(one[4:260, 276], colours("viridis", np.linspace(1, 0, 256)), atol=1)
    changed = np.flatnonzero((one != other).any(axis=(0, 2)))
    assert changed.size and changed.min() > 280
    assert Scale(-2.5, 2.5, "").labels() == ["2.5", "0", "-2.5"]
    assert Scale(1000, 1000.5, "").labels() == ["1000.5", "1000.2", "1000"]
    assert Scale(1, 1 + 2e-12, "").labels() == ["+2e-12", "+1e-12", "1"]


def test_vectors_and_complex_numbers_show_their_magnitude():
    vectors = np.random.default_rng(0).normal(size=(5, 6, 2))
    for array, dims in [(vectors, None), (vectors.T, "cxy"), (vectors @ [1, 1j], None)]:
        (plane,) = views(array, dims)
        np.testing.assert_allclose(plane.values(), np.linalg.norm(vectors, axis=-1))


def test_a_volume_shows_its_three_mid_slices():
    volume = np.arange(5 * 5 * 6).reshape(5, 5, 6)
    for shown in (views(volume), views(volume.T, "xyz")):
        assert [(plane.x.name, plane.y.name, *plane.notes) for plane in shown] == [
            ("x", "y", "z index 2"),
            ("x", "z", "y index 2"),
            ("y", "z", "x index 3"),
        ]
        for plane, cut in zip(shown, [volume[2], volume[:, 2], volume[..., 3]], strict=True):
            np.testing.assert_array_equal(plane.values(), cut)


def test_one_axis_gives_a_curve(drawn):
    line = np.argwhere(drawn(np.linspace(0, 1, 50)).astype(int) @ [-1, 0, 1] > 60)
    assert np.corrcoef(line.T)[0, 1] < -0.99  # Rows count down, so a rising line has this sign.


def test_the_range_widens_at_once_and_narrows_slowly():
    steady = SteadyRange()
    scales = [steady.update([np.array([1, high])]) for high in [2, 10, np.nan, *[2] * 200]]
    highs = np.array([scale.high for scale in scales])
    assert highs[:2].tolist() == [2, 10] and highs[3] > 9
    assert (np.diff(highs[1:]) < 0).all() and highs[-1] == pytest.approx(2, abs=1e-3)
    assert [scale.low for scale in scales] == pytest.approx([1] * len(scales))


def test_each_tag_has_its_own_range_until_a_rewind(writer, read):
    writer.field("a", [[0, 1e9]], 1)
    writer.field("a", [[0, 1]], 2)
    writer.field("b", [[0, 1]], 0)
    after_a_peak, alone = read().images("a")[1].pixels(), read().images("b")[0].pixels()
    writer.rewind(0)
    writer.field("a", [[0, 1]], 1)
    assert not np.array_equal(after_a_peak, alone)
    np.testing.assert_array_equal(read().images("a")[0].pixels(), alone)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(arrays(st.sampled_from(["f8", "f2", "i8", "?"]), array_shapes(max_dims=3, max_side=4)))
def test_any_values_give_a_picture_whose_size_depends_on_the_shape_alone(array):
    steady = SteadyRange()
    pictures = []
    for each in (array, np.zeros(array.shape), array):
        shown = views(each, "zyx"[-each.ndim :])
        scale = steady.update(plane.values() for plane in shown)
        assert -np.inf < scale.low < scale.high < np.inf
        pictures.append(draw(field_of(each, "zyx"[-each.ndim :]), shown, scale))
    assert len({picture.shape for picture in pictures}) == 1


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ((), {}, "Cannot tell the axes of the field 'f'"),
        ((4, 4, 4, 4), {}, "dims="),
        ((0, 4), {}, "nothing to draw"),
        ((4, 4), {"dims": "xyz"}, "2 different names"),
        ((4, 4), {"dims": 2}, "2 different names"),
        ((4, 4), {"colormap": ["red"]}, "no colour map"),
        ((4, 4), {"limits": (1, 1)}, "lowest first"),
        ((4, 4), {"colormap": "virdis"}, "no colour map 'virdis'"),
    ],
)
def test_bad_fields_are_refused(writer, shape, options, words):
    with pytest.raises(InputError, match=words):
        writer.field("f", np.zeros(shape), 0, **options)


def test_valid_cells_come_from_the_logged_state_or_else_from_the_scene(tmp_path):
    u, sea = np.arange(4.0).reshape(2, 2), np.array([[True, False], [True, True]])
    with simlog.Scene.open(tmp_path / "run", background=True) as scene:
        scene.annotate("u", dims="yx", valid="sea")
        with pytest.warns(RuntimeWarning, match="needs the leaf 'sea'"):
            scene.summaries("sim").log({"u": u}, 0)
        scene.write_static({"sea": sea})
        scene.summaries("sim").log({"u": u}, 1)
        scene.summaries("sim").log({"u": u, "sea": sea.T}, 2)
    images = simlog.EventReader(tmp_path / "run/summary/sim").images("u")
    grey = [(quadrants(one.pixels()) == MISSING_COLOUR).all(axis=-1)[::-1] for one in images]
    assert np.array_equal(grey, [np.zeros((2, 2)), ~sea, ~sea.T])
