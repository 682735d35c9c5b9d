"""Keeping signal handlers out of a change, so that they find it either whole or not begun.

Python runs a handler in the main thread, between any two bytecodes, and blocking the signal does
not stop that once another thread has received it. So the handlers are exchanged for a while.
"""

import _signal
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, ParamSpec, TypeVar

from simlog._storage._forks import after_fork

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Handler = Callable[[int, FrameType | None], object]

# `signal` wraps each result of `_signal` in an enum, which takes longer than a small write.
_SIGNALS = sorted(_signal.valid_signals())
_Action = ctypes.c_char * 256  # room for any system's `struct sigaction`
_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *arguments: None

_seen: list[Any] = []  # the handlers of all signals, when they were last looked at
_handled: tuple[dict[int, Handler], ...] = ()  # those that Python runs, without and with Ctrl-C's
_handler_code: set[CodeType] = set()  # of all that have been seen
_deferrals: list["_Deferral"] = []


def _handlers(with_ctrl_c: bool) -> dict[int, Handler]:
    global _seen, _handled
    if (now := list(map(_signal.getsignal, _SIGNALS))) != _seen:
        pairs = zip(_SIGNALS, now, strict=True)
        found = {n: one for n, one in pairs if callable(one) and type(one) is not _Deferral}
        _handler_code.update(filter(None, map(_code_of, found.values())))
        others = {n: one for n, one in found.items() if one is not _signal.default_int_handler}
        _seen, _handled = now, (others, found)
    return _handled[with_ctrl_c]


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(handler.__call__, "__code__", None)


def _install(number: int, handler: Handler) -> None:
    """Change only Python's handler. A C library may have put one of its own before it."""
    _sigaction(number, None, action := _Action())
    _signal.signal(number, handler)
    _sigaction(number, action, None)


class _Deferral:
    """The handler that stands in for all others."""

    def __init__(self, handlers: dict[int, Handler], has_ctrl_c: bool) -> None:
        self.handlers, self.has_ctrl_c = handlers, has_ctrl_c
        self.pending: dict[int, None] = {}
        self.is_over = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        handler = self.handlers[number]
        # A second Ctrl-C gets through, for the sake of a disk that does not answer.
        if self.is_over or (handler is _signal.default_int_handler and number in self.pending):
            self.pending.pop(number, None)
            handler(number, frame)
        else:
            self.pending[number] = None

    def end(self) -> None:
        if self in _deferrals:
            _deferrals.remove(self)
        self.is_over = True
        for number, handler in self.handlers.items():
            if _signal.getsignal(number) is self:
                _install(number, handler)

    def deliver(self) -> None:
        try:
            if self.pending:
                self(next(iter(self.pending)), sys._getframe())
        finally:
            if self.pending:
                self.deliver()


def _deferring(call: Callable[Arguments, Result], ctrl_c: bool) -> Callable[Arguments, Result]:
    @functools.wraps(call)
    def deferring(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if (
            (_deferrals and _deferrals[-1].has_ctrl_c >= ctrl_c)
            or threading.get_ident() != threading.main_thread().ident
            or not (handlers := _handlers(ctrl_c))
        ):
            return call(*arguments, **keywords)
        deferral = _Deferral(handlers, ctrl_c)
        try:
            for number in handlers:
                _install(number, deferral)
            _deferrals.append(deferral)
            return call(*arguments, **keywords)
        finally:
            try:
                deferral.end()
            except BaseException:  # from a handler that is back already
                deferral.end()
                raise
            finally:
                deferral.deliver()

    return deferring


def uninterrupted(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make the signals that arrive during `call` wait for its end. Their handlers run then."""
    return _deferring(call, ctrl_c=True)


def handlers_wait(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The same, but for a KeyboardInterrupt. It is for calls that are very long or very short."""
    return _deferring(call, ctrl_c=False)


def is_in_handler() -> bool:
    """Whether a signal handler has led to this call."""
    if not _deferrals:
        _handlers(True)
    frame = sys._getframe()
    while _handler_code and (caller := frame.f_back) is not None:
        if frame.f_code is _Deferral.__call__.__code__:
            return True
        # A program may call its handler like any function, but only a signal gives it that frame.
        if frame.f_code in _handler_code:
            values = list(frame.f_locals.values())
            values += [one for value in values if type(value) is tuple for one in value]
            if any(value is caller for value in values):
                return True
        frame = caller
    return False


@after_fork
def _end_in_child() -> None:
    """Another thread may have forked while the main one was in a call."""
    while _deferrals:
        _deferrals[-1].end()
