"""The scores of arrays. They stay in the arrays' library, so gradients and `jit` pass through."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from simlog._model import Conversion, unit_conversion
from simlog.arrays import adapter_for, framework_of, to_numpy, units_of, without_unit
from simlog.errors import InputError, InputTypeError
from simlog.losses import backend_for

Which: TypeAlias = int | Sequence[int] | None


def _library(value: Any) -> str:
    cls: type = type(value)
    library = framework_of(adapter_for(cls))
    return library if library in ("jax", "torch") else "numpy"


class _Operands:
    """Arrays of one shape in one library, as real or complex numbers, and the axes to reduce.

    Cells that any of them masks are 0 in all, and count in no mean.
    """

    def __init__(self, axes: Which, **given: Any) -> None:
        factor = _conversion(given.get("prediction"), given.get("truth"))
        named, given = given, {name: without_unit(value) for name, value in given.items()}
        libraries = {_library(value): value for value in given.values()}
        libraries.pop("numpy", None)
        if len(libraries) > 1:
            raise InputTypeError("One array is JAX's and one torch's. Convert them to one kind.")
        self._model = next(iter(libraries.values()), np.empty(0))
        self.library, self.backend = _library(self._model), backend_for(self._model)
        self.xp = self.backend.xp
        self.arrays = [self._numbers(name, value) for name, value in given.items()]
        if not factor.is_identity:
            self.arrays[0] = self.arrays[0] * factor.scale + factor.offset
        shape, *others = (tuple(array.shape) for array in self.arrays)
        if others and others != [shape]:
            raise InputError(
                f"The prediction has the shape {shape} and the truth {others[0]}. They must be "
                "the same, as broadcasting would compare the wrong values."
            )
        if others and all(hasattr(type(one), "dims") for one in named.values()):
            _require_aligned(**named)
        try:
            every = range(len(shape)) if axes is None else axes
            self.axes = normalize_axis_tuple(every, len(shape), "axes")
        except (TypeError, ValueError) as error:
            raise InputError(
                f"axes must be positions of different axes in the shape {shape}, not {axes!r}."
            ) from error
        self.count = math.prod(shape[axis] for axis in self.axes)
        if not self.count:
            raise InputError(f"The shape {shape} has no values along the axes {self.axes}.")
        self._present = self._first_present = None
        masks = [np.ma.getmaskarray(one) for one in given.values() if np.ma.isMaskedArray(one)]
        if others and np.any(masks):
            self._leave_out(np.any(masks, axis=0))

    def _leave_out(self, missing: Any) -> None:
        places = np.where(missing, missing.size, np.arange(missing.size).reshape(missing.shape))
        self._first_present = self.moved(places == places.min(self.axes, keepdims=True))
        self._present, self._counts = (
            self.moved(~missing),
            np.sum(~missing, self.axes, keepdims=True),
        )
        self.arrays = [self._where(self._present, array) for array in self.arrays]

    def _where(self, chosen: Any, x: Any) -> Any:
        return self.xp.where(chosen, x, self.xp.zeros_like(x))

    def _by_count(self, function: Callable[[Any], Any], like: Any) -> Any:
        """A function of the number of cells behind each of the means in `like`."""
        with np.errstate(all="ignore"):
            counts = np.asarray(self.count if self._present is None else self._counts, float)
            factors = function(counts)
        if self._present is None:
            return float(factors)
        factors, dtype = self.moved(np.reshape(factors, tuple(like.shape))), like.real.dtype
        return factors.to(dtype) if self.library == "torch" else factors.astype(dtype)

    def _numbers(self, name: str, value: Any) -> Any:
        try:
            if _library(value) == "numpy":
                value = value if np.ma.isMaskedArray(value) else to_numpy(value)
                return self.moved(np.ma.filled(backend_for(np.empty(0)).inexact(value), np.nan))
            return self.backend.inexact(value)
        except InputTypeError:
            raise InputTypeError(
                f"The {name} must be an array of numbers, not a {type(value).__name__}. For "
                "scenes use evaluate, and for structs simlog.struct.map."
            ) from None

    def moved(self, array: Any) -> Any:
        """A NumPy array in the library of the others, and on their device."""
        if self.library == "torch":
            return self.xp.as_tensor(np.array(array, order="C"), device=self._model.device)
        return self.xp.asarray(array)

    def mean(self, x: Any, keepdims: bool = False) -> Any:
        if self._present is None:
            return self._mean_of_all(x, keepdims)
        mean = self._mean_of_all(self._where(self._present, x), keepdims)
        return mean * self._by_count(lambda n: np.where(n > 0, self.count / n, np.nan), mean)

    def deviation(self, x: Any) -> Any:
        """With the variance over n - 1."""
        rms = self.rms(self.centred(x))
        return rms * self._by_count(lambda n: np.where(n > 1, n / (n - 1), np.nan) ** 0.5, rms)

    def _mean_of_all(self, x: Any, keepdims: bool = False) -> Any:
        if not self.axes:  # torch would take that for all.
            return x
        if self.library != "numpy":
            return x.mean(axis=self.axes, keepdims=keepdims)
        # Along any axis but the last, NumPy adds one by one, and float32 loses its digits.
        return x.mean(self.axes, np.result_type(x, float), keepdims=keepdims).astype(x.dtype)

    def power(self, x: Any) -> Any:
        """The mean square."""
        return self.mean(x.real**2 + x.imag**2 if self.backend.is_complex(x) else x**2)

    def centred(self, x: Any) -> Any:
        # Taking one value off first leaves a constant exactly zero.
        if self._present is None or not self.axes:
            x = x - x[tuple(slice(1 if axis in self.axes else None) for axis in range(x.ndim))]
        else:
            x = x - self._where(self._first_present, x).sum(axis=self.axes, keepdims=True)
        return x - self.mean(x, keepdims=True)

    def scaled(self, x: Any) -> tuple[Any, Any]:
        """`x` in units of its size, and that size. In float32, the square of 1e-24 is zero."""
        size = self.mean(abs(x), keepdims=True)
        size = self.xp.where((size > 0) & (size < math.inf), size, self.xp.ones_like(size))
        return x / size, self._mean_of_all(size)

    def rms(self, x: Any) -> Any:
        x, size = self.scaled(x)
        power = self.power(x)
        is_zero = power == 0  # The root has no derivative there.
        return size * (power + is_zero) ** 0.5 * ~is_zero

    def relative_error(self, scale: Any, eps: float) -> Any:
        if not isinstance(eps, numbers.Real) or not 0 <= eps < math.inf:
            raise InputError(f"eps must be a number from 0 up, not {eps!r}.")
        if eps:
            scale = self.xp.hypot(scale, self.xp.full_like(scale, math.sqrt(eps)))
        error = self.rms(self.arrays[0] - self.arrays[1])
        with np.errstate(divide="ignore"):  # No error scores 0, whatever the truth.
            return error / (scale + ((error == 0) & (scale == 0)))


def _conversion(prediction: Any, truth: Any) -> Conversion:
    """From the prediction's units to the truth's, where both have any."""
    ours, theirs = (
        units_of(one) or getattr(one, "attrs", {}).get("units") for one in (prediction, truth)
    )
    if isinstance(ours, str) and isinstance(theirs, str):
        return unit_conversion(ours, theirs, "the prediction to the truth's units")
    return Conversion()


def _require_aligned(prediction: Any, truth: Any) -> None:
    """Of xarray's arrays, whose values are compared by position."""
    if prediction.dims != truth.dims and {*prediction.dims} == {*truth.dims}:
        raise InputError(
            f"The prediction has the axes {prediction.dims} and the truth {truth.dims}. "
            "Transpose one."
        )
    for dim, own in getattr(prediction, "indexes", {}).items():
        other = getattr(truth, "indexes", {}).get(dim, own)
        if {*own} == {*other} and not own.equals(other):
            raise InputError(
                f"The prediction and the truth have {dim!r} in different orders. Sort both by it."
            )


def mse(prediction: Any, truth: Any, *, axes: Which = None) -> Any:
    """The mean squared error.

    Args:
        prediction: A NumPy, JAX or torch array. NumPy's may be mixed with either of the others.
        truth: An array of the same shape.
        axes: Those to reduce, such as the axes in space. By default, all.

    Returns:
        An array of the same library, with the other axes.

    Raises:
        InputError: The shapes differ, or `axes` does not fit them.

    Example:
        >>> mse(np.array([[1.0, 3.0], [0.0, 0.0]]), np.zeros((2, 2)), axes=1)
        array([5., 0.])
    """
    both = _Operands(axes, prediction=prediction, truth=truth)
    return both.power(both.arrays[0] - both.arrays[1])


def nrmse(prediction: Any, truth: Any, *, axes: Which = None, eps: float = 0) -> Any:
    """`sqrt(mse / (mean(truth²) + eps))`. Predicting zero scores 1, in any units.

    Args:
        prediction: A NumPy, JAX or torch array. NumPy's may be mixed with either of the others.
        truth: An array of the same shape.
        axes: Those to reduce, such as the axes in space. By default, all.
        eps: Without it, any error scores infinity where the truth is zero. The Well takes 1e-7,
            which flatters fields below about 0.001.

    Returns:
        An array of the same library, with the other axes.

    Raises:
        InputError: The shapes differ, or `axes` does not fit them.

    Example:
        >>> float(nrmse(np.full(4, 3.0), np.full(4, 2.0)))
        0.5
    """
    both = _Operands(axes, prediction=prediction, truth=truth)
    return both.relative_error(both.rms(both.arrays[1]), eps)


def vrmse(prediction: Any, truth: Any, *, axes: Which = None, eps: float = 0) -> Any:
    """`sqrt(mse / (variance(truth) + eps))`. Predicting the mean scores about 1.

    The variance is divided by n - 1, so one value alone gives NaN.

    Args:
        prediction: A NumPy, JAX or torch array. NumPy's may be mixed with either of the others.
        truth: An array of the same shape.
        axes: Those to reduce, such as the axes in space. By default, all.
        eps: Without it, any error scores infinity where the truth is constant. The Well takes
            1e-7, which flatters fields that vary by less than about 0.001.

    Returns:
        An array of the same library, with the other axes.

    Raises:
        InputError: The shapes differ, or `axes` does not fit them.

    Example:
        >>> truth = np.array([0.0, 2.0, 4.0])
        >>> round(float(vrmse(truth + 1, truth)), 6)
        0.5
    """
    both = _Operands(axes, prediction=prediction, truth=truth)
    return both.relative_error(both.deviation(both.arrays[1]), eps)


def correlation(prediction: Any, truth: Any, *, axes: Which = None) -> Any:
    """Pearson's coefficient, from -1 to 1, and 0 where either array is constant.

    The Well's `PearsonR` is this times (n - 1) / n. Complex values count as their two parts.

    Args:
        prediction: A NumPy, JAX or torch array. NumPy's may be mixed with either of the others.
        truth: An array of the same shape.
        axes: Those to reduce, such as the axes in space. By default, all.

    Returns:
        An array of the same library, with the other axes.

    Raises:
        InputError: The shapes differ, or `axes` does not fit them.

    Example:
        >>> round(float(correlation(np.arange(5.0), -2 * np.arange(5.0))), 6)
        -1.0
    """
    both = _Operands(axes, prediction=prediction, truth=truth)
    a, b = (both.scaled(both.centred(one))[0] for one in both.arrays)
    product = (a * b.conj()).real if any(map(both.backend.is_complex, (a, b))) else a * b
    # Where a power is zero, so is the product. Adding 1 there also keeps the gradient finite.
    first, second = ((power + (power == 0)) ** 0.5 for power in map(both.power, (a, b)))
    return both.mean(product) / first / second


def spectrum(
    field: Any, *, axes: Which = None, lengths: Sequence[float] | None = None
) -> tuple[Any, Any]:
    """The power of a periodic field in shells of wavenumbers.

    Args:
        field: A NumPy, JAX or torch array.
        axes: The axes in space. By default, all.
        lengths: The domain's extent along each of them, where the cells are not squares or cubes.

    Returns:
        The wavenumbers 0, 1, 2, ..., in waves along the domain's longest side, and the power of
        the modes that are nearest to each. It has the other axes and then one for the shells, along
        which it adds up to the field's mean square.

    Raises:
        InputError: `axes` or `lengths` does not fit the field.

    Example:
        >>> wavenumbers, power = spectrum(np.sin(3 * np.arange(16) * 2 * np.pi / 16))
        >>> int(wavenumbers[power.argmax()]), round(float(power.sum()), 6)
        (3, 0.5)
    """
    one = _Operands(axes, field=field)
    (array,), xp = one.arrays, one.xp
    sizes = [array.shape[axis] for axis in one.axes]
    sides = np.array(sizes if lengths is None else lengths, float)
    if not sizes or sides.shape != (len(sizes),) or not (np.isfinite(sides) & (sides > 0)).all():
        raise InputError(
            f"A spectrum takes at least one axis, and a positive length for each. The axes are "
            f"{one.axes}, and lengths is {lengths!r}."
        )
    waves = [np.fft.fftfreq(n) * n * sides.max() / s for n, s in zip(sizes, sides, strict=True)]
    squares = sum(wave**2 for wave in np.meshgrid(*waves, indexing="ij", sparse=True))
    shells = np.floor(np.sqrt(squares) + 0.5).astype(np.int32).ravel()
    last, count = tuple(range(-len(sizes), 0)), int(shells.max()) + 1
    power = one.backend.power_spectrum(xp.moveaxis(array, one.axes, last) / one.count, last)
    others = tuple(power.shape[: -len(sizes)])
    power = power.reshape(math.prod(others), one.count)
    if one.library == "torch":
        summed = power.new_zeros(len(power), count).index_add(1, one.moved(shells), power)
    elif one.library == "jax":
        summed = xp.zeros((len(power), count), power.dtype).at[:, shells].add(power)
    else:
        summed = np.array([np.bincount(shells, row) for row in power], power.dtype)
    return one.moved(np.arange(count)), summed.reshape(*others, count)
