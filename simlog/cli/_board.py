"""`simlog board`."""

import contextlib
import signal
import sys
import tempfile
from typing import Any

import click

from simlog.cli._options import locate, storage_option
from simlog.cli._terminal import say
from simlog.errors import SceneNotFoundError
from simlog.export._copy import copy_named_files
from simlog.scene import _directory
from simlog.scene._overview import event_files
from simlog.summary import Tensorboard
from simlog.summary._tensorboard import LaunchError


@click.command("board")
@click.argument("path")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=6006,
    show_default=True,
    help="If it is busy, or 0, a free one is used.",
)
@click.option(
    "--reload",
    type=float,
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How often to look for new summaries.",
)
@storage_option
def command(path: str, port: int, reload: float, storage_options: dict[str, Any] | None) -> None:
    """Serve the summaries of a scene or a directory with TensorBoard, until Ctrl-C.

    The server listens on 127.0.0.1 only. From a URL, the summaries are downloaded once.

    \b
    Example:
      simlog board runs/smoke
    """
    (files,) = locate(storage_options, path)
    if files.list() is None:
        raise SceneNotFoundError(f"There is no directory {files.path}.")
    # In a scene, the runs are then named after their keys alone.
    folder = "summary" if _directory.is_scene(files) else ""
    names = event_files(files, folder)
    if not names:
        say(f"simlog: warning: {files.path} has no summaries so far.", error=True)
    with contextlib.ExitStack() as resources, contextlib.suppress(KeyboardInterrupt):
        # The default action would leave the download behind.
        before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
        resources.callback(signal.signal, signal.SIGTERM, before)
        root = files.path
        if not files.is_local:
            root = resources.enter_context(tempfile.TemporaryDirectory(prefix="simlog-board-"))
            copy_named_files(files, names, root)
        board = resources.enter_context(Tensorboard(f"{root}/{folder}", port, reload))
        say(f"TensorBoard for {files.path} is at {board.url} (Ctrl-C ends it)")
        board.wait()
        raise LaunchError(f"TensorBoard for {files.path} has ended by itself.")
