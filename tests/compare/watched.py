"""Tells a pool what another scheduler did."""

import json


class Watched:
    def __init__(self, server, name, path):
        self.http, self.url, self.path = server.http, f"/v1/pools/{name}", path

    def post(self, path, body, at):
        reply = self.http.post(self.url + path, json=body, params={"at": at})
        assert reply.is_success, reply.text
        return reply.json()

    def submit(self, id, tasks, at=0, **fields):
        self.post("/workflows", {"id": id, "tasks": tasks, **fields}, at)

    def tell(self, type, workflow, task, at, **fields):
        event = {"type": type, "workflow": workflow, "task": task, **fields}
        assert self.post("/events", {"events": [event]}, at)["results"][0]["outcome"] == "applied"

    def ran(self, workflow, task, machine, start, end, how="finished"):
        self.tell("started", workflow, task, start, machine=machine)
        self.tell(how, workflow, task, end)

    def trace(self):
        self.path.write_bytes(self.http.get(self.url + "/trace").raise_for_status().content)
        return json.loads(self.path.read_text())

    def runtimes(self):
        return [{t["id"]: t.get("runtime") for t in w["tasks"]} for w in self.trace()["workflows"]]
