"""`simlog info`."""

import collections
import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click

from simlog.cli._main import FOUND
from simlog.cli._options import json_option, locate, scenes_at, storage_option
from simlog.cli._terminal import progress, say, say_json, say_table
from simlog.errors import SimlogError
from simlog.scene import Relative, Scene
from simlog.scene._files import Files, attempt
from simlog.scene._overview import (
    COLUMNS,
    Leaf,
    Overview,
    counted,
    shortened,
    size_text,
    summary_keys,
    tolerance_text,
    value_text,
)
from simlog.scene._remote import RemoteFiles
from simlog.scene._settings import Tolerance

_LOCAL_FRAMES, _REMOTE_FRAMES = 2000, 8
_REMOTE_THREADS = 16
_PROPERTY_COLUMNS = 6


@click.command("info")
@click.argument("path")
@click.option("--all-frames", is_flag=True, help="Look at every frame, and estimate nothing.")
@json_option
@storage_option
def command(
    path: str, all_frames: bool, as_json: bool, storage_options: dict[str, Any] | None
) -> None:
    """Show a scene's leaves, frames, properties and summary keys, or a table of scenes.

    PATH is a scene or a directory of them, on disk or at a URL. For a long scene, or one at a URL,
    shapes and sizes come from a sample of the frames, and are marked with ~.

    \b
    Example:
      simlog info runs/smoke/sim_000000
    """
    (files,) = locate(storage_options, path)
    scenes, is_directory = scenes_at(files)
    if is_directory:
        damaged = _show_directory(files, scenes, as_json)
    else:
        damaged = _show_scene(scenes[0], all_frames, as_json)
    if damaged:
        raise click.exceptions.Exit(FOUND)


def _size(files: Files) -> int:
    if isinstance(files, RemoteFiles):
        with files.request("list", "") as root:
            return sum(one["size"] or 0 for one in files.system.find(root, detail=True).values())
    size = 0
    with attempt(f"list {files.path}"):
        for parent, _, names in os.walk(files.path):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # A writer's temporary file.
                    size += os.path.getsize(f"{parent}/{name}")
    return size


def _tolerance_data(tolerance: Tolerance) -> Any:
    if isinstance(tolerance, Mapping):
        return {"leaves": {name: _tolerance_data(one) for name, one in tolerance.items()}}
    if isinstance(tolerance, Relative):
        return {"relative": tolerance.fraction}
    return None if tolerance is None else {"absolute": tolerance}


def _facts(scene: Scene, overview: Overview) -> dict[str, Any]:
    frames: Sequence[int | None] = overview.frames or [None]
    times: Sequence[float | None] = overview.times or [None]
    return {
        "path": scene.path,
        "format": scene.format,
        "compression": overview.compression,
        "tolerance": _tolerance_data(overview.tolerance),
        "bytes": _size(scene._files),
        "frames": len(overview.frames),
        "first_frame": frames[0],
        "last_frame": frames[-1],
        "first_time": times[0],
        "last_time": times[-1],
        "properties": overview.properties,
        "summaries": summary_keys(scene._files),
        "leaves": list(overview.leaves),
        "damage": list(overview.damage),
    }


def _leaf_data(leaf: Leaf, annotation: Mapping[str, Any]) -> dict[str, Any]:
    extremes = leaf.extremes()
    least = most = shape = None
    if len(extremes) == 1:
        least, most = extremes[0]
        shape = [a if a == b else None for a, b in zip(least, most, strict=True)]
    return {
        "dtype": " or ".join(leaf.types),
        "shape": shape,
        "min_shape": least,
        "max_shape": most,
        "static": leaf.static,
        "frames": leaf.frames,
        "stored_bytes": leaf.stored_bytes,
        "decoded_bytes": leaf.decoded_bytes,
        "codecs": sorted(leaf.codecs),
        "lossy": leaf.lossy > 0,
        "estimated": leaf.estimated,
        **annotation,
    }


def _tree(overview: Overview) -> Iterator[Sequence[str]]:
    """A row for each leaf, indented below a row for each container."""
    order: dict[tuple[str, ...], int] = {}

    def place(leaf: Leaf) -> list[int]:
        return [order.setdefault(leaf.path[: n + 1], len(order)) for n in range(len(leaf.path))]

    shown = set()
    for leaf in sorted(overview.leaves.values(), key=place):
        for depth, key in enumerate(leaf.path[:-1]):
            if leaf.path[: depth + 1] not in shown:
                shown.add(leaf.path[: depth + 1])
                yield ["  " * depth + key, *[""] * (len(COLUMNS) - 1)]
        label = "  " * (len(leaf.path) - 1) + leaf.path[-1]
        yield [label, *leaf.cells(overview.annotations.get(leaf.name, {}))]


def _show_scene(scene: Scene, all_frames: bool, as_json: bool) -> bool:
    overview = Overview(scene)
    usual = _LOCAL_FRAMES if scene._files.is_local else _REMOTE_FRAMES
    sample = overview.sample(None if all_frames else usual)
    with progress("reading", len(sample)) as bar:
        overview.look_at(sample, bar.update)
    facts = _facts(scene, overview)
    if as_json:
        facts["leaves"] = {
            name: _leaf_data(leaf, overview.annotations.get(name, {}))
            for name, leaf in overview.leaves.items()
        }
        say_json(facts)
        return bool(overview.damage)
    say(scene.path)
    decoded = sum(leaf.decoded_bytes for leaf in overview.leaves.values())
    rough = "~" * any(leaf.estimated for leaf in overview.leaves.values())
    unknown = overview.damage and not overview.frames
    rows = [
        ("  frames", "unknown" if unknown else overview.frames_text()),
        ("  format", overview.storage_text()),
        ("  tolerance", tolerance_text(overview.tolerance) if overview.compression else "unknown"),
        (
            "  size",
            f"{size_text(facts['bytes'])} in all files, {rough}{size_text(decoded)} decoded",
        ),
        ("  summaries", ", ".join(facts["summaries"]) or "none"),
    ]
    say_table(rows)
    if overview.leaves:
        say()
        say_table([COLUMNS, *_tree(overview)], right=(3, 4))
    if len(sample) < len(overview.frames):
        say(f"~ from {len(sample):,} of {len(overview.frames):,} frames; --all-frames looks at all")
    if overview.properties:
        say()
        values = [
            (key, shortened(value_text(one), 100)) for key, one in facts["properties"].items()
        ]
        say_table([("property", "value"), *values])
    if overview.damage:
        more = " `simlog verify` names all the damage." * (len(overview.damage) > 1)
        say(f"simlog: error: {facts['damage'][0]}{more}", error=True)
    return bool(overview.damage)


def _listed(scene: Scene) -> dict[str, Any]:
    """One scene that cannot be opened must not hide the others."""
    scene = Scene(scene._files)  # Its index is dropped again once its row is made.
    try:
        return _facts(scene, Overview(scene))
    except SimlogError as error:
        return {"path": scene.path, "damage": [str(error)]}


def _show_directory(files: Files, scenes: list[Scene], as_json: bool) -> bool:
    found = []
    pool = ThreadPoolExecutor(1 if files.is_local else _REMOTE_THREADS)
    try:
        with progress("reading", len(scenes), "scene") as bar:
            for facts in pool.map(_listed, scenes):
                found.append(facts)
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
    if as_json:
        say_json({"path": files.path, "scenes": found})
    else:
        _say_directory(files.path, found)
    return any(facts["damage"] for facts in found)


def _say_directory(path: str, found: list[dict[str, Any]]) -> None:
    readable = [facts for facts in found if "format" in facts]
    values = collections.defaultdict(list)
    for facts in readable:
        for key, value in facts["properties"].items():
            values[key].append(value_text(value))
    # What tells the runs apart gets a column. The rest is said once.
    common = [key for key, all_ in values.items() if all_ == all_[:1] * len(readable)]
    varying = [key for key in values if key not in common]
    keys = varying[:_PROPERTY_COLUMNS]
    rows: list[list[str]] = [["scene", "frames", "leaves", "size", "format", *keys]]
    for facts in found:
        cells = ["?"] * (4 + len(keys))
        if "format" in facts:
            own = facts["properties"]
            cells = [
                "?" if facts["damage"] and not facts["frames"] else f"{facts['frames']:,}",
                f"{len(facts['leaves']):,}",
                size_text(facts["bytes"]),
                facts["format"] + ", lossy" * (facts["tolerance"] is not None),
                *(shortened(value_text(own.get(key, "")), 24) for key in keys),
            ]
        rows.append([os.path.basename(facts["path"]), *cells])
    frames = counted(sum(facts["frames"] for facts in readable), "frame")
    size = size_text(sum(facts["bytes"] for facts in readable))
    say(f"{path}: {counted(len(found), 'scene')}, {frames}, {size}")
    say()
    say_table(rows, right=(1, 2, 3))
    if varying[len(keys) :]:
        say(f"These differ too, and --json has them: {', '.join(varying[len(keys) :])}")
    if common:
        say()
        shared = [(key, shortened(values[key][0], 100)) for key in common]
        say_table([("in all scenes", "value"), *shared])
    for facts in found:
        for message in facts["damage"][:1]:
            say(f"simlog: error: {message}", error=True)
