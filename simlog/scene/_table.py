"""The small leaves of some frames as a pandas DataFrame."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import Block, blocks, time_conversion, time_units_of
from simlog._model import (
    STATIC,
    Form,
    Kind,
    Source,
    Survey,
    covers,
    exact_dtype,
    is_numeric,
    leaf_names,
    ordinary,
    require_leaves,
    type_name,
)
from simlog.errors import InputError, import_extra
from simlog.scene._choosing import Choice, Numbers, chosen_frames, first_with, positions_of

_SHORT = 16  # values in a leaf that is taken unasked
_LIMIT = 1024  # values in a leaf that is named
_UNITS = ("s", "ms", "us", "ns")  # pandas rounds finer ones


class _Part(NamedTuple):
    rows: NDArray[np.intp]
    values: NDArray[Any]  # with a first axis over `rows`, and masked where cells are missing


def table_of(
    sources: Sequence[Source], names: str | Iterable[str] | None, choice: Choice, *, batch: bool
) -> Any:
    """A row for each frame that `choice` selects in each source."""
    pandas = import_extra("pandas", "pandas")
    choice = list(choice) if isinstance(choice, Iterator) else choice
    roots = None if names is None else leaf_names(names, "names")
    homes = {name: one for one in sources for name in Survey(one).leaves}
    known = list(homes)
    if roots is not None:
        place = "the batch" if batch else sources[0].path
        require_leaves([root for root in roots if root != "time"], known, place, "table")
        known = [name for root in roots for name in known if covers([root], name)]
    chosen = [_rows(source, None if roots is None else known, choice) for source in sources]
    leaves = _Leaves(known, named=roots is not None)
    times, row = [], 0
    standard = next(filter(time_units_of, sources), sources[0])
    for source, frames in zip(sources, chosen, strict=True):
        positions = positions_of(source, frames)
        times.append(time_conversion(source, standard)(source.times()[positions]))
        leaves.read(source, frames, row)
        row += len(frames)
    if roots is not None or not row:
        for name in [name for name, parts in leaves.parts.items() if not parts]:
            leaves.outline(homes[name], name)
    columns = _columns(pandas, leaves.parts, np.concatenate(times))
    table = pandas.DataFrame(columns, copy=False)
    table.index = pandas.Index(np.concatenate(chosen), name="frame")
    if batch:
        scenes = np.repeat(np.arange(len(sources)), list(map(len, chosen)))
        table.index = pandas.MultiIndex.from_arrays([scenes, table.index], names=["scene", "frame"])
    return table


def _rows(source: Source, names: Sequence[str] | None, choice: Choice) -> Numbers:
    """A slice counts the frames that have any of the named leaves."""
    moving = set(names or ()) - source.view(STATIC).leaves.keys()
    among_all = chosen_frames([source], None, choice)
    if not moving or not (choice is None or isinstance(choice, slice)):
        return among_all
    having = [frames for view, frames in source.views() if not moving.isdisjoint(view.leaves)]
    return np.sort(np.concatenate([np.empty(0, np.int64), *having]))[choice or slice(None)]


class _Leaves:
    """Collects the leaves' values. One that suits no table is dropped, or if `named` refused."""

    def __init__(self, names: Iterable[str], named: bool) -> None:
        self.parts: dict[str, list[_Part]] = {name: [] for name in names}
        self._named = named

    def read(self, source: Source, frames: Numbers, row: int) -> None:
        survey = Survey(source)
        for series in survey.series:
            having = np.flatnonzero(np.isin(frames, series.frames))
            for block in self._blocks(source, frames[having], series.names):
                self._add(survey, block, row + having[block.positions])
        static = source.view(STATIC).leaves if len(frames) else ()
        for block in self._blocks(source, np.array([STATIC]), static):
            self._add(survey, block, row + np.arange(len(frames)), frames)

    def outline(self, source: Source, name: str) -> None:
        """Give columns to a leaf that none of the frames has."""
        frames = first_with(source, name) if len(source.frames()) else np.array([STATIC])
        for block in self._blocks(source, frames, [name]):
            self._add(Survey(source), block, np.empty(0, np.intp), frames[:0])

    def _blocks(self, source: Source, frames: Numbers, names: Iterable[str]) -> Iterator[Block]:
        """A leaf that is too large is not read, nor read on once it has grown so."""
        start = 0
        while start < len(frames) and (names := [one for one in names if one in self.parts]):
            (forms,) = source.describe(frames[start : start + 1], names)
            pairs = zip(names, forms, strict=True)
            names = [name for name, form in pairs if self._takes(source, name, frames[start], form)]
            for block in blocks(source, frames[start:], names):
                yield block._replace(start=start)
                start += len(block.frames)
                if not all(name in self.parts for name in names):
                    break

    def _add(
        self, survey: Survey, block: Block, rows: NDArray[np.intp], frames: Numbers | None = None
    ) -> None:
        """With `frames`, the block's one frame stands for all of those, as for static leaves."""
        for name in block.forms:
            start = 0
            for values in self._values(survey.source, block, name):
                if frames is not None:
                    values = values.repeat(len(rows), axis=0)
                some = slice(start, start + len(values))
                if survey.can_miss(name) and is_numeric(values.dtype):
                    shown = (block.frames if frames is None else frames)[some]
                    missing: Any = survey.missing_cells(name, shown, values)
                    values = np.ma.MaskedArray(values, missing)
                self.parts[name].append(_Part(rows[some], values))
                start = some.stop

    def _values(self, source: Source, block: Block, name: str) -> list[NDArray[Any]]:
        """A leaf's values in the block, as one stack or as one for each frame."""
        if not self._takes(source, name, block.frames[0], block.forms[name]):
            return []
        if name in block.arrays:
            return [block.arrays[name]]
        values = [leaf.value for leaf in block.others[name]]
        if not isinstance(values[0], np.ndarray):
            return [np.array(values, object)]
        # Strings of any width, whose shape shows only now.
        largest = max(values, key=np.size)
        form = Form(Kind.ARRAY, largest.dtype, largest.shape)
        is_taken = self._takes(source, name, block.frames[0], form)
        return [value[None] for value in values] if is_taken else []

    def _takes(self, source: Source, name: str, frame: int, form: Form) -> bool:
        if form.is_numeric and form.size > (_LIMIT if self._named else _SHORT):
            reason = (
                f"has the shape {form.shape}, and a table takes at most {_LIMIT} values of a leaf"
            )
        elif (
            form.kind is Kind.GENERATOR
            or (form.kind is Kind.BYTES and not self._named)
            or (form.dtype.kind == "V" and not is_numeric(form.dtype))
        ):
            reason = f"holds {type_name(form.kind, form.dtype)}, which no column can"
        else:
            return True
        if self._named:
            raise InputError(
                f"The leaf {name!r} at frame {frame} of {source.path} {reason}. Leave it out of "
                "names, and use read_frames."
            )
        del self.parts[name]
        return False


def _columns(pandas: Any, leaves: dict[str, list[_Part]], times: NDArray[Any]) -> dict[str, Any]:
    columns: dict[str, Any] = {"time": times}
    for name, parts in leaves.items():
        for label, cells in _by_index(name, parts):
            column = _column(pandas, cells, len(times))
            if label == "time":
                # Often the state holds the very time that the frames were given, or the only one.
                is_same = column.dtype.kind in "iuf" and column.astype(float).equals(
                    pandas.Series(times)
                )
                if is_same or np.isnan(times).all():
                    columns[label] = column
                    continue
                label = "time (leaf)"
            if label in columns:
                raise InputError(
                    f"Two leaves would fill the column {label!r}, and {name!r} is the second. "
                    "Pass names that leave one out."
                )
            columns[label] = column
    return columns


def _by_index(name: str, parts: Sequence[_Part]) -> Iterator[tuple[str, list[_Part]]]:
    """A column for each index that the leaf has in any frame."""
    cells: dict[tuple[int, ...], list[_Part]] = {}
    for rows, values in parts:
        if values.dtype == object and values.size and values.flat[0] is None:
            continue
        missing, values = np.ma.getmask(values), _for_pandas(np.ma.getdata(values))
        for index in np.ndindex(values.shape[1:]):
            known = ~missing[:, *index] if isinstance(missing, np.ndarray) else slice(None)
            cells.setdefault(index, []).append(_Part(rows[known], values[known, *index]))
    if not cells and any(part.values.ndim == 1 for part in parts):
        yield name, []  # It is None throughout.
    for index in sorted(cells, key=lambda index: (len(index), index)):
        yield f"{name}[{','.join(map(str, index))}]" if index else name, cells[index]


def _for_pandas(values: NDArray[Any]) -> NDArray[Any]:
    dtype = values.dtype
    if is_numeric(dtype):
        return values.astype(ordinary(dtype), copy=False)
    if dtype.kind not in "mM":
        return values.astype(object, copy=False)
    unit, _ = np.datetime_data(dtype)
    target = np.dtype(f"{dtype.kind}8[{unit if unit in _UNITS else 's'}]")
    if np.can_cast(dtype, target):
        converted = values.astype(target)
        if np.array_equal(converted.astype(dtype), values, equal_nan=True):
            return converted
    return _objects(values)


def _objects(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "mM":
        return values.astype(object, copy=False)
    # `astype` would turn some units into plain integers.
    return np.fromiter(values.flat, object, values.size).reshape(values.shape)


def _column(pandas: Any, cells: Sequence[_Part], count: int) -> Any:
    dtype = exact_dtype([cell.values for cell in cells]) if cells else np.dtype(object)
    blank = {"f": np.nan, "c": np.nan, "m": "NaT", "M": "NaT", "O": None}.get(dtype.kind, 0)
    column, missing = np.full(count, blank, dtype), np.ones(count, bool)
    for rows, values in cells:
        column[rows], missing[rows] = _objects(values) if dtype.kind == "O" else values, False
    if dtype.kind in "biu" and missing.any():
        masked = pandas.arrays.BooleanArray if dtype.kind == "b" else pandas.arrays.IntegerArray
        return pandas.Series(masked(column, missing))
    # pandas may choose its own dtype for text. For other objects its choice could round them.
    is_text = dtype.kind == "O" and set(map(type, column[~missing])) == {str}
    return pandas.Series(column, dtype=None if is_text else dtype, copy=False)
