"""`simlog verify`."""

from typing import Any, NamedTuple

import click
import numpy as np

from simlog.cli._examination import Examination, damage_lines, place_text
from simlog.cli._main import BAD_INPUT, FOUND
from simlog.cli._options import json_option, locate, scenes_at, storage_option
from simlog.cli._terminal import progress, say, say_json
from simlog.errors import CorruptSceneError, SimlogError
from simlog.scene import _dtypes
from simlog.scene._files import Files
from simlog.scene._overview import counted
from simlog.scene._rows import STATIC


class _NotFinite(NamedTuple):
    frame: int
    leaf: str
    nan: int
    infinite: int
    position: tuple[int, ...]  # of the first such value

    def __str__(self) -> str:
        counts = {"NaN": self.nan, "infinite": self.infinite}
        found = " and ".join(counted(n, f"{kind} value") for kind, n in counts.items() if n)
        where = f", the first at {list(self.position)}" if self.position else ""
        return f"{place_text([self.frame], [self.leaf])}: {found}{where}"


def _not_finite(frame: int, name: str, value: Any) -> _NotFinite | None:
    if not isinstance(value, np.ndarray | np.generic | float | complex):
        return None
    array = np.asarray(value)
    if array.dtype.names:
        fields = (_not_finite(frame, name, array[field]) for field in array.dtype.names)
        return next(filter(None, fields), None)
    if array.dtype.kind not in "fc" and not _dtypes.is_extended(array.dtype):
        return None
    finite = np.isfinite(array)
    if finite.all():
        return None
    nan = int(np.count_nonzero(np.isnan(array)))
    index = tuple(map(int, np.unravel_index(finite.argmin(), array.shape)))
    return _NotFinite(frame, name, nan, array.size - int(np.count_nonzero(finite)) - nan, index)


@click.command("verify")
@click.argument("path")
@click.option("--finite", is_flag=True, help="Also find where a NaN or infinity first appears.")
@json_option
@storage_option
def command(path: str, finite: bool, as_json: bool, storage_options: dict[str, Any] | None) -> None:
    """Check every checksum of a scene, or of each scene in a directory, and name all damage.

    The unfinished last write of a killed or running simulation is not damage. Nothing is changed.

    \b
    Example:
      simlog verify runs/smoke --finite
    """
    (files,) = locate(storage_options, path)
    scenes, is_directory = scenes_at(files)
    reports, status = [], 0
    with progress("verifying", len(scenes), "scene") as bar:
        for scene in scenes:
            try:
                reports.append(_verify(scene._files, finite, as_json))
                status = max(status, 0 if reports[-1]["ok"] else FOUND)
            except SimlogError as error:
                if not is_directory:
                    raise
                say(f"simlog: error: {error}", error=True)
                reports.append({"path": scene.path, "ok": False, "error": str(error)})
                status = max(status, FOUND if isinstance(error, CorruptSceneError) else BAD_INPUT)
            if is_directory:  # The bar shows from its first step, and each scene has its own.
                bar.update()
    if as_json:
        say_json({"path": files.path, "scenes": reports} if is_directory else reports[0])
    elif is_directory:
        say(f"{sum(one['ok'] for one in reports)} of {counted(len(reports), 'scene')} passed.")
    raise click.exceptions.Exit(status)


def _verify(files: Files, finite: bool, as_json: bool) -> dict[str, Any]:
    first: dict[str, _NotFinite] = {}

    def visit(frame: int, name: str, value: Any) -> None:
        if name not in first and (found := _not_finite(frame, name, value)):
            first[name] = found

    examination = Examination(files, visit if finite else None)
    if not as_json:
        _say(examination, list(first.values()), finite)

    def data(one: Any) -> dict[str, Any]:
        static = one.frame == STATIC
        return {**one._asdict(), "frame": None if static else one.frame, "static": static}

    return {
        "path": files.path,
        "ok": not examination.damage and not first,
        "frames": len(examination.frames),
        "damage": list(map(data, examination.damage)),
        "doubtful_frames": sorted(examination.doubtful - {STATIC}),
        **({"not_finite": list(map(data, first.values()))} if finite else {}),
    }


def _say(examination: Examination, not_finite: list[_NotFinite], finite: bool) -> None:
    path, frames = examination.scene.path, examination.frames
    if examination.damage:
        say(f"{path}: DAMAGED")
        for line in damage_lines(examination):
            say(f"  {line}")
        if examination.doubtful:
            say(f"  A lost write may have replaced {place_text(examination.doubtful)}.")
        harmed = {*examination.sound, *examination.doubtful}
        sound = sum(frame not in harmed for frame in frames)
        known = "known frame" if examination.has_gaps else "frame"
        say(
            f"  {sound:,} of {counted(len(frames), known)} are sound. "
            "`simlog repair` copies what is sound to a new scene."
        )
    else:
        also = ", all finite" * (finite and not not_finite)
        say(f"{path}: no damage in {counted(len(frames), 'frame')}{also}")
    for number, found in enumerate(not_finite):
        say(f"  {'then' if number else 'first not finite'} at {found}")
