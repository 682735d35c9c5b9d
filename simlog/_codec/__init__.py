"""Values to bytes and back, a tile at a time."""

from simlog._codec._codecs import RAW, codec, encode_block, octets
from simlog._codec._lossy import can_lose, finite_range

__all__ = ["RAW", "can_lose", "codec", "encode_block", "finite_range", "octets"]
