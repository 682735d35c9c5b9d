import io
import json
import runpy
import time
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
from PIL import Image

from simlog import EventReader, Tensorboard

SCENES = Path(__file__).parents[2] / "scenes"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("examples")


@pytest.fixture(scope="module")
def training(root):
    return Path(runpy.run_path(SCENES / "graph_training.py")["main"](str(root / "training")))


@pytest.fixture(scope="module")
def filters(root):
    example = runpy.run_path(SCENES / "image_filters.py")
    return Path(example["main"](str(root / "filters"), size=64, radii=4)), example


def test_the_training_loss_falls_on_both_sides(training):
    for key in ("train", "validation"):
        losses = [point.value for point in EventReader(training / "summary" / key).scalars("loss")]
        assert losses[-1] < losses[0] / 200


def test_the_training_trace_shows_loading_and_operations(training):
    events = json.loads((training / "profile/trace_0.json").read_text())["traceEvents"]
    names = [event["name"] for event in events]
    assert (names.count("run"), names.count("load batch")) == (5, 5)
    assert "Conv2D" in " ".join(event["args"].get("op", "") for event in events)


def test_box_blurs_approach_the_gaussian(filters):
    run = EventReader(filters[0] / "summary/filters")
    errors = np.array([[point.value for point in run.scalars(f"error/box_{n}")] for n in (1, 2, 3)])
    assert errors.shape == (3, 4)
    assert (np.diff(errors, axis=0) < 0).all()


def test_tensorboard_serves_each_run_with_its_graph_and_run_metadata(root, training, filters):
    def get(route, **query):
        address = f"{url.rstrip('/')}/data/plugin/{route}"
        address += f"?{urllib.parse.urlencode(query)}" if query else ""
        with urllib.request.urlopen(address, timeout=30) as response:
            return response.read()

    def picture(tag):
        last = json.loads(get("images/images", run=pictures, tag=tag))[-1]
        return np.asarray(Image.open(io.BytesIO(get(f"images/individualImage?{last['query']}"))))

    train, validation = (f"training/sim_000000/summary/{key}" for key in ("train", "validation"))
    pictures = "filters/sim_000000/summary/filters"
    expected = {train: range(395, 400), validation: [], pictures: range(1, 5)}
    expected = {run: [f"step_{step}" for step in steps] for run, steps in expected.items()}
    with Tensorboard(root, port=0) as board:
        url = board.url
        for _ in range(300):
            info = json.loads(get("graphs/info"))
            if (tags := {run: sorted(info[run]["tags"]) for run in info}) == expected:
                break
            time.sleep(0.1)
        assert tags == expected
        for run, node in [(train, "stencil"), (validation, "stencil"), (pictures, "radius")]:
            assert f'name: "{node}"' in get("graphs/graph", run=run).decode()
        assert b"Conv2D" in get("graphs/run_metadata", run=train, tag="step_399")
        assert b"sobel" in get("graphs/run_metadata", run=pictures, tag="step_4")
        assert len(json.loads(get("scalars/scalars", run=train, tag="loss"))) == 400
        assert "Sobel" in json.loads(get("images/tags"))[pictures]["edges/sobel"]["description"]
        blurred, edges = picture("blur/box_1"), picture("edges/sobel")

    original = filters[1]["make_picture"](64).astype(float)
    box = scipy.ndimage.uniform_filter(original, (9, 9, 1))
    np.testing.assert_allclose(blurred, 255 * box, atol=1)
    gray = scipy.ndimage.gaussian_filter(original @ [0.299, 0.587, 0.114], 20**0.5, radius=20)
    sobel = np.hypot(*(scipy.ndimage.sobel(gray, axis, mode="mirror") for axis in (0, 1)))
    np.testing.assert_allclose(edges, 255 * sobel / sobel.max(), atol=1)
