"""Who is let in, what can be reached, and how the server starts and ends."""

import csv
import io
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import h5py
import numpy as np
import pytest

import simlog
from simlog import errors

FRAMES = [{"u": np.full((4, 5), float(n)), "energy": float(n)} for n in range(3)]


@pytest.fixture
def client(serve, write):
    write("runs/a", FRAMES)
    return serve("runs")


def test_every_address_needs_the_token(client):
    wrong = client.token[:-1] + "g"
    question = "ask?q=" + json.dumps([{"ask": "pulse"}], separators=(",", ":"))
    for path in ("main.js", "style.css", question, question.replace("ask?", "csv?")):
        assert client.request(f"/{wrong}/{path}")[0] == client.request(f"/{path}")[0] == 403
    for path in ("/", "/?token=", f"/?token={wrong}", "/?token=%ff%c3%a9"):
        status, body, _ = client.request(path)
        assert status == 403 and client.token.encode() not in body
    for path in (
        f"/?token={client.token}",
        f"/{client.token}/main.js",
        f"/{client.token}/{question}",
    ):
        assert client.request(path)[0] == client.request(f"/some/prefix{path}")[0] == 200


def test_only_known_hosts_are_let_in(serve):
    client = serve(public_url="https://hub.example.org/proxy/{port}/")
    assert client.port is None  # The URL is the proxy's.
    with simlog.view(".", public_url="https://hub.example.org/proxy/{port}") as viewer:
        _, _, port, query = viewer.url.rsplit("/", 3)
        client.port = int(port)
        status = {
            host: client.request(f"/{query}", Host=host)[0]
            for host in ("localhost:9", "[::1]:9", "HUB.example.org", "example.org", "localhost.x")
        }
    assert list(status.values()) == [200, 200, 200, 403, 403]


def test_it_only_reads(client):
    def files():
        return {one: (one.stat().st_mtime_ns, one.stat().st_size) for one in Path().rglob("*")}

    before = files()
    for ask in ("pulse", "table", "run", "overview", "picture", "range", "series", "probe"):
        assert "error" not in client.ask(ask, "a", leaf="u")
    for method in ("POST", "PUT", "DELETE"):
        assert client.request(f"/{client.token}/ask", method)[0] == 405
    assert files() == before


def test_it_listens_on_loopback_alone(client):
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    listening = [
        row[1] for row in rows if row[1].endswith(f":{client.port:04X}") and row[3] == "0A"
    ]
    assert listening == [f"0100007F:{client.port:04X}"]


def test_the_page_may_load_nothing_from_elsewhere_and_leaks_no_token(client):
    headers = client.request(f"/?token={client.token}")[2]
    assert headers["Content-Security-Policy"].startswith("default-src 'self';")
    assert headers["Referrer-Policy"] == "no-referrer"


def test_names_cannot_lead_out_of_the_path(client, write):
    outside = write("outside", FRAMES)
    for name in ("../outside", outside.path, "a/../../outside", ""):
        assert "There is no run" in client.ask("run", name)["error"]
    for name in ("_server.py", "..%2F_server.py", "%2Fetc%2Fpasswd", "../__init__.py"):
        assert client.request(f"/{client.token}/{name}")[0] in (403, 404)


@pytest.mark.parametrize("linked", ["", "store", "store/000001.log", "description.json"])
def test_links_cannot_lead_out_of_the_path(serve, write, linked):
    write("runs/a", FRAMES, properties={"key": "hidden"})
    write("runs/b", FRAMES)
    client = serve("runs")
    Path("runs/a", linked).rename("moved")
    Path("runs/a", linked).symlink_to(Path("moved").absolute())
    assert "leads out of" in client.ask("run", "a")["error"]
    assert "hidden" not in str(client.ask("table"))
    assert "error" not in client.ask("run", "b")


def test_links_that_stay_inside_or_are_not_read_do_no_harm(serve, write):
    write("runs/a", FRAMES)
    Path("mesh.msh").touch()
    Path("runs/a/input.msh").symlink_to("../../mesh.msh")
    Path("runs/latest").symlink_to("a")
    Path("runs/loop").symlink_to(".")
    Path("shortcut").symlink_to("runs")
    client = serve("shortcut")
    assert client.ask("moment", "latest", frame=2)["time"] == "time 1"


def test_other_programs_files_cannot_lead_out_of_the_path(serve):
    Path("data").mkdir()
    Path("bytes").write_bytes(bytes(range(48)))
    for path in ("data/own.h5", "outside.h5"):
        with h5py.File(path, "w") as file:
            file["u"] = np.ones((3, 4, 4))
    Path("data/link.h5").symlink_to("../outside.h5")
    with h5py.File("data/external.h5", "w") as file:
        file.create_dataset("u", (3, 4, 4), "u1", external=[(os.path.abspath("bytes"), 0, 48)])
    with h5py.File("data/virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((3, 4, 4), "f8")
        layout[:] = h5py.VirtualSource("../outside.h5", "u", (3, 4, 4))
        file.create_virtual_dataset("u", layout)
    pulse = serve("data", time_axis=0).pulse()
    assert pulse["names"] == ["own.h5"]
    assert all(name in str(pulse["notes"]) for name in ("link.h5", "external.h5", "virtual.h5"))
    with pytest.raises(errors.InputError, match="leads out of .* Give a folder that holds both"):
        simlog.view("data/virtual.h5", time_axis=0)


@pytest.mark.parametrize(
    ("questions", "reason"),
    [
        ("text", "JSON list of 1 to 16"),
        ([{"ask": "pulse"}] * 17, "JSON list of 1 to 16"),
        ([{"ask": "delete"}], "no question 'delete'"),
        ([{"ask": "pulse", "path": "/"}], "no field 'path'"),
        ([{"ask": "picture", "size": [4097, 1]}], "up to 4096"),
        ([{"ask": "picture", "size": [4096, 4096], "runs": ["a"] * 3}], "33,554,432 pixels"),
        ([{"ask": "picture", "runs": ["a"] * 9}], "up to 8 runs"),
        ([{"ask": "picture", "frame": -1}], "frame must be"),
        ([{"ask": "picture", "limits": [1, 1]}], "lowest first"),
        ([{"ask": "probe", "point": [float("nan"), 0]}], "two finite numbers"),
    ],
)
def test_a_request_beyond_the_limits_is_refused(client, questions, reason):
    status, body = client.send(questions)
    assert status == 400 and reason in body.decode()


def test_names_stay_text_in_csv(serve, write):
    name = '=SUM(A1),"x"\n'
    for run in ("@a", "b"):
        write(run, [{name: -1.5}])
    rows = list(csv.reader(io.StringIO(serve().csv("series", "@a", "b", leaf=name))))
    assert rows[:2] == [["run", "frame", "time", f"'{name}"], ["'@a", "0", "0.0", "-1.5"]]


def test_a_viewer_shows_in_a_notebook_and_frees_its_port(tmp_path):
    with simlog.view(tmp_path) as viewer, simlog.view(tmp_path) as other:
        port = urlsplit(viewer.url).port
        assert f'<iframe src="{viewer.url}"' in viewer._repr_html_()
        assert viewer.url[-48:] != other.url[-48:]
        with pytest.raises(errors.StorageError, match=f"listen on port {port}"):
            simlog.view(tmp_path, port=port)
    viewer.close()
    viewer.wait()
    assert "iframe" not in viewer._repr_html_()
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize(
    ("path", "options", "error", "reason"),
    [
        ("absent", {}, errors.SceneNotFoundError, "absent"),
        (3, {}, errors.InputTypeError, "not 3"),
        ("a", {"port": "80"}, errors.InputTypeError, "whole number"),
        ("a", {"port": 1 << 16}, errors.InputError, "0 to 65535"),
        ("a", {"public_url": "hub"}, errors.InputError, "must start with http"),
        ("a", {"time_axis": 0}, errors.InputError, "not for scenes"),
    ],
)
def test_bad_arguments_are_refused(serve, write, path, options, error, reason):
    write("a", FRAMES)
    with pytest.raises(error, match=reason):
        simlog.view(path, **options)


def test_the_command_prints_its_url_first_and_ends_on_ctrl_c(tmp_path):
    command = [sys.executable, "-m", "simlog", "view", tmp_path, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with urlopen(process.stdout.readline().strip()) as response:
                assert b"<title>simlog" in response.read()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
