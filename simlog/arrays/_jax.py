"""JAX arrays and typed PRNG keys."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from simlog.arrays import Encoded
from simlog.errors import InputTypeError


def handles(cls: type) -> bool:
    return issubclass(cls, (jax.Array, jax.core.Tracer, jax.ShapeDtypeStruct)) or hasattr(
        cls, "addressable_shards"
    )


def _is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def to_numpy(value: Any) -> NDArray[Any]:
    if isinstance(value, jax.core.Tracer | jax.ShapeDtypeStruct):
        raise InputTypeError(
            "this JAX value is abstract and has no numbers. Record outside jit, grad and vmap, "
            "or through jax.debug.callback"
        )
    return np.asarray(jax.random.key_data(value) if _is_key(value) else value)


def encode(value: Any) -> Encoded:
    array = to_numpy(value)
    return Encoded(array, {"jax_key": str(jax.random.key_impl(value))} if _is_key(value) else {})


def decode(template: Any, stored: Encoded) -> Any:
    array: Any = stored.content
    if "jax_key" in stored.about or _is_key(template):
        impl = stored.about.get("jax_key") or jax.random.key_impl(template)
        return jax.random.wrap_key_data(array, impl=impl)
    dtype = array.dtype.newbyteorder("=")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise InputTypeError(
            f"it is stored as {dtype}, which JAX would narrow. Enable jax_enable_x64, "
            "or put a NumPy array in the template"
        )
    # An array that the user placed on devices comes back there.
    placed = getattr(template, "committed", False) and template.shape == array.shape
    return jax.device_put(array.astype(dtype, copy=False), template.sharding if placed else None)
