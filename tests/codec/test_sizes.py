import numcodecs
import numpy as np
import pytest

from benchmarks import solvers, workloads
from simlog._codec import _zstd

FAST, SMALL = 1, 2
SHAPE = (256, 512)
Y, X = np.indices(SHAPE)
SMOOTH = np.sin(X / 37 + np.cos(Y / 23)) * np.cos(Y / 51) + X * Y / 1e6
DISC = np.hypot(X - 200, Y - 100) < 90
RADIUS = np.hypot(X - 250.3, Y - 120.7)


def sparse(rng, share):
    return np.where(rng.random(SHAPE) < share, rng.normal(size=SHAPE), 0)


FLOATS = {
    "zeros": lambda rng: np.zeros(SHAPE),
    "constant": lambda rng: np.full(SHAPE, 0.3),
    "all NaN": lambda rng: np.full(SHAPE, np.nan),
    "disc": lambda rng: DISC * 0.3,
    "NaN disc": lambda rng: np.where(DISC, np.nan, SMOOTH),
    "NaN around": lambda rng: np.where(DISC, SMOOTH, np.nan),
    "NaN specks": lambda rng: np.where(rng.random(SHAPE) < 0.3, np.nan, SMOOTH),
    "fill value": lambda rng: np.where(DISC, 1e20, SMOOTH),
    "signed zeros": lambda rng: rng.normal(size=SHAPE) * DISC,
    "clipped": lambda rng: np.clip(SMOOTH, 0.01, 0.3),
    "terraces": lambda rng: np.round(SMOOTH, 1),
    "decimals": lambda rng: np.round(SMOOTH, 3),
    "noisy decimals": lambda rng: np.round(rng.normal(size=SHAPE), 2),
    "blocks": lambda rng: np.kron(rng.normal(size=(64, 128)), np.ones((4, 4))),
    "doubled rows": lambda rng: np.repeat(rng.normal(size=(128, 512)), 2, axis=0),
    "one in 1000": lambda rng: sparse(rng, 0.001),
    "one in 20": lambda rng: sparse(rng, 0.05),
    "one in 2": lambda rng: sparse(rng, 0.5),
    "random mask": lambda rng: rng.integers(0, 2, SHAPE),
    "palette": lambda rng: rng.choice(rng.normal(size=6), SHAPE),
    "large palette": lambda rng: rng.choice(rng.normal(size=1000), SHAPE),
    "normal": lambda rng: rng.normal(size=SHAPE),
    "uniform": lambda rng: rng.random(SHAPE),
    "noise about 1000": lambda rng: 1000 + rng.random(SHAPE),
    "smooth, then noise": lambda rng: np.where(Y < 128, SMOOTH, rng.normal(size=SHAPE)),
    "float16": lambda rng: SMOOTH.astype("f2"),
    "float16 noise": lambda rng: rng.normal(size=SHAPE).astype("f2"),
    "float32 noise": lambda rng: rng.normal(size=SHAPE).astype("f4"),
    "counts": lambda rng: rng.poisson(3, SHAPE),
    "columns": lambda rng: X / 511,
    "rows": lambda rng: Y / 255,
    "meshgrid": lambda rng: np.stack([X / 511, Y / 255], axis=-1),
    "ramp": lambda rng: np.linspace(0, 1, X.size),
    "whole ramp": lambda rng: np.arange(X.size),
    "checkers": lambda rng: (X + Y) % 2 * 0.7,
    "subnormal": lambda rng: SMOOTH * 1e-40,
    "subnormal noise": lambda rng: rng.random(SHAPE) * 1e-42,
    "bell": lambda rng: np.exp(-(RADIUS**2) / 300),
    "front": lambda rng: np.tanh((RADIUS - 80) / 3),
    "many magnitudes": lambda rng: 10 ** rng.uniform(-30, 30, SHAPE),
}
INTEGERS = {
    "zeros": lambda rng: np.zeros(SHAPE, int),
    "disc": lambda rng: DISC,
    "random mask": lambda rng: rng.integers(0, 2, SHAPE),
    "checkerboard": lambda rng: (X + Y) % 2,
    "checkers of 3": lambda rng: (X // 3 + Y // 3) % 2,
    "checkers of 8": lambda rng: (X // 8 + Y // 8) % 2,
    "stripes": lambda rng: X // 4 % 2,
    "rare": lambda rng: rng.random(SHAPE) < 0.002,
    "labels": lambda rng: rng.integers(0, 2**31, 30)[np.round(SMOOTH * 10).astype(int)],
    "random labels": lambda rng: rng.choice(rng.integers(0, 2**31, 5), SHAPE),
    "ids": lambda rng: np.arange(X.size),
    "shuffled ids": lambda rng: rng.permutation(X.size),
    "sorted ids": lambda rng: np.cumsum(rng.integers(1, 4, X.size)),
    "ids with a rank": lambda rng: (
        rng.integers(0, 256, X.size) + (rng.integers(0, 2, X.size) << 24)
    ),
    "cells": lambda rng: np.arange(40000)[:, None] + [0, 1, 200],
    "bytes": lambda rng: rng.integers(0, 256, SHAPE),
    "image": lambda rng: np.round(SMOOTH * 100 + 120),
    "outliers": lambda rng: np.where(rng.random(SHAPE) < 0.03, 2**30, rng.integers(0, 4, SHAPE)),
    "noise": lambda rng: rng.integers(-(2**63), 2**63, SHAPE),
}
CASES = [(name, dtype) for name in FLOATS for dtype in ("f4", "f8", "c8")]
CASES += [(name, dtype) for name in INTEGERS for dtype in ("?", "u1", "i2", "i4", "i8")]


def blosc_size(array):
    return len(
        numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE).encode(np.ascontiguousarray(array))
    )


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_default_is_at_most_2_percent_larger_than_blosc(encode_leaf, name, dtype):
    make = (FLOATS if np.dtype(dtype).kind in "fc" else INTEGERS)[name]
    values = make(np.random.default_rng(0))
    leaf = (values.astype(int) if make is INTEGERS.get(name) else values).astype(dtype)
    assert encode_leaf([leaf], FAST)[1] <= 1.02 * blosc_size(leaf)


@pytest.mark.parametrize("period", [(16, 16), (1, 100), (3, 5)])
def test_pattern_is_stored_once_in_each_tile(encode_leaf, period):
    cell = np.random.default_rng(0).normal(size=period).astype("f4")
    payloads, _ = encode_leaf([cell[Y % period[0], X % period[1]]], FAST)
    assert max(map(len, payloads)) < cell.nbytes + 256


@pytest.fixture(scope="module")
def flow():
    frames = workloads.turbulence(size=128, frames=8)
    return {name: [frame[name] for frame in frames] for name in frames[0]}


def test_default_is_smaller_than_blosc_on_a_flow_without_calling_zstd(
    encode_leaf, flow, monkeypatch
):
    monkeypatch.setattr(_zstd._contexts, "compressor", None)
    ours = sum(encode_leaf(writes, FAST)[1] for writes in flow.values())
    assert 1.15 * ours < sum(blosc_size(leaf) for writes in flow.values() for leaf in writes)


@pytest.mark.parametrize("fraction", [0.0, 1e-3])
@pytest.mark.parametrize("solver", solvers.ALL)
def test_keyframes_shrink_neighbouring_steps(encode_leaf, solver, fraction):
    frames = solvers.frames(solver(small=True), count=8)
    leaves = [[frame[name] for frame in frames] for name in frames[0]]
    alone, chained = (
        sum(encode_leaf(writes, SMALL, fraction, keyframes)[1] for writes in leaves)
        for keyframes in (1, 8)
    )
    assert chained < 0.97 * alone


def test_write_that_repeats_the_last_costs_almost_nothing(encode_leaf, flow):
    for fraction in (0.0, 1e-3):
        payloads, _ = encode_leaf([flow["vorticity"][0]] * 4, FAST, fraction, keyframes=4)
        assert max(map(len, payloads[1:])) < 32 < len(payloads[0])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_smooth_lossy_keyframe_takes_well_under_a_bit_a_value(encode_leaf, dtype):
    # Rounding each value alone leaves over a bit of noise that nothing predicts.
    _, size = encode_leaf([SMOOTH.astype(dtype)], FAST, 1e-3, keyframes=8)
    assert 8 * size < 0.6 * SMOOTH.size
