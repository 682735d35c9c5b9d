"""The arguments that several commands take."""

import json
from typing import Any

import click

from simlog._foreign import LAYOUTS


def parse_storage_options(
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


def parse_frames(text: str) -> slice | list[int]:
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
    callback=parse_storage_options,
    help="For URLs, as fsspec takes it. VALUE is text, true, false or a JSON object. Repeatable.",
)
frames_option = click.option(
    "--frames",
    metavar="FRAMES",
    type=parse_frames,
    help="Frame numbers such as 0,10,-1, or a slice of the list of frames such as 100::5.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def _axis(text: str) -> int | str:
    if text.lower() == "false":
        return False
    return int(text) if text.removeprefix("-").isdecimal() else text


def reading_options(command: Any) -> Any:
    """Add the options of `Dataset.open`, which say how to read other programs' files."""
    options = [
        click.option(
            "--layout",
            type=click.Choice(LAYOUTS),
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
