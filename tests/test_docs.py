"""What a newcomer pastes from the README and the tutorial works, and every link leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import ApiServer
from tests.shared_data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block of commands, and the block of its output if one follows at once.
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
END_OF_STEP = "=== end of step ==="
# The test starts the service itself. The compose file's services run in tests/operations.
PRELUDE = """
set -e
make() { command make --dry-run --directory "$CLONE" "$@"; }
docker() { test "$*" = "compose up"; test -f "$CLONE/docker-compose.yml"; }
curl() { command curl --silent --fail-with-body --noproxy '*' --write-out '\\n' "$@"; }
"""


@pytest.fixture(scope="module")
def service():
    with ApiServer() as server:
        yield server


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_run_as_written_and_print_what_is_shown(page, service, tmp_path):
    """Only the service's port, the folder /tmp and the length of the traffic are changed."""
    steps = STEP.findall((ROOT / page).read_text())
    assert len(steps) == (ROOT / page).read_text().count("```sh") > 5
    script = "".join(f"{commands}echo '{END_OF_STEP}'\n" for commands, _ in steps)
    script = script.replace("/tmp/", f"{tmp_path}/").replace("http://127.0.0.1:8000", service.url)
    script = script.replace("--seconds 60", "--seconds 3")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (activate := tmp_path / ".venv/bin/activate").parent.mkdir(parents=True)
    activate.write_text(f"PATH='{Path(sys.executable).parent}':$PATH")
    inherited = {name: value for name, value in os.environ.items() if "FLOWTIME_" not in name}
    done = subprocess.run(
        ["bash", "-c", PRELUDE + script],
        cwd=tmp_path,
        env=inherited | {"FLOWTIME_URL": service.url, "CLONE": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    (tmp_path / "output.txt").write_text(done.stdout)
    assert done.returncode == 0, done.stdout[-3000:]
    for (_, shown), printed in zip(steps, done.stdout.split(END_OF_STEP)[:-1], strict=True):
        for line in shown.splitlines():
            pieces = (r"\s+".join(map(re.escape, piece.split())) for piece in line.split("..."))
            assert re.search(".*".join(pieces), printed), f"{line}\nis not in\n{printed}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = PAGES[0].read_text().partition("\n## Docs\n")[2]
    assert set(re.findall(r"\(docs/(.*?)\)", listed)) == {page.name for page in PAGES[1:]}
