"""What a worker is sent, and what it sends back."""

import copy
import inspect
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle

from simlog.cluster._bucket import ReservedRun
from simlog.cluster._numerics import applied
from simlog.cluster._scenes import RunIsBusy, RunOnDisk
from simlog.errors import InputTypeError
from simlog.scene import Scene

RunPlace = RunOnDisk | ReservedRun


class Cloudpickled:
    """Carries a lambda, or what `__main__` defines, through any executor's own pickling.

    An executor that stays in this process gets the object itself.
    """

    def __init__(self, content: Any, packed: bytes | None = None) -> None:
        self._content = content
        self._packed = packed
        self._has_travelled = packed is not None

    def pack(self) -> bytes:
        if self._packed is None:
            try:
                self._packed = cloudpickle.dumps(self._content)
            except Exception as error:  # An object's own __reduce__ may raise anything.
                raise InputTypeError(
                    f"Cannot send {self._content!r} to a worker process: {error}. Make such "
                    "objects inside simulate, or pass a ThreadPoolExecutor as the executor."
                ) from error
        return self._packed

    def open(self) -> Any:
        return cloudpickle.loads(self.pack()) if self._has_travelled else self._content

    def __reduce__(self) -> tuple[Any, ...]:
        return Cloudpickled, (None, self.pack())


class RunOutcome(NamedTuple):
    busy: bool = False
    # As text, since an exception may not survive pickling.
    traceback: str | None = None


def run_simulation(
    simulate: Cloudpickled,
    numerics: Mapping[str, Any],
    wait: bool,
    run: tuple[RunPlace, Cloudpickled],
) -> RunOutcome:
    place, values = run

    def call(scene: Scene) -> None:
        # The sets of a grid share their values, which a run may change in place.
        result = simulate.open()(scene, **copy.deepcopy(values.open()))
        if inspect.isgenerator(result) or inspect.iscoroutine(result):
            result.close()
            raise InputTypeError(
                f"simulate returned a {type(result).__name__}, so its body has not run. "
                "Pass a plain function that runs it to its end."
            )

    try:
        with applied(numerics):  # Before unpickling, which would round JAX's arrays.
            place.complete(call, wait)
    except RunIsBusy:
        return RunOutcome(busy=True)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # SystemExit too, which would end a Dask worker.
        # The report starts at the user's function, if the error came from there.
        start = step = error.__traceback__
        while step is not None:
            if step.tb_frame.f_code is call.__code__ and step.tb_next is not None:
                start = step.tb_next
            step = step.tb_next
        return RunOutcome(traceback="".join(traceback.format_exception(type(error), error, start)))
    return RunOutcome()
