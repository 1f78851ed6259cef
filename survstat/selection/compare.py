"""Several fits on the same held-out rows, with paired bootstrap intervals."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import generator, whole
from survstat._util.errors import InputError, UnsuitedError
from survstat._util.progress import Progress
from survstat._util.report import Reported, Sheet, Summary, format_column
from survstat._util.threads import ThreadPool
from survstat.curves.bands import normal_quantile
from survstat.data.folds import Resampler, read_groups
from survstat.data.table import collected
from survstat.data.types import Data, PerRow
from survstat.losses import concordance as pairs
from survstat.metrics import accuracy, brier
from survstat.metrics.discrimination import harrell_by_weights
from survstat.metrics.forecasts import from_start
from survstat.metrics.observed import observed_curves
from survstat.metrics.predictions import OneCause
from survstat.metrics.sample import CensoredBy, Sample, predictions_of
from survstat.metrics.scorecard import METRICS, Plan, read_metrics, score_all, usual_metrics
from survstat.results.fit import Env, Fit
from survstat.results.variance import check_clusters
from survstat.selection.resampling import percentile_limits
from survstat.selection.runner import LEAST_THREADED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

Scorer = Callable[[np.ndarray], float]  # of case weights


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Reported):
    """The scores of several models on the same rows, as `compare` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each metric and model: its `score`, with `lower` and `upper` limits, and its `difference` from the
        reference, with `difference_lower` and `difference_upper`.
    reference : str
        The model that differences are taken from.
    n : int
        The rows scored.
    level : float
        The coverage of the intervals.
    n_boot : int
        The number of resamples.

    See Also
    --------
    compare : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> train, test = veteran[::2], veteran[1::2]
    >>> fits = {name: ss.coxph(f"Surv(time, status) ~ {name}", train) for name in ("age", "karno")}
    >>> result = ss.compare(fits, test, metrics="concordance", n_boot=100)
    >>> result.reference, result.n
    ('age', 68)
    >>> result.scores["concordance"].round(2).to_dict()
    {'age': 0.52, 'karno': 0.74, 'Kaplan-Meier': 0.5}
    """

    table: pd.DataFrame
    reference: str
    n: int
    level: float
    n_boot: int

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each model, and a column for each metric."""
        score = self.table["score"]  # in pandas 2, unstack(sort=False) puts values under the wrong labels
        return score.unstack("metric").loc[score.index.unique("model"), score.index.unique("metric")]

    def summary(self) -> Summary:
        """For each metric, every model's score and its difference from the reference, with intervals.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> train, test = veteran[::2], veteran[1::2]
        >>> fits = {name: ss.coxph(f"Surv(time, status) ~ {name}", train) for name in ("age", "karno")}
        >>> result = ss.compare(fits, test, metrics="concordance", n_boot=100)
        >>> print(result.summary().as_text().splitlines()[0])
        Comparison of models on the same rows
        """
        tables = []
        for name, part in self.table.groupby("metric", sort=False):
            metric = METRICS[name]
            part = part.droplevel("metric")
            text = pd.DataFrame(
                np.reshape(format_column(part.to_numpy().ravel(), 2), part.shape), part.index, part.columns
            )
            direction = "higher" if metric.sign > 0 else "lower"
            differences = _with_intervals(text["difference"], text["difference_lower"], text["difference_upper"])
            cells = {
                f"{metric.label}, {direction} is better": _with_intervals(text["score"], text["lower"], text["upper"]),
                "difference": differences.where(part.index != self.reference, "reference"),
            }
            tables.append(Sheet({title: column.tolist() for title, column in cells.items()}, list(part.index)))
        facts = {"Rows": f"{self.n:,}", "Intervals": f"{100 * self.level:g}%, from {self.n_boot:,} paired resamples"}
        return Summary("Comparison of models on the same rows", facts, tables)

    def plot(self, ax: Axes | None = None, metric: str | None = None, differences: bool = True) -> Axes:
        """Draw one metric for each model, with its interval.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.
        metric : str, optional
            One of those scored; by default the first.
        differences : bool
            Whether to draw each model's difference from the reference, rather than its score.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> train, test = veteran[::2], veteran[1::2]
        >>> fits = {name: ss.coxph(f"Surv(time, status) ~ {name}", train) for name in ("age", "karno")}
        >>> result = ss.compare(fits, test, metrics="concordance", n_boot=100)
        >>> ax = result.plot(differences=False)
        """
        from survstat.plots.metrics import plot_comparison

        return plot_comparison(self, ax, metric, differences)


def _with_intervals(values: pd.Series, lower: pd.Series, upper: pd.Series) -> pd.Series:
    """Columns of text as one, such as "0.71 (0.64, 0.78)"."""
    return (values + " (" + lower + ", " + upper + ")").replace("NA (NA, NA)", "NA")


def compare(
    fits: Mapping[str, Fit],
    newdata: Data,
    times: ArrayLike | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    reference: str | None = None,
    n_boot: int = 1000,
    level: float = 0.95,
    groups: PerRow | None = None,
    weights: PerRow | None = None,
    cause: str | int | None = None,
    censoring: CensoredBy = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool | None = False,
) -> Comparison:
    """Score fits on the rows of `newdata` that all of them can predict, beside a Kaplan-Meier curve for everyone.

    The intervals show how much the scores owe to these test rows. The fits stay fixed, but the censoring weights
    vary with the rows.

    Parameters
    ----------
    fits : mapping of str to Fit
        The models, by name. They must have the same response.
    newdata : DataFrame
        Held-out rows.
    times : array-like, optional
        As for `evaluate`.
    metrics : str or sequence of str, optional
        Names as in `evaluate`. By default the integrated Brier score, concordance and ANLP, where they suit.
    reference : str, optional
        The model that differences are taken from; by default, the first.
    n_boot : int
        The number of resamples, which all the models share.
    level : float
        The coverage of the percentile intervals.
    groups : str or array-like, optional
        Rows that share a value are resampled together. By default, the `cluster()`, or else the fits' `id`.
    weights : str or array-like, optional
        Case weights.
    cause : str or int, optional
        With competing risks, the one to score.
    censoring : str, optional
        What censoring depends on, such as "~ age + strata(centre)", as for `brier`.
    env : mapping, optional
        Outside variables and functions that the formulas name.
    seed : int or None
        For the resamples.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.
    verbose : bool or None
        True shows a progress bar at once, False after two seconds, and None never.

    Returns
    -------
    Comparison
        It has the `scores`, a `table` with their intervals and differences, `summary` and `plot`.

    See Also
    --------
    evaluate : The scores of one fit.
    cross_validate : Scores without a separate test set.

    References
    ----------
    Efron, B. and Tibshirani, R. J. (1993). An Introduction to the Bootstrap. Chapman and Hall.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> train, test = veteran[::2], veteran[1::2]
    >>> fits = {name: ss.coxph(f"Surv(time, status) ~ {name}", train) for name in ("age", "karno")}
    >>> result = ss.compare(fits, test, metrics="concordance", n_boot=100)
    >>> result.table["difference"].round(2).tolist()
    [0.0, 0.22, -0.02]
    """
    newdata = collected(newdata)
    normal_quantile("level", level)
    n_boot = whole("n_boot", n_boot, least=2, most=1_000_000)
    seeds = generator(seed)
    samples, usable = _common_rows(fits, newdata, weights=weights, env=env, cause=cause, censoring=censoring)
    first = next(iter(samples.values()))
    reference = next(iter(samples)) if reference is None else str(reference)
    if reference not in samples:
        raise InputError(f"reference must be one of {', '.join(samples)}, not {reference!r}")
    names = usual_metrics(first.y, first.cause is not None) if metrics is None else read_metrics(metrics)
    plan = Plan.of(first.y, times)

    units = _units(samples.values(), None if groups is None else read_groups(groups, newdata, usable))
    samples = {name: replace(each, subject=units) if each.subject is None else each for name, each in samples.items()}

    scores = np.full((len(names), len(samples)), np.nan)
    scorers: dict[tuple[int, int], Scorer] = {}
    for j, sample in enumerate(samples.values()):
        found, unsuited = _scored(sample, samples.values(), plan, names)
        for i, name in enumerate(names):
            if name in found:
                scores[i, j], scorers[i, j] = found[name]
    for name, row in zip(names, scores, strict=True):
        if np.isnan(row).all():
            raise UnsuitedError(f"{name}: {unsuited[name]}")

    if units is not None:
        check_clusters(int(units.max()) + 1)
    resampler = Resampler(len(first.y), units)
    draws = np.full((n_boot, *scores.shape), np.nan)
    streams = seeds.spawn(n_boot)
    with (
        ThreadPool(n_jobs if len(first.y) > LEAST_THREADED else 1) as thread_pool,
        Progress(n_boot, "compare", verbose, "resample") as progress,
    ):

        def resample(b: int) -> None:
            counts = resampler.counts(streams[b]) * first.case_weights
            for place, scorer in scorers.items():
                draws[b][place] = scorer(counts)
            progress.advance()

        thread_pool.map(resample, n_boot)

    base = [list(samples).index(reference)]
    with np.errstate(invalid="ignore"):
        differences = scores - scores[:, base]
        drawn_differences = draws - draws[..., base]
    lower, upper = percentile_limits(draws.reshape(n_boot, -1), level)
    difference_lower, difference_upper = percentile_limits(drawn_differences.reshape(n_boot, -1), level)
    table = {
        "score": scores.ravel(),
        "lower": lower,
        "upper": upper,
        "difference": differences.ravel(),
        "difference_lower": difference_lower,
        "difference_upper": difference_upper,
    }
    index = pd.MultiIndex.from_product([names, list(samples)], names=["metric", "model"])
    return Comparison(pd.DataFrame(table, index), reference, len(first.y), level, n_boot)


def _units(samples: Collection[Sample], groups: np.ndarray | None) -> np.ndarray | None:
    """Codes from 0 for the rows that are resampled together."""
    choices = [groups, *(sample.cluster for sample in samples), *(sample.subject for sample in samples)]
    return next((np.unique(codes, return_inverse=True)[1] for codes in choices if codes is not None), None)


def _scored(
    sample: Sample, samples: Collection[Sample], plan: Plan, names: Sequence[str]
) -> tuple[dict[str, tuple[float, Scorer]], dict[str, str]]:
    """One of the `samples`' scores, each also as a function of the rows' weights; and why any is missing."""
    of_subjects = [name for name in names if METRICS[name].from_start and sample.y.entry is not None]
    found, unsuited = score_all(sample, plan, [name for name in names if name not in of_subjects])
    scored = {name: (score, _reweighted(name, score, sample, plan)) for name, score in found.items()}
    if of_subjects:
        spells = from_start(sample, samples)
        found, reasons = score_all(spells, plan, of_subjects)
        unsuited |= reasons
        for name, score in found.items():
            scored[name] = score, partial(_on_rows, _reweighted(name, score, spells, plan), spells.source)
    return scored, unsuited


def _on_rows(scorer: Scorer, rows: np.ndarray | None, weights: np.ndarray) -> float:
    return scorer(weights[rows])


def _common_rows(fits: Any, newdata: Data, **options: Any) -> tuple[dict[str, Sample], np.ndarray]:
    """Each model's predictions, and the baseline's, on the rows that all have; and which rows those are."""
    if not isinstance(fits, Mapping) or not fits or newdata is None:
        raise InputError("compare needs fits as a dict from names to fits, and newdata")
    samples = {str(name): predictions_of(fit, newdata, **options) for name, fit in fits.items()}
    usable = np.logical_and.reduce([sample.usable() for sample in samples.values()])
    samples = {name: sample.only(usable) for name, sample in samples.items()}
    first = next(iter(samples.values()))
    for name, sample in samples.items():
        if not all(
            np.array_equal(getattr(sample.y, part), getattr(first.y, part)) for part in ("lower", "upper", "entry")
        ):
            raise InputError(f"the response of {name} is not that of {next(iter(samples))}, so they cannot be compared")
        if sample.cause != first.cause:
            raise InputError(f"{name} and {next(iter(samples))} are not about the same event: give cause=")
        if sample.strata is not None:  # its risk scores order only rows of one stratum, an easier or harder task
            samples[name] = replace(sample, risk=None, strata=None)
    baseline = "Kaplan-Meier" if first.cause is None else "Aalen-Johansen"
    if baseline not in samples:
        # From the training rows, if a fit still has them. The test rows' own curve is a slightly harder baseline.
        source = next((fit._training for fit in fits.values() if fit._training is not None), first)
        pooled = observed_curves(source.y, source.weights, None, first.cause is not None)
        curves = pooled[np.zeros(len(first.y), dtype=int)]
        scored = curves if first.cause is None else OneCause(curves, first.y.causes[first.cause - 1])
        samples[baseline] = replace(first, curves=scored, risk=np.zeros(len(first.y)), strata=None)
    return samples, usable


def _reweighted(name: str, score: float, sample: Sample, plan: Plan) -> Scorer:
    """A metric as a function of case weights. The usual ones prepare whatever the weights do not change.

    Those made of Brier scores are taken to first order, in which the censoring weights vary too.
    """
    linear = {
        "integrated_brier": lambda: brier.integrated_influence(sample, plan.times),
        "brier": lambda: next(brier.brier_estimates(sample, plan.times[-1:])).influence,
        "ipa": lambda: next(brier.ipa_estimates(sample, plan.times[-1:])).influence,
    }
    by_row = {
        "anlp": lambda: accuracy.row_anlp(sample, plan.bins),
        "log_likelihood": lambda: accuracy.row_logliks(sample, plan.horizon),
    }
    if name in linear:
        slopes = linear[name]() / sample.case_weights
        total = sample.case_weights.sum()
        return lambda w: score + float(w @ slopes * total / w.sum())
    if name in by_row:
        values = by_row[name]()
        finite = np.isfinite(values).all()
        return lambda w: float((w @ values if finite else w[w > 0] @ values[w > 0]) / w.sum())
    if name == "concordance" and sample.cause is None:
        risk = sample.ranked(plan.times).risk
        assert risk is not None
        return harrell_by_weights(pairs.timeline(sample.y, None), risk)
    return lambda w: score_all(sample.reweighted(w), plan, [name])[0].get(name, np.nan)
