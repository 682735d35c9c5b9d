"""Which gradients and modes are state, by what they were at the optimizers' last step.

A loop of the user's own may checkpoint before `zero_grad`, or while it validates. What it would
undo right after the checkpoint must not come back. `simulate` checkpoints only between its steps.
"""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch

# A gradient and its version, by the id of its weight.
_Marks = dict[int, tuple["weakref.ref[torch.Tensor]", int] | None]


def _marks(optimizer: Any) -> _Marks:
    grads = ((id(one), one.grad) for group in optimizer.param_groups for one in group["params"])
    return {key: None if one is None else (weakref.ref(one), one._version) for key, one in grads}


def _is_new(weight: Any, marks: _Marks) -> bool:
    mark, version = marks.get(id(weight)), weight.grad._version
    return mark is None or mark[0]() is not weight.grad or mark[1] != version


class _LastStep:
    def __init__(self) -> None:
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.modules: list[Any] = []
        self.used: _Marks = {}  # at the last step of their own optimizer
        self.seen: _Marks = {}  # at that of any
        self.modes: dict[int, bool] = {}  # by a module's id

    def note(self, stepped: Any) -> None:
        for optimizer in self.optimizers:
            self.seen |= (marks := _marks(optimizer))
            if optimizer is stepped:
                self.used |= marks
        self.note_modes()

    def note_modes(self) -> None:
        self.modes = {id(one): one.training for one in self.modules}


class Steps:
    """Its hooks go when it does."""

    def __init__(self) -> None:
        self._last = _LastStep()

    def watch(self, objects: Iterable[Any], modules: Iterable[Any] = ()) -> None:
        """The optimizers among `objects`."""
        last = self._last
        last.modules += modules
        for one in (one for one in objects if isinstance(one, torch.optim.Optimizer)):
            one = getattr(one, "optimizer", one)  # Fabric's and Accelerate's wrap the real one.
            if "param_groups" in vars(one) and one not in last.optimizers:
                last.optimizers.add(one)
                last.used |= _marks(one)
                last.seen |= _marks(one)
                note = torch.compiler.disable(lambda stepped, *_: last.note(stepped))
                weakref.finalize(self, one.register_step_post_hook(note).remove)

    def pending(self, weights: Mapping[str, Any], is_between_steps: bool) -> dict[str, Any]:
        """Those whose gradient is being accumulated for a step to come."""
        last = self._last
        having = {
            name: one for name, one in weights.items() if one.is_leaf and one.grad is not None
        }
        if is_between_steps:
            return {name: one for name, one in having.items() if _is_new(one, last.used)}
        new = {
            k: one for k, one in having.items() if id(one) in last.seen and _is_new(one, last.seen)
        }
        # A gradient scaler skips the step for these.
        return new if all(one.grad.sum().isfinite() for one in new.values()) else {}

    def note_modes(self) -> None:
        """Those that `resume` has set count as a step's."""
        self._last.note_modes()

    def has_trained_so(self, module: Any) -> bool:
        """Whether it is in the mode of the last step."""
        return self._last.modes.get(id(module)) == module.training
