"""Starting and ending the server."""

import asyncio
import html
import secrets
import socket
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import urlsplit

from simlog._foreign import Opener
from simlog._storage import attempt
from simlog.errors import InputError, InputTypeError, import_extra
from simlog.viewer._finding import Finder
from simlog.viewer._library import Library


class Viewer:
    """A running server, from `simlog.view`. It ends with `close`, or with the process.

    It is a context manager, and as the value of a notebook's cell it shows the page.

    Attributes:
        url: The page's address. Whoever has it can read the runs, as it holds the token.
    """

    def __init__(self, library: Library, port: int, public_url: str | None) -> None:
        """A private constructor."""
        from simlog.viewer._server import Server

        with attempt(f"listen on port {port} (0 takes a free one)"):
            listener = socket.create_server(("127.0.0.1", port))
        token, port = secrets.token_hex(24), listener.getsockname()[1]
        base = (public_url or "http://127.0.0.1:{port}").replace("{port}", str(port))
        self.url = f"{base.rstrip('/')}/?token={token}"
        self._ended = threading.Event()
        self._closing = threading.Lock()
        self._server = Server(library, token, urlsplit(base).hostname)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name="simlog-view", daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._server.start(listener), self._loop).result()

    def _serve(self) -> None:
        self._loop.run_forever()
        self._loop.close()
        self._ended.set()

    def wait(self) -> None:
        """Block until Ctrl-C, or until another thread calls `close`. It keeps a script serving."""
        self._ended.wait()

    def close(self) -> None:
        """End the server and free its port. A second call does nothing."""
        with self._closing:
            if not self._ended.is_set():
                asyncio.run_coroutine_threadsafe(self._server.stop(), self._loop).result()
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._ended.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer {'closed' if self._ended.is_set() else f'at {self.url}'}>"

    def _repr_html_(self) -> str:
        if self._ended.is_set():
            return html.escape(repr(self))
        url = html.escape(self.url)
        return (
            f'<iframe src="{url}" title="simlog view" allow="clipboard-write" '
            'style="width:100%;height:680px;border:1px solid #8884"></iframe>'
            f'<a href="{url}" target="_blank" rel="noreferrer">Open in a tab</a>'
        )


def view(
    path: Any,
    *,
    port: int = 0,
    public_url: str | None = None,
    layout: str | None = None,
    time_axis: int | str | None = None,
    scene_axis: int | str | None = None,
    static: str | Iterable[str] = (),
    decode: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Viewer:
    """Serve runs to a browser, from a thread of this process. It needs the `view` extra.

    The server only reads, listens on 127.0.0.1, and answers only to the token in its URL.

    Args:
        path: A scene, a directory of them, a URL, or anything else that `Dataset.open` reads.
        port: 0 takes a free one.
        public_url: Where a proxy shows the server, such as
            "https://hub.example.org/user/me/proxy/{port}/". That host is then let in too.
        layout: For other programs' files, which are read in place as by `Dataset.open`.
        time_axis: Likewise.
        scene_axis: Likewise.
        static: Likewise.
        decode: Likewise.
        storage_options: For a URL, as fsspec takes them.

    Returns:
        A `Viewer`, with `.url` and `.close()`. It is a context manager, and shows in a notebook.

    Raises:
        SceneNotFoundError: There is nothing at `path`. An empty directory is watched for scenes.
        StorageError: The port is taken.
        InputError: An option has a value that cannot be used.

    Examples:
        >>> with simlog.Scene.open("runs/wave") as scene:
        ...     scene.write({"u": np.sin(np.arange(64))})
        >>> with simlog.view("runs") as viewer:  # `viewer.wait()` would serve until Ctrl-C
        ...     viewer.url
        'http://127.0.0.1:.../?token=...'
    """
    if not isinstance(port, int) or isinstance(port, bool):
        raise InputTypeError(f"port must be a whole number, not {port!r}.")
    if not 0 <= port < 1 << 16:
        raise InputError(f"port must be from 0 to 65535, not {port}.")
    if public_url is not None and not str(public_url).startswith(("http://", "https://")):
        raise InputError(f"public_url must start with http:// or https://, not {public_url!r}.")
    import_extra("aiohttp", "view")
    opener = Opener(layout, time_axis, scene_axis, static, decode, storage_options)
    return Viewer(Library(Finder(path, opener)), port, public_url)
