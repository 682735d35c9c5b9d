"""The page in a browser: its pixels and its values, against the arrays that were written."""

import io
import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

import simlog

from .driving import (
    LATER,
    MAGENTA,
    PLANE,
    U,
    assert_shows,
    frame_of,
    pixels,
    plots,
    saved,
    settled,
    spot,
    value_at,
)

MARKUP = "<img src=x onerror=alert(1)>"


def test_it_opens_on_the_stored_values_of_the_last_frame(visit):
    page = visit()
    plot = plots(page, "u")
    assert_shows(plot, U[-1], U.min(), U.max())
    assert value_at(plot, 5.5 / 8, 1.5 / 6) == [str(U[-1, 1, 5])]
    expect(page.locator("#readout")).to_contain_text("u[1, 5]x 2.75, y 0.75")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#readout .exact")).to_have_text(str(U[1, 1, 5]))
    expect(page.locator("#time")).to_have_text("time 0.5")
    expect(page.get_by_role("region", name="mean").locator("output")).to_have_text(str(U[1].mean()))
    page.mouse.move(0, 0)
    assert_shows(plot, U[1], U.min(), U.max())


def test_zoom_and_scale_are_kept_in_the_url(visit):
    page = visit(runs=["zc"], frame=3, panels=[{"leaf": "u"}])
    plot = plots(page, "u")
    plot.focus()
    page.keyboard.press("+")
    page.get_by_label("Scale and options").click()
    page.get_by_role("group", name="Range").get_by_text("Frame").click()
    page.get_by_label("Colour map").select_option("magma")
    page.get_by_label("Highest").fill("2")
    page.get_by_label("Lowest").fill("-1")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("range%22:%5B-1,2%5D"))
    page.reload()
    halves = U[3].repeat(2, 0).repeat(2, 1)
    assert_shows(plot, halves[3:9, 4:12], -1, 2, "magma")
    plot.drag_to(plot, source_position=spot(plot, 0.1, 0.1), target_position=spot(plot, 0.9, 0.9))
    page.mouse.move(0, 0)
    assert_shows(plot, halves[:6, :8], -1, 2, "magma")
    plot.dblclick()
    page.mouse.move(0, 0)
    assert_shows(plot, U[3], -1, 2, "magma")


def test_zooming_in_stops_at_single_cells(visit):
    page = visit(runs=["zc"], frame=3, panels=[{"leaf": "u"}])
    plots(page, "u").focus()
    for _ in range(12):
        settled(page).keyboard.press("+")
    settled(page).keyboard.press("-")
    settled(page).keyboard.press("-")
    assert_shows(
        plots(settled(page), "u"), U[3].repeat(2, 0).repeat(2, 1)[3:9, 4:12], U.min(), U.max()
    )


def test_a_click_gives_a_history_which_can_be_saved(visit):
    page = visit(runs=["zc"], panels=[{"leaf": "u"}])
    plots(page, "u").click(position=spot(plots(page, "u"), 2.5 / 8, 4.5 / 6))
    history = plots(page, "History of u")
    expect(history).to_be_visible()
    assert value_at(history, 4 / 11, 0.5) == [str(U[4, 4, 2])]
    history.click(position=spot(history, 4 / 11, 0.5))
    expect(page.get_by_label("Frame", exact=True)).to_have_value("4")
    rows = np.loadtxt(saved(page, "History of u", "CSV"), "f4", delimiter=",", skiprows=1)
    assert np.array_equal(rows[:, 2], U[:, 4, 2])
    colours = {
        one for _, one in Image.open(saved(page, "u", "Picture")).convert("RGB").getcolors(1 << 20)
    }
    assert tuple(pixels(plots(page, "u"))[3, 3]) in colours


def test_playing_shows_every_frame_and_scrubbing_queues_none(visit):
    page = visit(runs=["zc"], frame=0, panels=[{"leaf": "u"}])
    asked, held = [], []

    def intercept(route):
        frames = re.findall(r"picture.*?frame%22%3A(\d+)", route.request.url)
        asked.extend(map(int, frames))
        held.append(route) if frames and is_holding else route.continue_()

    is_holding = False
    page.route("**/ask?*", intercept)
    page.keyboard.press("Space")
    while len(asked) < 13:
        page.wait_for_timeout(20)
    page.keyboard.press("Home")
    assert asked[:13] == [*range(1, 12), 0, 1] and frame_of(page) == 0

    asked.clear()
    is_holding, track = True, page.get_by_role("slider", name="Timeline")
    track.hover(position=spot(track, 2.5 / 12, 0.5))
    page.mouse.down()
    box = track.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 9.5 / 12, box["y"] + 9, steps=14)
    page.mouse.up()
    is_holding = False
    held[0].continue_()
    assert frame_of(page) == 9 and asked == [2, 9]


def test_one_click_leads_to_the_first_bad_cell(visit, folder, write):
    wave = np.add.outer(np.sin(np.arange(900) / 90), np.sin(np.arange(1200) / 100)).astype("f4")
    bad = wave.copy()
    bad[701, 333] = np.nan
    write(folder / "blown", [{"u": one} for one in (wave, bad, bad * 1e30)])
    page = visit(runs=["blown"], frame=1)
    assert (pixels(plots(page, "u")) == MAGENTA).all(-1).any()
    page.keyboard.press("Home")
    assert len(np.unique(pixels(plots(page, "u")).reshape(-1, 3), axis=0)) > 200
    page.get_by_role("button", name="u is not finite at frame 1").click()
    expect(page.locator("#notice")).to_contain_text("u[701, 333] is NaN at frame 1")
    assert frame_of(page) == 1 and value_at(plots(page, "u"), 0.5, 0.5) == ["NaN"]


def test_runs_are_sorted_filtered_and_compared(visit):
    page = visit(runs=["zc"], table=True, panels=[{"leaf": "u"}])
    names = page.locator("#table tbody button")
    page.get_by_label("Filter runs").fill("nu>0")
    page.get_by_role("button", name="nu", exact=True).click()
    expect(names).to_have_text(["zb", "zc", "za"])
    page.get_by_label("Filter runs").fill("nu >= 9 z")
    expect(names).to_have_text(["zc", "za"])
    page.get_by_label("Compare za").check()
    page.keyboard.press("r")
    page.keyboard.press("d")
    each = plots(page, "u")
    expect(each).to_have_count(3)
    reach = (LATER - U).max()
    assert_shows(each.nth(0), U[-1], U.min(), LATER.max())
    assert_shows(each.nth(1), LATER[-1], U.min(), LATER.max())
    assert_shows(each.nth(2), LATER[-1] - U[-1], -reach, reach, "RdBu_r")
    a, b = U[-1, 0, 0], LATER[-1, 0, 0]
    assert value_at(each.nth(1), 0.05, 0.05) == [str(a), str(b), str(float(b) - float(a))]


def test_the_slices_of_a_volume_are_linked(visit, folder, write):
    write(folder / "volume", [{"u": U}], {"u": {"dims": ("z", "y", "x")}})
    page = visit(runs=["volume"], panels=[{"leaf": "u", "mode": "greatest z"}])
    page.get_by_role("slider", name="z", exact=True).fill("9")
    front, side, _, projection = plots(settled(page), "u").all()
    assert_shows(projection, U.max(0), U.min(), U.max())
    front.click(position=spot(front, 6.5 / 8, 1.5 / 6))
    expect(page.get_by_role("region", name="History of u")).to_contain_text("x 6, y 1, z 9")
    assert value_at(side, 2.5 / 12, 4.5 / 6) == [str(U[2, 4, 6])]


def test_particles_meshes_and_curves_lie_where_their_values_say(visit, folder, write):
    square = np.array([[0.0, 0], [4, 0], [0, 3], [4, 3]])
    frame = {"positions": np.array([[1.0, 2.25]]).repeat(9, 0), "heat": square[:, 0] / 4}
    frame |= {"u": np.zeros((6, 8)), "ramp": np.linspace(0, 1, 50), "phase": MARKUP}
    mesh = {"mesh": simlog.Mesh("points", "cells", "triangle")}
    static = {"points": square, "cells": np.array([[0, 1, 2], [1, 3, 2]])}
    write(folder / "kinds", [frame], PLANE | {"heat": mesh}, static)
    panels = [{"leaf": "u", "over": ["positions"]}, {"leaf": "heat"}, {"leaf": "ramp"}]
    page = visit(runs=["kinds"], panels=panels)
    shown = pixels(plots(page, "u"))
    where = np.argwhere(shown.min(-1) > 180).mean(0) / shown.shape[:2]
    np.testing.assert_allclose(where, [0.25, 0.25], atol=0.01)
    assert_shows(plots(page, "heat"), (np.arange(3)[None] + 0.2) / 3, 0, 1)
    shown = pixels(plots(page, "ramp"))
    rows, columns = (np.argwhere(shown[..., 2] > shown[..., 0] + 80) / shown.shape[:2]).T
    np.testing.assert_allclose(1 - rows, columns, atol=0.07)
    assert np.ptp(columns) > 0.9


def test_names_and_properties_stay_text(visit, folder, write):
    frame = {MARKUP: U[0], "text": MARKUP, "__proto__": {"constructor": 1.0}}
    about = {MARKUP: {"units": MARKUP}}
    write(folder / MARKUP, [frame], about, properties={MARKUP: MARKUP})
    page = visit(runs=[MARKUP], table=True)
    page.keyboard.press("/")
    page.keyboard.type("tex")
    expect(page.locator("#leaves button")).to_have_count(1)
    page.keyboard.press("Enter")
    value_at(plots(settled(page), MARKUP), 0.5, 0.5)
    for where in ("pre", "#readout", "#chips", "#properties", "#table"):
        expect(page.locator(where)).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(1)  # the logo


def test_new_scenes_frames_and_rewinds_show_by_themselves(visit, folder):
    page = visit(runs=["live"], panels=5)
    expect(page.locator("#empty")).to_contain_text("There is no run 'live'")
    expect(page.locator("#notice")).to_contain_text("“panels” cannot be used")
    with simlog.Scene.open(folder / "live") as scene:
        expect(page.locator("#empty")).to_contain_text("No frames yet")
        for u in U[:4]:
            scene.write({"u": u})
        expect(page.locator("#last")).to_have_text("of 3")
        expect(page.locator("#follow")).to_be_visible()
        assert_shows(plots(page, "u"), U[3], U[:4].min(), U[:4].max())
        scene.rewind(0)
        scene.write({"u": 3 * U[5]})
        expect(page.locator("#last")).to_have_text("of 1")
        assert value_at(plots(settled(page), "u"), 0.05, 0.05) == [str(3 * U[5, 0, 0])]


def test_an_empty_folder_says_so_and_opens_its_first_run(visit, tmp_path):
    with simlog.view(tmp_path) as viewer:
        page = visit(viewer.url)
        expect(page.locator("#empty")).to_contain_text("No runs yet")
        with simlog.Scene.create(tmp_path) as scene:
            scene.write({"u": U[0]})
        expect(page.locator(".panel canvas")).to_have_attribute("data-frame", "0")


def test_it_shows_in_a_notebook_and_in_the_dark(visit, tmp_path):
    page = visit()
    page.emulate_media(color_scheme="dark")
    with simlog.view({"u": U[None]}, time_axis=1, scene_axis=0) as viewer:
        (tmp_path / "notebook.html").write_text(viewer._repr_html_())
        page.goto((tmp_path / "notebook.html").as_uri())
        inner = page.frame_locator("iframe")
        expect(inner.locator("canvas[data-frame='11']")).to_be_visible()
        assert np.mean(Image.open(io.BytesIO(inner.locator("#top").screenshot())).convert("L")) < 60
