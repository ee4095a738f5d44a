"""Adds to the site what is written elsewhere: the README, the changelog and the commands' help.

The pages' links are written for the repository, so each file that they point to is added too.
"""

import re
from pathlib import Path

import typer.main
from mkdocs.structure.files import File

from flowtime_cli.main import app

ROOT = Path(__file__).parents[2]
_OUTER_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#]+")
_HELP = "<!-- `make docs` puts every command's help here. -->"


def on_files(files, config):
    for name, page in _OUTER_PAGES.items():
        text = _LINK.sub(lambda link: f"../{link[0]}", (ROOT / name).read_text())
        files.append(File.generated(config, page, content=text.replace("](../docs/", "](")))
    pages = files.documentation_pages()
    for link in {link for page in pages for link in _LINK.findall(page.content_string)}:
        source = ROOT / "docs" / link
        if _place_of(link).startswith("source/") and source.is_file():
            files.append(File.generated(config, _place_of(link), abs_src_path=str(source)))


def on_page_markdown(markdown, **_):
    if _HELP in markdown:
        sections = _help_of(typer.main.get_command(app), "flowtime")
        markdown = markdown.replace(_HELP, "\n\n".join(["## Every command's help", *sections]))
    return _LINK.sub(lambda link: _place_of(link[0]), markdown)


def _place_of(link):
    """Give a link's target in the site. A source file gets an ending that browsers show."""
    if not link.startswith("../"):
        return link
    name = link.removeprefix("../")
    return _OUTER_PAGES.get(name, f"source/{name}.txt")


def _help_of(command, name):
    context = typer.Context(command, info_name=name, terminal_width=90)
    yield f"### {name}\n\n```text\n{command.get_help(context)}\n```"
    for word, below in getattr(command, "commands", {}).items():
        yield from _help_of(below, f"{name} {word}")
