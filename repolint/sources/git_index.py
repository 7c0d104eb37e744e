"""What `git commit` would record, or once did, with the content behind Git LFS pointers where that is at hand."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from repolint import limits
from repolint.sources.folder import read_span
from repolint.sources.lfs import POINTER_BYTES, Pointer, lfs_pointer
from repolint.vocabulary import Entry, InGit, ReadError, Span, TargetNotFound, UsageError, Withheld

SUBMODULE = b"160000"
BATCH_BYTES = 16 * 2**20
HASHED_BYTES = 256 * 2**20


class GitIndex:
    def __init__(self, folder: Path, revision: str | None = None) -> None:
        """The index, or with a revision that commit's tree."""
        self._folder, self._environment = folder, _environment()
        try:
            common = self._git("rev-parse", "--git-common-dir").rstrip(b"\r\n")
        except ReadError as error:
            raise UsageError(f"{f'@{revision}' if revision else '--staged'} needs a git checkout: {error}") from None
        storage = self._git("config", "--default", "lfs", "--get", "lfs.storage").rstrip(b"\r\n")
        self._store = folder / os.fsdecode(common) / os.fsdecode(storage) / "objects"
        self.revision = self._commit(revision) if revision else None
        self._changed = {} if self.revision else self._working_changes()
        self._blobs, covered = self._tree(self.revision) if self.revision else self._index()
        if revision:
            if not self._blobs:
                raise TargetNotFound(f"the git revision {revision} has no files in {folder}")
            self._changed = dict.fromkeys(self._blobs, b"M")  # any working file may differ from it
        sizes = self._git("cat-file", "--batch-check=%(objectsize)", given=b"\n".join(self._blobs.values())).split()
        if b"missing" in sizes:
            raise ReadError("git lacks the content of some files in this clone")
        self._sizes = dict(zip(self._blobs, map(int, sizes), strict=True))
        self._held: dict[str, bytes] = {}
        self._hold(path for path, size in self._sizes.items() if size < POINTER_BYTES)
        self._pointers = {
            path: pointer for path, data in self._held.items() if (pointer := lfs_pointer(data, len(data)))
        }
        self._located: dict[str, Path | None] = {}
        self.files = {
            path: Entry(
                self._pointers[path].size if path in self._pointers else size,
                git=InGit(is_pointer=path in self._pointers, is_covered=path in covered),
            )
            for path, size in self._sizes.items()
        }

    def read(self, span: Span) -> bytes:
        if span.path in self._pointers:
            if (file := self.local_file(span.path)) is None:
                raise Withheld("the Git LFS content is not in this clone", blocks=False)
            return read_span(file, span)
        if self._sizes[span.path] > BATCH_BYTES:
            return self._stream(span)
        self._hold([span.path])
        return self._held[span.path][span.start : span.start + span.length]

    def prefetch(self, spans: Iterable[Span]) -> None:
        try:
            self._hold(span.path for span in spans if self._sizes[span.path] <= BATCH_BYTES)
        except ReadError:
            return  # it is raised again for whoever needs a file

    def branches(self) -> None:
        return None

    def local_file(self, path: str) -> Path | None:
        if path not in self._located:
            pointer, working = self._pointers.get(path), self._folder / path
            if pointer is None:
                self._located[path] = None if path in self._changed or working.is_symlink() else working
            else:
                stored = self._store / pointer.oid[:2] / pointer.oid[2:4] / pointer.oid
                is_stored = _has_size(stored, pointer.size)
                self._located[path] = stored if is_stored else working if self._matches(path, pointer) else None
        return self._located[path]

    def _matches(self, path: str, pointer: Pointer) -> bool:
        """A working file that git finds unchanged is the one that was staged. Another is hashed, if that is quick."""
        if not _has_size(self._folder / path, pointer.size) or pointer.size == self._sizes[path]:
            return False
        if path not in self._changed:
            return True
        if pointer.size > HASHED_BYTES:
            return False
        try:
            with open(self._folder / path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == pointer.oid
        except OSError:
            return False

    def _commit(self, revision: str) -> str:
        try:
            return self._git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
        except ReadError:
            raise TargetNotFound(f"there is no git revision {revision} in {self._folder}") from None

    def _index(self) -> tuple[dict[str, bytes], set[str]]:
        blobs = self._list()
        return blobs, self._covered_by_lfs(blobs)

    def _tree(self, commit: str) -> tuple[dict[str, bytes], set[str]]:
        """Through an index of our own, which leaves the checkout as it is."""
        usual = self._environment
        with tempfile.TemporaryDirectory() as scratch:
            self._environment = usual | {"GIT_INDEX_FILE": os.path.join(scratch, "index")}
            try:
                self._git("-c", f"core.hooksPath={os.devnull}", "-c", "core.splitIndex=false", "read-tree", commit)
                return self._index()
            finally:
                self._environment = usual

    def _list(self) -> dict[str, bytes]:
        blobs = {}
        for row in self._git("ls-files", "--stage", "-z").split(b"\0")[:-1]:
            facts, _, name = row.partition(b"\t")
            (mode, blob, stage), path = facts.split(), os.fsdecode(name)
            if stage != b"0":
                raise ReadError(f"{path} has a merge conflict; resolve it first")
            # A file added with --intent-to-add is in the index and not in the commit.
            if mode != SUBMODULE and self._changed.get(path) != b"A":
                blobs[path] = blob
        if len(blobs) > limits.FILES:
            raise ReadError(f"the index holds more than the limit of {limits.FILES:,} files")
        return blobs

    def _working_changes(self) -> dict[str, bytes]:
        fields = self._git("diff-files", "--relative", "--name-status", "--ignore-submodules", "-z").split(b"\0")
        return {os.fsdecode(path): status for status, path in zip(fields[::2], fields[1::2], strict=False)}

    def _covered_by_lfs(self, blobs: Iterable[str]) -> set[str]:
        """By the staged .gitattributes: the user's global ones do not travel with the repo."""
        paths = b"".join(os.fsencode(path) + b"\0" for path in blobs)
        own = ("-c", f"core.attributesFile={os.devnull}")
        fields = self._git(*own, "check-attr", "--cached", "--stdin", "-z", "filter", given=paths).split(b"\0")
        return {os.fsdecode(path) for path, value in zip(fields[::3], fields[2::3], strict=False) if value == b"lfs"}

    def _hold(self, paths: Iterable[str]) -> None:
        if wanted := [path for path in dict.fromkeys(paths) if path not in self._held]:
            output = self._git("cat-file", "--batch", given=b"\n".join(self._blobs[path] for path in wanted))
            end = 0
            for path in wanted:
                start = output.index(b"\n", end) + 1
                self._held[path] = output[start : start + self._sizes[path]]
                end = start + self._sizes[path] + 1

    def _stream(self, span: Span) -> bytes:
        command = ["git", "cat-file", "blob", self._blobs[span.path].decode()]
        with subprocess.Popen(
            command, cwd=self._folder, env=self._environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as git:
            assert git.stdout is not None
            for start in range(0, span.start, BATCH_BYTES):
                git.stdout.read(min(BATCH_BYTES, span.start - start))
            data = git.stdout.read(span.length)
            git.kill()
        if len(data) != span.length:
            raise ReadError(f"git cannot read {span.path}")
        return data

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        # A checkout's own config could name a program to run as its file monitor.
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        try:
            done = subprocess.run(command, cwd=self._folder, input=given, capture_output=True, env=self._environment)
        except OSError as error:
            raise ReadError(f"cannot run git: {error.strerror}") from None
        if done.returncode:
            raise ReadError(f"git says: {done.stderr.decode(errors='replace').strip().partition(chr(10))[0]}")
        return done.stdout


def _environment() -> dict[str, str]:
    """A hook gets these relative to where it starts, and git runs in the target's folder."""
    places = {name: os.path.abspath(os.environ[name]) for name in ("GIT_INDEX_FILE", "GIT_DIR") if os.environ.get(name)}
    if "GIT_DIR" in places:
        places["GIT_WORK_TREE"] = os.path.abspath(os.environ.get("GIT_WORK_TREE", "."))
    return {**os.environ, **places}


def _has_size(file: Path, size: int) -> bool:
    try:
        return file.is_file() and file.stat().st_size == size
    except OSError:
        return False
