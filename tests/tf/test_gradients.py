import numpy as np
import pytest
import tensorflow as tf

from simlog import struct
from simlog.errors import IncompatibleStructs, InputError, InputTypeError
from simlog.tf import Session, gradients, placeholder


@pytest.mark.parametrize("seed", range(3))
def test_gradients_match_finite_differences(session, seed):
    random = np.random.default_rng(seed)
    xs = placeholder({"a": (None,), "b": [(3, 3)]}, np.float64)
    a, b = xs["a"], xs["b"][0]
    y = {"wave": tf.sin(tf.linalg.matvec(b, a)), "more": (tf.gather(b, [0, 0]) ** 2, a[0] * a[1])}
    grad_y = {"more": (0.1, None), "wave": random.normal(size=3).astype(np.float32)}
    point = random.normal(size=12)

    def feeds(flat):
        return [(xs, {"a": flat[:3], "b": [flat[3:].reshape(3, 3)]})]

    def total(flat):
        out = session.run(y, feeds(flat))
        return out["wave"] @ grad_y["wave"] + 0.1 * out["more"][0].sum() + out["more"][1]

    found = session.run(gradients(y, xs, grad_y), feeds(point))
    assert struct.staticshape(found) == {"a": (3,), "b": [(3, 3)]}
    expected = [(total(point + step) - total(point - step)) / 2e-6 for step in 1e-6 * np.eye(12)]
    np.testing.assert_allclose(np.concatenate(struct.flatten(found), None), expected, atol=1e-7)


def test_unconnected_inputs_give_zeros_or_none(session):
    xs = {"used": tf.Variable(3.0), "free": tf.Variable([1.0]), "n": tf.constant(2), "fixed": 7.0}
    y = [xs["used"] ** 2 * tf.cast(xs["n"], tf.float32), xs["n"] + 1, xs["used"], None]
    session.initialize_variables()
    assert session.run(gradients(y, xs)) == {"used": 13, "free": [0], "n": 0, "fixed": None}
    found = session.run(gradients(y, xs, 2, unconnected="none"))
    assert found == {"used": 26, "free": None, "n": None, "fixed": None}


def test_python_weights_keep_double_precision_outside_the_graph_s_block():
    with tf.Graph().as_default():
        x = tf.constant(1, tf.float64)
        y = x * x
    with Session(None) as session:
        assert session.run(gradients(y, x, 0.1)) == 0.2


def test_gradients_work_in_a_tf_function(caplog):
    weight = tf.Variable(2.0)
    slopes = tf.function(lambda x: gradients({"y": weight * x**2}, [x, weight]))(tf.constant(3.0))
    assert [float(slope) for slope in slopes] == [12, 9]
    assert not caplog.records


def test_bad_input_is_explained():
    eager = tf.constant(1.0)
    with pytest.raises(InputTypeError, match="GradientTape"):
        gradients(eager, eager)
    with tf.Graph().as_default():
        x = placeholder((2,))
        with pytest.raises(InputTypeError, match="eager tensor at '1'"):
            gradients(x, [x, eager])
        with pytest.raises(IncompatibleStructs, match=r"missing \['y'\], extra \['z'\]"):
            gradients({"y": x}, x, {"z": 1.0})
        with pytest.raises(InputError, match="grad_y does not fit y at 'y'"):
            gradients({"y": x}, x, {"y": np.ones((3, 2))})
        with pytest.raises(InputError, match="'zero' or 'none'"):
            gradients(x, x, unconnected="skip")
