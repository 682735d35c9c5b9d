"""`simlog view`."""

import contextlib
import html
import os
import sys
import threading
import webbrowser
from typing import Any

import click

from simlog import viewer
from simlog._storage import scratch
from simlog.cli._options import reading_options, storage_option
from simlog.cli._terminal import say, until_stopped


@click.command
@click.argument("path")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
@click.option(
    "--public-url",
    metavar="URL",
    help="Where a proxy shows the server, such as https://hub.example.org/proxy/{port}/.",
)
@reading_options
@storage_option
def view(path: str, no_browser: bool, **options: Any) -> None:
    """Play, probe and compare runs in a browser, until Ctrl-C.

    PATH is a scene, a directory of them, a URL, or another program's files. The server only reads,
    listens on 127.0.0.1, and answers only to the token in the URL that it prints first.

    \b
    Example:
      simlog view runs
    """
    with until_stopped() as resources:
        server = resources.enter_context(viewer.view(path, **options))
        say(server.url)
        say("Ctrl-C ends it. From another machine, forward that port with ssh -L.")
        if not no_browser:
            _open(server.url, resources)
        server.wait()


def _open(url: str, resources: contextlib.ExitStack) -> None:
    if not os.environ.get("BROWSER"):
        has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if sys.platform == "linux" and not has_screen:
            return  # A text browser would take over the terminal.
        # Other users can read a browser's command line, so the token goes through a private file.
        folder = resources.enter_context(scratch())
        page = f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">'
        folder.write("view.html", [page.encode()])
        url = f"file://{folder.path}/view.html"
    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
