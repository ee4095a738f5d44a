"""The page of `compare --report`, in a real browser."""

import json
import re

import pytest

from tests.operations.conftest import browser
from tests.shared_data import ROOT

__all__ = ["browser"]

HOSTILE = "<img src=x onerror=alert(1)>:</td><script>alert(2)</script>{{ 7 * 7 }}"


@pytest.fixture
def opened(browser):
    """Opens a report, and fails the test if the page asks for anything else."""
    page, requests = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("request", lambda sent: requests.append(sent.url))

    def open_report(path):
        page.goto(path.as_uri())
        assert not re.search(r"https?:|\bnan\b", path.read_text())
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        return page

    yield open_report
    page.close()
    assert len(requests) == 1


def test_the_documented_command_writes_the_gain_the_waste_and_the_curve(
    flowtime, opened, tmp_path, monkeypatch
):
    monkeypatch.chdir(ROOT)
    docs = (ROOT / "docs/compare.md").read_text()
    command = re.search(r"^flowtime (compare .*--report) ", docs, re.M)
    [case] = flowtime(*command[1].split(), tmp_path / "r.html", "--json").json["cases"]
    means = {name: row["mean_flowtime"] for name, row in case["policies"].items()}
    assert case["policies"]["observed"]["bill"] is None
    page = opened(tmp_path / "r.html")
    assert f"{1 - means['actor'] / means['kube']:.0%} less time" in page.inner_text("h1")
    assert page.locator(".gain tbody tr").evaluate_all("rows => rows.map(r => r.className)") == [
        *("observed", "kube", "best_rule", "flowtime", "best_rule_sized", "flowtime_sized", "bound")
    ]
    most_wasteful = flowtime("sizes", "examples/history", "--json").json["types"][0]["type"]
    assert page.inner_text(".waste tbody th") == most_wasteful
    assert page.locator(".charts svg").count() == 2
    assert "edges" in page.inner_text("ul") and not page.locator(".warning").count()


def test_names_stay_text(flowtime, opened, tmp_path):
    task = {"type": HOSTILE, "runtime": 9, "resources": {"cpu": 2}, "used": {"cpu": 1}}
    trace = {
        "version": 3,
        "machines": [{"id": "m", "speed": 1, "capacity": {"cpu": 2}}],
        "workflows": [
            {
                "arrival": 0,
                "observed": {"flowtime": 9},
                "tasks": [{"id": f"t{n}", **task} for n in range(6)],
            }
        ],
    }
    (path := tmp_path / "<b>&amp;.json").write_text(json.dumps(trace))
    run = flowtime("compare", path, "--share", "<u>=2", "--report", tmp_path / "r.html")
    assert not run.status, run.err
    page = opened(tmp_path / "r.html")
    assert page.inner_text(".waste tbody th") == HOSTILE
    assert page.inner_text(".source b") == str(path) and str(path) in page.title()
    assert "500.0% more time than was observed" in page.inner_text("header .warning")
    assert "<u>" in page.inner_text("ul")
    assert page.locator("script, img, u").count() == 0


def test_each_table_has_its_part_even_if_nothing_finished(flowtime, opened, tmp_path):
    cases = ("--count", 2, "--traces", 1, "--fleet", "1x1", "--rate", 9, "--dispatch", "both")
    run = flowtime("compare", *cases, "--failure-rate", 1, "--report", tmp_path / "r.html")
    assert not run.status, run.err
    page = opened(tmp_path / "r.html")
    assert (
        page.locator("h1").all_inner_texts()
        == ["No workflow that takes any time could finish."] * 2
    )
    assert "failure_rate = 1" in page.inner_text("ul")
