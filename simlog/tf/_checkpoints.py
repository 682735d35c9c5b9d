"""A graph's variables, saved in TensorFlow's checkpoint format."""

import os
import re
from typing import Any

from simlog._storage import Disk, attempt, scratch
from simlog.errors import InputError, MissingDataError, StorageError, suggest
from simlog.tf._library import tf, v1


class Checkpoints:
    def __init__(self) -> None:
        self._saver: Any = None
        self._count = 0

    def save(self, session: Any, directory: str) -> None:
        """Add a checkpoint, then drop the last one, so that a crash always leaves a whole one."""
        folder = Disk(directory)
        with attempt(f"save variables in {directory}"):
            folder.make_folder()
        previous = _latest(directory)
        ours = re.fullmatch(r"variables-(\d+)", os.path.basename(previous or ""))
        prefix = os.path.join(directory, f"variables-{int(ours[1]) + 1 if ours else 0}")
        with session.graph.as_default():
            saver = self._current_saver()
            saver.set_last_checkpoints_with_time([])
            try:
                saver.save(session, prefix, write_meta_graph=False)
            except (tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError) as error:
                message = f"Cannot save variables in {directory}: {error.message}"
                raise StorageError(message) from error
        if ours:
            # TensorFlow's own removal would read brackets in the path as a pattern.
            for name in folder.list() or ():
                if name.startswith(f"{ours[0]}."):
                    folder.delete(name)

    def restore(self, session: Any, path: str) -> None:
        prefix = _latest(path) if Disk(path).is_folder() else path
        if prefix is None or not Disk(f"{prefix}.index").exists():
            raise MissingDataError(f"There is no checkpoint at {path}. session.save() makes one.")
        # TensorFlow takes the path as a pattern, so it cannot find "runs[1]/..." by that name.
        with scratch() as links:
            folder, name = os.path.split(prefix)
            if re.search(r"[*?[\\]", folder):
                links.refer(folder, "checkpoint")
                folder = links.child("checkpoint").path
            self._load(session, os.path.join(folder, name), prefix)

    def _load(self, session: Any, path: str, prefix: str) -> None:
        stored = dict(tf.train.list_variables(path))
        with session.graph.as_default():
            # Checked first, because TensorFlow would restore some variables before it fails.
            for variable in v1.global_variables():
                name = variable.op.name
                if name not in stored:
                    raise MissingDataError(
                        f"The checkpoint {prefix} has no variable {name!r}.{suggest(name, stored)}"
                    )
                if not variable.shape.is_compatible_with(stored[name]):
                    raise InputError(
                        f"The variable {name!r} has the shape {variable.shape}, but "
                        f"{tuple(stored[name])} in the checkpoint {prefix}."
                    )
            self._current_saver().restore(session, path)

    def _current_saver(self) -> Any:
        """A saver adds operations to the graph, so it is kept until there are more variables."""
        count = len(v1.global_variables())
        if not count:
            raise InputError("The session's graph has no variables to save or restore.")
        if count != self._count:
            self._saver = v1.train.Saver(max_to_keep=None, save_relative_paths=True)
            self._count = count
        return self._saver


def _latest(directory: str) -> str | None:
    state = tf.train.get_checkpoint_state(directory)
    return None if state is None else state.model_checkpoint_path
