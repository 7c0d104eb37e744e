"""Requests to the Hub, with bounded retries and a clear message for each kind of refusal.

huggingface_hub supplies the session, endpoint and token. Its own calls wait out a rate limit for minutes, have no
timeout and log to the terminal, so the retries are ours.
"""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx2
from huggingface_hub import constants, get_session
from huggingface_hub.utils import build_hf_headers, parse_ratelimit_headers

from repolint import limits
from repolint.version import __version__
from repolint.vocabulary import ReadError, TargetNotFound

Result = TypeVar("Result")
TRANSIENT = {408, 429, 500, 502, 503, 504}


class ShortReply(Exception):
    """A reply that did not hold what was asked for, and is worth asking for again."""


class HubClient:
    def __init__(self, repo_id: str) -> None:
        self.repo_id = repo_id
        self.endpoint = constants.ENDPOINT.rstrip("/")
        self._headers = build_hf_headers(library_name="repolint", library_version=__version__)
        self.is_signed_in = "authorization" in self._headers
        token = self._headers.get("authorization", "")
        if not (token.isascii() and token.isprintable()):
            raise ReadError("the Hub token holds characters that no token has; check HF_TOKEN")
        # Once the Hub has refused for good, the remaining requests fail at once.
        self._refusal: ReadError | None = None

    def get(self, url: str, consume: Callable[[httpx2.Response], Result], **headers: str) -> Result:
        # Redirects to another host lose the token in the client; this covers links that the server hands us.
        ours = self._headers if url.startswith(f"{self.endpoint}/") else {}
        trouble = ""
        for attempt in range(limits.HUB_ATTEMPTS):
            if self._refusal:
                raise self._refusal
            wait = limits.HUB_BACKOFF_SECONDS * 2**attempt
            try:
                with get_session().stream(
                    "GET", url, headers=ours | headers, timeout=limits.HUB_TIMEOUT_SECONDS
                ) as reply:
                    if reply.is_success:
                        return consume(reply)
                    if len(reply.headers.get("Content-Length", "unknown")) <= 4:
                        reply.read()  # reading a short refusal out keeps the connection
                    if reply.status_code not in TRANSIENT or "X-Error-Code" in reply.headers:
                        raise self._refused(reply)
                    trouble = f"the Hub answered {reply.status_code} {reply.reason_phrase}; try again later"
                    if reply.status_code == 429:
                        wait = _advised_wait(reply) or wait
                        trouble = self._rate_limited(wait)
            except (httpx2.HTTPError, httpx2.InvalidURL, ShortReply) as error:
                trouble = f"cannot reach the Hub at {httpx2.URL(self.endpoint).host}: {_cause(error)}"
            if wait > limits.HUB_WAIT_SECONDS:
                break
            if attempt + 1 < limits.HUB_ATTEMPTS:
                time.sleep(wait)
        self._refusal = ReadError(trouble)
        raise self._refusal

    def json(self, url: str) -> tuple[Any, str | None]:
        """A reply's JSON, and the address of the next page."""

        def consume(reply: httpx2.Response) -> tuple[Any, str | None]:
            reply.read()
            try:
                value = reply.json()
            except (RecursionError, ValueError):
                raise ShortReply("its reply was not JSON") from None
            more = reply.links.get("next", {}).get("url")
            return value, str(reply.url.join(more)) if more else None

        return self.get(url, consume)

    def _rate_limited(self, wait: float) -> str:
        advice = "" if self.is_signed_in else ", or set HF_TOKEN for a higher limit"
        return f"the Hub's rate limit is reached; try again in {max(1, round(wait))} s{advice}"

    def _refused(self, reply: httpx2.Response) -> Exception:
        code, message = reply.headers.get("X-Error-Code"), reply.headers.get("X-Error-Message", "")
        signed_in = self.is_signed_in
        if code == "GatedRepo":
            step = "your account has no access yet; request it" if signed_in else "set HF_TOKEN and request access"
            self._refusal = ReadError(f"{self.repo_id} is gated: {step} on the repo's page")
            return self._refusal
        if message.startswith("Invalid credentials"):
            return ReadError("the Hub refused the token; check HF_TOKEN or run `hf auth login`")
        if message.startswith("Access to this resource is disabled"):
            return ReadError(f"the Hub has disabled {self.repo_id}")
        if code == "EgressLimitReached":
            return ReadError("your download allowance on the Hub is spent")
        if code == "RevisionNotFound":
            return TargetNotFound(f"{self.repo_id} has no such branch, tag or commit")
        if code == "RepoNotFound" or reply.status_code == 401:
            private = "it is private and your token cannot read it" if signed_in else "it is private (set HF_TOKEN)"
            return TargetNotFound(f"{self.repo_id} is not on the Hub, or {private}")
        return ReadError(f"the Hub answered {reply.status_code} {reply.reason_phrase} for {self.repo_id}")


def _advised_wait(reply: httpx2.Response) -> float | None:
    quota = parse_ratelimit_headers(reply.headers)
    if quota and quota.remaining == 0:
        return float(quota.reset_in_seconds)
    after = reply.headers.get("Retry-After", "")
    return float(after) if after.isdecimal() else None


def _cause(error: Exception) -> str:
    # Other errors' texts can quote a signed URL or a header.
    if isinstance(error, httpx2.TimeoutException):
        return "the request timed out"
    return str(error) if isinstance(error, httpx2.NetworkError | ShortReply) and str(error) else "the connection broke"
