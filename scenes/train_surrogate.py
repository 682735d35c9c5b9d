"""Records chaotic trajectories, and trains a small network in PyTorch to predict their next frame.

    python scenes/train_surrogate.py
    simlog board runs/surrogate/training

The equation is Kuramoto and Sivashinsky's, u_t + u u_x + u_xx + u_xxxx = 0, on a periodic line.
The network learns from mirrored crops of a few frames. A second process then rolls its best
checkpoint out on a test set. If the script is killed, the same command goes on where it was.
"""

import argparse
import itertools
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

import simlog
from simlog.data import Channels, Flip

LENGTH, POINTS = 64.0, 128
DT, STEPS_PER_FRAME, WARM_UP = 0.05, 10, 100
WINDOW, CROP, BATCH_SIZE, TEST_SEEDS = 3, 96, 32, range(10**5, 10**5 + 4)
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


def store(path: str, u: Any) -> simlog.Scene:
    with simlog.Scene.open(path) as scene:
        scene.rewind(-1)  # An interrupted run may have left a part.
        # The mirror image of a solution is -u(-x), which is what `pseudo` says.
        scene.annotate("u", dims=["x"], bounds=(0, LENGTH), boundary="periodic", pseudo=True)
        scene.write_frames({"u": u}, times=np.arange(len(u)) * STEPS_PER_FRAME * DT)
    return scene


def record(directory: str, seeds: range, frames: int) -> None:
    for seed in seeds:
        with simlog.Scene.open(f"{directory}/sim_{seed:06d}") as scene:
            is_whole = len(scene.frames) == frames
        if not is_whole:
            noise = np.random.default_rng(seed).normal(0, 0.1, POINTS)
            states = itertools.islice(solve(noise - noise.mean()), WARM_UP, WARM_UP + frames)
            store(scene.path, np.array(list(states), np.float32))


def network() -> torch.nn.Module:
    layers: list[torch.nn.Module] = []
    for inputs, outputs in itertools.pairwise([1, 24, 24, 24, 1]):
        convolution = torch.nn.Conv1d(inputs, outputs, 7, padding=3, padding_mode="circular")
        layers += [convolution, torch.nn.GELU()]
    return torch.nn.Sequential(*layers[:-1])


def roll_out(model: torch.nn.Module, start: torch.Tensor, frames: int) -> torch.Tensor:
    """From (batch, channel, x) to (batch, frames, channel, x). The model gives a step's change."""
    states = [start]
    while len(states) < frames:
        states.append(states[-1] + 0.1 * model(states[-1]))
    return torch.stack(states, dim=1)


def error(model: torch.nn.Module, windows: NDArray[Any], margin: int = 0) -> torch.Tensor:
    """Of predicting each window from its first frame, but for its margins."""
    wanted, inside = torch.from_numpy(windows), np.s_[:, 1:, :, margin : -margin or None]
    return simlog.metrics.mse(roll_out(model, wanted[:, 0], WINDOW)[inside], wanted[inside])


def fit(directory: str, steps: int, checkpoint_every: int) -> None:
    # The same call opens The Well's files, PDEBench's, or any others where they lie.
    train, validation = simlog.Dataset.open(f"{directory}/data").split(0.8, 0.2)
    channels = Channels(["u"], train.statistics())
    reader = simlog.BatchReader(train, channels, frames=WINDOW, crop=CROP, augment=[Flip()])
    held_out = simlog.BatchReader(validation, channels, frames=WINDOW)[:]
    torch.manual_seed(0)
    model, loader = network(), reader.loader(BATCH_SIZE, shuffle=True, last="wrap")
    optimizer = torch.optim.Adam(model.parameters(), lr=4e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    state = {"model": model, "channels": channels, "training": [optimizer, schedule, loader]}
    with simlog.Scene.open(f"{directory}/training/sim_000000", properties={"steps": steps}) as run:
        if done := run.resume({**state, "step": 0})["step"]:
            print(f"Going on after step {done}.")
        epochs = itertools.chain.from_iterable(itertools.repeat(loader))
        for step, windows in zip(range(done + 1, steps + 1), epochs, strict=False):
            # A crop is not periodic, so what the network predicts near its ends does not count.
            loss = error(model, windows, margin=REACH * (WINDOW - 1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            run.summaries("train").log({"error": loss}, step)
            if step % checkpoint_every == 0 or step == steps:
                score = error(model, held_out).item()
                run.summaries("validation").log({"error": score}, step)
                run.checkpoint({**state, "step": step}, score=score)
                print(f"Step {step}: validation error {score:.2e}", flush=True)


@torch.no_grad()
def test(directory: str) -> None:
    """The checkpoint has the normalisation too, so this opens no training data."""
    checkpoints = simlog.Scene.at(f"{directory}/training/sim_000000").checkpoints
    best = min(checkpoints, key=lambda one: np.inf if one.score is None else one.score)
    state = best.read({"model": network(), "channels": Channels(["u"]), "step": 0})
    truths, channels = simlog.Dataset.load(f"{directory}/test"), state["channels"]
    wanted = torch.from_numpy(simlog.BatchReader(truths, channels, frames="all")[:])
    fields = channels.unpack(roll_out(state["model"], wanted[:, 0], wanted.shape[1]))["u"]
    rollouts = [store(f"{directory}/rollouts/sim_{n:06d}", u) for n, u in enumerate(fields)]

    scores = simlog.metrics.table(rollouts, truths).query("time > 0")
    by_time = scores.groupby("time")[["vrmse", "correlation"]].mean()
    print(f"Test error after step {state['step']}:\n{by_time.iloc[:: len(by_time) // 8 + 1]}")
    axes = Figure(figsize=(5, 3.5), layout="constrained").subplots()
    axes.semilogy(scores.pivot(index="time", columns="scene", values="vrmse"), color="lightgrey")
    axes.semilogy(by_time["vrmse"], label=f"mean of {len(truths)} test trajectories")
    axes.set(xlabel="lead time", ylabel="VRMSE")
    axes.legend()
    axes.figure.savefig(f"{directory}/test_error.png", dpi=150)
    print(f"It is drawn in {directory}/test_error.png")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Record trajectories and learn their dynamics.")
    parser.add_argument("--directory", default="runs/surrogate", help="where everything goes")
    parser.add_argument("--trajectories", type=int, default=40, help="how many to learn from")
    parser.add_argument("--frames", type=int, default=100, help="the length of each")
    parser.add_argument("--steps", type=int, default=1000, help="how many batches to train on")
    parser.add_argument("--checkpoint-every", type=int, default=250, help="in steps")
    parser.add_argument("--test", action="store_true", help="only test the best checkpoint")
    options = parser.parse_args(arguments)
    if options.frames < WINDOW or min(options.steps, options.checkpoint_every) < 1:
        parser.error(f"it takes at least {WINDOW} frames, and 1 step in all and for a checkpoint")
    torch.set_num_threads(1)  # A network this small gains nothing from more.
    if options.test:
        test(options.directory)
        return
    record(f"{options.directory}/data", range(options.trajectories), options.frames)
    record(f"{options.directory}/test", TEST_SEEDS, options.frames)
    fit(options.directory, options.steps, options.checkpoint_every)
    command = [sys.executable, __file__, "--test", "--directory", options.directory]
    subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
