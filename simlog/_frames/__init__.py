"""Many frames at a time: in blocks, paired with another run's, and lined up in their meaning."""

from simlog._frames._aligned import AlignedSource
from simlog._frames._blocks import Block, block_length, blocks, paired_blocks
from simlog._frames._breaks import breaks_in
from simlog._frames._channel_axes import axes_of_channels_in, channel_axes, doubtful_axes
from simlog._frames._lining_up import Meaning, Standard, lined_up, meanings_in, meanings_of
from simlog._frames._moments import Moment, moment_at, moment_of_frame
from simlog._frames._pairing import (
    Pairing,
    UnclearTimes,
    last_at_each_time,
    pair_frames,
    pair_series,
    time_conversion,
    time_units_of,
)
from simlog._frames._run_sums import LeafSums, merge_sums, sums_of_run
from simlog._frames._side_by_side import (
    Convention,
    LinedUpRun,
    Lineup,
    SideBySide,
    comparable_descriptions,
    described,
    has_coordinates,
    what_is_said,
)
from simlog._frames._sums import Moments, merge
from simlog._frames._thinning import with_needed_frames
from simlog._frames._timeline import Latest, Timeline, timeline_of
