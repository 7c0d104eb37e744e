"""A checkpoint's tensors, grouped by their names without numbers: `layers.#.mlp.up_proj.weight`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from repolint.formats import Tensor
from repolint.repo.checkpoint import Checkpoint
from repolint.repo.model import Repo, view

# It starts with a digit and looks back after it, which lets the search skip ahead.
NUMBER = r"[0-9](?<![^.\0].)[0-9]{0,8}(?![^.\0])"
# Any other dtype may hold several values in each element.
UNPACKED = ("F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2")
Members = dict[int, dict[str, Tensor]]


class Layout:
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = tensors
        self.groups: dict[str, list[str]] = defaultdict(list)
        names = [name for name in tensors if "\0" not in name and "#" not in name]
        for name, folded in zip(names, re.sub(NUMBER, "#", "\0".join(names)).split("\0"), strict=False):
            self.groups[folded].append(name)
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        for module in {_module(folded) for folded in self.groups}:
            self._by_ending[module.rpartition(".")[2]].append(module)
        self._stacks: dict[str, dict[str, Members]] = {}

    def homes(self, names: Iterable[str]) -> list[str]:
        """The prefixes under which most of a model's modules lie; none unless a third of them do."""
        modules = {_module(name) for name in names}
        votes = Counter(
            held.removesuffix(module)
            for module in modules
            for held in self._by_ending.get(module.rpartition(".")[2], ())
            if held == module or held.endswith(f".{module}")
        )
        most = max(votes.values(), default=0)
        return sorted(home for home, found in votes.items() if found == most and 3 * found >= len(modules))

    def sides(self, folded: str, axis: int) -> dict[int, str]:
        """The lengths of one axis, each with a tensor that has it. Packed tensors and placeholders tell nothing."""
        names = self.groups.get(folded, [])[::-1]
        distinct = dict(zip(map(self.tensors.__getitem__, names), names, strict=True))
        return {
            shape[axis]: name
            for (dtype, shape), name in distinct.items()
            if dtype in UNPACKED and axis < len(shape) and all(shape) and shape[1:] != (1,)
        }

    def stacks(self, folded: str) -> dict[str, Members]:
        """Each stack that `layers.#.experts.` stands for, with its members' tensors by number."""
        if folded not in self._stacks:
            found: dict[str, Members] = defaultdict(dict)
            by_member: dict[str, dict[str, Tensor]] = defaultdict(dict)
            depth = folded.count(".")
            for group, names in self.groups.items():
                if not group.startswith(f"{folded}#."):
                    continue
                ending = group[len(folded) + 2 :]
                for name in names:
                    rest = name.split(".", depth + 1)[-1] if "#" in ending else ending
                    by_member[name[: -len(rest) - 1]][rest] = self.tensors[name]
            for member, tensors in by_member.items():
                prefix, _, number = member.rpartition(".")
                found[prefix].setdefault(int(number), {}).update(tensors)
            self._stacks[folded] = dict(found)
        return self._stacks[folded]


def layout_of(repo: Repo, checkpoint: Checkpoint) -> Layout:
    if checkpoint not in (known := _layouts(repo)):
        known[checkpoint] = Layout(checkpoint.tensors or {})
    return known[checkpoint]


@view
def _layouts(repo: Repo) -> dict[Checkpoint, Layout]:
    return {}


def _module(name: str) -> str:
    """Quantizers rename a module's tensors, but not the module."""
    return name.rpartition(".")[0] or name
