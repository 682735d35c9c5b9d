"""`render`: chooses the leaves and frames of a picture, and has it drawn."""

import contextlib
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from simlog._model import (
    STATIC,
    Dims,
    Selection,
    Survey,
    bounds_by_dim,
    covers,
    leaf_names,
    names_positions,
    split_dims,
    spread,
    value_text,
    whole_number,
)
from simlog._picture import fixed_scale, palette
from simlog._storage import Disk, PathLike, is_url
from simlog.errors import (
    CorruptSceneError,
    InputError,
    InputTypeError,
    MissingDataError,
    import_extra,
    suggest,
)
from simlog.scene import Scene, store_of
from simlog.tools import _layout, _subjects
from simlog.tools._layout import Block
from simlog.tools._options import StorageOptions, locate, opened, refusal, require_named
from simlog.tools._report import Notice, bar, warn
from simlog.tools._subjects import Subject

SHEET_FRAMES, FILM_FRAMES, _HISTORY_FRAMES = 6, 150, 1000
_MOST_CELLS, _MOST_PIXELS = 400, 1 << 27
_MOST_CHOSEN, _SMALLEST_CHOSEN = 6, 8


class NotDrawn(Notice):
    """Some leaves were left out of a picture."""


def render(
    scene: Scene | PathLike,
    leaves: str | Iterable[str] = (),
    *,
    output: PathLike,
    frames: Iterable[int] | slice | None = None,
    count: int | None = None,
    columns: int = 6,
    limits: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    colormap: str | Mapping[str, str] | None = None,
    dims: Dims | Mapping[str, Dims] | None = None,
    slice: Mapping[str, int] | None = None,
    color_by: str | Mapping[str, str] | None = None,
    title: str | None = None,
    fps: int = 20,
    dpi: int | None = None,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> str:
    """Draw leaves as a labelled sheet of frames, or as a film. It needs the `plot` extra.

    `limits`, `colormap`, `dims` and `color_by` take one value for all leaves, or a dict by leaf or
    subtree, in which the key "" stands for the others.

    Args:
        scene: A scene, or its path or URL.
        leaves: Leaves or subtrees. By default those that make a picture are chosen, and a warning
            names the rest.
        output: A local .png for a sheet, or .gif for a film. It is replaced if it exists.
        frames: Frame numbers, or a slice of the list of frames.
        count: Show this many, evenly apart. By default all `frames`, or else 6, and 150 in a film.
        columns: The frames in a sheet's row.
        limits: The ends of the colour scale, as `(low, high)`.
        colormap: A Matplotlib name, such as "magma" or "RdBu_r".
        dims: The axes' names, such as `("batch", "y", "x", "vector")`.
        slice: The index at which to cut an axis, such as `{"z": 10}` or `{"vector": 0}`.
        color_by: The leaf by which to colour particles.
        title: The heading, instead of the scene's name.
        fps: A film's frames a second, up to 50.
        dpi: The resolution, from 30 to 600. By default 130, and 90 in a film.
        storage_options: For a URL, as fsspec takes them. A `Scene` keeps its own.
        progress: Draw a bar on stderr while the work lasts.

    Returns:
        The picture's absolute path.

    Raises:
        SceneNotFoundError: There is no such scene.
        MissingDataError: A leaf or frame that was named is not in the scene.
        CorruptSceneError: A frame is damaged.
        InputError: A leaf cannot be drawn, or an option has a value that cannot be used.

    Example:
        simlog.render("runs/smoke/sim_000000", "density", output="smoke.gif", colormap="magma")
    """
    (source,), (target,) = opened(storage_options, scene), locate(None, output)
    suffix = os.path.splitext(output)[1].lower()
    if suffix not in (".png", ".gif") or is_url(output):
        raise InputError(f"The output must be a local .png or .gif file, not {output}.")
    if not (folder := Disk(os.path.dirname(target.path))).is_folder():
        raise InputError(f"There is no directory {folder.path} to write the picture in.")
    if not isinstance(title, str | None):
        raise InputTypeError(f"title must be text, not {title!r}.")
    is_film, selection = suffix == ".gif", Selection.checked(None, (), frames)
    count = None if count is None else whole_number("count", count, 1)
    columns, fps = _within("columns", columns, 1, 40), _within("fps", fps, 1, 50)
    dpi = (90 if is_film else 130) if dpi is None else _within("dpi", dpi, 30, 600)
    by_leaf = {
        "limits": _by_leaf("limits", limits, lambda ends: fixed_scale(ends)[:2]),
        "colormap": _by_leaf("colormap", colormap, _colormap),
        "dims": _by_leaf("dims", dims, _dims),
        "color_by": _by_leaf("color_by", color_by, _leaf_name),
    }
    cuts = _cuts({} if slice is None else slice)
    import_extra("matplotlib", "plot")
    from simlog.tools import _drawing  # Only now is Matplotlib known to be there.

    subjects = _choose(source, leaf_names(leaves, "leaves"), by_leaf, cuts)
    blocks = _blocks(subjects, selection, count, is_film)
    total = sum(len(block.frames) for block in blocks)
    with bar(progress, "reading", total) as steps:
        for block in blocks:
            _layout.measure(block, steps.update)
    size = _layout.arrange_film(blocks) if is_film else _layout.arrange_sheet(blocks, columns)
    if size[0] * size[1] * dpi**2 > _MOST_PIXELS or max(size) * dpi >= 1 << 16:
        raise refusal("The picture would be too large. Lower ", "dpi", ", or choose fewer frames.")
    if is_film:
        total = len({frame for block in blocks for frame in block.frames})
        total += sum(len(block.frames) for block in blocks if block.history)
    title = "/".join(source.path.split("/")[-2:]) if title is None else title
    times = dict(zip(source.frames, source.times, strict=True))
    with bar(progress, "drawing", total) as steps, _drawing.styled():
        picture = _drawing.Picture(size, dpi, times, steps.update)
        picture.title(title, "" if is_film else _subtitle(source))
        data = _drawing.film(picture, blocks, fps) if is_film else _drawing.sheet(picture, blocks)
    folder.replace(os.path.basename(target.path), data)
    return target.path


def _within(keyword: str, value: Any, least: int, most: int) -> int:
    if (number := whole_number(keyword, value, least)) > most:
        raise InputError(f"{keyword} must be at most {most}, not {value}.")
    return number


def _by_leaf(keyword: str, given: Any, check: Callable[[Any], Any]) -> dict[str, Any]:
    values = given if isinstance(given, Mapping) else {} if given is None else {"": given}
    leaf_names(list(values), f"The keys of {keyword}")
    try:
        return {name: check(value) for name, value in values.items()}
    except (InputError, InputTypeError) as error:
        raise type(error)(f"{keyword}={given!r} cannot be used. {error}") from None


def _colormap(name: str) -> str:
    palette(name)
    return name


def _dims(dims: Any) -> list[str]:
    names = split_dims(dims) if isinstance(dims, str) else dims
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputTypeError("Give a name for each axis, as in ('y', 'x', 'vector').")
    return list(names)


def _leaf_name(name: Any) -> str:
    if not isinstance(name, str):
        raise InputTypeError("Give the name of a leaf.")
    return name


def _cuts(cuts: Any) -> dict[str, int]:
    if not isinstance(cuts, Mapping) or not all(
        isinstance(axis, str) and isinstance(index, int | np.integer)
        for axis, index in cuts.items()
    ):
        raise InputTypeError(f"slice must give an index by axis, as in {{'z': 10}}, not {cuts!r}.")
    return {axis.lower(): int(index) for axis, index in cuts.items()}


def _given(values: Mapping[str, Any], name: str) -> Any:
    """The value for the leaf, or else for the nearest subtree that holds it, or for all."""
    keys = [key for key in values if not key or covers([key], name)]
    return values[max(keys, key=len)] if keys else None


def _choose(
    scene: Scene, roots: Sequence[str], by_leaf: dict[str, Any], cuts: dict[str, int]
) -> list[Subject]:
    survey = Survey(store_of(scene))
    names, annotations = list(survey.leaves), survey.annotations()
    for root in roots:
        if not any(covers([root], name) for name in names):
            raise MissingDataError(f"{scene.path} has no leaf {root!r}.{suggest(root, names)}")
    for keyword, values in by_leaf.items():
        require_named(keyword, filter(None, values), names, scene.path)
    grids = [bounds_by_dim(one) for one in annotations.values()]
    domain = {dim.lower(): ends for bounds in reversed(grids) for dim, ends in bounds.items()}

    def subject(name: str) -> Subject:
        about = dict(annotations.get(name, {}))
        given = {keyword: _given(values, name) for keyword, values in by_leaf.items()}
        if (dims := given.pop("dims")) is not None:
            if "dims" in about and sorted(about["dims"]) == sorted(dims):
                about["bounds"] = bounds_by_dim(about)
            about["dims"] = dims
        frames = [STATIC] if survey.leaves[name].static else survey.frames_with([name]).tolist()
        found = Subject(scene, name, frames, about, cuts, domain, **given)
        _subjects.classify(found, survey)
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
        if subject.form == "number" or math.prod(subject.shape) < _SMALLEST_CHOSEN:
            return 3
        if subject.frames == [STATIC]:
            return 2
        # A list of masses is no curve, and beside particles that is the likelier meaning.
        return int(subject.form == "curve" and "x" not in subject.about.get("dims", ()))

    best = [one for one in subjects if rank(one) == min(map(rank, subjects))]
    clouds = [one for one in best if one.form == "particles"]
    # The particles' velocities have the shape of their positions.
    placed = [one for one in clouds if names_positions(one.name)]
    best = [one for one in best if one.form != "particles" or one in (placed or clouds)]
    if others := [repr(one.name) for one in subjects if one not in best[:_MOST_CHOSEN]]:
        more = f" and {len(others) - 8} more" * (len(others) > 8)
        warn(f"not drawn unless you name them: {', '.join(others[:8])}{more}", NotDrawn)
    return best[:_MOST_CHOSEN]


def _is_blank(subject: Subject, frame: int) -> bool:
    panels = subject.panels(frame) if frame in subject.frames else []
    return all(p.points is None and (p.values == p.values.flat[0]).all() for p in panels)


def _blocks(
    subjects: list[Subject], selection: Selection, asked: int | None, is_film: bool
) -> list[Block]:
    scene, wanted = subjects[0].scene, selection.frames
    frames = selection.numbers(scene.frames, scene.path)
    selected = set(frames)
    own = {one.name: [frame for frame in one.frames if frame in selected] for one in subjects}
    usual = FILM_FRAMES if is_film else SHEET_FRAMES
    count = asked or (usual if wanted is None else len(frames))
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
            shown = spread(shown, asked or _HISTORY_FRAMES)
        elif is_film:
            shown = sorted({*shown} & {*spread(frames, count)}) or spread(shown, count)
        else:
            shown = spread(shown, count + skip)[-count:]
        blocks.append(Block(subject, shown, history))
    if not is_film and sum(len(one.frames) for one in blocks if not one.history) > _MOST_CELLS:
        raise refusal(
            f"A sheet holds up to {_MOST_CELLS} pictures. Choose fewer frames with ",
            "count=",
            ", or write a .gif.",
        )
    return blocks


def _subtitle(scene: Scene) -> str:
    try:
        properties = scene.properties
    except CorruptSceneError as error:
        warn(error)
        return ""
    plain = {key: one for key, one in properties.items() if np.isscalar(one)}
    texts = (f"{one:g}" if type(one) is float else value_text(one) for one in plain.values())
    return "    ".join(f"{key} = {text}" for key, text in zip(plain, texts, strict=True))
