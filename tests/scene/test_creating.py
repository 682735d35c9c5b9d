"""Making many scenes."""

import os
from pathlib import Path

import pytest

from simlog import Scene, SimlogError


def number(scene):
    return int(Path(scene.path).name.removeprefix("sim_"))


def test_each_scene_of_a_batch_may_have_its_own_properties(tmp_path):
    sets = [{"re": 100, "grid": 64}, {"re": 200, "grid": 64}]
    batch = Scene.create(tmp_path, count=2, properties=sets)
    assert [scene.properties for scene in Scene.list(tmp_path)] == sets
    assert batch.properties == {"grid": 64}


@pytest.mark.parametrize(
    ("count", "properties", "message"),
    [
        (3, [{}, {}], "2 items, and count is 3"),
        (2, [{}, {"a": 1j}], r"properties\[1\].*'a' is a complex"),
        (2, [{}, 1], r"properties\[1\].*must be a dict"),
        (None, [{}], "must be a dict"),
    ],
)
def test_a_bad_list_of_properties_creates_nothing(tmp_path, count, properties, message):
    with pytest.raises(SimlogError, match=message):
        Scene.create(tmp_path, count=count, properties=properties)
    assert os.listdir(tmp_path) == []


def test_a_large_directory_is_listed_once_for_any_number_of_new_scenes(tmp_path, monkeypatch):
    (tmp_path / "sim_000341").mkdir()
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    scenes = [*Scene.create(tmp_path, count=3), Scene.create(tmp_path)]
    scenes[0].write(1)
    assert list(map(number, [*scenes, Scene.create(tmp_path)])) == [342, 343, 344, 345, 346]
    assert listed.count(str(tmp_path)) == 1
    assert len(listdir(tmp_path)) == 6
    (tmp_path / "sim_000347").touch()
    latest = Scene.create(tmp_path)
    assert number(latest) == 348
    latest.remove()
    assert number(Scene.create(tmp_path)) == 348


def test_the_next_number_follows_what_others_do_to_the_directory(tmp_path):
    first, _ = Scene.create(tmp_path, count=2)
    os.rename(first.path, tmp_path / "sim_000010")
    latest = Scene.create(tmp_path)
    assert number(latest) == 11
    latest.remove()
    assert number(Scene.create(tmp_path)) == 11
    (tmp_path / "sim_000020").touch()
    assert number(Scene.create(tmp_path)) == 21
    for name in ("sim_000020", "sim_000021", "sim_000011"):
        os.rename(tmp_path / name, tmp_path / f"old_{name}")
    assert number(Scene.create(tmp_path)) == 11
