"""A SeaweedFS S3 server and a Dask cluster, both on loopback, and a proxy that counts requests."""

import contextlib
import http.client
import itertools
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

HOST = "127.0.0.1"
KEY, SECRET = "dummy-key", "dummy-secret"

_bucket_numbers = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def offline_clients():
    """Subprocesses inherit this, so no S3 client looks for credentials or a proxy."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", HOST)
        yield


def _wait_until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.02)
    return result


@pytest.fixture(scope="session")
def wait_until():
    return _wait_until


def _listening(process):
    """The addresses on which a process and its descendants take connections."""
    return {
        connection.laddr
        for member in (process, *process.children(recursive=True))
        for connection in member.net_connections("inet")
        if connection.status == psutil.CONN_LISTEN
    }


def _options(port):
    return {
        "endpoint_url": f"http://{HOST}:{port}",
        "key": KEY,
        "secret": SECRET,
        "client_kwargs": {"region_name": "us-east-1"},
        # Without this, each request to a server that is gone would take many seconds to fail.
        "config_kwargs": {"retries": {"total_max_attempts": 1}},
    }


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def _weed():
    tools = Path(__file__).parents[2] / ".tools/seaweedfs/bin"
    return shutil.which("weed") or shutil.which("weed", path=tools)


class Server(NamedTuple):
    port: int
    system: object


@pytest.fixture(scope="session", autouse=True)
def early_start(request):
    """A new server holds writes back for 15 s, which can pass while other tests run."""
    if _weed() and any("seaweed" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("starting_seaweed")


@pytest.fixture(scope="session")
def starting_seaweed(tmp_path_factory):
    if _weed() is None:
        (pytest.fail if "CI" in os.environ else pytest.skip)(
            "SeaweedFS's `weed` is not on PATH or in .tools/seaweedfs/bin. .ci/run installs it."
        )
    program, home = _weed(), tmp_path_factory.mktemp("seaweed")
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = itertools.product(("master", "volume", "filer", "s3"), ("port", "port.grpc"))
    ports = dict(zip(map(".".join, services), _free_ports(8), strict=True))
    flags = {
        **ports,
        **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind", "metricsIp"), HOST),
        "master.telemetry": "false",
        "master.telemetry.url": "",
        "metricsPort": 0,
        "s3.port.iceberg": 0,
        "s3.iam": "false",
        "dir": ".",
        "filer": "true",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.localSocket": "s3.sock",
        "s3.config": "s3.json",
        "master.peers": "none",  # A lone master needs no election.
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
    }
    command = [program, "-logtostderr", "server", *(f"-{k}={v}" for k, v in flags.items())]
    environment = {
        "HOME": str(home),  # so that it reads none of the user's SeaweedFS configuration
        "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",  # A new master waits before it adds a second.
    }
    with open(home / "output", "wb") as log:
        process = psutil.Popen(
            command, cwd=home, env=environment, stdout=log, stderr=subprocess.STDOUT
        )
    yield process, ports, home / "output"
    process.kill()
    process.wait()


@pytest.fixture(scope="session")
def seaweed(starting_seaweed, offline_clients):
    import s3fs
    from botocore.exceptions import HTTPClientError

    process, ports, output = starting_seaweed

    def is_up():
        assert process.poll() is None, output.read_text()
        return {address.port for address in _listening(process)} >= set(ports.values())

    _wait_until(is_up, "SeaweedFS to listen")
    assert _listening(process) == {(HOST, port) for port in ports.values()}
    system = s3fs.S3FileSystem(**_options(ports["s3.port"]), use_listings_cache=False)

    def takes_files():
        with contextlib.suppress(OSError, HTTPClientError):
            system.makedirs("runs", exist_ok=True)
            # The first file gets through even while the server holds writes back.
            return all(system.pipe_file(f"runs/ready-{n}", b"ready") for n in range(2))

    _wait_until(takes_files, "SeaweedFS to take files")
    return Server(ports["s3.port"], system)


class Bucket(NamedTuple):
    url: str
    options: dict
    system: object

    def files(self):
        root = self.url.removeprefix("s3://")
        return sorted(path[len(root) + 1 :] for path in self.system.find(root))


@pytest.fixture
def s3(seaweed):
    """An empty prefix on the server."""
    return Bucket(f"s3://runs/{next(_bucket_numbers)}", _options(seaweed.port), seaweed.system)


class Request(NamedTuple):
    method: str
    path: str
    range: str | None


class _Forward(BaseHTTPRequestHandler):
    wbufsize = -1

    def forward(self):
        proxy = self.server
        if self.headers.get("Expect"):
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self.wfile.flush()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers.get("Range"))
        proxy.requests.append(request)
        if proxy.refuses(request):
            self.send_error(503)
            return
        with contextlib.closing(http.client.HTTPConnection(HOST, proxy.target)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            data = response.read()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if proxy.cuts(request) else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *arguments):
        pass


class Proxy(ThreadingHTTPServer):
    """Stands before the server, notes each request, and refuses or cuts off those it is told to."""

    request_queue_size = 128

    def __init__(self, target):
        super().__init__((HOST, 0), _Forward)
        self.target, self.options = target, _options(self.server_port)
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.requests = []
        self.refuses = self.cuts = lambda request: False

    def during(self, action):
        self.requests = []
        action()
        return self.requests

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture(scope="session")
def running_proxy(seaweed):
    server = Proxy(seaweed.port)
    yield server
    server.stop()


@pytest.fixture
def proxy(running_proxy):
    running_proxy.reset()
    return running_proxy


@pytest.fixture(scope="session")
def client(tmp_path_factory, offline_clients):
    """A Dask client of two worker processes."""
    import dask
    from distributed import Client, LocalCluster

    this = psutil.Process()
    before = _listening(this)
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host=HOST,
        # Without a dashboard the scheduler still serves HTTP, by default on every interface.
        dashboard_address=f"{HOST}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
    # The cluster would give up a worker that is killed a second time within 15 s.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, cluster, Client(cluster, set_as_default=False) as client:
        assert {address.ip for address in _listening(this) - before} == {HOST}
        yield client
