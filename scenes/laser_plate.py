"""A laser circles over an insulated plate: finite elements, on a mesh that is refined as it goes.

    python scenes/laser_plate.py    # starts runs/laser, or goes on with it
    simlog render runs/laser temperature flux
    simlog convert runs/laser laser-vtk --format vtk

It solves the heat equation with linear triangles and implicit Euler steps, and needs scikit-fem.
Kill it at any time and start it again: the result is the same, bit for bit.
"""

import argparse
import dataclasses
from typing import Any, TypeAlias

import numpy as np
import skfem
from numpy.typing import NDArray
from skfem.models.poisson import laplace, mass

import simlog

Array: TypeAlias = NDArray[Any]

DIFFUSIVITY, HEATING = 2e-3, 100.0  # in m^2/s, and in K/s at the spot's centre
SPOT, ORBIT, PERIOD = 0.06, 0.6, 10.0  # two radii in m, and the time of a round in s
AMBIENT, DT, FINEST = 293.0, 0.1, 0.07
STEPS_PER_CHECKPOINT = 10


@dataclasses.dataclass
class Plate:
    mesh: skfem.MeshTri
    temperature: Array  # on the nodes
    step: int


def cold_plate() -> Plate:
    mesh = skfem.MeshTri.init_circle(3)
    return Plate(mesh, np.full(mesh.nvertices, AMBIENT), 0)


def distance(points: Array, time: float) -> Array:
    """From the spot."""
    angle = 2 * np.pi * time / PERIOD
    return np.hypot(points[0] - ORBIT * np.cos(angle), points[1] - ORBIT * np.sin(angle))


def refined(plate: Plate, time: float) -> Plate:
    """Split the coarse triangles near the spot. They nest, so the temperature stays as it is."""
    mesh = plate.mesh
    while True:
        corners = mesh.p[:, mesh.t]
        size = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=0).max(axis=0)
        coarse = (size > FINEST) & (distance(corners, time).min(axis=0) < SPOT + size)
        if not coarse.any():
            break
        mesh = mesh.refined(np.flatnonzero(coarse))
    added = mesh.p[:, plate.mesh.nvertices :]
    if not added.size:
        return plate
    between = skfem.Basis(plate.mesh, skfem.ElementTriP1()).probes(added) @ plate.temperature
    return Plate(mesh, np.concatenate([plate.temperature, between]), plate.step)


def step(plate: Plate) -> Plate:
    time = (plate.step + 1) * DT
    plate = refined(plate, time)
    basis = skfem.Basis(plate.mesh, skfem.ElementTriP1())
    laser = skfem.LinearForm(
        lambda v, w: HEATING * np.exp(-((distance(w.x, time) / SPOT) ** 2)) * v
    )
    capacity = mass.assemble(basis)
    matrix = capacity + DT * DIFFUSIVITY * laplace.assemble(basis)
    heat = capacity @ plate.temperature + DT * laser.assemble(basis)
    return Plate(plate.mesh, skfem.solve(matrix, heat), plate.step + 1)


def flux(plate: Plate) -> Array:
    """In each triangle. As everywhere in scikit-fem, the components come first."""
    basis = skfem.Basis(plate.mesh, skfem.ElementTriP1())
    return -DIFFUSIVITY * basis.interpolate(plate.temperature).grad.mean(axis=-1)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Simulate and record a plate under a laser.")
    parser.add_argument("scene", nargs="?", default="runs/laser", help="where it is, or will be")
    parser.add_argument("--steps", type=int, default=90, help="the step at which to stop")
    options = parser.parse_args(arguments)

    with simlog.Scene.open(options.scene, properties={"diffusivity": DIFFUSIVITY}) as scene:
        # scikit-fem's mesh is recorded as the leaves mesh.doflocs and mesh.t.
        triangles = simlog.Mesh("mesh.doflocs", "mesh.t", "triangle")
        scene.annotate("mesh.doflocs", units="m")
        scene.annotate("temperature", mesh=triangles, centering="node", units="K")
        scene.annotate("flux", mesh=triangles, dims=("vector", "cell"), units="K m/s")

        plate = scene.resume(cold_plate())
        print(f"Starting at step {plate.step}.")
        while plate.step < options.steps:
            plate = step(plate)
            frame = {"mesh": plate.mesh, "temperature": plate.temperature, "flux": flux(plate)}
            scene.write(frame, time=plate.step * DT)
            if plate.step % STEPS_PER_CHECKPOINT == 0:
                scene.checkpoint(plate)
    print(
        f"{plate.mesh.nelements} triangles, up to {plate.temperature.max():.1f} K, in {scene.path}"
    )


if __name__ == "__main__":
    try:
        main()
    except simlog.SimlogError as error:
        raise SystemExit(error) from error
