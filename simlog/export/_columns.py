"""A run as columns: each leaf's description, dtype and shapes over the frames that are exported."""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import blocks
from simlog._model import (
    NUMERIC,
    STATIC,
    XYZ,
    Annotation,
    Axis,
    Components,
    Description,
    Form,
    Kind,
    Leaf,
    Picks,
    Stored,
    Survey,
    TimeUnits,
    is_extended,
    ordinary,
)
from simlog.errors import InputError, MissingDataError
from simlog.scene import Run, source_of

TEXT = np.dtypes.StringDType()

_NO_ARRAYS = {
    Kind.NONE: "it is None",
    Kind.BYTES: "it is a bytes object",
    Kind.BIG_INT: "it is an integer beyond 64 bits",
    Kind.GENERATOR: "it is a random generator",
}


class _ArrayForm(NamedTuple):
    kind: Kind
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    width: int = 0


@dataclass
class Column:
    """One leaf over the frames that are exported."""

    name: str
    description: Description  # in `frame`
    annotation: Annotation
    dtype: np.dtype[Any]  # one of NumPy's own, wide enough for every frame and for missing cells
    shape: tuple[int, ...]  # the largest length of each axis
    frame: int  # where it is largest, and where a static one is read
    static: bool = False
    present: NDArray[np.bool] | None = None  # by frame; None if it is in all. None counts as absent
    shapes: NDArray[np.int64] | None = None  # by frame, 0 where absent; None if it never changes
    width: int = 0  # of text, at least as many characters as the longest has
    obstacle: str | None = None  # why it is not an array
    misfit: str | None = None  # why its annotation cannot be right. Its axes then have no roles.
    moves: bool = False  # whether its bounds or positions change

    def lengths(self, axis: int) -> int | tuple[int, ...]:
        """An axis's length, or its length in each frame if that changes."""
        if self.shapes is None:
            return self.shape[axis]
        lengths = self.shapes[:, axis]
        seen = lengths if self.present is None else lengths[self.present]
        return self.shape[axis] if (seen == seen[0]).all() else tuple(lengths.tolist())

    @property
    def is_steady(self) -> bool:
        return self.present is None and self.shapes is None

    @property
    def can_miss(self) -> bool:
        return bool(self.annotation.missing) and self.dtype.kind in "biufcmM"

    def shape_at(self, position: int) -> tuple[int, ...]:
        return self.shape if self.shapes is None else tuple(self.shapes[position].tolist())

    def at(self, positions: NDArray[np.intp]) -> "Column":
        """The same column over some of its frames."""
        present = None if self.present is None else self.present[positions]
        return dataclasses.replace(
            self,
            present=None if present is None or present.all() else present,
            shapes=None if self.shapes is None else self.shapes[positions],
        )

    @property
    def presence(self) -> NDArray[np.bool] | np.bool:
        """`present`, ready to broadcast."""
        return np.True_ if self.present is None else self.present

    def is_at(self, position: int) -> bool:
        return self.present is None or bool(self.present[position])


def written_labels(part: Components) -> tuple[str, ...]:
    """The names that an export gives the entries. The usual x, y, z of a vector needs none."""
    return () if part.guessed and list(part.labels) == sorted(part.labels) else part.labels


@dataclass
class Columns:
    """Some leaves of a run over some of its frames, and the means to read them."""

    run: Run
    frames: NDArray[np.int64]
    times: NDArray[np.float64]  # NaN where a frame has none
    columns: dict[str, Column]
    named_positions: tuple[
        str, ...
    ] = ()  # the leaves that the user has named as particles' positions

    @functools.cached_property
    def survey(self) -> Survey:
        """In it, the named positions are particles, whatever they look like."""
        plain = Survey(source_of(self.run))
        declared = dict(plain.source.declared())
        for name in self.named_positions:
            leaf = plain.describe(name)
            if len(leaf.shape) != 2 or (
                leaf.kind != "points" and not 0 < leaf.shape[1] <= len(XYZ)
            ):
                raise InputError(
                    f"Positions have the shape (particles, 1 to 3), and {name!r} has {leaf.shape}."
                )
            if leaf.kind != "points" or leaf.guessed:
                dims = ["particle", "vector"] if len(leaf.leaves) == 1 else ["particle"]
                declared |= {one: {**declared.get(one, {}), "dims": dims} for one in leaf.leaves}
        return Survey(plain.source, declared)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "survey"}

    def drop(self, names: Collection[str]) -> None:
        self.columns = {name: one for name, one in self.columns.items() if name not in names}

    def at(self, positions: NDArray[np.intp], names: Iterable[str]) -> "Columns":
        """Some of the leaves, over those of the frames."""
        columns = {name: self.columns[name].at(positions) for name in names}
        part = Columns(
            self.run, self.frames[positions], self.times[positions], columns, self.named_positions
        )
        part.survey = self.survey
        return part

    def series(self) -> list["Columns"]:
        """The leaves that are not static, each over its own frames, the longest series first."""
        groups: dict[bytes, list[str]] = {}
        for one in self.survey.series:
            if names := [n for n in one.names if n in self.columns and not self.columns[n].static]:
                places = np.searchsorted(self.frames, one.frames).clip(max=len(self.frames) - 1)
                positions = places[self.frames[places] == one.frames]
                groups.setdefault(positions.tobytes(), []).extend(names)
        ranked = sorted(groups, key=len, reverse=True)
        return [self.at(np.frombuffer(key, np.intp), groups[key]) for key in ranked]

    def whole_name(self, name: str) -> str:
        """The name of the masked array or DataArray whose numbers a leaf holds, or else its own."""
        owner = name.rpartition(".")[0]
        return owner if owner and self.survey.said.main_leaf(owner) == name else name

    def clock(self) -> NDArray[np.float64]:
        """The times; or the frame numbers, unless every frame has a time."""
        return self.frames.astype(np.float64) if np.isnan(self.times).any() else self.times

    @property
    def time_units(self) -> TimeUnits | None:
        """The units of `clock`."""
        return None if np.isnan(self.times).any() else source_of(self.run).time_units()

    def blocks(self, columns: Iterable[Column]) -> Iterator[tuple[range, dict[str, NDArray[Any]]]]:
        """Some positions in `frames`, with those of the leaves that are there, as [frames, ...]."""
        by_name = {column.name: column for column in columns}
        for block in blocks(source_of(self.run), self.frames, by_name):
            whole = {name: one for name, one in block.arrays.items() if not by_name[name].width}
            arrays = {
                name: self.finished(by_name[name], block.frames, whole[name]) for name in whole
            }
            positions = range(len(self.frames))[block.positions]
            if block.forms.keys() == whole.keys():
                yield positions, arrays
                continue
            # Text, or None, differs from frame to frame.
            for row, position in enumerate(positions):
                own = {name: array[row : row + 1] for name, array in arrays.items()}
                for name in block.forms.keys() - whole.keys():
                    if by_name[name].is_at(position):
                        own[name] = as_array(block.stored(name, row))[None]
                yield positions[row : row + 1], own

    def each_frame(self) -> Iterator[tuple[int, float, dict[str, NDArray[Any]]]]:
        """Each frame's number, time and leaves, static ones too. A run without any gives STATIC."""
        static = {name: self.read_static(one) for name, one in self.columns.items() if one.static}
        if not len(self.frames):
            yield STATIC, math.nan, static
        for positions, arrays in self.blocks(
            one for one in self.columns.values() if not one.static
        ):
            for row, position in enumerate(positions):
                own = {name: array[row, ...] for name, array in arrays.items()}
                yield int(self.frames[position]), float(self.times[position]), static | own

    def read_static(self, column: Column) -> NDArray[Any]:
        stored = source_of(self.run).leaves(column.frame, [column.name])[column.name]
        return self.finished(column, [column.frame], as_array(stored)[None])[0, ...]

    def finished(
        self, column: Column, frames: Any, values: NDArray[Any], picks: Picks | None = None
    ) -> NDArray[Any]:
        """Some frames' values in the column's dtype, with NaN or NaT in the missing cells.

        Those are masked too, which tells them from a blow-up.
        """
        if not column.can_miss:
            return cast(values, column.dtype, column.name)
        missing = self.survey.missing_cells(column.name, frames, values, picks)
        assert missing is not None
        # A fill value may be an integer that no float holds.
        result = cast(
            np.where(missing, np.zeros((), values.dtype), values), column.dtype, column.name
        )
        result[missing] = blank(column.dtype)
        return np.ma.MaskedArray(result, missing)


def blank(dtype: np.dtype[Any]) -> NDArray[Any]:
    """What stands where there is no value."""
    return np.array({"f": np.nan, "c": np.nan, "m": "NaT", "M": "NaT"}.get(dtype.kind, ""), dtype)


def with_blanks(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest dtype that has a `blank`. Integers and booleans become floats."""
    return np.promote_types(dtype, np.float32) if dtype.kind in "biu" else dtype


def as_array(stored: Stored) -> NDArray[Any]:
    is_number = stored.form.is_numeric and stored.form.dtype.kind != "U"
    return stored.array if is_number else np.asarray(stored.value, TEXT)


def cast(array: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """`astype`, but it raises if an integer is rounded or bytes are no text."""
    if array.dtype.kind == "S" and dtype == TEXT:
        try:
            return np.asarray(np.strings.decode(array), TEXT)
        except UnicodeDecodeError:
            raise InputError(f"The bytes of {name!r} are no text. Leave that leaf out.") from None
    result = array.astype(dtype, copy=False)
    if array.dtype.kind in "iu" and array.dtype.itemsize == 8 and dtype.kind in "fc":
        with np.errstate(invalid="ignore"):
            rounded = result.real.astype(array.dtype) != array
        if rounded.any():
            raise InputError(
                f"The leaf {name!r} has to become {dtype} here, which cannot hold its value "
                f"{array[rounded][0]}. Leave it out, and read it from the scene itself."
            )
    return result


def reason(error: Exception) -> str:
    """An error's text as a clause."""
    return str(error)[0].lower() + str(error)[1:].removesuffix(".")


def _has_strings(form: Form) -> bool:
    return form.kind is Kind.STRINGS or (form.is_numeric and form.dtype.kind == "U")


def array_form(form: Form, stored: Stored | None) -> _ArrayForm:
    """A leaf's form once it is an array. Only `stored` tells that of an array of strings."""
    if form.kind in _NO_ARRAYS:
        return _ArrayForm(form.kind, form.dtype, ())
    if stored is not None and _has_strings(form):
        strings = as_array(stored)
        shape, longest = strings.shape, int(np.strings.str_len(strings).max(initial=0))
    elif form.is_numeric:
        # Other tools know no bfloat16 and the like.
        dtype = ordinary(form.dtype) if is_extended(form.dtype) else form.dtype.newbyteorder("=")
        return _ArrayForm(Kind.ARRAY, dtype, form.shape)
    else:
        shape, longest = (), form.shape[0]
    # Rounded up, so that frames seldom differ in it.
    return _ArrayForm(Kind.ARRAY, TEXT, shape, width=1 << max(longest, 16).bit_length())


def columns_of(
    run: Run,
    frames: Sequence[int],
    names: Collection[str],
    *,
    named_positions: tuple[str, ...] = (),
    sample: bool = False,
) -> Columns:
    """The leaves in `names` over the ascending `frames`. `sample` is as for `Survey.look`."""
    source, numbers = source_of(run), np.array(frames, np.int64)
    times = source.times()[np.searchsorted(source.frames(), numbers)]
    found = Columns(run, numbers, times, {}, named_positions)
    survey = found.survey
    # A number's form follows from the structure of its frame, so a few frames tell that of all.
    scalars = {name for name in names if name in survey.leaves and _is_number(survey.leaves[name])}
    survey.look(numbers, scalars, sample=True)
    survey.look(numbers, {*names} - scalars, sample=sample)
    seen = [leaf for leaf in survey.leaves.values() if leaf.forms and leaf.name in names]
    for leaf in sorted(seen, key=lambda leaf: leaf.static):
        forms = _forms(survey, leaf, numbers, sample)
        found.columns[leaf.name] = _column(survey, leaf, numbers, forms)
    return found


def _is_number(leaf: Leaf) -> bool:
    return all(
        one.dtype is not None and one.dtype.kind in "biufc" and not one.ndim and one.kind in NUMERIC
        for one in leaf.nodes
    )


def _forms(
    survey: Survey, leaf: Leaf, numbers: NDArray[np.int64], sample: bool
) -> dict[_ArrayForm, list[int]]:
    """Each form that the leaf has as an array, with its positions among `numbers`."""

    forms: dict[_ArrayForm, list[int]] = {}

    def add(form: _ArrayForm, frames: Any) -> None:
        forms.setdefault(form, []).extend(np.searchsorted(numbers, frames).tolist())

    texts: list[int] = []  # Only the values tell how wide strings are.
    for form, groups in leaf.forms.items():
        for frames in groups:
            if not _has_strings(form):
                add(array_form(form, None), frames)
            elif sample:
                last = survey.source.leaves(frames[-1], [leaf.name])[leaf.name]
                add(array_form(form, last), frames)
            else:
                texts += frames
    for block in blocks(survey.source, sorted(texts), [leaf.name]):
        for row, frame in enumerate(block.frames):
            stored = block.stored(leaf.name, row)
            add(array_form(stored.form, stored), [frame])
    return {form: some for form, some in forms.items() if form.kind is not Kind.NONE} or forms


def _column(
    survey: Survey, leaf: Leaf, numbers: NDArray[np.int64], forms: dict[_ArrayForm, list[int]]
) -> Column:
    largest = max(forms, key=lambda form: math.prod(form.shape))
    frame = STATIC if leaf.static else int(numbers[min(forms[largest])])
    said = [survey.annotation(leaf.name, about) for about in {form.about: 0 for form in leaf.forms}]
    description, misfit = _described(survey, leaf.name, frame, largest, said[0])
    column = Column(
        leaf.name, description, said[0], largest.dtype, largest.shape, frame, leaf.static
    )
    column.obstacle, column.misfit = _obstacle(list(forms)), misfit
    if column.obstacle is not None:
        return column
    column.moves = any(
        (one.bounds, one.positions) != (said[0].bounds, said[0].positions) for one in said
    )
    column.width = max(form.width for form in forms)
    column.dtype = np.result_type(*{form.dtype for form in forms})
    if column.can_miss:
        column.dtype = with_blanks(column.dtype)
    column.static = survey.is_constant(leaf.name)
    if not column.static and sum(map(len, forms.values())) < len(numbers):
        column.present = np.zeros(len(numbers), bool)
        for positions in forms.values():
            column.present[positions] = True
    if any(form.shape != largest.shape for form in forms):
        column.shapes = np.zeros((len(numbers), len(largest.shape)), np.int64)
        for form, positions in forms.items():
            column.shapes[positions] = form.shape
        column.shape = tuple(column.shapes.max(axis=0).tolist())
    return column


def _described(
    survey: Survey, name: str, frame: int, form: _ArrayForm, said: Annotation
) -> tuple[Description, str | None]:
    """The leaf's description, and why its annotation does not fit, if so. Then it is a bare one."""
    misfit = None
    try:
        description = survey.describe(name, frame)
        if description.shape == form.shape:  # That of a list of strings has no axes.
            return description, None
    except (InputError, MissingDataError) as error:
        misfit = reason(error)
    names = said.dims if said.dims and len(said.dims) == len(form.shape) else None
    axes = tuple(
        Axis(n, names[n] if names else f"dim_{n}", length, "other")
        for n, length in enumerate(form.shape)
    )
    return Description(name, "other", axes, guessed=False, units=said.units), misfit


def _obstacle(forms: list[_ArrayForm]) -> str | None:
    for form in forms:
        if form.kind in _NO_ARRAYS:
            return _NO_ARRAYS[form.kind]
    if len({len(form.shape) for form in forms}) > 1:
        return "its number of axes changes"
    if len({"number" if form.dtype.kind in "biufc" else form.dtype for form in forms}) > 1:
        return f"its dtype changes: {', '.join(sorted({str(form.dtype) for form in forms}))}"
    return None
