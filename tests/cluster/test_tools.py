"""Conversion, the xarray engine and the commands, with S3 and on the cluster."""

import json
import re
import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import xarray
import zarr
from click.testing import CliRunner
from PIL import Image

from simlog import Dataset, Scene, convert, sweep
from simlog.cli import main
from simlog.errors import InputError, StorageError

# Conversion to other tools' formats names the files that it leaves behind.
pytestmark = pytest.mark.filterwarnings("ignore:.*(sweep.json|summar):UserWarning")

VALUES = np.random.default_rng(0).random((3, 4, 8, 8), np.float32)  # scene, frame, y, x


def simulate(scene, n):
    for frame, u in enumerate(VALUES[n]):
        scene.write({"u": u}, time=frame / 2)
        scene.summaries("sim").scalar("peak", u.max(), frame)
    scene.annotate("u", dims=("y", "x"))


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    with ThreadPoolExecutor(1) as pool:
        sweep(simulate, {"n": range(3)}, directory, executor=pool)
    return directory


@pytest.fixture
def url(local, s3):
    return convert(local, f"{s3.url}/runs", storage_options=s3.options)


def flags(options):
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in options.items()}
    return [f"--storage-option={key}={text}" for key, text in texts.items()]


def command(options, *arguments, status=0):
    result = CliRunner().invoke(main, [*map(str, arguments), *flags(options)])
    assert result.exit_code == status, result.output
    assert isinstance(result.exception, SystemExit | None), result.exception
    return result.output


def stacked(directory, options=None):
    return np.stack(
        [one.read_frames("u") for one in Dataset.load(directory, storage_options=options)]
    )


def test_the_command_uploads_and_downloads(local, s3, tmp_path):
    command(s3.options, "convert", local, s3.url)
    np.testing.assert_array_equal(stacked(s3.url, s3.options), VALUES)
    assert "already exists" in command(s3.options, "convert", local, s3.url, status=2)
    command(s3.options, "convert", s3.url, tmp_path / "back")
    np.testing.assert_array_equal(stacked(tmp_path / "back"), VALUES)
    # The copy is still the sweep's directory.
    dataset = sweep(lambda scene, n: 1 / 0, {"n": range(3)}, tmp_path / "back")
    assert [scene.properties for scene in dataset] == [{"n": n} for n in range(3)]


def test_overwrite_on_s3_replaces_a_conversion_unless_it_was_edited(local, s3):
    options = {"storage_options": s3.options, "overwrite": True}
    convert(local, s3.url, frames=[0], **options)
    convert(local, s3.url, **options)
    np.testing.assert_array_equal(stacked(s3.url, s3.options), VALUES)
    file = f"{s3.url}/sim_000001/description.json"
    s3.system.pipe(file, s3.system.cat(file).replace(b"1", b"7"))
    with pytest.raises(InputError, match="changed since: 'sim_000001/description.json'"):
        convert(local, s3.url, **options)


def test_the_cluster_converts_from_s3_to_s3(url, s3, client, tmp_path):
    where = {"storage_options": s3.options, "executor": client}
    convert(url, f"{s3.url}/npz", format="npz", **where)
    np.testing.assert_array_equal(stacked(f"{s3.url}/npz", s3.options), VALUES)
    convert(url, f"{s3.url}/zarr", format="zarr", **where)
    s3.system.get(f"{s3.url}/zarr", str(tmp_path / "zarr"), recursive=True)
    np.testing.assert_array_equal(zarr.open(tmp_path / "zarr")["sim_000002/u"][:], VALUES[2])
    address = client.scheduler.address
    command(s3.options, "convert", url, tmp_path / "back", "--scheduler", address)
    np.testing.assert_array_equal(stacked(tmp_path / "back"), VALUES)


def test_hdf5_and_zarr_on_s3_become_scenes(s3, tmp_path):
    with h5py.File(tmp_path / "u.h5", "w") as file:
        file["u"] = VALUES
    zarr.open_group(tmp_path / "u.zarr", mode="w").create_array("u", data=VALUES)
    for name in ("u.h5", "u.zarr"):
        s3.system.put(str(tmp_path / name), f"{s3.url}/{name}", recursive=True)
        target = tmp_path / name.replace(".", "-")
        convert(f"{s3.url}/{name}", target, scene_axis=0, time_axis=1, storage_options=s3.options)
        np.testing.assert_array_equal(stacked(target), VALUES)


def test_a_conversion_that_breaks_off_shows_no_scene_and_can_be_repeated(local, s3, proxy):
    proxy.refuses = lambda request: request.method == "PUT" and "sim_000002/descr" in request.path
    with pytest.raises(StorageError, match="Cannot upload"):
        convert(local, s3.url, storage_options=proxy.options)
    assert Scene.list(s3.url, storage_options=s3.options) == []
    convert(local, s3.url, storage_options=s3.options)
    np.testing.assert_array_equal(stacked(s3.url, s3.options), VALUES)
    with pytest.raises(InputError, match="already exists"):
        convert(local, s3.url, storage_options=s3.options)


def test_xarray_reads_s3_lazily_and_on_the_cluster(url, s3, proxy, client):
    opened = xarray.open_dataset(
        f"{url}/sim_000001", engine="simlog", storage_options=proxy.options
    )
    proxy.requests = []
    np.testing.assert_array_equal(opened["u"][1:3], VALUES[1, 1:3])
    assert len(proxy.requests) <= 1  # None, if opening has left those bytes in the cache.
    tree = xarray.open_datatree(url, engine="simlog", storage_options=s3.options, chunks={})
    np.testing.assert_array_equal(tree["sim_000002/u"].compute(scheduler=client), VALUES[2])


def test_commands_read_s3(url, s3, local, tmp_path):
    scene = f"{url}/sim_000001"
    assert "sim_000002" in command(s3.options, "info", url)
    assert re.search(r"u .*float32", command(s3.options, "info", scene))
    command(s3.options, "verify", url)
    command(s3.options, "diff", scene, local / "sim_000001")
    command(s3.options, "diff", scene, f"{url}/sim_000002", status=1)
    command(s3.options, "render", scene, "u", "-o", tmp_path / "u.gif", "--dpi", 30)
    assert Image.open(tmp_path / "u.gif").n_frames == 4


def test_damage_on_s3_is_found_and_repaired(url, s3, tmp_path):
    scene = f"{url}/sim_000001"
    data = bytearray(s3.system.cat(f"{scene}/store/000001.log"))
    data[data.index(VALUES[1, 2].tobytes())] ^= 1
    s3.system.pipe(f"{scene}/store/000001.log", bytes(data))
    assert "frame 2" in command(s3.options, "verify", url, status=1)
    command(s3.options, "repair", scene, tmp_path / "repaired", status=1)
    np.testing.assert_array_equal(
        Scene.at(tmp_path / "repaired").read_frames("u"), VALUES[1, [0, 1, 3]]
    )


@pytest.mark.parametrize("name", ["info", "verify", "diff", "render", "repair", "convert"])
def test_an_outage_is_not_taken_for_damage_or_for_less_data(url, proxy, local, tmp_path, name):
    proxy.refuses = lambda request: request.method == "GET" and request.path.endswith(".log")
    scene, output = f"{url}/sim_000001", tmp_path / "output.png"
    more = {"diff": [local / "sim_000001"], "render": ["-o", output]}
    more["repair"] = more["convert"] = [output]
    text = command(proxy.options, name, scene, *more.get(name, ()), status=2)
    assert f"Cannot read {scene}/store/000001.log" in text
    assert not output.exists()


def test_board_serves_the_summaries_of_s3(url, s3, wait_until):
    arguments = [sys.executable, "-m", "simlog", "board", url, "--port=0", *flags(s3.options)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as board:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", board.stdout.readline())[0]

            def runs():
                with urllib.request.urlopen(f"{address}/data/plugin/scalars/tags") as response:
                    return json.load(response).keys()

            wanted = {f"sim_00000{n}/summary/sim" for n in range(3)}
            wait_until(lambda: wanted <= runs(), "TensorBoard to load the runs", 30)
        finally:
            board.send_signal(signal.SIGTERM)
