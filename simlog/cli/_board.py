"""`simlog board`."""

from typing import Any

import click

from simlog._storage import is_url, scratch
from simlog._store import copy_named_files, event_files, is_scene
from simlog.cli._options import storage_option
from simlog.cli._terminal import say, until_stopped
from simlog.errors import SceneNotFoundError
from simlog.summary import LaunchError, Tensorboard
from simlog.tools import locate


@click.command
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
def board(path: str, port: int, reload: float, storage_options: dict[str, Any] | None) -> None:
    """Serve the summaries of a scene or a directory with TensorBoard, until Ctrl-C.

    The server listens on 127.0.0.1 only. From a URL, the summaries are downloaded once.

    \b
    Example:
      simlog board runs/smoke
    """
    (storage,) = locate(storage_options, path)
    if storage.list() is None:
        raise SceneNotFoundError(f"There is no directory {storage.path}.")
    # In a scene, the runs are then named after their keys alone.
    folder = "summary" if is_scene(storage) else ""
    names = event_files(storage, folder)
    if not names:
        say(f"simlog: warning: {storage.path} has no summaries so far.", error=True)
    with until_stopped() as resources:
        root = storage.path
        if is_url(path):
            downloads = resources.enter_context(scratch())
            copy_named_files(storage, names, downloads)
            root = downloads.path
        server = resources.enter_context(Tensorboard(f"{root}/{folder}", port, reload))
        say(f"TensorBoard for {storage.path} is at {server.url} (Ctrl-C ends it)")
        server.wait()
        raise LaunchError(f"TensorBoard for {storage.path} has ended by itself.")
