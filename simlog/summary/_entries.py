"""What `EventReader` gives for one step of one tag. `wall_time` is in seconds since 1970."""

import io
import wave
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError


class Scalar(NamedTuple):
    """One point of a curve."""

    step: int
    value: float
    wall_time: float


class Histogram(NamedTuple):
    """`counts[i]` values lay between `edges[i]` and `edges[i + 1]`."""

    step: int
    counts: NDArray[np.float64]
    edges: NDArray[np.float64]
    wall_time: float


class Text(NamedTuple):
    """Markdown: a string, or for a table a list of them or a list of rows."""

    step: int
    value: Any
    wall_time: float


class Tensor(NamedTuple):
    """An array. Strings are bytes objects."""

    step: int
    value: NDArray[Any]
    wall_time: float


class Image(NamedTuple):
    """A PNG, JPEG or GIF file for each sample."""

    step: int
    encoded: tuple[bytes, ...]
    wall_time: float

    def pixels(self, sample: int = 0) -> NDArray[np.uint8]:
        """One sample as [H, W] or [H, W, C]; a GIF as [T, H, W, 3]."""
        from PIL import Image, ImageSequence

        with Image.open(io.BytesIO(self.encoded[sample]), formats=("PNG", "JPEG", "GIF")) as file:
            if file.format == "GIF":
                frames = ImageSequence.Iterator(file)
                return np.stack([np.array(frame.convert("RGB")) for frame in frames])
            return np.array(file.convert() if file.mode == "P" else file)


class Audio(NamedTuple):
    """A WAV file for each clip."""

    step: int
    encoded: tuple[bytes, ...]
    wall_time: float

    @property
    def sample_rate(self) -> int:
        """Of the first clip, in hertz."""
        with wave.open(io.BytesIO(self.encoded[0])) as sound:
            return sound.getframerate()

    def samples(self, clip: int = 0) -> NDArray[np.int16]:
        """One clip as [frames, channels]."""
        with wave.open(io.BytesIO(self.encoded[clip])) as sound:
            if sound.getsampwidth() != 2:
                raise InputError("This clip is not 16-bit PCM. Decode `encoded` with another tool.")
            data = sound.readframes(sound.getnframes())
            return np.frombuffer(data, np.int16).reshape(-1, sound.getnchannels()).copy()
