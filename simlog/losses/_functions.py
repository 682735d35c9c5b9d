"""The losses, and their sum over a struct's leaves."""

import math
import numbers
from collections.abc import Callable
from typing import Any

from simlog import struct
from simlog.errors import InputError, InputTypeError
from simlog.losses._backends import NUMPY, NumPy, backend_for
from simlog.struct import where


def l1_loss(x: Any, batch_norm: bool = True, reduce_batches: bool = True) -> Any:
    """The sum of `|x|` over all leaves.

    Args:
        x: A struct of NumPy, JAX, torch or TensorFlow arrays, whose first axis is the batch.
        batch_norm: Divide each leaf's sum by its batch size.
        reduce_batches: With False, give one undivided sum for each example.

    Returns:
        An array of the leaves' library, which can differentiate it.

    Raises:
        InputError: A leaf lacks the batch axis that is needed, or there is no array.
        InputTypeError: A leaf holds no numbers, or two frameworks are mixed.

    Example:
        >>> error = {"u": np.array([[1.0, -2.0], [0.0, 3.0]]), "p": np.ones(2)}
        >>> float(l1_loss(error))
        4.0
        >>> l1_loss(error, reduce_batches=False)
        array([4., 4.])
    """
    return _total(x, lambda backend, leaf: backend.abs(leaf), batch_norm, reduce_batches)


def l2_loss(x: Any, batch_norm: bool = True) -> Any:
    """Half the sum of `x²` over all leaves.

    Args:
        x: A struct of arrays, as for `l1_loss`.
        batch_norm: Divide each leaf's sum by its batch size.

    Returns:
        One number, as an array of the leaves' library.

    Example:
        >>> float(l2_loss({"u": np.array([[3.0, 4.0]])}))
        12.5
    """
    return l_n_loss(x, 2, batch_norm)


def l_n_loss(x: Any, n: float, batch_norm: bool = True) -> Any:
    """The sum of `xⁿ / n` over all leaves.

    Real values keep their sign for odd `n`. Complex values count by their magnitude.

    Args:
        x: A struct of arrays, as for `l1_loss`.
        n: The exponent.
        batch_norm: Divide each leaf's sum by its batch size.

    Returns:
        One number, as an array of the leaves' library.

    Raises:
        InputError: `n` is not finite and above 0.
    """
    exponent = _finite(n, "n")
    if exponent <= 0:
        raise InputError(f"n must be greater than 0, not {n}.")

    def power(backend: NumPy, leaf: Any) -> Any:
        return (backend.abs(leaf) if backend.is_complex(leaf) else leaf) ** exponent

    return _total(x, power, batch_norm, reduce_batches=True) / exponent


def frequency_loss(x: Any, frequency_falloff: float = 100, reduce_batches: bool = True) -> Any:
    """A loss that weighs errors at large scales above those at small ones.

    It is the `l1_loss` of `|FFT over space|² · exp(−½ k² · falloff²)`, with k in cycles per cell.

    Args:
        x: A struct of arrays shaped (batch, space..., channel).
        frequency_falloff: The wavelength, in cells, that has the weight 0.61. Shorter waves
            weigh less.
        reduce_batches: With False, give one undivided sum for each example.

    Returns:
        An array of the leaves' library.

    Raises:
        InputError: A leaf has fewer than three axes, or no cells.
    """
    falloff = _finite(frequency_falloff, "frequency_falloff")

    def weighted_power(backend: NumPy, leaf: Any) -> Any:
        sizes = backend.sizes(leaf)
        if sizes is None or len(sizes) < 3 or 0 in sizes[1:-1]:
            raise InputError(
                f"its shape is {'unknown' if sizes is None else sizes}, and frequency_loss needs "
                "(batch, space..., channel). Give a scalar field a channel axis: x[..., None]"
            )
        axes = tuple(range(1, len(sizes) - 1))
        power = backend.power_spectrum(leaf, axes)
        # A Gaussian of the frequency's length is the product of one for each axis.
        return power * math.prod(backend.gaussian(power, axis, falloff) for axis in axes)

    return _total(x, weighted_power, True, reduce_batches)


def _finite(value: Any, name: str) -> float:
    """`value` as a Python number, which unlike a NumPy scalar never widens an array's type."""
    if not isinstance(value, numbers.Real):
        raise InputTypeError(f"{name} must be a Python or NumPy number, not {value!r}.")
    if not math.isfinite(value):
        raise InputError(f"{name} must be finite, not {value}.")
    number = float(value)
    return int(number) if number.is_integer() else number


def _total(
    x: Any, cost: Callable[[NumPy, Any], Any], batch_norm: bool, reduce_batches: bool
) -> Any:
    """The sum of `cost(backend, leaf)`, which is real, over the elements of all leaves."""
    terms: dict[NumPy, list[Any]] = {}
    batch_sizes: dict[int, str] = {}
    for leaf in struct.flatten(x, trace=True):
        if leaf.value is None:
            continue
        try:
            backend = backend_for(leaf.value)
            costs = cost(backend, backend.inexact(leaf.value))
            term = _reduce(backend, costs, batch_norm, reduce_batches)
        except (InputError, InputTypeError) as error:
            raise type(error)(f"Cannot take the loss of {where(leaf)}: {error}.") from None
        terms.setdefault(backend, []).append(term)
        if (sizes := backend.sizes(term)) and sizes[0] is not None:
            batch_sizes.setdefault(sizes[0], where(leaf))
    if len(batch_sizes) > 1:
        found = ", ".join(f"{size} at {place}" for size, place in batch_sizes.items())
        raise InputError(f"A loss for each example needs one batch size, but there are {found}.")
    if not terms:
        raise InputError("Cannot take the loss of a struct that has no arrays among its variables.")
    plain = terms.pop(NUMPY, []) if len(terms) > 1 else []
    if len(terms) > 1:
        libraries = " and ".join(type(backend).__name__ for backend in terms)
        raise InputTypeError(f"The struct mixes arrays of {libraries}. Convert them to one kind.")
    ((backend, own),) = terms.items()
    return backend.add(own, plain)


# Tells tf.function not to rewrite this code, which branches on Python values only. AutoGraph would
# take seconds over the struct functions, and warn about their generators.
_total.autograph_info__ = None  # type: ignore[attr-defined]


def _reduce(backend: NumPy, costs: Any, batch_norm: bool, reduce_batches: bool) -> Any:
    if reduce_batches and not batch_norm:
        return backend.sum(costs)
    sizes = backend.sizes(costs)
    if sizes == ():
        raise InputError(
            "it is a single number, with no batch axis. Give it one, or mark it with constant()"
        )
    if not reduce_batches:
        return backend.sum_each(costs)
    if sizes and sizes[0] == 0:
        raise InputError("its batch is empty, so there is no size to divide by")
    return backend.sum(costs) / backend.batch_size(costs)
