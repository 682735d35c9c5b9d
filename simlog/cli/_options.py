"""The arguments that several commands take."""

import json
import os
from collections.abc import Mapping
from typing import Any

import click

from simlog.cli._terminal import say
from simlog.errors import InputError, SceneNotFoundError
from simlog.scene import Scene, _directory
from simlog.scene._files import Files
from simlog.scene._locations import files_at, is_url


def _storage_options(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any] | None:
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):  # The text may be a secret, so it is not repeated.
            raise click.BadParameter("it must be KEY=VALUE, such as anon=true.")
        # A key or a password may consist of digits, and must stay text.
        is_json = text in ("true", "false") or text.startswith("{")
        try:
            options[key] = json.loads(text) if is_json else text
        except ValueError:
            raise click.BadParameter(f"the value of {key!r} is not a JSON object.") from None
    return options or None


def _frames(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> slice | list[int] | None:
    if text is None:
        return None
    try:
        if ":" in text:
            return slice(*(int(end) if end.strip() else None for end in text.split(":")))
        return [int(number) for number in text.split(",")]
    except (ValueError, TypeError):
        raise click.BadParameter(
            f"{text!r} is neither a list such as 0,10,-1 nor a slice such as 100::5."
        ) from None


storage_option = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_storage_options,
    help="For URLs, as fsspec takes it. VALUE is text, true, false or a JSON object. Repeatable.",
)
frames_option = click.option(
    "--frames",
    metavar="FRAMES",
    callback=_frames,
    help="Frame numbers such as 0,10,-1, or a slice of the list of frames such as 100::5.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def locate(storage_options: Mapping[str, Any] | None, *paths: str) -> list[Files]:
    """The storage options go to those of the paths that are URLs."""
    if "" in paths:
        raise InputError("A path cannot be empty. The current directory is '.'.")
    remote = [is_url(path.removeprefix("file://")) for path in paths]
    return [
        files_at(path, storage_options if far or not any(remote) else None)
        for path, far in zip(paths, remote, strict=True)
    ]


def scene_at(files: Files) -> Scene:
    return Scene.at(files.path, storage_options=files.storage_options)


def scenes_at(files: Files) -> tuple[list[Scene], bool]:
    """The scene at a place or the scenes in it, and whether it is a directory of them."""
    names = [] if _directory.is_scene(files) else files.list() or []
    folders = set(filter(_directory.SCENE_NAME.fullmatch, names))
    if not folders:  # If it is no scene either, its first use says what is there instead.
        return [Scene(files)], False
    found = _directory.scenes_in(files)
    if not found:
        raise SceneNotFoundError(f"None of the folders in {files.path} is a finished scene.")
    for name in sorted(folders - {os.path.basename(one.path) for one in found}):
        say(f"simlog: warning: {files.path}/{name} is not a scene, and is left out.", error=True)
    return [Scene(one) for one in found], True
