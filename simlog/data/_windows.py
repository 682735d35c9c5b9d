"""The index of a reader: which frames of which scene make up each example."""

import bisect
import contextlib
import functools
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import (
    Convention,
    LinedUpRun,
    Lineup,
    breaks_in,
    described,
    has_coordinates,
    time_units_of,
    what_is_said,
)
from simlog._model import NUMERIC, Alignment, Form, Region, Source, Survey, TimeUnits, Wanted, join
from simlog._storage import Recycler
from simlog.data._space import CropAndSymmetries, ExampleCutter
from simlog.errors import InputError, MissingDataError, SceneNotFoundError, SimlogError, suggest
from simlog.scene import Run, for_each, reopened, source_of

# An open scene holds about 120 bytes for each frame. Under a shuffle no scene is likelier than
# another, so the first ones stay open up to this many frames, and the others are opened as needed.
_FRAMES_KEPT_OPEN = 400_000
_SCENE_WEIGHT = 40  # what an open scene takes besides, in frames
_RECENT_SCENES, _SURVEYS_KEPT = 16, 128
_SAMPLED_SCENES, _SAMPLED_SIDE = 4, 32


class Window(NamedTuple):
    scene: int
    frames: Sequence[int]


class NeededNames(NamedTuple):
    """The names that a reader's streams use."""

    leaves: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    properties: tuple[str, ...] = ()


def current_source(scene: Run) -> Source:
    """The scene as it is now. Nothing else holds on to it, so its index can be dropped."""
    return source_of(reopened(scene))


def lineup_after(
    lead: Run | None, names: Iterable[str] | None, required: Mapping[str, Convention] = {}
) -> Lineup:
    """For a part of the dataset whose first scene is `lead`."""
    lineup = Lineup(required)
    if lead is not None:
        with contextlib.suppress(SimlogError):  # It may have been left out for its damage.
            survey = Survey(current_source(lead))
            lineup.follow(survey, names or survey.leaves)
    return lineup


class _SceneIndex(NamedTuple):
    """What one scene has of a reader's needs."""

    survey: Survey
    names: list[str]  # the leaves that it has of those needed
    weight: int
    runs: list[Sequence[int]]  # unbroken stretches of the frames that have all the leaves
    dtypes: list[tuple[str, Any]]  # None for text and the like, and where only reading tells
    properties: list[Any]
    likeness: object  # Scenes with equal ones have the same leaves, said to be the same.


def _index_of(
    needs: NeededNames, skip: int, is_windowed: bool, space: CropAndSymmetries, scene: Run
) -> _SceneIndex:
    source = current_source(scene)
    survey, frames = Survey(source), source.frames()
    series = survey.frames_with(needs.leaves)
    breaks = breaks_in(survey, series) if is_windowed else np.empty(0, np.intp)
    runs = [
        _compact(run) for run in np.split(series[skip:], breaks[breaks > skip] - skip) if len(run)
    ]
    needed = dict.fromkeys(needs.leaves + needs.static)
    names = [name for name in needed if len(frames) and name in survey.leaves]
    nodes = [node for name in names for node in survey.leaves[name].nodes]
    dtypes = [(node.name, node.dtype if node.kind in NUMERIC else None) for node in nodes]
    if runs and needs.static:
        _require_static(survey, needs.static)
    properties = source.properties() if runs and needs.properties else None
    values = [_array_property(scene, properties, name) for name in needs.properties if runs]
    if runs and source.requests > 1 and has_coordinates(survey, names):
        described(survey, names)  # The survey keeps them, and here requests go side by side.
    likeness = _likeness(survey) if runs and space else None
    return _SceneIndex(survey, names, len(frames) + _SCENE_WEIGHT, runs, dtypes, values, likeness)


def _likeness(survey: Survey) -> object:
    """Far cheaper than describing the leaves, for which the others' shapes count too."""
    source = survey.source
    rows = [source.describe([n], list(source.view(n).leaves))[0] for n in survey.debuts()]
    shapes = [(form.dtype, form.shape) for row in rows for form in row if form.is_numeric]
    return (what_is_said(source), shapes) if rows else None


def _compact(frames: NDArray[np.int64]) -> Any:
    step = int(frames[1] - frames[0]) if len(frames) > 1 else 1
    if (np.diff(frames) == step).all():
        return range(int(frames[0]), int(frames[-1]) + 1, step)
    return frames.copy()


def _require_static(survey: Survey, names: Iterable[str]) -> None:
    static = survey.static.leaves
    for name in names:
        if name not in static:
            per_frame = " It is stored per frame: use SourceStream."
            hint = per_frame if name in survey.leaves else suggest(name, static)
            raise MissingDataError(f"{survey.source.path} has no static leaf {name!r}.{hint}")


def property_of(scene: Run, properties: Any, name: str) -> Any:
    paths = dict(property_paths(properties))
    if name not in paths:
        raise MissingDataError(f"{scene.path} has no property {name!r}.{suggest(name, paths)}")
    return paths[name]


def _array_property(scene: Run, properties: Any, name: str) -> Any:
    if isinstance(value := property_of(scene, properties, name), dict):
        raise InputError(
            f"The property {name!r} of {scene.path} is a dict, which makes no array."
            f"{suggest(name, dict(property_paths(properties)))}"
        )
    return value


def property_paths(properties: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in properties.items():
        if isinstance(value, dict):
            yield from property_paths(value, f"{prefix}{key}.")
    yield from ((f"{prefix}{key}", value) for key, value in properties.items())


def _open(scenes: Sequence[Run], identities: Sequence[Any], number: int) -> Source:
    source = current_source(scenes[number])
    if source.identity != identities[number]:
        raise SceneNotFoundError(
            f"{source.path} was replaced by another scene after the reader was made. "
            "Make a new one."
        )
    return source


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """PyTorch and JAX refuse the other byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _common_dtype(dtypes: set[Any]) -> np.dtype[Any] | None:
    """The dtype that all batches of a leaf get, if there is one."""
    if any(dtype is None for dtype in dtypes):
        return None
    if len(dtypes) == 1:
        return native(next(iter(dtypes)))
    if not all(dtype.kind in "biufc" for dtype in dtypes):
        return None
    return np.result_type(*dtypes)


class WindowIndex:
    """`length` is a window's number of frames; None for all of a run."""

    def __init__(
        self,
        scenes: Sequence[Run],
        needs: NeededNames,
        length: int | None,
        stride: int,
        shift: int,
        skip: int,
        space: CropAndSymmetries,
        lead: Run | None,
        required: Mapping[str, Convention],
    ) -> None:
        self.scenes, self.needs, self._lead, self.required = scenes, needs, lead, required
        lineup = lineup_after(lead, needs.leaves + needs.static, required)
        self.length, self._stride, self._shift = length, stride, shift
        self._span = 1 if length is None else (length - 1) * stride + 1
        self.longest_run, self.requests = 0, 1
        self._runs: list[Window] = []
        self._starts = [0]  # the number of each run's first window, and then the total
        self._identities: list[Any] = []
        self._kept: list[Source | None] = []
        dtypes: dict[str, set[Any]] = {name: set() for name in needs.leaves + needs.static}
        properties: dict[int, list[Any]] = {}
        self.cutters: dict[int, ExampleCutter] = {}  # by scene, with a crop or symmetries
        # By scene and then by leaf, for those that are not stored as the dataset gives them.
        self.alignments: dict[int, dict[str, Alignment]] = {}
        weight = 0
        indexes = for_each(functools.partial(_index_of, needs, skip, length != 1, space), scenes)
        for number, own in enumerate(indexes):
            source = own.survey.source
            self._identities.append(source.identity)
            self.requests = max(self.requests, source.requests)
            if (weight := weight + own.weight) <= _FRAMES_KEPT_OPEN:
                self._kept.append(source)
            alignments = lineup.add_run(own.survey, own.names) if own.runs else {}
            if alignments:
                self.alignments[number] = alignments
            if own.runs and space:
                cutter = space.cutter(own.survey, own.names, alignments, own.likeness)
                self._add_cutter(number, cutter)
            for name, dtype in own.dtypes:
                if dtype is not None and name in alignments:
                    dtype = alignments[name].conversion.dtype(dtype)
                dtypes[name].add(dtype)
            for run in own.runs:
                self._add(number, run)
                properties[number] = own.properties
        if weight > _SCENE_WEIGHT * len(scenes):  # Scenes without frames show no names at all.
            for name, found in dtypes.items():
                if not found:
                    raise no_such_leaf(name, scenes)
        self.dtypes = {name: _common_dtype(found) for name, found in dtypes.items() if found}
        self.memory = {name: Recycler() for name in dtypes}
        self.forms: dict[str, Form] = {}
        self._can_miss: dict[tuple[int, str], bool] = {}
        self.properties = {
            name: _alike(name, {scene: values[n] for scene, values in properties.items()})
            for n, name in enumerate(needs.properties)
        }
        self._start_cache()

    def _add(self, scene: int, run: Sequence[int]) -> None:
        self.longest_run = max(self.longest_run, len(run))
        if len(run) >= self._span:
            count = 1 if self.length is None else (len(run) - self._span) // self._shift + 1
            self._runs.append(Window(scene, run))
            self._starts.append(self._starts[-1] + count)

    def _add_cutter(self, scene: int, cutter: ExampleCutter) -> None:
        first, other = next(iter(self.cutters.items()), (scene, cutter))
        if odd := cutter.shapes.keys() ^ other.shapes.keys():
            raise InputError(
                f"The leaf {min(odd)!r} lies on the grid in only one of {self.scenes[first].path} "
                f"and {self.scenes[scene].path}. Give it the same annotations in both."
            )
        self.cutters[scene] = cutter

    @functools.cached_property
    def fingerprint(self) -> str:
        """Differs for other scenes, frames or orders, and stays when the files are moved."""
        digest = hashlib.sha256(repr((self.length, self._stride, self._shift)).encode())
        nameless = []
        for run in self._runs:
            scene, identity = self.scenes[run.scene], self._identities[run.scene]
            if not identity:
                identity = os.path.basename(scene.path)
                nameless.append(run)
            ends = int(run.frames[0]), int(run.frames[-1])
            digest.update(repr((identity, len(run.frames), ends)).encode())
        # Other programs' files carry no identity, and those of two datasets may be named alike.
        for run in nameless[:: len(nameless) // _SAMPLED_SCENES + 1]:
            digest.update(sample_of(self.source(run.scene), int(run.frames[-1])))
        return digest.hexdigest()[:16]

    @functools.cached_property
    def time_units(self) -> TimeUnits | None:
        """Those in which all times are given: the first scene's that has any."""
        with contextlib.suppress(SimlogError):  # It may have been left out for its damage.
            if self._lead is not None and (units := time_units_of(current_source(self._lead))):
                return units
        each = (time_units_of(self.source(number)) for number in range(len(self.scenes)))
        return next(filter(None, each), None)

    def _start_cache(self) -> None:
        opener = functools.partial(_open, self.scenes, self._identities)
        self._recent = functools.lru_cache(_RECENT_SCENES)(opener)
        self._surveys: dict[int, Survey] = {}

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.__dict__, "_kept": [None] * len(self._kept)}
        del state["_recent"], state["_surveys"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_cache()

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Window:
        number = bisect.bisect_right(self._starts, index) - 1
        scene, run = self._runs[number]
        start = (index - self._starts[number]) * self._shift
        frames = run[start : None if self.length is None else start + self._span : self._stride]
        return Window(scene, frames.tolist() if isinstance(frames, np.ndarray) else frames)

    def common_length(self) -> int | None:
        """The number of frames in each window, or None if that varies."""
        lengths = {self.length or len(run.frames[:: self._stride]) for run in self._runs}
        return lengths.pop() if len(lengths) == 1 else None

    def source(self, number: int) -> Source:
        if number >= len(self._kept):
            return self._recent(number)
        source = self._kept[number]
        if source is None:
            source = self._kept[number] = _open(self.scenes, self._identities, number)
        return source

    def survey(self, number: int) -> Survey:
        """Those of the first scenes are kept, as each may hold a frame's mask."""
        survey = self._surveys.get(number) or Survey(self.source(number))
        if number < min(len(self._kept), _SURVEYS_KEPT):
            self._surveys[number] = survey
        return survey

    def can_miss(self, number: int, name: str) -> bool:
        if (number, name) not in self._can_miss:
            self._can_miss[number, name] = Survey(self.source(number)).can_miss(name)
        return self._can_miss[number, name]

    def cut_shape(self, number: int, name: str) -> tuple[int, ...]:
        """That of a leaf of this scene in an example, once it is cropped and lined up."""
        alignment = self.alignments.get(number, {}).get(name)
        shape = self.cutters[number].shapes[name]
        return alignment.shape(shape) if alignment else shape

    def aligned_source(self, number: int) -> Source:
        """With the leaves as the dataset gives them."""
        source, alignments = self.source(number), self.alignments.get(number)
        return LinedUpRun(source, alignments.get) if alignments else source

    def expected(self, names: Sequence[str], window: Window) -> list[Form | None]:
        """What these leaves were like when last seen, or else are like in the window.

        It is not worth a request to a server, as the first batch will show it.
        """
        if self.requests == 1 and not all(map(self.forms.__contains__, names)):
            (forms,) = self.aligned_source(window.scene).describe(window.frames[:1], names)
            self.forms.update(zip(names, forms, strict=True))
        return list(map(self.forms.get, names))


def sample_of(source: Source, frame: int) -> bytes:
    """Values from the middle of a frame's largest leaf."""
    names = sorted(source.view(frame).leaves)
    forms = zip(names, source.describe([frame], names)[0], strict=True)
    arrays = [(form.nbytes, name, form.shape) for name, form in forms if form.is_numeric]
    if not arrays:
        return b""
    _, name, shape = max(arrays)
    picks = tuple(range(max(n - _SAMPLED_SIDE, 0) // 2, n)[:_SAMPLED_SIDE] for n in shape)
    return source.read([frame], [Wanted(name, None, Region(shape, picks))])[name, 0].array.tobytes()


def _alike(name: str, values: dict[int, Any]) -> dict[int, NDArray[Any]]:
    """A property as arrays of one dtype: JSON makes 1 an int and 1.5 a float."""
    try:
        arrays = {scene: np.asarray(value) for scene, value in values.items()}
    except ValueError as error:
        raise InputError(f"The property {name!r} makes no array: {error}") from error
    for scene, array in arrays.items():  # In a list beside floats, large integers are rounded.
        if array.dtype.kind == "f" and (abs(array) >= 2**53).any():
            given = np.array(values[scene], object)
            if (given != array.astype(object))[array == array].any():
                arrays[scene] = values[scene] = given
    if len({array.shape for array in arrays.values()}) != 1:
        return arrays
    stacked = join(list(values.values()), f"the property {name!r}")
    return {scene: stacked[position, ...] for position, scene in enumerate(values)}


def no_such_leaf(name: str, scenes: Sequence[Run]) -> MissingDataError:
    found = for_each(lambda scene: reopened(scene).fieldnames, scenes)
    known = dict.fromkeys(one for names in found for one in names)
    where = f"None of the {len(scenes)} scenes has a" if len(scenes) != 1 else ""
    where = where or f"{scenes[0].path} has no"
    return MissingDataError(f"{where} leaf {name!r}.{suggest(name, known)}")
