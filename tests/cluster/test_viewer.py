"""The viewer's server, on scenes that lie on an S3 server."""

import numpy as np

import simlog

from ..viewer.client import Client

U = np.random.default_rng(0).random((6, 20, 30), "f4")


def test_scenes_in_a_bucket_are_shown_compared_and_found_as_they_come(s3, proxy, record):
    def upload(name, values):
        scene = record([{"u": u, "mean": u.mean()} for u in values], name)
        s3.system.put(scene.path, f"{s3.url}/{name}", recursive=True)

    upload("a", U)
    with simlog.view(s3.url, storage_options=proxy.options) as viewer:
        client = Client(viewer.url)
        assert client.pulse()["names"] == ["a"]
        answer = client.ask("picture", "a", leaf="u", frame=4, scales=[[0, 1, "viridis", None]])
        levels = answer["columns"][0]["tiles"][0]["image"]["levels"]
        np.testing.assert_allclose(levels, U[4].ravel() * 253, atol=0.501)
        rows = client.csv("series", "a", leaf="mean").splitlines()[1:]
        assert np.array_equal(np.loadtxt(rows, "f4", delimiter=",")[:, 2], U.mean((1, 2)))

        upload("b", np.concatenate([U[:3], U[3:] + 1]))
        client.pulse(until=lambda pulse: pulse["names"] == ["a", "b"])
        assert client.ask("parting", "a", "b")["findings"][0]["frame"] == 3
        assert [row["frames"] for row in client.ask("table")["rows"]] == [6, 6]
        assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}

        # While the bucket is out of reach, the page says so and keeps its runs.
        proxy.refuses = lambda request: True
        pulse = client.pulse(until=lambda pulse: pulse["notes"])
        assert pulse["names"] == ["a", "b"] and s3.url in pulse["notes"][0]
        assert proxy.options["secret"] not in str(pulse)
