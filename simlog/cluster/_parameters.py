"""Parameter sets: spelling out a grid, and telling whether two sets are the same."""

import inspect
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from simlog._model import checked_properties, to_json
from simlog.errors import InputError, InputTypeError
from simlog.struct import Trace

_MOST_SETS = 1_000_000


class ParameterSet(NamedTuple):
    values: dict[str, Any]  # as the user gave them
    described: dict[str, Any]  # as JSON data with exact values, by which stored runs are known
    key: str
    properties: dict[str, Any]  # the same as people read it: a float32 of 0.01 is 0.01


def key_of(described: Any) -> str:
    """Text that is the same for equal values, whatever their order and their types."""
    return json.dumps(_canonical(described), sort_keys=True)


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parameter_sets(parameters: Any) -> list[ParameterSet]:
    if isinstance(parameters, Mapping):
        axes = [_axis(name, values) for name, values in parameters.items()]
        _require_few(math.prod(map(len, axes)))
        rows = itertools.product(*axes) if axes else ()
        parameters = [dict(zip(parameters, row, strict=True)) for row in rows]
    if not _is_ordered(parameters):
        raise InputTypeError(
            f"parameters must be a list of dicts, or a dict of lists, not {parameters!r}."
        )
    sets = [_checked(values) for values in _listed(parameters)]
    if not sets:
        raise InputError("parameters holds no parameter set, so there is nothing to run.")
    first: dict[str, int] = {}
    for position, one in enumerate(sets):
        if first.setdefault(one.key, position) != position:
            raise InputError(
                f"The parameter sets {first[one.key]} and {position} are the same, "
                f"{one.described}, and a set has one scene. Drop one, or tell them apart with a "
                "parameter such as seed."
            )
    return sets


def _listed(values: Iterable[Any]) -> list[Any]:
    listed = list(itertools.islice(values, _MOST_SETS + 1))
    _require_few(len(listed))
    return listed


def _require_few(count: int) -> None:
    if count > _MOST_SETS:
        raise InputError(
            f"A sweep takes at most {_MOST_SETS:,} parameter sets, since each gets a scene before "
            "any is run. Let one run cover several, or sweep them in parts."
        )


def _is_ordered(values: Any) -> bool:
    unfit = isinstance(values, str | bytes | Mapping | Set) or getattr(values, "ndim", 1) == 0
    return isinstance(values, Iterable) and not unfit


def _axis(name: Any, values: Any) -> list[Any]:
    if not _is_ordered(values):
        raise InputTypeError(
            f"In a grid each parameter has a list of values, and {name!r} has {values!r}. "
            "For a value that all runs share, give a list of one."
        )
    if not (listed := _listed(values)):
        raise InputError(f"The parameter {name!r} has no values, so the grid is empty.")
    return listed


def _checked(values: Any) -> ParameterSet:
    from simlog.summary import hparams_summary

    if not isinstance(values, Mapping):
        raise InputTypeError(f"A parameter set is a dict, not {values!r}.")
    for name in values:
        if not isinstance(name, str):
            raise InputTypeError(f"A parameter's name is a str, not {name!r}.")
    try:
        described = to_json(Trace(dict(values)), "parameter", widen=True)
    except InputTypeError as error:
        error.add_note("In a sweep, pass a name or a number, and let simulate look the object up.")
        raise
    hparams_summary(described)  # It refuses two values with one dotted name.
    properties = checked_properties(dict(values))
    return ParameterSet(dict(values), described, key_of(described), properties)


def require_fit(simulate: Callable[..., object], sets: Sequence[ParameterSet]) -> None:
    """A misspelt name must fail before it leaves scenes that no run can ever finish."""
    if not callable(simulate):
        raise InputTypeError(f"simulate must be a function, not {simulate!r}.")
    try:
        # A decorator may take other arguments than the function that it wraps.
        signature = inspect.signature(simulate, follow_wrapped=False)
    except ValueError:  # Some compiled functions have none.
        return
    for names in dict.fromkeys(tuple(one.values) for one in sets):
        try:
            signature.bind(None, **dict.fromkeys(names))
        except TypeError as error:
            arguments = ", ".join(["scene", *(f"{name}=..." for name in names)])
            raise InputTypeError(
                f"Cannot call simulate({arguments}): {error}. Its signature is {signature}."
            ) from None
