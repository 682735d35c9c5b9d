"""What the page says of runs that are unlike the examples: land, labels, dates, and trouble."""

import re

import numpy as np
import pytest
import xarray
from playwright.sync_api import expect

import simlog

from .driving import MAGENTA, U, assert_shows, frame_of, pixels, plots, settled, spot, value_at

GREY = (176, 176, 176)
BOX = {"dims": "yx", "bounds": {"x": (0, 4), "y": (0, 3)}}
# Each canvas lists the words of its last painting, which starts by setting the transform.
SPY = """{
  const { fillText, setTransform } = CanvasRenderingContext2D.prototype;
  Object.assign(CanvasRenderingContext2D.prototype, {
    setTransform(...all) { this.canvas.words = []; setTransform.apply(this, all); },
    fillText(...all) { this.canvas.words?.push(all[0]); fillText.apply(this, all); },
  });
}"""


@pytest.fixture(scope="module", autouse=True)
def spy(context):
    context.add_init_script(SPY)


def panel(page, name):
    return settled(page).get_by_role("region", name=name, exact=True)


def words(page, name):
    return panel(page, name).locator("canvas").evaluate("canvas => canvas.words")


def note(page, name):
    return plots(settled(page), name).first.get_attribute("aria-description")


def share(plot, colour):
    return (pixels(plot) == colour).all(-1).mean()


def triangles(columns, rows, width=4.0):
    y, x = np.indices((rows + 1, columns + 1))
    corners = (y * (columns + 1) + x)[:-1, :-1].reshape(-1, 1, 1)
    cells = np.add(corners, [[0, 1, columns + 2], [0, columns + 2, columns + 1]]).reshape(-1, 3)
    return np.stack([x * width / columns, y * 3 / rows], -1).reshape(-1, 2), cells


def test_a_flow_that_starts_slowly_has_arrows_and_is_not_clipped(visit, folder, write):
    x, y = np.full((6, 9), 0.6), np.linspace(0, 0.8, 7)[:, None].repeat(8, 1)
    sizes = [1e-4] * 60 + list(np.linspace(0.1, 1, 20))
    frames = [{"velocity_x": size * x, "velocity_y": size * y} for size in sizes]
    write(folder / "flow", frames, {"velocity_x": BOX, "velocity_y": BOX})
    page = visit(runs=["flow"])
    page.get_by_role("button", name="velocity_y", exact=True).click()
    for name in ("velocity", "velocity_y"):
        assert "longest arrow 0.948" in note(page, name)
        assert not any(word.startswith("to ") for word in words(page, name))


def test_a_fine_mixture_shows_in_proportion_and_lists_only_its_labels(visit, folder, write):
    is_up = np.random.default_rng(0).random((1500, 1500)) < 0.2
    write(folder / "ising", [{"spin": np.where(is_up, 1, -1).astype("i1")}])
    page = visit(runs=["ising"], panels=[{"leaf": "spin"}])
    blue, orange = (share(plots(page, "spin"), one) for one in [(31, 119, 180), (255, 127, 14)])
    assert (blue, orange) == pytest.approx((0.8, 0.2), abs=0.03)
    legend = words(page, "spin")
    assert legend[legend.index("-1") :][:2] == ["-1", "1"]


def test_a_map_in_degrees_east_and_north_keeps_its_shape(visit, folder, write):
    units = {"x": "degrees_east", "y": "degrees_north"}
    said = {"dims": "yx", "bounds": {"x": (0, 360), "y": (-60, 60)}, "bounds_units": units}
    write(folder / "map", [{"sst": U[0]}], {"sst": said})
    box = plots(visit(runs=["map"], panels=[{"leaf": "sst"}]), "sst").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(3, rel=0.02)


def test_land_is_grey_however_it_is_marked_and_raises_no_alert(visit, folder, write):
    land, annotations = (
        np.arange(8) < 2,
        {"filled": {"fill_value": -999}, "valid": {"valid": "sea"}},
    )
    frames = [
        {
            "masked": np.ma.masked_array(np.where(land, 1e20, u), np.broadcast_to(land, u.shape)),
            "filled": np.where(land, -999, u),
            "valid": np.where(land, np.inf, u),
            "bare": np.where(land, np.nan, u),
        }
        for u in U[:4]
    ]
    write(folder / "coast", frames, annotations, {"sea": ~np.broadcast_to(land, U[0].shape)})
    page = visit(runs=["coast"], panels=[{"leaf": name} for name in frames[0]])
    assert sorted(page.locator("#leaves .name").all_inner_texts()) == sorted([*frames[0], "sea"])
    first, *others = (pixels(plots(page, name)) for name in frames[0])
    assert (first == GREY).all(-1).mean() == pytest.approx(0.25, abs=0.02)
    assert all(np.array_equal(first[5:-5:9, 5:-5:9], one[5:-5:9, 5:-5:9]) for one in others)
    assert value_at(plots(page, "bare"), 0.1, 0.5) == ["missing"]
    expect(page.locator("#alerts")).to_be_empty()
    frames[3]["bare"][4, 5] = np.nan
    write(folder / "coast", frames[3:])
    page.get_by_role("button", name="bare is not finite at frame 4").click()
    expect(page.locator("#notice")).to_contain_text("bare[4, 5] is NaN")


def test_guessed_axes_are_shown_and_can_be_corrected(visit, folder, write):
    write(folder / "layers", [{"u": U[:2]}])
    page = visit(runs=["layers"], panels=[{"leaf": "u", "part": "y"}])
    assert_shows(plots(page, "u"), U[1], U[1].min(), U[1].max())
    page.get_by_role("button", name="vector y x?").click()
    page.keyboard.type("batch x\n")
    expect(page.locator("#notice")).to_contain_text("needs 3 different names")
    page.get_by_label("Axes", exact=True).fill("batch x ")
    page.keyboard.type("y\n")
    page.get_by_role("slider", name="batch").fill("0")
    expect(page).to_have_url(re.compile("batch%20x%20y.*"))
    page.get_by_label("Dismiss").click()
    assert_shows(plots(page, "u"), U[0].T, U[:2].min(), U[:2].max())


def test_a_pin_stays_at_its_place_on_other_grids_and_meshes(visit, folder, write):
    def field(x, y):
        return np.round(10 * x + 1000 * y, 3)

    def grid(rows, columns, width=4):
        y, x = np.indices((rows, columns)) + 0.5
        return {"u": field(x * width / columns, y * 3 / rows)}

    def mesh(columns, rows):
        points, cells = triangles(columns, rows)
        return {"u": field(*points.T), "points": points, "cells": cells}

    in_km = {"dims": "yx", "bounds": {"x": (0, 4e-3), "y": (0, 3e-3)}, "bounds_units": "km"}
    write(folder / "pin/a", [grid(3, 4)] * 2, {"u": BOX | {"bounds_units": "m"}})
    write(folder / "pin/refined", [grid(9, 12), grid(15, 20)], {"u": in_km})
    write(
        folder / "pin/mesh",
        [mesh(8, 6), mesh(16, 12)],
        {"u": {"mesh": simlog.Mesh("points", "cells", "triangle")}},
    )
    write(
        folder / "pin/narrow",
        [grid(3, 4, 2)] * 2,
        {"u": BOX | {"bounds": {"x": (0, 2), "y": (0, 3)}}},
    )
    page = visit(runs=["pin/narrow"], table=True, filter="pin/", panels=[{"leaf": "u"}])
    page.get_by_role("button", name="pin/a", exact=True).click()
    plots(page, "u").click(position=spot(plots(page, "u"), 0.6, 0.5))
    history = page.get_by_role("region", name="History of u")
    expect(history).to_contain_text("at x 2.5 m, y 1.5 m")
    for run in ("refined", "mesh"):
        page.get_by_role("button", name=f"pin/{run}", exact=True).click()
        for rightward in (0.1, 0.9):
            assert value_at(plots(settled(page), "History of u"), rightward, 0.5) == ["1525.0"]
    page.get_by_role("button", name="pin/narrow", exact=True).click()
    expect(history).to_contain_text("The place lies outside along x.")


def test_dates_units_and_close_values_have_their_digits(visit, tmp_path):
    pressure = 101325 + U.astype("f8") / 10 + np.arange(12)[:, None, None] / 10
    times = ("time", 1577836800 + 60.0 * np.arange(12), {"units": "seconds since 1970-01-01"})
    east = ("x", 5e6 + np.arange(8) / 4, {"units": "m"})
    leaves = {
        "p": (("time", "y", "x"), pressure, {"units": "Pa"}),
        "mean": ("time", U.mean((1, 2))),
    }
    xarray.Dataset(leaves, {"time": times, "x": east}).to_netcdf(
        tmp_path / "p.nc", engine="h5netcdf"
    )
    with simlog.view(tmp_path / "p.nc") as viewer:
        page = visit(
            viewer.url, frame=2, panels=[{"leaf": "p", "range": "frame"}, {"leaf": "mean"}]
        )
        page.get_by_label("Scale and options").first.click()
        for frame in (2, 3):
            expect(page.locator("#time")).to_have_text(f"2020-01-01 00:0{frame}:00")
            ends = pytest.approx([pressure[frame].min(), pressure[frame].max()], abs=1e-3)
            boxes = [
                panel(page, "p").get_by_label(end).input_value() for end in ("Lowest", "Highest")
            ]
            assert list(map(float, boxes)) == ends
            assert list(map(float, page.locator("#range").inner_text().split()[1::2])) == ends
            page.keyboard.press("ArrowRight")
        page.keyboard.press("Escape")
        assert {"00:02", "00:10", "time from 2020-01-01"} <= {*words(page, "mean")}
        assert {"Pa", f"{pressure[4, 0, 0]:.9g}"} <= {*words(page, "p")}
        value_at(plots(page, "p"), 5.5 / 8, 0.1)
        expect(page.locator("#readout")).to_contain_text("x 5000001.25 m")


def test_each_leaf_has_its_own_time_and_a_curve_its_own_length(visit, folder, write):
    frames = [{"u": u, "front": np.full(20 + 20 * n, n / 3)} for n, u in enumerate(U[:4])]
    frames[1]["wind"] = np.ones((6, 8, 2))
    write(folder / "rates", frames, time_units="s")
    panels = [{"leaf": "u", "over": ["wind"]}, {"leaf": "front", "mode": "spacetime"}]
    page = visit(runs=["rates"], panels=panels)
    assert note(page, "u").startswith("u at time 1.5 s, wind at time 0.5 s")
    front = plots(page, "front")
    assert share(front, GREY) == pytest.approx(6 / 16, abs=0.02) and not share(front, MAGENTA)
    assert not note(page, "front") and "time [s]" in words(page, "front")
    assert value_at(front, 0.7, 0.6) == [str(2 / 3)]


def test_labels_have_distinct_colours_and_drifting_particles_stay_in_view(visit, folder, write):
    cloud, phase = (
        U[:5].reshape(-1, 2).astype("f8"),
        np.repeat([0, 1, 2, 500], 50) + np.zeros((150, 1), int),
    )
    heat = (300 + cloud[:, 0] / 1000).astype("f4")
    frames = [
        {"phase": phase, "positions": cloud + shift, "heat": heat} for shift in (0, 700, 3, -9, 5)
    ]
    annotations = {"positions": {"units": "m", "bounds": {"x": (0, 1), "y": (0, 1)}}}
    write(folder / "drift", frames, annotations | {"heat": {"units": "K"}})
    page = visit(
        runs=["drift"], frame=1, panels=[{"leaf": "phase"}, {"leaf": "positions", "colour": "heat"}]
    )
    shown = pixels(plots(page, "phase"))
    colours = shown[9, (np.arange(4) * 2 + 1) * shown.shape[1] // 8]
    assert np.sort(np.abs(colours[:, None] - colours).sum(-1))[:, 1].min() > 100
    assert words(page, "phase")[-4:] == ["0", "1", "2", "500"]
    assert note(page, "positions") == "120 particles" and "K" in words(page, "positions")
    plot = plots(page, "positions")
    shown = pixels(plot)
    dots = np.argwhere(np.ptp(shown, axis=-1) > 60) / shown.shape[:2]
    assert np.ptp(dots, axis=0).min() > 0.5
    assert np.float32(value_at(plot, dots[0, 1], 1 - dots[0, 0])[0]) in heat
    expect(page.locator("#readout tr").first).to_have_text(re.compile(r"heat300\.\d{1,5}K"))


@pytest.mark.parametrize("kind", ["moving mesh", "components first"])
def test_the_blow_up_button_names_what_verify_does(visit, folder, write, kind):
    points, cells = triangles(2, 1)
    frames = [{"points": points + n / 9, "cells": cells, "u": points[:, 0] * 1} for n in range(3)]
    annotations = {"u": {"mesh": simlog.Mesh("points", "cells", "triangle")}}
    frames[2]["points"][5, 1] = frames[2]["u"][5] = np.nan
    if kind == "components first":
        frames, annotations = [{"u": U[:2].copy()} for _ in range(3)], {}
        frames[1]["u"][0, 4, 6] = frames[1]["u"][1, 1, 2] = np.inf
    first = simlog.verify(write(folder / kind, frames, annotations), finite=True).not_finite[0]
    page = visit(runs=[kind], frame=0)
    page.locator("#fault").click()
    expect(page.locator("#notice")).to_contain_text(f"{first.leaf}{list(first.position)} is ")
    history = panel(page, f"History of {first.leaf}")
    expect(history).to_contain_text(
        "x 6, y 4" if kind == "components first" else "x 4.111, y 3.111"
    )
    assert frame_of(page) == first.frame and not page.locator(".failure").count()


def test_a_small_dip_in_a_large_volume_is_in_every_view(visit, folder, write, monkeypatch):
    monkeypatch.setattr("simlog._picture._field.AT_ONCE", 1 << 12)
    u = 300 + np.random.default_rng(0).normal(0, 1e-3, (40, 50, 60))
    u[3:6, 40:43, 7:10] -= np.arange(1, 28).reshape(3, 3, 3) / 270 + 9
    with simlog.view(write(folder / "dip", [{"u": u}]).path) as viewer:
        views = plots(visit(viewer.url), "u").all()
        dark = [(pixels(view).sum(-1) < 200).mean() for view in views]
    assert dark == pytest.approx([9 / 3000, 9 / 2000, 9 / 2400, 9 / 3000], rel=0.6)


def test_damage_is_counted_as_verify_counts_it(visit, folder, write, spoil):
    hidden = np.random.default_rng(1).random((12, 40, 40), "f4")
    frames = [{"u": u, "hidden": one} for u, one in zip(U, hidden, strict=True)]
    scene = write(folder / "damaged", frames, compression="none")
    for frame in (2, 3, 9):
        spoil(folder / "damaged/store/000001.log", hidden[frame, 5].tobytes())
    assert "9 of 12 frames are sound" in str(simlog.verify(scene))
    page = visit(runs=["damaged"], frame=0, panels=[{"leaf": "u"}])
    page.get_by_role("button", name="3 damaged frames", exact=True).click()
    assert frame_of(page) == 2
