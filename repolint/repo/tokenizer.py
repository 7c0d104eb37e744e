"""A tokenizer's vocabulary and special tokens, as the loader assembles them from its files."""

from functools import cached_property
from typing import Any, NamedTuple

from repolint.catalog import Role
from repolint.formats.json_file import JsonFile
from repolint.repo.model import Repo, view
from repolint.repo.part import Part
from repolint.vocabulary import Location


class Token(NamedTuple):
    """A token, and where a file spells it."""

    text: str
    file: JsonFile
    keys: tuple[str | int, ...]

    @property
    def at(self) -> Location:
        return self.file.at(*self.keys)


class Tokenizer:
    def __init__(self, part: Part, model: Part | None) -> None:
        self.part = part
        self.model = model  # the model that reads its ids, if the repo has it

    @property
    def config(self) -> JsonFile | None:
        return self.part.config

    @cached_property
    def vocabulary(self) -> dict[str, Any] | None:
        """Ids by token, without the added ones. None where it is unread, as in a SentencePiece model."""
        if self.part.has("tokenizer.json"):
            vocab = full.get("model", "vocab") if (full := self.part.json("tokenizer.json")) else None
            if isinstance(vocab, list):
                pieces = (row[0] if isinstance(row, list) and row else None for row in vocab)
                return {piece: number for number, piece in enumerate(pieces) if isinstance(piece, str)}
            return vocab if isinstance(vocab, dict) else None
        if self.part.has("vocab.json"):
            return file.mapping() if (file := self.part.json("vocab.json")) else None
        lines = self.part.files.data(self.part.path("vocab.txt"))
        if lines is None:
            return None
        words = lines.decode("utf-8", "replace").removesuffix("\n").split("\n")
        return {word.rstrip("\r"): number for number, word in enumerate(words)}

    @cached_property
    def added(self) -> dict[str, tuple[int, Token]]:
        """The added tokens, each with the id that its file gives it."""
        found: dict[str, tuple[int, Token]] = {}
        if not self._has_decoder and (legacy := self.part.json("added_tokens.json")):
            for text, number in legacy.mapping().items():
                if type(number) is int:
                    found[text] = number, Token(text, legacy, (text,))
        if config := self.config:
            for key in config.mapping("added_tokens_decoder"):
                if (
                    key.isdecimal()
                    and len(key) < 19
                    and (content := config.string("added_tokens_decoder", key, "content"))
                ):
                    found[content] = int(key), Token(content, config, ("added_tokens_decoder", key, "content"))
        if full := self.part.json("tokenizer.json"):
            for position in range(len(full.sequence("added_tokens"))):
                content, number = (full.get("added_tokens", position, key) for key in ("content", "id"))
                if isinstance(content, str) and type(number) is int:
                    found[content] = number, Token(content, full, ("added_tokens", position, "content"))
        return found

    def id_of(self, text: str) -> int | None:
        if text in self.added:
            return self.added[text][0]
        return number if type(number := (self.vocabulary or {}).get(text)) is int else None

    def special(self, name: str) -> Token | None:
        """A special token such as "eos_token", if a file names it. The class's own default is not looked up."""
        legacy = None if self._has_decoder else self.part.json("special_tokens_map.json")
        for file in (legacy, self.config):
            if file and name in file.mapping():
                text = file.string(name) or file.string(name, "content")
                return Token(text, file, (name,)) if text else None
        return None

    @property
    def _has_decoder(self) -> bool:
        """With this field in the config, the loader passes over the two legacy files."""
        return self.config is not None and "added_tokens_decoder" in self.config.mapping()


@view
def tokenizers(repo: Repo) -> list[Tokenizer]:
    models = repo.parts_of(Role.TRANSFORMERS_MODEL)

    def reader_of(part: Part) -> Part | None:
        if repo.pipeline:
            return next(
                (model for model in models if model.name == part.name.replace("tokenizer", "text_encoder")), None
            )
        return next((model for model in models if model.folder == part.folder), None)

    return [Tokenizer(part, reader_of(part)) for part in repo.parts_of(Role.TOKENIZER)]
