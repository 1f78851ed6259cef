"""How much a fit's score owes to each variable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import as_list, generator, whole
from survstat._util.errors import InputError, UnsuitedError
from survstat._util.progress import Progress
from survstat._util.report import Reported, Sheet, Summary, format_column, listing
from survstat._util.threads import ThreadPool
from survstat.data.table import Table, collected, take_values
from survstat.data.types import Data, PerRow
from survstat.metrics.sample import Sample, predicted_by, predictions_of
from survstat.metrics.scorecard import METRICS, Plan, read_metrics, score_all
from survstat.results.fit import Env, Fit
from survstat.selection.refitter import without_unseen
from survstat.selection.runner import LEAST_THREADED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MOST_SHOWN = 20  # variables, in a summary and by default in a plot


@dataclass(frozen=True, eq=False, repr=False)
class Importance(Reported):
    """How much a score owes to each variable, as `permutation_importance` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each variable, the most important first: the mean `importance`, and its `sd` over shuffles.
    metric : str
        The metric's name.
    score : float
        Its value with nothing shuffled.

    See Also
    --------
    permutation_importance : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.coxph("Surv(time, status) ~ age + karno", veteran[::2])
    >>> result = ss.permutation_importance(fit, veteran[1::2])
    >>> result.metric, round(result.score, 2), list(result.table)
    ('concordance', 0.73, ['importance', 'sd'])
    """

    table: pd.DataFrame
    metric: str
    score: float

    def summary(self) -> Summary:
        """The score, and the 20 most important variables.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.coxph("Surv(time, status) ~ age + karno", veteran[::2])
        >>> result = ss.permutation_importance(fit, veteran[1::2])
        >>> print(result.summary().as_text().splitlines()[0])
        Permutation importance
        """
        top = self.table.head(_MOST_SHOWN)
        texts = np.reshape(format_column(top.to_numpy().ravel(), 2), top.shape)
        cells = Sheet(dict(zip(top.columns, texts.T.tolist(), strict=True)), list(top.index))
        notes = ["Importance: how much worse the score gets when the variable is shuffled."]
        if len(top) < len(self.table):
            notes.append(f"{len(top)} of {len(self.table):,} variables are shown; .table has them all.")
        return Summary("Permutation importance", {METRICS[self.metric].label: f"{self.score:.4f}"}, [cells], notes)

    def plot(self, ax: Axes | None = None, most: int = _MOST_SHOWN) -> Axes:
        """Draw the most important variables as bars.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.
        most : int
            The largest number of variables to draw.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.coxph("Surv(time, status) ~ age + karno", veteran[::2])
        >>> result = ss.permutation_importance(fit, veteran[1::2])
        >>> ax = result.plot(most=5)
        """
        from survstat.plots.metrics import plot_importance

        return plot_importance(self, ax, whole("most", most, least=1))


def permutation_importance(
    fit: Fit,
    newdata: Data,
    metric: str = "concordance",
    *,
    variables: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    n_repeats: int = 10,
    times: ArrayLike | None = None,
    weights: PerRow | None = None,
    cause: str | int | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool | None = False,
) -> Importance:
    """How much worse a metric gets when a column of `newdata` is shuffled, and with it every term that it is in.

    Parameters
    ----------
    fit : Fit
        Any fit.
    newdata : DataFrame
        Held-out rows.
    metric : str
        A name as in `evaluate`.
    variables : sequence of str or mapping, optional
        By default, every column that the formula uses. A dict names sets of columns to shuffle together.
    n_repeats : int
        The number of shuffles.
    times : array-like, optional
        As for `evaluate`.
    weights : str or array-like, optional
        Case weights.
    cause : str or int, optional
        With competing risks, the one to score.
    env : mapping, optional
        Outside variables and functions that the formula names.
    seed : int or None
        For the shuffles, which all variables share.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.
    verbose : bool or None
        True shows a progress bar at once, False after two seconds, and None never.

    Returns
    -------
    Importance
        It has a `table` by variable, `summary` and `plot`.

    See Also
    --------
    evaluate : The metrics.

    References
    ----------
    Breiman, L. (2001). Random forests. Machine Learning 45, 5-32.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.coxph("Surv(time, status) ~ age + karno", veteran[::2])
    >>> result = ss.permutation_importance(fit, veteran[1::2])
    >>> list(result.table.index)
    ['karno', 'age']
    """
    newdata = collected(newdata)
    metric, *more = read_metrics(metric, "metric")
    n_repeats = whole("n_repeats", n_repeats, least=1, most=100_000)
    if more:
        raise InputError("metric must be one name")
    table = Table(newdata, "newdata")
    everyone = predictions_of(fit, newdata, weights, env, cause=cause)
    structure = fit._tying_columns() + fit._ordering_columns()
    # Where rows are read together, those that are not scored still feed the predictions of those that are.
    rows = np.flatnonzero(~np.isnan(everyone.risk) if structure else everyone.usable())  # type: ignore[arg-type]
    scored = everyone.only(everyone.usable())
    sample = everyone.take(rows)
    sets = variable_sets(variables, [name for name in fit.variables if name not in structure])
    columns = {name: table.raw(name) if name in table else (env or {})[name] for name in fit.variables}
    columns = {name: take_values(column, rows) for name, column in columns.items()}
    plan = Plan.of(scored.y, times)
    scored = _across_strata(scored)
    found, unsuited = score_all(scored, plan, [metric])
    if unsuited:
        raise UnsuitedError(f"{metric}: {unsuited[metric]}")

    streams = generator(seed).integers(2**62, size=n_repeats)
    names = list(sets)
    count = len(sets) * n_repeats
    everything = np.arange(len(rows))
    with (
        ThreadPool(n_jobs if len(rows) > LEAST_THREADED else 1) as thread_pool,
        Progress(count, "importance", verbose, "shuffle") as progress,
    ):

        def shuffled(i: int) -> float:
            which, repeat = divmod(i, n_repeats)
            order = np.random.default_rng(streams[repeat]).permutation(len(rows))
            changed = Table(columns | {name: take_values(columns[name], order) for name in sets[names[which]]})
            new, kept = without_unseen(
                lambda kept: fit._rows_of(changed.data if kept is everything else changed.take(kept), env), everything
            )
            trial = predicted_by(fit, new, sample if kept is everything else sample.take(kept))
            trial = _across_strata(trial)
            progress.advance()
            return score_all(trial.only(trial.usable(~new.complete)), plan, [metric])[0].get(metric, np.nan)  # type: ignore[union-attr]

        scores = np.reshape(thread_pool.map(shuffled, count), (len(sets), n_repeats))
    with np.errstate(invalid="ignore"):
        losses = pd.DataFrame((found[metric] - scores) * METRICS[metric].sign + 0.0, pd.Index(names, name="variable"))
        result = pd.DataFrame({"importance": losses.mean(axis=1), "sd": losses.std(axis=1)})
    return Importance(result.sort_values("importance", ascending=False, kind="stable"), metric, found[metric])


def _across_strata(sample: Sample) -> Sample:
    """Without a risk score of its own, a shuffled stratum is judged by the curves, like any other variable."""
    return sample if sample.strata is None else replace(sample, risk=None, strata=None)


def variable_sets(variables: Any, usable: list[str]) -> dict[str, list[str]]:
    """The columns that are judged together, by the label of each set."""
    if not isinstance(variables, Mapping):
        variables = {name: name for name in as_list(usable if variables is None else variables)}
    sets = {str(label): as_list(names) for label, names in variables.items()}
    known = set(usable)
    if not known:
        raise InputError("the model has no variables to shuffle")
    if not sets or not all(names and known.issuperset(names) for names in sets.values()):
        raise InputError(f"variables must be among {listing(usable, 12)}")
    return sets
