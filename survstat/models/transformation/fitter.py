"""`propodds`: from a formula and a frame to a fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from survstat._util.arguments import number, whole
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.frames import Frames
from survstat.fitting.random import robust_with_random_terms
from survstat.fitting.subjects import ID_AND_CLUSTER, cluster_by_subject
from survstat.models.transformation.estimate import MOST_COLUMNS, estimate
from survstat.models.transformation.fit import PropOddsFit
from survstat.models.transformation.problem import MAXIT
from survstat.results.fit import Env
from survstat.results.regression import read_init
from survstat.results.variance import is_robust

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@Declaration(
    specials=("strata", "cluster", "offset", "frailty"),
    columns=ID_AND_CLUSTER,
    penalties=True,
    most_columns=MOST_COLUMNS,
)
def propodds(
    call: Call,
    formula: str,
    data: Data,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    id: PerRow | None = None,
    cluster: PerRow | None = None,
    robust: bool | None = None,
    init: ArrayLike | Mapping[str, float] | None = None,
    ridge: float = 0.0,
    maxit: int = MAXIT,
    env: Env = None,
) -> PropOddsFit:
    """Fit the proportional odds model, (1 - S) / S = baseline(t) * exp(x @ coef), by nonparametric maximum likelihood.

    A positive coefficient means earlier events. Right, left, interval and mixed censoring are taken, with or without
    delayed entry.

    Parameters
    ----------
    formula : str
        As in R, with `Surv(...)` on the left. The right may have `strata()`, `cluster()` and `offset()`, and the
        random effects `(1 | g)` and `frailty(g)`.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows with missing values are dropped.
    weights : str or array-like, optional
        Case weights, as a column name or an array.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    id : str or array-like, optional
        Each row's subject. If one has several events, the variance is by default robust, with subjects as clusters.
    cluster : str or array-like, optional
        Each row's cluster, which is the same as ``cluster()`` in the formula.
    robust : bool, optional
        Whether to use the sandwich variance. By default it is used with `cluster()`, or with weights that are not
        whole numbers.
    init : array-like or mapping, optional
        The coefficients to start from, in order or by name; by default zeros.
    ridge : float
        A penalty of ridge / 2 times the sum of the squared coefficients of the standardised columns, as in `coxph`.
    maxit : int
        The most iterations. With 0, the profile likelihood is evaluated at `init`.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    PropOddsFit
        It has `summary`, `coef`, `se`, `plot`, `predict`, `curves`, `baseline`, `residuals` and `save`.

    See Also
    --------
    coxph : Proportional hazards, which under left or interval censoring has the same kind of likelihood.
    survreg : With `dist="loglogistic"`, proportional odds with a parametric baseline.

    References
    ----------
    Bennett, S. (1983). Analysis of survival data by the proportional odds model. Statistics in Medicine 2, 273-277.

    Murphy, S. A., Rossini, A. J. and van der Vaart, A. W. (1997). Maximum likelihood estimation in the proportional
    odds model. Journal of the American Statistical Association 92, 968-976.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.propodds("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"))
    >>> fit.coef.round(2).to_dict()
    {'age': 0.01, 'sex': -0.96, 'ph.ecog': 0.79}
    """
    ridge = number("ridge", ridge, least=0)
    maxit = whole("maxit", maxit, least=0)
    frame = call.read()
    robust = robust_with_random_terms(Frames(frame), robust)
    frame = cluster_by_subject(frame, robust)
    robust = is_robust(robust, frame)
    start = read_init(init, frame.design.names)
    return estimate(PropOddsFit, frame, call.text, robust, start, ridge, maxit)
