"""A URL's password and query open the source, and show nowhere."""

import base64
import functools
import http.server
import json
import pickle
import threading
import traceback
import urllib.request
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import h5py
import numpy as np
import pytest
import xarray
import zarr
from click.testing import CliRunner

import simlog
from simlog import Dataset, Scene
from simlog._secrets import split_secrets
from simlog._storage._caches import memory
from simlog.cli._main import main
from simlog.errors import InputError, SimlogError, StorageError

SECRET = "sesame"
VALUES = np.arange(48.0).reshape(3, 4, 4)


class Guarded(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        login = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
        if self.server.is_down:
            return self.send_error(500)
        if self.headers["Authorization"] != login and f"sig={SECRET}" not in self.path:
            return self.send_error(401)
        return super().send_head()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with Scene.create("runs") as scene:
        scene.write_frames({"u": VALUES})
    with h5py.File("flow.h5", "w") as file:
        file["u"] = VALUES
    zarr.create_group("flow.zarr").create_array("u", data=VALUES)
    handler = functools.partial(Guarded, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.is_down, server.host = False, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


SOURCES = [
    ("http://me:sesame@{}/runs/sim_000000", {}),
    ("http://me:sesame@{}/runs", {}),
    ("http://me:sesame@{}/flow.zarr", {"time_axis": 0}),
    ("http://me:sesame@{}/fl*.h5", {"time_axis": 0}),
    ("http://{}/flow.h5?expires=9&sig=sesame", {"time_axis": 0}),
]


def printed(error):
    return "".join(traceback.format_exception(error, limit=0)) + repr(error)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@host:8/a", "https://host:8/a"),
        ("https://token@host/a", "https://host/a"),
        ("https://me@mail.org:p@ss@host/a@b", "https://host/a@b"),
        ("https://host/a.h5?X-Amz-Signature=a/b@c#3", "https://host/a.h5#3"),
        ("https://me:pw@[::1]:8/a", "https://[::1]:8/a"),
        ("sftp://me:p/w?#@host/a", "sftp://me@host/a"),
        ("az://box/a?sv=1&sig=x", "az://box/a"),
        ("zip://runs::simplecache::ftp://me:pw@host/a", "zip://runs::simplecache::ftp://me@host/a"),
        ("http://host:8/a@b", None),
        ("s3://bucket/run_?/nu=0.1", None),
        ("abfs://box@account.example/a", None),
        ("github://owner:repo@main/a", None),
    ],
)
def test_only_the_secrets_are_taken_out_of_a_url(url, shown):
    assert split_secrets(url)[0] == (shown or url)


@pytest.mark.parametrize(("url", "reading"), SOURCES)
def test_a_guarded_source_opens_travels_and_shows_no_secret(server, url, reading):
    url = url.format(server.host)
    (run,) = pickle.loads(pickle.dumps(Dataset.open(url, **reading)))
    np.testing.assert_array_equal(run.read_frames("u"), VALUES)
    report = simlog.info(url, **reading)
    with simlog.view(url, **reading) as viewer:
        address = urlsplit(viewer.url)
        token, question = address.query.partition("=")[2], json.dumps([{"ask": "pulse"}])
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        ask = f"http://{address.netloc}/{token}/ask?{urlencode({'q': question})}"
        with direct.open(ask) as answer:
            page = answer.read().decode(errors="replace")
    for text in (run.path, repr(run), str(report), repr(report), page):
        assert server.host in text and SECRET not in text

    simlog.convert(url, "copy", **reading)
    files = [one for one in Path("copy").rglob("*") if one.is_file()]
    assert files and not any(SECRET.encode() in one.read_bytes() for one in files)


@pytest.mark.parametrize(("url", "reading"), SOURCES)
def test_a_failing_server_is_reported_without_the_secret(server, url, reading):
    url = url.format(server.host)
    (run,) = Dataset.open(url, **reading)
    server.is_down = True
    memory.clear()
    for failing in (lambda: run.read_frames("u"), lambda: Dataset.open(url, **reading)):
        with pytest.raises(SimlogError, match=server.host) as caught:
            failing()
        assert SECRET not in printed(caught.value)


def test_a_scene_opens_again_from_itself_and_is_a_property_without_its_password(server):
    scene = Scene.at(f"http://me:{SECRET}@{server.host}/runs/sim_000000")
    assert Scene.at(scene).frames == [0, 1, 2]
    tree = xarray.open_datatree(f"http://me:{SECRET}@{server.host}/runs", engine="simlog")
    np.testing.assert_array_equal(tree["sim_000000"]["u"], VALUES)
    derived = Scene.create("derived", properties={"source": scene})
    assert derived.properties == {"source": f"http://{server.host}/runs/sim_000000"}


def test_files_that_differ_in_their_queries_alone_are_different(server):
    urls = [f"http://{server.host}/flow.h5?id={n}&sig={SECRET}" for n in (1, 2, 1)]
    first, second, again = (Dataset.open(url, time_axis=0)[0] for url in urls)
    assert first == again != second


@pytest.mark.parametrize("command", ["info", "verify", "repair", "compact", "diff", "render"])
@pytest.mark.parametrize("rest", ["runs/sim_000000", "absent", f"absent.h5?sig={SECRET}"])
def test_no_command_prints_the_secret(server, command, rest):
    url = f"http://me:{SECRET}@{server.host}/{rest}"
    for arguments in ([url], [url, url], [url, url, url], [url, "--json"]):
        result = CliRunner().invoke(main, [command, *arguments], catch_exceptions=False)
        assert result.output and SECRET not in result.output


@pytest.mark.parametrize(
    "call",
    [
        Dataset,
        Scene.open,
        Scene.create,
        lambda url: simlog.info([url]),
        lambda url: Scene.at(Path(url)).frames,
        lambda url: Scene.at(url.replace("http", "unknown")),
        lambda url: Scene.at(url.replace(SECRET, f"open/{SECRET}")).frames,
    ],
)
def test_a_misplaced_or_malformed_url_is_refused_without_its_secret(server, call):
    with pytest.raises(SimlogError) as caught:
        call(f"http://me:{SECRET}@{server.host}/runs")
    assert SECRET not in printed(caught.value)


def test_a_backend_that_repeats_its_options_is_quoted_without_them(monkeypatch):
    def refuse(url, **options):
        raise ValueError(f"Bad options: {options}")

    monkeypatch.setattr("fsspec.url_to_fs", refuse)
    options = {"region": "north", "client_kwargs": {"headers": {"Authorization": SECRET}}}
    with pytest.raises(InputError, match="north") as caught:
        Scene.at("memory://runs", storage_options=options)
    assert SECRET not in printed(caught.value)


def test_a_cause_without_a_secret_is_kept(server):
    with pytest.raises(StorageError) as caught:
        Scene.at(f"http://{server.host}/runs/sim_000000").read()
    assert caught.value.__cause__.status == 401
