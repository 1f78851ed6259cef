"""survfit: from a formula and a frame to curves by group."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np

from survstat._util.arguments import choice, flag, has_fractions, numbers, whole
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.ordering import overlaps
from survstat._util.report import listing
from survstat.curves import SurvivalCurves
from survstat.curves.bands import CONF_TYPES, normal_quantile
from survstat.data.columns import categorize, drop_unused, name_row
from survstat.data.surv import Surv
from survstat.data.table import collected
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import remark_on_response
from survstat.fitting.frames import Frames, read_frames
from survstat.fitting.transitions import refuse_multistate
from survstat.formula import Design, Factor, ModelFrame, codes_of
from survstat.formula.row_arguments import read_column
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.groups import GROUPING, grouped_formula
from survstat.models.survfit.states import AalenJohansenFit
from survstat.nonparametric.aalen_johansen import StateEstimate, aalen_johansen
from survstat.nonparametric.estimate import Estimate, kaplan_meier
from survstat.nonparametric.turnbull import IntervalEstimate, turnbull
from survstat.results.fit import Env, Fit
from survstat.results.rows import Training
from survstat.results.variance import check_clusters, has_sampling_weights


@overload
def survfit(formula: str, data: Any, **options: Any) -> SurvFit: ...
@overload
def survfit(formula: Fit, data: Any = None, **options: Any) -> SurvivalCurves: ...
def survfit(  # type: ignore[misc]
    formula: str | Fit,
    data: Any = None,
    *,
    weights: Any = None,
    subset: Any = None,
    env: Env = None,
    conf_int: float = 0.95,
    conf_type: str = "log",
    stype: int = 1,
    ctype: int = 1,
    robust: bool | None = None,
    id: Any = None,
    cluster: Any = None,
    start_time: Any = None,
    newdata: Any = None,
) -> SurvFit | SurvivalCurves:
    """Estimate a survival curve for each group: by Kaplan-Meier, or by Turnbull under left or interval censoring.

    With a categorical status, the result has Aalen and Johansen's cumulative incidence of each cause.

    Args:
        formula: Such as "Surv(time, status) ~ sex". The variables on the right are crossed to make the groups.
            Given a fitted model instead, the result is `fit.curves(newdata)`.
        data: A frame (Dask's too), a dict of columns or records.
        weights: Case weights: a column's name or an array.
        subset: The rows to use: a column's name, a mask or positions.
        env: Outside variables and functions that the formula names.
        conf_int: The level of the confidence limits.
        conf_type: Their scale: "log", "log-log", "plain", "logit", "arcsin" or "none".
        stype: 1 for the product-limit curve, 2 for exp(-cumulative hazard).
        ctype: 1 for the Nelson-Aalen hazard, 2 for Fleming and Harrington's correction for ties.
        robust: Whether the variance is the infinitesimal jackknife's. As in R, it is by default if there are
            clusters, weights that are not whole, or subjects with several events.
        id: Each row's subject: a column's name or an array.
        cluster: Each row's cluster, unless the formula has `cluster()`. By default it is the subject.
        start_time: The curves are for those still at risk at this time.
        newdata: For a fitted model, the rows whose curves are wanted.
    """
    data = collected(data)
    given = dict(locals())
    if isinstance(formula, Fit):
        return _curves_of(formula, given)
    if newdata is not None:
        raise InputError("newdata is for survfit(fit, newdata); with a formula, use survfit(...).curves(newdata)")
    normal_quantile("conf_int", conf_int)
    conf_type = choice("conf_type", conf_type, (*CONF_TYPES, "none"))
    stype = whole("stype", stype, least=1, most=2)
    ctype = whole("ctype", ctype, least=1, most=2)
    start = None if start_time is None else numbers("start_time", start_time, durations=True)
    if start is not None and start.ndim:
        raise InputError("start_time must be a single time")
    text, terms = grouped_formula("survfit", formula, data, (weights, subset, id, cluster))
    make = partial(
        _make,
        call=describe_call(survfit, given),
        conf_int=float(conf_int),
        conf_type=conf_type,
        stype=stype,
        ctype=ctype,
        _formula=formula,
        _terms=terms,
    )
    passed = {"specials": GROUPING, "weights": weights, "subset": subset, "env": env}
    with read_frames(text, data, fitter="survfit", **passed) as frames:
        by_intervals = bool(frames.counts.left or frames.counts.interval)
        for name, asked in (("stype=2", stype == 2), ("ctype=2", ctype == 2), ("start_time", start is not None)):
            if asked and by_intervals:
                raise InputError(f"survfit does not support {name} with left- or interval-censored rows")
        frames.ask(lambda frame: remark_on_response(frame.y, "survfit", frame.rows))
        if start is not None:
            frames = _from_time(frames, float(start))
        if not frames.parts.in_memory:
            from survstat.distributed.survfit import check_spread, spread_estimate

            robust = has_sampling_weights(frames) if robust is None else flag("robust", robust)
            check_spread(frames, robust, id=id, cluster=cluster)
            found, thinned = spread_estimate(frames, stype, ctype, robust)
            return make(frames, found, start, robust=robust, thinned=thinned, _training=None, _subjects=None)

    frame = frames.parts.block
    subject = identifiers("id", id, data, frame)
    if cluster is not None and frame.cluster is not None:
        raise InputError("give cluster= or cluster() in the formula, not both")
    clusters = frame.cluster or identifiers("cluster", cluster, data, frame)
    if competing := frame.y.cause is not None:
        _check_causes(frame, subject, robust, stype, ctype)
        refuse_multistate(frame.y, "survfit", codes_of(subject or clusters))
    robust = competing or _is_robust(robust, frame, subject, clusters)
    training = replace(Training.of(frame), cluster=(clusters or subject) if robust else None)
    units = training.cluster.codes if training.cluster else None
    y = frame.y
    w = frame.weights
    group = frame.strata.codes if frame.strata else None
    subjects = None if subject is None else _count_subjects(subject, group)
    if training.cluster is not None:
        _check_clusters(training.cluster, frame)

    estimate: Estimate
    if by_intervals:
        estimate = turnbull(y, w, group, robust=robust, cluster=units)
    else:
        if subject is not None and y.entry is not None:
            y, rows = _join_rows(frame, subject, units)
            w, group, units = (None if values is None else values[rows] for values in (w, group, units))
        if competing:
            estimate = aalen_johansen(y, w, group, units)
        else:
            estimate = kaplan_meier(y, w, group, stype=stype, ctype=ctype, robust=robust, cluster=units)
    return make(frames, estimate, start, robust=robust, _training=training, _subjects=subjects)


def _make(frames: Frames, estimate: Estimate, start: np.ndarray | None, **fields: Any) -> SurvFit:
    converged = not isinstance(estimate, IntervalEstimate) or estimate.converged
    if not converged:
        warn("survfit: Turnbull's estimate stopped short of the maximum likelihood", ConvergenceWarning)
    model: type[SurvFit] = AalenJohansenFit if isinstance(estimate, StateEstimate) else SurvFit
    fit = model(
        counts=frames.counts,
        converged=converged,
        design=frames.design,
        origin=frames.ask(_origin, float(estimate.table.times.min())) if start is None else float(start),
        _estimate=estimate,
        _records=frames.parts.sum(_records),
        **fields,
    )
    return frames.finish(fit)


def _records(frame: ModelFrame) -> np.ndarray:
    strata = frame.strata
    return np.array([len(frame.y)]) if strata is None else np.bincount(strata.codes, minlength=len(strata.levels))


def _origin(frame: ModelFrame, earliest: float) -> float:
    """As in R, curves begin at 0, or at the first time or entry if that is negative."""
    first = min(0.0, earliest)
    entry = frame.y.entry
    return first if entry is None else float(entry.min(initial=first, where=np.isfinite(entry)))


def _curves_of(fit: Fit, given: dict[str, Any]) -> SurvivalCurves:
    data, newdata, env = (given.pop(name) for name in ("data", "newdata", "env"))
    if data is not None and newdata is not None:
        raise InputError("give the rows once, as data or as newdata")
    for name, default in (survfit.__kwdefaults__ or {}).items():
        if name in given and not (type(given[name]) is type(default) and given[name] == default):
            raise InputError(
                f"{name} has no meaning for survfit(fit, newdata), which is fit.curves(newdata). "
                "The curves have bands(times, level, conf_type) and conditional(t0)"
            )
    return fit.curves(data if newdata is None else newdata, env=env)


def _from_time(frames: Frames, start: float) -> Frames:
    """The rows still at risk at `start`. As in R, those that end just then are among them.

    A group that has none is left out.
    """
    later = frames.only(lambda frame: np.flatnonzero(frame.y.lower >= start))
    if later is None:
        raise InputError(f"start_time ({start:g}) is after every row's time")
    kept = later.parts.sum(_records) > 0
    if not kept.all():
        levels = np.array(frames.design.strata_levels, dtype=object)
        ended = listing(levels[~kept].tolist())
        warn(f"start_time ({start:g}) is after every time in {ended}, which survfit therefore leaves out")
        design = replace(later.design, strata_levels=tuple(levels[kept]))
        return later.redesigned(design, partial(_regrouped, design, kept.cumsum() - 1))
    return later


def _regrouped(design: Design, new_codes: np.ndarray, frame: ModelFrame) -> ModelFrame:
    assert frame.strata is not None
    return replace(frame, design=design, strata=Factor(new_codes[frame.strata.codes], design.strata_levels))


def _check_clusters(clusters: Factor, frame: ModelFrame) -> None:
    """Each curve's variance rests on its own clusters. A group whose rows are all independent needs no remark."""
    counts = _count_subjects(clusters, codes_of(frame.strata))
    clustered = np.flatnonzero(counts < _records(frame))
    if len(clustered):
        fewest = clustered[counts[clustered].argmin()]
        check_clusters(int(counts[fewest]), f"in {frame.strata.levels[fewest]}, " if frame.strata else "")


def identifiers(name: str, value: Any, data: Any, frame: ModelFrame) -> Factor | None:
    if value is None:
        return None
    x = categorize(read_column(value, name, data))
    x = x._replace(values=x.values[frame.rows])
    if (missing := x.missing()).any():
        raise InputError(f"{name} is missing in {name_row(int(frame.rows[missing.argmax()]))}")
    x = drop_unused(x)
    return Factor(x.values, x.levels)


def _is_robust(robust: Any, frame: ModelFrame, subject: Factor | None, cluster: Factor | None) -> bool:
    if robust is not None:
        if not flag("robust", robust) and cluster is not None:
            raise InputError("robust=False would ignore the clusters; leave out one or the other")
        return bool(robust)
    if cluster is not None or has_fractions(frame.weights):
        return True
    return subject is not None and bool(np.bincount(subject.codes[frame.y.event], minlength=1).max() > 1)


def _check_causes(frame: ModelFrame, subject: Factor | None, robust: Any, stype: int, ctype: int) -> None:
    """Refuse what Aalen-Johansen cannot honour. Its variance is always robust."""
    plain = robust is not None and not flag("robust", robust)
    for name, asked in (("stype=2", stype == 2), ("ctype=2", ctype == 2), ("robust=False", plain)):
        if asked:
            raise InputError(f"survfit does not support {name} with competing risks")
    if subject is not None:
        latest = np.full(len(subject.levels), -np.inf)
        np.maximum.at(latest, subject.codes, frame.y.lower)
        if (early := frame.y.event & (frame.y.lower < latest[subject.codes])).any():
            name = subject.levels[subject.codes[early.argmax()]]
            raise InputError(f"id {name} has rows after an event, and survfit does not support multi-state models")


def _count_subjects(subject: Factor, group: np.ndarray | None) -> np.ndarray:
    count = len(subject.levels)
    return np.array([count]) if group is None else np.bincount(np.unique(group * count + subject.codes) // count)


def _join_rows(frame: ModelFrame, subject: Factor, units: np.ndarray | None) -> tuple[Surv, np.ndarray]:
    """A subject's rows that only continue each other become one, so that the joins do not count as censoring."""
    order = np.lexsort((frame.y.lower, subject.codes))
    y = frame.y[order]
    assert y.entry is not None
    same = np.diff(subject.codes[order]) == 0
    gaps = y.entry[1:] - y.lower[:-1]
    if (overlap := same & overlaps(y.lower[:-1], y.entry[1:])).any():
        raise InputError(f"id {subject.levels[subject.codes[order[overlap.argmax()]]]} has rows that overlap in time")
    continues = same & (gaps == 0) & ~y.event[:-1]
    for values in (frame.weights, frame.strata.codes if frame.strata else None, units):
        if values is not None:
            continues &= np.diff(values[order]) == 0
    begins = np.append(True, ~continues)
    ends = np.append(~continues, True)
    return Surv._from_fields(**vars(y[ends]) | {"entry": y.entry[begins]}), order[ends]
