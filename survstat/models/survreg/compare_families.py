"""`compare_families`: the same rows under several families."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import is_dask, some_times
from survstat._util.errors import ConvergenceWarning, FormulaError, InputError, holding_warnings, warn
from survstat.curves.all_cause import Background
from survstat.curves.bands import limits, normal_quantile
from survstat.data.columns import categorize, format_number, name_row
from survstat.data.row_arguments import read_column
from survstat.data.table import collected
from survstat.fitting.declaration import Call
from survstat.formula import ModelFrame
from survstat.models.population.life_table import background_of
from survstat.models.survreg.comparison import FamilyComparison
from survstat.models.survreg.families import FAMILIES
from survstat.models.survreg.fit import SurvregFit
from survstat.models.survreg.fitter import survreg
from survstat.models.survreg.groups import groups_of
from survstat.models.survreg.mean_curves import MeanCurves
from survstat.models.survreg.options import read_dist

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.data.types import Data, PerRow

_USUAL = ("exponential", "weibull", "gompertz", "lognormal", "loglogistic", "gamma", "gengamma")
_CRITERIA = ("df", "loglik", "aic", "bic", "converged")
_OF_THE_ROWS = ("weights", "subset", "id", "env")  # options that all the families must share


def compare_families(
    formula: str,
    data: Data,
    families: Sequence[str] | Mapping[str, Mapping[str, Any]] = _USUAL,
    *,
    horizon: float | None = None,
    times: ArrayLike | None = None,
    by: PerRow | None = None,
    ratetable: Data | None = None,
    unit: str | None = None,
    rmap: Mapping[str, str] | None = None,
    level: float = 0.95,
    **options: Any,
) -> FamilyComparison:
    """Fit several parametric families, and compare how well they fit and where they lead.

    Each group's curve is the mean of those of its own rows, so that it can be set against its Kaplan-Meier curve.
    If subjects have several rows, give `id`, so that each counts once, with the covariates of its first.

    Parameters
    ----------
    formula : str
        As in `survreg`.
    data : DataFrame
        A frame, a dict of columns or records. Rows with missing values are dropped.
    families : list of str, or mapping
        Values of survreg's `dist`, for positive times. By default they are the exponential, Weibull, Gompertz,
        log-normal, log-logistic, gamma and generalised gamma. A mapping gives each model's name and its own options,
        as in ``{"Spline": {"dist": "spline", "k": 2}, "Weibull cure": {"cure": "~ arm"}}``.
    horizon : float, optional
        The time up to which curves are drawn and means are taken; by default the end of follow-up.
    times : array-like, optional
        When to give the survival; by default at the horizon.
    by : str or array-like, optional
        A column whose values make the groups. By default they are the distinct rows of covariates and strata if
        there are at most six, or else the strata.
    ratetable : DataFrame, optional
        A life table, as in `survexp`. The families then describe the excess hazard, as with survreg's `bhazard`, and
        the table and the plots show survival from all causes.
    unit : {"days", "weeks", "months", "years"}
        With a life table, the unit of the response.
    rmap : mapping, optional
        With a life table, as in `survexp`.
    level : float
        The coverage of the intervals.
    **options : dict
        Those of `survreg` that all the models share, such as `cure`, `weights` and `subset`.

    Returns
    -------
    FamilyComparison
        It prints, and has `table`, `plot` and the `fits`.

    See Also
    --------
    survreg : Fits one family.
    standardize : Differences between groups that are adjusted for the other covariates.

    References
    ----------
    Latimer, N. R. (2013). Survival analysis for economic evaluations alongside clinical trials: extrapolation with
    patient-level data. Medical Decision Making, 33, 743-754.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> result = ss.compare_families("Surv(time, status) ~ 1", lung, ["weibull", "lognormal"], horizon=1826)
    >>> result.table[["family", "aic", "median", "rmst"]].round()
           family     aic  median   rmst
    0     Weibull  2312.0   316.0  385.0
    1  Log-normal  2343.0   288.0  464.0
    """
    z = normal_quantile("level", level)
    models = _read_families(families, options)
    data = collected(data)
    if is_dask(data):
        raise InputError("compare_families needs the rows in memory: on Dask, compare the aic of survreg's fits")
    frame = _read_rows(formula, data, models[0][1])
    background = None
    shared: dict[str, Any] = {}
    if ratetable is not None:
        background = background_of(data, ratetable, rmap, unit, options.get("env"))
        shared["bhazard"] = _background_hazards(frame, background)
        background = background.take(frame.rows)
    elif unit is not None or rmap is not None:
        raise InputError("rmap and unit are only for a ratetable")

    fits: dict[str, SurvregFit] = {}
    for name, own in models:
        fit = _fit(own["dist"] if name is None else name, formula, data, own | shared)
        name = fit._entry.title if name is None else name
        if name in fits:
            raise InputError(f"families has {name} twice")
        if not fit._rows("comparing").index.equals(frame.index):
            raise InputError(f"{name} has other rows than the first family: drop the rows with missing values first")
        fits[name] = fit

    fullest = max(fits.values(), key=lambda fit: len(fit.variables))
    column = None if by is None else categorize(read_column(by, "by", data))
    if column is not None:
        column = column._replace(values=column.values[frame.rows])
        if isinstance(by, str):
            column = column._replace(levels=tuple(f"{by}={level}" for level in column.levels))
    groups = groups_of(fullest, fullest._rows("comparing"), fullest.response, column)
    means = [MeanCurves(list(fits.values()), group, background) for group in groups]
    end, *others = some_times("horizon", fullest._span[1] if horizon is None else horizon).tolist()
    if others or end <= max(each.start for each in means):
        raise InputError("horizon must be one time, after 0 and after each group's first entry")
    landmarks = np.unique(some_times("times", end if times is None else times))
    return FamilyComparison(fits, end, level, means, _table(fits, means, end, landmarks, z))


def _read_families(families: Any, options: dict[str, Any]) -> list[tuple[str | None, dict[str, Any]]]:
    """Each model's name, if it was given one, and all its options."""
    if isinstance(families, Mapping) and all(isinstance(own, Mapping) for own in families.values()):
        models: list[tuple[str | None, dict[str, Any]]] = [(str(name), dict(own)) for name, own in families.items()]
    elif isinstance(families, Iterable) and not isinstance(families, Mapping):
        models = [(None, {"dist": dist}) for dist in ([families] if isinstance(families, str) else families)]
    else:
        models = []
    if not models:
        raise InputError("families must be a list such as ['weibull', 'gamma'], or a dict from names to options")
    if "dist" in options:
        raise InputError("compare_families has no dist: list the families in its third argument")
    for _, own in models:
        if "bhazard" in own | options:
            raise InputError("to extrapolate, the population's later rates are needed: give ratetable, not bhazard")
        for name in own.keys() & _OF_THE_ROWS:
            raise InputError(f"all the families must have the same {name}: give it to compare_families itself")
        if "negative" in FAMILIES[read_dist(own.get("dist", "weibull"))].takes:
            raise InputError(f"compare_families is for families of positive times, and {own['dist']!r} is not one")
    return [(name, options | own) for name, own in models]


def _read_rows(formula: str, data: Data, options: dict[str, Any]) -> ModelFrame:
    call = Call.of(survreg, formula=formula, data=data, **options)
    assert call is not None
    frame = call.read("compare_families")
    if frame.design.random_terms:
        raise FormulaError("compare_families has no random effects: for honest errors, use cluster()")
    return frame


def _fit(name: str, formula: str, data: Data, options: dict[str, Any]) -> SurvregFit:
    """Its warnings and errors say which family they are about."""
    try:
        with holding_warnings() as notes:
            fit = survreg(formula, data, **options)
    except InputError as error:
        raise type(error)(f"for {name!r}: {error}") from error
    for message, category in notes:
        warn(f"for {name!r}: {message}" if category is ConvergenceWarning else message, category)
    return fit


def _background_hazards(frame: ModelFrame, background: Background) -> np.ndarray:
    """survreg's `bhazard`, for every row of the data."""
    own = background.take(frame.rows)
    y = frame.y
    rates = own.hazard(y.time[None])[0]
    if np.isnan(rates).any():
        where = name_row(int(frame.rows[np.isnan(rates).argmax()]))
        raise InputError(f"{where} lacks a value that the ratetable needs: fill it in, or drop the row")
    lower = y.lower.clip(0) if y.entry is None else np.maximum(y.lower, y.entry).clip(0)
    within = y.event & (lower < y.upper)
    upper = np.where(within, y.upper, lower + 1)
    means = np.diff(own.cumhaz(np.array([lower, upper])), axis=0)[0] / (upper - lower)
    result = np.zeros(background.rates.shape[1])
    result[frame.rows] = np.where(within, means, rates)
    return result


def _table(
    fits: Mapping[str, SurvregFit], means: Sequence[MeanCurves], horizon: float, times: np.ndarray, z: float
) -> pd.DataFrame:
    def errors(gradients: Iterable[np.ndarray]) -> np.ndarray:
        variances = [each @ fit._covariance @ each for fit, each in zip(fits.values(), gradients, strict=True)]
        return np.sqrt(np.maximum(variances, 0))

    def is_adrift(each: MeanCurves) -> np.ndarray:
        """For each fit, whether the group has no events and its curve no finite best fit, and so no error."""
        return ~np.array(criteria["converged"]) & (not each.group.observed.table.n_event.any())

    criteria = {name: [getattr(fit, name) for fit in fits.values()] for name in _CRITERIA}
    headings = [f"survival_{format_number(time, 15)}" for time in times]
    areas = [each.areas(horizon) for each in means]
    blocks = []
    for each, own in zip(means, areas, strict=True):
        columns: dict[str, Any] = {"group": each.group.label} if len(means) > 1 else {}
        columns |= {"family": list(fits), **criteria, "median": [area.median for area in own]}
        columns |= dict(zip(headings, each.at(times)[0].T, strict=True))
        rmst = np.array([area.rmst for area in own])
        error = np.where(is_adrift(each), np.nan, errors(area.gradient for area in own))
        span = horizon - each.start
        ends = limits(((rmst - each.start) / span).clip(0, 1), error / (rmst - each.start), z, "logit")
        columns |= {"rmst": rmst, "se": error}
        columns |= {"lower": each.start + span * ends[0], "upper": each.start + span * ends[1]}
        if len(means) > 1:
            gain = rmst - [area.rmst for area in areas[0]]
            error = errors(area.gradient - first.gradient for area, first in zip(own, areas[0], strict=True))
            error[is_adrift(each) | is_adrift(means[0])] = np.nan
            columns |= {"difference": gain, "difference_se": error}
            columns |= {"difference_lower": gain - z * error, "difference_upper": gain + z * error}
        blocks.append(pd.DataFrame(columns))
    return pd.concat(blocks, ignore_index=True)
