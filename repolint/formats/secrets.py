"""Access tokens in a file's bytes. Only their places leave this module."""

import re
from collections.abc import Iterator

PREFIXES = {b"hf_": ("Hugging Face", 34), b"api_org_": ("Hugging Face", 34), b"ghp_": ("GitHub", 36)}
PLACEHOLDER = re.compile(rb"token|your|xxxx|example|placeholder|dummy|secret|redacted|abcdef|123456")
CAMEL_CASE = re.compile(rb"(?:[A-Z]?[a-z]{2,}+[0-9]*+)++")
FEWEST_CHARACTERS = 14
SLACK = 6


def find_tokens(data: bytes) -> Iterator[tuple[str, int]]:
    """The issuer and the offset of each."""
    for prefix, (issuer, length) in PREFIXES.items():
        if prefix not in data:
            continue
        # In a pickle, the opcodes that follow a string may be letters.
        ending = b"" if b"\0" in data else rb"[A-Za-z0-9]{0,%d}(?![\w-])" % SLACK
        # This looks back from after the prefix, so that the search can skip ahead to each prefix.
        starts_a_word = rb"(?:(?<!\w%b)|(?<=\\[nrt]%b)|(?<=%%[0-9A-F]{2}%b))" % (prefix, prefix, prefix)
        for match in re.finditer(rb"%b%b([A-Za-z0-9]{%d})%b" % (prefix, starts_a_word, length, ending), data):
            if _looks_random(match[1]):
                yield issuer, match.start()


def _looks_random(body: bytes) -> bool:
    lower = body.lower()
    is_mixed = body != lower and body != body.upper() and len(set(body)) >= FEWEST_CHARACTERS
    return is_mixed and not PLACEHOLDER.search(lower) and not CAMEL_CASE.fullmatch(body)
