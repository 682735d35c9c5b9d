"""Keeping signal handlers out of a change, so that they find it either whole or not begun.

Python runs a handler in the main thread, between any two bytecodes, and blocking the signal does
not stop that once another thread has received it. So for the length of a change, one handler that
only takes notes stands in for the program's. Running a handler at once and queueing its calls of
simlog would lose those calls if it then ended the process.
"""

# `signal` wraps each result of `_signal` in an enum, which takes longer than a small write.
import _signal
import contextlib
import ctypes
import functools
import inspect
import itertools
import threading
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, ParamSpec, TypeVar

from simlog._storage._forks import after_fork

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Handler = Callable[[int, FrameType | None], object]

_SIGNALS = sorted(_signal.valid_signals())
_Action = ctypes.c_char * 256  # room for any system's `struct sigaction`
_sigaction = ctypes.PyDLL(None).sigaction

_installed: list[Any] = []  # what each of the signals had, when they were last looked at
_handlers: dict[int, Handler] = {}  # of those, the program's own
# Of every handler that has been seen, since one may begin by uninstalling itself.
_handler_code: set[CodeType] = set()


def _program_handlers() -> dict[int, Handler]:
    global _installed, _handlers
    if (now := list(map(_signal.getsignal, _SIGNALS))) != _installed:
        pairs = itertools.compress(zip(_SIGNALS, now, strict=True), map(callable, now))
        found = {number: one for number, one in pairs if type(one) is not _StandIn}
        _handler_code.update(filter(None, map(_code_of, found.values())))
        _installed, _handlers = now, found
    return _handlers


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    # A decorator's code is also that of the other functions that it wraps.
    function = inspect.unwrap(handler if inspect.isroutine(handler) else handler.__call__)
    return getattr(function, "__code__", None)


def _install(number: int, handler: Handler) -> None:
    """Change only Python's handler. A C library may have put one of its own before it."""
    _sigaction(number, None, action := _Action())
    _signal.signal(number, handler)
    _sigaction(number, action, None)


class _StandIn:
    """The handler that takes the place of `handlers`."""

    def __init__(self, handlers: dict[int, Handler]) -> None:
        self.handlers = handlers
        self.pending: dict[int, FrameType | None] = {}
        self.is_over = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        handler = self.handlers[number]
        # A second Ctrl-C gets through, for the sake of a disk that does not answer.
        if self.is_over or (handler is _signal.default_int_handler and number in self.pending):
            self.pending.pop(number, None)
            handler(number, frame)
        else:
            self.pending[number] = frame

    def step_down(self) -> None:
        self.is_over = True
        for number, handler in self.handlers.items():
            if _signal.getsignal(number) is self:
                _install(number, handler)

    def deliver(self) -> None:
        """Run the handlers of all pending signals, even if one raises."""
        with contextlib.ExitStack() as calls:
            for number, frame in reversed(self.pending.items()):
                calls.callback(self.handlers[number], number, frame)
            self.pending = {}


def _deferring(call: Callable[Arguments, Result], ctrl_c: bool) -> Callable[Arguments, Result]:
    @functools.wraps(call)
    def deferring(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        handlers = _program_handlers()
        if not ctrl_c and handlers.get(_signal.SIGINT) is _signal.default_int_handler:
            handlers = handlers.copy()
            del handlers[_signal.SIGINT]
        if not handlers or threading.get_ident() != threading.main_thread().ident:
            return call(*arguments, **keywords)
        stand_in = _StandIn(handlers)
        try:
            for number in handlers:
                _install(number, stand_in)
            return call(*arguments, **keywords)
        finally:
            try:
                stand_in.step_down()
            except BaseException:  # from a handler that is back already
                stand_in.step_down()
                raise
            finally:
                if stand_in.pending:
                    stand_in.deliver()

    return deferring


def uninterrupted(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make the signals that arrive during `call` wait for its end. Their handlers run then."""
    return _deferring(call, ctrl_c=True)


def handlers_wait(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The same, but for a KeyboardInterrupt. It is for calls that are very long or very short."""
    return _deferring(call, ctrl_c=False)


def is_in_handler() -> bool:
    """Whether a function that serves as a signal handler has led to this call.

    Ranks must know, to refuse a collective call there, and only the stack tells.
    """
    _program_handlers()
    callers = traceback.walk_stack(inspect.currentframe())
    return bool(_handler_code) and any(frame.f_code in _handler_code for frame, _ in callers)


@after_fork
def _step_down_in_child() -> None:
    """Another thread may have forked while the main one was in a call."""
    for handler in map(_signal.getsignal, _SIGNALS):
        if type(handler) is _StandIn:
            handler.step_down()
