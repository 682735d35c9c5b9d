"""Sobel edges and box blurs over a growing radius, as TensorBoard images with their graph.

    python scenes/image_filters.py [directory]

Each step is one radius. Three box blurs in a row come close to a Gaussian, and the `error` curves
say how close. Every step's run metadata is in the Graphs dashboard.
"""

import argparse
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import simlog
import simlog.tf

PASSES = 3
DESCRIPTIONS = {
    "edges/sobel": "Length of the **Sobel** gradient after the Gaussian blur, scaled to its "
    "maximum. Fine edges fade as the radius grows.",
    "blur/box_1": "One **box blur**: the mean of a square that reaches *radius* pixels each way.",
    "blur/box_2": "Two box blurs in a row, which make a tent filter.",
    "blur/box_3": "Three box blurs in a row, which are hard to tell from the Gaussian.",
    "blur/gaussian": "The **Gaussian** with the variance of three box blurs, r · (r + 1).",
}


def make_picture(size: int) -> NDArray[np.float32]:
    """Rings, a chessboard and a few discs on a colour ramp: [size, size, 3] in 0..1."""
    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]
    picture = np.stack([0.15 + 0.5 * x, 0.25 + 0.3 * y, 0.7 - 0.4 * x], axis=-1)
    distance = np.hypot(x - 0.3, y - 0.3)
    picture[(distance < 0.24) & (np.cos(500 * distance**2) > 0)] = (1.0, 0.95, 0.8)
    board = (abs(x - 0.7) < 0.2) & (abs(y - 0.7) < 0.2)
    picture[board] = ((x[board] // 0.1 + y[board] // 0.1) % 2)[:, None]
    for cx, cy, radius in [(0.78, 0.24, 0.13), (0.2, 0.78, 0.08), (0.37, 0.68, 0.03)]:
        picture[np.hypot(x - cx, y - cy) < radius] = (0.95, 0.3, 0.2)
    return picture.astype(np.float32)


def convolve(image: Any, kernel: Any) -> Any:
    """Filter both axes of [1, H, W, 3] with one odd kernel, mirroring it at the borders."""
    reach = tf.size(kernel) // 2
    image = tf.pad(image, [[0, 0], [reach, reach], [reach, reach], [0, 0]], "SYMMETRIC")
    weights = tf.tile(kernel[:, None, None] / tf.reduce_sum(kernel), [1, 3, 1])
    for along in (weights[:, None], weights[None, :]):
        image = tf.nn.depthwise_conv2d(image, along, [1, 1, 1, 1], "VALID")
    return image


def gaussian_blur(image: Any, radius: Any, passes: int) -> Any:
    """The Gaussian that has the variance of `passes` box blurs."""
    with tf.name_scope(f"gaussian_{passes}"):
        variance = tf.cast(passes * radius * (radius + 1), tf.float32) / 3
        offsets = tf.cast(tf.range(-5 * radius, 5 * radius + 1), tf.float32)
        return convolve(image, tf.exp(-(offsets**2) / (2 * variance)))


def build_filters(picture: Any, radius: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The filtered images by tag, and how far each number of box blurs is from its Gaussian."""
    images, errors = {}, {}
    blurred = picture[None]
    for passes in range(1, PASSES + 1):
        with tf.name_scope(f"box_{passes}"):
            blurred = convolve(blurred, tf.ones([2 * radius + 1]))
        gaussian = gaussian_blur(picture[None], radius, passes)
        images[f"blur/box_{passes}"] = blurred[0]
        with tf.name_scope("error"):
            errors[f"box_{passes}"] = tf.sqrt(tf.reduce_mean((blurred - gaussian) ** 2))
    images["blur/gaussian"] = gaussian[0]
    with tf.name_scope("sobel"):
        edges = tf.norm(tf.image.sobel_edges(tf.image.rgb_to_grayscale(gaussian)), axis=-1)
        images["edges/sobel"] = edges[0] / tf.reduce_max(edges)
    # Rounding can leave a white pixel just above 1.
    return {tag: tf.clip_by_value(image, 0, 1) for tag, image in images.items()}, errors


def main(directory: str, size: int = 192, radii: int = 8) -> str:
    picture = make_picture(size)
    with (
        simlog.Scene.create(directory, properties={"size": size}) as scene,
        tf.Graph().as_default(),
        simlog.tf.Session(scene) as session,
    ):
        inputs = simlog.tf.placeholder(
            {"picture": picture.shape, "radius": ()}, {"picture": np.float32, "radius": np.int32}
        )
        filtered, errors = build_filters(**inputs)
        writer = scene.summaries("filters")
        writer.image("original", picture, 0, description="The generated picture.")
        with session.profiler() as profiler:
            for radius in range(1, radii + 1):
                feeds = [(inputs, {"picture": picture, "radius": radius})]
                images = session.run(filtered, feeds, "filters", radius, {"error": errors})
                for tag, image in images.items():
                    writer.image(tag, image, radius, description=DESCRIPTIONS[tag])
    print(f"{profiler.table(5)}\nTrace: {profiler.path}\nSee it: simlog board {scene.path}")
    return scene.path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Image filters in a TensorFlow graph.")
    parser.add_argument("directory", nargs="?", default="runs/image_filters")
    main(parser.parse_args().directory)
