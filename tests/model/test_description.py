"""What a leaf is, and the annotations that say it."""

import itertools
import json
import pickle

import numpy as np
import pytest

import simlog
from simlog._model import Annotation, Survey, centering_on, interpret
from simlog._model._meaning import mesh_arrays, parse_annotation
from simlog.errors import InputError, InputTypeError, MissingDataError
from simlog.scene import store_of

NOTHING = Annotation()
TRIANGLES = simlog.Mesh("p", "t", "triangle")
ON_MESH = {"mesh": {"points": "p", "cells": "t", "cell_type": "triangle"}}


def described(shape, **said):
    return interpret("u", shape, parse_annotation(said))


def summary(shape, **said):
    leaf = described(shape, **said)
    parts = {one.axis: "".join(one.directions) or list(one.channels) for one in leaf.components}
    space, others = [axis.name for axis in leaf.space], tuple(axis.index for axis in leaf.others)
    return " ".join(space), parts, leaf.rows and leaf.rows.index, others


def recorded(tmp_path, *frames, static=None, **annotations):
    with simlog.Scene.create(tmp_path) as scene:
        if static:
            scene.write_static(static)
        for frame in frames:
            scene.write(frame)
        for name, said in annotations.items():
            scene.annotate(name, **said)
    return scene


def surveyed(*args, **kwargs):
    return Survey(store_of(recorded(*args, **kwargs)))


@pytest.mark.parametrize(
    ("shape", "about", "expected"),
    [
        ((), {}, ("", {}, None, ())),
        ((8, 6), {}, ("y x", {}, None, ())),
        ((8, 6, 2), {}, ("y x", {2: "xy"}, None, ())),
        ((8, 2), {}, ("", {1: "xy"}, 0, ())),
        ((3, 16, 12), {}, ("y x", {0: "xyz"}, None, ())),
        ((16, 12, 4), {}, ("y x", {2: []}, None, ())),
        ((5, 16, 12), {}, ("z y x", {}, None, ())),
        ((3, 3, 3), {}, ("z y x", {}, None, ())),
        ((3,), {}, ("", {}, None, (0,))),
        ((4, 6), {}, ("y x", {}, None, ())),
        ((4, 4), {}, ("y x", {}, None, ())),
        ((2, 50), {}, ("x", {0: "xy"}, None, ())),
        ((1, 8, 6, 2), {}, ("y x", {3: "xy"}, None, (0,))),
        ((8, 1, 6), {}, ("y x", {}, None, (1,))),
        ((8, 6, 2, 2), {}, ("y x", {2: "xy", 3: "xy"}, None, ())),
        ((3, 16, 12), {"bounds": [[0, 1]] * 3}, ("z y x", {}, None, ())),
        ((5, 6, 7, 8), {}, ("z y x", {}, None, (0,))),
        ((8, 2), {"dims": ["body", "vector"]}, ("", {1: "xy"}, 0, ())),
        ((8, 2), {"dims": ["s", "vector"], "bounds": {"s": [0, 1]}}, ("s", {1: []}, None, ())),
        ((5, 8, 6), {"dims": ["depth", "lat", "lon"]}, ("depth lat lon", {}, None, ())),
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
    y, x = described((2, 2, 4), **about, boundary=["wall", "Periodic"]).space
    assert y.positions.tolist() == [0.25, 0.75]
    assert x.positions.tolist() == [0.5, 1.5, 2.5, 3.5]
    assert (y.is_periodic, x.is_periodic) == (False, True)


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
    assert described((4, 4), dims=["x", "y"], boundary=boundary).axis("x").sides == expected


def test_nodes_reach_the_bounds_and_a_leaf_can_give_coordinates(tmp_path):
    with simlog.Scene.create(tmp_path) as scene:
        scene.write_static({"y": np.array([0, 1, 4])})
        scene.write({"u": np.zeros((5, 3))})
        scene.annotate("u", dims="xy", bounds={"x": (0, 1)}, centering="node")
    x, y = Survey(store_of(scene)).describe("u").axes
    assert x.positions.tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert y.positions.tolist() == [0, 1, 4]
    assert scene.describe("y").dims == ("y",)


def test_moved_components_agree_with_the_matrix_of_every_symmetry():
    rng = np.random.default_rng(0)
    vector, half = rng.normal(size=3), rng.normal(size=(3, 3))
    labels = ["density", "Vz", "Vx", "Vy", "s_xx", "s_yy", "s_zz", "s_xy", "s_yz", "s_xz", "flux"]

    def entries(v, s):
        return [7, v[2], v[0], v[1], *np.diag(s), s[0, 1], s[1, 2], s[0, 2], 9]

    (part,) = described((4, 4, 4, 11), components=labels).components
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
        assert described((4, 4, 2), **about).components[0].moved(turn) is None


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
        ({"valid": np.ones(5, bool)}, InputTypeError, "the name of a leaf"),
        ({"valid": "u"}, InputError, "its own valid cells"),
        ({"valid": "z"}, InputError, "must hold real numbers, not complex128"),
        ({"valid": "t"}, InputError, r"'t' has the shape \(4, 3\), which does not fit"),
        ({"coordinates": {"x": [0, 1]}}, InputTypeError, "names a leaf for each axis"),
        ({"coordinates": {"x": "t"}}, InputError, "does not fit the cells of 'u'"),
        ({"fill_value": "land"}, InputTypeError, "a number or a list"),
        ({"mesh": "p"}, InputTypeError, "simlog.Mesh"),
        ({"mesh": object()}, InputTypeError, "simlog.Mesh"),
        ({"mesh": simlog.Mesh("p", "t", "line")}, InputError, r"\(cells, 2\), and 't' has \(4, 3"),
        ({"mesh": simlog.Mesh("p", "t", "tetra")}, InputError, r"\(nodes, 3\), and 'p' has \(5, 2"),
    ],
)
def test_an_annotation_that_cannot_be_right_is_refused(tmp_path, given, error, message):
    with simlog.Scene.create(tmp_path) as scene:
        scene.write({"u": np.ones((5, 2)), "p": np.ones((5, 2)), "t": np.ones((4, 3), int)})
        scene.write_static({"z": np.ones((5, 2), complex)})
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
            found = mesh_arrays(TRIANGLES, *given, NOTHING, NOTHING)
            assert np.array_equal(found.points, points) and np.array_equal(found.cells, cells)
    found = mesh_arrays(TRIANGLES, points, cells.T, NOTHING, Annotation(("corner", "cell")))
    assert np.array_equal(found.cells, cells)


def test_cells_that_count_from_one_are_pointed_out():
    with pytest.raises(InputError, match=r"nodes 1 to 3 at frame 2.*counted from 0"):
        mesh_arrays(
            TRIANGLES, np.ones((3, 2)), np.array([[1, 2, 3]]), NOTHING, NOTHING, " at frame 2"
        )


def test_counts_tell_nodes_from_cells_unless_they_are_equal():
    assert centering_on(TRIANGLES, None, [(4, 4, 4), (8, 6, 8)], "'u'") == "cell"
    with pytest.raises(InputError, match="as many nodes as cells"):
        centering_on(TRIANGLES, None, [(4, 4, 4)], "'u'")
    with pytest.raises(InputError, match="a value for each node of its mesh, and has 8"):
        centering_on(TRIANGLES, "node", [(8, 6, 8)], "'u'")


@pytest.mark.parametrize(
    ("dims", "expected"),
    [
        (["lat", "lon"], "yx"),
        (["x", "z"], "xz"),
        (["r", "z"], "xz"),
        (["r", "theta"], "yx"),
        (["Depth", "Longitude"], "zx"),
    ],
)
def test_each_axis_in_space_has_a_direction(dims, expected):
    assert "".join(axis.direction for axis in described((8, 6), dims=dims).space) == expected


def test_describe_tells_each_kind_with_the_leafs_own_frames(tmp_path):
    with simlog.Scene.create(tmp_path) as scene:
        scene.write_static({"line": np.ones(9)})
        for step in range(4):
            rare = {"u": np.ones((2, 6, 10)), "pos": np.ones((7, 3)), "mass": np.ones(7)}
            often = {"energy": 1.0, "note": "fine", "five": np.ones((5, 5, 5, 5))}
            scene.write(often | ({} if step % 2 else rare), time=step / 2)
        scene.annotate("u", units="m/s")
    kinds = {name: scene.describe(name).kind for name in scene.fieldnames}
    assert kinds == {
        "line": "curve",
        "energy": "scalar",
        "note": "other",
        "five": "other",
        "u": "grid",
        "pos": "points",
        "mass": "points",
    }
    u = scene.describe("u")
    assert (u.dims, u.components, u.units) == (("vector", "y", "x"), ("x", "y"), "m/s")
    assert (u.frames, u.times, u.guessed) == ([0, 2], [0.0, 1.0], True)
    assert scene.describe("line").frames == []
    with pytest.raises(MissingDataError, match="Did you mean 'energy'"):
        scene.describe("enrgy")


def test_a_member_of_a_dataset_is_described_and_annotated_alike():
    sea = np.array([[True, False, True, True, True]] * 6)
    arrays = {"u": np.where(sea, 1.0, 1e20) * np.ones((3, 6, 5)), "sea": sea}
    (run,) = simlog.Dataset.open(arrays, time_axis=0, static="sea")
    assert (run.describe("u").dims, run.describe("u").guessed) == (("y", "x"), True)
    run.annotate("u", dims="xy", valid="sea")
    assert (run.describe("u").dims, run.describe("u").guessed) == (("x", "y"), False)
    assert run.ranges("u").max.tolist() == [1, 1, 1]
    assert pickle.loads(pickle.dumps(run)).describe("u") == run.describe("u")


def test_a_cloud_that_begins_empty_is_points_in_every_frame(tmp_path):
    frames = [{"pos": np.ones((n, 3)), "mass": np.ones(n)} for n in (0, 1, 2, 20)]
    survey = surveyed(tmp_path, *frames)
    for frame in (None, 0, 1, 2, 3):
        for name in ("pos", "mass"):
            leaf = survey.describe(name, frame)
            assert (leaf.kind, leaf.positions) == ("points", "pos")


def test_components_in_separate_leaves_are_one_vector_if_they_share_a_grid(tmp_path):
    x, y = np.random.default_rng(0).random((2, 6, 5))
    state = {"velocity_y": y, "velocity_x": x, "E_x": x, "E_y": y[1:], "dx": x, "dy": y}
    scene = recorded(tmp_path, state)
    whole = scene.describe("velocity")
    assert (whole.kind, whole.dims, whole.components) == ("grid", ("y", "x", "vector"), ("x", "y"))
    survey = Survey(store_of(scene))
    assert list(survey.vectors) == ["velocity"]
    assert survey.describe("velocity_y").vector.leaves == ("velocity_x", "velocity_y")
    assert np.array_equal(survey.read("velocity", 0), np.stack([x, y], -1))


def test_components_on_the_faces_of_one_grid_are_a_vector_at_its_centres(tmp_path):
    y, x = np.mgrid[:7, :9.0]
    survey = surveyed(tmp_path, {"v_x": x[1:], "v_y": 2 * y[:, 1:], "u": x, "u_x": x, "u_y": y})
    assert list(survey.vectors) == ["v"]
    centres = np.stack([x[1:, 1:] - 0.5, 2 * y[1:, 1:] - 1], -1)
    assert np.array_equal(survey.read("v", 0), centres)
    part = survey.read_region(survey.describe("v"), 0, (range(1, 6, 2), range(2, 8, 5), range(2)))
    assert np.array_equal(part, centres[1::2, 2::5])


def test_describing_each_leaf_of_a_wide_state_goes_through_the_others_once(tmp_path, monkeypatch):
    scene = recorded(tmp_path, {f"u{n}": np.ones((6, 5)) for n in range(30)})
    surveys, start = [], Survey.__init__
    monkeypatch.setattr(Survey, "__init__", lambda *given: surveys.append(1) or start(*given))
    assert {scene.describe(f"u{n}").kind for n in range(30)} == {"grid"} and len(surveys) == 1
    with scene:
        scene.write({"u0": 1.0}, frame=0)
        assert scene.describe("u0").kind == "scalar"
        scene.annotate("u1", dims="xy")
        assert scene.describe("u1").dims == ("x", "y")


def test_coordinates_place_a_stretched_axis_by_its_name_or_direction(tmp_path):
    static = {"depth": np.array([1.0, 3, 9, 27, 81]), "edges": np.array([0.0, 2, 6, 8, 9, 10, 14])}
    survey = surveyed(
        tmp_path,
        {"u": np.ones((5, 7, 6)), "v": np.ones((5, 6))},
        static=static,
        u={"coordinates": {"z": "depth", "x": "edges"}},
        v={"dims": ["k", "lon"], "coordinates": {"k": "depth", "x": "edges"}},
    )
    for name in "uv":
        first, *_, last = survey.describe(name).space
        assert first.positions.tolist() == [1, 3, 9, 27, 81]
        assert (last.positions.tolist(), last.bounds) == ([1, 4, 7, 8.5, 9.5, 12], (0, 14))
    depth = survey.describe("depth")
    assert (depth.purpose, depth.dims) == ("coordinate", ("z",))


def test_curvilinear_coordinates_take_the_axes_of_their_field(tmp_path):
    lon, lat = np.random.default_rng(0).random((2, 3, 6))
    survey = surveyed(
        tmp_path,
        {"u": np.ones((5, 3, 6))},
        static={"lon": lon, "lat": lat},
        u={"dims": ["z", "j", "i"], "coordinates": {"x": "lon", "y": "lat"}},
    )
    leaf = survey.describe("u")
    assert (leaf.curvilinear, leaf.kind) == ({"x": "lon", "y": "lat"}, "grid")
    assert [axis.name for axis in leaf.space_xyz] == ["i", "j", "z"]
    assert survey.describe("lon").dims == ("j", "i")
    assert np.array_equal(survey.read_beside(leaf, "lat", 0), lat[None])


def test_a_masked_array_goes_by_its_own_name_and_its_mask_counts_nowhere(tmp_path):
    u = np.ma.masked_array([[1.0, 1e20], [np.nan, 3.0]], [[0, 1], [1, 0]])
    frames = {"u": u}, {"u": np.ma.masked_array(u.data, True)}, {"u": np.ma.masked_array(u.data)}
    scene = recorded(tmp_path, *frames, u={"dims": "xy"})
    assert scene.describe("u").dims == scene.describe("u.mask").dims == ("x", "y")
    for name in ("u", "u.data"):
        ranges = scene.ranges(name)
        np.testing.assert_equal([ranges.min, ranges.max], [[1, np.nan, 1], [3, np.nan, 1e20]])
        assert ranges.nonfinite.tolist() == [0, 0, 1]
    survey = Survey(store_of(scene))
    assert survey.read("u", 0).tolist() == u.tolist()
    purposes = [survey.describe(name).purpose for name in scene.fieldnames]
    assert purposes == ["values", "mask", "detail"]


def test_valid_cells_spread_over_the_axes_that_their_leaf_lacks(tmp_path):
    rng = np.random.default_rng(0)
    u, seas = rng.random((4, 5, 6, 7, 2)), rng.random((2, 7, 6)) < 0.5
    frames = [{"u": one} | ({} if n % 2 else {"sea": seas[n // 2]}) for n, one in enumerate(u)]
    said = {"sea": {"dims": "xy"}, "u": {"dims": ["z", "y", "x", "vector"], "valid": "sea"}}
    survey = surveyed(tmp_path, *frames, **said)
    land = np.broadcast_to(~seas.repeat(2, 0).transpose(0, 2, 1)[:, None, :, :, None], u.shape)
    assert np.array_equal(survey.missing_cells("u", range(4), u), land)
    picks, part = (range(5), range(1, 4), range(2, 7, 2), range(2)), np.s_[:, :, 1:4, 2::2]
    assert np.array_equal(survey.missing_cells("u", range(4), u[part], picks), land[part])


def test_fill_values_are_missing_and_other_nans_are_not(tmp_path):
    u = np.float32([1, 1e20, np.nan, 2])
    said = {"u": {"fill_value": 1e20}, "v": {"fill_value": [np.nan, np.float32(1e20)]}}
    scene = recorded(tmp_path, {"u": u, "v": u}, **said)
    found = [(one.max[0], one.nonfinite[0]) for one in map(scene.ranges, "uv")]
    assert found == [(2, 1), (2, 0)]
    json.dumps(scene.annotations, allow_nan=False)


def test_a_leaf_whose_valid_cells_are_lost_has_no_range(tmp_path):
    scene = recorded(tmp_path, {"u": np.ones(5)}, u={"valid": "sea"})
    with pytest.raises(MissingDataError, match="valid cells, 'u' needs the leaf 'sea'"):
        scene.ranges("u")


def test_a_mask_of_floats_marks_cells_by_zero_or_nan(tmp_path):
    static = {"wet": np.array([1, 0, np.nan, 0.5, 1])}
    run = surveyed(tmp_path, {"u": np.arange(5.0)}, static=static, u={"valid": "wet"})
    assert run.read("u", 0).compressed().tolist() == [0, 3, 4]


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((16, 10), "x y"),
        ((10, 16), "y x"),
        ((2, 16, 10), "vector x y"),
        ((16, 10, 2), "x y vector"),
    ],
)
def test_leaves_x_and_y_order_the_axes_by_their_lengths(tmp_path, shape, dims):
    static = {"x": np.arange(16.0), "y": np.arange(10.0)}
    leaf = surveyed(tmp_path, {"u": np.zeros(shape)}, static=static).describe("u")
    assert leaf.dims == tuple(dims.split())
    assert [axis.coordinate for axis in leaf.space_xyz] == ["x", "y"]


def test_a_staggered_component_lies_on_its_own_faces(tmp_path):
    said = {"dims": "yx", "bounds": [(0, 1), (0, 2)]}
    state = {"Vx": np.ones((5, 9)), "Vy": np.ones((6, 8))}
    y, x = surveyed(tmp_path, state, Vx=said, Vy=said).describe("Vx").axes
    np.testing.assert_allclose(x.positions, np.arange(9) / 4)
    np.testing.assert_allclose(y.positions, [0.1, 0.3, 0.5, 0.7, 0.9])


@pytest.mark.parametrize("levels", ["lev", "bottom_top", "pressure_level", "s_rho"])
def test_levels_without_a_coordinate_are_in_space(levels):
    leaf = described((3, 8, 12), dims=[levels, "lat", "lon"])
    assert [axis.direction for axis in leaf.axes] == ["z", "y", "x"]


@pytest.mark.parametrize(("name", "last"), [("lon", 200), ("along", -160)])
def test_only_longitudes_go_on_across_the_date_line(tmp_path, name, last):
    static = {name: np.array([160.0, 170, -180, -170, -160])}
    run = surveyed(tmp_path, {"u": np.zeros(5)}, static=static, u={"dims": [name]})
    assert run.describe("u").axes[0].positions[-1] == last
