"""Reading the page in a browser, and two runs that all its tests may show."""

import io

import numpy as np
from matplotlib import colormaps
from PIL import Image

MAGENTA = (255, 0, 255)
U = np.random.default_rng(0).random((12, 6, 8), "f4")
LATER = U + np.float32(0.5) * (np.arange(12) >= 7)[:, None, None] * U[::-1]
PLANE = {"u": {"dims": ("y", "x"), "bounds": {"x": (0, 4), "y": (0, 3)}, "units": "K"}}


def settled(page):
    """Once all answers have come and are drawn, and drawing has asked for no more."""
    page.evaluate(
        """async () => {
          for (let calm = 0; calm < 3; calm = document.body.ariaBusy === "false" ? calm + 1 : 0) {
            await new Promise(requestAnimationFrame);
          }
        }"""
    )
    return page


def pixels(element):
    settled(element.page)
    picture = element.page.screenshot(clip=element.bounding_box())
    return np.array(Image.open(io.BytesIO(picture)).convert("RGB"), int)


def assert_shows(plot, values, low, high, colormap="viridis"):
    """Each cell has its colour, beside its label. Row 0 is at the bottom."""
    shown = pixels(plot)
    rows, columns = (
        ((np.arange(count) + 0.2) * side / count).astype(int)
        for count, side in zip(values.shape, shown.shape, strict=False)
    )
    wanted = colormaps[colormap]((values[::-1] - low) / (high - low))[..., :3] * 255
    np.testing.assert_allclose(shown[rows][:, columns], wanted, atol=5)


def spot(plot, rightward, upward):
    settled(plot.page)
    box = plot.bounding_box()
    return {"x": box["width"] * rightward, "y": box["height"] * (1 - upward)}


def value_at(plot, rightward, upward):
    plot.hover(position=spot(plot, rightward, upward))
    return settled(plot.page).locator("#readout .exact").all_inner_texts()


def plots(page, name):
    return page.get_by_role("region", name=name, exact=True).get_by_role("img")


def frame_of(page):
    return int(settled(page).get_by_label("Frame", exact=True).input_value())


def saved(page, name, what):
    panel = page.get_by_role("region", name=name, exact=True)
    panel.get_by_label("Scale and options").click()
    with page.expect_download() as download:
        panel.get_by_role("button", name=what).click()
    page.keyboard.press("Escape")
    return download.value.path()
