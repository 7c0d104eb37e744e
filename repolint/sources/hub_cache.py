"""A Hub repo in offline mode, read from what huggingface_hub has cached."""

import re
from collections.abc import Iterable
from pathlib import Path

from huggingface_hub import constants, get_cached_repo_tree
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from repolint.paths import leaves_folder
from repolint.sources.folder import Folder
from repolint.vocabulary import Entry, ReadError, Span, Withheld


class HubCache:
    def __init__(self, repo_id: str, revision: str | None) -> None:
        home = Path(constants.HF_HUB_CACHE) / f"models--{repo_id.replace('/', '--')}"
        commit = revision or "main"
        if not leaves_folder(commit) and (ref := home / "refs" / commit).is_file():
            commit = ref.read_text(encoding="utf-8", errors="replace").strip()
        if not re.fullmatch(r"[0-9a-f]{40}", commit) or not (home / "snapshots" / commit).is_dir():
            raise ReadError(f"offline mode is on (HF_HUB_OFFLINE) and {repo_id} is not in the cache")
        self.revision = commit
        self._snapshot = Folder(home / "snapshots" / commit)
        self.files = dict(self._snapshot.files)
        try:
            listed = {file.path: Entry(file.size) for file in get_cached_repo_tree(repo_id, revision=commit)}
        except CachedRepoTreeNotFoundError:
            listed = {}
        self.files = listed | self.files
        # Only some downloads store the listing. Without it, a file that is not here may yet be in the repo.
        self.knows_every_name = bool(listed)

    def read(self, span: Span) -> bytes:
        if span.path not in self._snapshot.files:
            raise Withheld("offline mode is on and the file is not in the cache")
        return self._snapshot.read(span)

    def prefetch(self, spans: Iterable[Span]) -> None:
        pass

    def branches(self) -> None:
        return None

    def local_file(self, path: str) -> Path | None:
        return self._snapshot.local_file(path) if path in self._snapshot.files else None
