"""What a newcomer pastes from the README works, and every link in the docs leads somewhere."""

import json
import re
import shutil
import subprocess

import pytest

from tests.servers import ApiServer
from tests.shared_data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_readme_gets_to_a_first_assignment():
    script = re.search(r"```sh\n(P=.*?)```", PAGES[0].read_text(), re.DOTALL)[1]
    script = script.replace("curl ", "curl --silent --fail --noproxy '*' --write-out '\\n' ")
    with ApiServer() as api:
        script = script.replace("http://127.0.0.1:8000", api.url)
        replies = subprocess.check_output(["sh", "-e", "-c", script], text=True)
    [first] = json.loads(replies.splitlines()[-1])["assignments"]
    assert (first["task"], first["machine"], first["policy"]) == ("build", "fast", "actor")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
