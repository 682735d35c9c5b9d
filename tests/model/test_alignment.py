"""Lining up two leaves that hold one field in different ways."""

import numpy as np
import pytest

from simlog._model import align, displacement, interpret
from simlog._model._meaning import parse_annotation
from simlog.errors import InputError


def described(shape, **said):
    return interpret("u", shape, parse_annotation(said))


def test_any_order_and_direction_of_axes_and_components_is_undone():
    rng = np.random.default_rng(0)
    dims, labels = ["z", "y", "x", "channel"], np.array(["a", "b", "c"])
    frames = rng.random((2, 4, 5, 6, 3))
    bounds = {dim: [0, 1] for dim in "xyz"}
    first = described(frames.shape[1:], dims=dims, components=list(labels), bounds=bounds)
    for _ in range(50):
        order, entries, falls = rng.permutation(4), rng.permutation(3), rng.random(3) < 0.5
        stored = np.flip(frames[..., entries], 1 + np.flatnonzero(falls)).transpose(0, *order + 1)
        second = described(
            stored.shape[1:],
            dims=[dims[axis] for axis in order],
            components=list(labels[entries]),
            bounds={dim: [1, 0] if one else [0, 1] for dim, one in zip("zyx", falls, strict=True)},
        )
        alignment = align(first, second)
        assert np.array_equal(alignment.apply(stored), frames)
        assert alignment.shape(second.shape) == first.shape
        assert displacement(first, second) is None


def test_longitude_is_x_and_masks_move_with_their_values():
    values = np.ma.masked_greater(np.arange(30.0).reshape(6, 5), 20)
    alignment = align(described((5, 6), dims=["x", "y"]), described((6, 5), dims=["lat", "lon"]))
    assert alignment.apply(values).tolist() == values.T.tolist()


def test_what_only_one_says_holds_for_both():
    said = described((6, 6, 2), dims=["x", "y", "vector"], components=["y", "x"], units="m")
    assert align(said, described((6, 6, 2))).is_identity
    assert align(described((6, 6, 2)), said).is_identity


@pytest.mark.heavy
def test_units_are_converted():
    alignment = align(described((5,), units="K"), described((5,), units="degC"))
    assert alignment.apply(np.array([20.0])) == pytest.approx(293.15)
    with pytest.raises(InputError, match=r"'u' of b .* from 's' to 'K'"):
        align(described((5,), units="K"), described((5,), units="s"), "a", "b")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"dims": ["y", "x", "c"]}, {"dims": ["r", "theta", "c"]}),
        ({"dims": ["y", "x", "c"]}, {"dims": ["z", "x", "c"]}),
        ({"dims": ["y", "x", "c"]}, {"dims": ["row", "col", "c"]}),
        ({"components": ["prey", "fox"]}, {"components": ["prey", "wolf"]}),
    ],
)
def test_a_refusal_names_both(first, second):
    with pytest.raises(InputError) as error:
        align(described((6, 6, 2), **first), described((6, 6, 2), **second), "a", "b")
    (ours,), (theirs,) = first.values(), second.values()
    assert f"{ours} in a, and {theirs} in b" in str(error.value)


def test_grids_that_lie_apart_are_told():
    here, there = (described((8,), dims=["x"], bounds=[[0, end]]) for end in (1, 2))
    assert displacement(here, there) == "along x, 0 to 1 against 0 to 2"
