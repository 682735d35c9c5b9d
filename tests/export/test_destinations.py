import itertools
import os
import pathlib
import shutil
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from distributed import Client, LocalCluster
from fsspec.implementations.memory import MemoryFileSystem

import simlog
from simlog import Scene, _store
from simlog._storage import storage_at
from simlog.cli import main
from simlog.errors import InputError, SceneLockedError, SceneNotFoundError, StorageError
from simlog.export import _staging


def upload(path, url, options=None):
    _store.upload(storage_at(path), storage_at(url, options))


FORMATS = ["log", "npz", "zarr", "vtk", "well"]


def contents(path):
    system, root = fsspec.url_to_fs(str(path))
    return {name[len(root) + 1 :]: system.cat_file(name) for name in system.find(root)}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("remote", [False, True])
def test_nothing_is_overwritten_unless_told(smoke, tmp_path, url, format, remote):
    long, short = smoke(count=3)[0], smoke(count=2)[0]
    place, fresh = (f"{url if remote else tmp_path}/{name}/out" for name in "ab")
    before = contents(simlog.convert(long, place, format=format))
    with pytest.raises(InputError, match="already exists.*--overwrite"):
        simlog.convert(short, place, format=format)
    assert contents(place) == before
    simlog.convert(short, place, format=format, overwrite=True)
    assert contents(place) != before
    assert contents(place).keys() == contents(simlog.convert(short, fresh, format=format)).keys()
    assert remote or os.listdir(tmp_path / "a") == ["out"]


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("suffix", ["nc", "xyz"])
def test_one_file_replaces_only_an_earlier_one_and_only_if_told(
    record, tmp_path, url, suffix, remote
):
    old, new = (record([{"pos": np.full((5, 3), n)}]) for n in (1.0, 2.0))
    folder = f"{url if remote else tmp_path}/exports"
    place = simlog.convert(old, f"{folder}/a.{suffix}")
    before = contents(folder)
    with pytest.raises(InputError, match="already exists.*--overwrite"):
        simlog.convert(new, place)
    assert contents(folder) == before
    simlog.convert(new, place, overwrite=True)
    assert contents(folder) != before and list(contents(folder)) == [f"a.{suffix}"]
    put(place)
    assert_spared(new, place, "")
    put(f"{folder}/b.{suffix}/notes.txt")
    assert_spared(new, f"{folder}/b.{suffix}", "")


@pytest.mark.parametrize("format", ["netcdf", "zarr", "vtk", "xyz"])
def test_strings_of_bytes_are_text_or_an_error(record, tmp_path, format):
    state = {"pos": np.ones((5, 3)), "grid_mapping": np.bytes_("é".encode())}
    path = simlog.convert(record([state]), tmp_path / f"a.{format}", format=format)
    if format != "vtk":
        assert simlog.Dataset.open(path)[0].read_array("grid_mapping", 0) == "é"
    scene = record([state | {"raw": np.array([b"\xff"] * 2)}])
    with pytest.raises(InputError, match="bytes of 'raw' are no text"):
        simlog.convert(scene, tmp_path / "b", format=format)


def put(path, data=b"mine"):
    with fsspec.open(str(path), "wb", auto_mkdir=True) as file:
        file.write(data)


def assert_spared(scene, place, named, **options):
    before = contents(place)
    with pytest.raises(InputError, match=f"not overwritten.*{named}"):
        simlog.convert(scene, place, overwrite=True, **options)
    assert contents(place) == before


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ["thesis.tex"],
        ["src/main.py", "u_000001.npz"],
        ["data/train/mine.hdf5", "stats.yaml"],
        ["zarr.json", "u/zarr.json"],
        ["grid.pvd", "scene.json"],
        ["sim_000000/notes.txt"],
    ],
)
def test_overwrite_spares_what_only_looks_converted(record, tmp_path, url, names, remote):
    place = f"{url if remote else tmp_path}/home"
    for name in names:
        put(f"{place}/{name}")
    assert_spared(record([{"a": 1}]), place, names[0])


def test_overwrite_spares_a_file_a_recording_and_a_folder_of_exports(record, tmp_path):
    scene = record([{"a": 1}])
    put(tmp_path / "file")
    assert_spared(scene, tmp_path / "file", "")
    assert_spared(scene, record([{"a": 2}]).path, "description.json")
    simlog.convert(scene, tmp_path / "exports/sim_000000")
    assert_spared(scene, tmp_path / "exports", "sim_000000/description.json")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("remote", [False, True])
def test_overwrite_spares_what_was_added_or_edited_since(smoke, tmp_path, url, format, remote):
    scene, _ = smoke(count=2)
    place = simlog.convert(scene, f"{url if remote else tmp_path}/out", format=format)
    system = fsspec.url_to_fs(place)[0]
    deepest = max((name for name in contents(place) if "simlog" not in name), key=len)
    for name in ("view.pvsm", f"{os.path.dirname(deepest)}/mine".lstrip("/")):
        put(f"{place}/{name}")
        assert_spared(scene, place, name, format=format)
        system.rm_file(f"{place}/{name}")
    put(f"{place}/{deepest}", contents(place)[deepest][::-1])
    assert_spared(scene, place, deepest, format=format)
    system.rm_file(f"{place}/{deepest}")
    simlog.convert(scene, place, format=format, overwrite=True)
    assert deepest in contents(place)


def test_overwrite_spares_frames_that_were_recorded_into_a_conversion(record, tmp_path):
    scene, place = record([{"a": 1}]), tmp_path / "out"
    simlog.convert(scene, place)
    with Scene.open(place) as copy:
        copy.read()
    simlog.convert(scene, place, overwrite=True)
    with Scene.open(place) as copy:
        copy.write({"a": 2})
    assert_spared(scene, place, "store/")


def test_a_moved_conversion_is_replaced_but_not_a_link_in_it(record, tmp_path):
    scene = record([{"a": 1}])
    shutil.copytree(simlog.convert(scene, tmp_path / "out.zarr"), tmp_path / "moved")
    simlog.convert(scene, tmp_path / "moved", overwrite=True)
    (tmp_path / "moved/mine").symlink_to(tmp_path / "runs")
    with pytest.raises(InputError, match="not overwritten.*mine/"):
        simlog.convert(scene, tmp_path / "moved", overwrite=True)


def test_a_file_that_arrives_during_a_conversion_is_spared(record, tmp_path, url):
    for place in (f"{tmp_path}/out", f"{url}/out"):
        simlog.convert(record([{"a": 1}]), place)
        with (
            pytest.raises(InputError, match="late.txt"),
            _staging.building(storage_at(place), overwrite=True),
        ):
            put(f"{place}/late.txt")
        assert Scene.at(place).read() == {"a": 1} and "late.txt" in contents(place)


def test_the_list_of_files_troubles_no_reader(smoke, tmp_path):
    smoke(0, count=2), smoke(1, count=2)
    scenes = simlog.convert(tmp_path / "runs/sim_000000", tmp_path / "copy")
    group = zarr.open_group(simlog.convert(scenes, tmp_path / "a.zarr"), use_consolidated=False)
    assert "density" in dict(group.members())
    both = simlog.convert(tmp_path / "runs", tmp_path / "b.zarr")
    assert len(zarr.open_group(both, use_consolidated=False).members()) == 2


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("frames", [[], range(0), slice(200, None), slice(3, 1)])
def test_a_selection_of_no_frame_replaces_nothing(smoke, tmp_path, format, frames):
    scene, _ = smoke(count=2)
    before = contents(simlog.convert(scene, tmp_path / "out"))
    with pytest.raises(InputError, match="selects no frame"):
        simlog.convert(scene, tmp_path / "out", format=format, frames=frames, overwrite=True)
    assert contents(tmp_path / "out") == before


def test_source_is_never_its_own_destination(smoke, tmp_path):
    scene, _ = smoke()
    (tmp_path / "link").symlink_to(tmp_path / "runs")
    for place in (scene.path, tmp_path / "runs", tmp_path / "link", f"{scene.path}/copy"):
        with pytest.raises(InputError, match="overlaps the source"):
            simlog.convert(scene, place, overwrite=True)


def test_current_directory_is_not_displaced(smoke, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with pytest.raises(InputError, match="Name a new directory inside it"):
        simlog.convert(smoke()[0], ".")


@pytest.mark.parametrize("format", [*FORMATS, "netcdf"])
def test_memory_does_not_grow_with_the_scene(record, tmp_path, format):
    field = np.zeros((256, 256))
    scene = record([{"u": field}] * 96)
    simlog.convert(scene, tmp_path / "imports", format=format, frames=[0, 1])
    tracemalloc.start()
    try:
        simlog.convert(scene, tmp_path / "out", format=format, compression="none")
        assert tracemalloc.get_traced_memory()[1] < 96 * field.nbytes / 2
    finally:
        tracemalloc.stop()


def test_scene_that_is_being_recorded_is_not_replaced(smoke, tmp_path):
    with Scene.create(tmp_path / "live") as live:
        live.write({"a": 1})
        with pytest.raises(SceneLockedError):
            simlog.convert(smoke()[0], live.path, overwrite=True)
        assert Scene.at(simlog.convert(live, tmp_path / "so-far")).read() == {"a": 1}
    assert os.listdir(tmp_path / "live") == ["sim_000000"]


def test_killed_conversion_leaves_the_old_result_and_is_cleaned_up(smoke, tmp_path, run_python):
    scene, _ = smoke()
    smoke(1)
    before = contents(simlog.convert(scene, tmp_path / "old"))
    for place in ("old", "new"):
        code = """
            import os, signal, sys, simlog
            def replace(source, target, plain=os.replace):
                if target.endswith("_000004.npz") and "1" in begun:
                    os.kill(os.getpid(), signal.SIGKILL)
                begun.extend("1" * ("/new/sim_000000/" in target))
                plain(source, target)
            begun, os.replace = [], replace
            simlog.convert("runs", sys.argv[1], format="npz", overwrite=True)
        """
        run_python(code, place, status=-signal.SIGKILL)
    assert contents(tmp_path / "old") == before
    assert not (tmp_path / "new").exists()
    assert len(list(tmp_path.glob(".*.converting-*"))) == 2
    assert len(Scene.list(simlog.convert(tmp_path / "runs", tmp_path / "new"))) == 2
    assert not list(tmp_path.glob(".new*"))


def test_of_two_conversions_to_one_place_the_first_to_finish_wins(smoke, tmp_path):
    with (
        pytest.raises(InputError, match="already exists"),
        _staging.building(storage_at(tmp_path / "out"), False) as slow,
    ):
        simlog.convert(smoke()[0], tmp_path / "out")
        assert os.path.isdir(slow.root.path)
    assert len(Scene.at(tmp_path / "out").frames) == 5


def test_full_disk_is_a_clear_error(record, tmp_path, run_python):
    record([{"u": np.random.default_rng(0).random((200, 200))}] * 2)
    code = """
        import resource, sys, simlog
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        for format in sys.argv[1:]:
            try:
                simlog.convert("runs", "out", format=format)
            except simlog.errors.StorageError as error:
                print(format, "File too large" in str(error))
    """
    formats = [*FORMATS, "netcdf"]
    assert run_python(code, *formats).splitlines() == [f"{format} True" for format in formats]
    assert os.listdir(tmp_path) == ["runs"]


@pytest.fixture
def failing(monkeypatch):
    """Lets the memory file system make so many changes, and then fail all others."""
    budget = [None]

    def guard(method):
        def guarded(*arguments, **options):
            if budget[0] is not None and next(budget[0]) <= 0:
                raise ConnectionError("the server has gone")
            return method(*arguments, **options)

        return guarded

    for name in ("put_file", "pipe_file", "mv", "rm_file"):
        monkeypatch.setattr(MemoryFileSystem, name, guard(getattr(MemoryFileSystem, name)))
    return lambda count: budget.__setitem__(
        0, count if count is None else itertools.count(count, -1)
    )


def listed(url):
    try:
        return Scene.list(url)
    except SceneNotFoundError:
        return []


@pytest.mark.parametrize("format", ["log", "npz"])
@pytest.mark.parametrize(("by_convert", "replacing"), [(False, False), (True, False), (True, True)])
def test_upload_cut_off_anywhere_is_never_half_a_scene(
    record, url, failing, format, by_convert, replacing
):
    def send(path, place, overwrite):
        simlog.convert(path, place, overwrite=overwrite) if by_convert else upload(path, place)

    old = record([{"old": n} for n in range(3)], format=format)
    new = record([{"new": n} for n in range(2)], format=format)
    for count in itertools.count():
        place = f"{url}/{count}/sim_000000"
        if replacing:
            simlog.convert(old, place)
        failing(count)
        try:
            send(new.path, place, replacing)
            break
        except StorageError as error:
            assert "the server has gone" in str(error)
        failing(None)
        found = listed(f"{url}/{count}")
        for scene in found:
            (name,) = scene.fieldnames
            assert scene.read_frames(name).tolist() == {"old": [0, 1, 2], "new": [0, 1]}[name]
        if by_convert or not found:
            send(new.path, place, bool(found))
        assert Scene.at(place).read_frames("new").tolist() == [0, 1]
        assert not [name for name in contents(place) if name.startswith("old")]
    assert count > 5
    assert not [name for name in contents(place) if name.endswith((".lock", ".pending"))]


def test_upload_spares_what_is_there(record, url):
    scene = record([{"a": 1}])
    upload(scene.path, f"{url}/scene")
    fsspec.filesystem("memory").pipe(f"{url}/other/notes.txt", b"mine")
    for place in ("scene", "other"):
        with pytest.raises(InputError, match="already exists"):
            upload(scene.path, f"{url}/{place}")


def test_a_file_among_the_remains_of_an_upload_is_spared(record, url, failing):
    scene = record([{"a": 1}])
    for send in (upload, simlog.convert):
        failing(3)
        with pytest.raises(StorageError):
            send(scene.path, f"{url}/{send.__name__}")
        failing(None)
        put(f"{url}/{send.__name__}/notes.txt")
    assert_spared(scene, f"{url}/convert", "notes.txt")
    upload(scene.path, f"{url}/upload")
    assert contents(f"{url}/upload")["notes.txt"] == b"mine"


def test_a_failed_conversion_leaves_the_old_result_at_a_url(smoke, url):
    simlog.convert(smoke(count=2)[0], url)
    scene, _ = smoke(format="npz")
    pathlib.Path(scene.path, "density_000004.npz").write_bytes(b"damaged")
    with pytest.raises(simlog.CorruptSceneError):
        simlog.convert(scene, url, format="log", overwrite=True)
    assert Scene.at(url).read_frames("energy").shape == (2,)


def test_phiflows_own_scene_uploads(phiflow_scenes, url, assert_same):
    path = phiflow_scenes / "phiflow-1.5.1/smoke/sim_000001"
    upload(path, f"{url}/sim_000000")
    (scene,) = Scene.list(url)
    assert_same(scene.read(frame=4), Scene.at(path).read(frame=4))


@pytest.mark.parametrize(
    ("format", "seal"),
    [("log", "manifest"), ("zarr", "sim_000000/zarr.json"), ("vtk", ".pvd"), ("well", ".hdf5")],
)
def test_no_scene_shows_at_a_url_until_all_are_there(
    smoke, tmp_path, url, monkeypatch, format, seal
):
    smoke(0, count=2), smoke(1, count=2)
    deliver = _staging.SealedUpload.deliver

    def interrupted(stage, workspace, folder):
        if not workspace.list() or not folder:
            raise KeyboardInterrupt
        return deliver(stage, workspace, folder)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_staging.SealedUpload, "deliver", interrupted)
        simlog.convert(tmp_path / "runs", url, format=format)
    assert len(contents(url)) > 2 and not listed(url)
    assert not [name for name in contents(url) if name.endswith(seal)]
    simlog.convert(tmp_path / "runs", url, format=format)
    local = simlog.convert(tmp_path / "runs", tmp_path / "out", format=format)
    assert contents(url).keys() == contents(local).keys()


@pytest.mark.parametrize("format", ["log", "npz"])
def test_scenes_come_back_from_a_url(smoke, tmp_path, url, format):
    with smoke(0)[0] as scene:
        scene.summaries("sim").scalar("loss", 1.0, 0)
    _, arrays = smoke(1)
    simlog.convert(tmp_path / "runs", f"{url}/a", format=format)
    simlog.convert(f"{url}/a", f"{url}/b")
    first, second = Scene.list(simlog.convert(f"{url}/b", tmp_path / "back"))
    np.testing.assert_array_equal(second.read_frames("density"), arrays["density"])
    assert simlog.EventReader(f"{first.path}/summary/sim").scalars("loss")[0].value == 1


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("format", ["well", "vtk", "npz"])
def test_executors_give_what_a_serial_run_gives(
    smoke, tmp_path, client, read_vtk, assert_same, format
):
    def values(file):
        # ISA-L does not always deflate the same bytes in the same way.
        if file.suffix == ".vti":
            return read_vtk(file)
        if file.suffix == ".npz":
            with np.load(file) as members:
                return dict(members)
        return file.read_bytes()

    for seed in range(3):
        smoke(seed)
    found = []
    with ThreadPoolExecutor(2) as threads:
        for executor in (None, threads, client):
            path = simlog.convert(
                tmp_path / "runs", tmp_path / "out", format=format, executor=executor
            )
            names = sorted(name for name in contents(path) if "store/" not in name)
            names.remove(".simlog-converted.json")
            found.append({name: values(pathlib.Path(path, name)) for name in names})
            shutil.rmtree(path)
    assert len(found[0]) > 3
    assert_same(found[1:], [found[0]] * 2)


def test_command_converts_on_a_dask_cluster(smoke, tmp_path, client):
    smoke(0), smoke(1)
    paths = [str(tmp_path / name) for name in ("runs", "out")]
    result = CliRunner().invoke(main, ["convert", *paths, "--scheduler", client.scheduler.address])
    assert (result.exit_code, len(Scene.list(tmp_path / "out"))) == (0, 2)


def test_failure_on_a_worker_reaches_the_caller_and_leaves_nothing(smoke, tmp_path, client):
    scenes = [smoke(seed, format="npz")[0] for seed in range(3)]
    pathlib.Path(scenes[1].path, "density_000004.npz").write_bytes(b"damaged")
    with pytest.raises(simlog.CorruptSceneError, match="sim_000001/density_000004.npz"):
        simlog.convert(tmp_path / "runs", tmp_path / "out", format="log", executor=client)
    assert not (tmp_path / "out").exists()


def test_worker_without_the_destinations_disk_says_so(tmp_path):
    stage = _staging.HiddenFolder(storage_at(tmp_path / "elsewhere/new"))
    with pytest.raises(StorageError, match="a disk that all workers share"), stage.workspace():
        pass
