"""Limits on a whole repo. A limit on each file is not enough, since a repo may hold any number of files."""

from repolint import limits
from repolint.vocabulary import ReadError
from repolint.wording import size


class Pool:
    """An amount that a repo's files share. `worded` completes "the limit of …"."""

    def __init__(self, amount: float, worded: str) -> None:
        self.left, self.worded = amount, worded

    def spend(self, path: str, amount: float) -> None:
        """What is refused is not charged, so a smaller file after it is still read."""
        self.afford(path, amount)
        self.left -= amount

    def afford(self, path: str, amount: float = 0) -> None:
        if amount > self.left:
            raise ReadError(f"{path} takes the repo past the limit of {self.worded}")


class Budget:
    """What reading one repo's files may still cost."""

    def __init__(self) -> None:
        self.opcodes = Pool(limits.PICKLE_OPCODES, f"{limits.PICKLE_OPCODES:,} pickle opcodes")
        self.pickled = Pool(limits.PICKLED_BYTES, f"{size(limits.PICKLED_BYTES)} of pickles")


def template_time() -> Pool:
    return Pool(limits.TEMPLATE_SECONDS, f"{limits.TEMPLATE_SECONDS:g} seconds for all its chat templates")
