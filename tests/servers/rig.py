"""A node whose models are HTTP servers, and what `mimic` has seen."""

from tests.fixtures.node import Node
from tests.fixtures.support import until


class Servers(Node):
    def call(self, model, body=None, route="/v1/predict", **query):
        return self.request("POST", route, json=body or {}, params={"model": model, **query})

    def send_job(self, model, body=None, **query):
        reply = self.call(model, body, "/v1/jobs", **query)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def end_of(self, model, body=None, **query):
        return self.wait(self.send_job(model, body, **query))

    def folder_of(self, model):
        """The server's SHEPHERD_CACHE."""
        cache = self.data / "cache" / model.partition(":")[0]
        return cache / "server" if (cache / "server").exists() else cache

    def seen(self, model, what=None):
        file = self.folder_of(model) / "events"
        events = [line.split()[1:] for line in file.read_text().splitlines()] if file.exists() else []
        return events if what is None else [event[-1] for event in events if event[0] == what]

    def keep_busy(self, model, gate, body=None, **query):
        job_id = self.send_job(model, {"gate": gate, **(body or {})}, **query)
        until(lambda: job_id in self.seen(model, "start"))
        return job_id

    def open(self, model, gate):
        (self.folder_of(model) / gate).touch()
