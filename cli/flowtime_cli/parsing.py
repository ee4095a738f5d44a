"""How every command shows its help, and which options it refuses to take twice.

typer's own help names Python's types, as in `--json <bool>` and `<list[str]>`. Its context and
formatter have no public types.
"""

import re
from collections import Counter, defaultdict
from inspect import cleandoc
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

# Two of these look as if both would count. With any other option the last one wins, as is usual,
# so that an alias or a chart's `extraArgs` can override it.
_ONLY_ONCE = {"--fleet", "--trace", "--policy", "--model", "--rate", "--group", "--state"}
_TYPE = re.compile(r"<(?:list\[)?(.*?)\]?>")
_PLACEHOLDERS = {"int": "N", "float": "NUMBER", "str": "TEXT", "path": "PATH"}
_WIDTH = 100


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, times in Counter(given).items():
            if times > 1 and option.opts[0] in _ONLY_ONCE and not option.multiple:
                ctx.fail(f"{option.opts[0]} is given {times} times, and {self.name} takes one")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(_argument(one) for one in self.params if _is_argument(one))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write(formatter, _parameters(self, ctx))


class Group(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = _parameters(self, ctx)
        for name, command in self.commands.items():
            summary = cleandoc(command.help or "").partition("\n\n")[0]
            sections[_heading(command, "Commands")].append((name, summary))
        _write(formatter, sections)


def use_plain_help(app: typer.Typer) -> None:
    """Give this app's commands, and those of its groups, the classes above."""
    app.rich_markup_mode = None
    app.info.cls = Group
    app.info.context_settings = {"max_content_width": _WIDTH, "help_option_names": ["-h", "--help"]}
    for command in app.registered_commands:
        command.cls = Command
    for group in app.registered_groups:
        if group.typer_instance:
            use_plain_help(group.typer_instance)


def _parameters(command: Any, ctx: Any) -> dict[str, list[tuple[str, str]]]:
    sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
    for one in command.get_params(ctx):
        if record := one.get_help_record(ctx):
            names, text = record
            text = re.sub(r"(?<=default: )\((.*)\)(?=[;\]])", r"\1", text)
            if _is_argument(one):
                sections["Arguments"].append((_argument(one), text))
            else:
                sections[_heading(one, "Options")].append((_TYPE.sub(_placeholder, names), text))
    return sections


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _argument(argument: Any) -> str:
    name = argument.metavar or argument.name.upper() + "..." * (argument.nargs != 1)
    return name if argument.required else f"[{name}]"


def _placeholder(kind: re.Match[str]) -> str:
    """Name what an option takes. A choice stays as it is."""
    return _PLACEHOLDERS.get(kind[1].removesuffix(" range").lower(), kind[1])


def _heading(item: Any, otherwise: str) -> str:
    panel = getattr(item, "rich_help_panel", None)
    return panel if isinstance(panel, str) else otherwise


def _write(formatter: Any, sections: dict[str, list[tuple[str, str]]]) -> None:
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)
