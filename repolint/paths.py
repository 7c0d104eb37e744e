"""Paths inside a repo: relative, with forward slashes, and "" for the root."""


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def leaves_folder(path: str) -> bool:
    """Whether a path from a repo's file is absolute or climbs, on any system."""
    return path.startswith(("/", "\\")) or path[1:3] in (":/", ":\\") or ".." in path.replace("\\", "/").split("/")


def normal(path: str) -> str:
    return "/".join(piece for piece in path.split("/") if piece not in ("", "."))
