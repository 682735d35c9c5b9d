"""The few array operations that the losses need, in each library's own terms."""

import functools
import sys
from typing import Any

import numpy as np

from simlog.arrays import adapter_for, framework_of
from simlog.errors import InputTypeError


def _not_numbers(value: Any) -> InputTypeError:
    return InputTypeError(
        f"it is a {type(value).__name__} that holds no plain numbers. Pass NumPy, JAX, torch or "
        "TensorFlow arrays, and mark other fields with constant()"
    )


class NumPy:
    """Also the interface. `xp` is the library's module."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def inexact(self, x: Any) -> Any:
        """`x` as real or complex numbers of at least single precision.

        Sums overflow half precision, and powers wrap around in integers.
        """
        array = np.asanyarray(x)
        if array.dtype.kind in "biu":
            return array.astype(np.float64)
        if not np.can_cast(array.dtype, np.clongdouble) and not np.can_cast(array.dtype, "f4"):
            raise _not_numbers(x)
        return array.astype(np.float32) if array.itemsize < 4 else array

    def is_complex(self, x: Any) -> bool:
        return bool(self.xp.iscomplexobj(x))

    def sizes(self, x: Any) -> tuple[int | None, ...] | None:
        """The shape, as far as it is known before `x` is computed."""
        return tuple(size if isinstance(size, int) else None for size in x.shape)

    def abs(self, x: Any) -> Any:
        return abs(x)

    def sum(self, x: Any) -> Any:
        return self.xp.sum(x)

    def sum_each(self, x: Any) -> Any:
        """One sum for each example."""
        return self.xp.sum(x, axis=tuple(range(1, x.ndim))) if x.ndim > 1 else x

    def batch_size(self, x: Any) -> Any:
        return x.shape[0]

    def power_spectrum(self, x: Any, axes: tuple[int, ...]) -> Any:
        spectrum = self.xp.fft.fftn(x, None, axes)
        # Not abs(spectrum) ** 2, whose square root has no derivative at zero.
        return spectrum.real**2 + spectrum.imag**2

    def gaussian(self, x: Any, axis: int, falloff: float) -> Any:
        """exp(-(k * falloff)² / 2) for the frequencies along `axis`, to multiply `x` by."""
        weights = np.exp(-0.5 * (np.fft.fftfreq(x.shape[axis]) * falloff) ** 2)
        return self._like(weights.reshape(-1, *[1] * (x.ndim - axis - 1)), x)

    def add(self, terms: list[Any], plain: list[Any]) -> Any:
        """The sum of this library's `terms` and NumPy's `plain`, in the widest type of `terms`."""
        total = sum(terms[1:], terms[0])
        return total + self._like(sum(plain), total) if plain else total

    def _like(self, values: Any, x: Any) -> Any:
        return self.xp.asarray(values, dtype=x.dtype)


class Jax(NumPy):
    def inexact(self, x: Any) -> Any:
        if not isinstance(x.dtype, np.dtype):  # a PRNG key
            raise _not_numbers(x)
        if not self.xp.issubdtype(x.dtype, self.xp.inexact):
            return x.astype(float)
        return x.astype(np.float32) if x.dtype.itemsize < 4 else x

    def abs(self, x: Any) -> Any:
        # JAX gives abs the slope 1 at zero, which would push an exact prediction away.
        return abs(x) if self.is_complex(x) else x * self.xp.sign(x)


class Torch(NumPy):
    def inexact(self, x: Any) -> Any:
        if x.is_complex():
            return x if x.element_size() >= 8 else x.to(self.xp.complex64)
        return x if x.is_floating_point() and x.element_size() >= 4 else x.float()

    def is_complex(self, x: Any) -> bool:
        return bool(x.is_complex())

    def _like(self, values: Any, x: Any) -> Any:
        return self.xp.as_tensor(values, dtype=x.dtype, device=x.device)


class TensorFlow(NumPy):
    """In a graph, any size and even the rank may be unknown until the run."""

    def inexact(self, x: Any) -> Any:
        tf = self.xp
        if x.dtype == tf.string:
            raise _not_numbers(x)
        wide = x.dtype.is_complex or (x.dtype.is_floating and x.dtype.size >= 4)
        return tf.convert_to_tensor(x) if wide else tf.cast(x, tf.float32)

    def is_complex(self, x: Any) -> bool:
        return bool(x.dtype.is_complex)

    def sizes(self, x: Any) -> tuple[int | None, ...] | None:
        return None if x.shape.rank is None else tuple(x.shape)

    def sum(self, x: Any) -> Any:
        return self.xp.reduce_sum(x)

    def sum_each(self, x: Any) -> Any:
        return self.xp.reduce_sum(x, self.xp.range(1, self.xp.rank(x)))

    def batch_size(self, x: Any) -> Any:
        return self.xp.cast(self.xp.shape(x)[0], x.dtype)

    def power_spectrum(self, x: Any, axes: tuple[int, ...]) -> Any:
        tf = self.xp
        spectrum = x if x.dtype.is_complex else tf.complex(x, tf.zeros_like(x))
        # TensorFlow transforms innermost axes only, and at most three at once.
        for axis in axes:
            swap = list(range(x.shape.rank))
            swap[axis], swap[-1] = swap[-1], swap[axis]
            spectrum = tf.transpose(tf.signal.fft(tf.transpose(spectrum, swap)), swap)
        return tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2

    def gaussian(self, x: Any, axis: int, falloff: float) -> Any:
        tf = self.xp
        size = tf.shape(x)[axis]
        index = tf.range(size)
        k = tf.cast(tf.minimum(index, size - index) / size, x.dtype)
        weights = tf.exp(-0.5 * (k * falloff) ** 2)
        return tf.reshape(weights, [-1, *[1] * (x.shape.rank - axis - 1)])

    def add(self, terms: list[Any], plain: list[Any]) -> Any:
        # TensorFlow does not promote types.
        widest = max((term.dtype for term in terms), key=lambda dtype: dtype.size)
        return super().add([self.xp.cast(term, widest) for term in terms], plain)

    def _like(self, values: Any, x: Any) -> Any:
        return np.asarray(values, x.dtype.as_numpy_dtype)


NUMPY = NumPy(np)

_BY_LIBRARY = {
    "jax": (Jax, "jax.numpy"),
    "tensorflow": (TensorFlow, "tensorflow"),
    "torch": (Torch, "torch"),
}


def backend_for(value: Any) -> NumPy:
    cls: type = type(value)
    library = framework_of(adapter_for(cls))
    if library is None:
        return NUMPY
    if library not in _BY_LIBRARY:
        raise _not_numbers(value)
    return _load(library)


@functools.cache
def _load(library: str) -> NumPy:
    backend, module = _BY_LIBRARY[library]
    return backend(sys.modules[module])
