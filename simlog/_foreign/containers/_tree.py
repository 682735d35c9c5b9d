"""What every kind of file gives: its arrays, and the attributes of its groups."""

import abc
import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from simlog._model import Picks, Shape, take
from simlog._secrets import printable_cause
from simlog._storage import Storage
from simlog.errors import SimlogError, StorageError

if TYPE_CHECKING:
    from simlog._foreign.containers._unwritten import ZeroFill

_SLASH = "\0"  # In a path, which can have no NUL, a slash that is part of a key.
TEXT = np.dtypes.StringDType()
NO_ARRAY = "it holds references, or sequences of varying length"

# What HDF5, netCDF and xarray keep among the attributes for themselves.
_BOOKKEEPING = {"CLASS", "NAME", "REFERENCE_LIST", "DIMENSION_LIST", "DIMENSION_LABELS"}
_BOOKKEEPING |= {"_ARRAY_DIMENSIONS", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_NCProperties"}
_BOOKKEEPING |= {"_nc3_strict"}


class Array(NamedTuple):
    """An array of a file: what is known without reading it, and the way to its values."""

    file: "File"
    path: str
    shape: Shape
    dtype: np.dtype[Any]
    dims: tuple[str | None, ...]
    attrs: dict[str, Any]
    chunks: Shape | None = None
    coding: Mapping[str, Any] = {}  # the attributes that say how to decode it, with their types
    scales: tuple[tuple[str, ...], ...] = ()  # for each axis, the paths of its coordinates
    obstacle: str | None = None  # why it cannot be read
    address: Any = None  # where its file finds it: an offset, a name or an object
    record_bytes: int = 0  # from one index of the first axis to the next, if others lie between
    view: "Reader | None" = None  # gives the values, if they are not the file's as they stand
    nan_is_missing: bool = False  # and no blow-up
    zero_fill: "ZeroFill | None" = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def read(self, picks: Picks, out: NDArray[Any]) -> None:
        """`out` is C-contiguous and not empty, and has an axis for each of `picks`."""
        try:
            (self.view or self.file).read(self, picks, out)
        except SimlogError:
            raise
        except Exception as error:
            raise unreadable(f"{self.path!r} of {self.file.path}", error) from printable_cause(
                error
            )

    def whole(self) -> NDArray[Any]:
        out = np.empty(self.shape, self.dtype)
        if out.size:
            self.read(tuple(map(range, self.shape)), out)
        return out


class Reader(Protocol):
    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None: ...


class Tree(NamedTuple):
    file: "File"
    arrays: dict[str, Array]  # by path
    attrs: dict[str, dict[str, Any]]  # of the groups, by path; "" is the root
    notes: list[str]


class File(abc.ABC):
    """Where arrays lie. It holds nothing open, so threads may share it, and it can be pickled."""

    path: str
    storage: Storage | None = None  # None for arrays in memory
    requests = 1

    @property
    def elsewhere(self) -> Sequence[str]:
        """The other files that its arrays' values may come from, also by way of one another."""
        return ()

    @abc.abstractmethod
    def canonical(self) -> str: ...

    @abc.abstractmethod
    def revision(self) -> object: ...

    @abc.abstractmethod
    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None: ...


def boxes(
    array: Array, picks: Picks, out: NDArray[Any]
) -> Iterator[tuple[tuple[slice, ...], NDArray[Any]]]:
    """Slices that touch no other chunks than `picks` do, each with room for its values.

    The caller fills each room before it asks for the next, and `out` is then complete.
    """
    if all(type(pick) is range for pick in picks):
        yield tuple(map(_slice, picks)), out
        return
    sides = array.chunks or [64] * array.ndim
    for groups in itertools.product(*map(_groups, picks, sides)):
        spans, within, place = zip(*groups, strict=True)
        room = np.empty(tuple(map(len, spans)), out.dtype)
        yield tuple(map(_slice, spans)), room
        out[place] = take(room, within)


def _slice(pick: Any) -> slice:
    return slice(pick[0], pick[-1] + 1, pick.step if len(pick) > 1 else 1)


def _groups(pick: Any, side: int) -> Iterator[tuple[range, Any, slice]]:
    if type(pick) is range:
        yield pick, range(len(pick)), slice(None)
        return
    edges = [0, *(np.flatnonzero(np.diff(pick // side) > 1) + 1).tolist(), len(pick)]
    for start, stop in itertools.pairwise(edges):
        low, high = int(pick[start]), int(pick[stop - 1])
        yield range(low, high + 1), pick[start:stop] - low, slice(start, stop)


def unreadable(what: str, error: Exception) -> StorageError:
    return StorageError(f"Cannot read {what}: {str(error) or type(error).__name__}")


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except SimlogError:
        raise
    except Exception as error:  # Each library and each of its codecs has exceptions of its own.
        raise unreadable(what, error) from printable_cause(error)


def plain(value: Any) -> Any:
    """Attributes as JSON data. What JSON has no form for becomes text."""
    if isinstance(value, Mapping):
        return {str(key): plain(value[key]) for key in value if key not in _BOOKKEEPING}
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "mM":
            value = value.astype(str)
        elif value.dtype.kind == "f" and value.dtype.itemsize != 8:
            value = value.astype(str).astype(float)  # A float32 of 0.01 is to equal 0.01.
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return value if value is None or isinstance(value, int | float) else str(value)


def listed(value: Any) -> list[Any]:
    """An attribute that should be a list. Writers often give one item bare."""
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def last(path: str) -> str:
    return path.rpartition("/")[2]


def leaf_name(path: str) -> str:
    return path.replace("/", ".").replace(_SLASH, "/")


def leaf_paths(names: Collection[str]) -> dict[str, str]:
    """Undo `leaf_name` for an export's leaves. A dot after another leaf's name stays in a key."""

    def path(name: str) -> str:
        is_nested = not any(name[:n] in names for n, letter in enumerate(name) if letter == ".")
        return name.replace("/", _SLASH).replace(".", "/" if is_nested else ".")

    return {name: path(name) for name in names}
