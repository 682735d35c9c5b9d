"""Runs side by side: in the page, and then the server's answers for rarer runs."""

import io

import numpy as np
import pytest
from playwright.sync_api import expect

import simlog

from .driving import (
    MAGENTA,
    PLANE,
    frame_of,
    pixels,
    plots,
    saved,
    settled,
    spot,
    value_at,
)

FIELD = np.random.default_rng(1).random((6, 8))
RAMP = np.linspace(0, 1, 16)
LINE = {"w": {"dims": ("x",), "bounds": {"x": (0, 4)}}}


def state(time, error=0.0):
    """With an error, it is wrong from the time 0.75 on."""
    scale = 1 + time + error * time * (time > 0.7)
    return {"u": scale * FIELD, "w": scale * RAMP, "e": scale}


def record(path, times, error=0.0, static=None, **options):
    with simlog.Scene.open(path, **options) as scene:
        scene.write_static(static or {"depth": FIELD})
        for name, annotation in (PLANE | LINE).items():
            scene.annotate(name, **annotation)
        for time in times:
            scene.write(state(time, error), time=time)
    return scene


@pytest.fixture(scope="module")
def pair(folder):
    """Their common times are 0, 0.5, 1 and 1.5. The coarse one is longer, and repeats a time."""
    record(folder / "fine", np.arange(16) / 10)
    record(folder / "coarse", np.arange(9) / 4, error=0.5)
    with pytest.warns(UserWarning, match="The time 0.5 is appended"):
        record(folder / "again", [0, 0.25, 0.5, 0.5, 0.75, 1], error=0.5)
    return ["fine", "coarse"]


def table(text):
    return np.genfromtxt(io.StringIO(text), None, delimiter=",", names=True, encoding="utf-8")


def test_other_intervals_are_compared_at_common_times_and_labelled_between(visit, pair):
    panels = [{"leaf": "w", "mode": "spacetime"}, {"leaf": "e"}]
    page = visit(runs=pair, frame=13, difference=True, panels=panels)
    error = pixels(plots(page, "w").nth(2))
    assert not (error == MAGENTA).all(-1).any()
    reds = (error[::-1, -5, 0] - error[::-1, -5, 2])[np.array([1, 3, 5, 7]) * len(error) // 10]
    assert abs(reds[:2]).max() < 5 and reds[2:].min() > 50
    output = page.get_by_role("region", name="e", exact=True).locator("output")
    expect(output).to_have_text("2.3 | as of time 1.25: 2.875")

    page = visit(runs=pair, frame=13, difference=True, panels=[{"leaf": "u"}])
    values = value_at(plots(page, "u").nth(0), 0.05, 0.05)
    assert list(map(float, values)) == pytest.approx(FIELD[0, 0] * np.array([2.3, 2.875, 0.5]))
    expect(page.locator("#readout tr")).to_contain_text(["", "time 1.25", "time 1"])
    notes = [one.get_attribute("aria-description") for one in plots(page, "u").all()]
    assert notes == ["", "as of time 1.25", "as of time 1"]


def test_ticking_keeps_the_moment_and_a_repeated_time_the_matching(visit, pair):
    page = visit(runs=["fine"], frame=11, table=True, filter="frames>5", panels=[{"leaf": "e"}])
    output = page.get_by_role("region", name="e", exact=True).locator("output")
    page.get_by_label("Compare coarse").check()
    page.get_by_label("Compare again").check()
    expect(output).to_have_text("2.1 | as of time 1: 2.5 | as of time 1: 2.5")
    expect(page.locator("#time")).to_have_text("time 1.1")
    page.get_by_label("Compare fine").uncheck()
    expect(output).to_have_text("2.5 | 2.5")
    assert frame_of(page) == 4
    page.get_by_label("The timeline's run").select_option("again")
    assert frame_of(page) == 5


def test_first_parting_says_what_diff_says(visit, pair, folder):
    record(folder / "deeper", np.array([0, 0.33]), static={"depth": FIELD + 1})
    page = visit(runs=[*pair, "deeper"], lead="coarse", panels=[{"leaf": "e"}])
    page.get_by_role("button", name="First parting").click()
    found = simlog.diff(folder / "fine", folder / "coarse", by="time").first
    expect(page.locator("#notice p")).to_contain_text(
        [
            "A is fine, and B is coarse.",
            f"time 1 (frame 10 of A, 4 of B), in {found.leaf}: {found.what}. Compared 3 of the 4 ",
            "A is fine, and B is deeper.",
            "The static leaf depth: 48 of 48 values",
            "no difference in the 1 frame in common by time, of 16 in A and 2 in B",
        ]
    )
    assert frame_of(page) == found.frame == 10
    expect(plots(page, "depth")).to_have_count(5)


def test_the_norms_of_a_difference_and_a_cut_are_curves(visit, pair):
    page = visit(runs=pair, frame=10, panels=[{"leaf": "u"}])
    page.get_by_label("The difference over time").click()
    norms = [0.75 * FIELD.max(), 0.75 * np.linalg.norm(FIELD)]
    values = value_at(plots(page, "Difference of u"), 0.99, 0.5)
    assert list(map(float, values)) == pytest.approx(norms)
    rows = table(saved(page, "Difference of u", "CSV").read_text())
    assert rows["time"].tolist() == [0, 0.5, 1, 1.5]
    np.testing.assert_allclose(rows["ulargest"], np.array([0, 0, 0.5, 0.75]) * FIELD.max())

    page.get_by_label("Cut along a line").click()
    plot = plots(page, "u").first
    ends = spot(plot, 0.02, 0.4), spot(plot, 0.98, 0.43)  # It is taken to be level.
    plot.drag_to(plot, source_position=ends[0], target_position=ends[1])
    values = value_at(plots(page, "Cut through u"), 5.5 / 8, 0.5)
    assert list(map(float, values)) == pytest.approx([2 * FIELD[2, 5], 2.5 * FIELD[2, 5]])
    rows = table(saved(page, "Cut through u", "CSV").read_text())
    np.testing.assert_allclose(rows["u"], np.ravel([2 * FIELD[2], 2.5 * FIELD[2]]))


def test_a_power_law_is_straight_on_logarithmic_axes(visit, folder):
    times = np.arange(9000.0)
    with simlog.Scene.open(folder / "decay") as scene:
        scene.write_frames({"e": 1 / np.maximum(times, 1) ** 2}, times=times)
    page = visit(runs=["decay"], frame=0)
    page.get_by_label("Scale and options").click()
    for group in ("Scale", "Horizontal"):
        page.get_by_role("group", name=group).get_by_text("Log").click()
    settled(page).keyboard.press("Escape")  # The menu is made anew just after a click.
    shown = pixels(plots(page, "e"))
    rows, columns = (np.argwhere(shown[..., 2] > shown[..., 0] + 80) / shown.shape[:2]).T
    np.testing.assert_allclose(rows, 0.04 + 0.92 * columns, atol=0.015)
    assert np.ptp(columns) > 0.98
    assert value_at(plots(page, "e"), np.log(10) / np.log(8999), 0.5) == ["0.01"]


@pytest.mark.heavy
def test_a_heading_and_csv_are_in_the_units_of_the_base(visit, folder, write):
    for name, units, start, clock, step in [
        ("celsius", "degC", 27.0, "s since 2020-01-01 00:00:00", 1),
        ("kelvin", "K", 300.15, "ms since 2020-01-01 00:00:01", 1000),
    ]:
        frames, said = [{"T": start + n} for n in range(3)], {"T": {"units": units}}
        write(folder / name, frames, said, step=step, time_units=clock)
    page = visit(runs=["celsius", "kelvin"], frame=2, panels=[{"leaf": "T"}])
    output = page.get_by_role("region", name="T", exact=True).locator("output")
    expect(output).to_have_text("29.0 | 28.0")
    heading, *rows = saved(page, "T", "CSV").read_text().splitlines()
    assert heading == "run,frame,time [s since 2020-01-01 00:00:00],T"
    assert [float(row.split(",")[2]) for row in rows] == [0, 1, 2, 1, 2, 3]


def lines(answer, column=0):
    return answer["columns"][column]["tiles"][0]["lines"]


@pytest.mark.heavy
def test_curves_are_subtracted_at_the_times_that_diff_pairs(serve):
    record("a", np.arange(5) / 2, time_units="h")
    with simlog.Scene.open("b", time_units="min") as scene:
        scene.write_frames({"e": np.zeros(4)}, times=[0, 45, 60.001, 120])
    client, question = serve(), {"leaf": "e", "difference": True}
    (line,) = lines(client.ask("series", "a", "b", **question), 1)
    np.testing.assert_allclose([line["x"], line["y"]], [[0, 1, 2], [-1, -2, -3]], atol=1e-4)
    rows = table(client.csv("series", "a", "b", **question))
    assert rows["e"][rows["run"] == "b - a"].tolist() == [-1, -2, -3]


@pytest.mark.parametrize(
    ("times", "reason"),
    [
        ([0, 1, 0.5], "the time of b goes back at frame 2"),
        ([0, None, 1], "frame 1 of b has no time"),
        ([1, 1, 1], "the time of b stands still"),
    ],
)
@pytest.mark.filterwarnings("ignore:The time .* is appended")
def test_matching_by_frame_is_never_silent(serve, times, reason):
    record("a", [0, 1, 2])
    with simlog.Scene.open("b") as scene:
        scene.write_frames({"e": np.zeros(3)}, times=times)
    assert serve().ask("moment", "a", "b")["untimed"] == reason


def test_a_cut_has_the_values_on_its_line_in_any_grid_or_mesh(serve, write):
    y, x = np.mgrid[0:3:61j, 0:4:81j]
    u = x + 2 * y
    frame = {"falling": u[::-1], "curved": u, "volume": np.stack([0 * u] * 4 + [u])}
    frame["heat"] = np.array([0.0, 4, 6, 10])
    points, cells = np.array([[0.0, 0], [4, 0], [0, 3], [4, 3]]), np.array([[0, 1, 2], [1, 3, 2]])
    nodes = {"dims": ("y", "x"), "centering": "node"}
    said = {
        "falling": nodes | {"bounds": {"x": (0, 4), "y": (3, 0)}},
        "curved": nodes | {"coordinates": {"x": "east", "y": "north"}},
        "volume": nodes | {"dims": ("z", "y", "x"), "bounds": {"x": (0, 4), "y": (0, 3)}},
        "heat": {"mesh": simlog.Mesh("points", "cells", "triangle")},
    }
    write("a", [frame], said, {"points": points, "cells": cells, "east": x, "north": y})
    client = serve()
    for leaf in said:
        # It is steep, so it is measured along y, and it starts outside.
        (line,) = lines(client.ask("picture", "a", leaf=leaf, at={"z": 4}, line=[2, 4, 1, 1]))
        up, values = (line[key][np.isfinite(line["y"])] for key in "xy")
        np.testing.assert_allclose(values, (up + 2) / 3 + 2 * up, atol=0.09)
        np.testing.assert_allclose(up[[0, -1]], [1, 3], atol=0.03)


@pytest.mark.heavy
def test_positions_of_every_kind_are_in_the_units_of_the_base(serve, write):
    y, x = np.mgrid[0:3:301j, 0:4:401j]
    points, cells = np.array([[0.0, 0], [4, 0], [0, 3], [4, 3]]), np.array([[0, 1, 2], [1, 3, 2]])
    u = x + 2 * y
    frame = {"boxed": u, "straight": u, "curved": u, "w": x[0], "heat": points @ [1, 2]}
    blown = frame | {"boxed": np.where((x == 2) & (y == 1.5), np.nan, u)}
    for units, size in {"km": 1, "m": 1000, "s": 1}.items():
        places = {"x": x[0], "y": y[:, 0], "east": x, "north": y, "points": points}
        box = {"bounds": {"x": (0, 4 * size), "y": (0, 3 * size)}, "bounds_units": units}
        said = {name: {"units": units} for name in places} | {
            "boxed": {"dims": "yx", "centering": "node", **box},
            "straight": {"dims": "yx"},
            "curved": {"dims": "yx", "coordinates": {"x": "east", "y": "north"}},
            "w": {"dims": "x"},
            "heat": {"mesh": simlog.Mesh("points", "cells", "triangle")},
        }
        static = {name: size * one for name, one in places.items()} | {"cells": cells}
        write(units, [frame, blown], said, static)
    client = serve()
    for leaf in ("boxed", "straight", "curved", "heat"):
        (line,) = lines(client.ask("picture", "km", "m", leaf=leaf, line=[1, 1, 3, 1]), 1)
        np.testing.assert_allclose(line["y"], line["x"] + 2, atol=0.06)
        pin = client.ask("probe", "km", "m", leaf=leaf, column=1, point=[3.999, 2.999])["pin"]
        ends = [one["y"][0] for one in lines(client.ask("series", "km", "m", leaf=leaf, pin=pin))]
        assert ends == [10, 10]
    (line,) = lines(client.ask("picture", "km", "m", leaf="w"), 1)
    np.testing.assert_allclose(line["x"], x[0])
    zoom = client.ask("fault", "km", "m", lead="m", leaf="boxed", frame=1)["view"]["zoom"]
    assert np.mean(zoom["x"]) == pytest.approx(2)
    error = client.ask("picture", "km", "s", leaf="w")["columns"][1]["error"]
    assert "Cannot convert the axis 'x' from 's' to 'km'" in error
