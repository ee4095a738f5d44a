"""Argo Workflows. A task is a pod, and is named after its node."""
