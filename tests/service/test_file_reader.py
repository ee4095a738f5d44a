"""Which small files the service reads at once, and which wait for a child process."""

import json

import pytest

from flowtime_service.file_reader import _may_expand


def test_a_small_native_body_never_waits_for_a_child():
    body = json.dumps({"tasks": [{"id": 'C:\\runs\\"é" && *\n'}]}).encode()
    assert not _may_expand(body)
    assert not _may_expand(body.replace(b"&", b"\\u0026"))


@pytest.mark.parametrize(
    "key",
    ["apiVersion", r"api\u0056ersion", r"\x61piVersion", r"\U00000061piVersion", "api\\\n Version"],
)
def test_an_argo_file_is_recognised_however_it_is_spelt(key):
    for encoding in ("utf-8", "utf-16"):
        assert _may_expand(f'? "{key}"\n: argoproj.io/v1alpha1'.encode(encoding))
