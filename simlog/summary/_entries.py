"""What `EventReader` gives for one step of one tag. `wall_time` is in seconds since 1970."""

import io
import wave
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError


class Scalar(NamedTuple):
    """One point of a curve.

    Attributes:
        step: Where it was logged.
        value: The number.
        wall_time: When it was logged, in seconds since 1970.
    """

    step: int
    value: float
    wall_time: float


class Histogram(NamedTuple):
    """One step's distribution.

    Attributes:
        step: Where it was logged.
        counts: `counts[i]` values lay between `edges[i]` and `edges[i + 1]`.
        edges: The bins' limits.
        wall_time: When it was logged, in seconds since 1970.
    """

    step: int
    counts: NDArray[np.float64]
    edges: NDArray[np.float64]
    wall_time: float


class Text(NamedTuple):
    """One step's Markdown.

    Attributes:
        step: Where it was logged.
        value: A string, or for a table a list of them or a list of rows.
        wall_time: When it was logged, in seconds since 1970.
    """

    step: int
    value: Any
    wall_time: float


class Tensor(NamedTuple):
    """One step's array.

    Attributes:
        step: Where it was logged.
        value: The array. Strings in it are bytes objects.
        wall_time: When it was logged, in seconds since 1970.
    """

    step: int
    value: NDArray[Any]
    wall_time: float


class Image(NamedTuple):
    """One step's pictures.

    Attributes:
        step: Where they were logged.
        encoded: The bytes of a PNG, JPEG or GIF file for each sample.
        wall_time: When they were logged, in seconds since 1970.
    """

    step: int
    encoded: tuple[bytes, ...]
    wall_time: float

    def pixels(self, sample: int = 0) -> NDArray[np.uint8]:
        """Decode the picture with this index, to [H, W] or [H, W, C]; a GIF to [T, H, W, 3]."""
        from PIL import Image, ImageSequence

        with Image.open(io.BytesIO(self.encoded[sample]), formats=("PNG", "JPEG", "GIF")) as file:
            if file.format == "GIF":
                frames = ImageSequence.Iterator(file)
                return np.stack([np.array(frame.convert("RGB")) for frame in frames])
            return np.array(file.convert() if file.mode == "P" else file)


class Audio(NamedTuple):
    """One step's sounds.

    Attributes:
        step: Where they were logged.
        encoded: The bytes of a WAV file for each clip.
        wall_time: When they were logged, in seconds since 1970.
    """

    step: int
    encoded: tuple[bytes, ...]
    wall_time: float

    @property
    def sample_rate(self) -> int:
        """The first clip's rate, in hertz."""
        with wave.open(io.BytesIO(self.encoded[0])) as sound:
            return sound.getframerate()

    def samples(self, clip: int = 0) -> NDArray[np.int16]:
        """Decode the clip with this index, to int16 shaped [frames, channels].

        Raises:
            InputError: It is not 16-bit PCM.
        """
        with wave.open(io.BytesIO(self.encoded[clip])) as sound:
            if sound.getsampwidth() != 2:
                raise InputError("This clip is not 16-bit PCM. Decode `encoded` with another tool.")
            data = sound.readframes(sound.getnframes())
            return np.frombuffer(data, np.int16).reshape(-1, sound.getnchannels()).copy()
