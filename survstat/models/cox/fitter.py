"""`coxph`: from a formula and a frame to a fit."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from survstat._util.arguments import choice, flag, number, whole
from survstat._util.errors import InputError
from survstat.data.row_arguments import RowArgument
from survstat.data.surv import Surv
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import KINDS, check_response
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.random import refuse_random_terms, robust_with_random_terms
from survstat.fitting.subjects import ID_AND_CLUSTER, with_subjects
from survstat.formula import ModelFrame
from survstat.losses.cox import TIES
from survstat.models.cox.assemble import MOST_COLUMNS, CoxOptions, fit_frame
from survstat.models.cox.firth import fit_firth
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.multistate.fit import MultiStateFit
from survstat.models.cox.multistate.fitter import fit_states
from survstat.models.cox.multistate.formulas import amendments, whole_formula
from survstat.models.cox.problem import loss_of
from survstat.models.cox.tt_assemble import fit_time_varying
from survstat.models.cox.tt_fit import TimeVaryingCoxFit
from survstat.models.cox.tt_transforms import TimeTransform
from survstat.models.cox.variants import check_variants
from survstat.models.transformation.estimate import estimate
from survstat.models.transformation.fit import IntervalCoxFit
from survstat.results.fit import Env
from survstat.results.regression import read_init
from survstat.results.variance import has_sampling_weights, is_robust


@Declaration(
    specials=("strata", "cluster", "offset", "tt", "frailty"),
    columns=ID_AND_CLUSTER | {"istate": RowArgument(missing="drop")},
    formula=whole_formula,
    # With a list of formulas, a row may lack a variable that only other transitions use.
    keep_missing=lambda given: "each" if amendments(given["formula"]) else "none",
    most_columns=MOST_COLUMNS,
    merge_ties=False,
    penalties=True,
    dask=True,
)
def coxph(
    call: Call,
    formula: str | Sequence[str],
    data: Data,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    id: PerRow | None = None,
    cluster: PerRow | None = None,
    istate: PerRow | None = None,
    ties: str | None = None,
    robust: bool | None = None,
    init: ArrayLike | Mapping[str, float] | None = None,
    ridge: float = 0.0,
    firth: bool = False,
    tt: TimeTransform | Sequence[TimeTransform] | None = None,
    maxit: int = 500,
    env: Env = None,
    n_jobs: int | None = None,
) -> CoxFit | TimeVaryingCoxFit | IntervalCoxFit | MultiStateFit:
    """Fit Cox's proportional hazards model, h(t | x) = h0(t) exp(x @ coef).

    Parameters
    ----------
    formula : str or list of str
        As in R, with a `Surv` of any kind of censoring on the left: "Surv(time, status) ~ age + sex". On the right,
        ``strata(g)`` gives each group a baseline hazard, ``cluster(id)`` gives a robust variance that allows for
        correlation within each group, and ``offset(x)`` is a term whose coefficient is 1. ``(1 | g)``
        and ``frailty(g)`` give each group a random effect. A multi-state model may have a list, in which each further
        formula amends some transitions: "1:3 + 2:3 ~ age / common" gives them one coefficient, and
        "1:3 + 2:3 ~ 1 / shared" proportional baselines.
    data : DataFrame
        A frame (Dask's too), a dict of columns or records. Rows with missing values are dropped.
    weights : str or array-like, optional
        Case weights, as a column name or an array.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    id : str or array-like, optional
        Each row's subject. If one has several events, the variance is by default robust, with subjects as clusters.
        With a categorical status, a subject's rows may go on after an event, which makes a multi-state model.
    cluster : str or array-like, optional
        Each row's cluster, which is the same as ``cluster()`` in the formula.
    istate : str or array-like, optional
        The state that each row is in. By default every subject starts in one state, "(s0)".
    ties : {"efron", "breslow", "exact"}, optional
        "exact" is the conditional likelihood of discrete time, as in conditional logistic regression. As in R, the
        default is "efron", but "breslow" with competing risks.
    robust : bool, optional
        Whether to use the sandwich variance. By default it is used with ``cluster()``, with weights that are not
        whole numbers, and with competing risks.
    init : array-like or mapping, optional
        The coefficients to start from, and to test against, in order or by name. By default they are zeros.
    ridge : float
        Subtracts ``ridge / 2 * sum((coef * sd)**2)`` from the log-likelihood, where `sd` is each column's unweighted
        sample standard deviation. That is R's ``ridge(..., theta=ridge)`` around all the columns.
    firth : bool
        Whether to add Firth's penalty, which lessens the bias of small samples and keeps every coefficient finite.
    tt : str, callable or a list of them, optional
        What each ``tt(x)`` in the formula is at the event time t: text in x and t, such as "x * log(t)", which can be
        saved; or a function of (x, t, riskset, weights), or of the first two or three. The function gets a few whole
        risk sets at a time, laid end to end. The default is R's: the odds of the rank of x among those at risk.
    maxit : int
        The most iterations. With 0, the model is evaluated at `init`.
    env : mapping, optional
        Outside variables and functions that the formula names.
    n_jobs : int, optional
        The most threads; by default one for each core. Results do not depend on it.

    Returns
    -------
    CoxFit, MultiStateFit or IntervalCoxFit
        Each has `coef`, `summary`, `plot`, `predict`, `curves`, `residuals` and `save`. A categorical status gives
        the second, with a model of each transition's hazard; for competing risks it is a `CauseSpecificFit`. Left- or
        interval-censored rows, which have no partial likelihood, give the third, which maximises the full one and has
        no score test. A formula with ``tt()`` gives a `TimeVaryingCoxFit`.

    See Also
    --------
    cox_zph : A test of proportional hazards.
    basehaz : The baseline hazard.
    coxnet : The same model with a lasso or elastic-net penalty.
    crr : A model of one cause's cumulative incidence.

    Notes
    -----
    A column that adds nothing to those before it has a NaN coefficient, and is listed in `aliased`. With `ridge`, `df`
    is the effective degrees of freedom, and `vcov` is the inverse of the penalised information.

    The limits are these:

    - The formula may make 5,000 columns.
    - ``ties="exact"`` takes no weights, and has no robust variance, or score, dfbeta and Schoenfeld residuals. The rows
      at risk times the largest tie, summed over strata, may be 200 million. With delayed entry the sum is over tied
      times, whose risk sets may hold 20 million rows in all.
    - `firth` needs right-censored or start-stop rows in memory, with one kind of event and up to 200 columns. It takes
      no other penalty or exact ties among events, and has no `anova`. Scale sampling weights to a mean of 1 for it.
    - Profile limits are for up to 200 coefficients, without penalised terms or random effects.
    - Residuals, `cox_zph` and `anova` of one fit need the rows, which a pickle keeps and a saved model does not.
    - Curves that follow an `id` may have 20 million steps in all. As in R, gaps between a subject's rows are closed up.

    References
    ----------
    Cox, D. R. (1972). Regression models and life-tables. Journal of the Royal Statistical Society, Series B, 34,
    187-220.

    Efron, B. (1977). The efficiency of Cox's likelihood function for censored data. Journal of the American
    Statistical Association, 72, 557-565.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
    >>> fit.coef.round(3).to_dict()
    {'age': 0.017, 'sex': -0.513}
    >>> fit.curves({"age": [60, 60], "sex": [1, 2]}).survival([365]).round(2)
    array([[0.36],
           [0.54]])
    """
    ridge = number("ridge", ridge, least=0)
    maxit = whole("maxit", maxit, least=0)
    with call.read_frames() as frames:
        has_causes = frames.ask(_has_causes)
        if not has_causes and (istate is not None or amendments(formula)):
            raise InputError(
                f"{'a list of formulas' if istate is None else 'istate'} is for a multi-state model, whose status is "
                "categorical and names the state entered, as in Surv(start, stop, to, censored='none')"
            )
        if ties is None:
            ties = "breslow" if has_causes else "efron"
        ties = choice("ties", ties, TIES)
        refuse_random_terms(frames.design, {"competing risks or states": has_causes, "ties='exact'": ties == "exact"})
        robust = robust_with_random_terms(frames, robust)
        frames = with_subjects(frames, id, robust, has_causes and ties != "exact")
        varying = check_variants(frames, tt, flag("firth", firth), ties, ridge)
        robust = frames.ask(_check, ties, robust, has_sampling_weights(frames))
        options = CoxOptions(call.text, "coxph", ties, robust, ridge, maxit, n_jobs)
        if not frames.parts.in_memory:
            from survstat.distributed.cox import fit_on_dask

            return fit_on_dask(frames, init, options)
    frame = frames.parts.block
    names = frame.design.names
    if varying:
        return fit_time_varying(frame, tt, init, options)
    if firth:
        return fit_firth(frame, read_init(init, names), options)
    if frames.counts.left or frames.counts.interval:
        return estimate(IntervalCoxFit, frame, call.text, robust, read_init(init, names), ridge, maxit)
    if frame.y.cause is not None:
        return fit_states(call, frame, options)
    start = read_init(init, names)
    loss = loss_of(frame, ties)
    return fit_frame(CoxFit, frame, frame.detached().clustered(robust), loss, start, options)


def _has_causes(frame: ModelFrame) -> bool:
    return bool(frame.y.causes)


def _check(frame: ModelFrame, ties: str, robust: bool | None, sampling_weights: bool) -> bool:
    """Refuse what `ties` cannot do. Returns whether the variance is robust, with R's default."""
    y = frame.y
    counts = y.counts()
    exact = ties == "exact"
    if (counts["left"] or counts["interval"]) and ties != "efron":
        raise InputError(f"ties={ties!r} has no meaning with left- or interval-censored rows: leave it out")
    any_event = Surv._from_fields(**vars(y) | {"cause": None})  # histories are checked later
    check_response(any_event, "coxph", KINDS, frame.rows)
    if exact and frame.weights is not None and (frame.weights != 1).any():
        raise InputError("ties='exact' does not support weights")
    robust = is_robust(robust, frame, sampling_weights or (y.cause is not None and not exact))
    if robust and exact:
        raise InputError("ties='exact' has no robust variance, so it supports neither cluster() nor robust=True")
    return robust
