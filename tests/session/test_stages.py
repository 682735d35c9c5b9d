"""Scripts of several calls of `simulate`, and jobs that are started again after their end."""

import contextlib

import numpy as np
import pytest

from simlog import EventReader, Every, Scene, Session
from simlog.errors import IncompatibleStructs, InputError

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


def test_a_stage_that_is_tried_again_goes_on_from_the_state_that_it_first_got(tmp_path):
    def advance(s):
        s["u"] += 1
        tick()

    tick = killing_at(4)
    with Scene.open(tmp_path) as scene, Session(scene) as session:
        session.record(lambda s: {"u": s["u"]})
        state = session.simulate(advance, {"u": 0}, steps=2)
        scene.write({"base": state["u"]})
        state["u"] = 50
        with pytest.raises(Killed):
            session.simulate(advance, state, steps=5)
        assert session.simulate(advance, state, steps=5) == {"u": 53}
    assert (values(scene, "u"), values(scene, "base")) == ([0, 1, 2, 51, 52, 53], [2])


def test_a_long_loop_restarts_and_refuses_an_end_without_a_checkpoint(tmp_path):
    def loop(ends):
        u = 0
        with Scene.open(tmp_path) as scene, Session(scene) as session:
            for end in ends:
                u = session.simulate(lambda u: u + 1, u, steps=end, keep=1) + 100
                assert u == 51 * end

    for last in (50, 60, 60):
        loop(range(2, last + 1, 2))
    with pytest.raises(InputError, match="has gone on to step 60"):
        loop([3])


def test_the_result_of_each_call_stays_though_the_scene_is_opened_anew(tmp_path):
    def job(steps, advance=lambda u: u + 1):
        with Scene.open(tmp_path) as scene:
            return Session(scene).simulate(advance, 0, steps=steps, checkpoint=5, keep=1)

    with pytest.raises(ZeroDivisionError):
        job(20, lambda u: u + 1 // (u < 12))
    assert [job(steps) for steps in (10, 30, 50) * 2] == [10, 30, 50] * 2


def test_a_call_with_the_first_state_again_is_a_restart(tmp_path):
    with Scene.open(tmp_path) as scene, Session(scene) as session:
        session.record(lambda u: {"u": u})
        assert session.simulate(lambda u: u + 1, 0, steps=2) == 2
        scene.write({"fit": 7}, frame=0)
        assert session.simulate(lambda u: u + 1, 0, steps=2) == 2
        assert values(scene, "fit") == [7]
        assert session.simulate(lambda u: u + 1, 0, steps=4) == 4
    assert values(scene, "u") == [0, 1, 2, 3, 4]


def test_a_stage_that_starts_before_the_time_reached_is_refused(tmp_path):
    with Scene.open(tmp_path) as scene, Session(scene) as session:
        session.simulate(lambda t: t + 1, 0, until=3, time=float)
        with pytest.raises(InputError, match="would turn time back.* at time 3"):
            session.simulate(lambda t: t + 1, 1, until=6, time=float)


def test_the_start_of_the_job_and_that_of_each_stage_are_checked_for_edits(tmp_path):
    def grow(s):
        return s | {"u": np.append(s["u"], 1)}

    def job(**added):
        with Scene.open(tmp_path) as scene, Session(scene) as session:
            session.simulate(grow, session.simulate(grow, start, steps=2) | added, steps=4)

    start = {"u": np.zeros(1)}
    job()
    with pytest.raises(IncompatibleStructs, match="'dye'"):
        job(dye=1)
    with Scene.open(tmp_path) as scene:
        assert len(scene.resume(start)["u"]) == 5
    with Scene.open(tmp_path) as scene:
        assert len(Session(scene).simulate(grow, start, steps=6)["u"]) == 7


def test_a_finished_script_of_stages_loses_nothing_by_being_run_again(tmp_path):
    def job():
        with Scene.open(tmp_path) as scene, Session(scene) as session:
            log = scene.summaries("sim")
            session.record(lambda u: {"u": u})
            session.record(lambda u: {"u": u}, summary_key="sim")
            log.scalar("stage", 0, 0)
            u = session.simulate(lambda u: u + 1, 0, steps=2)
            log.scalar("stage", 1, 2)
            log.scalar("u", -1, 2)
            log.log({"u": -2}, 2)
            scene.checkpoint(u, label="base")
            scene.write({"base": u})
            scene.write_frames({"base": np.array([5])})
            session.simulate(lambda u: u + 1, u, steps=4)
        return scene

    with job() as scene:
        scene.write({"fit": 7}, frame=0)
        scene.summaries("test").scalar("error", 1, 0)
    scene = job()
    assert (values(scene, "base"), values(scene, "fit")) == ([2, 5], [7])
    assert curve(scene, "sim", "u") == [(0, 0), (1, 1), (2, -2), (3, 3), (4, 4)]
    assert curve(scene, "sim", "stage") == [(0, 0), (2, 1)]
    assert curve(scene, "test", "error") == [(0, 1)]


@pytest.mark.parametrize(
    "store",
    [
        lambda scene: scene.checkpoint(2, label="mine"),
        lambda scene: scene.write({"mine": 1}, frame=0),
        lambda scene: scene.write_static({"mine": 1}),
    ],
)
def test_nothing_new_vanishes_after_a_call_that_the_job_has_gone_beyond(tmp_path, store):
    for steps in (2, 4, 2):
        with Scene.open(tmp_path) as scene:
            simulated(scene, steps)
            if steps == 2 and len(scene.checkpoints) > 2:
                with pytest.raises(InputError, match="Cannot store 'mine'"):
                    store(scene)
    assert len(scene.checkpoints) == 3


def test_the_closing_writes_of_a_finished_simulate_withdraw_nothing(tmp_path):
    for leaf in "ab":
        with Scene.open(tmp_path) as scene:
            simulated(scene, 2)
            scene.write({leaf: 1}, frame=1)
    assert scene.read(frame=-1) == {"n": 2, "a": 1, "b": 1}


@pytest.mark.parametrize("tolerance", [None, 0.01])
def test_a_finished_simulate_stores_the_same_closing_writes_only_once(tmp_path, tolerance):
    def job(score):
        with Scene.open(tmp_path, tolerance=tolerance) as scene:
            simulated(scene, 2)
            scene.write({"final": np.sin(np.arange(2000.0))}, time=3)
            scene.write_frames({"spectrum": np.eye(2)})
            scene.write({"score": score})
        return scene

    with job(1) as scene:
        scene.write({"added": 1}, frame=0)
        frames = scene.frames
    assert job(1).frames == frames and scene.read_array("added", 0) == 1
    job(2)
    assert values(job(2), "score") == [1, 2] and len(values(job(2), "spectrum")) == 2
    assert values(job(1), "score") == [1, 2, 1]


def test_a_lossy_closing_write_with_other_values_in_the_same_range_is_stored(tmp_path):
    ramp = np.linspace(0, 1, 2000)
    for power, exact in [(1, False), (4, False), (4, False), (4, True)]:
        with Scene.open(tmp_path, tolerance=0.001) as scene:
            simulated(scene, 2)
            scene.write({"final": ramp**power}, exact=exact)
    np.testing.assert_allclose(scene.read_frames("final"), [ramp, ramp**4, ramp**4], atol=0.001)


def trained(scene, steps):
    log = scene.summaries("train")
    for n in range(scene.resume(0), steps):
        log.scalar("loss", n, n)
        scene.checkpoint(n + 1)
    return log


def test_a_loop_that_is_extended_loses_its_earlier_closing_summary(tmp_path):
    for steps in (2, 4):
        with Scene.open(tmp_path) as scene:
            trained(scene, steps).scalar("test", 1, steps)
    assert curve(scene, "train", "test") == [(4, 1)]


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
@pytest.mark.parametrize(("job", "fails"), [(simulated, False), (looped, False), (looped, True)])
def test_a_job_that_is_started_again_and_writes_nothing_loses_nothing(tmp_path, job, fails, format):
    def run(steps):
        with contextlib.suppress(Killed), Scene.open(tmp_path, format=format) as scene:
            scene.write_static({"x": np.arange(2)})
            job(scene, steps)
            scene.write_static({"x": np.arange(2)})
            scene.compact()
            scene.annotate("n", units="m")
            assert "n" in scene.annotations
            if job is looped:
                assert scene.frames == list(range(steps))
            if fails:
                raise Killed
        return scene

    adds_more = not fails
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
    if adds_more:
        with pytest.raises(InputError, match=r"after 2 .* 'mean'.* rewind\(2\)"):
            run(5)
        with scene:
            scene.rewind(2)
    assert run(5).frames == [0, 1, 2, 3, 4]
    scene.refresh()
    assert [scene.read_array(name, 1) for name in ("n", "vorticity", "fit")] == [-1, 5, 7]
    assert not adds_more or curve(scene, "test", "error") == [(0, 1)]


def test_the_closing_writes_of_a_loop_are_stored_once(tmp_path):
    for start, steps in enumerate([3, 3, 3, 4, 4]):
        with Scene.open(tmp_path) as scene:
            final = looped(scene, steps)
            Session(scene).run([], summary_key="end", merged_summary={"final": final})
            scene.write_static({"start": start})
            scene.write({"final": final}, frame=len(scene.frames))
        assert scene.frames == list(range(steps + 1))
        assert scene.read(frame=-1) == {"final": steps, "start": start}
        assert curve(scene, "end", "final") == [(0, steps)]


def test_what_a_loop_logs_before_its_first_write_stays(tmp_path):
    for steps in (2, 4):
        with Scene.open(tmp_path) as scene:
            trained(scene, steps)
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
