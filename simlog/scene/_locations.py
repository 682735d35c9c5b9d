"""From a user's path or URL to its files."""

import os
import re
from collections.abc import Mapping
from typing import Any

from simlog.errors import InputError, InputTypeError
from simlog.scene._files import Files, LocalFiles, PathLike
from simlog.scene._remote import RemoteFiles

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")


def is_url(path: PathLike) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def files_at(path: PathLike, storage_options: Mapping[str, Any] | None = None) -> Files:
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"A path must be a str or a Path, not a {type(path).__name__}.")
    text = os.fsdecode(path).removeprefix("file://")
    if is_url(text):
        return RemoteFiles(text, storage_options)
    if storage_options:
        raise InputError(f"storage_options are for URLs, and {text!r} is a local path.")
    return LocalFiles(os.path.abspath(os.path.expanduser(text)))
