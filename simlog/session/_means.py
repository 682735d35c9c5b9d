"""Running means over simulated time, by the trapezoid rule."""

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import is_numeric, leaf_name
from simlog.arrays import Encoded, Shard, adapter_of, framework_of
from simlog.errors import InputError, InputTypeError
from simlog.scene import Progress
from simlog.struct import Trace, Walk, where

_WALK = Walk()
_PARTIAL = object()  # stands for the mean of a leaf that was not sampled from its window's start


class _Numbers(NamedTuple):
    """The numbers in one leaf."""

    array: NDArray[Any]  # perhaps masked
    meaning: object  # what else must stay the same for a mean to make sense, such as the unit
    wrapped: Callable[[NDArray[Any]], Any]  # gives such a leaf with other numbers in it
    fill_value: Any = None  # as its adapter says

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
        return _Numbers(
            content,
            about,
            lambda mean: adapter.decode(value, Encoded(mean, about)),
            about.get("fill_value"),
        )
    main = content["values"]
    main = main if isinstance(main, Encoded) else Encoded(main)

    def wrapped(mean: NDArray[Any]) -> Any:
        part = Encoded(mean, main.about) if main.about else mean
        return adapter.decode(value, Encoded(content | {"values": part}, about))

    return _Numbers(main.content, (about, main.about), wrapped, main.about.get("fill_value"))


def _refusal(place: Trace, reason: str) -> InputTypeError:
    return InputTypeError(
        f"Cannot average what is at {where(place)}: {reason}. Fetch arrays for the mean, and "
        "record the rest with another call of record."
    )


class _Sum:
    """Of one leaf. A sample is added once the next has come, as only then is its weight known."""

    def __init__(self, first: _Numbers, fill_value: Any, is_whole: bool, is_mask: bool) -> None:
        array = first.array
        self._is_mask = is_mask  # It marks a cell as valid if that was so at each step.
        self.form = first.form
        self.is_whole = is_whole  # whether the window has been sampled from its start
        self.total: NDArray[Any] = np.zeros(
            array.shape, np.complex128 if array.dtype.kind == "c" else np.float64
        )
        fill_value = first.fill_value if fill_value is None else fill_value
        self._fills = [] if fill_value is None else list(map(float, np.ravel(fill_value)))
        can_miss = self._fills or np.ma.isMaskedArray(array)
        self.missing = np.zeros(array.shape, bool) if can_miss else None
        self._last = np.empty_like(self.total)  # a copy, as the next step may change the solver's
        self.keep(first)

    def keep(self, numbers: _Numbers) -> None:
        self._numbers = numbers
        if self.missing is None:
            self._last[...] = numbers.array
            return
        values = np.ma.getdata(numbers.array)
        self.missing |= np.ma.getmaskarray(numbers.array)
        for fill in self._fills:
            with np.errstate(over="ignore"):
                self.missing |= values == fill
        self._last[...] = np.where(np.ma.getmaskarray(numbers.array), 0, values)

    def add_last(self, weight: float) -> None:
        """It uses the copy up, so `keep` must follow."""
        if weight != 1:
            self._last *= weight
        self.total += self._last

    def take_mean(self, weights: float) -> Any:
        """As a leaf like the last sample. The next sum starts with that sample."""
        mean: NDArray[Any] = np.asarray(self.total / weights)
        mean = np.asarray(mean >= 1) if self._is_mask else mean
        self.total[...] = 0
        if self.missing is not None:
            if np.ma.isMaskedArray(self._numbers.array):
                mean = np.ma.MaskedArray(mean, self.missing)
            else:
                mean[self.missing] = self._fills[0]
            self.missing = np.zeros_like(self.missing)
        self.keep(self._numbers)
        return self._numbers.wrapped(mean)


class Mean:
    """The mean of a struct since it was last taken.

    Weights count in units of the window's first step, so that even steps need no multiplication.
    """

    def __init__(
        self, first: Any, time: float, annotations: Mapping[str, Any], *, is_whole: bool
    ) -> None:
        self._result, self._time = first, time
        self._leaves = list(_WALK.leaves(Trace(first)))
        masks = {said.get("valid") for said in annotations.values()}
        self._sums: dict[str, _Sum] = {}
        for leaf in self._leaves:
            fill_value = annotations.get(leaf_name(leaf), {}).get("fill_value")
            self._sums[leaf.path()] = _Sum(
                _numbers(leaf.value, leaf), fill_value, is_whole, is_mask=leaf_name(leaf) in masks
            )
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
            if (now := numbers.form) != (was := self._sums[name].form):
                change = f"it had the shape {was[0]}, and has {now[0]} now"
                if was[0] == now[0]:
                    change = "its units, its axes or its kind of array have changed"
                raise InputError(f"Cannot average {name!r}: {change}.")

    def _add_last(self, span: float, time: float) -> None:
        # Differences of times are only this exact, so even steps differ by as much.
        is_even = abs(span - self._unit) <= 2 * math.ulp(time)
        weight = 1.0 if is_even else span / self._unit
        for one in self._sums.values():
            one.add_last(weight)
        self._weights += weight

    def take(self) -> Any:
        """The mean of the leaves whose window is whole, or None. The next window starts here."""
        self._add_last(self._last_step / 2, self._time)
        means = {name: one.take_mean(self._weights) for name, one in self._sums.items()}
        for name, one in self._sums.items():
            means[name], one.is_whole = means[name] if one.is_whole else _PARTIAL, True
        self._unit = self._weights = self._last_step = 0.0
        found = _WALK.map(lambda leaf: means[leaf.path()], Trace(self._result), validate=False)
        return _without_partial(found) if any(one is _PARTIAL for one in means.values()) else found

    # Restarts. The last sample is not stored, as the resumed state gives it again.

    def state(self, destination: object) -> dict[str, Any]:
        """A leaf has the same key in any output to that destination, on any number of ranks."""
        found = {}
        for leaf in self._leaves:
            own = self._sums[leaf.path()]
            identity = repr((destination, leaf.path(), _whole_form(leaf.value, own)))
            arrays = [own.total] if own.missing is None else [own.total, own.missing]
            found[f"mean {hashlib.sha256(identity.encode()).hexdigest()[:16]}"] = {
                "window": [self._unit, self._weights, self._last_step],
                "is_whole": own.is_whole,
                "sums": [_like(leaf.value, array) for array in arrays],
            }
        return found

    def load(self, destination: object, progress: Progress) -> None:
        """Go on with the leaves that a checkpoint has. Any other begins with the next window."""
        template = self.state(destination)
        if not (keys := progress.keys() & template.keys()):
            return
        stored = progress.read({key: one for key, one in template.items() if key in keys})
        window = self._unit, self._weights, self._last_step = next(iter(stored.values()))["window"]
        for key, leaf in zip(template, self._leaves, strict=True):
            own = self._sums[leaf.path()]
            if key in keys and stored[key]["window"] == window:
                own.is_whole = stored[key]["is_whole"]
                own.total[...], *missing = (
                    getattr(one, "local", one) for one in stored[key]["sums"]
                )
                own.missing = missing[0] if missing else None
            elif self._last_step:
                own.is_whole = False


def _without_partial(means: Any) -> Any:
    """None if nothing is left. Only a dict can do without some of its parts."""
    if type(means) is dict:
        parts = {key: _without_partial(one) for key, one in means.items()}
        return {key: one for key, one in parts.items() if one is not None} or None
    return None if any(one.value is _PARTIAL for one in _WALK.leaves(Trace(means))) else means


def _whole_form(value: Any, own: _Sum) -> object:
    whole: Any = value.shape if isinstance(value, Shard) else own.form[0]
    shape = np.ravel(whole).tolist()
    return shape, own.form[1], own.missing is None


def _like(value: Any, array: NDArray[Any]) -> Any:
    return Shard(array, value.start, value.shape) if isinstance(value, Shard) else array
