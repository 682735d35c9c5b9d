"""The table of runs, and the page with jobs that write, a server that stalls, and a proxy."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

import simlog

from .driving import PLANE, U, assert_shows, frame_of, plots, saved, settled, value_at

NGINX = """
user {user} {group}; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port};
    location /stripped/me/ {{ proxy_pass http://127.0.0.1:{target}/; }}
    location /kept/me/ {{ proxy_pass http://127.0.0.1:{target}; proxy_set_header Host $http_host; }}
  }}
}}
"""


@pytest.fixture(scope="module")
def sweep(folder, write):
    """Eight runs, by their numbers."""
    names = [f"sweep/reynolds_sweep_sim_00000{n}" for n in range(8)]
    for n, name in enumerate(names):
        properties = {"mu": [1e-3, 0.02][n % 2], "dt": [0.1, 3 * 0.1][n // 2 % 2]}
        properties |= {"scheme": ["rk4", "semi implicit"][n // 4], "cfl": n or None}
        properties |= {"grid": {"n": [32, 64 + n // 2], "box": [[0.0, 1], [0, 1 + n]]}}
        write(folder / name, [{"u": U[n]}], properties=properties)
    return names


def test_a_filter_gives_the_right_rows_or_the_reason(visit, sweep):
    page = visit(runs=["zc"], table=True, panels=[])
    rows = page.locator("#table tbody button")
    for text, numbers in {
        "mu>0.01, dt=0.1": [1, 5],
        "mu>0.01,dt == 0.3 and cfl<7": [3],
        'scheme="Semi implicit" dt<=.1': [4, 5],
        "cfl>5; sweep": [6, 7],
        "grid.n=[32,64]": [0, 1],
        "grid.n != [32, 64], mu<0.01 sweep": [2, 4, 6],
        "grid.box=[[0, 1], [0, 4]]": [3],
        "[32,66]": [4, 5],
    }.items():
        page.get_by_label("Filter runs").fill(text)
        expect(rows).to_have_text([sweep[n] for n in numbers])
    for text, reason in {
        "mu<abc": "mu holds numbers, and “abc” is none.",
        "mu>0,01": "“0,01” is none",
        "Schem=rk4": "No run has “Schem”. Try scheme.",
        "scheme>1": "scheme holds no numbers",
        "0<mu<1": "is no condition",
        "mu=>1": "is no condition",
        "mu=1 or mu=2": "every term must hold",
    }.items():
        page.get_by_label("Filter runs").fill(text)
        expect(page.locator("#refusal")).to_contain_text(reason)


def test_a_hidden_run_is_no_base_and_eight_chips_fit_a_phone(visit, sweep):
    page = visit(filter="mu>0.01", panels=[])
    chips = page.locator(".chip")
    for n in (1, 3):
        page.get_by_label(f"Compare {sweep[n]}").check()
    expect(chips).to_have_text(["…000001base", "…000003"])
    page.get_by_label("Filter runs").fill("mu>0 dt=0.")
    page.keyboard.type("3\n")
    expect(chips).to_have_text(["…000003base", "…000001"])
    expect(page.locator("#count")).to_contain_text("1 ticked but hidden")

    page.set_viewport_size({"width": 360, "height": 640})
    visit(runs=sweep, table=True)
    expect(chips.locator("bdi")).to_have_text([f"…00000{n}" for n in range(8)])
    cut_off = page.locator(":is(#top, #timeline, #runs > header) :is(button, input, select)")
    assert not cut_off.evaluate_all(
        """(all) => all.filter((one) => one.getBoundingClientRect().right > innerWidth
          || one.scrollWidth > one.clientWidth + 1).map((one) => one.outerHTML)"""
    )


def test_a_live_run_is_followed_beside_a_longer_one_and_no_click_is_lost(visit, folder):
    with simlog.Scene.open(folder / "running") as scene:
        scene.write({"u": U[0]}, time=0)
        scene.annotate("u", **PLANE["u"])
        page = visit(runs=["running"], table=True, filter="time<9", panels=[{"leaf": "u"}])
        box = page.get_by_label("Compare zc")
        box.hover()
        page.mouse.down()
        scene.write({"u": U[1]}, time=0.5)
        scene.flush()
        with page.expect_response(lambda one: b'"writing": true, "time": "0.5"' in one.body()):
            pass
        settled(page).mouse.up()
        expect(box).to_be_checked()
        page.keyboard.press("r")
        expect(plots(page, "u")).to_have_count(2)
        assert frame_of(page) == 1
        for plot in plots(page, "u").all():
            assert_shows(plot, U[1], U.min(), U.max())
        page.get_by_label("The timeline's run").select_option("zc")
        settled(page).get_by_role("slider", name="Timeline").press("End")
        assert frame_of(page) == 11
        page.get_by_role("button", name="live").click()
        assert frame_of(page) == 1


def test_a_stalled_server_is_said_and_the_number_stays_the_pictures(visit, server):
    page = visit(runs=["zc"], frame=3, panels=[{"leaf": "u"}])
    server.send_signal(signal.SIGSTOP)
    try:
        page.keyboard.press("ArrowRight")
        expect(page.locator("#lost")).to_contain_text("does not answer")
        expect(page.get_by_label("Frame", exact=True)).to_have_value("3")
        expect(page.locator(".panel canvas")).to_have_attribute("data-frame", "3")
    finally:
        server.send_signal(signal.SIGCONT)
    expect(page.locator("#lost")).to_be_hidden()
    assert frame_of(page) == 4


@contextlib.contextmanager
def nginx(folder, port, target):
    tools = Path(__file__).parents[2] / ".tools/nginx/bin"
    if (program := shutil.which("nginx") or shutil.which("nginx", path=tools)) is None:
        (pytest.fail if "CI" in os.environ else pytest.skip)("needs nginx, which .ci/run installs")
    owner = {"user": folder.owner(), "group": folder.group()}
    (folder / "nginx.conf").write_text(NGINX.format(port=port, target=target, **owner))
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            while not (folder / "nginx.pid").exists():  # It is written once the port is open.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    pytest.fail(f"nginx has ended with {process.wait(0.02)}")
            yield
        finally:
            process.terminate()


def test_behind_nginx_and_on_to_a_new_server(visit, url, client_of, folder, tmp_path):
    client = client_of(url)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with nginx(tmp_path, port, client.port):
        page = visit(f"http://127.0.0.1:{port}/stripped/me/?token={client.token}", runs=["zc"])
        rows = np.loadtxt(saved(page, "mean", "CSV"), "f4", delimiter=",", skiprows=1)
        assert np.array_equal(rows[:, 2], U.mean((1, 2)))
        # Asked all at once, these would make a longer address than nginx takes.
        address = f"http://127.0.0.1:{port}/kept/me/?token={client.token}"
        visit(address, runs=["zc"], frame=0, panels=[{"leaf": "u", "part": "x" * 3000}] * 3)
        expect(page.locator(".panel canvas[data-frame='0']")).to_have_count(3)
        expect(page.locator(".failure")).to_have_count(0)
    expect(page.locator("#lost")).to_contain_text("does not answer")
    with simlog.view(folder) as restarted:
        page.get_by_label("paste its new URL").fill(restarted.url)
        page.keyboard.type(" \n")
        page.wait_for_url(f"{restarted.url}#*")
        expect(page.locator(".panel canvas[data-frame='0']")).to_have_count(3)


def test_one_bad_file_is_left_out_and_one_that_grows_is_followed(visit, tmp_path, write):
    def start(name):
        file = h5py.File(tmp_path / name, "w")  # It holds HDF5's lock.
        file.create_dataset("u", data=U[:3], maxshape=(None, 6, 8))
        file.flush()
        return file

    start("calm.h5").close()
    whole = (tmp_path / "calm.h5").read_bytes()
    (tmp_path / "cut.h5").write_bytes(whole[:900])
    write(tmp_path / "1/2/3/4/5", [{"u": U[0]}])
    with start("growing.h5") as file, simlog.view(tmp_path, time_axis=0) as viewer:
        page = visit(viewer.url)
        expect(page.locator("#notice p")).to_contain_text(["1/2/3/4 is left out", "cut.h5"])
        file["u"].resize(5, 0)
        file["u"][3:] = U[3:5]
        file.flush()
        (tmp_path / "cut.h5").write_bytes(whole)
        expect(page.locator("#last")).to_have_text("of 4")
        expect(page.locator("#run-count")).to_have_text("4")
        expect(page.locator("#notice")).not_to_contain_text("cut.h5")
        assert value_at(plots(page, "u"), 0.05, 0.05) == [str(U[4, 0, 0])]
