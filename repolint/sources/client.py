"""Requests to a model host, with bounded retries and a bounded time for each."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from threading import Thread
from typing import Any, TypeVar

import httpx2

from repolint import limits
from repolint.sources.pace import Pace
from repolint.version import __version__
from repolint.vocabulary import ReadError, ServerFault
from repolint.wording import size

Result = TypeVar("Result")
TRANSIENT = {408, 429, 500, 502, 503, 504}
LONGEST_ADVICE = 10**8  # seconds


class ShortReply(Exception):
    """A reply that did not hold what was asked for, and is worth asking for again."""


class Client:
    """A subclass says how its host signs requests and words its refusals."""

    host: str  # as a sentence names it
    endpoint_variable: str
    token_variable: str

    def __init__(self, repo_id: str, endpoint: str, session: httpx2.Client, headers: dict[str, str]) -> None:
        if not _is_address(endpoint):
            raise ReadError(f"{self.endpoint_variable} must be an address that starts with https:// or http://")
        self.repo_id, self.endpoint = repo_id, endpoint.rstrip("/")
        self._session, self._headers = session, headers | {"user-agent": f"repolint/{__version__}"}
        self.is_signed_in = "authorization" in headers
        token = headers.get("authorization", "")
        if not (token.isascii() and token.isprintable()):
            raise ReadError(f"the token holds characters that no token has; check {self.token_variable}")
        self.reader = hashlib.sha256(token.encode()).hexdigest()  # tells tokens apart, and may be stored
        self._pace = Pace.shared or Pace()
        # Once the host has refused for good, the remaining requests fail at once.
        self._refusal: ReadError | None = None

    def get(self, url: str, consume: Callable[[httpx2.Response], Result], **headers: str) -> Result:
        # Redirects to another host lose the token in the session; this covers links that the server hands us.
        headers |= self._headers if url.startswith(f"{self.endpoint}/") else {}
        quota = self._quota(url)
        failures = stalls = throttles = 0
        while True:
            self._await_turn(quota)
            kind: type[ReadError] = ServerFault
            try:
                with closing(_opened(self._session, url, headers)) as reply:
                    if advised := self._advised_wait(reply):
                        self._pace.hold(quota, advised)
                    if reply.is_success:
                        return consume(reply)
                    if len(reply.headers.get("Content-Length", "unknown")) <= 4:
                        b"".join(body_of(reply))  # reading a short refusal out keeps the connection
                    if reply.status_code not in TRANSIENT or "X-Error-Code" in reply.headers:
                        raise self._refused(reply)
                    trouble = f"{self._answered(reply)}; try again later"
                    if reply.status_code == 429:
                        trouble = self._rate_limited(advised)
                        if advised and (throttles := throttles + 1) < limits.HUB_THROTTLES:
                            continue
            except (httpx2.HTTPError, httpx2.InvalidURL, ShortReply) as error:
                if isinstance(error, httpx2.ConnectError):
                    kind = ReadError  # no network is like offline mode
                stalls += isinstance(error, httpx2.TimeoutException)
                trouble = f"cannot reach {self.host} at {httpx2.URL(self.endpoint).host}: {_cause(error)}"
            failures += 1
            if failures == limits.HUB_ATTEMPTS or stalls == limits.HUB_STALLS or throttles == limits.HUB_THROTTLES:
                self._refusal = kind(trouble)
                raise self._refusal
            time.sleep(limits.HUB_BACKOFF_SECONDS * 2 ** (failures - 1))

    def json(self, url: str) -> tuple[Any, str | None]:
        """A reply's JSON, and the address of the next page."""

        def consume(reply: httpx2.Response) -> tuple[Any, str | None]:
            data = bytearray()
            for chunk in body_of(reply):
                data += chunk
                if len(data) > limits.HUB_REPLY_BYTES:
                    raise ReadError(f"a reply of {self.host} runs past the limit of {size(limits.HUB_REPLY_BYTES)}")
            try:
                value = json.loads(data)
            except (RecursionError, ValueError):
                raise ShortReply("its reply was not JSON") from None
            more = reply.links.get("next", {}).get("url")
            return value, str(reply.url.join(more)) if more else None

        return self.get(url, consume)

    def _await_turn(self, quota: int) -> None:
        if not self._refusal and (wait := self._pace.left(quota)) > 0:
            if wait > self._pace.patience:
                raise ServerFault(self._rate_limited(wait))
            time.sleep(wait)
        if self._refusal:
            raise self._refusal

    def _quota(self, url: str) -> int:
        """Which of the `Pace`'s quotas a request counts against."""
        raise NotImplementedError

    def _refused(self, reply: httpx2.Response) -> Exception:
        return ReadError(f"{self._answered(reply)} for {self.repo_id}")

    def _advised_wait(self, reply: httpx2.Response) -> float | None:
        after = reply.headers.get("Retry-After", "") if reply.status_code in (429, 503) else ""
        if after.isdecimal():
            return min(float(after), LONGEST_ADVICE)
        try:
            return max(0, parsedate_to_datetime(after).timestamp() - datetime.now().timestamp())
        except (OverflowError, ValueError):
            return None

    def _answered(self, reply: httpx2.Response) -> str:
        return f"{self.host} answered {reply.status_code} {httpx2.codes.get_reason_phrase(reply.status_code)}".strip()

    def _rate_limited(self, wait: float | None) -> str:
        when = f"in {max(1, round(wait))} s" if wait else "later"
        advice = "" if self.is_signed_in else f", or set {self.token_variable} for a higher limit"
        return f"{self.host}'s rate limit is reached; try again {when}{advice}"


def _opened(session: httpx2.Client, url: str, headers: dict[str, str]) -> httpx2.Response:
    """The reply, up to its body. Headers that trickle never trip the timeout, so another thread waits for them."""
    request = session.build_request("GET", url, headers=headers, timeout=limits.HUB_TIMEOUT_SECONDS)
    awaited: Future[httpx2.Response] = Future()

    def send() -> None:
        try:
            reply = session.send(request, stream=True)
        except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
            with suppress(InvalidStateError):
                awaited.set_exception(error)
            return
        try:
            awaited.set_result(reply)
        except InvalidStateError:  # the caller has given up
            reply.close()

    Thread(target=send, daemon=True).start()
    with suppress(TimeoutError):
        awaited.exception(limits.HUB_HEADERS_SECONDS)
    if awaited.cancel():
        raise httpx2.ReadTimeout("too slow")
    return awaited.result()


def body_of(reply: httpx2.Response) -> Iterator[bytes]:
    """A trickle never trips the timeout, so the body must also keep up a least rate."""
    deadline = time.monotonic() + limits.HUB_TIMEOUT_SECONDS
    for chunk in reply.iter_bytes():
        deadline += len(chunk) / limits.HUB_LEAST_RATE
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("too slow")
        yield chunk


def _is_address(endpoint: str) -> bool:
    try:
        url = httpx2.URL(endpoint)
    except httpx2.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def _cause(error: Exception) -> str:
    # Other errors' texts can quote a signed URL or a header.
    if isinstance(error, httpx2.TimeoutException):
        return "the request timed out"
    if isinstance(error, httpx2.TooManyRedirects):
        return "it redirects without end"
    return str(error) if isinstance(error, httpx2.NetworkError | ShortReply) and str(error) else "the connection broke"
