"""`render`, the viewer and summaries."""

import json
from urllib.parse import urlencode
from urllib.request import urlopen

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import simlog

MAGENTA = (255, 0, 255)  # the colour of a blow-up
SCALE = {"limits": (0, 2), "colormap": "viridis"}
planes = pytest.mark.cases(where=lambda case: len(case.grid) == 2)
grids = pytest.mark.cases(where=lambda case: len(case.grid) > 1)
plane_vectors = pytest.mark.cases(where=lambda case: len(case.grid) == 2 and case.is_vector)


def assert_colours(pixels, values):
    """A missing cell has neither a colour of the scale nor that of a blow-up."""
    palette = matplotlib.colormaps["viridis"]
    there, pixels = ~np.isnan(values), pixels.astype(int)
    assert_allclose(pixels[there], palette(values[there] / 2, bytes=True)[:, :3], atol=4)
    taken = np.array([MAGENTA, *palette(np.arange(256), bytes=True)[:, :3]])
    assert (np.abs(pixels[~there][:, None] - taken).max(-1) > 20).all()


def across_and_up(case):
    return sorted(case.directions)[:2]


def cut(case, array):
    """Of a volume, the plane at the z index 1."""
    return array.take(1, case.directions.index("z")) if len(case.grid) == 3 else array


@pytest.fixture
def render(scene, tmp_path, monkeypatch):
    """Gives the pixels of frame 1, and the axes that they were drawn in."""
    figures, make = [], Figure.__init__
    monkeypatch.setattr(Figure, "__init__", lambda one, **k: figures.append(one) or make(one, **k))

    def draw(**options):
        path = simlog.render(scene, "u", output=tmp_path / "u.png", frames=[1], dpi=90, **options)
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB"))[::-1], figures[-1].axes[0]

    return draw


@grids
def test_render_draws_each_cell_at_its_place(case, render):
    slices = {"z": 1} if len(case.grid) == 3 else {}
    if case.components:
        slices[case.dim("c")] = len(case.components) - 1
    pixels, axes = render(slice=slices, **SCALE)
    places = np.stack([cut(case, case.places(one)) for one in across_and_up(case)], -1)
    # A node lies on the picture's frame, so each place moves a little towards the middle.
    places += 0.03 * (places.mean((0, 1)) - places)
    columns, rows = axes.transData.transform(places.reshape(-1, 2)).astype(int).T
    assert_colours(pixels[rows, columns], cut(case, case.shown[1, ..., -1]).ravel())
    assert not axes.xaxis_inverted() and not axes.yaxis_inverted()


@plane_vectors
def test_render_points_each_arrow_along_its_vector(case, render):
    (arrows,) = (one for one in render()[1].collections if isinstance(one, Quiver))
    across, up = across_and_up(case)
    drawn = ~np.broadcast_to(arrows.Umask, arrows.U.shape)
    distances = np.hypot(
        case.places(across).ravel() - arrows.X[drawn, None],
        case.places(up).ravel() - arrows.Y[drawn, None],
    )
    vectors = case.shown[1].reshape(-1, len(case.components))[distances.argmin(1)]
    u, v = (vectors[:, case.components.index(one)] for one in (across, up))
    assert len(u) > 10
    assert_allclose(np.arctan2(arrows.V, arrows.U)[drawn], np.arctan2(v, u), atol=1e-4)


@pytest.fixture(scope="module")
def ask(scenes):
    """Asks the viewer's server as its page does."""
    with simlog.view(scenes) as viewer:
        root, _, token = viewer.url.partition("?token=")

        def answer(ask, run, **question):
            query = urlencode({"q": json.dumps([{"ask": ask, "runs": [run], **question}])})
            with urlopen(f"{root}{token}/ask?{query}") as response:
                body = response.read()
            (found,) = json.loads(body[4 : 4 + int.from_bytes(body[:4], "little")])
            return found if found.get("done", 1) == 1 else answer(ask, run, **question)

        yield answer


def test_the_viewer_has_the_axes_and_components(case, ask):
    leaves = {one["name"]: one for one in ask("run", case.name)["leaves"]}
    leaf = leaves.get("u") or leaves[case.leaves[0]]
    assert leaf["panel"] == ["line", "plane", "volume"][len(case.grid) - 1]
    assert set(leaf["space"]) == {case.dim(one) for one in case.directions}
    assert leaf["vector"] == case.is_vector
    assert set(leaf["parts"]) - {"magnitude"} == set(case.components)


@planes
def test_the_viewer_reads_each_cell_at_its_place(case, ask):
    name = "u" if case.is_split else case.leaves[0]
    for cell in [(0, 0), (1, 1), (4, 2), (3, -1), (-1, -1)]:
        point = [float(case.places(one)[cell]) for one in across_and_up(case)]
        (row,) = ask("probe", case.name, leaf=name, frame=1, point=point)["rows"]
        texts = [dict(row["values"])[label] for label in case.components or [""]]
        if case.missing[cell]:
            assert set(texts) == {"missing"}
        else:
            assert_array_equal(np.float32(texts), case.values[1][cell])
    highest = np.nanmax(np.linalg.norm(case.shown, axis=-1))
    assert ask("range", case.name, leaf=name)["scales"][0][1] <= highest * 1.001


def distinct(picture, axis):
    """One row or column of pixels for each of cells."""
    changes = np.diff(picture.astype(int), axis=axis).any(axis=(1 - axis, 2))
    return picture.compress([True, *changes], axis)


@pytest.mark.cases(
    where=lambda case: len(case.grid) == 2 and not (case.is_split or case.is_curvilinear)
)
def test_a_summary_draws_x_to_the_right_and_up_upwards(case, tmp_path):
    with case.record(tmp_path / "run") as scene:
        u = scene.read({"u": np.ma.zeros(0)} if case.gaps == "mask" else None, frame=1)["u"]
        scene.summaries("sim").field("u", u, 0, **SCALE)
    reader = simlog.EventReader(tmp_path / "run/summary/sim")
    tag = f"u/{case.components[-1]}" if case.components and not case.is_vector else "u"
    picture = reader.images(tag)[0].pixels()[..., :3]
    # The panel starts inside a margin, and ends at the white paper.
    is_paper = (picture[4:, 4:] == 255).all(-1)
    panel = picture[4 : 4 + is_paper[:, 0].argmax(), 4 : 4 + is_paper[0].argmax()]
    values = np.linalg.norm(case.shown[1], axis=-1) if case.is_vector else case.shown[1, ..., -1]
    across, up = across_and_up(case)
    for direction, sign in ((across, 1), (up, -1)):
        axis = case.directions.index(direction)
        values = values.take(np.argsort(sign * case.places(direction).take(0, 1 - axis)), axis)
    assert_colours(
        distinct(distinct(panel, 0), 1), values if case.directions[0] == up else values.T
    )
