"""What the worker gathers as it follows a pool: windows of decisions, and recent workflows."""

from typing import TYPE_CHECKING

from flowtime_core.events import Assigned, Ended, Event
from flowtime_core.pool import Pool
from flowtime_core.records import Workflow
from flowtime_model.online.settings import OnlineSettings
from flowtime_service.store.archive import expiry_of
from flowtime_service.store.link import Link
from flowtime_service.store.recent import MOST_TASKS, latest, latest_ended
from flowtime_service.worker import metrics
from flowtime_service.worker.versions import Versions

if TYPE_CHECKING:
    from flowtime_model.online.windows import Window, WindowRecorder


def learns(pool: Pool) -> bool:
    """A pinned pool does not, since no candidate could go live in it."""
    settings = pool.settings
    return settings.learning and settings.policy == "actor" and settings.pinned_model is None


class Watcher:
    """A replica's follower."""

    def __init__(self, pool: str, settings: OnlineSettings, versions: Versions) -> None:
        self.first_new_decision = 0  # the stream may repeat some that were learnt before a restart
        self._pool = pool
        self._settings = settings
        self._versions = versions
        self._recorder: WindowRecorder | None = None
        self._ended: list[Workflow] = []
        self._missed_some = True

    def restarted(self, pool: Pool) -> None:
        self._missed_some = True
        if self._recorder is not None:
            self._recorder.interrupt("gap")

    def before(self, pool: Pool, event: Event) -> None:
        if not learns(pool):
            self._recorder, self._ended, self._missed_some = None, [], True
            return
        if type(event) is Ended:
            self._keep(pool.workflows[event.workflow])
        elif self._recorder is None and self._is_new_sample(pool, event):
            self._recorder = self._new_recorder()
        if self._recorder is not None:
            if pool.settings.dispatch == "hold":
                self._recorder.interrupt()
            self._recorder.before(pool, event)

    @property
    def has_window(self) -> bool:
        return self._recorder is not None and bool(self._recorder.waiting)

    def take_window(self) -> "Window":
        assert self._recorder is not None
        return self._recorder.waiting.popleft()

    async def recent_workflows(self, link: Link, pool: Pool) -> list[Workflow]:
        count = self._settings.recent_workflows
        if self._missed_some:
            stored = await latest_ended(link, pool.name, count, expiry_of(pool))
            self._ended, self._missed_some = self._ended + stored, False
        return latest((*pool.workflows.values(), *self._ended), count)

    def _keep(self, workflow: Workflow) -> None:
        count = self._settings.recent_workflows
        if len(self._ended) > 1.2 * count or len(workflow.states) * count > MOST_TASKS:
            self._ended = latest(self._ended, count)
        self._ended.append(workflow)

    def _is_new_sample(self, pool: Pool, event: Event) -> bool:
        is_sample = type(event) is Assigned and event.sample is not None
        return is_sample and pool.totals.assignments >= self.first_new_decision

    def _new_recorder(self) -> "WindowRecorder":
        from flowtime_model.online.windows import WindowRecorder  # and numba with it

        return WindowRecorder(
            self._settings.window,
            self._versions.model,
            lambda why: metrics.WINDOWS.labels(self._pool, why).inc(),
        )
