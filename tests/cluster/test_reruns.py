"""A sweep that is run again ends with the frames and curves of an unbroken one."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import Scene, sweep
from simlog.cluster import SweepError

STEPS = 5


def blind(scene, step_to):
    for step in range(STEPS):
        scene.write({"step": step_to(step), "noise": np.random.default_rng().random()})


def numbered(scene, step_to):
    for step in range(STEPS):
        scene.write({"step": step_to(step)}, frame=step)


def rewinding(scene, step_to):
    scene.rewind(-1)
    blind(scene, step_to)


def stacked(scene, step_to):
    for step in range(STEPS):
        scene.write_frames({"step": np.array([step_to(step)])})


def batched(scene, step_to):
    batch = simlog.SceneBatch([scene])
    for step in range(STEPS):
        batch.write({"step": np.array([step_to(step)])})


def reopening(scene, step_to):
    with Scene.at(scene.path) as other:
        blind(other, step_to)


def in_epochs(scene, step_to):
    for step in range(STEPS):
        epoch, batch = divmod(step_to(step), 2)
        scene.write({"epoch": epoch, "batch": batch, "loss": np.random.default_rng().random()})


def glancing(scene, step_to):
    if not scene.frames:
        scene.write_static({"grid": np.arange(3)})
    for step in range(STEPS):
        scene.write({"step": step_to(step)})


def glancing_with_noise(scene, step_to):
    assert len(scene.times) < STEPS
    for step in range(STEPS):
        scene.write({"step": step_to(step), "noise": np.random.default_rng().random()}, time=step)


def glancing_without_times(scene, step_to):
    assert len(scene.frames) < STEPS
    blind(scene, step_to)


def peeking(scene, step_to):
    if scene.frames:
        assert scene.read(frame=-1)["step"] < STEPS
    glancing_with_noise(scene, step_to)


def never_resuming(scene, step_to):
    for step in range(STEPS):
        scene.write({"step": step_to(step)})
        scene.checkpoint({"step": step})


def swallowing(scene, step_to):
    for step in range(STEPS):
        state = {"step": step_to(step)}
        with contextlib.suppress(simlog.SimlogError):
            scene.write(state)


def closing(scene, step_to):
    scene.resume({"step": 0})
    with contextlib.closing(scene):
        blind(scene, step_to)


def resuming(scene, step_to):
    for step in range(scene.resume({"step": 0})["step"], STEPS):
        scene.write({"step": step_to(step)})
        scene.checkpoint({"step": step + 1})


def simulating(scene, step_to):
    with simlog.Session(scene) as session:
        session.record(lambda n: {"step": n - 1} if n else None)
        session.simulate(lambda n: step_to(n) + 1, 0, steps=STEPS, checkpoint=1)


def in_a_random_medium(scene, step_to):
    scene.write_static({"medium": np.random.default_rng().random(4)})
    resuming(scene, step_to)


def simulating_in_a_random_medium(scene, step_to):
    scene.write_static({"medium": np.random.default_rng().random(4)})
    simulating(scene, step_to)


def batched_after_a_look(scene, step_to):
    assert len(scene.frames) < STEPS
    batched(scene, step_to)


def counting(scene, step_to):
    for step in range(len(scene.frames), STEPS):
        scene.write({"step": step_to(step)})


def reading(scene, step_to):
    first = scene.read(frame=-1)["step"] + 1 if scene.frames else 0
    for step in range(first, STEPS):
        scene.write({"step": step_to(step)}, frame=step)


def reading_all(scene, step_to):
    for step in range(scene.read_frames("step")[-1] + 1 if scene.frames else 0, STEPS):
        scene.write({"step": step_to(step)})


def with_own_file(scene, step_to):
    file = Path(scene.subpath("restart"))
    for step in range(int(file.read_text()) if file.exists() else 0, STEPS):
        scene.write({"step": step_to(step)}, frame=step)
        file.write_text(str(step + 1))


def interrupted_sweep(function, directory, stops, **options):
    """Its scene, and the steps that were computed."""
    stops, computed = list(stops), []

    def simulate(scene, n):
        def step_to(step):
            if stops and step == stops[0]:
                raise TimeoutError(stops.pop(0))
            computed.append(step)
            # The session counts the steps, so nothing but a withdrawal hides the earlier ones.
            simlog.Session(scene).run([], summary_key="sim", merged_summary={"step": step})
            return step

        function(scene, step_to)

    with ThreadPoolExecutor(1) as pool:
        options |= {"executor": pool, "progress": False}
        while stops:
            try:
                sweep(simulate, {"n": [1]}, directory, **options)
            except SweepError as error:
                assert "TimeoutError" in str(error)
        return sweep(simulate, {"n": [1]}, directory, **options)[0], computed


@pytest.mark.filterwarnings("ignore:The time 0 is appended")
@pytest.mark.parametrize("stops", [[1], [2, 3]])
@pytest.mark.parametrize(
    "function",
    [
        *(blind, numbered, rewinding, stacked, glancing, glancing_with_noise, never_resuming),
        *(swallowing, closing, resuming, counting, reading),
        *(
            glancing_without_times,
            peeking,
            simulating,
            in_a_random_medium,
            reading_all,
            with_own_file,
        ),
    ],
)
def test_each_frame_and_summary_is_there_once(tmp_path, function, stops):
    scene, _ = interrupted_sweep(function, tmp_path, stops, background=len(stops) > 1)
    assert scene.read_frames("step").tolist() == list(range(STEPS))
    curve = simlog.EventReader(scene.subpath("summary/sim")).scalars("step")
    assert [(point.step, point.value) for point in curve] == [(n, n) for n in range(STEPS)]


@pytest.mark.parametrize("function", [resuming, simulating, reading, reading_all, with_own_file])
def test_a_function_that_goes_on_computes_no_step_again(tmp_path, function):
    assert interrupted_sweep(function, tmp_path, [2, 3])[1] == list(range(STEPS))


def test_a_run_that_can_neither_go_on_nor_start_over_keeps_its_frames(tmp_path):
    def changing(scene, step_to):
        scene.write_static({"medium": np.random.default_rng().random(4)})
        with_own_file(scene, step_to)

    for stops in ([2], []):
        with pytest.raises(SweepError, match="neither go on from them nor write them again"):
            interrupted_sweep(changing, tmp_path, stops)
        assert Scene.list(tmp_path)[0].frames == [0, 1]


@pytest.mark.parametrize(
    "function", [batched, reopening, in_epochs, batched_after_a_look, simulating_in_a_random_medium]
)
def test_other_ways_to_start_over_are_known(tmp_path, function):
    assert interrupted_sweep(function, tmp_path, [3])[0].frames == list(range(STEPS))


def test_a_steady_state_is_not_taken_for_a_new_start(tmp_path):
    def steady(scene, step_to):
        u = scene.read_array("u", -1) if scene.frames else 0
        for step in range(len(scene.frames), STEPS):
            scene.write({"u": u * step_to(step)}, time=step)

    scene, computed = interrupted_sweep(steady, tmp_path, [3])
    assert computed == scene.frames == list(range(STEPS))


@pytest.mark.parametrize("is_timed", [False, True])
def test_a_function_that_counts_frames_and_restores_no_state_starts_clean(tmp_path, is_timed):
    def doubling(scene, step_to):
        u = 1
        while (step := len(scene.frames)) < STEPS:
            u *= 2
            scene.write({"u": u, "step": step_to(step)}, time=step if is_timed else None)

    scene, _ = interrupted_sweep(doubling, tmp_path, [3])
    assert scene.read_frames("u").tolist() == [2, 4, 8, 16, 32]


def test_a_state_that_comes_round_again_costs_only_time(tmp_path):
    def periodic(scene, step_to):
        for step in range(len(scene.frames), STEPS):
            scene.write({"u": step_to(step) % 2})

    assert interrupted_sweep(periodic, tmp_path, [2])[0].read_frames("u").tolist() == [0, 1] * 2 + [
        0
    ]


def test_a_run_of_summaries_alone_starts_clean(tmp_path):
    scene, _ = interrupted_sweep(lambda _, step_to: [*map(step_to, range(STEPS))], tmp_path, [2])
    curve = simlog.EventReader(scene.subpath("summary/sim")).scalars("step")
    assert [point.value for point in curve] == list(range(STEPS))


def test_a_run_at_a_url_starts_clean_too(tmp_path):
    scene, _ = interrupted_sweep(blind, f"memory:/{tmp_path}", [2], scratch=tmp_path)
    assert scene.read_frames("step").tolist() == list(range(STEPS))


def own_progress(is_timed, looks):
    done = []

    def simulate(scene, step_to):
        assert not looks or len(scene.frames) < STEPS
        for step in range(len(done), STEPS):
            state = {"step": step_to(step), "grid": 1, "is_refined": step == 2}
            scene.write(state | {"level": int(step == 2)}, time=step if is_timed else None)
            done.append(step)

    return simulate


@pytest.mark.parametrize("stop", [1, 3])
@pytest.mark.parametrize("looks", [False, True])
@pytest.mark.parametrize("is_timed", [False, True])
def test_a_run_that_may_go_on_or_start_over_keeps_its_frames(tmp_path, is_timed, looks, stop):
    with pytest.raises(SweepError, match="nothing tells whether this call starts over"):
        interrupted_sweep(own_progress(is_timed, looks), tmp_path, [stop])
    assert Scene.list(tmp_path)[0].read_frames("step").tolist() == list(range(stop))


def test_a_first_frame_that_differs_by_rounding_is_known_again(tmp_path):
    def noisy(scene, step_to):
        for step in range(STEPS):
            scene.write({"u": [step_to(step) + 1e-9 * np.random.default_rng().random(3)]})

    assert interrupted_sweep(noisy, tmp_path, [3])[0].frames == list(range(STEPS))


def test_a_lossy_first_frame_is_known_again(tmp_path):
    def lossy(scene, step_to):
        for step in range(STEPS):
            scene.write({"u": np.random.default_rng(step_to(step)).random(4096)})

    scene, _ = interrupted_sweep(lossy, tmp_path, [3], tolerance=0.01)
    assert scene.frames == list(range(STEPS))
