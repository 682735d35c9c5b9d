"""One call of `Session.simulate`: the loop, and all that is due in it."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np
from tqdm import tqdm

from simlog import tracing
from simlog.arrays import to_numpy
from simlog.errors import InputError
from simlog.scene import Call, DrivenScene, Progress, Scene
from simlog.session._fetching import wait_for
from simlog.session._means import Mean
from simlog.session._outputs import Output, Results
from simlog.session._schedules import MOST_SHORTFALL, Alarm, Every, Now, reached_by
from simlog.session._watching import RanksWatch, Watch, caught_signals

_PROGRESS = Every(seconds=0.2)


@dataclass(frozen=True)
class Job:
    """The checked arguments of `simulate`."""

    advance: Callable[[Any], Any]
    outputs: Sequence[Output]
    steps: float  # infinite if there is no such limit, as is `until`
    until: float
    time: Callable[[Any], Any] | None
    checkpoint: Every | None
    edits: str | None
    shows_progress: bool


class Simulation:
    """Runs one job in a scene.

    Attributes:
        next_time: The next simulated time at which something is due.
    """

    def __init__(self, scene: Scene, driven: DrivenScene, job: Job) -> None:
        self.next_time = math.inf
        self._scene, self._driven, self._job = scene, driven, job
        self._results = Results(scene, driven.last_frame)
        self._is_saved = False  # whether the newest checkpoint is of this step, and all its outputs
        self._is_first = False  # whether it records the starting state
        self._means: dict[Output, Mean] = {}
        self._precision = sys.float_info.epsilon  # of the times that the solver gives
        schedules = [job.checkpoint, *(output.every for output in job.outputs)]
        # Otherwise the time is asked for only when something is due, as that may wait for a device.
        self._follows_time = job.until < math.inf or any(one and one.time for one in schedules)

    def run(self, state: Any) -> Any:
        job, writers = self._job, self._driven.writers
        call = Call(job.steps, job.until, self._start_from)
        with self._driven.driving():
            with caught_signals() as caught:
                self._watch = Watch(caught) if writers.is_alone else RanksWatch(caught, writers)
                self._state = self._driven.resume(state, self._job.edits, call)
                if self._is_first:
                    plain = (output for output in self._job.outputs if not output.is_average)
                    self._write([(output, output.fetch(self._state)) for output in plain])
                elif not self._is_saved:
                    self._save()
                with self._progress_bar() as bar:
                    self._run_to_the_end(bar)
            if number := self._watch.stopping_signal():
                writers.leave_by(stop := SystemExit(128 + number), is_shared=True)
                raise stop
        return self._state

    # The start.

    def _start_from(self, state: Any, progress: Progress | None, is_given: bool) -> bool:
        """Stand where a checkpoint was taken, or at step 0. Returns whether steps are left."""
        step, slack = progress.read(["step", "slack"]) if progress else (0, 0.0)
        job, time = self._job, self._time_of(state, step)
        if is_given and progress:
            is_over = 0 < step >= (job.steps if job.time else min(job.steps, job.until))
            if is_over or reached_by(time, 0, 0, self._precision) < progress.moment.time:
                raise InputError(
                    f"This call of simulate would {'take no step' if is_over else 'turn time back'}"
                    f": the one before has reached step {step}, at time {progress.moment.time}. "
                    "Pass its result and a later end, or use another scene for another run."
                )
        reached = time + slack if step else reached_by(time, 0, 0, self._precision)
        self._now = now = Now(step, time, reached, 0.0)
        self._means, self._is_first = {}, progress is None
        is_final = progress is not None and (progress.moment.kept or not self._has_ended())
        self._is_saved = is_final and not is_given
        for output in (one for one in self._job.outputs if one.is_average):
            self._results.claim(output, first := output.fetch(state))
            is_whole = not step or Alarm(output.every, now).is_on_mark(now)
            mean = Mean(first, time, self._scene.annotations, is_whole=is_whole)
            self._means[output] = mean
            if progress:
                mean.load(output.summary_key, progress)
        return self._is_first or not self._has_ended()

    def _progress_bar(self) -> Any:
        job, now = self._job, self._now
        is_timed = job.until < math.inf
        return tqdm(
            total=job.until if is_timed else job.steps,
            initial=now.time if is_timed else now.step,
            disable=not job.shows_progress or self._driven.writers.rank > 0,
            bar_format="{l_bar}{bar}| {n:g} of {total:g}{unit} [{elapsed}<{remaining}]",
            unit="" if is_timed else " steps",
        )

    # The loop.

    def _run_to_the_end(self, bar: Any) -> None:
        """Or until a signal stops it."""
        job = self._job
        wall, stopped_by = self._watch.look(self._now.step, math.inf)
        self._now = self._now._replace(wall=wall)
        outputs = [(output, Alarm(output.every, self._now)) for output in job.outputs]
        saving = job.checkpoint and Alarm(job.checkpoint, self._now)
        alarms = [alarm for _, alarm in outputs] + ([saving] if saving else [])
        if job.shows_progress:
            alarms.append(showing := Alarm(_PROGRESS, self._now))
        while not (stopped_by or self._has_ended()):
            stopped_by = self._go_to_next_event(alarms)
            self._record_due(outputs)
            self._is_saved = False
            if saving and saving.rings(self._now):
                self._save()
            if job.shows_progress and (showing.rings(self._now) or self._has_ended()):
                done = self._now.time if job.until < math.inf else self._now.step
                bar.update(min(done, bar.total) - bar.n)
        if not self._is_saved:
            self._save()

    def _has_ended(self) -> bool:
        return self._now.step >= self._job.steps or self._now.reached >= self._job.until

    def _go_to_next_event(self, alarms: list[Alarm]) -> int | None:
        """Take steps until something may be due. Returns a signal that has come meanwhile."""
        job, watch, now = self._job, self._watch, self._now
        last_step = now.step + 1 if self._means else min(job.steps, watch.next_step)
        mark, deadline = job.until, math.inf
        for alarm in alarms:
            last_step = min(last_step, alarm.step)
            mark, deadline = min(mark, alarm.time), min(deadline, alarm.wall)
        self.next_time = mark
        near = mark - 4 * self._precision * abs(mark) if mark < math.inf else mark
        advance = _traced(job.advance) if tracing.active.sinks else job.advance
        time_of, follows_time = self._time_of, self._follows_time
        alerts, own_deadline = watch.alerts, watch.own_deadline(deadline)
        state, step, time = self._state, now.step, now.time
        self._state = None  # It would keep an old state in memory.
        # This is all that a step with nothing due costs.
        while True:
            following = advance(state)
            if following is not None:
                state = following
            step += 1
            if follows_time:
                before, time = time, time_of(state, step)
                if not before < time < near - MOST_SHORTFALL * (time - before):
                    break
            if step >= last_step or alerts or monotonic() >= own_deadline:
                break
        steps = 1
        if not follows_time:
            before, time, steps = time, time_of(state, step), step - now.step
        if not time > before:
            raise InputError(
                f"The simulated time does not advance: it is {time} at step {step}, and was "
                f"{before} before. `advance` must return the next state or change it in place, and "
                "`time` must read the state that it is given."
            )
        wall, stopped_by = watch.look(step, deadline)
        reached = reached_by(time, step, (time - before) / steps, self._precision)
        self._state, self._now = state, Now(step, time, max(reached, now.reached), wall)
        return stopped_by

    def _time_of(self, state: Any, step: int) -> float:
        if self._job.time is None:
            return float(step)
        given = self._job.time(state)
        if isinstance(given, float) and math.isfinite(given):
            return float(given)
        if getattr(given, "dtype", np.float64) != np.float64 and not hasattr(given, "units"):
            self._precision = _precision_of(given)
        if (time := self._driven.time(given)) is None:
            raise InputError("`time` must return the simulated time of the state, not None.")
        return time

    # What is due.

    def _record_due(self, outputs: list[tuple[Output, Alarm]]) -> None:
        due = []
        for output, alarm in outputs:
            if mean := self._means.get(output):
                mean.sample(output.fetch(self._state), self._now.time)
            if alarm.rings(self._now):
                due.append((output, mean.take() if mean else output.fetch(self._state)))
        self._write(due)

    def _write(self, results: list[tuple[Output, Any]]) -> None:
        if results := [(output, result) for output, result in results if result is not None]:
            self._results.write(results, self._now.step, self._now.time)

    def _save(self) -> None:
        now = self._now
        progress: dict[str, Any] = {"step": now.step, "slack": now.reached - now.time}
        progress["until"] = min(self._job.until, now.time)
        for output, mean in self._means.items():
            progress |= mean.state(output.summary_key)
        self._driven.checkpoint(self._state, progress, now.time, is_last=self._has_ended())
        self._is_saved = True


def _traced(advance: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def step(state: Any) -> Any:
        with tracing.span("step", category="session"):
            following = advance(state)
            wait_for(state if following is None else following)
            return following

    return step


def _precision_of(time: Any) -> float:
    dtype = to_numpy(time).dtype
    return float(np.finfo(dtype).eps) if dtype.kind == "f" else sys.float_info.epsilon
