"""Meshes as tiles: flat, as a surface that can be turned, and cut three ways."""

import math
from collections.abc import Mapping

import numpy as np

from simlog._model import STATIC, XYZ, counted
from simlog._picture import MeshField, MeshView, Ruler, oblique, padded
from simlog.viewer._fields import RunField, run_field
from simlog.viewer._question import Answer, Question
from simlog.viewer._tiles import Tile, curve_tile, empty_tile, to_one_scale

_STEPS = 1000  # of a slider that moves a cut
_ANGLES = {"turn": (360, 305), "tilt": (181, 114)}  # each slider's steps, and where it starts
_MOST_PIXELS = 1 << 19  # Drawing triangles without a graphics card takes time by the pixel.


def on_mesh(field: RunField, at: Mapping[str, int] = {}) -> MeshField:
    """A difference lies on the first run's."""
    own = field.base or field
    assert own.panel.meshes is not None
    frame = own.frame if own.recording.has(own.frame) else STATIC
    with own.recording.reading(frame):
        return MeshField(own.panel.meshes, field, frame, at, field.space_units.get("x"))


def _is_cut(on: MeshField) -> bool:
    return on.series.dimension == 3 and not on.is_bare


def _cut_place(on: MeshField, axis: int, at: Mapping[str, int]) -> float:
    low, high = on.ends[axis]
    return low + (high - low) * (min(at.get(XYZ[axis], _STEPS // 2), _STEPS - 1) + 0.5) / _STEPS


def _steps(on: MeshField, places: Mapping[str, float]) -> dict[str, int]:
    """Those of the sliders that move the cuts to these places."""
    found = {}
    for name, (low, high) in zip(XYZ, on.ends, strict=True):
        share = np.nan_to_num(np.divide(places[name] - low, high - low), nan=0.5)
        found[name] = int(np.clip(share * _STEPS, 0, _STEPS - 1))
    return found


def _views(on: MeshField, at: Mapping[str, int]) -> list[MeshView]:
    if on.series.plane:
        return [on.flat(*on.series.plane)]
    turn, tilt = (at.get(name, start) for name, (_, start) in _ANGLES.items())
    eye = oblique(turn, tilt - 90)
    # The window holds the mesh from any side, so that it stands still while that is turned.
    middle, reach = np.mean(on.ends, 1) @ eye, math.hypot(*np.ptp(on.ends, 1)) / 2
    x, y = (Ruler("", padded(middle[n] - reach, middle[n] + reach, 0)) for n in (0, 1))
    pairs = ((0, 1), (2, 1), (0, 2)) if _is_cut(on) else ()
    cuts = [on.flat(i, j, _cut_place(on, 3 - i - j, at)) for i, j in pairs]
    return [*cuts, MeshView(on, x, y, eye)]


def view_of(field: RunField, at: Mapping[str, int], question: Question) -> MeshView:
    """The one that the question names."""
    views = _views(on_mesh(field, at), at)
    return views[min(question.view, len(views) - 1)]


def _empty_tiles(views: list[MeshView], question: Question) -> list[Tile]:
    *cuts, last = (empty_tile(view, question) for view in views)
    return [*to_one_scale(cuts), last]


def cuts(field: RunField, question: Question) -> dict[str, int]:
    on, at = on_mesh(field, question.at), dict(question.at)
    at |= {} if on.is_bare else on.at
    if not on.series.plane:
        at |= {name: min(at.get(name, start), n - 1) for name, (n, start) in _ANGLES.items()}
    if _is_cut(on) and {*XYZ} - at.keys():
        at = _steps(on, dict(zip(XYZ, on.focus(), strict=True))) | at
    return at


def sliders(field: RunField, at: Mapping[str, int]) -> list[Answer]:
    on, found = on_mesh(field, at), []
    for axis, name in enumerate(XYZ if _is_cut(on) else ()):
        cut = _cut_place(on, axis, at)
        found.append((name, _STEPS, cut, on.position_text(axis, cut)))
    for name, angle in () if on.series.plane else [("turn", at["turn"]), ("tilt", at["tilt"] - 90)]:
        found.append((name, _ANGLES[name][0], angle, f"{angle}°"))
    for name in () if on.is_bare else on.at:
        if field.sizes[name] > 1:
            found.append((name, field.sizes[name], at[name], str(at[name])))
    return [
        {"name": name, "count": count, "index": at[name], "place": one, "text": text}
        for name, count, one, text in found
    ]


def last_placed(field: RunField, at: Mapping[str, int]) -> RunField:
    """The field, or that of the frame before if a blow-up has taken this node or cell away."""
    on, run = on_mesh(field), field.recording
    frames = run.frames_with(field.panel.name)
    if np.isnan(on.places[at[on.rows]]).any() and (count := np.searchsorted(frames, field.frame)):
        before = run_field(
            run, field.panel.name, int(frames[count - 1]), space_units=field.space_units
        )
        return before if before.sizes == field.sizes else field
    return field


def place(field: RunField, at: Mapping[str, int]) -> dict[str, float]:
    on = on_mesh(last_placed(field, at))
    point = on.places[at[on.rows]]
    return {XYZ[n]: float(point[n]) for n in on.series.spanned}


def cuts_through(field: RunField, places: Mapping[str, float]) -> dict[str, int]:
    on = on_mesh(field)
    return _steps(on, places) if _is_cut(on) else {}


def tiles(field: RunField, at: Mapping[str, int], question: Question) -> list[Tile]:
    on = on_mesh(field, at)
    if field.panel.kind == "line":
        return [curve_tile(on.curve(), question)]
    views = _views(on, at)
    found = _empty_tiles(views, question)
    if lost := int(np.isnan(on.mesh.points[:, 0]).sum()):
        found[0].remark(f"{counted(lost, 'node')} not finite")
    for tile, view in zip(found, views, strict=True):
        if on.series.dimension == 1:
            ends, values = view.facets.corners[..., :2].reshape(-1, 4), view.facets.values
            values = values[:, 0] if field.has_labels else values.mean(axis=1)
            tile.add_marks("segment", ends, None if on.is_bare else values)
            continue
        shrink = min(math.sqrt(_MOST_PIXELS / math.prod(tile.pixels)), 1)
        width, height = (max(int(side * shrink), 1) for side in tile.pixels)
        image = view.raster(tile.window, (width, height))
        tile.show(image)
        light = 0.55 + 0.45 * image.facing if view.is_aslant else 1
        tile.shade = light * (1 - 0.3 * image.edges)
    return found


def add_arrows(tile: Tile, field: RunField, at: Mapping[str, int]) -> None:
    """Only a flat mesh has them."""
    on = on_mesh(field, at)
    if on.series.plane:
        tile.add_arrows(on.flat(*on.series.plane), field.leaf.units)


def pick(field: RunField, at: Mapping[str, int], question: Question) -> dict[str, int] | None:
    """The cell under a point, or the nearest of its nodes."""
    on = on_mesh(field, at)
    if on.is_bare:
        return None
    if field.panel.kind == "line":
        apart = np.abs(on.places[:, 0] - question.point[0])
        return {**on.at, on.rows: int(np.nan_to_num(apart, nan=np.inf).argmin())}
    views = _views(on, at)
    number = min(question.view, len(views) - 1)
    tile = _empty_tiles(views, question)[number]
    row = views[number].pick(question.point, np.ptp(tile.window, 1) / tile.pixels)
    return None if row is None else {**on.at, on.rows: row}
