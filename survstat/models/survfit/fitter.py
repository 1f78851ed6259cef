"""survfit: from a formula and a frame to curves by group."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from survstat._util.arguments import choice, flag, is_dask, numbers, whole
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import listing
from survstat.curves import SurvivalCurves
from survstat.curves.bands import CONF_TYPES, normal_quantile
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import remark_on_response
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.frames import Frames
from survstat.fitting.transitions import refuse_multistate
from survstat.formula import Design, ModelFrame
from survstat.models.survfit import subjects
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.states import AalenJohansenFit
from survstat.nonparametric.aalen_johansen import StateEstimate, aalen_johansen
from survstat.nonparametric.estimate import Estimate, kaplan_meier
from survstat.nonparametric.turnbull import IntervalEstimate, turnbull
from survstat.results.fit import Env, Fit
from survstat.results.variance import check_clusters, has_sampling_weights, wants_robust

if TYPE_CHECKING:
    pass


class _Result(NamedTuple):
    """An estimate, and what a fit says of how it was made."""

    estimate: Estimate
    robust: bool
    thinned: bool = False
    training: Rows | None = None
    subjects: np.ndarray | None = None  # their number in each group


@overload
def survfit(formula: str, data: Data, **options: Any) -> SurvFit: ...
@overload
def survfit(formula: Fit, data: Data | None = None, **options: Any) -> SurvivalCurves: ...
@Declaration(  # type: ignore[misc]
    specials=("strata", "cluster"),
    columns={"id": RowArgument(role="subject"), "cluster": RowArgument(role="cluster")},
    right_side="strata",  # as in R, each curve is a stratum
    merge_ties=False,
    dask=True,
)
def survfit(
    call: Call,
    formula: str | Fit,
    data: Data | None = None,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    conf_int: float = 0.95,
    conf_type: str = "log",
    stype: int = 1,
    ctype: int = 1,
    robust: bool | None = None,
    id: PerRow | None = None,
    cluster: PerRow | None = None,
    start_time: float | None = None,
    newdata: Data | None = None,
) -> SurvFit | SurvivalCurves:
    """Estimate a survival curve for each group: by Kaplan-Meier, or by Turnbull under left or interval censoring.

    With a categorical status, the result has Aalen and Johansen's cumulative incidence of each cause.

    Parameters
    ----------
    formula : str or Fit
        Such as "Surv(time, status) ~ sex". The variables on the right, numeric ones too, are crossed to make the
        groups. Given a fitted model instead, the result is `fit.curves(newdata)`.
    data : DataFrame
        A frame (Dask's too), a dict of columns or records. Rows with missing values are dropped.
    weights : str or array-like, optional
        Case weights, as a column name or an array.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    conf_int : float
        The level of the confidence limits.
    conf_type : {"log", "log-log", "plain", "logit", "arcsin", "none"}
        Their scale.
    stype : {1, 2}
        1 for the product-limit curve, and 2 for exp(-cumulative hazard).
    ctype : {1, 2}
        1 for the Nelson-Aalen hazard, and 2 for Fleming and Harrington's correction for ties.
    robust : bool, optional
        Whether the variance is the infinitesimal jackknife's. As in R, it is by default if there are clusters,
        weights that are not whole, or subjects with several events. With competing risks it always is.
    id : str or array-like, optional
        Each row's subject. A row that only continues into the subject's next is not counted as censored.
    cluster : str or array-like, optional
        Each row's cluster, unless the formula has `cluster()`. By default it is the subject.
    start_time : float, optional
        The curves are for those still at risk at this time, and restricted means count from it. A group that has
        none is left out, with a warning.
    newdata : DataFrame, optional
        For a fitted model, the rows whose curves are wanted.

    Returns
    -------
    SurvFit or AalenJohansenFit or SurvivalCurves
        A fit with `summary`, `plot`, `quantile`, `rmst` and their differences, which for competing risks is an
        `AalenJohansenFit`. For a fitted model, its curves.

    See Also
    --------
    survdiff : Tests whether the groups differ.
    coxph : Regression on covariates.

    References
    ----------
    Kaplan, E. L. and Meier, P. (1958). Nonparametric estimation from incomplete observations. Journal of the American
    Statistical Association 53, 457-481.

    Turnbull, B. W. (1976). The empirical distribution function with arbitrarily grouped, censored and truncated data.
    Journal of the Royal Statistical Society, Series B 38, 290-295.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
    >>> fit.table["median"].to_dict()
    {'sex=1': 270.0, 'sex=2': 426.0}
    >>> fit.curves({"sex": [1, 2]}).survival([365]).round(2)
    array([[0.34],
           [0.53]])
    """
    if isinstance(formula, Fit):
        _refuse_options(call)
        if data is not None and newdata is not None:
            raise InputError("give the rows once, as data or as newdata")
        return formula.curves(data if newdata is None else newdata, env=env)
    if newdata is not None:
        raise InputError("newdata is for survfit(fit, newdata); with a formula, use survfit(...).curves(newdata)")
    normal_quantile("conf_int", conf_int)
    conf_type = choice("conf_type", conf_type, (*CONF_TYPES, "none"))
    stype = whole("stype", stype, least=1, most=2)
    ctype = whole("ctype", ctype, least=1, most=2)
    robust = None if robust is None else flag("robust", robust)
    start = _read_start(start_time)
    if is_dask(data):
        from survstat.distributed.survfit import refuse

        refuse({f"{name}=": True for name in call.row_arguments})

    with call.read_frames() as frames:
        if _has_intervals(frames):
            asked = {"stype=2": stype == 2, "ctype=2": ctype == 2, "start_time": start is not None}
            _refuse(asked, "left- or interval-censored rows")
        frames.ask(lambda frame: remark_on_response(frame.y, "survfit", frame.rows))
        if start is not None:
            frames = _from_time(frames, start)
        result = (_in_memory if frames.parts.in_memory else _on_dask)(frames, stype, ctype, robust)
        estimate = result.estimate
        converged = not isinstance(estimate, IntervalEstimate) or estimate.converged
        if not converged:
            warn("survfit: Turnbull's estimate stopped short of the maximum likelihood", ConvergenceWarning)
        model: type[SurvFit] = AalenJohansenFit if isinstance(estimate, StateEstimate) else SurvFit
        fit = model(
            call=call.text,
            counts=frames.counts,
            converged=converged,
            design=frames.design,
            conf_int=float(conf_int),
            conf_type=conf_type,
            stype=stype,
            ctype=ctype,
            robust=result.robust,
            origin=frames.ask(_origin, float(estimate.table.times.min())) if start is None else start,
            thinned=result.thinned,
            _training=result.training,
            _formula=formula,
            _terms=tuple(frames.design.grouping),
            _estimate=estimate,
            _records=frames.parts.sum(_records),
            _subjects=result.subjects,
        )
        return frames.finish(fit)


def _refuse_options(call: Call) -> None:
    """Refuse what is about estimating curves, in a call that asks for those of a fitted model."""
    for name, default in call.defaults.items():
        value = call.arguments[name]
        is_default = type(value) is type(default) and value == default
        if not is_default and name not in ("formula", "data", "newdata", "env"):
            raise InputError(
                f"{name} has no meaning for survfit(fit, newdata), which is fit.curves(newdata). "
                "The curves have bands(times, level, conf_type) and conditional(t0)"
            )


def _refuse(asked: dict[str, bool], response: str) -> None:
    for option, wanted in asked.items():
        if wanted:
            raise InputError(f"survfit does not support {option} with {response}")


def _read_start(start_time: float | None) -> float | None:
    if start_time is None:
        return None
    start = numbers("start_time", start_time, durations=True)
    if start.ndim:
        raise InputError("start_time must be a single time")
    return float(start)


def _has_intervals(frames: Frames) -> bool:
    return bool(frames.counts.left or frames.counts.interval)


def _in_memory(frames: Frames, stype: int, ctype: int, robust: bool | None) -> _Result:
    rows = frames.parts.block.detached()
    subject = rows.factor("id")
    competing = rows.y.cause is not None
    if competing:
        _refuse({"stype=2": stype == 2, "ctype=2": ctype == 2, "robust=False": robust is False}, "competing risks")
        if subject is not None:
            subjects.refuse_rows_after_events(rows.y, subject)
        refuse_multistate(rows.y, "survfit", codes_of(subject or rows.cluster))
    recurrent = subject is not None and subjects.has_recurrent_events(rows.y, subject)
    robust = wants_robust(robust, rows.cluster is not None, rows.weights, default=competing or recurrent)
    training = replace(rows, cluster=rows.cluster or subject).clustered(robust)
    _check_clusters(training)

    joined = training
    if subject is not None and rows.y.entry is not None and not _has_intervals(frames):
        joined = subjects.join_continuing_rows(training, subject)
    group = codes_of(joined.strata)
    units = codes_of(joined.cluster)
    estimate: Estimate
    if _has_intervals(frames):
        estimate = turnbull(joined.y, joined.weights, group, robust=robust, cluster=units)
    elif competing:
        estimate = aalen_johansen(joined.y, joined.weights, group, units)
    else:
        estimate = kaplan_meier(joined.y, joined.weights, group, stype=stype, ctype=ctype, robust=robust, cluster=units)
    n_subjects = None if subject is None else subjects.count_by_group(subject, rows.strata)
    return _Result(estimate, robust, training=training, subjects=n_subjects)


def _on_dask(frames: Frames, stype: int, ctype: int, robust: bool | None) -> _Result:
    from survstat.distributed.survfit import check_supported, kaplan_meier_on_dask

    robust = wants_robust(robust, clustered=False, weights=None, default=has_sampling_weights(frames))
    check_supported(frames, robust)
    estimate, thinned = kaplan_meier_on_dask(frames, stype, ctype, robust)
    return _Result(estimate, robust, thinned)


def _check_clusters(rows: Rows) -> None:
    """Each curve's variance rests on its own clusters. A group whose rows are all independent needs no remark."""
    if rows.cluster is None:
        return
    counts = subjects.count_by_group(rows.cluster, rows.strata)
    clustered = np.flatnonzero(counts < _records(rows))
    if len(clustered):
        fewest = clustered[counts[clustered].argmin()]
        check_clusters(int(counts[fewest]), f"in {rows.strata.levels[fewest]}, " if rows.strata else "")


def _records(rows: Rows) -> np.ndarray:
    """The number of rows in each group."""
    strata = rows.strata
    return np.array([len(rows)]) if strata is None else np.bincount(strata.codes, minlength=len(strata.levels))


def _origin(rows: Rows, earliest: float) -> float:
    """As in R, curves begin at 0, or at the first time or entry if that is negative."""
    first = min(0.0, earliest)
    entry = rows.y.entry
    return first if entry is None else float(entry.min(initial=first, where=np.isfinite(entry)))


def _from_time(frames: Frames, start: float) -> Frames:
    """The rows still at risk at `start`. As in R, those that end just then are among them.

    A group that has none is left out.
    """
    later = frames.only(lambda frame: np.flatnonzero(frame.y.lower >= start))
    if later is None:
        raise InputError(f"start_time ({start:g}) is after every row's time")
    kept = later.parts.sum(_records) > 0
    if kept.all():
        return later
    levels = np.array(frames.design.strata_levels, dtype=object)
    ended = listing(levels[~kept].tolist())
    warn(f"start_time ({start:g}) is after every time in {ended}, which survfit therefore leaves out")
    design = replace(later.design, strata_levels=tuple(levels[kept]))
    return later.redesigned(design, partial(_regrouped, design, kept.cumsum() - 1))


def _regrouped(design: Design, new_codes: np.ndarray, frame: ModelFrame) -> ModelFrame:
    assert frame.strata is not None
    return replace(frame, design=design, strata=Factor(new_codes[frame.strata.codes], design.strata_levels))
