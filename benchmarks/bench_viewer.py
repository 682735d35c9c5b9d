"""`simlog view` in headless Chromium: the first picture, playing, scrubbing and memory.

It needs `chromium` on the PATH, and 3 GB of disk. Each server is a new process that has imported
its modules, so that the clock runs from `simlog.view` to the first picture on the canvas.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Browser, Page, sync_playwright

import simlog
from benchmarks.harness import Row, medians, worker
from simlog.scene import source_of

_FLAGS = ["--disable-background-networking", "--disable-component-update"]
_FEW, _MANY, _MORE = 100, 100_000, 300_000
_LARGE_SIDE, _LARGE_FRAMES = 2048, 120  # 2.01 GB
_PLAY_SECONDS = 3
# Counts the pictures that are drawn. A panel notes each one's frame on its canvas.
_WATCH = """() => {
  const canvas = document.querySelector(".panel canvas");
  window.drawn = [];
  new MutationObserver(() => {
    if (drawn.at(-1)?.frame === canvas.dataset.frame) return;
    drawn.push({frame: canvas.dataset.frame, at: performance.now()});
  }).observe(canvas, {attributeFilter: ["data-frame"]});
}"""
# Counts the pictures that arrive after the pointer's latest move.
_WATCH_LATE = """() => {
  let moved = 0;
  addEventListener("pointermove", () => ([moved, window.late] = [performance.now(), 0]));
  new PerformanceObserver((list) => {
    const pictures = list.getEntries().filter((one) => one.name.includes("picture"));
    window.late += pictures.filter((one) => one.responseEnd > moved).length;
  }).observe({type: "resource"});
}"""


def _record(path: Path, side: int, frames: int) -> str:
    """Drifting waves with noise, so that no pixel's cells are alike."""
    y, x = np.mgrid[:side, :side] * (2 * np.pi / side)
    noise = np.random.default_rng(0).normal(0, 0.02, x.shape)
    u = (np.sin(3 * x) * np.cos(2 * y) + noise).astype(np.float32)
    with simlog.Scene.open(
        path, compression="none" if frames == _LARGE_FRAMES else "fast"
    ) as scene:
        for n in range(frames):
            scene.write({"u": np.roll(u, n, 0), "energy": np.cos(n / 50)}, time=n / 10)
    return scene.path


def _warm_up(empty: str) -> int:
    simlog.view(empty).close()
    return os.getpid()


def _serve(path: str) -> str:
    return simlog.view(path).url


def _hold_index(path: str) -> int:
    """The memory of a process that has listed the frames and times, and read all over the run."""
    scene = simlog.Scene.at(path)
    times = source_of(scene).times()
    for frame in range(1, len(times), 500):
        scene.read(frame=frame)
    return psutil.Process().memory_info().rss


def _index_memory(path: str) -> float:
    with worker() as process:
        return process.submit(_hold_index, path).result() / 1e6


@contextlib.contextmanager
def _opened(browser: Browser, path: str) -> Iterator[tuple[Page, psutil.Process, float]]:
    """The page at its first picture, the server, and the seconds that it took."""
    with worker() as process, browser.new_page(viewport={"width": 1280, "height": 800}) as page:
        server = psutil.Process(process.submit(_warm_up, f"{os.path.dirname(path)}/empty").result())
        start = time.perf_counter()
        page.goto(process.submit(_serve, path).result(), wait_until="commit")
        page.wait_for_function("() => document.querySelector('.panel canvas')?.dataset.frame")
        yield page, server, time.perf_counter() - start


def _settle(page: Page) -> None:
    page.wait_for_timeout(100)
    page.wait_for_selector("body[aria-busy=false]", timeout=300_000)
    page.wait_for_timeout(100)


def _first_picture(browser: Browser, path: str) -> float:
    with _opened(browser, path) as (_, _, seconds):
        return 1000 * seconds


def _playing(browser: Browser, path: str) -> tuple[float, int, float]:
    """Milliseconds a frame, the pictures that come after a scrub, and the server's peak MB."""
    with _opened(browser, path) as (page, server, _):
        _settle(page)
        page.get_by_label("Frames a second").select_option("60")
        page.evaluate(_WATCH)
        page.get_by_label("Play", exact=True).click()
        peak = 0
        for _ in range(10 * _PLAY_SECONDS):
            page.wait_for_timeout(100)
            peak = max(peak, server.memory_info().rss)
        times = page.evaluate("() => drawn.map((one) => one.at)")

        track = page.get_by_role("slider", name="Timeline").bounding_box()
        assert track is not None
        page.mouse.move(track["x"] + 1, track["y"] + 9)
        page.mouse.down()
        page.evaluate(_WATCH_LATE)
        page.mouse.move(track["x"] + track["width"] - 1, track["y"] + 9, steps=60)
        _settle(page)
        late = page.evaluate("() => late")
        return (times[-1] - times[0]) / (len(times) - 1), late, peak / 1e6


def run(directory: Path) -> Iterator[Row]:
    (directory / "empty").mkdir()
    sizes = {
        "short": (32, _FEW),
        "long": (32, _MANY),
        "medium": (256, _FEW),
        "light": (_LARGE_SIDE, 10),
        "heavy": (_LARGE_SIDE, _LARGE_FRAMES),
    }
    paths = {name: _record(directory / name, *size) for name, size in sizes.items()}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS)
        pairs = [
            ("long", f"{_MANY:,} frames of 32²", "short", f"{_FEW} frames"),
            ("heavy", f"2 GB of {_LARGE_SIDE}²", "light", "10 frames"),
        ]
        for large, work, small, peer in pairs:
            trials = {n: partial(_first_picture, browser, paths[n]) for n in (large, small)}
            cost = medians(trials, rounds=3)
            yield Row(
                f"Viewer, first picture, {work}", peer, cost[large], cost[small], "ms", 1 / 1.5
            )

        each = {name: _playing(browser, path) for name, path in paths.items()}
        for name, rate in (("medium", 30), ("heavy", 10)):
            work, peer = f"Viewer, playing {sizes[name][0]}²", f"{rate} frames a second"
            yield Row(work, peer, each[name][0], 1000 / rate, "ms", 1)
        work = f"Viewer, pictures that come after a scrub of {_LARGE_SIDE}² ends"
        yield Row(work, "the one under way, and the last", each["heavy"][1], 2, "frames", 1)
        ours, theirs = each["heavy"][2], each["light"][2]
        yield Row(
            f"Viewer, server's memory, {pairs[1][1]}", "10 frames", ours, theirs, "MB", 1 / 1.1
        )

        # Both runs are long enough to fill the server's buffers, so only what grows is left.
        longer = _record(directory / "longer", 32, _MORE)
        ours = _playing(browser, longer)[2] - each["long"][2]
        theirs = _index_memory(longer) - _index_memory(paths["long"])
        work = f"Viewer, growth of the server's memory from {_MANY:,} to {_MORE:,} frames of 32²"
        yield Row(work, "the scene's index", ours, theirs, "MB", 1 / 1.1)
        browser.close()
