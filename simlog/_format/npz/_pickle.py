"""The pickles in PhiFlow's files, read as plain data.

`pickle` itself is never run, not even with a list of allowed names: NumPy's constructors trust the
state that a pickle gives them. The instructions are interpreted here, and the four NumPy names that
PhiFlow needs are only labels.
"""

import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from simlog._model import checked_text
from simlog.errors import UNPARSABLE, Malformed

_CONSTRUCTORS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *(
        (f"numpy.{core}.multiarray", name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
}
_LITERAL = re.compile(r"(SHORT_)?BIN(INT[12]?|FLOAT|UNICODE|BYTES)|LONG1")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_DTYPE = re.compile(r"[biufcUS]\d{1,4}")
_MAX_VALUES = 1 << 20


@dataclass(eq=False)
class _Call:
    """A NumPy constructor, with the arguments and the state that the pickle would give it."""

    name: str
    arguments: Any = None
    state: Any = None


def loads(data: bytes) -> Any:
    """Arrays become lists. Raises Malformed for all but containers, numbers, text and arrays."""
    try:
        return _Converter().plain(_run(data))
    except UNPARSABLE as error:
        raise Malformed("its pickle is malformed") from error


def _run(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int | None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        taken, stack[start:] = stack[start:], []
        return taken

    for instruction, argument, _ in pickletools.genops(data):
        match name := instruction.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if _LITERAL.fullmatch(name):
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if name == "EMPTY_LIST" else {})
            case "MARK":
                marks.append(len(stack))
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(take(None if name == "TUPLE" else int(name[-1]))))
            case "APPEND" | "APPENDS":
                items = take(1 if name == "APPEND" else None)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = take(2 if name == "SETITEM" else None)
                stack[-1].update(zip(map(_key, items[::2]), items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_constructor(take(2) if argument is None else argument.split(" ")))
            case "REDUCE":
                function, arguments = take(2)
                stack.append(_Call(function.name, arguments))
            case "BUILD":
                (stack[-1].state,) = take(1)
            case _:
                raise Malformed(f"its pickle uses the instruction {name}, which is never run")
    return stack.pop()


def _key(key: Any) -> Any:
    if not all(type(part) in (str, int, bool) for part in (key if type(key) is tuple else [key])):
        raise TypeError("a key is not plain")
    return key


def _constructor(path: list[Any]) -> _Call:
    if _key(tuple(path)) not in _CONSTRUCTORS:
        raise Malformed(f"its pickle refers to {'.'.join(path)[:80]}, which is never run")
    return _Call(path[1])


class _Converter:
    """It counts, because shared references let a short pickle describe an enormous tree."""

    def __init__(self) -> None:
        self._left = _MAX_VALUES

    def _spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise Malformed("its pickle holds too many values")

    def plain(self, value: Any) -> Any:
        self._spend(len(value) + 1 if type(value) in (str, bytes) else 1)
        if type(value) is dict:
            self._spend(sum(len(str(key)) for key in value))
            return {key: self.plain(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return [self.plain(item) for item in value]
        return self._array(value) if type(value) is _Call else value

    def _array(self, call: _Call) -> Any:
        shape, fortran = (), False
        if call.name == "scalar":
            dtype, content = call.arguments
        else:
            _, shape, dtype, fortran, content = call.state
        code, order = dtype.arguments[0], dtype.state[1]
        if code in ("O4", "O8"):
            values = np.fromiter(map(self.plain, content), object)
            fortran = False  # Objects are listed in C order whatever the array's own.
        elif _DTYPE.fullmatch(code) and order in ("<", ">", "|"):
            self._spend(len(content))
            values = checked_text(np.frombuffer(content, order + code))
        else:
            raise TypeError("an array is not of numbers, text or objects")
        if 0 in shape:
            return []
        return values.reshape(shape, order="F" if fortran else "C").tolist()
