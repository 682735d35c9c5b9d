"""Many frames at a time: going through them in blocks, and pairing those of two runs."""

from simlog._frames._blocks import Block, block_length, blocks, paired_blocks
from simlog._frames._pairing import (
    Pairing,
    UnclearTimes,
    nearest_position,
    pair_frames,
    time_conversion,
    time_units_of,
)
