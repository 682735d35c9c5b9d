"""A small scene that is written in one go ends as one file."""

import contextlib
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import CorruptSceneError, Scene
from simlog._storage import Disk, _locks
from simlog.errors import SceneLockedError, SceneNotFoundError

LOG = "store/000001.log"
STEPS = list(range(12))


def episode(directory, annotated=1):
    with Scene.create(directory, properties={"seed": 1}, time_units="s") as scene:
        for step in STEPS:
            scene.write({"step": step, "q": np.full(2, step / 2)}, time=step)
        for n in range(annotated):
            scene.annotate(f"later_{n}", units="m")
    return scene


def files(scene):
    return sorted(str(one.relative_to(scene.path)) for one in Path(scene.path).rglob("*"))


def readable_steps(path):
    scene, found = Scene.at(path), []
    assert scene.frames == STEPS
    for step in STEPS:
        with contextlib.suppress(CorruptSceneError):
            found.append(scene.read(frame=step)["step"])
    return found


def test_an_episode_is_two_files_in_two_folders(tmp_path):
    scene = episode(tmp_path)
    assert files(scene) == ["description.json", "store", LOG]
    for one in (scene, Scene.at(scene.path), *Scene.list(tmp_path)):
        assert one.read_frames("step").tolist() == one.times == STEPS
        assert (one.properties, one.time_units) == ({"seed": 1}, "s")
        assert one.annotations == {"later_0": {"units": "m"}}
    assert simlog.verify(scene).ok


@pytest.mark.parametrize("change", ["write", "annotate"])
def test_a_later_change_counts_and_its_loss_is_noticed(tmp_path, change):
    follower = Scene.at((scene := episode(tmp_path)).path)
    with Scene.at(scene.path, compression="none") as later:
        later.write({"step": 12}) if change == "write" else later.annotate("q", units="m")
    follower.refresh()
    assert (follower.frames, follower.annotations) == (later.frames, later.annotations)
    assert (12 in later.frames) if change == "write" else ("q" in later.annotations)
    assert simlog.verify(scene).ok
    os.remove(f"{scene.path}/store/manifest")
    with pytest.raises(CorruptSceneError, match="manifest is damaged or missing"):
        Scene.at(scene.path).annotations  # noqa: B018


@pytest.mark.parametrize("annotated", [1, 20])  # The manifest fits the slot, or does not.
def test_a_flipped_bit_anywhere_is_found_and_costs_at_most_a_frame(tmp_path, flip, annotated):
    path = Path(episode(tmp_path, annotated).path)
    data = (path / LOG).read_bytes()
    for position in range(0, len(data), 11 + 2 * annotated):
        flip(path / LOG, position)
        assert len(readable_steps(path)) >= len(STEPS) - 1
        assert len(Scene.at(path).annotations) == annotated
        assert not simlog.verify(path).ok
        (path / LOG).write_bytes(data)


def test_a_file_that_is_cut_short_names_its_lost_frames_and_takes_more(tmp_path):
    path, counts = Path(episode(tmp_path).path), set()
    for cut in reversed(range(700, (path / LOG).stat().st_size, 23)):
        os.truncate(path / LOG, cut)
        found = readable_steps(path)
        assert found == STEPS[: len(found)] and not simlog.verify(path).ok
        counts.add(len(found))
    assert counts >= set(range(1, 13))
    with Scene.at(path) as scene:
        scene.write({"step": 12})
    assert Scene.at(path).read(frame=12) == {"step": 12}


def test_a_file_that_has_lost_its_first_sector_keeps_all_frames(tmp_path):
    path = Path(episode(tmp_path).path)
    (path / LOG).write_bytes(bytes(512) + (path / LOG).read_bytes()[512:])
    assert readable_steps(path) == STEPS and Scene.at(path).time_units == "s"


def test_a_lost_file_is_no_empty_scene(tmp_path):
    os.remove(f"{episode(tmp_path).path}/{LOG}")
    with pytest.raises(CorruptSceneError, match="000001.log has lost writes"):
        Scene.list(tmp_path)[0].frames  # noqa: B018
    assert not simlog.verify(tmp_path).ok


def test_a_kill_or_a_loss_of_power_at_any_step_loses_nothing(tmp_path, monkeypatch):
    path, copies = tmp_path / "runs/sim_000000", []

    def copying(act):
        def copy_first(*arguments):
            if (path / LOG).exists() and len(Scene.at(path).frames) == len(STEPS):
                copies.append(shutil.copytree(path, tmp_path / f"copy_{len(copies)}"))
            return act(*arguments)

        return copy_first

    with monkeypatch.context() as patch:
        for name in ("sync_each", "delete", "replace"):
            patch.setattr(Disk, name, copying(getattr(Disk, name)))
        episode(path.parent).annotate("q", units="m")
    # The slot is not synced, so the manifest's file may go while it stays empty.
    unslotted = [one for one in copies if (one / LOG).read_bytes()[76] == 0][-1]
    copies.append(shutil.copytree(unslotted, tmp_path / "dark"))
    (tmp_path / "dark/store/manifest").unlink()
    assert len(copies) > 6
    for copy in copies:
        assert readable_steps(copy) == STEPS and simlog.verify(copy).ok
        with Scene.at(copy) as scene:
            scene.write({"step": 12})
        assert Scene.at(copy).read_frames("step").tolist() == [*STEPS, 12]
        assert Scene.at(copy).time_units == "s" and simlog.verify(copy).ok


def test_annotations_from_elsewhere_outlive_the_close(tmp_path):
    with Scene.create(tmp_path) as scene:
        scene.write({"q": 1.0})
        other = Scene.at(scene.path)
        thread = threading.Thread(
            target=lambda: [other.annotate(f"later_{n}", units="m") for n in range(10)]
        )
        thread.start()
    thread.join()
    assert len(Scene.at(scene.path).annotations) == 10


def test_a_lock_file_that_goes_with_the_close_lets_in_only_one_writer(tmp_path, monkeypatch):
    first = Scene.create(tmp_path)
    first.write(0)
    second, third, flock = Scene.at(first.path), Scene.at(first.path), _locks._flock

    def close_first(*arguments, **options):
        monkeypatch.setattr(_locks, "_flock", flock)
        first.close()
        return flock(*arguments, **options)

    monkeypatch.setattr(_locks, "_flock", close_first)
    with second:
        second.write(1)
        with pytest.raises(SceneLockedError):
            third.write(2)


def test_an_upload_counts_only_when_it_is_complete(tmp_path):
    import fsspec

    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put(episode(tmp_path).path, url, recursive=True)
    assert Scene.at(url).read_frames("step").tolist() == STEPS
    memory.pipe(f"{url}/store/manifest.pending", b"")
    with pytest.raises(SceneNotFoundError, match="upload may be unfinished"):
        Scene.at(url)
    memory.rm(url, recursive=True)
