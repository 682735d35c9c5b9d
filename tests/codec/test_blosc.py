"""The reader of earlier releases' Blosc buffers, against Blosc itself."""

import numcodecs
import numpy as np
import pytest

from simlog._codec import codec
from simlog.errors import Malformed

decode = codec(1).decode


def compressed(array, shuffle=1, blocksize=0, cname="lz4"):
    return numcodecs.Blosc(cname, 5, shuffle, blocksize).encode(array)


def items(width, count):
    """Their first bytes are noise, which Blosc leaves raw, and the others shrink."""
    rows = np.zeros((count, width), np.uint8) + (np.arange(count) // 50).astype(np.uint8)[:, None]
    rows[:, : width // 4] = np.random.default_rng(0).integers(0, 256, (count, width // 4))
    return rows.view(f"S{width}").ravel()


@pytest.mark.parametrize("width", [1, 2, 4, 8, 12, 16, 40, 255])
@pytest.mark.parametrize("shuffle", [0, 1])
def test_it_reads_what_blosc_wrote(width, shuffle):
    for count, blocksize in [(300, 0), (5001, 4096), (1_200_000 // width + 1, 0)]:
        array = items(width, count)
        out = np.full(array.nbytes, 0xAB, np.uint8).view(array.dtype)
        decode(compressed(array, shuffle, blocksize), out)
        assert out.tobytes() == array.tobytes()


@pytest.mark.parametrize("options", [{"shuffle": 2}, {"cname": "zstd"}])
def test_options_that_no_release_used_are_refused(options):
    with pytest.raises(Malformed, match="never used"):
        decode(compressed(items(4, 999), **options), items(4, 999))


def test_a_changed_buffer_raises_nothing_but_malformed():
    array, rng = items(4, 600), np.random.default_rng(0)
    sound, refused = compressed(array), 0
    for place in [*range(40), *rng.integers(40, len(sound), 500)]:
        for value in (0, 255, rng.integers(256)):
            try:
                decode(sound[:place] + bytes([value]) + sound[place + 1 :], np.empty_like(array))
            except Malformed:
                refused += 1
    assert refused > 100
    for size in range(0, len(sound), 7):
        with pytest.raises(Malformed):
            decode(sound[:size], array)
