"""A finished job in a loop of its own is started again, after others have added to its scene."""

import contextlib
import random
import time

import numpy as np
import pytest

import simlog
from simlog import Scene
from simlog.errors import InputError


def checkpointing(scene, state):
    scene.checkpoint(state)


def writing(scene, state):
    scene.write({"result": state["u"].sum()})


def logging(scene, state):
    scene.summaries("sim").scalar("result", state["u"].sum(), step=state["step"])


def summing_up(scene, state):
    scene.write_static({"steps": state["step"]})
    scene.write({f"final {state['step']}": 1.0}, frame=0)


def labelling(scene, state):
    scene.checkpoint(state, label="end")


def timing(scene, state):
    scene.write_static({"ended": time.monotonic()})


def job(path, steps, endings, **options):
    with Scene.open(path, **options) as scene:
        state = scene.resume({"u": np.zeros(3), "step": 0, "list": [1, 2]})
        while state["step"] < steps:
            state = state | {"u": state["u"] + 1, "step": state["step"] + 1}
            scene.summaries("sim").scalar("step", state["step"], step=state["step"])
            scene.write(state)
            if state["step"] % 4 == 0:
                scene.checkpoint(state)
        for ending in endings:
            ending(scene, state)
    return scene


def curves(scene):
    reader = simlog.EventReader(scene.subpath("summary/sim"))
    return {tag: [(one.step, one.value) for one in reader.scalars(tag)] for tag in ["step"]}


ENDINGS = [
    [checkpointing],
    [writing],
    [logging],
    [logging, checkpointing, writing],
    [checkpointing, writing, logging],
    [writing, writing],
    [checkpointing, labelling, writing],
    [summing_up, writing],
    [summing_up, checkpointing, writing],
]


def post_process(scene):
    with scene:
        for frame in scene.frames:
            scene.write({"energy": 2.0}, frame=frame)
        scene.write({"u": np.full(3, 0.5)}, frame=1)
        scene.write_static({"mean": np.ones(3)})
        scene.summaries("sim").scalar("error", 0.5, step=100)
    return scene


def errors(scene):
    return [one.value for one in simlog.EventReader(scene.subpath("summary/sim")).scalars("error")]


@pytest.mark.parametrize("format", ["log", "npz"])
@pytest.mark.parametrize("steps", [8, 10])
@pytest.mark.parametrize("endings", ENDINGS)
def test_its_closing_calls_withdraw_nothing_that_others_added(tmp_path, endings, steps, format):
    with post_process(job(tmp_path / "run", steps, endings, format=format)) as scene:
        scene.write({"spectrum": np.ones(2)})
    before = Scene.at(simlog.convert(scene, tmp_path / "before"))
    for _ in range(2):
        scene = job(tmp_path / "run", steps, endings)
        assert simlog.diff(scene, before).equal
        assert errors(scene) == [0.5] and curves(scene) == curves(before)


def writing_state(scene, state):
    scene.write(state, time=100)


@pytest.mark.parametrize(
    "endings",
    [
        *ENDINGS,
        [writing, labelling],
        [writing_state, checkpointing],
        [writing] * 2 + [checkpointing],
    ],
)
@pytest.mark.parametrize("is_processed", [False, True])
@pytest.mark.filterwarnings("ignore:The time 100 is appended")
def test_it_stores_no_frame_or_checkpoint_twice(tmp_path, endings, is_processed):
    first = job(tmp_path, 8, endings)
    if is_processed:
        post_process(first)
    before = first.frames, first.checkpoints
    scene = job(tmp_path, 8, endings)
    assert (scene.frames, scene.checkpoints) == before
    assert not is_processed or len(scene.read_frames("energy")) == len(scene.frames)


def test_it_does_not_replace_frames_that_others_have_added_to(tmp_path):
    def clocking(scene, _):
        scene.write({"ended": time.monotonic()})

    post_process(job(tmp_path, 10, [clocking]))
    with pytest.raises(InputError, match=r"after 9 .*'energy'.*rewind\(9\)"):
        job(tmp_path, 10, [clocking])
    assert Scene.at(tmp_path).read_frames("energy").tolist() == [2] * 11


@pytest.mark.parametrize("period", [1, 2])
def test_a_run_whose_state_comes_round_again_keeps_its_new_frames(tmp_path, period):
    for end in (4, 8, 12):
        with Scene.open(tmp_path) as scene:
            u = scene.resume(0)
            for step in range(len(scene.frames), end):
                scene.write({"u": (u := (u + 1) % period)})
                if step % 4 == 3:
                    scene.checkpoint(u)
        assert len(scene.frames) == end


def test_a_job_that_closes_its_scene_between_blocks_restarts(tmp_path):
    for end in (7, 12):
        with Scene.open(tmp_path) as scene:
            for step in range(scene.resume(0), end):
                scene.write({"step": step})
                if step % 5 == 4:
                    scene.checkpoint(step + 1)
                    scene.close()
    assert scene.read_frames("step").tolist() == list(range(12))


@pytest.mark.parametrize("copying", [{"format": "npz"}, {"tolerance": 0.1}, None])
def test_appended_frames_are_known_in_a_copy_and_after_thinning(tmp_path, copying):
    with job(tmp_path / "run", 8, []) as scene:
        scene.write_frames({"spectrum": np.eye(20)})
        scene.compact(keep=[*range(8), 25])
    path = scene.path if copying is None else simlog.convert(scene, tmp_path / "copy", **copying)
    with pytest.raises(InputError, match="others have written 'spectrum'"):
        job(path, 9, [])


def test_a_static_leaf_that_the_script_gives_before_it_resumes_cannot_change(tmp_path):
    def run(nu):
        with Scene.open(tmp_path) as scene:
            scene.write_static({"nu": nu})
            scene.write({"n": (n := scene.resume(0) + 1)})
            scene.checkpoint(n)

    with Scene.open(tmp_path) as scene:
        scene.resume(0)
    run(0.1)
    with pytest.raises(InputError, match="'nu' .* cannot change"):
        run(0.2)


def test_a_static_addition_cannot_change_either(tmp_path):
    with job(tmp_path, 4, []) as scene:
        scene.write_static({"nu": 0.1})
    with job(tmp_path, 8, []) as scene, pytest.raises(InputError, match="'nu' .* cannot change"):
        scene.write_static({"nu": 0.2})
    assert Scene.at(tmp_path).read_array("nu", 7) == 0.1


@pytest.mark.parametrize("resumes_first", [False, True])
def test_a_job_that_opens_its_scene_for_each_step_stores_no_frame_twice(tmp_path, resumes_first):
    for end in (5, 11):
        with Scene.open(tmp_path) as scene:
            first = scene.resume(0) if resumes_first or scene.checkpoints else 0
        for step in range(first, end):
            with Scene.open(tmp_path) as scene:
                scene.write({"step": step})
                if step % 3 == 2:
                    scene.checkpoint(step + 1)
    assert scene.read_frames("step").tolist() == list(range(11))


def test_a_rerun_sees_each_frame_as_it_repeats_it(tmp_path):
    for _ in range(2):
        with Scene.open(tmp_path) as scene:
            scene.checkpoint(scene.resume(0))
            for n in range(6):
                scene.write({"n": n})
                assert scene.frames == list(range(n + 1))
                assert "late" not in scene.read(frame=n)
                assert n < 2 or scene.read(frame=1) == {"n": 1, "late": 1}
                if n % 2:
                    scene.write({"late": n}, frame=n - n // 4)


@pytest.mark.parametrize("copying", [{}, {"compression": "none"}])
def test_additions_outlast_a_job_that_goes_on_in_a_copy(tmp_path, copying):
    with post_process(job(tmp_path / "run", 8, [writing])) as scene:
        scene.rewind(7)
        scene.compact()
    scene = job(simlog.convert(scene, tmp_path / "copy", **copying), 12, [writing])
    assert scene.frames == list(range(13)) and errors(scene) == [0.5]
    assert scene.read_frames("energy").tolist() == [2] * 8
    assert scene.read_array("u", 1).tolist() == [0.5] * 3 and "mean" in scene.read(frame=12)


def test_a_closing_write_with_other_values_replaces_only_its_own(tmp_path):
    first = post_process(job(tmp_path, 10, [timing])).read_array("ended", 0)
    scene = job(tmp_path, 10, [timing])
    assert scene.read_array("ended", 0) > first
    assert scene.read_frames("energy").tolist() == [2] * 10


def test_a_frame_that_others_added_is_not_withdrawn_unless_asked(tmp_path):
    with job(tmp_path, 8, []) as scene:
        scene.write({"spectrum": np.ones(2)})
    with Scene.open(tmp_path) as scene:
        state = scene.resume({"u": np.zeros(3), "step": 0, "list": [1, 2]})
        with pytest.raises(InputError, match=r"after 7 .*'spectrum'.*rewind\(7\)"):
            scene.write(state)
        assert Scene.at(tmp_path).read_array("spectrum", 8).tolist() == [1, 1]
        scene.rewind(7)
        scene.write(state)
    assert scene.read_array("step", 8) == 8


def test_what_another_writer_logs_after_its_end_stays(tmp_path):
    with simlog.SummaryWriter(job(tmp_path, 8, []).subpath("summary/sim")) as writer:
        writer.scalar("error", 0.5, 3)
    for steps in (10, 11, 13):
        assert errors(job(tmp_path, steps, [logging])) == [0.5]


def test_a_tag_that_the_job_takes_over_is_withdrawn_like_its_others(tmp_path):
    post_process(job(tmp_path, 8, []))
    job(tmp_path, 8, [lambda scene, _: scene.summaries("sim").scalar("error", 2, step=200)])
    reader = simlog.EventReader(job(tmp_path, 9, []).subpath("summary/sim"))
    assert reader.tags()["scalars"] == ["step"]


@pytest.mark.parametrize("format", ["log", "npz"])
@pytest.mark.parametrize("seed", range(12))
def test_a_job_and_its_guests_take_turns(tmp_path, seed, format):
    """The job's writes after its checkpoint go, and the guests' stay in the frames that do."""
    rng, writes, saved = random.Random(seed), [], None

    def contents():
        frames = {}
        for _, frame, state in writes:
            frames.setdefault(frame, {}).update(state)
        return frames

    def write(scene, is_job):
        count = len(contents())
        frame = rng.randrange(count) if count and not (is_job and rng.random() < 0.5) else count
        state = {key: rng.random() for key in rng.sample("abc", rng.randint(1, 2))}
        scene.write(state, frame=frame)
        writes.append((is_job, frame, state))

    for _ in range(8):
        with contextlib.suppress(KeyError), Scene.open(tmp_path, format=format) as scene:
            scene.resume(0)
            if saved:
                scene.rewind(saved[1] - 1)  # Guests may have added to the frames that must go.
                later = [one for one in writes[saved[0] :] if not one[0] and one[1] < saved[1]]
                writes[saved[0] :] = later
            assert {frame: scene.read(frame=frame) for frame in scene.frames} == contents()
            for _ in range(rng.randint(1, 5)):
                write(scene, is_job=True)
                if not saved or rng.random() < 0.2:
                    scene.checkpoint(rng.random())
                    saved = len(writes), len(contents())
            if rng.random() < 0.5:
                raise KeyError
        with Scene.open(tmp_path) as scene:
            for _ in range(rng.randint(0, 3)):
                write(scene, is_job=False)
            if rng.random() < 0.3:
                scene.compact()
        if rng.random() < 0.3:
            (tmp_path / "store/index").unlink(missing_ok=True)
        scene = Scene.at(tmp_path)
        assert {frame: scene.read(frame=frame) for frame in scene.frames} == contents()


@pytest.mark.parametrize("steps", [8, 9, 10])
@pytest.mark.parametrize("endings", [[writing], [logging], [summing_up]])
def test_with_a_later_end_it_is_like_an_unbroken_one(tmp_path, steps, endings):
    job(tmp_path / "run", steps, endings)
    scene, unbroken = (job(tmp_path / name, 13, endings) for name in ("run", "unbroken"))
    assert simlog.diff(scene, unbroken).equal and curves(scene) == curves(unbroken)


def test_a_checkpoint_of_another_state_is_stored(tmp_path):
    with job(tmp_path, 8, []) as scene:
        scene.write({"energy": 2.0}, frame=1)
    job(tmp_path, 8, [lambda scene, state: scene.checkpoint(state | {"u": np.ones(3)})])
    assert Scene.at(tmp_path).checkpoints[-1].read()["u"].tolist() == [1, 1, 1]


def test_a_steady_state_that_goes_on_after_post_processing_keeps_all_its_frames(tmp_path):
    for end in (1, 2, 5):
        with Scene.open(tmp_path) as scene:
            for _ in range(scene.resume(0), end):
                scene.write({"u": 1.0})
            scene.checkpoint(end)
        assert scene.frames == list(range(end))
        with scene:
            scene.write({"mean": 1.0}, frame=0)


def test_a_steady_state_keeps_all_its_frames(tmp_path):
    for steps in (1, 4):
        with Scene.open(tmp_path) as scene:
            scene.checkpoint(scene.resume(0))
            for _ in range(steps):
                scene.write(1.0)
    assert Scene.at(tmp_path).frames == [0, 1, 2, 3]
