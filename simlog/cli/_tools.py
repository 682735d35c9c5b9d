"""The commands over `simlog.tools`: info, verify, repair, diff and render."""

import json
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import click

from simlog import tools
from simlog._picture import fixed_scale, palette
from simlog._storage import Disk
from simlog._store import FORMATS
from simlog.cli._main import BAD_INPUT, FOUND
from simlog.cli._options import frames_option, json_option, reading_options, storage_option
from simlog.cli._terminal import say
from simlog.errors import CorruptSceneError, InputError, SimlogError
from simlog.tools import FILM_FRAMES, SHEET_FRAMES

Result = TypeVar("Result")

_MATCHES = click.Choice(["frame", "time"])


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    kind = "" if isinstance(message, tools.NotDrawn) else "warning: "
    say(f"simlog: {kind}{message}", error=True)


def _run(tool: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Call a tool, print its notices, and name flags in its errors."""
    with warnings.catch_warnings(action="always", category=tools.Notice):
        warnings.showwarning = _show_warning
        try:
            return tool(*arguments, progress=sys.stderr.isatty(), **options)
        except SimlogError as error:
            if text := tools.command_text(error):
                error.args = (text,)
            raise


def _show(report: tools.Report, as_json: bool = False) -> None:
    if as_json:
        click.echo(json.dumps(tools.data_of(report), indent=2, allow_nan=False))
        return
    for line in tools.lines_of(report):
        say(line, error=isinstance(line, tools.Complaint))


@click.command
@click.argument("path")
@click.option("--all-frames", is_flag=True, help="Look at every frame, and estimate nothing.")
@json_option
@reading_options
@storage_option
def info(path: str, as_json: bool, **options: Any) -> int:
    """Show a scene's leaves, frames, properties and summary keys, or a table of scenes.

    PATH is a scene or a directory of them, on disk or at a URL. For a long scene, or one at a URL,
    shapes and sizes come from a sample of the frames, and are marked with ~.

    \b
    Example:
      simlog info runs/smoke/sim_000000
    """
    found = _run(tools.info, path, **options)
    _show(found, as_json)
    return 0 if found.ok else FOUND


@click.command
@click.argument("path")
@click.option("--finite", is_flag=True, help="Also find where a NaN or infinity first appears.")
@json_option
@storage_option
def verify(path: str, as_json: bool, **options: Any) -> int:
    """Check every checksum of a scene, or of each scene in a directory, and name all damage.

    The unfinished last write of a killed or running simulation is not damage. Nothing is changed.

    \b
    Example:
      simlog verify runs/smoke --finite
    """
    statuses = [0]

    def at_once(scene: tools.Verification) -> None:
        if scene.error or not as_json:
            _show(scene)
        is_input = scene.error and not isinstance(scene.error, CorruptSceneError)
        statuses.append(0 if scene.ok else BAD_INPUT if is_input else FOUND)

    found = _run(tools.verify_each, path, at_once, **options)
    if as_json:
        _show(found, as_json)
    elif isinstance(found, tools.Directory):
        say(tools.lines_of(found)[-1])  # The scenes' own lines are out already.
    return max(statuses)


@click.command
@click.argument("scene")
@click.argument("destination", required=False)
@click.option("--doubtful", is_flag=True, help="Also copy what a lost write may have replaced.")
@click.option("--whole-frames", is_flag=True, help="Leave out frames that have lost any leaf.")
@click.option(
    "--format", type=click.Choice(FORMATS), help="The new scene's format, if not the original's."
)
@storage_option
def repair(scene: str, destination: str | None, **options: Any) -> int:
    """Copy what is sound in SCENE to a new scene, and list what was lost.

    DESTINATION is the new scene's own path, by default SCENE_repaired. The original is never
    changed. The exit status is 1 if it had any damage.

    \b
    Example:
      simlog repair runs/smoke/sim_000003 repaired/sim_000003
    """
    done = _run(tools.repair, scene, destination, **options)
    _show(done)
    return FOUND if done.damage else 0


@click.command
@click.argument("a")
@click.argument("b")
@click.option("--atol", default=0.0, help="The absolute tolerance.")
@click.option("--rtol", default=0.0, help="The tolerance relative to B's value.")
@click.option("--field", "fields", multiple=True, metavar="NAME", help="Only this leaf or subtree.")
@click.option("--exclude", multiple=True, metavar="NAME", help="Not this leaf or subtree.")
@frames_option
@click.option("--by", type=_MATCHES, default="frame", help="Match frames by number or by time.")
@click.option("--common", is_flag=True, help="Ignore frames that only one scene has.")
@json_option
@reading_options
@storage_option
def diff(a: str, b: str, fields: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Find the first frame and leaf where scenes A and B part, and how the difference grows.

    Two values agree if |a - b| <= atol + rtol * |b|, or if both are NaN. Frames are matched by
    number, or for runs with different output intervals by time. Properties that differ are listed,
    but do not count as a difference.

    \b
    Example:
      simlog diff runs/sim_000000 runs/sim_000001 --atol 1e-6
    """
    found = _run(tools.diff, a, b, fields=fields or None, **options)
    _show(found, as_json)
    return 0 if found.equal else FOUND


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


@click.command
@click.argument("scene")
@click.argument("leaves", nargs=-1, metavar="[LEAF]...")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="A .png, .pdf, .svg, .gif or .mp4. Default: <scene's name>.png.",
)
@click.option("--against", metavar="TRUTH", help="Draw SCENE, this run and the error on one scale.")
@click.option(
    "--by", type=_MATCHES, help="Match their frames so. Default: by time, if they have it."
)
@frames_option
@click.option(
    "--count",
    type=click.IntRange(1),
    help=f"Frames to show, evenly apart. Default: {SHEET_FRAMES}; GIF {FILM_FRAMES}; MP4 600.",
)
@click.option("--columns", type=click.IntRange(1, 40), default=6, help="Frames in a sheet's row.")
@_by_leaf("--limits", "[LEAF=]LOW,HIGH", _limits, "The ends of the colour scale.")
@_by_leaf("--colormap", "[LEAF=]NAME", _colormap, "Such as magma or RdBu_r.")
@click.option("--log", is_flag=True, help="Logarithmic scales, also for signed values.")
@_by_leaf("--dims", "[LEAF=]NAME,...", lambda text: text.split(","), "Such as batch,y,x,vector.")
@_by_leaf("--slice", "AXIS=INDEX", int, "Cut an axis here: z=10, batch=0, or vector=1.")
@_by_leaf("--color-by", "[LEAF=]OTHER", str, "Colour particles by another leaf.")
@click.option("--title", help="Instead of the scene's name.")
@click.option("--fps", type=click.IntRange(1, 50), default=20, help="A film's frames a second.")
@click.option("--dpi", type=click.IntRange(30, 600), help="Default: 130, in a GIF 90.")
@reading_options
@storage_option
def render(scene: str, leaves: tuple[str, ...], output: str | None, **options: Any) -> None:
    """Draw leaves of SCENE as a labelled sheet of frames (PNG, PDF, SVG), or a film (GIF, MP4).

    Fields in 1D are shown against time, volumes as three slices, vectors as magnitude and arrows,
    fields on their meshes, and other arrays of shape (n, 2) or (n, 3) as particles. Each leaf has
    one colour scale for all frames. With no LEAF named, those that make a picture are chosen.

    \b
    Example:
      simlog render runs/smoke/sim_000000 density --colormap magma -o smoke.gif
    """
    (place,) = tools.locate(options["storage_options"], scene)
    output = output or _default_picture(f"{os.path.basename(place.path)}.png")
    say(_run(tools.render, scene, leaves, output=output, **options))


def _default_picture(name: str) -> str:
    """A file that the user has not named is replaced only if `render` drew it."""
    existing = Disk(os.curdir).read(name)
    if existing is not None and b"tEXtSoftware\0simlog" not in existing[:128]:
        raise click.UsageError(f"{name} exists, and may be yours. Name the picture with -o.")
    return name
