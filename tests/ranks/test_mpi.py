"""Real ranks. Starting them takes a while, so each job checks several things."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import Scene
from simlog.errors import InputError

FIELD = """
        def field(step, shape=(40, 50, 6)):
            x, y, z = np.indices(shape)
            return (np.sin(x / 7 + step / 9) * np.cos(y / 5) * (1 + x) + z).astype("f4")

        def box(whole, seed):
            '''Uneven and sometimes empty boxes, cut along any axes, the same on every rank.'''
            rng, boxes = np.random.default_rng(seed), [[(0, n) for n in whole.shape]]
            while len(boxes) < size:
                one, axis = boxes.pop(rng.integers(len(boxes))), rng.integers(whole.ndim)
                low, high = one[axis]
                cut = rng.choice([low, rng.integers(low, high + 1)], p=[0.2, 0.8])
                parts = [(low, cut), (cut, high)]
                boxes += [[*one[:axis], part, *one[axis + 1 :]] for part in parts]
            own = boxes[rng.permutation(size)[rank]]
            local = np.asfortranarray(whole)[tuple(slice(*pair) for pair in own)]
            return Shard(local, [low for low, _ in own], whole.shape)
"""


def field(step, shape=(40, 50, 6)):
    x, y, z = np.indices(shape)
    return (np.sin(x / 7 + step / 9) * np.cos(y / 5) * (1 + x) + z).astype("f4")


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_readers_see_one_ordinary_array(mpi, tmp_path, ranks):
    mpi(ranks, FIELD + """
        with Scene.open("runs/jet", comm=comm, properties={"made by": rank}) as scene:
            scene.write_static({"x": box(field(99), 0)})
            for step in range(12):
                count = [(step * 97 + r * 211) % 400 * (r != 1) for r in range(size)]
                ids = np.arange(sum(count[:rank]), sum(count[: rank + 1]))
                state = {
                    "u": box(field(step), step),
                    "tiny": box(np.arange(6).reshape(2, 3) + step, step),
                    "particles": Shard(np.stack([ids, -ids], axis=1)),
                    "table": field(step)[0].repeat(5, 0),
                    "step": step,
                }
                scene.write(dict(sorted(state.items(), reverse=rank % 2)), time=step / 2)
                scene.summaries("sim").scalar("rank", rank, step)
                assert scene.frames[-1] == step
            scene.put_properties(also=rank)
            scene.annotate("u", dims="xyz")
            back = scene.read({"u": box(field(0), 77), "particles": Shard(None)}, frame=5)
            assert np.array_equal(back["u"].local, box(field(5), 77).local)
            share = np.array_split(scene.read_array("particles", 5), size)[rank]
            assert np.array_equal(back["particles"].local, share)
        with Scene.create("stacks", comm=comm) as scene:
            stack = np.stack([field(step) for step in range(3)])
            own = box(field(0), 1)
            local = np.stack([box(one, 1).local for one in stack])
            state = {"u": box(stack, 5), "v": Shard(local, own.start, own.shape)}
            state |= {"t": box(np.arange(3), 2), "p": Shard(np.full((3, 600), rank))}
            scene.write_frames(state, times=[1, 2, 3])
    """)  # fmt: skip
    scene, wanted = Scene.at(tmp_path / "runs/jet"), np.stack([field(step) for step in range(12)])
    assert np.array_equal(scene.read_frames("u"), wanted) and scene.times[-1] == 5.5
    for region in (
        np.s_[3, 4, 5],
        np.s_[5:33:3, ::-7],
        np.s_[[1, 39, 20], [0, 49, 7]],
        field(0) > 9,
    ):
        assert np.array_equal(scene.read_frames("u", region=region), [u[region] for u in wanted])
    assert np.array_equal(scene.ranges("u").max, wanted.max(axis=(1, 2, 3)))
    for step in range(12):
        state = scene.read(frame=step)
        count = sum((step * 97 + r * 211) % 400 * (r != 1) for r in range(ranks))
        assert state["particles"].tolist() == [[n, -n] for n in range(count)]
        assert state["tiny"].ravel().tolist() == list(range(step, step + 6))
        assert np.array_equal(state["x"], field(99)) and state["step"] == step
    assert scene.properties == {"made by": 0, "also": 0}
    points = simlog.EventReader(f"{scene.path}/summary/sim").scalars("rank")
    assert [point.value for point in points] == [0] * 12
    assert len(list(Path(scene.path, "summary/sim").iterdir())) == 1
    assert simlog.verify(scene).ok and simlog.info(scene).leaves["u"].shape == (40, 50, 6)
    assert np.array_equal(
        simlog.BatchReader(simlog.Dataset.load(tmp_path / "runs"), "u")[3], wanted[3]
    )
    for format in ("log", "npz"):
        assert simlog.diff(scene, simlog.convert(scene, tmp_path / format, format=format)).equal
    stacks = Scene.at(tmp_path / "stacks/sim_000000")
    assert all(np.array_equal(stacks.read_frames(name), wanted[:3]) for name in "uv")
    assert stacks.read_frames("t").tolist() == [0, 1, 2] and stacks.times == [1, 2, 3]
    assert stacks.read_array("p", 2).tolist() == np.arange(ranks).repeat(600).tolist()


def test_tolerances_keyframes_and_compaction(mpi, tmp_path, without_core):
    mpi(3, FIELD + """
        def rows(whole):
            low, high = [0, 6, 25, 40][rank : rank + 2]
            return Shard(whole[low:high], (low, 0, 0), whole.shape)

        for name, keyframes in [("alone", 1), ("predicted", 6)]:
            options = {"tolerance": simlog.Relative(1e-4), "keyframes": keyframes}
            with Scene.open(name, comm=comm, **options) as scene:
                for step in range(14):
                    scene.write({"u": rows(field(step)), "all": field(step)[0].repeat(5, 0)})
                scene.write({"u": rows(field(14))}, exact=True)
        with Scene.at("alone", comm=comm) as scene:
            before = scene.read_frames("u")
            scene.rewind(12)
            scene.compact(keep=np.s_[::3])
            scene.write({"u": rows(field(13))})
            assert scene.frames == [0, 3, 6, 9, 12, 13]
            assert np.array_equal(scene.read_frames("u")[:-1], before[:13:3])
    """)  # fmt: skip
    scene, wanted = Scene.at(tmp_path / "predicted"), np.stack([field(step) for step in range(15)])
    found = scene.read_frames("u")
    errors = np.abs(found - wanted)[:, :6].max(axis=(1, 2, 3)) / np.ptp(wanted, axis=(1, 2, 3))
    # The first rank's rows span little of the range, and still get the whole leaf's tolerance.
    assert (errors[:14] <= 1e-4).all() and (errors[:14] > 0.6e-4).all() and errors[14] == 0
    alone, predicted = (simlog.info(tmp_path / n).leaves["u"] for n in ("alone", "predicted"))
    assert predicted.lossy and predicted.stored_bytes / 15 < alone.stored_bytes / 6
    others = scene.read_frames("all", [4, 9])
    with scene:
        scene.compact(keep=[4, 9, 14])
    assert not list(Path(scene.path).glob("store/parts/*")) and simlog.verify(scene).ok
    assert np.array_equal(scene.read_frames("u"), found[[4, 9, 14]])
    assert np.array_equal(scene.read_frames("all"), others)
    with without_core():
        assert np.array_equal(scene.read_array("u", 9, region=np.s_[4:8]), found[9, 4:8])


def test_a_bad_write_raises_on_every_rank_and_leaves_no_frame(mpi, tmp_path):
    mpi(3, """
        import resource, signal
        u = np.random.default_rng(rank).random((100, 30))
        rows = lambda local, first: Shard(local, (first, 0), (300, 30))
        good = rows(u, 100 * rank)

        def on(which, odd, usual=good):
            return odd if rank == which else usual

        with Scene.open("jet", comm=comm) as scene:
            for message, state in {
                r"gap: no rank holds \\[199, 0\\]": {"u": on(1, rows(u[:99], 100))},
                r"overlap: ranks 1 and 2 hold \\[199, 0\\]": {"u": on(2, rows(u, 199))},
                "Rank 2 holds .* does not lie in": {"u": on(2, rows(u, 201))},
                "disagree on the shape": {"u": on(1, Shard(u))},
                "Cannot join": {"u": Shard(on(2, u[:, 1:], u))},
                "'u'.*float64.*rank 1.*float32": {"u": on(1, rows(u.astype("f4"), 100))},
                "'u'.*a shard.*rank 2 float64": {"u": on(2, u)},
                "'v'.*absent": on(1, {"u": good, "v": 1}, {"u": good}),
                "leaf 'bad'": {"u": good, "bad": on(2, object(), 1)},
                "start and shape": {"u": on(1, rows(u, 1.5))},
            }.items():
                with pytest.raises(simlog.SimlogError, match=message):
                    scene.write(state)
                scene.write({"u": good})
            with pytest.raises(InputError, match="same arguments.*time=1.0"):
                scene.write({"u": good}, time=rank)
            with pytest.raises(InputError, match="Rank 0 has called flush, and rank 1 write"):
                scene.write({"u": good}) if rank else scene.flush()
            for full in (0, 2):
                if rank == full:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))
                for _ in range(2):
                    with pytest.raises(StorageError, match=f"rank {full}"):
                        scene.write({"u": good})
                resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
                scene.write({"u": good})

            signal.signal(signal.SIGUSR1, lambda *_: scene.checkpoint({"u": good}))
            if rank == 1:
                with pytest.raises(InputError, match="checkpoint is collective, so a signal"):
                    signal.raise_signal(signal.SIGUSR1)
            scene.checkpoint({"u": good})

            for size in (1, 1000):
                scene.write({"u": good, "own": np.zeros(size), "rng": np.random.default_rng(rank)})
                frames = scene.frames
                with pytest.raises(InputError, match="'own' differs between the ranks"):
                    scene.write({"u": good, "own": np.full(size, rank / 2), "rng": None})
                assert scene.frames == frames
            with pytest.raises(SceneLockedError):
                Scene.at("jet", comm=comm).write({"u": good})
            with pytest.raises(InputError, match="SceneBatch"):
                simlog.SceneBatch([scene])
            with pytest.raises(InputTypeError, match="only a part"):
                scene.summaries("sim").log({"u": good}, 0)

        for option in ({"background": True}, {"count": 2}, {"format": "npz"}):
            with pytest.raises(InputError, match=f"{next(iter(option))}=.* with comm"):
                Scene.create("refused", comm=comm, **option)
        with pytest.raises(InputError, match="same arguments"):
            Scene.open(f"refused/{rank}", comm=comm)
        assert not os.path.exists("refused")
    """)  # fmt: skip
    scene = Scene.at(tmp_path / "jet")
    whole = np.concatenate([np.random.default_rng(rank).random((100, 30)) for rank in range(3)])
    assert scene.frames == list(range(14)) and (scene.read_frames("u") == whole).all()
    assert simlog.verify(scene).ok


def test_ranks_go_on_with_a_scene_of_version_1(mpi, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/fast", tmp_path / "old")
    mpi(2, """
        with Scene.open("old", comm=comm) as scene:
            scene.write({"x2": Shard(np.full(900, rank))})
    """)  # fmt: skip
    scene = simlog.Scene.at(tmp_path / "old")
    assert scene.frames == [0, 5, 6] and scene.read_array("x2", 6).sum() == 900


@pytest.mark.parametrize(
    ("leaving", "said"),
    [
        ("assert rank != 1, 'it has blown up'", "it has blown up"),
        ("rank and sys.exit('it has diverged')", "it has diverged"),
        ("rank and sys.exit()", "rank 1 sys.exit"),
        ("sys.exit()", ""),
    ],
)
def test_a_rank_that_leaves_keeps_no_other_waiting(mpi, tmp_path, leaving, said):
    code = f"""
        with Scene.open("jet", comm=comm) as scene:
            for step in range(5):
                if step == 3:
                    {leaving}
                scene.write(Shard(np.ones(1000)))
    """
    assert said in mpi(2, code, fails=bool(said), flags=())
    assert Scene.at(tmp_path / "jet").frames == [0, 1, 2]


def test_a_run_resumes_on_other_ranks_unless_each_has_its_own_leaves(mpi, tmp_path, flip):
    mpi(3, FIELD + """
        with Scene.open("free", comm=comm, tolerance=0.1) as scene:
            scene.resume({"u": box(field(0), 0), "p": Shard(np.zeros(0)), "step": 0})
            for step in (1, 2):
                own = Shard(np.arange(500.0) + 500 * rank)
                state = {"u": box(field(step), step), "p": own, "step": step}
                scene.write(state)
                scene.checkpoint(state)
            scene.write(state)
        with Scene.open("bound", comm=comm) as scene:
            rng = np.random.default_rng(rank)
            own = {"rng": rng, "name": "x" * rank, "cache": np.ones((rank, 700))}
            scene.checkpoint({**own, "same": 1})
        with Scene.open("bound", comm=comm) as scene:
            template = {"rng": np.random.default_rng(), "name": "", "cache": np.ones(0), "same": 0}
            back = scene.resume(template)
            assert back["rng"].random() == rng.random() and back["name"] == "x" * rank
            assert back["cache"].shape == scene.checkpoints[0].read()["cache"].shape == (rank, 700)
    """)  # fmt: skip
    shutil.copytree(tmp_path / "free", tmp_path / "damaged")
    part = max(
        tmp_path.glob("damaged/store/checkpoints/000002*/store/parts/*"),
        key=lambda p: p.stat().st_size,
    )
    flip(part, 300)
    with Scene.open(tmp_path / "serial") as serial:
        serial.checkpoint(np.random.default_rng(0))
    mpi(2, FIELD + """
        template = {"u": box(field(0), 9), "p": Shard(np.zeros(0)), "step": 0}
        with Scene.open("free", comm=comm) as scene:
            back = scene.resume(template)
            assert scene.frames == [0, 1] and back["step"] == 2
            assert np.array_equal(back["u"].local, box(field(2), 9).local)
            assert np.array_equal(back["p"].local, np.arange(750.0) + 750 * rank)
            scene.write(back)
        with Scene.open("serial", comm=comm) as scene:
            with pytest.raises(InputError, match="states differ in 'unnamed', but one rank"):
                scene.resume(rng := np.random.default_rng(rank))
            assert scene.resume(rng, edits="ignore").random() == np.random.default_rng(0).random()
        with Scene.open("free", comm=comm) as scene:
            edited = {**template, "dye": box(field(5), 9)}
            with pytest.raises(simlog.SimlogError, match="'dye' is new"):
                scene.resume(edited)
            back = scene.resume(edited, edits="take")
            assert back["dye"] is edited["dye"] and back["step"] == 2
        assert [one.error for one in scene.history] == [None] * 3
        with Scene.open("damaged", comm=comm) as scene, pytest.warns(UserWarning, match="damaged"):
            assert scene.resume(template)["step"] == 1
        with Scene.open("bound", comm=comm) as scene:
            with pytest.raises(InputError, match="'rng', 'name', 'cache' for each of 3.*on 2"):
                scene.resume({"rng": None, "name": "", "cache": np.ones(0), "same": 0})
    """)  # fmt: skip
    whole = {"u": field(0), "p": np.zeros(0), "step": 0}
    with Scene.open(tmp_path / "free") as alone:
        assert np.array_equal(alone.resume(whole)["u"], field(2))
    with Scene.open(tmp_path / "bound") as alone:
        with pytest.warns(UserWarning, match="only rank 0's"):
            assert alone.checkpoints[0].read()["name"] == ""
        with pytest.raises(InputError, match="cannot be resumed on 1"):
            alone.resume({"rng": 0, "name": "", "cache": 0, "same": 0})


def test_no_rank_holds_more_than_its_part(mpi):
    mpi(4, """
        import tracemalloc
        local = np.random.default_rng(rank).random((64, 256, 64))
        state = {"u": Shard(local, (64 * rank, 0, 0), (256, 256, 64))}
        with Scene.open("jet", comm=comm) as scene:
            tracemalloc.start()
            scene.write(state)
            scene.checkpoint(state)
            assert tracemalloc.get_traced_memory()[1] < local.nbytes
            assert np.array_equal(scene.resume(state)["u"].local, local)
            assert tracemalloc.get_traced_memory()[1] < 2 * local.nbytes
    """)  # fmt: skip


def test_ranks_agree_on_the_clock_and_a_signal_without_talking_at_each_step(mpi, tmp_path):
    mpi(2, """
        import signal, time
        class Counting:
            calls = 0
            def __getattr__(self, name):
                Counting.calls += name == "gather"
                return getattr(comm, name)

        def advance(step):
            talks.append(Counting.calls)
            if step == 3000 and rank == 1:
                signal.raise_signal(signal.SIGUSR2)
            if step == 2000 and rank == 0:
                time.sleep(1.1)
            return step + 1

        talks = []
        with pytest.raises(SystemExit) as stop, Scene.open("run", comm=Counting()) as scene:
            session = simlog.Session(scene)
            session.record(lambda step: {"step": step}, simlog.Every(seconds=1))
            session.simulate(advance, 0, steps=10**7, progress=rank == 0)
        assert stop.value.code == 128 + signal.SIGUSR2
        assert len(set(comm.allgather(len(talks)))) == 1 and len(set(talks)) < 300
    """)  # fmt: skip
    scene = Scene.at(tmp_path / "run")
    assert 3000 < scene.checkpoints[-1].read() < 8000 and scene.read_frames("step")[-1] > 2000


def test_ranks_restart_a_job_of_stages_and_skip_the_writes_between_them(mpi):
    mpi(2, """
        def job(fails_at=None, closes=True):
            def advance(u):
                if u.local[0] == fails_at:
                    raise TimeoutError
                return Shard(u.local + 1, u.start, u.shape)

            with Scene.open("run", comm=comm) as scene, simlog.Session(scene) as session:
                session.record(lambda u: {"u": u})
                u = Shard(np.zeros(3000), (3000 * rank,), (6000,))
                u = session.simulate(advance, u, steps=2)
                assert u.local[0] == 2 and scene.frames == [0, 1, 2]
                scene.write({"base": u}, frame=2)
                scene.checkpoint(u, label="base")
                u = Shard(u.local * 10, u.start, u.shape)
                u = session.simulate(advance, u, steps=6, checkpoint=2)
                scene.compact()
                assert u.local[0] == 24
                if closes:
                    scene.write_static({"fit": 1})
                    scene.write({"final": u}, frame=7)
                    scene.compact()
                    assert len(scene.frames) == 8 and "fit" in scene.fieldnames
            return scene

        for fails_at in (21, 23):
            with pytest.raises(TimeoutError):
                job(fails_at)
            comm.barrier()
        for closes in (True, True, False):
            scene = job(closes=closes)
            assert scene.read_frames("u", region=0).tolist() == [0, 1, 2, 21, 22, 23, 24]
            assert scene.read_frames("final", region=-1).tolist() == [24]
    """)  # fmt: skip


def test_each_rank_gets_back_what_it_changed_in_its_model(mpi):
    job = """
        import torch
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 2)
        with Scene.open("run", comm=comm) as scene:
            is_new = not scene.checkpoints
            scene.resume({"model": model})
            if is_new:
                model.seen = torch.full((rank % 2 + 1,), 7)
                scene.checkpoint({"model": model})
        assert model.seen.tolist() == [7] * (rank % 2 + 1)
    """
    mpi(3, job), mpi(3, job)
    assert "The ranks' models had changed in different ways" in mpi(1, job, fails=True)


def test_a_finished_job_on_ranks_repeats_its_end_and_goes_on(mpi):
    job = """
        for steps in (2, 2, 4):
            with Scene.open("run", comm=comm) as scene:
                for step in range(scene.resume({"step": 0})["step"], steps):
                    scene.write({"step": step}, frame=step)
                scene.checkpoint({"step": steps})
                scene.write({"result": steps})
            assert scene.frames == list(range(steps + 1))
    """
    mpi(2, job)
