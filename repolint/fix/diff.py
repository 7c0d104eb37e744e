"""An edit as `--dry-run` shows it."""

import difflib
import json
from pathlib import Path

from repolint.edits import AddLines, Edit, Rename, RenameTensors
from repolint.wording import count

SHOWN_LINES = 40
LONGEST_LINE = 200


def describe(root: Path, edit: Edit) -> list[str]:
    if isinstance(edit, Rename):
        return [f"rename {edit.path} -> {edit.new_path}"]
    if isinstance(edit, RenameTensors):
        old, new = next(iter(edit.names.items()), ("", ""))
        return [f"rename {count(edit.names, 'tensor')} in {edit.path}, such as", f"-{old}", f"+{new}"]
    if isinstance(edit, AddLines):
        return [f"add to {edit.path}", *(f"+{line}" for line in edit.lines)]
    file = root / edit.path
    if not file.resolve().is_relative_to(root):
        return [f"replace the link {edit.path} with a corrected copy"]
    data = file.read_bytes() if file.is_file() else b""
    encoding = json.detect_encoding(data)
    before, after = data.decode(encoding, "replace").splitlines(), edit.text.splitlines()
    lines = [f"re-encode {edit.path} as UTF-8 without a byte order mark"] * (encoding != "utf-8")
    lines += difflib.unified_diff(before, after, f"a/{edit.path}", f"b/{edit.path}", lineterm="", n=1)
    rest = [f"and {count(lines[SHOWN_LINES:], 'more line')}"] * (len(lines) > SHOWN_LINES)
    return [line[:LONGEST_LINE] for line in lines[:SHOWN_LINES]] + rest
