"""The rows on which a fit is corrected, and the base of the corrected fits."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from survstat._util.arguments import require_in_memory
from survstat._util.errors import InputError, holding_warnings, warn
from survstat.curves import SurvivalCurves
from survstat.data.folds import fingerprints
from survstat.data.rows import Factor, Rows
from survstat.data.surv import Surv
from survstat.data.table import collected
from survstat.data.types import Data, PerRow
from survstat.metrics.sample import Sample, predictions_of
from survstat.results.counts import Counts
from survstat.results.fit import Env, Fit
from survstat.results.nested import NestedFit, nesting_version
from survstat.results.saving import Reader, require, saved

_TIMES_CHANCE = 3  # another population may have this many times the look-alikes that the fit's own has
_LEAST_SEEN = 5  # rows beyond those, which chance hardly gives
_LEAST_SEEN_SHARE = 0.02  # and as a share of the rows: fewer hardly move a correction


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
        with holding_warnings():  # the predictions have given them once
            rows = fit._rows_of(data, env).take(np.flatnonzero(usable))
        y = sample.y
        unweighted = 0 if everyone.weights is None else int(np.count_nonzero(everyone.weights == 0))
        counts = Counts.of_rows(y, sample.weights, len(usable) - len(y) - unweighted, unweighted)
        cluster = None
        if sample.cluster is not None:
            labels, codes = np.unique(sample.cluster, return_inverse=True)
            cluster = Factor(codes, tuple(map(str, labels)))
        rows = replace(rows, y=y, weights=sample.weights, cluster=cluster)
        if seen := _count_seen(fit, rows):
            warn(
                f"{verb} was given rows that the fit was made from, which flatter it ({seen:,} of {len(y):,} have the "
                "same outcome and covariates as one of those): give rows held out from it"
            )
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

    def _own_cause(self, rows: Rows) -> str | None:
        return self.original._own_cause(rows)

    @property
    def _format_version(self) -> int:
        return nesting_version(self.original)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(self.design.to_dict() == self.original.design.to_dict(), "its formula is not its original's")


def _count_seen(fit: Fit, rows: Rows) -> int:
    """How many of the rows made the fit or one within it, or 0 if chance could explain those that look the same."""
    within = _count_seen(fit.original, rows) if isinstance(fit, CorrectedFit) else 0
    training = fit._training
    if training is None:
        return within
    if np.array_equal(np.sort(training.y.lower), np.sort(rows.y.lower)):
        return len(rows)
    sizes = training.magnitudes()
    known = _keys(training, sizes)
    seen = int(_keys(rows, sizes).isin(known).sum())
    # A new row is about as likely to look like a training row as a training row is to look like another.
    by_chance = len(rows) * known.duplicated(keep=False).mean()
    is_too_many = seen > _TIMES_CHANCE * by_chance + max(_LEAST_SEEN, _LEAST_SEEN_SHARE * len(rows))
    return max(within, seen if is_too_many else 0)


def _keys(rows: Rows, sizes: np.ndarray) -> pd.Index:
    """A number for each row's outcome and covariates. Single precision hides any difference in their rounding."""
    covariates = fingerprints(replace(rows, weights=None), sizes)
    parts = np.column_stack([rows.y.lower, rows.y.event, covariates]).astype(np.float32)
    return pd.Index(pd.util.hash_pandas_object(pd.DataFrame(parts), index=False))
