"""Meshes as tiles: flat, as a surface that can be turned, and cut three ways."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from simlog._model import STATIC, XYZ, counted
from simlog._picture import FieldView, MeshField, MeshView, Ruler, oblique, padded
from simlog.viewer._question import Question
from simlog.viewer._recording import RunField, run_field
from simlog.viewer._tiles import Slider, Tile

_STEPS = 1000  # of a slider that moves a cut
# Each slider's count of steps, the step at which it starts, and the step of 0°.
_ANGLES = {"turn": (360, 305, 0), "tilt": (181, 114, 90)}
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


def views(field: RunField, at: Mapping[str, int], question: Question) -> list[FieldView]:
    on = on_mesh(field, at)
    if field.panel.kind == "line":
        return [on.curve()]
    if on.series.plane:
        return [on.flat(*on.series.plane)]
    eye = oblique(*(at.get(name, start) - zero for name, (_, start, zero) in _ANGLES.items()))
    # The window holds the mesh from any side, so that it stands still while that is turned.
    middle, reach = np.mean(on.ends, 1) @ eye, math.hypot(*np.ptp(on.ends, 1)) / 2
    x, y = (Ruler("", padded(middle[n] - reach, middle[n] + reach, 0)) for n in (0, 1))
    pairs = ((0, 1), (2, 1), (0, 2)) if _is_cut(on) else ()
    cuts = [on.flat(i, j, _cut_place(on, 3 - i - j, at)) for i, j in pairs]
    return [*cuts, MeshView(on, x, y, eye)]


def sliders(field: RunField, question: Question) -> list[Slider]:
    """Where the user has not said, the cuts go through the feature."""
    on, at, found = on_mesh(field, question.at), question.at, []
    if _is_cut(on) and {*XYZ} - at.keys():
        at = _steps(on, dict(zip(XYZ, on.focus(), strict=True))) | at
    for axis, name in enumerate(XYZ if _is_cut(on) else ()):
        cut = _cut_place(on, axis, at)
        found.append(Slider(name, _STEPS, at[name], cut, on.position_text(axis, cut)))
    for name, (count, start, zero) in () if on.series.plane else _ANGLES.items():
        step = min(at.get(name, start), count - 1)
        found.append(Slider(name, count, step, step - zero, f"{step - zero}°"))
    for name, index in () if on.is_bare else on.at.items():
        if field.sizes[name] > 1:
            found.append(Slider(name, field.sizes[name], index, index, str(index)))
    return found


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


def fill(tile: Tile, view: MeshView, field: RunField, question: Question) -> None:
    on = view.on
    if view.cut is None and (lost := int(np.isnan(on.mesh.points[:, 0]).sum())):
        tile.remark(f"{counted(lost, 'node')} not finite")
    if on.series.dimension == 1:
        ends, values = view.facets.corners[..., :2].reshape(-1, 4), view.facets.values
        values = values[:, 0] if field.has_labels else values.mean(axis=1)
        tile.add_marks("segment", ends, None if on.is_bare else values)
        return
    shrink = min(math.sqrt(_MOST_PIXELS / math.prod(tile.pixels)), 1)
    width, height = (max(int(side * shrink), 1) for side in tile.pixels)
    image = view.raster(tile.window, (width, height))
    tile.show(image)
    light = 0.55 + 0.45 * image.facing if view.is_aslant else 1
    tile.shade = light * (1 - 0.3 * image.edges)


def add_arrows(tile: Tile, field: RunField, at: Mapping[str, int]) -> None:
    """Only a flat mesh has them."""
    on = on_mesh(field, at)
    if on.series.plane:
        tile.add_arrows(on.flat(*on.series.plane), field.leaf.units)


def pick(
    tile: Tile, view: FieldView, field: RunField, point: Sequence[float]
) -> dict[str, int] | None:
    """The cell under a point, or the nearest of its nodes."""
    if field.panel.is_bare:
        return None
    if isinstance(view, MeshView):
        row = view.pick(point, np.ptp(tile.window, 1) / tile.pixels)
        return None if row is None else {view.on.rows: row}
    on = on_mesh(field)
    return {on.rows: int(np.abs(on.places[:, 0] - point[0]).argmin())}
