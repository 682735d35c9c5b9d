"""Values to bytes and back, a tile at a time, and the compiled core."""

from simlog._codec._codecs import RAW, codec, octets
from simlog._codec._coding import (
    METHODS,
    Coded,
    Coder,
    decode_tile,
    encode_tile,
    joined,
    stored_extremes,
    tile_type,
)
from simlog._codec._core import core
from simlog._codec._lossy import can_lose, finite_range
from simlog._codec._tiling import MOST_TILE_BYTES, tile_shape
