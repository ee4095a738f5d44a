"""Unfolds templates into pods.

Each part takes the gate that it waits at, and gives the gate that opens when it has succeeded.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

from msgspec import structs

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.task import Condition, TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.documents import bounds
from flowtime_formats.documents.json_document import convert
from flowtime_formats.documents.text import located
from flowtime_formats.workflows.argo.counting import check_size
from flowtime_formats.workflows.argo.depends import Parent, Result, conditions_of
from flowtime_formats.workflows.argo.documents import Document, Found, Templates, main_object
from flowtime_formats.workflows.argo.gates import Gate, Step, all_of
from flowtime_formats.workflows.argo.locks import Locks, read_duration, read_parallelism
from flowtime_formats.workflows.argo.loops import calls_in_order, items_of
from flowtime_formats.workflows.argo.manifest import Call, Dag, Hook, Manifest, Spec, TemplateUse
from flowtime_formats.workflows.argo.names import task_of_path
from flowtime_formats.workflows.argo.pods import Pods
from flowtime_formats.workflows.argo.scope import STEPS_IN_A_CALL, Budget, NoFixedGraphError, Scope
from flowtime_formats.workflows.result import WorkflowFile, missing_runtime_warning, warning_about

_PAUSED = "so the service pauses it for you to settle, and a simulation counts it as run"
_WHEN = f"has a 'when', {_PAUSED}"
_DEPENDS = f"follows a 'depends' that 'after' cannot say, {_PAUSED}"
_SPAN = "takes a lock that Argo keeps for a whole workflow or template, only while it runs itself"

_Conditions = Mapping[str, Condition | None]  # by the name of a parent in the same `dag`


class _Use(NamedTuple):
    """One use of a template."""

    found: Found
    path: str
    scope: Scope
    caller: "_Use | None" = None
    pause: str | None = None  # the warning that says why its pods are paused
    allow_failure: bool = False
    locks: tuple[str, ...] = ()  # those of the workflow, and of the templates around it

    @property
    def place(self) -> str:
        return f"template {quoted(self.found.name)}"


def read_argo(
    *objects: Document, libraries: Sequence[Document] = (), is_run_by_argo: bool = False
) -> WorkflowFile:
    """The workflow among a file's objects. `libraries` are templates from other files.

    It is a Workflow, from a file or live with its `status`, a CronWorkflow or a template.
    Where Argo runs it, Argo applies its locks, waits and parallelism, so those are not read.
    """
    try:
        manifest = convert(main_object(objects), Manifest)
        return _read(manifest, Templates(manifest, [*objects, *libraries]), is_run_by_argo)
    except RecursionError:
        raise bounds.too_deep() from None


def _read(manifest: Manifest, templates: Templates, is_run_by_argo: bool) -> WorkflowFile:
    spec = templates.spec
    if not spec.entrypoint:
        raise InvalidInputError(
            "the workflow has no 'entrypoint'; if the file only holds templates for "
            "other workflows, give it with --templates"
        )
    parameters = spec.arguments.by_name if spec.arguments else {}
    values = {f"workflow.parameters.{name}": given.value for name, given in parameters.items()}
    values["workflow.name"] = manifest.metadata and manifest.metadata.name
    scope = Scope(Budget(), values)
    entry = templates.find(TemplateUse(template=spec.entrypoint), "", scope)
    apart = Scope(Budget(), values)  # counting must not use up the expansion's budget
    check_size(templates, entry, apart.entering(entry.template.inputs, spec.arguments))
    locks = Locks((manifest.metadata and manifest.metadata.namespace) or "default")
    expansion = _Expansion(templates, scope.budget, None if is_run_by_argo else locks)
    expansion.unfold(spec, entry, scope)
    priority = scope.whole_number("priority", spec.priority or 0)
    workflow = build_workflow(expansion.tasks, priority=priority, max_running=expansion.max_running)
    warnings = missing_runtime_warning(workflow)
    for what, tasks in expansion.pods.left_out.items():
        warnings += warning_about(what, list(tasks))
    if locks.semaphores:
        names = ", ".join(map(quoted, list(locks.semaphores)[: limits.MAX_HOLDS], repeat(300)))
        warnings.append(f"each semaphore has a size of 1, unless the pool's `limits` say: {names}")
    if locks.has_unknown:
        expansion.unread["a lock whose name is known only when it runs"] = None
    if expansion.unread:
        warnings.append(f"these are not read, and have no effect: {', '.join(expansion.unread)}")
    return WorkflowFile(workflow, "argo", warnings, paused=tuple(expansion.paused))


class _Expansion:
    def __init__(self, templates: Templates, budget: Budget, locks: Locks | None) -> None:
        self.max_running: int | None = None
        self._locks = locks
        self.tasks: list[TaskSpec] = []
        self.paused: list[str] = []
        self.pods = Pods(templates.spec)
        self.unread = dict.fromkeys(templates.spec.unread)
        if defaults := templates.spec.template_defaults:
            self.unread |= dict.fromkeys(defaults.unread)
        self._templates, self._budget = templates, budget
        self._edges, self._has_nesting = 0, False

    def unfold(self, spec: Spec, entry: Found, scope: Scope) -> None:
        inner = scope.entering(entry.template.inputs, spec.arguments)
        locks = self._locks.names(spec.synchronization, scope) if self._locks else ()
        success = self._expand(_Use(entry, "", inner, locks=locks), Gate())
        if hook := spec.exit_hook:
            found = self._templates.find(hook, "", scope)
            inner = scope.entering(found.template.inputs, hook.arguments or spec.arguments)
            handler = _Use(found, ".onExit", inner, pause=_WHEN if hook.expression else None)
            gate = replace(success.once_ended(), starts_handler=True)
            self._expand(handler._replace(locks=locks), gate)
        if self._locks:
            self._note_shared(locks, 0)
            self._limit_running(spec.parallelism, scope)

    def _limit_running(self, parallelism: object, scope: Scope) -> None:
        if most := read_parallelism(parallelism, scope):
            self.max_running = min(most, self.max_running or most)

    def _note_shared(self, locks: Sequence[str], first: int) -> None:
        """Warn if locks are around several of the tasks from the one in place `first`."""
        if locks and len(self.tasks) > first + 1:
            self._budget.spend(len(self.tasks) - first)
            self.pods.left_out[_SPAN] |= {
                task.id: None for task in self.tasks[first:] if task.holds
            }

    def _expand(self, use: _Use, gate: Gate) -> Gate:
        template, first = use.found.template, len(self.tasks)
        if not (self._locks and (template.synchronization or template.parallelism is not None)):
            return self._expand_body(use, gate)
        with located(use.place):
            locks = self._locks.names(template.synchronization, use.scope)
        success = self._expand_body(use._replace(locks=(*use.locks, *locks)), gate)
        self._note_shared(locks, first)
        if template.parallelism is not None and template.calls:
            # It counts its own steps. That is the workflow's pods only if each is one of them.
            if use.path == "" and not (self._has_nesting or self._templates.spec.exit_hook):
                self._limit_running(template.parallelism, use.scope)
            else:
                self.unread["the parallelism of a nested template, or of one around it"] = None
        return success

    def _expand_body(self, use: _Use, gate: Gate) -> Gate:
        template = use.found.template
        self._check_nesting(use)
        self.unread |= dict.fromkeys(template.unread)
        self._has_nesting |= use.caller is not None and bool(template.calls)
        if template.dag:
            return self._dag(use, template.dag, gate)
        if template.steps is not None:
            for number, group in enumerate(template.steps):
                path = f"{use.path}[{number}]"
                gate = self._all([self._in_group(use, call, path, gate) for call in group], gate)
            return gate
        if template.is_pod:
            return self._task(use, gate, self._pod(use))
        if self._locks and template.is_timed and (wait := self._wait(use)):
            return self._task(use, gate, wait)
        if template.runs_without_pod:
            return gate
        raise InvalidInputError(f"{use.place} has no container, script, dag, steps or the like")

    def _check_nesting(self, use: _Use) -> None:
        depth, caller = 0, use.caller
        while caller:
            if caller.found.template is use.found.template:
                raise NoFixedGraphError(f"{use.place} calls itself, so there is no fixed graph")
            depth, caller = depth + 1, caller.caller
        if depth >= bounds.MAX_DEPTH:
            raise bounds.too_deep(f"{use.place}: ")
        self._budget.spend(STEPS_IN_A_CALL + depth)
        self._budget.spend_on(use.path)

    def _pod(self, use: _Use) -> TaskSpec:
        id, caller = task_of_path(use.path), use.caller.found.template if use.caller else None
        task = self.pods.task(id, use.found.name, use.found.template, caller, use.scope)
        self._budget.spend(len(use.locks))
        return structs.replace(task, holds=dict.fromkeys(use.locks, 1)) if use.locks else task

    def _wait(self, use: _Use) -> TaskSpec | None:
        if (text := use.scope.resolve((use.found.template.suspend or {})["duration"])) is None:
            self.unread["a suspend whose duration is known only when it runs"] = None
            return None
        seconds = read_duration(use.place, text)
        return TaskSpec(task_of_path(use.path), seconds, use.found.name, noop=True)

    def _task(self, use: _Use, gate: Gate, task: TaskSpec) -> Gate:
        if len(self.tasks) == limits.MAX_TASKS:
            raise bounds.over_limit("tasks", limits.MAX_TASKS)
        self._edges += len(gate.edges)
        bounds.check_edge_count(self._edges)
        self.tasks.append(
            structs.replace(
                task,
                parents=gate.parents,
                after=gate.after,
                allow_failure=use.allow_failure,
                exit_handler=gate.starts_handler,
            )
        )
        if pause := use.pause or (_DEPENDS if gate.is_inexact else None):
            self.pods.left_out[pause][task.id] = None
            self.paused.append(task.id)
        return Gate({task.id: None})

    def _dag(self, use: _Use, dag: Dag, gate: Gate) -> Gate:
        with located(use.place):
            calls = {call.name: call for call in calls_in_order(dag, use.scope)}
        followed = {name for call in calls.values() for name in call.parents}
        steps: dict[str, Step] = {}
        conditions: dict[str, dict[str, Condition | None]] = {}
        for name, call in calls.items():
            entry, conditions[name] = gate, {}
            if call.parents or call.depends:
                conditions[name], is_exact = {p: _success(calls[p]) for p in call.parents}, True
                if call.depends:
                    named = {p: _as_parent(calls[p], steps[p], conditions[p]) for p in call.named}
                    with located(f"{use.place}, at {quoted(name)}"):
                        said, is_exact = conditions_of(self._budget.spend_on(call.depends), named)
                    conditions[name] |= said
                entry = self._entry(gate, steps, conditions[name], is_exact)
            # A failure with `continueOn` still counts if it keeps a later task from running.
            is_excused = call.continues_on_failure and name not in followed
            steps[name] = self._call(use, call, use.path, entry, is_excused)
        leaves = [name for name in calls if name not in followed]
        contingent, is_exact = _contingent_calls(conditions, leaves)
        ends = [
            steps[name].gate("ended" if name in contingent else _success(calls[name]), self._budget)
            for name in leaves
        ]
        return self._all(ends if is_exact else [*ends, Gate(is_inexact=True)], gate)

    def _entry(
        self, outer: Gate, steps: Mapping[str, Step], conditions: _Conditions, is_exact: bool
    ) -> Gate:
        gates = [steps[name].gate(how, self._budget) for name, how in conditions.items()]
        if all(how == "ended" for how in conditions.values()):
            gates.append(outer.preconditions)  # or it would run even if its `dag` never began
        return self._all([*gates, Gate(is_inexact=not is_exact)], outer)

    def _in_group(self, use: _Use, call: Call, path: str, gate: Gate) -> Gate:
        """Expand one step of a group, and return the gate that it opens for the next group."""
        step = self._call(use, call, path, gate, call.continues_on_failure)
        return step.gate(_success(call), self._budget)

    def _call(self, use: _Use, call: Call, path: str, gate: Gate, is_excused: bool) -> Step:
        self.unread |= dict.fromkeys(call.unread)
        path = self._budget.spend_on(f"{path}.{call.name}")
        with located(f"{use.place}, at {quoted(call.name)}"):
            items = items_of(call, use.scope)
        pause = use.pause or (_WHEN if call.when else _DEPENDS if gate.is_inexact else None)
        use = use._replace(pause=pause, allow_failure=use.allow_failure or is_excused)
        turns: Iterable[tuple[str, Scope]] = [(path, use.scope)]
        if items is not None:
            turns = ((f"{path}({n})", use.scope.at(item)) for n, item in enumerate(items))
        successes, hooks, is_flat, hook = [], [], True, call.exit_hook
        for own_path, scope in turns:
            before = len(self.tasks)
            successes.append(self._expand(self._callee(use, call, call, own_path, scope), gate))
            is_one_pod = len(self.tasks) == before + 1 and successes[-1].edges == {
                self.tasks[-1].id: None
            }
            is_flat &= is_one_pod
            if hook:
                handler = self._callee(use, call, hook, f"{own_path}.onExit", scope)
                turn = Step(gate, successes[-1], Gate(), is_one_pod)
                hooks.append(self._exit_hook(handler, hook, turn))
        success = self._all(successes, gate)
        return Step(gate, success, self._all(hooks, Gate()), is_flat and bool(successes))

    def _exit_hook(self, handler: _Use, hook: Hook, step: Step) -> Gate:
        """Expand a hook that runs if its step did. Later steps wait for it, even if it fails."""
        pause = handler.pause or (_WHEN if hook.expression else None)
        gate = replace(step.gate("ran", self._budget), starts_handler=True)
        return self._expand(handler._replace(pause=pause, allow_failure=True), gate).once_ended()

    def _callee(self, use: _Use, call: Call, wanted: TemplateUse, path: str, scope: Scope) -> _Use:
        with located(f"{use.place}, at {quoted(call.name)}"):
            found = self._templates.find(wanted, use.found.library, scope)
        inner = scope.entering(found.template.inputs, wanted.arguments)
        return _Use(found, path, inner, use, use.pause, use.allow_failure, use.locks)

    def _all(self, gates: Sequence[Gate], otherwise: Gate) -> Gate:
        if len(gates) < 2:
            return gates[0] if gates else otherwise
        return all_of(gates, self._budget)


def _success(call: Call) -> Condition | None:
    return "ran" if call.continues_on_failure else None


def _as_parent(call: Call, step: Step, its_conditions: _Conditions) -> Parent:
    possible: set[Result] = {"Succeeded"}
    if step.is_flat:
        possible.add("AllFailed")
    if not step.is_flat or len(step.success.edges) > 1:
        possible.add("PartlyFailed")
    if call.when:
        possible.add("Skipped")
    if its_conditions:
        possible.add("Omitted")
    return Parent(frozenset(possible), call.continues_on_failure)


def _contingent_calls(
    conditions: Mapping[str, _Conditions], leaves: Sequence[str]
) -> tuple[set[str], bool]:
    """The tasks of a `dag` that run only after a failure, and whether it is safe to ignore them.

    What follows the `dag` only waits for their end. That is what Argo does if each failure that
    starts one of them also fails the `dag` by another branch.
    """
    contingent: set[str] = set()
    for name, parents in conditions.items():
        if any(
            how == "failed" or (how != "ended" and parent in contingent)
            for parent, how in parents.items()
        ):
            contingent.add(name)
    needed = set(leaves) - contingent
    for name in reversed(list(conditions)):
        if name in needed:
            needed.update(parent for parent, how in conditions[name].items() if how is None)
    triggers = {parent for name in contingent for parent in conditions[name]} - contingent
    return contingent, triggers <= needed
