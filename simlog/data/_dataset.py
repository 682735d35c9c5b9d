"""Dataset: an ordered collection of scenes."""

import collections
import html
import math
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from simlog._model import counted, whole_number
from simlog._storage import PathLike, storage_at, with_cache
from simlog._store import UNFINISHED, is_scene
from simlog.data._splits import originals, parts_of, values_of
from simlog.data._statistics import Statistics, StatisticsCache
from simlog.data._table import table_of
from simlog.data._windows import lineup_after
from simlog.errors import InputError, InputTypeError, SceneNotFoundError, suggest
from simlog.scene import Run, Scene, for_each, reopened, storage_of

if TYPE_CHECKING:
    import pandas

_ROWS_SHOWN = 20
_COLUMNS_SHOWN = 12


class Dataset(Sequence[Run]):
    """A sequence of scenes to train on. They may differ in length, leaves and format.

    An index gives a scene, a slice gives a dataset, and `a + b` has the scenes of both.
    Batches and statistics have each leaf in the units, and the order of axes and components, of the
    first scene. So do those of the dataset's parts.

    Args:
        scenes: A scene, or several scenes or paths of scenes. For a directory use `load`, and for
            other programs' files `open`.
    """

    def __init__(self, scenes: Run | Iterable[Run | PathLike] = ()) -> None:
        if isinstance(scenes, Run):
            scenes = [scenes]
        scenes = getattr(scenes, "scenes", scenes)
        if isinstance(scenes, str | os.PathLike) or not isinstance(scenes, Iterable):
            raise InputTypeError(
                f"A Dataset is made of scenes, not {scenes!r}. For a directory, use Dataset.load, "
                "and for other programs' files Dataset.open."
            )
        self._scenes = tuple(one if isinstance(one, Run) else Scene.at(one) for one in scenes)
        self._lead: Run | None = None  # the first scene of the dataset that it is a part of
        self._statistics = StatisticsCache()

    def _part(self, scenes: Iterable[Run]) -> "Dataset":
        """It gives leaves in this one's conventions, so that training and test data agree."""
        return _with_lead(scenes, self._lead or next(iter(self._scenes), None))

    @classmethod
    def load(
        cls,
        directory: PathLike,
        *,
        storage_options: Mapping[str, Any] | None = None,
        cache: PathLike | None = None,
        cache_bytes: float | None = None,
    ) -> "Dataset":
        """The scenes in a directory, in the order of their numbers.

        Unfinished runs of a sweep are left out, with a warning.

        Args:
            directory: A path or URL. That of one scene gives a dataset of that scene.
            storage_options: For fsspec, where `directory` is a URL.
            cache: A folder on a local disk that keeps what is fetched from a URL, for all epochs
                and processes.
            cache_bytes: Its limit. By default, half of what its disk has free.

        Returns:
            The dataset.

        Raises:
            SceneNotFoundError: There is no scene.
        """
        storage_options = with_cache(storage_options, cache, cache_bytes)
        storage = storage_at(directory, storage_options)
        scenes = Scene.list(directory, storage_options=storage_options)
        if not scenes and is_scene(storage):
            scenes = [Scene(storage)]
        if not scenes:
            raise SceneNotFoundError(
                f"There are no scenes in {storage.path}. A dataset is a directory that holds "
                f"sim_000000, sim_000001, ...{suggest('sim_', sorted(storage.list() or []))}"
            )
        marks = list(for_each(lambda scene: storage_of(scene).read(UNFINISHED), scenes))
        left_out = [scene for scene, mark in zip(scenes, marks, strict=True) if mark is not None]
        if left_out:
            names = ", ".join(os.path.basename(scene.path) for scene in left_out[:5])
            names += ", ..." if len(left_out) > 5 else ""
            warnings.warn(
                f"Left out {len(left_out)} of the {len(scenes)} scenes in {storage.path}, whose "
                f"runs are unfinished: {names}. Run the sweep again "
                "to finish them, or take them as they are with Dataset(Scene.list(directory)).",
                stacklevel=2,
            )
        return cls(scene for scene, mark in zip(scenes, marks, strict=True) if mark is None)

    @classmethod
    def open(
        cls,
        source: Any,
        *,
        layout: str | None = None,
        time_axis: int | str | None = None,
        scene_axis: int | str | None = None,
        static: str | Iterable[str] = (),
        decode: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        cache: PathLike | None = None,
        cache_bytes: float | None = None,
    ) -> "Dataset":
        """The trajectories in other programs' files, read where they lie. Each reads like a scene.

        Args:
            source: A path, folder, glob or URL, a list of those, an xarray object, or a dict of
                arrays.
            layout: "well", "pdebench", "openpmd" or "arrays". By default, the file tells.
            time_axis: The position or name of the axis that counts frames, where that is unclear.
                "groups" or "files" if each of those is a step, and False if there is one frame.
            scene_axis: The position or name of an axis that counts trajectories, or "groups".
            static: The arrays that have no axis for time.
            decode: Whether to apply CF's fill values, valid range, scale and offset, and openPMD's
                offsets of particles.
            storage_options: For fsspec, where `source` is a URL.
            cache: As for `load`.
            cache_bytes: As for `load`.

        Returns:
            A dataset with a member for each trajectory. No field has been read yet.

        Raises:
            SceneNotFoundError: There is nothing to open.
            InputError: The file's kind is unknown, or its layout unclear. The message says what
                to do.

        Example:
            >>> arrays = {"u": np.zeros((3, 20, 64)), "nu": [0.1, 0.2, 0.3]}
            >>> runs = Dataset.open(arrays, scene_axis=0, time_axis=1)
            >>> len(runs), len(runs[0].frames), runs[1].properties
            (3, 20, {'nu': 0.2})
        """
        from simlog._foreign import Opener

        storage_options = with_cache(storage_options, cache, cache_bytes)
        found = Opener(layout, time_axis, scene_axis, static, decode, storage_options).find(source)
        found.warn()
        return cls(found.runs)

    @property
    def scenes(self) -> tuple[Run, ...]:
        """The scenes, in order."""
        return self._scenes

    def __len__(self) -> int:
        return len(self._scenes)

    def __iter__(self) -> Iterator[Run]:
        return iter(self._scenes)

    @overload
    def __getitem__(self, index: int) -> Run: ...

    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...

    def __getitem__(self, index: int | slice) -> "Run | Dataset":
        return self._part(self._scenes[index]) if isinstance(index, slice) else self._scenes[index]

    def __add__(self, other: "Dataset") -> "Dataset":
        if not isinstance(other, Dataset):
            return NotImplemented
        return self._part(self._scenes + other._scenes)

    def filter(self, predicate: Callable[[dict[str, Any]], Any]) -> "Dataset":
        """Choose scenes by their properties.

        Args:
            predicate: A function of a scene's properties, such as `lambda p: p["nu"] < 0.1`.

        Returns:
            A dataset of the scenes for which it is true.
        """
        if not callable(predicate):
            raise InputTypeError(
                f"filter takes a function of a scene's properties, not {predicate!r}."
            )
        kept = []
        described = for_each(lambda scene: scene.properties, self._scenes)
        for scene, properties in zip(self._scenes, described, strict=True):
            try:
                if predicate(properties):
                    kept.append(scene)
            except Exception as error:
                error.add_note(f"The predicate got the properties of {scene.path}: {properties}")
                raise
        return self._part(kept)

    def split(
        self,
        *fractions: float,
        seed: int = 0,
        by: str | Sequence[str] | None = None,
        stratify: str | Sequence[str] | None = None,
    ) -> tuple["Dataset", ...]:
        """A dataset for each fraction, of scenes drawn at random. No scene is in two of them.

        A scene and its copies stay together.

        Args:
            *fractions: They add up to 1.
            seed: Another one gives another split.
            by: A property, or several. Scenes that share its value stay together, and keep their
                side when others are added. The fractions are then each value's chances.
            stratify: A property, or several. The scenes of each value are split in the fractions.
                With `by` as well, scenes keep their side when others are added after them.

        Returns:
            The datasets, in the order of the fractions.

        Raises:
            InputError: The fractions do not add up, or there are fewer scenes than parts.
            MissingDataError: A scene lacks one of the properties.

        Example:
            >>> runs = Dataset.open({"u": np.zeros((10, 20, 64))}, scene_axis=0, time_axis=1)
            >>> [len(part) for part in runs.split(0.8, 0.2)]
            [8, 2]
        """
        if not fractions or not all(isinstance(one, numbers.Real) for one in fractions):
            raise InputTypeError(f"split takes fractions, as in split(0.8, 0.2), not {fractions}.")
        if min(fractions) < 0 or not math.isclose(math.fsum(fractions), 1, abs_tol=1e-6):
            raise InputError(
                f"The fractions must be from 0 up and add up to 1, as in split(0.8, 0.2), and "
                f"{fractions} do not."
            )
        seed, firsts = whole_number("seed", seed, None), originals(self._scenes)
        distinct = list(dict.fromkeys(firsts))
        scenes = [self._scenes[position] for position in distinct]
        groups, strata = values_of(scenes, by, "by"), values_of(scenes, stratify, "stratify")
        parts = parts_of(len(scenes), fractions, seed, groups, strata)
        sides = list(map(dict(zip(distinct, parts, strict=True)).get, firsts))
        return tuple(
            self._part(scene for scene, side in zip(self, sides, strict=True) if side == part)
            for part in range(len(fractions))
        )

    def table(self, names: str | Iterable[str] | None = None) -> "pandas.DataFrame":
        """The result of a sweep as a DataFrame. It needs the `pandas` extra.

        Args:
            names: Leaves or subtrees, as for `Scene.table`. By default, the small ones.

        Returns:
            A row for each scene, indexed by its position. The columns are its properties, such as
            "solver.dt", then "time", and each leaf as it was last written, in the units of the
            first scene. A leaf that differs from a property of its name is "name (leaf)".

        Raises:
            MissingDataError: No scene has one of `names`.

        Example:
            >>> arrays = {"energy": np.array([[4.0, 3.0], [4.0, 2.0]]), "nu": [0.1, 0.2]}
            >>> table = Dataset.open(arrays, scene_axis=0, time_axis=1).table()
            >>> table[["nu", "energy"]].values.tolist()
            [[0.1, 3.0], [0.2, 2.0]]
        """
        return table_of(self._scenes, names, lineup_after(self._lead, None))

    def statistics(
        self, names: str | Iterable[str] | None = None, *, executor: Any = None
    ) -> dict[str, Statistics]:
        """The range, mean and deviation of leaves, over all frames of all scenes.

        The result is kept until a scene changes.

        Args:
            names: One leaf or several. By default, all that hold numbers.
            executor: A `concurrent.futures.Executor` or a Dask client, to work on several scenes at
                once. The result is the same, bit for bit.

        Returns:
            A `Statistics` for each leaf, by name.

        Raises:
            MissingDataError: No scene has one of the leaves.
            InputError: The dataset has no scenes, or one of `names` is always empty, or two scenes
                cannot be lined up.
        """
        return self._statistics.get(self._scenes, self._lead, names, executor)

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_lead, (self._scenes, self._lead)

    def __repr__(self) -> str:
        return f"<Dataset: {self._title()}>"

    def _title(self) -> str:
        folders = list(dict.fromkeys(os.path.dirname(scene.path) for scene in self))
        where = f" in {folders[0]}" if len(folders) == 1 else f" in {len(folders)} directories"
        return counted(len(self), "scene") + (where if any(folders) else "")

    def _repr_html_(self) -> str:
        shown = self._scenes[:_ROWS_SHOWN]
        described = list(for_each(_describe, shown))
        counts = collections.Counter(key for _, properties in described for key in properties)
        keys = [key for key, _ in counts.most_common(_COLUMNS_SHOWN)]
        rows = [_row("th", ["", "scene", "frames", "leaves", *keys])]
        for number, (cells, properties) in enumerate(described):
            rows.append(_row("td", [number, *cells, *(properties.get(key, "") for key in keys)]))
        if len(self) > len(shown):
            rows.append(_row("td", ["", f"and {len(self) - len(shown)} more"]))
        return f"<table><caption>{html.escape(self._title())}</caption>{''.join(rows)}</table>"


def _with_lead(scenes: Iterable[Run], lead: Run | None) -> Dataset:
    dataset = Dataset(scenes)
    dataset._lead = lead if dataset and dataset[0] is not lead else None
    return dataset


def _describe(scene: Run) -> tuple[list[Any], dict[str, Any]]:
    scene = reopened(scene)
    cells = [os.path.basename(scene.path), len(scene.frames), ", ".join(scene.fieldnames)]
    return cells, scene.properties


def _row(tag: str, cells: Iterable[Any]) -> str:
    texts = (text if len(text) <= 60 else f"{text[:59]}…" for text in map(str, cells))
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"
