"""Lands a checked plan as one commit, and finds out what happened if that goes wrong."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError

from repolint.sources.hub import Hub
from repolint.upload.plan import Plan
from repolint.version import __version__
from repolint.vocabulary import ReadError, TargetNotFound
from repolint.wording import listed

# Files up to this size may travel inside the commit request, so they are read once, before the last look at them.
INLINE_BYTES = 10 * 2**20
INLINE_TOTAL = 2**30


@dataclass(frozen=True)
class Result:
    outcome: str  # committed, unchanged, planned, blocked or failed
    message: str
    commit: str | None = None
    url: str | None = None


class Stop(Exception):
    pass


class Commit:
    def __init__(self, plan: Plan, announce: Callable[[str], None]) -> None:
        self._plan, self._announce = plan, announce
        self._api = HfApi(library_name="repolint", library_version=__version__)
        self._parent = plan.parent
        self._made: str | None = None  # what we created, to own up to if nothing follows
        self._additions: list[CommitOperationAdd] = []
        self._asked_to_commit = False

    def land(self) -> Result:
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its retry notes quote signed addresses
        try:
            self._read_files()
            self._make_room()
            return self._verified(self._send())
        except KeyboardInterrupt:
            return self._aftermath("it was interrupted")
        except Stop as stop:
            return self._aftermath(str(stop))
        except (OSError, ReadError, RuntimeError, TargetNotFound, ValueError, httpx2.HTTPError) as error:
            return self._aftermath(_cause(error))

    def _read_files(self) -> None:
        room = INLINE_TOTAL
        for path, (file, entry) in self._plan.added.items():
            inline = entry.size <= min(INLINE_BYTES, room)
            room -= entry.size * inline
            self._additions.append(CommitOperationAdd(path, file.read_bytes() if inline else str(file)))
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        if changed := self._plan.changed_file():
            raise Stop(f"{changed} changed after it was checked; run the upload again")

    def _make_room(self) -> None:
        plan, order = self._plan, self._plan.order
        if plan.remote is None:
            self._api.create_repo(order.repo_id, private=order.private or None)
            self._made = f"the new repo {order.repo_id} is left empty"
            fresh = Hub(order.repo_id, None)
            if fresh.files.keys() - {".gitattributes"}:
                raise Stop("someone else has pushed to the new repo")
            self._parent = fresh.revision
        if plan.is_new_branch:
            self._api.create_branch(order.repo_id, branch=plan.branch, revision=self._parent)
            self._made = self._made or f"the new branch {plan.branch} is left as a copy of main"

    def _send(self) -> Any:
        order = self._plan.order
        place: dict[str, Any] = {"revision": order.revision, "create_pr": order.create_pr}
        self._announce("sending the files")
        self._api.preupload_lfs_files(order.repo_id, self._additions, free_memory=False, **place)
        self._require_unchanged()
        if refused := [item.path_in_repo for item in self._additions if getattr(item, "_should_ignore", False)]:
            raise Stop(f"the Hub would ignore {listed(refused)}, which the check counted on; see .gitignore")
        operations: list[Any] = [*(CommitOperationDelete(path) for path in self._plan.deleted), *self._additions]
        self._asked_to_commit = True
        message = order.commit_message or "Upload with repolint"
        return self._api.create_commit(
            order.repo_id, operations, commit_message=message, parent_commit=self._parent, **place
        )

    def _verified(self, info: Any) -> Result:
        name, url = self._plan.order.repo_id, info.pr_url or info.commit_url
        try:
            wrong = self._differences(Hub(name, info.oid))
        except (ReadError, TargetNotFound) as error:
            return Result(
                "failed", f"commit {info.oid[:7]} was made, but could not be verified: {error}", info.oid, url
            )
        if wrong:
            return Result(
                "failed", f"commit {info.oid[:7]} differs from what was checked, in {listed(wrong)}", info.oid, url
            )
        if info.oid == self._parent:
            return Result("unchanged", f"{name} already has these files, so no commit was made", info.oid, url)
        return Result("committed", f"committed {info.oid[:7]} and verified it: {url}", info.oid, url)

    def _differences(self, now: Hub) -> list[str]:
        """Paths at which a commit is not what the plan foresaw. The Hub may add patterns to .gitattributes."""
        planned = self._plan.source().files
        sent = {item.path_in_repo: item for item in self._additions}
        wrong = []
        for path in sorted((planned.keys() | now.files.keys()) - {".gitattributes"}):
            there = now.files.get(path)
            if (
                there is None
                or path not in planned
                or there.content_id
                != (_content_id(sent[path], there.content_id) if path in sent else planned[path].content_id)
            ):
                wrong.append(path)
        return wrong

    def _aftermath(self, cause: str) -> Result:
        """A reply can be lost after the commit was made, so the branch has the last word."""
        plan, left = self._plan, f"; {self._made}" if self._made else ""
        if not self._asked_to_commit:
            return Result("failed", f"nothing was committed: {cause}{left}")
        if plan.order.create_pr:
            return Result(
                "failed", f"{cause}; {plan.branch} is untouched, but see whether a pull request was opened{left}"
            )
        try:
            now = Hub(plan.order.repo_id, plan.branch)
        except (ReadError, TargetNotFound) as error:
            return Result("failed", f"{cause}, and we cannot tell whether the commit was made: {error}")
        if now.revision == self._parent:
            return Result("failed", f"nothing was committed: {cause}{left}")
        if self._differences(now):
            moved = f"{plan.branch} moved to {now.revision[:7]} after the check"
            return Result("failed", f"nothing was committed: {moved}; run the upload again")
        url = f"{self._api.endpoint}/{plan.order.repo_id}/commit/{now.revision}"
        return Result(
            "committed",
            f"the reply was lost, but commit {now.revision[:7]} is there and verified: {url}",
            now.revision,
            url,
        )


def _content_id(addition: CommitOperationAdd, like: str | None) -> str:
    """An LFS file is known by its SHA-256, and another by git's hash of the blob."""
    if len(like or "") == 64:
        return addition.upload_info.sha256.hex()
    with addition.as_file() as file:
        return hashlib.sha1(b"blob %d\0" % addition.upload_info.size + file.read(), usedforsecurity=False).hexdigest()


def _cause(error: BaseException) -> str:
    """In our own words: the client's quote addresses, some of which are signed."""
    inner: BaseException | None = error
    while inner is not None and not isinstance(inner, HfHubHTTPError | httpx2.HTTPError):
        inner = inner.__cause__
    if isinstance(error, ValueError) and "Invalid metadata" in str(error):
        return f"the Hub refuses the card ({' '.join(str(error).split())[:300]})"
    if isinstance(inner, HfHubHTTPError):
        status, said = inner.response.status_code, (inner.server_message or "").partition("\n")[0][:200]
        if status in (401, 403):
            return "the Hub refused the token; it needs write access (HF_TOKEN, or `hf auth login`)"
        if status == 409:
            return "the repo or branch exists, and was not there for the check"
        return f"the Hub answered {status}{f' ({said})' if said else ''}"
    if inner is not None:
        return "the connection broke"
    return f"{error.strerror}" if isinstance(error, OSError) else str(error).partition("\n")[0][:200]
