"""Scalars, histograms, text, points and hyperparameters."""

import math
import warnings
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from simlog import SummaryWriter
from simlog.errors import InputError, InputTypeError
from simlog.summary._histogram import histogram
from simlog.summary._reader import _bins

pytestmark = pytest.mark.filterwarnings("error")
LARGEST = np.finfo(float).max


def test_a_scalar_is_any_number_or_one_element_array(writer, curve):
    halves = [0.5, np.float16(0.5), np.longdouble(0.5), np.full((1, 1), 0.5), [0.5], Fraction(1, 2)]
    halves += [Decimal("0.5"), ml_dtypes.bfloat16(0.5), np.array(0.5, ml_dtypes.float8_e4m3fn)]
    others = [True, -3, np.uint64(2**63), 2**100, math.inf]
    for step, value in enumerate(halves + others):
        writer.scalar("x", value, step)
    assert [value for _, value in curve("x")] == [0.5] * len(halves) + others


def test_nan_overflow_and_complex_scalars_are_kept_as_far_as_float32_goes(writer, curve):
    writer.scalar("nan", math.nan, 0)
    writer.scalar("masked", np.ma.masked, 0)
    writer.scalar("z", 1 - 2j, 0)
    with pytest.warns(RuntimeWarning, match="too large") as caught:
        writer.scalar("big", -1e300, 0)
        writer.scalar("big", 10**400, 1)
        writer.scalar("bigger", 10**400, 1)
    assert len(caught) == 2
    assert caught[0].filename == __file__
    assert math.isnan(curve("nan")[0][1]) and math.isnan(curve("masked")[0][1])
    assert curve("big") == [(0, -math.inf), (1, math.inf)]
    assert (curve("z/real"), curve("z/imag")) == ([(0, 1)], [(0, -2)])


def test_tags_and_steps_are_kept_as_given(writer, read, curve):
    tags = ["a b/c:0", "/lead//", "Δt ≤ 1", "x" * 1000]
    steps = [-5, 0, np.int32(127), np.array([128]), 300.0, 2**62]
    for tag in tags:
        for step in steps:
            writer.scalar(tag, 1.0, step)
    writer.scalar(b"bytes", 1.0, 0)
    assert read().tags()["scalars"] == sorted([*tags, "bytes"])
    for tag in tags:
        assert [step for step, _ in curve(tag)] == [-5, 0, 127, 128, 300, 2**62]


@pytest.mark.parametrize(
    ("method", "arguments", "error", "words"),
    [
        ("scalar", ("x", [1, 2], 0), InputError, r"'x' must be one number.*\(2,\)"),
        ("scalar", ("x", "1.5", 0), InputTypeError, "numbers for the scalar 'x'.*str"),
        ("scalar", ("x", None, 0), InputTypeError, "NoneType"),
        ("scalar", (1.0, "x", 0), InputTypeError, "tag must be a string"),
        ("scalar", ("", 1.0, 0), InputError, "empty"),
        ("scalar", ("x", 1.0, 0.5), InputTypeError, "whole number"),
        ("scalar", ("x", 1.0, None), InputTypeError, "whole number"),
        ("scalar", ("x", 1.0, True), InputTypeError, "whole number"),
        ("scalar", ("x", 1.0, 2**63), InputError, "64 bits"),
        ("histogram", ("x", ["a"], 0), InputTypeError, "the histogram 'x'"),
        ("histogram", ("x", [[1], [1, 2]], 0), InputTypeError, "the histogram 'x'"),
        ("text", ("x", [[["a"]]], 0), InputError, "at most two axes"),
        ("text", ("x", [["a"], ["b", "c"]], 0), InputError, "differ in length"),
        ("text", ("x", [np.array(["a"]), np.array(["b", "c"])], 0), InputError, "differ in length"),
        ("audio", ("x", [0.0], 0, "8 kHz"), InputError, "hertz"),
        ("points", ("x", np.zeros((5, 4)), 0), InputError, r"\(N, 2\) or \(N, 3\)"),
        ("hparams", ([1],), InputTypeError, "dict"),
        ("hparams", ({"a.b": 1, "a": {"b": 2}},), InputError, "'a.b'"),
        ("add_summary", (b"\xff\xff", 0), InputError, "not a serialized Summary"),
        ("add_graph", ("graph",), InputTypeError, "GraphDef"),
        ("rewind", (-2,), InputError, "last step to keep"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(writer, run, method, arguments, error, words):
    (file,) = run.iterdir()
    before = file.read_bytes()
    with pytest.raises(error, match=words):
        getattr(writer, method)(*arguments)
    assert file.read_bytes() == before


def test_a_tag_keeps_its_kind_across_writers(writer, run):
    writer.scalar("x", 1.0, 0)
    for each in (writer, SummaryWriter(run)):
        with pytest.raises(InputError, match="'x' holds scalars.*another tag"):
            each.histogram("x", [1, 2], 1)


def test_each_writer_warns_once_for_each_tag(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            with SummaryWriter(run) as writer:
                for step in range(3):
                    writer.histogram("a", [1, math.nan], step)
                    writer.histogram("b", [1, math.inf], step)
    assert [str(warning.message)[:3] for warning in caught] == ["'a'", "'b'"] * 2


@pytest.mark.parametrize("bins", [1, 7, 30, 255, 256])
@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2"])
def test_histograms_count_as_numpy_does(writer, read, bins, dtype):
    # Rounded values fall on the edges, and this many fill more than one block.
    values = (np.random.default_rng(bins).normal(size=70_001) * 30).round(1).astype(dtype)
    writer.histogram("h", values, 3, bins=bins)
    (found,) = read().histograms("h")
    counts, edges = np.histogram(values.astype(float), bins)
    np.testing.assert_array_equal(found.counts, counts)
    np.testing.assert_array_equal(found.edges, edges)


def test_histogram_sums_do_not_overflow_the_input_type():
    (value,) = histogram("h", np.array([100, 120, -7], np.int8), 4, None)
    assert (value.histo.num, value.histo.sum, value.histo.sum_squares) == (3, 213, 24_449)


@pytest.mark.parametrize(
    "values",
    [
        [],
        [0],
        [1e20] * 3,
        [LARGEST] * 2,
        [-LARGEST, LARGEST],
        [1.0, np.nextafter(1, 2)],
        [0, 5e-324],
        [True, False, True],
        [2**63 - 1, -(2**63)],
        [10**30, 1],
        [3 + 4j, 1j],
        np.array([3e38, -3e38], "f4"),
    ],
    ids=str,
)
def test_awkward_values_are_all_counted_in_bins_of_positive_width(writer, read, values):
    writer.histogram("h", values, 0)
    (found,) = read().histograms("h")
    assert found.counts.sum() == len(values)
    assert np.isfinite(found.edges).all() and (found.edges[1:] > found.edges[:-1]).all()


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(arrays(st.sampled_from(["f2", "f4", "f8", "i8"]), st.integers(0, 20)), st.integers(1, 300))
def test_every_finite_value_is_in_the_bin_whose_edges_hold_it(values, bins):
    counts, edges = _bins(*histogram("h", values, bins, lambda tag, problem: None))
    finite = values[np.isfinite(values)].astype(float)
    assert counts.sum() == len(finite)
    np.testing.assert_array_equal(counts, np.histogram(finite, edges)[0])


def test_values_outside_the_edges_and_masked_values_are_not_counted(writer, read):
    with pytest.warns(RuntimeWarning, match="outside the given edges"):
        writer.histogram("h", [-1, 1.5, 1.5, 4, 9], 0, bins=[0, 1, 2, 4])
    writer.histogram("h", np.ma.array([1, 2, 3], mask=[0, 1, 0]), 1, bins=3)
    first, second = read().histograms("h")
    assert (first.edges.tolist(), first.counts.tolist()) == ([0, 1, 2, 4], [0, 2, 1])
    assert second.counts.tolist() == [1, 0, 1]


@pytest.mark.parametrize("bins", [0, -1, 2.5, [1], [2, 1], [0, math.inf]], ids=str)
def test_bad_bins_are_refused(writer, bins):
    with pytest.raises(InputError, match="positive count"):
        writer.histogram("h", [1], 0, bins=bins)


def test_text_and_tables_come_back_as_valid_unicode(writer, read):
    cases = [
        ("**é**", "**é**"),
        ("é\0".encode(), "é\0"),
        (bytearray(b"\xff"), "\\xff"),
        ("\ud800", "\\ud800"),
        (["a", b"b"], ["a", "b"]),
        (np.array([["k", "v"], ["n", "1"]]), [["k", "v"], ["n", "1"]]),
        ([["dt", 0.5]], [["dt", "0.5"]]),
        ([], []),
    ]
    for step, (given_text, _) in enumerate(cases):
        writer.text("t", given_text, step)
    assert [entry.value for entry in read().text("t")] == [expected for _, expected in cases]


def test_points_get_a_third_coordinate_and_lose_those_not_finite(writer, read):
    writer.points("p", [], 0, description=None, display_name="Cloud")
    with pytest.warns(RuntimeWarning, match="not finite"):
        writer.points("p", [[1, 2], [math.nan, 0], [1e300, 0]], 1, colors=np.eye(3))
    assert [entry.value.tolist() for entry in read().points("p")] == [[], [[1, 2, 0]]]
    assert read().tensors("p_COLOR")[1].value.tolist() == [[[255, 0, 0]]]
    with pytest.raises(InputError, match=r"\(3,\) or \(1, 3\)"):
        writer.points("p", [[1, 2]], 2, colors=np.eye(3))


def test_hparams_take_any_json_like_value(writer, read):
    assert read().hparams() == {}
    writer.hparams(
        {
            "dt": np.float32(0.5),
            "fine": np.longdouble(0.25),
            "coarse": ml_dtypes.bfloat16(2),
            "on": np.True_,
            "solver": {"name": "cg", "limits": {3: None}, "extra": {}},
            "shape": (8, np.int64(9)),
            "gravity": np.array([0.0, -1.0]),
            "seed": 2**64 + 1,
            "bound": math.inf,
            "out": Path("a/b"),
        }
    )
    assert read().hparams() == {
        "dt": 0.5,
        "fine": 0.25,
        "coarse": 2,
        "on": True,
        "solver.name": "cg",
        "solver.limits.3": "null",
        "solver.extra": "{}",
        "shape": "[8, 9]",
        "gravity": "[0.0, -1.0]",
        "seed": "18446744073709551617",
        "bound": "Infinity",
        "out": "a/b",
    }
    assert read().last_step is None


def test_histogram_sums_cover_every_value_of_a_long_array():
    values = np.random.default_rng(0).normal(3, 1, 80_001)
    (value,) = histogram("h", values, 30, None)
    assert value.histo.sum == pytest.approx(math.fsum(values), rel=1e-12)
    assert value.histo.sum_squares == pytest.approx(math.fsum(values**2), rel=1e-12)
