"""`simlog render`."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
import numpy as np

from simlog.cli import _layout, _subjects
from simlog.cli._layout import Block
from simlog.cli._options import frames_option, locate, scene_at, storage_option
from simlog.cli._subjects import Subject
from simlog.cli._terminal import progress, say
from simlog.errors import CorruptSceneError, InputError, MissingDataError, import_extra, suggest
from simlog.export._selection import Selection, covers, require_leaves
from simlog.scene import Scene
from simlog.scene._annotations import bounds_by_dim
from simlog.scene._files import replace_file
from simlog.scene._locations import is_url
from simlog.scene._overview import spread, value_text
from simlog.scene._rows import STATIC
from simlog.summary._field import fixed_scale, palette

_SHEET_FRAMES, _FILM_FRAMES, _HISTORY_FRAMES = 6, 150, 1000
_MOST_CELLS, _MOST_PIXELS = 400, 1 << 27
_MOST_CHOSEN, _SMALLEST_CHOSEN = 6, 8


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
    help=f"Show this many frames, evenly apart. Default: {_SHEET_FRAMES}, in a GIF {_FILM_FRAMES}.",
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
    (files,) = locate(options["storage_options"], scene)
    output = output or f"{os.path.basename(files.path)}.png"
    suffix = os.path.splitext(output)[1].lower()
    if suffix not in (".png", ".gif") or is_url(output):
        raise InputError(f"The output must be a local .png or .gif file, not {output}.")
    (target,) = locate(None, output)
    if not os.path.isdir(folder := os.path.dirname(target.path)):
        raise InputError(f"There is no directory {folder} to write the picture in.")
    import_extra("matplotlib", "plot")
    opened = scene_at(files)
    blocks = _blocks(_choose(opened, leaves, options), options, is_film=suffix == ".gif")
    replace_file(target.path, _draw(opened, blocks, options, is_film=suffix == ".gif"))
    say(target.path)


def _given(values: Mapping[str, Any], name: str) -> Any:
    """The value for the leaf, or else for the nearest subtree that holds it, or for all."""
    keys = [key for key in values if not key or covers([key], name)]
    return values[max(keys, key=len)] if keys else None


def _choose(scene: Scene, roots: Sequence[str], options: Mapping[str, Any]) -> list[Subject]:
    names, annotations = scene.fieldnames, scene.annotations
    static = scene._store.static().view.leaves
    for root in roots:
        if not any(covers([root], name) for name in names):
            raise MissingDataError(f"{scene.path} has no leaf {root!r}.{suggest(root, names)}")
    for key in ("limits", "colormap", "dims", "color_by"):
        require_leaves(filter(None, options[key]), names, scene.path, f"--{key.replace('_', '-')}")
    cuts = {axis.lower(): index for axis, index in options["slice"].items()}
    grids = [bounds_by_dim(one) for one in annotations.values()]
    domain = {dim.lower(): ends for bounds in reversed(grids) for dim, ends in bounds.items()}

    def subject(name: str) -> Subject:
        about = dict(annotations.get(name, {}))
        if (dims := _given(options["dims"], name)) is not None:
            if "dims" in about and sorted(about["dims"]) == sorted(dims):
                about["bounds"] = bounds_by_dim(about)
            about["dims"] = dims
        frames = [STATIC] if name in static else scene.frames_with(name)
        found = Subject(scene, name, frames, about, cuts=cuts, domain=domain)
        found.colour_by = _given(options["color_by"], name)
        _subjects.classify(found)
        return found

    chosen: dict[str, Subject] = {}
    for root in roots or [""]:
        if root in names:
            chosen[root] = subject(root)
            continue
        drawable = []
        for name in names:
            with contextlib.suppress(InputError):  # Only a leaf that was named must be drawable.
                drawable += [subject(name)] if not root or covers([root], name) else []
        if not drawable:
            place = f"below {root!r} in" if root else "of"
            raise InputError(f"No leaf {place} {scene.path} can be drawn. Name one, to see why.")
        chosen.update((one.name, one) for one in _best(drawable))
    _subjects.require_axes(list(chosen.values()), cuts)
    return list(chosen.values())


def _best(subjects: list[Subject]) -> list[Subject]:
    """Pictures before curves, and curves before numbers."""

    def rank(subject: Subject) -> int:
        if subject.form == "number" or subject.size < _SMALLEST_CHOSEN:
            return 3
        if subject.frames == [STATIC]:
            return 2
        # A list of masses is no curve, and beside particles that is the likelier meaning.
        return int(subject.form == "curve" and "x" not in subject.about.get("dims", ()))

    best = [one for one in subjects if rank(one) == min(map(rank, subjects))]
    clouds = [one for one in best if one.form == "particles"]
    # The particles' velocities have the shape of their positions.
    placed = [one for one in clouds if _names_positions(one.name)]
    best = [one for one in best if one.form != "particles" or one in (placed or clouds)]
    if others := [repr(one.name) for one in subjects if one not in best[:_MOST_CHOSEN]]:
        more = f" and {len(others) - 8} more" * (len(others) > 8)
        say(f"simlog: not drawn unless you name them: {', '.join(others[:8])}{more}", error=True)
    return best[:_MOST_CHOSEN]


def _names_positions(name: str) -> bool:
    word = name.rpartition(".")[2].lower()
    return word in ("x", "r", "q", "xyz", "points", "tracers") or word.startswith(("pos", "coord"))


def _is_blank(subject: Subject, frame: int) -> bool:
    panels = subject.panels(frame) if frame in subject.frames else []
    return all(p.points is None and (p.values == p.values.flat[0]).all() for p in panels)


def _blocks(subjects: list[Subject], options: Mapping[str, Any], *, is_film: bool) -> list[Block]:
    scene, wanted, count = subjects[0].scene, options["frames"], options["count"]
    frames = Selection.checked(None, (), wanted).numbers(scene.frames, scene.path)
    selected = set(frames)
    own = {one.name: [frame for frame in one.frames if frame in selected] for one in subjects}
    usual = _FILM_FRAMES if is_film else _SHEET_FRAMES
    count = count or (usual if wanted is None else len(frames))
    moving = [one for one in subjects if one.form in ("field", "particles") and own[one.name]]
    # Many runs start from nothing, and a column of that would show nothing.
    skip = int(
        wanted is None
        and not is_film
        and len(frames) > count
        and all(_is_blank(one, frames[0]) for one in moving)
    )
    blocks = []
    for subject in subjects:
        shown, is_static = own[subject.name], subject.frames == [STATIC]
        history = subject.form == "number" or (subject.form == "curve" and not is_film)
        if is_static:
            shown, history = [STATIC], False
        elif not shown:
            raise MissingDataError(f"None of the chosen frames has the leaf {subject.name!r}.")
        elif history and not is_film:
            history = len(shown) > 1 or subject.form == "number"
            shown = spread(shown, options["count"] or _HISTORY_FRAMES)
        elif is_film:
            shown = sorted({*shown} & {*spread(frames, count)}) or spread(shown, count)
        else:
            shown = spread(shown, count + skip)[-count:]
        blocks.append(Block(subject, shown, history))
    if not is_film and sum(len(one.frames) for one in blocks if not one.history) > _MOST_CELLS:
        raise InputError(
            f"A sheet holds up to {_MOST_CELLS} pictures. Choose fewer frames with --count, or "
            "write a .gif."
        )
    return blocks


def _subtitle(scene: Scene) -> str:
    try:
        properties = scene.properties
    except CorruptSceneError as error:
        say(f"simlog: warning: {error}", error=True)
        return ""
    plain = {key: one for key, one in properties.items() if np.isscalar(one)}
    texts = (f"{one:g}" if type(one) is float else value_text(one) for one in plain.values())
    return "    ".join(f"{key} = {text}" for key, text in zip(plain, texts, strict=True))


def _draw(scene: Scene, blocks: list[Block], options: Mapping[str, Any], *, is_film: bool) -> bytes:
    from simlog.cli import _drawing  # Only now is Matplotlib known to be there.

    times = dict(zip(scene.frames, scene.times, strict=True))
    title = options["title"]
    title = "/".join(scene.path.split("/")[-2:]) if title is None else title
    steps = sum(len(block.frames) for block in blocks)
    with progress("reading", steps) as bar:
        for block in blocks:
            limits, colormap = (
                _given(options[k], block.subject.name) for k in ("limits", "colormap")
            )
            _layout.survey(block, limits, colormap, bar.update)
    size = (
        _layout.arrange_film(blocks)
        if is_film
        else _layout.arrange_sheet(blocks, options["columns"])
    )
    dpi = options["dpi"] or (90 if is_film else 130)
    if size[0] * size[1] * dpi**2 > _MOST_PIXELS or max(size) * dpi >= 1 << 16:
        raise InputError("The picture would be too large. Lower --dpi, or choose fewer frames.")
    if not is_film:
        with progress("drawing", steps) as bar:
            return _drawing.sheet(blocks, size, dpi, (title, _subtitle(scene)), times, bar.update)
    steps = len({frame for block in blocks for frame in block.frames})
    with progress("drawing", steps + sum(len(b.frames) for b in blocks if b.history)) as bar:
        return _drawing.film(blocks, size, dpi, title, times, bar.update, options["fps"])
