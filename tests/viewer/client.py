import contextlib
import http.client
import json
import time
from urllib.parse import urlencode, urlsplit

import numpy as np


class Client:
    """Asks a server as its page does."""

    def __init__(self, url):
        self.port, self.token = urlsplit(url).port, url.rpartition("=")[2]

    def request(self, path, method="GET", **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    def send(self, questions, route="ask"):
        return self.request(f"/{self.token}/{route}?{urlencode({'q': json.dumps(questions)})}")[:2]

    def ask(self, ask, *runs, **question):
        """The whole answer, if it comes in parts."""
        status, body = self.send([{"ask": ask, "runs": runs, **question}])
        assert status == 200, body
        start = 4 + int.from_bytes(body[:4], "little")

        def with_arrays(found):
            if "$array" not in found:
                return found
            offset, size, is_bytes = found["$array"]
            return np.frombuffer(body, np.uint8 if is_bytes else "<f8", size, start + offset)

        (answer,) = json.loads(body[4:start], object_hook=with_arrays)
        if answer.get("done", 1) < 1:
            question |= {"frame": answer["next"]} if "next" in answer else {}
            return self.ask(ask, *runs, **question)
        return answer

    def csv(self, ask, *runs, **question):
        status, body = self.send([{"ask": ask, "runs": runs, **question}], "csv")
        assert status == 200, body
        return body.decode()

    def pulse(self, *runs, until=lambda answer: True):
        """The server looks for new runs only now and then."""
        while not until(answer := self.ask("pulse", *runs)):
            time.sleep(0.02)
        return answer
