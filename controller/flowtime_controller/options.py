"""The controller's options. Times are in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

from flowtime_controller.objects import Pod


@dataclass
class Options:
    namespaces: Sequence[str]  # none means all
    observe: bool
    max_hold: float
    max_silence: float
    linger: float
    own_namespace: str = "default"
    placeholder_template: str = "flowtime-placeholder"  # a PodTemplate of that namespace
    max_placeholders: int = 100
    node_start: float = 60.0
    look_ahead: bool = True
    sizing: bool = False  # whether to turn the pool's setting on
    sample_every: float = 15.0  # as often as metrics-server scrapes, by its own manifests
    tick: float = 1.0
    audit_every: float = 30.0
    # How long a released pod keeps its room. kube-scheduler may refuse it only because it has not
    # yet seen another end, and may say nothing only because it has a backlog.
    refused_wait: float = 10.0
    ignored_wait: float = 60.0
    engine_wait: float = 5.0  # for an engine to tell the pool of a pod that it has made

    def covers(self, pod: Pod) -> bool:
        return not self.namespaces or pod.metadata.namespace in self.namespaces
