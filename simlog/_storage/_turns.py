"""Writers that take turns at one growing file."""

import contextlib
import os

from simlog._storage._growing import GrowingFile
from simlog._storage._locks import _flock, _is_locking


def take_turn(file: GrowingFile, size: int) -> bool | None:
    """Lock the file until it is closed, and say whether it has this size and no other writer.

    None where it cannot be locked.
    """
    descriptor = file.descriptor
    with contextlib.suppress(OSError):
        if descriptor is not None and _is_locking():
            return _flock(descriptor, "", shared=False) and os.fstat(descriptor).st_size == size
    return None
