"""Grids as tiles: a curve, a plane, or three slices and a projection."""

from collections.abc import Mapping, Sequence

from simlog import _picture
from simlog._picture import (
    CurvedPlaneView,
    FieldView,
    PlaneView,
    Projection,
    position_text,
    visible,
)
from simlog.errors import InputError
from simlog.viewer._question import Question
from simlog.viewer._recording import RunField
from simlog.viewer._tiles import Slider, Tile

_MOST_PROJECTED = 1 << 28


def views(field: RunField, at: Mapping[str, int], question: Question) -> list[FieldView]:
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


def sliders(field: RunField, question: Question) -> list[Slider]:
    """Where the user has not said, they are at a value that is not finite, or at the feature."""
    drawn = field.panel.space if len(field.panel.space) < 3 else []
    names = {name for name, size in field.sizes.items() if size > 1 and name not in drawn}
    focus = _focus(field) if names - question.at.keys() and field.leaf.size else {}
    at = field.same_place(field, focus | question.at)
    return [
        Slider(name, field.sizes[name], n, field.centres(name)[n], position_text(field, name, n))
        for name, n in sorted(at.items())
        if name in names
    ]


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


def place(field: RunField, at: Mapping[str, int]) -> dict[str, float]:
    """By the names of the tiles' axes."""
    found = {name: float(field.centres(name)[index]) for name, index in at.items()}
    for direction, leaf in field.leaf.curvilinear.items():
        found[leaf.rpartition(".")[2]] = float(field.curved_positions(direction, at))
    return found


def fill(tile: Tile, view: PlaneView, field: RunField, question: Question) -> None:
    if isinstance(view, Projection) and _cells_behind(tile, view) > _MOST_PROJECTED:
        tile.remark(f"left out: zoom in to {_MOST_PROJECTED:,} cells")
        return
    if field.panel.kind == "volume":
        field.hold()
    is_straight = not isinstance(view, CurvedPlaneView)
    tile.show(view.image(tile.window, tile.pixels), labelled=is_straight)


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


def pick(
    tile: Tile, view: FieldView, field: RunField, point: Sequence[float]
) -> dict[str, int] | None:
    if isinstance(view, PlaneView):
        return view.pick(point)
    index = field.cell(view.x.name, point[0])
    return None if index is None else {view.x.name: index}
