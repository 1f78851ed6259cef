"""What survreg refuses before a fit, and warns of after it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from survstat._util.errors import ConvergenceWarning, FormulaError, InputError, warn
from survstat._util.report import listing
from survstat.data.columns import label, name_row
from survstat.fitting.checks import check_response
from survstat.formula import ModelFrame
from survstat.losses.parametric.family import Kind
from survstat.models.survreg.families import CURE, FAMILIES, Entry, entry_of
from survstat.models.survreg.layout import ParameterLayout, lay_out
from survstat.models.survreg.problem import BACKGROUND
from survstat.optimize.likelihood import Optimum
from survstat.results.regression import report_trouble

MOST_PARAMETERS = 5000  # whose covariance takes 200 MB
_CHECKED_TIMES = 100  # at which a spline's hazard is checked, which is several between any two knots
_CHECKED_ROWS = 200  # for which it is
# Rates at the end of follow-up can overstate the expected deaths a few times, but months for years do so 12 times.
_TOO_MANY_EXPECTED = 5


def check_times(frame: ModelFrame, dist: str) -> None:
    signed = ", ".join(repr(name) for name, family in FAMILIES.items() if "negative" in family.takes)
    cures = {
        "negative": f"These take any: {signed}",
        "event at 0": "Give such a row half the unit of time, or left-censor it at one unit with type='interval2'",
    }
    check_response(frame.y, f"survreg with dist={dist!r}", FAMILIES[dist].takes, frame.rows, cures=cures, signed=True)


def check_design(frame: ModelFrame, dist: str, scale: float | None) -> None:
    design = frame.design
    y = frame.y
    if frame.strata is not None and scale is not None:
        raise FormulaError(f"strata() gives each stratum a scale, but the scale is fixed at {scale:g}")
    if scale is None and dist != "piecewise" and y.time.min() == y.time.max() and y.time[0] == y.upper[y.event].max():
        raise InputError(f"{y.time_name} is {y.time[0]:g} in every row, so it has no spread to estimate")
    for name, other in design.extra.items():
        if not other.intercept:
            raise FormulaError(f"{name if name == CURE else f'anc[{name!r}]'} cannot do without its intercept")
    if design.random_terms and (CURE in design.extra or BACKGROUND in frame.columns):
        raise FormulaError("survreg has no random effects with cure or bhazard: for honest errors, use cluster()")


def check_size(layout: ParameterLayout, init: np.ndarray | None) -> None:
    """Refuse a model that is too large, or that `init` does not match."""
    if layout.size > MOST_PARAMETERS:
        raise InputError(f"the model has {layout.size:,} parameters, and survreg's limit is {MOST_PARAMETERS:,}")
    located = sum(component.size for component in layout.components if component.parameter == 0)
    if init is not None and init.shape not in ((located,), (layout.size,)):
        raise InputError(f"init must have {located} values, or {layout.size} to set every parameter, not {init.size}")


def check_background(frame: ModelFrame) -> np.ndarray:
    """Refuse background hazards that cannot be such. Returns the deaths that they imply, and those observed."""
    rates = frame.numbers(BACKGROUND)
    assert rates is not None
    y = frame.y
    invalid = ~(np.isfinite(rates) & (rates >= 0))
    if invalid.any():
        row = int(invalid.argmax())
        where = name_row(int(frame.rows[row]))
        raise InputError(f"bhazard must be finite and not negative, but is {label(rates[row])} in {where}")
    if (y.time < 0).any():
        raise InputError("bhazard is a hazard from time 0 on, so it cannot be used with negative times")
    weights = np.ones(len(y)) if frame.weights is None else frame.weights
    exposure = y.time if y.entry is None else y.time - y.entry.clip(0)
    return np.array([weights @ (rates * exposure), weights @ y.event])


def check_expected(expected: float, observed: float) -> None:
    if expected > _TOO_MANY_EXPECTED * observed:
        raise InputError(
            f"bhazard alone implies about {expected:,.0f} deaths, but there are {observed:,.0f}: it must be a rate per "
            "unit of the response's time, so divide a yearly rate by 365.25 for days, or by 12 for months"
        )


def report_ending(entry: Entry, layout: ParameterLayout, optimum: Optimum, names: Sequence[str]) -> bool:
    """As `report_trouble`, but a fit that ends at the edge of its family is told what lies there."""
    if not optimum.diverging.any():
        return report_trouble("survreg", optimum, names)
    parameter = np.repeat([each.parameter for each in layout.components], [each.size for each in layout.components])
    unexplained = optimum.diverging.copy()
    for component, span in layout.spans:
        own = parameter == component.parameter
        at_edge = component.is_single and optimum.diverging[span.start] and optimum.parameters[span.start] < 0
        if at_edge and component.parameter in entry.edges:
            where = ", in some rows at least," if own.sum() > 1 else ""
            warn(f"survreg: the best fit{where} {entry.edges[component.parameter]}", ConvergenceWarning)
            unexplained &= ~own
    if not np.isin(parameter[unexplained], list(entry.limits)).all():
        report_trouble("survreg", optimum._replace(diverging=unexplained), names)
    elif unexplained.any():
        shapes = listing([names[j] for j in np.flatnonzero(unexplained).tolist()])
        warn(
            f"survreg: the likelihood keeps rising as {shapes} heads for infinity, so the data cannot settle the "
            "family's shape, and the standard errors may be far too small: use a family with fewer parameters",
            ConvergenceWarning,
        )
    return False


def check_rising(frame: ModelFrame, settings: dict[str, Any], coefficients: np.ndarray) -> None:
    """Warn of a spline whose cumulative hazard falls somewhere between its boundary knots."""
    entry = entry_of("spline", settings, CURE in frame.design.extra)
    knots = settings["knots"]
    layout = lay_out(entry, frame.design, None, frame)[0]
    grid = np.linspace(knots[0], knots[-1], _CHECKED_TIMES)[:, None]
    theta = layout.take(slice(None, None, layout.n // _CHECKED_ROWS + 1)).scores(coefficients)
    falling = (entry.distribution.evaluate(Kind.HAZARD, grid, theta) == -np.inf).any(axis=1)
    if not falling.any():
        return
    where = f"the spline has a negative hazard near time {np.exp(np.median(grid[falling])):.4g}"
    if BACKGROUND in frame.columns:
        warn(f"{where}, with fewer deaths than expected, so relative survival rises: use fewer knots, or cure")
    else:
        warn(f"{where}, where no event was seen, so its survival curve rises there: use fewer knots")
