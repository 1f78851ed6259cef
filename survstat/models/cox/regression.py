"""What a Cox fit has with `tt()` or without: the tests of the whole model, and its degrees of freedom."""

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import InputError
from survstat.results.hypotheses import ChiSquare
from survstat.results.lazy import Lazy
from survstat.results.regression import RegressionFit
from survstat.results.saving import Reader, require


class CoxRegression(RegressionFit):
    """A fit of one partial likelihood. A subclass declares the fields, since each saves them in its own way."""

    if TYPE_CHECKING:
        loglik: float
        null_loglik: float
        _df: float
        _score_tests: np.ndarray  # the statistic, and then in a robust fit that with the sandwich's variance

    @property
    def lr_test(self) -> ChiSquare:
        """The likelihood-ratio test against `init`."""
        return self.inference.lr_test(self.loglik, self.null_loglik)

    @property
    def score_test(self) -> ChiSquare:
        """The score test at `init`. For one factor, it is the log-rank test."""
        if self.design.random_terms:
            raise InputError("a model with random effects has no score test: use wald_test or lr_test")
        return ChiSquare(float(self._score_tests[0]), self._score_df)

    @property
    def robust_score_test(self) -> ChiSquare | None:
        """The score test with the sandwich variance, if the fit is robust."""
        return ChiSquare(float(self._score_tests[1]), self._score_df) if self.robust else None

    @property
    def _score_df(self) -> float:
        return self.inference.rank if self._shrinkage is None else self.df

    @property
    def _effective_df(self) -> float | None:
        return None if self._df == np.count_nonzero(~np.isnan(self._parameters)) else self._df

    @property
    def _sample_size(self) -> int:
        return self.nevent

    @Lazy
    def _beta(self) -> np.ndarray:
        return np.nan_to_num(self._parameters)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(np.isfinite(self._covariance).all(), "its covariance is not finite")
        require(len(self._score_tests) == (2 if self.robust else 1), "its score tests do not match its covariance")
