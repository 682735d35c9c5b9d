"""Edits to the settings of torch's optimizers and schedulers, such as a learning rate."""

from collections.abc import Iterator

from simlog.scene._restarts._edits import Change, Edit, Path, changed_value, nodes_in
from simlog.scene._restarts._outline import Outline

_PROGRESS = ("state", "last_epoch")  # where an optimizer and a scheduler show that they have run


def tuning_edits(start: Outline, script: Outline, stored: Outline) -> Iterator[Edit]:
    """None for objects that have trained since the start: a schedule may have changed those."""
    began, given, now = (dict(_settings(outline)) for outline in (start, script, stored))
    common = [path for path in given if path in began and path in now]
    if any(given[path] != began[path] for path in common if path[-1] in _PROGRESS):
        return
    for path in common:
        if given[path].setting not in (began[path].setting, now[path].setting):
            is_steady = began[path].setting == now[path].setting
            change = Change.CONSTANT if is_steady else Change.SCHEDULED
            yield Edit(path, change, changed_value(began[path], given[path]))


def _settings(outline: Outline) -> Iterator[tuple[Path, Outline]]:
    for path, node in nodes_in(outline):
        children = node.children or {}
        if node.setting:
            yield path, node
        if "param_groups" in children and "state" in children:
            yield (*path, "state"), children["state"]
