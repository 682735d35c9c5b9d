"""Which of a run's leaves to show first."""

import contextlib

from simlog._model import Description, Survey, Wanted, few_frames, names_positions
from simlog._picture._choosing import PictureKind, arrow_directions, is_bare
from simlog.errors import SimlogError

_COUNTERS = {"step", "steps", "time", "t", "frame", "iteration", "n", "dt", "dx", "seed"}
_SMALLEST = 8  # values, that make a picture if nothing is said of them


def wholes(survey: Survey) -> dict[str, str]:
    """For each leaf that holds the numbers of a vector, masked array or DataArray, that name."""
    owners = {name.rpartition(".")[0] for name in survey.leaves}
    arrays = {survey.said.main_leaf(owner): owner for owner in owners}
    vectors = {leaf: name for name, vector in survey.vectors.items() for leaf in vector.leaves}
    return {leaf: owner for leaf, owner in arrays.items() if leaf} | vectors


def merit(survey: Survey, leaf: Description, kind: PictureKind) -> float:
    """How good a first picture a leaf makes. The whole part is its tier.

    | 4 | Fields and particles |
    | 3 | Lists that nothing places in space, such as the particles' masses or velocities |
    | 2 | Static pictures, and meshes without values |
    | 1 | Numbers that change |
    | 0 | Counters, constants, masks and coordinates |
    """
    if is_bare(leaf):
        return 2.4
    if leaf.purpose != "values":
        return 0.1
    dtype = survey.typical_form(leaf.leaves[0]).dtype
    if kind == "number" or (leaf.size < _SMALLEST and leaf.guessed and not leaf.mesh):
        if leaf.name.rpartition(".")[2] in _COUNTERS or _is_steady(survey, leaf):
            return 0.5
        return 1.5 if dtype.kind == "f" else 1
    if leaf.leaves[0] in survey.static.leaves:
        return 2.5
    if kind == "particles":
        is_beside = leaf.positions not in (None, leaf.name) and not names_positions(leaf.name)
        return 3.5 if is_beside else 4.2 + 0.1 * names_positions(leaf.name)
    if kind == "line":
        return 4 if leaf.mesh or (not leaf.guessed and "x" in leaf.dims) else 3
    if dtype.kind == "b" or any(leaf.name in one.leaves for one in survey.vectors.values()):
        return 4.1
    return 4.6 if arrow_directions(leaf) else 4.8


def _is_steady(survey: Survey, leaf: Description) -> bool:
    with contextlib.suppress(SimlogError):  # That is said when it is shown.
        frames = few_frames(survey.frames_with(leaf.leaves))
        found = survey.source.read(frames, list(map(Wanted, leaf.leaves)))
        seen = {(name, one.array.tobytes()) for (name, _), one in found.items()}
        return len(seen) == len(leaf.leaves) < len(found)
    return False
