"""Which gradients and modes are state, by what they were at the optimizers' last step.

A loop of the user's own may checkpoint before `zero_grad`, or while it validates. What it would
undo right after the checkpoint must not come back. `simulate` checkpoints only between its steps.
"""

import math
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from simlog.scene._restarts._models._stand_in import StandIn

_Mark = tuple["weakref.ref[torch.Tensor]", int] | None  # a gradient, and that tensor's version
_Marks = dict[int, _Mark]  # by the id of a weight


def _weights(optimizer: Any) -> list[Any]:
    return [one for group in optimizer.param_groups for one in group["params"]]


def _mark(grad: Any) -> _Mark:
    return None if grad is None else (weakref.ref(grad), grad._version)


def _marks(optimizer: Any) -> _Marks:
    return {id(one): _mark(one.grad) for one in _weights(optimizer)}


def _is_dense(grad: Any) -> bool:
    return grad is not None and not grad.is_sparse


def _is_new(weight: Any, marks: _Marks) -> bool:
    mark, version = marks.get(id(weight)), weight.grad._version
    return mark is None or mark[0]() is not weight.grad or mark[1] != version


class Passes:
    """Counts the backward passes that reach one optimizer between its steps."""

    def __init__(self) -> None:
        self._count, self._steps, self._most = 0, 0, 0
        self.stand_in: StandIn | None = None  # for a gradient, until the next step

    def __call__(self, weight: Any) -> None:
        self._count += 1

    def end(self) -> None:
        """The first step may have had some of its passes before a restart."""
        stand_in, self.stand_in = self.stand_in, None
        if stand_in:
            stand_in.end()
        self._most = max(self._most, self._count) if self._steps else 0
        self._count, self._steps = 0, self._steps + 1

    @property
    def have_unseen_start(self) -> bool:
        return not (self._steps or self._count)

    @property
    def have_seen_clearing(self) -> bool:
        return self._steps > 1

    def are_midway(self) -> bool:
        return not self._steps or 0 < self._count < (self._most or math.inf)


class _LastSteps:
    def __init__(self) -> None:
        self.modules: list[Any] = []
        # For each optimizer, by a module's id, its mode at that one's last step.
        self.modes: weakref.WeakKeyDictionary[Any, dict[int, bool]] = weakref.WeakKeyDictionary()
        self.used: _Marks = {}  # at the last step of their own optimizer
        self.seen: _Marks = {}  # at that of any
        self.passes: dict[int, Passes] = {}  # by a weight's id, its optimizer's
        self.reused: set[int] = set()  # the weights whose gradient is zeroed in place
        self.versions: dict[int, int] = {}  # of the weights then

    def note(self, stepped: Any) -> None:
        for optimizer in self.modes:
            self.seen |= (marks := _marks(optimizer))
            self.versions |= {id(one): one._version for one in _weights(optimizer)}
            if optimizer is stepped:
                for key, mark in marks.items():
                    is_kept = mark and (last := self.used.get(key)) and last[0]() is mark[0]()
                    (self.reused.add if is_kept else self.reused.discard)(key)
                self.used |= marks
        self.modes[stepped] = {id(one): one.training for one in self.modules}


class Steps:
    """Its hooks go when it does."""

    def __init__(self) -> None:
        self._last = _LastSteps()

    def watch(self, objects: Iterable[Any], modules: Iterable[Any] = ()) -> None:
        """The optimizers among `objects`."""
        self._last.modules += modules
        for one in (one for one in objects if isinstance(one, torch.optim.Optimizer)):
            one = getattr(one, "optimizer", one)  # Fabric's and Accelerate's wrap the real one.
            # Another wrapper may not have run Optimizer.__init__, and then takes no hooks.
            if "_optimizer_step_post_hooks" in vars(one) and one not in self._last.modes:
                self._hook(one)

    def _hook(self, optimizer: Any) -> None:
        last, passes = self._last, Passes()
        last.modes[optimizer] = {}
        last.note(optimizer)
        last.modes[optimizer] = {}  # It has yet to step.
        last.passes |= {id(one): passes for one in _weights(optimizer)}

        @torch.compiler.disable
        def note(stepped: Any, *_: Any) -> None:
            last.note(stepped)
            passes.end()

        hooks = [optimizer.register_step_post_hook(note)]
        trained = [one for one in _weights(optimizer) if one.requires_grad and not is_lazy(one)]
        for one in trained[-1:]:
            hooks.append(one.register_post_accumulate_grad_hook(passes))
        for hook in hooks:
            weakref.finalize(self, hook.remove)

    def pending(self, weights: Mapping[str, Any], is_between_steps: bool) -> dict[str, Any]:
        """Those whose gradient is being accumulated for a step to come."""
        last = self._last
        having = {k: one for k, one in weights.items() if one.is_leaf and one.grad is not None}
        if is_between_steps:
            return {name: one for name, one in having.items() if _is_new(one, last.used)}
        return {
            name: one
            for name, one in having.items()
            if id(one) in last.passes
            and last.passes[id(one)].are_midway()
            and last.versions[id(one)] == one._version  # or else something unseen has stepped
            and _is_new(one, last.seen)
        }

    def zeroed(self, weights: Mapping[str, Any]) -> list[str]:
        """Those whose gradient may never be None, so that they move even without a pass."""
        last = self._last
        unseen = {key for key, passes in last.passes.items() if not passes.have_seen_clearing}
        kept = last.reused | unseen
        return [name for name, one in weights.items() if id(one) in kept and _is_dense(one.grad)]

    def give_zeros(self, weights: Iterable[Any]) -> None:
        for one in weights:
            if one.grad is None:
                one.grad = torch.zeros_like(one)
                self._last.used[id(one)] = self._last.seen[id(one)] = _mark(one.grad)
            self._last.reused.add(id(one))

    def may_be_pending(self, weights: Mapping[str, Any]) -> bool:
        """Whether one had its gradient before the hooks came, so that nothing tells."""
        last = self._last
        watched = [
            (one, last.passes[id(one)]) for one in weights.values() if id(one) in last.passes
        ]
        return any(
            passes.stand_in
            or (passes.have_unseen_start and one.grad is not None and one.grad.any())
            for one, passes in watched
        )

    def require_clearing(self, weights: Iterable[Any], model: str) -> None:
        """Of each optimizer's, one stands for all."""
        trained = (one for one in weights if one.requires_grad and id(one) in self._last.passes)
        for passes, one in {self._last.passes[id(one)]: one for one in trained}.items():
            if passes.stand_in:
                passes.stand_in.remove()
            passes.stand_in = StandIn(one, model)
            weakref.finalize(self, passes.stand_in.remove)

    def drop_pending(self, weights: Mapping[str, Any]) -> None:
        """As `resume` has loaded the weights. DDP and CUDA graphs hold a dense gradient."""
        for one in weights.values():
            if (
                id(one) in self._last.used
                and one.grad is not None
                and _is_new(one, self._last.used)
            ):
                one.grad = None if one.grad.is_sparse else one.grad.zero_()
            if id(one) in self._last.used:
                self._last.versions[id(one)] = one._version

    def note_modes(self) -> None:
        """Those that `resume` has set count as those of the last steps."""
        for optimizer in list(self._last.modes):
            self._last.modes[optimizer] = {id(one): one.training for one in self._last.modules}

    def has_trained_so(self, module: Any) -> bool:
        """Whether it is in the mode that it had at each optimizer's last step."""
        found = {modes[id(module)] for modes in self._last.modes.values() if id(module) in modes}
        return found == {module.training}
