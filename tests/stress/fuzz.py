"""Coverage-guided fuzzing of the scene and event readers, under caps on memory and time.

    python tests/stress/fuzz.py [seconds for each reader]

Checksums would stop every mutant at the door, so they are put right first. A reader may return
anything or raise a SimlogError; any other exception, a crash or a hang is a finding.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

SEPARATOR = b"\xfeFILE\xfe"
STORE = ["store/000001.log", "store/000002.log", "store/mark", "store/index", "store/manifest"]
STORE += [f"store/parts/000001.{rank:06d}.log" for rank in range(3)]
REPOSITORY = Path(__file__).parents[2]


def scene_seeds(directory):
    import numpy as np
    from together import Together

    import simlog

    wave = np.repeat(np.sin(np.arange(33.0)), 16).reshape(33, 16)
    wave[0, 0] = np.nan
    record = np.zeros(2, [("a", "i2", (2,)), ("b", "U1")])
    modes = [{}, {"compression": "small"}, {"tolerance": 0.01, "keyframes": 3}]
    for fixture in ("fast", "small", "lossy"):
        old = simlog.Scene.at(Path(__file__).parents[1] / "fixtures/format-1" / fixture)
        yield from (seed_of(old, STORE[:count]) for count in (1, 3, 5))
    for options in modes:
        with simlog.Scene.create(directory, **options) as scene:
            scene.write_static({"m": record})
            scene.write(
                {"w": wave, "l": [1, "a", None, 2**70], 3: np.random.default_rng(0)}, time=1
            )
            scene.annotate("w", dims=["x", "y"])
            for n in range(7):
                scene.write({"w": wave * n}, frame=n + 10)
        with scene:
            scene.write({"w": wave[:1], "s": np.array(["a"], "T")}, frame=0)
            scene.write((np.zeros(5000, "i1"),), frame=4)
            scene.write(1.0)
            scene.rewind(4)
            scene.checkpoint({})
            scene.write({"w": {"a": 1}}, frame=0)
            scene.write({"w": {"b": 1}}, frame=0)
            scene.resume({})
        yield from (seed_of(scene, STORE[:count]) for count in (1, 3, 5))
    with simlog.Scene.create(directory) as scene:  # It has a table and spans, and is folded.
        scene.write_frames({"n": np.arange(1100).astype("i1")})
    yield seed_of(scene, STORE[:1])
    for is_compacted in (False, True):
        scene = Together(simlog.Scene.create(directory, keyframes=3).path)
        for n in range(5):
            scene.write({"w": np.tile(wave, (3, 1)) * n})
        if is_compacted:
            scene.compact(keep=[0, 4])
        scene.close()
        yield seed_of(scene, STORE)


def seed_of(scene, names):
    files = [Path(scene.path, name) for name in names]
    return SEPARATOR.join(file.read_bytes() if file.exists() else b"" for file in files)


def with_checksums(data):
    from simlog import records

    at, sound = 0, []
    while (end := at + int.from_bytes(data[at : at + 8], "little") + records.OVERHEAD) <= len(data):
        sound.append(records.frame(data[at + records.HEAD : end - records.TAIL]))
        at = end
    return b"".join(sound) + data[at:]


def read_scene(directory, data):
    (directory / "store/parts").mkdir(exist_ok=True, parents=True)
    parts = data.split(SEPARATOR)
    for number, name in enumerate(STORE):
        (directory / name).unlink(missing_ok=True)
        if number < len(parts) and parts[number]:
            (directory / name).write_bytes(with_checksums(parts[number]))
    use_scene(directory)


def use_scene(directory):
    import simlog

    scene = simlog.Scene.at(directory)
    for name in ("times", "fieldnames", "annotations", "tolerance", "frames"):
        tolerate(getattr, scene, name)
    for frame in (0, 4, 15, -1):
        tolerate(scene.read, None, frame)
    tolerate(scene.read_frames, "w", [0, -1])
    tolerate(scene.read_array, "w", 0, region=slice(1, 3))


def npz_seeds(directory):
    """The members of PhiFlow's files, which `read_npz` packs again with the right checksums."""
    for fixture in sorted(REPOSITORY.glob("tests/fixtures/phiflow-*/smoke/*0/v*_000000.npz")):
        yield b"Z" + fixture.read_bytes()
        with zipfile.ZipFile(fixture) as archive:
            parts = [
                part for name in archive.namelist() for part in (name.encode(), archive.read(name))
            ]
        yield b"M" + SEPARATOR.join(parts)


def read_npz(directory, data):
    if data[:1] == b"M":
        parts, packed = data[1:].split(SEPARATOR), io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, member in zip(parts[::2], parts[1::2], strict=False):
                archive.writestr(zipfile.ZipInfo(name[:99].decode("latin-1")), member)
        data = b"Z" + packed.getvalue()
    (directory / "w_000000.npz").write_bytes(data[1:])
    use_scene(directory)


def event_seeds(directory):
    import numpy as np

    import simlog
    from simlog import records

    with simlog.SummaryWriter(directory) as writer:
        writer.hparams({"a": 1})
        for step in (0, 1, 1):
            writer.scalar("x", 1.0, step)
        writer.points("p", np.eye(3), 0)
        writer.rewind(0)
    for file in [*directory.iterdir(), *REPOSITORY.glob("tests/**/*tfevents*")]:
        data, payloads = file.read_bytes(), []
        while data:
            length = int.from_bytes(data[:8], "little")
            payloads.append(data[12 : 12 + length])
            data = data[length + records.OVERHEAD :]
        yield b"R" + file.read_bytes()
        yield b"P" + SEPARATOR.join(payloads)


def read_events(directory, data):
    import simlog
    from simlog import records

    framed = b"".join(map(records.frame, data[1:].split(SEPARATOR)))
    (directory / "events.out.tfevents.1").write_bytes(framed if data[:1] == b"P" else data[1:])
    reader = simlog.EventReader(directory, skip_damage=True)
    for kind, tags in reader.tags().items():
        for tag in tags[:5] if hasattr(reader, kind) and kind not in ("hparams", "graph") else ():
            tolerate(getattr(reader, kind), tag)
    for read in (reader.scalar_table, reader.hparams, reader.graph, reader.meta_graph):
        tolerate(read)


def blosc_seeds(directory):
    import numpy as np
    from numcodecs import Blosc

    values = np.repeat(np.arange(75.0), 8)
    for shuffle in (Blosc.NOSHUFFLE, Blosc.SHUFFLE):
        for level, block in ((0, 0), (5, 0), (5, 1024)):
            yield bytes(Blosc("lz4", level, shuffle, block).encode(values))


def read_blosc(directory, data):
    import numpy as np

    from simlog._codec import _blosc
    from simlog.errors import Malformed

    with contextlib.suppress(Malformed):
        _blosc.decode(data, np.empty(int.from_bytes(data[4:8], "little") % 8192, np.uint8))


def tolerate(function, *arguments, **options):
    import simlog

    with contextlib.suppress(simlog.SimlogError):
        function(*arguments, **options)


TARGETS = {
    "log": (scene_seeds, read_scene),
    "npz": (npz_seeds, read_npz),
    "events": (event_seeds, read_events),
    "blosc": (blosc_seeds, read_blosc),
}


def fuzz(target, directory, options):
    import atheris

    with atheris.instrument_imports(include=["simlog"]):
        import simlog._codec._blosc
        import simlog._format.npz
        import simlog.summary._reader

    if target == "log":
        simlog._model._layout.structure_id = simlog._format.journal._catalog.structure_id = len
    warnings.simplefilter("ignore")
    seeds, read = TARGETS[target]
    for name in ("corpus", "seeds", "input"):
        (directory / name).mkdir()
    for number, seed in enumerate(seeds(directory / "seeds")):
        (directory / "corpus" / str(number)).write_bytes(seed)
    atheris.Setup(
        [sys.argv[0], *options, *[str(directory / "corpus")] * options[0].startswith("-")],
        lambda data: tolerate(read, directory / "input", data),
    )
    atheris.Fuzz()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--target"]:
        fuzz(sys.argv[2], Path(sys.argv[3]), sys.argv[4:])
    seconds, *targets = sys.argv[1:] or ["120"]
    for target in targets or TARGETS:
        caps = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048"]
        finding = f"-artifact_prefix={tempfile.gettempdir()}/simlog-{target}-"
        with tempfile.TemporaryDirectory(
            dir="/dev/shm" if os.path.isdir("/dev/shm") else None
        ) as folder:
            command = [sys.executable, __file__, "--target", target, folder, *caps, finding]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            sys.exit(result.stdout[-5000:] + result.stderr[-1500:])
        runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", result.stderr)[0]
        print(f"fuzz {target}: {runs} inputs in {seconds} s, {edges} edges, no finding", flush=True)
