"""The exceptions. Each derives from `SimlogError` and from the built-in that fits."""

import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable, Sequence
from types import ModuleType

from simlog._secrets import without_secrets

__all__ = [
    "CorruptSceneError",
    "FormatVersionError",
    "IncompatibleStructs",
    "InputError",
    "InputTypeError",
    "MissingDataError",
    "MissingExtraError",
    "SceneLockedError",
    "SceneNotFoundError",
    "SimlogError",
    "StorageError",
]

_INSIDE = ("simlog.", "contextlib")


class SimlogError(Exception):
    """The base of every error that simlog raises."""

    def __init__(self, *args: object) -> None:
        # A message may repeat an argument, or another library's words, with a whole URL in them.
        super().__init__(*(without_secrets(arg) if type(arg) is str else arg for arg in args))


class InputError(SimlogError, ValueError):
    """An argument has a value that simlog cannot use. It is a `ValueError`."""


class InputTypeError(SimlogError, TypeError):
    """An argument or a leaf has a type that simlog cannot use. It is a `TypeError`."""


class IncompatibleStructs(SimlogError, ValueError):
    """Structs that must match do not have the same keys. It is a `ValueError`."""


class MissingDataError(SimlogError, KeyError):
    """A frame, leaf, path or tag is absent. It is a `KeyError`."""

    # KeyError would show the message in quotes, with its own quotes escaped.
    __str__ = Exception.__str__


class MissingExtraError(SimlogError, ImportError):
    """A feature needs an extra that is not installed. It is an `ImportError`."""


class SceneNotFoundError(SimlogError, FileNotFoundError):
    """There is no scene at a path. It is a `FileNotFoundError`."""


class SceneLockedError(SimlogError, RuntimeError):
    """Another writer holds the scene. It is a `RuntimeError`."""


class CorruptSceneError(SimlogError, OSError):
    """Stored bytes are damaged or missing. It is an `OSError`.

    `simlog.verify` finds all of a scene's damage, and `simlog.repair` copies what is sound.

    Attributes:
        file: The file's path, where one file is at fault. Otherwise None.
        reason: What is wrong with that file, or None.
    """

    file: str | None = None
    reason: str | None = None


class FormatVersionError(SimlogError, ValueError):
    """A scene was written in a format that is newer than this simlog. It is a `ValueError`."""


class StorageError(SimlogError, OSError):
    """The disk or the server refused a read or a write. It is an `OSError`, with its `errno`."""


class Malformed(Exception):
    """Bytes or a structure break the format's rules. The message is the reason alone.

    It never reaches a user: whoever knows the place turns it into a `SimlogError`. It is no
    `ValueError`, so that a bug is not taken for damage.
    """


# What parsers raise on bad input, and what looking into their results then does.
UNPARSABLE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def damaged(file: str, reason: str, message: str) -> CorruptSceneError:
    error = CorruptSceneError(message)
    error.file, error.reason = file, reason
    return error


def storage_error(action: str, cause: OSError) -> StorageError:
    """Wrap a system error in one that says what simlog was doing."""
    message = f"Cannot {action}: {cause.strerror or cause}."
    return StorageError(message) if cause.errno is None else StorageError(cause.errno, message)


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the names near `name` or lists what exists."""
    known = list(candidates)
    near = [other for other in known if other.startswith(f"{name}.")][:3]
    near = near or difflib.get_close_matches(name, known, n=3)
    if near:
        return f" Did you mean {' or '.join(map(repr, near))}?"
    if not known:
        return ""
    return f" It has {listed(known)}."


def listed(items: Sequence[object]) -> str:
    """The first few, for a message."""
    first = ", ".join(map(repr, items[:8]))
    return f"{first} and {len(items) - 8} more" if len(items) > 8 else first


def warn(message: str, kind: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however deep in simlog the call is."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, kind, stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the package '{error.name}', which is not installed. Install simlog with "
            f"its '{extra}' extra: in a clone of simlog, run pip install \".[{extra}]\""
        ) from error
