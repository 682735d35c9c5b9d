"""Four small solvers of different kinds, so that no figure about sizes rests on one flow.

Each yields its state after every step, once its start has died away. Prediction in time gains most
between neighbouring steps, so measure with `every=1` and with `every=16`.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from benchmarks.workloads import Array, Frame


def frames(states: Iterator[Frame], every: int = 1, count: int = 16) -> list[Frame]:
    """`count` states, `every` steps apart."""
    return list(itertools.islice(states, 0, count * every - every + 1, every))


def _laplacian(field: Array) -> Array:
    """Of a periodic plane, with a spacing of 1."""
    ring = np.pad(field, 1, mode="wrap")
    return ring[:-2, 1:-1] + ring[2:, 1:-1] + ring[1:-1, :-2] + ring[1:-1, 2:] - 4 * field


def brusselator(small: bool = False, seed: int = 0) -> Iterator[Frame]:
    """Two chemicals that react and diffuse into a maze of stripes, in float32."""
    side = 64 if small else 256
    rng = np.random.default_rng(seed)
    feed, drive, dt = 3.0, 6.5, 0.006
    activator = feed + 0.5 * rng.standard_normal((side, side), np.float32)
    inhibitor = np.full_like(activator, drive / feed)
    for step in itertools.count():
        converted = activator * (activator * inhibitor - drive)
        activator = activator + dt * (feed - activator + converted + 4 * _laplacian(activator))
        inhibitor = inhibitor + dt * (32 * _laplacian(inhibitor) - converted)
        if step >= 1200:
            yield {"activator": activator, "inhibitor": inhibitor}


def ripples(small: bool = False, seed: int = 0) -> Iterator[Frame]:
    """Long water waves that cross a shoal, in float64. The surface is very smooth."""
    side = 96 if small else 256
    rng = np.random.default_rng(seed)
    y, x = np.ogrid[:side, :side]

    def hump(row: float, column: float, width: float) -> Array:
        down, across = (np.sin(np.pi * offset / side) for offset in (y - row, x - column))
        return np.exp(-(down**2 + across**2) * (side / np.pi / width) ** 2)

    depth = 0.3 - 0.2 * hump(side / 2, side / 2, side / 5)
    height = np.zeros((side, side))
    for row, column in rng.uniform(0, side, (6, 2)):
        height += rng.uniform(-1, 1) * hump(row, column, rng.uniform(6, 12))
    rise = np.zeros_like(height)
    for step in itertools.count():
        rise += depth * _laplacian(height)
        height = height + rise
        if step >= 400:
            yield {"height": height}


def plasma(small: bool = False, seed: int = 0) -> Iterator[Frame]:
    """Two beams of electrons that tangle in a periodic box, by particle in cell, in float32.

    Particles that are neighbours in memory have nothing to do with each other.
    """
    count, cells, dt = (2000 if small else 8000), 16, 0.05
    rng = np.random.default_rng(seed)
    position = rng.uniform(0, cells, (count, 3))
    velocity = rng.normal(0, 0.4, (count, 3))
    velocity[:, 0] += rng.choice([-1.5, 1.5], count)
    waves = 2 * np.pi * np.array(np.meshgrid(*[np.fft.fftfreq(cells)] * 3, indexing="ij"))
    squares = (waves**2).sum(axis=0)
    response = 1j * waves * np.exp(-squares / 2) / np.where(squares, squares, 1)
    corners = np.indices((2, 2, 2)).reshape(3, 8, 1)
    for step in itertools.count():
        fraction, cell = np.modf(position.T[:, None])
        nodes = np.ravel_multi_index(tuple(cell.astype(int) + corners), (cells,) * 3, mode="wrap")
        weights = np.where(corners, fraction, 1 - fraction).prod(axis=0)
        density = np.bincount(nodes.ravel(), weights.ravel(), cells**3) * cells**3 / count
        spectrum = np.fft.fftn(density.reshape((cells,) * 3))
        field = np.fft.ifftn(response * spectrum, axes=(1, 2, 3)).real.reshape(3, -1)
        velocity = velocity - dt * (field[:, nodes] * weights).sum(axis=1).T
        position = (position + dt * velocity) % cells
        if step >= 100:
            yield {"position": position.astype(np.float32), "velocity": velocity.astype(np.float32)}


def vortices(small: bool = False, seed: int = 0) -> Iterator[Frame]:
    """A Taylor-Green vortex that breaks down, by 3D lattice Boltzmann in float32."""
    side = 20 if small else 48
    rng = np.random.default_rng(seed)
    speeds = np.array([s for s in itertools.product((-1, 0, 1), repeat=3) if s.count(0) != 1], "f4")
    weights = np.array([2 / 9, 1 / 9, 0, 1 / 72], "f4")[np.count_nonzero(speeds, axis=1)]
    angles = np.indices((side,) * 3) * (2 * np.pi / side)
    x, y, z = angles
    flow = np.cos(z) * np.array([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y), 0 * z])
    for _ in range(40):  # Shear waves break the symmetry, which would repeat values.
        wave = rng.integers(-4, 5, 3)
        phase = np.tensordot(wave, angles, 1) + rng.uniform(0, 2 * np.pi)
        flow += np.multiply.outer(np.cross(wave, rng.normal(0, 0.015, 3)), np.sin(phase))

    def equilibrium(density: Array, velocity: Array) -> Array:
        along = 3 * np.tensordot(speeds, velocity, 1)
        shape = 1 - 1.5 * (velocity**2).sum(axis=0) + along * (1 + along / 2)
        return weights[:, None, None, None] * density * shape

    populations = equilibrium(np.ones((side,) * 3, "f4"), (0.06 * flow).astype("f4"))
    for step in itertools.count():
        density = populations.sum(axis=0)
        velocity = np.tensordot(speeds.T, populations, 1) / density
        populations += 1.9 * (equilibrium(density, velocity) - populations)
        for population, speed in zip(populations, speeds.astype(int), strict=True):
            population[...] = np.roll(population, tuple(speed), (0, 1, 2))
        if step >= 3 * side:
            yield {"velocity": np.stack(list(velocity), axis=-1)}


ALL = (brusselator, ripples, plasma, vortices)
