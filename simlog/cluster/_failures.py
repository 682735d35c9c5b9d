"""The report of a sweep's failed runs."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from simlog.errors import SimlogError

if TYPE_CHECKING:
    from simlog.data import Dataset


class Failure(NamedTuple):
    """One run of a sweep that did not finish.

    Attributes:
        path: Its scene.
        values: Its parameters.
        traceback: What went wrong, as text.
    """

    path: str
    values: dict[str, Any]
    traceback: str


class SweepError(SimlogError, RuntimeError):
    """Some runs of a sweep failed. It is raised when all the others have finished.

    Attributes:
        failures: A `Failure` for each.
        dataset: The runs that finished.
    """

    failures: tuple[Failure, ...]
    dataset: "Dataset"


def sweep_error(directory: str, failures: Sequence[Failure], finished: "Dataset") -> SweepError:
    alike: dict[str, list[str]] = {}
    for path, values, traceback in failures:
        arguments = ", ".join(f"{name}={value!r}" for name, value in values.items())
        alike.setdefault(traceback, []).append(f"{os.path.basename(path)} ({arguments})")
    reports = ["\n".join([*runs, traceback.rstrip()]) for traceback, runs in alike.items()]
    title = (
        f"{len(failures)} of {len(failures) + len(finished)} runs in {directory} failed. "
        "Run the sweep again to resume them."
    )
    error = SweepError("\n\n".join([title, *reports]))
    error.failures, error.dataset = tuple(failures), finished
    return error
