"""Finds the API server and the credentials for it, with the Kubernetes client's own loader."""

from typing import Any

import yaml
from kubernetes import client, config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from flowtime_core.errors import InvalidInputError, quoted

_MALFORMED = (AttributeError, KeyError, OSError, TypeError, ValueError)


def read_settings(kubeconfig: str | None) -> Any:
    """Read the client's settings from a kubeconfig, or else from the pod's service account."""
    settings = client.Configuration(host="")  # or a file with no server would mean localhost
    try:
        if kubeconfig is None:
            config.load_incluster_config(settings)
        else:
            _load(kubeconfig, settings)
    except (config.ConfigException, yaml.YAMLError, *_MALFORMED) as error:
        where = "outside a pod, give --kubeconfig" if kubeconfig is None else kubeconfig
        cause = str(error).partition("/{")[0]  # the library goes on to quote tokens
        raise InvalidInputError(f"{where}: {' '.join(cause.split())}") from None
    return settings


def _load(kubeconfig: str, settings: Any) -> None:
    files = KubeConfigMerger(kubeconfig)
    if files.config is None:
        raise ValueError("there is no such file")
    # kubectl takes the context from the first file that names one, and the library from the last.
    contexts = (file.get("current-context") for file in files.config_files.values())
    loader = KubeConfigLoader(
        files.config, next(filter(None, contexts), None), config_base_path=None
    )
    if user := loader.current_context["context"].get("user"):
        files.config["users"].get_with_name(user)  # the loader would sign in as nobody
    clusters = (entry.value["cluster"] for entry in files.config.value["clusters"])
    if any(isinstance(cluster.get("insecure-skip-tls-verify"), str) for cluster in clusters):
        raise ValueError("insecure-skip-tls-verify takes no quotes")  # "false" would count as true
    loader.load_and_set(settings)
    if not settings.host.startswith(("https://", "http://")):  # the token would go in the clear
        raise ValueError(f"the server {quoted(settings.host)} must start with https://")
    if hasattr(loader, "token"):  # a token's file often ends in a newline, which no header may hold
        loader.token = loader.token.strip()
