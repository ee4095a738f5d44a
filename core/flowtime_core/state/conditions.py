"""What a task's `after` means: when it may run, when it never can, and when a workflow has failed.

A task is ruled out as soon as one parent has ended in a way that its condition does not accept.
It is then `cancelled` if a failure is to blame, and otherwise `skipped`. The second kind is called
omitted here, as in Argo. A task that was only reported `skipped` counts as finished.

A task that was ruled out holds its children back until its own parents have ended. So a task that
follows the last tasks of a graph with `ended` starts only when the whole graph has ended.
"""

from flowtime_core.records.workflow import DONE, ENDED, TaskState, Workflow


def ruled_out_by(workflow: Workflow, parent: int, task: int) -> TaskState | None:
    """The state in which this parent leaves a waiting task, or None if the task may still run."""
    state = workflow.states[parent]
    if state not in ENDED:
        return None
    condition = workflow.task(task).condition_on(parent)
    if condition == "failed":
        return None if state == "failed" else "skipped"
    if condition == "ended" or (condition == "ran" and state == "failed"):
        return None
    if parent in workflow.omitted:
        return "skipped"
    return None if state in DONE else "cancelled"


def is_expected_failure(workflow: Workflow, task: int) -> bool:
    """Whether the workflow provides for this task's failure, so that it must not be cancelled."""
    return workflow.has_conditions and (
        workflow.task(task).allow_failure
        or any(_takes_over(workflow, task, child) for child in workflow.children[task])
    )


def first_fatal_failure(workflow: Workflow) -> int | None:
    """The first failed task that makes the workflow fail, by the rule of an Argo DAG.

    A failure passes down through the tasks that did not run, and stops at a task that runs in spite
    of it. It is fatal if it gets to the end of any branch.
    """
    states, seen = workflow.states, set[int]()
    if "failed" not in states:
        return None
    if not workflow.has_conditions:
        return states.index("failed")
    for task, state in enumerate(states):
        counts = state == "failed" and not workflow.task(task).allow_failure
        if counts and _ends_a_branch(workflow, task, seen):
            return task
    return None


def _ends_a_branch(workflow: Workflow, failed: int, seen: set[int]) -> bool:
    """`seen` holds the tasks at which other failures were found to be harmless."""
    reached = [failed]
    for task in reached:  # The loop appends to this list.
        children = workflow.shape.children[task]
        branches = [child for child in children if not workflow.task(child).exit_handler]
        if not branches:
            return True
        for child in branches:
            if workflow.states[child] not in ("cancelled", "skipped"):
                if workflow.task(child).condition_on(task) is None:  # It was forced to run.
                    return True
            elif child not in seen:
                seen.add(child)
                reached.append(child)
    return False


def tasks_to_retry(workflow: Workflow) -> list[int]:
    """The failed and cancelled tasks, and the tasks whose outcome followed from theirs."""
    again = {task for task, state in enumerate(workflow.states) if state not in DONE}
    if workflow.has_conditions:
        for task in workflow.shape.order:
            if any(
                task in workflow.omitted
                or workflow.states[parent] in DONE
                or workflow.task(task).condition_on(parent)
                for parent in workflow.spec.parents[task]
                if parent in again
            ):
                again.add(task)
    return sorted(again)


def will_not_run(workflow: Workflow) -> list[int]:
    """The tasks that will be ruled out if nothing more fails, or that were and still wait."""
    states, unreachable = workflow.states, set[int]()
    for task in workflow.shape.order:
        if states[task] != "blocked":
            continue
        for parent in workflow.spec.parents[task]:
            condition = workflow.task(task).condition_on(parent)
            lacks_failure = condition == "failed" and states[parent] != "failed"
            if lacks_failure or (parent in unreachable and condition != "ended"):
                unreachable.add(task)
    waiting = (task for task, unmet in enumerate(workflow.unmet) if unmet)
    return sorted(unreachable.union(filter(workflow.was_ruled_out, waiting)))


def why_omitted(workflow: Workflow, task: int) -> str:
    """Explain to a user why a task's condition could not be met."""
    for parent in workflow.task(task).parents:
        if ruled_out_by(workflow, parent, task) == "skipped":
            name = workflow.task(parent).id
            if workflow.task(task).condition_on(parent) == "failed":
                return f"it runs only if {name} fails"
            return f"it follows {name}, which was skipped"
    return "its condition did not hold"


def _takes_over(workflow: Workflow, failed: int, child: int) -> bool:
    return (
        workflow.states[child] in ("blocked", "ready")
        and not workflow.task(child).exit_handler
        and workflow.task(child).condition_on(failed) is not None
    )
