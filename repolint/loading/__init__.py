"""Pure resolvers: from a listing and a request to the files that a library would pick, or to its failure."""

from enum import Enum, auto
from typing import NamedTuple


class Cause(Enum):
    NO_WEIGHTS = auto()
    BAD_EXPLICIT_NAME = auto()  # `transformers_weights` in the config
    NO_SUCH_VARIANT = auto()
    NOT_ALL_SAFETENSORS = auto()
    NAME_WITHOUT_DOT = auto()


class Choice(NamedTuple):
    """The weights file or shard index that a loader opens."""

    entry: str
    sharded: bool = False
    legacy: bool = False


class Failure(NamedTuple):
    cause: Cause
    paths: tuple[str, ...] = ()  # what the loader looked for, or what it tripped over
