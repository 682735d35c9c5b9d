import itertools

import numpy as np
import pytest

from simlog._codec import _native
from simlog._codec._tiling import tile_shape

# What the container adds to each tile.
FRAMING = 19


@pytest.fixture(scope="session")
def encode_leaf():
    """The payloads of each of a leaf's writes, and their size in a log."""

    def encode(writes, method, fraction=0.0, keyframes=1):
        shape, hint, payloads = writes[0].shape, bytearray(_native.HINT_SIZE), []
        cuts = zip(shape, tile_shape(shape, writes[0].dtype), strict=True)
        slices = ([np.s_[at : at + side] for at in range(0, n, side)] for n, side in cuts)
        boxes = list(itertools.product(*slices))
        for number, leaf in enumerate(writes):
            if number % keyframes == 0:
                sizes = [_native.context_size(leaf[box]) for box in boxes]
                contexts = [bytearray(size) if keyframes > 1 else None for size in sizes]
            bound = fraction and fraction * float(np.ptp(leaf))
            for box, context in zip(boxes, contexts, strict=True):
                payloads.append(_native.encode_tile(leaf[box], method, bound, context, hint)[0])
        return payloads, sum(len(payload) + FRAMING for payload in payloads)

    return encode
