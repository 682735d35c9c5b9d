"""Draws a field's planes and scale for one of TensorBoard's cards. Importing this loads Pillow."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from simlog._picture import NAN_COLOUR, Plane, Scale, fitted, palette, pixel_starts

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


def _map(values: NDArray[Any], scale: Scale, longest: int) -> Image.Image:
    if longest > _LARGEST:
        factor = math.ceil(longest / _LARGEST)
        values = fitted(values, [pixel_starts(n, math.ceil(n / factor)) for n in values.shape])
    zoom = math.ceil(_SMALLEST / longest)
    height, width = (size * max(zoom, math.ceil(_THINNEST / size)) for size in values.shape)
    return Image.fromarray(scale.colours(values)).resize((width, height), Image.Resampling.NEAREST)


def _curve(values: NDArray[Any], scale: Scale) -> Image.Image:
    # Drawn large and reduced, because Pillow does not smooth lines.
    height, width = (2 * size for size in _CURVE)
    picture = Image.new("RGB", (width, height), _PAPER)
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, width - 1, height - 1), outline=_RULE, width=2)
    pen.line((0, height // 2, width, height // 2), _RULE, 2)
    values = np.repeat(values, 2) if len(values) == 1 else values
    x = np.linspace(0, width - 1, len(values))
    y = 2 + (1 - scale.fractions(values)) * (height - 5)
    missing = np.isnan(y)
    for column in np.unique(x[missing].round()).tolist():
        pen.line((column, 0, column, height), NAN_COLOUR, 4)
    for stretch in np.split(np.column_stack([x, y]), np.flatnonzero(np.diff(missing)) + 1):
        if not np.isnan(stretch[0, 1]):
            pen.line([*stretch[0].tolist(), *stretch.ravel().tolist()], _LINE, 3)
    return picture.reduce(2)


def _caption(plane: Plane) -> str:
    axes = f"{plane.up} vs {plane.across}" if plane.up else plane.across
    return f"{axes}, {plane.note}" if plane.note else axes


def draw(shown: Sequence[Plane], scale: Scale) -> NDArray[np.uint8]:
    """An RGB picture of the planes, each above a caption, with the scale at the right."""
    is_curve = not shown[0].up
    longest = max(max(plane.values.shape) for plane in shown)
    panels = [
        _curve(plane.values, scale) if is_curve else _map(plane.values, scale, longest)
        for plane in shown
    ]
    height = max(_SHORTEST_BAR, *(panel.height for panel in panels))
    growth = max(1, height / _CARD_HEIGHT, sum(panel.width for panel in panels) / _CARD_WIDTH)
    em = min(round(_TYPE_SIZE * growth), height // 7)
    captions = [_lettering(_caption(plane), em) for plane in shown]
    widths = [max(a.width, b.width) + em // 2 for a, b in zip(panels, captions, strict=True)]
    size = (2 * _MARGIN + sum(widths) + 7 * em, _MARGIN + height + captions[0].height)
    picture = Image.new("RGB", size, _PAPER)
    left = _MARGIN
    for panel, caption, width in zip(panels, captions, widths, strict=True):
        picture.paste(panel, (left, _MARGIN + height - panel.height))
        picture.paste(_INK, (left, _MARGIN + height), caption)
        left += width
    if not is_curve:
        bar = Image.fromarray(palette(scale.colormap)[255::-1, None])
        picture.paste(bar.resize((em, height), Image.Resampling.BILINEAR), (left, _MARGIN))
        left += em + _MARGIN
    for row, text in enumerate(scale.labels()):
        picture.paste(
            _INK, (left, _MARGIN - em // 8 + row * (height - em) // 2), _lettering(text, em)
        )
    return np.asarray(picture)
