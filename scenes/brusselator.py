"""Chemical waves, solved by py-pde, with three outputs at three rates.

    python scenes/brusselator.py
    simlog view runs/brusselator

The Brusselator's two species oscillate, and diffusion turns that into waves. The solver chooses its
own steps, and the session tells it where the next output lies. If the script is killed, the same
command goes on from its last checkpoint. It needs `pip install py-pde`.
"""

import argparse
from typing import Any

import numpy as np
import pde

import simlog

EQUATION = pde.PDE(
    {"u": "laplace(u) + 1 - 4 * u + u**2 * v", "v": "0.1 * laplace(v) + 3 * u - u**2 * v"}
)
LONGEST_STEP = 0.02  # in which no concentration changes much; faster reactions get shorter ones


def start(size: int) -> dict[str, Any]:
    grid = pde.UnitGrid([size, size], periodic=True)
    noise = pde.ScalarField.random_normal(grid, std=0.1, rng=np.random.default_rng(0))
    fields = pde.FieldCollection([pde.ScalarField(grid, 1), 3 + noise], labels=["u", "v"])
    return {"fields": fields, "time": 0.0}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Simulate and record chemical waves.")
    parser.add_argument("--path", default="runs/brusselator", help="the scene")
    parser.add_argument("--until", type=float, default=60, help="the simulated time to reach")
    parser.add_argument("--size", type=int, default=64, help="cells along each side")
    options = parser.parse_args(arguments)
    first = start(options.size)
    rates_of = EQUATION.make_pde_rhs(first["fields"], backend="numpy")

    def advance(state: dict[str, Any]) -> None:
        """A step of the midpoint rule, in place."""
        values, time = state["fields"].data, state["time"]
        rates = rates_of(values, time)
        step = min(LONGEST_STEP / max(np.abs(rates).max(), 1), session.next_time - time)
        values += step * rates_of(values + step / 2 * rates, time + step / 2)
        state["time"] = time + step

    with simlog.Scene.open(options.path) as scene, simlog.Session(scene) as session:
        session.record(lambda s: {"total_u": s["fields"]["u"].integral})
        session.record(lambda s: {"fields": s["fields"]}, simlog.Every(time=1))
        session.record(lambda s: {"mean_u": s["fields"]["u"]}, simlog.Every(time=10), average=True)
        session.simulate(advance, first, until=options.until, time=lambda s: s["time"])

    for name in ("total_u", "fields.u", "mean_u"):
        print(f"{name}: {len(scene.frames_with(name))} frames")


if __name__ == "__main__":
    main()
