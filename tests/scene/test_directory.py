"""A scene as a directory: creating, listing, describing, pickling and removing it."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import Scene
from simlog.errors import SceneLockedError, SceneNotFoundError


def tree(path):
    return {file: file.stat().st_mtime_ns for file in Path(path).rglob("*")}


def test_strays_beside_and_in_a_scene_are_ignored(tmp_path, format):
    for name in ("sim_old", "sim_000001", "sim_000002_copy"):
        (tmp_path / name).mkdir()
    (tmp_path / "sim_000003").write_text("a file")
    with Scene.create(tmp_path, format=format) as scene:
        scene.write({"a": 1})
    for name in ("notes.txt", "b_000000.npz", "store/.DS_Store", "store/000001.log.bak"):
        Path(scene.path, name).write_text("stray")
    assert Path(scene.path).name == "sim_000004"
    assert Scene.list(tmp_path) == [scene]
    assert Scene.at(scene.path).read() == {"a": 1}


def test_scenes_are_listed_by_number(tmp_path):
    os.rename(Scene.create(tmp_path).path, tmp_path / "sim_999999")
    Scene.create(tmp_path)
    assert [Path(s.path).name for s in Scene.list(tmp_path)] == ["sim_999999", "sim_1000000"]


def test_opening_what_is_no_scene_says_what_it_is(tmp_path):
    Scene.create(tmp_path)
    with pytest.raises(FileNotFoundError, match="a directory of them.*sim_000000"):
        Scene.at(tmp_path)
    with pytest.raises(SceneNotFoundError, match="no such directory"):
        Scene.at(tmp_path / "absent")
    with pytest.raises(SceneNotFoundError, match="no directory"):
        Scene.list(tmp_path / "absent")
    with pytest.raises(ValueError, match="has the format 'log', not 'npz'"):
        Scene.at(tmp_path / "sim_000000", format="npz")
    assert os.listdir(tmp_path) == ["sim_000000"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "hdf5"}, "format must be"),
        ({"compression": "zip"}, "compression must be"),
        ({"tolerance": -1}, "not negative"),
        ({"tolerance": {"u": "1%"}}, "A tolerance is a number"),
        ({"tolerance": 0.1, "format": "npz"}, "lossless"),
        ({"count": 0}, "count must be"),
        ({"properties": {"a": [object()]}}, "'a.0' is a object"),
        ({"properties": {"a": {1: 2}}}, "'a.1' needs a str"),
        ({"properties": [1]}, "must be a dict"),
    ],
)
def test_bad_options_create_nothing(tmp_path, options, message):
    with pytest.raises(simlog.SimlogError, match=message):
        Scene.create(tmp_path / "runs", **options)
    assert not (tmp_path / "runs").exists()


def test_properties_take_numpy_values_and_a_bad_one_changes_nothing(tmp_path):
    scene = Scene.create(tmp_path, properties={"nu": np.float32(0.5), "size": np.array([[1, 2]])})
    scene.put_properties({"when": np.datetime64("2020-01-02")}, ρ=(np.bool(1), None), nu=2)
    with pytest.raises(TypeError, match="'bad' is a complex"):
        scene.put_properties(good=1, bad=1j)
    wanted = {"nu": 2, "size": [[1, 2]], "when": "2020-01-02", "ρ": [True, None]}
    assert scene.properties == wanted
    assert json.loads(Path(scene.path, "description.json").read_text("utf-8")) == wanted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hand_edited_description_reads_the_same(tmp_path, encoding):
    scene = Scene.create(tmp_path)
    Path(scene.path, "description.json").write_bytes('{\r\n "ρ": "é"\r\n}\r\n'.encode(encoding))
    scene.put_properties(more=1)
    assert scene.properties == {"ρ": "é", "more": 1}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b'{\n "a": 1\n "b": 2}', "line 3, column 2"),
        (b'{\n "a": "\xe9"}', "line 2 is not UTF-8"),
        (b'{"a": 1, "a": 2}', "'a' is given twice"),
        (b"[]", "one JSON object"),
        (b"", "line 1"),
        (b"[" * 100_000, "recursion"),
    ],
)
def test_a_broken_description_names_its_line_and_spares_the_frames(tmp_path, format, text, reason):
    with Scene.create(tmp_path, format=format) as scene:
        scene.write(1)
    file = Path(scene.path, "description.json")
    file.write_bytes(text)
    assert Scene.at(scene.path).read() == 1
    for use in (lambda: scene.properties, lambda: scene.put_properties(a=1)):
        with pytest.raises(simlog.CorruptSceneError, match=f"description.json: .*{reason}"):
            use()
    assert file.read_bytes() == text


def test_annotations_accumulate_and_are_checked(scene):
    scene.annotate("u", dims=("x", "y"), bounds=np.array([[0, 1], [0, 2]]))
    scene.write({"u": np.ones((2, 2))})
    scene.annotate("u", units="m/s", boundary="periodic")
    for options, message in [
        ({"dims": ["x"]}, "has 2 axes"),
        ({"dims": ["x", "x"]}, "repeat"),
        ({"bounds": [1, 2, 3]}, "lower, upper"),
        ({"units": 1}, "must be text"),
    ]:
        with pytest.raises(simlog.SimlogError, match=message):
            scene.annotate("u", **options)
    assert Scene.at(scene.path).annotations == {
        "u": {
            "dims": ["x", "y"],
            "bounds": [[0, 1], [0, 2]],
            "units": "m/s",
            "boundary": "periodic",
        }
    }


def test_an_array_of_strings_takes_its_own_dims(scene):
    scene.write({"labels": np.array([["a"]], np.dtypes.StringDType())})
    scene.annotate("labels", dims=["y", "x"])
    assert scene.annotations == {"labels": {"dims": ["y", "x"]}}


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "", ".", "a\0"])
def test_subpaths_and_summary_keys_stay_inside(tmp_path, name):
    scene = Scene.create(tmp_path)
    for use in (scene.subpath, scene.summaries):
        with pytest.raises(ValueError, match="relative path inside the scene"):
            use(name)


def test_subpath_creates_only_on_request(tmp_path):
    scene = Scene.create(tmp_path)
    assert not os.path.exists(scene.subpath("plots/a"))
    assert os.path.isdir(scene.subpath("plots/a", create=True))
    with pytest.raises(ValueError, match="holds the scene's frames"):
        scene.subpath("store/index")


def test_rewind_withdraws_the_steps_of_the_named_keys_only(tmp_path):
    with Scene.create(tmp_path) as scene:
        for step in range(4):
            scene.write(step)
            for key in ("sim", 0):
                scene.summaries(key).scalar("x", step, step)
        with pytest.warns(UserWarning, match="no summary key 'simm'. Did you mean 'sim'"):
            scene.rewind(2, summaries=["simm"])
        scene.rewind(1, summaries=["sim"])
    steps = [
        [point.step for point in simlog.EventReader(f"{scene.path}/summary/{key}").scalars("x")]
        for key in ("sim", 0)
    ]
    assert (scene.frames, steps) == ([0, 1], [[0, 1], [0, 1, 2, 3]])


def test_rewind_passes_over_keys_that_have_no_run_yet(tmp_path):
    with Scene.create(tmp_path, count=2) as batch:
        batch.rewind(-1, summaries=["sim"])
        for step in range(3):
            batch.write(np.full(2, step))
            batch[1].summaries("sim").scalar("x", step, step)
        batch.rewind(0, summaries=["sim"])
    assert [scene.frames for scene in batch] == [[0], [0]]
    assert not os.path.exists(f"{batch[0].path}/summary")
    assert len(simlog.EventReader(f"{batch[1].path}/summary/sim").scalars("x")) == 1


def test_summaries_draw_by_the_annotated_dims(tmp_path):
    values = np.arange(20.0).reshape(4, 5)
    scene = Scene.create(tmp_path)
    scene.summaries("before").field("plain", values, 0)
    scene.annotate("fluid.u", dims="xy")
    for key in ("before", "after"):
        scene.summaries(key).log({"fluid": {"u": values.T}}, 0)
    pickle.loads(pickle.dumps(scene.summaries("after"))).field("fluid.u", values.T, 0)
    scene.summaries("after").field("fluid/u", values, 1, dims="yx")
    scene.summaries("slice").log({"fluid": {"u": values[0]}}, 0)
    before, after, cut = (
        simlog.EventReader(f"{scene.path}/summary/{key}") for key in ("before", "after", "slice")
    )
    drawn = [*before.images("fluid/u"), *after.images("fluid/u"), *after.images("fluid.u")]
    plain = before.images("plain")[0].pixels()
    np.testing.assert_array_equal([one.pixels() for one in drawn], [plain] * 4)
    assert len(cut.histograms("fluid/u")) == 1


@pytest.mark.parametrize(
    ("text", "dims"), [("xyc", ["x", "y", "c"]), ("time", ["time"]), ("nx, ny", ["nx", "ny"])]
)
def test_dims_may_be_one_string(tmp_path, text, dims):
    scene = Scene.create(tmp_path)
    scene.annotate("u", dims=text)
    assert scene.annotations["u"]["dims"] == dims


def test_a_frame_number_in_the_wrong_place_gets_a_hint(tmp_path):
    with Scene.create(tmp_path) as scene:
        scene.write({"u": 1})
        with pytest.raises(KeyError, match="pass frame=3"):
            scene.read(3)
        with pytest.raises(TypeError, match="pass frame=3"):
            scene.write({"u": 1}, 3)


def test_a_directory_above_scenes_says_where_they_are(tmp_path):
    for name in ("heat", "smoke"):
        Scene.create(tmp_path / name)
    with pytest.raises(FileNotFoundError, match=r"further down, in .*/heat, .*/smoke$"):
        Scene.at(tmp_path)


def test_settings_are_kept_until_at_replaces_them(tmp_path):
    def write(scene):
        with scene:
            scene.write(np.zeros(100_000))
        return max(Path(scene.path).glob("store/*.log")).stat().st_size > 800_000

    path = Scene.create(tmp_path, compression="none").path
    Scene.at(path, compression="fast")
    scenes = [{}, {}, {"compression": "fast"}, {}]
    assert [write(Scene.at(path, **options)) for options in scenes] == [True, True, False, False]


def test_a_scene_pickles_by_path_and_survives_a_change_of_directory(tmp_path, format, monkeypatch):
    with Scene.create("runs", format=format) as scene:
        monkeypatch.chdir("/")
        scene.write(np.ones(10_000))
        data = pickle.dumps(scene)
        scene.write(2)
        assert len(data) < 500
        assert pickle.loads(data).frames == [0, 1]


def test_reading_changes_no_file(tmp_path, format):
    scene = Scene.create(tmp_path, format=format)
    scene.write({"a": np.ones(3)})
    before = tree(tmp_path)
    with Scene.at(scene.path, compression="none") as reader:
        reader.refresh()
        reader.flush()
        assert reader.read_frames("a").shape == (1, 3)
        assert (reader.properties, reader.annotations, reader.times) == ({}, {}, [None])
    assert tree(tmp_path) == before


def test_remove_deletes_only_its_own_scene(tmp_path, format):
    scene = Scene.create(tmp_path, format=format)
    scene.write(1)
    other = Scene.at(scene.path)
    with pytest.raises(SceneLockedError):
        other.remove()
    scene.remove()
    assert os.listdir(tmp_path) == []
    with pytest.raises(SceneNotFoundError):
        scene.write(1)
    newcomer = Scene.create(tmp_path, format=format)
    for use in (other.remove, lambda: other.write(1)):
        with pytest.raises(SceneNotFoundError, match="has been removed"):
            use()
    (tmp_path / "link").symlink_to(newcomer.path)
    with pytest.raises(ValueError, match="is a link"):
        Scene.at(tmp_path / "link").remove()
    assert Scene.list(tmp_path) == [newcomer]


def test_a_folder_that_merely_holds_npz_files_is_not_removed(tmp_path):
    np.savez(tmp_path / "a_000000.npz", np.ones(1))
    with pytest.raises(ValueError, match="not removed"):
        Scene.at(tmp_path).remove()
    assert os.listdir(tmp_path) == ["a_000000.npz"]


def test_a_writer_whose_scene_was_deleted_leaves_its_successor_alone(tmp_path, format):
    old = Scene.create(tmp_path, format=format)
    old.write(1)
    shutil.rmtree(old.path)
    new = Scene.create(tmp_path, format=format)
    before = tree(tmp_path)
    with pytest.raises(SceneNotFoundError, match="moved or deleted"):
        old.close()
    assert (tree(tmp_path), Scene.at(new.path).frames) == (before, [])


def test_copy_source_keeps_the_script_and_the_versions(tmp_path):
    folder = Path(Scene.create(tmp_path, copy_source=True).path, "src")
    assert (folder / "test_directory.py").read_text() == Path(__file__).read_text()
    assert json.loads((folder / "versions.json").read_text())["packages"]["numpy"] == np.__version__


def test_rewind_takes_a_numpy_integer_as_a_summary_key_as_summaries_does(tmp_path):
    with Scene.create(tmp_path) as scene:
        for step in range(3):
            scene.write({"step": step})
            scene.summaries(np.int64(7)).scalar("step", step, step=step)
        scene.rewind(0, summaries=np.int64(7))
    events = simlog.EventReader(scene.subpath("summary/7"))
    assert [one.step for one in events.scalars("step")] == [0]
