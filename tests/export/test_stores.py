import dataclasses
import os
import pathlib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simlog
from simlog import Scene, struct
from simlog.errors import InputError, MissingDataError


def size(scene):
    return sum(file.stat().st_size for file in pathlib.Path(scene).glob("store/*.log"))


@pytest.mark.parametrize(
    ("first", "second"), [("log", "npz"), ("npz", "log"), ("log", "log"), ("npz", "npz")]
)
@pytest.mark.parametrize("compression", [None, "small"])
def test_everything_travels(record, tmp_path, assert_same, first, second, compression):
    states = {
        0: {"a": [1, 2.5, None, "é"], 3: {(1, 2): np.ones(2, ml_dtypes.bfloat16)}, "e": {}},
        4: {"a": (b"x", 2**80, np.float16(1)), "rows": np.zeros((0, 3), ">i2")},
        9: {"rng": np.random.default_rng(5)},
    }
    options = {"static": {"mesh": np.arange(4)}, "annotations": {"mesh": {"units": "m"}}}
    with record(states, dt=0.5, format=first, properties={"ν": 1}, **options) as scene:
        scene.write({"a": "again", "more": True}, frame=0)
        scene.summaries("sim").scalar("loss", 2.0, 7)
        pathlib.Path(scene.subpath("notes", create=True), "log.txt").write_text("mine")
    copy = Scene.at(simlog.convert(scene, tmp_path / "out", format=second, compression=compression))
    assert (copy.format, copy.compression) == (second, compression or "fast")
    assert (copy.frames, copy.times) == ([0, 4, 9], [0, 2, 4.5])
    assert (copy.properties, copy.annotations) == ({"ν": 1}, {"mesh": {"units": "m"}})
    for frame in (0, 4):
        assert_same(copy.read(frame=frame), scene.read(frame=frame))
    assert copy.read(frame=9)["rng"].random() == np.random.default_rng(5).random()
    assert simlog.EventReader(f"{copy.path}/summary/sim").scalars("loss")[0].step == 7
    assert pathlib.Path(copy.path, "notes/log.txt").read_text() == "mine"
    assert bool(list(pathlib.Path(copy).rglob("*.npz"))) == (second == "npz")
    with copy:
        copy.write({"a": 1})
    assert (copy.frames[-1], Scene.at(scene.path).frames[-1]) == (10, 9)


LEAVES = st.none() | st.integers() | st.text(max_size=2) | st.builds(np.arange, st.integers(0, 3))
KEYS = st.sampled_from(["a", "b", 0, 1])
TREES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(KEYS, inner),
    max_leaves=5,
)


@settings(max_examples=40)
@given(writes=st.lists(st.tuples(st.integers(0, 1), TREES), min_size=1, max_size=4))
def test_copied_frames_read_the_same(tmp_path_factory, assert_same, writes):
    directory = tmp_path_factory.mktemp("copy")
    with Scene.create(directory) as source:
        for frame, state in writes:
            source.write(state, frame=frame)
    target = Scene.at(simlog.convert(source, directory / "copy", compression="none"))
    assert target.frames == source.frames
    for frame in source.frames:
        assert_same(target.read(frame=frame), source.read(frame=frame))


def test_chosen_leaves_keep_their_names(record, tmp_path):
    source = record([{"list": [1, 2, 3], "gone": {"x": 4}, "empty": ()}], static={"s": 5, "t": 6})
    fields = ["t", "list.0", "list.2"]
    target = Scene.at(simlog.convert(source, tmp_path / "out", fields=fields))
    assert target.read() == {"list": {0: 1, 2: 3}, "empty": (), "t": 6}


def test_phiflow_objects_are_rebuilt_from_the_copy(record, tmp_path):
    from phi import flow

    points = flow.math.random_uniform(flow.instance(points=3), flow.channel(vector="x,y"))
    state = {"cloud": flow.PointCloud(points, 2), "v": flow.StaggeredGrid(1, 0, x=4, y=3)}
    back = Scene.at(simlog.convert(record([state]), tmp_path / "out", format="npz")).read(state)
    flow.math.assert_close(back["cloud"].points, points)
    flow.field.assert_close(back["v"], state["v"])


def test_constants_stay_constants(record, tmp_path):
    @dataclasses.dataclass
    class State:
        u: np.ndarray
        table: np.ndarray = struct.constant()
        hooks: dict = struct.constant()

    wave = np.sin(np.arange(5000.0))
    scene = record([State(wave, wave, {"n": 1, "f": len})])
    copy = Scene.at(simlog.convert(scene, tmp_path / "out", tolerance=0.1))
    state = copy.read(State(None, None, {"n": 0, "f": abs}))
    assert 0 < np.abs(state.u - wave).max() <= 0.1
    assert (state.table == wave).all() and state.hooks == {"n": 1, "f": abs}


def test_lossy_scene_neither_grows_nor_loses_more(record, tmp_path):
    waves = [{"u": np.sin(np.arange(50_000) / 99 + n), "v": np.ones(9)} for n in range(3)]
    scene = record(waves, tolerance=simlog.Relative(1e-3))
    same = Scene.at(simlog.convert(scene, tmp_path / "same"))
    assert (size(same), same.tolerance) == (size(scene), simlog.Relative(1e-3))
    part = Scene.at(simlog.convert(scene, tmp_path / "part", fields="u"))
    for copy in (same, part):
        np.testing.assert_array_equal(copy.read_frames("u"), scene.read_frames("u"))


def test_fields_exclude_and_frames_choose(record, tmp_path):
    state = {"fluid": {"u": 1, "v": 2}, "fluids": 3}
    scene = record(dict.fromkeys((0, 10, 20, 30), state), annotations={"fluid.v": {"units": "m"}})
    path = simlog.convert(scene, tmp_path / "a", fields="fluid", exclude="fluid.v", frames=[-1, 10])
    copy = Scene.at(path)
    assert (copy.frames, copy.fieldnames, copy.annotations) == ([10, 30], ["fluid.u"], {})
    assert Scene.at(simlog.convert(scene, tmp_path / "b", frames=slice(0, None, 2))).frames == [
        0,
        20,
    ]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fields": "densty"}, MissingDataError, "Did you mean 'density'"),
        ({"exclude": "densty"}, MissingDataError, "Did you mean 'density'"),
        ({"tolerance": {"densty": 1}}, MissingDataError, "Did you mean 'density'"),
        ({"frames": [3]}, MissingDataError, "no frame 3. It has 5, from 0 to 8"),
        ({"frames": slice(9, 20)}, InputError, "selects no frame"),
        ({"fields": "density", "exclude": "density"}, InputError, "leave none"),
        ({"format": "grib"}, InputError, "format must be one of"),
        ({"format": "npz", "tolerance": 0.1}, InputError, "npz format is lossless"),
        ({"format": "zarr", "tolerance": 0.1}, InputError, "zarr format is lossless"),
        ({"compression": "gzip"}, InputError, "compression must be one of"),
        ({"split": (0.5, 0.5)}, InputError, "split is for the format 'well'"),
        ({"time_axis": 1}, InputError, "are for other programs' files"),
        ({"executor": 4}, TypeError, "executor must be"),
        ({"frames": 3}, TypeError, "frames must be"),
    ],
)
def test_bad_options_write_nothing(smoke, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        simlog.convert(smoke()[0], tmp_path / "out", **options)
    assert os.listdir(tmp_path) == ["runs"]


def test_names_that_npz_cannot_hold_are_all_named(record, tmp_path):
    scene = record([{"T": 1, "u": 2}, {"t": 3, "a/b": 4, "u": 5}])
    with pytest.raises(InputError, match="npz store cannot hold 't' .*; 'a/b' "):
        simlog.convert(scene, tmp_path / "out", format="npz")
    with pytest.warns(UserWarning, match="cannot hold 't'"):
        path = simlog.convert(scene, tmp_path / "out", format="npz", skip_unsupported=True)
    assert Scene.at(path).fieldnames == ["T", "u"]


@pytest.mark.parametrize("version", ["1.5.1", "2.5.4", "3.4.0"])
def test_phiflow_scenes_move_to_the_log(phiflow_scenes, tmp_path, assert_same, version):
    paths = sorted(phiflow_scenes.glob(f"phiflow-{version}/*/sim_*"))
    copies = Scene.list(simlog.convert(paths, tmp_path / "out", format="log"))
    assert len(copies) == len(paths) > 0
    for scene, copy in zip(map(Scene.at, paths), copies, strict=True):
        assert (copy.format, copy.frames) == ("log", scene.frames)
        assert (copy.properties, copy.annotations) == (scene.properties, scene.annotations)
        for frame in scene.frames:
            assert_same(copy.read(frame=frame), scene.read(frame=frame))


def test_phiflow1_axes_go_there_and_back(phiflow_scenes, tmp_path):
    source = phiflow_scenes / "phiflow-1.5.1/smoke/sim_000000"
    log = simlog.convert(source, tmp_path / "log", source_format="phiflow1", format="log")
    back = simlog.convert(log, tmp_path / "back", format="phiflow1")
    stored = np.load(source / "velocity_000003.npz")["arr_0"]
    np.testing.assert_array_equal(Scene.at(log).read_array("velocity", 3), stored[None, ..., ::-1])
    np.testing.assert_array_equal(
        np.load(f"{back}/velocity_000003.npz")["arr_0"], stored, strict=True
    )


def test_directory_keeps_its_numbers_and_names_what_stays_behind(record, tmp_path):
    scenes = [record([{"n": n}]) for n in range(4)]
    scenes[1].remove()
    pathlib.Path(scenes[3].path, "store/unfinished").touch()
    (tmp_path / "runs/README").touch()
    with pytest.warns(UserWarning) as notes:
        path = simlog.convert(tmp_path / "runs", tmp_path / "out", format="npz")
    assert sorted(os.listdir(path)) == [".simlog-converted.json", "sim_000000", "sim_000002"]
    assert "sim_000003, whose run is unfinished" in str(notes[0].message)
    assert "also holds 'README" in str(notes[1].message)
    alone = simlog.convert(scenes[3], tmp_path / "alone", format="npz")
    assert os.path.exists(f"{alone}/store/unfinished")


@pytest.mark.parametrize("format", ["log", "npz", "zarr", "vtk", "well"])
def test_damage_stops_a_conversion(record, tmp_path, format):
    scene = record([{"u": np.full(50_000, n, float)} for n in range(3)], compression="none")
    with open(f"{scene.path}/store/000001.log", "r+b") as file:
        file.seek(1_000_000)
        file.write(b"!")
    with pytest.raises(simlog.CorruptSceneError, match="runs/sim_000000.* frame 2, leaf 'u'"):
        simlog.convert(scene, tmp_path / "out", format=format)
    assert os.listdir(tmp_path) == ["runs"]


@pytest.fixture
def restarted(tmp_path):
    """A scene with its own name, checkpoints at the frames 1 and 3, and four rewound frames."""
    with simlog.Scene.open(tmp_path / "runs" / "jet") as scene:
        for frame in range(8):
            scene.write({"u": np.random.default_rng(frame).random(20_000)})
            if frame in (1, 3):
                scene.checkpoint({"step": frame})
        scene.rewind(3)
    return scene


@pytest.mark.parametrize("options", [{}, {"compression": "none"}, {"format": "npz"}])
def test_a_copy_keeps_its_name_and_checkpoints_but_not_what_was_rewound(
    restarted, tmp_path, options
):
    for _ in range(2):
        simlog.convert(tmp_path / "runs", tmp_path / "out", overwrite=True, **options)
    (copy,) = simlog.Scene.list(tmp_path / "out")
    assert copy.path == str(tmp_path / "out" / "jet") and simlog.verify(copy).ok
    assert simlog.diff(copy, restarted).equal and simlog.info(copy).bytes < 5 * 160_000
    with copy:
        assert copy.resume({"step": 0}) == {"step": 3}
    simlog.convert(restarted, tmp_path / "runs" / "spare", **options)
    assert simlog.Scene.list(tmp_path / "runs") == [restarted]


def test_checkpoints_that_stay_behind_are_named(restarted, tmp_path):
    with pytest.warns(UserWarning, match="after the last frame taken: at 3"):
        path = simlog.convert(restarted, tmp_path / "out", frames=slice(3))
    assert [one.frame for one in simlog.Scene.at(path).checkpoints] == [1]
    with pytest.warns(UserWarning, match="Zarr has no place for checkpoints"):
        simlog.convert(tmp_path / "runs", tmp_path / "out.zarr")
    (back,) = simlog.Scene.list(simlog.convert(tmp_path / "out.zarr", tmp_path / "back"))
    assert simlog.diff(back, restarted).equal


def test_a_damaged_checkpoint_stops_a_conversion(restarted, tmp_path):
    log = max((tmp_path / "runs" / "jet").glob("**/checkpoints/*/store/*.log"))
    log.write_bytes(log.read_bytes()[:-8] + bytes(8))
    with pytest.raises(simlog.errors.CorruptSceneError, match="checkpoint at frame 3.*repair"):
        simlog.convert(restarted, tmp_path / "out")
