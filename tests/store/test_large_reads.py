"""Raw tiles go straight to their place, and a pass over a long scene keeps little."""

from pathlib import Path

import numpy as np
import pytest

from simlog import CorruptSceneError, Scene
from simlog.scene import store_of


@pytest.mark.parametrize("place", [-13, -5, -1, 0, 40_000, 65_535, 65_536, 65_539])
def test_damage_anywhere_in_a_raw_tiles_record_is_noticed(tmp_path, place):
    u = np.random.default_rng(0).random((2, 64, 256), np.float32)
    with Scene.open(tmp_path, compression="none") as scene:
        scene.write_frames({"u": u})
    log = Path(scene.path, "store/000001.log")
    data = bytearray(log.read_bytes())
    data[data.index(u[1].tobytes()) + place] ^= 1
    log.write_bytes(data)
    scene = Scene.at(tmp_path)
    np.testing.assert_array_equal(scene.read_array("u", 0), u[0])
    with pytest.raises(CorruptSceneError, match="frame 1"):
        scene.read_array("u", 1)


def test_a_pass_in_order_leaves_few_pages_of_the_index_unpacked(tmp_path):
    with Scene.open(tmp_path) as scene:
        scene.write_frames({"n": np.zeros((8000, 4096), np.uint8)})
    store = store_of(Scene.at(tmp_path))
    for _ in range(2):
        assert [one.rows[0].frame for one in store.resolve(range(8000))] == list(range(8000))
        pages = store.catalog.rows._pages
        assert len(pages) > 6 and sum(page._rows is not None for page in pages) <= 2
