"""The session that runs a job, and whose fetches are callables."""

import functools
import math
import os
import sys
from collections.abc import Callable
from typing import Any, Self, TypeVar

from simlog import struct, tracing
from simlog._model import whole_number
from simlog.errors import InputError, InputTypeError
from simlog.scene import DrivenScene, Scene
from simlog.session._feeding import feed_pairs, keyword_arguments
from simlog.session._fetching import Fetches, call
from simlog.session._logging import Entry, Runs
from simlog.session._outputs import Output
from simlog.session._profiler import Profiler
from simlog.session._schedules import Every, schedule_of
from simlog.session._simulation import Job, Simulation
from simlog.struct import ItemCondition

State = TypeVar("State")

_TEN_MINUTES = Every(seconds=600)


class Session:
    """Runs a job with its outputs and restarts, or structs of callables, and traces their time.

    Args:
        scene: The scene that keeps all that. With None, `run` and `profiler` keep nothing.

    Attributes:
        scene: That scene.

    Example:
        >>> with simlog.Session(None) as session:
        ...     session.run({"area": lambda side: side**2, "unit": "m²"}, {"side": 3})
        {'area': 9, 'unit': 'm²'}
    """

    def __init__(self, scene: Scene | None) -> None:
        if scene is not None and not hasattr(scene, "summaries"):
            raise InputTypeError(
                f"A session takes one Scene or None, not a {type(scene).__name__}. "
                "Get a scene from Scene.create(directory) or Scene.at(path)."
            )
        self.scene = scene
        self._runs = Runs(scene)
        self._closed = False
        self._outputs: list[Output] = []
        self._simulation: Simulation | None = None

    def record(
        self,
        fetches: Any,
        every: int | Every = 1,
        *,
        average: bool = False,
        summary_key: str | int | None = None,
    ) -> None:
        """Add an output to the later calls of `simulate`. Those that are due at once share a frame.

        Args:
            fetches: A function of the state, or a struct of such functions. It is called only when
                it is due, and what it returns is written, unless that is None.
            every: A number of steps, or an `Every`.
            average: Record the mean since the output's last time, by the trapezoid rule in
                simulated time, as float64. `fetches` is then called at each step. The mean has no
                value at step 0, and a window that is not complete is not recorded.
            summary_key: Log to this TensorBoard run, at the step count, instead of to a frame.

        Raises:
            InputTypeError: `fetches` holds no function, or `every` is no schedule.
        """
        scene = self._idle_scene()
        schedule = schedule_of("every", every)
        output = Output(Fetches(fetches, struct.ALL_ITEMS), schedule, bool(average), summary_key)
        if summary_key is not None:
            scene.summaries(summary_key)
        self._outputs.append(output)

    def simulate(
        self,
        advance: Callable[[State], State | None],
        state: State,
        *,
        steps: int | None = None,
        until: Any = None,
        time: Callable[[State], Any] | None = None,
        checkpoint: int | Every | None = _TEN_MINUTES,
        keep: int | None = 3,
        edits: str | None = None,
        progress: bool | None = None,
        label: str | None = None,
    ) -> State:
        """Run a job to its end, from its start or from its newest checkpoint.

        A job that was killed at any moment ends with the frames, curves and state of an unbroken
        one. It checkpoints at its end too, so a later call with a later end extends the run.
        Until the scene is closed, a further call with another `state` is a stage, and starts there.

        Args:
            advance: Returns the next state, or None if it has changed the state in place.
            state: The starting state, which is step 0 and is recorded. It is as for `Scene.resume`.
            steps: End after this many steps in all.
            until: End at the first step at or after this simulated time. With `steps` too, the
                earlier end counts.
            time: Gives a state's simulated time. By default that is the step count.
            checkpoint: When to take one, or None for only at the end and at a signal.
            keep: As for `Scene.checkpoint`.
            edits: As for `Scene.resume`.
            progress: Whether to show a progress bar. By default, if standard error is a terminal.
            label: For the checkpoint at the end, if this call gets there.

        Returns:
            The final state.

        Raises:
            InputError: An argument cannot be used, or the time does not advance, or the job is past
                this call's end and has no checkpoint there.
            SystemExit: SIGTERM, SIGUSR1 or SIGUSR2 came. The step was finished and saved, and the
                status is 128 plus the signal's number.

        Example:
            >>> with simlog.Scene.open("runs/decay") as scene, simlog.Session(scene) as session:
            ...     session.record(lambda u: {"u": u}, every=2)
            ...     session.simulate(lambda u: u / 2, 16.0, steps=4)
            1.0
            >>> scene.times, scene.read_frames("u")
            ([0.0, 2.0, 4.0], array([16.,  4.,  1.]))
        """
        scene = self._idle_scene()
        if not callable(advance) or not (time is None or callable(time)):
            raise InputTypeError("advance and time must be functions of the state.")
        if steps is None and until is None:
            raise InputError("simulate needs an end. Pass steps, or until.")
        driven = DrivenScene(scene, keep, label)
        end = driven.time(until)
        job = Job(
            advance,
            tuple(self._outputs),
            math.inf if steps is None else whole_number("steps", steps, 0),
            math.inf if end is None else end,
            time,
            None if checkpoint is None else schedule_of("checkpoint", checkpoint),
            edits,
            sys.stderr.isatty() if progress is None else bool(progress),
        )
        self._simulation = Simulation(scene, driven, job)
        try:
            return self._simulation.run(state)
        finally:
            self._simulation = None

    @property
    def next_time(self) -> float:
        """In `simulate`, the next simulated time at which something is due. Otherwise infinity.

        An adaptive solver lands on it with `dt = min(dt, session.next_time - t)`.
        """
        return math.inf if self._simulation is None else self._simulation.next_time

    def _idle_scene(self) -> Scene:
        self._check_open()
        if self.scene is None:
            raise InputError("A job needs a scene for its frames. Use simlog.Session(scene).")
        if self._simulation is not None:
            raise InputError("This session is in simulate. Call record before that.")
        return self.scene

    def run(
        self,
        fetches: Any,
        feed_dict: Any = None,
        summary_key: str | int | None = None,
        time: int | None = None,
        merged_summary: Any = None,
        item_condition: ItemCondition = struct.ALL_ITEMS,
    ) -> Any:
        """Evaluate a struct of fetches, and perhaps log a summary.

        Args:
            fetches: Any struct. Each callable in it is called, and other leaves pass through. A
                `simlog.tf.Session` also evaluates graph tensors, variables and operations.
            feed_dict: The keyword arguments for every callable, as a dict or a list of pairs. In a
                `simlog.tf.Session`, a key may also be a tensor or a struct of them.
            summary_key: The scene's TensorBoard run to log to.
            time: The step to log at. By default, the one after that run's highest.
            merged_summary: What to log: a struct of values, or a function of the results that
                returns one.
            item_condition: Which fields of dataclasses take part.

        Returns:
            The results, in the structure of `fetches`.

        Raises:
            InputError: There is a key without a summary, or the reverse, or the session is closed.
        """
        self._check_open()
        entry = self._runs.entry(summary_key, time, merged_summary)
        with tracing.span("run", category="session"):
            return self._run(fetches, feed_dict, item_condition, merged_summary, entry)

    def profiler(self, *, directory: str | os.PathLike[str] | None = None) -> Profiler:
        """Trace this thread's runs, spans, writes and batch loads, for the length of a block.

        Args:
            directory: Where to save `trace_<n>.json`. By default, the scene's `profile`.

        Returns:
            A `Profiler`, for one `with` statement.
        """
        self._check_open()
        if directory is None and self.scene is not None:
            place = functools.partial(self.scene.subpath, "profile")
            return Profiler(place(), place)
        return Profiler(directory)

    def close(self) -> None:
        """Flush the summaries. The scene stays open."""
        if not self._closed:
            self._closed = True
            self._runs.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("This session is closed. Make a new one.")

    def _run(
        self, fetches: Any, feed_dict: Any, items: ItemCondition, summary: Any, entry: Entry | None
    ) -> Any:
        arguments = keyword_arguments(feed_pairs(feed_dict))
        wanted = Fetches(fetches, items)
        results = wanted.filled(
            [
                call(leaf, arguments) if callable(leaf.value) else leaf.value
                for leaf in wanted.leaves
            ]
        )
        if entry is not None:
            entry.write(summary(results) if callable(summary) else summary)
        return results
