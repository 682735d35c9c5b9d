import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import simlog.tf
from simlog import Dataset, Scene, struct


@dataclasses.dataclass(frozen=True)
class Fluid:
    density: object
    velocity: object
    spacing: float = struct.constant(0.5)
    forcing: object = struct.constant(np.sin)

    def __validate__(self):
        if np.ndim(self.density) != 1:
            raise ValueError("density must be one row of cells")


@pytest.fixture
def fluid():
    """Makes a state whose values tell its frame."""

    def make(frame=0):
        return Fluid(np.full(4, frame, np.float32), (np.full((4, 2), -frame, np.float64),))

    return make


@pytest.fixture
def recorded(tmp_path, fluid):
    """One scene with the frames 0 to 9."""
    with Scene.create(tmp_path / "data") as scene:
        for frame in range(10):
            scene.write(fluid(frame))
    return Dataset.load(tmp_path / "data")


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def scene(tmp_path):
    with Scene.create(tmp_path / "runs") as scene:
        yield scene


@pytest.fixture
def session(graph, scene):
    with simlog.tf.Session(scene) as session:
        yield session
