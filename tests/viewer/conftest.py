"""One browser and one `simlog view` serve all tests of the page.

SIMLOG_COMMAND names another `simlog` than the checkout's. SIMLOG_BROWSER=firefox takes Firefox.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

import simlog

from .client import Client
from .driving import LATER, PLANE, U, settled

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def serve():
    """Starts a server, by default on the test's directory."""
    with contextlib.ExitStack() as servers:
        yield lambda path=".", **options: Client(
            servers.enter_context(simlog.view(path, **options)).url
        )


@pytest.fixture(scope="session")
def write():
    """Makes the scene at a path, or adds frames to it. They are `step` apart in time."""

    def write_frames(path, frames, annotations=(), static=None, step=0.5, **options):
        with simlog.Scene.open(path, **options) as scene:
            if static:
                scene.write_static(static)
            for name, annotation in dict(annotations).items():
                scene.annotate(name, **annotation)
            for number, frame in enumerate(frames, len(scene.frames)):
                scene.write(frame, time=step and number * step)
        return scene

    return write_frames


@pytest.fixture(scope="session")
def client_of():
    return Client


@pytest.fixture(scope="package")
def folder(tmp_path_factory, write):
    """The page opens on the last by name, so other tests' runs are named to come before these."""
    folder = tmp_path_factory.mktemp("runs")
    for name, frames, nu in [("za", LATER, 10), ("zb", U[:3], 1e-3), ("zc", U, 9)]:
        each = [{"u": u, "mean": u.mean()} for u in frames]
        write(folder / name, each, PLANE, properties={"nu": nu})
    return folder


@pytest.fixture(scope="package")
def server(folder):
    """The process."""
    own = os.environ.get("SIMLOG_COMMAND")
    program = [own] if own else [sys.executable, "-m", "simlog"]
    command = [*program, "view", folder, "--no-browser"]
    environment = os.environ | ({"PYTHONPATH": ""} if own else {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        yield process
        process.terminate()


@pytest.fixture(scope="package")
def url(server):
    return server.stdout.readline().strip()


@pytest.fixture(scope="package")
def context(server):
    """It needs the server only so that the two start at the same time."""
    name = os.environ.get("SIMLOG_BROWSER", "chromium")
    if (program := shutil.which(name)) is None:
        pytest.skip(f"needs {name} on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        if name == "firefox":  # This channel drives a Firefox that Playwright has not patched.
            options = {
                "channel": "moz-firefox",
                "firefox_user_prefs": {"network.dns.disabled": True},
            }
            browser = playwright.firefox.launch(executable_path=program, **options)
        else:
            browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        yield browser.new_context(viewport={"width": 1000, "height": 640})
        browser.close()


@pytest.fixture
def visit(context, url):
    """Opens a view. Whatever the page throws, or its policy refuses, fails the test."""
    page, failures = context.new_page(), []
    page.on("pageerror", lambda error: failures.append(error.stack))
    page.on("console", lambda line: "Security Policy" in line.text and failures.append(line.text))

    def open_view(address=url, **view):
        query = "&".join(f"{key}={quote(json.dumps(value))}" for key, value in view.items())
        page.goto(f"{address}#{query}" if query else address)
        return settled(page)

    yield open_view
    page.close()
    # For a screenshot in Firefox, Playwright itself adds the style `body {}`, of this hash.
    assert not [one for one in failures if "sha256-YjaKGiklmzC6" not in one]
