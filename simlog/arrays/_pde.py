"""The fields of py-pde, and collections of them, without their ghost cells."""

import json
from typing import Any

import pde

from simlog.arrays import Encoded

_RANKS = (pde.ScalarField, pde.VectorField, pde.Tensor2Field)
_COMPONENTS: tuple[list[str], ...] = ([], ["vector"], ["component", "vector"])


def handles(cls: type) -> bool:
    return issubclass(cls, (*_RANKS, pde.FieldCollection))


def encode(value: Any) -> Encoded:
    if not isinstance(value, pde.FieldCollection):
        return _field(value, {})
    keys: list[Any] = list(value.labels)
    if None in keys or len(set(keys)) < len(keys):
        keys = list(range(len(keys)))
    member = {"collection": value.label}
    return Encoded({key: _field(one, member) for key, one in zip(keys, value, strict=True)})


def _field(field: Any, more: dict[str, Any]) -> Encoded:
    grid = field.grid
    about = {
        "dims": [*_COMPONENTS[field.rank], *grid.axes],
        "bounds": {
            axis: list(map(float, ends))
            for axis, ends in zip(grid.axes, grid.axes_bounds, strict=True)
        },
        "pde": {"grid": json.loads(grid.state_serialized), "label": field.label, **more},
    }
    if field.rank == 1:
        about["labels"] = {"vector": [*grid.axes, *grid.axes_symmetric]}
    if all(grid.periodic):
        about["boundary"] = "periodic"
    return Encoded(field.data, about)


def decode(template: Any, stored: Encoded) -> Any:
    if isinstance(stored.content, dict) != isinstance(template, pde.FieldCollection):
        raise ValueError("only one of the two is a FieldCollection")
    if not isinstance(template, pde.FieldCollection):
        return _decoded(stored, _grid(template, stored), type(template))
    parts = [
        one for one in stored.content.values() if isinstance(one, Encoded) and "pde" in one.about
    ]
    grid = _grid(template, parts[0])
    fields = [_decoded(one, grid, _RANKS[one.content.ndim - grid.num_axes]) for one in parts]
    label = parts[0].about["pde"].get("collection")
    return type(template)(fields, label=label, dtype=parts[0].content.dtype)


def _grid(template: Any, stored: Encoded) -> Any:
    """The template's if it is the same, since that has its operators compiled."""
    state = stored.about["pde"]["grid"]
    is_same = state == json.loads(template.grid.state_serialized)
    return template.grid if is_same else pde.grids.base.GridBase.from_state(dict(state))


def _decoded(stored: Encoded, grid: Any, cls: Any) -> Any:
    data = stored.content
    if data.shape != (grid.dim,) * cls.rank + grid.shape:  # py-pde would broadcast it.
        raise ValueError(f"it has the shape {data.shape}, on a grid of the shape {grid.shape}")
    field = cls(grid, "zeros", label=stored.about["pde"]["label"], dtype=data.dtype)
    field.data = data
    return field


def refill(own: Any, new: Any) -> None:
    own.data = new.data
