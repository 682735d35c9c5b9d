import runpy
from pathlib import Path
from types import SimpleNamespace

import meshio
import numpy as np
import pytest

import simlog

laser = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "scenes/laser_plate.py")))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    path = tmp_path_factory.mktemp("laser") / "run"
    laser.main([str(path), "--steps=15"])
    return path


def test_the_exported_plate_holds_the_heat_that_the_laser_gave(unbroken, tmp_path):
    out = simlog.convert(unbroken, tmp_path / "vtk", format="vtk")
    first, *_, last = map(meshio.read, sorted(Path(out).glob("mesh/*.vtu")))
    assert len(last.points) > len(first.points)
    triangles = last.cells_dict["triangle"]
    a, b, c = last.points[triangles].transpose(1, 0, 2)
    areas = np.abs(np.cross(b - a, c - a)[:, 2]) / 2
    warmth = last.point_data["temperature"].ravel()[triangles] - laser.AMBIENT
    given = laser.HEATING * np.pi * laser.SPOT**2 * 15 * laser.DT
    assert areas @ warmth.mean(axis=1) == pytest.approx(given, rel=1e-3)
    # Fourier's law, along one side of each triangle.
    along = (last.cell_data["flux"][0] * (b - a)).sum(axis=1)
    np.testing.assert_allclose(along, laser.DIFFUSIVITY * (warmth[:, 0] - warmth[:, 1]), atol=1e-12)


def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(unbroken, tmp_path, capsys):
    laser.main([str(tmp_path / "run"), "--steps=12"])
    laser.main([str(tmp_path / "run"), "--steps=15"])
    assert "Starting at step 10" in capsys.readouterr().out
    found = simlog.diff(tmp_path / "run", unbroken)
    assert found.equal and found.frames == 15


@pytest.mark.filterwarnings("error:not drawn unless")
def test_its_two_fields_are_drawn_unasked(unbroken, tmp_path):
    picture = simlog.render(unbroken, output=tmp_path / "a.png", count=2, dpi=40)
    assert Path(picture).read_bytes().startswith(b"\x89PNG")
