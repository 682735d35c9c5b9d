"""info, diff and render read other programs' files as `Dataset.open` does."""

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import simlog
from simlog.cli._tools import info
from simlog.errors import InputError


def test_info_describes_one_trajectory_or_lists_several(written):
    found = simlog.info(written / "dedalus/snapshots")
    assert (found.frames, found.last_time, found.leaves["tasks.u"].shape) == (5, 1, (2, 8, 6))
    assert "(vector=2, x=8, z=6)" in str(found)
    listed = simlog.info(written / "ocean.nc")
    assert [one.properties["mixing"] for one in listed.scenes] == [0.01, 0.02]
    assert simlog.info(listed.scenes[1].path).leaves["sst"].dtype == "float32"


def test_a_file_equals_its_conversion_and_draws_as_it_does(written):
    simlog.convert(written / "ocean.nc", "copy")
    assert simlog.diff(f"{written}/ocean.nc#1", "copy/sim_000001").equal
    assert not simlog.diff(f"{written}/ocean.nc#0", "copy/sim_000001").equal
    with pytest.raises(InputError, match="holds 2 trajectories.*ocean.nc#0"):
        simlog.diff(written / "ocean.nc", "copy/sim_000001")
    sources = {"a.png": f"{written}/ocean.nc#1", "b.png": "copy/sim_000001"}
    paths = [simlog.render(one, "sst", output=name, title="") for name, one in sources.items()]
    np.testing.assert_array_equal(*(np.asarray(Image.open(path)) for path in paths))


def test_the_flag_that_an_unclear_file_asks_for_is_there():
    np.save("a.npy", np.zeros((3, 5, 8)))
    with pytest.raises(InputError, match="--time-axis"):
        simlog.info("a.npy")
    done = CliRunner().invoke(info, ["a.npy", "--scene-axis", "0", "--time-axis", "1"])
    assert "3 scenes, 15 frames" in done.output and "a.npy#2" in done.output
