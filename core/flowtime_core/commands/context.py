"""What a command works with: the pool, a way to change it, and look-ups by id."""

from collections.abc import Iterable, Mapping

from flowtime_core.errors import NotFoundError, quoted
from flowtime_core.records.attempt import Assignment, Revocation, workflow_key_of
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events
from flowtime_core.state.journal import FINAL, Journal
from flowtime_core.state.pool import Pool
from flowtime_core.state.transitions import apply

_NO_ARCHIVE: Mapping[str, Workflow] = {}


class Context:
    """`archive` maps keys to the ended workflows that the request names.

    A `final` context keeps no undo journal, so it is faster and cannot be rolled back.
    """

    def __init__(
        self, pool: Pool, archive: Mapping[str, Workflow] = _NO_ARCHIVE, *, final: bool = False
    ) -> None:
        self.pool = pool
        self.events: list[events.Event] = []
        self.ended: list[Workflow] = []  # The caller adds these to the archive.
        self.reopened: list[Workflow] = []  # The caller drops these from the archive.
        self.revoked: list[Revocation] = []  # The reply to this request lists these.
        self.to_rebook: list[Assignment] = []  # `book_next_attempts` consumes these.
        self.left_for: str | None = None  # The last call for assignments left this workflow room.
        self.wall_time = 0.0  # the host's time, once `set_clock` has been given it
        self._gone: dict[str, Workflow] = {}  # Those that have ended or were recalled, by key
        self._gone_by_id: dict[str, Workflow] = {}
        if archive:
            self.recall(archive.values())
        self._undo = FINAL if final else Journal()

    def emit(self, event: events.Event) -> None:
        """Apply the event to the pool at once, and keep it to be stored."""
        apply(self.pool, event, self._undo)
        self.events.append(event)

    def recall(self, ended: Iterable[Workflow]) -> None:
        """Let commands find these ended workflows. Of two with one id, the later one has it."""
        for workflow in ended:
            self._gone[workflow.key] = workflow
            known = self._gone_by_id.get(workflow.id)
            if known is None or known.number <= workflow.number:
                self._gone_by_id[workflow.id] = workflow

    def workflow(self, id: str) -> Workflow:
        if workflow := self.find_workflow(id):
            return workflow
        raise NotFoundError(
            f"pool {quoted(self.pool.name)} has no workflow {quoted(id)}", code="workflow_not_found"
        )

    def find_workflow(self, id: str) -> Workflow | None:
        return self.pool.workflows.get(id) or self._gone_by_id.get(id)

    def find_assignment(self, id: str) -> Assignment | None:
        """Find an assignment, whether it is open or has ended."""
        if id in self.pool.assignments:
            return self.pool.assignments[id]
        workflow = self._workflow_of(id)
        return None if workflow is None else workflow.assignment(id)

    def group_of(self, assignment: Assignment) -> str:
        workflow = self._workflow_of(assignment.id)
        return assignment.stopped_group if workflow is None else workflow.group

    def _workflow_of(self, assignment_id: str) -> Workflow | None:
        key = workflow_key_of(assignment_id)
        return self.pool.workflows_by_key.get(key) or self._gone.get(key)
