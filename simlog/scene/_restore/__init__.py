"""From a frame's leaves to the user's state: plain containers, or the types of a template."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from simlog._model import Node, Shown, Source, Stored
from simlog.scene._restore._classes import is_in_program as is_in_program
from simlog.scene._restore._loading import Completing as Completing
from simlog.scene._restore._loading import Completion as Completion
from simlog.scene._restore._loading import is_random_stream as is_random_stream
from simlog.scene._restore._naming import Plan
from simlog.scene._restore._nodes import as_views, plain
from simlog.scene._restore._nodes import description as description
from simlog.scene._restore._nodes import is_hidden as is_hidden
from simlog.scene._restore._nodes import noted as noted
from simlog.scene._restore._nodes import stored_type as stored_type
from simlog.scene._restore._parts import load as load
from simlog.scene._restore._refilling import can_refill as can_refill
from simlog.scene._restore._refilling import fingerprint as fingerprint
from simlog.scene._restore._refilling import is_refillable as is_refillable
from simlog.scene._restore._taking import Taking
from simlog.struct import Trace

# Reads the leaves with these names, and returns them by name.
Load = Callable[[Sequence[str]], Mapping[str, Stored]]


def restore(
    store: Source,
    frame: Shown,
    template: Any,
    load: Load,
    *,
    strict: bool = False,
    completing: Completing | None = None,
) -> Any:
    """The leaves that the template names, in its types. The template is never changed."""
    if template is None:
        values = load(list(frame.view.leaves))
        if not frame.view.static:  # such as a checkpoint, of which `plain` hides some nodes
            return plain(frame.view.root, values)
        return frame.view.build(lambda node: plain(node, values))
    plan = Plan(store, frame, template)
    make = plan.node(Trace(template))
    plan.check(strict)
    taking = Taking(store.path, load(plan.wanted), resuming=False)
    taking.completing = completing
    state = make(taking)
    taking.finish()
    return state


def resumed(
    place: str,
    root: Node,
    values: Mapping[str, Stored],
    template: Any,
    kept: Mapping[str, tuple[Any, bool]],
    from_template: Set[Node],
    is_vetted: bool,
    accepts_losses: bool,
    completing: Completing,
) -> Any:
    """All of a checkpoint, in the types of the template. `Taking` explains the other arguments."""
    taking = Taking(place, as_views(root, values), resuming=True)
    taking.from_template, taking.is_vetted = from_template, is_vetted
    taking.accepts_losses, taking.completing = accepts_losses, completing
    taking.kept = {path or root.name: one for path, one in kept.items()}
    # Arrays that share memory must all stay the template's, or all be new.
    views = {node.name for node in root.walk() if noted(node, "view")}
    if not all(name in kept and can_refill(kept[name][0], kept[name][0]) for name in views):
        taking.kept = {name: one for name, one in taking.kept.items() if name not in views}
    elif any(kept[name][1] for name in views):
        taking.kept |= {name: (kept[name][0], True) for name in views}
    state = taking.whole(root, template)
    taking.finish()
    return state
