"""`crr`: Fine and Gray's regression on one cause's cumulative incidence."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from survstat._util.arguments import flag, has_fractions, whole
from survstat._util.errors import InputError
from survstat._util.report import Summary
from survstat.curves.arguments import cause_position
from survstat.curves.step import StepCurves
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Rows, codes_of
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import remark_on_response
from survstat.fitting.competing import check_competing_risks
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.random import refuse_random_terms
from survstat.fitting.subjects import ID_AND_CLUSTER, cluster_by_subject
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.losses.fine_gray import FineGrayLoss
from survstat.models.cox import predictions
from survstat.models.cox.assemble import MOST_COLUMNS, CoxOptions, fit_frame
from survstat.models.cox.base import PartialLikelihoodFit
from survstat.models.cox.curves import CumhazErrors
from survstat.models.cox.display import convergence_fact, cox_summary, wald_tests
from survstat.models.cox.fine_gray_curves import SubdistributionCurves
from survstat.results.codecs import Text, Whole
from survstat.results.fit import Env, lazy_on_dask
from survstat.results.regression import read_init
from survstat.results.saving import Reader, require, saved
from survstat.results.summary import strata_fact
from survstat.results.variance import is_robust

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_TITLE = "Fine-Gray proportional subdistribution hazards model"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FineGrayFit(PartialLikelihoodFit):
    """Fine and Gray's model, which `crr` returns. Its survival curves are 1 less the incidence of `cause`.

    Attributes
    ----------
    coef, se : Series
        The log subdistribution hazard ratios, and their sandwich standard errors.
    cause : str
        The cause of interest.
    ncause : int
        Its number of events.
    loglik, null_loglik : float
        The pseudo log-likelihood at the fit, and at `init`.

    See Also
    --------
    crr : Fits it.
    CauseSpecificFit : A model of each cause's hazard.

    References
    ----------
    Fine, J. P. and Gray, R. J. (1999). A proportional hazards model for the subdistribution of a competing risk.
    Journal of the American Statistical Association, 94, 496-509.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.crr("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2"), cause="pcm")
    >>> fit.cause, fit.ncause, fit.ratio_name
    ('pcm', 115, 'subdistribution hazard ratio')
    """

    kind: ClassVar[str] = "crr"
    _own_types: ClassVar[tuple[str, ...]] = predictions.LINEAR_TYPES

    cause: str = field(metadata=saved(Text(lambda file: file.design.status_coding.levels[1:])))
    ncause: int = field(metadata=saved(Whole(least=1)))

    @property
    def _sample_size(self) -> int:
        return self.ncause

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is."""
        return "subdistribution hazard ratio"

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str = "survivalcurve",
        times: ArrayLike | None = None,
        *,
        cause: object = None,
        se_fit: bool = False,
        reference: str | None = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row. Missing covariates give NaN.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default, those used in the fit.
        type : str
            One of the types of `Fit.predict`, or "lp" or "terms". "incidence" is that of the fit's cause, and the
            types that give a survival curve give 1 less that.
        cause : optional
            It can only be the fit's own.
        times, se_fit, reference, add_zero, env : optional
            As in `CoxFit.predict`.

        Returns
        -------
        Series or DataFrame
            As from `CoxFit.predict`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.crr("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2"), cause="pcm")
        >>> fit.predict({"age": [60, 80]}, "incidence", times=[240]).to_numpy().round(2)
        array([[0.11, 0.08]])
        """
        if cause is not None:
            cause_position(cause, (self.cause,))
        type = self._checked_type(type, times, None)
        reference = predictions.checked_reference(reference, type)
        se_fit = flag("se_fit", se_fit)
        if type in self._own_types:
            return predictions.predict_linear(self, newdata, type, se_fit, reference, env)
        return super().predict(newdata, type, times, se_fit=se_fit, add_zero=add_zero, env=env)

    def _summary(self, level: float | None) -> Summary:
        facts = self._facts()
        facts["Cause"] = f"{self.cause} ({self.ncause:,} events; {self.nevent - self.ncause:,} competing)"
        facts |= strata_fact(self.design.strata_levels)
        facts["Pseudo log-likelihood"] = f"{self.loglik:,.2f}"
        facts |= convergence_fact(self)
        # The model's own standard errors mean nothing here, so as in cmprsk only the sandwich's are shown.
        summary = partial(cox_summary, self, _TITLE, facts, naive_se=False)
        if level is None:
            return summary({"Wald test": self.wald_test()} if self.inference.rank else {})
        tests = {"Pseudo likelihood ratio test": self.lr_test} | wald_tests(self, self._init)
        return summary(tests if self.df else {}, level, init=self._init, concordance=self.concordance)

    @property
    def _parameter_settings(self) -> dict[str, object]:
        return {"cause": self.cause}

    @property
    def _likelihood_name(self) -> str:
        return f"crr for {self.cause}"

    def _nested_logliks(self) -> list[tuple[float, float]]:
        raise InputError("anova does not support crr, whose likelihood is only a pseudo-likelihood: use wald_test")

    def _loss_of(self, rows: Rows) -> FineGrayLoss:
        return _fine_gray_loss(rows, self.cause)

    def _design_effect(self, loss: CoxLoss, at: Evaluation) -> float | None:
        """None if the weights count subjects."""
        rows = self._rows("the baseline hazard")
        return super()._design_effect(loss, at) if rows.cluster is not None or has_fractions(rows.weights) else None

    def _get_cumhaz_errors(self) -> CumhazErrors:
        if self._training is None and self.inference.rank and not self._kept_derivative.dcumhaz_dbeta.any():
            raise InputError("this model was saved by a release whose curves had no standard errors: fit it again")
        return super()._get_cumhaz_errors()

    def _own_cause(self, rows: Rows) -> str:
        return self.cause

    def _curves(self, rows: Rows) -> StepCurves:
        curves = self._curves_as(SubdistributionCurves, rows)
        curves.causes = (self.cause,)
        return curves

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(self.robust, "its covariance is not the sandwich")


def _fine_gray_loss(rows: Rows, cause: str) -> FineGrayLoss:
    number = rows.y.causes.index(cause) + 1
    return FineGrayLoss(rows.y, number, codes_of(rows.strata), rows.weights, codes_of(rows.factor("cengroup")))


@Declaration(
    specials=("strata", "cluster", "offset", "frailty"),
    columns={"cengroup": RowArgument(in_dot=True), **ID_AND_CLUSTER},
    most_columns=MOST_COLUMNS,
    penalties=True,
)
def crr(
    call: Call,
    formula: str,
    data: Data,
    cause: object = None,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    id: PerRow | None = None,
    cluster: PerRow | None = None,
    cengroup: PerRow | None = None,
    init: ArrayLike | Mapping[str, float] | None = None,
    maxit: int = 500,
    env: Env = None,
    n_jobs: int | None = None,
) -> FineGrayFit:
    """Fit Fine and Gray's model, in which covariates multiply -log(1 - the cumulative incidence of one cause).

    Parameters
    ----------
    formula : str
        ``Surv(time, status)`` on the left, or ``Surv(start, stop, status)`` for delayed entry, where the status is
        categorical and one level means censored. On the right, ``strata(g)`` gives each group a baseline and a curve
        of censoring, ``cluster(id)`` sums the scores within clusters, and ``offset(x)`` is a term whose coefficient
        is 1. ``(1 | g)`` and ``frailty(g)`` give each group a random effect.
    data : DataFrame
        A frame, a dict of columns or records. Rows with missing values are dropped.
    cause : optional
        The level of interest; by default the first after censoring.
    weights : str or array-like, optional
        Case weights, as a column name or an array. Whole numbers count subjects. Fractions, or any weights with
        clusters, are sampling weights.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    id : str or array-like, optional
        Each row's subject, where some have several rows. They are checked, and the scores are summed by subject.
    cluster : str or array-like, optional
        Each row's cluster, which is the same as ``cluster()`` in the formula.
    cengroup : str or array-like, optional
        Groups that each have their own curve of censoring, as a column name or an array.
    init : array-like or mapping, optional
        The coefficients to start from, and to test against, in order or by name. By default they are zeros.
    maxit : int
        The most iterations. With 0, the model is evaluated at `init`.
    env : mapping, optional
        Outside variables and functions that the formula names.
    n_jobs : int, optional
        The most threads; by default one for each core. Results do not depend on it.

    Returns
    -------
    FineGrayFit
        It has `coef`, `summary`, `plot`, `predict`, `curves`, `residuals` and `save`.

    See Also
    --------
    coxph : With a categorical status, a model of each cause's hazard.
    survfit, survdiff : Cumulative incidences by group, and Gray's test.

    Notes
    -----
    The coefficients, standard errors and incidences are those of cmprsk's `crr`. With delayed entry, the coefficients
    are those of Breslow's Cox model on the rows of `finegray`. A subject with several rows keeps its last covariates
    after a competing event. Curves are for fixed covariates. Groups of censoring x times may be 20 million.

    References
    ----------
    Fine, J. P. and Gray, R. J. (1999). A proportional hazards model for the subdistribution of a competing risk.
    Journal of the American Statistical Association, 94, 496-509.

    Geskus, R. B. (2011). Cause-specific cumulative incidence estimation and the Fine and Gray model under both left
    truncation and right censoring. Biometrics, 67, 39-49.

    Examples
    --------
    >>> import survstat as ss
    >>> mgus = ss.datasets.load("mgus2")
    >>> fit = ss.crr("Surv(etime, factor(cause)) ~ age + sex + mspike", mgus, cause="pcm")
    >>> fit.coef.round(3).to_dict()
    {'age': -0.017, 'sexM': -0.214, 'mspike': 0.888}
    """
    maxit = whole("maxit", maxit, least=0)
    frame = call.read()
    refuse_random_terms(frame.design, {"cluster(), which allows for dependence in another way": frame.cluster})
    if not frame.design.random_terms:
        frame = cluster_by_subject(frame, robust=True)
    y = frame.y
    k, ncause = check_competing_risks(frame, "crr", cause)
    remark_on_response(y, "crr", frame.rows)
    options = CoxOptions(call.text, "crr", "breslow", is_robust(True, frame), ridge=0.0, maxit=maxit, n_jobs=n_jobs)
    start = read_init(init, frame.design.names)
    model = partial(FineGrayFit, cause=y.causes[k], ncause=ncause)
    return fit_frame(model, frame, frame.detached(), _fine_gray_loss(frame, y.causes[k]), start, options)
