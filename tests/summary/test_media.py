"""Images, video and audio. Pillow and the wave module decode what was written."""

import io

import numpy as np
import pytest
from PIL import Image

from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    ("shape", "mode"),
    [((5, 7), "L"), ((5, 7, 1), "L"), ((5, 7, 3), "RGB"), ((1, 1, 4), "RGBA"), ((300, 2), "L")],
)
def test_pixels_survive_as_bytes_integers_and_floats(writer, read, shape, mode):
    pixels = noise(*shape)
    forms = [pixels, pixels.astype(int), pixels / 255, np.asfortranarray(pixels / np.float32(255))]
    for step, form in enumerate(forms):
        writer.image("i", form, step)
    entries = read().images("i")
    assert len(entries) == len(forms)
    for entry in entries:
        Image.open(io.BytesIO(entry.encoded[0])).verify()
        assert Image.open(io.BytesIO(entry.encoded[0])).mode == mode
        np.testing.assert_array_equal(entry.pixels().reshape(shape), pixels)


def test_values_out_of_range_are_clipped_with_one_warning(writer, read):
    floats = np.array([[-1, 0.5, 2, np.nan, np.inf]])
    with pytest.warns(RuntimeWarning, match="clipped") as caught:
        writer.image("floats", floats, 0)
        writer.image("floats", floats, 1)
        writer.image("integers", [[-1, 7, 256]], 0)
    writer.image("bools", [[True, False]], 0)
    assert len(caught) == 2 and floats[0, 2] == 2
    assert read().images("floats")[0].pixels().tolist() == [[0, 128, 255, 0, 255]]
    assert read().images("integers")[0].pixels().tolist() == [[0, 7, 255]]
    assert read().images("bools")[0].pixels().tolist() == [[255, 0]]


def test_layouts_and_several_samples(writer, read):
    batch = noise(2, 5, 6, 3)
    writer.image("i", batch, 0)
    writer.image("i", list(batch), 1)
    writer.image("i", batch.transpose(0, 3, 1, 2), 2, layout="NCHW")
    writer.image("i", batch.T, 3, layout="CWHN")
    writer.image("grey", batch[..., 0], 0, layout="NHW")
    for entry in read().images("i"):
        np.testing.assert_array_equal([entry.pixels(0), entry.pixels(1)], batch)
    np.testing.assert_array_equal(read().images("grey")[0].pixels(1), batch[1, ..., 0])


def test_encoded_files_pass_through_unless_they_are_cut(writer, read):
    file = io.BytesIO()
    Image.fromarray(noise(9, 4, 3)).save(file, "PNG")
    png = file.getvalue()
    writer.image("i", png, 0)
    writer.image("i", [png, png], 1)
    assert [entry.encoded for entry in read().images("i")] == [(png,), (png, png)]
    for bad in (png[:-30], b"pixels"):
        with pytest.raises(InputError, match="not a whole PNG"):
            writer.image("i", bad, 2)


@pytest.mark.parametrize(
    ("shape", "layout", "words"),
    [
        ((3, 8, 8), None, "8 channels.*layout="),
        ((8,), None, "does not fit"),
        ((0, 8), None, "no pixels"),
        ((8, 8), "HH", "each once"),
        ((8, 8), "CHW", "does not fit"),
    ],
)
def test_shapes_that_are_no_image_are_refused(writer, shape, layout, words):
    with pytest.raises(InputError, match=words):
        writer.image("i", np.zeros(shape), 0, layout=layout)


def test_video_is_a_looping_gif_of_the_frames(writer, read):
    frames = noise(3, 6, 5, 3) // 128 * 255
    writer.video("colour", frames.transpose(0, 3, 1, 2), 0, fps=25, layout="TCHW")
    writer.video("grey", frames[..., 0], 0)
    (entry,) = read().images("colour")
    gif = Image.open(io.BytesIO(entry.encoded[0]))
    assert (gif.format, gif.info["duration"], gif.info["loop"]) == ("GIF", 40, 0)
    np.testing.assert_array_equal(entry.pixels(), frames)
    np.testing.assert_array_equal(read().images("grey")[0].pixels()[..., 1], frames[..., 0])
    with pytest.raises(InputError, match="fps=0"):
        writer.video("colour", frames, 1, fps=0)


def test_audio_is_mono_or_stereo_pcm(writer, read):
    writer.audio("a", [0.5], 0)
    writer.audio("a", [[-1.0, 1.0], [0, 0.25]], 1, 8000)
    writer.audio("a", np.array([-32768, 5], np.int16), 2)
    with pytest.warns(RuntimeWarning, match="clipped"):
        writer.audio("a", [np.nan, 3.0], 3)
    assert [(entry.sample_rate, entry.samples().tolist()) for entry in read().audio("a")] == [
        (44100, [[16384]]),
        (8000, [[-32767, 32767], [0, 8192]]),
        (44100, [[-32768], [5]]),
        (44100, [[0], [32767]]),
    ]
    with pytest.raises(InputError, match="channels last"):
        writer.audio("a", np.zeros((2, 100)), 4)
    with pytest.raises(InputError, match="hertz"):
        writer.audio("a", [0.0], 4, 0)


def test_a_matplotlib_figure_is_logged_as_it_is_drawn(writer, read):
    from matplotlib.figure import Figure

    red, blue = (Figure((2, 1), dpi=50, facecolor=colour) for colour in ("red", "blue"))
    writer.figure("one", red, 3)
    writer.figure("two", [red, blue], 3)
    (one,), (two,) = read().images("one"), read().images("two")
    assert one.step == 3 and one.pixels().shape == (50, 100, 4)
    assert (one.pixels() == [255, 0, 0, 255]).all() and (two.pixels(1) == [0, 0, 255, 255]).all()
    with pytest.raises(TypeError, match=r"Pass its \.figure"):
        writer.figure("axes", red.subplots(), 0)
