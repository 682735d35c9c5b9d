import os
from xml.etree import ElementTree

import numpy as np

from simlog import Scene
from simlog._store import Store


def rows(scene):
    table = ElementTree.fromstring(scene._repr_html_())
    assert {element.tag for element in table.iter()} <= {"table", "caption", "tr", "th", "td"}
    return {row[0].text: [cell.text for cell in row[1:]] for row in table.iter("tr")}


def test_a_scene_shows_itself_as_a_table(create):
    with create(properties={"nu": 0.5}) as scene:
        assert rows(scene)["frames"] == ["0"]
        scene.write_static({"mesh": np.ones(3)})
        for n in range(3):
            scene.write({"flow": {"u": np.ones((n, 4), "f4")}}, time=n)
        scene.annotate("flow.u", units="m/s")
        scene.summaries("sim").scalar("x", 1, 0)
        shown = rows(scene)
    assert shown["frames"] == ["3, from 0 to 2, time 0 to 2"]
    assert shown["flow.u"][:3] == ["(0..2, 4)", "float32", "3"] and shown["flow.u"][-1].startswith(
        "m/s, "
    )
    assert shown["mesh"][:3] == ["(3)", "float64", "static"]
    assert (shown["nu"], shown["summaries"]) == (["0.5"], ["sim"])


def test_names_and_properties_stay_text(tmp_path):
    hostile = '<script>alert("&")<td>'
    with Scene.create(tmp_path / hostile, properties={hostile + "\x1b": hostile}) as scene:
        scene.write({hostile: np.ones(2), "\ud800": 1})
        scene.annotate(hostile, dims=[hostile], units=hostile)
    shown = rows(scene)
    assert shown[hostile][0] == f"({hostile}=2)" and shown[hostile][-1] == f"{hostile}, curve"
    assert shown[hostile + "\\x1b"] == [hostile] and "\\ud800" in shown


def test_a_long_and_wide_scene_costs_a_few_frames(tmp_path, monkeypatch):
    with Scene.create(tmp_path, properties={f"p{n}": n for n in range(500)}) as scene:
        for n in range(3000):
            scene.write({"a": n})
        scene.write({f"leaf{n}": n for n in range(500)})
    opened, plain = [], Store.describe
    monkeypatch.setattr(
        Store,
        "describe",
        lambda self, frames, *a, **k: opened.extend(frames) or plain(self, frames, *a, **k),
    )
    shown = rows(scene)
    assert len(opened) < 10 and len(shown) < 130
    assert shown["a"][2:4] == ["3,000", "~23.4 KiB"] and "and 441 more" in shown


def test_frames_that_a_writer_has_rewound_meanwhile_are_passed_over(tmp_path):
    with Scene.create(tmp_path, format="npz") as scene:
        for n in range(3):
            scene.write({"a": n})
        reader = Scene.at(scene.path)
        scene.rewind(0)
    assert rows(reader)["a"][:2] == ["()", "int"]


def test_damage_and_removal_are_shown_not_raised(tmp_path, unfolded):
    with Scene.create(tmp_path) as scene:
        scene.write({"a": 1})
    os.remove(f"{scene.path}/store/000001.log")
    assert "the file is missing" in rows(Scene.at(scene.path))["damage"][0]
    scene.remove()
    assert "has been removed" in scene._repr_html_()
