"""Query strings. As in a body, a name that we do not know is refused."""

from typing import Annotated

from msgspec import Meta

from flowtime_client.api.common import Body
from flowtime_client.api.workflows import (
    Deadline,
    Group,
    Lease,
    MaxRunning,
    Preemptible,
    Priority,
)
from flowtime_core import limits
from flowtime_core.records.workflow import WorkflowState

MAX_PAGE = 10_000

Time = Annotated[float, Meta(ge=0, le=limits.MAX_TIME)]
Cursor = Annotated[str, Meta(description="The `next_cursor` of the page before.")]
Limit = Annotated[int, Meta(ge=1, description=f"A page holds at most {MAX_PAGE:,}.")]
GroupFilter = Annotated[str, Meta(description="Only this group's. Empty for those with no group.")]


class NoQuery(Body):
    pass


class WriteQuery(Body):
    at: Annotated[Time, Meta(description="The time, on a manual clock only.")] | None = None

    def fingerprinted(self) -> dict[str, object]:
        """The fields that identify a request under its idempotency key.

        A field at its default is left out, so that adding one changes no stored fingerprint.
        """
        defaults = type(self)()
        given = (n for n in self.__struct_fields__ if getattr(self, n) != getattr(defaults, n))
        return {name: getattr(self, name) for name in sorted(given)}


class DeletePoolQuery(WriteQuery):
    force: Annotated[bool, Meta(description="Delete it even with open work.")] = False


class SubmitQuery(WriteQuery):
    id: Annotated[str, Meta(description="The workflow's id. Write `+` as `%2B`.")] | None = None
    group: Group | None = None
    priority: Priority | None = None
    deadline: Deadline | None = None
    max_running: MaxRunning | None = None
    preemptible: Preemptible | None = None
    lease: Lease | None = None

    def overrides(self) -> dict[str, object]:
        """The workflow's fields that the query gives in place of the file's."""
        given = self.fingerprinted()
        return {name: value for name, value in given.items() if name not in ("at", "id")}


class PageQuery(Body):
    limit: Limit = 1000
    cursor: Cursor | None = None

    @property
    def size(self) -> int:
        return min(self.limit, MAX_PAGE)


class AssignmentsQuery(PageQuery):
    machine: str | None = None
    workflow: str | None = None
    group: GroupFilter | None = None


class WorkflowsQuery(PageQuery):
    state: WorkflowState | None = None
    group: GroupFilter | None = None


class TasksQuery(PageQuery):
    limit: Annotated[int, Meta(ge=1, description="The most tasks to give.")] = limits.MAX_TASKS

    @property
    def size(self) -> int:
        return min(self.limit, limits.MAX_TASKS)


class GraphQuery(PageQuery):
    limit: Limit = MAX_PAGE
    workflow: str | None = None
    group: GroupFilter | None = None


class UsageQuery(Body):
    since: Annotated[Time, Meta(description="The period's start, on the pool's clock.")] | None = (
        None
    )
    until: Annotated[Time, Meta(description="Its end, if that is not now.")] | None = None
    last: (
        Annotated[Time, Meta(description="Its length in seconds, in place of `since`.")] | None
    ) = None
    group: GroupFilter | None = None


class TraceQuery(Body):
    limit: Annotated[int, Meta(ge=1, description=f"The most workflows, up to {MAX_PAGE:,}.")] = 1000
