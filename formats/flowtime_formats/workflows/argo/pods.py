"""Reads what a pod asks for: its requests, node selector, tolerations and retries."""

from collections import Counter, defaultdict
from functools import partial

from flowtime_core import limits
from flowtime_core.errors import quoted
from flowtime_core.records.amounts import read_amounts, write_amounts
from flowtime_core.records.task import TaskSpec
from flowtime_formats.workflows.argo.manifest import Placement, Resources, Spec, Template, is_true
from flowtime_formats.workflows.argo.scope import Scope
from flowtime_formats.workflows.job import read_runtime

_RUNTIME, _TYPE = "flowtime.io/runtime", "flowtime.io/type"
_LATE = (
    "a request, selector, toleration, retry limit or annotation is known only when it runs, "
    "so left out"
)
_DAEMON = "is a daemon, so report it finished once it is ready, for what follows it to start"


class Pods:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._defaults = spec.template_defaults or Template()
        self.left_out: defaultdict[str, dict[str, None]] = defaultdict(dict)  # tasks, by warning

    def task(
        self, id: str, name: str, template: Template, caller: Template | None, scope: Scope
    ) -> TaskSpec:
        known = partial(self._known, id, scope)
        places: list[Placement] = [template, self._defaults, caller or template, self._spec]
        selector = next((place.node_selector for place in places if place.node_selector), {})
        labels = [(known(label), known(value)) for label, value in selector.items()]
        tolerations = next((place.tolerations for place in places if place.tolerations), [])
        scope.budget.spend(len(tolerations))
        if not all(toleration.key for toleration in tolerations):
            self.left_out["a toleration without a key is not read"][id] = None
        if any(place.affinity or place.pod_spec_patch for place in places):
            self.left_out["affinity and podSpecPatch are not read"][id] = None
        if is_true(template.daemon):
            self.left_out[_DAEMON][id] = None
        given = (template.metadata and template.metadata.annotations) or {}
        notes = {key: known(given[key]) for key in (_RUNTIME, _TYPE) if given.get(key) is not None}
        return TaskSpec(
            id,
            read_runtime(id, _RUNTIME, notes[_RUNTIME]) if notes.get(_RUNTIME) else None,
            notes.get(_TYPE) or name,
            (),
            {label: value for label, value in labels if label and value is not None},
            self._requests(id, template, scope),
            tolerates=[key for each in tolerations if each.key and (key := known(each.key))],
            max_attempts=self._attempts(id, template, scope),
        )

    def _known(self, id: str, scope: Scope, value: object) -> str | None:
        """Resolve a value, or warn that it is known only while the workflow runs."""
        if (text := scope.resolve(value)) is None:
            self.left_out[_LATE][id] = None
        return text

    def _attempts(self, id: str, template: Template, scope: Scope) -> int | None:
        """Argo's limit counts the retries, and a strategy without one retries for ever."""
        places = (template, self._defaults, self._spec)
        retry = next(filter(None, (one.retry_strategy for one in places)), None)
        if retry is None:
            return None
        if retry.limit is None:
            return limits.MAX_ATTEMPTS
        if (text := self._known(id, scope, retry.limit)) is None:
            return None
        retries = scope.whole_number(f"task {quoted(id)}: retryStrategy.limit", text)
        return min(max(retries, 0) + 1, limits.MAX_ATTEMPTS)

    def _requests(self, id: str, template: Template, scope: Scope) -> dict[str, float]:
        """Add up requests as Kubernetes does: containers run together, and init ones in turn."""
        main = template.container or template.script
        if main and not main.resources:
            main = self._defaults.container if template.container else self._defaults.script
        together = [
            *([main] if main else ()),
            *(template.container_set.containers if template.container_set else ()),
            *(template.sidecars or ()),
        ]
        total: Counter[str] = Counter()
        for container in together:
            total += self._asked(id, container.resources, scope)
        for container in template.init_containers or ():
            total |= self._asked(id, container.resources, scope)
        amounts = dict(total)
        places = (template, self._defaults, self._spec)
        if pod := next(filter(None, (one.pod_resources for one in places)), None):
            # A pod's request replaces its containers'. Its limit stands in only if they have none.
            requested = self._asked(id, Resources(requests=pod.requests), scope)
            amounts = {**self._asked(id, pod, scope), **amounts, **requested}
        return write_amounts(tuple(amounts.items()))

    def _asked(self, id: str, given: Resources | None, scope: Scope) -> Counter[str]:
        scope.budget.spend(4)
        if not given:
            return Counter()
        written = {**(given.limits or {}), **(given.requests or {})}
        texts = {name: self._known(id, scope, value) for name, value in written.items()}
        amounts = {name: text for name, text in texts.items() if text is not None}
        return Counter(dict(read_amounts(f"task {quoted(id)}", amounts)))
