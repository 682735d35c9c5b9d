"""Streams: stored leaves, and what is computed from other streams."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from simlog.arrays import to_numpy
from simlog.data._columns import BatchRequest, Column
from simlog.data._windows import NeededNames
from simlog.errors import InputTypeError


def _binary(function: Callable[..., Any], symbol: str, reflected: bool = False) -> Any:
    def method(self: "DataStream", other: Any) -> "DataStream":
        operands = (other, self) if reflected else (self, other)
        return Elementwise(function, operands, f"({{}} {symbol} {{}})")

    return method


class DataStream:
    """A value for each frame, or for each scene, that a `BatchReader` gathers into batches.

    Arithmetic and NumPy's ufuncs on streams give new streams, and broadcast as they would on the
    values of one frame.

    Example:
        >>> runs = Dataset.open({"u": np.arange(6.0)}, time_axis=0)
        >>> BatchReader(runs, np.sqrt(SourceStream("u") ** 2) + 1)[:3]
        array([1., 2., 3.])
    """

    _inputs: Sequence["DataStream"] = ()
    _needs = NeededNames()

    def _compute(self, request: BatchRequest) -> Column:
        raise InputTypeError(
            f"A bare {type(self).__name__} has no values. Use SourceStream for a leaf, and "
            "MapStream for a function of your own."
        )

    def _column(self, request: BatchRequest) -> Column:
        column = request.columns.get(id(self))
        if column is None:
            column = request.columns[id(self)] = self._compute(request)
        return column

    def _batch(self, request: BatchRequest) -> Any:
        """The values, indexed by example and then by frame."""
        return request.stacked(self._column(request), self)

    def _graph(self) -> Iterator["DataStream"]:
        yield self
        for stream in self._inputs:
            yield from stream._graph()

    def astype(self, dtype: DTypeLike) -> "DataStream":
        """The same values in another dtype.

        Args:
            dtype: A NumPy dtype.

        Returns:
            A new stream.
        """
        dtype = np.dtype(dtype)
        convert = functools.partial(np.array, dtype=dtype)
        return Elementwise(convert, [self], f"{{}}.astype({dtype.name})")

    __add__, __radd__ = _binary(operator.add, "+"), _binary(operator.add, "+", True)
    __sub__, __rsub__ = _binary(operator.sub, "-"), _binary(operator.sub, "-", True)
    __mul__, __rmul__ = _binary(operator.mul, "*"), _binary(operator.mul, "*", True)
    __pow__, __rpow__ = _binary(operator.pow, "**"), _binary(operator.pow, "**", True)
    __mod__, __rmod__ = _binary(operator.mod, "%"), _binary(operator.mod, "%", True)
    __truediv__ = _binary(operator.truediv, "/")
    __rtruediv__ = _binary(operator.truediv, "/", True)
    __floordiv__ = _binary(operator.floordiv, "//")
    __rfloordiv__ = _binary(operator.floordiv, "//", True)

    def __neg__(self) -> "DataStream":
        return Elementwise(operator.neg, [self], "-{}")

    def __abs__(self) -> "DataStream":
        return Elementwise(operator.abs, [self], "abs({})")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout != 1 or options:
            raise InputTypeError(
                f"Only plain elementwise calls work on streams. Wrap this use of {ufunc.__name__} "
                "in a MapStream."
            )
        return Elementwise(ufunc, operands, f"{ufunc.__name__}({', '.join(['{}'] * ufunc.nin)})")


def as_stream(source: Any) -> DataStream:
    if isinstance(source, DataStream):
        return source
    if isinstance(source, str):
        return SourceStream(source)
    raise InputTypeError(f"Expected a leaf's name or a DataStream, not {source!r}.")


def checked_name(name: Any, owner: object) -> str:
    if not isinstance(name, str):
        raise InputTypeError(f"{type(owner).__name__} takes a name, not {name!r}.")
    return name


class SourceStream(DataStream):
    """A stored leaf. In a reader's fields, the bare name means the same.

    Args:
        name: The leaf's name.

    Attributes:
        name: As given.
    """

    def __init__(self, name: str) -> None:
        self.name = checked_name(name, self)
        self._needs = NeededNames(leaves=(name,))

    def _compute(self, request: BatchRequest) -> Column:
        return request.leaf(self.name)

    def __repr__(self) -> str:
        return f"SourceStream({self.name!r})"


class MapStream(DataStream):
    """A function of the values that some streams or leaves have in each frame.

    Args:
        function: It gets a read-only array for each stream, and returns an array or a number. It is
            called from several threads.
        *streams: Streams, or names of leaves.

    Example:
        >>> runs = Dataset.open({"u": np.arange(6.0)}, time_axis=0)
        >>> BatchReader(runs, MapStream(lambda u: [u, 2 * u], "u"))[3]
        array([3., 6.])
    """

    def __init__(self, function: Callable[..., Any], *streams: "str | DataStream") -> None:
        if not callable(function) or not streams:
            raise InputTypeError(
                "MapStream takes a function and its inputs, as in MapStream(np.hypot, 'u', 'v')."
            )
        self._function = function
        self._inputs = [as_stream(stream) for stream in streams]

    def _compute(self, request: BatchRequest) -> Column:
        columns = [stream._column(request) for stream in self._inputs]
        per_frame = any(column.per_frame for column in columns)
        cells: list[list[Any]] = []
        for example in range(len(request.windows)):
            cells.append([])
            for frame, values in enumerate(request.each(columns, example, self)):
                try:
                    cells[-1].append(self._apply(*map(_read_only, values)))
                except Exception as error:
                    place = request.place(example, frame if per_frame else None)
                    error.add_note(f"while computing {self!r} for {place}")
                    raise
        return Column(cells, per_frame)

    def _apply(self, *values: Any) -> Any:
        result = self._function(*values)
        if result is None or isinstance(result, dict):
            raise InputTypeError(
                f"The function of a MapStream must return an array or a number, not {result!r}."
            )
        return to_numpy(result)

    def __repr__(self) -> str:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        return f"MapStream({', '.join([name, *map(repr, self._inputs)])})"


def _read_only(value: Any) -> Any:
    """Other streams, and the batch itself, use the same memory."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


class Elementwise(MapStream):
    """A function that broadcasts, so that a whole batch can be computed in one call."""

    def __init__(self, function: Callable[..., Any], operands: Sequence[Any], form: str) -> None:
        self._operands = [_operand(operand) for operand in operands]
        self._form = form
        super().__init__(function, *(one for one in self._operands if isinstance(one, DataStream)))

    def _compute(self, request: BatchRequest) -> Column:
        columns = [stream._column(request) for stream in self._inputs]
        if not all(column.is_dense for column in columns):
            return super()._compute(request)
        shapes = [column.cells.shape[2:] for column in columns]
        shapes += [np.shape(one) for one in self._operands if not isinstance(one, DataStream)]
        try:
            rank = len(np.broadcast_shapes(*shapes))
        except ValueError:
            return super()._compute(request)  # Its error has one frame's shapes, and the frame.
        aligned = (
            np.expand_dims(column.cells, tuple(range(2, 4 + rank - column.cells.ndim)))
            for column in columns
        )
        try:
            return Column(self._apply(*aligned), any(column.per_frame for column in columns))
        except Exception as error:
            error.add_note(f"while computing {self!r}")
            raise

    def _apply(self, *values: Any) -> Any:
        rest = iter(values)
        operands = [next(rest) if isinstance(one, DataStream) else one for one in self._operands]
        return np.asarray(self._function(*operands))

    def __repr__(self) -> str:
        shown = (
            f"array{one.shape}" if isinstance(one, np.ndarray) and one.ndim else str(one)
            for one in self._operands
        )
        return self._form.format(*shown)


def _operand(value: Any) -> Any:
    if isinstance(value, DataStream | int | float | complex):  # Python numbers widen no dtype.
        return value
    array = to_numpy(value)
    if array.dtype.kind in "OSU":
        hint = f" For the leaf, write SourceStream({value!r})." if isinstance(value, str) else ""
        raise InputTypeError(f"A stream combines with streams and numbers, not {value!r}.{hint}")
    return array.copy()
