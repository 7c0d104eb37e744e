"""What lies in a binary file's place when its download or upload went wrong."""

from repolint.formats import Malformed, impostors
from repolint.sources.lfs import lfs_pointer


def stand_in(head: bytes, size: int) -> Malformed | None:
    if not size:
        return Malformed("is empty", "upload or copy the file again")
    if lfs_pointer(head, size):
        remedy = "in a clone, run `git lfs pull`; if the pointer itself was uploaded, upload the real file"
        return Malformed("is a Git LFS pointer, not the file", remedy)
    if impostors.is_server_reply(head[:256]):
        return Malformed("is a server's error page", "download it again, from a /resolve/ address")
    return None
