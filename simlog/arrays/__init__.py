"""One small adapter for each library whose objects a scene takes.

An adapter is chosen by the package that defines a value's class, so it loads only after the user
has imported that library. Other packages add theirs through the entry points `simlog.adapters`.
"""

import collections
import contextlib
import contextvars
import functools
import importlib
import itertools
import sys
import zlib
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from simlog import struct
from simlog.errors import InputError, InputTypeError

# The other names are for simlog's own packages.
__all__ = ["Encoded", "Shard"]

# These make their own arrays of whatever array is stored. Any other adapter reads what it wrote.
_FRAMEWORKS = {
    "jax": "_jax",
    "jaxlib": "_jax",
    "phi": "_phiflow",
    "phiml": "_phiflow_tensors",
    "tensorflow": "_tensorflow",
    "torch": "_torch",
}
# Some of their classes are mappings or dataclasses, and hold more than their items.
_MORE_THAN_STRUCTS = {"scipy.sparse": "_sparse", "skfem": "_skfem", "xarray": "_xarray"}
_ADAPTERS = {
    **_FRAMEWORKS,
    **_MORE_THAN_STRUCTS,
    **dict.fromkeys(("datetime", "enum", "numpy.random", "pathlib", "random"), "_python"),
    **dict.fromkeys(("astropy.units", "pint", "unyt"), "_units"),
    "ase": "_ase",
    "simlog.arrays": "_shard",
    "meshio": "_meshio",
    "mujoco": "_mujoco",
    "numpy.ma": "_masked",
    "pandas": "_pandas",
    "pde": "_pde",
}
# Their dates, times and paths need no template, so they may lie inside another library's object.
_SCALARS = {"datetime": "_python", "pathlib": "_python", "pandas": "_pandas"}
BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
FROZEN = "(frozen)"  # In a checkpoint, the key of a torch object's list of frozen parameters.
# The rank that is reading, and how many there are.
reader = contextvars.ContextVar("reader", default=(0, 1))
_BY_PROTOCOL = f"{__name__}._protocols"


class Encoded(NamedTuple):
    """A library's object as plain data, which an adapter's `encode` gives and `decode` takes.

    Attributes:
        content: One array, number or text, or dicts and lists of them, which are stored below the
            object's name. A part that has a description of its own is an `Encoded` too.
        about: What else it takes to rebuild the object, as JSON data. It is stored with the
            structure, so it should seldom change. The keys that `annotate` takes show as
            annotations, and "class" is simlog's own.

    Example:
        >>> density = Encoded(np.ones((4, 8)), {"dims": ["y", "x"], "units": "kg/m^3"})
        >>> lattice = Encoded({"density": density, "tau": 0.6})
        >>> lattice.content["density"].about["units"]
        'kg/m^3'
    """

    content: Any
    about: Mapping[str, Any] = {}


class Shard:
    """This rank's box of a larger array, for a scene that was opened with `comm`.

    In a template it reads that box, or without `start` and `shape` an even share of the first
    axis. It is checked when it is written, so that a bad one raises on every rank.

    Args:
        local: The box's values, without ghost cells: an array of any library, or a view of one.
        start: The index of the box's first cell in the whole array.
        shape: That of the whole array. Without `start` and `shape`, the ranks' parts are joined
            along the first axis, in the order of the ranks.

    Example:
        >>> import simlog
        >>> with simlog.Scene.open("rod") as scene:
        ...     scene.write({"u": np.arange(8)})
        >>> scene.read({"u": simlog.Shard(np.empty(3), start=(4,), shape=(8,))})["u"].local
        array([4, 5, 6])
    """

    __slots__ = ("local", "shape", "start")

    def __init__(
        self, local: Any, start: Sequence[int] | None = None, shape: Sequence[int] | None = None
    ) -> None:
        self.local, self.start, self.shape = local, start, shape

    def __repr__(self) -> str:
        local = f"<{type(self.local).__name__} of shape {getattr(self.local, 'shape', '?')}>"
        return f"Shard({local}, start={self.start}, shape={self.shape})"


@dataclass(frozen=True)
class Boxes:
    """In place of an array in `Encoded`: what this rank holds of one that lies on several."""

    sample: NDArray[Any]  # has its dtype and its number of axes
    shape: tuple[int, ...] | None  # None if the ranks' boxes are joined along the first axis
    held: list[tuple[Any, NDArray[Any]]]  # each box's start, or None, and its values


class Adapter(Protocol):
    """A module or an object. It may also have these:

    - `to_numpy(value)`: the numbers in `value`, on the host. They may share its memory.
    - `encode_all(value)`: `encode` for a checkpoint, if that needs more than a frame does.
    - `refill(own, new)`: give `own` the contents of `new`, for a run that changes it in place.
    - `shown(value)`: `encode` for a summary. If it is None, a summary gets the value itself.
    - `DIVISIBLE = True`: each array can be split along its first axis, into scenes or frames.
    - `is_part(value)`: whether this process holds only a part of it. Then ranks store
      `encode_part(value)`, and `decode` may get an array that is read only as it is sliced.
    """

    def handles(self, cls: type) -> bool:
        """Whether instances of `cls`, a class from this library, are data."""

    def encode(self, value: Any) -> Encoded:
        """All that `decode` needs. Raises InputTypeError, with the reason, if that can't be had."""

    def decode(self, template: Any, stored: Encoded) -> Any:
        """`stored` as the kind of object that `template` is. It may keep the arrays."""


def _packages(cls: type) -> list[str]:
    """Those of the class and its bases, each subpackage before its package."""
    parts = (str(base.__module__).split(".") for base in cls.__mro__)
    return list(dict.fromkeys(".".join(one[:n]) for one in parts for n in (2, 1)))


def _own_adapter(cls: type, table: Mapping[str, str]) -> Any:
    for package in _packages(cls):
        if package in table:
            adapter = importlib.import_module(f"{__name__}.{table[package]}")
            if adapter.handles(cls):
                return adapter
    return None


@functools.cache
def _entry_points() -> Any:
    from importlib.metadata import entry_points  # Slow to import, and to ask.

    return entry_points(group="simlog.adapters")


def _added_adapter(cls: type) -> Any:
    for package in _packages(cls):
        top = package.partition(".")[0]
        if top in sys.stdlib_module_names or top in ("__main__", "numpy", "ml_dtypes"):
            continue
        for point in _entry_points().select(name=package):
            try:
                adapter = point.load()
            except Exception as error:
                raise InputTypeError(
                    f"the adapter {point.value!r} for {package} cannot be loaded ({error!r})"
                ) from error
            if adapter.handles(cls):
                return adapter
    return None


@functools.lru_cache(maxsize=1024)
def adapter_for(cls: type) -> Adapter | None:
    """The adapter for instances of `cls`; None for NumPy's arrays and all that is not known."""
    if adapter := _own_adapter(cls, _ADAPTERS) or _added_adapter(cls):
        return adapter
    is_array = hasattr(cls, "__dlpack__") or hasattr(cls, "__array__")
    if not is_array or struct.object_kind(cls) or issubclass(cls, np.ndarray | np.generic):
        return None
    return importlib.import_module(_BY_PROTOCOL)


def adapter_of(value: Any) -> Any:
    cls: type = type(value)
    return adapter_for(cls)


def framework_of(adapter: Adapter | None) -> str | None:
    """The name by which it is imported, if the adapter is that of an array framework."""
    is_own = getattr(adapter, "__package__", None) == __name__
    return getattr(adapter, "LIBRARY", None) if is_own else None


@functools.lru_cache(maxsize=1024)
def _is_more_than_a_struct(cls: type) -> bool:
    return _own_adapter(cls, _MORE_THAN_STRUCTS) is not None


@functools.lru_cache(maxsize=1024)
def is_module(cls: type) -> bool:
    """Whether it is one of torch's."""
    return struct.is_stateful(cls) and "torch.nn" in _packages(cls)


def container_kind(value: Any, checkpoint: bool = False) -> struct.Kind | None:
    """How a scene takes `value` apart. None for a leaf, and for an object with an adapter."""
    cls: type = type(value)
    kind = struct.kind_of(value)
    if kind is None:
        return struct.object_kind(cls) if struct.object_kind(cls) and not adapter_for(cls) else None
    if cls is kind.plain or kind.is_registered:
        return kind
    # A dataclass goes into a frame by its fields, unless that would lose a torch module's weights.
    if kind.has_fields and (struct.is_stateful(cls) if checkpoint else is_module(cls)):
        return struct.STATEFUL
    return None if _is_more_than_a_struct(cls) else kind


def class_name(cls: type) -> str:
    """What a scene notes of a class, under "class" in a description. It is never imported."""
    return f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}"


def variant_of(value: Any) -> str:
    """What tells it from others of its class, and is neither in its items nor in its attributes."""
    cls: type = type(value)
    if isinstance(value, collections.deque):
        return str(value.maxlen)
    if isinstance(value, collections.defaultdict):
        return struct.function_name(value.default_factory) if value.default_factory else "None"
    if is_module(cls):
        layers = [type(one).__name__ for one in value.modules()]
        return f"#{zlib.crc32(repr(layers).encode()):x}"
    is_code = callable(value) and hasattr(value, "__name__") and not struct.kind_of(value)
    return struct.function_name(value) if is_code else ""


def training_adapter(value: Any) -> Any:
    """torch's adapter for its modules and optimizers, whose state dicts lack some state."""
    cls: type = type(value)
    is_optimizer = "torch.optim" in _packages(cls) and hasattr(value, "param_groups")
    return importlib.import_module(f"{__name__}._torch") if is_optimizer or is_module(cls) else None


def array_named(name: str) -> Any:
    """A template for the class of this name, if it is the array of a framework that is in use."""
    return _example(name, _FRAMEWORKS)


def _example(name: str, table: Mapping[str, str]) -> Any:
    package = name.partition(".")[0]
    if package not in table or package not in sys.modules:
        return None
    return _examples(table[package]).get(name)


def encode_inner(part: Encoded) -> Encoded:
    """A part of an object, such as an attribute or a cell, also if it is a date or the like."""
    cls: type = type(part.content)
    if type(_example(class_name(cls), _SCALARS)) is not cls or cls is type(None):
        return part
    content, about = adapter_of(part.content).encode(part.content)
    return Encoded(content, {**part.about, "scalar": [class_name(cls), about]})


def decode_inner(part: Encoded) -> Encoded:
    if "scalar" not in part.about:
        return part
    rest = dict(part.about)
    name, about = rest.pop("scalar")
    if (example := _example(name, _SCALARS)) is None:
        raise ValueError(f"it holds a {name}, which this program lacks. Import its package first")
    return Encoded(adapter_of(example).decode(example, Encoded(part.content, about)), rest)


@functools.cache
def _examples(module: str) -> dict[str, Any]:
    examples: list[Any] = getattr(
        importlib.import_module(f"{__name__}.{module}"), "examples", list
    )()
    return {class_name(type(one)): one for one in examples}


_LONGEST_RANGE = 10**8


def to_numpy(value: Any) -> NDArray[Any]:
    """Any library's array, a number or nested lists as a NumPy array, which may share memory."""
    if type(value) is np.ndarray:
        return value
    if type(value) is range and value[_LONGEST_RANGE:]:  # It takes no memory until it is spelt out.
        raise InputError(f"{value} has more than {_LONGEST_RANGE:,} numbers")
    return getattr(adapter_of(value), "to_numpy", np.asarray)(value)


def like(template: Any, array: Any) -> Any:
    """A NumPy array as the kind of array that `template` is, for objects that wrap one."""
    adapter = adapter_of(template)
    if adapter is None or not hasattr(adapter, "to_numpy") or not isinstance(array, np.ndarray):
        return array
    return adapter.decode(template, Encoded(array))


def content_of(part: Any) -> Any:
    """Stored content without the descriptions of its parts."""
    if isinstance(part, Encoded):
        return content_of(part.content)
    if isinstance(part, dict):
        return {key: content_of(one) for key, one in part.items()}
    return type(part)(map(content_of, part)) if isinstance(part, list | tuple) else part


def free_key(key: str, taken: Container[Any]) -> str:
    """A key for a part, beside others whose keys the user has chosen."""
    keys = (f"{key}_{n}" if n else key for n in itertools.count())
    return next(one for one in keys if one not in taken)


def bit_generator(state: dict[str, Any]) -> Any:
    """NumPy's class for a random stream's stored state. Raises ValueError if none gave it."""
    # NumPy uses these numbers as array positions without checking them.
    if (
        state["bit_generator"] not in BIT_GENERATORS
        or not 0 <= state["state"].get("pos", 0) <= 624
        or not 0 <= state.get("buffer_pos", 0) <= 4
    ):
        raise ValueError("it does not describe a random stream")
    return getattr(np.random, state["bit_generator"])


def is_part(value: Any) -> bool:
    """Whether it is this process's part of an array that lies on several."""
    adapter = adapter_of(value)
    return hasattr(adapter, "is_part") and adapter.is_part(value)


@contextlib.contextmanager
def reading_as(rank: int, ranks: int) -> Iterator[None]:
    """Within it, a Shard without a box reads that rank's share."""
    token = reader.set((rank, ranks))
    try:
        yield
    finally:
        reader.reset(token)


def units_of(value: Any) -> str | None:
    """The unit of a quantity, as text. None for any other value."""
    adapter = adapter_of(value)
    return adapter.unit_text(value) if hasattr(adapter, "unit_text") else None


def without_unit(value: Any) -> Any:
    """The numbers of a quantity. Any other value stays as it is."""
    adapter = adapter_of(value)
    return adapter.encode(value).content if hasattr(adapter, "unit_text") else value
