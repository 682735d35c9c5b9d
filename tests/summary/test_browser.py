"""The smoke plume's run, as a browser shows it. Screenshots are left in the test's directory."""

import io
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from simlog import EventReader, Tensorboard

SCRIPT = Path(__file__).parents[2] / "scenes" / "smoke_plume.py"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-unsafe-swiftshader",  # WebGL without a graphics card, for the mesh dashboard.
]


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH, which pip cannot install")
def test_the_smoke_plume_shows_in_every_dashboard(tmp_path):
    runpy.run_path(str(SCRIPT))["main"](["--size=32", "--frames=60", f"--directory={tmp_path}"])
    expect.set_options(timeout=60_000)
    with Tensorboard(tmp_path, port=0, reload=1) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        failures = []
        page.on("response", lambda reply: reply.status >= 500 and failures.append(reply.url))

        def show(dashboard, selector):
            page.get_by_role("tab", name=dashboard).click()
            found = page.locator(selector).first
            expect(found).to_be_visible()
            return found

        page.goto(f"{server.url}?tagFilter=density|vorticity|energy#timeseries")
        logged = EventReader(tmp_path / "sim_000000/summary/sim").images("flow/density")[-1]
        picture = page.locator("image-card img").first
        expect(picture).to_have_js_property("naturalHeight", len(logged.pixels()))
        expect(page.locator("image-card").first).to_contain_text("Step 300")
        expect(page.locator("scalar-card").first).to_contain_text("kinetic_energy")
        page.screenshot(path=tmp_path / "time_series.png")

        show("histograms", "vz-histogram-timeseries path.outline")
        page.screenshot(path=tmp_path / "histograms.png")

        expect(show("hparams", "tf-hparams-table-view")).to_contain_text("buoyancy")
        page.screenshot(path=tmp_path / "hparams.png")

        canvas = show("mesh", "tf-mesh-loader canvas")
        for _ in range(100):
            pixels = np.array(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"), int)
            if blue := (pixels[..., 2] > pixels[..., 0] + 60).sum():
                break
        page.screenshot(path=tmp_path / "mesh.png")
        assert blue > 100
        assert not failures
        browser.close()
