"""`describe`: what simlog takes a leaf for, as users see it."""

import dataclasses
import itertools
import math

import numpy as np

from simlog._model import Survey


@dataclasses.dataclass(frozen=True)
class LeafDescription:
    """What `Scene.describe` found. Pictures, statistics, scores and exports all go by the same.

    Attributes:
        name: The leaf.
        kind: "scalar" for one number, "curve" for one axis in space, "grid" for two or three,
            "points", "mesh" or "other".
        shape: Its shape. Where that changes, the first frame's, or a later one if that is tiny.
        dims: A name for each axis.
        components: A name for each of the values at one place, such as `("x", "y")`, and numbers
            as text where they have none. It is empty if there is no axis of components.
        units: Those of the values, or None.
        frames: The frames in which it was written. A static leaf has none.
        times: The time of each of `frames`; None where none was given.
        guessed: Whether `dims` are guessed from the shape, since nothing names them.
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    components: tuple[str, ...]
    units: str | None
    frames: list[int] = dataclasses.field(repr=False)
    times: list[float | None] = dataclasses.field(repr=False)
    guessed: bool


def leaf_description(survey: Survey, name: str) -> LeafDescription:
    source, leaf = survey.source, survey.describe(name)
    frames = survey.frames_of(leaf.leaves[0])
    for other in leaf.leaves[1:]:
        frames = np.intersect1d(frames, survey.frames_of(other))
    labels = [part.labels or map(str, range(leaf.shape[part.axis])) for part in leaf.components]
    times = source.times()[np.searchsorted(source.frames(), frames)].tolist()
    return LeafDescription(
        name=name,
        kind=leaf.kind,
        shape=leaf.shape,
        dims=leaf.dims,
        components=tuple(map("".join, itertools.product(*labels))) if labels else (),
        units=leaf.units,
        frames=frames.tolist(),
        times=[None if math.isnan(time) else time for time in times],
        guessed=leaf.guessed,
    )
