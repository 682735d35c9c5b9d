"""Images, video and audio as summary values."""

import io
import numbers
import struct
import wave
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import as_reals
from simlog.errors import InputError, InputTypeError
from simlog.proto.summary_pb2 import AudioPluginData
from simlog.summary import _kinds as kinds
from simlog.summary._kinds import Value, Warn, new_value
from simlog.summary._tensors import to_tensor

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_PNG_FILTER_UP = 2
_WAV = AudioPluginData(encoding=AudioPluginData.WAV).SerializeToString()


def as_bytes(tag: str, array: NDArray[Any], warn: Warn) -> NDArray[np.uint8]:
    """Intensities in 0..255, from floats in 0..1, integers in 0..255 or bools."""
    if array.dtype == np.uint8:
        return array
    top = 255 if array.dtype.kind in "iu" else 1
    if array.size and not (array.min() >= 0 and array.max() <= top):
        warn(tag, f"has values outside 0..{top}, which are clipped; field() scales them to fit")
        array = np.nan_to_num(array.astype(np.float64)).clip(0, top)
    if top == 1:
        array = array * np.float32(255)
        array += 0.5
    return array.astype(np.uint8)


def png(pixels: NDArray[np.uint8]) -> bytes:
    """An [H, W, 1|3|4] array as a PNG file.

    Pillow's encoder at its fastest takes several times as long, for a file of the same size.
    """
    from isal import isal_zlib

    height, width, channels = pixels.shape
    rows = pixels.reshape(height, -1)
    filtered = np.empty((height, 1 + width * channels), np.uint8)
    filtered[:, 0] = _PNG_FILTER_UP
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBB3x", width, height, 8, _PNG_COLOUR_TYPES[channels])
    parts = [_PNG_SIGNATURE]
    chunks = {b"IHDR": header, b"IDAT": isal_zlib.compress(filtered.data, 1), b"IEND": b""}
    for name, data in chunks.items():
        crc = isal_zlib.crc32(data, zlib.crc32(name))
        parts += [struct.pack(">I", len(data)), name, data, struct.pack(">I", crc)]
    return b"".join(parts)


def _as_batch(what: str, array: NDArray[Any], layout: str, batch: str) -> NDArray[Any]:
    """`array`, whose axes `layout` names, with the four axes `batch`, H, W and C."""
    order = f"{batch}HWC"
    letters = layout.upper() if isinstance(layout, str) else ""
    if len(set(letters)) != len(letters) or not {"H", "W"} <= set(letters) <= set(order):
        raise InputError(
            f"The layout of {what} must have the letters H and W, and may have {batch} and C, "
            f"each once, as in '{batch}CHW'. It is {layout!r}."
        )
    if len(letters) != array.ndim:
        raise InputError(f"The shape {array.shape} of {what} does not fit the layout {layout!r}.")
    absent = [letter for letter in order if letter not in letters]
    axes = [*letters, *absent]
    result = array.reshape(array.shape + (1,) * len(absent)).transpose(*map(axes.index, order))
    channels = array.shape[letters.index("C")] if "C" in letters else 1
    if channels not in _PNG_COLOUR_TYPES:
        raise InputError(
            f"With the layout {layout!r}, {what} of shape {array.shape} has {channels} "
            "channels, not 1, 3 or 4. Name its axes with layout=, or draw it with field()."
        )
    if not result.size:
        raise InputError(f"The shape {array.shape} of {what} leaves no pixels to show.")
    return result


def encoded_images(tag: str, files: list[bytes], shape: tuple[int, ...]) -> list[Value]:
    """Image files as one value. `shape` is the first one's height, width and channels."""
    value = new_value(tag, kinds.IMAGES)
    if len(files) == 1:  # The older form holds one sample, and more tools read it.
        value.image.height, value.image.width, value.image.colorspace = shape
        value.image.encoded_image_string = files[0]
    else:
        strings = [b"%d" % shape[1], b"%d" % shape[0], *files]
        value.tensor.CopyFrom(to_tensor(np.array(strings, dtype=object)))
    return [value]


def _shape_of_file(tag: str, file: bytes) -> tuple[int, int, int]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(file), formats=("PNG", "JPEG", "GIF")) as picture:
            shape = picture.height, picture.width, len(picture.getbands())
            picture.verify()
    except (OSError, SyntaxError) as error:
        raise InputError(
            f"The bytes of the image {tag!r} are not a whole PNG, JPEG or GIF file. "
            "Pass raw pixels as an array."
        ) from error
    return shape


def image(tag: str, content: Any, warn: Warn, layout: str | None = None) -> list[Value]:
    samples = content if isinstance(content, list | tuple) else [content]
    if samples and all(isinstance(sample, bytes | bytearray | memoryview) for sample in samples):
        files = [bytes(sample) for sample in samples]
        shapes = [_shape_of_file(tag, file) for file in files]
        return encoded_images(tag, files, shapes[0])
    what = f"the image {tag!r}"
    array = as_reals(content, what)
    if layout is None:
        layout = {2: "HW", 4: "NHWC"}.get(array.ndim, "HWC")
    batch = as_bytes(tag, _as_batch(what, array, layout, "N"), warn)
    return encoded_images(tag, [png(pixels) for pixels in batch], batch.shape[1:])


def figure(tag: str, content: Any) -> list[Value]:
    files = []
    for one in content if isinstance(content, list | tuple) and content else [content]:
        if not hasattr(one, "savefig"):
            hint = " Pass its .figure." if hasattr(one, "figure") else " For pixels, use image()."
            raise InputTypeError(
                f"The figure {tag!r} must be a Matplotlib figure, not a {type(one).__name__}.{hint}"
            )
        file = io.BytesIO()
        one.savefig(file, format="png", dpi="figure")
        files.append(file.getvalue())
    return encoded_images(tag, files, _shape_of_file(tag, files[0]))


def video(tag: str, frames: Any, warn: Warn, fps: float, layout: str | None) -> list[Value]:
    from PIL import Image

    # A GIF counts in hundredths of a second, and browsers slow down anything under two.
    if not (isinstance(fps, numbers.Real) and 0.01 <= fps <= 50):
        raise InputError(f"A GIF plays 0.01 to 50 frames a second, but {tag!r} has fps={fps!r}.")
    what = f"the video {tag!r}"
    array = as_reals(frames, what)
    if layout is None:
        layout = "THW" if array.ndim == 3 else "THWC"
    batch = as_bytes(tag, _as_batch(what, array, layout, "T"), warn)
    grey = batch.shape[3] == 1
    first, *rest = [Image.fromarray(pixels[..., 0] if grey else pixels) for pixels in batch]
    file = io.BytesIO()
    # Transparent pixels would show the frame before, unless each frame is cleared.
    disposal = 2 if batch.shape[3] == 4 else 1
    duration = 10 * round(100 / fps)
    first.save(
        file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0, disposal=disposal
    )
    return encoded_images(tag, [file.getvalue()], batch.shape[1:])


def _as_pcm(tag: str, samples: NDArray[Any], warn: Warn) -> NDArray[Any]:
    if samples.dtype.kind == "i" and samples.dtype.itemsize == 2:
        return samples.astype(np.int16)
    samples = samples.astype(np.float64)
    if not (np.abs(samples) <= 1).all():
        warn(tag, "has samples outside -1..1, which are clipped; NaN becomes silence")
        samples = np.nan_to_num(samples).clip(-1, 1)
    return np.rint(samples * 32767).astype(np.int16)


def audio(tag: str, content: Any, sample_rate: float, warn: Warn) -> list[Value]:
    if not (isinstance(sample_rate, numbers.Real) and 1 <= sample_rate < 2**30):
        raise InputError(f"The sample rate of {tag!r} must be in hertz, not {sample_rate!r}.")
    array = as_reals(content, f"the audio {tag!r}")
    samples = array.reshape(-1, 1) if array.ndim < 2 else array
    if samples.ndim != 2 or samples.shape[1] not in (1, 2):
        raise InputError(
            f"The audio {tag!r} must have the shape (frames,), (frames, 1) or (frames, 2), "
            f"not {array.shape}. Put the channels last."
        )
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setnchannels(samples.shape[1])
        sound.setsampwidth(2)
        sound.setframerate(sample_rate)
        sound.writeframes(_as_pcm(tag, samples, warn).tobytes())
    # Without this metadata the default loader serves the file as application/octet-stream.
    value = new_value(tag, kinds.AUDIO, _WAV)
    value.audio.sample_rate = sample_rate
    value.audio.length_frames, value.audio.num_channels = samples.shape
    value.audio.encoded_audio_string = file.getvalue()
    value.audio.content_type = "audio/wav"
    return [value]
