"""Records chaotic trajectories, and trains a small network in PyTorch to predict their next frame.

    python scenes/train_surrogate.py
    simlog board runs/surrogate/training

The equation is Kuramoto and Sivashinsky's, u_t + u u_x + u_xx + u_xxxx = 0, on a periodic line.
The network learns from windows of frames, and is judged on trajectories that it has never seen.
"""

import argparse
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import simlog
from simlog.data import Statistics

LENGTH, POINTS = 32.0, 64
DT, STEPS_PER_FRAME, WARM_UP_FRAMES = 0.05, 10, 100
WINDOW, BATCH_SIZE = 3, 32


def solve(u: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Frame after frame, by second-order exponential time differencing in Fourier space."""
    k = 2 * np.pi * np.fft.rfftfreq(POINTS, LENGTH / POINTS)
    z = (k**2 - k**4) * DT
    # Means over a circle round z give (e^z - 1) / z and its like without cancellation at z = 0.
    circle = z[:, None] + np.exp(1j * np.pi * (np.arange(16) + 0.5) / 16)
    first = DT * (np.expm1(circle) / circle).mean(axis=1).real
    second = DT * ((np.expm1(circle) - circle) / circle**2).mean(axis=1).real
    derivative = 1j * k * (k < k[-1] * 2 / 3)  # The top third of a product's modes is aliased.

    def advection(modes: NDArray[Any]) -> NDArray[Any]:
        return -0.5 * derivative * np.fft.rfft(np.fft.irfft(modes) ** 2)

    modes = np.fft.rfft(u)
    while True:
        yield np.fft.irfft(modes)
        for _ in range(STEPS_PER_FRAME):
            rate = advection(modes)
            guess = np.exp(z) * modes + first * rate
            modes = guess + second * (advection(guess) - rate)


def record(directory: str, trajectories: int, frames: int) -> None:
    for seed in range(trajectories):
        noise = np.random.default_rng(seed).normal(0, 0.1, POINTS)
        states = itertools.islice(solve(noise - noise.mean()), WARM_UP_FRAMES, None)
        with simlog.Scene.create(directory, properties={"seed": seed, "length": LENGTH}) as scene:
            for frame, u in zip(range(frames), states, strict=False):
                scene.write({"u": u.astype(np.float32)}, time=frame * STEPS_PER_FRAME * DT)
            scene.annotate("u", dims=["x"], bounds=(0, LENGTH), boundary="periodic")


class Stepper(torch.nn.Module):
    """Predicts the change to the next frame. Inside, its input and output are of order one."""

    def __init__(self, statistics: Statistics) -> None:
        super().__init__()
        if statistics.delta is None:
            raise ValueError("Learning a step takes trajectories of at least two frames.")
        self.size, self.step_size = float(statistics.std), float(statistics.delta.std)
        layers: list[torch.nn.Module] = []
        for inputs, outputs in itertools.pairwise([1, 24, 24, 24, 1]):
            convolution = torch.nn.Conv1d(inputs, outputs, 7, padding=3, padding_mode="circular")
            layers += [convolution, torch.nn.GELU()]
        self.layers = torch.nn.Sequential(*layers[:-1])

    def forward(self, u: torch.Tensor, steps: int) -> torch.Tensor:
        """From (batch, x) to the next frames, as (batch, steps, x)."""
        frames = []
        for _ in range(steps):
            u = u + self.step_size * self.layers(u[:, None] / self.size)[:, 0]
            frames.append(u)
        return torch.stack(frames, dim=1)


def errors(model: Stepper, windows: NDArray[Any]) -> dict[str, torch.Tensor]:
    """Mean squared errors of predicting each window from its first frame."""
    u = torch.from_numpy(windows)
    start, wanted = u[:, :1], u[:, 1:]
    return {
        "model": (model(start[:, 0], wanted.shape[1]) - wanted).square().mean(),
        "no_change": (start - wanted).square().mean(),
    }


@torch.no_grad()
def validate(model: Stepper, data: simlog.Dataset, log: simlog.SummaryWriter, step: int) -> Any:
    held_out = errors(model, simlog.BatchReader(data, "u", frames=WINDOW)[:])
    log.log({"error": held_out}, step)
    # A whole trajectory from its first frame, with time running upwards in the pictures.
    truth = torch.from_numpy(simlog.BatchReader(data, "u", frames="all")[0])
    predicted = model(truth[:1], len(truth) - 1)[0]
    for name, field in {"truth": truth[1:], "model": predicted}.items():
        log.field(f"rollout/{name}", field, step, dims=("step", "x"), limits=(-3, 3))
    return held_out


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Record trajectories and learn their dynamics.")
    parser.add_argument("--directory", default="runs/surrogate", help="where everything goes")
    parser.add_argument("--trajectories", type=int, default=40, help="how many to record")
    parser.add_argument("--frames", type=int, default=100, help="the length of each")
    parser.add_argument("--steps", type=int, default=1000, help="how many batches to train on")
    options = parser.parse_args(arguments)
    if options.trajectories < 2 or options.frames < WINDOW or options.steps < 1:
        parser.error(f"it takes at least 2 trajectories of {WINDOW} frames, and 1 step")

    recordings = f"{options.directory}/data"
    if os.path.exists(recordings):
        print(f"Using the trajectories that are in {recordings}.")
    else:
        record(recordings, options.trajectories, options.frames)
    train, validation = simlog.Dataset.load(recordings).split(0.8, 0.2, seed=0)
    reader = simlog.BatchReader(train, "u", frames=WINDOW)
    print(f"{len(reader)} windows from {len(train)} trajectories; {len(validation)} are held out.")

    torch.manual_seed(0)
    torch.set_num_threads(1)  # A network this small gains nothing from more.
    model = Stepper(train.statistics()["u"])
    optimizer = torch.optim.Adam(model.parameters(), lr=4e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    batches = reader.all_batches(BATCH_SIZE, shuffle=True, loop=True, last="wrap")
    with batches, simlog.Scene.create(f"{options.directory}/training") as run:
        for step, windows in zip(range(1, options.steps + 1), batches, strict=False):
            error = errors(model, windows)
            optimizer.zero_grad()
            error["model"].backward()
            optimizer.step()
            schedule.step()
            run.summaries("train").log({"error": error}, step)
            if step % 250 == 0 or step == options.steps:
                held_out = validate(model, validation, run.summaries("validation"), step)
                run.write({"model": model.state_dict(), "data": batches.state_dict()}, frame=step)
                print(
                    f"Step {step}: held-out error {held_out['model']:.2e}, "
                    f"against {held_out['no_change']:.2e} for predicting no change."
                )
    print(f"The summaries and the checkpoints are in {run.path}")


if __name__ == "__main__":
    main()
