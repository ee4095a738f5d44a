import re
from pathlib import Path

import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_service.settings import ServerSettings
from flowtime_service.tokens import Tokens

SECRET, OTHER, MAIN = "0123456789abcdef", "fedcba9876543210", "the main token's secret"
FIRST = f'# Teams\n[[token]]\nname = "a"\nsecret = "{SECRET}"\nrole = "read"\n\n'
SECOND = f'[[token]]\nname = "b"\nsecret = "{OTHER}"\nrole = "submit"\n'


def load(folder, text, encoding="utf-8"):
    (file := folder / "tokens.toml").write_bytes(text.encode(encoding))
    return Tokens(ServerSettings(token=MAIN, tokens_file=file))


@pytest.mark.parametrize("padding", [0, 37])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("second", "line", "cause"),
    [
        (SECOND.replace(OTHER, SECRET[:-1]), 9, "at least 16 characters"),
        (SECOND.replace(OTHER, SECRET), 9, "is also that of 'a'"),
        (SECOND.replace(OTHER, MAIN), 9, "is also that of 'FLOWTIME_TOKEN'"),
        (SECOND.replace(OTHER, OTHER + " "), 9, "no space at either end"),
        (SECOND.replace(f'"{OTHER}"', "1234567890123456"), 9, "as text in quotes"),
        (SECOND.replace(f'"{OTHER}"', OTHER), 9, "not valid TOML"),
        (SECOND.replace('"b"', '"a"'), 8, "that of another token"),
        (SECOND.replace('"b"', '"FLOWTIME_TOKEN"'), 8, "that of another token"),
        (SECOND.replace('"b"', f'"{OTHER}"'), 8, "must not hold the secret"),
        (SECOND.replace("submit", OTHER), 10, "read, submit or admin"),
        (SECOND.replace('role = "submit"\n', ""), 7, "read, submit or admin"),
        (SECOND.replace("token", "tokens"), 7, "must start with [[token]]"),
        (SECOND.replace("[[token]]\n", ""), 7, "not valid TOML"),
        (SECOND + 'pool = ["batch"]', 11, "'pool' is not a field"),
        (SECOND + 'pools = "batch"', 11, "must be a list"),
        (SECOND + 'pools = ["*"]', 11, "must be a list"),
        (SECOND + 'pools = ["batch"', 11, "not valid TOML"),
        (SECOND + 'group = ""', 11, "must be given"),
        (SECOND + "max_priority = true", 11, "whole number"),
    ],
)
def test_a_fault_is_named_by_its_line(tmp_path, second, line, cause, padding, line_end):
    with pytest.raises(InvalidInputError) as refusal:
        load(tmp_path, ("\n" * padding + FIRST + second).replace("\n", line_end))
    detail = refusal.value.detail
    assert cause in detail and re.search(rf"\bline {line + padding}\b", detail)
    assert not any(secret in detail for secret in (SECRET[:-1], OTHER, MAIN))


def test_a_fault_in_an_inline_table_is_named_by_its_line(tmp_path):
    rows = (f'  {{name = "{n}", secret = "{SECRET}", role = "read"}},\n' for n in "ab")
    with pytest.raises(InvalidInputError, match="line 3: 'secret' is also"):
        load(tmp_path, f"token = [\n{''.join(rows)}]")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_is_left_out_has_its_default(tmp_path, encoding):
    tokens = load(tmp_path, FIRST + SECOND + "pools = []", encoding)
    first, second = (tokens.with_secret(secret.encode()) for secret in (SECRET, OTHER))
    assert (first.may_use("any"), first.max_priority) == (True, None)
    assert (second.may_use("any"), second.group) == (False, "b")


def test_the_example_in_the_docs_is_read(tmp_path):
    docs = (Path(__file__).parents[2] / "docs/tokens.md").read_text()
    tokens = load(tmp_path, docs.split("```toml")[1].split("```")[0])
    assert tokens.with_secret(b"replace this with a random secret").max_priority == 100


@pytest.mark.parametrize(("name", "cause"), [("missing", "cannot read"), ("", "regular file")])
def test_a_file_that_cannot_be_read_is_refused(tmp_path, name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Tokens(ServerSettings(tokens_file=tmp_path / name))
