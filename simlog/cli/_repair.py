"""`simlog repair`."""

import collections
import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

import click

from simlog import records
from simlog.cli._checksums import record_blocks
from simlog.cli._examination import Examination, damage_lines, place_text
from simlog.cli._main import FOUND
from simlog.cli._options import locate, storage_option
from simlog.cli._terminal import progress, say
from simlog.errors import CorruptSceneError, InputError
from simlog.export import _copy
from simlog.export._staging import staged
from simlog.proto.event_pb2 import Event
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Scene, _manifest, _properties
from simlog.scene._directory import UNFINISHED
from simlog.scene._files import Files, LocalFiles, attempt, replace_file, sync_path
from simlog.scene._locations import is_url
from simlog.scene._overview import counted, event_files
from simlog.scene._rows import STATIC

_BAD_DESCRIPTION = "description.damaged.json"


@click.command("repair")
@click.argument("scene")
@click.argument("destination", required=False)
@click.option("--doubtful", is_flag=True, help="Also copy what a lost write may have replaced.")
@click.option("--whole-frames", is_flag=True, help="Leave out frames that have lost any leaf.")
@click.option(
    "--format",
    type=click.Choice(_manifest.FORMATS),
    help="The new scene's format, if not the original's.",
)
@storage_option
def command(
    scene: str,
    destination: str | None,
    doubtful: bool,
    whole_frames: bool,
    format: str | None,
    storage_options: dict[str, Any] | None,
) -> None:
    """Copy what is sound in SCENE to a new scene, and list what was lost.

    DESTINATION is the new scene's own path, by default SCENE_repaired. The original is never
    changed. The exit status is 1 if it had any damage.

    \b
    Example:
      simlog repair runs/smoke/sim_000003 repaired/sim_000003
    """
    (source,) = locate(storage_options, scene)
    path = _destination(source, destination)
    examination = Examination(source)
    left_out = set() if doubtful else set(examination.doubtful)
    for frame, names in examination.sound.items():
        if not names or (whole_frames and frame != STATIC):
            left_out.add(frame)
    with staged(path) as building:
        copied = _copy_frames(examination, left_out, building, format)
        _copy_files(examination, building)
    say(f"Wrote {counted(copied, 'frame')} to {path}")
    if not examination.damage:
        say(f"{source.path} has no damage, and nothing was lost.")
        return
    say("For a dataset to use the copy, move the original away and give the copy its name.")
    say(f"Damage in {source.path}:")
    for line in damage_lines(examination):
        say(f"  {line}")
    losses = list(_losses(examination, left_out))
    say("Lost:" if losses else "Nothing was lost.")
    for line in losses:
        say(f"  {line}")
    if examination.doubtful:
        fate = "Copied" if doubtful else "Left out, unless you pass --doubtful,"
        say(f"{fate} what a lost write may have replaced: {place_text(examination.doubtful)}")
    raise click.exceptions.Exit(FOUND)


def _destination(source: Files, given: str | None) -> str:
    path = f"{source.path}_repaired" if given is None else given
    if is_url(path):
        raise InputError(
            "A repaired scene is written to a local disk. Give a path as DESTINATION, "
            "then upload it with `simlog convert`."
        )
    (target,) = locate(None, path)
    original = os.path.realpath(source.path)
    if os.path.commonpath([original, os.path.realpath(target.path)]) == original:
        raise InputError(f"{target.path} is in the original scene, which is never changed.")
    if os.path.lexists(target.path) and target.list() != []:
        raise InputError(f"{target.path} already exists. Choose another destination.")
    return target.path


def _copy_frames(
    examination: Examination, left_out: set[int], path: str, format: str | None
) -> int:
    source, known = examination.scene, Manifest()
    with contextlib.suppress(CorruptSceneError):  # The examination has reported it.
        _manifest.annotations(source._store.manifest, source._files)
        known = source._store.manifest
    manifest = _manifest.new(format or source.format)
    manifest.compression = known.compression or manifest.compression
    manifest.annotations = known.annotations
    frames = [frame for frame in examination.frames if frame not in left_out]
    with _copy.new_scene(path, manifest) as target, progress("copying", len(frames)) as bar:
        if STATIC not in left_out:
            _copy.copy_static(source, target, examination.sound.get(STATIC))
        for frame in frames:
            names = examination.sound.get(frame)
            _copy.copy_frame(source, target, frame, names, time=examination.time(frame))
            bar.update()
    # The tolerance comes last, for a resumed run: quantising twice would double the error.
    if known.bounds and manifest.format == "log":
        Scene.at(path)._store.edit_manifest(lambda new: new.bounds.extend(known.bounds))
    return len(frames)


def _copy_files(examination: Examination, path: str) -> None:
    files = examination.scene._files
    damaged = {one.file for one in examination.damage}
    _copy.copy_files(examination.scene, path)
    if files.read(UNFINISHED) is not None:  # Else a sweep would take the run for finished.
        _copy.copy_named_files(files, [UNFINISHED], path)
    with attempt(f"write in {path}"):
        if _properties.NAME in damaged and files.read(_properties.NAME) is not None:
            os.replace(f"{path}/{_properties.NAME}", f"{path}/{_BAD_DESCRIPTION}")
            replace_file(f"{path}/{_properties.NAME}", _properties.to_bytes({}))
        for name in damaged.intersection(event_files(LocalFiles(path))):
            _blank_damaged_events(LocalFiles(path), name)
        for name in _copy.side_files(Scene.at(path)):
            sync_path(f"{path}/{name}")


def _blank_damaged_events(files: Files, name: str) -> None:
    """Sound events keep their offsets, since a rewind names the bytes that it applies to."""
    path = f"{files.path}/{name}"
    with contextlib.closing(files.open(name)) as handle:
        os.unlink(path)
        with open(path, "wb") as out:
            end = 0
            for block in record_blocks(handle, 0, handle.size()):
                for start, length in zip(
                    block.starts.tolist(), block.lengths.tolist(), strict=True
                ):
                    first, last = start - records.HEAD, start + length + records.TAIL
                    if block.offset + first > end:
                        out.write(_blank_event(block.offset + first - end))
                    out.write(block.data[first:last])
                    end = block.offset + last


def _blank_event(size: int) -> bytes:
    """A record of `size` bytes that says nothing. Empty if no event is that small."""
    event = Event(wall_time=time.time()).SerializeToString()
    filler = size - records.OVERHEAD - len(event) - 6
    if filler < 0:
        return b""
    # Field 15, which events do not have, with its length as a varint of five bytes.
    length = bytes((filler >> 7 * n) & 0x7F | (0x80 if n < 4 else 0) for n in range(5))
    return records.frame(event + b"\x7a" + length + bytes(filler))


def _losses(examination: Examination, left_out: set[int]) -> Iterator[str]:
    if whole := left_out & examination.sound.keys():
        yield place_text(whole)
    by_frame = collections.defaultdict(list)
    for one in examination.damage:
        if one.frame is not None and one.frame not in whole:
            by_frame[one.frame].append(one.leaves)
    by_leaves = collections.defaultdict(list)
    for frame, groups in by_frame.items():
        by_leaves[sum(groups, ()) if all(groups) else ()].append(frame)
    for leaves, frames in by_leaves.items():
        yield place_text(frames, leaves) + ("" if leaves else ": leaves whose names are not known")
    untimed = {n for n, rows in examination.rows.items() if not rows[-1].length} - left_out
    if untimed := untimed - {STATIC}:
        yield f"the time, if any, of {place_text(untimed)}"
    if examination.has_gaps:
        yield "writes whose frames are not known"
    counts = collections.Counter(one.file for one in examination.damage)
    for one in examination.damage:
        if one.file == _manifest.NAME and one.offset is None:
            yield "the compression and tolerance settings, and the annotations"
    if _properties.NAME in counts:
        is_there = examination.scene._files.read(_properties.NAME) is not None
        yield "the properties" + f"; their text is in {_BAD_DESCRIPTION}" * is_there
    for name, count in counts.items():
        if name.startswith("summary/"):
            yield f"events in {counted(count, 'place')} of {name}"
