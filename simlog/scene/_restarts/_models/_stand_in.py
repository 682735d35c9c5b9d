"""Noticing a step that needs a gradient which the checkpoint lacks."""

from typing import Any

import torch

from simlog.errors import InputError


class StandIn:
    """Negative zeros in that gradient's place, which any way of clearing it changes.

    It is a hook on the weight, which runs before each backward pass adds to the gradient.
    """

    def __init__(self, weight: Any, model: str) -> None:
        self._weight, self._model = weight, model
        self._is_cleared = self._is_used = False
        weight.grad = torch.zeros_like(weight).neg_()
        self._hook = weight.register_hook(self)

    def __call__(self, _: Any) -> None:
        grad = self._weight.grad
        self._is_cleared |= grad is None or not grad.detach().flatten().view(torch.uint8).any()
        self._is_used = True

    def end(self) -> None:
        """At the optimizer's step."""
        self.remove()
        if self._is_used and not self._is_cleared:
            raise InputError(
                f"This step adds to the gradients that {self._model or 'the model'!r} had at the "
                "checkpoint, which lacks them, since the run did not begin with resume. To go on "
                "without them, as is right if zero_grad came after it, resume with edits='ignore'."
            )

    def remove(self) -> None:
        self._hook.remove()
