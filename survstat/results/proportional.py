"""What the fits share whose hazard or odds are a baseline times the exponential of a linear predictor."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd

from survstat.data.rows import Rows, codes_of
from survstat.data.types import Data
from survstat.results.fit import Env, Fit


class ProportionalFit(Fit):
    """A fit whose "risk" is the exponential of its linear predictor, "lp"."""

    _own_types: ClassVar[tuple[str, ...]] = ("lp",)

    @abstractmethod
    def _scores(self, rows: Rows) -> np.ndarray:
        """The linear predictor."""

    def _unstratified_rows_of(self, newdata: Data | None, env: Env) -> Rows:
        """As `_rows_of`, for a prediction that is the same in every stratum, so that `newdata` need not name one."""
        if newdata is None:
            return self._rows_of(None, env)
        terms = self.design.expanded
        specials = {name: nodes for name, nodes in terms.specials.items() if name != "strata"}
        unused = {node.text for node in terms.specials.get("strata", ())}
        unused -= {label for term in terms.terms for label in term.variables}
        variables = {label: node for label, node in terms.variables.items() if label not in unused}
        codings = {label: coding for label, coding in self.design.codings.items() if label not in unused}
        terms = replace(terms, specials=specials, variables=variables)
        return self._apply(replace(self.design, expanded=terms, codings=codings), newdata, env)

    def _risk(self, rows: Rows) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self._scores(rows))

    def _ranking(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        # The risk would tie scores that overflow.
        return self._scores(rows), codes_of(rows.strata)

    def _predict_own(self, rows: Rows, type: str) -> pd.Series:
        return pd.Series(self._scores(rows), rows.index, name=type)
