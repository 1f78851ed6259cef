"""`survboost`: from a formula and a frame to a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from operator import itemgetter
from typing import TYPE_CHECKING

from survstat._util.arguments import generator
from survstat._util.errors import holding_warnings, warn
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Arguments, Call, Declaration
from survstat.learners.boost.estimate import fit_loss
from survstat.learners.boost.fit import BoostFit, read_learner
from survstat.learners.boost.options import (
    default_losses,
    read_names,
)
from survstat.learners.heads import (
    BoostingLossSpec,
)
from survstat.results.fit import Env

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def _grows_trees(given: Arguments) -> bool:
    return read_learner(given["learner"]) == "tree"


@Declaration(
    specials=("strata", "cluster", "offset"),
    codes=_grows_trees,
    keep_missing=lambda given: "seen" if _grows_trees(given) else "none",
    linear=lambda given: read_names(given["mandatory"]),
    further_data=("validation",),
)
def survboost(
    call: Call,
    formula: str,
    data: Data,
    loss: str | None = None,
    learner: str = "tree",
    *,
    mandatory: str | Sequence[str] | None = None,
    monotone: Mapping[str, int] | None = None,
    n_rounds: int | None = None,
    learning_rate: float | None = None,
    nfolds: int | None = None,
    validation: Data | None = None,
    max_depth: int | None = None,
    min_leaf: int | None = None,
    subsample: float | None = None,
    colsample: float | None = None,
    ridge: float | None = None,
    splits: str | None = None,
    trend: bool | None = None,
    df: float | None = None,
    breaks: ArrayLike | None = None,
    time_degree: int | None = None,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool | None = False,
) -> BoostFit:
    """Fit a survival model by gradient boosting: many small steps down the gradient of a loss.

    The steps are regression trees, straight lines or splines, and validation chooses their number. Some defaults change
    on large data, which have over 15,000 rows and 5,000 events (or clusters with an event). An argument that belongs to
    another loss or learner is refused.

    Parameters
    ----------
    formula : str
        As in R: "Surv(time, status) ~ .". `cluster()` keeps a subject's rows in one validation fold.
    data : DataFrame
        A frame, a dict of columns or a list of records. Trees keep the rows that lack some covariates.
    loss : str, optional
        "piecewise" and "mtlr" let effects change with time. "cox" boosts a log hazard ratio; "weibull", "lognormal",
        "loglogistic", "ipcw" and "buckley-james" a log time; and "cindex" a rank. By default it is "piecewise" for
        trees and "cox" for the other learners, unless the data need another. With up to 500 events, trees also try
        "mtlr", and validation picks one.
    learner : {"tree", "linear", "spline"}
        Trees need LightGBM. The other two change one column's effect in a round.
    mandatory : str or list of str, optional
        Terms of the formula that get linear effects without any shrinkage.
    monotone : dict, optional
        For trees: by term, 1 if the risk may never fall as the term rises, or -1 if it may never rise.
    n_rounds : int, optional
        By default it is chosen by validation.
    learning_rate : float, optional
        The share of a full step that a round takes: by default 0.1, or 0.35 for trees on large data.
    nfolds : int, optional
        The folds of validation: by default 5, or on large data, a single tenth of the rows.
    validation : DataFrame, optional
        Other rows, with their outcomes, by which to choose the rounds in place of folds. They are not fitted.
    max_depth : int, optional
        Of a tree; by default 3, or 4 on large data. A tree also has at most 255 leaves.
    min_leaf : int, optional
        The fewest rows in a leaf, as LightGBM estimates them from their curvature. By default it is 20, or a tenth of
        the rows if that is less.
    subsample : float, optional
        The share of the rows that a round's trees see; by default 1.
    colsample : float, optional
        The share of the columns that a tree sees: by default 1, or on large data a third, but at least 32 columns.
    ridge : float, optional
        The penalty on a leaf's squared value: a leaf with this many events is shrunk by half. By default 10, or 150
        on large data.
    splits : {"random", "best"}, optional
        "random" tries one threshold of each column, which gives smoother fits. "best" tries all of its bins, and is
        the default on large data.
    trend : bool, optional
        Whether trees are joined by linear steps in the numeric columns, as they are by default. On large data, after
        the first rounds, there is one in every fifth.
    df : float, optional
        The degrees of freedom of a round's spline; by default 4.
    breaks : array-like, optional
        For "piecewise" and "mtlr", the times between bins. By default they are quantiles of the events.
    time_degree : int, optional
        For those losses, the degree of the polynomial by which effects change with time; by default 3.
    weights : str or array-like, optional
        Case weights, as a column name or an array. Only their ratios matter.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    seed : int or None
        For the folds and the trees' draws.
    n_jobs : int, optional
        The most threads; by default one for each core. Results do not depend on it.
    verbose : bool or None
        True shows progress at once, False once the work has taken two seconds, and None never.

    Returns
    -------
    BoostFit
        It has `summary`, `predict`, `curves`, `importance`, `partial_dependence`, `history` and `save`.

    See Also
    --------
    survforest : Trees that are averaged, not boosted.
    coxnet : A sparse linear model by the lasso.

    References
    ----------
    Friedman (2001). Greedy function approximation: a gradient boosting machine. Annals of Statistics 29.

    Bühlmann and Hothorn (2007). Boosting algorithms: regularization, prediction and model fitting. Statistical Science
    22.

    Binder and Schumacher (2008). Allowing for mandatory covariates in boosting estimation of sparse high-dimensional
    survival models. BMC Bioinformatics 9.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survboost("Surv(time, status) ~ karno + age", veteran, learner="spline", n_rounds=30)
    >>> fit.curves({"karno": [30, 80], "age": [60, 60]}).survival([60]).round(1).tolist()
    [[0.2], [0.7]]
    """
    trees = read_learner(learner) == "tree"
    is_mandatory = bool(read_names(mandatory))
    specs = None if loss is None else [BoostingLossSpec.named(loss)]
    random = generator(seed)
    frame = call.read()
    if specs is None:
        may_compare = trees and n_rounds is None and not is_mandatory
        specs = [BoostingLossSpec.named(name) for name in default_losses(frame, trees, may_compare)]
    tried = []
    for spec in specs:
        with holding_warnings() as notes:  # only those of the fit that is kept are issued
            fit, held_out = fit_loss(call, frame, spec, deepcopy(random), compared=len(specs) > 1)
        tried.append((held_out, fit, notes))
    _, fit, notes = min(tried, key=itemgetter(0))
    for note in notes:
        warn(*note)
    return fit
