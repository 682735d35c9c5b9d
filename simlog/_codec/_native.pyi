"""The compiled core. It is absent where simlog was installed without a compiler."""

from typing import Any

from numpy.typing import NDArray

from simlog.records import Buffer

# The least and the greatest finite value, or None twice, and the count of other values.
_Range = tuple[float | None, float | None, int]

HINT_SIZE: int

def append_scalar(
    curves: dict[str, tuple[int, Any, Any, bytes]], tag: str, value: float, step: int, /
) -> bool:
    """Log a float32 after a tag's last step, and add the step. False if it has done nothing.

    A curve is the file's descriptor, the steps so far, their `append`, and the tag's `tag_bytes`.
    """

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
def encode_tiles(
    array: NDArray[Any],
    tile: tuple[int, ...],
    first: int,
    stop: int,
    method: int,
    loss: tuple[float, float, float],  # `TileLoss` in tile.h
    contexts: Buffer | None,
    is_keyframe: bool,
    hint: bytearray,
    room: Buffer,
    /,
) -> tuple[int, bytes, int, _Range]:
    """Fills `room` with records. Returns their bytes, their sizes, their codecs and the range."""

def new_tile_cache() -> object:
    """Keeps tiles between reads, which take None for no cache. See tile_cache.h."""

def read_writes(
    descriptor: int,
    marker: int,
    plan: bytes,
    shapes: bytes,
    is_usual: bool,
    wants: tuple[tuple[bytes, Buffer], ...],
    tile_cache: object,
    rows: Buffer,
    places: Buffer | None,
    first_place: int,
    division: tuple[int, int, int],
    /,
) -> list[int]:
    """Returns the rows that it has not read. `Reader` in reader.h describes the arguments.

    `division` has the threads, the stretches of the rows, and the shares of each leaf's tiles.
    """

def read_region(
    leaf: tuple[Any, ...], descriptor: int, row: tuple[Any, ...], index: Any, tile_cache: object, /
) -> NDArray[Any] | None:
    """`index` of a leaf with its usual shape. None if it is not plain, not small, or not read.

    `leaf` is (marker, plan, part, tile, the most items to decode, `np.empty`, dtype).
    """

def are_alike(rows: Buffer, /) -> bool:
    """Whether all rows have one segment and one structure."""

def match(pattern: tuple[Any, ...], state: Any, /) -> list[NDArray[Any]] | None: ...

class FastAppender:
    def __init__(
        self,
        descriptor: int,
        place: tuple[int, int, int, int],  # marker, segment, offset, structure
        trail: tuple[int, int, int, int, int],  # changes, count, step, revised, frame
        step: int,
        shapes: bytes | None,
        leaves: tuple[Any, ...],
        columns: tuple[Any, ...],
        method: int,
        keyframes: int,
        chain: Buffer | None,
        streak: Buffer,
        queue_bytes: int,
        /,
    ) -> None: ...
    def add(self, arrays: list[NDArray[Any]], frame: Any, time: Any, /) -> bool:
        """False, with nothing written, unless this is the run's next frame."""

    def add_many(self, stacks: list[NDArray[Any]], count: int, times: Buffer | None, /) -> bool: ...
    def serve(self) -> None:
        """Stores what is queued, until it is closed, is idle or fails."""

    def close(self) -> None: ...
    def collect(self) -> bytes:
        """The rows of the writes since the last call. With a queue, only once `serve` has ended."""

    def progress(self) -> tuple[int, int, bool]:
        """The last frame taken, how many are still queued, and whether a write has failed."""

def use_portable(portable: bool, /) -> None:
    """For tests: keep to the code that any processor runs."""
