"""`render`: checks its options, chooses the frames of a picture, and has it drawn."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from simlog._foreign import Opener
from simlog._frames import pair_frames
from simlog._model import (
    STATIC,
    Dims,
    Selection,
    Survey,
    leaf_names,
    split_dims,
    spread,
    value_text,
    whole_number,
)
from simlog._picture import fixed_scale, frame_ranges, notable_frames, palette, present
from simlog._storage import Disk, PathLike, is_url
from simlog.errors import (
    CorruptSceneError,
    InputError,
    InputTypeError,
    MissingDataError,
    import_extra,
)
from simlog.scene import Run, source_of
from simlog.tools import _layout
from simlog.tools._choosing import choose_subjects
from simlog.tools._layout import LeafBlock
from simlog.tools._options import StorageOptions, locate, refusal, suggesting_numbers
from simlog.tools._report import bar, warn
from simlog.tools._subjects import Origin, Subject

SHEET_FRAMES, FILM_FRAMES, VIDEO_FRAMES, _HISTORY_FRAMES = 6, 150, 600, 2048
# By suffix, the usual number of frames and the usual resolution.
_FILMS = {".gif": (FILM_FRAMES, 90), ".mp4": (VIDEO_FRAMES, 130)}
_SHEETS = {".png": (SHEET_FRAMES, 130), ".pdf": (SHEET_FRAMES, 200), ".svg": (SHEET_FRAMES, 200)}
_OUTPUTS = _SHEETS | _FILMS
_MOST_CELLS, _MOST_PIXELS = 400, 1 << 27


def render(
    scene: Run | PathLike,
    leaves: str | Iterable[str] = (),
    *,
    output: PathLike,
    against: Run | PathLike | None = None,
    by: str | None = None,
    frames: Iterable[int] | slice | None = None,
    count: int | None = None,
    columns: int = 6,
    limits: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    colormap: str | Mapping[str, str] | None = None,
    log: bool | Mapping[str, bool] = False,
    dims: Dims | Mapping[str, Dims] | None = None,
    slice: Mapping[str, int] | None = None,
    color_by: str | Mapping[str, str] | None = None,
    title: str | None = None,
    fps: int = 20,
    dpi: int | None = None,
    layout: str | None = None,
    time_axis: int | str | None = None,
    scene_axis: int | str | None = None,
    static: str | Iterable[str] = (),
    decode: bool = True,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> str:
    """Draw leaves as a labelled sheet of frames, or as a film. It needs the `plot` extra.

    `limits`, `colormap`, `log`, `dims` and `color_by` take one value for all leaves, or a dict by
    leaf or subtree, in which the key "" stands for the others. A named channel is "u.prey", and in
    a comparison the error of a leaf is "u.error".

    Args:
        scene: A scene, a member of a dataset, or the path or URL of a scene or another
            program's file.
        leaves: Leaves or subtrees. By default those that make a picture are chosen, and a warning
            names the rest.
        output: A local .png, .pdf or .svg for a sheet, or .gif or .mp4 for a film. It is replaced
            if it exists. An MP4 needs the `video` extra.
        against: The true run. Each leaf is then drawn as prediction, truth and error, on one scale.
        by: How frames are matched with those of `against`: by "frame" or by "time". By default by
            time, if all frames of both have one.
        frames: Frame numbers, or a slice of the list of frames. A leaf that one of them lacks is
            shown as it was last written.
        count: Show this many, evenly apart. By default all `frames`, or else 6 on a sheet, 150 in
            a GIF and 600 in an MP4.
        columns: The frames in a sheet's row.
        limits: The ends of the colour scale, as `(low, high)`.
        colormap: A Matplotlib name, such as "magma" or "RdBu_r".
        log: Make the scale logarithmic. For signed values it is so on both sides of zero.
        dims: The axes' names, such as `("batch", "y", "x", "vector")`.
        slice: The index at which to cut an axis, such as `{"z": 10}` or `{"vector": 0}`.
        color_by: The leaf by which to colour particles.
        title: The heading, instead of the scene's name.
        fps: A film's frames a second, up to 50.
        dpi: The resolution, from 30 to 600. By default 130, 90 in a GIF, and 200 in a PDF or
            SVG, where only fields and large clouds are pixels.
        layout: For other programs' files, which are read in place as by `Dataset.open`.
        time_axis: Likewise.
        scene_axis: Likewise.
        static: Likewise.
        decode: Likewise.
        storage_options: For a URL, as fsspec takes them. A `Scene` keeps its own.
        progress: Draw a bar on stderr while the work lasts.

    Returns:
        The picture's absolute path.

    Raises:
        SceneNotFoundError: There is no such scene.
        MissingDataError: A leaf or frame that was named is not in the scene.
        CorruptSceneError: A frame is damaged.
        InputError: A leaf cannot be drawn, or an option has a value that cannot be used.

    Examples:
        >>> with simlog.Scene.open("wave") as scene:
        ...     scene.write_frames({"u": np.sin(np.arange(3 * 16 * 16)).reshape(3, 16, 16)})
        >>> simlog.render(scene, "u", output="wave.png", colormap="magma")
        '.../wave.png'
    """
    opener = Opener(layout, time_axis, scene_axis, static, decode, storage_options)
    given = [scene] if against is None else [scene, against]
    source, *others = opener.one_of_each(*given)
    (target,) = locate(None, output)
    suffix = os.path.splitext(output)[1].lower()
    if suffix not in _OUTPUTS or is_url(output):
        raise InputError(
            f"The output must be a local .pdf, .svg, .mp4, .png or .gif file, not {output}."
        )
    if not (folder := Disk(os.path.dirname(target.path))).is_folder():
        raise InputError(f"There is no directory {folder.path} to write the picture in.")
    if not isinstance(title, str | None):
        raise InputTypeError(f"title must be text, not {title!r}.")
    is_film, selection = suffix in _FILMS, Selection.checked(None, (), frames)
    count = None if count is None else whole_number("count", count, 1)
    columns, fps = _within("columns", columns, 1, 40), _within("fps", fps, 1, 50)
    dpi = _OUTPUTS[suffix][1] if dpi is None else _within("dpi", dpi, 30, 600)
    by_leaf = {
        "limits": _by_leaf("limits", limits, lambda ends: fixed_scale(ends)[:2]),
        "colormap": _by_leaf("colormap", colormap, _colormap),
        "log": _by_leaf("log", log, _flag),
        "dims": _by_leaf("dims", dims, _dims),
        "color_by": _by_leaf("color_by", color_by, _leaf_name),
    }
    cuts = _cuts({} if slice is None else slice)
    truth = _truth(source, others, by)
    import_extra("matplotlib", "plot")
    if suffix == ".mp4":
        import_extra("av", "video")
    from simlog.tools import _drawing  # Only now is Matplotlib known to be there.

    subjects = choose_subjects(source, leaf_names(leaves, "leaves"), by_leaf, cuts, truth)
    blocks, film_frames = _blocks(source, truth, subjects, selection, count, suffix)
    total = sum(len(block.frames) for block in blocks)
    with bar(progress, "reading", total) as steps:
        for block in blocks[::-1]:  # An error chooses the slices for its prediction and truth.
            _layout.measure(block, steps.update)
    for start in range(0, len(blocks) if truth else 0, 3):
        _layout.share(*blocks[start : start + 3])
    size = _layout.arrange_film(blocks) if is_film else _layout.arrange_sheet(blocks, columns)
    if size[0] * size[1] * dpi**2 > _MOST_PIXELS or max(size) * dpi >= 1 << 16:
        raise refusal("The picture would be too large. Lower ", "dpi", ", or choose fewer frames.")
    if is_film:
        total = len(film_frames) + sum(len(block.frames) for block in blocks if block.history)
    if title is None:
        title = " against ".join("/".join(run.path.split("/")[-2:]) for run in (source, *others))
    times = _layout.times_of(source_of(source), blocks)
    with bar(progress, "drawing", total) as steps, _drawing.styled():
        picture = _drawing.Picture(size, dpi, times, steps.update)
        picture.title(title, "" if is_film else _subtitle(source))
        data = (
            _drawing.film(picture, blocks, film_frames, fps, suffix)
            if is_film
            else _drawing.sheet(picture, blocks, suffix)
        )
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


def _flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool):
        raise InputTypeError("Give True or False.")
    return bool(value)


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


def _truth(run: Run, others: Sequence[Run], by: str | None) -> Origin | None:
    if not others:
        if by is not None:
            raise refusal("There is no second run to match frames with. Give ", "against=", ".")
        return None
    (other,) = others
    ours, survey = source_of(run), Survey(source_of(other))
    pairs: dict[int, int] = {}
    by_leaf: dict[str, Mapping[int, int]] = {}
    # Each series is paired by itself, since two of them may have frames of one time.
    series = {one.names: one.frames for one in survey.series} or {(): survey.source.frames()}
    for names, frames in series.items():
        with suggesting_numbers():
            pairing = pair_frames(ours, survey.source, by, (ours.frames(), frames))
        by, pairs = pairing.by, pairing.partner_of | pairs
        by_leaf |= dict.fromkeys(names, pairing.partner_of)
    if not pairs and run.frames:
        way = "frame" if by == "time" else "time"
        fault = f"{run.path} and {other.path} have no {by} in common. Perhaps try "
        raise refusal(fault, f"by={way!r}", ".", f"--by {way}")
    return Origin(survey, dict(sorted(pairs.items())), by_leaf)


def _is_blank(subject: Subject) -> bool:
    """Whether its first frame is the same everywhere."""
    first = subject.frames[:1]
    (views,) = dataclasses.replace(subject, slices={}, shown=first).views(first)
    is_field = subject.kind != "particles" and not subject.is_bare
    each = (present(view.values()) for view in views)
    return all(is_field and (values == values[:1]).all() for values in each)


def _history_frames(scene: Run, subject: Subject, frames: list[int]) -> list[int]:
    """Of a long history, frames evenly apart, and those in which something stands out."""
    if len(frames) <= _HISTORY_FRAMES:
        return frames
    try:
        ranges = frame_ranges(subject.origin.survey, subject.name, frames, scene.ranges)
    except InputTypeError:  # A leaf that is None at times has no ranges.
        return spread(frames, _HISTORY_FRAMES)
    return notable_frames(frames, _HISTORY_FRAMES, ranges).tolist()


def _last_written(subject: Subject, frames: Sequence[int]) -> list[int]:
    """The subject's own frames that hold its values as they are at these frames."""
    positions = np.unique(np.searchsorted(subject.frames, frames, "right")) - 1
    return [subject.frames[position] for position in positions if position >= 0]


def _blocks(
    scene: Run,
    truth: Origin | None,
    subjects: list[Subject],
    selection: Selection,
    asked: int | None,
    suffix: str,
) -> tuple[list[LeafBlock], list[int]]:
    """Each subject with the frames of its own that are shown, and the frames of a film."""
    is_film = suffix in _FILMS
    frames = selection.numbers(list(truth.pairs or ()) if truth else scene.frames, scene.path)
    count = asked or (_OUTPUTS[suffix][0] if selection.frames is None else len(frames))
    own = {one: _last_written(one, frames) for one in subjects if one.frames != [STATIC]}
    if lacking := [one.name for one, some in own.items() if not some]:
        raise MissingDataError(f"None of the chosen frames has the leaf {lacking[0]!r}.")
    against_time = ("number",) if is_film else ("number", "line")
    pictures = [one for one in own if one.kind not in against_time]
    # A film moves on when one of its pictures does, however many frames hold only numbers.
    film = spread(sorted({frame for one in pictures or own for frame in own[one]}), count)
    # Many runs start from nothing, and a column of that would show nothing.
    may_skip = selection.frames is None and not is_film
    skip = int(may_skip and all(len(own[one]) > count and _is_blank(one) for one in pictures))
    blocks = []
    for subject in subjects:
        shown = own.get(subject, [STATIC])
        block = LeafBlock(subject, shown, history=False)
        if subject in pictures:
            block.frames = (
                _last_written(subject, film) if is_film else spread(shown, count + skip)[-count:]
            )
            block.lags = is_film and block.frames != film
        elif subject in own:
            block.history = len(shown) > 1 or subject.kind == "number"
            block.frames = (
                spread(shown, asked)
                if asked and not is_film
                else _history_frames(scene, subject, shown)
            )
            block.skipped = 0 if asked and not is_film else len(shown) - len(block.frames)
        subject.shown = block.frames
        blocks.append(block)
    if not is_film and sum(len(one.frames) for one in blocks if not one.history) > _MOST_CELLS:
        raise refusal(
            f"A sheet holds up to {_MOST_CELLS} pictures. Choose fewer frames with ",
            "count=",
            ", or write a .gif.",
        )
    return blocks, film or [STATIC]


def _subtitle(scene: Run) -> str:
    try:
        properties = scene.properties
    except CorruptSceneError as error:
        warn(error)
        return ""
    plain = {key: one for key, one in properties.items() if np.isscalar(one)}
    texts = (f"{one:g}" if type(one) is float else value_text(one) for one in plain.values())
    return "    ".join(f"{key} = {text}" for key, text in zip(plain, texts, strict=True))
