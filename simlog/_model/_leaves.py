"""Every leaf is stored as one array. Its kind says which Python value that array stands for."""

import enum
import hashlib
import json
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model._dtypes import checked_text
from simlog._model._numbers import is_numeric
from simlog.arrays import BIT_GENERATORS, bit_generator
from simlog.errors import UNPARSABLE, InputTypeError, Malformed
from simlog.struct import is_stateful


class Kind(enum.IntEnum):
    """The numbers are part of the format."""

    DICT = 1
    LIST = 2
    TUPLE = 3
    ARRAY = 4
    NUMPY_SCALAR = 5
    NUMBER = 6  # a Python bool, float, complex, or int that fits 64 bits
    NONE = 7
    TEXT = 8
    BYTES = 9
    BIG_INT = 10
    GENERATOR = 11
    STRINGS = 12  # an array of NumPy's variable-width strings


CONTAINERS = frozenset({Kind.DICT, Kind.LIST, Kind.TUPLE})
# The kinds whose array is the value itself, rather than bytes that encode it.
NUMERIC = frozenset({Kind.ARRAY, Kind.NUMPY_SCALAR, Kind.NUMBER})

_PLAIN_ARRAYS = (np.ndarray, np.memmap, np.recarray, np.matrix)


Shape = tuple[int, ...]
# The least and the greatest finite value, or None twice, and the count of the other values.
Extremes = tuple[float | None, float | None, int]


class Form(NamedTuple):
    """What one leaf is like in one frame. Unless it is numeric, its array holds bytes."""

    kind: Kind
    dtype: np.dtype[Any]
    shape: Shape
    about: str = ""  # JSON, from its array adapter
    # Known only where they were asked for.
    stored_bytes: int = 0  # for one of several leaves in a block, its share
    codecs: frozenset[str] = frozenset()
    is_lossy: bool = False
    extremes: Extremes | None = None  # of the values as written, where the store keeps them

    @property
    def is_numeric(self) -> bool:
        return self.kind in NUMERIC

    @property
    def holds_numbers(self) -> bool:
        """Unlike an array of dates, text or records."""
        return self.is_numeric and is_numeric(self.dtype)

    @property
    def is_random_key(self) -> bool:
        """JAX's typed keys are stored as integers."""
        return '"jax_key":' in self.about

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Stored(NamedTuple):
    """One leaf of one frame that has been read."""

    form: Form
    array: NDArray[Any]
    value: Any  # the Python value that was written


class Unknown(InputTypeError):
    """A value of a class that cannot be stored. The caller adds a remedy to the message."""


def encode(value: Any) -> tuple[Kind, NDArray[Any]]:
    """Raises InputTypeError, with the reason alone, for a value that cannot be stored."""
    cls = type(value)
    if cls in (float, bool, complex):
        return Kind.NUMBER, np.array(value)
    if cls is int:
        if -(2**63) <= value < 2**63:
            return Kind.NUMBER, np.array(value, np.int64)
        size = value.bit_length() // 8 + 1
        return Kind.BIG_INT, _octets(value.to_bytes(size, "little", signed=True))
    if cls is str:
        return Kind.TEXT, _octets(value.encode("utf-8", "surrogatepass"))
    if cls is bytes:
        return Kind.BYTES, _octets(value)
    if value is None:
        return Kind.NONE, _octets(b"")
    if cls in _PLAIN_ARRAYS or isinstance(value, np.generic):
        array = np.asarray(value)
        if array.dtype.kind == "T" and not hasattr(array.dtype, "na_object"):
            return Kind.STRINGS, _json([array.shape, array.ravel().tolist()])
        if array.dtype.hasobject:
            raise InputTypeError(
                f"its dtype {array.dtype} holds Python objects, which only a pickle could store. "
                "Store value.tolist(), or use a numeric or string dtype"
            )
        return (Kind.ARRAY if cls in _PLAIN_ARRAYS else Kind.NUMPY_SCALAR), array
    if cls is np.random.Generator:
        return Kind.GENERATOR, _json(_generator_state(value.bit_generator))
    raise _refusal(value)


def is_function(value: Any) -> bool:
    """Whether `value` is code, which is left out, rather than data that happens to be callable."""
    return callable(value) and not hasattr(value, "shape") and not _has_weights(value)


def _has_weights(value: Any) -> bool:
    packages = {str(base.__module__).partition(".")[0] for base in type(value).__mro__}
    if is_stateful(type(value)):
        return bool(value.state_dict())
    return bool(packages & {"keras", "tensorflow"} and getattr(value, "variables", None))


def _refusal(value: Any) -> InputTypeError:
    name = type(value).__name__
    if callable(value) and _has_weights(value):
        return InputTypeError(
            f"leaving out this {name} would lose its weights. Store its get_weights(), and restore "
            "them with set_weights"
        )
    if isinstance(value, np.ndarray):
        return InputTypeError(
            f"a {name} holds more than its numbers. Store np.asarray(value) and the rest apart"
        )
    return Unknown(f"a {name} is not an array, number, string or None")


def decode(kind: Kind, array: NDArray[Any]) -> Any:
    """Raises Malformed if `array` is not what `encode` gives for `kind`."""
    if kind is Kind.ARRAY:
        return array
    if kind is Kind.NUMBER:
        return checked_text(array).item()
    if kind is Kind.NUMPY_SCALAR:
        return checked_text(array)[()]
    if kind is Kind.NONE:
        return None
    data = array.tobytes()
    if kind is Kind.BYTES:
        return data
    if kind is Kind.BIG_INT:
        return int.from_bytes(data, "little", signed=True)
    try:
        if kind is Kind.TEXT:
            return data.decode("utf-8", "surrogatepass")
        if kind is Kind.GENERATOR:
            return _generator(json.loads(data))
        shape, strings = json.loads(data)
        return np.array(strings, np.dtypes.StringDType()).reshape(shape)
    except UNPARSABLE as error:
        raise Malformed(f"its bytes do not describe a {kind.name.lower()} leaf") from error


def _octets(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)


def _json(data: Any) -> NDArray[np.uint8]:
    return _octets(json.dumps(data, default=lambda array: array.tolist()).encode())


def _generator_state(bits: Any) -> dict[str, Any]:
    name = type(bits).__name__
    if name not in BIT_GENERATORS or type(bits) is not getattr(np.random, name):
        raise InputTypeError(f"its bit generator {name} is not one of NumPy's own")
    # The seed sequence decides what `spawn` gives.
    seeds = bits.seed_seq
    known = isinstance(seeds, np.random.SeedSequence)
    return {"state": bits.state, "seeds": seeds.state if known else None}


def _generator(stored: dict[str, Any]) -> np.random.Generator:
    state, seeds = stored["state"], stored["seeds"] or {"entropy": 0}
    if not 0 < seeds.get("pool_size", 4) <= 1024:  # NumPy would allocate that many words.
        raise Malformed("its bytes do not describe a random generator")
    bits = bit_generator(state)(np.random.SeedSequence(**seeds))
    bits.state = state
    return np.random.Generator(bits)


def digest(array: NDArray[Any]) -> bytes:
    """Of the values alone, without the padding of records and of long doubles."""
    if array.dtype.names:
        return b"".join(digest(array[field]) for field in array.dtype.names)
    if array.dtype.char in "gG":
        return hashlib.sha256(array.astype(bytes).tobytes()).digest()
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).digest()
