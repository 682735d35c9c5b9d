"""Hot smoke rises in a closed box. Records the run, and logs it for TensorBoard.

    python scenes/smoke_plume.py                                       # a new scene in runs/smoke
    python scenes/smoke_plume.py runs/smoke/sim_000000 --frames 200    # extends that run
    python scenes/smoke_plume.py --path runs/plume                     # starts, or goes on

The solver is incompressible flow with buoyancy, on a staggered grid. Arrays are indexed
[y, x] with y up. The box is 1 wide, and positions are (x, y) in that unit.
"""

import argparse
import dataclasses
import os
import shlex
import subprocess
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import simlog

Array: TypeAlias = NDArray[Any]

HEIGHT = 1.25
BUOYANCY, VISCOSITY = 0.35, 6e-5
SOURCE_X, SOURCE_Y, SOURCE_RADIUS, SOURCE_RATE = 0.5, 0.13, 0.08, 2.5
DT, STEPS_PER_FRAME, TRACERS_PER_STEP = 0.01, 5, 3

# Where in its cell each array's samples lie, as (x, y).
CENTRE, LEFT_FACE, BOTTOM_FACE = (0.5, 0.5), (0.0, 0.5), (0.5, 0.0)


@dataclasses.dataclass(frozen=True)
class Smoke:
    density: Array  # [rows, columns]
    velocity_x: Array  # [rows, columns + 1], zero on the side walls
    velocity_y: Array  # [rows + 1, columns], zero on floor and ceiling
    tracers: Array  # [n, 2], and n grows
    # The generator is part of the state, so a resumed run draws the numbers that it would have.
    rng: np.random.Generator
    time: float = 0.0

    @property
    def dx(self) -> float:
        return 1 / self.density.shape[1]


def still_air(size: int, seed: int = 0) -> Smoke:
    rows = round(size * HEIGHT)
    shapes = (rows, size), (rows, size + 1), (rows + 1, size), (0, 2)
    density, u, v, tracers = (np.zeros(shape, np.float32) for shape in shapes)
    return Smoke(density, u, v, tracers, np.random.default_rng(seed))


def positions(field: Array, offset: tuple[float, float], dx: float) -> tuple[Array, Array]:
    cells: Array = np.indices(field.shape, np.float32)
    return (cells[1] + offset[0]) * dx, (cells[0] + offset[1]) * dx


def sample(
    field: Array, offset: tuple[float, float], dx: float, x: Array, y: Array
) -> tuple[Array, Array]:
    """Bilinear interpolation at (x, y), and the four values that went into each result."""
    rows, columns = field.shape
    x, y = (x / dx - offset[0]).clip(0, columns - 1), (y / dx - offset[1]).clip(0, rows - 1)
    left, low = np.minimum(np.floor(x), columns - 2), np.minimum(np.floor(y), rows - 2)
    first = low.astype(int) * columns + left.astype(int)
    a, b, c, d = corners = field.take(np.add.outer([0, 1, columns, columns + 1], first))
    below, above = a + (x - left) * (b - a), c + (x - left) * (d - c)
    return below + (y - low) * (above - below), corners


def velocity_at(state: Smoke, x: Array, y: Array) -> tuple[Array, Array]:
    u, _ = sample(state.velocity_x, LEFT_FACE, state.dx, x, y)
    v, _ = sample(state.velocity_y, BOTTOM_FACE, state.dx, x, y)
    return u, v


def advect(field: Array, offset: tuple[float, float], state: Smoke) -> Array:
    """Semi-Lagrangian advection: each sample takes the value from where its fluid came.

    Going back again shows the error of that step. Taking half of it off (MacCormack's method)
    keeps the curls sharp, and clipping to the neighbours keeps the scheme stable.
    """
    x, y = positions(field, offset, state.dx)
    u, v = velocity_at(state, x, y)
    moved, corners = sample(field, offset, state.dx, x - DT * u, y - DT * v)
    returned, _ = sample(moved, offset, state.dx, x + DT * u, y + DT * v)
    return (moved + (field - returned) / 2).clip(corners.min(axis=0), corners.max(axis=0))


def diffuse(field: Array, dx: float) -> Array:
    """One explicit step of viscosity, capped at the most that is stable on a fine grid."""
    around = np.pad(field, 1, mode="edge")
    neighbours = around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:]
    return field + min(0.2, VISCOSITY * DT / dx**2) * (neighbours - 4 * field)


def project(u: Array, v: Array) -> tuple[Array, Array]:
    """Subtract the pressure gradient that leaves every cell with as much inflow as outflow."""
    divergence = np.diff(u, axis=1) + np.diff(v, axis=0)
    rows, columns = divergence.shape
    # Mirrored at the walls the problem is periodic, so one FFT solves Poisson's equation exactly.
    mirrored = np.pad(divergence.astype(float), ((0, rows), (0, columns)), mode="symmetric")
    ky, kx = np.fft.fftfreq(2 * rows)[:, None], np.fft.rfftfreq(2 * columns)
    laplacian = 2 * np.cos(2 * np.pi * kx) + 2 * np.cos(2 * np.pi * ky) - 4
    laplacian[0, 0] = np.inf  # The mean pressure is arbitrary.
    pressure = np.fft.irfft2(np.fft.rfft2(mirrored) / laplacian)[:rows, :columns]
    u, v = u.copy(), v.copy()
    u[:, 1:-1] -= np.diff(pressure, axis=1)
    v[1:-1] -= np.diff(pressure, axis=0)
    return u, v


def source(state: Smoke) -> Array:
    """The smoke that one step adds."""
    x, y = positions(state.density, CENTRE, state.dx)
    distance = np.hypot(x - SOURCE_X, y - SOURCE_Y) / SOURCE_RADIUS
    return DT * SOURCE_RATE * np.exp(-(distance**4))


def step(state: Smoke) -> Smoke:
    density = advect(state.density, CENTRE, state)
    # Interpolation gains or loses a little smoke, but none can leave the box.
    if total := density.sum(dtype=float):
        density *= state.density.sum(dtype=float) / total
    density += source(state)

    u = diffuse(advect(state.velocity_x, LEFT_FACE, state), state.dx)
    v = diffuse(advect(state.velocity_y, BOTTOM_FACE, state), state.dx)
    v[1:-1] += DT * BUOYANCY * (density[1:] + density[:-1]) / 2
    # A faint, random draught at the source breaks the symmetry.
    u[:, 1:] += 0.1 * state.rng.normal() * source(state)
    u[:, [0, -1]] = v[[0, -1]] = 0
    u, v = project(u, v)

    halfway = state.tracers + DT / 2 * np.column_stack(velocity_at(state, *state.tracers.T))
    moved = state.tracers + DT * np.column_stack(velocity_at(state, *halfway.T))
    born = state.rng.normal((SOURCE_X, SOURCE_Y), SOURCE_RADIUS / 2, (TRACERS_PER_STEP, 2))
    tracers = np.concatenate([moved, born]).clip(0, (1, len(density) * state.dx))
    return Smoke(density, u, v, tracers.astype(np.float32), state.rng, state.time + DT)


def totals(state: Smoke) -> dict[str, Any]:
    u, v = velocity_at(state, *positions(state.density, CENTRE, state.dx))
    energy = (u**2 + v**2).sum() * state.dx**2 / 2
    return {"totals": {"mass": state.density.sum() * state.dx**2, "kinetic_energy": energy}}


def pictures(state: Smoke) -> dict[str, Any]:
    u, v = velocity_at(state, *positions(state.density, CENTRE, state.dx))
    vorticity = np.gradient(v, state.dx, axis=1) - np.gradient(u, state.dx, axis=0)
    flow = {"density": state.density, "velocity": np.stack([u, v], axis=-1), "vorticity": vorticity}
    return {"flow": flow, "tracers": state.tracers, "speed": np.hypot(u, v).ravel()}


def describe(scene: simlog.Scene, state: Smoke) -> None:
    rows, size = state.density.shape
    properties = {"size": size, "buoyancy": BUOYANCY, "viscosity": VISCOSITY}
    scene.put_properties(properties)
    scene.summaries("sim").hparams(properties)
    for name in ("density", "velocity_x", "velocity_y"):
        scene.annotate(name, dims=("y", "x"), bounds={"x": (0, 1), "y": (0, rows / size)})
    scene.annotate("tracers", dims=("particle", "vector"))


def record(scene: simlog.Scene, start: Smoke, frames: int) -> None:
    """Run until that frame, from `start` or from the scene's newest checkpoint."""
    if not scene.frames:
        describe(scene, start)
    with simlog.Session(scene) as session:
        session.record(lambda state: state, STEPS_PER_FRAME)
        session.record(totals, STEPS_PER_FRAME, summary_key="sim")
        session.record(pictures, simlog.Every(time=0.25), summary_key="sim")
        session.simulate(step, start, steps=frames * STEPS_PER_FRAME, time=lambda state: state.time)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Simulate and record a plume of smoke.")
    parser.add_argument("scene", nargs="?", help="a scene to resume")
    parser.add_argument("--path", help="resume the scene at this path, or else make it there")
    parser.add_argument("--frames", type=int, default=120, help="the number of the last frame")
    parser.add_argument("--size", type=int, help="cells across the box; 160 if it is new")
    parser.add_argument("--directory", default="runs/smoke", help="where a new scene goes")
    parser.add_argument("--render", action="store_true", help="draw it; needs the plot extra")
    options = parser.parse_args(arguments)
    if (options.size is not None and options.size < 16) or options.frames < 0:
        parser.error("--size must be at least 16, and --frames cannot be negative")

    if options.scene:
        scene = simlog.Scene.at(options.scene)
    elif options.path:
        scene = simlog.Scene.open(options.path)
    else:
        scene = simlog.Scene.create(options.directory)
    start = still_air(options.size or scene.properties.get("size", 160))
    with scene:
        record(scene, start, options.frames)

    with simlog.Scene.at(scene.path) as recorded:
        final = recorded.read(start, frame=-1)
        print(
            f"Read frame {recorded.frames[-1]} back: density {final.density.shape}, "
            f"{len(final.tracers)} tracers, mass {final.density.sum() * final.dx**2:.4f}."
        )
    print(f"The scene is in {scene.path}", flush=True)
    if options.render:
        picture = [
            "density",
            "tracers",
            "--colormap=density=magma",
            "-o",
            scene.subpath("plume.png"),
        ]
        if status := subprocess.call(
            [sys.executable, "-m", "simlog", "render", scene.path, *picture]
        ):
            sys.exit(status)
    command = [os.path.relpath(sys.executable), "-m", "simlog", "view", os.path.relpath(scene.path)]
    print(f"To play it in a browser: {shlex.join(command)}")


if __name__ == "__main__":
    try:
        main()
    except simlog.SimlogError as error:
        raise SystemExit(error) from error
