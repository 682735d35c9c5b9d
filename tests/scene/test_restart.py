import dataclasses
import importlib.util
import os
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import CorruptSceneError, EventReader, MissingDataError, Scene
from simlog.errors import InputError, SceneLockedError, SceneNotFoundError, StorageError


@dataclasses.dataclass
class State:
    u: np.ndarray
    rng: np.random.Generator
    step: int = 0


def start():
    return State(np.zeros(2000), np.random.default_rng(0))


def advance(scene, state, steps, every=3, **options):
    for _ in range(steps):
        state = State(state.u + state.rng.normal(size=2000), state.rng, state.step + 1)
        scene.write({"u": state.u}, time=state.step)
        if state.step % every == 0:
            scene.checkpoint(state, **options)
    return state


def frames_of(scene):
    return [one.frame for one in scene.checkpoints]


def folders(scene):
    return sorted(Path(scene.path, "store/checkpoints").iterdir())


def damage(folder, flip):
    flip(log := folder / "store/000001.log", log.stat().st_size // 2)


def stress(name):
    spec = importlib.util.spec_from_file_location(
        name, Path(__file__).parents[1] / f"stress/{name}.py"
    )
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


# Scene.open


def test_open_makes_the_scene_at_exactly_that_path_and_finds_it_again(tmp_path, format):
    with Scene.open(tmp_path / "a/b/jet", properties={"nu": 0.1}, format=format) as scene:
        scene.write({"u": 1})
        scene.put_properties(result=3)
    again = Scene.open(tmp_path / "a/b/jet", properties={"nu": np.float64(0.1)})
    assert (again.path, again.format, again.frames) == (str(tmp_path / "a/b/jet"), format, [0])
    assert again.properties == {"nu": 0.1, "result": 3}


def test_open_fills_an_empty_folder_without_replacing_it(tmp_path, monkeypatch):
    (tmp_path / "volume/lost+found").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "volume")
    Scene.open(".").write(1)
    assert "description.json" in os.listdir()


def test_open_refuses_a_folder_that_holds_something_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(simlog.SimlogError, match=path.name):
            Scene.open(path)
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_open_names_the_properties_that_differ(tmp_path):
    stored = {"nu": 0.1, "grid": {"n": 64, "l": 1}, "bad": float("nan"), "shape": (2, 3)}
    Scene.open(tmp_path, properties=stored)
    Scene.open(tmp_path, properties=stored)
    with pytest.raises(
        InputError, match="'nu' is 0.1 there, and 0.2 here; 'grid.n' is 64.*no 'dt'"
    ):
        Scene.open(tmp_path, properties={"nu": 0.2, "grid": {"n": 32, "l": 1}, "dt": 1})
    with pytest.raises(InputError, match="format 'log', not 'npz'"):
        Scene.open(tmp_path, format="npz")


def test_open_knows_a_nan_in_a_list_of_dicts_again(tmp_path):
    walls = [{"side": "left", "heat": float("nan")}]
    Scene.open(tmp_path, properties={"walls": walls})
    assert Scene.open(tmp_path, properties={"walls": walls}).frames == []
    with pytest.raises(InputError, match="'walls'"):
        Scene.open(tmp_path, properties={"walls": [{"side": "left"}]})


def test_open_takes_a_float32_property_that_was_stored_by_its_exact_value(tmp_path):
    Scene.open(tmp_path, properties={"nu": [float(np.float32(0.01))]})
    assert Scene.open(tmp_path, properties={"nu": np.float32([0.01])}).frames == []
    with pytest.raises(InputError, match="'nu'"):
        Scene.open(tmp_path, properties={"nu": [0.0100001]})


def test_open_with_a_bad_setting_makes_nothing(tmp_path):
    with pytest.raises(InputError, match="lossless"):
        Scene.open(tmp_path / "jet", format="npz", tolerance=1)
    assert os.listdir(tmp_path) == []


def test_open_keeps_the_settings_unless_others_are_given(tmp_path):
    Scene.open(tmp_path, tolerance=0.1, keyframes=4).write(1)
    assert (Scene.open(tmp_path).tolerance, Scene.open(tmp_path).keyframes) == (0.1, 4)
    assert Scene.open(tmp_path, tolerance=None).tolerance is None


def test_open_finishes_what_a_killed_one_began(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt()))
        Scene.open(tmp_path / "sim_000000", properties={"a": 1})
    assert Scene.list(tmp_path) == []
    assert Scene.open(tmp_path / "sim_000000", properties={"a": 2}).properties == {"a": 2}


def test_processes_that_open_one_path_at_once_get_one_scene(tmp_path, run_python):
    run_python("""
        import os, simlog
        for round in range(15):
            for child in range(4):
                if not os.fork():
                    simlog.Scene.open(f"runs/{round}").put_properties({f"p{child}": 1})
                    os._exit(0)
            assert [os.wait()[1] for _ in range(4)] == [0] * 4
            assert len(simlog.Scene.at(f"runs/{round}").properties) == 4
    """)


def test_listings_have_opened_scenes_and_no_other_names(tmp_path):
    for name in ("jet", "cavity"):
        Scene.open(tmp_path / name).write({"u": np.ones(3)})
    numbered = Scene.create(tmp_path)
    numbered.write({"u": np.ones(3)})
    shutil.copytree(numbered.path, tmp_path / "backup")
    (tmp_path / "plots").mkdir()
    (tmp_path / "notes.txt").touch()
    names = [Path(scene.path).name for scene in Scene.list(tmp_path)]
    assert names == ["sim_000000", "cavity", "jet"]
    assert len(simlog.Dataset.load(tmp_path)) == 3


# Checkpoints


def test_a_resumed_run_ends_as_an_unbroken_one(create):
    with create() as whole:
        wanted = advance(whole, whole.resume(start()), 10)
    with create() as scene:
        advance(scene, scene.resume(start()), 8)
    with Scene.open(scene.path) as scene:
        state = scene.resume(start())
        assert (state.step, scene.frames) == (6, list(range(6)))
        state = advance(scene, state, 4)
    assert np.array_equal(state.u, wanted.u) and scene.times == whole.times
    assert np.array_equal(scene.read_frames("u"), whole.read_frames("u"))


def test_an_empty_scene_keeps_the_state_as_its_first_checkpoint(scene):
    state = start()
    scene.write_static({"x": np.arange(3)})
    assert scene.resume(state) is state and frames_of(scene) == [-1]
    advance(scene, state, 2)
    assert scene.resume(start(), checkpoint=scene.checkpoints[0]).step == 0
    assert scene.frames == []


def test_frames_without_a_checkpoint_are_not_withdrawn(scene):
    scene.write({"u": 1})
    with pytest.raises(MissingDataError, match="frames up to 0 but no checkpoint"):
        scene.resume({"u": 0})
    scene.checkpoint(scene.read({"u": 0}, frame=-1, strict=True))
    assert scene.resume({"u": 0}) == {"u": 1} and scene.frames == [0]


def test_a_checkpoint_is_exact_and_no_frame(tmp_path):
    with Scene.open(tmp_path, tolerance=0.5) as scene:
        state = advance(scene, start(), 3)
    assert scene.frames == [0, 1, 2] and scene.fieldnames == ["u"]
    assert np.array_equal(scene.checkpoints[0].read(start()).u, state.u)
    assert pickle.loads(pickle.dumps(scene.checkpoints[0])).read()["step"] == 3
    assert not np.array_equal(scene.read(frame=2)["u"], state.u)


@pytest.mark.parametrize(("keep", "frames"), [(1, [11]), (3, [5, 8, 11]), (None, [2, 5, 8, 11])])
def test_old_checkpoints_go_with_their_room(scene, keep, frames):
    advance(scene, start(), 12, keep=keep)
    assert frames_of(scene) == frames and len(folders(scene)) == len(frames)


@pytest.mark.parametrize("keep", [0, -1, 1.5, "all"])
def test_a_bad_keep_is_refused(scene, keep):
    with pytest.raises(simlog.SimlogError, match="keep"):
        scene.checkpoint(start(), keep=keep)


def test_a_failed_checkpoint_costs_no_earlier_one(scene, file_size_limit):
    scene.checkpoint({"u": 1}, keep=1)
    with file_size_limit(20_000), pytest.raises(StorageError):
        scene.checkpoint({"u": np.random.default_rng(0).random(10_000)}, keep=1)
    with pytest.raises(simlog.SimlogError, match="'u'"):
        scene.checkpoint({"u": object()}, keep=1)
    assert len(folders(scene)) == 1 and scene.resume({"u": 0}) == {"u": 1}


def test_rewind_withdraws_the_checkpoints_beyond_it(scene):
    advance(scene, scene.resume(start()), 9, keep=None)
    last = scene.checkpoints[-1]
    scene.rewind(5)
    assert frames_of(scene) == [-1, 2, 5]
    advance(scene, State(np.ones(2000), np.random.default_rng(1), 6), 3, keep=None)
    with pytest.raises(MissingDataError, match="after frame 8 .* has been deleted"):
        last.read()


def test_a_state_that_does_not_fit_withdraws_nothing(scene):
    advance(scene, start(), 5)
    with pytest.raises(simlog.SimlogError, match="rng"):
        scene.resume({"u": 0, "step": 0})
    assert len(scene.frames) == 5


def test_resume_withdraws_a_later_write_to_an_earlier_frame(scene):
    advance(scene, start(), 4)
    before = scene.read_array("u", 1)
    scene.write({"u": 1, "late": 2}, frame=1)
    assert scene.resume(start()).step == 3
    assert np.array_equal(scene.read_array("u", 1), before) and scene.fieldnames == ["u"]


def test_only_the_writer_takes_or_resumes_checkpoints(scene):
    advance(scene, start(), 4)
    other = Scene.at(scene.path)
    for call in (other.resume, other.checkpoint):
        with pytest.raises(SceneLockedError):
            call(start())
    assert other.checkpoints[0].read()["step"] == 3 and len(scene.frames) == 4


@pytest.mark.parametrize("harm", ["flip", "cut", "manifest", "empty"])
def test_a_damaged_newest_checkpoint_gives_the_one_before(scene, flip, harm):
    advance(scene, start(), 7)
    newest = folders(scene)[-1]
    if harm == "flip":
        damage(newest, flip)
    elif harm == "cut":
        os.truncate(newest / "store/000001.log", 1000)
    elif harm == "manifest":
        (newest / "store/manifest").unlink()
    else:
        shutil.rmtree(newest / "store")
    with pytest.raises(CorruptSceneError):
        scene.checkpoints[-1].read()
    with pytest.warns(UserWarning, match="after frame 5 .* is damaged.* after frame 2") as seen:
        assert scene.resume(start()).step == 3
    assert (scene.frames, frames_of(scene), seen[0].filename) == ([0, 1, 2], [2], __file__)


def test_if_all_checkpoints_are_damaged_nothing_is_withdrawn(scene, flip):
    advance(scene, start(), 7)
    for folder in folders(scene):
        damage(folder, flip)
    with pytest.raises(CorruptSceneError, match="Every checkpoint"):
        scene.resume(start())
    assert len(scene.frames) == 7 and frames_of(scene) == [2, 5]


def test_resume_withdraws_what_each_tag_got_after_the_checkpoint(scene):
    def steps(key, tag):
        return [point.step for point in EventReader(f"{scene.path}/summary/{key}").scalars(tag)]

    def log(first, stop):
        for step in range(first, stop):
            scene.summaries("a/b").scalar("loss", step, 100 * step)
            scene.summaries("a/b").scalar("epoch", step, step)

    scene.resume({"step": 0})
    scene.summaries("a/b").hparams({"rate": 1})
    log(0, 3)
    scene.checkpoint({"step": 3})
    for _ in range(2):
        log(3, 5)
        scene.summaries("late").scalar("score", 1, 0)
        scene.summaries("late").image("picture", np.zeros((2, 2)), 0)
        with pytest.raises(TimeoutError), scene:
            raise TimeoutError
        scene.resume({"step": 0})
        assert (steps("a/b", "loss"), steps("a/b", "epoch")) == ([0, 100, 200], [0, 1, 2])
        assert scene.summaries("late").last_step is None
    log(3, 4)
    assert steps("a/b", "epoch") == [0, 1, 2, 3]
    assert EventReader(f"{scene.path}/summary/a/b").hparams() == {"rate": 1}


def test_a_step_that_each_start_logs_again_stays(tmp_path):
    for _ in range(3):
        with Scene.open(tmp_path) as scene:
            scene.summaries("sim").scalar("cells", 64, 0)
            scene.resume(0)
        assert len(EventReader(tmp_path / "summary/sim").scalars("cells")) == 1


def test_summaries_that_a_copy_lacks_are_pointed_out(scene):
    scene.summaries("sim").scalar("a", 1, 0)
    scene.checkpoint(1)
    scene.close()
    os.truncate(*Path(scene.path).glob("summary/sim/*"), 40)
    with pytest.warns(UserWarning, match="a gap in 'summary/sim'"):
        scene.resume(0)


def test_a_checkpoint_and_all_before_it_survive_a_loss_of_power(tmp_path, format):
    import random

    rng, images, returned = random.Random(0), [], [None]

    def crash():
        image = disk.after_power_loss(scene.path, tmp_path / f"image{len(images)}", rng)
        images.append((image, returned[0]))

    with stress("power").Disk() as disk:
        scene = Scene.open(tmp_path / "run", format=format)
        disk.before_sync = crash
        for step in range(3):
            scene.write({"u": np.full(1000, step)})
            scene.summaries("sim").scalar("u", step, step)
            scene.checkpoint({"step": step}, keep=1)
            returned[0] = step
            scene.write({"u": np.zeros(1000)})
            scene.rewind(step)
            scene.compact()
        scene.close()
    for image, promised in images:
        if promised is not None:
            with warnings.catch_warnings(action="error"), Scene.at(image) as after:
                step = after.resume({"step": 0})["step"]
            assert step >= promised
            assert after.read_frames("u")[:, 0].tolist() == list(range(step + 1))
            points = EventReader(image / "summary/sim").scalars("u")
            assert [point.value for point in points] == list(range(step + 1))


def test_a_scene_of_format_version_1_takes_checkpoints(tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures/format-1"
    for manifest in fixtures.rglob("store/manifest"):
        path = shutil.copytree(manifest.parents[1], tmp_path / manifest.parents[1].name)
        with Scene.open(path) as scene:
            frames = scene.frames
            scene.checkpoint({"a": 1})
            scene.write({"new": 1})
            assert scene.resume({"a": 0}) == {"a": 1}
            scene.compact()
        assert Scene.at(path).frames == frames
        shutil.rmtree(path)


def test_a_removed_scene_has_no_checkpoints_to_give(scene):
    scene.checkpoint({"a": 1})
    (saved,) = scene.checkpoints
    scene.remove()
    with pytest.raises(SceneNotFoundError):
        saved.read()


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["lossy", "predicted", "npz"])
def test_a_job_that_is_killed_again_and_again_ends_as_an_unbroken_one(tmp_path, kind):
    assert stress("restarts").restarts(tmp_path, kind, 8 if kind == "lossy" else 4).total() > 0


# Times


@pytest.mark.parametrize("lead", [1, 50])
def test_a_time_that_does_not_rise_is_pointed_out_once(scene, lead):
    for step in range(lead):
        scene.write({"u": 1.0}, time=float(step))
    with pytest.warns(UserWarning, match=f"time {lead - 1} is appended") as seen:
        for _ in range(9):
            scene.write({"u": 1.0}, time=float(lead - 1))
    assert [one.filename for one in seen] == [__file__] and len(scene.frames) == lead + 9


def test_times_are_compared_across_a_restart_and_within_a_trajectory(create):
    with create() as scene:
        scene.write_frames(np.zeros(3), times=[0, 1, 2])
    with pytest.warns(UserWarning, match="time 1.5 .* time 2\\."), Scene.at(scene.path) as again:
        again.write(0.0, time=1.5)
    with pytest.warns(UserWarning, match="time 4 .* time 5\\."), Scene.at(scene.path) as again:
        again.write_frames(np.zeros(3), times=[3, 5, 4])


@pytest.mark.filterwarnings("error")
def test_rewound_rewritten_and_copied_times_are_no_cause_for_a_warning(scene, tmp_path):
    for step in range(20):
        scene.write({"u": 1.0}, time=float(step))
    scene.write({"u": 2.0}, frame=3, time=30.0)
    scene.rewind(9)
    scene.write({"u": 1.0}, time=10.0)
    simlog.convert(scene, tmp_path / "copy", format="npz")


def test_a_reopened_scene_rewinds_while_a_thread_still_holds_what_it_decoded(tmp_path, monkeypatch):
    from simlog._format.journal import _pages

    with Scene.create(tmp_path) as scene:
        scene.write_frames({"n": np.arange(50)})
        scene.compact()
    decode, held = _pages.decode_tile, []
    monkeypatch.setattr(
        _pages, "decode_tile", lambda tile, out: held.append(out) or decode(tile, out)
    )
    with Scene.at(scene.path) as scene:
        scene.rewind(9)
    assert held and scene.frames == list(range(10))
