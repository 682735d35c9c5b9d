import dataclasses
import random
from pathlib import Path

import numpy as np
import pytest

from simlog import struct
from simlog.arrays import Encoded
from simlog.errors import InputError, MissingDataError
from simlog.summary import _leaves

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def logged(read):
    return lambda: {tag: kind for kind, tags in read().tags().items() for tag in tags}


@pytest.mark.parametrize(
    ("leaf", "kind"),
    [
        (3, "scalars"),
        (np.ones((1, 1)), "scalars"),
        ("note", "text"),
        (Path("a"), "text"),
        (np.datetime64("2020-01-01"), "text"),
        (np.array(["a", "b"]), "text"),
        (np.ones(3), "histograms"),
        (np.ones((9, 1)), "histograms"),
        (np.ones(0), "histograms"),
        (np.ones((4, 4, 4, 4)), "histograms"),
        (np.ones((0, 2)), "points"),
        (np.ones((9, 3)), "points"),
        (np.ones((9, 4)), "histograms"),
        (np.ones((9, 5)), "images"),
        (np.ones((4, 4, 4, 3)), "images"),
    ],
)
def test_each_leaf_gets_the_form_that_suits_it(writer, logged, leaf, kind):
    writer.log({"state": [leaf]}, 0)
    assert logged() == {"state/0": kind}


def test_bytes_with_colour_channels_are_shown_as_they_are(writer, read):
    photo = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    writer.log(photo, 0)
    np.testing.assert_array_equal(read().images("unnamed")[0].pixels(), photo)


def test_what_is_not_data_is_passed_over_and_the_unknown_is_reported(writer, logged):
    @dataclasses.dataclass
    class State:
        energy: float
        extras: list
        dx: float = struct.constant(default=0.1)

    extras = [None, len, np.random.default_rng(), random.Random()]
    writer.log(State(1.0, extras), 0, prefix="sim")
    with pytest.warns(RuntimeWarning, match="'odd' is a set.*left out"):
        writer.log({"odd": {1}}, 0)
    assert logged() == {"sim/energy": "scalars"}


def test_the_fields_of_a_structured_array_go_below_its_name(writer, logged):
    writer.log({"bodies": np.zeros(5, [("mass", "f4"), ("at", "f4", 3)])}, 0)
    assert logged() == {"bodies/mass": "histograms", "bodies/at": "points"}


def test_a_leaf_whose_shape_changes_does_not_stop_the_run(writer, read, logged):
    for step, size in enumerate([0, 1, 2]):
        writer.log({"a": np.ones(size), "b": np.ones(size + 1)}, step)
    assert logged() == {"a": "histograms", "b": "scalars", "b/histogram": "histograms"}
    assert [entry.counts.sum() for entry in read().histograms("a")] == [0, 1, 2]


def test_an_error_in_one_leaf_logs_none(writer, logged):
    with pytest.raises(InputError, match="Two leaves have the tag 'a/b'"):
        writer.log({"a/b": 1, "a": {"b": 2}}, 0)
    with pytest.raises(MissingDataError, match="Did you mean 'smoke'"):
        writer.log({"e": 1, "smoke": np.ones((4, 4))}, 0, dims={"smok": "xy"})
    assert logged() == {}


def test_axis_names_from_the_caller_or_an_adapter_decide_orientation(writer, read, monkeypatch):
    class Library:
        def __init__(self, content, about):
            self.encoded = Encoded(content, about)

        def encode(self):
            return self.encoded

    monkeypatch.setattr(_leaves, "adapter_for", {Library: Library}.get)
    values = np.arange(12.0).reshape(3, 4)
    state = {
        "plain": values,
        "named": values.T,
        "grid": Library(values.T[..., None], {"dims": ["x", "y", "vector"]}),
        "staggered": Library({"u": values.T}, {"parts": {"u": {"dims": ["x", "y"]}}}),
        "cloud": Library(values.T, {"dims": ["points", "vector"]}),
    }
    writer.log(state, 0, dims={"named": "xy"})
    plain = read().images("plain")[0].pixels()
    for tag in ["named", "grid", "staggered/u"]:
        np.testing.assert_array_equal(read().images(tag)[0].pixels(), plain)
    np.testing.assert_array_equal(read().points("cloud")[0].value, values.T)


@pytest.mark.parametrize("text", ["plain words", "", "*a*\n```\n\n", "```\nb\n```"])
def test_logged_text_is_read_back_as_it_was(writer, read, text):
    writer.log({"note": text, "table": np.array([[text, "_x_"]])}, 0)
    assert read().text("note")[0].value == text
    assert read().text("table")[0].value == [[text, "_x_"]]
