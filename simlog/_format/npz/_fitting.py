"""Which states an npz scene can hold, and in what form."""

from collections.abc import Iterable

import numpy as np

from simlog._format.npz import _names, _phiflow
from simlog._model import Item, Kind, Layout, Node, Snapshot, snapshot, structure_cache
from simlog.errors import InputError


def adapted(state: Snapshot, format: str) -> Snapshot:
    if format == "phiflow1":
        state = _phiflow.to_phiflow1(state)
    _check_alone(state.layout)
    return state


def obstacles(leaves: Iterable[Node], format: str) -> dict[str, str]:
    """By name, why some of these leaves could not be written to one new scene."""
    owners: dict[str, str] = {}
    reasons = {}
    root, octet = Item(None, Kind.DICT, 1, None, "", False, False), np.dtype(np.uint8)
    for node in leaves:
        dtype = octet if node.dtype is None else node.dtype
        item = Item(node.name, node.kind, node.ndim, dtype, node.about, False, False)
        alone = snapshot((root, item), [np.empty((0,) * node.ndim, dtype)])
        try:
            _names.claim(owners, adapted(alone, format).layout, check=True)
        except InputError as error:
            reasons[node.name] = str(error).rstrip(".")
    return reasons


@structure_cache(lambda layout: len(layout.leaves))
def _check_alone(layout: Layout) -> None:
    """Raise for what no npz scene can hold, whatever else is in it."""
    _names.claim({}, layout, check=True)
    for node in filter(_phiflow.is_grid, layout.leaves):
        _phiflow.grid_members(node)
