"""The fields of Argo's objects that are read. From YAML, numbers and booleans arrive as text."""

import re
from functools import cached_property
from typing import Any

from msgspec import Struct

Scalar = str | int | float

_DEPENDENCY = re.compile(r"([\w-]+)(?:\.\w+)?")


class Fields(Struct, rename="camel", dict=True):
    pass


class Parameter(Fields):
    name: str
    value: Any = None
    default: Any = None


class Parameters(Fields):
    parameters: list[Parameter] | None = None

    @cached_property
    def by_name(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.parameters or ()}


class Resources(Fields):
    requests: dict[str, Scalar] | None = None
    limits: dict[str, Scalar] | None = None


class Container(Fields):
    resources: Resources | None = None


class ContainerSet(Fields):
    containers: list[Container] = []


class Toleration(Fields):
    key: str | None = None


class Metadata(Fields):
    name: str | None = None
    namespace: str | None = None
    annotations: dict[str, Scalar | None] | None = None


class Placement(Fields, kw_only=True):
    """A pod takes each of these from its template, else the one that called it, else the spec."""

    node_selector: dict[str, str] | None = None
    tolerations: list[Toleration] | None = None
    affinity: dict[str, Any] | None = None
    pod_spec_patch: str | None = None


class RetryStrategy(Fields):
    limit: Scalar | None = None
    retry_policy: str | None = None
    expression: Any = None
    backoff: Any = None


class Mutex(Fields):
    name: str
    namespace: str | None = None
    database: bool | str | None = None


class DatabaseKey(Fields):
    key: str


class ConfigMapKey(DatabaseKey):
    name: str


class Semaphore(Fields):
    config_map_key_ref: ConfigMapKey | None = None
    database: DatabaseKey | None = None
    namespace: str | None = None


class Synchronization(Fields):
    mutex: Mutex | None = None
    mutexes: list[Mutex] | None = None
    semaphore: Semaphore | None = None
    semaphores: list[Semaphore] | None = None


class Settings(Placement, kw_only=True):
    """What both a template and the spec may have. A pod takes these from its template first."""

    retry_strategy: RetryStrategy | None = None
    pod_resources: Resources | None = None
    resource_claims: Any = None
    parallelism: Scalar | None = None
    synchronization: Synchronization | None = None
    active_deadline_seconds: Any = None

    def _unread_settings(self) -> dict[str, object]:
        retry = self.retry_strategy or RetryStrategy()
        return {
            "resourceClaims": self.resource_claims,
            "activeDeadlineSeconds": self.active_deadline_seconds,
            "retryStrategy.backoff": retry.backoff,
            "retryStrategy.expression": retry.expression,
            "retryStrategy.retryPolicy": retry.retry_policy not in (None, "OnFailure", "Always"),
        }


class NumberRange(Fields):
    count: Scalar | None = None
    start: Scalar | None = None
    end: Scalar | None = None
    format: str | None = None


class WorkflowTemplateRef(Fields, kw_only=True):
    name: str
    cluster_scope: bool | str | None = None


class TemplateRef(WorkflowTemplateRef):
    template: str


class TemplateUse(Fields, kw_only=True):
    template: str | None = None
    template_ref: TemplateRef | None = None
    arguments: Parameters | None = None


class Hook(TemplateUse):
    expression: Any = None


class ContinueOn(Fields):
    failed: bool | str | None = None
    error: bool | str | None = None


class Call(TemplateUse):
    """A step, or a task of a `dag`."""

    name: str
    inline: "Template | None" = None
    dependencies: list[str] | None = None
    depends: str | None = None
    when: Any = None
    continue_on: ContinueOn | None = None
    with_items: list[Any] | None = None
    with_param: str | None = None
    with_sequence: NumberRange | None = None
    hooks: dict[str, Hook] | None = None
    on_exit: str | None = None

    @cached_property
    def named(self) -> list[str]:
        """The tasks that `depends` names, whatever the condition on them."""
        return _DEPENDENCY.findall(self.depends or "")

    @cached_property
    def parents(self) -> list[str]:
        return list(dict.fromkeys([*(self.dependencies or ()), *self.named]))

    @property
    def continues_on_failure(self) -> bool:
        return self.continue_on is not None and is_true(self.continue_on.failed)

    @property
    def exit_hook(self) -> Hook | None:
        return _exit_hook(self.on_exit, self.hooks)

    @cached_property
    def unread(self) -> list[str]:
        on_error = self.continue_on and is_true(self.continue_on.error)
        only_errors = on_error and not self.continues_on_failure
        return _given(_other_hooks(self.hooks) | {"continueOn.error alone": only_errors})


class Dag(Fields):
    tasks: list[Call]
    target: str | None = None


class Template(Settings):
    name: str | None = None
    metadata: Metadata | None = None
    inputs: Parameters | None = None
    dag: Dag | None = None
    steps: list[list[Call]] | None = None
    container: Container | None = None
    script: Container | None = None
    container_set: ContainerSet | None = None
    resource: dict[str, Any] | None = None
    data: dict[str, Any] | None = None
    suspend: dict[str, Any] | None = None
    http: dict[str, Any] | None = None
    plugin: dict[str, Any] | None = None
    sidecars: list[Container] | None = None
    init_containers: list[Container] | None = None
    daemon: bool | str | None = None
    fail_fast: bool | str | None = None
    timeout: Any = None
    memoize: Any = None

    @cached_property
    def calls(self) -> list[Call]:
        return self.dag.tasks if self.dag else [c for group in self.steps or () for c in group]

    @cached_property
    def unread(self) -> list[str]:
        """The names of the fields that change how Argo runs it, and that Flowtime cannot follow."""
        own = {
            "synchronization without a pod": self.synchronization and self.runs_without_pod,
            "a suspend that waits to be resumed": self.suspend is not None and not self.is_timed,
            "a template's failFast": is_true(self.fail_fast),
            "timeout": self.timeout,
            "memoize": self.memoize,
            "retryStrategy around a dag or steps": self.retry_strategy and self.calls,
        }
        return _given(self._unread_settings() | own)

    @property
    def is_timed(self) -> bool:
        return self.suspend is not None and self.suspend.get("duration") not in (None, "")

    @property
    def is_pod(self) -> bool:
        return any((self.container, self.script, self.container_set, self.resource, self.data))

    @property
    def runs_without_pod(self) -> bool:
        return any(way is not None for way in (self.suspend, self.http, self.plugin))


class Spec(Settings):
    entrypoint: str | None = None
    templates: list[Template] | None = None
    template_defaults: Template | None = None
    arguments: Parameters | None = None
    on_exit: str | None = None
    hooks: dict[str, Hook] | None = None
    priority: Scalar | None = None
    workflow_template_ref: WorkflowTemplateRef | None = None
    workflow_spec: "Spec | None" = None  # of a CronWorkflow

    @property
    def exit_hook(self) -> Hook | None:
        return _exit_hook(self.on_exit, self.hooks)

    @property
    def unread(self) -> list[str]:
        return _given(self._unread_settings() | _other_hooks(self.hooks))


class Status(Fields):
    stored_workflow_template_spec: Spec | None = None
    stored_templates: dict[str, Template] | None = None


class Manifest(Fields):
    spec: Spec
    metadata: Metadata | None = None
    status: Status | None = None


def _exit_hook(on_exit: str | None, hooks: dict[str, Hook] | None) -> Hook | None:
    return Hook(template=on_exit) if on_exit else (hooks or {}).get("exit")


def _other_hooks(hooks: dict[str, Hook] | None) -> dict[str, object]:
    return {"hooks other than 'exit'": (hooks or {}).keys() - {"exit"}}


def _given(fields: dict[str, object]) -> list[str]:
    return [name for name, value in fields.items() if value]


def is_true(value: bool | str | None) -> bool:
    return str(value).lower() in ("true", "yes", "on")
