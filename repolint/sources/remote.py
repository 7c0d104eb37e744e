"""A repo on a server, read by byte range: side by side, once, and through the user's cache."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Thread

import httpx2

from repolint import limits
from repolint.sources.client import Client, ShortReply, body_of
from repolint.sources.content_cache import ContentCache
from repolint.vocabulary import Entry, ReadError, Span, TargetNotFound


class Remote:
    """A subclass lists `files` and gives each one's address."""

    files: dict[str, Entry]
    _is_gated = False

    def __init__(self, client: Client, cache: ContentCache | None) -> None:
        self._client, self._cache = client, cache
        # A gated repo must be reported as gated, even if another repo has put the same content in the cache.
        self._access_key = ascii((client.endpoint, client.repo_id, client.reader))
        self._is_open = cache is not None and cache.get(self._access_key) is not None
        self._fetched: dict[str, list[tuple[int, bytes]]] = {}
        self._failed: dict[str, ReadError] = {}

    def read(self, span: Span) -> bytes:
        if (data := self._held(span)) is not None:
            return data
        self.prefetch([span])
        if (data := self._held(span)) is None:
            raise self._failed[span.path]
        return data

    def prefetch(self, spans: Iterable[Span]) -> None:
        def attempt(span: Span) -> None:
            with suppress(ReadError):
                data = self.download(span)
                self._keep(span, data)
                if key := self._cache_key(span):
                    fresh[key] = data

        fresh: dict[str, bytes] = {}
        wanted = [span for span in dict.fromkeys(spans) if self._held(span) is None and not self._recall(span)]
        if len(wanted) == 1:
            attempt(wanted[0])
        elif wanted:
            _side_by_side(attempt, wanted)
        if self._cache and fresh:
            if not (self._is_open or self._failed):
                fresh[self._access_key], self._is_open = b"", True
            self._cache.put(fresh)

    def local_file(self, path: str) -> None:
        return None

    def download(self, span: Span) -> bytes:
        """From the server, and kept nowhere."""
        if span.path in self._failed:
            raise self._failed[span.path]
        headers = {}
        if span.length < self.files[span.path].size:
            headers = {"Range": f"bytes={span.start}-{span.start + span.length - 1}", "Accept-Encoding": "identity"}
        try:
            return self._client.get(self._address(span.path), lambda reply: self._take(reply, span), **headers)
        except (ReadError, TargetNotFound) as error:
            self._failed[span.path] = error if isinstance(error, ReadError) else ReadError(str(error))
            raise self._failed[span.path] from None

    def _address(self, path: str) -> str:
        raise NotImplementedError

    def _cache_key(self, span: Span) -> str | None:
        entry = self.files[span.path]
        if not (isinstance(entry.content_id, str) and entry.content_id):
            return None
        # A mirror's word for an id's content holds for that mirror alone. Anyone can list a gated repo and read
        # its card, so there only what the same token has read of it counts.
        scope = self._access_key if self._is_gated else self._client.endpoint
        return ascii((scope, entry.content_id, entry.size, span.start, span.length))

    def _recall(self, span: Span) -> bool:
        key = self._cache_key(span) if self._is_open or self._is_gated else None
        if (data := self._cache.get(key) if self._cache and key else None) is not None:
            self._keep(span, data)
        return data is not None

    def _keep(self, span: Span, data: bytes) -> None:
        self._fetched.setdefault(span.path, []).append((span.start, data))

    def _held(self, span: Span) -> bytes | None:
        if not span.length:
            return b""
        for start, data in self._fetched.get(span.path, ()):
            if start <= span.start and span.start + span.length <= start + len(data):
                return data[span.start - start : span.start - start + span.length]
        return None

    def _take(self, reply: httpx2.Response, span: Span) -> bytes:
        """The span's bytes, without reading on where the server sends more."""
        size, skip = self.files[span.path].size, span.start
        resized = ShortReply(f"it sent {span.path} with another size than it listed")
        is_measured = "Content-Length" in reply.headers and "Content-Encoding" not in reply.headers
        # Only its size tells a file from a proxy's error page, so a body that states none is read to its end.
        must_measure = reply.status_code != 206 and not is_measured
        end = size if must_measure else skip + span.length
        if reply.status_code == 206:
            sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.headers.get("Content-Range", ""))
            if not sent or int(sent[1]) != span.start or sent[2] not in ("*", str(size)):
                raise ShortReply(f"it sent another part of {span.path} than the one asked for")
            skip, end = 0, span.length
        elif is_measured and reply.headers["Content-Length"] != str(size):
            raise resized
        elif end - span.length > limits.HUB_SKIPPED_BYTES:
            raise ReadError(f"the server ignores Range requests, so {span.path} cannot be read without downloading it")
        data = bytearray()
        for chunk in body_of(reply):
            data += chunk
            if len(data) > end:  # a body of the right length is read out, which keeps the connection
                break
        if len(data) < end:
            raise ShortReply(f"it sent only part of {span.path}")
        if must_measure and len(data) > end:
            raise resized
        return bytes(data[skip : skip + span.length])


def _side_by_side(work: Callable[[Span], None], spans: list[Span]) -> None:
    """In daemon threads: an executor's would keep the process alive after Ctrl-C until a stalled server times out."""
    waiting = deque(spans)
    crashes: list[Exception] = []

    def drain() -> None:
        while not crashes:
            try:
                span = waiting.popleft()
            except IndexError:
                return
            try:
                work(span)
            except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
                crashes.append(error)

    threads = [Thread(target=drain, daemon=True) for _ in spans[: limits.HUB_CONNECTIONS]]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()
    if crashes:
        raise crashes[0]
