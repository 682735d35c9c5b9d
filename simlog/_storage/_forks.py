"""What a child process must put right, since it inherits locks and files but no threads."""

import os
from collections.abc import Callable


def after_fork(repair: Callable[[], object], **others: Callable[[], object]) -> None:
    """Call `repair` in each forked child. `others` are as for `os.register_at_fork`."""
    os.register_at_fork(after_in_child=repair, **others)
