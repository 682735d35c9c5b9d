"""The compiled core, where there is one."""

import functools
import importlib
import warnings
from typing import Any


@functools.cache
def core() -> Any:
    """The module `_native`; or None, after one warning."""
    try:
        return importlib.import_module("simlog._codec._native")
    except ImportError as error:
        warnings.warn(
            f"simlog has no compiled core ({error}). It reads every scene, but more slowly, and "
            "writes slowly, without keyframes. Install a C compiler and Python's headers, "
            "and then simlog again.",
            stacklevel=2,
        )
        return None
