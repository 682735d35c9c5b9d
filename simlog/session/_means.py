"""Running means over simulated time, by the trapezoid rule."""

import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import is_numeric
from simlog.arrays import Encoded, Shard, adapter_of, framework_of
from simlog.errors import InputError, InputTypeError
from simlog.struct import Trace, Walk, where

_WALK = Walk()


class _Numbers(NamedTuple):
    """The numbers in one leaf."""

    array: NDArray[Any]  # perhaps masked
    meaning: object  # what else must stay the same for a mean to make sense, such as the unit
    wrapped: Callable[[NDArray[Any]], Any]  # gives such a leaf with other numbers in it

    @property
    def form(self) -> tuple[Any, ...]:
        array = self.array
        return (
            array.shape,
            array.dtype.kind == "c",
            isinstance(array, np.ma.MaskedArray),
            self.meaning,
        )


def _numbers(value: Any, place: Trace) -> _Numbers:
    if type(value) is np.ndarray and value.dtype.kind in "fiubc":
        return _Numbers(value, None, _bare)
    adapter = None if isinstance(value, np.ma.MaskedArray) else adapter_of(value)
    if isinstance(value, Shard):
        found = _in_shard(value, place)
    elif adapter is None:
        found = _Numbers(value, None, _bare)
    else:
        found = _in_object(value, adapter)
    if isinstance(found.array, int | float | complex | np.generic):
        found = found._replace(array=np.asarray(found.array))
    if not (isinstance(found.array, np.ndarray) and is_numeric(found.array.dtype)):
        raise _refusal(place, f"this {type(value).__name__} is not a number or one array of them")
    return found


def _bare(mean: NDArray[Any]) -> Any:
    return mean if mean.ndim or np.ma.isMaskedArray(mean) else mean.item()


def _in_shard(shard: Shard, place: Trace) -> _Numbers:
    if shard.start is None:
        raise _refusal(place, "a Shard without a start and a shape has no cells that stay")
    local = _numbers(shard.local, place)
    return _Numbers(
        local.array,
        (local.meaning, np.ravel(shard.start).tolist()),
        lambda mean: Shard(local.wrapped(mean), shard.start, shard.shape),
    )


def _in_object(value: Any, adapter: Any) -> _Numbers:
    """A framework's array becomes NumPy's. Any other keeps its unit, its axes and its labels."""
    content, about = adapter.encode(value)
    if framework_of(adapter) and not about:
        return _Numbers(content, None, _bare)
    if not (isinstance(content, dict) and "values" in content):
        return _Numbers(content, about, lambda mean: adapter.decode(value, Encoded(mean, about)))
    main = content["values"]
    main = main if isinstance(main, Encoded) else Encoded(main)

    def wrapped(mean: NDArray[Any]) -> Any:
        part = Encoded(mean, main.about) if main.about else mean
        return adapter.decode(value, Encoded(content | {"values": part}, about))

    return _Numbers(main.content, (about, main.about), wrapped)


def _refusal(place: Trace, reason: str) -> InputTypeError:
    return InputTypeError(
        f"Cannot average what is at {where(place)}: {reason}. Fetch arrays for the mean, and "
        "record the rest with another call of record."
    )


class _Sum:
    """Of one leaf. A sample is added once the next has come, as only then is its weight known."""

    def __init__(self, first: _Numbers) -> None:
        array = first.array
        self.form = first.form
        self.total: NDArray[Any] = np.zeros(
            array.shape, np.complex128 if array.dtype.kind == "c" else np.float64
        )
        self.missing = np.zeros(array.shape, bool) if np.ma.isMaskedArray(array) else None
        self._last = np.empty_like(self.total)  # a copy, as the next step may change the solver's
        self.keep(first)

    def keep(self, numbers: _Numbers) -> None:
        self._numbers = numbers
        if self.missing is None:
            self._last[...] = numbers.array
        else:
            self._last[...] = np.ma.filled(numbers.array, 0)
            self.missing |= np.ma.getmaskarray(numbers.array)

    def add_last(self, weight: float) -> None:
        """It uses the copy up, so `keep` must follow."""
        if weight != 1:
            self._last *= weight
        self.total += self._last

    def take_mean(self, weights: float) -> Any:
        """As a leaf like the last sample. The next sum starts with that sample."""
        mean: NDArray[Any] = np.asarray(self.total / weights)
        self.total[...] = 0
        if self.missing is not None:
            mean, self.missing = np.ma.MaskedArray(mean, self.missing), np.zeros_like(self.missing)
        self.keep(self._numbers)
        return self._numbers.wrapped(mean)


class Mean:
    """The mean of a struct since it was last taken.

    Weights count in units of the window's first step, so that even steps need no multiplication.

    Attributes:
        is_whole: Whether the window has been sampled from its start.
    """

    def __init__(self, first: Any, time: float, *, is_whole: bool) -> None:
        self.is_whole = is_whole
        self._result, self._time = first, time
        self._leaves = list(_WALK.leaves(Trace(first)))
        self._sums = {one.path(): _Sum(_numbers(one.value, one)) for one in self._leaves}
        self._unit = 0.0  # none before the window's first step
        self._weights = 0.0  # of the samples that have been added
        self._last_step = 0.0  # the one that led to the last sample, within this window

    def sample(self, result: Any, time: float) -> None:
        leaves = list(_WALK.leaves(Trace(result)))
        samples = {one.path(): _numbers(one.value, one) for one in leaves}
        self._require_alike(samples)
        step = time - self._time
        self._unit = self._unit or step
        self._add_last((self._last_step + step) / 2, time)
        for name, numbers in samples.items():
            self._sums[name].keep(numbers)
        self._result, self._leaves, self._time, self._last_step = result, leaves, time, step

    def _require_alike(self, samples: dict[str, _Numbers]) -> None:
        for name in samples.keys() ^ self._sums.keys():
            raise InputError(f"Cannot average {name!r}, since only some steps have it.")
        for name, numbers in samples.items():
            if numbers.form != self._sums[name].form:
                raise InputError(
                    f"Cannot average {name!r}: its shape, units or kind of array have changed. It "
                    f"had the shape {self._sums[name].form[0]}, and has {numbers.form[0]} now."
                )

    def _add_last(self, span: float, time: float) -> None:
        # Differences of times are only this exact, so even steps differ by as much.
        is_even = abs(span - self._unit) <= 2 * math.ulp(time)
        weight = 1.0 if is_even else span / self._unit
        for one in self._sums.values():
            one.add_last(weight)
        self._weights += weight

    def take(self) -> Any:
        """The mean, or None if the window is not whole. The next window starts here."""
        self._add_last(self._last_step / 2, self._time)
        means = {name: one.take_mean(self._weights) for name, one in self._sums.items()}
        was_whole, self.is_whole = self.is_whole, True
        self._unit = self._weights = self._last_step = 0.0
        if not was_whole:
            return None
        return _WALK.map(lambda leaf: means[leaf.path()], Trace(self._result), validate=False)

    # Restarts. The last sample is not stored, as the resumed state gives it again.

    def key(self, destination: object) -> str:
        """The same for the same leaves, in any order of the outputs and on any number of ranks."""
        leaves = [
            (one.path(), _whole_form(one.value, self._sums[one.path()])) for one in self._leaves
        ]
        return hashlib.sha256(repr((destination, leaves)).encode()).hexdigest()[:16]

    def state(self) -> dict[str, Any]:
        sums = []
        for leaf in self._leaves:
            own = self._sums[leaf.path()]
            arrays = [own.total] if own.missing is None else [own.total, own.missing]
            sums.append([_like(leaf.value, array) for array in arrays])
        window = [self._unit, self._weights, self._last_step, self.is_whole]
        return {"window": window, "sums": sums}

    def load(self, state: dict[str, Any]) -> None:
        self._unit, self._weights, self._last_step, self.is_whole = state["window"]
        for leaf, arrays in zip(self._leaves, state["sums"], strict=True):
            own = self._sums[leaf.path()]
            own.total[...], *missing = (getattr(one, "local", one) for one in arrays)
            own.missing = missing[0] if missing else None


def _whole_form(value: Any, own: _Sum) -> object:
    whole: Any = value.shape if isinstance(value, Shard) else own.form[0]
    shape = np.ravel(whole).tolist()
    return shape, *own.form[1:3]


def _like(value: Any, array: NDArray[Any]) -> Any:
    return Shard(array, value.start, value.shape) if isinstance(value, Shard) else array
