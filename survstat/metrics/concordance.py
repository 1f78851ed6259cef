"""`concordance`: of arrays, of one fit or several, or of a formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, some_times, whole
from survstat._util.errors import FormulaError, InputError
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause, cause_position
from survstat.data.columns import as_vector, categorize
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import codes_of
from survstat.data.surv import Surv
from survstat.data.table import Table, collected
from survstat.data.types import Data, PerRow
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.frame import model_frame
from survstat.formula.plain_response import is_plain
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import Formula, call_node, parse
from survstat.losses.concordance import Concordance
from survstat.metrics.discrimination import TIME_WEIGHTS, antolini, require_pairs, weighted_pairs
from survstat.metrics.forecasts import from_start
from survstat.metrics.pair_details import Concordances, Counted, DetailedConcordance, Labels, Wanted
from survstat.metrics.sample import (
    Predictions,
    Sample,
    Weights,
    from_arrays,
    predictions_of,
    read_tau,
    read_train,
)
from survstat.results.fit import Env, Fit
from survstat.results.variance import check_clusters

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MOST_PREDICTORS = 200  # each is a count of its own; more come from a factor that was not meant as a predictor


def concordance(
    y: Surv | Fit | str,
    risk: Predictions | Fit = None,
    method: str | Fit = "harrell",
    tau: float | Fit | None = None,
    *fits: Fit,
    data: Data | None = None,
    newdata: Data | None = None,
    weights: Weights = None,
    subset: PerRow | None = None,
    strata: ArrayLike | None = None,
    cluster: PerRow | None = None,
    timewt: str | None = None,
    ymin: float | None = None,
    ymax: float | None = None,
    reverse: bool = False,
    influence: int = 0,
    ranks: bool = False,
    keepstrata: bool | int = 10,
    train: Surv | None = None,
    times: ArrayLike | None = None,
    cause: Cause = None,
    env: Env = None,
    n_jobs: int | None = None,
) -> Any:
    """The share of comparable pairs of rows that a prediction puts in the right order.

    Call it as ``concordance(y, risk)``, ``concordance(fit, newdata)``, ``concordance(fit1, fit2, ...)`` or
    ``concordance(formula, data)``. Rows with a missing value are left out.

    Parameters
    ----------
    y : Surv, Fit or str
        The outcomes; a fit; or a formula such as "Surv(time, status) ~ x + strata(g)", whose left side may also be
        numbers or TRUE/FALSE. As in R, a formula's predictors are taken to be higher for a *later* event.
    risk : array-like
        Higher for an earlier event; or curves, for "antolini". After a fit or a formula, this place is for the data.
    method : {"harrell", "uno", "antolini"}
        "uno" weights pairs so that the amount of censoring does not matter. "antolini" compares the curves at the
        time of the earlier event, so that they may cross. On start-stop rows, "uno" judges each subject's first
        row, as `brier` does, and the others judge the rows in force at each event.
    tau : float, optional
        Only pairs whose earlier event is at or before this time count.
    *fits : Fit
        Further fits to compare with the first, on the same rows. They may follow it directly.
    data : DataFrame or dict of columns, optional
        The rows of a formula.
    newdata : DataFrame or dict of columns, optional
        The rows on which to score a fit; by default, its training rows.
    weights : array-like or str, optional
        Case weights. With a fit or a formula, they may be the name of a column.
    subset : array-like or str, optional
        With a formula, the rows to use.
    strata : array-like, optional
        Only pairs within a stratum count. A fit or a formula brings its own.
    cluster : array-like or str, optional
        Groups of rows that are not independent, such as those of one subject, for the standard error. A fit brings
        its own; to change them, give a label for each row that it used, or of `newdata`.
    timewt : {"n", "S", "S/G", "n/G2", "I"}, optional
        The weight of each event's rank: the number at risk (Harrell's, the default), the survival curve (Peto's),
        either of the next two (Uno's), or 1.
    ymin : float, optional
        Times below this are raised to it, so that the events before it are tied.
    ymax : float, optional
        R's name for `tau`.
    reverse : bool
        Whether to turn the predictor round. A formula needs it for a risk score.
    influence : {0, 1, 2, 3}
        Whether to give `dfbeta` (1), `influence` (2) or both (3).
    ranks : bool
        Whether to give each event's rank in its risk set.
    keepstrata : bool or int
        Whether `count` has a row for each stratum, or the most strata for which it has.
    train : Surv, optional
        For "uno", the outcomes that censoring weights come from; by default, the rows scored.
    times : array-like, optional
        For "antolini", a grid: each event is judged at the next of these times.
    cause : str or number, optional
        With competing risks, the one that the risks are for.
    env : mapping, optional
        Outside variables and functions that the formula names.
    n_jobs : int, optional
        The number of threads.

    Returns
    -------
    DetailedConcordance, Concordances or Concordance
        Each has `c` and its standard error `se`. Several fits or predictors give the second, with their covariance.
        "antolini", and a fit that has no rows, give the third, which lacks R's further fields.

    See Also
    --------
    auc : Discrimination at given times.
    evaluate : Every metric at once.

    References
    ----------
    Harrell, F. E., Lee, K. L. and Mark, D. B. (1996). Multivariable prognostic models. Statistics in Medicine, 15,
    361-387.

    Uno, H., Cai, T., Pencina, M. J., D'Agostino, R. B. and Wei, L. J. (2011). On the C-statistics for evaluating
    overall adequacy of risk prediction procedures with censored survival data. Statistics in Medicine, 30, 1105-1117.

    Antolini, L., Boracchi, P. and Biganzoli, E. (2005). A time-dependent discrimination index for survival data.
    Statistics in Medicine, 24, 3927-3944.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> print(ss.concordance(fit, lung[1::2]))
    0.591 (se 0.037)
    >>> round(ss.concordance(ss.Surv(lung["time"], lung["status"]), lung["age"], "uno", tau=365).c, 2)
    0.55
    >>> print(ss.concordance("Surv(time, status) ~ age", lung, reverse=True))
    0.550 (se 0.025)
    """
    models = [each for each in (y, risk, method, tau, *fits) if isinstance(each, Fit)]
    if (models and not isinstance(y, Fit)) or not all(isinstance(each, Fit) for each in fits):
        raise InputError("give y and risk, a formula and data, or fits; and any other arguments by name")
    risk = None if isinstance(risk, Fit) else risk
    tau = None if isinstance(tau, Fit) else tau
    method = choice("method", "harrell" if isinstance(method, Fit) else method, ("harrell", "uno", "antolini"))
    counting = _Counting.of(method, timewt, tau, ymin, ymax, n_jobs)
    wanted = Wanted(whole("influence", influence, least=0, most=3), flag("ranks", ranks), _most_strata(keepstrata))
    reverse = flag("reverse", reverse)
    is_formula = isinstance(y, str)
    for name, is_given, is_allowed, owner in (
        ("train", train is not None, counting.is_uno, "method='uno'"),
        ("times", times is not None, method == "antolini", "method='antolini'"),
        ("data", data is not None, is_formula, "a formula; a fit takes newdata"),
        ("subset", subset is not None, is_formula, "a formula"),
        ("newdata", newdata is not None, bool(models), "a fit"),
        ("reverse", reverse, not models, "a formula or arrays, since a fit knows its own direction"),
    ):
        if is_given and not is_allowed:
            raise InputError(f"{name} is only for {owner}")
    if models and strata is not None:
        raise InputError("a fit brings its own strata and clusters; to choose them, pass y and risk instead")
    if is_formula and strata is not None:
        raise InputError("with a formula, give the strata in it, as in + strata(g)")
    newdata = collected(risk if newdata is None else newdata) if models else None

    if method == "antolini":
        if is_formula or len(models) > 1 or reverse or wanted.influence or wanted.ranks or ymin is not None:
            raise InputError("method='antolini' takes one fit or one set of curves, and none of R's options but ymax")
        grid = None if times is None else some_times("times", times)
        if models:
            sample = replace(_of_fits(models, newdata, weights, cluster, env, cause, curves=True)[0][0], strata=None)
        else:
            sample = from_arrays(
                y, curves=risk, times=grid, weights=weights, strata=strata, cluster=cluster, cause=cause
            )
        _check_clusters(sample, cluster)
        return antolini(sample, counting.tau, grid, n_jobs)

    if isinstance(y, str):
        found, labels = _of_formula(y, risk if data is None else data, weights, subset, cluster, env, cause, reverse)
        counting = counting.uncensored() if _has_plain_response(y, env) else counting
    elif models:
        is_own = all(each is None for each in (newdata, weights, cause, cluster)) and counting.is_harrell
        if len(models) == 1 and is_own and not (wanted.influence or wanted.ranks):
            return _own_concordance(models[0], counting, wanted)
        has_options = len(models) > 1 or wanted.influence or wanted.ranks or timewt or cluster is not None
        if has_options and any(map(_ranks_in_time, models)):
            raise InputError("a fit with tt() has no one ranking of its rows, so it has only concordance(fit) itself")
        samples, labels = _of_fits(models, newdata, weights, cluster, env, cause)
        found = {f"fit{k + 1}": sample for k, sample in enumerate(samples)}
    else:
        found, labels = _of_arrays(y, risk, weights, strata, cluster, cause, reverse)
    _check_clusters(next(iter(found.values())), cluster)
    if counting.is_uno:
        found = {name: from_start(replace(each, curves=None), found.values()) for name, each in found.items()}
        source = next(iter(found.values())).source
        labels = labels if source is None else labels._replace(rows=labels.rows[source])
    censoring_from = read_train(train)
    keep = len(found) > 1 or is_formula or bool(wanted.influence or wanted.ranks)
    results = {
        name: counting.detailed(replace(sample, curves=None, censoring_from=censoring_from), labels, wanted, keep)
        for name, sample in found.items()
    }
    return Concordances(results) if len(results) > 1 else results.popitem()[1]


class _Counting(NamedTuple):
    """The checked options that say which pairs count, and how much."""

    timewt: str
    tau: float
    ymin: float
    n_jobs: int | None

    @classmethod
    def of(cls, method: str, timewt: str | None, tau: Any, ymin: Any, ymax: Any, n_jobs: int | None) -> _Counting:
        if tau is not None and ymax is not None:
            raise InputError("give tau or ymax, which mean the same, but not both")
        if timewt is not None and method != "harrell":
            raise InputError(f"give timewt or method={method!r}, but not both")
        timewt = "n/G2" if method == "uno" else choice("timewt", "n" if timewt is None else timewt, TIME_WEIGHTS)
        limit = read_tau(tau, np.inf) if ymax is None else read_tau(ymax, np.inf, "ymax")
        return cls(timewt, limit, read_tau(ymin, -np.inf, "ymin"), n_jobs)

    @property
    def is_harrell(self) -> bool:
        return (self.timewt, self.tau, self.ymin) == ("n", np.inf, -np.inf)

    @property
    def is_uno(self) -> bool:
        return self.timewt in ("S/G", "n/G2")

    def uncensored(self) -> _Counting:
        """The options for a response that is no time, to which as in R the weights of times do not apply."""
        return self._replace(timewt="n")

    def counted(self, sample: Sample, labels: Labels) -> Counted:
        if self.ymin > -np.inf:
            y = sample.y
            raised = {"lower": np.maximum(y.lower, self.ymin), "upper": np.maximum(y.upper, self.ymin)}
            sample = replace(sample, y=Surv._from_fields(**vars(y) | raised))
        pairs = weighted_pairs(sample, self.timewt, self.tau, self.n_jobs)
        return Counted(pairs, labels, sample.strata, sample.cluster)

    def detailed(self, sample: Sample, labels: Labels, wanted: Wanted, keep: bool) -> DetailedConcordance:
        """Unless told to `keep` the pairs, which take much memory, the result counts them again if it needs them."""
        counted = self.counted(sample, labels)
        result = require_pairs(counted.pairs.concordance())
        again: Callable[[], Counted] = partial(Counted, *counted) if keep else partial(self.counted, sample, labels)
        return DetailedConcordance(result, again, wanted)


def _most_strata(keepstrata: Any) -> float:
    if isinstance(keepstrata, bool | np.bool_):
        return np.inf if keepstrata else 0
    return whole("keepstrata", keepstrata, least=0)


def _of_arrays(
    y: Any, risk: Any, weights: Any, strata: Any, cluster: Any, cause: Cause, reverse: bool
) -> tuple[dict[str, Sample], Labels]:
    """The sample has its own copies, since the caller may change the arrays before the details are worked out."""
    if isinstance(risk, SurvivalCurves):
        raise InputError("risk is a set of curves: use method='antolini', or give fit.predict(type='risk')")
    sample = from_arrays(y, risk=risk, weights=weights, strata=strata, cluster=cluster, cause=cause)
    parts = {name: getattr(sample, name) for name in ("weights", "strata", "cluster")}
    copies = {name: part.copy() for name, part in parts.items() if part is not None}
    assert sample.risk is not None
    sample = replace(sample, risk=sample.risk * (-1 if reverse else 1), **copies)
    positions = pd.RangeIndex(len(sample.y)) if sample.kept is None else pd.Index(sample.kept)
    return {"risk": sample}, Labels(positions, _levels(strata, "strata"), _levels(cluster, "cluster"))


def _levels(values: Any, name: str) -> tuple[str, ...] | None:
    return None if values is None else categorize(as_vector(values, name)).levels


def _check_clusters(sample: Sample, given: Any) -> None:
    if given is not None and sample.cluster is not None:
        check_clusters(int(np.count_nonzero(np.bincount(sample.cluster))))


def _own_concordance(fit: Fit, counting: _Counting, wanted: Wanted) -> Concordance:
    """The concordance that a fit holds, which a saved one also knows."""
    result = require_pairs(fit.concordance)
    if fit._training is None or _ranks_in_time(fit):
        return result
    return DetailedConcordance(result, partial(_count_own, fit, counting), wanted)


def _ranks_in_time(fit: Fit) -> bool:
    """Whether a fit counts its own pairs, as it must if its ranking of the rows changes with time."""
    return type(fit).concordance is not Fit.concordance


def _count_own(fit: Fit, counting: _Counting) -> Counted:
    samples, labels = _of_fits([fit], None, None, None, None, None)
    return counting.counted(samples[0], labels)


def _of_fits(
    fits: Sequence[Fit], newdata: Any, weights: Any, cluster: Any, env: Env, cause: Cause, curves: bool = False
) -> tuple[list[Sample], Labels]:
    """The rows that every fit can score. Unless `curves` are wanted, a multi-state fit stacks its transitions."""
    stacked = [not curves and cause is None and getattr(fit, "_pools_concordance", False) for fit in fits]
    if any(stacked):
        if not all(stacked) or weights is not None or cluster is not None:
            raise InputError("a multi-state fit is compared only with others, and brings its own weights and clusters")
        stacks = [fit._stacked_ranking(newdata, env) for fit in fits]  # type: ignore[attr-defined]
        samples = [Sample(y, w, None, risk, strata, groups, from_fit=True) for y, risk, strata, w, groups in stacks]
        _require_same_rows(samples)
        return samples, Labels(pd.RangeIndex(len(samples[0].y)))
    first = fits[0]
    samples = [predictions_of(fit, newdata, weights, env, cause=cause, with_curves=curves) for fit in fits]
    _require_same_rows(samples)
    own = first._rows("concordance") if newdata is None else None
    index = Table(newdata, "newdata").index if own is None else own.index
    if len(index) != len(samples[0].y):
        index = pd.RangeIndex(len(samples[0].y))
    clusters = own.cluster.levels if own is not None and own.cluster is not None else None
    if cluster is not None:
        if own is not None and isinstance(cluster, str):
            raise InputError("a fit does not keep its data, so cluster must have a label for each row that it used")
        table = Table(newdata, "newdata") if own is None else Table({"rows": np.arange(len(index))}, "the fit")
        groups = categorize(RowArgument(value=cluster).read("cluster", table))
        samples = [replace(sample, cluster=groups.values) for sample in samples]
        clusters = groups.levels
    usable = np.logical_and.reduce([sample.usable() for sample in samples])
    samples = [replace(sample, cluster=samples[0].cluster).only(usable) for sample in samples]
    return samples, Labels(index if usable.all() else index[usable], first.design.strata_levels or None, clusters)


def _require_same_rows(samples: Sequence[Sample]) -> None:
    first = samples[0]
    for k, other in enumerate(samples[1:], 2):
        if len(other.y) != len(first.y):
            raise InputError(
                f"fit 1 has {len(first.y):,} rows and fit {k} has {len(other.y):,}, but they must have the same: "
                "fit both to the complete rows, or give newdata"
            )
        same_times = np.allclose(first.y.lower, other.y.lower, atol=0, equal_nan=True)
        if not same_times or not np.array_equal(first.y.event, other.y.event):
            raise InputError(f"fits 1 and {k} have different outcomes, or have their rows in different orders")
        if not np.array_equal(first.case_weights, other.case_weights, equal_nan=True):
            raise InputError(f"fits 1 and {k} have different weights")


def _has_plain_response(formula: str, env: Env) -> bool:
    left = parse(formula).left
    return left is not None and is_plain(left, check_env(env))


def _of_formula(
    formula: str, data: Any, weights: Any, subset: Any, cluster: Any, env: Env, cause: Cause, reverse: bool
) -> tuple[dict[str, Sample], Labels]:
    """A sample for each column that the right side makes."""
    if data is None:
        raise InputError("a formula needs data, as in concordance(formula, data)")
    data = collected(data)
    left, right = parse(formula)
    if left is not None and _has_plain_response(formula, env):
        x = evaluate_variable(left, Scope(Table(data), check_env(env), Memory(), fitting=True))
        if x.kind in ("text", "factor") and len(x.levels) > 2:
            raise FormulaError(f"{left.text} has {len(x.levels):,} levels with no order: make it an ordered category")
        ordered = call_node("factor", [left]) if x.kind == "text" else left
        formula = Formula(call_node("Surv", [call_node("as.numeric", [ordered])]), right).text
    frame = model_frame(
        formula,
        data,
        fitter="concordance",
        specials=("strata", "cluster"),
        weights=weights,
        subset=subset,
        columns={} if cluster is None else {"cluster": RowArgument(missing="drop", role="cluster", value=cluster)},
        env=env,
        most_columns=_MOST_PREDICTORS,
    )
    if not frame.design.names:
        raise FormulaError("concordance needs a predictor on the right side of the formula")
    y = frame.y
    if cause is None and len(y.causes) > 1:
        raise InputError(f"{y.status_name} has competing risks: say which the predictor is for, with cause=")
    number = None if cause is None else cause_position(cause, y.causes) + 1
    shared = Sample(y, frame.weights, strata=codes_of(frame.strata), cluster=codes_of(frame.cluster), cause=number)
    sign = 1 if reverse else -1
    samples = {name: replace(shared, risk=sign * frame.x[:, j]) for j, name in enumerate(frame.design.names)}
    levels = [None if factor is None else factor.levels for factor in (frame.strata, frame.cluster)]
    return samples, Labels(frame.index, *levels)
