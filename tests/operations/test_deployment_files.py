import json
import os
import re
import shutil
import sys
import tomllib
from itertools import combinations

import pytest
import yaml

from tests.operations.stack import DASHBOARD, compose_services
from tests.operations.tools import ROOT, run, tool


def read_yaml(path):
    return yaml.safe_load((ROOT / path).read_text())


def test_promtool_accepts_the_configuration(tmp_path):
    config = shutil.copytree(ROOT / "deploy/prometheus", tmp_path / "etc") / "prometheus.yml"
    config.write_text(config.read_text().replace("/tmp/flowtime-token", os.devnull))
    output = run(tool("promtool"), "check", "config", str(config))
    assert "rules found" in output


def test_each_alert_fires_when_it_should_and_only_then():
    groups = read_yaml("deploy/prometheus/alerts.yml")["groups"]
    cases = read_yaml("tests/operations/alerts.yml")["tests"]
    fired = {
        check["alertname"]
        for case in cases
        for check in case.get("alert_rule_test", ())
        if check.get("exp_alerts")
    }
    assert fired == {rule["alert"] for group in groups for rule in group["rules"]}
    docs = (ROOT / "docs/operations.md").read_text()
    assert fired == set(re.findall(r"^\| `(Flowtime\w+)`", docs, re.MULTILINE))
    run(tool("promtool"), "test", "rules", "tests/operations/alerts.yml")


def test_the_dockerfile_passes_the_linter():
    run(tool("hadolint"), "--failure-threshold", "style", "Dockerfile")


def test_the_image_is_built_from_all_that_the_package_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {package.split("/")[0] for package in packages} | {project["project"]["readme"]}
    sent = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert needed <= set(sent)
    assert all((ROOT / path).exists() for path in sent)
    (torch,) = (one for one in project["project"]["dependencies"] if one.startswith("torch=="))
    assert torch in (ROOT / "Dockerfile").read_text()


def test_warming_the_cache_leaves_compiled_code_to_load():
    run(sys.executable, "deploy/warm_cache.py")
    log = run(sys.executable, "deploy/warm_cache.py", env={**os.environ, "NUMBA_DEBUG_CACHE": "1"})
    assert "data loaded" in log
    assert "data saved" not in log


def test_compose_accepts_the_file_and_publishes_on_loopback_only():
    environment = {**os.environ, "FLOWTIME_TOKEN": "secret"}
    output = run(tool("docker-compose"), "config", "--format", "json", env=environment)
    services = json.loads(output)["services"]
    published = {
        name: [(port["host_ip"], port["target"]) for port in service["ports"]]
        for name, service in services.items()
        if "ports" in service
    }
    ports = {"api": 8000, "prometheus": 9090, "grafana": 3000}
    assert published == {name: [("127.0.0.1", port)] for name, port in ports.items()}
    for name, as_tested in compose_services(FLOWTIME_TOKEN="secret").items():
        service = services[name]
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+", service["image"])
        for field in ("command", "environment"):
            assert service.get(field) == as_tested.get(field)
        for volume in service.get("volumes", ()):
            assert volume["type"] == "volume" or os.path.isdir(volume["source"])
    for name in ("api", "worker"):
        assert services[name]["environment"]["FLOWTIME_HOST"] == "0.0.0.0"


def test_the_demos_traffic_can_be_switched_off_or_deleted(tmp_path):
    def services(*words, **variables):
        command = (tool("docker-compose"), *words, "config", "--format", "json")
        return json.loads(run(*command, env=os.environ | variables))["services"]

    def left_out(**variables):
        found = services(**variables).items()
        return {name for name, one in found if one.get("deploy", {}).get("replicas") == 0}

    assert (left_out(), left_out(FLOWTIME_DEMO="0")) == (set(), {"simulator", "cluster"})
    text = (ROOT / "docker-compose.yml").read_text()
    (cut := tmp_path / "cut.yml").write_text(re.sub(r"  simulator:.*?\n\n", "", text, flags=re.S))
    assert services("-f", str(cut)).keys() == compose_services().keys() - {"simulator"}


def test_compose_can_mount_a_tokens_file(tmp_path):
    environment = {**os.environ, "FLOWTIME_TOKEN": "secret", "TOKENS_FOLDER": str(tmp_path)}
    files = ("-f", "docker-compose.yml", "-f", "deploy/compose.tokens.yml")
    output = run(tool("docker-compose"), *files, "config", "--format", "json", env=environment)
    for name in ("api", "worker"):
        service = json.loads(output)["services"][name]
        (mount,), variables = service["volumes"], service["environment"]
        assert (mount["source"], mount["read_only"]) == (str(tmp_path), True)
        assert variables["FLOWTIME_TOKENS_FILE"] == f"{mount['target']}/tokens.toml"
        assert "FLOWTIME_REDIS_URL" in variables


def test_grafana_is_told_where_the_dashboard_and_prometheus_are():
    grafana = compose_services()["grafana"]
    mounts = {inside: ROOT / own for own, inside, _ in (v.split(":") for v in grafana["volumes"])}
    (provider,) = read_yaml("deploy/grafana/provisioning/dashboards/flowtime.yml")["providers"]
    folder, name = os.path.split(
        grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    )
    assert folder == provider["options"]["path"]
    assert (mounts[folder] / name).is_file()
    (source,) = read_yaml("deploy/grafana/provisioning/datasources/prometheus.yml")["datasources"]
    interval = read_yaml("deploy/prometheus/prometheus.yml")["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == interval


def test_no_two_panels_overlap():
    def cells(panel):
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        assert x + width <= 24
        return {(x + i, y + j) for i in range(width) for j in range(height)}

    for one, other in combinations(DASHBOARD["panels"], 2):
        assert one["id"] != other["id"]
        assert not cells(one) & cells(other)


@pytest.mark.parametrize(
    ("required", "outcome"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)]
)
def test_a_missing_program_is_a_skip_but_a_failure_in_ci(required, outcome, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("FLOWTIME_REQUIRE_TOOLS", required)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="not on PATH") as why:
        tool("promtool")
    assert why.type is outcome
