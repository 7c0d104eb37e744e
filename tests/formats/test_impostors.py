import io

import pytest

from repolint.formats import impostors
from repolint.sources.lfs import lfs_pointer
from tests.support.fixtures import fixture

OID = "ab" * 32
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{OID}\nsize 12\n"


def pointer(text):
    return lfs_pointer(text.encode(), len(text))


@pytest.mark.parametrize(
    "text",
    [
        POINTER,
        POINTER.replace("\n", "\r\n"),
        POINTER.replace("git-lfs", "hawser"),
        POINTER.replace("oid", "ext x\noid"),
    ],
)
def test_pointers(text):
    assert pointer(text) == (OID, 12)


@pytest.mark.parametrize("text", [f"# About\n{POINTER}", POINTER.ljust(1024), POINTER.replace("size", "length")])
def test_text_that_only_resembles_a_pointer(text):
    assert pointer(text) is None


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (b"\n<!DOCTYPE html>", True),
        (b'<?xml version="1.0"?><Error>', True),
        (b'{"error":"Invalid credentials"}', True),
        (b"404: Not Found", True),
        (b"4040", False),
        (b'{"errors": "replace"}', False),
        (b"<s>", False),
    ],
)
def test_server_replies(head, expected):
    assert impostors.is_server_reply(head) == expected


@pytest.mark.runtime
@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_the_weight_formats_are_told_apart(zipped, protocol):
    import torch

    buffer = io.BytesIO()
    torch.save({"a": torch.ones(2)}, buffer, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    pickle, safe = buffer.getvalue(), fixture("gpt2").bytes("model.safetensors")
    assert (impostors.is_torch_pickle(pickle), impostors.is_safetensors(pickle, len(pickle))) == (True, False)
    assert (impostors.is_torch_pickle(safe), impostors.is_safetensors(safe, len(safe))) == (False, True)
