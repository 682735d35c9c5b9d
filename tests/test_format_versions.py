"""Scenes written by earlier releases. Never change these fixtures, nor what they must hold."""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import simlog
from simlog.scene import store_of

VERSION_1 = Path(__file__).parent / "fixtures/format-1"
FIELD = (np.add.outer(np.arange(40) ** 2, np.arange(30) * 7) / 64 - 3).astype(np.float32)


def first_frame():
    holes = FIELD.astype(float)
    holes[3, 4:7] = np.nan, np.inf, -np.inf
    return {
        "field": FIELD,
        "vector": np.stack([FIELD, -FIELD], axis=-1),
        "holes": holes,
        "waves": (FIELD + 2j * FIELD).astype(np.complex64),
        "blocks": (np.arange(2 * 3 * 60_000) // 9000).reshape(2, 3, 60_000),
        "labels": np.array(["wall", "ρ"] * 200),
        "record": np.array([(1, [2, 3])], [("id", ">i2"), ("at", "f4", (2,))]),
        "half": np.arange(3).astype(ml_dtypes.bfloat16),
        "wide": np.array(["a", "bc"], np.dtypes.StringDType()),
        "python": [1, 2**70, 0.5, 1j, True, None, "text", b"\0"],
        "keys": {1: np.float32(2), (0, "x"): (), None: {}, b"b": np.datetime64("2020-01-02")},
    }


def record(directory, **options):
    """How each scene of the fixture was made."""
    with simlog.Scene.create(directory, properties={"ρ": 1.5}, **options) as scene:
        scene.write_static({"x": np.arange(3.0)})
        scene.write(first_frame(), time=0.25)
        scene.write({"rng": np.random.default_rng(1), "n": 0}, frame=5)
        scene.write(0)
        scene.annotate("field", dims=["y", "x"], units="K", bounds={"x": (0, 1)}, boundary="wall")
        scene.summaries("sim").scalar("energy", 0.5, 3)
    with scene:
        scene.rewind(5)
        scene.write({"n": 1}, frame=5, time=1)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(
    ("name", "bound", "codecs"),
    [
        ("fast", None, {"blosc", "raw"}),
        ("small", None, {"delta", "zstd", "raw"}),
        ("lossy", 0.01, {"quantised", "blosc", "raw"}),
        ("npz", None, None),
    ],
)
def test_version_1_opens_whole_and_takes_more(tmp_path, name, bound, codecs, indexed, assert_same):
    path = shutil.copytree(VERSION_1 / name, tmp_path / name)
    if not indexed:
        (path / "store/index").unlink()
    with simlog.Scene.at(path) as scene:
        assert (scene.frames, scene.times, scene.tolerance) == ([0, 5], [0.25, 1.0], bound)
        scene.write({"n": 2})
    scene = simlog.Scene.at(path)
    got, wanted = scene.read(), {**first_frame(), "x": np.arange(3.0)}
    for lossy in ("field", "vector", "holes") if bound else ():
        np.testing.assert_allclose(got.pop(lossy), wanted.pop(lossy), rtol=0, atol=bound)
    assert_same(got, wanted)
    assert scene.read_frames("n").tolist() == [1, 2]
    assert scene.read_array("rng", 5).bit_generator.random_raw() == np.random.PCG64(1).random_raw()
    assert scene.properties == {"ρ": 1.5}
    assert scene.annotations == {
        "field": {"dims": ["y", "x"], "units": "K", "bounds": {"x": [0, 1]}, "boundary": "wall"}
    }
    assert simlog.EventReader(path / "summary/sim").scalars("energy")[0][:2] == (3, 0.5)
    source = store_of(scene)
    forms = [source.describe([n], list(source.view(n).leaves), sizes=True)[0] for n in (0, 5)]
    assert codecs is None or set().union(*(form.codecs for row in forms for form in row)) == codecs
