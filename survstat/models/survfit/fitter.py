"""survfit: from a formula and a frame to curves by group."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from survstat._util.arguments import choice, flag, is_dask, numbers, whole
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import listing
from survstat.curves import SurvivalCurves
from survstat.curves.bands import CONF_TYPES, normal_quantile
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.types import Data, PerRow
from survstat.fitting.absorption import column_name
from survstat.fitting.checks import remark_on_response
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.frames import Frames
from survstat.fitting.multistate import StateRows
from survstat.fitting.subjects import has_recurrent_events
from survstat.formula import Design, ModelFrame
from survstat.models.survfit import subjects
from survstat.models.survfit.course import begun, course_of, sources, with_states
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.influence import influence_table
from survstat.models.survfit.states import AalenJohansenFit
from survstat.nonparametric.aalen_johansen import aalen_johansen
from survstat.nonparametric.chain import Course
from survstat.nonparametric.estimate import Estimate, kaplan_meier
from survstat.nonparametric.turnbull import IntervalEstimate, turnbull
from survstat.results.fit import Env, Fit
from survstat.results.variance import has_sampling_weights, wants_robust

_TYPES = {"kaplan-meier": (1, 1), "fleming-harrington": (2, 1), "fh2": (2, 2)}  # R's older names for stype and ctype
_ON_CURVE = 1  # R's codes of `influence`, which add up
_ON_HAZARD = 2


class _Result(NamedTuple):
    """An estimate, and what a fit says of how it was made."""

    estimate: Estimate
    robust: bool
    thinned: bool = False
    training: Rows | None = None
    subjects: np.ndarray | None = None  # their number in each group
    entering: np.ndarray | None = None


@overload
def survfit(formula: str, data: Data, **options: Any) -> SurvFit: ...
@overload
def survfit(formula: Fit, data: Data | None = None, **options: Any) -> SurvivalCurves: ...
@Declaration(  # type: ignore[misc]
    specials=("strata", "cluster"),
    columns={"id": RowArgument(role="subject"), "cluster": RowArgument(role="cluster"), "istate": RowArgument()},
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
    istate: PerRow | None = None,
    p0: str | ArrayLike | Mapping[str, float] | None = None,
    time0: bool = False,
    entry: bool = False,
    influence: bool | int = False,
    type: str | None = None,
    newdata: Data | None = None,
) -> SurvFit | SurvivalCurves:
    """Estimate a survival curve for each group: by Kaplan-Meier, or by Turnbull under left or interval censoring.

    With a categorical status, the result has Aalen and Johansen's probability of each state. For competing risks that
    is the cumulative incidence of each cause. With `id`, subjects may go on from one state to another.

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
        weights that are not whole, or subjects with several events. With a categorical status it always is.
    id : str or array-like, optional
        Each row's subject. A row that only continues into the subject's next is not counted as censored.
    cluster : str or array-like, optional
        Each row's cluster, unless the formula has `cluster()`. By default it is the subject.
    start_time : float, optional
        The curves are for those still at risk at this time, and restricted means count from it. A group that has
        none is left out, with a warning.
    istate : str or array-like, optional
        In a multi-state model, the state that each row is at risk in. By default each subject starts in "(s0)", and is
        then in the state that it last entered.
    p0 : str, array-like or mapping, optional
        The state in which the curves begin, or the probability of each, in the order of the fit's `states` or by name.
        By default it is the share of those at risk then.
    time0 : bool
        Whether `to_frame` has a row at the time where the curves begin.
    entry : bool
        Whether `to_frame` has a row at each time at which subjects enter, and their number. It needs `id`.
    influence : bool or {0, 1, 2, 3}
        Whether to keep each subject's influence at every time: 1 on the curve, 2 on the cumulative hazard, and 3 or
        True on both. It makes the variance robust. `pseudo` needs far less memory, for a few times.
    type : {"kaplan-meier", "fleming-harrington", "fh2"}, optional
        R's older way to set `stype` and `ctype`: to 1 and 1, to 2 and 1, or to 2 and 2.
    newdata : DataFrame, optional
        For a fitted model, the rows whose curves are wanted.

    Returns
    -------
    SurvFit or AalenJohansenFit or SurvivalCurves
        A fit with `summary`, `plot`, `quantile`, `rmst` and their differences, which for a categorical status is an
        `AalenJohansenFit`. For a fitted model, its curves.

    See Also
    --------
    survdiff : Tests whether the groups differ.
    coxph : Regression on covariates.
    survcheck : Checks the rows of a multi-state model.
    pseudo : Pseudo-values from the fit.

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
    stype, ctype = _read_types(stype, ctype, type)
    influence = _read_influence(influence)
    robust = None if robust is None else flag("robust", robust)
    if influence and robust is False:
        raise InputError("influence is that of the robust variance, so it cannot go with robust=False")
    robust = True if influence else robust
    entry = flag("entry", entry)
    start = _read_start(start_time)
    if is_dask(data):
        from survstat.distributed.survfit import refuse

        refuse({f"{name}=": True for name in call.row_arguments} | {"influence": influence > 0, "entry": entry})

    with call.read_frames() as frames:
        if _has_intervals(frames):
            asked = {"stype=2": stype == 2, "ctype=2": ctype == 2, "start_time": start is not None, "entry": entry}
            _refuse(asked | {"influence": influence > 0}, "left- or interval-censored rows")
        frames.ask(lambda frame: remark_on_response(frame.y, "survfit", frame.rows))
        model: Callable[..., SurvFit] = SurvFit
        course = None
        if not frames.design.status_coding.levels:
            _refuse({"istate": istate is not None, "p0": p0 is not None}, "a status that is not categorical")
        if frames.design.status_coding.levels and frames.parts.in_memory:
            asked = {"stype=2": stype == 2, "ctype=2": ctype == 2, "robust=False": robust is False}
            _refuse(asked, "competing risks or a multi-state model")
            frames, course, model = _read_states(frames, call, start)
        elif start is not None:
            frames = _from_time(frames, start)
        if frames.parts.in_memory:
            result = _in_memory(frames, stype, ctype, robust, course, entry)
        else:
            result = _on_dask(frames, stype, ctype, robust)
        estimate = result.estimate
        converged = not isinstance(estimate, IntervalEstimate) or estimate.converged
        if not converged:
            warn("survfit: Turnbull's estimate stopped short of the maximum likelihood", ConvergenceWarning)
        origin = start if course is None else course.origin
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
            origin=frames.ask(_origin, float(estimate.table.times.min())) if origin is None else origin,
            thinned=result.thinned,
            time0=flag("time0", time0),
            _training=result.training,
            _formula=formula,
            _terms=tuple(frames.design.grouping),
            _estimate=estimate,
            _records=frames.parts.sum(subjects.records),
            _subjects=result.subjects,
            _entering=result.entering,
        )
        return frames.finish(_with_influence(fit, influence))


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


def _read_types(stype: int, ctype: int, type: str | None) -> tuple[int, int]:
    types = whole("stype", stype, least=1, most=2), whole("ctype", ctype, least=1, most=2)
    if type is None:
        return types
    if types != (1, 1):
        raise InputError("give type, or stype and ctype, which replace it; not both")
    return _TYPES[choice("type", type, tuple(_TYPES))]


def _read_influence(influence: bool | int) -> int:
    both = _ON_CURVE + _ON_HAZARD
    if isinstance(influence, bool | np.bool_):
        return both if influence else 0
    return whole("influence", influence, least=0, most=both)


def _with_influence(fit: SurvFit, influence: int) -> SurvFit:
    """As in R, a multi-state fit has only the influence on its probabilities."""
    if not influence:
        return fit
    if isinstance(fit, AalenJohansenFit):
        return replace(fit, influence_pstate=influence_table(fit, "pstate"))
    on_curve = influence_table(fit, "pstate") if influence & _ON_CURVE else None
    on_hazard = influence_table(fit, "cumhaz") if influence & _ON_HAZARD else None
    return replace(fit, influence_surv=on_curve, influence_chaz=on_hazard)


def _read_start(start_time: float | None) -> float | None:
    if start_time is None:
        return None
    start = numbers("start_time", start_time, durations=True)
    if start.ndim:
        raise InputError("start_time must be a single time")
    return float(start)


def _has_intervals(frames: Frames) -> bool:
    return bool(frames.counts.left or frames.counts.interval)


def _read_states(frames: Frames, call: Call, start: float | None) -> tuple[Frames, Course, Callable[..., SurvFit]]:
    """The rows with their states, from any `start` on; their course; and the fit's class, given what it keeps of both.

    States are found before any rows are left out, since a row's follows from the subject's earlier ones.
    """
    frame, record = with_states(call, frames.parts.block)
    fields: dict[str, Any] = {}
    if frame.factor("istate") is not None:
        frames = Frames(frame)
        fields = {f"_{name}_column": column_name(call.arguments[name]) for name in ("id", "istate")}
    if start is not None:
        frames = _from_time(frames, start)
        frame = frames.parts.block
        record = StateRows.unchecked(frame.y, frame.factor("id"), frame.factor("istate"))
    origin = _origin(frame, float(frame.y.lower.min())) if start is None else start
    course = course_of(frame, record, origin, start, call.arguments["p0"])
    return frames, course, partial(AalenJohansenFit, _course=course, _transitions=record.counts, **fields)


def _in_memory(
    frames: Frames, stype: int, ctype: int, robust: bool | None, course: Course | None, entry: bool
) -> _Result:
    rows = frames.parts.block.detached()
    subject = rows.factor("id")
    by_default = course is not None or (subject is not None and has_recurrent_events(rows.y, subject))
    robust = wants_robust(robust, rows.cluster is not None, rows.weights, default=by_default)
    training = replace(rows, cluster=rows.cluster or subject).clustered(robust)
    if course is None or rows.cluster is not None:  # states always have this variance, however few the subjects
        subjects.check_each_group(training)

    positions = None if course is None else begun(training, course)
    used = training if positions is None else training.take(positions)
    joined = used
    if subject is not None and rows.y.entry is not None and not _has_intervals(frames):
        joined = subjects.join_continuing_rows(used)
    group = codes_of(joined.strata)
    units = codes_of(joined.cluster)
    estimate: Estimate
    if _has_intervals(frames):
        estimate = turnbull(joined.y, joined.weights, group, robust=robust, cluster=units)
    elif course is not None:
        estimate = aalen_johansen(joined.y, joined.weights, group, units, course, sources(joined))
    else:
        estimate = kaplan_meier(joined.y, joined.weights, group, stype=stype, ctype=ctype, robust=robust, cluster=units)
    n_subjects = None if subject is None else subjects.count_by_group(subject, rows.strata)
    entering = _entering(used, estimate) if entry else None
    return _Result(estimate, robust, training=training, subjects=n_subjects, entering=entering)


def _entering(rows: Rows, estimate: Estimate) -> np.ndarray | None:
    if rows.factor("id") is None or estimate.table.entered is None:
        warn("entry=True has no effect without id= and times of entry, as in Surv(start, stop, status)")
        return None
    return subjects.entering(rows, estimate.table.entered)


def _on_dask(frames: Frames, stype: int, ctype: int, robust: bool | None) -> _Result:
    from survstat.distributed.survfit import check_supported, kaplan_meier_on_dask

    robust = wants_robust(robust, clustered=False, weights=None, default=has_sampling_weights(frames))
    check_supported(frames, robust)
    estimate, thinned = kaplan_meier_on_dask(frames, stype, ctype, robust)
    return _Result(estimate, robust, thinned)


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
    kept = later.parts.sum(subjects.records) > 0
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
