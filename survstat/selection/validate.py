"""Internal validation: a fit's scores on its own rows, corrected for optimism by the bootstrap."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice
from survstat._util.errors import InputError, UnsuitedError, holding_warnings, warn
from survstat._util.progress import silences_nested
from survstat._util.report import Reported, Sheet, Summary, format_each, shorten
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call
from survstat.fitting.random import refuse_random_terms
from survstat.metrics.scorecard import Plan, read_metrics
from survstat.results.fit import Env, Fit
from survstat.results.regression import RegressionFit
from survstat.selection.refitter import Fitter, Refitter, accepted_options
from survstat.selection.resampling import Bootstrap
from survstat.selection.rescoring import SLOPE, Rescorer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_CORRECTIONS = {"boot": "Harrell's bootstrap of the optimism", "oob": "the rows that each resample left out"}
_USUAL = ("concordance", SLOPE)
_USUAL_AT_TIMES = (*_USUAL, "auc", "brier", "ipa")
_CALL_WIDTH = 300


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Reported):
    """What `validate` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each metric: the `apparent` score of `fit` on its own rows, the `optimism`, and the `corrected` score,
        which is their difference. Then the means of `training` and `test`, and `n`, the resamples that gave both.
    training, test : DataFrame
        The scores of each refit: on its own resample, and on all the rows, or with "oob" on those that it left out.
    fit : Fit
        The fit to all the rows.
    correction : str
        "boot" or "oob".
    horizon : float or None
        The time of the metrics that are for one, if any were scored.

    See Also
    --------
    validate : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> result = ss.validate(ss.coxph, "Surv(time, status) ~ age + sex + ph.ecog", lung, n_boot=20)
    >>> list(result.table), result.test.shape, result.correction
    (['apparent', 'optimism', 'corrected', 'training', 'test', 'n'], (20, 2), 'boot')
    """

    table: pd.DataFrame
    training: pd.DataFrame
    test: pd.DataFrame
    fit: Fit
    correction: str
    horizon: float | None

    def summary(self) -> Summary:
        """Each metric's apparent and corrected score.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> result = ss.validate(ss.coxph, "Surv(time, status) ~ age + sex + ph.ecog", lung, n_boot=20)
        >>> result.summary().facts["Resamples"]
        '20'
        """
        cells = {name: format_each(self.table[name].to_numpy(), "%.4f") for name in self.table.columns.drop("n")}
        cells["n"] = [f"{n:,}" for n in self.table["n"]]
        facts = {
            "Call": shorten(self.fit.call, _CALL_WIDTH),
            "Resamples": f"{len(self.test):,}",
            "Corrected by": _CORRECTIONS[self.correction],
        }
        if self.horizon is not None:
            facts["Horizon"] = f"{self.horizon:g}"
        return Summary("Internal validation", facts, [Sheet(cells, list(self.table.index))])

    def plot(self, ax: Axes | None = None, metric: str | None = None) -> Axes:
        """Draw one metric: its apparent and corrected scores, and the spread of the refits'.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.
        metric : str, optional
            One of those scored; by default the first.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> result = ss.validate(ss.coxph, "Surv(time, status) ~ age + sex + ph.ecog", lung, n_boot=20)
        >>> result.plot(metric="slope").get_xlabel()
        'Calibration slope'
        """
        from survstat.plots.validation import plot_validation

        return plot_validation(self, ax, metric)


@silences_nested
def validate(
    fitter: Fitter,
    formula: str,
    data: Data,
    n_boot: int = 200,
    *,
    times: ArrayLike | None = None,
    metrics: str | Sequence[str] | None = None,
    correction: str | None = None,
    cause: str | int | None = None,
    groups: PerRow | None = None,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    verbose: bool | None = False,
    **options: Any,
) -> Validation:
    """Estimate how well a fit to all the rows will score on new ones from the same population.

    The fitter is called anew on each resample, so it again places its knots, tunes itself or picks its variables.

    Parameters
    ----------
    fitter : callable
        Such as `coxph`, or any function of (formula, data, **options) that returns a fit.
    formula : str
        As for the fitter.
    data : DataFrame
        A frame, a dict of columns or records.
    n_boot : int
        The number of resamples.
    times : array-like, optional
        As for `evaluate`. The last is the horizon. If only the slope needs one, it is by default the median time.
    metrics : str or sequence of str, optional
        Names as in `evaluate`, and "slope". By default "concordance" and "slope"; with `times`, also "auc", "brier" and
        "ipa", where they suit. If the fit has proportional hazards, the slope is the coefficient of its log hazard
        ratio in Cox's model. Otherwise it is that of `calibration`, at the horizon.
    correction : {"boot", "oob"}, optional
        "boot" is Harrell's: the optimism is how much better a refit scores on its resample than on all the rows. It
        flatters a learner that can remember rows. "oob" scores each refit on the rows that it never saw, which is a
        little pessimistic. The default is "boot" for a fit with coefficients and their errors, and otherwise "oob".
    cause : str or int, optional
        With competing risks, the one to score. It also goes to a fitter that takes it.
    groups : str or array-like, optional
        Rows that share a value are resampled together. By default, the fitter's clusters, or else its subjects.
    weights, subset : str or array-like, optional
        As for the fitter. Case weights also weight the scores.
    env : mapping, optional
        Outside variables and functions that the formula names.
    seed : int or None
        For the resamples.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.
    executor : concurrent.futures.Executor, optional
        Where to run the refits, such as a Dask client's `get_executor()`.
    verbose : bool or None
        True shows a progress bar at once, False after two seconds, and None never.
    **options
        Passed to every call of the fitter. For a fitter's own `times` or `seed`, use `functools.partial`.

    Returns
    -------
    Validation
        It has a `table` of apparent and corrected scores, the `fit`, `summary` and `plot`.

    See Also
    --------
    cross_validate : Held-out scores, for choosing among options.
    evaluate, calibration : Validation on other data.

    References
    ----------
    Harrell, F. E., Lee, K. L. and Mark, D. B. (1996). Multivariable prognostic models. Statistics in Medicine, 15,
    361-387.

    Efron, B. (1983). Estimating the error rate of a prediction rule: improvement on cross-validation. Journal of the
    American Statistical Association, 78, 316-331.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> result = ss.validate(ss.coxph, "Surv(time, status) ~ rcs(age, 4) + sex + ph.ecog", lung, n_boot=100)
    >>> result.table.loc["concordance", ["apparent", "corrected"]].round(2).tolist()
    [0.64, 0.62]
    """
    bootstrap = Bootstrap(n_boot, seed, n_jobs, executor, verbose)
    threads = bootstrap.thread_pool.size
    correction = None if correction is None else choice("correction", correction, tuple(_CORRECTIONS))
    names = _read_metrics(metrics, times)
    if cause is not None and "cause" in accepted_options(fitter, ()):
        options = options | {"cause": cause}
    refitter = Refitter(
        fitter, formula, data, options, groups=groups, weights=weights, subset=subset, env=env, n_jobs=threads
    )
    refuse_random_terms(refitter.rows.design, {"validate, whose copies would bias it: use cross_validate": True})
    fit = refitter.fit(np.arange(len(refitter.rows)), threads)
    correction = correction or ("boot" if isinstance(fit, RegressionFit) else "oob")

    if times is None and set(names) <= set(_USUAL):
        times = np.median(refitter.rows.y.time)  # for a slope: later, too few rows may be left free of the event
    plan = Plan.of(refitter.rows.y, times)
    rescorer = Rescorer(refitter, fit, plan, cause)
    (apparent,), unsuited = rescorer.scores(fit, names, [np.ones(len(refitter.rows))])
    if unsuited and (metrics is not None or len(unsuited) == len(names)):
        raise UnsuitedError("; ".join(f"{name}: {reason}" for name, reason in unsuited.items()))
    apparent = pd.Series(apparent, pd.Index(names, name="metric")).drop(list(unsuited))
    names = list(apparent.index)

    as_weights = Call.of(fitter) is not None and _takes_weights(fitter, refitter, threads)
    with holding_warnings() as notes:
        found = bootstrap.run(refitter, fit, partial(_scores, rescorer, names, correction == "oob"), as_weights)
    for message, category in dict.fromkeys(notes):
        warn(f"in validate's resamples: {message}", category)
    training, test = (pd.DataFrame(part, columns=apparent.index) for part in np.swapaxes(found, 0, 1))
    both = np.isfinite(training) & np.isfinite(test)
    means = {"training": training[both].mean(), "test": test[both].mean(), "n": both.sum()}
    optimism = (means["training"] if correction == "boot" else apparent) - means["test"]
    table = pd.DataFrame({"apparent": apparent, "optimism": optimism, "corrected": apparent - optimism} | means)
    timeless = {"concordance", "antolini", "d_calibration", *([SLOPE] if rescorer.is_proportional else [])}
    return Validation(table, training, test, fit, correction, None if timeless.issuperset(names) else plan.horizon)


def _read_metrics(metrics: str | Sequence[str] | None, times: ArrayLike | None) -> list[str]:
    if metrics is None:
        return list(_USUAL if times is None else _USUAL_AT_TIMES)
    return read_metrics(metrics, others=[SLOPE])


def _takes_weights(fitter: Fitter, refitter: Refitter, threads: int) -> bool:
    """Whether a row that is drawn twice can have twice the weight.

    That is quicker than a copy. And a fitter that tunes itself cannot then train on one copy and test on another.
    """
    if "weights" not in accepted_options(fitter, ()):
        return False
    rows = np.arange(len(refitter.rows))
    try:
        with holding_warnings():
            refitter.fit(rows, threads, counts=np.full(len(rows), 2))
    except InputError:  # some options rule weights out
        return False
    return True


def _scores(rescorer: Rescorer, names: list[str], out_of_bag: bool, refit: Fit, counts: np.ndarray) -> np.ndarray:
    """A refit's scores on its resample, and on the rows that test it."""
    return rescorer.scores(refit, names, [counts, counts == 0 if out_of_bag else np.ones(len(counts))])[0]
