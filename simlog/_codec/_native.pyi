"""The compiled core. It is absent where simlog was installed without a compiler."""

from typing import Any

from numpy.typing import NDArray

from simlog.records import Buffer

# The least and the greatest finite value, or None twice, and the count of other values.
_Range = tuple[float | None, float | None, int]

HINT_SIZE: int

def crc32c(data: Buffer, crc: int = 0, /) -> int: ...
def context_size(tile: NDArray[Any], /) -> int:
    """A context is a bytearray of this size, which is all zeros at a keyframe."""

def encode_tile(
    tile: NDArray[Any],
    method: int,
    bound: float = 0.0,
    context: bytearray | None = None,
    hint: bytearray | None = None,
    /,
) -> tuple[bytes, _Range]:
    """`method` is 0 for "none", 1 for "fast" and 2 for "small". A hint starts as zeros."""

def decode_tile(
    payload: Buffer, out: NDArray[Any], context: bytearray | None = None, fill: bool = True, /
) -> None:
    """Without `fill`, `out` gives only the dtype and the shape. Raises Malformed."""

def value_range(array: NDArray[Any], /) -> _Range: ...
def use_portable(portable: bool, /) -> None:
    """For tests: keep to the code that any processor runs."""
