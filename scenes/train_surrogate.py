"""Records chaotic trajectories, and trains a small network in PyTorch to predict their next frame.

    python scenes/train_surrogate.py
    simlog board runs/surrogate/training

The equation is Kuramoto and Sivashinsky's, u_t + u u_x + u_xx + u_xxxx = 0, on a periodic line.
The network learns from mirrored crops of a few frames, and is scored on whole trajectories that it
has never seen. If the script is killed, the same command goes on from its last checkpoint.
"""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

import simlog
from simlog import metrics
from simlog.data import Flip, Statistics

LENGTH, POINTS = 64.0, 128
DT, STEPS_PER_FRAME, WARM_UP_FRAMES = 0.05, 10, 100
WINDOW, CROP, BATCH_SIZE = 3, 96, 32
REACH = 12  # the points on either side that the network sees in one step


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


def store(path: str, frames: Any) -> simlog.Scene:
    with simlog.Scene.open(path) as scene:
        scene.rewind(-1)  # An interrupted run may have left a part.
        times = np.arange(len(frames)) * STEPS_PER_FRAME * DT
        scene.write_frames({"u": np.asarray(frames, np.float32)}, times=times)
        # The mirror image of a solution is -u(-x), which is what `pseudo` says.
        scene.annotate("u", dims=["x"], bounds=(0, LENGTH), boundary="periodic", pseudo=True)
    return scene


def recorded(path: str, seed: int, frames: int) -> str:
    with simlog.Scene.open(path, properties={"seed": seed, "frames": frames}) as scene:
        is_whole = len(scene.frames) == frames and "u" in scene.annotations
    if not is_whole:
        noise = np.random.default_rng(seed).normal(0, 0.1, POINTS)
        states = itertools.islice(solve(noise - noise.mean()), WARM_UP_FRAMES, None)
        store(path, list(itertools.islice(states, frames)))
    return path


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


def errors(model: Stepper, windows: NDArray[Any], margin: int = 0) -> dict[str, torch.Tensor]:
    """Mean squared errors of predicting each window from its first frame, but for its margins."""
    u, inside = torch.from_numpy(windows), slice(margin, -margin or None)
    predicted, wanted = model(u[:, 0], u.shape[1] - 1)[..., inside], u[:, 1:, inside]
    return {
        "model": metrics.mse(predicted, wanted),
        "no_change": metrics.mse(u[:, :1, inside].expand_as(wanted), wanted),
    }


def fit(model: Stepper, train: simlog.Dataset, held_out: simlog.Dataset, run: simlog.Scene) -> None:
    steps, every = run.properties["steps"], run.properties["checkpoint_every"]
    reader = simlog.BatchReader(train, "u", frames=WINDOW, crop=(CROP,), augment=[Flip()])
    print(f"{len(reader)} windows from {len(train)} trajectories; {len(held_out)} are held out.")
    optimizer = torch.optim.Adam(model.parameters(), lr=4e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    loader = reader.loader(BATCH_SIZE, shuffle=True, last="wrap")
    state = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}
    done = run.resume({**state, "step": 0})["step"]
    if done:
        print(f"Going on after step {done}.")
    epochs = itertools.chain.from_iterable(itertools.repeat(loader))
    for step, windows in zip(range(done + 1, steps + 1), epochs, strict=False):
        # A crop is not periodic, so what the network predicts near its ends does not count.
        error = errors(model, windows, margin=REACH * (WINDOW - 1))
        optimizer.zero_grad()
        error["model"].backward()
        optimizer.step()
        schedule.step()
        run.summaries("train").log({"error": error}, step)
        if step % every == 0 or step == steps:
            with torch.no_grad():
                error = errors(model, simlog.BatchReader(held_out, "u", frames=WINDOW)[:])
            run.summaries("validation").log({"error": error}, step)
            run.write({"model": model.state_dict()}, frame=step)
            run.checkpoint({**state, "step": step})
            print(
                f"Step {step}: held-out error {error['model']:.2e}, "
                f"against {error['no_change']:.2e} for predicting no change."
            )


@torch.no_grad()
def report(model: Stepper, truth: Any, directory: str, run: simlog.Scene) -> None:
    """Roll a whole trajectory out from its first frame, and compare it with the truth."""
    u = torch.from_numpy(truth.read_frames("u"))
    rolled_out = torch.cat([u[:1], model(u[:1], len(u) - 1)[0]])
    prediction = store(f"{directory}/rollout", rolled_out.numpy())
    scores = metrics.evaluate(prediction, truth)["u"]
    print("  time    vrmse  correlation")
    for n in np.unique(np.geomspace(1, len(u) - 1, 5).round().astype(int)):
        print(
            f"{scores['time'][n]:6.1f} {scores['vrmse'][n]:8.4f} {scores['correlation'][n]:12.4f}"
        )

    figure = Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, frames in {"truth": u, "model": rolled_out}.items():
        wavenumbers, power = metrics.spectrum(frames, axes=1)
        axes.semilogy(wavenumbers[1:], power.mean(0)[1:], label=name)
    axes.set(xlabel="wavenumber", ylabel="power")
    axes.legend()
    run.summaries("validation").figure("spectrum", figure, run.properties["steps"])
    picture = simlog.render(prediction, "u", against=truth, output=f"{directory}/comparison.png")
    print(f"The rollout is drawn beside the truth in {picture}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Record trajectories and learn their dynamics.")
    parser.add_argument("--directory", default="runs/surrogate", help="where everything goes")
    parser.add_argument("--trajectories", type=int, default=40, help="how many to record")
    parser.add_argument("--frames", type=int, default=100, help="the length of each")
    parser.add_argument("--steps", type=int, default=1000, help="how many batches to train on")
    parser.add_argument("--checkpoint-every", type=int, default=250, help="in steps")
    options = parser.parse_args(arguments)
    if options.trajectories < 2 or options.frames < WINDOW:
        parser.error(f"it takes at least 2 trajectories of {WINDOW} frames")
    if min(options.steps, options.checkpoint_every) < 1:
        parser.error("--steps and --checkpoint-every must be at least 1")

    settings = dict(vars(options))
    directory = settings.pop("directory")
    paths = [
        recorded(f"{directory}/data/sim_{seed:06d}", seed, options.frames)
        for seed in range(options.trajectories)
    ]
    # The same call opens The Well's files, PDEBench's, or any others where they lie.
    train, held_out = simlog.Dataset.open(paths).split(0.8, 0.2, seed=0)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # A network this small gains nothing from more.
    model = Stepper(train.statistics()["u"])
    with simlog.Scene.open(f"{directory}/training/sim_000000", properties=settings) as run:
        fit(model, train, held_out, run)
        report(model, held_out[0], directory, run)
    print(f"The summaries and the checkpoints are in {run.path}")


if __name__ == "__main__":
    main()
