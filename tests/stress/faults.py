"""Many random faults, in both stores. `make stress` runs this; it is too slow for CI."""

import collections
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
from history import History, checked
from power import Disk

import simlog
from simlog import Scene

KINDS = [{}, {"keyframes": 4}, {"format": "npz"}, {"version": 1}]
MODES = [(options, background) for background in (False, True) for options in KINDS]


def create(directory, version=2, **options):
    with mock.patch("simlog._store.journal._manifest.VERSION", version):
        return Scene.create(directory, **options)


def fork(work, *arguments):
    """Returns the child's id and a file of what it reports."""
    readable, writable = os.pipe()
    if child := os.fork():
        os.close(writable)
        return child, open(readable)
    try:
        work(lambda value: os.write(writable, f"{value}\n".encode()), *arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def write_history(report, history, path, background, first):
    scene = Scene.at(path, background=background)
    for number in range(first, first + 100_000):
        history.apply(scene, number)
        report(number + 1)


def kill(child, reports, default):
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    with reports:
        return int([default, *reports.read().split()][-1])


def kills(directory):
    rng, counts = random.Random(0), collections.Counter()
    for run in range(40):
        options, background = MODES[run % len(MODES)]
        history, path, done = History(run), create(directory, **options).path, 0
        for _ in range(25):
            child, reports = fork(write_history, history, path, background, done)
            first = reports.readline() if rng.random() < 0.8 else done  # or die while resuming
            time.sleep(rng.random() ** 2 * 0.06)
            returned = kill(child, reports, first)
            least = max(done, history.last_flush(returned)) if background else returned
            now = history.find(Scene.at(path), least, returned + 1)
            counts.update(kills=1, steps=now - done, queued=max(returned - now, 0))
            done = now
        Scene.at(path).remove()
    return (
        f"{counts['kills']} kills during {counts['steps']} steps; each scene showed a whole prefix "
        f"and resumed; only background mode lost returned steps, {counts['queued']} still queued"
    )


def flips(directory):
    rng, counts = random.Random(0), collections.Counter()
    wave = np.sin(np.linspace(0, 9, 3000)).reshape(50, 60)
    options = [{"compression": "none"}, {"compression": "small"}, {"tolerance": 1e-3}]
    for choice in [*options, *KINDS]:
        with create(directory, **choice) as scene:
            scene.write_static({"mesh": wave[0]})
            for n in range(5):
                scene.write({"wave": wave * n, "n": n, "text": "x" * n}, frame=n % 4, time=n)
        wanted = [scene.read(frame=frame) for frame in range(4)]
        files = [f for f in Path(scene.path).rglob("*") if f.is_file() and f.stat().st_size]
        files.remove(Path(scene.path, "description.json"))  # It is text that people edit.
        for _ in range(2000):
            (file,) = rng.choices(files, [f.stat().st_size ** 0.5 for f in files])
            sound = file.read_bytes()
            flipped = bytearray(sound)
            flipped[rng.randrange(len(sound))] ^= 1 << rng.randrange(8)
            file.write_bytes(flipped)
            damaged, outcome = Scene.at(scene.path), "harmless"
            assert (damaged.frames, damaged.times) == ([0, 1, 2, 3], [4, 1, 2, 3])
            for frame, state in enumerate(wanted):
                try:
                    assert not simlog.struct.compare([damaged.read(frame=frame), state])
                except simlog.CorruptSceneError:
                    outcome = "reported"
            counts[outcome] += 1
            file.write_bytes(sound)
    return (
        f"{counts.total()} flipped bits: {counts['reported']} raised CorruptSceneError, "
        f"{counts['harmless']} hit a spare copy or replaced data, none gave a wrong value"
    )


def fill(directory):
    """Runs where `directory` is a small file system of its own."""
    rng, failures = random.Random(0), 0
    for run in range(40):
        options, background = MODES[run % len(MODES)]
        scene = create(directory, background=background, **options)
        history, done = History(run), 0
        for _ in range(5):
            free = shutil.disk_usage(directory).free
            Path(directory, "ballast").write_bytes(bytes(free - rng.randrange(300_000)))
            try:
                while True:
                    history.apply(scene, done)
                    scene.frames  # noqa: B018  This waits for the queue.
                    done += 1
            except simlog.errors.StorageError as error:
                assert "No space left" in str(error), error
            failures += 1
            done = history.find(Scene.at(scene.path), done, done + 1)
            Path(directory, "ballast").unlink()
            history.apply(scene, done)
            done += 1
            scene.flush()
            history.find(Scene.at(scene.path), done, done)
        scene.remove()
    print(f"{failures} times a full tmpfs: each raised, kept all earlier steps and went on")


def disk(directory):
    script = 'mount -t tmpfs -o size=16m tmpfs "$1" && exec "$2" "$3" --fill "$1"'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    return subprocess.check_output(
        [*command, directory, sys.executable, __file__], text=True
    ).strip()


def follow(report, history, path):
    scene, reads, rng = Scene.at(path), 0, random.Random(os.getpid())
    stop = time.monotonic() + 5
    while time.monotonic() < stop:
        scene = Scene.at(path) if rng.random() < 0.1 else scene
        scene.refresh()
        for frame in scene.frames[-3:]:
            try:
                shown = checked(scene.read(frame=frame))
            except simlog.MissingDataError:  # It has been deleted meanwhile.
                continue
            history.grow(max(shown.values()) + 1)
            assert history.states[max(shown.values()) + 1][frame] == shown
            reads += 1
    report(reads)


def readers(directory):
    reads = steps = 0
    for run, (options, background) in enumerate(MODES):
        history, path = History(run), create(directory, **options).path
        writer, written = fork(write_history, history, path, background, 0)
        try:
            for child, reports in [fork(follow, history, path) for _ in range(3)]:
                with reports:
                    reads += int(reports.read())
                os.waitpid(child, 0)
        finally:
            steps += kill(writer, written, 0)
        Scene.at(path).remove()
    return f"{reads} reads beside {steps} steps of a live writer, each a whole version of its frame"


def power(directory):
    runs = [lose_power(Path(directory), run) for run in range(60)]
    return (
        f"{sum(map(len, runs))} losses of power: each scene opened, showed a whole prefix that "
        "reached the last flush, and took more frames"
    )


def lose_power(directory, run):
    rng, history, done, survived = random.Random(run), History(run), 0, []

    def crash():
        if rng.random() < 0.15:
            image = storage.after_power_loss(scene.path, directory / "image", rng)
            after = Scene.at(image)
            survived.append(history.find(after, history.last_flush(done), done + 1))
            history.apply(after, survived[-1])
            after.close()
            history.find(Scene.at(image), survived[-1] + 1, survived[-1] + 1)
            shutil.rmtree(image)

    with Disk() as storage:
        scene = create(directory, **KINDS[run % len(KINDS)])
        storage.before_sync = crash
        for done in range(50):
            crash()
            history.apply(scene, done)
            if rng.random() < 0.05:
                scene.close()
        storage.before_sync = None
        scene.remove()
    return survived


if __name__ == "__main__":
    if sys.argv[1:2] == ["--fill"]:
        fill(sys.argv[2])
    else:
        for name in sys.argv[1:] or ["kills", "flips", "disk", "readers", "power"]:
            with tempfile.TemporaryDirectory(prefix="simlog-stress-") as temporary:
                print(f"{name}: {globals()[name](temporary)}", flush=True)
