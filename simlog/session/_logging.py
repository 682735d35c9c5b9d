"""One TensorBoard run for each summary key, and the steps in it."""

from typing import Any, NamedTuple

from simlog import tracing
from simlog.errors import InputError, InputTypeError
from simlog.scene import Scene
from simlog.summary import SummaryWriter, as_step, log_together


class Entry(NamedTuple):
    """The place of one call's summary: a key's run, and a step unless it is the next one."""

    writer: SummaryWriter
    step: int | None

    def write(self, *summaries: Any) -> int:
        """Log serialized summaries and structs of values at one step, and return that step."""
        with tracing.span("log summary", category="session"):
            return log_together(self.writer, summaries, self.step)


class Runs:
    """The runs that one session has used."""

    def __init__(self, scene: Scene | None) -> None:
        self._scene = scene
        self._writers: set[SummaryWriter] = set()

    def entry(self, key: str | int | None, time: Any, summary: Any) -> Entry | None:
        """Check the arguments, before a run has had any effect. None if nothing is to be logged."""
        if key is None and summary is None:
            return None
        if summary is None:
            raise InputError(
                f"summary_key is {key!r}, but merged_summary is None. Pass what to log as "
                "merged_summary, or leave out the key."
            )
        if key is None:
            raise InputError(
                "merged_summary was given without a summary_key. Name the TensorBoard run that "
                "it goes to, as in summary_key='train'."
            )
        try:
            step = None if time is None else as_step(time)
        except InputTypeError:
            raise InputTypeError(
                f"time is the step in TensorBoard, so it must be an integer, not {time!r}. "
                "Log a physical time as one of the summary's values."
            ) from None
        if self._scene is None:
            return None
        writer = self._scene.summaries(key)
        self._writers.add(writer)
        return Entry(writer, step)

    def flush(self) -> None:
        for writer in list(self._writers):
            writer.flush()
