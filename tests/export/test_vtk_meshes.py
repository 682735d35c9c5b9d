"""Meshes, node grids and channels, as VTK and meshio read them back."""

from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
import skfem
import xarray as xr
from skfem.io.meshio import to_meshio
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkDataSetAttributes
from vtkmodules.vtkFiltersVerdict import vtkCellSizeFilter
from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

import simlog
from simlog import Mesh
from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

UNIT_BOXES = {
    "line": (skfem.MeshLine, "Length"),
    "triangle": (skfem.MeshTri, "Area"),
    "quad": (skfem.MeshQuad, "Area"),
    "tetra": (skfem.MeshTet, "Volume"),
    "hexahedron": (skfem.MeshHex, "Volume"),
}
SQUARE = {"p": np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]), "t": np.array([[0, 1, 2], [0, 2, 3]])}
TRIANGLES = Mesh("p", "t", "triangle")


def files(path, name):
    steps = ElementTree.parse(f"{path}/{name}.pvd").iter("DataSet")
    return {float(step.get("timestep")): f"{path}/{step.get('file')}" for step in steps}


def read(file):
    reader = vtkXMLGenericDataObjectReader()
    reader.SetFileName(file)
    reader.Update()
    return reader.GetOutput()


@pytest.fixture
def export(tmp_path, capfd):
    yield lambda scene, **options: simlog.convert(scene, tmp_path / "out", format="vtk", **options)
    assert "ERR" not in capfd.readouterr().err


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("cell_type", UNIT_BOXES)
def test_a_mesh_that_grows_and_is_refined_keeps_its_size_and_values(
    record, export, cell_type, transposed
):
    make, measure = UNIT_BOXES[cell_type]
    states = []
    for n in (1, 2):
        mesh = to_meshio(make().refined(n))
        points, cells = n * mesh.points, mesh.cells[0].data
        tables = {"p": points.T, "t": cells.T} if transposed else {"p": points, "t": cells}
        states.append({**tables, "u": points[:, 0] ** 2, "middle": points[cells, 0].mean(1)})
    on_mesh = {"mesh": Mesh("p", "t", cell_type)}
    path = export(record(states, dt=0.5, annotations={"u": on_mesh, "middle": on_mesh}))
    found = files(path, "mesh")
    assert list(found) == [0, 0.5]
    for n, file in enumerate(found.values(), 1):
        back = meshio.read(file)
        (block,) = back.cells
        assert file.endswith(".vtu") and block.type == cell_type
        assert (back.point_data.keys(), back.cell_data.keys()) == ({"u"}, {"middle"})
        assert np.array_equal(back.point_data["u"].ravel(), back.points[:, 0] ** 2)
        assert np.allclose(back.cell_data["middle"][0].ravel(), back.points[block.data, 0].mean(1))
        sizes = vtkCellSizeFilter()
        sizes.SetInputData(read(file))
        sizes.Update()
        total = np.abs(vtk_to_numpy(sizes.GetOutput().GetCellData().GetArray(measure))).sum()
        assert total == pytest.approx(n ** (1 + ["Length", "Area", "Volume"].index(measure)))


def test_a_chosen_field_takes_its_static_mesh_along_with_components_in_order(record, export):
    values = np.arange(8.0).reshape(4, 2)
    states = [{"s": {"v": values.T, "c": values, "stress": values.reshape(2, 2, 2)}, "e": 1.0}] * 2
    annotations = {
        "s.v": {"mesh": TRIANGLES, "dims": ["vector", "node"], "components": "yx"},
        "s.c": {"mesh": TRIANGLES, "components": ["prey", "predator"]},
        "s.stress": {"mesh": TRIANGLES, "dims": ["cell", "vector", "vector2"], "components": "yx"},
    }
    path = export(record(states, static=SQUARE, annotations=annotations), fields=["s"])
    back = meshio.read(files(path, "mesh")[1])
    assert back.point_data["s.v"].tolist() == [[1, 0, 0], [3, 2, 0], [5, 4, 0], [7, 6, 0]]
    assert back.point_data["s.c_predator"].ravel().tolist() == [1, 3, 5, 7]
    assert back.cell_data["s.stress"][0][0].tolist() == [3, 2, 0, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("u", [[1.0, -9], [1.0, 1, 1, -9]], ids=["cells", "nodes"])
def test_cells_with_a_missing_value_are_hidden(record, export, read_vtk, u):
    square = {"p": SQUARE["p"], "t": np.array([[0, 1, 2], [0, 2, 3]])}
    said = {"u": {"mesh": TRIANGLES, "fill_value": -9}}
    path = export(record([{"u": np.array(u)}], static=square, annotations=said))
    hidden = vtkDataSetAttributes.HIDDENCELL
    assert read_vtk(files(path, "mesh")[0])["vtkGhostType"].tolist() == [0, hidden]


def test_a_mesh_holds_until_it_is_written_again(record, export):
    corner = {"p": SQUARE["p"][:3], "t": np.array([[0, 1, 2]])}
    states = [{**SQUARE, "u": np.ones(4)}, {"u": np.ones(4)}, {**corner, "u": np.ones(3)}]
    path = export(record([*states, {"u": np.ones(3)}], annotations={"u": {"mesh": TRIANGLES}}))
    assert [len(meshio.read(one).point_data["u"]) for one in files(path, "mesh").values()] == [
        4,
        4,
        3,
        3,
    ]


@pytest.mark.parametrize(
    ("states", "words"),
    [
        ([{**SQUARE, "u": np.ones(3)}], "each node or each cell of its mesh, and has 3"),
        ([{**SQUARE, "u": np.ones(4)}, {"u": np.ones(5)}], "of its mesh, and has 5"),
        ([{"p": SQUARE["p"], "u": np.ones(4)}], "needs the leaf 't'"),
        ([{**SQUARE, "t": SQUARE["t"] + 1, "u": np.ones(4)}], "counted from 0"),
        ([{**SQUARE, "t": SQUARE["t"] / 1, "u": np.ones(4)}], "must be integers"),
    ],
)
def test_values_that_do_not_fit_their_mesh_are_refused(record, export, tmp_path, states, words):
    with pytest.raises(InputError, match=words):
        export(record(states, annotations={"u": {"mesh": TRIANGLES}}))
    assert not (tmp_path / "out").exists()


def test_recorded_mesh_objects_are_exported_whole(record, export):
    box = skfem.MeshHex().refined().with_boundaries({"left": lambda x: x[0] == 0})
    sheet = meshio.Mesh(
        SQUARE["p"],
        [("triangle", SQUARE["t"]), ("line", [[0, 1]])],
        point_data={"u": np.arange(4.0)},
        cell_data={"tag": [[1, 2], [7]]},
    )
    said = {"w": {"mesh": Mesh("box.doflocs", "box.t", "hexahedron")}}
    path = export(record([{"box": box, "w": box.p[2], "sheet": sheet}], annotations=said))
    solid, faces, edge = (read(files(path, name)[0]) for name in ("mesh", "mesh_2", "mesh_3"))
    assert solid.GetCell(0).GetBounds() == (0, 0.5) * 3
    corners = vtk_to_numpy(solid.GetCell(0).GetPoints().GetData())
    assert np.count_nonzero(np.diff(corners[[0, 1, 2, 3, 0, 4, 5, 6, 7]], axis=0)) == 8
    assert solid.GetFieldData().GetArray("box._boundaries.left").GetNumberOfValues() == 4
    assert faces.GetPointData().GetArray("sheet.point_data.u").GetRange() == (0, 3)
    assert edge.GetCellData().GetArray("sheet.cell_data.tag.line").GetRange() == (7, 7)


def test_the_well_names_what_lies_on_a_mesh(record, tmp_path):
    states = [{**SQUARE, "u": np.ones(4), "grid": np.ones((5, 5))}] * 2
    scene = record(states, annotations={"u": {"mesh": TRIANGLES}})
    with pytest.raises(InputError, match="belongs to a mesh"):
        simlog.convert(scene, tmp_path / "well", format="well")


def test_nodes_are_the_points_of_an_image_and_cells_another_grid(record, export):
    x, y = np.meshgrid(np.linspace(1, 3, 5), np.linspace(0, 1, 4))
    grid = {"dims": "yx", "bounds": {"x": (1, 3), "y": (0, 1)}}
    annotations = {"u": {**grid, "centering": "node"}, "c": grid}
    path = export(record([{"u": x + 10 * y, "c": x}], annotations=annotations))
    nodes, cells = (read(files(path, name)[0]) for name in ("grid", "grid_2"))
    places = np.array([nodes.GetPoint(n) for n in range(nodes.GetNumberOfPoints())])
    assert np.allclose(vtk_to_numpy(nodes.GetPointData().GetArray("u")), places @ [1, 10, 0])
    assert cells.GetNumberOfCells() == 20 and cells.GetCellData().HasArray("c")


@pytest.mark.parametrize("dims", ["x y channel", "species x y"])
def test_named_channels_are_scalars(record, export, dims):
    both = np.stack([np.full((5, 4), 3.0), np.full((5, 4), -4.0)], 0 if dims[0] == "s" else -1)
    said = {"u": {"dims": dims, "components": ["prey", "predator"]}}
    data = read(files(export(record([{"u": both}], annotations=said)), "grid")[0]).GetCellData()
    found = {data.GetArrayName(n): data.GetArray(n).GetRange() for n in range(2)}
    assert found == {"u_prey": (3, 3), "u_predator": (-4, -4)}
    with pytest.raises(InputError, match="cannot have the name 'u_prey'"):
        scene = record([{"u": both, "u_prey": 1.0}], annotations=said)
        simlog.convert(scene, f"{scene.path}_out", format="vtk")


def _sounding(depths):
    depths, x = np.array(depths), np.arange(6.0)
    values = (("Depth", "x"), 100 * depths[:, None] + x)
    return {"sea": xr.Dataset({"T": values}, {"Depth": depths, "x": x})}


@pytest.mark.parametrize("depths", [[0.0, 1, 3, 9], [9.0, 3, 1, 0]])
def test_xarrays_stretched_coordinates_place_the_values(record, export, depths):
    scene = record([_sounding(depths)] * 2)
    grid = read(files(export(scene, fields="sea.T"), "grid")[1])
    points = np.array([grid.GetPoint(n) for n in range(grid.GetNumberOfPoints())])
    values = vtk_to_numpy(grid.GetPointData().GetArray("sea.T"))
    assert len(values) == 24 and np.array_equal(values, 100 * points[:, 2] + points[:, 0])
    assert grid.GetPoint(grid.FindPoint((1.1, 0, 2.9))) == (1, 0, 3)


@pytest.mark.parametrize("key", [None, "sea"])
def test_xarrays_named_entries_are_components_and_its_axes_no_fields(record, export, key):
    axes = {"y": np.linspace(1, 0, 4), "x": np.arange(5.0)}
    coords = {**axes, "vector": ["y", "x"], "species": ["cod", "eel", "ray"]}
    flow = ("y", "x", "vector"), np.broadcast_to([1.0, 2.0], (4, 5, 2))
    fish = ("species", "y", "x"), np.arange(3.0)[:, None, None] + np.zeros((4, 5))
    sea, prefix = xr.Dataset({"flow": flow, "fish": fish}, coords), f"{key}." if key else ""
    scene = record([{key: sea} if key else sea] * 2)
    assert scene.annotations[f"{prefix}flow"]["components"] == ["y", "x"]
    path = export(scene)
    assert [file.name for file in Path(path).glob("*.pvd")] == ["grid.pvd"]
    cells = read(files(path, "grid")[1]).GetCellData()
    assert (vtk_to_numpy(cells.GetArray(f"{prefix}flow")) == [2, 1, 0]).all()
    assert (vtk_to_numpy(cells.GetArray(f"{prefix}fish_ray")) == 2).all()


def test_one_frames_stretched_coordinates_are_not_taken_for_all(record, export):
    scene = record([_sounding([0.0, 1, 3, 9]), _sounding([0.0, 2, 3, 90])])
    steps = files(export(scene, fields="sea.T"), "grid").values()
    assert [read(file).GetBounds()[-1] for file in steps] == [9, 90]


CUBE = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]
PIECES = {
    "two blocks": ("Area", 1, [("triangle", [[0, 1, 2]]), ("triangle", [[0, 2, 3]])]),
    "two types": ("Area", 1.5, [("quad", [[0, 1, 2, 3]]), ("triangle", [[4, 5, 6]])]),
    "second order": ("Area", 0.5, [("triangle6", [[0, 1, 2, 4, 5, 6]])]),
    "solids": (
        "Volume",
        1 / 2 + 1 / 3 + 1 / 6,
        [
            ("wedge", [[0, 1, 2, 4, 5, 6]]),
            ("pyramid", [[0, 4, 6, 2, 3]]),
            ("tetra", [[3, 4, 6, 7]]),
        ],
    ),
}


@pytest.mark.parametrize("pieces", PIECES)
def test_meshios_values_on_nodes_cover_all_its_cells(record, export, pieces):
    measure, size, blocks = PIECES[pieces]
    points = np.array(CUBE, float)
    mesh = meshio.Mesh(points, [*blocks, ("line", [[0, 1]])], {"u": points[:, 0]})
    path = export(record([mesh]))
    grids = [read(str(file)) for file in Path(path).glob("*/*")]
    (grid,) = [one for one in grids if one.GetPointData().HasArray("point_data.u")]
    assert all(one.IsA("vtkUnstructuredGrid") for one in grids)
    sizes = vtkCellSizeFilter()
    sizes.SetInputData(grid)
    sizes.Update()
    each = vtk_to_numpy(sizes.GetOutput().GetCellData().GetArray(measure))
    assert (each > 0).all() and each.sum() == pytest.approx(size)
