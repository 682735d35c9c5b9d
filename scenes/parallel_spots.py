"""Gray-Scott spots on a periodic square, cut into one block for each MPI rank.

    mpiexec -n 4 python scenes/parallel_spots.py --steps 3000
    mpiexec -n 3 python scenes/parallel_spots.py --steps 6000    # goes on, with other blocks
    simlog render runs/spots v

The result is the same, bit for bit, on any number of ranks. It needs the `mpi` extra.
"""

import argparse
import signal
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import simlog

FEED, KILL, DIFFUSION_U, DIFFUSION_V = 0.035, 0.06, 0.16, 0.08
STEPS_PER_FRAME, STEPS_PER_CHECKPOINT = 100, 1000

Array = NDArray[np.float64]


@dataclass
class Spots:
    u: simlog.Shard
    v: simlog.Shard
    step: int = 0


def seeded(grid: MPI.Cartcomm, size: int) -> Spots:
    """This rank's block of a few drops of v in a bath of u."""
    axes = [
        np.array_split(np.arange(size), count)[index]
        for count, index in zip(grid.dims, grid.coords, strict=True)
    ]
    y, x = np.ix_(*axes)
    drops = np.random.default_rng(0).integers(size, size=(5, 2))
    inside = np.any([np.hypot(y - cy, x - cx) < 5 for cy, cx in drops], axis=0)
    start = [int(axis[0]) for axis in axes]
    u, v = np.where(inside, 0.5, 1.0), np.where(inside, 0.25, 0.0)
    return Spots(simlog.Shard(u, start, (size, size)), simlog.Shard(v, start, (size, size)))


def laplacian(grid: MPI.Cartcomm, block: Array) -> Array:
    padded = np.pad(block, 1)
    for axis, view in enumerate((padded, padded.T)):
        below, above = grid.Shift(axis, 1)
        view[0] = grid.sendrecv(view[-2], above, source=below)
        view[-1] = grid.sendrecv(view[1], below, source=above)
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * block


def advance(grid: MPI.Cartcomm, state: Spots) -> None:
    u, v = state.u.local, state.v.local
    reaction = u * v * v
    u += DIFFUSION_U * laplacian(grid, u) - reaction + FEED * (1 - u)
    v += DIFFUSION_V * laplacian(grid, v) + reaction - (FEED + KILL) * v
    state.step += 1


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Simulate and record spots on many ranks.")
    parser.add_argument("scene", nargs="?", default="runs/spots", help="to make, or to resume")
    parser.add_argument("--steps", type=int, default=3000, help="the step to end at")
    parser.add_argument("--size", type=int, default=128, help="cells along each side")
    options = parser.parse_args(arguments)
    world: Any = MPI.COMM_WORLD
    grid = world.Create_cart(MPI.Compute_dims(world.size, 2), periods=[True, True])
    if options.size < max(grid.dims):
        parser.error(f"--size must be at least {max(grid.dims)}, so that each rank has a block")

    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    properties = {"size": options.size, "feed": FEED, "kill": KILL}
    with simlog.Scene.open(options.scene, properties=properties, comm=grid) as scene:
        state = scene.resume(seeded(grid, options.size))
        for name in "uv":
            scene.annotate(name, dims="yx", boundary="periodic")
        is_last = state.step >= options.steps
        while not is_last:
            advance(grid, state)
            # A signal reaches the ranks at different steps, so they must agree on it.
            is_last = state.step == options.steps or grid.allreduce(stop.is_set(), MPI.LOR)
            if state.step % STEPS_PER_FRAME == 0:
                scene.write({"u": state.u, "v": state.v}, time=state.step)
                covered = grid.allreduce(int((state.v.local > 0.2).sum())) / options.size**2
                scene.summaries("sim").scalar("covered", covered, state.step)
            if is_last or state.step % STEPS_PER_CHECKPOINT == 0:
                scene.checkpoint(state)
    if grid.rank == 0:
        print(f"{scene.path} has {len(scene.frames)} frames, up to step {state.step}.")


if __name__ == "__main__":
    main()
