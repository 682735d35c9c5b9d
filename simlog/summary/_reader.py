"""`EventReader`: a run's summaries as Python values."""

import contextlib
import functools
import gc
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from simlog._storage import Disk
from simlog.errors import (
    CorruptSceneError,
    InputError,
    MissingDataError,
    SimlogError,
    StorageError,
    suggest,
)
from simlog.proto.event_pb2 import Event
from simlog.proto.graph_pb2 import GraphDef, MetaGraphDef, RunMetadata
from simlog.summary import _kinds as kinds
from simlog.summary._entries import Audio, Histogram, Image, Scalar, Tensor, Text
from simlog.summary._files import event_files
from simlog.summary._index import ROW, RunIndex
from simlog.summary._input import as_directory
from simlog.summary._tensors import from_tensor
from simlog.summary._values import hparams_in, texts_in

# What follows a mesh's name in the tag of its vertices. The second is tensorboardX's.
_VERTEX_SUFFIXES = ("_VERTEX", "_1")

_Method = TypeVar("_Method", bound=Callable[..., Any])


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _bins(value: kinds.Value) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    if value.HasField("tensor"):
        left, right, counts = from_tensor(value.tensor).astype(np.float64).reshape(-1, 3).T
        return counts, np.concatenate([left[:1], right])
    histo = value.histo
    # The outer limits may be the largest doubles, which stand for "all the rest".
    edges = np.array([histo.min, *histo.bucket_limit]).clip(histo.min, histo.max)
    return np.array(histo.bucket), edges


def _strings(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype != object:
        raise ValueError(f"a tensor holds {array.dtype} in place of strings")
    return array


def _image_files(value: kinds.Value) -> tuple[bytes, ...]:
    if value.HasField("tensor"):
        return tuple(value.tensor.string_val[2:])  # After the width and the height.
    return (value.image.encoded_image_string,)


def _audio_files(value: kinds.Value) -> tuple[bytes, ...]:
    if value.HasField("tensor"):
        clips = _strings(from_tensor(value.tensor))
        return tuple(clips[:, 0] if clips.ndim == 2 else clips.flat)  # Beside their labels.
    return (value.audio.encoded_audio_string,)


def _texts(value: kinds.Value) -> Any:
    return texts_in(value, _strings(from_tensor(value.tensor)).tolist())


def _decoding(method: _Method) -> _Method:
    """An event can pass its checksums and still not hold what its kind requires."""

    @functools.wraps(method)
    def checked(self: "EventReader", *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options)
        except SimlogError:
            raise
        except (DecodeError, ValueError, TypeError, IndexError, OverflowError) as error:
            call = f"{method.__name__}({', '.join(map(repr, (*arguments, *options.values())))})"
            raise CorruptSceneError(
                f"{self.logdir} holds a malformed event for {call}: {error}."
            ) from error

    return cast(_Method, checked)


class EventReader:
    """Reads a TensorBoard run, whichever library wrote it. Nothing is sampled.

    A tag's entries come as a list, in the order of their steps, without those that were rewound.
    A tag that the run lacks raises `MissingDataError`.

    Args:
        logdir: The run's local folder, or one event file. A run that does not exist yet is empty.
        skip_damage: Read the sound events of a damaged run, and list the rest in `damage`.
        repeats: With "last", a step that is logged again hides what its tag held from that step
            on. With "all", the entries of one step come as they were written.

    Raises:
        CorruptSceneError: A record is damaged, and `skip_damage` is not set.

    Example:
        >>> with simlog.SummaryWriter("runs/train") as writer:
        ...     for step in range(3):
        ...         writer.scalar("loss", 0.5**step, step)
        >>> [point.value for point in simlog.EventReader("runs/train").scalars("loss")]
        [1.0, 0.5, 0.25]
    """

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        *,
        skip_damage: bool = False,
        repeats: Literal["last", "all"] = "last",
    ) -> None:
        if repeats not in ("last", "all"):
            raise InputError(f"repeats must be 'last' or 'all', not {repeats!r}.")
        self._logdir = as_directory(logdir)
        self._skip_damage = skip_damage
        self._index = RunIndex(self._logdir, keep_repeats=repeats == "all")
        self._report_damage()

    @property
    def logdir(self) -> Path:
        """The run's directory."""
        return self._logdir

    @property
    def damage(self) -> list[str]:
        """A sentence for each damaged place. An unfinished last record is not damage."""
        return [
            f"{file.path} is damaged at byte {offset}: {problem}."
            for file in self._index.files
            for offset, problem in sorted(file.damage)
        ]

    @property
    def last_step(self) -> int | None:
        """The highest step that the run holds, or None if it has none."""
        series = (self._index.rows(key) for key in self._index.series() if key[0] in kinds.STEPPED)
        return max((int(rows["step"][-1]) for rows in series if len(rows)), default=None)

    def reload(self) -> None:
        """Read what has been written since the last time."""
        self._index.reload()
        self._report_damage()

    def tags(self) -> dict[str, list[str]]:
        """Give a dict of tag lists, whose keys are the names of the methods that read them."""
        found: dict[str, list[str]] = {kind: [] for kind in kinds.STEPPED}
        for kind, tag in self._index.series():
            if kind in found and len(self._index.rows((kind, tag))):
                if kind != kinds.POINTS:
                    found[kind].append(tag)
                elif tag.endswith(_VERTEX_SUFFIXES):
                    found[kind].append(tag.rpartition("_")[0])
        return {kind: sorted(tags) for kind, tags in found.items()}

    def scalars(self, tag: str) -> list[Scalar]:
        """Give a `Scalar` for each point of a tag's curve."""
        rows = self._rows(kinds.SCALARS, tag)
        columns = zip(*(rows[name].tolist() for name in Scalar._fields), strict=True)
        # For a million points, the collector's passes over the new records take longer than reading
        # the files, and so does calling the class.
        with _collector_paused():
            return list(map(tuple.__new__, itertools.repeat(Scalar), columns))

    def scalar_table(self, tags: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """Give many curves as one table.

        Args:
            tags: The curves. By default, all.

        Returns:
            The columns "tag", "step", "value" and "wall_time", as `pandas.DataFrame` takes them.
        """
        if tags is None:
            tags = self.tags()[kinds.SCALARS]
        names = [tags] if isinstance(tags, str) else list(tags)
        series = [self._rows(kinds.SCALARS, tag) for tag in names]
        rows = np.concatenate([np.empty(0, ROW), *series])
        column = np.array(names, dtype=object).repeat([len(part) for part in series])
        return {"tag": column, **{name: rows[name].copy() for name in Scalar._fields}}

    @_decoding
    def histograms(self, tag: str) -> list[Histogram]:
        """Give a `Histogram` for each step of a tag."""
        entries = self._values(kinds.HISTOGRAMS, tag)
        return [Histogram(event.step, *_bins(value), event.wall_time) for event, value in entries]

    def images(self, tag: str) -> list[Image]:
        """Give an `Image` for each step of a tag's images, fields or videos."""
        entries = self._values(kinds.IMAGES, tag)
        return [Image(event.step, _image_files(value), event.wall_time) for event, value in entries]

    @_decoding
    def audio(self, tag: str) -> list[Audio]:
        """Give an `Audio` for each step of a tag."""
        entries = self._values(kinds.AUDIO, tag)
        return [Audio(event.step, _audio_files(value), event.wall_time) for event, value in entries]

    @_decoding
    def text(self, tag: str) -> list[Text]:
        """Give a `Text` for each step of a tag."""
        return [
            Text(event.step, _texts(value), event.wall_time)
            for event, value in self._values(kinds.TEXT, tag)
        ]

    @_decoding
    def points(self, tag: str) -> list[Tensor]:
        """Give a `Tensor` for each step of a point cloud or mesh: [N, 3], or a batch [B, N, 3]."""
        series = self._index.series()
        suffix = next((s for s in _VERTEX_SUFFIXES if (kinds.POINTS, tag + s) in series), "")
        return [
            Tensor(step, batch[0] if batch.shape[:1] == (1,) else batch, wall_time)
            for step, batch, wall_time in self._tensors(kinds.POINTS, tag, suffix)
        ]

    @_decoding
    def tensors(self, tag: str) -> list[Tensor]:
        """Give a `Tensor` for each step of a tag stored as tensors, as all `tf.summary`'s are."""
        kind = next((kind for kind, name in self._index.series() if name == tag), kinds.TENSORS)
        if found := self._tensors(kind, tag):
            return found
        raise self._missing(kinds.TENSORS, tag)

    @_decoding
    def hparams(self) -> dict[str, bool | float | str]:
        """Give the settings that were logged last, as a flat dict. It is empty without any."""
        event = self._last(kinds.HPARAMS, kinds.HPARAMS_TAG)
        return {} if event is None else hparams_in(_value_of(event, kinds.HPARAMS_TAG))

    @_decoding
    def graph(self) -> GraphDef:
        """Give the last GraphDef message, or else the one in the meta graph.

        Raises:
            MissingDataError: The run has neither.
        """
        if event := self._last(kinds.GRAPH, kinds.GRAPH_TAG):
            return GraphDef.FromString(event.graph_def)
        if self._last(kinds.META_GRAPH, kinds.META_GRAPH_TAG):
            return self.meta_graph().graph_def
        raise MissingDataError(f"{self._logdir} has no graph. Log one with add_graph.")

    @_decoding
    def meta_graph(self) -> MetaGraphDef:
        """Give the last MetaGraphDef message.

        Raises:
            MissingDataError: The run has none.
        """
        if event := self._last(kinds.META_GRAPH, kinds.META_GRAPH_TAG):
            return MetaGraphDef.FromString(event.meta_graph_def)
        raise MissingDataError(f"{self._logdir} has no meta graph. Log one with add_meta_graph.")

    @_decoding
    def run_metadata(self, tag: str) -> RunMetadata:
        """Give the RunMetadata message with the highest step under a tag."""
        event = self._index.event(self._rows(kinds.RUN_METADATA, tag)[-1])
        if event.HasField("summary"):
            return RunMetadata.FromString(_value_of(event, tag).tensor.string_val[0])
        return RunMetadata.FromString(event.tagged_run_metadata.run_metadata)

    def __repr__(self) -> str:
        return f"EventReader({str(self._logdir)!r})"

    def _report_damage(self) -> None:
        if not self._skip_damage and (damage := self.damage):
            more = f" So are {len(damage) - 1} more places." if len(damage) > 1 else ""
            raise CorruptSceneError(
                f"{damage[0]}{more} Pass skip_damage=True to EventReader to read the other events."
            )

    def _missing(self, kind: str, tag: str) -> MissingDataError:
        tags = self.tags()
        if other := next((other for other, names in tags.items() if tag in names), None):
            hint = f" Read that tag with {other}()."
        elif self._index.files:
            hint = suggest(str(tag), tags[kind])
        else:
            disk = Disk(str(self._logdir))
            below = (self._logdir / name for name in sorted(disk.list() or ()))
            run = next(filter(_is_run, below), None)
            hint = " It holds no event files."
            hint += f" Did you mean the run {run}?" if run else ""
        return MissingDataError(f"{self._logdir} has no {kind} with the tag {tag!r}.{hint}")

    def _rows(self, kind: str, tag: str, suffix: str = "") -> NDArray[Any]:
        rows = self._index.rows((kind, f"{tag}{suffix}"))
        if not len(rows):
            raise self._missing(kind, tag)
        return rows

    def _values(self, kind: str, tag: str, suffix: str = "") -> Iterator[tuple[Event, kinds.Value]]:
        for row in self._rows(kind, tag, suffix):
            event = self._index.event(row)
            yield event, _value_of(event, tag + suffix)

    def _tensors(self, kind: str, tag: str, suffix: str = "") -> list[Tensor]:
        return [
            Tensor(event.step, from_tensor(value.tensor), event.wall_time)
            for event, value in self._values(kind, tag, suffix)
            if value.HasField("tensor")
        ]

    def _last(self, kind: str, tag: str) -> Event | None:
        rows = self._index.rows((kind, tag))
        return self._index.event(rows[-1]) if len(rows) else None


def _is_run(folder: Path) -> bool:
    try:
        return bool(event_files(folder))
    except StorageError:  # A folder that cannot be read makes no good suggestion.
        return False


def _value_of(event: Event, tag: str) -> kinds.Value:
    """The last value under `tag`; an empty one if the event is not a summary."""
    return next((v for v in reversed(event.summary.value) if v.tag == tag), kinds.Value())
