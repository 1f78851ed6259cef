"""pseudo: a value for each subject that can stand in for its outcome, censored or not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag
from survstat._util.errors import ExtrapolationWarning, InputError, warn
from survstat.curves.arguments import Cause, check_cells
from survstat.curves.occupancy import state_position
from survstat.data.rows import Rows
from survstat.models.survfit import subjects, tables
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.influence import Quantity
from survstat.models.survfit.states import AalenJohansenFit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_QUANTITIES: dict[str, Quantity] = {  # by each of R's names
    "pstate": "pstate",
    "surv": "pstate",
    "survival": "pstate",
    "cumhaz": "cumhaz",
    "chaz": "cumhaz",
    "sojourn": "sojourn",
    "rmst": "sojourn",
    "rmts": "sojourn",
    "auc": "sojourn",
}


def pseudo(
    fit: SurvFit,
    times: ArrayLike,
    type: str = "pstate",
    *,
    state: Cause = None,
    collapse: bool = True,
    data_frame: bool = False,
) -> pd.DataFrame:
    """Pseudo-values, by the infinitesimal jackknife: the estimate, plus n times a subject's influence on it.

    Their mean is the estimate, and a regression of them on covariates, with a robust variance, is one of the survival
    probability or the restricted mean. That needs censoring to be independent of the covariates, within each of the
    fit's groups, and no delayed entry.

    Parameters
    ----------
    fit : SurvFit
        From `survfit`, with its training rows. Each group's values come from its own curve and its own n.
    times : array-like
        One time, or several.
    type : {"pstate", "cumhaz", "sojourn"}
        The probability of surviving, or of each state; the cumulative hazard, or each transition's; or the mean time
        alive, or in each state, up to the time. As in R, the first is also "surv", the second "chaz", and the last
        "rmst", "rmts" or "auc", in either case of letters.
    state : str or number, optional
        For a fit with states, the only one that is wanted. With "cumhaz", it picks the transitions into it.
    collapse : bool
        Whether a fit with `id` gives a row for each subject, rather than for each row of the data.
    data_frame : bool
        Whether to give a long table, as a regression over several times needs.

    Returns
    -------
    DataFrame
        Rows x times, on the index of the rows that the fit used; or if a subject's rows are collapsed, on that of its
        first. With several states or transitions, the columns have two levels, so that `values["ill"]` is rows x
        times. The long table has that index too, with `time`, `resid` (the influence) and `pseudo`, after any `id`,
        `strata`, and `state` or `transition`.

    See Also
    --------
    survfit : Makes the fit.

    References
    ----------
    Andersen, P. K. and Pohar Perme, M. (2010). Pseudo-observations in survival analysis. Statistical Methods in Medical
    Research 19, 71-99.

    Parner, E. T., Andersen, P. K. and Overgaard, M. (2023). Regression models for censored time-to-event data using
    infinitesimal jack-knife pseudo-observations, with applications to left-truncation. Lifetime Data Analysis 29,
    654-671.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.survfit("Surv(time, status) ~ 1", ss.datasets.load("lung"))
    >>> values = ss.pseudo(fit, [180, 365])
    >>> values.shape, values.mean().round(3).tolist()
    ((228, 2), [0.722, 0.409])
    """
    if not isinstance(fit, SurvFit):
        raise InputError(f"pseudo needs the curves of survfit(formula, data), not a {fit.__class__.__name__}")
    if fit.method == "Turnbull":
        raise InputError("pseudo does not support left- or interval-censored rows")
    quantity = _QUANTITIES[choice("type", type.lower() if isinstance(type, str) else type, tuple(_QUANTITIES))]
    rows = fit._rows("pseudo")
    at = _read_times(fit, times, quantity)
    curves = _curves(fit, quantity, state)
    check_cells(len(rows), len(at) * len(curves))
    units, firsts = _units(rows, flag("collapse", collapse))
    group = rows.stratum_codes()[firsts]
    sizes = (fit._records if fit._subjects is None else fit._subjects)[group]

    influences = fit._influences()
    residuals = np.empty((len(curves), len(at), len(group)))
    values = np.empty(residuals.shape)
    for i, curve in enumerate(curves.values()):
        for j, time in enumerate(at):
            estimates, by_row = influences.at(quantity, curve, time)
            residuals[i, j] = by_row if units is None else np.bincount(units, by_row)
            values[i, j] = estimates[group] + sizes * residuals[i, j]

    kind = "transition" if quantity == "cumhaz" else "state"
    columns: pd.Index = pd.Index(at, name="time")
    if isinstance(fit, AalenJohansenFit) and (state is None or len(curves) > 1):
        columns = pd.MultiIndex.from_product([pd.CategoricalIndex(list(curves), list(curves), name=kind), columns])
    if flag("data_frame", data_frame):
        return _long(rows, firsts, columns, residuals, values)
    return pd.DataFrame(values.reshape(-1, len(group)).T, rows.index[firsts], columns, copy=False)


def _read_times(fit: SurvFit, times: Any, quantity: Quantity) -> np.ndarray:
    at = tables.read_taus(fit, times, "times") if quantity == "sojourn" else tables.read_times(fit, times)
    table = fit._estimate.table
    unfinished = fit._estimate.survival[table.starts[1:] - 1] > 0
    end = table.last_times[unfinished].min(initial=np.inf)
    if at.max() > end:
        warn(
            f"the time {at.max():g} is after the end of a curve, at {end:g}, which is taken to stay flat from there on",
            ExtrapolationWarning,
        )
    return at


def _curves(fit: SurvFit, quantity: Quantity, state: Cause) -> dict[str, int]:
    """The name and the position of each state that is wanted, or with "cumhaz" of each transition."""
    if not isinstance(fit, AalenJohansenFit):
        if state is not None:
            raise InputError(f"state={state!r} was given, but the fit has only one kind of event")
        return {"": 0}
    states = fit._estimate.states
    wanted = range(len(states)) if state is None else [state_position(state, states)]
    if quantity != "cumhaz":
        return {states[k]: k for k in wanted}
    pairs = sorted(enumerate(fit._estimate.pairs.T.tolist()), key=lambda item: item[1][::-1])  # in R's order
    curves = {f"{states[leaves]} -> {states[enters]}": t for t, (leaves, enters) in pairs if enters in wanted}
    if not curves:
        raise InputError(f"there is no cumulative hazard, since nobody enters {'a state' if state is None else state}")
    return curves


def _units(rows: Rows, collapse: bool) -> tuple[np.ndarray | None, np.ndarray | slice]:
    """Each row's place in the result, unless that is its own, and the first row that has each place."""
    subject = rows.factor("id")
    if subject is None or not collapse or len(subject.levels) == len(rows):
        return None, slice(None)
    if subjects.count_by_group(subject, rows.strata).sum() > len(subject.levels):
        raise InputError("some subjects have rows in several groups, so have no single value: give collapse=False")
    units = pd.factorize(subject.codes)[0]
    return units, np.flatnonzero(np.diff(np.maximum.accumulate(units), prepend=-1))


def _long(
    rows: Rows, firsts: np.ndarray | slice, columns: pd.Index, residuals: np.ndarray, values: np.ndarray
) -> pd.DataFrame:
    """A row for each of the wide table's values."""
    positions = np.tile(np.arange(len(rows))[firsts], len(columns))
    table: dict[str, Any] = {}
    for name, factor in (("id", rows.factor("id")), ("strata", rows.strata)):
        if factor is not None:
            table[name] = pd.Categorical.from_codes(factor.codes[positions], pd.Index(factor.levels))
    for level in columns.names:
        table[str(level)] = columns.get_level_values(str(level)).repeat(values.shape[-1])
    return pd.DataFrame(table | {"resid": residuals.ravel(), "pseudo": values.ravel()}, rows.index[positions])
