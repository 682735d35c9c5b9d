"""Run: all that can be read of a scene, whichever program wrote it."""

import abc
import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from numpy.typing import NDArray

from simlog._frames import Moment, moment_at
from simlog._model import Source, Stored, Survey
from simlog._storage import in_order
from simlog.scene import _reading
from simlog.scene._choosing import Choice, chosen_frames, leaf_name, leaf_with_numbers
from simlog.scene._describing import LeafDescription, leaf_description
from simlog.scene._notebook import scene_html
from simlog.scene._ranges import Ranges, ranges_of
from simlog.scene._restore import load, restore
from simlog.scene._table import table_of
from simlog.scene._times import time_to_read

if TYPE_CHECKING:
    import pandas

Result = TypeVar("Result")
Some = TypeVar("Some", bound="Run")


class Run(abc.ABC):
    """The reading side of a scene, and of a trajectory in another program's files."""

    def __init__(self) -> None:
        self._described: tuple[str, Survey] | None = None  # with the revision that it is of

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_described": None}

    @property
    @abc.abstractmethod
    def _store(self) -> Source: ...

    @property
    def _lined_up(self) -> Source:
        """`_store`, with the frames of each leaf lined up, for whatever reads many of them."""
        return self._store

    @property
    def _requests(self) -> int:
        """As `Source.requests`. A subclass that opens lazily answers without opening."""
        return self._store.requests

    @abc.abstractmethod
    def _canonical(self) -> str: ...

    @abc.abstractmethod
    def _reopened(self, format: str | None) -> Self: ...

    def _as_reader(self) -> contextlib.AbstractContextManager[None]:
        """Within it, a template's shards get the share of this process."""
        return contextlib.nullcontext()

    def read(
        self, obj: Any = None, frame: int = 0, *, time: Any = None, strict: bool = False
    ) -> Any:
        """Read a frame as plain containers, or into the types of a template.

        Args:
            obj: The template: a state like the one that was written, or a struct of leaf names.
                Only its leaves are read. By default all come, as dicts, lists and arrays.
            frame: The frame's number. Negative ones count from the end.
            time: In place of `frame`: give each leaf as it was last written at or before this
                time. It is a number in `time_units`, a quantity or a date.
            strict: Whether to raise if the frame holds anything that the template leaves out.

        Returns:
            A new struct, whose arrays are your own.

        Raises:
            MissingDataError: The frame is absent, or lacks a leaf of the template; or such a leaf
                had not been written by `time`.
            CorruptSceneError: Its bytes are damaged.

        Example:
            >>> with simlog.Scene.create("runs") as scene:
            ...     scene.write({"u": np.arange(3), "p": 1.5})
            >>> scene.read()
            {'u': array([0, 1, 2]), 'p': 1.5}
            >>> p, u = scene.read(["p", "u"], frame=-1)
        """
        store = self._store

        def read() -> Any:
            (found,) = store.resolve([store.numbered(frame)])
            return restore(
                store, found, obj, functools.partial(load, store, found, obj), strict=strict
            )

        def read_at_time() -> Any:
            moment = moment_at(store, time_to_read(store, frame, time))
            load_each = functools.partial(_load_from_frames, store, moment, obj)
            return restore(store, moment, obj, load_each, strict=strict)

        with self._as_reader():
            return store.consistently(read if time is None else read_at_time)

    def read_array(self, name: str, frame: int, *, region: Any = None) -> Any:
        """Read one leaf of one frame, or a part of it.

        Args:
            name: The leaf, such as "fluid.density".
            frame: The frame's number. Negative ones count from the end.
            region: Any NumPy index, such as `np.s_[10:20, :, 0]`. Only the tiles that hold it are
                read.

        Returns:
            The leaf, or `leaf[region]`.

        Raises:
            MissingDataError: The frame is absent, or lacks the leaf.
            InputError: `region` does not fit the leaf.
        """
        store, name = self._store, leaf_name(name)
        if region is None:
            return store.leaves(store.numbered(frame), [name])[name].value
        return _reading.read_region(store, name, store.numbered(frame), region)

    def read_frames(self, name: str, frames: Choice = None, *, region: Any = None) -> NDArray[Any]:
        """Read one leaf of many frames, stacked along a new first axis.

        Frames in other units, or with their axes in another order, are lined up with the first.

        Args:
            name: The leaf.
            frames: Frame numbers, or a slice of the frames that have the leaf. By default, all.
            region: Any NumPy index into one frame's leaf. Only the tiles that hold it are read.

        Returns:
            `np.stack([leaf[region] ...])` over the frames.

        Raises:
            MissingDataError: A frame is absent, or lacks the leaf.
            InputError: `region` does not fit a frame's leaf, or the results differ in shape.

        Example:
            The history of one cell, over the last three frames:

            >>> with simlog.Scene.create("runs") as scene:
            ...     for step in range(10):
            ...         scene.write({"u": np.full((64, 64), step)})
            >>> scene.read_frames("u", np.s_[-3:], region=np.s_[32, 8])
            array([7, 8, 9])
        """
        store, name = self._lined_up, leaf_name(name)
        return _reading.read_frames(store, name, chosen_frames([store], name, frames), region)

    def ranges(self, name: str, frames: Choice = None) -> Ranges:
        """The least and greatest finite value of a leaf in each frame, and its count of others.

        Missing cells are left out, and a complex number counts as its two parts. Where the scene
        has stored a range and no cell can be missing, no values are read. Under a tolerance that
        is the range of the values as they were written.

        Args:
            name: The leaf.
            frames: As for `read_frames`.

        Returns:
            The arrays `.frames`, `.min`, `.max` and `.nonfinite`, with one entry for each frame.

        Raises:
            MissingDataError: A frame is absent, or lacks the leaf.
            InputTypeError: The leaf holds no numbers.

        Example:
            >>> with simlog.Scene.create("runs") as scene:
            ...     scene.write_frames({"u": np.array([[1.0, 2.0], [np.nan, 9.0]])})
            >>> ranges = scene.ranges("u")
            >>> ranges.max, ranges.nonfinite
            (array([2., 9.]), array([0, 1]))
        """
        store = self._lined_up
        name = leaf_with_numbers(store, name)
        return ranges_of(store, name, chosen_frames([store], name, frames))

    def describe(self, name: str) -> LeafDescription:
        """Tell what simlog takes a leaf for: its kind, axes, components, units and frames.

        Args:
            name: A leaf, a masked array, or a vector that has a leaf for each component, such as
                "velocity" for "velocity_x" and "velocity_y".

        Returns:
            `.kind`, `.shape`, `.dims`, `.components`, `.units`, `.frames`, `.times` and `.guessed`.

        Raises:
            MissingDataError: There is no such leaf, or none that its `coordinates` name.
            InputError: Its annotation does not fit it.

        Example:
            >>> with simlog.Scene.create("runs") as scene:
            ...     scene.write({"wind": np.ones((2, 48, 64))})
            >>> wind = scene.describe("wind")
            >>> wind.kind, wind.dims, wind.components, wind.guessed
            ('grid', ('vector', 'y', 'x'), ('x', 'y'), True)
        """
        store, known = self._lined_up, self._described
        revision = repr(store.revision())
        if known is None or known[0] != revision or known[1].source is not store:
            known = self._described = revision, Survey(store)
        return leaf_description(known[1], leaf_name(name))

    def table(
        self, names: str | Iterable[str] | None = None, frames: Choice = None
    ) -> "pandas.DataFrame":
        """The small leaves as a DataFrame. It needs the `pandas` extra.

        Args:
            names: Leaves or subtrees, with up to 1,024 values in a leaf. By default the numbers,
                dates and text, and the arrays of up to 16 of them.
            frames: Frame numbers, or a slice of the frames that have any of `names`. By default,
                all of those.

        Returns:
            A row for each frame, indexed by its number. The columns are "time", and then the
            likes of "energy", "q[0]" and "m[0,1]". What a frame lacks is a missing value.

        Raises:
            MissingDataError: A frame is absent, or no frame has one of `names`.
            InputError: A leaf that was named is too large, or holds what no column can.

        Example:
            >>> with simlog.Scene.create("runs") as scene:
            ...     scene.write({"energy": 2.0, "q": np.array([1, 0])}, time=0.5)
            >>> scene.table()
                   time  energy  q[0]  q[1]
            frame
            0       0.5     2.0     1     0
        """
        return table_of([self._lined_up], names, frames, batch=False)

    @property
    def frames(self) -> list[int]:
        """The frame numbers, ascending."""
        return self._store.frames().tolist()

    @property
    def times(self) -> list[float | None]:
        """The time of each of `frames`; None where none was given."""
        return [None if math.isnan(time) else time for time in self._store.times().tolist()]

    @property
    def time_units(self) -> str | None:
        """What `times` count, such as "s" or "hours since 2020-01-01". None if nothing says."""
        units = self._store.time_units()
        return None if units is None else units.text

    @property
    def calendar(self) -> str | None:
        """The calendar of `time_units`, as CF names it. None if they name no date."""
        units = self._store.time_units()
        return units.calendar if units is not None and units.has_dates else None

    def frames_with(self, names: str | Iterable[str]) -> list[int]:
        """Find the frames that have all of some leaves.

        Args:
            names: One leaf or subtree, or several.

        Returns:
            The frame numbers, ascending.
        """
        wanted = {names} if isinstance(names, str) else set(map(leaf_name, names))
        return Survey(self._store).frames_with(wanted).tolist()

    @property
    def fieldnames(self) -> list[str]:
        """The names of the leaves of all frames, static ones too, in the order of appearance."""
        return list(Survey(self._store).leaves)

    @property
    def path(self) -> str:
        """Where the run lies."""
        return self._store.path

    @property
    def format(self) -> str:
        """How the frames are stored. For a scene, it is "log", "npz" or "phiflow1"."""
        return self._store.format

    @property
    def properties(self) -> dict[str, Any]:
        """A copy of what describes the run."""
        return self._store.properties()

    @property
    def annotations(self) -> dict[str, dict[str, Any]]:
        """By leaf name, what is known of it, under the keywords of `Scene.annotate`."""
        return copy.deepcopy(Survey(self._store).annotations())

    def _repr_html_(self) -> str:
        return scene_html(self)


def _load_from_frames(
    source: Source, moment: Moment, template: Any, names: Sequence[str]
) -> dict[str, Stored]:
    found: dict[str, Stored] = {}
    for frame, some in moment.by_frame(names).items():
        found |= load(source, source.resolve([frame])[0], template, some)
    return found


def source_of(run: Run) -> Source:
    """The frames that the run shows, with those of each leaf lined up in units and axes."""
    return run._lined_up


def canonical(run: Run) -> str:
    """The same for one trajectory, through whichever link or spelling it was opened."""
    return run._canonical()


def reopened(run: Some, format: str | None = None) -> Some:
    """A handle of our own, which shows the files as they are now and can be dropped."""
    return run._reopened(format)


def for_each(function: Callable[[Some], Result], runs: Sequence[Some]) -> Iterator[Result]:
    """Like `map`, but in threads where each call waits for a server."""
    return in_order(function, runs, max((one._requests for one in runs), default=1))
