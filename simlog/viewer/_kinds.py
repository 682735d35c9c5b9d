"""One way from a field to its tiles, and from a point back to a cell, for each kind of leaf.

`_grids`, `_meshes` and `_particles` each have these functions:

| `sliders` | Where the field is cut |
| `views` | What there is to see of it there |
| `fill` | Draws one of the views into its tile |
| `pick` | The cell under a point of one of the views |
| `place` | Where a cell lies, by the names of the tiles' axes |
"""

from collections.abc import Mapping
from types import ModuleType

from simlog._picture import CurveView, CutLine, FieldView, cut_view
from simlog.errors import InputError
from simlog.viewer import _grids, _meshes, _particles
from simlog.viewer._question import Question
from simlog.viewer._recording import RunField
from simlog.viewer._tiles import Line, Tile, empty_tiles


def kind_of(field: RunField) -> ModuleType:
    if field.leaf.mesh:
        return _meshes
    return _particles if field.panel.kind == "particles" else _grids


def same_place(field: RunField, other: RunField, at: Mapping[str, int]) -> dict[str, int]:
    """`at` counts in `other`. Grids are matched by their coordinates, and all else by index."""
    return field.same_place(other, at) if kind_of(field) is _grids else dict(at)


def tiles_of(field: RunField, at: Mapping[str, int], question: Question) -> list[Tile]:
    kind = kind_of(field)
    views = [cut_of(field, at, question)[0]] if question.line else kind.views(field, at, question)
    tiles = empty_tiles(views, question)
    for tile, view in zip(tiles, views, strict=True):
        if isinstance(view, CurveView):
            tile.add_line(Line("", *view.samples(tile.window[0], len(view.centres))))
        else:
            kind.fill(tile, view, field, question)
    return tiles


def cut_of(
    field: RunField, at: Mapping[str, int], question: Question
) -> tuple[CurveView, FieldView]:
    """The values along the question's line, and the view that the line lies in."""
    if field.panel.kind in ("particles", "line") or field.panel.is_bare:
        raise InputError(f"{question.leaf!r} has no picture of values to cut through.")
    views = kind_of(field).views(field, at, question)
    view = views[min(question.view, len(views) - 1)]
    return cut_view(view, CutLine(question.line)), view


def cell_under(field: RunField, at: Mapping[str, int], question: Question) -> dict[str, int] | None:
    """An index for each axis, for the question's point in the view that it names."""
    views = kind_of(field).views(field, at, question)
    number = min(question.view, len(views) - 1)
    tile = empty_tiles(views, question)[number]
    found = kind_of(field).pick(tile, views[number], field, question.point)
    return None if found is None else field.same_place(field, {**at, **found})
