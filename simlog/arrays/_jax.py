"""JAX arrays and typed PRNG keys."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from simlog.arrays import Boxes, Encoded
from simlog.errors import InputTypeError

LIBRARY = "jax"
DIVISIBLE = True


def handles(cls: type) -> bool:
    return issubclass(cls, (jax.Array, jax.core.Tracer, jax.ShapeDtypeStruct)) or hasattr(
        cls, "addressable_shards"
    )


def examples() -> list[Any]:
    return [jax.numpy.zeros(()), jax.random.key(0)]


def _is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def to_numpy(value: Any) -> NDArray[Any]:
    if isinstance(value, jax.core.Tracer | jax.ShapeDtypeStruct):
        raise InputTypeError(
            "this JAX value is abstract and has no numbers. Record outside jit, grad and vmap, "
            "where write_frames takes what scan returns, or through jax.debug.callback with "
            "ordered=True, followed by jax.effects_barrier()"
        )
    if value.is_deleted():
        raise InputTypeError(
            "this JAX array was deleted or donated to a jitted function. Record it before that"
        )
    if not (value.is_fully_addressable or value.is_fully_replicated):
        raise InputTypeError(
            "parts of this JAX array are on other hosts. Open the scene with comm='jax', or gather "
            "it first, with jax.experimental.multihost_utils.process_allgather"
        )
    return np.asarray(jax.random.key_data(value) if _is_key(value) else value)


def encode(value: Any) -> Encoded:
    return Encoded(to_numpy(value), _about(value))


def _about(value: Any) -> dict[str, Any]:
    return {"jax_key": str(jax.random.key_impl(value))} if _is_key(value) else {}


def encode_all(value: Any) -> Encoded:
    """A weak type yields to that of the other operand, so the next step depends on it."""
    array, about = encode(value)
    return Encoded(array, {**about, "weak": True} if getattr(value, "weak_type", False) else about)


def is_part(value: Any) -> bool:
    sharding = None if isinstance(value, jax.core.Tracer) else value.sharding
    return sharding is not None and not sharding.is_fully_addressable


def encode_part(value: Any) -> Encoded:
    """Of the replicas of a box, the first is stored."""
    if isinstance(value, jax.ShapeDtypeStruct) or value.is_deleted() or value.is_fully_replicated:
        return encode(value)
    about = _about(value)
    array = jax.random.key_data(value) if about else value
    firsts = [one for one in array.addressable_shards if one.replica_id == 0]
    held = [(tuple(axis.start or 0 for axis in one.index), np.asarray(one.data)) for one in firsts]
    return Encoded(Boxes(np.empty((0,) * array.ndim, array.dtype), array.shape, held), about)


def _across_processes(template: Any, content: Any) -> Any:
    """Each process reads the boxes of its own devices."""
    whole = content if hasattr(content, "shape") else np.asarray(content)
    dtype = _unnarrowed(whole.dtype)
    return jax.make_array_from_callback(
        whole.shape, template.sharding, lambda index: np.asarray(whole[index], dtype), dtype
    )


def _unnarrowed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    dtype = dtype.newbyteorder("=")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise InputTypeError(
            f"it is stored as {dtype}, which JAX would narrow. Enable jax_enable_x64, "
            "or put a NumPy array in the template"
        )
    return dtype


def decode(template: Any, stored: Encoded) -> Any:
    impl = stored.about.get("jax_key") or (_implementation(template) if _is_key(template) else None)
    if is_part(template):
        array = _across_processes(template, stored.content)
        return jax.random.wrap_key_data(array, impl=impl) if impl else array
    array = np.asarray(stored.content)
    if impl:
        return _placed(jax.random.wrap_key_data(array, impl=impl), template)
    dtype = _unnarrowed(array.dtype)
    array = array.astype(dtype, copy=False)
    if stored.about.get("weak"):  # Only a Python number makes one, and setting values keeps it.
        weak = jax.numpy.full(array.shape, dtype.type(0).item())
        array = weak.at[...].set(array) if weak.dtype == dtype else array
    return _placed(array, template)


def _implementation(key: Any) -> Any:
    if isinstance(key, jax.ShapeDtypeStruct):  # key_impl refuses it, but takes its tracer.
        found: list[Any] = []
        jax.eval_shape(lambda tracer: found.append(jax.random.key_impl(tracer)), key)
        return found[0]
    return jax.random.key_impl(key)


def _placed(array: Any, template: Any) -> Any:
    """On the devices that the user chose for the template, if it can be divided likewise."""
    if isinstance(template, jax.core.Tracer) or not getattr(template, "committed", True):
        return jax.device_put(array)
    sharding = template.sharding
    if sharding is not None and template.shape != array.shape:
        try:
            sharding.shard_shape(array.shape)
        except (ValueError, IndexError):
            sharding = None
        if len(getattr(sharding, "spec", ())) > array.ndim:
            sharding = None
    return jax.device_put(array, sharding)
