import contextlib
import math

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from simlog._codec import _native, _tiles, _zstd
from simlog.errors import Malformed

NONE, FAST, SMALL = range(3)
REALS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]
DTYPES = [*REALS, "c8", "c16", "f4", "f8", "f4"]
SIDES = [1, 1, 2, 3, 4, 5, 9, 10, 16, 17, 33, 70, 300]
LOOKS = ["smooth", "smooth", "noisy", "bits", "clipped", "halves", "magnitudes", "palette", "still"]

shapes = st.lists(st.sampled_from(SIDES), max_size=5).filter(lambda s: math.prod(s) <= 12000)
methods = st.sampled_from([FAST, SMALL, FAST, SMALL, NONE])


def specials(dtype):
    """Infinities, zeros, extremes, and quiet and signalling NaNs with payloads."""
    info = np.finfo(dtype)
    some = np.array([np.inf, -np.inf, 0, -0.0, info.max, -info.smallest_subnormal, np.nan], dtype)
    bits = some.view(f"u{some.itemsize}")
    return np.concatenate([bits, bits[:2] + 5, bits[-1:] + 77]).view(dtype)


def make_writes(seed, dtype, shape, look, odd_share, count):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    real = np.finfo(dtype).dtype if dtype.kind in "fc" else dtype
    full = (*shape, 2) if dtype.kind == "c" else tuple(shape)
    phase = np.asarray(sum(rng.uniform(0, 0.2) * index for index in np.indices(full, sparse=True)))
    scale = 10 ** rng.uniform(*rng.choice([(0, 4), (0, 4), (-44, 38)])) if real.kind == "f" else 99
    offset, writes = rng.choice([0, 0, 1.5]), []
    for number in range(count):
        wave = np.sin(phase + 0.03 * number * (look != "still")) + offset
        with np.errstate(all="ignore"):
            values = {
                "noisy": wave + rng.normal(0, 0.3, full),
                "clipped": np.clip(np.sin(7 * wave), 0, 0.7),
                "magnitudes": wave**41,
                "palette": rng.choice([0.3, -1.7, 0.01], full),
            }.get(look, wave) * scale
            if real.kind != "f":
                values = values.astype("i8") << int(rng.choice([0, 0, 3, 8 * real.itemsize - 8]))
            values = np.array(values.astype("f2") if look == "halves" else values).astype(real)
        if look == "bits" and real.kind != "b":
            values = np.frombuffer(rng.bytes(values.nbytes), real).reshape(full).copy()
        if odd_share and real.kind == "f":
            odd = np.asarray(rng.random(full) < odd_share)
            values[odd] = rng.choice(specials(real)[rng.integers(9) :], np.count_nonzero(odd))
        writes.append(values.reshape(-1).view(dtype).reshape(shape))
    return writes


def chains(dtypes=DTYPES):
    return st.builds(
        make_writes,
        st.integers(0, 2**32),
        st.sampled_from(dtypes),
        shapes,
        st.sampled_from(LOOKS),
        st.sampled_from([0, 0, 0, 0.01, 0.7]),
        st.integers(1, 6),
    )


def inside_larger(tile, seed):
    """A copy of `tile` that is unaligned and strided, and the bytes that it lies in."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([1, 1, 1, 2, -1], tile.ndim).tolist()
    cuts = [np.s_[1 : n * abs(s) + 1 : abs(s)] for n, s in zip(tile.shape, steps, strict=True)]
    shape = [cut.stop for cut in cuts]
    memory = np.zeros(math.prod(shape) * tile.itemsize + 1, np.uint8)
    order = rng.choice(["C", "C", "F"])
    larger = np.ndarray(shape, tile.dtype, memory, offset=1, order=order)
    view = larger[(*cuts, ...)][(*(np.s_[:: np.sign(s)] for s in steps), ...)]
    view[...] = tile
    return view, memory


@contextlib.contextmanager
def portable():
    _native.use_portable(True)
    try:
        yield
    finally:
        _native.use_portable(False)


def new_context(writes):
    return bytearray(_native.context_size(writes[0])) if len(writes) > 1 else None


def encode_chain(writes, method, bounds=None):
    context, hint = new_context(writes), bytearray(_native.HINT_SIZE)
    payloads = [
        _native.encode_tile(tile, method, bound, context, hint)[0]
        for tile, bound in zip(writes, bounds or [0.0] * len(writes), strict=True)
    ]
    assert all(len(payload) <= writes[0].nbytes + 1 for payload in payloads)
    return payloads, context


def decode_chain(payloads, like, decode, context):
    outs = [np.empty_like(like) for _ in payloads]
    for payload, out in zip(payloads, outs, strict=True):
        decode(payload, out, context)
    return outs


def decode_every_way(payloads, writes, encoder_context):
    context = new_context(writes)
    outs = decode_chain(payloads, writes[0], _native.decode_tile, context)
    assert context == encoder_context
    with portable():
        plain = decode_chain(payloads, writes[0], _native.decode_tile, new_context(writes))
    slow = decode_chain(payloads, writes[0], _tiles.decode, [] if context else None)
    for out, *others in zip(outs, plain, slow, strict=True):
        assert [other.tobytes() for other in others] == [out.tobytes()] * 2
    return outs


def bounds_for(writes, fraction):
    finite = [tile[np.isfinite(tile)].astype("f8") for tile in writes]
    return [fraction * float(np.abs(values).max(initial=0)) for values in finite]


@settings(max_examples=600)
@given(chains(), methods)
def test_every_decoder_returns_the_exact_bits(writes, method):
    payloads, context = encode_chain(writes, method)
    outs = decode_every_way(payloads, writes, context)
    assert [out.tobytes() for out in outs] == [tile.tobytes() for tile in writes]


@settings(max_examples=400)
@given(chains(["f4", "f8"]), methods, st.sampled_from([2, 0.1, 1e-3, 1e-3, 1e-6, 3e-7, 1e-15]))
def test_lossy_values_keep_the_bound_and_specials_stay(writes, method, fraction):
    bounds = bounds_for(writes, fraction)
    payloads, context = encode_chain(writes, method, bounds)
    outs = decode_every_way(payloads, writes, context)
    for tile, out, bound in zip(writes, outs, bounds, strict=True):
        finite = np.isfinite(tile)
        assert out[~finite].tobytes() == tile[~finite].tobytes()
        assert not out[tile == 0].any()
        assert (np.abs(out[finite].astype(np.longdouble) - tile[finite]) <= bound).all()


@settings(max_examples=200)
@given(chains(), methods, st.sampled_from([0, 1e-3]))
def test_portable_code_writes_the_same_bytes(writes, method, bound):
    usual = encode_chain(writes, method, [bound] * len(writes))
    with portable():
        assert encode_chain(writes, method, [bound] * len(writes)) == usual


@settings(max_examples=200)
@given(chains(), methods, st.integers(0, 99))
def test_strides_and_alignment_change_nothing(writes, method, seed):
    tile = writes[0]
    source, wanted = inside_larger(tile, seed)
    payload, _ = _native.encode_tile(source, method)
    assert payload == _native.encode_tile(tile, method)[0]
    for decode in (_native.decode_tile, _tiles.decode):
        target, memory = inside_larger(np.zeros_like(tile), seed)
        decode(payload, target, None)
        assert memory.tobytes() == wanted.tobytes()


@settings(max_examples=200)
@given(chains(), methods, st.sampled_from([0, 0.01]))
def test_tile_that_is_used_in_place_leaves_its_source_and_its_neighbours_alone(
    writes, method, bound
):
    three = np.stack([writes[0]] * 3)
    before = three.tobytes()
    payload, _ = _native.encode_tile(three[1, ...], method, bound)
    assert three.tobytes() == before
    _native.decode_tile(payload, three[1, ...])
    assert three[0].tobytes() == three[2].tobytes() == writes[0].tobytes()


@pytest.mark.parametrize("dtype", ["i2", "f4", "i8", "c8"])
@pytest.mark.parametrize("shape", [(7, 1024), (2, 33), (5, 11), (41, 50), (30, 3)])
def test_transposed_table_codes_as_its_copy_does(dtype, shape):
    table = np.arange(math.prod(shape)).astype(dtype).reshape(shape[::-1]).T
    payload, out = _native.encode_tile(table, FAST)[0], np.empty_like(table)
    assert payload == _native.encode_tile(table.copy(), FAST)[0]
    _native.decode_tile(payload, out)
    assert np.array_equal(out, table)


@settings(max_examples=200)
@given(chains(REALS), methods, st.integers(0, 99), st.sampled_from([0, 0.1]))
def test_range_is_that_of_the_finite_values(writes, method, seed, bound):
    tile, _ = inside_larger(writes[0], seed)
    finite = tile[np.isfinite(tile)].tolist()
    wanted = (min(finite, default=None), max(finite, default=None), tile.size - len(finite))
    assert _native.value_range(tile) == wanted
    assert _native.encode_tile(tile, method, bound)[1] == wanted


@settings(max_examples=300)
@given(chains(), st.sampled_from([FAST, SMALL]), st.sampled_from([0, 0.01]), st.integers(0, 2**32))
def test_decoders_agree_on_damaged_payloads(writes, method, bound, seed):
    rng, like = np.random.default_rng(seed), writes[0]
    *earlier, last = encode_chain(writes, method, [bound] * len(writes))[0]
    context, history = bytearray(_native.context_size(like)), []
    decode_chain(earlier, like, _native.decode_tile, context)
    decode_chain(earlier, like, _tiles.decode, history)
    control = min(5 + int.from_bytes(last[1:5], "little"), len(last) - 1)
    for _ in range(6):
        damaged, results = bytearray(last), []
        place = rng.choice([rng.integers(len(last)), control + rng.integers(16), rng.integers(5)])
        damaged[place % len(last)] ^= 1 << rng.integers(8)
        damaged = bytes(damaged[: rng.integers(len(last))] if rng.random() < 0.1 else damaged)
        for decode, state in ((_native.decode_tile, context), (_tiles.decode, history)):
            try:
                results.append(decode_chain([damaged], like, decode, state.copy())[0].tobytes())
            except Malformed:
                results.append(None)
        assert results[0] == results[1]


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("shape", [(75,), (2100,), (3, 70), (9, 10), (9, 13, 37), (10, 3, 3)])
def test_decoders_agree_on_every_order_of_differences(dtype, shape):
    # After 5 components, even a short axis belongs to the plane.
    tile = np.random.default_rng(0).integers(-4096, 4096, (*shape, 5), dtype)
    payload = bytearray(_native.encode_tile(tile, FAST)[0])
    header = 5 + int.from_bytes(payload[1:5], "little")
    assert (payload[0], payload[header]) == (5, 1)
    for order in range(1, 9):
        layers, rows, columns = (min(order, side - 1) for side in (1, 1, *shape)[-3:])
        payload[header + 2 : header + 4] = layers << 4, rows | columns << 4
        decode_every_way([bytes(payload)], [tile], None)


@pytest.fixture
def drifting():
    rng = np.random.default_rng(0)
    start = rng.normal(size=(40, 50))
    return [(start + 1e-3 * step).astype("f4") for step in range(5)]


def test_passing_through_writes_moves_the_context_and_fills_nothing(drifting):
    *earlier, last = encode_chain(drifting, FAST)[0]
    context, out = new_context(drifting), np.zeros_like(drifting[0])
    for payload in earlier:
        _native.decode_tile(payload, out, context, False)
    assert not out.any()
    _native.decode_tile(last, out, context)
    assert np.array_equal(out, drifting[-1])


def test_predicted_tile_without_its_past_is_an_error(drifting):
    payload, out = encode_chain(drifting, FAST)[0][-1], np.empty_like(drifting[0])
    for decode, empty in ((_native.decode_tile, new_context(drifting)), (_tiles.decode, [])):
        for context in (None, empty):
            with pytest.raises(Malformed, match="predicted from a write that is missing"):
                decode(payload, out, context)


def test_values_at_rest_keep_their_bits_while_the_bound_wavers(drifting):
    writes = drifting[:1] * 4
    payloads, context = encode_chain(writes, FAST, [0.01, 0.00995, 0.0103, 0.01])
    assert len({out.tobytes() for out in decode_every_way(payloads, writes, context)}) == 1


def test_any_hint_is_harmless(drifting):
    rng, out = np.random.default_rng(0), np.empty_like(drifting[0])
    for _ in range(200):
        hint = bytearray(rng.integers(0, rng.choice([2, 4, 256]), _native.HINT_SIZE, np.uint8))
        _native.decode_tile(_native.encode_tile(drifting[0], FAST, 0, None, hint)[0], out)
        assert np.array_equal(out, drifting[0])


@pytest.mark.parametrize("decode", [_native.decode_tile, _tiles.decode])
class TestLiteralPayloads:
    def test_example_of_the_format_page(self, decode):
        out = np.empty(8, "i4")
        payload = bytes.fromhex("05 04000000 feabaaaa 01 00 00 10 64000000 02")
        decode(payload, out, None)
        assert out.tolist() == [100, 101, 102, 103, 104, 104, 104, 104]

    def test_byte_planes(self, decode):
        out = np.empty(100, "u2")
        decode(b"\x08" + zstandard.compress(b"\x01" * 100 + b"\x02" * 100), out, None)
        assert (out == 0x0201).all()

    def test_changes_between_rows(self, decode):
        out = np.empty((30, 10), "u1")
        decode(b"\x0a" + zstandard.compress(bytes(range(10)) + b"\x01" * 290), out, None)
        assert (out == np.arange(10) ^ np.arange(30)[:, None] % 2).all()

    @pytest.mark.parametrize("codec", [1, 4, 9, 11, 128])
    def test_other_codecs_are_refused(self, decode, codec):
        with pytest.raises(Malformed, match="codec is unknown"):
            decode(bytes([codec, 0, 0]), np.empty(2, "u1"), None)

    @pytest.mark.parametrize("size", [999, 1001, 1 << 24])
    def test_frame_of_the_wrong_size_is_refused(self, decode, size):
        with pytest.raises(Malformed):
            decode(b"\x07" + zstandard.compress(bytes(size)), np.empty(1000, "u1"), None)


@pytest.mark.parametrize(("dtype", "shape"), [("f4", (1024, 1024)), ("u1", (1,) * 63 + (1 << 22,))])
def test_largest_tiles_work(dtype, shape):
    tile = np.random.default_rng(0).normal(9, 2, shape).astype(dtype)
    for method in (FAST, SMALL):
        payload, out = _native.encode_tile(tile, method)[0], np.empty_like(tile)
        _native.decode_tile(payload, out)
        assert len(payload) < tile.nbytes
        assert np.array_equal(out, tile)


@pytest.mark.parametrize("tile", [np.empty((0, 3)), np.empty((1 << 22) + 1, "u1")])
def test_empty_or_oversized_box_is_no_tile(tile):
    with pytest.raises(ValueError, match="empty or larger than 4 MiB"):
        _native.encode_tile(tile, FAST)


@pytest.mark.parametrize("dtype", ["f2", ">f4", "S4", "g"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match="cannot hold items"):
        _native.encode_tile(np.zeros(8, dtype), FAST)


def test_context_of_another_tile_is_refused(drifting):
    with pytest.raises(ValueError, match="the context must be"):
        _native.encode_tile(drifting[0][1:], FAST, 0, new_context(drifting))


def test_failure_inside_zstd_reaches_the_caller(monkeypatch):
    class Exhausted:
        def compress(self, data):
            raise MemoryError("no room")

    monkeypatch.setattr(_zstd._contexts, "compressor", Exhausted())
    with pytest.raises(MemoryError, match="no room"):
        _native.encode_tile(np.tile([0.3, 7.1, -2.2], 1000), FAST)
