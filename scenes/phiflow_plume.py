"""Smoke rises round a cylinder, simulated by PhiFlow 3 in double precision.

    python scenes/phiflow_plume.py                            # a new scene in runs/phiflow
    python scenes/phiflow_plume.py runs/phiflow/sim_000000    # more frames for that scene

The state is PhiFlow's own objects: a centred grid, a staggered grid and a point cloud. They are
written, logged and read back as they are. The scene is in the npz format, so PhiFlow opens it too.
"""

import argparse
import dataclasses

from phi import field, geom, math
from phi.field import CenteredGrid, Field, PointCloud, StaggeredGrid
from phi.physics import advect, fluid

import simlog

DT, BUOYANCY, SOURCE_RATE, TRACERS_PER_STEP = 1.0, 0.1, 0.2, 4


@dataclasses.dataclass(frozen=True)
class Plume:
    smoke: Field
    velocity: Field
    tracers: Field  # Each holds its age, and there are more with every step.
    source: geom.Sphere = simlog.struct.constant()
    obstacle: geom.Sphere = simlog.struct.constant()


def new_tracers(source: geom.Sphere) -> Field:
    across = math.linspace(-1, 1, math.instance(tracers=TRACERS_PER_STEP)) * source.radius
    return PointCloud(source.center + math.vec(x=across, y=0), 0.0)


def still_air(size: int) -> Plume:
    cells = {"x": size, "y": size * 5 // 4, "bounds": geom.Box(x=80, y=100)}
    source = geom.Sphere(x=38, y=12, radius=6)
    return Plume(
        smoke=CenteredGrid(0, math.extrapolation.ZERO_GRADIENT, **cells),
        velocity=StaggeredGrid(0, 0, **cells),
        tracers=new_tracers(source),
        source=source,
        obstacle=geom.Sphere(x=40, y=45, radius=8),
    )


def step(state: Plume) -> Plume:
    inflow = SOURCE_RATE * field.resample(state.source, to=state.smoke, soft=True)
    smoke = advect.mac_cormack(state.smoke, state.velocity, DT) + DT * inflow
    lift = field.resample(smoke * (0, BUOYANCY), to=state.velocity)
    velocity = advect.semi_lagrangian(state.velocity, state.velocity, DT) + DT * lift
    solve = math.Solve("CG", 1e-6, 1e-6, max_iterations=10_000, rank_deficiency=0)
    velocity, _ = fluid.make_incompressible(velocity, [state.obstacle], solve)
    aged = advect.points(state.tracers, velocity, DT) + DT
    tracers = field.concat([aged, new_tracers(state.source)], "tracers")
    return dataclasses.replace(state, smoke=smoke, velocity=velocity, tracers=tracers)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Record a PhiFlow simulation.")
    parser.add_argument("scene", nargs="?", help="a scene to resume")
    parser.add_argument("--frames", type=int, default=60, help="how many frames to add")
    parser.add_argument("--size", type=int, default=48, help="cells across a new scene's box")
    parser.add_argument("--directory", default="runs/phiflow", help="where a new scene goes")
    options = parser.parse_args(arguments)
    if options.size < 8 or options.frames < 0:
        parser.error("--size must be at least 8, and --frames cannot be negative")

    if options.scene is None:
        scene = simlog.Scene.create(options.directory, format="npz", properties={"dt": DT})
    else:
        scene = simlog.Scene.at(options.scene)
    with scene, math.precision(64):
        if not scene.frames:
            scene.write(still_air(options.size), time=0.0)
        # The template gives only the types. Resolution, bounds and boundaries are the scene's.
        state = scene.read(still_air(8), frame=-1)
        first = scene.frames[-1] + 1
        for frame in range(first, first + options.frames):
            state = step(state)
            scene.summaries("sim").log(state, frame)
            scene.summaries("sim").scalar("mass", math.sum(state.smoke.values), frame)
            scene.write(state, time=frame * DT)
        smoke = field.Scene.at(scene.path).read("smoke", frame=scene.frames[-1])
    print(f"PhiFlow's own Scene reads frame {scene.frames[-1]} as {smoke}.")
    print(f"The scene is in {scene.path}")


if __name__ == "__main__":
    try:
        main()
    except simlog.SimlogError as error:
        raise SystemExit(error) from error
