"""`simlog diff`."""

import math
from typing import Any

import click

from simlog.cli._main import FOUND
from simlog.cli._options import frames_option, json_option, storage_option
from simlog.cli._tools import as_command, show
from simlog.tools import diff


def _limit(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if not 0 <= value < math.inf:
        raise click.BadParameter(f"it must be finite and not negative, and {value} is not.")
    return value


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--atol", default=0.0, callback=_limit, help="The absolute tolerance.")
@click.option("--rtol", default=0.0, callback=_limit, help="The tolerance relative to B's value.")
@click.option("--field", "fields", multiple=True, metavar="NAME", help="Only this leaf or subtree.")
@click.option("--exclude", multiple=True, metavar="NAME", help="Not this leaf or subtree.")
@frames_option
@click.option("--common", is_flag=True, help="Ignore frames that only one scene has.")
@json_option
@storage_option
def command(a: str, b: str, fields: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Find the first frame and leaf where scenes A and B part, and how the difference grows.

    Two values agree if |a - b| <= atol + rtol * |b|, or if both are NaN. Frames are matched by
    number. Properties that differ are listed, but do not count as a difference.

    \b
    Example:
      simlog diff runs/sim_000000 runs/sim_000001 --atol 1e-6
    """
    with as_command() as progress:
        found = diff(a, b, fields=fields or None, progress=progress, **options)
    show(found, as_json)
    return 0 if found.equal else FOUND
