"""A DAG run whose states a test sets by hand, and which the plugin's real mirror copies."""

import time

from flowtime_client import NotFoundError
from flowtime_client.airflow.mirror import mirror
from flowtime_client.airflow.runs import DagRun, Instance
from flowtime_client.registration import key_of, registered_id


class PlayedRun:
    def __init__(self, pool, **operators):
        self.pool, self.operators, self.key = pool, operators, key_of("work", "airflow", "etl:run")
        self.run = DagRun(1, registered_id(self.key, "first"), "etl", "running")
        self.instances = {(task, -1): Instance(task) for task in operators}

    def set(self, task, state, index=-1, ago=60, try_number=1, had_pod=False):
        if index >= 0:
            self.instances.pop((task, -1), None)
        ended_at = time.time() - ago
        self.instances[task, index] = Instance(task, index, state, try_number, ended_at, had_pod)

    def clear(self, *tasks):
        self.instances |= {(task, -1): Instance(task) for task in tasks}
        id = registered_id(self.key, "cleared")
        earlier, self.run = self.run, DagRun(1, id, "etl", "running", cleared_at=time.time())
        self.mirror()
        self.pool.cancel(earlier.workflow)

    def workflow(self):
        try:
            return self.pool.workflow(self.run.workflow)
        except NotFoundError:
            return None

    def mirror(self, state="running"):
        """Give the tasks, once the mirror has done all that is due."""
        run, instances = self.run._replace(state=state), list(self.instances.values())
        for _ in range(4):
            if (workflow := self.workflow()) is None or workflow.state == "running":
                mirror(self.pool, run, workflow, self.operators, instances)
        return {task.id: task for task in self.workflow().tasks}

    def states(self, state="running"):
        return {id: task.state for id, task in self.mirror(state).items()}
