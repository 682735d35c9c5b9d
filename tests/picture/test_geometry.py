"""Shrinking, scales and the geometry of meshes, on random inputs and without Matplotlib."""

import itertools

import numpy as np
import pytest

from simlog._model import MeshArrays
from simlog._picture import (
    Facets,
    ValueRange,
    corner_values,
    crowd,
    outer_faces,
    pixel_starts,
    raster,
    section,
    shrunk,
    surface,
)


@pytest.mark.parametrize("seed", range(40))
def test_shrinking_keeps_nans_and_extremes(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=random.integers(8, 60, 2))
    edges = [np.cumsum(random.random(n + 1) + 0.01) if seed % 2 else None for n in values.shape]
    starts = list(map(pixel_starts, values.shape, random.integers(4, 70, 2), edges))
    shown = shrunk(values, starts)
    assert (shown.min(), shown.max()) == (values.min(), values.max())
    values.flat[random.integers(values.size)] = np.nan
    assert np.isnan(shrunk(values, starts)).any()


def test_a_slope_stays_even_and_each_small_spike_on_it_shows_whole():
    slope = np.add.outer(np.arange(60.0), np.arange(60.0)) / 100
    starts = [pixel_starts(60, 20)] * 2
    assert np.allclose(shrunk(slope, starts)[1:-1, 1:-1], slope[4:-4:3, 4:-4:3])
    slope[[10, 30, 50], [40, 20, 5]] += [0.3, -0.3, 0.3]
    assert np.isin(slope[[10, 30, 50], [40, 20, 5]], shrunk(slope, starts)).all()


@pytest.mark.parametrize("pixels", [50, 110, 300])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_a_mixture_keeps_its_proportions_and_its_spikes(pixels, jitter):
    chance, noise = np.random.default_rng(0).random((2, 600, 600))
    y, x = np.indices(chance.shape)
    for is_up in (chance < 0.2, chance < 0.5, chance < 0.8, (x + y) % 2, x % 2):
        values = 2.0 * is_up - 1 + jitter * noise
        values[[100, 200, 300, 400], [70, 500, 300, 9]] = spikes = [4, 5, -4, -5]
        shown = shrunk(values, [pixel_starts(600, pixels)] * 2)
        assert (shown > 0).mean() == pytest.approx(is_up.mean(), abs=0.04)
        assert np.isin(spikes, shown).all()
        assert (np.abs(shown) > 0.9).mean() > 0.99


@pytest.mark.parametrize("sign", [1, -1])
def test_thin_lines_and_lone_cells_of_a_second_value_show_whole(sign):
    values = np.zeros((200, 200))
    values[-1], values[range(50, 150), range(52, 152)], values[10, 20::40] = sign, sign, sign
    shown = shrunk(values, [pixel_starts(200, 40)] * 2)
    assert np.array_equal(shown != 0, values.reshape(40, 5, 40, 5).any(axis=(1, 3)))


def healthy_runs():
    random = np.random.default_rng(0)
    squares = np.square(np.indices((200, 200)) - 100).sum(axis=0)
    noise = random.normal(size=(64, 64))
    yield [np.exp(-squares / width) / width for width in (1, 10, 100, 1000, 1100, 1200)]
    yield [noise * size for size in (1e-6, 1e-4, 1e-2, 0.5, 1, 1)]
    yield [noise * size for size in (1e-16, 1, 1, 1)]
    yield [noise * 0, noise * 1e20, noise * 2e20]
    yield [noise * 2.0**n for n in range(6)]
    yield [noise / 10 + 300 + 20 * n for n in range(6)]
    yield [random.lognormal(0, 2, (64, 64)) for _ in range(6)]
    yield [np.array([value]) for value in (1, 1e-3, 1e-8, 1e-8, 1e-8)]


@pytest.mark.parametrize("frames", list(healthy_runs()))
def test_peaks_growth_and_decay_are_no_blow_up(frames):
    ranges = ValueRange()
    for frame in frames:
        ranges.add([frame])
    assert ranges.healthy() == (np.min(frames), np.max(frames))


@pytest.mark.parametrize("count", [2, 5, 8, 40, 100_000])
def test_a_cloud_without_strays_is_seen_whole(count):
    points = np.random.default_rng(count).normal(size=(count, 3))
    assert crowd(points) == list(zip(points.min(axis=0), points.max(axis=0), strict=True))


def cube(cell_type, n=3):
    points = np.indices((n + 1,) * 3).reshape(3, -1).T / n
    numbers = np.arange(len(points)).reshape((n + 1,) * 3)
    if cell_type == "hexahedron":
        paths = [[(x, y, z) for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]]
    else:
        orders = itertools.permutations(np.eye(3, dtype=int))
        paths = [np.cumsum([(0, 0, 0), *steps], axis=0) for steps in orders]
    cells = [
        [numbers[tuple(np.add(corner, step))] for step in path]
        for corner in np.ndindex(n, n, n)
        for path in paths
    ]
    return MeshArrays(points, np.array(cells), cell_type)


def area(facets):
    a, b, c = facets.corners.transpose(1, 0, 2)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2


@pytest.mark.parametrize("cell_type", ["tetra", "hexahedron"])
def test_a_cube_has_six_sides_and_square_cuts_that_keep_a_linear_field(cell_type):
    mesh = cube(cell_type)
    values = mesh.points @ [1, 2, 3]
    assert area(surface(mesh, outer_faces(mesh), values, "node")) == pytest.approx(6)
    for axis, place in itertools.product(range(3), (0.1, 1 / 3, 0.77)):
        cut = section(mesh, corner_values(mesh, values, "node"), axis, place)
        assert area(cut) == pytest.approx(1) and np.allclose(cut.corners[..., axis], place)
        assert np.allclose(cut.values, cut.corners @ [1, 2, 3])


@pytest.mark.parametrize("seed", range(5))
def test_each_pixel_shows_the_nearest_triangle_that_holds_its_centre(seed):
    random = np.random.default_rng(seed)
    corners, values = random.uniform(-0.3, 1.3, (12, 3, 3)), random.random((12, 3))
    found = raster(Facets(corners, values, np.ones((12, 3), bool)), ((0, 1), (0, 1)), (9, 13))
    matrices = np.concatenate([corners[..., :2], np.ones((12, 3, 1))], 2).transpose(0, 2, 1)
    for row, column in np.ndindex(9, 13):
        weights = np.linalg.inv(matrices) @ [(column + 0.5) / 13, 1 - (row + 0.5) / 9, 1]
        inside = (weights >= 0).all(axis=1)
        front = np.where(inside, (weights * corners[..., 2]).sum(axis=1), -np.inf).argmax()
        assert found.covered[row, column] == inside.any()
        if inside.any():
            assert found.values[row, column] == pytest.approx(weights[front] @ values[front])
