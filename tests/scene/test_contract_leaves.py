"""What goes in comes out, in both stores."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from simlog import SimlogError

RECORD = np.dtype([("id", ">i2"), ("at", "f4", (3,)), ("inner", [("t", "M8[s]"), ("n", "U2")])])
PADDED = np.dtype([("a", "u1"), (("title", "b"), "f8")], align=True)
DTYPES = [*"?bBhHiIlLefdgFDG", ">f4", ">i8", ">c16", "M8[ns]", "m8[3D]", "S3", "U3", ">U2", "V5"]


def arrays(count):
    numbers = np.arange(count) % 50
    result = {f"d{n}": numbers.astype(code) for n, code in enumerate(DTYPES) if code != "V5"}
    result["void"] = np.frombuffer(bytes(range(5)) * count, "V5")
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"):
        result[name] = (numbers % 7).astype(getattr(ml_dtypes, name))
    for name, dtype in {"record": RECORD, "padded": PADDED}.items():
        result[name] = np.zeros(count, dtype)
        result[name][dtype.names[0]] = numbers
    return result


@pytest.mark.parametrize("compression", ["none", "fast", "small"])
def test_every_dtype_keeps_its_bits(create, compression, reopened, assert_same):
    scene = create(compression=compression)
    frames = [arrays(count) for count in (0, 3, 5000)]
    frames.append({name: array[1, ...] for name, array in frames[1].items()})
    for frame in frames:
        scene.write(frame)
    stored = reopened(scene)
    for number, frame in enumerate(frames):
        assert_same(stored.read(frame=number), frame)


@pytest.mark.parametrize("side", [4, 40, 90])
def test_any_memory_order_comes_back_in_the_same_shape(scene, side, reopened, assert_same):
    cube = np.random.default_rng(0).integers(0, 9, (side,) * 3).astype(float)
    state = {
        "fortran": np.asfortranarray(cube),
        "strided": cube[::-2, 1:, ::3],
        "broadcast": np.broadcast_to(cube[0], cube.shape),
        "ones": cube[None, :1, ..., None],
        "empty": cube[:, :0],
    }
    scene.write(state)
    assert_same(reopened(scene).read(), state)


def test_python_values_come_back_as_such(scene, reopened, assert_same):
    state = {
        "ints": [0, -1, 2**63 - 1, -(2**63), 2**63, -(2**63) - 1, 10**5000],
        "floats": (1.5, -0.0, float("nan"), float("inf")),
        "others": [True, 1 + 2j, None, "", "ρ\0", "\ud800", "x" * 9000, b"", b"\xff\0"],
        "numpy": [np.float32(1), np.float64(2), np.bool(1), np.str_("a"), np.datetime64("2020")],
        "wide": np.array([["a\0", "long " * 9]], np.dtypes.StringDType()),
        "empty": [{}, [], ()],
    }
    scene.write(state)
    assert_same(reopened(scene).read(), state)


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_generator_continues_its_stream(scene, bits, reopened):
    rng = np.random.Generator(getattr(np.random, bits)(5))
    rng.integers(9, size=3, dtype=np.uint32)  # This leaves half a word buffered.
    rng.spawn(1)
    scene.write({"rng": rng})
    restored = reopened(scene).read()["rng"]
    assert restored.integers(2**32, size=9, dtype=np.uint32).tolist() == list(
        rng.integers(2**32, size=9, dtype=np.uint32)
    )
    assert restored.spawn(1)[0].random() == rng.spawn(1)[0].random()


class WithUnits(np.ndarray):
    pass


@pytest.mark.parametrize(
    ("leaf", "reason"),
    [
        (np.array([1, None]), "Python objects"),
        (np.ones(2).view(WithUnits), "WithUnits holds more"),
        ({1, 2}, "a set is not"),
        ({frozenset(): 1}, "is not a str"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name_and_nothing_is_written(scene, leaf, reason):
    with pytest.raises(TypeError, match=f"'bad.0.*{reason}") as error:
        scene.write({"good": np.ones(2), "bad": [leaf]})
    assert isinstance(error.value, SimlogError)
    assert (scene.frames, scene.fieldnames) == ([], [])


def test_a_cycle_is_refused(scene):
    state = {"a": []}
    state["a"].append(state)
    with pytest.raises(ValueError, match="cycle"):
        scene.write(state)


@pytest.mark.parametrize("size", [3, 300_000])
def test_arrays_belong_to_the_caller_on_both_sides(scene, size):
    array = np.zeros(size)
    for value in range(3):
        array[:] = value
        scene.write({"a": array, "b": array})
    first = scene.read()
    first["a"] += 7
    assert first["a"].flags.aligned
    assert not first["b"].any()
    assert scene.read_frames("a")[:, -1].tolist() == [0, 1, 2]


states = st.recursive(
    hnp.arrays(hnp.scalar_dtypes(), hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from(["a", "b", "ρ", 7, None, True]), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=25)
@given(st.lists(states, min_size=1, max_size=4))
def test_random_states_round_trip(create, reopened, assert_same, frames):
    scene = create()
    for state in frames:
        scene.write(state)
    stored = reopened(scene)
    for number, state in enumerate(frames):
        assert_same(stored.read(frame=number), state)


@pytest.mark.parametrize(
    "region",
    [
        np.s_[3],
        np.s_[-1, 2],
        np.s_[1:4, :, ::2],
        np.s_[::-2],
        np.s_[4:0:-3, 1],
        np.s_[2:2],
        np.s_[..., 0],
        np.s_[[0, 3]],
        np.s_[1, 2, 3],
        np.s_[1, :, [0, 1]],
    ],
)
def test_a_region_equals_numpys_indexing(create, region, assert_same):
    rng = np.random.default_rng(0)
    shapes = {"packed": (5, 3, 4), "rows": (9, 5, 8000), "wide": (5, 3, 60_000)}
    state = {name: rng.integers(0, 9, shape).astype(float) for name, shape in shapes.items()}
    with create() as scene:
        scene.write(state)
        for name, array in state.items():
            assert_same(scene.read_array(name, 0, region=region), array[region])
        with pytest.raises(ValueError, match=r"region 5 of 'packed', of shape \(5, 3, 4\)"):
            scene.read_array("packed", 0, region=5)
