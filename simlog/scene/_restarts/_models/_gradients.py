"""Which gradients are state: those that are being accumulated for an optimizer's next step.

One that a step has used is not. A script may checkpoint before `zero_grad`, and would add to it.
"""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch

# By the id of a weight: its gradient at its optimizer's last step, and that tensor's version.
_Used = dict[int, tuple["weakref.ref[torch.Tensor]", int] | None]


class Gradients:
    def __init__(self) -> None:
        self._used: _Used = {}
        self._watched: weakref.WeakSet[Any] = weakref.WeakSet()

    def watch(self, objects: Iterable[Any]) -> None:
        """The optimizers among them, for as long as this lives."""
        used = self._used

        def note(optimizer: Any, *_: Any) -> None:
            for weight in (one for group in optimizer.param_groups for one in group["params"]):
                grad = weight.grad
                used[id(weight)] = None if grad is None else (weakref.ref(grad), grad._version)

        for one in objects:
            # A wrapper that has not run Optimizer.__init__ takes no hooks.
            is_optimizer = isinstance(one, torch.optim.Optimizer) and "param_groups" in vars(one)
            if is_optimizer and one not in self._watched:
                self._watched.add(one)
                note(one)
                hook = one.register_step_post_hook(torch.compiler.disable(note))
                weakref.finalize(self, hook.remove)

    def pending(self, weights: Mapping[str, Any], by_default: bool) -> list[tuple[str, Any]]:
        """`by_default` is the answer for a gradient that no optimizer of the state is for."""
        return [
            (name, one)
            for name, one in weights.items()
            if one.is_leaf
            and one.grad is not None
            and (self._is_new(one) if id(one) in self._used else by_default)
        ]

    def _is_new(self, weight: Any) -> bool:
        used, version = self._used[id(weight)], weight.grad._version
        return used is None or used[0]() is not weight.grad or used[1] != version
