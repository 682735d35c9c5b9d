"""`sweep`: gives each parameter set a place, and hands the unfinished ones to an executor."""

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from simlog._model import Tolerance, whole_number
from simlog._storage import (
    IN_FLIGHT,
    PathLike,
    Remote,
    Storage,
    checked_executor,
    completions,
    disk_of,
    storage_at,
)
from simlog.cluster import _bucket, _scenes
from simlog.cluster._failures import Failure, sweep_error
from simlog.cluster._numerics import numeric_settings
from simlog.cluster._parameters import ParameterSet, parameter_sets, require_fit
from simlog.cluster._processes import LocalProcesses
from simlog.cluster._scenes import SceneOptions
from simlog.cluster._task import Cloudpickled, RunOutcome, RunPlace, run_simulation
from simlog.errors import InputError
from simlog.scene import Scene

# Each worker imports this package as it starts, so what only the caller needs loads late.
if TYPE_CHECKING:
    from simlog.data import Dataset

_LOGGED_PROGRESS_SECONDS = 30.0


def sweep(
    simulate: Callable[..., object],
    parameters: Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Any]],
    directory: PathLike,
    *,
    executor: Any = None,
    workers: int | None = None,
    format: str = "log",
    compression: str = "fast",
    tolerance: Tolerance = None,
    background: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    scratch: PathLike | None = None,
    progress: bool = True,
    keyframes: int = 1,
) -> "Dataset":
    """Run a simulation for each parameter set, in parallel, each into a scene of its own.

    Called again, it skips finished scenes and adds new sets. An unfinished run goes on if
    `simulate` starts with `scene.resume` or goes on from `scene.frames`, and otherwise starts
    clean. Workers compute in the precision that the caller has set for JAX or torch.

    Args:
        simulate: Called as `simulate(scene, **values)`.
        parameters: A list of dicts, or a dict of lists for a grid.
        directory: The path or URL of the folder for the scenes.
        executor: A Dask client or a `concurrent.futures.Executor`. It is left open.
        workers: Without an executor, the number of local processes. By default, one for each core.
        format: For new scenes, as in `Scene.create`.
        compression: Likewise.
        tolerance: Likewise.
        background: As in `Scene.create`, also for scenes that exist.
        storage_options: For a URL, as fsspec takes them.
        scratch: For a URL, the folder in which each worker records before it uploads.
        progress: Draw a bar on stderr.
        keyframes: For new scenes, as in `Scene.create`.

    Returns:
        A `Dataset` of the sets' scenes, in their order. Each has its values as properties.

    Raises:
        SweepError: Some runs failed. The others have finished.
        InputError: A set comes twice, or a setting cannot be used.

    Example:
        >>> def decay(scene, rate):
        ...     for step in range(len(scene.frames), 3):
        ...         scene.write({"u": rate**step})
        >>> runs = simlog.sweep(decay, {"rate": [0.5, 0.25]}, "runs", workers=1, progress=False)
        >>> runs[1].properties, runs[1].read_frames("u").tolist()
        ({'rate': 0.25}, [1.0, 0.25, 0.0625])
    """
    from simlog.data import Dataset

    sets = parameter_sets(parameters)
    require_fit(simulate, sets)
    options = SceneOptions(format, compression, tolerance, background, keyframes)
    options.manifest()  # Bad settings fail here, and not once in each run.
    storage = storage_at(directory, storage_options)
    pickled = Cloudpickled(simulate)
    with _running_on(executor, workers, pickled) as (pool, limit):
        # A notebook keeps the traceback of a Ctrl-C, and with it any lock that a generator holds.
        with (
            contextlib.closing(_places(storage, sets, options, scratch)) as found,
            _bar(progress, iterable=found, total=len(sets), desc="Preparing", delay=2) as bar,
        ):
            places: list[Storage | RunPlace] = list(bar)
        tasks = {
            position: (place, Cloudpickled(one.values))
            for position, (place, one) in enumerate(zip(places, sets, strict=True))
            if not isinstance(place, Storage)
        }
        failed: dict[int, str] = {}
        with (
            _bar(progress, total=len(sets), initial=len(sets) - len(tasks), desc="Sweep") as bar,
            contextlib.closing(_outcomes(pool, pickled, tasks, limit)) as outcomes,
        ):
            for position, outcome in outcomes:
                if outcome.traceback is not None:
                    failed[position] = outcome.traceback
                    bar.set_postfix(failed=len(failed), refresh=len(failed) == 1)
                bar.update()
    scenes = [place if isinstance(place, Storage) else place.scene for place in places]
    dataset = Dataset(Scene(scene) for n, scene in enumerate(scenes) if n not in failed)
    if failed:
        failures = [Failure(scenes[n].path, sets[n].values, failed[n]) for n in sorted(failed)]
        raise sweep_error(storage.path, failures, dataset)
    return dataset


def _places(
    directory: Storage, sets: list[ParameterSet], options: SceneOptions, scratch: PathLike | None
) -> Generator[Storage | RunPlace, None, None]:
    if isinstance(directory, Remote):
        yield from _bucket.places(directory, sets, options, os.fspath(scratch) if scratch else None)
    elif scratch is not None:
        raise InputError(f"scratch is for sweeps at a URL, and {directory.path} is a local path.")
    else:
        yield from _scenes.places(disk_of(directory), sets, options)


@contextlib.contextmanager
def _running_on(executor: Any, workers: Any, simulate: Cloudpickled) -> Iterator[tuple[Any, int]]:
    """Something to submit to, and how many tasks to give it at a time."""
    if executor is None:
        local = LocalProcesses(None if workers is None else whole_number("workers", workers, 1))
        simulate.pack()
        with local:
            yield local, local.workers
    elif workers is not None:
        raise InputError("workers is the number of local processes. An executor has its own.")
    else:
        pool = checked_executor(executor)
        if pool is not executor or isinstance(pool, ProcessPoolExecutor):
            simulate.pack()
        try:
            yield pool, IN_FLIGHT
        except BaseException:
            if pool is not executor:  # It cancels our tasks on Dask, and leaves the client open.
                pool.shutdown(wait=False)
            raise


def _bar(shown: bool, **options: Any) -> Any:
    # In a batch job's log each update would stay, so there are few.
    watched = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    interval = 0.1 if watched else _LOGGED_PROGRESS_SECONDS
    return tqdm(
        unit="run",
        disable=not shown,
        mininterval=interval,
        maxinterval=max(interval, 10),
        miniters=1,
        smoothing=0,
        **options,
    )


def _outcomes(
    pool: Any, simulate: Cloudpickled, runs: Mapping[int, tuple[RunPlace, Cloudpickled]], limit: int
) -> Generator[tuple[int, RunOutcome], None, None]:
    """Each run's outcome, as it comes. One that another sweep is running is waited for last."""
    positions, numerics = list(runs), numeric_settings()
    for wait in (False, True):
        busy, task = [], functools.partial(run_simulation, simulate, numerics, wait)
        finished = completions(
            task, map(runs.__getitem__, positions), pool, limit=limit, wait=False
        )
        with contextlib.closing(finished):
            for n, future in finished:
                try:
                    outcome = future.result()
                except Exception as error:
                    outcome = _lost(error)
                if outcome.busy:
                    busy.append(positions[n])
                else:
                    yield positions[n], outcome
        positions = busy


def _lost(error: Exception) -> RunOutcome:
    reason = "".join(traceback.format_exception_only(error))
    return RunOutcome(traceback=f"The executor gave no result for the run.\n{reason}")
