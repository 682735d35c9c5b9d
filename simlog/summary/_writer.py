"""`SummaryWriter`: turns what users log into events."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any, Self

from google.protobuf.message import Message

from simlog._model import Dims
from simlog._picture import Field, SteadyRange, fixed_scale, grid_views
from simlog._storage import handlers_wait
from simlog.errors import InputError
from simlog.proto.event_pb2 import Event, SessionLog
from simlog.proto.graph_pb2 import GraphDef, MetaGraphDef, RunMetadata
from simlog.proto.summary_pb2 import Summary
from simlog.summary import _kinds as kinds
from simlog.summary import _media, _values
from simlog.summary._appender import EventAppender, SilentAppender
from simlog.summary._histogram import histogram
from simlog.summary._index import keys_of
from simlog.summary._input import as_directory, as_message, as_step, as_tag, as_text
from simlog.summary._kinds import Value
from simlog.summary._leaves import Loggable, as_fields, fitted, leaves
from simlog.summary._logged_arrays import SceneNotes

_BINS = 30


class SummaryWriter:
    """Writes one TensorBoard run. It needs neither TensorFlow nor TensorBoard.

    An event survives a kill once its call has returned. A wrong shape or type raises `InputError`
    or `InputTypeError` and logs nothing, as does a second kind of summary under one tag. A full
    disk raises `StorageError`. Threads may share a writer, and a forked or unpickled one writes a
    file of its own.

    Args:
        logdir: The run's local folder. If it holds a run already, that is continued.

    Example:
        >>> with simlog.SummaryWriter("runs/wave") as writer:
        ...     writer.scalar("energy", 0.5, step=0)
        ...     writer.field("height", np.eye(32), step=0)
        >>> simlog.EventReader("runs/wave").tags()["images"]
        ['height']
    """

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        self._start(EventAppender(as_directory(logdir)), SceneNotes({}))

    def _start(self, run: EventAppender, notes: SceneNotes) -> None:
        self._run = run
        self._ranges: dict[str, SteadyRange] = {}
        self._warned: set[tuple[str, str]] = set()
        self._has_own_graph = False
        self._notes = notes

    @property
    def logdir(self) -> Path:
        """The run's directory."""
        return self._run.logdir

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._run.closed

    @property
    def last_step(self) -> int | None:
        """The highest step that the run held at the start or got from this writer since."""
        return self._run.last_step()

    def scalar(
        self, tag: str, value: Any, step: int, *, description: str = "", display_name: str = ""
    ) -> None:
        """Log a point of a curve.

        Args:
            tag: Its name in TensorBoard.
            value: A number or a one-element array. It is stored as float32.
            step: The step to log at.
            description: Markdown about the tag. TensorBoard shows the tag's first.
            display_name: A title for the tag, likewise.
        """
        is_plain = not (description or display_name)
        if is_plain and self._run.append_scalar(tag, value, step):
            return
        tag = as_tag(tag)
        number = value if isinstance(value, float) else _values.as_number(tag, value)
        if not (is_plain and self._run.append_scalar(tag, number, as_step(step))):
            self._write(_values.scalar(tag, number, self._warn), step, description, display_name)

    def histogram(
        self,
        tag: str,
        values: Any,
        step: int,
        *,
        bins: Any = _BINS,
        description: str = "",
        display_name: str = "",
    ) -> None:
        """Log the distribution of an array's finite values.

        Args:
            tag: Its name in TensorBoard.
            values: Any array of numbers.
            step: The step to log at.
            bins: The number of equal bins, by default 30, or their edges.
            description: Markdown about the tag. TensorBoard shows the tag's first.
            display_name: A title for the tag, likewise.
        """
        summary = histogram(as_tag(tag), values, bins, self._warn)
        self._write(summary, step, description, display_name)

    def text(
        self,
        tag: str,
        text: Any,
        step: int,
        *,
        literal: bool = False,
        description: str = "",
        display_name: str = "",
    ) -> None:
        """Log Markdown.

        Args:
            tag: Its name in TensorBoard.
            text: A string or bytes, or a 1-D or 2-D table of them.
            step: The step to log at.
            literal: Show it exactly as given, and not as Markdown.
            description: Markdown about the tag. TensorBoard shows the tag's first.
            display_name: A title for the tag, likewise.
        """
        self._write(_values.text(as_tag(tag), text, literal), step, description, display_name)

    def image(
        self,
        tag: str,
        image: Any,
        step: int,
        *,
        layout: str | None = None,
        description: str = "",
        display_name: str = "",
    ) -> None:
        """Log pixels. For physical values, use `field`.

        Args:
            tag: Its name in TensorBoard.
            image: [H, W], [H, W, C] or [N, H, W, C], as floats in 0..1 or integers in 0..255. Or
                the bytes of PNG, JPEG or GIF files.
            step: The step to log at.
            layout: Another order of the axes, such as "CHW".
            description: Markdown about the tag. TensorBoard shows the tag's first.
            display_name: A title for the tag, likewise.
        """
        summary = _media.image(as_tag(tag), image, self._warn, layout)
        self._write(summary, step, description, display_name)

    def figure(
        self, tag: str, figure: Any, step: int, *, description: str = "", display_name: str = ""
    ) -> None:
        """Log a Matplotlib figure as an image, at its own resolution.

        Args:
            tag: Its name in TensorBoard.
            figure: The figure, or a list of them. It stays open.
            step: The step to log at.
            description: Markdown about the tag. TensorBoard shows the tag's first.
            display_name: A title for the tag, likewise.
        """
        self._write(_media.figure(as_tag(tag), figure), step, description, display_name)

    def audio(
        self,
        tag: str,
        audio: Any,
        step: int,
        sample_rate: float = 44100,
        *,
        description: str = "",
        display_name: str = "",
    ) -> None:
        """Log a sound.

        Args:
            tag: Its name in TensorBoard.
            audio: [frames] or [frames, 1 or 2] samples, in -1..1 or as int16.
            step: The step to log at.
            sample_rate: In hertz.
            description: Markdown about the tag. TensorBoard shows the tag's first.
            display_name: A title for the tag, likewise.
        """
        summary = _media.audio(as_tag(tag), audio, sample_rate, self._warn)
        self._write(summary, step, description, display_name)

    def field(
        self,
        tag: str,
        array: Any,
        step: int,
        *,
        dims: Dims | None = None,
        colormap: str | None = None,
        limits: tuple[float, float] | None = None,
        description: str = "",
        display_name: str = "",
    ) -> None:
        """Draw a physical field in colour, beside its scale, with x to the right and y up.

        Args:
            tag: Its name in TensorBoard.
            array: The values, with one to three axes in space. Vectors show their magnitude.
            step: The step to log at.
            dims: The axes' names, such as `("x", "y", "vector")`. Without them the axes are
                [z,] y, x, and a last or first one of up to 4 holds components.
            colormap: One of Matplotlib's names. By default it suits the values' signs.
            limits: The two ends of the scale, which otherwise follow the values steadily.
            description: Markdown about the tag. TensorBoard shows the tag's first.
            display_name: A title for the tag, likewise.
        """
        tag = as_tag(tag)
        fields = as_fields(tag, array, dims, self._notes, self._warn)
        drawn = [value for one in fields for value in self._drawn(*one, colormap, limits)]
        self._write(drawn, step, description, display_name)

    def points(
        self,
        tag: str,
        positions: Any,
        step: int,
        *,
        colors: Any = None,
        description: str = "",
        display_name: str = "",
    ) -> None:
        """Log a point cloud, for the mesh dashboard.

        Args:
            tag: Its name in TensorBoard.
            positions: [N, 2] or [N, 3].
            step: The step to log at.
            colors: One RGB colour, or [N, 3].
            description: Markdown about the tag. TensorBoard shows the tag's first.
            display_name: A title for the tag, likewise.
        """
        summary = _values.points(as_tag(tag), positions, self._warn, colors)
        self._write(summary, step, description, display_name)

    def video(
        self,
        tag: str,
        frames: Any,
        step: int,
        *,
        fps: float = 10,
        layout: str | None = None,
        description: str = "",
        display_name: str = "",
    ) -> None:
        """Log a clip as an animated GIF, in the images dashboard.

        Args:
            tag: Its name in TensorBoard.
            frames: [T, H, W] or [T, H, W, C] pixels, in the ranges that `image` takes.
            step: The step to log at.
            fps: Frames a second.
            layout: Another order of the axes, such as "TCHW".
            description: Markdown about the tag. TensorBoard shows the tag's first.
            display_name: A title for the tag, likewise.
        """
        summary = _media.video(as_tag(tag), frames, self._warn, fps, layout)
        self._write(summary, step, description, display_name)

    def hparams(self, values: Mapping[str, Any]) -> None:
        """Log the run's settings, for the HPARAMS tab. TensorBoard shows a run's first call.

        Args:
            values: The settings by name. Nested dicts get dotted names, and lists become JSON.
        """
        self._write(_values.hparams_summary(values), 0)

    def log(
        self, obj: Any, step: int, *, prefix: str = "", dims: Mapping[str, Dims] | None = None
    ) -> None:
        """Log each leaf of a struct in the form that suits it, under its path joined by "/".

        The leaves form one event, so an error in any of them logs nothing.

        Args:
            obj: Any struct. Numbers become curves, grids fields, and long vectors histograms.
            step: The step to log at.
            prefix: Goes before every tag.
            dims: The axes' names for fields, by path.

        Example:
            >>> with simlog.SummaryWriter("runs/sim") as writer:
            ...     writer.log({"fluid": {"density": np.eye(16), "mass": 16.0}}, step=0)
            >>> tags = simlog.EventReader("runs/sim").tags()
            >>> tags["scalars"], tags["images"]
            (['fluid/mass'], ['fluid/density'])
        """
        found = leaves(obj, prefix, dims or {}, self._notes, self._warn)
        self._write_leaves([fitted(leaf, self._run.kinds.get(leaf.tag)) for leaf in found], step)

    def add_summary(self, summary: Any, step: int) -> None:
        """Log a summary that another library has built.

        Args:
            summary: A Summary message, or its bytes.
            step: The step to log at.
        """
        summary = as_message(summary, Summary)
        self._add(Event(step=as_step(step), summary=summary))

    def add_event(self, event: Any) -> None:
        """Log an Event message from any library, or its bytes."""
        event = as_message(event, Event)
        if event.session_log.status == SessionLog.START:
            self.rewind(event.step - 1)
        self._add(event)

    def add_graph(self, graph: Any) -> None:
        """Log a GraphDef message, its bytes, or a `tf.Graph`. TensorBoard shows the last one."""
        if hasattr(graph, "as_graph_def"):
            graph = graph.as_graph_def(add_shapes=True)
        self._add(Event(graph_def=as_message(graph, GraphDef).SerializeToString()))
        self._has_own_graph = True

    def add_meta_graph(self, meta_graph: Any) -> None:
        """Log a MetaGraphDef message or its bytes, and its graph unless `add_graph` gave one."""
        message = as_message(meta_graph, MetaGraphDef)
        self._add(Event(meta_graph_def=message.SerializeToString()))
        # TensorBoard shows nothing for a meta graph alone.
        if message.graph_def.node and not self._has_own_graph:
            self._add(Event(graph_def=message.graph_def.SerializeToString()))

    def add_run_metadata(self, metadata: Any, tag: str, step: int | None = None) -> None:
        """Log the trace of a graph's run. TensorBoard shows the last one for each tag.

        Args:
            metadata: A RunMetadata message, or its bytes.
            tag: Its name in the Graphs dashboard.
            step: By default, 0.
        """
        event = Event(step=0 if step is None else as_step(step))
        event.tagged_run_metadata.tag = as_tag(tag)
        event.tagged_run_metadata.run_metadata = as_message(
            metadata, RunMetadata
        ).SerializeToString()
        self._add(event)

    def rewind(self, step: int) -> None:
        """Withdraw the later steps of every tag. The graph and the hyperparameters stay.

        Args:
            step: The last step to keep, or -1 for none.
        """
        step = as_step(step)
        if step < -1:
            raise InputError(f"Cannot rewind to step {step}. Give the last step to keep, or -1.")
        self._run.rewind(step)
        self._ranges.clear()

    def flush(self) -> None:
        """Put the events on the disk, safe from a power cut. Readers see them without this."""
        self._run.flush()

    def close(self) -> None:
        """Flush, and let go of the file. Logging after this raises."""
        self._run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._run, SilentAppender):
            return silent_writer, (self.logdir, self._notes)
        return scene_writer, (self.logdir, self._run.require_place, self._notes)

    def __repr__(self) -> str:
        return f"SummaryWriter({str(self.logdir)!r})"

    def _drawn(self, tag: str, field: Field, colormap: str | None, limits: Any) -> list[Value]:
        from simlog.summary._card import draw

        views = grid_views(field, {})
        if limits is None:
            steady = self._ranges.setdefault(tag, SteadyRange())
            scale = steady.update([view.values() for view in views], colormap)
        else:
            scale = fixed_scale(limits, colormap)
        pixels = draw(field, views, scale)
        return _media.encoded_images(tag, [_media.png(pixels)], pixels.shape)

    def _write_leaves(self, found: list[Loggable], step: int) -> None:
        self._write([value for leaf in found for value in self._leaf_values(leaf)], step)

    def _leaf_values(self, leaf: Loggable) -> list[Value]:
        tag, form, value = leaf
        match form:
            case "scalar":
                return _values.scalar(tag, value, self._warn)
            case "histogram":
                return histogram(tag, value, _BINS, self._warn)
            case "text":
                return _values.verbatim(tag, value)
            case "image":
                return _media.image(tag, value, self._warn)
            case "points":
                return _values.points(tag, value, self._warn)
        return self._drawn(tag, value, None, None)

    def _write(
        self, values: list[Value], step: int, description: str = "", display_name: str = ""
    ) -> None:
        for value in values if description or display_name else ():
            if not value.HasField("metadata"):
                value.metadata.CopyFrom(kinds.new_value(value.tag, kinds.SCALARS).metadata)
            value.metadata.summary_description = as_text(description or "")
            value.metadata.display_name = as_text(display_name or "")
        event = Event(step=as_step(step))
        event.summary.value.extend(values)
        self._add(event, strict=True)

    def _add(self, event: Event, strict: bool = False) -> None:
        event.wall_time = event.wall_time or time.time()
        keys = [key for key, _ in keys_of(event, self._run.kinds)]
        tags = [tag for kind, tag in keys if kind not in kinds.STEPLESS]
        if not tags or self._run.accepts(tags, event.step):
            self._run.append(event.SerializeToString(), as_step(event.step), keys, strict)

    def _warn(self, tag: str, problem: str) -> None:
        if (tag, problem) in self._warned:
            return
        self._warned.add((tag, problem))
        frame: FrameType = sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("simlog."):
            frame = frame.f_back
        # Unlike `warn`, this keeps no record that would silence the next writer's warning.
        warnings.warn_explicit(
            f"{tag!r} {problem}. This is said once for each tag.",
            RuntimeWarning,
            frame.f_code.co_filename,
            frame.f_lineno,
            frame.f_globals.get("__name__", "<unknown>"),
        )


def _writer_of(run: EventAppender, notes: SceneNotes) -> SummaryWriter:
    writer = SummaryWriter.__new__(SummaryWriter)
    writer._start(run, notes)
    return writer


def scene_writer(
    logdir: str,
    require_scene: Callable[[], object],
    notes: SceneNotes,
    admits: Callable[[], bool] | None = None,
    is_guest: Callable[[], bool] = bool,
) -> SummaryWriter:
    """A scene's writer. `require_scene` raises once another scene has taken the scene's path."""
    require_scene()
    run = EventAppender(as_directory(logdir), in_scene=admits is not None)
    run.require_place, run.admits, run.is_guest = require_scene, admits or run.admits, is_guest
    return _writer_of(run, notes)


def silent_writer(logdir: str, notes: SceneNotes) -> SummaryWriter:
    """A writer that writes nothing, so that the ranks after the first can run the same code."""
    return _writer_of(SilentAppender(as_directory(logdir)), notes)


def withdraw_since(
    writer: SummaryWriter, sizes: Mapping[str, int], at_end: Mapping[str, int] | None
) -> None:
    """Withdraw what was logged since the run's files, by name, had these sizes."""
    writer._run.withdraw_since(sizes, at_end)
    writer._ranges.clear()


def set_notes(writer: SummaryWriter, notes: SceneNotes) -> None:
    """Tell a scene's writer what its leaves' axes mean."""
    writer._notes = notes


@handlers_wait
def log_together(writer: SummaryWriter, summaries: Iterable[Any], step: int | None) -> int:
    """Log serialized summaries and structs at `step`, or at the run's next, and return the step."""
    writer._run.admits()  # The next step must follow those that stay.
    with writer._run.lock:  # Two threads must not take the same step.
        if step is None:
            # The count is the writer's own, so it follows resumes, rewinds and other sessions.
            step = 0 if (last := writer.last_step) is None else last + 1
        for summary in summaries:
            if isinstance(summary, bytes | Message):
                writer.add_summary(summary, step)
            elif summary is not None:
                writer.log(summary, step)
    return step
