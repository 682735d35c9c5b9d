"""Molecular dynamics with ASE: a slab of copper on a fixed base is heated until it melts.

    python scenes/melting_copper.py [scene] [--steps 2000]

Stop it at any moment, and run the same command again. It goes on from its last checkpoint, and
ends with the same bits as a run that was never stopped. The scene holds the `Atoms` as they are,
so `simlog render runs/copper atoms.positions -o melting.gif` shows them.
"""

import argparse
import enum
from dataclasses import dataclass

import ase.build
import numpy as np
from ase import Atoms, units
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from ase.md.langevin import Langevin
from numpy.typing import NDArray

import simlog

TIME_STEP = 5.0  # fs
STEPS_A_FRAME = 10
FRAMES_A_CHECKPOINT = 5
COLDEST, HOTTEST, HEATING = 300.0, 2200.0, 0.3  # K, K and K/fs


class Stage(enum.Enum):
    HEATING = enum.auto()
    HOLDING = enum.auto()


@dataclass
class State:
    atoms: Atoms
    sites: NDArray[np.float64]  # where the atoms started
    rng: np.random.Generator
    stage: Stage = Stage.HEATING
    step: int = 0


def crystal(size: int) -> State:
    atoms = ase.build.fcc100("Cu", (size, size, size), vacuum=8.0)
    atoms.set_constraint(FixAtoms(mask=atoms.get_tags() == size))
    atoms.calc = EMT()
    return State(atoms, atoms.get_positions(), np.random.default_rng(0))


def advance(state: State) -> None:
    """Langevin keeps nothing between steps but what is in the atoms and the random stream."""
    bath = min(COLDEST + HEATING * TIME_STEP * state.step, HOTTEST)
    Langevin(
        state.atoms,
        TIME_STEP * units.fs,
        temperature_K=bath,
        friction=0.01 / units.fs,
        fixcm=False,
        rng=state.rng,
    ).run(STEPS_A_FRAME)
    state.stage = Stage.HEATING if bath < HOTTEST else Stage.HOLDING
    state.step += STEPS_A_FRAME


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Melt a slab of copper, and record it.")
    parser.add_argument("scene", nargs="?", default="runs/copper", help="to make or to resume")
    parser.add_argument("--steps", type=int, default=2000, help="the step at which to end")
    parser.add_argument("--size", type=int, default=5, help="atoms along each edge")
    options = parser.parse_args(arguments)
    if options.size < 2:
        parser.error("--size must be at least 2")

    properties = {"size": options.size, "time step in fs": TIME_STEP}
    with simlog.Scene.open(options.scene, properties=properties) as scene:
        state = scene.resume(crystal(options.size))
        while state.step < options.steps:
            advance(state)
            moved = np.square(state.atoms.positions - state.sites).sum(axis=1)
            figures = {
                "temperature": state.atoms.get_temperature(),
                "energy": state.atoms.get_total_energy(),
                "square_displacement": moved.mean(),
            }
            frame = {"atoms": state.atoms, "stage": state.stage, **figures}
            scene.write(frame, time=state.step * TIME_STEP)
            scene.summaries("sim").log(figures, state.step)
            if state.step % (STEPS_A_FRAME * FRAMES_A_CHECKPOINT) == 0:
                scene.checkpoint(state)
    print(f"At step {state.step} the copper has {state.atoms.get_temperature():.0f} K.")
    print(f"The scene is in {scene.path}")


if __name__ == "__main__":
    try:
        main()
    except simlog.SimlogError as error:
        raise SystemExit(error) from error
