"""Small leaves as a DataFrame."""

import sys

import fsspec
import ml_dtypes
import numpy as np
import pandas as pd
import pytest

from simlog import Scene, convert
from simlog.errors import InputError, MissingDataError, MissingExtraError


def recorded(directory, *states, times=None):
    with Scene.create(directory) as scene:
        for n, state in enumerate(states):
            scene.write(state, time=times and times[n])
    return scene


def values(column):
    return [None if missing else one for one, missing in zip(column, column.isna(), strict=True)]


def test_a_table_has_the_times_numbers_text_and_short_arrays(scene):
    scene.write_static({"dx": 0.25, "mesh": np.zeros(100)})
    for n in (0, 1, 5):
        state = {"energy": n / 2, "q": np.array([n, -n]), "m": np.eye(1, 2, dtype="f4") * n}
        scene.write({**state, "phase": f"p{n}", "u": np.zeros(17)}, frame=n, time=n + 0.5)
    wanted = {
        "time": [0.5, 1.5, 5.5],
        "energy": [0, 0.5, 2.5],
        "q[0]": [0, 1, 5],
        "q[1]": [0, -1, -5],
        "m[0,0]": np.array([0, 1, 5], "f4"),
        "m[0,1]": np.zeros(3, "f4"),
        "phase": ["p0", "p1", "p5"],
        "dx": [0.25] * 3,
    }
    wanted = pd.DataFrame(wanted, pd.Index([0, 1, 5], name="frame"))
    pd.testing.assert_frame_equal(scene.table(), wanted)
    chosen = wanted.loc[[5, 0], ["time", "q[0]", "q[1]", "energy"]]
    pd.testing.assert_frame_equal(scene.table(["q", "energy"], [-1, 0]), chosen)
    assert scene.table(frames=np.s_[1:]).index.tolist() == [1, 5]
    assert list(scene.table(frames=[])) == list(wanted)
    assert list(scene.table("time")) == ["time"]
    with pytest.raises(MissingDataError, match="no frame 2"):
        scene.table("dx", [2])


def test_what_a_frame_lacks_is_missing_and_integers_stay_exact(tmp_path):
    big = 2**62 + 1
    scene = recorded(
        tmp_path,
        {"id": big, "ok": True, "x": 0, "mixed": big, "q": np.array([1]), "never": None},
        {"x": 0.5, "mixed": 0.5, "q": np.array([2, 3]), "note": None},
        {"id": 1, "ok": False, "mixed": 2**80, "q": np.array([4]), "note": "late"},
    )
    table = scene.table()
    assert {name: values(table[name]) for name in table} == {
        "time": [None] * 3,
        "id": [big, None, 1],
        "ok": [True, None, False],
        "x": [0, 0.5, None],
        "mixed": [big, 0.5, 2**80],
        "q[0]": [1, 2, 4],
        "q[1]": [None, 3, None],
        "never": [None] * 3,
        "note": [None, None, "late"],
    }
    assert [str(table[name].dtype) for name in ("id", "ok", "x")] == ["Int64", "boolean", "float64"]
    assert values(scene.table("id", [1])["id"]) == [None]


def test_unusual_dtypes_keep_their_values(tmp_path):
    state = {
        "half": np.array(1.5, ml_dtypes.bfloat16),
        "swapped": np.array(7, ">i4"),
        "z": 1 + 2j,
        "day": np.datetime64("2020-01-02"),
        "tick": np.timedelta64(1, "ps"),
        "label": np.array(["a", "bc"]),
        "word": np.array(["d"], np.dtypes.StringDType()),
    }
    table = recorded(tmp_path, state, {"other": 0}).table(list(state))
    row = [table[name][0] for name in table.columns[1:]]
    assert row == [1.5, 7, 1 + 2j, pd.Timestamp("2020-01-02"), state["tick"], "a", "bc", "d"]
    assert table.loc[1:].isna().all(axis=None)


def test_leaves_that_suit_no_table_are_left_out_unless_named(tmp_path):
    odd = {"rng": np.random.default_rng(0), "records": np.zeros(1, "i4,f4"), "raw": b"\0"}
    scene = recorded(
        tmp_path,
        {"fluid": {"e": 1, "x": np.zeros(2)}, "u": np.zeros(1025), **odd},
        {"fluid": {"e": 2, "x": np.ones(1024)}, "u": np.zeros(1025), **odd},
    )
    assert list(scene.table()) == ["time", "fluid.e"]
    assert scene.table("fluid").shape == (2, 1026)
    assert scene.table("raw")["raw"].tolist() == [b"\0"] * 2
    for name, reason in [("u", r"\(1025,\).*at most 1024"), ("rng", "holds"), ("records", "holds")]:
        with pytest.raises(InputError, match=f"'{name}' at frame 0.*{reason}"):
            scene.table(name)
    with pytest.raises(MissingDataError, match="Did you mean 'fluid"):
        scene.table("fluids.e")


def test_a_leaf_called_time_gets_its_own_column_only_if_it_differs(tmp_path):
    states = {"time": 1.0}, {"time": 2.0}
    for times in (None, [1, 2]):
        assert recorded(tmp_path, *states, times=times).table().to_dict("list") == {"time": [1, 2]}
    table = recorded(tmp_path, *states, times=[5, 6]).table()
    assert table.to_dict("list") == {"time": [5, 6], "time (leaf)": [1, 2]}


def test_two_leaves_never_share_a_column(tmp_path):
    with pytest.raises(InputError, match=r"column 'q\[0\]'"):
        recorded(tmp_path, {"q": np.zeros(1), "q[0]": 1}).table()


def test_an_empty_scene_has_an_empty_table(scene):
    assert scene.table().to_dict("list") == {"time": []}
    scene.write_static({"dx": 1})
    assert scene.table().to_dict("list") == {"time": [], "dx": []}


def test_a_batch_is_indexed_by_scene_and_frame(create):
    with create(count=2) as batch:
        batch.write_frames({"e": np.array([[1, 2], [3, 4]])}, times=[0.5, 1])
        batch[1].write({"id": 2**60 + 1}, frame=0, time=0.5)
        batch[1].write({"e": 9})
        table = batch.table()
    assert table.index.names == ["scene", "frame"]
    assert table["e"].to_dict() == {(0, 0): 1, (0, 1): 2, (1, 0): 3, (1, 1): 4, (1, 2): 9}
    assert values(table["id"]) == [None, None, 2**60 + 1, None, None]
    assert table["time"].tolist()[:4] == [0.5, 1] * 2


def test_tables_ranges_and_regions_come_from_a_url_too(tmp_path, format):
    u = np.random.default_rng(0).normal(size=(3, 40, 40))
    with Scene.create(tmp_path, format=format) as local:
        local.write_frames({"u": u, "n": np.arange(3)})
    url = f"memory://{tmp_path.name}/sim_000000"
    convert(local.path, url, format=format)
    try:
        scene = Scene.at(url)
        assert scene.table()["n"].tolist() == [0, 1, 2]
        assert np.array_equal(scene.ranges("u").max, u.max((1, 2)))
        assert np.array_equal(scene.read_frames("u", region=u[0] > 1), u[:, u[0] > 1])
    finally:
        fsspec.filesystem("memory").rm(url, recursive=True)


def test_without_pandas_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(MissingExtraError, match="'pandas' extra"):
        Scene.create(tmp_path).table()
