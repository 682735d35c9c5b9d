"""The command `compact`."""

import sys

import click

from simlog._model import counted, size_text
from simlog.cli._options import parse_frames
from simlog.cli._terminal import say
from simlog.scene import Scene, frames_to_drop, storage_of, store_of
from simlog.scene import compact as compact_scene
from simlog.tools import bar, locate


def _size(scene: Scene) -> int:
    return sum(file.size for file in storage_of(scene).walk().values())


@click.command
@click.argument("scenes", metavar="SCENE...", nargs=-1, required=True)
@click.option(
    "--keep",
    metavar="FRAMES",
    type=parse_frames,
    help="Delete all frames but these: numbers such as 0,10,-1, or a slice of their positions, "
    "such as ::10 or -5:.",
)
def compact(scenes: tuple[str, ...], keep: slice | list[int] | None) -> None:
    """Free the room of rewound and replaced frames in each SCENE, in place.

    No value changes, and an interruption loses nothing. The scene must have no other writer.

    \b
    Example:
      simlog compact runs/smoke/sim_000000 --keep ::10
    """
    opened = [Scene.at(place.path) for place in locate(None, *scenes)]
    for scene in opened:  # A selection that does not suit one scene must change none.
        frames_to_drop([store_of(scene)], keep)
    for scene in opened:
        frames, size = len(scene.frames), _size(scene)
        with scene, bar(sys.stderr.isatty(), "compacting", frames) as steps:
            compact_scene(scene, keep, steps.update)
        kept = f"{len(scene.frames):,} of {counted(frames, 'frame')} kept"
        say(f"{scene.path}: {kept}, {size_text(size)} before, {size_text(_size(scene))} now")
