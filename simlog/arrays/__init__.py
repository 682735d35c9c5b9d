"""One small adapter for each array library.

An adapter is chosen by the package that defines a value's class, so it loads only after the user
has imported that library.
"""

import functools
import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from simlog.arrays._staggered import at_centres as at_centres
from simlog.arrays._staggered import centred as centred

_ADAPTERS = {
    "jax": "_jax",
    "jaxlib": "_jax",
    "phi": "_phiflow",
    "phiml": "_phiflow_tensors",
    "tensorflow": "_tensorflow",
    "torch": "_torch",
}


class Encoded(NamedTuple):
    """A library's object as plain data."""

    # One array, or for a compound object several, which are stored as leaves below its name.
    content: NDArray[Any] | dict[str, NDArray[Any]]
    # What else it takes to rebuild the object, as JSON data. It is stored with the structure, so
    # it should seldom change. The keys dims, units, bounds and boundary show as annotations.
    about: Mapping[str, Any] = {}


class Adapter(Protocol):
    LIBRARY: str  # as it is imported

    def handles(self, cls: type) -> bool:
        """Whether instances of `cls`, a class from this library, are data."""

    def to_numpy(self, value: Any) -> NDArray[Any]:
        """The numbers in `value`, on the host. They may share its memory."""

    def encode(self, value: Any) -> Encoded:
        """All that `decode` needs. Raises InputTypeError, with the reason, if that can't be had."""

    def decode(self, template: Any, stored: Encoded) -> Any:
        """`stored` as the kind of object that `template` is. It may keep the arrays."""


@functools.lru_cache(maxsize=1024)
def adapter_for(cls: type) -> Adapter | None:
    """The adapter for instances of `cls`; None for NumPy's classes and all that are not arrays."""
    for base in cls.__mro__:
        module = _ADAPTERS.get(str(base.__module__).partition(".")[0])
        if module is not None:
            adapter: Any = importlib.import_module(f"simlog.arrays.{module}")
            return adapter if adapter.handles(cls) else None
    return None


def to_numpy(value: Any) -> NDArray[Any]:
    """Any library's array, a number or nested lists as a NumPy array, which may share memory."""
    cls: type = type(value)
    if cls is np.ndarray:
        return value
    adapter = adapter_for(cls)
    return np.asarray(value) if adapter is None else adapter.to_numpy(value)
