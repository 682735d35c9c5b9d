"""`simlog verify`."""

from typing import Any

import click

from simlog.cli._main import BAD_INPUT, FOUND
from simlog.cli._options import json_option, storage_option
from simlog.cli._terminal import say
from simlog.cli._tools import as_command, show
from simlog.errors import CorruptSceneError
from simlog.tools import DirectoryVerification, Verification, lines_of, verify_each


@click.command("verify")
@click.argument("path")
@click.option("--finite", is_flag=True, help="Also find where a NaN or infinity first appears.")
@json_option
@storage_option
def command(path: str, as_json: bool, **options: Any) -> int:
    """Check every checksum of a scene, or of each scene in a directory, and name all damage.

    The unfinished last write of a killed or running simulation is not damage. Nothing is changed.

    \b
    Example:
      simlog verify runs/smoke --finite
    """
    statuses = [0]

    def at_once(scene: Verification) -> None:
        if scene.error or not as_json:
            show(scene)
        is_input = scene.error and not isinstance(scene.error, CorruptSceneError)
        statuses.append(0 if scene.ok else BAD_INPUT if is_input else FOUND)

    with as_command() as progress:
        found = verify_each(path, at_once, progress=progress, **options)
    if as_json:
        show(found, as_json)
    elif isinstance(found, DirectoryVerification):
        say(lines_of(found)[-1])  # The scenes' own lines are out already.
    return max(statuses)
