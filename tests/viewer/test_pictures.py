"""The server's pictures and readings, against the arrays that were written."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

import simlog
from simlog.viewer._scan import Scan

FOREIGN = Path(__file__).parents[1] / "fixtures/foreign"
TOP, NOT_FINITE, NOTHING = 253, 254, 255
UNIT = [[0, 1, "viridis", None]]
PLANE = {"u": {"dims": ("y", "x"), "bounds": {"x": (0, 3), "y": (-1, 1)}, "units": "K"}}


def random(*shape):
    return np.random.default_rng(shape).random(shape, "f4")


def tiles(answer, column=0):
    return answer["columns"][column]["tiles"]


def levels(tile):
    return tile["image"]["levels"].reshape(-1, tile["image"]["width"])


def assert_shows(tile, values):
    np.testing.assert_allclose(levels(tile), values.astype("f8") * TOP, atol=0.501)


def readings(answer):
    return [dict(row["values"]) for row in answer["rows"]]


def test_each_leaf_gets_its_kind_of_panel(serve, write):
    shapes = {"q": (3,), "line": (40,), "u": (8, 9), "flow": (8, 9, 2), "rho": (5, 6, 7)}
    frame = {name: random(*shape) for name, shape in (shapes | {"positions": (50, 2)}).items()}
    write("a", [frame | {"energy": 1.0, "phase": "melt", "none": None, "empty": np.zeros((0, 2))}])
    leaves = serve().ask("run", "a")["leaves"]
    assert {one["name"]: one["panel"] for one in leaves} == {
        **dict.fromkeys(["q", "energy"], "number"),
        **dict.fromkeys(["u", "flow"], "plane"),
        **dict.fromkeys(["phase", "none", "empty"], "text"),
        "line": "line",
        "rho": "volume",
        "positions": "particles",
    }
    assert max(leaves, key=lambda one: one["merit"])["name"] == "u"
    assert [one["name"] for one in leaves if one["vector"]] == ["flow"]


@pytest.mark.parametrize("options", [{}, {"format": "npz"}, {"keyframes": 3}])
def test_a_plane_shows_each_cell_where_it_lies(serve, write, options):
    u = random(3, 20, 30)
    write("a", [{"u": one} for one in u], PLANE, **options)
    client = serve()
    (tile,) = tiles(client.ask("picture", "a", leaf="u", frame=1, scales=UNIT))
    assert_shows(tile, u[1])
    assert tile["image"]["box"] == [0, 3, -1, 1]
    zoom = {"x": [0.51, 0.79], "y": [0.01, 0.19]}
    (tile,) = tiles(client.ask("picture", "a", leaf="u", frame=2, scales=UNIT, zoom=zoom))
    assert_shows(tile, u[2, 10:12, 5:8])
    assert tile["image"]["labels"] == [f"{one:.4g}" for one in u[2, 10:12, 5:8].flat]
    found = client.ask("probe", "a", leaf="u", frame=2, point=[0.55, 0.15])
    assert found["index"] == "11, 5" and np.float32(readings(found)[0][""]) == u[2, 11, 5]
    assert client.ask("probe", "a", leaf="u", point=[3.1, 0])["at"] is None


def test_shrinking_keeps_one_nan_and_the_extremes(serve, write):
    u = 0.4 + random(2100, 2100) / 5  # more than is read at once
    u[701, 333], u[2099, 2000], u[5, 1500] = np.nan, 1, 0
    write("a", [{"u": u}])
    answer = serve().ask("picture", "a", leaf="u", size=[100, 100], scales=UNIT)
    image = levels(tiles(answer)[0])
    assert np.argwhere(image == NOT_FINITE).tolist() == [[701 // 21, 333 // 21]]
    assert (image[99, 2000 // 21], image[0, 1500 // 21]) == (TOP, 0)
    assert answer["scales"][0]["faults"]


def test_a_blow_up_leaves_the_scale_to_the_healthy_frames_and_says_so(serve, write):
    frames = [random(12, 12) + 1] * 6
    write("a", [{"u": one} for one in [*frames, frames[0] * 1e30, frames[0] * np.nan]])
    client = serve()
    scales = client.ask("range", "a", leaf="u")["scales"]
    assert scales[0][:2] == [frames[0].min(), frames[0].max()]
    healthy, blown = (client.ask("picture", "a", leaf="u", frame=n, scales=scales) for n in (5, 6))
    assert healthy["scales"][0]["above"] is None
    assert blown["scales"][0]["above"] == (frames[0] * 1e30).max()
    assert client.ask("run", "a")["start"] == 6


def test_the_range_of_a_long_run_finds_its_one_high_frame(serve, write):
    write("a", [{"u": random(4, 4) * (3 if n == 77 else 1)} for n in range(200)])
    assert serve().ask("range", "a", leaf="u")["scales"][0][1] == (random(4, 4) * 3).max()


def test_scales_can_be_logarithmic_diverging_or_given(serve, write):
    exponents = np.linspace(-6, 0, 20).reshape(4, 5)
    write("a", [{"u": 10**exponents}])
    client = serve()
    assert_shows(tiles(client.ask("picture", "a", leaf="u", stretch="log"))[0], exponents / 6 + 1)
    (scale,) = client.ask("picture", "a", leaf="u", stretch="diverging")["scales"]
    assert (scale["low"], scale["high"]) == (-1, 1)
    (scale,) = client.ask("picture", "a", leaf="u", limits=[0.1, 0.5])["scales"]
    assert [scale[key] for key in ("low", "high", "below", "above")] == [0.1, 0.5, 1e-6, 1]


def test_a_volume_has_three_slices_and_a_projection(serve, write):
    u = random(5, 6, 7)
    write("a", [{"u": u}], {"u": {"dims": ("z", "y", "x")}})
    client, at = serve(), {"x": 1, "y": 2, "z": 3}
    four = tiles(client.ask("picture", "a", leaf="u", at=at, mode="greatest", scales=UNIT))
    for tile, values in zip(four, [u[3], u[:, :, 1].T, u[:, 2], u.max(0)], strict=True):
        assert_shows(tile, values)
    assert_shows(
        tiles(client.ask("picture", "a", leaf="u", mode="mean x", scales=UNIT))[3], u.mean(2)
    )
    found = client.ask("probe", "a", leaf="u", at=at, mode="least z", view=3, point=[4, 5])
    assert found["at"] == {"x": 4, "y": 5, "z": u[:, 5, 4].argmin()}


def test_slices_start_at_a_nan_which_the_timeline_leads_to(serve, write):
    bad = np.ones((24, 48, 96), "f4")
    bad[3, 5, 7] = np.nan
    write("a", [{"e": e, "u": u} for e, u in [(1.0, np.ones_like(bad)), (np.nan, bad), (1.0, bad)]])
    client = serve()
    assert all(
        (levels(one) == NOT_FINITE).sum() == 1
        for one in tiles(client.ask("picture", "a", leaf="u", frame=1))
    )
    overview = client.ask("overview", "a", leaf="e")
    assert overview["faulty"].tolist() == [0, 1, 1]
    assert overview["first"] == {"run": "a", "frame": 1, "place": 0.5, "leaf": "u"}
    fault = client.ask("fault", "a", leaf="u", frame=1)
    assert (fault["index"], fault["value"]) == ("3, 5, 7", "NaN")


def test_vectors_show_their_parts_and_arrows_that_follow_their_labels(serve, write):
    flow = np.broadcast_to(np.float32([0.3, 0.4]), (20, 30, 2))
    write("a", [{"u": flow}], {"u": {"dims": ("y", "x", "vector"), "components": ["y", "x"]}})
    client = serve()
    for part, value in {"": 0.5, "x": 0.4, "y": 0.3}.items():
        (tile,) = tiles(client.ask("picture", "a", leaf="u", part=part, over=["u"], scales=UNIT))
        assert_shows(tile, np.full((20, 30), value))
    arrows = tile["marks"][0]["places"].reshape(-1, 2, 2)
    dx, dy = (arrows[:, 1] - arrows[:, 0]).T
    np.testing.assert_allclose(dy / dx, 0.75, rtol=0.01)
    assert (dx > 0).all()


def test_one_escaped_particle_does_not_blank_the_rest(serve, write):
    points, mass = random(200, 2), random(200)
    points[7], points[8] = 1e9, np.nan
    write("a", [{"positions": points, "mass": mass, "u": random(20, 30)}], PLANE)
    client = serve()
    (tile,) = tiles(client.ask("picture", "a", leaf="positions", colour="mass", scales=UNIT))
    assert tile["note"] == "200 particles, 1 out of view, 1 not finite"
    rest = np.delete(np.arange(200), [7, 8])
    assert np.array_equal(tile["marks"][0]["places"].reshape(-1, 2), points[rest])
    np.testing.assert_allclose(tile["marks"][0]["levels"], mass[rest] * TOP, atol=0.501)
    assert client.ask("probe", "a", leaf="positions", point=points[3].tolist())["index"] == "3, :"
    (tile,) = tiles(client.ask("picture", "a", leaf="u", over=["positions"]))
    assert np.array_equal(tile["marks"][0]["places"].reshape(-1, 2), points[rest])


def test_a_mesh_interpolates_its_nodes(serve, write):
    points = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1], [2, 0]])
    mesh = {"points": points, "cells": np.array([[0, 1, 2], [1, 3, 2], [1, 4, 3]])}
    on_it = {"u": {"mesh": simlog.Mesh("points", "cells", "triangle")}}
    write("a", [{"u": points[:, 0] / 2}], on_it, mesh)
    client = serve()
    image = levels(tiles(client.ask("picture", "a", leaf="u", size=[80, 40], scales=UNIT))[0])
    np.testing.assert_allclose(image[30, 2:50], (np.arange(2, 50) + 0.5) / 80 * TOP, atol=1)
    assert image[0, -1] == NOTHING
    found = client.ask("probe", "a", leaf="u", point=[1.8, 0.1])
    assert (found["index"], readings(found)) == ("4", [{"": "1.0"}])


def test_a_line_is_a_curve_or_space_against_time(serve, write):
    u = random(6, 40)
    write("a", [{"u": one} for one in u], {"u": {"dims": ("x",), "bounds": {"x": (0, 4)}}})
    client = serve()
    (line,) = tiles(client.ask("picture", "a", leaf="u", frame=2))[0]["lines"]
    np.testing.assert_allclose(line["x"], np.arange(40) / 10 + 0.05)
    assert np.array_equal(line["y"], u[2])
    (tile,) = tiles(
        client.ask("picture", "a", leaf="u", mode="spacetime", size=[99, 10], scales=UNIT)
    )
    assert_shows(tile, u.repeat(2, axis=0)[1:-1])
    found = client.ask("probe", "a", leaf="u", mode="spacetime", point=[1.01, 1.6])
    assert found["frame"] == 3 and np.float32(readings(found)[0][""]) == u[3, 10]
    rows = np.loadtxt(
        client.csv("picture", "a", leaf="u", frame=4).splitlines()[1:], "f4", delimiter=","
    )
    assert np.array_equal(rows[:, 1], u[4])


def test_a_long_curve_keeps_its_spike_and_its_nan_and_csv_has_every_row(serve):
    energy = random(20_000).astype("f8")
    energy[12_345], energy[777] = 5, np.nan
    with simlog.Scene.open("a") as scene:
        scene.write_frames({"energy": energy}, times=np.arange(20_000) / 4)
    client = serve()
    (line,) = tiles(client.ask("series", "a", leaf="energy", size=[100, 50]))[0]["lines"]
    assert len(line["x"]) < 400 and {12_345 / 4, 777 / 4} <= {*line["x"]}
    np.testing.assert_array_equal(line["y"], energy[(line["x"] * 4).astype(int)])
    rows = np.loadtxt(client.csv("series", "a", leaf="energy").splitlines()[1:], delimiter=",")
    np.testing.assert_array_equal(rows.T, [np.arange(20_000), np.arange(20_000) / 4, energy])


def test_readings_have_every_digit(serve, write):
    big = np.full((4, 5), 2**62 + 1)
    write("a", [{"big": big, "psi": np.full((4, 5), 3 + 4j), "seed": 2**70 + 1, "third": 1 / 3}])
    client = serve()
    assert readings(client.ask("probe", "a", leaf="big")) == [{"": str(2**62 + 1)}]
    parts = {"magnitude": "5", "real": "3.0", "imaginary": "4.0"}
    assert readings(client.ask("probe", "a", leaf="psi")) == [parts]
    assert readings(client.ask("instant", "a", leaf="third")) == [{"": repr(1 / 3)}]
    assert client.ask("text", "a", leaf="seed")["texts"][0]["text"] == str(2**70 + 1)


def test_a_leaf_that_few_frames_have_stays_in_sight_and_says_so(serve, write):
    write("a", [{"e": 0.0}, {"e": 1.0, "u": random(4, 5)}, {"e": 2.0}])
    client = serve()
    (tile,) = tiles(client.ask("picture", "a", leaf="u", frame=2, scales=UNIT))
    assert_shows(tile, random(4, 5))
    assert tile["note"] == "as of time 0.5"
    assert "Frame 0 has no leaf 'u'" in client.ask("picture", "a", leaf="u")["error"]


def test_runs_are_compared_at_the_same_time_on_one_scale(serve, write):
    u = random(8, 20, 30)
    write("fine", [{"u": one} for one in u], PLANE)
    write("coarse", [{"u": one + 0.25 * (n > 1)} for n, one in enumerate(u[::2])], PLANE, step=1)
    client, runs = serve(), ("fine", "coarse")
    scales = client.ask("range", *runs, leaf="u", difference=True)["scales"]
    assert scales[0][:2] == [u.min(), (u[4::2] + 0.25).max()]
    assert scales[1][:2] == pytest.approx([-0.25, 0.25], abs=1e-6)
    answer = client.ask("picture", *runs, leaf="u", frame=4, difference=True, scales=UNIT * 2)
    for column, values in enumerate([u[4], (u[4] + 0.25).clip(0, 1), np.full((20, 30), 0.25)]):
        assert_shows(tiles(answer, column)[0], values)
    for options, frame in [({}, 4), ({"by": "frame"}, 1), ({"tolerance": 0.3}, None)]:
        assert client.ask("parting", *runs, **options)["findings"][-1].get("frame") == frame


def test_other_grids_are_read_at_the_same_place_and_have_no_difference(serve, write):
    write("a", [{"u": random(20, 30)}], PLANE)
    write("b", [{"u": random(60, 90)}], PLANE)
    client = serve()
    found = readings(client.ask("probe", "a", "b", leaf="u", point=[0.55, 0.15]))
    assert [np.float32(one[""]) for one in found] == [random(20, 30)[11, 5], random(60, 90)[34, 16]]
    columns = client.ask("picture", "a", "b", leaf="u", difference=True)["columns"]
    assert "have no difference" in columns[2]["error"]


def test_damage_is_shown_in_its_frame_and_noted_on_the_timeline(serve, write, spoil):
    u = random(3, 40, 40)
    write("a", [{"u": one} for one in u], compression="none")
    spoil("a/store/000001.log", u[1, 5].tobytes())
    client = serve()
    assert "frame 1" in client.ask("picture", "a", leaf="u", frame=1)["error"].lower()
    assert_shows(tiles(client.ask("picture", "a", leaf="u", frame=2, scales=UNIT))[0], u[2])
    assert client.ask("overview", "a", leaf="u")["damaged"].tolist() == [0, 1, 0]
    (tile,) = tiles(client.ask("series", "a", leaf="u", at={"x": 5, "y": 5}))
    assert tile["lines"][0]["x"].tolist() == [0, 1] and "1 of the frames" in tile["note"]


def test_new_frames_rewinds_rewrites_and_replaced_scenes_are_followed(serve, write):
    client = serve()

    def history():
        client.pulse("a", until=lambda pulse: "a" in pulse["names"])
        curve = tiles(client.ask("series", "a", leaf="u", at={"x": 0, "y": 0}))[0]["lines"][0]["y"]
        assert client.ask("range", "a", leaf="u")["scales"][0][1] == max(curve)
        assert client.ask("overview", "a", leaf="u")["high"].tolist() == curve.tolist()
        return curve.tolist()

    assert client.pulse()["names"] == []
    with simlog.Scene.open("a") as scene:

        def put(value, **options):
            scene.write({"u": np.full((4, 5), float(value))}, **options)

        for value in (1, 2, 3):
            put(value)
        assert history() == [1, 2, 3] and client.ask("run", "a")["writing"]
        put(4)
        assert history() == [1, 2, 3, 4]
        put(5, frame=3)
        assert history() == [1, 2, 3, 5]
        put(6, frame=0)
        assert history() == [6, 2, 3, 5]
        scene.rewind(0)
        for value in (7, 8, 9):
            put(value)
        assert history() == [6, 7, 8, 9]
        scene.checkpoint({"n": 1})
        scene.compact(keep=[0, 3])
    assert history() == [6, 9]
    assert [client.ask("run", "a")[key] for key in ("checkpoints", "writing")] == [[3], False]
    scene.remove()
    write("a", [{"u": np.ones((4, 5))}])
    assert history() == [1]


def test_the_table_has_each_runs_properties_as_text(serve, write):
    write("a", [{"e": 1}] * 3, properties={"seed": 2**62 + 1, "solver": {"name": "rk4"}})
    (row,) = serve().ask("table")["rows"]
    assert (row["frames"], row["time"]) == (3, "1")
    assert dict(row["properties"]) == {"seed": str(2**62 + 1), "solver.name": "rk4"}


def test_stretched_coordinates_place_the_cells(serve):
    u = random(2, 3, 4)
    data = xarray.Dataset({"u": (("time", "y", "x"), u)}, {"time": [0, 1], "x": [0, 1, 2, 10.0]})
    client = serve(data)
    (name,) = client.pulse()["names"]
    found = client.ask("probe", name, leaf="u", frame=1, point=[6.1, 2])
    assert found["place"] == "x 10, y 2" and np.float32(readings(found)[0][""]) == u[1, 2, 3]
    image = levels(tiles(client.ask("picture", name, leaf="u", size=[145, 3], scales=UNIT))[0])
    np.testing.assert_allclose(image[0, [5, 15, 40, 100]], u[0, 0] * TOP, atol=0.501)


@pytest.mark.parametrize(
    "path",
    [
        "ocean.nc",
        "dedalus/snapshots",
        "dedalus/parts",
        "openpmd",
        "../format-1",
        "../format-2",
        "../phiflow-1.5.1",
        "../phiflow-3.4.0",
    ],
)
def test_every_leaf_of_the_stored_examples_is_shown(serve, path):
    client = serve(FOREIGN / path)
    names = client.pulse()["names"]
    assert names
    for name in names:
        contents = client.ask("run", name)
        frame = int(contents["frames"][-1])
        for leaf in contents["leaves"]:
            ask = {"number": "series", "text": "text"}.get(leaf["panel"], "picture")
            answer = client.ask(ask, name, leaf=leaf["name"], frame=frame)
            assert "error" not in answer, (name, leaf["name"])


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([0, 1, 2, 3, 5, 14]), max_size=5),
    st.sampled_from(["f2", "f4", "f8", "c8", "i1", "u8", "?", "U2", "M8[s]"]),
    st.sampled_from([0, 1, 1e-310, 1e308, np.inf, np.nan]),
    st.sampled_from(["u", "positions"]),
)
@np.errstate(all="ignore")
def test_no_array_makes_the_server_fail(
    tmp_path_factory, client_of, write, shape, dtype, size, leaf
):
    folder = tmp_path_factory.mktemp("any")
    values = np.asarray((2 * random(*shape).astype("f8") - 1) * size)
    values = (values.astype("i8") if dtype[0] == "M" else values).astype(dtype)
    for name in "ab":
        write(
            folder / name,
            [{leaf: values}, {leaf: values[..., :2] if shape and name == "b" else values}],
        )
    with simlog.view(folder) as viewer:
        client = client_of(viewer.url)
        options = {"leaf": leaf, "difference": True, "size": [40, 30], "over": [leaf]}
        for ask in [
            "run",
            "overview",
            "picture",
            "range",
            "series",
            "probe",
            "instant",
            "text",
            "fault",
            "parting",
        ]:
            last = {"mode": "norms" if ask in ("series", "instant") else "spacetime"}
            for more in ({}, {"frame": 1, "stretch": "log", "logx": True}, last):
                error = client.ask(ask, "a", "b", **options, **more).get("error", "")
                assert "simlog has failed" not in error, (ask, more)


def test_a_picture_needs_less_memory_than_its_frame(serve, write, monkeypatch):
    monkeypatch.setattr("simlog._picture._field.AT_ONCE", 1 << 16)
    write("a", [{"u": random(2048, 2048)}])
    client = serve()
    client.ask("picture", "a", leaf="u", size=[8, 8], scales=UNIT)
    tracemalloc.start()
    assert tiles(client.ask("picture", "a", leaf="u", size=[128, 128]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < random(2048, 2048).nbytes / 2


def test_missing_cells_are_marked_apart_and_are_no_fault(serve, write):
    u, land = random(2, 5, 6, 7), np.broadcast_to(np.arange(7) < 2, (5, 6, 7))
    write("a", [{"u": np.ma.masked_array(np.where(land, np.nan, one), land)} for one in u])
    client, leaf = serve(), {"leaf": "u"}
    assert max(client.ask("run", "a")["leaves"], key=lambda one: one["merit"])["name"] == "u"
    assert client.ask("overview", "a", **leaf)["first"] is None
    answer = client.ask("picture", "a", **leaf, mode="mean x", at={"z": 1}, scales=UNIT)
    assert not answer["scales"][0]["faults"]
    assert np.array_equal(tiles(answer)[0]["image"]["missing"].reshape(6, 7), land[1])
    assert_shows(tiles(answer)[3], u[0, ..., 2:].mean(2))
    for x, missing in ((0, [1, 1]), (3, None)):
        (line,) = tiles(client.ask("series", "a", **leaf, at={"x": x}))[0]["lines"]
        np.testing.assert_equal(line["missing"], missing)


def test_separate_components_are_listed_as_a_vector_too(serve, write):
    x, y = random(2, 3, 20, 30)
    write("a", [{"flow_x": a, "flow_y": b} for a, b in zip(x, y, strict=True)])
    client = serve()
    assert [one["name"] for one in client.ask("run", "a")["leaves"] if one["vector"]] == ["flow"]
    (tile,) = tiles(client.ask("picture", "a", leaf="flow_y", over=["flow"], scales=UNIT))
    assert tile["marks"][0]["shape"] == "arrow"
    lines = tiles(client.ask("series", "a", leaf="flow", at={"x": 4, "y": 5}))[0]["lines"]
    assert np.array_equal([one["y"] for one in lines], [x[:, 5, 4], y[:, 5, 4]])


@pytest.mark.heavy
def test_a_difference_lines_up_axes_directions_and_units(serve, write):
    u = random(20, 30).astype("f8")
    write("a", [{"u": u}], {"u": PLANE["u"] | {"units": "km"}})
    said = {"dims": ("x", "y"), "bounds": {"x": (0, 3), "y": (1, -1)}, "units": "m"}
    write("b", [{"u": 1000 * (u[::-1].T + 0.25)}], {"u": said})
    client, zoom = serve(), {"x": [0.51, 0.79], "y": [0.01, 0.39]}
    answer = client.ask("picture", "a", "b", leaf="u", difference=True, zoom=zoom, scales=UNIT * 2)
    assert_shows(tiles(answer, 2)[0], np.full((4, 3), 0.25))
    found = readings(client.ask("probe", "a", "b", leaf="u", point=[0.55, 0.15]))
    assert [float(one[""]) for one in found] == pytest.approx(u[11, 5] + [0, 0.25])


def test_a_scan_keeps_few_rows_of_many_frames_and_all_that_stand_out():
    values, frames = random(200_000).astype("f8"), 2 * np.arange(200_000)
    values[[150_001, 150_002, 77_777]] = 5, -5, np.nan

    def compute(some):
        if 2 * 99_999 in some:
            raise simlog.errors.InputError("It has another shape.")
        return values[some // 2]

    scan, sizes = Scan(1, {}), []
    for count in (3000, 50_000, 200_000):
        values[count - 1] = 0.5  # The last frame may have changed by the next revision.
        rows = scan.advance(frames[:count], str(count), compute, np.inf)
        values[count - 1] = 7
        sizes.append(len(rows.frames))
    assert sizes[0] == 3000 and max(sizes) < 30_000 and rows.lacking == 1
    assert {0, 2999, 49_999, 77_777, 99_999, 150_001, 150_002, 199_999} <= {*rows.frames // 2}
    np.testing.assert_equal(
        rows.values[rows.sound, 0][:-1], values[rows.frames[rows.sound] // 2][:-1]
    )


def test_a_history_ends_where_a_node_is_lost_and_a_sum_may_start_as_an_integer(serve, write):
    points = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1], [0.9, 0.9]])
    lost = np.where(np.arange(5)[:, None] == 3, np.nan, points)
    frames = [{"sum": 0, "points": points}, {"sum": np.nan, "points": points}, {"points": lost}]
    on_it = {"u": {"mesh": simlog.Mesh("points", "cells", "triangle")}}
    cells = {"cells": np.array([[0, 1, 2], [1, 4, 2], [1, 3, 4]])}
    write("a", [one | {"u": one["points"][:, 0]} for one in frames], on_it, cells)
    client = serve()
    assert client.ask("overview", "a", leaf="u")["first"]["leaf"] == "sum"
    pin = client.ask("fault", "a", leaf="u", frame=2)["view"]["pin"]
    (line,) = tiles(client.ask("series", "a", leaf="u", pin=pin))[0]["lines"]
    np.testing.assert_equal([line["y"], line["missing"]], [[1, 1, np.nan], None])
    assert tiles(client.ask("picture", "a", leaf="u", frame=2))[0]["note"] == "1 node not finite"


def test_space_against_time_of_a_long_run_has_its_one_high_frame(serve, monkeypatch):
    monkeypatch.setattr("simlog.viewer._pictures._MOST_FRAMES", 32)
    u = np.zeros((500, 20))
    u[333, 7] = 1
    with simlog.Scene.open("a") as scene:
        scene.write_frames({"u": u})
    client = serve()
    for zoom in ({}, {"when": [300, 400]}):
        (tile,) = tiles(
            client.ask("picture", "a", leaf="u", mode="spacetime", zoom=zoom, scales=UNIT)
        )
        assert "with the extremes" in tile["note"] and levels(tile)[:, 7].max() == TOP


def test_a_label_that_the_scale_has_not_met_is_listed_as_other(serve, write):
    write("a", [{"u": np.arange(600).reshape(20, 30) // 200}])
    answer = serve().ask("picture", "a", leaf="u", scales=[[0, 2, "labels", None, [0, 2]]])
    legend = {one["level"]: one["label"] for one in answer["scales"][0]["classes"]}
    assert [legend[one] for one in levels(tiles(answer)[0])[[0, 10, 19], 0]] == ["0", "other", "2"]


@pytest.mark.heavy
def test_particles_are_placed_in_the_units_of_the_grid_or_say_why_not(serve, write):
    points = random(40, 2).astype("f8")
    box = {"dims": "yx", "bounds": {"x": (0, 2000), "y": (0, 1000)}, "bounds_units": "m"}
    said = {"u": box, "positions": {"units": "km"}, "pos": {"units": "degree"}}
    write("a", [{"u": random(20, 30), "positions": points, "pos": points}], said)
    client = serve()
    (tile,) = tiles(client.ask("picture", "a", leaf="u", over=["positions", "pos"]))
    (dots,) = tile["marks"]
    np.testing.assert_allclose(dots["places"].reshape(-1, 2), 1000 * points)
    assert "Cannot convert 'pos' from 'degree' to 'm'" in tile["note"]
    (tile,) = tiles(client.ask("picture", "a", leaf="positions"))
    assert (tile["x"]["ends"], tile["y"]["ends"]) == ([0, 2], [0, 1])


def test_the_longest_arrow_has_its_unit_and_all_the_speeds_that_it_stands_for(serve, write):
    jet = np.zeros((40, 40, 2))
    jet[..., 0], jet[18:22, 18:22, 0] = 1, 50
    write("a", [{"u": jet}], {"u": {"dims": ("y", "x", "vector"), "units": "m/s"}})
    (tile,) = tiles(serve().ask("picture", "a", leaf="u", over=["u"]))
    assert tile["note"] == "longest arrow 2 to 50 m/s"


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("units", "slope"),
    [(None, 0.02), ({"x": "km", "y": "m"}, 20), ({"x": "degree", "y": "m"}, 4e-4)],
)
def test_arrows_follow_the_flow_in_a_stretched_picture(serve, write, units, slope):
    box = {"bounds": {"x": (0, 50), "y": (0, 1)}, "bounds_units": units}
    flow = np.broadcast_to([1, 0.02], (20, 30, 2))
    write("a", [{"u": flow}], {"u": {"dims": ("y", "x", "vector"), **box}})
    (tile,) = tiles(serve().ask("picture", "a", leaf="u", over=["u"]))
    dx, dy = np.diff(tile["marks"][0]["places"].reshape(-1, 2, 2), axis=1)[:, 0].T
    np.testing.assert_allclose(dy / dx, slope)


def test_against_time_ends_at_the_first_and_the_last_time(serve):
    with simlog.Scene.open("a") as scene:
        scene.write_frames({"w": random(4, 40)}, times=[0, 1, 10, 100])
    (tile,) = tiles(serve().ask("picture", "a", leaf="w", mode="spacetime"))
    assert tile["y"]["ends"] == tile["image"]["box"][2:] == [0, 100]


def test_a_solid_mesh_is_cut_where_its_sliders_say_and_read_in_each_cut(serve, write):
    points = np.indices((3, 3, 3)).reshape(3, -1).T / 2
    firsts = np.array([0, 1, 3, 4, 9, 10, 12, 13])
    static = {"points": points, "cells": firsts[:, None] + [0, 9, 12, 3, 1, 10, 13, 4]}
    on_it = {"u": {"mesh": simlog.Mesh("points", "cells", "hexahedron"), "centering": "cell"}}
    write("a", [{"u": np.arange(8.0)}], on_it, static)
    client, question = serve(), {"leaf": "u", "size": [40, 40], "at": {"x": 100, "z": 900}}
    answer = client.ask("picture", "a", **question)
    sliders = {one["name"]: one["place"] for one in answer["sliders"]}
    assert list(sliders) == ["x", "y", "z", "turn", "tilt"]
    assert (sliders["x"], sliders["z"]) == pytest.approx((0.1, 0.9), abs=1e-3)
    assert len(answer["columns"][0]["tiles"]) == 4
    # The views are x-y and z-y, and a cell's number is 4 x + 2 y + z.
    for view, wanted in ((0, "5.0"), (1, "1.0")):
        reading = client.ask("probe", "a", **question, view=view, point=[0.8, 0.2])
        assert reading["rows"][0]["values"] == [["", wanted]]


def test_a_difference_at_an_earlier_time_may_have_more_slices_than_the_run_now(serve, write):
    deep, shallow = np.zeros((9, 5, 6)), np.zeros((4, 5, 6))
    spiked = deep.copy()
    spiked[8, 1, 1] = 1
    volume = {"u": {"dims": "zyx"}}
    write("a", [{"u": deep}, {"u": shallow}], volume)
    write("b", [{"u": spiked}], volume)
    answer = serve().ask("picture", "a", "b", leaf="u", frame=1, difference=True, size=[40, 40])
    assert [len(one["tiles"]) for one in answer["columns"]] == [4, 4, 4]
    assert {one["name"]: one["index"] for one in answer["sliders"]} == {"x": 1, "y": 1, "z": 8}
