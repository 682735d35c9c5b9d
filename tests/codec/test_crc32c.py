import crc32c
import numpy as np
import pytest

from simlog._codec import _native


@pytest.fixture(params=[False, True], ids=["instruction", "table"], autouse=True)
def path(request):
    _native.use_portable(request.param)
    yield
    _native.use_portable(False)


def test_check_value_is_the_standard_one():
    assert _native.crc32c(b"123456789") == 0xE3069283


def test_any_length_alignment_and_start_match_the_crc32c_package():
    rng = np.random.default_rng(0)
    data = memoryview(rng.bytes(100_000))
    for size in [*range(70), *range(1530, 1545), 3072, 4700, 99_000]:
        part, start = data[size % 9 :][:size], int(rng.integers(2**32))
        assert _native.crc32c(part, start) == crc32c.crc32c(part, start)
