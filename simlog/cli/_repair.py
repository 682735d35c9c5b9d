"""`simlog repair`."""

from typing import Any

import click

from simlog._store import FORMATS
from simlog.cli._main import FOUND
from simlog.cli._options import storage_option
from simlog.cli._tools import as_command, show
from simlog.tools import repair


@click.command("repair")
@click.argument("scene")
@click.argument("destination", required=False)
@click.option("--doubtful", is_flag=True, help="Also copy what a lost write may have replaced.")
@click.option("--whole-frames", is_flag=True, help="Leave out frames that have lost any leaf.")
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="The new scene's format, if not the original's.",
)
@storage_option
def command(scene: str, destination: str | None, **options: Any) -> int:
    """Copy what is sound in SCENE to a new scene, and list what was lost.

    DESTINATION is the new scene's own path, by default SCENE_repaired. The original is never
    changed. The exit status is 1 if it had any damage.

    \b
    Example:
      simlog repair runs/smoke/sim_000003 repaired/sim_000003
    """
    with as_command() as progress:
        done = repair(scene, destination, progress=progress, **options)
    show(done)
    return FOUND if done.damage else 0
