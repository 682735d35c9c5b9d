"""What each format that a scene can be converted to has to provide."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from simlog._model import Survey, Tolerance
from simlog._storage import Disk
from simlog._store import checkpoints_in, side_files
from simlog.export._columns import Columns, columns_of
from simlog.scene import Run, Scene, source_of, store_of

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
    folder: str = ""  # where in the destination its files go
    obstacles: dict[str, str] = field(default_factory=dict)  # by leaf, why it cannot be written
    notes: list[str] = field(default_factory=list)  # what else the user should know
    split: str | None = None  # of The Well, where the user has chosen it
    details: Any = None  # the target's own


class Target(abc.ABC):
    """Its methods but `arrange` and `finish` may run in other processes, a scene at a time."""

    title: str

    def __init__(self, options: Options) -> None:
        self.options = options

    @abc.abstractmethod
    def examine(self, plan: Plan) -> None:
        """Fill in the obstacles, the notes and the details. Nothing has been written yet."""

    def arrange(self, plans: Sequence[Plan]) -> None:
        """Settle what concerns all scenes, and raise if they do not go together."""
        for plan in plans:
            plan.folder = plan.name

    @abc.abstractmethod
    def write(self, plan: Plan, directory: Disk, advance: Advance) -> Any:
        """Write the plan, less its obstacles, into an empty directory. `finish` gets the result."""

    def finish(self, plans: Sequence[Plan], results: Sequence[Any], directory: Disk) -> None:  # noqa: B027
        """Write the files that belong to the destination as a whole."""

    def _columns(self, plan: Plan, survey: Survey | None = None) -> Columns:
        """For formats that hold arrays only."""
        scene = plan.source
        tops = set()
        if isinstance(scene, Scene):
            tops = {"".join(name.partition("/")[:2]) for name in side_files(store_of(scene))}
            if checkpoints_in(store_of(scene).storage):
                tops.add("checkpoints")
        if others := tops - {"store/"}:
            plan.notes.append(f"{self.title} has no place for {', '.join(sorted(others))}.")
        return columns_of(survey or Survey(source_of(scene)), scene, plan.frames, plan.leaves)
