"""A record of what new data holds that the fit never saw, for models that predict in spite of it."""

from dataclasses import dataclass, field

import numpy as np

from survstat.data.columns import list_some

_MOST_NAMED = 5  # variables in a warning


@dataclass
class Unseen:
    """Filled in as new data is read.

    Attributes
    ----------
    levels : dict of str to ndarray of bool
        By variable, the rows with a new level.
    examples : dict of str to str
        The first such level of each.
    missing : dict of str to ndarray of bool
        By variable, the rows that lack a value which every row of the fit had.
    """

    levels: dict[str, np.ndarray] = field(default_factory=dict)
    examples: dict[str, str] = field(default_factory=dict)
    missing: dict[str, np.ndarray] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.levels or self.missing)

    def add_level(self, name: str, rows: np.ndarray, example: str) -> None:
        self.levels[name] = self.levels.get(name, False) | rows
        self.examples.setdefault(name, example)

    @property
    def rows(self) -> np.ndarray:
        """A mask of those that have either."""
        return np.any([*self.levels.values(), *self.missing.values()], axis=0)

    def describe(self) -> str:
        parts = [
            f"{name} has a new level, such as {self.examples[name]!r:.40}, in {rows.sum():,}"
            for name, rows in self.levels.items()
        ]
        parts += [f"{name} is missing in {rows.sum():,}" for name, rows in self.missing.items()]
        return list_some(parts, _MOST_NAMED)
