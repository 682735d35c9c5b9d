import ml_dtypes
import numpy as np
import pytest

from simlog import Scene


@pytest.fixture
def parting(record):
    """From frame 3 on, one value of `u` is off by a power of ten that grows."""
    frames = [{"step": n, "u": np.ones((2, 2))} for n in range(8)]
    a = record(frames, properties={"seed": 1, "dt": 0.1})
    for n in range(3, 8):
        frames[n]["u"][1, 0] += 10.0 ** (n - 9)
    return a, record(frames, format="npz", properties={"seed": 2, "dt": 0.1})


def test_where_two_runs_part_and_how_it_grows(simlog, parting):
    output = simlog("diff", *parting, status=1).stdout
    assert "Property 'seed': 1 in A, 2 in B" in output and "'dt'" not in output
    assert "frame 3, leaf 'u': 1 of 4 values; at [1, 0], 1.0 in A, 1.000001 in B" in output
    bars = [line.count("#") for line in output.splitlines()[-5:]]
    assert bars == sorted(set(bars)) and bars[0]
    growth = simlog("diff", *parting, "--json", status=1).data["growth"]
    assert [one["frame"] for one in growth] == [3, 4, 5, 6, 7]
    assert [one["largest"] for one in growth] == pytest.approx([1e-6, 1e-5, 1e-4, 1e-3, 1e-2])
    assert growth[-1]["relative"] == pytest.approx(0.01 / np.linalg.norm([1, 1, 1, 1.01]))


@pytest.mark.parametrize("option", ["--atol", "--rtol"])
def test_tolerances(simlog, parting, option):
    assert simlog("diff", *parting, option, 5e-4, "--json", status=1).data["first"]["frame"] == 6
    assert "difference is 0.01, at frame 7" in simlog("diff", *parting, option, 0.02).stdout
    for bad in ("-1", "nan"):
        simlog("diff", *parting, option, bad, status=2)


def test_selecting_leaves_and_frames(simlog, parting):
    for options in (["--field", "step"], ["--exclude", "u"], ["--frames", ":3"]):
        assert "No difference" in simlog("diff", *parting, *options).stdout
    for option in ("--field", "--exclude"):
        assert "Did you mean 'step'" in simlog("diff", *parting, option, "stp", status=2).stderr
    assert "no frame 9" in simlog("diff", *parting, "--frames", "9", status=2).stderr


def test_frames_that_one_scene_lacks(simlog, record):
    long, short, empty = record(range(5)), record(range(3)), record([])
    assert "Only in A: frames 3-4" in simlog("diff", long, short, status=1).stdout
    simlog("diff", long, short, "--common")
    simlog("diff", long, empty, "--common", status=2)
    simlog("diff", empty, empty)


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (np.ones(2), np.ones(3), "shape (2,) in A, (3,) in B"),
        (np.ones(2), np.ones(2, "f4"), "float64 in A, float32 in B"),
        (np.array([np.nan, 1]), np.array([1.0, 1]), "at [0], nan in A"),
        (np.inf, -np.inf, "inf in A, -inf in B"),
        (2**62, 2**62 + 1, str(2**62 + 1)),
        (2**80, 2**80 + 1, "another integer"),
        (np.array([0], "u1"), np.array([255], "u1"), "0 in A, 255 in B"),
        (True, False, "True in A"),
        (1j, 2j, "1j in A"),
        ("a", "b", "'a' in A, 'b' in B"),
        (None, 1, "None in A, int in B"),
        (np.array(["a", "b"]), np.array(["a", "c"]), "at [1], b in A"),
        (np.array(["a"]), np.ones(1), "<U1 in A, float64 in B"),
        (np.array([1, "NaT"], "m8[s]"), np.array([2, "NaT"], "m8[s]"), "1 of 2 values"),
        (np.ones(1, ml_dtypes.bfloat16), np.zeros(1, ml_dtypes.bfloat16), "1 of 1 values"),
        (np.array([(1, 2.0)], "i4,f8"), np.array([(1, 3.0)], "i4,f8"), "field 'f1'"),
        (np.random.default_rng(0), np.random.default_rng(1), "another state"),
        ({"y": 1}, {}, "only in A"),
    ],
)
def test_every_kind_of_difference(simlog, record, a, b, words):
    first, second = record([{"x": a}] * 2), record([{"x": b}] * 2)
    assert words in simlog("diff", first, second, status=1).stdout
    simlog("diff", first, second, "--json", status=1)
    simlog("diff", first, record([{"x": a}] * 2))


def test_a_tolerance_lets_precisions_be_compared(simlog, record):
    values = np.array([0.1, np.nan, np.inf])
    simlog("diff", record([values]), record([values.astype("f4")]), "--rtol", 1e-6)


def test_static_leaves_and_times(simlog):
    scenes = Scene.create("runs", count=3).scenes
    for scene, mesh, time in zip(scenes, [1, 2, 1], [0.5, 0.5, 0.75], strict=True):
        with scene:
            scene.write_static({"mesh": mesh})
            scene.write({"u": 1}, time=time)
    assert "at the static leaves, leaf 'mesh'" in simlog("diff", *scenes[:2], status=1).stdout
    assert "(time)': 0.5 in A, 0.75" in simlog("diff", *scenes[::2], status=1).stdout


def test_damage_is_status_one(simlog, record, spoil):
    a, b = record([1.25]), record([1.25])
    spoil(f"{b.path}/store/000001.log", np.float64(1.25).tobytes())
    assert "damaged at frame 0" in simlog("diff", a, b, status=1).stderr
