"""Many random faults, in both stores, in upgrades, and with ranks. Too slow for CI."""

import argparse
import collections
import contextlib
import functools
import itertools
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

import numpy as np
from history import History, checked, leaf
from power import Disk
from together import Together

import simlog
from simlog import Scene
from simlog.scene import store_of

ALONE = [{}, {"keyframes": 4}, {"format": "npz"}]
KINDS = [*ALONE, {"ranks": True}, {"ranks": True, "keyframes": 4}]
MODES = [*KINDS, *({**kind, "background": True} for kind in ALONE)]
FAULTS = ["kills", "flips", "disk", "readers", "power", "episodes", "upgrades", "returns"]
OLD = sorted((Path(__file__).parents[1] / "fixtures/format-1").iterdir())


def create(directory, mode):
    """The path of an empty scene."""
    stored = {key: mode[key] for key in mode.keys() - {"ranks", "background"}}
    return Scene.create(directory, **stored).path


def writer(path, mode):
    return Together(path) if "ranks" in mode else Scene.at(path, background="background" in mode)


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


def write_history(report, history, path, mode, first):
    scene = writer(path, mode)
    for number in range(first, first + 100_000):
        history.apply(scene, number)
        report(number + 1)


def kill(child, reports, default):
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    with reports:
        return int([default, *reports.read().split()][-1])


def kills(directory, scale):
    rng, counts = random.Random(0), collections.Counter()
    for run, mode in enumerate(MODES * 4 * scale):
        history, path, done = History(run), create(directory, mode), 0
        for _ in range(25):
            child, reports = fork(write_history, history, path, mode, done)
            # Without a step to wait for, it may die while resuming.
            seen = [done, *(reports.readline() for _ in range(rng.randrange(5)))]
            time.sleep(rng.random() ** 2 * 0.03)
            returned = kill(child, reports, seen[-1])
            least = max(done, history.last_flush(returned)) if "background" in mode else returned
            now = history.find(Scene.at(path), least, returned + 1)
            counts.update(kills=1, steps=now - done, queued=max(returned - now, 0))
            done = now
        Scene.at(path).remove()
    return (
        f"{counts['kills']} kills during {counts['steps']} steps; each scene showed a whole prefix "
        f"and resumed; only background mode lost returned steps, {counts['queued']} still queued"
    )


def to_flip(directory, kind, is_compacted):
    """A closed scene with a static leaf, a replaced frame and a checkpoint."""
    wave = np.sin(np.linspace(0, 9, 3000)).reshape(50, 60)
    scene = writer(create(directory, kind), kind)
    scene.write_static({"mesh": wave[0]})
    for n in range(5):
        scene.write({"wave": wave * n, "n": n, "text": "x" * n}, frame=n % 4, time=n)
    scene.checkpoint({"wave": -wave, "n": 5})
    if is_compacted:
        scene.compact()
    scene.close()
    return scene.path


def reads_of(path):
    scene = Scene.at(path)
    assert (scene.frames, scene.times) == ([0, 1, 2, 3], [4, 1, 2, 3])
    frames = [functools.partial(scene.read, frame=frame) for frame in scene.frames]
    return [*frames, *(checkpoint.read for checkpoint in scene.checkpoints)]


def flips(directory, scale):
    rng, counts = random.Random(0), collections.Counter()
    codecs = [{"compression": "none"}, {"compression": "small"}, {"tolerance": 1e-3}]
    kinds = [*KINDS, *codecs]
    for kind, is_compacted in itertools.product(kinds, [False, True]):
        path = to_flip(directory, kind, is_compacted)
        wanted = [read() for read in reads_of(path)]
        files = [f for f in sorted(Path(path).rglob("*")) if f.is_file() and f.stat().st_size]
        files = [f for f in files if f.name != "description.json"]  # It is text that people edit.
        for file in rng.choices(files, [f.stat().st_size ** 0.5 for f in files], k=500 * scale):
            sound = file.read_bytes()
            flipped = bytearray(sound)
            flipped[rng.randrange(len(sound))] ^= 1 << rng.randrange(8)
            file.write_bytes(flipped)
            whole = 0
            for read, state in zip(reads_of(path), wanted, strict=True):
                with contextlib.suppress(simlog.CorruptSceneError):
                    assert not simlog.struct.compare([read(), state])
                    whole += 1
            counts["harmless" if whole == len(wanted) else "reported"] += 1
            file.write_bytes(sound)
    return (
        f"{counts.total()} flipped bits: {counts['reported']} raised CorruptSceneError, "
        f"{counts['harmless']} hit a spare copy or replaced data, none gave a wrong value"
    )


def fill(directory, scale):
    """Runs where `directory` is a small file system of its own."""
    rng, failures = random.Random(0), 0
    for run, mode in enumerate(MODES * 4 * scale):
        scene = writer(create(directory, mode), mode)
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


def disk(directory, scale):
    script = 'mount -t tmpfs -o size=16m tmpfs "$1" && exec "$2" "$3" --scale "$4" --fill "$1"'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    return subprocess.check_output(
        [*command, directory, sys.executable, __file__, str(scale)], text=True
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


def readers(directory, scale):
    reads = steps = 0
    for run, mode in enumerate(MODES * scale):
        history, path = History(run), create(directory, mode)
        writing, written = fork(write_history, history, path, mode, 0)
        try:
            for child, reports in [fork(follow, history, path) for _ in range(3)]:
                with reports:
                    reads += int(reports.read())
                os.waitpid(child, 0)
        finally:
            steps += kill(writing, written, 0)
        Scene.at(path).remove()
    return f"{reads} reads beside {steps} steps of a live writer, each a whole version of its frame"


def power(directory, scale):
    runs = [lose_power(Path(directory), *run) for run in enumerate(KINDS * 10 * scale)]
    return (
        f"{sum(map(len, runs))} losses of power: each scene opened, showed a whole prefix that "
        "reached the last flush, and took more frames"
    )


def lose_power(directory, run, kind):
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
        scene = writer(create(directory, kind), kind)
        storage.before_sync = crash
        for done in range(50):
            crash()
            history.apply(scene, done)
            if rng.random() < 0.05:
                scene.close()
        storage.before_sync = None
        scene.remove()
    return survived


def episodes(directory, scale):
    losses = sum(episode_without_power(Path(directory), run) for run in range(20 * scale))
    return (
        f"{losses} losses of power while tiny frames went into tables and scenes were folded and "
        "unfolded: each scene showed a whole prefix, all of it once closed, and took more frames"
    )


def episode_without_power(directory, run):
    rng, losses, closed = random.Random(run), [], 0
    width = rng.choice([1, 30, 500])

    def write(scene, first, count):
        for step in range(first, first + count):
            scene.write({"step": np.full(width, step)}, time=step)

    def shown(path):
        after = Scene.at(path)
        steps = [int(after.read(frame=n)["step"][-1]) for n in after.frames]
        assert steps == after.times == list(range(len(steps))) and after.properties == {"run": run}
        return len(steps)

    def crash():
        image = storage.after_power_loss(scene.path, directory / "image", rng)
        losses.append(count := shown(image))
        assert count >= closed
        storage.before_sync, during = None, storage.before_sync
        with Scene.at(image) as after:
            write(after, count, 1)
        storage.before_sync = during
        assert shown(image) == count + 1
        shutil.rmtree(image)

    with Disk() as storage:
        scene = Scene.create(directory, properties={"run": run})
        storage.before_sync = crash
        for count in (rng.randrange(1, 80), 12):
            write(scene, closed, count)
            crash()
            scene.close()
            closed += count
            crash()
        storage.before_sync = None
        scene.remove()
    return len(losses)


def upgrades(directory, scale):
    rng, counts = random.Random(0), collections.Counter()
    for fixture in OLD * 10 * scale:
        counts.update(upgrade_without_power(fixture, Path(directory), rng))
    return (
        f"{counts.total()} losses of power in upgrades: {counts[1]} left version 1 and {counts[3]} "
        "version 3, and each scene was whole and took more frames"
    )


def upgrade_without_power(fixture, directory, rng):
    """Returns the format version that each loss has left."""
    wanted, versions = [Scene.at(fixture).read(frame=n) for n in (0, 5)], []

    def crash():
        image = storage.after_power_loss(path, directory / "image", rng)
        versions.append(store_of(Scene.at(image)).catalog.version)
        for _ in range(2):
            with Scene.at(image) as after:
                assert not simlog.struct.compare([[after.read(frame=n) for n in (0, 5)], wanted])
                after.write({"n": 3})
        shutil.rmtree(image)

    path = shutil.copytree(fixture, directory / "old")
    with Disk() as storage:
        for file in (path, *path.rglob("*")):
            os.fsync(descriptor := os.open(file, os.O_RDONLY))
            os.close(descriptor)
        storage.before_sync = crash
        with Scene.at(path) as scene:
            scene.write({"n": 2})
    shutil.rmtree(path)
    return versions


def returns(directory, scale):
    runs = enumerate(KINDS * 5 * scale)
    losses = sum(return_without_power(Path(directory), run, kind) for run, kind in runs)
    return (
        f"{losses} losses of power while earlier frames were rewritten, compacted and withdrawn: "
        "each scene then resumed to what its checkpoint had seen"
    )


def return_without_power(directory, run, kind):
    rng, losses = random.Random(run), []

    def shown(path):
        scene = Scene.at(path)
        return {frame: checked(scene.read(frame=frame)) for frame in scene.frames}

    def crash():
        image = storage.after_power_loss(scene.path, directory / "image", rng)
        shown(image)
        with Scene.at(image) as after:
            after.resume({"step": 0}, checkpoint=after.checkpoints[-1])
        assert shown(image) == wanted
        losses.append(shutil.rmtree(image))

    with Disk() as storage:
        scene = writer(create(directory, kind), kind)
        for step in range(3):
            scene.write({"a": leaf(step), "b": leaf(step)})
        scene.checkpoint({"step": 3})
        wanted, storage.before_sync = shown(scene.path), crash
        for step in range(3, 7):
            scene.write({rng.choice("abc"): leaf(step)}, frame=rng.randrange(4))
        if rng.random() < 0.5:
            scene.compact()
        scene.resume({"step": 0}, checkpoint=Scene.at(scene.path).checkpoints[-1])
        crash()
        storage.before_sync = None
        scene.remove()
    return len(losses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=FAULTS)
    parser.add_argument("--scale", type=int, default=1, help="multiplies every count")
    parser.add_argument("--fill", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fill:
        sys.exit(fill(options.fill, options.scale))
    for name in options.faults:
        with tempfile.TemporaryDirectory(prefix="simlog-stress-") as temporary:
            print(f"{name}: {globals()[name](temporary, options.scale)}", flush=True)
