"""Other programs' files, read in place from S3."""

import h5py
import numpy as np
import pytest

import simlog


@pytest.mark.parametrize("storage", [{}, {"chunks": (1, 1, 32, 32), "compression": "gzip"}])
def test_files_in_a_bucket_open_by_name_folder_and_pattern(s3, tmp_path, storage):
    u = np.random.default_rng(0).random((2, 6, 64, 64), np.float32)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", data=u, **storage)
    s3.system.put_file(str(tmp_path / "a.h5"), f"{s3.url}/set/a.h5")
    for name in ("set/a.h5", "set", "*/a*.h5"):
        runs = simlog.Dataset.open(f"{s3.url}/{name}", scene_axis=0, storage_options=s3.options)
        found = runs[1].read_frames("u", [4, 1], region=np.s_[5:40, ::3])
        np.testing.assert_array_equal(found, u[1, [4, 1], 5:40, ::3])
    path = f"{s3.url}/set/a.h5"
    copy = simlog.convert(path, tmp_path / "copy", scene_axis=0, storage_options=s3.options)
    np.testing.assert_array_equal(simlog.Scene.list(copy)[1].read_frames("u"), u[1])
