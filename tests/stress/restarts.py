"""A job is killed again and again, restarted by the same command, and must end as if unbroken."""

import collections
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import simlog

KEEP = 2
KINDS = {
    "lossy": {"tolerance": 1e-3},
    "predicted": {"tolerance": 1e-3, "keyframes": 4, "background": True},
    "npz": {"format": "npz"},
}


def job(path, kind, steps):
    stop = []
    signal.signal(signal.SIGTERM, lambda *_: stop.append(True))

    def entering(phase):
        os.write(1, f"{phase}\n".encode())

    with simlog.Scene.open(path, properties={"steps": steps}, **KINDS[kind]) as scene:
        start = {"u": np.zeros((48, 48)), "rng": np.random.default_rng(7), "step": 0, "peaks": []}
        entering("resume")
        state = scene.resume(start)
        while state["step"] < steps and not stop:
            u, step = state["u"], state["step"]
            u += 0.2 * (np.roll(u, 1, 0) + np.roll(u, -1, 1) - 2 * u)
            u += state["rng"].normal(0, 0.1, u.shape)
            state["step"] += 1
            entering("write")
            scene.write({"u": u, "step": step}, time=step / 10)
            scene.summaries("sim").scalar("energy", float((u**2).mean()), step)
            if step % 5 == 0:
                state["peaks"].append(float(u.max()))
                scene.summaries("sim").scalar("peak", state["peaks"][-1], len(state["peaks"]))
            if state["step"] % 7 == 0 or state["step"] == steps or stop:
                entering("checkpoint")
                scene.checkpoint(state, keep=KEEP)
            if step % 10 == 0:
                entering("compact")
                scene.compact()
        scene.compact()
    sys.exit(0 if state["step"] == steps else 3)


def outcome(path):
    scene = simlog.Scene.at(path)
    state, events = scene.checkpoints[-1].read(), simlog.EventReader(f"{path}/summary/sim")
    return {
        "state": [state["u"].tobytes(), state["rng"].bit_generator.state, state["peaks"]],
        "frames": [scene.frames, scene.times, scene.read_frames("step").tolist()],
        "curves": [
            [(one.step, one.value) for one in events.scalars(t)] for t in ("energy", "peak")
        ],
    }


def room(path):
    """Without what each start adds to: the history, and the event files that manifests name."""
    files = Path(path, "store").rglob("*")
    files = (file for file in files if file.name != "manifest" and file.parent.name != "history")
    return sum(file.stat().st_size for file in files if file.is_file())


def restarts(directory, kind, kills, seed=0):
    """Returns how often each signal was sent just after the start of each phase."""
    rng, counts, steps = random.Random(seed), collections.Counter(), 10 * kills + 20
    whole, broken = f"{directory}/{kind}-whole", f"{directory}/{kind}-broken"
    command = [sys.executable, "-W", "error", __file__, "--job", kind, str(steps)]
    subprocess.run([*command, whole], check=True, stdout=subprocess.DEVNULL)
    for kill in range(kills):
        phase = ["write", "checkpoint", "resume", "compact"][kill % 4]
        number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
        with subprocess.Popen([*command, broken], stdout=subprocess.PIPE, text=True) as process:
            seen = (line for line in process.stdout if line.strip() == phase)
            for _ in range(rng.randint(1, 12) if phase == "write" else 1):
                next(seen, None)
            time.sleep(rng.random() ** 2 / 200)
            process.send_signal(number)
            process.communicate()
        assert process.returncode in (-number, 0, 3)
        counts[phase, number.name] += process.returncode != 0
        assert len(list(Path(broken).glob("store/checkpoints/*"))) <= KEEP + 1
    subprocess.run([*command, broken], check=True, stdout=subprocess.DEVNULL)

    assert outcome(broken) == outcome(whole)
    scenes = [simlog.Scene.at(path) for path in (broken, whole)]
    assert scenes[0].frames == list(range(steps)) and len(scenes[0].checkpoints) == KEEP
    # Where keyframes fall depends on the restarts, and with it the values within the tolerance.
    errors = np.abs(scenes[0].read_frames("u") - scenes[1].read_frames("u"))
    assert errors.max() <= (2e-3 if kind == "predicted" else 0)
    assert simlog.verify(broken).ok and room(broken) < 1.1 * room(whole)
    return counts


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        job(sys.argv[4], sys.argv[2], int(sys.argv[3]))
    for kind in KINDS:
        with tempfile.TemporaryDirectory(prefix="simlog-stress-") as temporary:
            counts = restarts(temporary, kind, 200 if kind == "lossy" else 60)
        print(f"{kind}: {counts.total()} kills, {dict(counts)}", flush=True)
