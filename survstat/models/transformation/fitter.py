"""`propodds`: from a formula and a frame to a fit."""

from collections.abc import Mapping
from typing import Any

from survstat._util.arguments import number, whole
from survstat.fitting.calls import describe_call
from survstat.formula import model_frame
from survstat.models.transformation.estimate import MOST_COLUMNS, estimate
from survstat.models.transformation.fit import PropOddsFit
from survstat.results.regression import read_init
from survstat.results.variance import is_robust


def propodds(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    robust: bool | None = None,
    init: Any = None,
    ridge: float = 0.0,
    maxit: int = 500,
    env: Mapping[str, Any] | None = None,
) -> PropOddsFit:
    """Fit the proportional odds model, (1 - S) / S = baseline(t) * exp(x @ coef), by nonparametric maximum likelihood.

    A positive coefficient means earlier events.

    Args:
        formula: A `Surv` of any censoring type on the left. The right may have `strata()`, `cluster()` and `offset()`.
        data: A frame, a dict of columns or a list of records.
        weights: Case weights: a column's name or an array.
        subset: The rows to use: a column's name, a mask or positions.
        robust: Whether to use the sandwich variance, by default as `coxph` does.
        init: The coefficients to start from; by default zeros.
        ridge: A penalty, as in `coxph`.
        maxit: The most iterations. With 0, the profile likelihood is evaluated at `init`.
        env: Outside variables and functions that the formula names.
    """
    call = describe_call(propodds, locals())
    ridge = number("ridge", ridge, least=0)
    maxit = whole("maxit", maxit, least=0)
    specials = ("strata", "cluster", "offset")
    frame = model_frame(
        formula,
        data,
        fitter="propodds",
        specials=specials,
        weights=weights,
        subset=subset,
        env=env,
        most_columns=MOST_COLUMNS,
    )
    robust = is_robust(robust, frame)
    start = read_init(init, frame.design.names)
    return estimate(PropOddsFit, frame, call, robust, start, ridge, maxit)
