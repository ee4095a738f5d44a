"""A stand-in for metrics-server: a custom resource at its paths, which the real API server guards.

Like the real one, a sample has its pod's name but no uid, nanocores over a `window` that Go has
written, and memory in Ki.
"""

from datetime import UTC, datetime

SAMPLES = "/apis/metrics.k8s.io/v1beta1/namespaces/work/pods"
DEFINITION = """
metadata:
  name: pods.metrics.k8s.io
  annotations: {api-approved.kubernetes.io: unapproved}
spec:
  group: metrics.k8s.io
  scope: Namespaced
  names: {kind: PodMetrics, plural: pods}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def stamp(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def sample(name, at, window, cores, memory):
    usage = {"cpu": f"{round(cores * 1e9)}n", "memory": f"{round(memory / 1024)}Ki"}
    return {
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "PodMetrics",
        "metadata": {"name": name, "namespace": "work"},
        "timestamp": stamp(at),
        "window": f"{window:.3f}s",
        "containers": [{"name": "main", "usage": usage}],
    }
