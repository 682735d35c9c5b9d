import keras
import numpy as np
import pytest
import tensorflow as tf

from simlog.errors import InputTypeError


def test_watched_tensors_and_sparse_gradients_are_stored(through_a_scene):
    x = tf.Variable([1.0, 2.0, 3.0])
    with tf.GradientTape() as tape:
        y = tf.gather(x, [2, 2]) ** 2
        assert through_a_scene(y).tolist() == [9, 9]
    gradient = tape.gradient(y, x)
    assert isinstance(gradient, tf.IndexedSlices)
    assert through_a_scene(gradient).tolist() == [0, 0, 12]


def test_a_template_gets_new_variables_of_its_kind(through_a_scene):
    def state(value):
        return [
            tf.Variable([value], trainable=False),
            keras.Variable(np.float32([value]), name="w"),
        ]

    template = state(0.0)
    restored = through_a_scene(state(2.0), template)
    for back, old in zip(restored, template, strict=True):
        assert (type(back), back.trainable, back.name) == (type(old), old.trainable, old.name)
        assert (back.numpy().tolist(), old.numpy().tolist()) == ([2], [0])
    assert tf.is_tensor(through_a_scene(np.ones(2), tf.TensorSpec([None])))


def test_strings_come_back_whole_or_are_refused(through_a_scene):
    texts = [tf.constant(["é", "", "a\0b"]), tf.constant("one")]
    many, one = through_a_scene(texts, texts)
    assert (many.numpy().tolist(), one.numpy()) == (["é".encode(), b"", b"a\0b"], b"one")
    with pytest.raises(InputTypeError, match="end in zero bytes"):
        through_a_scene(tf.constant("a\0"))


def test_values_without_numbers_are_refused_by_name(through_a_scene):
    def refused(value, reason="belongs to a graph"):
        with pytest.raises(InputTypeError, match=f"leaf 'u'.*{reason}"):
            through_a_scene({"u": value})

    variable = tf.Variable(1.0)
    refused(variable.handle, "dtype resource")
    tf.function(lambda x: [refused(x), refused(variable)], autograph=False)(tf.ones(2))
    with tf.Graph().as_default():
        symbolic = [tf.ones(2), tf.Variable(1.0), tf.compat.v1.Variable(1.0, use_resource=False)]
    for value in symbolic:
        refused(value)
