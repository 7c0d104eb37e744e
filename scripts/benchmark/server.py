"""Serves ROOT/org/name as the Hub repo org/name, on loopback, with a delay before each reply."""

import hashlib
import json
import re
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

API = re.compile(r"/api/models/(?P<id>[^/]+/[^/]+)(?P<tree>/tree/.*)?")
FILE = re.compile(r"/(?P<id>[^/]+/[^/]+)/resolve/[^/]+/(?P<path>.+)")
COMMIT = "1" * 40
PAGE = 1000


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, root: Path, latency: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.latency, self.url = root, latency, f"http://127.0.0.1:{self.server_port}"
        self.sent: list[int] = []  # the bytes of each reply
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        time.sleep(self.server.latency)
        root, url = self.server.root, urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        if url.path == "/api/models":
            return self._reply(200, [{"id": f"{query['author']}/{f.name}"} for f in (root / query["author"]).iterdir()])
        match = API.fullmatch(url.path) or FILE.fullmatch(url.path)
        files = _listing(root / match["id"]) if match else {}
        if match and match.re is FILE and match["path"] in files:
            return self._file(root / match["id"] / match["path"], *files[match["path"]])
        if not match or match.re is FILE or not files:
            return self._reply(404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        if not match["tree"]:
            siblings = [{"rfilename": path, "size": size, "blobId": oid} for path, (size, oid) in files.items()]
            return self._reply(200, {"id": match["id"], "sha": COMMIT, "siblings": siblings})
        rows = [{"type": "file", "path": path, "size": size, "oid": oid} for path, (size, oid) in files.items()]
        end = int(query.get("cursor", 0)) + PAGE
        link = {"Link": f'<{self.server.url}{url.path}?cursor={end}>; rel="next"'} if end < len(rows) else {}
        return self._reply(200, rows[end - PAGE : end], link)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _file(self, file: Path, size: int, oid: str) -> None:
        headers = {"ETag": f'"{oid}"', "X-Repo-Commit": COMMIT}
        if self.command == "HEAD":
            return self._reply(200, b"", headers | {"Content-Length": str(size)})
        first, last = 0, size - 1
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first, last = int(span[1]), min(int(span[2]), last)
            headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        with file.open("rb") as stream:
            stream.seek(first)
            return self._reply(206 if span else 200, stream.read(last - first + 1), headers)

    def _reply(self, status: int, body: object, headers: dict[str, str] | None = None) -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(data)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.server.sent.append(0 if self.command == "HEAD" else len(data))
        if self.command != "HEAD":
            self.wfile.write(data)


@cache
def _listing(repo: Path) -> dict[str, tuple[int, str]]:
    """Each file's size and id. The id comes from its place, so that no repo profits from another's cached reads."""
    files = [file for file in sorted(repo.rglob("*")) if file.is_file()]
    return {f.relative_to(repo).as_posix(): (f.stat().st_size, hashlib.sha1(bytes(f)).hexdigest()) for f in files}
