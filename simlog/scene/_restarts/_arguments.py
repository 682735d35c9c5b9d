"""Checking the arguments of `checkpoint` and `resume`."""

from typing import Any

from simlog._model import whole_number
from simlog._store import Saved
from simlog.arrays import to_numpy
from simlog.errors import InputError, InputTypeError
from simlog.scene._restarts._checkpoint import Checkpoint


def checked_keep(keep: Any) -> int | None:
    return None if keep is None else whole_number("keep", keep, 1)


def checked_label(label: Any) -> str | None:
    if label is not None and not isinstance(label, str):
        raise InputTypeError(f"label must be a str, not {label!r}.")
    if label is not None and not (0 < len(label) <= 1000 and label.isprintable()):
        raise InputError(f"label must be 1 to 1,000 printable characters, not {label[:40]!r}.")
    return label


def checked_score(score: Any) -> float | None:
    if score is None:
        return None
    number = to_numpy(score)
    if number.size != 1 or number.dtype.kind in "cOSUTmM":
        raise InputTypeError(f"score must be one real number, not {score!r}.")
    return float(number.item())


def checked_choice(checkpoint: Any, edits: Any) -> str | Saved | None:
    if not (edits is None or (isinstance(edits, str) and edits in ("take", "ignore"))):
        raise InputError(f"edits must be None, 'take' or 'ignore', not {edits!r}.")
    if isinstance(checkpoint, Checkpoint):
        return checkpoint._saved
    if not isinstance(checkpoint, str | None):
        raise InputTypeError(
            f"checkpoint must be a label or one of scene.checkpoints, not {checkpoint!r}."
        )
    return checkpoint
