"""A constant comes back as it was stored, or the user hears of it. None stops a write."""

import array
import dataclasses
import datetime as dt
import enum
import types

import numpy as np
import pytest
import warp as wp

from simlog import struct

Phase = enum.Enum("Phase", "SOLID LIQUID GAS")


@dataclasses.dataclass
class State:
    setup: object = struct.constant()
    u: float = 0.0


@dataclasses.dataclass
class Wall:
    height: float


class NotReady:
    def state_dict(self):
        raise RuntimeError("not started")

    def load_state_dict(self, state):
        pass


class Closed:
    def __array__(self, dtype=None, copy=None):
        raise OSError("the file is closed")


@pytest.mark.parametrize("format", ["log", "npz"])
@pytest.mark.parametrize(
    ("stored", "template"),
    [
        ({Phase.SOLID: 1, Phase.GAS: 2}, {Phase.SOLID: 0, Phase.GAS: 0}),
        ({Phase.SOLID: 1, Phase.GAS: 2}, {Phase.LIQUID: 0}),
        ([Phase.GAS], [Phase.SOLID, Phase.SOLID]),
        ((Wall(1.0), Wall(2.0)), (Wall(0.0),)),
        ({"a": dt.date(2020, 1, 1), "b": dt.date(2021, 1, 1)}, {"a": dt.date.min}),
    ],
)
def test_a_constant_container_has_the_stored_items(through_a_scene, stored, template, format):
    assert through_a_scene(State(stored), State(template), format=format).setup == stored


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (NotReady(), "not started"),
        (Closed(), "the file is closed"),
        ({"ok": np.ones(2), dt.date.min: 1}, "Cannot store the key"),
        (wp.vec3(0, 0, -9.81), "vec3f"),
        (array.array("d", [1]), r"list\(value\)"),
        (np.random.SeedSequence(3), "value.state"),
    ],
)
def test_a_constant_that_cannot_be_stored_warns(through_a_scene, resume, value, reason):
    state = State(types.SimpleNamespace(part=value, size=3), 2.0)
    template = State(types.SimpleNamespace(part=value, size=0))
    for round_trip in (through_a_scene, resume):
        with pytest.warns(UserWarning, match=f"'setup.part' is not stored.*{reason}"):
            back = round_trip(state, template)
        assert back.setup.part is value and (back.setup.size, back.u) == (3, 2.0)
