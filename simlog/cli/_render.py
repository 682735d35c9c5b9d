"""`simlog render`."""

import os
from collections.abc import Callable
from typing import Any

import click

from simlog._picture import fixed_scale, palette
from simlog.cli._options import frames_option, storage_option
from simlog.cli._terminal import say
from simlog.cli._tools import as_command
from simlog.errors import InputError
from simlog.tools import FILM_FRAMES, SHEET_FRAMES, locate, render


def _by_leaf(flag: str, form: str, parse: Callable[[str], Any], help: str) -> Any:
    """An option that gives a value for one leaf, or under the key "" for all others."""

    def callback(context: click.Context, parameter: click.Parameter, texts: Any) -> Any:
        try:
            return {key: parse(value) for key, _, value in (one.rpartition("=") for one in texts)}
        except ValueError as error:
            reason = str(error) if isinstance(error, InputError) else f"it must be {form}."
            raise click.BadParameter(reason) from None

    return click.option(flag, multiple=True, metavar=form, callback=callback, help=help)


def _limits(text: str) -> list[float]:
    limits = list(map(float, text.replace(":", ",").split(",")))
    fixed_scale(limits)
    return limits


def _colormap(name: str) -> str:
    palette(name)
    return name


@click.command("render")
@click.argument("scene")
@click.argument("leaves", nargs=-1, metavar="[LEAF]...")
@click.option("-o", "--output", metavar="FILE", help="A .png or .gif. Default: <scene's name>.png.")
@frames_option
@click.option(
    "--count",
    type=click.IntRange(1),
    help=f"Show this many frames, evenly apart. Default: {SHEET_FRAMES}, in a GIF {FILM_FRAMES}.",
)
@click.option("--columns", type=click.IntRange(1, 40), default=6, help="Frames in a sheet's row.")
@_by_leaf("--limits", "[LEAF=]LOW,HIGH", _limits, "The ends of the colour scale.")
@_by_leaf("--colormap", "[LEAF=]NAME", _colormap, "Such as magma or RdBu_r.")
@_by_leaf("--dims", "[LEAF=]NAME,...", lambda text: text.split(","), "Such as batch,y,x,vector.")
@_by_leaf("--slice", "AXIS=INDEX", int, "Cut an axis here: z=10, batch=0, or vector=1.")
@_by_leaf("--color-by", "[LEAF=]OTHER", str, "Colour particles by another leaf.")
@click.option("--title", help="Instead of the scene's name.")
@click.option("--fps", type=click.IntRange(1, 50), default=20, help="A GIF's frames a second.")
@click.option("--dpi", type=click.IntRange(30, 600), help="Default: 130, in a GIF 90.")
@storage_option
def command(scene: str, leaves: tuple[str, ...], output: str | None, **options: Any) -> None:
    """Draw leaves of SCENE as a labelled sheet of frames (PNG), or as a film (GIF).

    Fields in 1D are shown against time, volumes as three slices, vectors as magnitude and arrows,
    and arrays of shape (n, 2) or (n, 3) as particles. Each leaf has one colour scale for all
    frames. With no LEAF named, those that make a picture are chosen.

    \b
    Example:
      simlog render runs/smoke/sim_000000 density --colormap magma -o smoke.gif
    """
    (place,) = locate(options["storage_options"], scene)
    output = output or f"{os.path.basename(place.path)}.png"
    with as_command() as progress:
        say(render(scene, leaves, output=output, progress=progress, **options))
