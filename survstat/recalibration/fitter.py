"""recalibrate: from a fit and held-out rows to a fit whose curves are calibrated on them."""

import numpy as np

from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.threads import serial_blas
from survstat.data.types import Data, PerRow
from survstat.recalibration.fit import RecalibratedFit
from survstat.recalibration.grid import Outcomes, cell_hazards, time_points
from survstat.recalibration.held_out import HeldOut
from survstat.recalibration.problem import CorrectionProblem
from survstat.results.fit import Env, Fit

_LEAST_EVENTS = 10  # with fewer, even the level of the hazard is uncertain by a factor of two


def recalibrate(fit: Fit, data: Data, *, weights: PerRow | None = None, env: Env = None) -> RecalibratedFit:
    """Correct a fit's curves, so that its probabilities come true on rows that it has not seen.

    Each cause's hazard is multiplied by a smooth function of time and of the predicted risk. That mends a model that is
    too high or too low, too bold or too timid, or of the wrong shape in time. The data choose how flexible it is.

    Parameters
    ----------
    fit : Fit
        Any fit that has curves, with or without its training rows. Of a multi-state model, it corrects and keeps the
        time to each state that nobody leaves.
    data : DataFrame
        Held-out rows from the population to predict for, with their outcomes. They may have any censoring, delayed
        entry or competing risks. Rows with missing values are dropped.
    weights : str or array-like, optional
        A column name or an array. Whole numbers count rows; any others are sampling weights, whose scale is ignored.
    env : mapping, optional
        Outside variables and functions that the formula names, if they differ from the fit's.

    Returns
    -------
    RecalibratedFit
        It has `curves`, `predict`, `summary`, `plot` and `save`, and every metric takes it.

    See Also
    --------
    calibration : Shows whether a fit needs it.
    conformal : Lower bounds on each row's time.

    References
    ----------
    van Houwelingen, H. C. (2000). Validation, calibration, revision and combination of prognostic survival models.
    Statistics in Medicine, 19, 3401-3415.

    Crowson, C. S., Atkinson, E. J. and Therneau, T. M. (2016). Assessing calibration of prognostic risk scores.
    Statistical Methods in Medical Research, 25, 1692-1706.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> timid = ss.coxph("Surv(time, status) ~ ridge(karno, theta = 200)", veteran[::2])
    >>> mended = ss.recalibrate(timid, veteran[1::2])
    >>> for fit in (timid, mended):
    ...     print(fit.curves({"karno": [30, 90]}).survival(60).round(1).ravel())
    [0.5 0.6]
    [0.1 0.9]
    """
    held_out = HeldOut.read("recalibrate", fit, data, weights, env)
    if (events := np.count_nonzero(held_out.events)) < _LEAST_EVENTS:
        raise InputError(f"recalibrate needs at least {_LEAST_EVENTS} events, but data has {events}")
    points = time_points(held_out)
    outcomes = Outcomes.of(held_out, points)
    with serial_blas():
        problem = CorrectionProblem(cell_hazards(held_out.curves, points), outcomes)
        plain, errors = problem.level_and_slope(held_out.sample.cluster)
        correction, found = problem.fit(plain)
    if not found.optimum.converged:
        warn("recalibrate did not converge: check the result with calibration", ConvergenceWarning)
    # The slope's coefficient is that of a standardised risk, and is added to the original's own slope of 1.
    scales = correction.moments[:, 1]
    units = np.column_stack([np.ones(len(scales)), np.where(scales > 0, scales, np.nan)])
    return RecalibratedFit(
        call=f"recalibrate({fit.call}, data)",
        converged=found.optimum.converged,
        time_points=points,
        follow_up=float(points[np.ceil(outcomes.spans.max()).astype(int) - 1]),
        df=found.df,
        _causes=held_out.curves.causes,
        _correction=correction,
        _diagnostics=plain * units + [0, 1],
        _errors=errors * units,
        **held_out.fields(fit),
    )
