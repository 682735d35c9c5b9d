"""Missing cells, coordinates, and vectors in separate leaves."""

import numpy as np
import pytest
from matplotlib.axes import Axes

from simlog import Mesh, Scene

GREY, MAGENTA = (176, 176, 176), (255, 0, 255)
RAMP = np.tile(np.arange(8.0), (6, 1))
LAND = (np.arange(6) < 2)[:, None] & (np.arange(8) > 4)


@pytest.mark.parametrize("shape", [(6, 8), (600, 800)])
def test_missing_cells_are_grey_and_leave_the_scale_alone(render, record, shape):
    ramp, land = (np.kron(one, np.ones((shape[0] // 6,) * 2)) for one in (RAMP, LAND))
    drawn = render(record([{"u": np.ma.masked_array(np.where(land, np.nan, ramp), land)}]))
    x, y = np.array([7, 0.5]) * shape[0] / 6
    assert len(drawn.cells) == 1 and {"u", "grey: missing"} <= {*drawn.texts}
    assert drawn.colour(0, x, y) == GREY and drawn.shows(0, x, 8 * y, 1)
    assert not drawn.count(MAGENTA) and not drawn.says("clipped")


def test_slices_and_meshes_pass_over_missing_cells(render, record):
    volume = np.zeros((7, 7, 7))
    volume[1, 1, 1], volume[5, 5, 5] = 1, -999
    points, cells = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]]), np.array([[0, 1, 2], [1, 3, 2]])
    scene = record([{"rho": volume, "p": points, "t": cells, "u": np.array([0, 1, 1, -999.0])}])
    scene.annotate("rho", fill_value=-999)
    scene.annotate("u", fill_value=-999, mesh=Mesh("p", "t", "triangle"))
    assert render(scene, "rho").says("z index 1")
    drawn = render(scene, "u")
    assert drawn.shows(0, 0.25, 0.25, 0.5, within=8) and drawn.colour(0, 0.8, 0.8) == GREY


def test_separate_components_are_one_vector_unless_an_option_names_one(render, record):
    scene = record([{"wind_x": RAMP, "wind_y": -RAMP}])
    (cell,) = render(scene).cells
    (arrows,) = cell.collections
    assert np.allclose(arrows.U, -arrows.V) and arrows.U.max() > 0.5
    assert {"wind_x", "wind_y"} <= {*render(scene, "--limits", "wind_x=0,9").texts}


def test_a_curvilinear_grid_that_crosses_the_date_line_stays_in_one_piece(render):
    with Scene.create("runs") as scene:
        east = 170 + 3 * RAMP + np.arange(6)[:, None]
        scene.write_static({"lon": (east + 180) % 360 - 180, "lat": np.mgrid[:6, :8][0] * 3.0})
        scene.write({"u": RAMP})
        scene.annotate("u", coordinates={"x": "lon", "y": "lat"})
    drawn = render(scene)
    assert drawn.shows(0, 170, 0, 0) and drawn.shows(0, 196, 15, 1)
    assert drawn.colour(0, 170, 15) == (255, 255, 255)


def test_a_prediction_takes_the_truths_units_direction_and_land(render, record):
    truth, ours = record([{"u": np.where(LAND, -1, RAMP)}]), record([{"u": 1000 * RAMP[:, ::-1]}])
    truth.annotate("u", dims="yx", units="km", bounds={"x": (0, 8)}, fill_value=-1)
    ours.annotate("u", dims="yx", units="m", bounds={"x": (8, 0)})
    drawn = render(ours, "--against", truth)
    assert drawn.says("at most 0") and [drawn.colour(n, 7, 0) for n in range(3)] == [GREY] * 3


def test_leaves_at_their_own_rates_are_labelled_with_their_own_times(render, monkeypatch):
    with Scene.create("runs", time_units="hours since 2020-01-01") as scene:
        for step in range(41):
            state = {"energy": float(step)} | ({} if step % 10 else {"u": RAMP + step})
            scene.write(state | ({"mean": RAMP} if step in (20, 40) else {}), time=step)
    sheet = render(scene, "u", "mean", "energy")
    assert len(sheet.cells) == 5 + 2 + 1 and sheet.says("time from 2020-01-01")
    assert sheet.says("frame 30,  2020-01-02 06:00:00")
    assert render(scene, "u", "--frames", 37).says("frame 30,")
    notes, note = [], Axes.annotate
    monkeypatch.setattr(Axes, "annotate", lambda *a, **k: notes.append(a[1]) or note(*a, **k))
    film = render(scene, "u", "mean", "energy", output="out.gif")
    assert film.image.n_frames == 5 and len(film.cells[2].lines[0].get_xdata()) == 41
    assert set(notes) == {"as of frame 20,  2020-01-01 20:00:00"}
