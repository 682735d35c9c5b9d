"""Meshes, node grids and named channels, as `render` draws them."""

import meshio
import numpy as np
import pytest
import skfem
import xarray as xr
from skfem.io.meshio import to_meshio

from simlog import Mesh, Scene

MAGENTA = (255, 0, 255)
KINDS = {"triangle": skfem.MeshTri, "quad": skfem.MeshQuad}
SOLIDS = {"tetra": skfem.MeshTet, "hexahedron": skfem.MeshHex}

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def on_mesh(record, cell_type, meshes, values, **said):
    """`values` gets the nodes' places, or for values in cells, their middles."""
    states = []
    for mesh in map(to_meshio, meshes):
        points, cells = mesh.points, mesh.cells[0].data
        places = points[cells].mean(axis=1) if said.get("centering") == "cell" else points
        states.append({"p": points, "t": cells, "u": values(places)})
    scene = record(states)
    scene.annotate("u", mesh=Mesh("p", "t", cell_type), **said)
    return scene


@pytest.mark.parametrize("cell_type", KINDS)
def test_values_on_nodes_are_interpolated_on_a_mesh_that_moves_and_is_refined(
    render, record, cell_type
):
    meshes = [KINDS[cell_type](), KINDS[cell_type]().refined().translated((1, 0))]
    drawn = render(on_mesh(record, cell_type, meshes, lambda p: p[:, 0] + 2 * p[:, 1]))
    assert len(drawn.cells) == 2
    assert drawn.shows(0, 0.3, 0.2, 0.7 / 4) and drawn.shows(1, 1.6, 0.8, 3.2 / 4)
    assert drawn.colour(0, 1.5, 0.5) == drawn.colour(1, 0.5, 0.5) == (255, 255, 255)


def test_values_in_cells_fill_them(render, record):
    meshes = [skfem.MeshQuad().refined()]
    drawn = render(on_mesh(record, "quad", meshes, lambda p: p[:, 0], centering="cell"))
    assert drawn.shows(0, 0.05, 0.2, 0) and drawn.shows(0, 0.45, 0.7, 0)
    assert drawn.shows(0, 0.55, 0.2, 1)


def test_vectors_on_a_mesh_have_arrows(render, record):
    meshes = [skfem.MeshTri().refined(2)]
    scene = on_mesh(record, "triangle", meshes, lambda p: p[:, ::-1], components="yx")
    (arrows,) = render(scene).cells[0].collections
    assert np.allclose(np.sqrt(2) * np.array([arrows.U, arrows.V]), [arrows.X, arrows.Y])


@pytest.mark.parametrize("cell_type", SOLIDS)
def test_a_solid_is_seen_from_outside_and_in_three_cuts(render, record, cell_type):
    meshes = [SOLIDS[cell_type]().refined(2)]
    drawn = render(on_mesh(record, cell_type, meshes, lambda p: p @ [1, 2, 3]))
    assert [cell.get_ylabel() for cell in drawn.cells] == ["", "y", "z", "z"]
    assert drawn.shows(1, 0.2, 0.7, 3.1 / 6) and drawn.shows(3, 0.2, 0.7, 3 / 6)

    def hidden(places):
        return np.where((places == 0.25).all(axis=1), np.nan, 1)

    drawn = render(on_mesh(record, cell_type, meshes, hidden))
    assert all(drawn.count(MAGENTA, cell) for cell in (1, 2, 3)) and drawn.cells[0].collections


def test_one_nan_or_spike_shows_among_cells_smaller_than_a_pixel(render, record):
    def values(places):
        found = np.zeros(len(places))
        found[[1234, 23456]] = np.nan, 1
        return found

    meshes = [skfem.MeshTri().refined(8)]
    drawn = render(on_mesh(record, "triangle", meshes, values, centering="cell"))
    assert drawn.count(MAGENTA, 0) and drawn.count((253, 231, 37), 0)


def test_lines_are_a_curve_in_1d_and_coloured_in_the_plane(render, record):
    meshes = [skfem.MeshLine(np.array([0, 0.1, 1.0])).refined()]
    (line,) = render(on_mesh(record, "line", meshes, lambda p: p[:, 0] ** 2)).cells[0].lines
    x, y = line.get_data()
    assert np.allclose(x, [0, 0.05, 0.1, 0.55, 1]) and np.allclose(y, x**2)
    scene = record([{"p": np.array([[0, 0], [1, 0], [1, 1]]), "t": np.array([[0, 1], [1, 2]])}])
    with scene:
        scene.write({"u": np.array([0.0, 1])}, frame=0)
    scene.annotate("u", mesh=Mesh("p", "t", "line"))
    drawn = render(scene)
    assert drawn.shows(0, 0.5, 0, 0, within=60) and drawn.shows(0, 1, 0.5, 1, within=60)


def test_recorded_meshes_need_no_more_than_their_names(render):
    box = skfem.MeshHex().refined()
    plain = to_meshio(box)
    with Scene.create("runs") as scene:
        scene.write_static({"fem": box})
        described = meshio.Mesh(plain.points, plain.cells, point_data={"u": plain.points[:, 0]})
        scene.write({"u": box.p[0], "io": described})
        scene.annotate("u", mesh=Mesh("fem.doflocs", "fem.t", "hexahedron"))
    for leaf in ("u", "io"):
        drawn = render(scene, leaf)
        assert all(drawn.shows(1, x, y, x) for x in (0.1, 0.4, 0.9) for y in (0.1, 0.6))
    assert len(render(scene, "fem").cells) == 2


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"u": np.ones(7)}, "each node or each cell of its mesh, and has 7"),
        ({"t": np.array([[1, 2, 3]])}, "counted from 0"),
        ({"p": "text"}, "two arrays of numbers"),
    ],
)
def test_a_field_that_does_not_fit_its_mesh_is_refused(simlog, record, state, words):
    scene = record([{"p": np.eye(3, 2), "t": np.array([[0, 1, 2]]), "u": np.ones(3), **state}])
    scene.annotate("u", mesh=Mesh("p", "t", "triangle"))
    assert words in simlog("render", scene, "u", status=2).stderr
    scene.annotate("u", mesh=Mesh("p", "tt", "triangle"))
    assert "Did you mean 't'" in simlog("render", scene, "u", status=2).stderr


def test_nodes_and_stretched_cells_lie_at_their_true_coordinates(render):
    with Scene.create("runs") as scene:
        scene.write_static({"y": np.array([0, 1, 10.0])})
        scene.write({"u": np.add.outer([0, 3, 6.0], [0, 1, 2])})
        scene.annotate("y", dims="y")
        scene.annotate("u", dims="yx", bounds={"x": (0, 10)}, centering="node")
    drawn = render(scene, "u")
    assert drawn.cells[0].get_xlim() == drawn.cells[0].get_ylim() == (0, 10)
    assert drawn.shows(0, 2.2, 0.25, 0) and drawn.shows(0, 2.8, 0.8, 4 / 8)
    assert drawn.shows(0, 7.2, 5.2, 4 / 8) and drawn.shows(0, 7.8, 5.8, 1)


@pytest.mark.parametrize(("axis", "dims"), [(0, None), (2, None), (1, ["y", "species", "x"])])
def test_named_channels_are_drawn_apart_on_scales_of_their_own(render, record, axis, dims):
    y, x = np.mgrid[:4, :6]
    scene = record([{"u": np.stack([x, 100 * y], axis)}])
    scene.annotate("u", components=["prey", "fox"], dims=dims)
    drawn = render(scene, "--colormap", "u.fox=magma")
    assert {"u.prey", "u.fox"} <= {*drawn.texts} and not drawn.says("magnitude")
    assert drawn.shows(0, 5, 0, 1) and drawn.shows(1, 0, 3, 1, "magma")
    assert len(render(scene, "u.fox").cells) == 1


def test_channels_in_1d_are_no_particles_and_without_space_are_numbers(render, record):
    scene = record([{"u": n * np.ones((20, 2)), "total": np.array([n, -n])} for n in range(3)])
    for name in ("u", "total"):
        scene.annotate(name, components=["prey", "fox"])
    drawn = render(scene, "u", "total")
    assert [len(cell.images) for cell in drawn.cells] == [1, 1, 0, 0]
    assert drawn.cells[3].lines[0].get_ydata().tolist() == [1, 0.5, 0]


@pytest.mark.parametrize("y", [[3.0, 2, 1, 0], [3.0, 2.5, 1, 0]], ids=["even", "stretched"])
def test_coordinates_that_fall_are_drawn_rising(render, record, y):
    x = np.arange(12.0)[::-1]
    field = xr.DataArray(np.add.outer(y, x), {"y": y, "x": x})
    drawn = render(record([{"u": field}]))
    (cell,) = drawn.cells
    assert not cell.xaxis_inverted() and not cell.yaxis_inverted()
    assert drawn.shows(0, 2, 1, 3 / 14) and drawn.shows(0, 9, 3, 12 / 14)


def test_reversed_bounds_are_drawn_rising_too(render, record):
    scene = record([{"v": np.ones((8, 8, 2))}])
    scene.annotate("v", dims=("y", "x", "vector"), bounds={"y": (1, 0), "x": (0, 1)})
    (cell,) = render(scene).cells
    (arrows,) = cell.collections
    assert not cell.yaxis_inverted() and (arrows.U > 0).all() and (arrows.V > 0).all()
