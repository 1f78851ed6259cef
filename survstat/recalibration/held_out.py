"""The rows on which a fit is corrected, and the base of the corrected fits."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from survstat._util.arguments import require_in_memory
from survstat._util.errors import InputError, warn
from survstat.curves import SurvivalCurves
from survstat.data.rows import Factor, Rows
from survstat.data.surv import Surv
from survstat.data.table import collected
from survstat.data.types import Data, PerRow
from survstat.metrics.sample import Sample, predictions_of
from survstat.results.counts import Counts
from survstat.results.fit import Env, Fit
from survstat.results.nested import NestedFit, nesting_version
from survstat.results.saving import Reader, require, saved


class HeldOut(NamedTuple):
    """The usable rows of some data, with their outcomes and a fit's curves for them."""

    sample: Sample
    rows: Rows
    curves: SurvivalCurves  # which go on past their end
    counts: Counts

    @classmethod
    def read(cls, verb: str, fit: Fit, data: Data, weights: PerRow | None, env: Env, censoring: Any = None) -> Self:
        """`verb` names the caller in messages."""
        data = collected(data)
        require_in_memory(data, "data")
        if data is None:
            raise InputError(f"{verb} needs data: rows that the fit has not seen, with their outcomes")
        everyone = predictions_of(fit, data, weights, env, censoring=censoring)
        usable = everyone.usable()
        sample = everyone.only(usable)
        rows = fit._rows_of(data, env).take(np.flatnonzero(usable))
        y = sample.y
        if _has_seen(fit, y):
            warn(f"{verb} was given the rows that the fit was made from, which flatter it: give rows held out from it")
        unweighted = 0 if everyone.weights is None else int(np.count_nonzero(everyone.weights == 0))
        counts = Counts.of_rows(y, sample.weights, len(usable) - len(y) - unweighted, unweighted)
        cluster = None
        if sample.cluster is not None:
            labels, codes = np.unique(sample.cluster, return_inverse=True)
            cluster = Factor(codes, tuple(map(str, labels)))
        rows = replace(rows, y=y, weights=sample.weights, cluster=cluster)
        return cls(sample, rows, fit._curves(rows)._continued(), counts)

    @property
    def events(self) -> np.ndarray:
        """Which rows had an event that the curves count. Those of a subdistribution count only one cause."""
        y = self.sample.y
        return y.event if self.sample.cause is None else np.asarray(y.cause == self.sample.cause)

    def fields(self, fit: Fit) -> dict[str, Any]:
        """Those that every `CorrectedFit` of `fit` has, other than its call and whether it converged."""
        return {"original": fit, "design": fit.design, "counts": self.counts, "_training": self.rows}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CorrectedFit(Fit):
    """A fit around an `original` one, which reads new data for it. Its own rows are those that it was corrected on."""

    original: Fit = field(metadata=saved(NestedFit()))

    @property
    def formula(self) -> str:
        """The original's formula."""
        return self.original.formula

    @property
    def terms(self) -> list[str]:
        """The labels of the original's terms."""
        return self.original.terms

    @property
    def variables(self) -> list[str]:
        """The columns that new data must have."""
        return self.original.variables

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _rows_of(self, newdata: Data | None, env: Env) -> Rows:
        return super()._rows_of(None, env) if newdata is None else self.original._rows_of(newdata, env)

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        return self.response if newdata is None else self.original._response_of(newdata, env)

    def _tying_columns(self) -> list[str]:
        return self.original._tying_columns()

    def _ordering_columns(self) -> list[str]:
        return self.original._ordering_columns()

    def _idle_variables(self) -> list[str]:
        return self.original._idle_variables()

    @property
    def _format_version(self) -> int:
        return nesting_version(self.original)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(self.design.to_dict() == self.original.design.to_dict(), "its formula is not its original's")


def _has_seen(fit: Fit, y: Surv) -> bool:
    """Whether these are, to judge by their times, the rows of the fit or of one within it."""
    if fit._training is not None and np.array_equal(np.sort(fit._training.y.lower), np.sort(y.lower)):
        return True
    return isinstance(fit, CorrectedFit) and _has_seen(fit.original, y)
