"""The files of the npz store, as NumPy and zipfile see them."""

import os
import zipfile
from pathlib import Path

import fsspec
import ml_dtypes
import numpy as np
import pytest

import simlog
from simlog._format.journal import _plan
from simlog._format.npz import _archive
from simlog.errors import CorruptSceneError, InputError


@pytest.fixture
def scene(tmp_path):
    with simlog.Scene.create(tmp_path, format="npz") as scene:
        yield scene


def listing(scene):
    return sorted(str(file.relative_to(scene.path)) for file in Path(scene.path).rglob("*.npz"))


def load(scene, name):
    with np.load(f"{scene.path}/{name}") as members:
        assert members.files == ["arr_0"]
        return members["arr_0"]


def test_files_have_phiflows_names(scene):
    scene.write({"density": np.ones(2), "Grid": {"_data": 1.0}, "_private": 2, "nothing": None})
    scene.write(np.ones(2))
    scene.write([{"Two": 2}], frame=3)
    scene.write({"density": 0}, frame=1_000_001)
    scene.write_static({"mesh": np.ones(2)})
    assert listing(scene) == [
        "0_Two_000003.npz",
        "Grid_data_000000.npz",
        "density_000000.npz",
        "density_1000001.npz",
        "private_000000.npz",
        "static/mesh.npz",
        "unnamed_000001.npz",
    ]
    assert scene.read_array("Grid._data", 0) == 1.0


@pytest.mark.parametrize("compression", ["none", "fast", "small"])
def test_numpy_loads_every_kind_of_array(tmp_path, compression):
    values = np.random.default_rng(0).integers(0, 99, (4, 6))
    arrays = [values.astype(code) for code in ("?", "i1", ">u4", "f2", "c16", "M8[s]", "U3", "S2")]
    arrays += [values.T, values[::2, ::-3], np.array(1.5), np.zeros((0, 3)), np.zeros(3, "V4")]
    arrays += [np.ones(3, [("ρ", "f4", 2), ("id", "u1")]), np.ones(2, np.dtype("u1,f8", True))]
    with simlog.Scene.create(tmp_path, format="npz", compression=compression) as scene:
        scene.write(arrays)
    for number, array in enumerate(arrays):
        loaded = load(scene, f"{number}_000000.npz")
        assert (loaded.dtype, loaded.shape) == (array.dtype, array.shape)
        assert repr(loaded.tolist()) == repr(array.tolist())
        np.testing.assert_array_equal(scene.read()[number], array, strict=True)
    with zipfile.ZipFile(f"{scene.path}/0_000000.npz") as archive:
        assert (archive.infolist()[0].compress_type == 0) == (compression == "none")


def test_numpy_loads_text_as_text_and_unknown_dtypes_as_bits(scene):
    overlapping = np.ones(2, {"names": ["a", "b"], "formats": ["u4", "u2"], "offsets": [0, 0]})
    state = {"note": "Φ ≤ 1", "empty": "", "half": np.ones(2, ml_dtypes.bfloat16), "u": overlapping}
    scene.write(state)
    assert load(scene, "note_000000.npz").item() == "Φ ≤ 1"
    assert load(scene, "empty_000000.npz").item() == ""
    assert load(scene, "half_000000.npz").tolist() == [0x3F80, 0x3F80]
    assert load(scene, "u_000000.npz").tobytes() == overlapping.tobytes()
    np.testing.assert_equal(scene.read(), state)


def test_small_compresses_better_than_fast(tmp_path):
    field = np.round(np.sin(np.arange(40_000) / 50) * 99).astype(np.float32)
    sizes = []
    for compression in ("none", "fast", "small"):
        with simlog.Scene.create(tmp_path, format="npz", compression=compression) as scene:
            scene.write(field)
        sizes.append(os.path.getsize(f"{scene.path}/unnamed_000000.npz"))
    assert sizes[0] > field.nbytes > sizes[1] > sizes[2]


def test_leaves_that_are_deflated_on_several_threads_form_one_stream(scene, monkeypatch):
    monkeypatch.setenv("SIMLOG_THREADS", "2")
    rng = np.random.default_rng(0)
    state = {"large": rng.integers(0, 9, (1300, 500)), "a": rng.random(2**17), "b": np.ones(2**18)}
    scene.write(state)
    for name, array in state.items():
        np.testing.assert_array_equal(load(scene, f"{name}_000000.npz"), array)
    np.testing.assert_equal(scene.read(), state)
    part = scene.read_array("large", 0, region=np.s_[600:900:7, 3])
    np.testing.assert_array_equal(part, state["large"][600:900:7, 3])


def test_zip64_records_are_read_by_numpy(scene, monkeypatch):
    monkeypatch.setattr(_archive, "_ZIP64_FROM", 0)
    scene.write(np.arange(9))
    assert b"PK\6\6" in Path(scene.path, "unnamed_000000.npz").read_bytes()
    assert load(scene, "unnamed_000000.npz").tolist() == scene.read().tolist() == list(range(9))


@pytest.mark.parametrize(
    "names", [("T", "t"), ("a.b", "a_b"), ("_x", "x"), ("é", "e\u0301"), ("Straße", "STRASSE")]
)
def test_names_that_would_share_a_file_are_refused_across_the_scene(scene, names):
    first, second = names
    with pytest.raises(InputError, match="would share the files"):
        scene.write({first: 1, second: 2})
    scene.write({first: 1})
    scene.close()
    with simlog.Scene.at(scene.path) as resumed:
        with pytest.raises(InputError, match=f"{first!r} and {second!r} would share"):
            resumed.write({second: 2})
        assert len(listing(scene)) == len(resumed.frames) == 1
        resumed.rewind(-1)
        resumed.write({second: 2})
        assert resumed.read() == {second: 2}


@pytest.mark.parametrize("name", ["../up", "/root", "a/b", "a\\b", "a\0", "\udc80", "é" * 114])
def test_names_that_no_file_in_the_scene_can_have_are_refused(scene, tmp_path, name):
    with pytest.raises(InputError, match="cannot name an npz file.*format='log'"):
        scene.write({"fine": 1, name: 2})
    assert not list(tmp_path.rglob("*.npz"))


def test_longest_name_fits_at_the_highest_frame(scene):
    scene.write({"é" * 113: 1, "..": 2}, frame=2**62)
    assert scene.read(frame=-1) == {"é" * 113: 1, "..": 2}


def test_files_of_replaced_and_rewound_leaves_are_deleted(scene):
    for _ in range(3):
        scene.write({"flow": {"u": 1, "v": 2}, "time": 0.0})
    scene.write({"flow": {"u": 3, "v": None}}, frame=0)
    scene.rewind(1)
    assert listing(scene) == [
        "flow_u_000000.npz",
        "flow_u_000001.npz",
        "flow_v_000001.npz",
        "time_000000.npz",
        "time_000001.npz",
    ]
    assert load(scene, "flow_u_000000.npz") == 3


def test_file_that_another_program_adds_is_never_overwritten(scene):
    scene.write({"u": 1})
    np.savez(f"{scene.path}/u_000001.npz", 7)
    with pytest.raises(InputError, match="u_000001.npz: another program"):
        scene.write({"u": 2})
    assert load(scene, "u_000001.npz") == 7
    scene.write({"u": 3}, frame=2)
    assert scene.frames == [0, 2]


@pytest.mark.parametrize("harm", ["delete", "truncate", "flip", "swap"])
def test_harmed_file_costs_only_its_leaf(scene, harm):
    for frame in range(3):
        scene.write({"u": np.full(9, frame), "v": frame})
    scene.close()
    file = Path(scene.path, "u_000001.npz")
    data = file.read_bytes()
    file.unlink()
    if harm != "delete":
        other = Path(scene.path, "u_000002.npz").read_bytes()
        flipped = data[:60] + bytes([data[60] ^ 1]) + data[61:]
        file.write_bytes({"truncate": data[:-9], "flip": flipped, "swap": other}[harm])
    reader = simlog.Scene.at(scene.path)
    with pytest.raises(CorruptSceneError, match="u_000001.npz is damaged at frame 1, leaf 'u'"):
        reader.read(frame=1)
    assert reader.frames == [0, 1, 2]
    assert reader.read_frames("v").tolist() == [0, 1, 2]
    assert reader.read_frames("u", [0, 2])[:, 0].tolist() == [0, 2]


@pytest.mark.parametrize("declared", [3, 2**36])
def test_entry_whose_shape_is_not_its_files_is_damage(scene, monkeypatch, declared):
    with monkeypatch.context() as patch:
        patch.setattr(
            _plan, "_cached_plan", lambda layout, _: _plan.WritePlan(layout, [(declared,)])
        )
        scene.write(np.ones(9))
    with pytest.raises(CorruptSceneError, match="does not hold an array of the shape"):
        scene.read()


def test_reader_follows_a_rewrite_and_never_mixes_two_writes(scene):
    scene.write({"u": 1, "v": 1})
    scene.write({"u": 1, "v": 1})
    first, second = simlog.Scene.at(scene.path), simlog.Scene.at(scene.path)
    scene.write({"u": 1, "v": np.ones(2)}, frame=0)
    scene.rewind(0)
    np.testing.assert_equal(first.read(), {"u": 1, "v": np.ones(2)})
    with pytest.raises(KeyError, match="no frame 1"):
        second.read(frame=1)


@pytest.mark.parametrize("with_log", [True, False])
def test_scene_is_read_from_a_url(scene, with_log):
    for frame in range(20):
        scene.write({"u": np.full(3, frame), "v": np.ones(2)})
    scene.close()
    memory = fsspec.filesystem("memory")
    memory.put(scene.path, "/npz/sim_000000", recursive=True)
    try:
        if not with_log:
            memory.rm("/npz/sim_000000/store", recursive=True)
        remote = simlog.Scene.at("memory://npz/sim_000000")
        assert remote.read_frames("u")[:, 0].tolist() == list(range(20))
        np.testing.assert_equal(remote.read(frame=7), scene.read(frame=7))
    finally:
        memory.rm("/npz", recursive=True)


@pytest.mark.parametrize(
    ("written", "stored", "read"),
    [
        ((1, 4, 3, 2), (4, 3, 2), (1, 4, 3, 2)),
        ((5, 4, 2), (5, 4, 2), (1, 5, 4, 2)),
        ((1, 1, 3, 2), (1, 3, 2), (1, 3, 2)),
        ((3,), (3,), (1, 3)),
        ((1,), (1,), (1, 1)),
    ],
)
def test_phiflow1_format_moves_axes_as_phiflow_1_does(tmp_path, written, stored, read):
    array = np.random.default_rng(0).random(written)
    with simlog.Scene.create(tmp_path, format="phiflow1") as scene:
        scene.write({"v": array, "dt": 0.5, "name": "abc"})
    np.testing.assert_array_equal(load(scene, "v_000000.npz"), array[..., ::-1].reshape(stored))
    back = simlog.Scene.at(scene.path).read()
    np.testing.assert_array_equal(back.pop("v"), array.reshape(read), strict=True)
    assert back == {"dt": 0.5, "name": "abc"}
    assert scene.read_frames("v").shape == (1, *read)
    assert simlog.Scene.at(scene.path, format="npz").read_array("v", 0).shape == stored
