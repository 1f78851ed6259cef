"""What the results of survfit and mcf share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from survstat.curves.bands import normal_quantile
from survstat.data.rows import Rows
from survstat.models.survfit.groups import Groups
from survstat.results.codecs import ListOf, Number, Text
from survstat.results.fit import Fit
from survstat.results.saving import Reader, saved


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupedFit(Fit):
    """A curve for each group that the formula's variables make. The design has those groups as its strata."""

    conf_int: float = field(metadata=saved(Number()))
    _formula: str = field(metadata=saved(Text()))  # as the user wrote it; the design spells the groups as strata()
    _terms: tuple[str, ...] = field(metadata=saved(ListOf(Text())))

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._formula

    @property
    def terms(self) -> list[str]:
        """The variables that make the groups."""
        return list(self._terms)

    @property
    def strata(self) -> list[str]:
        """The labels of the groups. A single curve is "all"."""
        return list(self.design.strata_levels or ["all"])

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self.strata, self._terms)

    @property
    def _z(self) -> float:
        return normal_quantile("conf_int", self.conf_int)

    def _ranking(self, rows: Rows) -> tuple[np.ndarray, None]:
        return self._risk(rows), None

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        normal_quantile("conf_int", self.conf_int)
