import os
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simlog import Relative, Scene, struct
from simlog.scene import store_of


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def wave(shape, dtype=np.float32):
    grids = np.meshgrid(*(np.linspace(0, 5, n) for n in shape), indexing="ij")
    return np.sin(sum(grids) + grids[0] ** 2).astype(dtype)


def stored(scene, name, frame=0):
    ((form,),) = store_of(scene).describe([frame], [name], sizes=True)
    return form.codecs, form.stored_bytes


@pytest.mark.parametrize("compression", ["fast", "small"])
def test_a_leaf_is_raw_where_compressing_does_not_pay(tmp_path, compression):
    noise = np.frombuffer(np.random.default_rng(0).bytes(80_000), np.int64)
    with Scene.create(tmp_path, compression=compression) as scene:
        scene.write({"noise": noise, "ramp": np.arange(10_000)})
    assert stored(scene, "noise") == ({"raw"}, 80_001)
    assert stored(scene, "ramp")[1] < 20_000


def test_small_beats_fast_and_a_tolerance_beats_both(tmp_path):
    sizes = []
    for options in ({}, {"compression": "small"}, {"tolerance": 1e-3}):
        with Scene.create(tmp_path, **options) as scene:
            scene.write(wave((200, 200, 2)))
        sizes.append(stored(scene, "unnamed")[1])
    assert sizes[0] > 1.1 * sizes[1] > 3 * sizes[2]


SHAPES = st.sampled_from(
    [(2100,), (50, 47), (30, 41, 2), (11, 13, 17), (1, 2100, 1), (3, 9, 9, 9, 3)]
)


@st.composite
def fields(draw):
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    limits = np.finfo(dtype)
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    shape = draw(SHAPES)
    base = [wave(shape, float), rng.uniform(-1, 1, shape), np.ones(shape)][draw(st.integers(0, 2))]
    extremes = [float(limits.smallest_subnormal) * 900, float(limits.tiny), float(limits.max)]
    scale = draw(st.sampled_from([1.0, 1.0, 1e-20, 1e20, *extremes]))
    offset = draw(st.sampled_from([0, 0, 1, 1e3, -1e6, 1e14]))
    with np.errstate(all="ignore"):
        field = ((base + offset) * scale).astype(dtype)
    for special in draw(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, -0.0, limits.max]))):
        field.flat[rng.integers(field.size, size=draw(st.sampled_from([1, 900, 90_000])))] = special
    return field, scale


@settings(max_examples=400)
@given(fields(), st.sampled_from([3, 0.1, 1e-3, 1e-5, 3e-7, 1e-12, 1e-15]), st.booleans())
def test_the_bound_holds_for_every_value(tmp_path, drawn, fraction, relative):
    field, scale = drawn
    finite = np.isfinite(field)
    absolute = min(fraction * scale, 1e308)
    with (
        warnings.catch_warnings(),
        Scene.create(tmp_path, tolerance=Relative(fraction) if relative else absolute) as scene,
    ):
        warnings.simplefilter("error")
        scene.write(field)
        result = scene.read()
    scene.remove()
    assert (result.dtype, result.shape) == (field.dtype, field.shape)
    assert result[~finite].tobytes() == field[~finite].tobytes()
    if finite.any():
        wanted, got = field[finite].astype(np.longdouble), result[finite].astype(np.longdouble)
        span = Fraction(float(wanted.max())) - Fraction(float(wanted.min()))
        worst = np.abs(got - wanted).argmax()
        error = abs(Fraction(float(got[worst])) - Fraction(float(wanted[worst])))
        assert error <= (span * Fraction(fraction) if relative else Fraction(absolute))


@settings(max_examples=150)
@given(fields(), st.sampled_from(["same", "i2", "u8", "f2", "c8", "c16", "u1", "m8[s]"]))
def test_small_is_lossless(tmp_path, drawn, dtype):
    with warnings.catch_warnings(action="ignore"):
        field = drawn[0] if dtype == "same" else (np.tile(drawn[0], 2) * 99).astype(dtype)
    with Scene.create(tmp_path, compression="small") as scene:
        scene.write(field)
        assert scene.read().tobytes() == field.tobytes()
    scene.remove()


def test_non_finite_values_do_not_cost_a_leaf_its_compression(tmp_path):
    field = wave((300, 1000))
    field[100:150, 200:300] = np.nan
    with Scene.create(tmp_path, tolerance=Relative(1e-3)) as scene:
        scene.write(field)
    assert stored(scene, "unnamed")[1] < field.nbytes / 8
    np.testing.assert_allclose(scene.read(), field, rtol=0, atol=2e-3)


def test_only_the_named_floating_point_variables_lose_anything(tmp_path):
    field = wave((64, 64))
    state = {
        "v": {"x": field, "y": field, "ids": np.arange(5000), "t": 0.123, "t0": np.array(0.123)},
        "vx": field,
        "rng": np.random.Generator(np.random.MT19937(0)),
    }
    tolerance = {"v": 0.1, "v.y": 0}
    with Scene.create(tmp_path, tolerance=tolerance) as scene:
        scene.write(state)
        scene.write(state, exact=True)
        scene.write_static({"v": {"mesh": field}})
    with Scene.at(scene.path) as resumed:
        assert resumed.tolerance == tolerance
        resumed.write(state)
    with Scene.at(scene.path, tolerance=None) as exact:
        exact.write(state)
    state["v"]["mesh"] = field
    changed = [struct.compare([exact.read(frame=n), state]) for n in range(4)]
    assert changed == [{"v.x"}, set(), {"v.x"}, set()]


def test_a_misspelt_name_in_the_tolerance_is_pointed_out(tmp_path):
    scene = Scene.create(tmp_path, tolerance={"velocty": 0.1, "later": 0.1})
    with scene, pytest.warns(match="'velocty'.*Did you mean 'velocity'") as caught:
        scene.write({"velocity": 1})
    assert [warning.filename for warning in caught] == [__file__]


def test_threads_change_no_byte(tmp_path, monkeypatch):
    field, sizes = wave((40, 200, 200)), []
    for threads in ("1", "3"):
        monkeypatch.setenv("SIMLOG_THREADS", threads)
        with Scene.create(tmp_path) as scene:
            scene.write(field)
        assert scene.read().tobytes() == field.tobytes()
        sizes.append(stored(scene, "unnamed"))
    assert sizes[0] == sizes[1]
    monkeypatch.setenv("SIMLOG_THREADS", "many")
    with pytest.raises(ValueError, match="SIMLOG_THREADS must be"):
        scene.read()
