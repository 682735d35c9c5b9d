"""Writing to a frame that exists, and writing static leaves again."""

import collections
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simlog
from benchmarks.thread_ranks import on_threads
from simlog import Scene
from simlog.errors import InputError


def merged(old, new):
    if type(old) is type(new) is dict:
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    if type(old) is type(new) is list:
        return [merged(old[n] if n < len(old) else None, value) for n, value in enumerate(new)]
    return new


def dicts(children):
    return st.dictionaries(st.sampled_from("abc"), children, max_size=2)


TREES = st.recursive(
    st.integers(0, 99), lambda inner: dicts(inner) | st.lists(inner, max_size=2), max_leaves=5
)


@settings(max_examples=40)
@given(
    writes=st.lists(dicts(TREES), min_size=2, max_size=14)
    | st.lists(st.lists(TREES, max_size=3), min_size=2, max_size=6),
    few=st.sampled_from([1, 8]),
)
@pytest.mark.usefixtures("unfolded")
def test_a_frame_is_its_writes_merged_at_any_depth(tmp_path_factory, writes, few):
    expected = None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("simlog._format.journal._catalog._FEW_WRITES", few)
        with Scene.open(tmp_path_factory.mktemp("run")) as scene:
            for state in writes:
                scene.write(state, frame=0)
                assert scene.read() == (expected := merged(expected, state))
        Path(scene.path, "store/index").unlink()
        with Scene.at(scene.path) as scene:
            assert scene.read() == expected
            scene.compact()
            assert scene.read() == expected


def test_a_merged_frame_survives_compacting_and_converting(scene, tmp_path):
    scene.write({"fluid": {"u": np.ones(900), "p": 1, "at": [{"x": 1}, {"x": 2}]}})
    scene.write({"fluid": {"p": 2, "at": [{"y": 3}]}}, frame=0)
    scene.compact()
    scene.close()
    for path in (scene.path, simlog.convert(scene, tmp_path / "copy", compression="small")):
        fluid = Scene.at(path).read()["fluid"]
        assert fluid.pop("u").sum() == 900 and fluid == {"p": 2, "at": [{"x": 1, "y": 3}]}
        assert simlog.verify(path).ok


def test_an_object_takes_no_parts_of_the_one_that_it_replaces(tmp_path):
    class Model:
        def __init__(self, **weights):
            self.weights = weights

        def state_dict(self):
            return self.weights

        def load_state_dict(self, weights):
            self.weights = weights

    with Scene.open(tmp_path) as scene:
        scene.write({"model": Model(a=1, b=collections.OrderedDict(x=1, y=2))})
        with pytest.raises(InputError, match=r"'model\.b' is stored as one object"):
            scene.write({"model": {"b": {"x": 3}}}, frame=0)
        scene.write({"model": Model(c=3)}, frame=0)
        assert scene.read() == {"model": {"c": 3}}


def static():
    records = np.zeros(3, np.dtype([("a", "u1"), ("b", "f8")], align=True))
    return {"mesh": {"points": np.full((900, 2), np.nan), "name": "wing"}, "records": records}


@pytest.mark.parametrize("format", ["log", "npz", "phiflow1"])
def test_a_static_leaf_may_be_written_again_but_not_changed(tmp_path, format):
    with Scene.open(tmp_path, format=format) as scene:
        scene.write_static({"mesh": {"name": "draft"}})
        scene.write_static(static())
        scene.write({"u": 0})
    files = {file: file.stat().st_size for file in tmp_path.rglob("*.log")}
    with Scene.open(tmp_path) as scene:
        padded = static()
        padded["records"].view("u1")[1] = 7
        scene.write_static(padded)
        for changed in [
            {"mesh": {"name": "tail"}, "new": 1},
            {"mesh": {"name": b"wing"}},
            {"mesh": {"points": np.zeros((900, 2))}},
            {"mesh": {"points": np.full((2, 900), np.nan)}},
            {"mesh": 0},
        ]:
            with pytest.raises(InputError, match=r"static leaf 'mesh\.\w+' of .* cannot change"):
                scene.write_static(changed)
    assert {file: file.stat().st_size for file in tmp_path.rglob("*.log")} == files
    with scene:
        scene.write_static({"mesh": {"name": "wing", "cells": 3}})
    assert set(scene.fieldnames) == {"u", "mesh.name", "mesh.points", "mesh.cells", "records"}


def test_ranks_may_write_a_static_leaf_again_but_not_change_it(tmp_path):
    def job(comm):
        def mesh(last):
            return {
                "x": simlog.Shard(np.full(900, last * comm.rank)),
                "n": simlog.Shard(np.ones(2)),
            }

        with Scene.open(tmp_path, comm=comm) as scene:
            scene.write_static(mesh(1.0))
            scene.write({"u": 0})
            scene.write_static(mesh(1.0))
            with pytest.raises(InputError, match="static leaf 'x'"):
                scene.write_static(mesh(2.0))

    on_threads(2, job)
    assert Scene.at(tmp_path).read_array("x", 0).sum() == 900


def test_a_misspelt_name_does_not_give_a_leaf_the_tolerance_of_its_subtree(tmp_path):
    with Scene.create(tmp_path, tolerance={"fluid": 0.1, "fluid.presure": 0}) as scene:
        for _ in range(2):
            with pytest.raises(InputError, match=r"'fluid\.pressure' would be stored with"):
                scene.write({"fluid": {"pressure": np.ones(900)}})
        assert scene.frames == []
