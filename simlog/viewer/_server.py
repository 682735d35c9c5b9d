"""HTTP: who is let in, the page's files, and answers as bytes.

`/?token=T` is the page, and all else lies under `/T/`, so that relative addresses carry the token.
A cookie would go to every other port of the machine too. Whatever comes before is a proxy's prefix.
"""

import asyncio
import hmac
import json
import logging
import math
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

import numpy as np
from aiohttp import web

from simlog.errors import InputError, SimlogError
from simlog.viewer import (
    _comparing,
    _curves,
    _faults,
    _pictures,
    _probing,
    _scales,
    _timeline,
)
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question, parse

_ANSWERS: dict[str, Callable[[Library, Question], Answer]] = {
    "pulse": Library.pulse,
    "table": Library.table,
    "run": _timeline.contents,
    "overview": _timeline.overview,
    "moment": _timeline.moment,
    "counterpart": _timeline.counterpart,
    "fault": _faults.fault,
    "damage": _faults.damage,
    "picture": _pictures.picture,
    "probe": _probing.probe,
    "range": _scales.over_run,
    "series": _curves.series,
    "instant": _curves.instant,
    "text": _curves.text,
    "parting": _comparing.parting,
}
_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml", "html": "text/html"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_LONGEST_URL = 1 << 15
_WORKERS, _MOST_WAITING = 4, 64


class Server:
    def __init__(self, library: Library, token: str, host: str | None) -> None:
        self._library, self._token = library, token
        self._hosts = {"localhost", "127.0.0.1", "[::1]", host}
        self._files = {
            one.name: one.read_bytes()
            for one in (resources.files("simlog.viewer") / "page").iterdir()
            if one.name.rpartition(".")[2] in _TYPES
        }
        self._index = self._files.pop("index.html").replace(b"{token}", token.encode())
        self._workers = ThreadPoolExecutor(_WORKERS, "simlog-view")
        self._waiting = 0

    async def start(self, listener: socket.socket) -> None:
        application = web.Application()
        application.router.add_get("/{path:.*}", self._handle)
        application.on_response_prepare.append(_add_headers)
        # A request that the page has given up is dropped, if its work has not begun.
        self._runner = web.AppRunner(
            application,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.1,
            max_line_size=_LONGEST_URL,
        )
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()

    async def stop(self) -> None:
        await self._runner.cleanup()
        self._workers.shutdown(wait=False, cancel_futures=True)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        host, _, port = (given := request.headers.get("Host", "").lower()).rpartition(":")
        if (host if port.isdecimal() else given) not in self._hosts:
            raise web.HTTPForbidden(text="Unknown host. Behind a proxy, give --public-url.")
        *_, folder, name = request.path.split("/")
        token = folder if name else request.query.get("token", "")
        if not hmac.compare_digest(token.encode(errors="replace"), self._token.encode()):
            raise web.HTTPForbidden(text="Open the whole URL that simlog view printed.")
        try:
            if name == "ask":
                return await self._ask(parse(request.query.get("q", "")))
            if name == "csv":
                return await self._csv(request, parse(request.query.get("q", ""))[0])
        except SimlogError as error:
            raise web.HTTPBadRequest(text=ascii(str(error))[1:-1]) from None
        if name and name not in self._files:
            raise web.HTTPNotFound
        kind = _TYPES[name.rpartition(".")[2] or "html"]
        body = self._files.get(name, self._index)
        return web.Response(body=body, content_type=kind, charset="utf-8")

    async def _work(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._waiting += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._workers, function, *arguments)
        finally:
            self._waiting -= 1

    async def _ask(self, questions: list[Question]) -> web.Response:
        if unknown := {one.ask for one in questions} - _ANSWERS.keys():
            raise InputError(f"There is no question {unknown.pop()!r}.")
        if self._waiting > _MOST_WAITING:
            raise web.HTTPTooManyRequests(text="The server is busy.")
        answers = await asyncio.gather(*(self._work(self._answer, one) for one in questions))
        return web.Response(body=packed(answers), content_type="application/octet-stream")

    def _answer(self, question: Question) -> Answer:
        try:
            with np.errstate(all="ignore"):  # What overflows is shown as such.
                return _ANSWERS[question.ask](self._library, question)
        except (SimlogError, MemoryError) as error:
            return {"error": str(error) or "The server is out of memory."}
        except Exception as error:  # One panel's failure must not blank the others.
            logging.getLogger("simlog").exception("Cannot answer %r", question)
            return {"error": f"simlog has failed, with {error!r}. The server's output says more."}

    async def _csv(self, request: web.Request, question: Question) -> web.StreamResponse:
        parts = _curves.csv_parts(self._library, question)
        part = await self._work(next, parts)  # An error can still be a status.
        response = web.StreamResponse(headers={"Content-Type": "text/csv; charset=utf-8"})
        await response.prepare(request)
        while part is not None:
            await response.write(part.encode(errors="backslashreplace"))
            part = await self._work(next, parts, None)
        return response


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def packed(answers: list[Answer]) -> bytes:
    """The length of some JSON, that JSON, and then the arrays that it points to. See api.js."""
    body = bytearray()

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            body.extend(bytes(-len(body) % 8))
            start, is_bytes = len(body), value.dtype == np.uint8
            body.extend(value.astype(np.uint8 if is_bytes else "<f8", copy=False).tobytes())
            return {"$array": [start, value.size, is_bytes]}
        if isinstance(value, dict):
            return {key: plain(one) for key, one in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        value = value.item() if isinstance(value, np.generic) else value
        return None if isinstance(value, float) and not math.isfinite(value) else value

    head = json.dumps(plain(answers)).encode()
    head += b" " * (-(len(head) + 4) % 8)
    return len(head).to_bytes(4, "little") + head + body
