import ml_dtypes
import numpy as np
import pytest

from simlog._model import extremes

FLOATS = ["f2", "f4", "f8", ">f2", ">f8", "g", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]


@pytest.mark.parametrize("dtype", FLOATS)
def test_values_that_are_not_finite_are_counted_and_passed_over(dtype):
    assert extremes(np.array([np.nan, 3, -np.inf, -0.5, np.inf]).astype(dtype)) == (-0.5, 3, 3)
    assert extremes(np.array([np.nan, np.inf]).astype(dtype)) == (None, None, 2)
    assert extremes(np.array(2).astype(dtype)) == (2, 2, 0)
    assert extremes(np.empty((3, 0), dtype)) == (None, None, 0)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([-(2**63) + 1, 2**63 - 1], ">i8"),
        ([2**53 + 1, 2**64 - 1], "u8"),
        ([0, 1], bool),
        ([-8, 7], ml_dtypes.int4),
    ],
)
def test_integers_are_exact(values, dtype):
    found = extremes(np.array(values, dtype))
    assert found == (*values, 0)
    assert set(map(type, found)) == {int}


@pytest.mark.parametrize("dtype", ["c8", ">c16"])
def test_a_complex_number_counts_as_its_two_parts(dtype):
    array = np.array([complex(1, -4), complex(np.nan, 7), complex(np.inf, np.nan)], dtype)
    assert extremes(array) == (-4, 7, 3)


def test_a_large_array_in_any_order_agrees_with_numpy():
    array = np.random.default_rng(0).normal(size=(700, 500))
    array[:300] = np.nan
    for view in (array, array.T, array[::2, ::-3]):
        assert extremes(view) == (np.nanmin(view), np.nanmax(view), np.isnan(view).sum())
