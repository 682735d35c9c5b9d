"""What each format that a scene can be converted to has to provide."""

import abc
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from simlog._model import Survey, Tolerance, covers
from simlog._storage import Disk
from simlog._store import checkpoints_in, side_files
from simlog.export._attributes import attributes_by_name, linked_names
from simlog.export._columns import TEXT, Columns, columns_of
from simlog.scene import Run, Scene, store_of

# Told how many more frames are done.
Advance = Callable[[int], object]


@dataclass(frozen=True)
class Options:
    format: str | None  # None: the store that each scene has
    name: str  # of the destination
    compression: str | None = None
    tolerance: Tolerance = None
    positions: tuple[str, ...] = ()
    split: tuple[float, ...] | None = None
    dtype: str | None = None
    to_url: bool = False
    keyframes: int | None = None


@dataclass
class Plan:
    """What will be written for one scene."""

    source: Run
    name: str  # of the scene among several; "" for one that is converted alone
    frames: list[int]
    leaves: list[str]
    folder: str  # where in the destination its files go
    obstacles: dict[str, str] = field(default_factory=dict)  # by leaf, why it cannot be written
    notes: list[str] = field(default_factory=list)  # what else the user should know
    split: str | None = None  # of The Well, where the user has chosen it
    details: Any = None  # the target's own


class Target(abc.ABC):
    title: str

    def __init__(self, options: Options) -> None:
        self.options = options

    def needs(self, survey: Survey, names: Collection[str]) -> Iterable[str]:
        """What chosen leaves take along, beside their axes' coordinates, masks and meshes."""
        attributes = attributes_by_name(survey.source.properties())
        for name in (*names, "time"):
            yield from linked_names(attributes.get(name, {}))
        # A variable of a recorded dataset takes its coordinates, as it does in xarray.
        for label in (one for one in survey.leaves if survey.annotation(one).is_coordinate):
            folder, dims = label.rpartition(".")[0], {*(survey.annotation(label).dims or ())}
            siblings = (name for name in names if name.rpartition(".")[0] == folder)
            if any(dims <= {*(survey.annotation(name).dims or ())} for name in siblings):
                yield label

    @abc.abstractmethod
    def examine(self, plan: Plan) -> None:
        """Fill in the obstacles, the notes and the details, perhaps in another process."""

    def arrange(self, plans: Sequence[Plan]) -> None:  # noqa: B027
        """Settle what concerns all scenes, and raise if they do not go together."""

    def _columns(self, plan: Plan) -> Columns:
        """The plan's leaves, for a format that holds only arrays. It notes what stays behind."""
        scene = plan.source
        tops = set()
        if isinstance(scene, Scene):
            tops = {"".join(name.partition("/")[:2]) for name in side_files(store_of(scene))}
            if checkpoints_in(store_of(scene).storage):
                tops.add("checkpoints")
        if others := tops - {"store/"}:
            plan.notes.append(f"{self.title} has no place for {', '.join(sorted(others))}.")
        given = self.options.positions
        named = tuple(one for one in given if any(covers([one], name) for name in plan.leaves))
        found = columns_of(scene, plan.frames, plan.leaves, named_positions=named)
        for column in found.columns.values():
            if column.dtype.kind == "S":  # Files have their text as such bytes.
                column.dtype = TEXT
        return found


class FolderTarget(Target):
    @abc.abstractmethod
    def write(self, plan: Plan, directory: Disk, advance: Advance) -> Any:
        """Write the plan, less its obstacles, into an empty directory, perhaps in another process.

        `finish` gets the result.
        """

    def finish(self, plans: Sequence[Plan], results: Sequence[Any], directory: Disk) -> None:
        """Write the files that belong to the destination as a whole."""


class FileTarget(Target):
    signature: bytes  # It stands near the start of each file, so `overwrite` knows an earlier one.

    @abc.abstractmethod
    def write(self, plans: Sequence[Plan], file: BinaryIO, advance: Advance) -> None:
        """Write the plans, less their obstacles."""


class Hdf5Stream:
    """A file for h5py. HDF5 crashes after a failed write, so it is told of none: `check` raises."""

    def __init__(self, file: BinaryIO) -> None:
        self._error: OSError | None = None
        for name in ("read", "readinto", "write", "seek", "tell", "truncate", "flush"):
            setattr(self, name, functools.partial(self._call, getattr(file, name)))

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except OSError as error:
            self._error = self._error or error.with_traceback(None)
            return 0

    def check(self) -> None:
        if self._error:
            raise self._error
