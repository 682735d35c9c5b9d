import io
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image


class Drawn:
    """A picture's pixels, and the figure that made them."""

    def __init__(self, path, figure):
        self.image, self.figure = Image.open(io.BytesIO(Path(path).read_bytes())), figure
        self.texts = [text.get_text() for text in figure.findobj(Text)]
        self.cells = [one for one in figure.axes if one.yaxis.get_ticks_position() != "right"]

    def colour(self, cell, x, y):
        column, row = self.cells[cell].transData.transform((x, y))
        return self.image.convert("RGB").getpixel((int(column), self.image.height - 1 - int(row)))

    def says(self, words):
        return any(words in text for text in self.texts)

    def count(self, colour, cell=None):
        """The pixels of just this colour, in the picture or in one cell."""
        pixels = np.asarray(self.image.convert("RGB"), int)[::-1]
        if cell is not None:
            left, bottom, right, top = self.cells[cell].bbox.extents.astype(int)
            pixels = pixels[bottom : top + 1, left : right + 1]
        return (np.abs(pixels - colour) <= 1).all(axis=2).sum()

    def shows(self, cell, x, y, fraction, colormap="viridis", within=4):
        wanted = matplotlib.colormaps[colormap](float(fraction), bytes=True)[:3]
        return np.abs(np.subtract(self.colour(cell, x, y), wanted)).max() <= within


@pytest.fixture
def render(simlog, monkeypatch):
    figures, make = [], Figure.__init__
    monkeypatch.setattr(Figure, "__init__", lambda one, **k: figures.append(one) or make(one, **k))

    def run(*arguments, output="out.png"):
        said = simlog("render", *arguments, "-o", output, "--dpi", 50).stderr
        assert all("not drawn unless" in line for line in said.splitlines())
        return Drawn(output, figures[-1])

    return run
