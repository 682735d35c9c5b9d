"""What the five tools have in common."""

import itertools
import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tqdm.std
from click.testing import CliRunner
from PIL import Image

import simlog
from simlog import Scene, SimlogError
from simlog.cli import main

TOOLS = {
    "info": simlog.info,
    "verify": simlog.verify,
    "repair": lambda scene, **options: simlog.repair(scene, **{"destination": "copy", **options}),
    "diff": lambda scene, **options: simlog.diff(scene, scene, **options),
    "render": lambda scene, **options: simlog.render(
        scene, **{"output": "out.png", "dpi": 30, **options}
    ),
}


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def scene(record):
    return record([{"u": np.eye(4) * n} for n in range(3)], properties={"name": "a\x1b[2J"})


@pytest.mark.usefixtures("unfolded")
def test_results_show_as_the_commands_text(scene, record):
    other = record([{"u": np.eye(4) + n} for n in range(3)]).path
    os.remove(f"{other}/store/manifest")
    runs = [(tool, path) for tool in ("info", "verify") for path in (scene.path, other, "runs")]
    for tool, *paths in [*runs, ("diff", scene.path, other), ("repair", other, "copy")]:
        result = getattr(simlog, tool)(*paths)
        shutil.rmtree("copy", ignore_errors=True)
        printed = re.sub("simlog: warning: .*\n", "", command(tool, *paths).output)
        assert f"{result}\n" == f"{result!r}\n" == printed
        assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_info_describes_a_scene_and_lists_a_directory(scene):
    found = simlog.info(Path(scene))
    assert (found.ok, found.frames, found.last_time) == (True, 3, 1.0)
    assert (found.leaves["u"].shape, found.leaves["u"].decoded_bytes) == ((4, 4), 3 * 16 * 8)
    (listed,) = simlog.info("runs").scenes
    assert (listed.path, listed.leaves, listed.properties) == (scene.path, ["u"], scene.properties)


@pytest.mark.parametrize("tool", TOOLS)
def test_nothing_is_printed_but_the_progress_asked_for(tool, scene, capfd, monkeypatch):
    # Time passes quickly here, so that short work counts as long.
    monkeypatch.setattr(tqdm.std, "time", itertools.count().__next__)
    TOOLS[tool](scene)
    assert capfd.readouterr() == ("", "")
    shutil.rmtree("copy", ignore_errors=True)
    TOOLS[tool](scene, progress=True)
    printed, drawn = capfd.readouterr()
    assert not printed and "/3 [" in drawn


@pytest.mark.parametrize("format", ["log", "npz"])
@pytest.mark.parametrize("tool", TOOLS)
def test_a_scene_shows_what_its_background_writer_was_given(tool, format):
    noise = np.random.default_rng(0).random((300, 300))
    with Scene.create("runs", format=format, compression="small", background=True) as scene:
        for _ in range(8):
            scene.write({"u": noise})
        if tool == "render":
            assert os.path.exists(TOOLS[tool](scene, frames=[7]))
        else:
            assert TOOLS[tool](scene).frames == 8
        scene.write({"u": noise})
    assert len(scene.frames) == 9


def test_a_scene_shows_what_was_written_since_it_was_opened(scene):
    reader = Scene.at(scene.path)
    with scene:
        scene.write({"u": np.eye(4)})
    assert simlog.info(reader).frames == 4 and reader.frames == [0, 1, 2]


@pytest.mark.parametrize("tool", TOOLS)
def test_a_scene_keeps_its_storage_options(tool, scene):
    options = {"fo": shutil.make_archive("runs", "zip", ".", "runs")}
    url = "zip://runs/sim_000000"
    result = TOOLS[tool](Scene.at(url, storage_options=options))
    assert os.path.exists(result) if tool == "render" else result.frames == 3
    shutil.rmtree("copy", ignore_errors=True)
    assert str(TOOLS[tool](url, storage_options=options)) == str(result)


def test_a_scene_keeps_the_convention_that_it_was_opened_with():
    path = Path(__file__).parents[1] / "fixtures/phiflow-1.5.1/smoke/sim_000000"
    scene = Scene.at(path, format="phiflow1")
    copy = Scene.at(simlog.repair(scene, "copy").path)
    assert simlog.info(scene).format == copy.format == "phiflow1"
    assert simlog.diff(scene, copy).equal and not simlog.diff(scene, path).equal


def test_several_scenes_are_refused(scene):
    with pytest.raises(TypeError, match="Give one Scene, or a path"):
        simlog.verify([scene])


def test_render_takes_python_values_for_the_commands_options(record):
    volume = np.random.default_rng(0).random((4, 5, 6))
    scene = record([{"a": volume * n, "b": -volume} for n in range(4)])
    path = simlog.render(
        scene,
        ["a", "b"],
        output=Path("ours.png"),
        frames=range(1, 4),
        columns=2,
        limits={"a": (0, 4)},
        colormap="magma",
        dims={"a": "xyz", "": ("y", "z", "x")},
        slice={"z": 1},
        dpi=40,
    )
    flags = "--frames 1: --columns 2 --limits a=0,4 --colormap magma --dims a=x,y,z --dims y,z,x"
    command("render", scene.path, "a", "b", *flags.split(), "--slice=z=1", "--dpi=40", "-oits.png")
    assert path == os.path.abspath("ours.png")
    np.testing.assert_array_equal(Image.open(path), Image.open("its.png"))


def test_render_warns_of_the_leaves_that_it_leaves_out(record):
    with pytest.warns(UserWarning, match="unless you name them: 'energy'"):
        TOOLS["render"](record([{"u": np.eye(4), "energy": 1.0}]))


@pytest.mark.parametrize(
    ("tool", "options", "words"),
    [
        ("info", {"storage_options": {"anon": True}}, "storage_options are for URLs"),
        ("verify", {"storage_options": "anon"}, "storage_options must be a dict"),
        ("repair", {"format": "zarr"}, "format"),
        ("repair", {"destination": "memory://copy"}, "Give a path as destination"),
        ("diff", {"by": "step"}, "by must be 'frame'"),
        ("diff", {"atol": -1}, "atol must be"),
        ("diff", {"rtol": "1e-3"}, "rtol must be"),
        ("diff", {"exclude": "uu"}, "exclude names 'uu'"),
        ("diff", {"frames": 1}, "frames must be"),
        ("render", {"output": "out.jpg"}, "output must be"),
        ("render", {"leaves": [1]}, "leaves must be"),
        ("render", {"count": 0}, "count must be"),
        ("render", {"columns": 2.5}, "columns must be"),
        ("render", {"fps": 60}, "fps must be"),
        ("render", {"dpi": True}, "dpi must be"),
        ("render", {"title": 3}, "title must be"),
        ("render", {"limits": (1, 0)}, "limits=(1, 0)"),
        ("render", {"limits": {0: (0, 1)}}, "keys of limits"),
        ("render", {"colormap": "absent"}, "colormap='absent'"),
        ("render", {"dims": 2}, "dims=2"),
        ("render", {"color_by": {"uu": "u"}}, "color_by names 'uu'"),
        ("render", {"color_by": 1}, "color_by=1"),
        ("render", {"slice": "x=1"}, "slice must give"),
        ("render", {"slice": {"z": 0}}, "slice names 'z'"),
        ("render", {"slice": {"x": 9}}, "slice={'x': 9} is outside"),
    ],
)
def test_an_error_names_the_keyword_and_no_flag(scene, tool, options, words):
    with pytest.raises(SimlogError) as caught:
        TOOLS[tool](scene, **options)
    assert words in str(caught.value) and "--" not in str(caught.value).replace(scene.path, "")
    assert os.listdir() == ["runs"]
