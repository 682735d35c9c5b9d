"""`simlog info`."""

from typing import Any

import click

from simlog.cli._main import FOUND
from simlog.cli._options import json_option, storage_option
from simlog.cli._tools import as_command, show
from simlog.tools import info


@click.command("info")
@click.argument("path")
@click.option("--all-frames", is_flag=True, help="Look at every frame, and estimate nothing.")
@json_option
@storage_option
def command(path: str, as_json: bool, **options: Any) -> int:
    """Show a scene's leaves, frames, properties and summary keys, or a table of scenes.

    PATH is a scene or a directory of them, on disk or at a URL. For a long scene, or one at a URL,
    shapes and sizes come from a sample of the frames, and are marked with ~.

    \b
    Example:
      simlog info runs/smoke/sim_000000
    """
    with as_command() as progress:
        found = info(path, progress=progress, **options)
    show(found, as_json)
    return 0 if found.ok else FOUND
