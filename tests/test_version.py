"""One version is declared everywhere, and the command prints the installed one."""

import subprocess
import tomllib
from importlib.metadata import version

import yaml

from tests.servers import FLOWTIME
from tests.shared_data import ROOT


def test_the_command_prints_its_version():
    printed = subprocess.check_output([*FLOWTIME, "--version"], text=True)
    assert printed == f"flowtime {version('flowtime')}\n"


def test_the_packages_the_chart_and_the_changelog_agree():
    own, client = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]["version"]
        for folder in (ROOT, ROOT / "client")
    )
    chart, values = (
        yaml.safe_load((ROOT / "deploy/helm/flowtime" / name).read_text())
        for name in ("Chart.yaml", "values.yaml")
    )
    assert {client, chart["version"], chart["appVersion"]} == {own}
    assert values["image"] == f"flowtime:{own}"
    assert (ROOT / "CHANGELOG.md").read_text().startswith(f"# Changelog\n\n## {own}\n")
