"""How a fit was made, so that it can be made again from other rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Recipe:
    """A fitter and what it was given, but for the data. `selection.Refitter.of` follows it. No file has it.

    Attributes
    ----------
    fitter : callable
    formula : str or list of str
    options : mapping
        The arguments that were given and bear on the result. `env` has only what the formulas took from it.
    """

    fitter: Callable[..., Any]
    formula: Any
    options: Mapping[str, Any]

    def changed(self, **options: Any) -> Recipe:
        """The recipe with other values for some options."""
        return replace(self, options={**self.options, **options})

    def __deepcopy__(self, memo: dict[int, Any]) -> Recipe:
        return self

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A fit must pickle and open anywhere, even if it was given a function or a table. It then loses its recipe."""
        return (Recipe, (self.fitter, self.formula, self.options)) if _is_plain(self.options) else (type(None), ())


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or np.isscalar(value) or isinstance(value, np.ndarray | pd.Series | range)
