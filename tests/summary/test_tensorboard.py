"""A real TensorBoard, with each of its loaders, serves what was written."""

import contextlib
import html
import http.client
import io
import json
import signal
import socket
import sys
import time
import wave
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from PIL import Image

from simlog import Scene, SimlogError, SummaryWriter, Tensorboard
from simlog.errors import InputError, MissingExtraError
from simlog.proto.graph_pb2 import GraphDef, MetaGraphDef, RunMetadata

PIXELS = np.arange(120, dtype=np.uint8).reshape(2, 4, 5, 3)
POINTS = np.arange(12, dtype=np.float32).reshape(4, 3)
LITERAL = "__init__.py: *a* <b> [x](y) &amp;\n# ```\n1. z"


def eventually(look, expected):
    deadline = time.monotonic() + 60
    while (found := look()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert found == expected


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


class Client:
    def __init__(self, server, fast):
        self.server, self.fast = server, fast

    def fetch(self, route, body=None):
        port = urlsplit(self.server.url).port
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST" if body else "GET", f"/data/{route}", body)
            response = connection.getresponse()
            return response.status, response.getheader("Content-Type"), response.read()

    def get(self, route, body=None, **query):
        route += f"?{urlencode(query)}" if query else ""
        status, kind, content = self.fetch(f"plugin/{route}", body)
        assert status == 200, content
        return json.loads(content) if "json" in kind else (kind, content)

    def curve(self, run, tag):
        status, _, content = self.fetch(f"plugin/scalars/scalars?run={run}&tag={tag}")
        return [(step, value) for _, step, value in json.loads(content)] if status == 200 else []

    def image(self, tag, sample=0):
        (entry,) = self.get("images/images", run="kinds", tag=tag, sample=sample)
        return self.get(f"images/individualImage?{entry['query']}")


def graph(name):
    return GraphDef(node=[{"name": name, "op": "Placeholder"}])


def write_kinds(writer):
    about = {"description": "*why*", "display_name": "Shown"}
    for step in range(1500):
        writer.scalar("Δ t", step / 2, step, **(about if step == 0 else {}))
    for step in range(25):
        writer.image("frames", PIXELS[0], step)
    writer.histogram("spread", [0, 1, 1, 3], 0, bins=3, **about)
    writer.histogram("spread", [1.5], 1, bins=[0, 1, 2, 4])
    writer.histogram("spread", [0, 1e300], 2, bins=2)
    writer.histogram("spread", [], 3)
    writer.text("note", b"**bold** \xff", 0, **about)
    writer.text("note", [["a", "b"]], 1)
    writer.text("note", "**x** <b>\n```\n  y", 2, literal=True)
    writer.image("one", PIXELS[0], 0, **about)
    writer.image("batch", PIXELS, 0)
    writer.video("film", PIXELS, 0)
    writer.field("field", np.eye(4), 0)
    writer.audio("sound", np.zeros((10, 2)), 0, 8000, **about)
    writer.points("cloud", POINTS[:0], 0)
    writer.points("cloud", POINTS, 1)
    writer.hparams({"dt": 0.5, "solver": {"name": "cg"}, "on": True, "shape": [1, None]})
    writer.add_graph(graph("first"))
    writer.add_graph(graph("second"))
    writer.add_run_metadata(RunMetadata(step_stats={"dev_stats": [{"device": "cpu"}]}), "trace")


def write_restarts(logdir):
    for name in ("resumed", "rewound", "emptied"):
        with SummaryWriter(logdir / name) as writer:
            writer.hparams({"dt": 1})
            writer.add_meta_graph(MetaGraphDef(graph_def=graph("inner")))
            for step in range(5):
                writer.log({"a": step, "b": step, "rare": step, "note": "old"}, step)
                writer.image("frames", PIXELS[0], step)
                writer.audio("sound", [0.0], step)
                writer.histogram("spread", [0, 1], step)
                writer.points("cloud", POINTS, step)
    with SummaryWriter(logdir / "resumed") as writer:
        writer.hparams({"dt": 1})
        writer.text("note", "new", 0)
        for step in (2, 3, 3):
            writer.scalar("a", -step, step)
            writer.scalar("b", -step, step)
    with SummaryWriter(logdir / "rewound") as writer:
        writer.rewind(1)
        writer.scalar("a", -3, 3)
    with SummaryWriter(logdir / "emptied") as writer:
        writer.rewind(-1)


@pytest.fixture(scope="module", params=[True, False], ids=["fast loader", "Python loader"])
def board(request, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("runs")
    write_restarts(logdir)
    with SummaryWriter(logdir / "kinds") as writer:
        write_kinds(writer)
    with SummaryWriter(logdir / "meta") as writer:
        writer.add_meta_graph(MetaGraphDef(graph_def=graph("inner")))
    for number, clip in enumerate([10, None, 2.5, float("inf"), 2**60 + 1]):
        with SummaryWriter(logdir / f"clip{number}") as writer:
            writer.hparams({"clip": clip})
            writer.log({"path": LITERAL, "table": np.array(["*a*", "b"])}, 0)
    runs = [path.name for path in logdir.iterdir()]
    for run in runs:
        with SummaryWriter(logdir / run) as writer:
            writer.scalar("loaded", 1, 0)
    with Tensorboard(logdir, port=0, reload=1, load_fast=request.param) as server:
        client = Client(server, request.param)
        eventually(lambda: all(client.curve(run, "loaded") for run in runs), True)
        yield client


def test_the_chosen_loader_runs(board):
    provider = json.loads(board.fetch("environment")[2])["debug"]["data_provider"]
    assert ("Grpc" if board.fast else "Multiplexer") in provider


def test_scalars_and_frames_are_not_sampled(board):
    points = board.get("scalars/scalars", run="kinds", tag="Δ t")
    assert [point[1:] for point in points] == [[step, step / 2] for step in range(1500)]
    assert len(board.get("images/images", run="kinds", tag="frames")) == 25


def test_descriptions_and_display_names_show(board):
    tags = {"scalars": "Δ t", "histograms": "spread", "images": "one", "audio": "sound"}
    for plugin, tag in tags.items():
        about = board.get(f"{plugin}/tags")["kinds"][tag]
        assert (about["displayName"], about["description"]) == ("Shown", "<p><em>why</em></p>")


def test_histograms(board):
    entries = board.get("histograms/histograms", run="kinds", tag="spread")
    assert [buckets for _, _, buckets in entries] == [
        [[0, 1, 1], [1, 2, 2], [2, 3, 1]],
        [[0, 1, 0], [1, 2, 1], [2, 4, 0]],
        [[0, 5e299, 1], [5e299, 1e300, 1]],
        [[-1e-30, 1e-30, 0]],
    ]
    assert len(board.get("distributions/distributions", run="kinds", tag="spread")) == 4


def test_text(board):
    bold, table, literal = (e["text"] for e in board.get("text/text", run="kinds", tag="note"))
    assert "<strong>bold</strong> \\xff" in bold
    assert table.count("<td>") == 2
    assert "<code>**x** &lt;b&gt;\n```\n  y\n</code>" in literal


def test_images_fields_and_video(board):
    for tag, sample in [("one", 0), ("batch", 0), ("batch", 1)]:
        kind, content = board.image(tag, sample)
        assert kind == "image/png"
        np.testing.assert_array_equal(Image.open(io.BytesIO(content)), PIXELS[sample])
    assert Image.open(io.BytesIO(board.image("field")[1])).width > 256
    kind, content = board.image("film")
    assert (kind, Image.open(io.BytesIO(content)).n_frames) == ("image/gif", 2)


def test_audio(board):
    (entry,) = board.get("audio/audio", run="kinds", tag="sound")
    kind, content = board.get(f"audio/individualAudio?{entry['query']}")
    assert kind == "audio/wav"
    assert wave.open(io.BytesIO(content)).getparams()[:4] == (2, 2, 8000, 10)  # noqa: SIM115


def test_points(board):
    where = {"run": "kinds", "tag": "cloud", "sample": 0}
    assert {entry["step"] for entry in board.get("mesh/meshes", **where)} == {0, 1}
    assert board.get("mesh/data", **where, content_type="VERTEX", step=1)[1] == POINTS.tobytes()
    assert len(board.get("mesh/data", **where, content_type="COLOR", step=1)[1]) == 12


def test_hparams(board):
    request = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 20}
    groups = board.get("hparams/session_groups", json.dumps(request))["sessionGroups"]
    (group,) = [group for group in groups if group["name"] == "kinds"]
    assert group["hparams"] == {"dt": 0.5, "solver.name": "cg", "on": True, "shape": "[1, null]"}
    assert {metric["name"]["tag"]: metric["value"] for metric in group["metricValues"]} == {
        "Δ t": 749.5,
        "loaded": 1,
    }


def test_hparams_sort_although_some_runs_have_no_number(board):
    columns = [{"hparam": "clip", "order": "ORDER_ASC"}]
    request = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 20, "colParams": columns}
    groups = board.get("hparams/session_groups", json.dumps(request))["sessionGroups"]
    assert [group["hparams"] for group in groups if group["name"].startswith("clip")] == [
        {"clip": 2.5},
        {"clip": 10},
        {},
        {"clip (as text)": "Infinity"},
        {"clip (as text)": str(2**60 + 1)},
    ]


def test_text_from_log_is_shown_as_it_is(board):
    (entry,) = board.get("text/text", run="clip0", tag="path")
    assert entry["text"] == f"<pre><code>{html.escape(LITERAL)}\n</code></pre>"
    assert "*a*" in board.get("text/text", run="clip0", tag="table")[0]["text"]


def test_graphs_and_run_metadata(board):
    assert b'name: "second"' in board.get("graphs/graph", run="kinds")[1]
    assert b'name: "inner"' in board.get("graphs/graph", run="meta")[1]
    assert b'device: "cpu"' in board.get("graphs/run_metadata", run="kinds", tag="trace")[1]


def test_a_resumed_run_has_one_curve_and_loses_no_other_tag(board):
    for tag in ("a", "b"):
        assert board.curve("resumed", tag) == [(0, 0), (1, 1), (2, -2), (3, -3)]
    assert board.curve("resumed", "rare") == [(step, step) for step in range(5)]
    assert [e["text"] for e in board.get("text/text", run="resumed", tag="note")] == ["<p>new</p>"]


def test_rewound_steps_are_gone_from_every_dashboard(board):
    assert board.curve("rewound", "a") == [(0, 0), (1, 1), (3, -3)]
    assert board.curve("rewound", "rare") == [(0, 0), (1, 1)]
    routes = {"note": "text/text", "frames": "images/images", "sound": "audio/audio"}
    for tag, route in {**routes, "cloud": "mesh/meshes"}.items():
        assert {entry["step"] for entry in board.get(route, run="rewound", tag=tag)} == {0, 1}
    assert len(board.get("histograms/histograms", run="rewound", tag="spread")) == 2


def test_rewinding_everything_leaves_the_graph_and_working_dashboards(board):
    assert board.curve("emptied", "a") == []
    assert b'name: "inner"' in board.get("graphs/graph", run="emptied")[1]
    for plugin in ("scalars", "histograms", "images", "audio", "text", "mesh"):
        assert "kinds" in board.get(f"{plugin}/tags")
    assert "frames" in board.get("timeseries/tags")["images"]["tagRunSampledInfo"]
    assert board.get("images/images", run="emptied", tag="frames") == []


def test_a_live_server_follows_two_writers_and_a_rewind(board):
    run = board.server.logdir / "live"
    with SummaryWriter(run) as first, SummaryWriter(run) as second:
        second.log({"b": 0}, 0)
        first.log({"a": 0}, 0)
        first.log({"a": 1}, 1)
        eventually(lambda: board.curve("live", "a"), [(0, 0), (1, 1)])
        first.log({"a": 2}, 2)
        eventually(lambda: len(board.curve("live", "a")), 3)
        first.rewind(0)
        eventually(lambda: board.curve("live", "a"), [(0, 0)])


def test_a_live_server_follows_restarts_that_go_on_in_one_file(board):
    path, wanted = board.server.logdir / "scene", []
    for attempt in range(3):
        with Scene.open(path) as scene:
            step = scene.resume({"step": 0})["step"]
            scene.summaries("sim").scalar("a", attempt, step)
            scene.checkpoint({"step": step + 1})
            scene.summaries("sim").scalar("a", -1, step + 1)
            scene.summaries("sim").scalar("a", -1, step + 2)
        wanted.append((step, attempt))
        doomed = [(step + 1, -1), (step + 2, -1)]
        eventually(lambda: board.curve("scene/summary/sim", "a"), wanted + doomed)
    assert len(list(path.glob("summary/sim/*tfevents*"))) == 1


def test_a_busy_port_is_left_to_its_owner(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as owner:
        port = owner.getsockname()[1]
        server = Tensorboard(tmp_path / "not yet there", port)
        with server:
            url = server.url
            assert urlsplit(url).hostname == "127.0.0.1" and urlsplit(url).port != port
            assert listens(url) and server.start() == url
        assert server.url is None and not listens(url)
        server.stop()
        assert listens(f"http://127.0.0.1:{port}/")


def test_the_server_takes_a_free_port_and_ends_with_a_killed_owner(script):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    code = f"""
        print(simlog.Tensorboard(run, {port}).start(), flush=True)
        os.kill(os.getpid(), 9)
    """
    url = script(code, status=-signal.SIGKILL).stdout.strip()
    assert url == f"http://127.0.0.1:{port}/"
    eventually(lambda: listens(url), False)


def test_a_server_that_fails_or_is_late_is_reported_and_ended(tmp_path, monkeypatch):
    server = Tensorboard(tmp_path, port=0)
    with pytest.raises(SimlogError, match="did not answer in 0 s"):
        server.start(timeout=0)
    (tmp_path / "tensorboard.py").write_text("raise SystemExit('a broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(SimlogError, match="ended at once.*a broken installation"):
        server.start()
    assert server.url is None


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(MissingExtraError, match=r"\[tensorboard\]"):
        Tensorboard(tmp_path, port=0).start()


@pytest.mark.parametrize("options", [{"port": 70_000}, {"port": "80"}, {"reload": -1}])
def test_bad_settings_are_refused(tmp_path, options):
    with pytest.raises(InputError, match="must be a number"):
        Tensorboard(tmp_path, **options)
