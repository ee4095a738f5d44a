"""The recent workflows of a pool that the worker follows."""

from flowtime_core.records.workflow import Workflow
from flowtime_core.state.events import Ended, Event
from flowtime_core.state.pool import Pool
from flowtime_service.store.archive import expiry_of
from flowtime_service.store.link import Link
from flowtime_service.store.recent import MOST_TASKS, latest, latest_ended


def learns(pool: Pool) -> bool:
    """Whether the pool learns. A pinned one does not, since no candidate could go live."""
    settings = pool.settings
    return settings.learning and settings.policy == "actor" and settings.pinned_model is None


class Watcher:
    """Follows a replica, and keeps the workflows that end in it for training."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._ended: list[Workflow] = []
        self._missed_some = True

    def restarted(self, pool: Pool) -> None:
        self._missed_some = True

    def before(self, pool: Pool, event: Event) -> None:
        if not learns(pool):
            self._ended, self._missed_some = [], True
        elif type(event) is Ended:
            workflow, count = pool.workflows[event.workflow], self._count
            if len(self._ended) > 1.2 * count or len(workflow.states) * count > MOST_TASKS:
                self._ended = latest(self._ended, count)
            self._ended.append(workflow)

    async def recent_workflows(self, link: Link, pool: Pool) -> list[Workflow]:
        if self._missed_some:
            stored = await latest_ended(link, pool.name, self._count, expiry_of(pool))
            self._ended, self._missed_some = self._ended + stored, False
        return latest((*pool.workflows.values(), *self._ended), self._count)
