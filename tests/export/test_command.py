import h5py
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import simlog
from simlog.cli import main


@pytest.fixture
def convert():
    return lambda line: CliRunner().invoke(main, ["convert", *line.split()], catch_exceptions=False)


def test_format_follows_the_suffix_and_the_path_is_printed(smoke, convert, tmp_path):
    _, arrays = smoke()
    result = convert("runs/sim_000000 out.zarr --field density --frames 1::2")
    assert (result.exit_code, result.stdout, result.stderr) == (0, f"{tmp_path}/out.zarr\n", "")
    np.testing.assert_array_equal(xr.open_zarr("out.zarr").density, arrays["density"][1::2])


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        ("--tolerance 0.5", 0.5),
        ("--tolerance 50%", simlog.Relative(0.5)),
        (
            "--tolerance density=1 --tolerance velocity=1%",
            {"density": 1, "velocity": simlog.Relative(0.01)},
        ),
    ],
)
def test_tolerances(smoke, convert, flags, tolerance):
    smoke()
    assert convert(f"runs out {flags} --frames 0,-1").exit_code == 0
    scene = simlog.Scene.at("out/sim_000000")
    assert (scene.tolerance, scene.frames) == (tolerance, [0, 8])


def test_jobs_and_split(smoke, convert, tmp_path):
    smoke(0), smoke(1)
    assert convert("runs out --to well --split 0.5,0.5 -j 2").exit_code == 0
    assert sorted(one.parent.name for one in tmp_path.glob("out/data/*/*")) == ["train", "valid"]


def test_axis_zero_counts_as_given(convert):
    with h5py.File("in.h5", "w") as file:
        file["u"] = np.ones((4, 2, 3))
    assert convert("in.h5 out --scene-axis 0 --time-axis -1").exit_code == 0
    assert [scene.frames for scene in simlog.Scene.list("out")] == [[0, 1, 2]] * 4


@pytest.mark.filterwarnings("default")
def test_skipped_leaves_are_named_in_one_line(record, convert):
    record([{"u": 1.0, "rng": np.random.default_rng(0)}])
    result = convert("runs/sim_000000 out.zarr --skip-unsupported")
    assert result.stderr == (
        "simlog: warning: Zarr cannot hold 'rng' (it is a random generator). The rest was "
        "converted.\n"
    )
    result = convert("runs/sim_000000 other.zarr")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "'rng'" in result.stderr and "--exclude" in result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--frames 1:x",
        "--frames 1:2:3:4",
        "--tolerance much",
        "--tolerance 1 --tolerance u=2",
        "--split half",
        "--storage-option anon",
        "--to grib",
    ],
)
def test_bad_values_are_usage_errors(convert, flags):
    result = convert(f"runs out {flags}")
    assert result.exit_code == 2
    assert f"Invalid value for '{flags.split()[0]}'" in result.stderr


def test_upload(smoke, convert, url):
    smoke()
    assert convert(f"runs {url} --storage-option skip_instance_cache=true").stdout == f"{url}\n"
    assert simlog.Scene.list(url)[0].frames == [0, 2, 4, 6, 8]
