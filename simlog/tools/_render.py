"""`render`: chooses the leaves and frames of a picture, and has it drawn."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from simlog._foreign import Opener
from simlog._model import (
    STATIC,
    Dims,
    Selection,
    Survey,
    axis_names,
    covers,
    leaf_names,
    names_positions,
    split_dims,
    spread,
    value_text,
    whole_number,
)
from simlog._picture import domain_of, fixed_scale, palette, present
from simlog._storage import Disk, PathLike, is_url
from simlog.errors import (
    CorruptSceneError,
    InputError,
    InputTypeError,
    MissingDataError,
    import_extra,
    suggest,
)
from simlog.scene import Run, source_of
from simlog.tools import _layout
from simlog.tools._layout import LeafBlock
from simlog.tools._options import StorageOptions, locate, paired, refusal, require_named
from simlog.tools._report import Notice, bar, warn
from simlog.tools._subjects import Origin, Subject, subject_of

SHEET_FRAMES, FILM_FRAMES, VIDEO_FRAMES, _HISTORY_FRAMES = 6, 150, 600, 1000
# By suffix, the usual number of frames and the usual resolution.
_OUTPUTS = {".png": (SHEET_FRAMES, 130), ".gif": (FILM_FRAMES, 90), ".mp4": (VIDEO_FRAMES, 130)}
_MOST_CELLS, _MOST_PIXELS = 400, 1 << 27
_MOST_CHOSEN, _SMALLEST_CHOSEN = 6, 8


class NotDrawn(Notice):
    """Some leaves were left out of a picture."""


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
        output: A local .png for a sheet, or .gif or .mp4 for a film. It is replaced if it exists.
            An MP4 needs the `video` extra.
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
        dpi: The resolution, from 30 to 600. By default 130, and 90 in a GIF.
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
        raise InputError(f"The output must be a local .mp4, .png or .gif file, not {output}.")
    if not (folder := Disk(os.path.dirname(target.path))).is_folder():
        raise InputError(f"There is no directory {folder.path} to write the picture in.")
    if not isinstance(title, str | None):
        raise InputTypeError(f"title must be text, not {title!r}.")
    is_film, selection = suffix != ".png", Selection.checked(None, (), frames)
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

    subjects = _choose(source, leaf_names(leaves, "leaves"), by_leaf, cuts, truth)
    blocks, film_frames = _blocks(source, subjects, selection, count, suffix)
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
    times = _layout.Times(
        dict(zip(source.frames, source.times, strict=True)), source_of(source).time_units()
    )
    with bar(progress, "drawing", total) as steps, _drawing.styled():
        picture = _drawing.Picture(size, dpi, times, steps.update)
        picture.title(title, "" if is_film else _subtitle(source))
        data = (
            _drawing.film(picture, blocks, film_frames, fps, suffix)
            if is_film
            else _drawing.sheet(picture, blocks)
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


def _given(values: Mapping[str, Any], name: str) -> Any:
    """The value for the leaf, or else for the nearest subtree that holds it, or for all."""
    keys = [key for key in values if not key or covers([key], name)]
    return values[max(keys, key=len)] if keys else None


def _truth(run: Run, others: Sequence[Run], by: str | None) -> Origin | None:
    if not others:
        if by is not None:
            raise refusal("There is no second run to match frames with. Give ", "against=", ".")
        return None
    (other,) = others
    pairing = paired(run, other, by)
    by, pairs = pairing.by, pairing.partner_of
    if not pairs and run.frames:
        way = "frame" if by == "time" else "time"
        fault = f"{run.path} and {other.path} have no {by} in common. Perhaps try "
        raise refusal(fault, f"by={way!r}", ".", f"--by {way}")
    return Origin(Survey(source_of(other)), pairs)


def _with_dims(origin: Origin, name: str, dims: Sequence[str] | None) -> Origin:
    """The run, with these names for the axes of a leaf."""
    if dims is None:
        return origin
    survey = origin.survey
    declared = dict(survey.source.declared())
    for stored in (name,) if survey.has_leaf(name) else survey.describe(name).leaves:
        said: dict[str, Any] = {
            "dims": axis_names(survey.typical_form(stored).shape, dims, repr(name))
        }
        if sorted(survey.annotation(stored).dims or ()) == sorted(dims):
            axes = survey.describe(stored).axes  # Bounds stay with their names.
            said["bounds"] = {axis.name: axis.bounds for axis in axes if axis.bounds}
        declared[stored] = {**declared.get(stored, {}), **said}
    return origin._replace(survey=Survey(survey.source, declared))


def _names_in(survey: Survey) -> list[str]:
    """The leaves, with vectors in separate leaves, and masked arrays, under their own names too."""
    owners = {name.rpartition(".")[0] for name in survey.leaves}
    return [*survey.leaves, *survey.vectors, *filter(survey.said.main_leaf, sorted(owners))]


def _choose(
    scene: Run,
    roots: Sequence[str],
    by_leaf: dict[str, Any],
    cuts: dict[str, int],
    truth: Origin | None,
) -> list[Subject]:
    origin = Origin(Survey(source_of(scene)))
    surveys = [one.survey for one in (truth, origin) if one]
    common = set(_names_in(surveys[0]))
    names = [name for name in dict.fromkeys(_names_in(origin.survey)) if name in common]
    where = f" in common with {truth.survey.source.path}" if truth else ""
    parts = {
        f"{name}.{label}": (name, label)
        for survey in surveys
        for name in names
        for label in survey.annotation(survey.said.main_leaf(name) or name).components
    }
    for root in roots:
        if not any(covers([root], name) for name in names) and root not in parts:
            raise MissingDataError(
                f"{scene.path} has no leaf {root!r}{where}.{suggest(root, names)}"
            )
    errors = [f"{name}.error" for name in (*names, *parts) if truth]
    for keyword, values in by_leaf.items():
        require_named(keyword, filter(None, values), [*names, *parts, *errors], scene.path + where)
    domain = {key: ends for survey in surveys for key, ends in domain_of(survey).items()}

    def subject(name: str) -> Subject:
        ours = _with_dims(origin, name, _given(by_leaf["dims"], name))
        found = subject_of(name, ours, truth, cuts, domain)
        if truth and found.is_bare:
            raise InputError(f"{name!r} is part of a mesh. Name a field on it, to compare that.")
        return found

    chosen: dict[tuple[str, str | None], Subject] = {}
    for root in roots or [""]:
        if root in names or root in parts:
            name, label = (root, None) if root in names else parts[root]
            best = [subject(name)]
        else:
            drawable, label = [], None
            for name in names:
                # Only a named leaf must be drawable.
                with contextlib.suppress(InputError, MissingDataError):
                    drawable += [subject(name)] if not root or covers([root], name) else []
            if not drawable:
                below = f"below {root!r} in" if root else "of"
                raise InputError(
                    f"No leaf {below} {scene.path}{where} can be drawn. Name one, to see why."
                )
            best = _best(_each_once(drawable, by_leaf))
        for one in best:
            every: list[Any] = one.channels or [None]
            if label is not None and label not in every:
                raise refusal(f"{root!r} is no channel. Choose a component with ", "slice=", ".")
            chosen |= {(one.name, channel): one for channel in ([label] if label else every)}
    known = [dim.lower() for one in chosen.values() for dim in one.leaf.dims]
    for axis in cuts.keys() - {dim.lower() for one in chosen.values() for dim in one.cuts}:
        hint = suggest(axis, known)
        raise refusal("", "slice", f" names {axis!r}, which is no axis of what is drawn.{hint}")
    return [
        found for (_, channel), one in chosen.items() for found in _roles(one, channel, by_leaf)
    ]


def _each_once(subjects: list[Subject], by_leaf: dict[str, Any]) -> list[Subject]:
    """A vector or a masked array stands for its leaves, unless an option names one of those."""
    named = {name for values in by_leaf.values() for name in values}
    order = {one.name: position for position, one in enumerate(subjects)}
    found = {}
    for one in subjects:
        stored = one.leaf.leaves
        if one.name in stored or named.isdisjoint(stored):
            found[order.get(stored[0], len(order))] = one
            if one.name not in stored:
                for other in stored[1:]:
                    found.pop(order.get(other, -1), None)
    return [found[position] for position in sorted(found)]


def _roles(subject: Subject, channel: str | None, by_leaf: dict[str, Any]) -> list[Subject]:
    """One channel of a leaf with its options; in a comparison, three times."""
    name = subject.name if channel is None else f"{subject.name}.{channel}"
    options = {key: _given(values, name) for key, values in by_leaf.items() if key != "dims"}
    own = dataclasses.replace(subject, channel=channel, slices={}, **options)
    if subject.truth is None:
        return [own]
    options = {key: by_leaf[key].get(f"{name}.error") for key in ("limits", "colormap")}
    options["log"] = _given(by_leaf["log"], f"{name}.error")
    roles: list[Any] = [{"role": "prediction"}, {"role": "truth"}, {"role": "error", **options}]
    return [dataclasses.replace(own, **role) for role in roles]


def _best(subjects: list[Subject]) -> list[Subject]:
    """Pictures before curves, and curves before numbers."""

    def rank(subject: Subject) -> int:
        leaf = subject.leaf
        if subject.is_bare:
            return 2
        if leaf.purpose != "values":
            return 4
        if subject.kind == "number" or (leaf.size < _SMALLEST_CHOSEN and not leaf.mesh):
            return 3
        if subject.frames == [STATIC]:
            return 2
        # A list of masses is no curve, and beside particles that is the likelier meaning.
        return int(
            subject.kind == "line" and not leaf.mesh and (leaf.guessed or "x" not in leaf.dims)
        )

    # A mesh is seen in its fields. If it has none, one of its two leaves does for both.
    on_mesh = {one.leaf.mesh: one for one in sorted(subjects, key=lambda one: not one.is_bare)}
    subjects = [one for one in subjects if not one.is_bare or on_mesh[one.leaf.mesh] is one]
    best = [one for one in subjects if rank(one) == min(map(rank, subjects))]
    # The particles' velocities have the shape of their positions.
    placed = [one for one in best if one.kind == "particles" and names_positions(one.name)]
    best = [one for one in best if one.kind != "particles" or one in placed or not placed]
    others = [
        repr(one.name)
        for one in subjects
        if one not in best[:_MOST_CHOSEN] and one.leaf.purpose in ("values", "mesh")
    ]
    if others:
        more = f" and {len(others) - 8} more" if len(others) > 8 else ""
        warn(f"not drawn unless you name them: {', '.join(others[:8])}{more}", NotDrawn)
    return best[:_MOST_CHOSEN]


def _is_blank(subject: Subject) -> bool:
    """Whether its first frame is the same everywhere."""
    first = subject.frames[0]
    views, _ = dataclasses.replace(subject, slices={}, shown=[first]).views(first)
    is_field = subject.kind != "particles" and not subject.is_bare
    each = (present(view.values()) for view in views)
    return all(is_field and (values == values[:1]).all() for values in each)


def _telling(scene: Run, subject: Subject, frames: list[int]) -> list[int]:
    """Of a long history, frames evenly apart, and from each stretch those with its extremes."""
    some = set(spread(frames, _HISTORY_FRAMES))
    if len(some) == len(frames):
        return frames
    with contextlib.suppress(InputTypeError):  # A leaf that is None at times has no ranges.
        for ranges in (scene.ranges(name, frames) for name in subject.stored_leaves):
            for part in np.array_split(np.arange(len(frames)), _HISTORY_FRAMES // 4):
                picks = (-1.0 * ranges.min[part], ranges.max[part], ranges.nonfinite[part])
                some |= {frames[part[one.argmax()]] for one in picks}
    return sorted(some)


def _last_written(subject: Subject, frames: Sequence[int]) -> list[int]:
    """The subject's own frames that hold its values as they are at these frames."""
    positions = np.unique(np.searchsorted(subject.frames, frames, "right")) - 1
    return [subject.frames[position] for position in positions if position >= 0]


def _blocks(
    scene: Run, subjects: list[Subject], selection: Selection, asked: int | None, suffix: str
) -> tuple[list[LeafBlock], list[int]]:
    """Each subject with the frames of its own that are shown, and the frames of a film."""
    is_film, truth = suffix != ".png", subjects[0].truth
    frames = selection.numbers(list(truth.pairs or ()) if truth else scene.frames, scene.path)
    count = asked or (_OUTPUTS[suffix][0] if selection.frames is None else len(frames))
    own = {one: _last_written(one, frames) for one in subjects if one.frames != [STATIC]}
    for subject in (one for one, some in own.items() if not some):
        raise MissingDataError(f"None of the chosen frames has the leaf {subject.name!r}.")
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
                spread(shown, asked) if asked and not is_film else _telling(scene, subject, shown)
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
