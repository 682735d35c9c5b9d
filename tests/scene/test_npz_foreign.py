"""Scenes that PhiFlow 1, 2 and 3 wrote, and npz files that nobody should trust."""

import hashlib
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog._format.npz import _pickle
from simlog.errors import CorruptSceneError, InputError, Malformed

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSIONS = ["1.5.1", "2.5.4", "3.4.0"]
GRID = FIXTURES / "phiflow-3.4.0/smoke/sim_000000/velocity_000000.npz"


def fingerprint(array):
    digest = hashlib.sha256(np.ascontiguousarray(array)).hexdigest()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "sha256": digest}


def expectations(version):
    root = FIXTURES / f"phiflow-{version}"
    scenes = json.loads((root / "expected.json").read_text())["scenes"]
    return {root / name: scene["fields"] for name, scene in scenes.items()}


@pytest.mark.parametrize("version", VERSIONS)
def test_arrays_are_those_that_phiflow_stored_and_reading_creates_nothing(version):
    for path, fields in expectations(version).items():
        before = sorted(path.rglob("*"))
        scene = simlog.Scene.at(path)
        assert sorted(scene.fieldnames) == sorted(fields)
        assert scene.times == [None] * len(scene.frames)
        for name, frames in fields.items():
            assert scene.frames_with(name) == sorted(map(int, frames))
            for frame, stacked in zip(frames, scene.read_frames(name), strict=True):
                array = scene.read(frame=int(frame))[name]
                assert fingerprint(array).items() <= frames[frame].items()
                assert fingerprint(stacked) == fingerprint(array)
                part = scene.read_array(name, int(frame), region=np.s_[2:5, 1])
                np.testing.assert_array_equal(part, array[2:5, 1])
        assert sorted(path.rglob("*")) == before


def test_phiflow1_format_gives_what_its_read_array_gave_and_writes_what_it_wrote(tmp_path):
    for path, fields in expectations("1.5.1").items():
        scene = simlog.Scene.at(path, format="phiflow1")
        with simlog.Scene.create(tmp_path, format="phiflow1") as copy:
            for frame in scene.frames:
                copy.write(scene.read(frame=frame))
        for name, frames in fields.items():
            for frame, expected in frames.items():
                assert fingerprint(scene.read_array(name, int(frame))) == expected["read_array"]
                with np.load(f"{copy.path}/{name}_{int(frame):06d}.npz") as members:
                    assert fingerprint(members[members.files[-1]]).items() <= expected.items()


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_grids_are_annotated(version):
    scene = simlog.Scene.at(FIXTURES / f"phiflow-{version}/smoke/sim_000000")
    bounds = {"x": [0, 32], "y": [0, 24]}
    assert scene.annotations == {
        "smoke": {"dims": ["x", "y"], "bounds": bounds, "boundary": {"type": "zero-gradient"}},
        "velocity": {
            "dims": ["x", "y", "vector"],
            "bounds": bounds,
            "boundary": {"type": "constant", "value": 0},
        },
    }
    assert scene.properties["nested"]["note"] == "Φ smoke"


def test_phiflow_1_grids_get_the_names_of_its_axes():
    root = FIXTURES / "phiflow-1.5.1"
    flat = simlog.Scene.at(root / "smoke/sim_000000")
    deep = simlog.Scene.at(root / "smoke3d/sim_000000", format="phiflow1")
    assert flat.annotations["density"] == {"dims": ["y", "x", "vector"]}
    assert deep.annotations["velocity"] == {"dims": ["batch", "z", "y", "x", "vector"]}


def test_all_versions_load_as_datasets_without_phiflow():
    script = (
        "import sys; sys.modules.update(phi=None, phiml=None); import simlog\n"
        "for path in sys.argv[1:]:\n"
        "    print(simlog.BatchReader(simlog.Dataset.load(path), 'velocity')[:].shape)"
    )
    paths = [FIXTURES / f"phiflow-{version}/smoke" for version in VERSIONS]
    output = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    assert output.splitlines() == ["(10, 17, 13, 2)"] * 3


@pytest.fixture
def foreign(tmp_path):
    return shutil.copytree(GRID.parent, tmp_path / "sim_000000")


def test_listing_is_exact_and_follows_the_other_program(tmp_path):
    fortran = np.asfortranarray(np.arange(24).reshape(2, 3, 4))
    np.savez(tmp_path / "v_000007.npz", "ignored", fortran)
    np.savez(tmp_path / "v_max_1000001.npz", 2)
    for name in ("notes.npz", "v_7.npz", "._v_000008.npz", "v_000009.npz.bak"):
        (tmp_path / name).write_text("not a frame")
    scene = simlog.Scene.at(tmp_path)
    assert (scene.frames_with("v"), scene.frames_with("v_max")) == ([7], [1_000_001])
    assert (scene.frames, scene.fieldnames) == ([7, 1_000_001], ["v", "v_max"])
    np.testing.assert_array_equal(scene.read_array("v", 7), fortran)
    np.testing.assert_array_equal(scene.read_array("v", 7, region=1), fortran[1])
    np.savez(tmp_path / "v_000008.npz", 3)
    scene.refresh()
    assert scene.read_array("v", 8) == 3


def test_writing_adopts_the_frames_and_leaves_their_files_alone(foreign):
    originals = {file: file.read_bytes() for file in foreign.glob("*_00000[023].npz")}
    stale = simlog.Scene.at(foreign)
    annotations, velocity = stale.annotations, stale.read_array("velocity", 1)
    with simlog.Scene.at(foreign) as scene:
        scene.annotate("smoke", units="kg")
        with pytest.raises(InputError, match="'smoke' and 'Smoke' would share"):
            scene.write({"Smoke": 1})
        scene.rewind(3)
        scene.write({"smoke": 4.0}, time=2.0)
        scene.write({"smoke": 1.0}, frame=1)
    annotations["smoke"]["units"] = "kg"
    for reader in (stale, simlog.Scene.at(foreign)):
        np.testing.assert_equal(reader.read(frame=1), {"smoke": 1.0, "velocity": velocity})
        assert type(reader.read_array("smoke", 1)) is float
        assert reader.times == [None] * 4 + [2.0]
        assert reader.annotations == annotations
    assert not (foreign / "velocity_000004.npz").exists()
    assert {file: file.read_bytes() for file in originals} == originals


def test_truncated_file_is_damage_and_the_others_stay_readable(foreign):
    os.truncate(foreign / "smoke_000000.npz", 1000)
    scene = simlog.Scene.at(foreign)
    with pytest.raises(CorruptSceneError, match="smoke_000000.npz.*frame 0, leaf 'smoke'.*short"):
        scene.read(frame=0)
    assert scene.read_array("smoke", 1).shape == (16, 12)
    assert scene.annotations["smoke"]["dims"] == ["x", "y"]


def test_changed_bytes_give_an_error_or_the_right_values(tmp_path):
    data, expected = GRID.read_bytes(), np.load(GRID)["data"]
    annotation = simlog.Scene.at(GRID.parent).annotations["velocity"]
    rng, errors = np.random.default_rng(0), 0
    for position in range(0, len(data), 7):
        changed = bytearray(data)
        changed[position] ^= rng.integers(1, 256)
        (tmp_path / "v_000000.npz").write_bytes(changed)
        try:
            scene = simlog.Scene.at(tmp_path)
            part = scene.read_array("v", 0, region=np.s_[:9])
        except CorruptSceneError:
            errors += 1
        else:
            np.testing.assert_array_equal(part, expected[:9])
            assert scene.annotations["v"] == annotation
    assert errors > 300


def npy(header, payload=b""):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"fortran_order": False, **header})
    return file.getvalue() + payload


@pytest.mark.parametrize("declared", [None, 2**45])
def test_absurd_size_is_refused_before_any_memory_is_taken(tmp_path, declared):
    content = npy({"descr": "|u1", "shape": (2**45,)})
    with zipfile.ZipFile(tmp_path / "v_000000.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("arr_0.npy", content)
        archive.filelist[0].file_size += declared or 0
    with pytest.raises(CorruptSceneError, match="more bytes than" if declared else "does not fit"):
        simlog.Scene.at(tmp_path).read()


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("member", ["data", "extrapolation", "dim_item_names"])
def test_pickled_member_never_runs(tmp_path, member):
    members = dict(np.load(GRID, allow_pickle=True))
    np.savez(tmp_path / "v_000000.npz", **{**members, member: MakesAFolder(tmp_path / "ran")})
    scene = simlog.Scene.at(tmp_path)
    if member == "extrapolation":
        np.testing.assert_array_equal(scene.read()["v"], members["data"])
        assert scene.annotations["v"]["boundary"]["type"] == "unreadable"
        assert "mkdir" in scene.annotations["v"]["boundary"]["reason"]
    else:
        with pytest.raises(CorruptSceneError, match="leaf 'v'.*never run"):
            scene.read()
    assert not (tmp_path / "ran").exists()


def test_sides_are_named_alike_for_phiflow_2_and_3(tmp_path):
    wall = {"type": "constant", "value": np.array([0.5, 0], np.float32)}
    sides = {"type": "mixed_v2", "dims": {("x", False): wall, ("x", True): {"type": "periodic"}}}
    members = {**np.load(GRID, allow_pickle=True), "extrapolation": sides}
    np.savez(tmp_path / "v_000000.npz", **members)
    assert simlog.Scene.at(tmp_path).annotations["v"]["boundary"]["dims"] == {
        "x-": {"type": "constant", "value": [0.5, 0]},
        "x+": {"type": "periodic"},
    }


@pytest.mark.parametrize("protocol", [3, 4])
def test_pickles_of_plain_data_read_as_pickle_reads_them(protocol):
    matrix = np.arange(6, dtype=">i2").reshape(2, 3)
    objects = np.array([[None, "é"], [2**70, 0.5]], object)
    arrays = [matrix, matrix.T, objects, objects.T, np.float32(0.5), np.array(["ab"]), np.ones(0)]
    value = {"arrays": arrays, ("x", True): [b"\0", -3, list(range(300))]}
    expected = {**value, "arrays": [array.tolist() for array in arrays]}
    assert _pickle.loads(pickle.dumps(value, protocol)) == expected


def test_malformed_or_exploding_pickles_are_called_malformed():
    tree, loop = [0], []
    loop.append(loop)
    for _ in range(60):
        tree = [tree, tree, "x" * 999]
    for value in (tree, loop, {((1,),): 0}, {1, 2}, np.zeros(1, "M8[s]")):
        with pytest.raises(Malformed, match="its pickle"):
            _pickle.loads(pickle.dumps(value))
    sound = pickle.dumps(np.array({"type": "constant", "value": np.ones(2)}))
    rng, errors = np.random.default_rng(0), 0
    for _ in range(2000):
        changed = bytearray(sound)
        changed[rng.integers(len(sound))] = rng.integers(256)
        try:
            _pickle.loads(bytes(changed))
        except Malformed:
            errors += 1
    assert errors > 1000


@pytest.mark.parametrize("dtype", ["<U1", ">U2"])
@pytest.mark.parametrize("pickled", [False, True])
def test_numbers_that_are_no_characters_are_damage(tmp_path, dtype, pickled):
    names = np.frombuffer(b"\xff" * 24, dtype)
    members = {**np.load(GRID, allow_pickle=True), "dim_names": {"a": names} if pickled else names}
    np.savez(tmp_path / "v_000000.npz", **members)
    with pytest.raises(CorruptSceneError, match="leaf 'v'.*no character"):
        simlog.Scene.at(tmp_path).read()
