"""What holds alike for JAX, torch and TensorFlow."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch

from simlog import EventReader, Scene, SummaryWriter
from simlog.data import NormalizedStream
from simlog.errors import InputTypeError

# Each makes the library's array by the library's own cast, so no adapter has a hand in it.
MAKE = {
    "jax": lambda values, dtype: jnp.array(values).astype(dtype),
    "torch": lambda values, dtype: torch.tensor(values).to(getattr(torch, dtype)),
    "tensorflow": lambda values, dtype: tf.cast(tf.constant(values), tf.as_dtype(dtype)),
}
NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
VALUES = [[0.0, 1.0, 2.0], [3.0, 6.0, 96.0]]

pytestmark = pytest.mark.parametrize("make", MAKE.values(), ids=MAKE)


@pytest.mark.parametrize("format", ["log", "npz"])
def test_values_and_dtypes_survive(through_a_scene, assert_same, make, format):
    dtypes = ["float32", "float16", "int32", "uint8", "bool", "complex64", *NARROW]
    forms = {"matrix": VALUES, "scalar": 6.0, "empty": [[]]}
    state = {d: {form: make(values, d) for form, values in forms.items()} for d in dtypes}
    wanted = {
        d: {
            form: np.array(values).astype(getattr(ml_dtypes, d, d))
            for form, values in forms.items()
        }
        for d in dtypes
    }
    assert_same(through_a_scene(state, format=format), wanted)

    template = {dtype: dict.fromkeys(forms, make(0.0, "float32")) for dtype in dtypes}
    restored = through_a_scene(wanted, template, format=format)
    for dtype in dtypes:
        for form, written in state[dtype].items():
            back = restored[dtype][form]
            assert (type(back), back.dtype) == (type(written), written.dtype)
    assert_same(through_a_scene(restored), wanted)


def test_numpy_scalars_and_other_byte_orders_become_the_templates_kind(through_a_scene, make):
    template = make(0.0, "float32")
    scalar, swapped = through_a_scene([np.float32(2), np.array([1, 2], ">f4")], [template] * 2)
    assert type(scalar) is type(swapped) is type(template)
    assert (float(scalar), np.asarray(swapped).tolist()) == (2, [1, 2])


def test_a_dtype_that_the_library_lacks_names_the_leaf(through_a_scene, make):
    with pytest.raises(InputTypeError, match="Cannot read the leaf 'when'"):
        through_a_scene({"when": np.zeros(2, "M8[s]")}, {"when": make(0.0, "float32")})


@pytest.mark.parametrize("dtype", ["float32", *NARROW])
def test_summaries_take_the_arrays(tmp_path, make, dtype):
    with SummaryWriter(tmp_path) as writer:
        writer.scalar("one", make(6.0, dtype), make(3, "int32"))
        writer.histogram("values", make(VALUES, dtype), 3)
        writer.log({"two": make(96.0, dtype), "field": make([[1.0, 2.0] * 4] * 8, dtype)}, 3)
    run = EventReader(tmp_path)
    assert [(p.step, p.value) for p in run.scalars("one") + run.scalars("two")] == [(3, 6), (3, 96)]
    assert len(run.histograms("values")) == len(run.images("field")) == 1


def test_times_and_properties_take_the_arrays(tmp_path, make):
    with Scene.create(tmp_path, properties={"box": make([1.0, 2.0], "float32")}) as scene:
        scene.write({"u": 1}, frame=make(4, "int32"), time=make(0.5, "bfloat16"))
        assert (scene.frames, scene.times, scene.properties) == ([4], [0.5], {"box": [1, 2]})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_undoing_a_normalisation_stays_in_the_library(make, dtype):
    values = make(VALUES, dtype)
    stream = NormalizedStream("u", {"mean": [1, 2, 0], "std": [2, 2, 0.5]})
    result = stream.inverse(values)
    assert type(result) is type(values) and result.dtype in (
        values.dtype,
        make(0.0, "float32").dtype,
    )
    assert [[float(one) for one in row] for row in result] == [[1, 4, 1], [7, 14, 48]]
    assert [float(one) for one in gradient(stream.inverse, values)[0]] == [2, 2, 0.5]


def gradient(function, x):
    """Of the sum of `function(x)`."""
    if isinstance(x, jax.Array):
        return jax.grad(lambda x: function(x).sum())(x)
    if isinstance(x, torch.Tensor):
        return torch.autograd.grad(function(x.requires_grad_()).sum(), x)[0]
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)
