"""A scene as columns: each leaf's dtype and shapes over the frames, found without decoding it."""

import functools
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError
from simlog.scene import Scene, _dtypes, _manifest
from simlog.scene._leaves import NUMERIC, Kind
from simlog.scene._store import StoredLeaf
from simlog.scene._view import View

TEXT = np.dtypes.StringDType()

_FRAMES_AT_ONCE = 64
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

    def is_at(self, position: int) -> bool:
        return self.present is None or bool(self.present[position])


@dataclass
class Survey:
    scene: Scene
    frames: NDArray[np.int64]
    times: NDArray[np.float64]  # NaN where a frame has none
    columns: dict[str, Column]

    def drop(self, names: Collection[str]) -> None:
        self.columns = {name: one for name, one in self.columns.items() if name not in names}

    def clock(self) -> NDArray[np.float64]:
        """The times; or the frame numbers, unless every frame has a time."""
        return self.frames.astype(np.float64) if np.isnan(self.times).any() else self.times

    def visit(
        self,
        positions: Sequence[int],
        columns: Sequence[Column],
        use: Callable[[int, Column, StoredLeaf], None],
    ) -> None:
        """Call `use(n, column, leaf)` for each leaf that the frame at `positions[n]` has."""
        groups: dict[tuple[bool, ...], list[int]] = {}
        for n, position in enumerate(positions):
            groups.setdefault(tuple([one.is_at(position) for one in columns]), []).append(n)

        def consume(some: list[int], there: list[Column], found: list[list[StoredLeaf]]) -> None:
            for n, leaves in zip(some, found, strict=True):
                for column, leaf in zip(there, leaves, strict=True):
                    self._require_unchanged(column, leaf, positions[n])
                    use(n, column, leaf)

        for flags, members in groups.items():
            there = [column for column, flag in zip(columns, flags, strict=True) if flag]
            for start in range(0, len(members) if there else 0, _FRAMES_AT_ONCE):
                some = members[start : start + _FRAMES_AT_ONCE]
                self.scene._store.read(
                    [int(self.frames[positions[n]]) for n in some],
                    [column.name for column in there],
                    functools.partial(consume, some, there),
                )

    def _require_unchanged(self, column: Column, leaf: StoredLeaf, position: int) -> None:
        shape = column.shape if column.shapes is None else tuple(column.shapes[position].tolist())
        form = _form(leaf)
        fits = form.dtype == column.dtype or np.can_cast(form.dtype, column.dtype)
        if not fits or form.shape != shape or form.width > column.width:
            raise InputError(
                f"The leaf {column.name!r} of {self.scene.path} is {form.dtype} {form.shape} at "
                f"frame {self.frames[position]}, not {column.dtype} {shape} as expected. Open the "
                "scene again if it was rewritten. In xarray, a URL whose leaves change shape needs "
                "shapes='all'."
            )

    def read(self, position: int, columns: Sequence[Column]) -> dict[str, NDArray[Any]]:
        """Those of the leaves that one frame has, each in its column's dtype."""
        arrays = {}

        def use(_: int, column: Column, leaf: StoredLeaf) -> None:
            arrays[column.name] = cast(array_of(leaf), column.dtype, column.name)

        self.visit([position], columns, use)
        return arrays

    def read_static(self, column: Column) -> NDArray[Any]:
        store = self.scene._store
        with store.open([store.static()], [column.name]) as ((leaf,),):
            return cast(array_of(leaf), column.dtype, column.name)


def array_of(leaf: StoredLeaf) -> NDArray[Any]:
    return leaf.array() if leaf.node.kind in NUMERIC else np.asarray(leaf.value(), TEXT)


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


def _form(leaf: StoredLeaf) -> _Form:
    kind = leaf.node.kind
    if kind in _NO_ARRAYS:
        return _Form(kind, leaf.dtype, ())
    if kind in NUMERIC and leaf.dtype.kind != "U":
        return _Form(Kind.ARRAY, _plain(leaf.dtype), leaf.shape, leaf.node.about)
    if kind is Kind.TEXT:
        shape, longest = tuple[int, ...](), leaf.shape[0]
    else:
        strings = array_of(leaf)
        shape, longest = strings.shape, int(np.strings.str_len(strings).max(initial=0))
    # Rounded up, so that frames seldom differ in it.
    return _Form(Kind.ARRAY, TEXT, shape, width=1 << max(longest, 16).bit_length())


@functools.lru_cache(maxsize=256)
def _plain(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest dtype that other tools know and that holds the same values."""
    if _dtypes.is_extended(dtype):
        wider = (np.int8, np.float32, np.complex64)
        return next((np.dtype(one) for one in wider if np.can_cast(dtype, one)), dtype)
    return dtype.newbyteorder("=")


def survey(
    scene: Scene, frames: Sequence[int], names: Collection[str], *, sample: bool = False
) -> Survey:
    """The leaves in `names` over the ascending `frames`.

    With `sample`, frames of one structure are taken to be alike if three of them are.
    """
    store, numbers, names = scene._store, np.array(frames, np.int64), set(names)
    with store.lock:
        views = list(store.catalog.views())
        times = store.catalog.times()[np.searchsorted(store.catalog.frames(), numbers)]
    forms: dict[str, dict[_Form, list[int]]] = {}
    abouts: dict[str, dict[str, Any]] = {}

    def describe(view: View, found: list[list[StoredLeaf]]) -> list[tuple[_Form, ...]]:
        for leaf in found[0]:
            if leaf.node.name not in abouts:
                abouts[leaf.node.name] = _about(view, leaf)
        return [tuple(map(_form, leaves)) for leaves in found]

    for view, having in views:
        wanted = [name for name in view.leaves if name in names and name not in view.static_names]
        positions = np.flatnonzero(np.isin(numbers, having)).tolist()
        if not (wanted and positions):
            continue
        look = functools.partial(
            store.read, names=wanted, consume=functools.partial(describe, view)
        )
        groups: dict[tuple[_Form, ...], list[int]] = {}
        probes = sorted({positions[0], positions[len(positions) // 2], positions[-1]})
        if sample and len(seen := {look([frames[one]])[0] for one in probes}) == 1:
            groups[seen.pop()] = positions
        for start in range(0, 0 if groups else len(positions), _FRAMES_AT_ONCE):
            some = positions[start : start + _FRAMES_AT_ONCE]
            for position, row in zip(some, look([frames[one] for one in some]), strict=True):
                groups.setdefault(row, []).append(position)
        for row, members in groups.items():
            for name, form in zip(wanted, row, strict=True):
                forms.setdefault(name, {}).setdefault(form, []).extend(members)

    columns = {name: _column(name, found, len(numbers)) for name, found in forms.items()}
    static = store.static()
    wanted = [name for name in static.view.leaves if name in names]
    with store.open([static], wanted) as found:
        for name, form in zip(wanted, describe(static.view, found)[0], strict=True):
            columns[name] = Column(name, True, form.dtype, form.shape, width=form.width)
            columns[name].obstacle = _NO_ARRAYS.get(form.kind)
    # Not `scene.annotations`, where a leaf's own words may come from a frame that is not taken.
    annotations = _manifest.annotations(store.manifest, store.files)
    for name, column in columns.items():
        column.about = {**abouts[name], **annotations.get(name, {})}
        if column.moves:
            column.about.pop("bounds", None)
    return Survey(scene, numbers, times, columns)


def _about(view: View, leaf: StoredLeaf) -> dict[str, Any]:
    """A compound object describes its parts."""
    owner, _, part = leaf.node.name.rpartition(".")
    whole = json.loads(view.containers[owner].about or "{}") if owner in view.containers else {}
    about = {**whole.get("parts", {}).get(part, {}), **leaf.about()}
    if about.keys() == {"dims"} and about["dims"][-2:] == ["x", "vector"]:
        # Only PhiFlow 1's files are described so. Read by its convention, they have a batch axis,
        # and their components are in the order of the axes.
        first, *space, _ = about["dims"]
        about |= {"phiflow": 1, "labels": {"vector": space} if first == "batch" else {}}
    return about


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
