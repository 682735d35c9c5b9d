"""Draws a field's views and scale for one of TensorBoard's cards. Importing this loads Pillow."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from simlog._picture import (
    NAN_COLOUR,
    CurvedPlaneView,
    CurveView,
    Field,
    FieldView,
    PlaneView,
    Scale,
    palette,
)

# All sizes are in pixels. None depends on the values, so a tag's pictures line up over time.
_SMALLEST, _LARGEST, _THINNEST = 256, 1024, 32
_CURVE = (160, 384)
_MARGIN, _SHORTEST_BAR = 4, 96
# TensorBoard shrinks a picture to about this size. The type grows, so that it stays legible there.
_CARD_WIDTH, _CARD_HEIGHT, _TYPE_SIZE = 240, 200, 13
_PAPER, _INK, _RULE, _LINE = (255, 255, 255), (0, 0, 0), (200, 200, 200), (33, 102, 172)


@functools.lru_cache(maxsize=512)
def _lettering(text: str, size: int) -> Image.Image:
    """`text` as a mask. Setting type costs more than the rest of a small picture."""
    font = _font(size)
    mask = Image.new("L", (math.ceil(font.getlength(text)) + 1, size * 4 // 3))
    ImageDraw.Draw(mask).text((0, 0), text, fill=255, font=font)
    return mask


_font = functools.cache(ImageFont.load_default)


def _map(view: PlaneView, scale: Scale, longest: int) -> Image.Image:
    """Its size follows from the grid alone."""
    factor, zoom = math.ceil(longest / _LARGEST), math.ceil(_SMALLEST / longest)
    cells = (math.ceil(view.field.sizes[name] / factor) for name in (view.across, view.up))
    width, height = (count * max(zoom, math.ceil(_THINNEST / count)) for count in cells)
    if isinstance(view, CurvedPlaneView):
        sides = np.ptp(view.window, 1)
        width, height = np.maximum(sides / sides.max() * max(width, height), _THINNEST).astype(int)
    found = view.image(view.window, (width, height))
    assert found is not None
    rgb, (left, right, first, last) = scale.colours(found.values), found.box
    rgb[~found.covered] = _PAPER
    rgb = rgb[:: 1 if (first < last) == view.y.downward else -1, :: 1 if left < right else -1]
    return Image.fromarray(rgb).resize((width, height), Image.Resampling.NEAREST)


def _curve(view: CurveView, scale: Scale) -> Image.Image:
    # Drawn large and reduced, because Pillow does not smooth lines.
    height, width = (2 * size for size in _CURVE)
    picture = Image.new("RGB", (width, height), _PAPER)
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, width - 1, height - 1), outline=_RULE, width=2)
    pen.line((0, height // 2, width, height // 2), _RULE, 2)
    places, values = view.samples(view.x.ends, 2 * width)
    if len(values) == 1:
        places, values = np.array(view.x.ends), values.repeat(2)
    x = np.interp(places, (places.min(), places.max()), (0, width - 1))
    y = 2 + (1 - scale.fractions(values)) * (height - 5)
    missing = np.isnan(y)
    for column in np.unique(x[missing & ~np.ma.getmaskarray(values)].round()).tolist():
        pen.line((column, 0, column, height), NAN_COLOUR, 4)
    for stretch in np.split(np.column_stack([x, y]), np.flatnonzero(np.diff(missing)) + 1):
        if not np.isnan(stretch[0, 1]):
            pen.line([*stretch[0].tolist(), *stretch.ravel().tolist()], _LINE, 3)
    return picture.reduce(2)


def _caption(field: Field, view: FieldView) -> str:
    axes = f"{view.y.name} vs {view.x.name}" if view.y else view.x.name
    notes = ["magnitude", *view.notes] if field.is_magnitude else view.notes
    return ", ".join([axes, *notes])


def draw(field: Field, views: Sequence[FieldView], scale: Scale) -> NDArray[np.uint8]:
    """An RGB picture of a field's views, each above a caption, with the scale at the right."""
    planes = [view for view in views if isinstance(view, PlaneView)]
    longest = max((field.sizes[name] for one in planes for name in (one.across, one.up)), default=0)
    panels = [_map(view, scale, longest) for view in planes]
    panels += [_curve(view, scale) for view in views if isinstance(view, CurveView)]
    height = max(_SHORTEST_BAR, *(panel.height for panel in panels))
    growth = max(1, height / _CARD_HEIGHT, sum(panel.width for panel in panels) / _CARD_WIDTH)
    em = min(round(_TYPE_SIZE * growth), height // 7)
    captions = [_lettering(_caption(field, view), em) for view in views]
    widths = [max(a.width, b.width) + em // 2 for a, b in zip(panels, captions, strict=True)]
    size = (2 * _MARGIN + sum(widths) + 7 * em, _MARGIN + height + captions[0].height)
    picture = Image.new("RGB", size, _PAPER)
    left = _MARGIN
    for panel, caption, width in zip(panels, captions, widths, strict=True):
        picture.paste(panel, (left, _MARGIN + height - panel.height))
        picture.paste(_INK, (left, _MARGIN + height), caption)
        left += width
    if planes:
        bar = Image.fromarray(palette(scale.colormap)[255::-1, None])
        picture.paste(bar.resize((em, height), Image.Resampling.BILINEAR), (left, _MARGIN))
        left += em + _MARGIN
    for row, text in enumerate(scale.labels()):
        picture.paste(
            _INK, (left, _MARGIN - em // 8 + row * (height - em) // 2), _lettering(text, em)
        )
    return np.asarray(picture)
