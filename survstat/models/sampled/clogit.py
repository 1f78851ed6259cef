"""`clogit`: conditional logistic regression, which is Cox's model with every row at one time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NoReturn

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, whole
from survstat._util.errors import FormulaError, InputError, warn
from survstat._util.report import Summary
from survstat.data.rows import Rows
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.subjects import CLUSTER
from survstat.formula import ModelFrame
from survstat.formula.plain_response import is_plain
from survstat.formula.scope import UnseenLevelError, check_env
from survstat.formula.syntax import ONE, Formula, call_node, parse, walk
from survstat.losses.cox import TIES
from survstat.models.cox import predictions
from survstat.models.cox.assemble import MOST_COLUMNS, CoxOptions, fit_frame
from survstat.models.cox.display import convergence_fact, cox_summary, cox_tests
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.problem import loss_of
from survstat.models.sampled import matched_sets
from survstat.results.codecs import Text
from survstat.results.fit import Env, lazy_on_dask
from survstat.results.regression import read_init
from survstat.results.saving import saved
from survstat.results.variance import is_robust

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_NO_CURVES = (
    "clogit has no times, and matching hides the risk itself, so it has no curves: predict(type='risk') gives the odds "
    "ratios, and concordance(fit, data) scores them within the sets"
)
_TYPES = (*predictions.LINEAR_TYPES, "expected")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClogitFit(CoxFit):
    """A conditional logistic regression, which `clogit` returns. Matching hides the risk itself, so it has no curves.

    Attributes
    ----------
    coef, se : Series
        The log odds ratios, and their standard errors.
    method : str
        How sets with several cases were handled.
    loglik, null_loglik : float
        The conditional log-likelihood at the fit, and at `init`.

    See Also
    --------
    clogit : Fits it.

    References
    ----------
    Breslow, N. E. and Day, N. E. (1980). Statistical Methods in Cancer Research, Volume I: The Analysis of
    Case-Control Studies. IARC.

    Examples
    --------
    >>> import survstat as ss
    >>> pairs = {"case": [1, 0] * 4, "smokes": [1, 0, 1, 0, 1, 0, 0, 1], "pair": [1, 1, 2, 2, 3, 3, 4, 4]}
    >>> ss.clogit("case ~ smokes + strata(pair)", pairs).ratio_name
    'odds ratio'
    """

    kind: ClassVar[str] = "clogit"

    method: str = field(metadata=saved(Text(TIES)))

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is."""
        return "odds ratio"

    def curves(self, newdata: Data | None = None, *, id: PerRow | None = None, env: Env = None) -> NoReturn:
        """Refuse, since matched sets say nothing of the risk by any time.

        Raises
        ------
        InputError
            Always.
        """
        raise InputError(_NO_CURVES)

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str = "lp",
        times: ArrayLike | None = None,
        *,
        se_fit: bool = False,
        reference: str | None = None,
        cause: object = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row. Missing covariates give NaN.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default, those used in the fit.
        type : {"lp", "risk", "terms", "expected"}
            The log odds ratio, the odds ratio, or each term's part of the first. "expected" is the row's share of its
            set's cases: with one case, the chance that it is the one.
        se_fit, env : optional
            As in `CoxFit.predict`.
        reference : {"strata", "sample", "zero"}, optional
            As in `CoxFit.predict`. By default each row is set against the mean of its set: that in the fit, or if
            `newdata` has sets that the fit did not see, that in `newdata`.
        times, cause, add_zero : None
            They have no meaning here.

        Returns
        -------
        Series or DataFrame
            As from `CoxFit.predict`.

        Examples
        --------
        >>> import survstat as ss
        >>> pairs = {"case": [1, 0] * 4, "smokes": [1, 0, 1, 0, 1, 0, 0, 1], "pair": [1, 1, 2, 2, 3, 3, 4, 4]}
        >>> ss.clogit("case ~ smokes + strata(pair)", pairs).predict(type="expected")[:2].round(2).tolist()
        [0.75, 0.25]
        """
        type = choice("type", type, _TYPES)
        self._checked_type(type, times, cause)
        if newdata is not None and predictions.checked_reference(reference, type) == "strata":
            rows = self._rows_of(newdata, env)
            if rows.strata is not None and rows.strata.levels != self.design.strata_levels:
                if type == "expected":
                    return matched_sets.expected(self, rows, self._response_of(newdata, env), flag("se_fit", se_fit))
                return matched_sets.against_set(self, rows, type, flag("se_fit", se_fit))
        return super().predict(newdata, type, se_fit=se_fit, reference=reference, env=env)

    def _rows_of(self, newdata: Data | None, env: Env) -> Rows:
        try:
            return super()._rows_of(newdata, env)
        except UnseenLevelError:
            if newdata is None or not self.design.strata_levels:
                raise
        return matched_sets.in_own_sets(self, newdata, env)  # which still refuses a covariate's new level

    def _tying_columns(self) -> list[str]:
        names = {part.value for node in self.design.expanded.specials.get("strata", ()) for part in walk(node)}
        return [name for name in self.variables if name in names]

    def _curves(self, rows: Rows) -> NoReturn:
        raise InputError(_NO_CURVES)

    def _summary(self, level: float | None) -> Summary:
        facts = {name: text for name, text in self._facts().items() if name in ("Call", "Rows")}
        facts["Cases"] = f"{self.nevent:,}, in {max(len(self.design.strata_levels), 1):,} matched sets"
        facts["Likelihood"] = "exact" if self.method == "exact" else f"{self.method.capitalize()}'s approximation"
        facts |= self._loglik_fact() | convergence_fact(self)
        tests = cox_tests(self, brief=level is None)
        tests = {name.replace(" (logrank)", ""): test for name, test in tests.items()}
        title = "Conditional logistic regression"
        if level is None:
            return cox_summary(self, title, facts, tests)
        return cox_summary(self, title, facts, tests, level, init=self._init, concordance=self.concordance)

    @property
    def _format_version(self) -> int:
        return 3


@Declaration(
    specials=("strata", "cluster", "offset"),
    columns=CLUSTER,
    most_columns=MOST_COLUMNS,
    merge_ties=False,
    penalties=True,
    indivisible="clogit predicts no survival, and its rows are in matched sets: compare its fits with anova or aic",
)
def clogit(
    call: Call,
    formula: str,
    data: Data,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    method: str = "exact",
    cluster: PerRow | None = None,
    robust: bool | None = None,
    init: ArrayLike | Mapping[str, float] | None = None,
    maxit: int = 500,
    env: Env = None,
    n_jobs: int | None = None,
) -> ClogitFit:
    """Fit a logistic regression to matched sets, conditional on the number of cases in each.

    Parameters
    ----------
    formula : str
        Such as "case ~ exposure + strata(set)". The left side is 1 or TRUE for a case.
    data : DataFrame
        A frame, a dict of columns or records. Rows with missing values are dropped.
    weights, subset : str or array-like, optional
        Case weights, which the exact method does not take, and the rows to use, as in `coxph`.
    method : {"exact", "efron", "breslow", "approximate"}
        How sets with several cases are handled; the last two are the same. With one case in each, all agree.
    cluster, robust : optional
        For a sandwich variance, as in `coxph`. The exact method has none if a set has several cases.
    init, maxit, env, n_jobs : optional
        As in `coxph`.

    Returns
    -------
    ClogitFit
        It has `coef`, `summary`, `plot`, `predict`, `residuals` and `save`.

    See Also
    --------
    cch : For a random subcohort in place of matched controls.
    anova : Compares nested fits.

    References
    ----------
    Gail, M. H., Lubin, J. H. and Rubinstein, L. V. (1981). Likelihood calculations for matched case-control studies
    and survival studies with tied death times. Biometrika, 68, 703-707.

    Examples
    --------
    >>> import numpy as np
    >>> import survstat as ss
    >>> pairs = {"case": [1, 0] * 4, "smokes": [1, 0, 1, 0, 1, 0, 0, 1], "pair": [1, 1, 2, 2, 3, 3, 4, 4]}
    >>> np.exp(ss.clogit("case ~ smokes + strata(pair)", pairs).coef).round(2).to_dict()
    {'smokes': 3.0}
    """
    maxit = whole("maxit", maxit, least=0)
    method = choice("method", method, ("exact", "approximate", "efron", "breslow")).replace("approximate", "breslow")
    left, right = parse(formula)
    if left is None or not is_plain(left, check_env(env)):
        raise FormulaError("clogit needs a column that marks the cases on the left, as in 'case ~ x + strata(set)'")
    response = call_node("Surv", [ONE], {"event": left})
    frame = call.changed(formula=Formula(response, right).text).read()
    most_cases = _check_sets(frame, left.text)
    # With one case in each set the methods are the same, and Breslow's has every kind of residual.
    ties = "breslow" if most_cases == 1 else method
    robust = is_robust(robust, frame)
    is_weighted = frame.weights is not None and (frame.weights != 1).any()
    if (method == "exact" and is_weighted) or (ties == "exact" and robust):
        raise InputError("method='exact' supports neither weights nor a robust variance: use method='efron'")
    options = CoxOptions(call.text, "clogit", ties, robust, ridge=0.0, maxit=maxit, n_jobs=n_jobs)
    loss = loss_of(frame, ties)
    start = read_init(init, frame.design.names)
    return fit_frame(partial(ClogitFit, method=method), frame, frame.detached().clustered(robust), loss, start, options)


def _check_sets(frame: ModelFrame, name: str) -> int:
    """Refuse rows that hold no comparison. Returns the most cases in a set."""
    y = frame.y
    if y.cause is not None:
        raise InputError(f"{name} must be 0/1 or TRUE/FALSE: say which are the cases, as in {name} == {y.causes[-1]!r}")
    sets = frame.stratum_codes()
    cases = np.bincount(sets, y.event)
    if not ((cases > 0) & (cases < np.bincount(sets))).any():
        raise InputError(f"no matched set has both a case and a control, by {name}: check it, and strata()")
    if frame.strata is None:
        warn("the formula has no strata(), so all the rows are taken for one matched set")
    return int(cases.max())
