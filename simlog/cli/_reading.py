"""The flags that say how to read other programs' files."""

from typing import Any

import click


def _axis(text: str) -> int | str:
    if text.lower() == "false":
        return False
    return int(text) if text.removeprefix("-").isdecimal() else text


def reading_options(command: Any) -> Any:
    """They are those of `Dataset.open`."""
    options = [
        click.option(
            "--layout",
            type=click.Choice(["well", "pdebench", "openpmd", "arrays"]),
            help="Other programs' files: how they are laid out. Default: what the file shows.",
        ),
        click.option(
            "--time-axis",
            metavar="AXIS",
            type=_axis,
            help="Plain arrays: the position or name of the axis that counts frames; groups or "
            "files, if each of those is a frame; false, if there is one frame.",
        ),
        click.option(
            "--scene-axis",
            metavar="AXIS",
            type=_axis,
            help="Plain arrays: the axis that counts trajectories.",
        ),
        click.option(
            "--static",
            multiple=True,
            metavar="LEAF",
            help="Plain arrays: one that has no time axis. Repeatable.",
        ),
        click.option(
            "--decode/--no-decode",
            default=True,
            show_default=True,
            help="Apply CF's fill values, scale and offset.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
