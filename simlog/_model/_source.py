"""Source: all that a reader may ask of a run, whatever holds it."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from simlog._model._leaves import NUMERIC, Form, Kind, Shape, Stored, decode
from simlog._model._numbers import frame_number
from simlog._model._regions import Picks, Region, take
from simlog._model._units import TimeUnits
from simlog._model._view import View
from simlog.errors import MissingDataError, suggest

if TYPE_CHECKING:
    from simlog._storage import Storage

STATIC = -1  # in place of a frame's number: the static leaves

Frames: TypeAlias = Sequence[int] | NDArray[np.int64]
# The leaves that a read did not put in an `out` array, by name and position among the frames.
Apart: TypeAlias = dict[tuple[str, int], Stored]

Result = TypeVar("Result")


class Shown(Protocol):
    """A frame as `Source.resolve` found it. Later writes to the frame do not change it."""

    @property
    def number(self) -> int: ...

    @property
    def view(self) -> View: ...


class _Unchanging(NamedTuple):
    number: int
    view: View


class Wanted(NamedTuple):
    """One leaf that a call of `Source.read` asks for."""

    name: str
    # A C-contiguous array with a row for each frame. A frame is decoded into its row if the leaf
    # has the row's dtype and shape.
    out: NDArray[Any] | None = None
    region: Region | None = None


class Source(abc.ABC):
    """The frames that a run had when it was opened. Threads may share it."""

    path: str
    format: str
    requests = 1  # how many reads are worth having under way at once, if they wait for a server
    identity: object = None  # differs for another run that has taken the path
    origin = 0  # the same for a scene and its converted copies; 0 if it is not known
    folder: "Storage | None" = None  # of a scene, which may hold checkpoints and summaries too
    keeps_ranges = False  # whether large leaves' forms have their extremes
    obstacles: Mapping[str, str] = {}  # by name, why some of a file's arrays are no leaves
    notes: Sequence[str] = ()  # what else one who reads the file should know

    @abc.abstractmethod
    def frames(self) -> NDArray[np.int64]:
        """The frame numbers, ascending."""

    @abc.abstractmethod
    def times(self, frames: Frames | None = None) -> NDArray[np.float64]:
        """Of these frames, or of all. NaN where none was given."""

    @abc.abstractmethod
    def properties(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def declared(self) -> dict[str, dict[str, Any]]:
        """The annotations that were given by name, beside what the leaves say of themselves."""

    @abc.abstractmethod
    def revision(self) -> object:
        """Something whose `repr` changes when the frames or the annotations do."""

    @abc.abstractmethod
    def views(self) -> list[tuple[View, NDArray[np.int64]]]:
        """Each distinct view, in the order of its first frame, with the frames that show it."""

    @abc.abstractmethod
    def view(self, frame: int) -> View:
        """The names and the nesting of one frame's leaves."""

    @abc.abstractmethod
    def describe(
        self, frames: Frames, names: Sequence[str], *, sizes: bool = False
    ) -> list[list[Form]]:
        """For each frame, the form of each leaf. With `sizes`, also how it is stored."""

    @abc.abstractmethod
    def read(self, frames: Frames, wanted: Sequence[Wanted], rows: Frames | None = None) -> Apart:
        """Read some leaves of some frames. Frame `n` goes to `out[rows[n]]`, or else to `out[n]`.

        Returns the leaves that have no `out` or do not fit it. One whose shape is not that of its
        region is returned with its form alone. An absent frame or leaf raises MissingDataError.
        """

    def time_units(self) -> TimeUnits | None:
        """What `times` count, if the run says so."""
        return None

    def frames_at_once(self, names: Collection[str]) -> int:
        """How many successive frames of these leaves are stored together."""
        return 1

    def glance(self, frame: int, name: str, index: Any) -> NDArray[Any] | None:
        """`array[index]`, with no axes for one value, if there is a quicker way than `read`."""
        return None

    def usual_form(self, frame: int, name: str) -> Form | None:
        """What a leaf most likely has in this frame, if that is known without reading."""
        return None

    def latest(self, time: float) -> list[tuple[float, int, View]] | None:
        """`Timeline.latest`, if the source keeps one."""
        return None

    def tile(self, frame: int, name: str) -> Shape | None:
        """The shape of the parts of a leaf that are decoded by themselves, where it is known."""
        return None

    def storages(self) -> list["Storage"]:
        """The folders or files that hold it. Arrays in memory have none."""
        return [] if self.folder is None else [self.folder]

    def linked_paths(self) -> Sequence[str]:
        """The other files from which those take values."""
        return ()

    def only(self, names: Collection[str]) -> "Source":
        """A source with at least these leaves, which need not be able to read the others."""
        return self

    def is_being_written(self) -> bool | None:
        """Whether a writer is alive. None where that cannot be known."""
        return None

    def writes(self, count: int | None = None) -> tuple[int, int]:
        """How many writes it has, up to `count`, and a checksum by which they are known again."""
        return 0, 0

    def numbered(self, frame: int) -> int:
        """The frame that a user means. Negative numbers count from the end."""
        if (frame := frame_number(frame)) >= 0:
            return frame
        if -frame > len(frames := self.frames()):
            raise self.missing_frame(frame)
        return int(frames[frame])

    def resolve(self, frames: Frames) -> Sequence[Shown]:
        return [_Unchanging(int(frame), self.view(frame)) for frame in frames]

    def read_resolved(self, frames: Sequence[Any], wanted: Sequence[Wanted]) -> Apart:
        """`read`, for frames as `resolve` gave them, whatever has been written since.

        So several reads show one write of each frame. All of them belong in one `consistently`.
        """
        return self.read([frame.number for frame in frames], wanted)

    def leaves_of(self, frame: Any, names: Sequence[str]) -> dict[str, Stored]:
        """Some leaves of one frame as `resolve` gave it."""
        apart = self.read_resolved([frame], list(map(Wanted, names)))
        return {name: apart[name, 0] for name in names}

    def consistently(self, read: Callable[[], Result]) -> Result:
        """Call `read`. A source whose files can be replaced under a reader calls it again then."""
        return read()

    def leaves(self, frame: int, names: Sequence[str]) -> dict[str, Stored]:
        """Some leaves of one frame."""
        apart = self.read([frame], list(map(Wanted, names)))
        return {name: apart[name, 0] for name in names}

    def missing_frame(self, number: int) -> MissingDataError:
        frames, held = self.frames(), "It has no frames."
        if len(frames):
            held = f"It has {len(frames)}, from {frames[0]} to {frames[-1]}."
            if frames[0] < number < frames[-1]:
                after = int(np.searchsorted(frames, number))
                held += f" The nearest are {frames[after - 1]} and {frames[after]}."
        return MissingDataError(f"{self.path} has no frame {number}. {held}")

    def missing_leaf(self, frame: int, view: View, name: str) -> MissingDataError:
        hint = suggest(name, view.leaves)
        return MissingDataError(f"{self.path} has no leaf {name!r} at frame {frame}.{hint}")


class Delivery:
    """Puts decoded leaves where `Source.read` promises: in `out`, or else in `apart`.

    Every implementation of `read` uses one. Threads may share it.
    """

    __slots__ = ("apart", "rows")

    def __init__(self, count: int, rows: Frames | None) -> None:
        self.rows = range(count) if rows is None else rows
        self.apart: Apart = {}

    def put(
        self,
        wanted: Wanted,
        position: int,
        form: Form,
        fill: Callable[[NDArray[Any], Picks | None], object],
    ) -> None:
        """`fill` gets a C-contiguous array, and what to pick of the leaf. Raises Malformed."""
        name, out, region = wanted
        shape, picks = form.shape, None
        if region is not None:
            if not region.suits(form):
                self.apart[name, position] = _unread(form)
                return
            shape, picks = region.sizes, region.picks
        if out is not None and fits(out, form, shape):
            if out.size:
                fill(out[self.rows[position], ...], picks)
            return
        if form.dtype.itemsize:
            array = np.empty(shape, form.dtype)
            fill(array, picks)  # Even without values, so that damage around it is noticed.
        else:  # NumPy would widen the dtypes S0 and U0.
            array = np.ndarray(shape, form.dtype, bytearray())
        self.apart[name, position] = Stored(form, array, decode(form.kind, array))

    def put_stack(
        self, wanted: Wanted, positions: Sequence[int], form: Form, stack: NDArray[Any]
    ) -> None:
        """The same for frames that have been decoded together. `positions` ascend."""
        name, out, region = wanted
        if region is not None and region.suits(form):
            stack = take(stack, (range(len(stack)), *region.picks))
        if region is not None and not region.suits(form):
            for position in positions:
                self.apart[name, position] = _unread(form)
        elif out is None or not fits(out, form, stack.shape[1:]):
            for index, position in enumerate(positions):
                array = stack[index, ...].copy() if stack.itemsize else stack[index, ...]
                value = array if form.kind is Kind.ARRAY else decode(form.kind, array)
                self.apart[name, position] = Stored(form, array, value)
        elif positions[-1] - positions[0] < len(positions):
            rows = self.rows[positions[0] : positions[-1] + 1]
            out[slice(rows.start, rows.stop, rows.step) if type(rows) is range else rows] = stack
        else:
            out[[self.rows[position] for position in positions]] = stack


def _unread(form: Form) -> Stored:
    return Stored(form, np.empty(0, form.dtype), None)


def fits(out: NDArray[Any], form: Form, shape: tuple[int, ...]) -> bool:
    return out.shape[1:] == shape and out.dtype == form.dtype and form.kind in NUMERIC
