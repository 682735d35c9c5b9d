"""Noticing a step that needs a gradient which the checkpoint lacks."""

from typing import Any

import torch

from simlog.errors import InputError


class StandIn:
    """Negative zeros in that gradient's place, which any way of clearing it changes.

    It is a hook on the weight, which runs before and after each pass that adds to the gradient.
    """

    def __init__(self, weight: Any, model: str) -> None:
        self._weight, self._model = weight, model
        self._is_cleared = self._is_added_to = False
        weight.grad = torch.zeros_like(weight).neg_()
        self._hooks = weight.register_hook(self), weight.register_post_accumulate_grad_hook(self)

    def __call__(self, given: Any) -> None:
        if given is self._weight:
            self._is_added_to = True
        else:
            grad = self._weight.grad
            self._is_cleared |= grad is None or not _bytes_of(grad).any()

    def end(self) -> None:
        """At the optimizer's step."""
        self.remove()
        grad, zeros = self._weight.grad, torch.zeros_like(self._weight).neg_()
        is_left = grad is not None and _bytes_of(grad).equal(_bytes_of(zeros))
        if not self._is_cleared and (self._is_added_to or is_left):
            raise InputError(
                f"This step adds to the gradients that {self._model or 'the model'!r} had at the "
                "checkpoint, which lacks them, since the run did not begin with resume. To go on "
                "without them, as is right if zero_grad came after it, resume with edits='ignore'."
            )

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()


def _bytes_of(grad: Any) -> Any:
    return grad.detach().to_dense().flatten().view(torch.uint8)
