"""Trains a TensorFlow graph on recorded scenes, through a dataset handle.

    python scenes/graph_training.py [directory]

It records heat that drifts and spreads on a ring, and learns the stencil that advances it. The same
graph runs on training and on validation data; only the fed handle differs.
"""

import argparse
import os
from typing import Any

import numpy as np
import tensorflow as tf

import simlog
import simlog.tf

CELLS = 64
DRIFT = 0.6  # cells per frame
DIFFUSIVITY = 0.3  # cells² per frame
REACH = 3  # of the learned stencil, in cells to each side
WINDOW = 3  # frames: one to start from, and two to predict


def record(directory: str, scenes: int = 16, frames: int = 24) -> None:
    """Exact solutions of the advection-diffusion equation, from random starts."""
    k = 2 * np.pi * np.fft.rfftfreq(CELLS)
    advance = np.exp(-1j * k * DRIFT - DIFFUSIVITY * k**2)
    for seed in range(scenes):
        spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=CELLS)) * np.exp(-(k**2) / 2)
        with simlog.Scene.create(directory, properties={"seed": seed}) as scene:
            for frame in range(frames):
                scene.write({"heat": np.fft.irfft(spectrum * advance**frame).astype(np.float32)})


def rollout_loss(frames: list[Any], stencil: Any) -> Any:
    """Start from the first frame, and compare each prediction with the recorded frame."""
    heat, errors = frames[0]["heat"], []
    for target in frames[1:]:
        with tf.name_scope("predict"):
            ring = tf.concat([heat[:, -REACH:], heat, heat[:, :REACH]], axis=1)
            heat += tf.nn.conv1d(ring[..., None], stencil[:, None, None], 1, "VALID")[..., 0]
            errors.append(heat - target["heat"])
    with tf.name_scope("loss"):
        return simlog.losses.l2_loss(errors)


def main(directory: str, steps: int = 400) -> str:
    data = os.path.join(directory, "data")
    if not os.path.exists(data):
        record(data)
    parts = simlog.Dataset.load(data).split(0.75, 0.25)
    state = simlog.Scene.list(data)[0].read()
    with (
        simlog.Scene.create(directory, properties={"steps": steps}) as scene,
        tf.Graph().as_default(),
        simlog.tf.Session(scene) as session,
    ):
        frames, feeding = simlog.tf.build_graph_input(state, "dataset_handle", frames=WINDOW)
        stencil = tf.Variable(tf.zeros(2 * REACH + 1), name="stencil")
        loss = rollout_loss(frames, stencil)
        update = tf.compat.v1.train.AdamOptimizer(0.02).minimize(loss)
        session.initialize_variables()

        readers = [simlog.BatchReader(part, feeding["names"], frames=WINDOW) for part in parts]
        handle = feeding["iterator_handle"]
        training = {handle: session.reader_handle(readers[0], 16, shuffle=True)}
        validation = {handle: session.reader_handle(readers[1], len(readers[1]))}

        def train(first: int, last: int) -> None:
            for step in range(first, last):
                if step % 20 == 0:
                    value = session.run(loss, validation, "validation", step, {"loss": loss})
                    print(f"step {step:4}  validation loss {value:.2e}")
                session.run(update, training, "train", step, {"loss": loss})

        # Tracing slows the runs, and the first ones are busy optimising the graph.
        train(0, steps - 5)
        with session.profiler() as profiler:
            train(steps - 5, steps)
        session.save()
        print("Learned stencil:", session.run(stencil).round(3))
    print(f"{profiler.table(5)}\nTrace: {profiler.path}\nSee it: simlog board {scene.path}")
    return scene.path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a TensorFlow graph on recorded scenes.")
    parser.add_argument("directory", nargs="?", default="runs/graph_training")
    main(parser.parse_args().directory)
