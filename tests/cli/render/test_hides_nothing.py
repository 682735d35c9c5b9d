"""What goes wrong in a run can be seen in its picture, and so can the rest."""

import numpy as np
import pytest

MAGENTA, YELLOW, PURPLE = (255, 0, 255), (253, 231, 37), (68, 1, 84)
WAVE = np.add.outer(np.sin(np.arange(48) / 7), np.sin(np.arange(64) / 10)) + 2

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def spoilt(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize("output", ["out.png", "out.gif"])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize(
    ("shape", "index", "flags"),
    [
        ((700, 900), (699, 0), []),
        ((40_000,), 12_345, []),
        ((24, 48, 96), (3, 5, 7), []),
        ((9, 8, 7, 3), (1, 1, 1, 2), []),
        ((5, 30, 30), (0, 3, 3), ["--dims", "batch,y,x"]),
    ],
)
def test_one_value_that_is_not_finite_shows(render, record, shape, index, flags, bad, output):
    drawn = render(
        record([np.ones(shape), spoilt(np.ones(shape), index, bad)]), *flags, output=output
    )
    drawn.image.seek(output == "out.gif")
    assert drawn.count(MAGENTA) and drawn.says("magenta")


def test_one_bad_frame_among_many_shows_against_time(render, record):
    frames = [np.arange(50.0)] * 5000
    frames[333], frames[777] = spoilt(frames[0], 7, np.nan), spoilt(frames[0], 20, 60)
    drawn = render(record(frames))
    assert drawn.count(MAGENTA) and drawn.count(YELLOW, 0) and drawn.says("frames of 5,000")


def test_a_spike_in_a_long_curve_shows_against_time(render, record):
    drawn = render(record([np.zeros(30_000), spoilt(np.zeros(30_000), 12_345, 1), None]))
    assert drawn.count(YELLOW, 0) and drawn.shows(0, 12_345, 0.1, 0)


def test_a_spike_and_a_dip_of_one_cell_keep_their_colours(render, record):
    field = spoilt(np.ones((900, 900)), ([301, 555], [207, 613]), [2, 0])
    drawn = render(record([field]))
    assert drawn.count(YELLOW, 0) and drawn.count(PURPLE, 0)


def test_a_slice_that_was_asked_for_says_what_it_misses(render, record):
    scene = record([spoilt(np.ones((5, 6, 7)), (4, 1, 1), np.nan)])
    assert render(scene, "--slice", "z=0").says("NaN or infinity outside this slice")


def test_slices_follow_a_feature(render, record):
    volumes = [spoilt(np.zeros((9, 10, 11)), (z, 2, 3), 1) for z in (1, 7)]
    drawn = render(record(volumes))
    assert {"z index 1", "z index 7", "x   (y index 2)", "y   (x index 3)"} <= {*drawn.texts}
    assert drawn.shows(0, 3, 2, 1) and drawn.shows(1, 3, 2, 1) and drawn.shows(3, 3, 7, 1)


@pytest.mark.parametrize(
    "later",
    [
        [spoilt(WAVE, (30, 10), 1e30)],
        [spoilt(WAVE, (30, 10), -1e4)] * 4,
        [WAVE, WAVE * 1e3, WAVE * 1e9, WAVE * np.inf],
        [WAVE * 1e30] * 5,
    ],
)
def test_a_blow_up_leaves_the_scale_to_the_healthy_frames_and_is_named(render, record, later):
    drawn = render(record([WAVE, *later]))
    fraction = (WAVE[20, 30] - WAVE.min()) / np.ptp(WAVE)
    assert drawn.shows(0, 30, 20, fraction) and drawn.says("scale clipped")


def test_limits_say_whether_they_clip(render, record):
    scene = record([WAVE])
    assert render(scene, "--limits", "1,2").says(
        f"scale clipped: values span {WAVE.min():.3g} to 4"
    )
    assert not render(scene, "--limits", "0,5").says("clipped")


@pytest.mark.parametrize("far", [50, 1e30])
def test_an_escaped_particle_is_marked_at_the_edge(render, record, far):
    cloud = np.random.default_rng(0).random((200, 2))
    drawn = render(record([cloud, spoilt(cloud, (5, 0), far)]))
    assert np.allclose(drawn.cells[1].get_xlim(), (0, 1), atol=0.05)
    (cross,) = drawn.cells[1].collections[-1].get_offsets()
    assert cross.tolist() == [drawn.cells[1].get_xlim()[1], cloud[5, 1]]
    assert drawn.says("view clipped") and not render(record([cloud])).says("clipped")


def test_a_log_scale_gives_each_decade_the_same_room(render, record):
    decades = np.tile(10.0 ** np.arange(-2, 3), (4, 1))
    drawn = render(record([decades]), "--log")
    assert all(drawn.shows(0, x, 1, x / 4) for x in range(5))
    assert {"10⁻²", "10²", "log scale"} <= {*drawn.texts}
    assert render(record([spoilt(decades, (0, 0), 0)]), "--log").says("values span 0 to 100")
    signed = render(record([decades * [[1], [1], [-1], [-1]]]), "--log")
    assert signed.shows(0, 4, 0, 1, "RdBu_r") and signed.shows(0, 4, 3, 0, "RdBu_r")
    assert signed.shows(0, 2, 0, 0.5 + np.log10(11) / 6, "RdBu_r", within=8)


@pytest.mark.parametrize("value", [0, -3, 7, np.nan, 1e308, 5e-324])
def test_a_log_scale_takes_any_constant(render, record, value):
    assert render(record([np.full((4, 4), value)]), "--log").says("log scale")
