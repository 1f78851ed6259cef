"""`aareg`: from a formula and a frame to a fit."""

import numpy as np
from numpy.typing import ArrayLike

from survstat._util.arguments import choice, flag, number, numbers
from survstat._util.errors import InputError, warn
from survstat._util.threads import serial_blas
from survstat.data.rows import codes_of
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import KINDS
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.subjects import ID_AND_CLUSTER, cluster_by_subject
from survstat.linear.standardise import check_magnitude
from survstat.models.aalen.averages import TESTS, sums_of, weights_of
from survstat.models.aalen.fit import AalenFit, estimates_of
from survstat.models.aalen.problem import AalenProblem, Settings
from survstat.results.counts import Counts
from survstat.results.fit import Env
from survstat.results.variance import is_robust

_MOST_COLUMNS = 200  # the work at each event time is their cube
_AT_RISK_A_COLUMN = 3  # R's default for the fewest at risk
_FEW_USED = 0.5  # a share of the events below which the fit is remarked on


@Declaration(
    specials=("cluster",),
    columns=ID_AND_CLUSTER,
    responses=KINDS - {"left", "interval", "causes", "any unit"},
    most_columns=_MOST_COLUMNS,
    merge_ties=False,
)
def aareg(
    call: Call,
    formula: str,
    data: Data,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    id: PerRow | None = None,
    cluster: PerRow | None = None,
    qrtol: float = 1e-7,
    nmin: float | None = None,
    dfbeta: bool = False,
    taper: ArrayLike = 1,
    test: str = "aalen",
    env: Env = None,
) -> AalenFit:
    """Fit Aalen's additive hazards model, h(t | x) = b0(t) + x @ b(t), whose effects may change freely with time.

    Parameters
    ----------
    formula : str
        As in R, with right-censored or start-stop times on the left. It may have ``cluster(id)``. There is always an
        intercept.
    data : DataFrame
        A frame, a dict of columns or records. Rows with missing values are dropped.
    weights : str or array-like, optional
        Case weights, as a column name or an array. As in R, the variances take them to be sampling weights.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    id : str or array-like, optional
        Each row's subject. If one has several events, the variances are robust, with subjects as clusters.
    cluster : str or array-like, optional
        Each row's cluster, which is the same as ``cluster()`` in the formula.
    qrtol : float
        An event time is left out if some column has, among those at risk, less than this share of its variance to
        itself.
    nmin : float, optional
        Or if the weight at risk is less than this; by default, three times the number of columns.
    dfbeta : bool
        Whether the variances are robust, as they always are with clusters.
    taper : array-like
        Weights with which the columns' covariance is averaged over the last few event times, which steadies the end of
        the estimates. The last is that of the time itself, as in ``range(1, 11)``.
    test : {"aalen", "variance", "nrisk"}
        How the tests weight the times: by each coefficient's precision, by the covariance matrix of those at risk, or
        by their number.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    AalenFit
        It has `summary`, `cumulative`, `plot`, `predict`, `curves`, `residuals` and `save`.

    See Also
    --------
    coxph : With ``tt()``, hazard ratios that change with time in a given way.

    Notes
    -----
    The formula takes no ``strata()``, ``offset()`` or penalised terms. It may make 200 columns, and the coefficients
    squared times the event times may be 50 million. A warning says if `qrtol` and `nmin` leave out half of the events.

    An estimated hazard can be negative, so a predicted curve is the running minimum of exp(-H). Robust bands are exact
    up to 200,000 rows times event times, and interpolated beyond.

    References
    ----------
    Aalen, O. O. (1989). A linear regression model for the analysis of life times. Statistics in Medicine, 8, 907-925.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.aareg("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"), nmin=1)
    >>> fit.summary().coefficients["z"].round(2).to_dict()
    {'(Intercept)': 1.26, 'age': 0.97, 'sex': -3.3, 'ph.ecog': 3.7}
    """
    test = choice("test", test, TESTS)
    asked = flag("dfbeta", dfbeta) or None
    qrtol = number("qrtol", qrtol, least=0, most=1)
    taper = np.atleast_1d(numbers("taper", taper))
    if taper.ndim != 1 or not len(taper) or (taper <= 0).any():
        raise InputError("taper must be one or more positive numbers")
    frame = cluster_by_subject(call.read(), asked)
    names = frame.design.names
    nmin = _AT_RISK_A_COLUMN * len(names) if nmin is None else number("nmin", nmin, least=0)
    check_magnitude(frame.matrix, names)
    robust = is_robust(bool(asked) or frame.cluster is not None, frame)
    settings = Settings(nmin, qrtol, taper)
    with serial_blas():
        problem = AalenProblem(frame, settings)
        aalen_weights = weights_of(problem, "aalen")
        test_weights = aalen_weights if test == "aalen" else weights_of(problem, test)
        sums = sums_of(problem, test, test_weights, robust, codes_of(frame.cluster))
        jumps = problem.jumps.T @ problem.to_given.T
    counts = Counts.of(frame)
    if len(jumps) < _FEW_USED * counts.exact:
        warn(
            f"aareg uses only {len(jumps):,} of the {counts.exact:,} events: at the others' times fewer than "
            f"nmin={nmin:g} are at risk, or some column, such as that of a rare level, is constant among them"
        )
    return AalenFit(
        call=call.text,
        counts=counts,
        converged=True,
        design=frame.design,
        loglik=None,
        iterations=0,
        times=problem.times[problem.event_time],
        nrisk=problem.nrisk[problem.event_time],
        n_times=problem.n_times,
        _training=frame.detached(),
        _names=("(Intercept)", *names),
        _jumps=jumps,
        _weights=aalen_weights.diagonal.T[problem.event_time],
        _settings=settings,
        **estimates_of(sums, problem.aliased),
    )
