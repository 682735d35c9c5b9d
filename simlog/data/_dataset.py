"""Dataset: an ordered collection of scenes."""

import collections
import html
import math
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from simlog._model import whole_number
from simlog._storage import PathLike, storage_at
from simlog._store import UNFINISHED, is_scene
from simlog.data._order import permute
from simlog.data._statistics import Statistics, StatisticsCache
from simlog.errors import InputError, InputTypeError, SceneNotFoundError, suggest
from simlog.scene import Scene, for_each, reopened, storage_of

_ROWS_SHOWN = 20
_COLUMNS_SHOWN = 12


class Dataset(Sequence[Scene]):
    """Scenes to train on. They may differ in length, in their leaves and in their format."""

    def __init__(self, scenes: Scene | Iterable[Scene | PathLike] = ()) -> None:
        if isinstance(scenes, Scene):
            scenes = [scenes]
        scenes = getattr(scenes, "scenes", scenes)
        if isinstance(scenes, str | os.PathLike) or not isinstance(scenes, Iterable):
            raise InputTypeError(
                f"A Dataset is made of scenes, not {scenes!r}. For a directory, use Dataset.load."
            )
        self._scenes = tuple(one if isinstance(one, Scene) else Scene.at(one) for one in scenes)
        self._statistics = StatisticsCache()

    @classmethod
    def load(
        cls, directory: PathLike, *, storage_options: Mapping[str, Any] | None = None
    ) -> "Dataset":
        """The scenes in a directory or under a URL, by number; or the one scene at that path."""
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
            warnings.warn(
                f"Left out {len(left_out)} of the {len(scenes)} scenes in {storage.path}, whose "
                f"runs are unfinished: {names}{', ...' * (len(left_out) > 5)}. Run the sweep again "
                "to finish them, or take them as they are with Dataset(Scene.list(directory)).",
                stacklevel=2,
            )
        return cls(scene for scene, mark in zip(scenes, marks, strict=True) if mark is None)

    @property
    def scenes(self) -> tuple[Scene, ...]:
        return self._scenes

    def __len__(self) -> int:
        return len(self._scenes)

    def __iter__(self) -> Iterator[Scene]:
        return iter(self._scenes)

    @overload
    def __getitem__(self, index: int) -> Scene: ...

    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...

    def __getitem__(self, index: int | slice) -> "Scene | Dataset":
        return Dataset(self._scenes[index]) if isinstance(index, slice) else self._scenes[index]

    def __add__(self, other: "Dataset") -> "Dataset":
        if not isinstance(other, Dataset):
            return NotImplemented
        return Dataset(self._scenes + other._scenes)

    def filter(self, predicate: Callable[[dict[str, Any]], Any]) -> "Dataset":
        """The scenes for whose properties `predicate` is true."""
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
        return Dataset(kept)

    def split(self, *fractions: float, seed: int = 0) -> tuple["Dataset", ...]:
        """A dataset for each fraction, of scenes drawn at random. No scene is in two of them."""
        if not fractions or not all(isinstance(one, numbers.Real) for one in fractions):
            raise InputTypeError(f"split takes fractions, as in split(0.8, 0.2), not {fractions}.")
        if min(fractions) < 0 or not math.isclose(math.fsum(fractions), 1, abs_tol=1e-6):
            raise InputError(
                f"The fractions must be from 0 up and add up to 1, as in split(0.8, 0.2), and "
                f"{fractions} do not."
            )
        # A scene that was added twice, or through a link, is still one trajectory.
        paths = [storage_of(scene).canonical() for scene in self]
        distinct = list(dict.fromkeys(paths))
        key = f"seed {whole_number('seed', seed, None)} split"
        ranks = permute(np.arange(len(distinct)), len(distinct), key)
        parts = np.repeat(np.arange(len(fractions)), _shares(len(distinct), fractions))[ranks]
        part_of = dict(zip(distinct, parts.tolist(), strict=True))
        return tuple(
            Dataset(scene for scene, path in zip(self, paths, strict=True) if part_of[path] == part)
            for part in range(len(fractions))
        )

    def statistics(
        self, names: str | Iterable[str] | None = None, *, executor: Any = None
    ) -> dict[str, Statistics]:
        """By name, the statistics of these leaves, or of all that hold numbers.

        They are kept until a scene changes. `executor`, a `concurrent.futures.Executor` or a Dask
        client, works on several scenes at once and gives the same bits.
        """
        return self._statistics.get(self._scenes, names, executor)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._scenes,)

    def __repr__(self) -> str:
        return f"<Dataset: {self._title()}>"

    def _title(self) -> str:
        folders = list(dict.fromkeys(os.path.dirname(scene.path) for scene in self))
        where = f" in {folders[0]}" if len(folders) == 1 else f" in {len(folders)} directories"
        return f"{len(self)} scene{'s' * (len(self) != 1)}{where * bool(folders)}"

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


def _shares(total: int, fractions: Sequence[float]) -> list[int]:
    """Whole numbers near the fractions of `total`, and at least 1 for a fraction above 0."""
    sizes = [int(fraction > 0) for fraction in fractions]
    if sum(sizes) > total:
        raise InputError(
            f"A split into {sum(sizes)} parts takes as many different scenes, and the dataset has "
            f"{total}. A scene is never divided, so record more of them."
        )
    for _ in range(total - sum(sizes)):
        sizes[max(range(len(sizes)), key=lambda n: fractions[n] * total - sizes[n])] += 1
    return sizes


def _describe(scene: Scene) -> tuple[list[Any], dict[str, Any]]:
    scene = reopened(scene)
    cells = [os.path.basename(scene.path), len(scene.frames), ", ".join(scene.fieldnames)]
    return cells, scene.properties


def _row(tag: str, cells: Iterable[Any]) -> str:
    texts = (text if len(text) <= 60 else f"{text[:59]}…" for text in map(str, cells))
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"
