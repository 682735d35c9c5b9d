"""Changes to objects that exist already, which wait until nothing else can fail."""

import contextlib
import copy
import functools
import random
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from simlog import struct
from simlog.arrays import class_name, training_adapter
from simlog.errors import IncompatibleStructs, InputTypeError
from simlog.scene._restore._refilling import refill
from simlog.struct import STATEFUL, Trace, where


class _Reference(NamedTuple):
    holder: Any
    key: Any
    value: Any  # the object that is referred to, or a method of it


class Completion(NamedTuple):
    """Of a torch model, with what its state dict lacks."""

    losses: list[str]
    apply: Callable[[], None]


Completing = Callable[[str, Any], Completion]  # It gets the model's name in the state, and itself.


class Loading:
    """Collects the changes for one result, and makes all of them or none."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._claimed: dict[int, Any] = {}  # by id, the template's objects that will be changed
        self._streams: list[tuple[Trace, Any]] = []  # the template's stream, and the stored one
        self._loads: list[tuple[Trace, Any, Any]] = []  # the place, the object and its state_dict
        self._parameters: dict[int, Any] = {}  # the template's, by their stored numbers
        self._numbers: dict[int, int] = {}  # the reverse, by id
        self._changes: list[Callable[[], object]] = []  # those that cannot fail
        # One memo for all copies, so that the copy of an optimizer trains the copy of its model.
        self._copies: dict[int, Any] = {}
        self._built: dict[int, tuple[Any, Any]] = {}  # by a template's id: it, and its first result
        self._references: dict[int, list[_Reference]] = {}  # by the id of what they refer to

    def claim(self, value: Any) -> bool:
        """Whether nothing has been loaded into this object yet."""
        is_free = id(value) not in self._claimed
        self._claimed[id(value)] = value
        return is_free

    def is_bound_elsewhere(self, module: Any, numbers: Mapping[str, int]) -> bool:
        """Whether some of its parameters stand for those of another stored module."""
        own = training_adapter(module).parameters(module).values()
        bound = {self._numbers[id(one)] for one in own if id(one) in self._numbers}
        return not bound <= set(numbers.values())

    def bind(self, trace: Trace, target: Any, numbers: Mapping[str, int]) -> None:
        """What was one parameter must be one again, since an optimizer goes by position."""
        for name, one in training_adapter(target).parameters(target).items():
            if name not in numbers:
                continue
            if self._parameters.setdefault(numbers[name], one) is not one:
                raise IncompatibleStructs(
                    f"In {self._place}, an optimizer or another model shares the parameter "
                    f"{name!r} of {where(trace)}, and in the state it has a different one in that "
                    "place. Declare the layers, and give them to the optimizer, in the order in "
                    "which the run had them."
                )
            self._numbers[id(one)] = numbers[name]

    def freeze(self, target: Any, frozen: str) -> None:
        self._changes.append(functools.partial(training_adapter(target).freeze, target, frozen))

    def complete(self, completion: Completion) -> None:
        self._changes.append(completion.apply)

    def continue_stream(self, trace: Trace, stored: Any) -> Any:
        self._streams.append((trace, stored))
        return trace.value

    def set_attributes(self, target: Any, values: Mapping[str, Any]) -> None:
        self._changes.append(functools.partial(struct.set_attributes, target, values))
        self.hold(target, struct.holdings(target), set(values))

    def refill(self, own: Any, new: Any) -> Any:
        """`own`, which will have the contents of `new`. See `can_refill`."""
        if new is not own:
            self._changes.append(functools.partial(refill, own, new))
        return own

    def trained(self, own: Any, stored: Any, *, in_place: bool) -> Any:
        """A tensor that an optimizer may hold keeps its identity, and gets the stored values."""
        if not self.claim(own):
            return stored
        tensor = own if in_place else self._copies.setdefault(id(own), stored)
        if tensor is not stored:
            self._changes.append(functools.partial(setattr, tensor, "data", stored.data))
        return tensor

    def load(self, trace: Trace, state_dict: Any, *, in_place: bool, is_lent: bool) -> Any:
        """The template's object or a copy of it, which will have loaded `state_dict`."""
        target = trace.value
        if not in_place:
            try:
                target = _copied(target, {} if is_lent else self._copies)
            except Exception as error:
                raise InputTypeError(
                    f"Cannot read {where(trace)} of {self._place}: the template's "
                    f"{type(target).__name__} must not change, and cannot be copied ({error}). "
                    "Read its state_dict() and load that, or use checkpoint and resume."
                ) from error
        self._loads.append((trace, target, state_dict))
        return target

    # What was left out comes from the template, and may refer to the template's containers.

    def hold(self, holder: Any, parts: Mapping[Any, Any], stored: set[Any]) -> None:
        """Note the children and attributes of `holder` that were not stored."""
        for key, value in parts.items():
            if struct.plain_key(key) in stored:
                continue
            referent = value.__self__ if isinstance(value, struct.METHODS) else value
            self._references.setdefault(id(referent), []).append(_Reference(holder, key, value))
            if isinstance(value, types.FunctionType) and self.claim(value):
                self.hold(value, struct.holdings(value), set())

    def built(self, template: Any, new: Any) -> Any:
        """Say that `new` takes the place of `template`, also for what refers to it from inside."""
        self._built.setdefault(id(template), (template, new))
        self._redirect(template, new)
        return new

    def _redirect(self, old: Any, new: Any) -> None:
        for holder, key, value in self._references.pop(id(old), ()):
            if new is old:
                continue
            if isinstance(holder, tuple):
                raise IncompatibleStructs(
                    f"A tuple in the state refers to a {type(old).__name__} that resume makes "
                    "anew, and would go on with the old one. Make it a list."
                )
            value = new if value is old else struct.bound_to(value, new)
            self._changes.append(functools.partial(_put, holder, key, value))

    def finish(self) -> None:
        for key in self._references.keys() & self._built.keys():
            self._redirect(*self._built[key])
        with contextlib.ExitStack() as undo:
            for trace, stored in self._streams:
                get_state, set_state = _access(trace.value)
                undo.callback(set_state, get_state())
                with self._refusing(trace):
                    set_state(_access(stored)[0]())
            for trace, target, state_dict in self._loads:
                with self._refusing(trace):
                    if target is trace.value:
                        undo.callback(target.load_state_dict, copy.deepcopy(target.state_dict()))
                    STATEFUL.join(target, state_dict)
            undo.pop_all()
        for change in self._changes:
            change()

    @contextlib.contextmanager
    def _refusing(self, trace: Trace) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise IncompatibleStructs(
                f"The {type(trace.value).__name__} at {where(trace)} cannot load what "
                f"{self._place} holds: {error}"
            ) from error


def _put(holder: Any, key: Any, value: Any) -> None:
    if key in struct.holdings(holder):
        struct.set_attributes(holder, {key: value})
    else:
        holder[key] = value


def is_random_stream(value: Any) -> bool:
    cls = type(value)
    is_torch = cls.__name__ == "Generator" and class_name(cls) == "torch.Generator"
    return is_torch or cls in (np.random.Generator, np.random.RandomState, random.Random)


def _access(stream: Any) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    """The functions that get and set all of a random stream's state."""
    if isinstance(stream, np.random.Generator):  # `state` lacks the seeds that `spawn` counts on.
        stream = stream.bit_generator
    if isinstance(stream, np.random.BitGenerator | np.random.RandomState | random.Random):
        return stream.__getstate__, stream.__setstate__  # type: ignore[union-attr]
    return stream.get_state, stream.set_state


def is_optimizer(value: Any) -> bool:
    """Whether it is one of torch's optimizers or schedulers."""
    return any(str(base.__module__).startswith("torch.optim") for base in type(value).__mro__)


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """A torch optimizer's own copy lacks all attributes but three, and LBFGS needs others."""
    new = copy.deepcopy(value, memo)
    for name, one in vars(value).items() if is_optimizer(value) else ():
        if name not in vars(new) and not callable(one):  # A scheduler ties `step` to the original.
            setattr(new, name, copy.deepcopy(one, memo))
    return new
