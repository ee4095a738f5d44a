"""A pool over plain HTTP, so that tests see the wire and not the client's reading of it."""

SOONER = 20  # than a poll's own end, at which it would find the same


def chain(*runtimes):
    return [
        {"id": f"t{i}", "runtime": runtime, "parents": [f"t{i - 1}"] if i else []}
        for i, runtime in enumerate(runtimes)
    ]


def independent(count, runtime=10):
    return [{"id": f"t{i}", "runtime": runtime} for i in range(count)]


def sized_and_killed(pool):
    """Run three tasks to size their type, and then one that outgrows its size and runs again."""
    gib = 2**30
    task = {"type": "align", "runtime": 10, "resources": {"cpu": 4, "memory": "10Gi"}}
    pool.configure(sizing=True, retry_delay=None)
    pool.machine("m", speed=1, capacity={"cpu": 4, "memory": "10Gi"})
    pool.submit("w", [link | task for link in chain(1, 1, 1, 1)])
    usual = {"type": "finished", "used": {"cpu": 1, "memory": 5 * gib}}
    killed = {"type": "failed", "cause": "out_of_memory"}
    large = {"type": "finished", "used": {"cpu": 1, "memory": 8 * gib}}
    for turn, report in enumerate([usual, usual, usual, killed, large], 1):
        (made,) = pool.assign()
        pool.ask(at=10 * turn, events=[{"assignment": made["id"], **report}], limit=0)


def events(kind, *assignments):
    return [{"type": kind, "assignment": assignment["id"]} for assignment in assignments]


def problem_of(response, status, code):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (problem["status"], problem["code"]) == (status, code)
    return problem["detail"]


def waiting(pool):
    return float(pool.http.get("/metrics").text.split("\nflowtime_waiting_polls ")[1].split()[0])


class HttpPool:
    def __init__(self, server, name):
        self.http, self.name, self.path = server.http, name, f"/v1/pools/{name}"

    def send(self, method, path="", body=None, *, key=None, content=None, **query):
        query = {name: value for name, value in query.items() if value is not None}
        headers = {} if key is None else {"Idempotency-Key": key}
        return self.http.request(
            method, self.path + path, json=body, content=content, params=query, headers=headers
        )

    def ok(self, *arguments, **keywords):
        response = self.send(*arguments, **keywords)
        assert response.is_success, response.text
        return response.json()

    def get(self, path="", **query):
        return self.ok("GET", path, **query)

    def pages(self, path, field, **query):
        found = [self.get(path, **query)]
        while cursor := found[-1]["next_cursor"]:
            found.append(self.get(path, **query, cursor=cursor))
        return [page[field] for page in found]

    def configure(self, **settings):
        self.ok("PUT", "", settings)
        return self

    def machine(self, name, at=None, **fields):
        return self.ok("PUT", f"/machines/{name}", fields, at=at)

    def heartbeat(self, name, at=None):
        return self.ok("POST", f"/machines/{name}/heartbeat", at=at)

    def submit(self, name, tasks, at=None, **fields):
        return self.ok("POST", "/workflows", {"id": name, "tasks": tasks, **fields}, at=at)

    def ask(self, at=None, **body):
        return self.ok("POST", "/assignments", body, at=at)

    def assign(self, at=None, **body):
        return self.ask(at, **body)["assignments"]

    def report(self, kind, *assignments, at=None):
        reply = self.ok("POST", "/events", {"events": events(kind, *assignments)}, at=at)
        return [result["outcome"] for result in reply["results"]]

    def tasks(self, workflow):
        return {task["id"]: task for task in self.get(f"/workflows/{workflow}")["tasks"]}

    def machine_states(self):
        return {machine["id"]: machine["state"] for machine in self.get("/machines")["machines"]}
