"""Any other array that offers `__array__` or DLPack, such as those of Warp, CuPy and Dask."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog import struct
from simlog.arrays import Encoded
from simlog.errors import InputTypeError, warn

DIVISIBLE = True

_HOST = 1  # kDLCPU
_MOST_BYTES = 1 << 40
_OF_ANY_ARRAY = ("shape", "dtype", "ndim", "size", "nbytes", "device")


def handles(cls: type) -> bool:
    return True


def _package(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def to_numpy(value: Any) -> NDArray[Any]:
    if _package(value) == "warp":  # DLPack has no structs.
        return value.numpy()
    if _package(value) == "cupy":
        return value.get()
    if _package(value) == "dask":  # Its `__array__` drops a mask.
        return np.asanyarray(value.compute())
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] != _HOST:
        return np.from_dlpack(value, device="cpu")
    return np.asanyarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)


def encode(value: Any) -> Encoded:
    encoded = _encoded(value)
    if loss := _loss(value):
        warn(
            f"A {type(value).__name__} is stored as the one array that it stands for, which {loss}."
        )
    return encoded


def encode_all(value: Any) -> Encoded:
    encoded = _encoded(value)
    if loss := _loss(value):
        raise InputTypeError(f"as an array, this {type(value).__name__} {loss}")
    return encoded


def _encoded(value: Any) -> Encoded:
    name = type(value).__name__
    for extra in ("unit", "units", "mask", "colnames"):
        if getattr(value, extra, None) is not None and not callable(getattr(value, extra)):
            raise InputTypeError(
                f"as an array, this {name} would lose its {extra}. Store np.asarray(value) and the "
                "rest apart"
            )
    size = getattr(value, "nbytes", 0)
    if isinstance(size, int) and size > _MOST_BYTES:  # Before a lazy array is computed.
        raise InputTypeError(f"this {name} is larger than 1 TiB. Store it in parts")
    try:
        array = to_numpy(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InputTypeError(
            f"this {name} cannot be turned into a NumPy array ({error}). Convert it, or say how it "
            f"comes apart, with simlog.struct.register({name}, split, join)"
        ) from error
    if isinstance(array, np.ma.MaskedArray):
        raise InputTypeError("it stands for a masked array. Compute that, and store it")
    return Encoded(array)


def _loss(value: Any) -> str | None:
    """What storing the array alone may lose, and the remedy."""
    if _package(value) in ("warp", "cupy", "dask"):
        return None
    held = {key: one for key, one in struct.attributes(value).items() if key not in _OF_ANY_ARRAY}
    arrays = {key for key, one in held.items() if hasattr(one, "__array__") and np.ndim(one)}
    public = {key for key, one in held.items() if key[0] != "_" and struct.is_data(one)}
    if len(arrays) <= 1 and public <= arrays:
        return None
    return (
        f"may not hold all of its attributes {sorted(arrays | public)}. To store those, call "
        f"simlog.struct.register({type(value).__name__})"
    )


def shown(value: Any) -> Encoded:
    return Encoded(to_numpy(value))


def decode(template: Any, stored: Encoded) -> Any:
    array, package = np.asarray(stored.content), _package(template)
    if package == "warp":
        return _warp(template, array)
    if package == "dask" and hasattr(template, "chunks"):
        chunks = template.chunks if template.shape == array.shape else "auto"
        return sys.modules["dask.array"].from_array(array, chunks)
    if package == "cupy":
        with template.device:
            return sys.modules["cupy"].asarray(array)
    if hasattr(template, "__array_namespace__"):
        return template.__array_namespace__().asarray(
            array, device=getattr(template, "device", None)
        )
    return _like_any(template, array)


def _warp(template: Any, array: NDArray[Any]) -> Any:
    """Vectors and matrices are the last axes, so only the template says which were such."""
    warp, own = sys.modules["warp"], template.numpy()
    item = own.shape[template.ndim :]
    fits = array.dtype == own.dtype and array.shape[array.ndim - len(item) :] == item
    dtype = template.dtype if fits else warp.dtype_from_numpy(array.dtype)
    return warp.array(array, dtype, device=template.device, requires_grad=template.requires_grad)


def _like_any(template: Any, array: NDArray[Any]) -> Any:
    """No protocol makes an array of a given class, so what the usual ways give is checked."""
    cls, library = type(template), sys.modules.get(_package(template))
    failure = None
    for make in filter(None, (getattr(library, "from_dlpack", None), cls)):
        try:
            made = make(array)
            if type(made) is cls and _same(to_numpy(made), array):
                return made
        except Exception as error:
            failure = error
    reason = "" if failure is None else f" ({failure!r})"
    warn(
        f"A NumPy array stands in for the template's {cls.__name__}, since {cls.__name__}(array) "
        f"does not make one of it{reason}. Convert it yourself, and put None in the template."
    )
    return array


def _same(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
