"""A repo on the Hub, pinned to one commit and read by byte range."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote

import httpx2
from huggingface_hub import is_offline_mode

from repolint import limits
from repolint.sources.content_cache import ContentCache
from repolint.sources.hub_client import HubClient, ShortReply
from repolint.vocabulary import Entry, ReadError, Span, TargetNotFound


class Hub:
    def __init__(self, repo_id: str, revision: str | None, cache: ContentCache | None = None) -> None:
        self._cache = cache
        self._client = HubClient(repo_id)
        # A gated repo must be reported as gated, even if another repo has put the same content in the cache.
        self._access_key = ascii((self._client.endpoint, repo_id, self._client.is_signed_in))
        self._is_open = cache is not None and cache.get(self._access_key) is not None
        self._api = f"{self._client.endpoint}/api/models/{repo_id}"
        self._fetched: dict[str, list[tuple[int, bytes]]] = {}
        self._failed: dict[str, ReadError] = {}
        try:
            info, _ = self._client.json(f"{self._api}/revision/{quote(revision, safe='')}" if revision else self._api)
            self.revision: str = info["sha"]
            self.is_private = bool(info.get("private"))
            if not re.fullmatch(r"[0-9a-f]{40,64}", self.revision):
                raise ValueError
            self.files = self._list()
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ReadError(f"the server at HF_ENDPOINT did not answer as the Hub does for {repo_id}") from None

    def read(self, span: Span) -> bytes:
        if (data := self._held(span)) is not None:
            return data
        self._fetch(span)
        return self._held(span) or b""

    def prefetch(self, spans: Iterable[Span]) -> None:
        def attempt(span: Span) -> None:
            with suppress(ReadError):
                self._fetch(span)

        if wanted := [span for span in dict.fromkeys(spans) if self._held(span) is None]:
            pool = ThreadPoolExecutor(limits.HUB_CONNECTIONS)
            try:
                list(pool.map(attempt, wanted))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    def branches(self) -> list[str] | None:
        client = HubClient(self._client.repo_id)  # its own, so that a refusal here does not stop the reads
        try:
            return [str(branch["name"]) for branch in client.json(f"{self._api}/refs")[0]["branches"]]
        except (LookupError, ReadError, TargetNotFound, TypeError):
            return None

    def local_file(self, path: str) -> None:
        return None

    def _list(self) -> dict[str, Entry]:
        files = {}
        pages: set[str] = set()
        url: str | None = f"{self._api}/tree/{self.revision}?recursive=true"
        while url:
            pages.add(url)
            rows, url = self._client.json(url)
            for row in rows:
                if row["type"] == "file":
                    files[str(row["path"])] = Entry(int(row["size"]), (row.get("lfs") or row).get("oid"))
            if len(files) > limits.FILES or len(pages) > limits.FILES // 50 or url in pages:
                raise ReadError(f"the repo's listing runs past the limit of {limits.FILES:,} files")
        return files

    def _held(self, span: Span) -> bytes | None:
        if not span.length:
            return b""
        for start, data in self._fetched.get(span.path, ()):
            if start <= span.start and span.start + span.length <= start + len(data):
                return data[span.start - start : span.start - start + span.length]
        return None

    def _fetch(self, span: Span) -> None:
        entry = self.files[span.path]
        cache = self._cache if isinstance(entry.content_id, str) and entry.content_id else None
        # A mirror's word for an id's content holds for that mirror alone.
        key = ascii((self._client.endpoint, entry.content_id, entry.size, span.start, span.length))
        if (data := cache.get(key) if cache and self._is_open else None) is None:
            data = self._download(span)
            if cache:
                cache.put(key, data)
                if not self._is_open:
                    self._is_open = True
                    cache.put(self._access_key, b"")
        self._fetched.setdefault(span.path, []).append((span.start, data))

    def _download(self, span: Span) -> bytes:
        if span.path in self._failed:
            raise self._failed[span.path]
        url = f"{self._client.endpoint}/{self._client.repo_id}/resolve/{self.revision}/{quote(span.path)}"
        headers = {}
        if span.length < self.files[span.path].size:
            headers = {"Range": f"bytes={span.start}-{span.start + span.length - 1}", "Accept-Encoding": "identity"}
        try:
            return self._client.get(url, lambda reply: self._take(reply, span), **headers)
        except (ReadError, TargetNotFound) as error:
            self._failed[span.path] = ReadError(str(error))
            raise self._failed[span.path] from None

    def _take(self, reply: httpx2.Response, span: Span) -> bytes:
        """The span's bytes, without reading on where the server sends more."""
        size, skip = self.files[span.path].size, span.start
        if reply.status_code == 206:
            sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.headers.get("Content-Range", ""))
            if not sent or int(sent[1]) != span.start or sent[2] not in ("*", str(size)):
                raise ShortReply(f"it sent another part of {span.path} than the one asked for")
            skip = 0
        elif "Content-Encoding" not in reply.headers and reply.headers.get("Content-Length", str(size)) != str(size):
            raise ShortReply(f"it sent {span.path} with another size than it listed")
        elif skip > limits.HUB_SKIPPED_BYTES:
            raise ReadError(f"the server ignores Range requests, so {span.path} cannot be read without downloading it")
        data = bytearray()
        end = skip + span.length
        for chunk in reply.iter_bytes():
            data += chunk
            if len(data) > end:  # a body of the right length is read out, which keeps the connection
                break
        if len(data) < end:
            raise ShortReply(f"it sent only part of {span.path}")
        return bytes(data[skip:end])


def models_of(owner: str) -> list[str]:
    """The ids of a user's or an organisation's models."""
    if is_offline_mode():
        raise ReadError(f"offline mode is on, so the models of {owner} cannot be listed")
    client = HubClient(owner)
    names: dict[str, None] = {}
    url: str | None = f"{client.endpoint}/api/models?author={owner}&limit=1000"
    while url:
        rows, url = client.json(url)
        known = len(names)
        try:
            names |= dict.fromkeys(row["id"] for row in rows if row["id"].lower().startswith(f"{owner.lower()}/"))
        except (AttributeError, LookupError, TypeError):
            raise ReadError(f"the server at HF_ENDPOINT did not list the models of {owner} as the Hub does") from None
        if len(names) > limits.FLEET_REPOS or (url and rows and len(names) == known):
            raise ReadError(f"the list of {owner}'s models repeats itself, or runs past {limits.FLEET_REPOS:,}")
        url = url if rows else None
    return list(names)
