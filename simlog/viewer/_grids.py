"""Grids as tiles: a curve, a plane, or three slices and a projection."""

from collections.abc import Mapping

from simlog import _picture
from simlog._picture import CurvedPlaneView, CurveView, FieldView, PlaneView, Projection, visible
from simlog.errors import InputError
from simlog.viewer._fields import RunField
from simlog.viewer._question import Answer, Question
from simlog.viewer._tiles import Tile, curve_tile, empty_tile, to_one_scale

_MOST_PROJECTED = 1 << 28


def _views(field: RunField, at: Mapping[str, int], question: Question) -> list[FieldView]:
    axes = [field.axes[name] for name in field.panel.space]
    if len(axes) < 3:
        return [_picture.grid_view(field, axes, at)]
    x, y, z = axes
    slices = [_picture.grid_view(field, pair, at) for pair in ((x, y), (z, y), (x, z))]
    method, _, along = question.mode.partition(" ")
    order = sorted(axes, key=lambda axis: axis.name == along)
    projection = Projection(field, order, at, method)
    if field.leaf.curvilinear:  # It is drawn by index, so nothing can be laid over it.
        projection.x = projection.x._replace(direction=None)
    return [*slices, projection]


def view_of(field: RunField, at: Mapping[str, int], question: Question) -> FieldView:
    """The one that the question names."""
    views = _views(field, at, question)
    return views[min(question.view, len(views) - 1)]


def _cut_axes(field: RunField) -> list[str]:
    drawn = field.panel.space if len(field.panel.space) < 3 else []
    return [name for name, size in field.sizes.items() if size > 1 and name not in drawn]


def cuts(field: RunField, question: Question) -> dict[str, int]:
    """Where the user has not said: at a value that is not finite, or else at the feature."""
    found: dict[str, int] = {}
    if {*_cut_axes(field)} - question.at.keys() and field.leaf.size:
        found = _focus(field)
    return field.same_place(field, found | question.at)


def _focus(field: RunField) -> dict[str, int]:
    run, key = field.recording, ("focus", field.panel.name, field.part, field.base is None)
    is_large, is_volume = not field.hold(), field.panel.kind == "volume"
    is_sound = is_large and not run.ranges(field.panel.name, [field.frame])[0, 2]
    if is_sound and not is_volume:  # A batch, say, moves only for a fault.
        return {}
    # Slices stay where they first were while that shows nearly as much.
    first = run.keep(key, lambda: _picture.focus(field, {}))
    if is_sound and field.leaf.size > _MOST_PROJECTED:  # It would be read whole for each frame.
        return first
    return run.keep((key, *field.versions), lambda: _picture.focus(field, {}, first))


def sliders(field: RunField, at: Mapping[str, int]) -> list[Answer]:
    return [
        {
            "name": name,
            "count": field.sizes[name],
            "index": at[name],
            "place": float(field.centres(name)[at[name]]),
            "text": _picture.position_text(field, name, at[name]),
        }
        for name in sorted(_cut_axes(field))
    ]


def place(field: RunField, at: Mapping[str, int]) -> dict[str, float]:
    """By the names of the tiles' axes."""
    found = {name: float(field.centres(name)[index]) for name, index in at.items()}
    for direction, leaf in field.leaf.curvilinear.items():
        found[leaf.rpartition(".")[2]] = float(field.curved_positions(direction, at))
    return found


def tiles(field: RunField, at: Mapping[str, int], question: Question) -> list[Tile]:
    views = _views(field, at, question)
    if isinstance(views[0], CurveView):
        return [curve_tile(views[0], question)]
    if len(views) > 1:
        field.hold()
    found = to_one_scale([empty_tile(view, question) for view in views])
    for tile, view in zip(found, views, strict=True):
        assert isinstance(view, PlaneView)
        if isinstance(view, Projection) and _cells_behind(tile, view) > _MOST_PROJECTED:
            tile.remark(f"left out: zoom in to {_MOST_PROJECTED:,} cells")
        else:
            tile.show(
                view.image(tile.window, tile.pixels), labelled=not isinstance(view, CurvedPlaneView)
            )
    return found


def _cells_behind(tile: Tile, view: Projection) -> int:
    columns = visible(view.field.edges(view.across), tile.window[0])
    rows = visible(view.field.edges(view.up), tile.window[1])
    return len(columns) * len(rows) * view.field.sizes[view.along]


def add_arrows(tile: Tile, field: RunField, at: Mapping[str, int]) -> None:
    by_direction = {axis.direction: axis for axis in field.leaf.space}
    directions = [tile.x.direction, tile.y.direction]
    if not set(directions) <= by_direction.keys() & field.directions.keys():
        names = f"{tile.x.name} and {tile.y.name}"
        raise InputError(f"{field.panel.name!r} has no components along {names}.")
    view = _picture.grid_view(field, [by_direction[one] for one in directions], at)
    tile.add_arrows(view, field.leaf.units)


def pick(field: RunField, at: Mapping[str, int], question: Question) -> dict[str, int] | None:
    """The cell under a point."""
    view = view_of(field, at, question)
    if isinstance(view, PlaneView):
        found = view.pick(question.point)
        return None if found is None else {**at, **found}
    index = field.cell(view.x.name, question.point[0])
    return None if index is None else {**at, view.x.name: index}
