"""From a frame's leaves to the user's state: plain containers, or the types of a template."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from simlog._model import Shown, Source, Stored
from simlog.scene._restore._naming import Plan
from simlog.scene._restore._nodes import plain, root_of
from simlog.scene._restore._parts import load as load
from simlog.scene._restore._taking import Taking
from simlog.struct import Trace

# Reads the leaves with these names, and returns them by name.
Load = Callable[[Sequence[str]], Mapping[str, Stored]]


def restore(store: Source, frame: Shown, template: Any, load: Load, *, strict: bool = False) -> Any:
    """The leaves that the template names, in its types. The template is never changed."""
    if template is None:
        values = load(list(frame.view.leaves))
        return frame.view.build(lambda node: plain(node, values))
    plan = Plan(store, frame, template)
    make = plan.node(Trace(template))
    plan.check(strict)
    taking = Taking(store.path, load(plan.wanted), in_place=False)
    state = make(taking)
    taking.finish()
    return state


def resumed(store: Source, frame: Shown, template: Any, load: Load) -> Any:
    """All of a checkpoint, in the types of the template, whose models are loaded in place."""
    values = load(list(frame.view.leaves))
    taking = Taking(f"the checkpoint in {store.path}", values, in_place=True)
    state = taking.take(root_of(frame.view), Trace(template))
    taking.finish()
    return state
