import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog._codec._tiling import tile_shape

lengths = st.one_of(st.integers(1, 12), st.integers(1, 3000), st.integers(1, 2**36))
dtypes = st.sampled_from(["?", "f2", "f4", "f8", "c16", "S1000", "V1000000"]).map(np.dtype)


@given(st.lists(lengths, max_size=6).map(tuple), dtypes)
def test_tiles_fit_the_leaf_and_the_format(shape, dtype):
    tile = tile_shape(shape, dtype)
    assert all(1 <= side <= length for side, length in zip(tile, shape, strict=True))
    size = math.prod(tile) * dtype.itemsize
    assert size <= 4 << 20
    assert tile == shape or size >= 4 << 10
    if len(shape) > 1 and shape[-1] <= 4:
        assert tile[-1] == shape[-1]


@pytest.mark.parametrize("shape", [(1024, 1024), (192,) * 3, (1000, 1000), (48, 48, 48, 3)])
def test_round_axes_are_divided_evenly_into_about_64_kib(shape):
    tile = tile_shape(shape, np.dtype("f4"), compact=True)
    assert not any(length % side for side, length in zip(tile, shape, strict=True))
    assert 32 << 10 <= 4 * math.prod(tile) <= 160 << 10


def test_large_grids_get_fine_square_tiles_for_their_crops_and_planes():
    assert tile_shape((1024, 1024), np.dtype("f4")) == (64, 64)
    assert tile_shape((192, 192, 192), np.dtype("f4")) == (16, 16, 16)


def test_narrow_grids_get_bands_of_whole_rows_unless_size_comes_first():
    assert tile_shape((256, 256), np.dtype("f4")) == (64, 256)
    assert tile_shape((256, 256), np.dtype("f4"), compact=True) == (128, 128)
    assert tile_shape((250, 300), np.dtype("f4")) == (52, 300)


@pytest.mark.parametrize("shape", [(2**38,), (2**19, 2**19), (6501,) * 3, (4507, 4507, 4507, 3)])
def test_largest_leaves_have_about_a_million_tiles(shape):
    tile = tile_shape(shape, np.dtype("f4"))
    assert math.prod(-(-length // side) for side, length in zip(tile, shape, strict=True)) <= 2**20
