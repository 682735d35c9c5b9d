"""A scene as columns: each leaf's dtype and shapes over the frames, found without decoding it."""

import bisect
import functools
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import block_length
from simlog._model import (
    STATIC,
    Form,
    Kind,
    Leaf,
    Picks,
    Region,
    Source,
    Stored,
    Survey,
    Wanted,
    is_extended,
    take,
)
from simlog.errors import InputError
from simlog.scene import Run, source_of

TEXT = np.dtypes.StringDType()

_NO_ARRAYS = {
    Kind.NONE: "it is None",
    Kind.BYTES: "it is a bytes object",
    Kind.BIG_INT: "it is an integer beyond 64 bits",
    Kind.GENERATOR: "it is a random generator",
}


class _Form(NamedTuple):
    kind: Kind
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    about: str = ""
    width: int = 0


@dataclass
class Column:
    name: str
    static: bool
    dtype: np.dtype[Any]  # one of NumPy's own, wide enough for every frame
    shape: tuple[int, ...]  # the largest length of each axis
    # What the array adapter said of the leaf, overlaid with its annotation.
    about: dict[str, Any] = field(default_factory=dict)
    present: NDArray[np.bool] | None = None  # by frame; None if it is in all. None counts as absent
    shapes: NDArray[np.int64] | None = None  # by frame, 0 where absent; None if it never changes
    width: int = 0  # of text, at least as many characters as the longest has
    obstacle: str | None = None  # why it is not an array
    moves: bool = False  # whether its bounds change; then `about` has none
    frame: int = STATIC  # where a static one is read

    @property
    def dims(self) -> tuple[str, ...] | None:
        dims = tuple(self.about.get("dims") or ())
        return dims if dims and len(dims) == len(self.shape) else None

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

    def shape_at(self, position: int) -> tuple[int, ...]:
        return self.shape if self.shapes is None else tuple(self.shapes[position].tolist())

    def is_at(self, position: int) -> bool:
        return self.present is None or bool(self.present[position])


class Block(NamedTuple):
    """Room for some frames of a column."""

    column: Column
    out: NDArray[Any]
    picks: Picks


@dataclass
class Columns:
    scene: Run
    frames: NDArray[np.int64]
    times: NDArray[np.float64]  # NaN where a frame has none
    columns: dict[str, Column]

    def drop(self, names: Collection[str]) -> None:
        self.columns = {name: one for name, one in self.columns.items() if name not in names}

    def clock(self) -> NDArray[np.float64]:
        """The times; or the frame numbers, unless every frame has a time."""
        return self.frames.astype(np.float64) if np.isnan(self.times).any() else self.times

    def fetch(self, positions: Sequence[int], blocks: Sequence[Block]) -> None:
        """Fill row `n` of each block with what it picks of its leaf at `positions[n]`.

        Where a frame lacks a leaf, or has a smaller one, the rest of the row is left as it is.
        """
        varying = [one.column for one in blocks if not one.column.is_steady]
        groups: dict[tuple[Any, ...], list[int]] = {}
        for n, position in enumerate(positions):
            key = tuple([one.is_at(position) and one.shape_at(position) for one in varying])
            groups.setdefault(key, []).append(n)
        # Frames that have to be converted take memory of their own meanwhile.
        step = block_length(sum(one.out[0, ...].nbytes for one in blocks))
        for rows in groups.values():
            for start in range(0, len(rows), step):
                some = rows[start : start + step]
                self._fetch_alike([positions[n] for n in some], some, blocks)

    def _fetch_alike(self, positions: list[int], rows: list[int], blocks: Sequence[Block]) -> None:
        wanted, targets = [], {}
        for column, out, picks in blocks:
            if column.is_at(positions[0]):
                shape = column.shape_at(positions[0])
                pairs = zip(picks, shape, strict=True)
                region = Region(shape, tuple(one[: bisect.bisect_left(one, n)] for one, n in pairs))
                # Text is stored as bytes, so it is read whole.
                wanted.append(Wanted(column.name, out, None if column.width else region))
                targets[column.name] = column, out, region
        first = blocks[0].column
        frames = [first.frame] if first.static else self.frames[positions].tolist()
        for (name, n), stored in source_of(self.scene).read(frames, wanted, rows).items():
            column, out, region = targets[name]
            array = self._checked(column, stored, frames[n], region.shape)
            array = take(array, region.picks) if column.width else array
            corner = take(out[rows[n], ...], tuple(map(range, array.shape)))
            corner[...] = cast(array, out.dtype, name)

    def _checked(
        self, column: Column, stored: Stored, frame: int, shape: tuple[int, ...]
    ) -> NDArray[Any]:
        form = _form(stored.form, lambda: stored)
        fits = form.dtype == column.dtype or np.can_cast(form.dtype, column.dtype)
        if not fits or form.shape != shape or form.width > column.width:
            raise InputError(
                f"The leaf {column.name!r} of {self.scene.path} is {form.dtype} {form.shape} at "
                f"frame {frame}, not {column.dtype} {shape} as expected. Open the scene again if "
                "it was rewritten. In xarray, a URL whose leaves change shape needs shapes='all'."
            )
        return _array(stored)

    def read(self, position: int, columns: Sequence[Column]) -> dict[str, NDArray[Any]]:
        """Those of the leaves that one frame has, each in its column's dtype."""
        there = [column for column in columns if column.is_at(position)]
        frame = int(self.frames[position])
        found = source_of(self.scene).leaves(frame, [column.name for column in there])
        arrays = {}
        for one in there:
            array = self._checked(one, found[one.name], frame, one.shape_at(position))
            arrays[one.name] = cast(array, one.dtype, one.name)
        return arrays

    def read_static(self, column: Column) -> NDArray[Any]:
        stored = source_of(self.scene).leaves(column.frame, [column.name])[column.name]
        return cast(_array(stored), column.dtype, column.name)


def _array(stored: Stored) -> NDArray[Any]:
    return stored.array if stored.form.is_numeric else np.asarray(stored.value, TEXT)


def cast(array: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """NumPy calls int64 to float64 safe, though it rounds."""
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


def _has_strings(form: Form) -> bool:
    """Whether only its values tell how wide it is."""
    return form.kind is Kind.STRINGS or (form.is_numeric and form.dtype.kind == "U")


def _form(form: Form, read: Callable[[], Stored]) -> _Form:
    if form.kind in _NO_ARRAYS:
        return _Form(form.kind, form.dtype, ())
    if _has_strings(form):
        strings = _array(read())
        shape, longest = strings.shape, int(np.strings.str_len(strings).max(initial=0))
    elif form.is_numeric:
        return _Form(Kind.ARRAY, _plain(form.dtype), form.shape, form.about)
    else:
        shape, longest = (), form.shape[0]
    # Rounded up, so that frames seldom differ in it.
    return _Form(Kind.ARRAY, TEXT, shape, width=1 << max(longest, 16).bit_length())


@functools.lru_cache(maxsize=256)
def _plain(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest dtype that other tools know and that holds the same values."""
    if is_extended(dtype):
        wider = (np.int8, np.float32, np.complex64)
        return next((np.dtype(one) for one in wider if np.can_cast(dtype, one)), dtype)
    return dtype.newbyteorder("=")


def columns_of(
    scene: Run, frames: Sequence[int], names: Collection[str], *, sample: bool = False
) -> Columns:
    """The leaves in `names` over the ascending `frames`. `sample` is as for `Survey.look`."""
    source, numbers = source_of(scene), np.array(frames, np.int64)
    survey = Survey(source)
    survey.look(numbers, names, sample=sample)
    # Not `survey.annotations`, where a leaf's own words may come from a frame that is not taken.
    declared, columns = source.declared(), {}
    seen = [leaf for leaf in survey.leaves.values() if leaf.forms]
    for leaf in sorted(seen, key=lambda leaf: leaf.static):
        forms = _forms(source, leaf, numbers, sample)
        if leaf.static:
            (form,) = forms
            column = Column(leaf.name, True, form.dtype, form.shape, width=form.width)
            column.obstacle = _NO_ARRAYS.get(form.kind)
        else:
            column = _column(leaf.name, forms, len(numbers))
            # The coordinate of an xarray object's axis is in each frame, and seldom changes.
            is_axis = "checksum" in leaf.about.get("xarray", {}) and column.is_steady
            if is_axis and len({form.about for form in leaf.forms}) == 1:
                column.static, column.frame = True, int(numbers[0])
        column.about = {**leaf.about, **declared.get(leaf.name, {})}
        if column.moves:
            column.about.pop("bounds", None)
        columns[leaf.name] = column
    times = source.times()[np.searchsorted(source.frames(), numbers)]
    return Columns(scene, numbers, times, columns)


def _forms(
    source: Source, leaf: Leaf, numbers: NDArray[np.int64], sample: bool
) -> dict[_Form, list[int]]:
    """Each form that the leaf has as an array, with its positions among `numbers`."""
    forms: dict[_Form, list[int]] = {}
    for form, groups in leaf.forms.items():
        for frames in groups:
            apart = _has_strings(form) and not sample
            for some in ([frame] for frame in frames) if apart else [frames]:
                plain = _form(form, lambda: source.leaves(some[-1], [leaf.name])[leaf.name])  # noqa: B023
                forms.setdefault(plain, []).extend(np.searchsorted(numbers, some).tolist())
    return forms


def _column(name: str, forms: dict[_Form, list[int]], count: int) -> Column:
    forms = {form: some for form, some in forms.items() if form.kind is not Kind.NONE} or forms
    first = next(iter(forms))
    column = Column(name, False, first.dtype, first.shape)
    column.obstacle = _obstacle(list(forms))
    if column.obstacle is not None:
        return column
    column.moves = len({str(json.loads(form.about or "{}").get("bounds")) for form in forms}) > 1
    column.width = max(form.width for form in forms)
    column.dtype = np.result_type(*{form.dtype for form in forms})
    if sum(map(len, forms.values())) < count:
        column.present = np.zeros(count, bool)
        for positions in forms.values():
            column.present[positions] = True
    if any(form.shape != first.shape for form in forms):
        column.shapes = np.zeros((count, len(first.shape)), np.int64)
        for form, positions in forms.items():
            column.shapes[positions] = form.shape
        column.shape = tuple(column.shapes.max(axis=0).tolist())
    return column


def _obstacle(forms: list[_Form]) -> str | None:
    for form in forms:
        if form.kind in _NO_ARRAYS:
            return _NO_ARRAYS[form.kind]
    if len({len(form.shape) for form in forms}) > 1:
        return "its number of axes changes"
    if len({"number" if form.dtype.kind in "biufc" else form.dtype for form in forms}) > 1:
        return f"its dtype changes: {', '.join(sorted({str(form.dtype) for form in forms}))}"
    return None
