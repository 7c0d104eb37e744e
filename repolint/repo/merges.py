"""A BPE tokenizer's merges, against its vocabulary."""

from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from repolint.formats import tokenizer_json
from repolint.repo.token_ids import TokenIds, text
from repolint.vocabulary import Location
from repolint.wording import shown

LONGEST_WORD = 24
SAMPLE = 2000


class Merges(NamedTuple):
    ids: TokenIds
    rows: list[Any]
    name: str
    prefix: str = ""  # what marks a piece that continues a word

    def at(self, position: int | None = None) -> Location:
        part, full = self.ids.tokenizer.part, self.ids.tokenizer.full
        if self.name == "tokenizer.json" and full:
            return full.at("model", "merges", *([] if position is None else [position]))
        if position is None:
            return Location(part.path(self.name))
        return Location(part.path(self.name), position + 1, 1, len(self.rows[position]) or 1, self.rows[position])

    def first_fault(self) -> tuple[int, str] | None:
        if self._is_plainly_sound():
            return None
        vocab, skip = self.ids.base, len(self.prefix)
        one_form = not self.ids.tokenizer.traits.get("rebuilds")
        form = type(self.rows[0]) if self.rows else str
        for position, row in enumerate(self.rows):
            pair = row.split(" ") if type(row) is str else row
            try:
                left, right = pair
                if left in vocab and right in vocab and left + right[skip:] in vocab:
                    if one_form and type(row) is not form:
                        return position, "mixes merges that are strings with merges that are pairs"
                    continue
                absent = next(token for token in (left, right, left + right[skip:]) if token not in vocab)
                cause = f"has a merge that needs {shown(absent)}, which is not in the vocabulary"
            except (TypeError, ValueError, KeyError):
                cause = f"has {shown(row)} where a merge of two tokens belongs"
            if not (type(row) is str and row.startswith("#version")):
                return position, cause
        return None

    def _is_plainly_sound(self) -> bool:
        """The fast way. A trainer numbers tokens in the order of their merges, which spares looking each one up."""
        vocab, rows = self.ids.base, self.rows
        if self.prefix or set(map(type, rows)) != {list}:
            return False
        try:
            expected = chain(islice(vocab, vocab["".join(rows[0])], None), repeat(None))
            for (left, right), token in zip(rows, expected, strict=False):
                if left not in vocab or right not in vocab or (left + right != token and left + right not in vocab):
                    return False
        except (KeyError, TypeError, ValueError):
            return False
        return True

    def unreachable(self) -> list[str]:
        """Words of the vocabulary that no merge makes, if that is so of more than a quarter of those we sample."""
        vocab = self.ids.base
        if len(self.rows) > 0.8 * len(vocab) or self.prefix:
            return []
        rows = [row for row in self.rows if isinstance(row, str | list)]
        made = {row.replace(" ", "") if isinstance(row, str) else "".join(map(str, row)) for row in rows}
        words = [word for word in vocab if 1 < len(word) <= LONGEST_WORD and word.isalpha()]
        joined = [
            word
            for word in words[:: len(words) // SAMPLE + 1]
            if word not in self.ids.spelt
            and any(word[:cut] in vocab and word[cut:] in vocab for cut in range(1, len(word)))
        ]
        lost = [word for word in joined if word not in made]
        return lost if len(lost) > max(1, len(joined) / 4) else []


def merges_of(ids: TokenIds) -> Merges | None:
    tokenizer = ids.tokenizer
    if not ids.exact or tokenizer.traits.get("model", "BPE") != "BPE":
        return None
    if (full := tokenizer.full) and tokenizer_json.algorithm(full) == "BPE":
        rows, prefix = full.get("model", "merges"), full.string("model", "continuing_subword_prefix") or ""
        return Merges(ids, rows, "tokenizer.json", prefix) if isinstance(rows, list) else None
    if "merges.txt" not in tokenizer.sources:
        return None
    if not tokenizer.part.files.size(tokenizer.part.path("merges.txt")):
        return Merges(ids, [], "merges.txt")
    if lines := text(tokenizer.part, "merges.txt"):
        return Merges(ids, lines.replace("\r\n", "\n").removesuffix("\n").split("\n"), "merges.txt")
    return None
