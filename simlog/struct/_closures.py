"""What a function can change between its calls: its object, its closure and its attributes."""

import contextlib
import dis
import functools
import inspect
import numbers
import sys
import types
import zlib
from collections.abc import Mapping
from typing import Any

from simlog.struct._rebuild import Kind

# Its code is the script's, so it has no children, but only other attributes.
FUNCTION = Kind(lambda function: {}, lambda function, children: function, keeps_attributes=True)
METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_DEFAULTS = ("__defaults__", "__kwdefaults__")


def held_by(function: Any) -> dict[str, Any]:
    """By name. A number that the function only reads is part of its code, and is not among them."""
    if isinstance(function, METHODS):
        return {"__self__": function.__self__} if _can_change(function.__self__) else {}
    assigned, held = _assigned(function.__code__), {}
    for name, cell in _cells(function).items():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            if name in assigned or _can_change(cell.cell_contents):
                held[name] = cell.cell_contents
    for name in _DEFAULTS:
        if _can_change(getattr(function, name)):
            held[name] = getattr(function, name)
    return held | {name: one for name, one in vars(function).items() if not name.startswith("_")}


def lent_to(function: Any) -> list[Any]:
    """The objects that it was given, and can change but not replace. The script may hold them."""
    if isinstance(function, functools.partial):
        return [*function.args, *function.keywords.values()]
    if isinstance(function, METHODS):
        return [function.__self__]
    read = _cells(function).keys() - _assigned(function.__code__)
    lent = [one for name, one in held_by(function).items() if name in read]
    return [*lent, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def set_held(function: types.FunctionType, values: Mapping[str, Any]) -> None:
    cells = _cells(function)
    for name, value in values.items():
        if name in cells:
            cells[name].cell_contents = value
        else:
            setattr(function, name, value)


def bound_to(method: Any, owner: Any) -> Any:
    """The same method of `owner`."""
    if owner is method.__self__:
        return method
    if isinstance(method, types.MethodType):
        return types.MethodType(method.__func__, owner)
    return getattr(owner, method.__name__)


def function_name(function: Any) -> str:
    """`module:name`. A digest follows where many share a name, as lambdas and closures do."""
    module = getattr(function, "__module__", None) or type(function).__module__
    name = f"{module}:{getattr(function, '__qualname__', getattr(function, '__name__', ''))}"
    inner = inspect.unwrap(function)
    if "<" not in name or not isinstance(inner, types.FunctionType):
        return name
    code, cells = inner.__code__, _cells(inner)
    values = [*code.co_consts, *(inner.__defaults__ or ())]
    if maker := getattr(inspect.unwrap(_look_up(name.partition(".<")[0])), "__code__", None):
        for variable in sorted(cells.keys() - _varying(maker) - _assigned(code)):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                values.append(cells[variable].cell_contents)
    parts: list[Any] = [one for one in values if isinstance(one, numbers.Number)]
    if code.co_name == "<lambda>":
        parts += [code.co_code, code.co_names, [one for one in code.co_consts if type(one) is str]]
    return f"{name}#{zlib.crc32(repr(parts).encode()):x}"


def function_named(name: str) -> Any:
    """The one that a module of the program has under this name, or None."""
    module, _, path = name.partition(":")
    found = [_look_up(name)]
    if path.startswith("<lambda>"):
        found = list(filter(inspect.isfunction, vars(sys.modules.get(module, types)).values()))
    return next((one for one in found if callable(one) and function_name(one) == name), None)


def _look_up(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):  # A module's `__getattr__` might import.
        found = getattr(found, part) if part in getattr(found, "__dict__", ()) else None
    return found


@functools.lru_cache(maxsize=1024)
def _varying(maker: types.CodeType) -> frozenset[str]:
    """The variables that may change after this function has made a closure over them."""
    steps = list(dis.get_instructions(maker))
    has_loop = any("BACKWARD" in one.opname for one in steps)
    names = {one.argval for one in steps if has_loop and one.opname == "STORE_DEREF"}
    inner = (_assigned(one) for one in maker.co_consts if isinstance(one, types.CodeType))
    return frozenset(names.union(*inner))


def _cells(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


@functools.lru_cache(maxsize=1024)
def _assigned(code: types.CodeType) -> frozenset[str]:
    """The variables that it, or a function in it, declares `nonlocal` and assigns."""
    if not code.co_freevars:
        return frozenset()
    names = {one.argval for one in dis.get_instructions(code) if one.opname == "STORE_DEREF"}
    inner = (_assigned(one) for one in code.co_consts if isinstance(one, types.CodeType))
    return frozenset(names.union(*inner))


def _can_change(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(_can_change, value))
    is_jax_array = type(value).__module__.startswith("jaxlib")
    is_value = isinstance(value, numbers.Number | str | bytes | type | types.ModuleType | None)
    return not (is_value or is_jax_array)
