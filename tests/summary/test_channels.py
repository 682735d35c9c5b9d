import numpy as np

import simlog


def test_named_channels_are_logged_apart_and_a_mesh_field_is_no_cloud(tmp_path):
    u = np.random.default_rng(0).random((2, 8, 6))
    with simlog.Scene.create(tmp_path) as scene:
        for name in ("u", "drawn", "total"):
            scene.annotate(name, components=["prey", "fox"])
        scene.annotate("v", mesh=simlog.Mesh("p", "t", "triangle"))
        writer = scene.summaries("sim")
        writer.log({"u": u, "total": np.array([3.0, 4.0]), "v": np.ones((9, 2))}, 0)
        writer.field("drawn", u, 0)
        writer.field("alone", u[1], 0)
    reader = simlog.EventReader(f"{scene.path}/summary/sim")
    alone, fox, drawn, prey = (
        reader.images(tag)[0].encoded for tag in ("alone", "u/fox", "drawn/fox", "u/prey")
    )
    assert np.array_equal(alone, fox) and np.array_equal(alone, drawn)
    assert not np.array_equal(alone, prey)
    assert reader.scalars("total/fox")[0].value == 4
    assert len(reader.histograms("v")) == 1
