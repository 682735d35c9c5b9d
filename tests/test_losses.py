import dataclasses
import itertools
import logging

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch

from simlog import struct
from simlog.arrays import to_numpy
from simlog.errors import InputError, InputTypeError
from simlog.losses import frequency_loss, l1_loss, l2_loss, l_n_loss

CONVERT = {"numpy": np.asarray, "jax": jnp.asarray, "torch": torch.tensor, "tf": tf.constant}
LIBRARIES = [*CONVERT, "jit", "graph"]
LOSSES = {
    "l1": l1_loss,
    "l2": l2_loss,
    "l3": lambda x: l_n_loss(x, 3),
    "frequency": lambda x: frequency_loss(x, 3),
}


def evaluate(library, loss, x):
    if library == "jit":
        return np.asarray(jax.jit(loss)(x))
    if library != "graph":
        return to_numpy(loss(struct.map(CONVERT[library], x)))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = struct.map(lambda a: tf.compat.v1.placeholder(a.dtype, [None] * a.ndim), x)
        feeds = dict(zip(struct.flatten(inputs), struct.flatten(x), strict=True))
        return np.asarray(session.run(loss(inputs), feeds))


def gradient(library, loss, x):
    if library == "jax":
        return np.asarray(jax.grad(loss)(jnp.asarray(x)))
    if library == "torch":
        leaf = torch.tensor(x, requires_grad=True)
        loss(leaf).backward()
        return leaf.grad.numpy()
    if library == "graph":
        return evaluate("graph", lambda leaf: tf.gradients(loss(leaf), leaf)[0], x)
    leaf = tf.Variable(x)
    with tf.GradientTape() as tape:
        value = loss(leaf)
    return tape.gradient(value, leaf).numpy()


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def frequency_by_definition(x, falloff):
    """One loss for each example, from the Fourier sums written out."""
    space = x.shape[1:-1]
    cells = np.indices(space).reshape(len(space), -1)
    values = x.reshape(len(x), -1, x.shape[-1])
    total = np.zeros(len(x))
    for waves in itertools.product(*(range(-(n // 2), n - n // 2) for n in space)):
        k = np.divide(waves, space)
        amplitude = np.einsum("bsc,s->bc", values, np.exp(-2j * np.pi * k @ cells))
        total += (abs(amplitude) ** 2).sum(1) * np.exp(-0.5 * (k @ k) * falloff**2)
    return total


@pytest.mark.parametrize("library", LIBRARIES)
def test_losses_give_the_values_worked_by_hand(library):
    x = {"a": np.float32([[1, -2], [3, -4]]), "b": [np.float32([-5, 6])]}
    for loss, expected in [
        (l1_loss, 10.5),
        (lambda x: l1_loss(x, batch_norm=False), 21),
        (lambda x: l1_loss(x, reduce_batches=False), [8, 13]),
        (l2_loss, 91 / 4),
        (lambda x: l2_loss(x, batch_norm=False), 91 / 2),
        (lambda x: l_n_loss(x, 3), 47 / 6),
        (lambda x: l_n_loss(x, np.float64(4), False), 2275 / 4),
    ]:
        value = evaluate(library, loss, x)
        assert value.dtype == np.float32
        np.testing.assert_allclose(value, np.float32(expected), rtol=1e-6, strict=True)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("shape", [(2, 7, 1), (3, 4, 5, 2), (2, 2, 3, 2, 3, 1)])
def test_frequency_loss_follows_its_definition(library, shape):
    x = random(*shape)
    each = evaluate(library, lambda x: frequency_loss(x, 3, reduce_batches=False), x)
    np.testing.assert_allclose(each, frequency_by_definition(x, 3), rtol=1e-4)
    mean = evaluate(library, frequency_loss, [x, x])
    np.testing.assert_allclose(mean, 2 * frequency_by_definition(x, 100).mean(), rtol=1e-4)


@pytest.mark.parametrize("library", ["jax", "torch", "tf", "graph"])
@pytest.mark.parametrize("name", LOSSES)
def test_gradients_match_finite_differences_and_vanish_at_zero(library, name):
    loss, x = LOSSES[name], random(2, 4, 3, 1)
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    expected = [(loss(x + step) - loss(x - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient(library, loss, x).ravel(), expected, rtol=1e-3, atol=1e-4)
    np.testing.assert_array_equal(gradient(library, loss, np.zeros_like(x)), 0)


@pytest.mark.parametrize("library", [*CONVERT, "graph"])
@pytest.mark.parametrize(("dtype", "value"), [("f2", 300), ("i1", -128), ("u1", 200), ("?", 1)])
def test_narrow_types_do_not_overflow(library, dtype, value):
    x = np.full((2, 512, 1), value, dtype)
    expected = [512 * abs(value), 256 * value**2, 512 * value**3 / 3, (512 * value) ** 2]
    found = [evaluate(library, loss, x) for loss in LOSSES.values()]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_extended_floats_are_summed_in_single_precision(name):
    ones = np.ones((1, 1001), getattr(ml_dtypes, name))
    in_torch = torch.ones(1, 1001).to(getattr(torch, name))
    for x in (ones, jnp.asarray(ones), tf.constant(ones), in_torch):
        assert float(l1_loss(x)) == 1001


def test_half_precision_leaves_get_gradients_of_their_own_type():
    for library in ("jax", "torch", "tf"):
        found = gradient(library, l2_loss, np.full((2, 3), 300, np.float16))
        np.testing.assert_array_equal(found, np.full((2, 3), 150, np.float16), strict=True)


@pytest.mark.parametrize("library", CONVERT)
def test_complex_values_count_by_magnitude(library):
    x = np.complex64([[[3 + 4j], [0]]])
    assert evaluate(library, l1_loss, x) == 5
    assert evaluate(library, l2_loss, x) == 12.5
    assert evaluate(library, lambda x: frequency_loss(x, 0), x) == 50


@pytest.mark.parametrize("library", ["numpy", "torch", "tf"])
def test_the_widest_leaf_sets_the_precision(library):
    value = evaluate(library, l1_loss, [np.float32([1]), np.float64([1e-12])])
    assert value.item() == 1 + 1e-12


@pytest.mark.parametrize("library", ["jax", "torch", "tf"])
def test_numpy_leaves_join_a_framework_s_leaves(library):
    own = CONVERT[library](np.float32([[1], [2]]))
    value = l1_loss([np.array([10.0, 20.0]), own], reduce_batches=False)
    assert (type(value), value.dtype) == (type(own), own.dtype)
    assert to_numpy(value).tolist() == [11, 22]


def test_constants_and_none_are_left_out():
    @dataclasses.dataclass
    class Grid:
        data: np.ndarray
        mask: None = None
        spacing: float = struct.constant(7.0)

    assert l1_loss(Grid(np.ones((2, 3)))) == 3


def test_tf_function_takes_unknown_ranks_without_warnings(caplog):
    @tf.function(input_signature=[tf.TensorSpec(None), tf.TensorSpec([None, None, 1])])
    def losses(x, field):
        return l2_loss({"x": x}), l1_loss([x], reduce_batches=False), frequency_loss(field)

    with caplog.at_level(logging.WARNING):
        values = losses(tf.ones((2, 3, 4)), tf.ones((2, 4, 1)))
    assert [value.numpy().tolist() for value in values] == [6, [12, 12], 16]
    assert not caplog.records


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: l1_loss({"a": {"t": 1.0}}), InputError, "'a.t'.*no batch axis"),
        (lambda: l1_loss({"a": "text"}), InputTypeError, "'a'.*str"),
        (lambda: l1_loss({"a": object()}), InputTypeError, "'a'.*object"),
        (lambda: l1_loss({"a": tf.constant(["x"])}), InputTypeError, "'a'.*no plain numbers"),
        (lambda: l1_loss({"a": jax.random.key(0)}), InputTypeError, "'a'.*no plain numbers"),
        (lambda: l2_loss({"a": np.ones((0, 3))}), InputError, "'a'.*batch is empty"),
        (lambda: l1_loss({"a": None}), InputError, "no arrays"),
        (lambda: l1_loss([np.ones(1), np.ones(3)], True, False), InputError, "1 at '0', 3 at '1'"),
        (lambda: l1_loss([jnp.ones(1), torch.ones(1)]), InputTypeError, "Jax and Torch"),
        (lambda: l_n_loss(np.ones(2), 0), InputError, "greater than 0"),
        (lambda: l_n_loss(np.ones(2), "2"), InputTypeError, "n must be"),
        (lambda: frequency_loss(np.ones((2, 4, 1)), np.nan), InputError, "finite"),
        (lambda: frequency_loss({"u": np.ones((2, 8))}), InputError, r"'u'.*\(2, 8\).*channel"),
    ],
)
def test_bad_input_is_explained(call, error, text):
    with pytest.raises(error, match=text):
        call()
