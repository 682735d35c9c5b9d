"""`Monitor`: declare what to watch once, then write it all in one call."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from simlog._storage import Disk, attempt
from simlog.errors import InputError, InputTypeError, MissingDataError, suggest
from simlog.summary._files import event_files
from simlog.summary._input import as_directory, as_tag
from simlog.summary._leaves import Loggable
from simlog.summary._tensorboard import Tensorboard
from simlog.summary._writer import SummaryWriter


class Monitor:
    """Logs the named values of a dict to TensorBoard, each as the kind that it was declared as.

    Args:
        scalars: The names to log as curves.
        images: The names to log as images.
        histograms: The names to log as histograms.
        text: The names to log as text.
        logdir: The folder of the runs.
        subdir: This run's folder in `logdir`.
        purge_previous: First delete this run's event files, and nothing else.

    Attributes:
        tensorboard: A `Tensorboard` for all the runs in `logdir`, not yet started.

    Raises:
        InputError: A name has two kinds, or `subdir` leaves `logdir`.

    Example:
        >>> with simlog.Monitor(scalars=["loss"], logdir="runs", subdir="train") as monitor:
        ...     monitor.write({"loss": 0.5, "not declared": 1}, step=0)
        >>> simlog.EventReader("runs/train").tags()["scalars"]
        ['loss']
    """

    def __init__(
        self,
        scalars: Iterable[str] = (),
        images: Iterable[str] = (),
        histograms: Iterable[str] = (),
        text: Iterable[str] = (),
        *,
        logdir: str | os.PathLike[str],
        subdir: str | os.PathLike[str] = "",
        purge_previous: bool = False,
    ) -> None:
        self._forms: dict[str, str] = {}
        declared = {"scalar": scalars, "image": images, "histogram": histograms, "text": text}
        for form, names in declared.items():
            for name in [names] if isinstance(names, str) else names:
                if self._forms.setdefault(as_tag(name), form) != form:
                    raise InputError(
                        f"{name!r} is declared as both {self._forms[name]} and {form}, but "
                        "TensorBoard shows one kind for a tag. Give one of them another name."
                    )
        if Path(subdir).is_absolute() or ".." in Path(subdir).parts:
            raise InputError(f"subdir must be a relative path inside logdir, not {str(subdir)!r}.")
        run = as_directory(logdir) / subdir
        for path in event_files(run) if purge_previous else ():
            # TensorBoard would also load "tfevents_notes.txt", but that is not ours to delete.
            if ".tfevents." in path.name:
                with attempt(f"delete {path}"):
                    Disk(str(run)).delete(path.name)
        self._writer = SummaryWriter(run)
        self.tensorboard = Tensorboard(logdir)

    def write(self, values: Mapping[str, Any], step: int) -> None:
        """Log every declared name, or on any error none.

        Args:
            values: The values by name. Other keys are not logged.
            step: The step to log at.

        Raises:
            MissingDataError: A declared name is missing.
        """
        if not isinstance(values, Mapping):
            raise InputTypeError(f"write takes a dict of values, not {type(values).__name__}.")
        if missing := [name for name in self._forms if name not in values]:
            spare = [str(key) for key in values if key not in self._forms]
            raise MissingDataError(
                f"The values lack {', '.join(map(repr, missing))}, so nothing was written."
                f"{suggest(missing[0], spare)}"
            )
        found = [Loggable(name, form, values[name]) for name, form in self._forms.items()]
        self._writer._write_leaves(found, step)

    def close(self) -> None:
        """Close the run's file, and stop `tensorboard` if it was started."""
        try:
            self._writer.close()
        finally:
            self.tensorboard.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
