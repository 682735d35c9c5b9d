import base64
import io
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from simlog import Scene
from simlog._format.log import LogStore
from simlog.cli import main

FIXTURES = Path(__file__).parents[2] / "fixtures"


def corner(value, shape=(4, 6)):
    """Zero but for the last index of axis 0 and the first of axis 1."""
    array = np.zeros(shape)
    array[-1, 0] = value
    return array


def test_a_sheet_has_labels_and_one_scale(render, record):
    scene = record([{"T": corner(n), "note": "text"} for n in range(5)], properties={"nu": 0.5})
    scene.annotate("T", dims="y x", bounds={"x": (0, 3), "y": (10, 12)}, units="K")
    drawn = render(scene, "--count", 2)
    assert {"frame 2,  t = 1", "frame 4,  t = 2", "T", "K", "x", "y", "nu = 0.5"} <= {*drawn.texts}
    assert drawn.shows(0, 0.25, 11.75, 0.5) and drawn.shows(1, 0.25, 11.75, 1)
    assert drawn.shows(1, 0.25, 10.25, 0) and drawn.shows(1, 2.75, 11.75, 0)


def test_options_set_axes_limits_and_colours(render, record):
    scene = record([{"a": corner(1), "b": corner(-1) + np.eye(4, 6)}])
    drawn = render(scene, "--dims", "a=x,y", "--limits", "a=0,4", "--colormap", "a=magma")
    assert drawn.shows(0, 3, 0, 0.25, "magma")
    assert drawn.shows(1, 0, 3, 0, "RdBu_r") and drawn.shows(1, 5, 0, 0.5, "RdBu_r")


def test_a_curve_is_drawn_against_uneven_time(render):
    with Scene.create("runs") as scene:
        for n, time in enumerate([0, 1, 9]):
            scene.write({"u": np.eye(10)[3 * n], "energy": n}, time=time)
    drawn = render(scene)
    assert len(drawn.cells) == 1 and "time" in drawn.texts
    assert drawn.shows(0, 3, 4, 1) and drawn.shows(0, 6, 6, 1) and drawn.shows(0, 6, 4, 0)
    (line,) = render(scene, "energy").cells[0].lines
    assert line.get_xydata().tolist() == [[0, 0], [1, 0.5], [9, 1]]


def test_a_volume_gives_three_slices_or_the_one_asked_for(render, record):
    volume = np.zeros((5, 6, 7))
    volume[2, 3, 0], volume[0, 1, 1] = 1, 1
    scene = record([volume])
    drawn = render(scene)
    assert [cell.get_ylabel() for cell in drawn.cells] == ["y", "z", "z"]
    assert drawn.shows(0, 0, 3, 1) and drawn.shows(1, 0, 2, 1) and drawn.shows(0, 1, 1, 0)
    drawn = render(scene, "--slice", "z=0")
    assert len(drawn.cells) == 1 and drawn.shows(0, 1, 1, 1) and "z index 0" in drawn.texts


@pytest.mark.parametrize("dims", ["y,x,vector", "vector,x,y"])
def test_vectors_give_magnitude_and_arrows(render, record, dims):
    y, x = np.mgrid[:4, :6].astype(float)
    field = np.stack([-y, x], -1)
    scene = record([field if dims.startswith("y") else field.T])
    cell = render(scene, "--dims", dims).cells[0]
    (arrows,) = cell.collections
    longest = np.hypot(3, 5)
    np.testing.assert_allclose([arrows.U * longest, arrows.V * longest], [-arrows.Y, arrows.X])
    drawn = render(scene, "--dims", dims, "--slice", "vector=1")
    assert not drawn.cells[0].collections and drawn.shows(0, 5, 0, 1)


def test_particles(render, record):
    positions = np.array([[0.0, 0], [1, 2], [4, 1], [2, 3], [np.nan, 0]])
    mass = np.array([1.0, 3, 2, 1, 1])
    scene = record([{"pos": positions[:n], "vel": positions[:n], "m": mass[:n]} for n in (0, 5)])
    drawn = render(scene, "--color-by", "m")
    assert len(drawn.cells) == 2 and "empty" in drawn.texts
    assert "colour: m, some are at NaN or infinity" in drawn.texts
    assert drawn.shows(1, 1, 2, 1, within=70) and drawn.shows(1, 0, 0, 0, within=70)
    assert len(render(record([np.eye(9, 3)])).cells) == 3


def test_a_gif_has_each_frame_on_one_scale(render, record):
    frames = [{"T": corner(n), "u": np.arange(9.0) * n, "e": n} for n in range(1, 5)]
    del frames[1]["u"]
    drawn = render(record(frames), "T", "u", "e", "--fps", 5, output="out.gif")
    assert (drawn.image.n_frames, drawn.image.info["duration"]) == (4, 200)
    for n in range(4):
        drawn.image.seek(n)
        assert drawn.shows(0, 0, 3, (n + 1) / 4, within=8)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_awkward_values_and_names(render, record):
    hostile = "$\\oops{$\x1b漢"
    huge = corner(1.7e308) - 1.7e308 * np.eye(4, 6)
    huge[1, 3], huge[1, 4] = np.nan, np.inf
    leaves = {
        hostile: huge,
        "nan": np.full((4, 4), np.nan),
        "mask": np.eye(4, dtype=bool)[None],
        "complex": np.eye(4) * 1j,
        "half": np.eye(4).astype(ml_dtypes.bfloat16),
        "flown": np.array([[1.7e308, 0], [-1.7e308, 1], [0, 0], [1e-300, 5]]),
    }
    scene = record([leaves], properties={hostile: hostile})
    scene.annotate(hostile, units=hostile)
    before = matplotlib.rcParams.copy()
    with matplotlib.rc_context({"text.usetex": True}):
        drawn = render(scene)
    assert matplotlib.rcParams.copy() == before
    assert "$\\oops{$\\x1b\\u6f22" in drawn.texts and "magenta: NaN" in drawn.texts
    assert drawn.colour(0, 3, 1) == (255, 0, 255)


def test_static_leaves_and_changing_shapes(render):
    with Scene.create("runs") as scene:
        scene.write_static({"mask": np.eye(4)})
        assert "static" in render(scene).texts
        for size in (4, 8):
            scene.write({"grid": np.ones((size, size))})
    drawn = render(scene)
    assert "mask" not in drawn.texts
    assert drawn.colour(0, 6, 6) == (255, 255, 255) and drawn.shows(1, 6, 6, 1)
    with scene:
        scene.write({"grid": None})
    assert "empty" in render(scene).texts


@pytest.mark.parametrize("scene", ["1.5.1/smoke3d", "3.4.0/smoke"])
def test_phiflow_scenes(render, scene):
    drawn = render(FIXTURES / f"phiflow-{scene}/sim_000000", "velocity", "--frames", "-1")
    assert "magnitude" in drawn.texts and all(cell.collections for cell in drawn.cells)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gird"], "Did you mean 'grid'"),
        (["name"], "it holds str"),
        (["deep"], "--dims batch,y,x,vector"),
        (["grid", "--dims", "x"], "2 different names"),
        (["grid", "--dims", "batch,c"], "is in space"),
        (["grid", "--slice", "z=0"], "no axis"),
        (["grid", "--slice", "x=9"], "has the length 4"),
        (["--limits", "1,0"], "lowest first"),
        (["--limits", "gird=0,1"], "Did you mean 'grid'"),
        (["--colormap", "absent"], "no colour map"),
        (["--frames", "5"], "no frame 5"),
        (["cloud", "--color-by", "grid"], "each of the 9 particles"),
        (["-o", "out.jpg"], ".png or .gif"),
        (["-o", "absent/out.png"], "no directory"),
    ],
)
def test_bad_input(simlog, record, arguments, words):
    state = {"grid": np.eye(4), "name": "a", "deep": np.ones((4,) * 5), "cloud": np.ones((9, 2))}
    assert words in simlog("render", record([state]), *arguments, status=2).stderr
    assert [one.name for one in Path().iterdir()] == ["runs"]


def test_nothing_to_draw_and_no_matplotlib(simlog, record, monkeypatch):
    scene = record(["text"])
    assert "No leaf" in simlog("render", scene, status=2).stderr
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "'plot' extra" in simlog("render", scene, status=2).stderr
    simlog("info", scene)


def test_a_staggered_grid_is_drawn_at_the_cells_centres(render, record):
    from phi import flow

    faces = flow.StaggeredGrid(lambda x, y: flow.vec(x=x, y=0 * y), flow.ZERO_GRADIENT, x=4, y=4)
    drawn = render(record([{"v": faces}]), "v", "--slice", "vector=0", "--limits", "0,4")
    assert all(drawn.shows(0, x, 0.2, x / 4) for x in (0.5, 1.5, 2.5, 3.5))


def test_a_sheet_is_also_a_pdf_or_an_svg_whose_text_stays_text(simlog, record):
    cloud = np.random.default_rng(0).random((20_000, 2))
    scene = record([{"<u> & $v$": np.arange(36.0).reshape(6, 6), "pos": cloud}])
    for name in ("a.pdf", "a.svg"):
        simlog("render", scene, "-o", name, "--dpi", 40)
    pdf = Path("a.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Subtype /Image" in pdf
    svg = ElementTree.parse("a.svg")
    assert "<u> & $v$" in [one.text for one in svg.findall(".//{*}text")]
    assert len(svg.findall(".//*")) < 1000  # The cloud is one image.
    link = svg.find(".//{*}image").get("{http://www.w3.org/1999/xlink}href")
    field = np.asarray(Image.open(io.BytesIO(base64.b64decode(link.partition(",")[2]))))
    assert {(68, 1, 84), (253, 231, 37)} <= {*map(tuple, field[..., :3].reshape(-1, 3).tolist())}


def test_a_history_is_read_in_blocks_and_has_dates(render, monkeypatch):
    with Scene.open("run", time_units="hours since 2020-01-01") as scene:
        scene.write_frames({"e": np.arange(300.0)}, times=np.arange(300.0))
    reads, read = [], LogStore.read
    monkeypatch.setattr(LogStore, "read", lambda *a, **k: reads.append(a) or read(*a, **k))
    drawn = render("run")
    assert 0 < len(reads) < 15 and drawn.says("time from 2020-01-01")
    assert len({*drawn.cells[0].lines[0].get_ydata()}) == 300


def test_labels_have_colours_of_their_own(render, record):
    drawn = render(record([{"phase": np.kron([[1, 2], [7, 900]], np.ones((4, 4), int))}]))
    colours = np.array([drawn.colour(0, x, y) for x, y in ((2, 2), (6, 2), (2, 6), (6, 6))])
    assert np.sort(np.abs(colours - colours[:, None]).sum(axis=2))[:, 1].min() > 100
    assert {"1", "2", "7", "900"} <= {*drawn.texts}


def test_leaves_that_are_not_chosen_are_named(simlog, record):
    scene = record([{"grid": np.eye(5), "line": np.arange(20.0), "energy": 1.0}] * 2)
    result = simlog("render", scene, "--dpi", 30)
    assert "not drawn unless you name them: 'line', 'energy'" in result.stderr


def test_the_default_name_replaces_only_an_earlier_sheet(tmp_path):
    with Scene.open("jet") as scene:
        scene.write({"u": np.eye(8)})
    assert [CliRunner().invoke(main, ["render", "jet"]).exit_code for _ in range(2)] == [0, 0]
    Image.new("RGB", (3, 2)).save("jet.png")
    assert "may be yours" in CliRunner().invoke(main, ["render", "jet"]).output
    with Image.open("jet.png") as photo:
        assert photo.size == (3, 2)


def test_arrows_turn_as_the_picture_is_stretched(render):
    with Scene.open("channel") as scene:
        scene.annotate("v", dims="y,x,vector", bounds={"x": (0, 50), "y": (0, 1)})
        scene.write({"v": np.ones((8, 40, 2)) * [50, 1]})
    cell = render(scene).cells[0]
    (arrows,), box = cell.collections, cell.get_window_extent()
    np.testing.assert_allclose(arrows.V / arrows.U, box.height / box.width, rtol=0.02)


def test_a_curve_over_time_ends_at_the_last_time(render):
    with Scene.open("spreading") as scene:
        scene.write_frames({"u": np.ones((4, 9))}, times=[0, 1, 10, 100])
    assert (0, 100) in [axes.get_ylim() for axes in render(scene).figure.axes]


def test_particles_lie_within_a_grid_of_other_units(render):
    with Scene.open("drift") as scene:
        scene.annotate("u", dims="yx", bounds=[(0, 5000), (0, 10_000)], bounds_units="m")
        scene.annotate("pos", units="km")
        scene.write({"u": np.ones((6, 8)), "pos": np.array([[7.0, 3], [6, 2], [8, 4]])})
    np.testing.assert_allclose(render(scene, "pos").cells[0].get_xlim(), (0, 10), atol=1)
