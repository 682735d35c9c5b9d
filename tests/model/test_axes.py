"""What a leaf's axes mean, and the annotations that say it."""

import itertools
import json
import pickle

import numpy as np
import pytest

import simlog
from simlog._model import Survey, axes_of, centering_on, mesh_arrays, statistics_components
from simlog.errors import InputError, InputTypeError
from simlog.scene import store_of

TRIANGLES = simlog.Mesh("p", "t", "triangle")
ON_MESH = {"mesh": {"points": "p", "cells": "t", "cell_type": "triangle"}}


def summary(shape, **about):
    axes = axes_of(shape, about)
    parts = {one.axis: "".join(one.directions) or list(one.channels) for one in axes.components}
    return " ".join(axes.space_names), parts, axes.rows, axes.others


@pytest.mark.parametrize(
    ("shape", "about", "expected"),
    [
        ((), {}, ("", {}, None, ())),
        ((8, 6), {}, ("y x", {}, None, ())),
        ((8, 6, 2), {}, ("y x", {2: "xy"}, None, ())),
        ((8, 2), {}, ("", {1: "xy"}, 0, ())),
        ((5, 6, 7, 8), {}, ("", {}, None, (0, 1, 2, 3))),
        ((8, 6, 2), {"components": ["y", "x"]}, ("y x", {2: "yx"}, None, ())),
        ((2, 8, 6), {"components": ["y", "x"]}, ("y x", {0: "yx"}, None, ())),
        ((8, 6, 2, 2), {"components": ["y", "x"]}, ("y x", {2: "yx", 3: "yx"}, None, ())),
        ((8, 2), {"components": ["prey", "fox"]}, ("x", {1: ["prey", "fox"]}, None, ())),
        ((8, 6, 5), {"components": list("abcde")}, ("y x", {2: list("abcde")}, None, ())),
        ((8, 6, 3), {"dims": ["x", "y", "vector"]}, ("x y", {2: "xyz"}, None, ())),
        ((8, 6, 5), {"dims": ["x", "y", "vector"]}, ("x y", {2: []}, None, ())),
        ((8, 6, 2), {"dims": ["z", "x", "vector"]}, ("z x", {2: "xz"}, None, ())),
        ((2, 8, 6), {"dims": ["channel", "y", "x"]}, ("y x", {0: []}, None, ())),
        ((4, 8, 6), {"dims": ["batch", "y", "x"]}, ("y x", {}, None, (0,))),
        ((8, 6), {"dims": ["r", "theta"]}, ("r theta", {}, None, ())),
        ((8, 6), {"dims": ["r", "mode"], "bounds": {"r": [0, 1]}}, ("r", {}, None, (1,))),
        (
            (2, 2, 2),
            {"dims": ["species", "y", "x"], "components": ["a", "b"]},
            ("y x", {0: ["a", "b"]}, None, ()),
        ),
        (
            (2, 2, 8, 6),
            {"dims": ["vector_i", "vector_j", "x", "y"]},
            ("x y", {0: "xy", 1: "xy"}, None, ()),
        ),
        (
            (2, 8, 2),
            {"dims": ["channel", "x", "vector"], "components": ["a", "b"]},
            ("x", {0: ["a", "b"], 2: "xy"}, None, ()),
        ),
        (
            (8, 6, 2),
            {"dims": ["y", "x", "vector"], "types": ["spatial", "spatial", "channel"]},
            ("y x", {2: "yx"}, None, ()),
        ),
        ((3, 50), {"dims": ["vector", "particle"]}, ("", {0: "xyz"}, 1, ())),
        ((50,), ON_MESH, ("", {}, 0, ())),
        ((50, 2), ON_MESH, ("", {1: "xy"}, 0, ())),
        ((2, 50), ON_MESH, ("", {0: "xy"}, 1, ())),
        ((50, 3, 3), ON_MESH, ("", {1: "xyz", 2: "xyz"}, 0, ())),
    ],
)
def test_each_axis_gets_one_meaning(shape, about, expected):
    assert summary(shape, **about) == expected


def test_bounds_and_boundaries_in_a_list_pass_over_components():
    about = {"dims": ["vector", "y", "x"], "bounds": [[0, 1], [0, 4]]}
    axes = axes_of((2, 2, 4), about | {"boundary": ["wall", "Periodic"]})
    assert axes.coordinates("y").tolist() == [0.25, 0.75]
    assert axes.coordinates("x").tolist() == [0.5, 1.5, 2.5, 3.5]
    assert (axes.is_periodic("y"), axes.is_periodic("x")) == (False, True)


@pytest.mark.parametrize(
    ("boundary", "expected"),
    [
        (None, (None, None)),
        ("periodic", ("periodic", "periodic")),
        ({"x-": 0, "x+": "Zero_Gradient"}, ("constant", "zero-gradient")),
        ({"x": ["wall", "open"]}, ("wall", "open")),
        ({"y": "periodic"}, (None, None)),
        ({"type": "mixed_v2", "dims": {"x-": {"type": "periodic"}}}, ("periodic", None)),
    ],
)
def test_each_side_has_its_boundary(boundary, expected):
    assert axes_of((4, 4), {"dims": ["x", "y"], "boundary": boundary}).sides("x") == expected


def test_nodes_reach_the_bounds_and_a_leaf_can_give_coordinates(tmp_path):
    with simlog.Scene.create(tmp_path) as scene:
        scene.write_static({"y": np.array([0, 1, 4])})
        scene.write({"u": np.zeros((5, 3))})
        scene.annotate("y", dims="y")
        scene.annotate("u", dims="xy", bounds={"x": (0, 1)}, centering="node")
    axes = Survey(store_of(scene)).axes("u")
    assert axes.coordinates("x").tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert axes.coordinates("y").tolist() == [0, 1, 4]


def test_moved_components_agree_with_the_matrix_of_every_symmetry():
    rng = np.random.default_rng(0)
    vector, half = rng.normal(size=3), rng.normal(size=(3, 3))
    labels = ["density", "Vz", "Vx", "Vy", "s_xx", "s_yy", "s_zz", "s_xy", "s_yz", "s_xz", "flux"]

    def entries(v, s):
        return [7, v[2], v[0], v[1], *np.diag(s), s[0, 1], s[1, 2], s[0, 2], 9]

    (part,) = axes_of((4, 4, 4, 11), {"components": labels}).components
    signs = itertools.product((1, -1), repeat=3)
    for order, sign in itertools.product(itertools.permutations(range(3)), signs):
        matrix = np.zeros((3, 3))
        matrix[order, range(3)] = sign
        sources, factors = part.moved({"xyz"[n]: ("xyz"[order[n]], sign[n]) for n in range(3)})
        found = np.take(entries(vector, half + half.T), sources) * factors
        assert np.allclose(found, entries(matrix @ vector, matrix @ (half + half.T) @ matrix.T))


def test_components_that_are_unknown_or_lack_their_image_cannot_be_moved():
    turn = {"x": ("y", 1), "y": ("x", -1)}
    for about in ({"dims": ["x", "y", "channel"]}, {"components": ["rho", "u_x"]}):
        assert axes_of((4, 4, 2), about).components[0].moved(turn) is None


def test_statistics_keep_named_components_apart():
    assert statistics_components((5, 8, 8), None, list("abcde")) == (0,)
    assert statistics_components((5, 8), ["species", "x"], list("abcde")) == (0,)


def test_annotations_are_json_and_can_be_given_back(tmp_path):
    said = {"components": ["y", "x"], "centering": "node", "pseudo": True}
    with simlog.Scene.create(tmp_path) as scene:
        scene.annotate("u", components="yx", centering="node", pseudo=np.True_, mesh=TRIANGLES)
        scene.annotate("w", **scene.annotations["u"])
    found = simlog.Scene.at(scene.path).annotations
    assert json.loads(json.dumps(found)) == {"u": said | ON_MESH, "w": said | ON_MESH}
    assert pickle.loads(pickle.dumps(TRIANGLES)) == simlog.Mesh(**found["u"]["mesh"])


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"components": ["a", "a"]}, InputError, "repeat a name"),
        ({"components": [0, 1]}, InputTypeError, "a name for each entry"),
        ({"components": []}, InputError, "at least one"),
        ({"components": list("abc")}, InputError, r"\(5, 2\), so it has no axis for the 3"),
        ({"centering": "vertex"}, InputError, "'cell' or 'node'"),
        ({"pseudo": "yes"}, InputTypeError, "True or False"),
        ({"mesh": "p"}, InputTypeError, "simlog.Mesh"),
        ({"mesh": object()}, InputTypeError, "simlog.Mesh"),
        ({"mesh": simlog.Mesh("p", "t", "line")}, InputError, r"\(cells, 2\), and 't' has \(4, 3"),
        ({"mesh": simlog.Mesh("p", "t", "tetra")}, InputError, r"\(nodes, 3\), and 'p' has \(5, 2"),
    ],
)
def test_an_annotation_that_cannot_be_right_is_refused(tmp_path, given, error, message):
    with simlog.Scene.create(tmp_path) as scene:
        scene.write({"u": np.ones((5, 2)), "p": np.ones((5, 2)), "t": np.ones((4, 3), int)})
        with pytest.raises(error, match=message):
            scene.annotate("u", **given)
        assert scene.annotations == {}


def test_a_mesh_takes_names_and_a_known_cell_type():
    with pytest.raises(InputTypeError, match="its points is a ndarray"):
        simlog.Mesh(np.ones((3, 2)), "t", "triangle")
    with pytest.raises(InputError, match="Did you mean 'triangle'"):
        simlog.Mesh("p", "t", "triangles")


def test_a_mesh_is_the_same_whether_or_not_it_is_transposed():
    points = np.arange(10.0).reshape(5, 2)
    for cells in (np.array([[0, 1, 2], [1, 2, 4]]), np.array([[0, 1, 2], [1, 2, 4], [0, 3, 4]])):
        for given in ((points, cells), (points.T, cells.T)):
            found = mesh_arrays(TRIANGLES, *given, {}, {})
            assert np.array_equal(found.points, points) and np.array_equal(found.cells, cells)
    found = mesh_arrays(TRIANGLES, points, cells.T, {}, {"dims": ["corner", "cell"]})
    assert np.array_equal(found.cells, cells)


def test_cells_that_count_from_one_are_pointed_out():
    with pytest.raises(InputError, match=r"nodes 1 to 3 at frame 2.*counted from 0"):
        mesh_arrays(TRIANGLES, np.ones((3, 2)), np.array([[1, 2, 3]]), {}, {}, " at frame 2")


def test_counts_tell_nodes_from_cells_unless_they_are_equal():
    assert centering_on(TRIANGLES, None, [(4, 4, 4), (8, 6, 8)], "'u'") == "cell"
    with pytest.raises(InputError, match="as many nodes as cells"):
        centering_on(TRIANGLES, None, [(4, 4, 4)], "'u'")
    with pytest.raises(InputError, match="a value for each node of its mesh, and has 8"):
        centering_on(TRIANGLES, "node", [(8, 6, 8)], "'u'")
