"""The arguments that several tools take, and the errors that name them."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from simlog._frames import UnclearTimes
from simlog._model import covers
from simlog._storage import PathLike, Storage, options_for, storage_at
from simlog.errors import (
    InputError,
    MissingDataError,
    SimlogError,
    suggest,
)

StorageOptions: TypeAlias = Mapping[str, Any] | None


def refusal(
    before: str, keyword: str, after: str, flag: str = "", kind: type[SimlogError] = InputError
) -> SimlogError:
    """An error that names a keyword. A command names the flag in its place."""
    error = kind(before + keyword + after)
    flag = flag or f"--{keyword.removesuffix('=').replace('_', '-')}"
    vars(error)["_command_text"] = before + flag + after
    return error


def command_text(error: SimlogError) -> str | None:
    """The message with a flag for its keyword, if it has one."""
    return vars(error).get("_command_text")


@contextlib.contextmanager
def suggesting_numbers() -> Iterator[None]:
    """Around a pairing by time: where that is unclear, the error names the other way."""
    try:
        yield
    except UnclearTimes as error:
        fault = f"{error} Match frames by number, with "
        raise refusal(fault, "by='frame'", ".", "--by frame") from None


def require_named(keyword: str, roots: Iterable[str], names: Sequence[str], place: str) -> None:
    for root in roots:
        if not any(covers([root], name) for name in names):
            fault = f" names {root!r}, which {place} does not have.{suggest(root, names)}"
            raise refusal("", keyword, fault, kind=MissingDataError)


def locate(storage_options: StorageOptions, *paths: PathLike) -> list[Storage]:
    """The storage options go to those of the paths that are URLs."""
    if any(isinstance(path, str) and not path for path in paths):
        raise InputError("A path cannot be empty. The current directory is '.'.")
    return list(map(storage_at, paths, options_for(storage_options, *paths)))
