import collections

import numpy as np
import pytest
import tensorflow as tf

import simlog.tf
from simlog import BatchReader, Dataset, Scene, SourceStream, struct
from simlog.data import PaddedStream
from simlog.errors import InputError, InputTypeError


def frames_of(batches):
    return [np.asarray(batch)[:, 0].tolist() for batch in batches]


@pytest.mark.parametrize(
    ("last", "size", "count"), [("clip", None, 3), ("skip", 4, 2), ("wrap", 4, 3)]
)
def test_shapes_and_length_are_static(recorded, last, size, count):
    reader = BatchReader(recorded, {"rho": "density", "u": "velocity.0"}, frames=2)
    data = simlog.tf.dataset(reader, 4, last=last)
    assert data.element_spec == {
        "rho": tf.TensorSpec((size, 2, 4), tf.float32),
        "u": tf.TensorSpec((size, 2, 4, 2), tf.float64),
    }
    assert len(data) == count
    expected = list(reader.all_batches(4, last=last))
    assert struct.compare([list(data.as_numpy_iterator()), expected]) == set()


def test_each_pass_is_the_next_epoch(recorded):
    reader = BatchReader(recorded, "density")
    options = {"shuffle": True, "seed": 5, "shard": (1, 2)}
    data = simlog.tf.dataset(reader, 2, epoch=3, **options)
    expected = [frames_of(reader.all_batches(2, epoch=epoch, **options)) for epoch in (3, 4)]
    assert expected[0] != expected[1]
    assert [frames_of(data), frames_of(data)] == expected
    endless = simlog.tf.dataset(reader, 2, epoch=3, loop=True, **options)
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    assert frames_of(endless.take(6)) == expected[0] + expected[1]


def test_fields_become_containers_that_tf_data_knows(recorded, fluid):
    Extra = collections.namedtuple("Extra", "weight nothing")
    reader = BatchReader(recorded, [struct.names(fluid()), Extra(0.5, None)])
    state, extra = next(iter(simlog.tf.dataset(reader, 3)))
    assert struct.staticshape(state) == {"density": (3, 4), "velocity": ((3, 4, 2),)}
    assert (float(extra.weight), extra.nothing) == (0.5, None)


def test_padded_particles_and_text_pass(tmp_path):
    with Scene.create(tmp_path) as scene:
        for count in (1, 2, 3):
            scene.write({"x": np.ones((count, 2), np.float32), "label": "é" * count})
    padded = PaddedStream("x")
    reader = BatchReader(Dataset.load(tmp_path), (padded, padded.mask, "label"))
    data = simlog.tf.dataset(reader, 2)
    assert data.element_spec[0].shape == (None, None, 2)
    found = [(mask.tolist(), labels[-1].decode()) for _, mask, labels in data.as_numpy_iterator()]
    assert found == [([[True, False], [True, True]], "éé"), ([[True] * 3], "ééé")]


def test_keras_fits_it(recorded):
    x = SourceStream("density") / 10
    data = simlog.tf.dataset(BatchReader(recorded, [x, 2 * x + 1]), 4, shuffle=True)
    model = tf.keras.Sequential([tf.keras.layers.Dense(4, kernel_initializer="zeros")])
    model.compile(tf.keras.optimizers.SGD(0.8), "mse")
    losses = model.fit(data, epochs=12, shuffle=False, verbose=0).history["loss"]
    assert int(model.optimizer.iterations) == 36
    assert losses[-1] < losses[0] / 100


def test_bad_arguments_are_refused_at_once(recorded):
    with pytest.raises(InputTypeError, match="BatchReader, not a Dataset"):
        simlog.tf.dataset(recorded, 2)
    with pytest.raises(InputError, match="batch_size"):
        simlog.tf.dataset(BatchReader(recorded, "density"), 0)
    with pytest.raises(InputTypeError, match="object at 'extra'"):
        simlog.tf.dataset(BatchReader(recorded, {"x": "density", "extra": object()}), 2)


def test_crops_and_transforms_of_arrays_in_place_have_static_shapes():
    arrays = simlog.Dataset.open({"u": np.arange(256.0).reshape(4, 8, 8)}, time_axis=0)
    reader = simlog.BatchReader(
        arrays, "u", frames=2, crop=(3, 4), transform=lambda u, rng: (u[0], u[1] + rng.random())
    )
    dataset = simlog.tf.dataset(reader, 3, last="skip")
    assert [spec.shape for spec in dataset.element_spec] == [(3, 3, 4)] * 2
    for epoch in range(2):
        np.testing.assert_array_equal(*dataset, *reader.all_batches(3, epoch=epoch))
