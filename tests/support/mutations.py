"""Single changes to a repo on disk, of the kinds that no rule may crash on."""

import json
import math
from contextlib import contextmanager

from repolint.formats.safetensors import BITS, METADATA

REMOVED, FOLDER = object(), object()
VALUES = [
    *(None, True, False, 0, 1, -1, 2**31, 2**64, -(10**400), 10**400, 0.0, 0.5, -1.5, 1e308, math.inf, math.nan),
    *("", " ", "0", "x", ".", "..", "/", "a.b--c.d", "(", "{{", "\0", "a\nb", "\ud800", "\xb2", "9" * 5000),
    *([], [None], [[]], [{}], [0], [-1, 0], [10**400], ["x"], ["", ""], [None, "x"], [[1], [2]], [0.5, True, "x"]),
    *({}, {"": None}, {"x": []}, {"x": {}}, {"0": 0}, {"type": [], "name": {}, "content": 0}),
]
SHAPES = [[], [0], [1], [7], [0, 0], [1, 2, 1, 2, 1], [2, 0, 1, 1, 1]]
NAMES = ["", ".", "weight", "0", "x.{}", "{}.", "{}.0", "layers.99999999999.{}", "layers.\xb2.{}", "{}\nx"]
CARD_KEYS = [
    *("license", "license_name", "base_model", "tags", "datasets", "language", "pipeline_tag", "library_name"),
    *("model-index", "prior"),
]
YAML_ONLY = ["2024-01-31", "no", ".nan", "!!set {a}", "!!binary YQ==", "{1: 2, null: 3}", "0x" + "f" * 5000]
LONG = 8  # a vocabulary's entries are alike, and would crowd out every other place


def mutations(folder, random):
    """Endless (description, path, new content), of which most change a JSON value."""
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
    documents = {path: data for path, file in files.items() if path.endswith(".json") and (data := _json(file))}
    places = [(path, keys) for path, data in documents.items() for keys in _places(json.loads(data), random)]
    headers = {path: rows for path, file in files.items() if path.endswith(".safetensors") and (rows := _header(file))}
    while True:
        luck = random.random()
        if luck < 0.7 and places:
            path, keys = random.choice(places)
            what, content = _changed_json(documents[path], keys, random)
        elif luck < 0.75:
            path, (what, content) = "README.md", _card(random)
        elif luck < 0.9 and headers:
            path = random.choice(list(headers))
            what, content = _changed_tensor(headers[path], random)
        else:
            path = random.choice(list(files))
            what, content = _changed_file(files[path].read_bytes(), random)
        yield f"{path}: {what}", path, content


@contextmanager
def applied(file, content):
    original = file.read_bytes() if file.exists() else None
    file.unlink(missing_ok=True)
    if content is FOLDER:
        file.mkdir()
    elif content is not REMOVED:
        file.write_bytes(content)
    try:
        yield
    finally:
        if content is FOLDER:
            file.rmdir()
        file.unlink(missing_ok=True)
        if original is not None:
            file.write_bytes(original)


def _json(file):
    try:
        return json.dumps(json.loads(file.read_bytes()))
    except ValueError:
        return None


def _header(file):
    data = file.read_bytes()
    try:
        rows = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        return {name: (row["dtype"], row["shape"]) for name, row in rows.items() if name != METADATA}
    except ValueError:
        return None


def _places(value, random, keys=()):
    yield keys
    children = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if len(children) > LONG and len({type(value[child]) for child in children}) == 1:
        children = random.sample(children, 2)
    for child in children:
        yield from _places(value[child], random, (*keys, child))


def _changed_json(text, keys, random):
    root = holder = [json.loads(text)]
    *parents, last = (0, *keys)
    for key in parents:
        holder = holder[key]
    if keys and random.random() < 0.1:
        del holder[last]
        return f"{list(keys)} removed", json.dumps(root[0]).encode()
    holder[last] = value = random.choice(VALUES)
    return f"{list(keys)} = {value!a:.60}", json.dumps(root[0], indent=1).encode()


def _card(random):
    line = f"{random.choice(CARD_KEYS)}: {random.choice([*map(json.dumps, VALUES), *YAML_ONLY])}"
    return line[:80], f"---\n{line}\n---\n".encode()


def _changed_tensor(tensors, random):
    tensors = dict(tensors)
    name = random.choice(list(tensors))
    dtype, shape = tensors.pop(name)
    what = random.choice(["dropped", "renamed", "reshaped", "reshaped"])
    if what == "renamed":
        tensors[new := random.choice(NAMES).format(name)] = dtype, shape
        what += f" to {new!a}"
    elif what == "reshaped":
        tensors[name] = dtype, (new := random.choice(SHAPES))
        what += f" to {new}"
    rows, end = {METADATA: {"format": "pt"}}, 0
    for key, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * BITS[dtype] // 8
        rows[key] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(rows).encode()
    header += b" " * (-len(header) % 8)
    return f"{name} {what}", len(header).to_bytes(8, "little") + header + bytes(end)


def _changed_file(data, random):
    cut = random.randrange(len(data) + 1)
    return random.choice(
        [
            ("removed", REMOVED),
            ("turned into a folder", FOLDER),
            ("emptied", b""),
            (f"cut at byte {cut}", data[:cut]),
            ("filled with noise", random.randbytes(min(len(data), 4096))),
            (f"given noise at byte {cut}", data[:cut] + random.randbytes(2) + data[cut + 2 :]),
        ]
    )
