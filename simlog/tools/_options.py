"""The arguments that several tools take, and the errors that name them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from simlog._foreign import Member, Reading, find_runs, holds_scenes, warnings_for
from simlog._frames import Pairing, UnclearTimes, pair_frames
from simlog._model import covers, leaf_names, shortened
from simlog._secrets import without_secrets
from simlog._storage import PathLike, Storage, options_for, storage_at
from simlog._store import SCENE_NAME, is_scene, scenes_in
from simlog.errors import (
    InputError,
    InputTypeError,
    MissingDataError,
    SceneNotFoundError,
    SimlogError,
    suggest,
)
from simlog.scene import Run, Scene, reopened, source_of, storage_of
from simlog.tools._report import warn

StorageOptions: TypeAlias = Mapping[str, Any] | None


def refusal(
    before: str, keyword: str, after: str, flag: str = "", kind: type[SimlogError] = InputError
) -> SimlogError:
    """An error that names a keyword. A command names the flag in its place."""
    error = kind(before + keyword + after)
    flag = flag or f"--{keyword.removesuffix('=').replace('_', '-')}"
    vars(error)["_command_text"] = before + flag + after
    return error


def command_text(error: SimlogError) -> str | None:
    """The message with a flag for its keyword, if it has one."""
    return vars(error).get("_command_text")


def paired(a: Run, b: Run, by: Any) -> Pairing:
    """As `pair_frames`, with the remedy in the tools' terms."""
    try:
        return pair_frames(source_of(a), source_of(b), by)
    except UnclearTimes as error:
        fault = f"{error} Match frames by number, with "
        raise refusal(fault, "by='frame'", ".", "--by frame") from None


def require_named(keyword: str, roots: Iterable[str], names: Sequence[str], place: str) -> None:
    for root in roots:
        if not any(covers([root], name) for name in names):
            fault = f" names {root!r}, which {place} does not have.{suggest(root, names)}"
            raise refusal("", keyword, fault, kind=MissingDataError)


def locate(storage_options: StorageOptions, *paths: PathLike) -> list[Storage]:
    """The storage options go to those of the paths that are URLs."""
    if any(isinstance(path, str) and not path for path in paths):
        raise InputError("A path cannot be empty. The current directory is '.'.")
    return list(map(storage_at, paths, options_for(storage_options, *paths)))


def opened(storage_options: StorageOptions, *given: Scene | PathLike) -> list[Scene]:
    """A handle of the tool's own for each, which shows all that has been written so far."""
    paths = [one for one in given if not isinstance(one, Scene)]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            shown = shortened(without_secrets(repr(path)), 80)
            raise InputTypeError(f"Give one Scene, or a path, not {shown}.")
    if not isinstance(storage_options, Mapping | None):  # They may be secret, so are not repeated.
        raise InputTypeError("storage_options must be a dict, such as {'anon': True}.")
    if storage_options and not paths:
        raise InputError("storage_options are for URLs. A Scene has its own, from Scene.at.")
    places = iter(locate(storage_options, *paths))
    return [reopened(one) if isinstance(one, Scene) else Scene(next(places)) for one in given]


def runs_at(
    storage_options: StorageOptions, *given: Run | PathLike, **reading: Any
) -> list[list[Run]]:
    """As `opened`, and for other programs' files their trajectories.

    `reading` has the options of `Dataset.open`.
    """
    said = Reading(**reading)
    said = said._replace(static=leaf_names(said.static, "static"))
    others = [one for one in given if not isinstance(one, Member)]
    scenes = iter(opened(storage_options, *others))  # type: ignore[arg-type]
    found: list[list[Run]] = []
    is_used = False
    for one in given:
        scene = one if isinstance(one, Member) else next(scenes)
        members = [] if isinstance(one, Run) else _members(storage_of(scene), said)  # type: ignore[arg-type]
        found.append(members or [scene])
        is_used |= bool(members)
    if not is_used and said[:4] != Reading()[:4]:
        raise InputError("layout, time_axis, scene_axis and static are for other programs' files.")
    return found


def _members(storage: Storage, reading: Reading) -> list[Run]:
    """None where there are scenes, or nothing. A scene's first use then says what is amiss."""
    if holds_scenes(storage):
        return []
    try:
        runs, notes = find_runs(storage.address, reading, storage.options)
    except SceneNotFoundError:
        return []
    if not all(isinstance(run, Member) for run in runs):
        return []
    for note in warnings_for(runs, notes):
        warn(note)
    return runs


def one_each(storage_options: StorageOptions, *given: Run | PathLike, **reading: Any) -> list[Run]:
    found = runs_at(storage_options, *given, **reading)
    for place, runs in zip(given, found, strict=True):
        if len(runs) > 1:
            raise InputError(
                f"{place} holds {len(runs)} trajectories. Name one as `simlog info` lists them, "
                f"such as {runs[0].path!r}."
            )
    return [run for (run,) in found]


def scenes_below(place: Scene) -> list[Scene]:
    """The scenes in `place`, if it is a directory of them."""
    storage = storage_of(place)
    names = [] if is_scene(storage) else storage.list() or []
    folders = set(filter(SCENE_NAME.fullmatch, names))
    found = scenes_in(storage) if names else []
    # If it is no scene either, its first use says what is there instead.
    if folders and not found:
        raise SceneNotFoundError(f"None of the folders in {storage.path} is a finished scene.")
    for name in sorted(folders - {os.path.basename(one.path) for one in found}):
        warn(f"{storage.path}/{name} is not a scene, and is left out.")
    return [Scene(one) for one in found]
