"""Scripts of several calls of `simulate`, and jobs that are started again after their end."""

import contextlib

import numpy as np
import pytest

from simlog import EventReader, Every, Scene, Session
from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Killed(Exception):
    pass


def killing_at(count):
    """A function that raises at its call of this number, from 0."""
    calls = iter(range(10**6))

    def tick():
        if next(calls) == count:
            raise Killed

    return tick


def values(scene, name):
    return scene.read_frames(name).tolist()


def curve(scene, key, tag):
    return [
        (one.step, one.value) for one in EventReader(f"{scene.path}/summary/{key}").scalars(tag)
    ]


def three_stages(path, tick=lambda: None, end="steps", **options):
    def stage(state, last):
        def advance(s):
            tick()
            return {"u": s["u"] + s["heat"], "heat": s["heat"], "t": s["t"] + 0.5}

        ends = {"steps": last} if end == "steps" else {"until": last / 2 - 0.2}
        state = session.simulate(advance, state, time=lambda s: s["t"], **ends, **options)
        tick()
        return state

    with Scene.open(path) as scene, Session(scene) as session:
        session.record(lambda s: {"u": s["u"]})
        session.record(lambda s: {"u": s["u"]}, 2, summary_key="sim")
        base = stage({"u": 0, "heat": 1, "t": 0.0}, 3)
        last = scene.read_array("u", -1)
        scene.write({"base": base["u"]}, frame=scene.frames[-1])
        scene.checkpoint(kicked := base | {"heat": 10 * base["heat"]}, keep=None)
        tick()
        session.record(lambda s: {"anomaly": s["u"] - base["u"]})
        middle = stage(kicked, 7)
        scene.write_static({"middle": middle["u"]})
        final = stage(middle | {"u": -middle["u"]}, 9)
        scene.write({"final": final["u"]})
        tick()
    assert (last, base["u"], middle["u"], final["u"]) == (3, 3, 43, -23)
    return scene


@pytest.mark.parametrize(
    "options", [{}, {"checkpoint": 2, "keep": 1}, {"checkpoint": Every(time=0.5), "end": "until"}]
)
@pytest.mark.parametrize("kill", range(14))
def test_stages_give_the_same_wherever_they_are_killed(tmp_path, kill, options):
    with pytest.raises(Killed):
        three_stages(tmp_path, killing_at(kill), **options)
    with contextlib.suppress(Killed):
        three_stages(tmp_path, killing_at(2), **options)
    for _ in range(2):
        scene = three_stages(tmp_path, **options)
        assert values(scene, "u") == [0, 1, 2, 3, 13, 23, 33, 43, -33, -23]
        assert values(scene, "anomaly") == [10, 20, 30, 40, -36, -26]
        assert (values(scene, "base"), values(scene, "final")) == ([3], [-23])
        assert curve(scene, "sim", "u") == [(0, 0), (2, 2), (4, 13), (6, 33), (8, -33)]


def test_a_later_call_that_would_take_no_step_is_refused(tmp_path):
    with Scene.open(tmp_path) as scene, Session(scene) as session:
        session.simulate(lambda u: u + 1, 0, steps=5)
        with pytest.raises(InputError, match="would take no step.* reached step 5"):
            session.simulate(lambda u: u + 1, 100, steps=5)
        assert Session(scene).simulate(lambda u: u + 1, 100, steps=10) == 105


def test_a_stage_that_is_tried_again_keeps_what_came_before_it(tmp_path):
    with Scene.open(tmp_path) as scene, Session(scene) as session:
        session.record(lambda u: {"u": u})
        scene.write({"base": session.simulate(lambda u: u + 1, 0, steps=2)})
        with pytest.raises(ZeroDivisionError):
            session.simulate(lambda u: u + 1 // (u < 52), 50, steps=5)
        session.simulate(lambda u: u + 1, 10, steps=5)
    assert (values(scene, "u"), values(scene, "base")) == ([0, 1, 2, 11, 12, 13], [2])


def test_a_long_loop_keeps_few_results_and_refuses_to_give_a_wrong_one(tmp_path):
    def loop(calls):
        u = 0
        with Scene.open(tmp_path) as scene, Session(scene) as session:
            for call in calls:
                u = session.simulate(lambda u: u + 1, u, steps=2 * call + 2) + 100
                assert u == 102 * (call + 1)
        return [one.time for one in scene.checkpoints]

    assert loop(range(30)) == [*range(2, 41, 2), 56, 58, 60]
    with pytest.raises(InputError, match="has gone on to step 60"):
        loop(range(32))
    assert loop(range(29, 32)) == [*range(2, 41, 2), 60, 62, 64]


def test_episodes_that_each_start_their_clock_get_their_own_results(tmp_path):
    def episodes(tick):
        def advance(s):
            tick()
            return [s[0] + 1, s[1] + 1]

        with Scene.open(tmp_path) as scene, Session(scene) as session:
            options = {"until": 3, "time": lambda s: s[0], "checkpoint": 1}
            return [session.simulate(advance, [0, u], **options)[1] for u in (0, 100, 200)]

    with pytest.raises(Killed):
        episodes(killing_at(7))
    assert episodes(killing_at(2)) == episodes(killing_at(0)) == [3, 103, 203]


def simulated(scene, steps):
    session = Session(scene)
    session.record(lambda n: {"n": n} if n else None)
    return session.simulate(lambda n: n + 1, 0, steps=steps)


def looped(scene, steps):
    n = scene.resume(0)
    while n < steps:
        n += 1
        scene.write({"n": n}, frame=len(scene.frames))
        scene.checkpoint(n)
    return n


@pytest.mark.parametrize("format", ["log", "npz"])
@pytest.mark.parametrize("job", [simulated, looped])
@pytest.mark.parametrize("fails", [False, True])
def test_a_job_that_is_started_again_and_writes_nothing_loses_nothing(tmp_path, job, fails, format):
    def run(steps):
        with contextlib.suppress(Killed), Scene.open(tmp_path, format=format) as scene:
            scene.write_static({"x": np.arange(2)})
            job(scene, steps)
            scene.write_static({"x": np.arange(2)})
            scene.compact()
            scene.annotate("n", units="m")
            assert sorted(scene.fieldnames) == ["n", "x"] and "n" in scene.annotations
            assert values(scene, "n") == list(range(1, steps + 1))
            if fails:
                raise Killed
        return scene

    # After a failure, later frames and curves look like those of a loop that was cut short.
    adds_more = not (fails and job is looped)
    with run(3) as scene:
        scene.write({"n": -1, "vorticity": 5}, frame=1)
        scene.write_static({"fit": 7})
        if adds_more:
            scene.write({"mean": 2})
            scene.summaries("test").scalar("error", 1, 0)
    for _ in range(2):
        scene = run(3)
        assert [scene.read_array(name, 1) for name in ("n", "vorticity", "fit")] == [-1, 5, 7]
        if adds_more:
            assert values(scene, "mean") == [2] and curve(scene, "test", "error") == [(0, 1)]
    assert run(5).frames == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("job", [simulated, looped])
def test_the_closing_writes_of_a_job_are_stored_once(tmp_path, job):
    for start, steps in enumerate([3, 3, 3, 4, 4]):
        with Scene.open(tmp_path) as scene:
            final = job(scene, steps)
            Session(scene).run([], summary_key="end", merged_summary={"final": final})
            scene.write_static({"start": start})
            scene.write({"final": final}, frame=len(scene.frames))
        assert scene.frames == list(range(steps + 1))
        assert scene.read(frame=-1) == {"final": steps, "start": start}
        assert curve(scene, "end", "final") == [(0, steps)]


def test_what_a_loop_logs_before_its_first_write_stays(tmp_path):
    for steps in (2, 4):
        with Scene.open(tmp_path) as scene:
            log = scene.summaries("train")
            for n in range(scene.resume(0), steps):
                log.scalar("loss", n, n)
                scene.checkpoint(n + 1)
            scene.write({"final": steps})
    assert curve(scene, "train", "loss") == [(n, n) for n in range(4)]
    assert values(scene, "final") == [4]


def test_a_static_leaf_that_a_script_has_gained_shows_after_resume(tmp_path):
    with Scene.open(tmp_path) as scene:
        looped(scene, 2)
    with Scene.open(tmp_path) as scene:
        scene.write_static({"mask": 1})
        scene.resume(0)
        assert scene.read() == {"mask": 1, "n": 1}
        scene.write({"n": 3})
    assert scene.read(frame=-1) == {"mask": 1, "n": 3}
