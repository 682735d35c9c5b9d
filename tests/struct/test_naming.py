import collections
import dataclasses
import enum
import json
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import struct

FOLDER = Path(__file__).parents[2] / "struct"
CASES = json.loads((FOLDER / "cases.json").read_text(encoding="utf-8"))


def build(data, plain=False):
    if isinstance(data, list):
        return [build(item, plain) for item in data]
    if not isinstance(data, dict):
        return data
    if "$bytes" in data:
        return bytes.fromhex(data["$bytes"])
    if "$tuple" in data:
        return tuple(build(data["$tuple"], plain))
    if "$dict" in data:
        return dict(build(data["$dict"], plain))
    if "$namedtuple" in data:
        fields = build(data["$namedtuple"], plain)
        return fields if plain else collections.namedtuple("Case", fields)(**fields)
    if "$dataclass" in data:
        fields = build(data["$dataclass"], plain)
        return fields if plain else dataclasses.make_dataclass("Case", list(fields))(**fields)
    return {key: build(value, plain) for key, value in data.items()}


@pytest.mark.parametrize("case", CASES, ids=[case["case"] for case in CASES])
def test_names_follow_the_specification(case, tmp_path, assert_same):
    obj = build(case["struct"])
    assert struct.flatten(struct.names(obj)) == case["names"]
    with simlog.Scene.create(tmp_path) as scene:
        if case.get("clash"):
            with pytest.raises(ValueError, match=f"2 leaves have the name '{case['names'][0]}'"):
                scene.write(obj)
            assert scene.frames == []
            return
        scene.write(obj)
    stored = simlog.Scene.at(scene.path)
    assert stored.fieldnames == (case["names"] if struct.isstruct(obj) else ["unnamed"])
    assert_same(stored.read(), build(case["struct"], plain=True))
    assert stored.read(obj) == obj


def test_numpy_and_enum_keys_are_named_by_their_plain_values(tmp_path):
    colour = enum.Enum("Colour", ["RED"])
    side = enum.StrEnum("Side", {"LEFT": "left"})
    level = enum.IntEnum("Level", {"FINE": 2})
    obj = {np.int64(7): 1, np.str_("x"): 2, colour.RED: 3, side.LEFT: 4, level.FINE: 5}
    assert list(struct.names(obj).values()) == ["7", "x", "RED", "left", "2"]
    with simlog.Scene.create(tmp_path) as scene:
        scene.write(obj)
    assert scene.read() == {7: 1, "x": 2, "RED": 3, "left": 4, 2: 5}
    assert scene.read(obj) == obj


def test_the_specification_folder_cannot_hide_the_standard_library():
    assert {path.suffix for path in FOLDER.iterdir()} == {".md", ".json"}
