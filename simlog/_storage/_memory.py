"""Memory for batches and queued frames, used again once the consumer has let go of it."""

import collections
import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

WORTH_KEEPING = 1 << 17
_ALIGNMENT = 64  # JAX and TensorFlow take such an array without copying it.


class Recycler:
    """Gives the arrays for one leaf.

    The allocator returns large blocks to the system, and touching fresh pages then costs more than
    reading and checking what goes into them.
    """

    def __init__(self) -> None:
        self._spare: collections.deque[NDArray[np.uint8]] = collections.deque(maxlen=2)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recycler, ()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        if size < WORTH_KEEPING:
            return np.empty(shape, dtype)
        try:
            block = self._spare.pop()
        except IndexError:
            block = _aligned(size)
        if not size <= len(block) <= 2 * size:
            block = _aligned(size)
        # NumPy makes each view's base the first array that stands on something other than an
        # array. Through the memoryview that is `lease`, which so outlives every use of the block.
        lease = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(lease, self._spare.append, block).atexit = False
        return lease.view(dtype).reshape(shape)


def _aligned(size: int) -> NDArray[np.uint8]:
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:size]
