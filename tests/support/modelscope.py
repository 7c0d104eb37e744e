"""ModelScope on loopback, as its own SDK expects it."""

import hashlib
import re
from urllib.parse import parse_qs, urlsplit

from tests.support.hub import Handler, LoopbackHub

ROUTE = re.compile(r"/api/v1/models/(?P<id>[^/]+/[^/]+)/repo(?P<listing>/files)?")


class ModelScopeHandler(Handler):
    """A repo's `page` is where its listing is cut."""

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        match = ROUTE.fullmatch(url.path)
        self.repo = repo = self.server.repos.get(match["id"]) if match else None
        if repo is None:
            return self.refuse(404)
        self.route = "listing" if match["listing"] else "file"
        repo.requests.append((self.route, self.path, dict(self.headers)))
        if repo.fault and repo.fault(self):
            return None
        if repo.token and f"m_session_id={repo.token}" not in self.headers.get("Cookie", ""):
            return self.refuse(403)
        self.commit = repo.branches.get({"master": "main", "main": None}.get(query["Revision"], query["Revision"]))
        if self.commit is None:
            return self.refuse(404)
        files = repo.commits[self.commit]
        if self.route == "file":
            return self.file(files, query["FilePath"])
        rows = list(_rows(files, query.get("Root"), query["Recursive"] == "True"))
        return self.reply(200, {"Code": 200, "Success": True, "Data": {"Files": rows[: repo.page]}})

    def refuse(self, status):
        return self.reply(status, {"Code": status, "Success": False, "Message": "refused"})


def _rows(files, root, recursive):
    prefix = f"{root}/" if root else ""
    folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
    for path in sorted({*files, *folders}):
        if path.startswith(prefix) and (recursive or "/" not in path.removeprefix(prefix)):
            row = {"Path": path, "Name": path.rpartition("/")[2], "Type": "tree", "Size": 0, "Sha256": ""}
            if path in files:
                row |= {"Type": "blob", "Size": len(files[path]), "Sha256": hashlib.sha256(files[path]).hexdigest()}
            yield row


MODELSCOPE = LoopbackHub(ModelScopeHandler)
