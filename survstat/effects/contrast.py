"""The ratio between two rows, for any fit: see docs/methods/effects.md."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import some_times, whole
from survstat._util.errors import InputError
from survstat._util.progress import silences_nested
from survstat._util.report import listing
from survstat.curves import SurvivalCurves
from survstat.curves.bands import normal_quantile
from survstat.curves.deviations import NoCovarianceError
from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.effects.linear import Estimates, LinearRatios
from survstat.effects.pairs import Pairs
from survstat.formula import Design
from survstat.formula.parts import columns_in, narrowed, term_columns
from survstat.formula.syntax import Node
from survstat.results.fit import Env, Fit
from survstat.results.hypotheses import wald_limits
from survstat.results.proportional import ProportionalFit
from survstat.results.regression import RegressionFit
from survstat.selection.refitter import Refitter, can_refit
from survstat.selection.resampling import Bootstrap, standard_deviation

_MOST_INFINITE = 0.025  # if more resamples than a tail holds have a hazard of 0, the ratio has no limits
_GIVE_TIMES = "give times= for a ratio of cumulative hazards"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `Fit.contrast` that bear on the estimates."""

    data: Data | None = None
    env: Env = None
    n_boot: int | None  # None if the bootstrap is not to be had
    seed: int | None = 0
    n_jobs: int | None = None
    verbose: bool | None = False


class Ratios(NamedTuple):
    """Estimates that run through the pairs, within each the `outcomes`, and within each of those the `times`.

    Attributes
    ----------
    pairs : Pairs
        With the values that were filled in.
    name : str or None
        That of the ratio. Without one, the estimates are differences.
    outcomes : dict of str to list of str
        If there are several, their heading ("cause" or "transition") and their names.
    times : ndarray or None
    estimates : Estimates
    """

    pairs: Pairs
    name: str | None
    outcomes: dict[str, list[str]]
    times: np.ndarray | None
    estimates: Estimates

    def table(self, level: float) -> pd.DataFrame:
        """As `Fit.contrast` gives it."""
        index = self.pairs.index
        values, se, df = self.estimates
        lower, upper, p = wald_limits(values, se, level, df)
        per_outcome = 1 if self.times is None else len(self.times)
        columns: dict[str, Any] = {
            heading: np.tile(np.repeat(names, per_outcome), len(index)) for heading, names in self.outcomes.items()
        }
        if self.times is not None:
            columns["time"] = np.resize(self.times, len(values))
        columns |= {"estimate": values, "se": se}
        if self.name:
            with np.errstate(over="ignore"):
                columns["ratio"], lower, upper = np.exp([values, lower, upper])
        columns |= {"lower": lower, "upper": upper, "p": p} | ({} if df is None else {"df": df})
        table = pd.DataFrame(columns, index.repeat(len(values) // len(index)))
        table.attrs.update(ratio_name=self.name, held=self.pairs.held)
        return table


@silences_nested
def contrast(fit: Fit, a: Data, b: Data, *, times: Any, level: float, **options: Any) -> pd.DataFrame:
    """As `Fit.contrast`."""
    normal_quantile("level", level)  # before any bootstrap
    pairs = Pairs.of(a, b, fit.variables)
    return ratios_of(fit, pairs, times, Options(**options)).table(level)


def ratios_of(fit: Fit, pairs: Pairs, times: Any, options: Options) -> Ratios:
    """The model's own ratio if it has one and no `times` are given, and otherwise that of cumulative hazards."""
    at = None if times is None else some_times("times", times)
    if isinstance(fit, RegressionFit):
        if not len(fit._ratio_times):
            if at is None:
                return _by_coefficients(fit, pairs, None, options)
        elif fit.ratio_name:
            return _by_coefficients(fit, pairs, _middle(fit._ratio_times) if at is None else at, options)
    elif isinstance(fit, ProportionalFit) and at is None:
        _refuse_other_groups(fit.design, pairs)
        pairs = pairs.completed(fit.variables, options.data)
        estimates = _bootstrapped(fit, partial(_score_differences, pairs, options.env), options)
        return Ratios(pairs, "hazard ratio", {}, None, estimates)
    return _by_curves(fit, pairs.completed(fit.variables, options.data), at, options)


def _terms_with(design: Design, names: set[str]) -> list[int]:
    labels = {label for label, node in design.expanded.variables.items() if columns_in(design, node) & names}
    return [position for position, term in enumerate(design.expanded.terms) if labels.intersection(term.variables)]


def _specials_with(design: Design, role: str, names: set[str]) -> list[Node]:
    return [node for node in design.expanded.specials.get(role, ()) if columns_in(design, node) & names]


def _middle(times: np.ndarray) -> np.ndarray:
    return np.quantile(times, [0.5], method="lower")


def _refuse_other_groups(design: Design, pairs: Pairs) -> None:
    for node in _specials_with(design, "strata", pairs.changed):
        raise InputError(f"a and b differ in {node.text}, which has no constant ratio: {_GIVE_TIMES}")
    for node in _specials_with(design, "frailty", pairs.changed):
        raise InputError(f"a and b differ in {node.text}, whose effects are random: random_table() compares those")


def _by_coefficients(fit: RegressionFit, pairs: Pairs, times: np.ndarray | None, options: Options) -> Ratios:
    """Only the terms in which the sides differ are evaluated, so the other variables need no values."""
    design = fit.design
    _refuse_other_groups(design, pairs)
    terms = _terms_with(design, pairs.changed)
    part = narrowed(design, terms, _specials_with(design, "offset", pairs.changed))
    needed = {name for node in part.expanded.variables.values() for name in columns_in(design, node)}
    pairs = pairs.completed([name for name in fit.variables if name in needed], options.data)
    count = len(pairs.index)
    per_pair = 1 if times is None else len(times)
    columns = np.zeros((2, count, len(design.names)))
    offsets = np.zeros((2, count))
    for side, given in enumerate((pairs.a, pairs.b)):
        rows = part.apply(given, options.env)
        columns[side][:, term_columns(design, terms)] = rows.x
        offsets[side] = np.where(rows.complete, 0 if rows.offset is None else rows.offset, np.nan)
    columns[:, np.isnan(offsets).any(axis=0)] = 0
    first, second = columns.repeat(per_pair, axis=1)
    shift = (offsets[0] - offsets[1]).repeat(per_pair)

    only_elsewhere = {name for other in design.extra.values() for name in other.variables} - needed
    found = []
    for equation in fit._equations:
        slopes = fit._ratio_slopes(equation, first, second, None if times is None else np.tile(times, count))
        ratios = LinearRatios(fit, equation)
        if pairs.changed & only_elsewhere or ratios.not_constant(slopes).any():
            raise InputError(
                f"a change in {listing(sorted(pairs.changed))} alters the curve's shape, so it has no constant ratio: "
                + _GIVE_TIMES
            )
        values, se, _ = ratios.estimates(slopes)
        found.append([values + shift, np.where(np.isnan(shift), np.nan, se)])
    values, se = np.reshape(found, (len(found), 2, count, per_pair)).transpose(1, 2, 0, 3).reshape(2, -1)
    outcomes = {fit._equation_heading: [each.name for each in fit._equations]} if fit._equation_heading else {}
    return Ratios(pairs, fit.ratio_name, outcomes, times, Estimates(values, se))


def _by_curves(fit: Fit, pairs: Pairs, times: np.ndarray | None, options: Options) -> Ratios:
    """By the delta method if the curves have a covariance, and otherwise by the bootstrap."""
    curves = fit._curves(Rows.concatenate(_both_sides(pairs, options.env, fit)))
    if times is None:
        training = fit._training
        times = _middle(curves.times if training is None else training.y.time[training.y.event])
    causes = list(curves.causes) if len(curves.causes) > 1 or curves.subdistribution else []
    try:
        table = curves.interval(partial(_log_ratios, times, causes))
        estimates = Estimates(table["estimate"].to_numpy(), table["se"].to_numpy())
    except NoCovarianceError:
        estimates = _bootstrapped(fit, partial(_predicted_log_ratios, pairs, options.env, times, causes), options)
    name = "cumulative subdistribution hazard ratio" if causes else "cumulative hazard ratio"
    return Ratios(pairs, name, {"cause": causes} if causes else {}, times, estimates)


def _both_sides(pairs: Pairs, env: Env, fit: Fit) -> list[Rows]:
    return [fit._rows_of(side, env) for side in (pairs.a, pairs.b)]


def _log_ratios(times: np.ndarray, causes: list[str], curves: SurvivalCurves) -> np.ndarray:
    """Of the first half of the curves to the second."""
    with np.errstate(divide="ignore", invalid="ignore"):
        by_cause = [-np.log1p(-curves.incidence(times, cause)) for cause in causes] or [curves.cumhaz(times)]
        first, second = np.split(np.log(np.stack(by_cause, axis=1)), 2)
        return (first - second).ravel()


def _predicted_log_ratios(pairs: Pairs, env: Env, times: np.ndarray, causes: list[str], fit: Fit) -> np.ndarray:
    return _log_ratios(times, causes, fit._curves(Rows.concatenate(_both_sides(pairs, env, fit))))


def _score_differences(pairs: Pairs, env: Env, fit: Any) -> np.ndarray:
    first, second = map(fit._scores, _both_sides(pairs, env, fit))
    return first - second


def _bootstrapped(fit: Fit, statistic: Callable[[Fit], np.ndarray], options: Options) -> Estimates:
    if options.n_boot is None:
        raise InputError("these fits' curves have no covariance, so ratios at given times cannot be pooled")
    values = statistic(fit)
    if not whole("n_boot", options.n_boot, least=0) or not can_refit(fit):
        return Estimates(values, np.full(len(values), np.nan))
    cure = "; or n_boot=0 gives the estimates alone"
    if options.data is None:
        raise InputError(
            f"this fit has no covariance, so give data=, the rows that it was fitted to, to bootstrap{cure}"
        )
    bootstrap = Bootstrap(options.n_boot, options.seed, options.n_jobs, verbose=options.verbose)
    refitter = Refitter.of(fit, options.data, bootstrap.thread_pool.size, cure)
    replicates = np.array(bootstrap.run(refitter, fit, lambda refit, _: statistic(refit)))
    is_unbounded = np.isinf(replicates).mean(axis=0) > _MOST_INFINITE
    return Estimates(values, np.where(is_unbounded, np.inf, standard_deviation(replicates)))
