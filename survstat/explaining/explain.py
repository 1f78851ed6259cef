"""`explain`: from a fit and some rows to their Shapley values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.arguments import generator, number, numbers, whole
from survstat._util.errors import InputError, UnsuitedError, holding_warnings
from survstat._util.report import listing
from survstat.curves.arguments import Cause, cause_position
from survstat.data.columns import categorize
from survstat.data.table import Table
from survstat.data.types import Data, PerRow
from survstat.explaining import shapley
from survstat.explaining.background import features_of, representatives
from survstat.explaining.explanation import Explanation
from survstat.explaining.games import Games
from survstat.explaining.hybrids import Hybrids
from survstat.metrics.sample import describe_other
from survstat.results.fit import Env, Fit
from survstat.selection.importance import variable_sets

OTHERS = "(others)"  # the label of the variables that `variables` leaves out
MOST_PLAYERS = 1000  # since the work grows as the square of their number

_LEAST_OWN_BACKGROUND = 20  # rows of newdata: fewer stand for no population
_SEEDS = 2**32


def explain(
    fit: Fit,
    newdata: Data,
    time: float,
    background: Data | None = None,
    *,
    cause: Cause = None,
    variables: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    weights: PerRow | None = None,
    n_background: int = 100,
    n_permutations: int = 100,
    env: Env = None,
    seed: int | None = 0,
    verbose: bool | None = False,
) -> Explanation:
    """Share out each row's chance of an event by `time` among the formula's variables, as Shapley values.

    A variable is a column of the data, and gets one value for all the terms that it is in. A row's values add up to
    its prediction less the background's mean prediction. It needs the shap library.

    Parameters
    ----------
    fit : Fit
        Any fit that predicts each row by itself.
    newdata : DataFrame
        The rows to explain. One that the fit cannot predict gets NaN.
    time : float
        The time by which the event may happen.
    background : DataFrame, optional
        The rows to compare with, usually the training data, or else one reference row. By default `newdata`, if it
        has at least 20 rows.
    cause : str or number, optional
        With competing risks, the one whose incidence to explain. By default it is that of any event.
    variables : sequence of str or mapping, optional
        By default, every column that the formula uses. A dict names sets of columns that get one value together.
        Whatever is left out shares a value, under the name "(others)".
    weights : str or array-like, optional
        Those of the background's rows. By default, the fit's own column of weights, if the background has it.
    n_background : int
        The most rows of the background to use. They are chosen to match its predictions and each of its variables.
    n_permutations : int
        The random orders of the variables, which are spread over the background's rows, at least one to each. If all
        the subsets of the variables take little longer, as with five or fewer, the values are exact instead.
    env : mapping, optional
        Outside constants and functions that the formula names.
    seed : int or None
        For the choice of rows and orders.
    verbose : bool or None
        True shows a progress bar at once, False after two seconds, and None never.

    Returns
    -------
    Explanation
        It has `base`, `values` (rows x variables), `table`, `summary` and plots.

    See Also
    --------
    permutation_importance : How much a score owes to each variable.
    Fit.partial_dependence : The mean prediction as one variable changes.

    References
    ----------
    Štrumbelj, E. and Kononenko, I. (2014). Explaining prediction models and individual predictions with feature
    contributions. Knowledge and Information Systems 41, 647-665.

    Lundberg, S. M. and Lee, S.-I. (2017). A unified approach to interpreting model predictions. NeurIPS 30.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.coxph("Surv(time, status) ~ log(karno) + celltype", veteran)
    >>> why = ss.explain(fit, veteran[:1], time=90, background=veteran)
    >>> round(why.base, 2), why.values.round(2).to_dict("records")
    (0.55, [{'karno': -0.05, 'celltype': -0.17}])
    """
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be a fitted model, not {describe_other(fit)}")
    if tied := fit._tying_columns():
        raise UnsuitedError(
            f"this model reads the rows of one {listing(tied)} together, so a row has no prediction of its own to "
            "share out: use permutation_importance"
        )
    time = number("time", numbers("time", time, durations=True).tolist())
    n_background = whole("n_background", n_background, least=1)
    n_permutations = whole("n_permutations", n_permutations, least=1, most=1_000_000)
    random = generator(seed)
    sets = _sets(variables, fit.variables)
    idle = set(fit._idle_variables())
    players = {label: names for label, names in sets.items() if not idle.issuperset(names)}
    if len(players) > MOST_PLAYERS:
        raise InputError(f"{len(players):,} variables pass the limit of {MOST_PLAYERS:,}: give variables=")
    new = _table(newdata, "newdata", fit)
    known = new if background is None else _table(background, "background", fit)

    def chances(data: Any) -> np.ndarray:
        return fit.curves(data, env=env).incidence([time], cause)[:, 0]

    shapley.import_shap()
    predictions = chances(new.data)
    rows = np.flatnonzero(~np.isnan(predictions))
    if background is None and len(rows) < _LEAST_OWN_BACKGROUND:
        raise InputError("newdata has too few rows to be their own background: give one, such as the training data")
    of_known = predictions if background is None else chances(known.data)
    others, shares = _background_rows(known, of_known, fit._weights_in(known, weights), players, n_background, random)

    fixed = [name for label, names in sets.items() if label not in players for name in names]
    hybrids = Hybrids(new, rows, known, others, list(players.values()), fixed)
    base = float(shares @ of_known[others])
    games = Games(chances, hybrids, len(players), shares, base, math.ceil(n_permutations / len(others)))
    values = np.full((new.n, len(sets)), np.nan)
    values[rows] = 0
    if players:
        playing = np.flatnonzero([label in players for label in sets])
        values[np.ix_(rows, playing)] = games.values(len(rows), random.integers(_SEEDS, size=len(others)), verbose)
    labels = pd.Index(list(sets), name="variable")
    return Explanation(
        base=base,
        values=pd.DataFrame(values, new.index, labels),
        predictions=pd.Series(predictions, new.index, name="prediction"),
        data=pd.DataFrame({label: _shown(new, names) for label, names in sets.items()}).set_axis(new.index),
        time=time,
        cause=_cause_name(fit, cause, new, env),
        n_background=len(others),
        n_permutations=0 if games.is_exact else games.orders * len(others),
    )


def _sets(variables: Any, usable: list[str]) -> dict[str, list[str]]:
    """The columns that get one value together, by label. Each of `usable` is in one set."""
    if not usable:
        raise InputError("the model has no variables to explain its predictions by")
    sets = variable_sets(variables, usable)
    named = [name for names in sets.values() for name in names]
    distinct = set(named)
    if len(distinct) < len(named):
        raise InputError("variables has a column in more than one set")
    rest = [name for name in usable if name not in distinct]
    return sets | {OTHERS: sets.get(OTHERS, []) + rest} if rest else sets


def _table(data: Data, argument: str, fit: Fit) -> Table:
    table = Table(data, argument)
    for name in fit.variables:
        if name not in table:
            raise table.not_found(name, "the model needs")
    return table


def _background_rows(
    table: Table,
    predictions: np.ndarray,
    weights: np.ndarray,
    players: Mapping[str, list[str]],
    count: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows that stand for the background, and their shares of it."""
    usable = np.flatnonzero(~np.isnan(predictions) & (weights > 0))
    if not len(usable):
        raise InputError("background has no rows that the model can predict")
    columns = [table.plain_column(name) for names in players.values() for name in names]
    features = [feature for column in columns for feature in features_of(column, usable)]
    chosen, shares = representatives(predictions[usable], features, weights[usable], count, random)
    return usable[chosen], shares


def _shown(table: Table, names: list[str]) -> Any:
    """What a plot shows of a set of columns: the values of a single one, or else a mark."""
    column = table.plain_column(names[0]) if len(names) == 1 else None
    if column is None:
        return pd.Categorical.from_codes(np.zeros(table.n, np.int8), ["..."])
    if column.kind == "number":
        return column.values.copy()
    if column.kind == "date":
        return pd.to_datetime(column.values, unit="D")
    labelled = categorize(column)
    return pd.Categorical.from_codes(labelled.values, labelled.levels, ordered=column.kind in ("ordered", "logical"))


def _cause_name(fit: Fit, cause: Cause, table: Table, env: Env) -> str | None:
    """The cause that is explained, which for some fits is the only one that they know."""
    if cause is not None:
        return fit.causes[cause_position(cause, fit.causes)]
    with holding_warnings():
        return fit._own_cause(fit._rows_of(table.data, env))
