"""What helm says of the chart with no cluster. test_installation.py installs it."""

import re

import pytest
import yaml

from flowtime_service.access import needs_token
from tests.controller.control_plane import CHART, helm, write_kubeconfig
from tests.operations.tools import tool
from tests.servers import free_port


@pytest.fixture
def nowhere(tmp_path):
    tool("helm")
    return write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{free_port()}", "token")


def test_the_chart_passes_lint(nowhere):
    assert helm(nowhere, "lint", "--strict", CHART).returncode == 0


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("gate.namespaces={work}", "an observer lifts no gate"),
        ("controller.observe=false,gate.namespaces={flowtime}", "needs its pods to start"),
        ("controller.observe=false,controller.namespaces={a},gate.namespaces={b}", "must hold b"),
    ],
)
def test_the_chart_refuses_a_gate_that_nothing_would_lift(nowhere, values, cause):
    done = helm(nowhere, "template", CHART, "--kube-version=1.34", f"--set={values}")
    assert cause in done.stderr


def test_every_part_that_listens_or_calls_the_api_has_the_token(nowhere):
    rendered = yaml.safe_load_all(helm(nowhere, "template", CHART, "--kube-version=1.34").stdout)
    pods = [one["spec"]["template"] for one in rendered if one and one["kind"] == "Deployment"]
    assert len(pods) == 3
    for pod in pods:
        (container,) = pod["spec"]["containers"]
        assert "FLOWTIME_TOKEN" in {variable["name"] for variable in container["env"]}
        probes = [probe for name, probe in container.items() if name.endswith("Probe")]
        assert not any(needs_token(one["httpGet"]["path"]) for one in probes if "httpGet" in one)


def test_the_api_and_the_worker_mount_a_tokens_file(nowhere):
    done = helm(nowhere, "template", CHART, "--kube-version=1.34", "--set=tokensFileSecret=teams")
    parts = [one for one in yaml.safe_load_all(done.stdout) if one and one["kind"] == "Deployment"]
    pods = {one["metadata"]["name"].split("-")[-1]: one["spec"]["template"] for one in parts}
    for pod in (pods["api"]["spec"], pods["worker"]["spec"]):
        (container,), (volume,) = pod["containers"], pod["volumes"]
        (mount,) = container["volumeMounts"]
        assert (volume["secret"]["secretName"], volume["name"]) == ("teams", mount["name"])
        variable = {"name": "FLOWTIME_TOKENS_FILE", "value": f"{mount['mountPath']}/tokens.toml"}
        assert variable in container["env"]


@pytest.mark.parametrize("redis", ["urlSecret", "passwordSecret"])
def test_with_named_secrets_every_render_is_the_same(nowhere, redis):
    words = ("template", CHART, "--kube-version=1.34", f"--set=tokenSecret=mine,redis.{redis}=mine")
    first, second = (helm(nowhere, *words).stdout for _ in range(2))
    assert first == second
    assert "Secret" not in {one["kind"] for one in yaml.safe_load_all(first) if one}
    assert set(re.findall(r'secretKeyRef:[\s{]+name: "(.*?)"', first)) == {"mine"}


@pytest.mark.parametrize(("cluster", "version"), [("1.35.2", "v1beta1"), ("1.36.0-eks-1", "v1")])
def test_the_policy_has_the_version_that_the_cluster_serves(nowhere, cluster, version):
    values = "--set=controller.observe=false,gate.namespaces={work}"
    done = helm(nowhere, "template", CHART, f"--kube-version={cluster}", values)
    parts = [one for one in yaml.safe_load_all(done.stdout) if one and "Admission" in one["kind"]]
    assert [one["apiVersion"] for one in parts] == [f"admissionregistration.k8s.io/{version}"] * 2


@pytest.mark.parametrize(
    ("values", "has_any"),
    [
        ("controller.observe=false", True),
        ("controller.observe=true", False),
        ("controller.observe=false,controller.maxPlaceholders=0", False),
    ],
)
def test_placeholders_and_their_rights_come_together(nowhere, values, has_any):
    done = helm(nowhere, "template", "flowtime", CHART, "--kube-version=1.34", f"--set={values}")
    parts = [one for one in yaml.safe_load_all(done.stdout) if one]
    assert parts and ("flowtime-placeholder" in done.stdout) == has_any
    assert ("--max-placeholders=0" in done.stdout) != has_any
    classes = [one["metadata"]["name"] for one in parts if one["kind"] == "PriorityClass"]
    assert classes == ["flowtime-placeholder"] * has_any


@pytest.mark.parametrize(("observe", "sizing"), [(False, True), (False, False), (True, True)])
def test_sizing_and_its_right_come_together(nowhere, observe, sizing):
    values = f"--set=controller.observe={observe},controller.sizing={sizing}".lower()
    rendered = helm(nowhere, "template", CHART, "--kube-version=1.34", values).stdout
    assert "metrics.k8s.io" in rendered
    assert ("pods/resize" in rendered) == ("--sizing" in rendered) == (sizing and not observe)
