"""Several families fitted to the same rows, and where each leads past the end of follow-up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.report import Reported, Sheet, Summary, format_each, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.models.survreg.fit import SurvregFit
    from survstat.models.survreg.mean_curves import MeanCurves

_DIGITS = 4  # of the horizon, to whose last place times are shown
_UNADJUSTED = "Each group keeps its own covariates, so a difference includes any imbalance: standardize() removes that."
_POOLED = "The figures are means over all the rows. To compare groups, give by."


@dataclass(frozen=True, eq=False, repr=False)
class FamilyComparison(Reported):
    """Parametric models of the same rows, side by side, as `compare_families` returns them.

    Attributes
    ----------
    fits : dict of str to SurvregFit
        Each family's fit, by its name.
    horizon : float
        The time up to which they are compared.
    level : float
        The coverage of the intervals.

    See Also
    --------
    compare_families : Makes one.

    References
    ----------
    Latimer, N. R. (2013). Survival analysis for economic evaluations alongside clinical trials: extrapolation with
    patient-level data. Medical Decision Making, 33, 743-754.

    Examples
    --------
    >>> import survstat as ss
    >>> result = ss.compare_families("Surv(time, status) ~ 1", ss.datasets.load("lung"), ["weibull", "gamma"])
    >>> list(result.fits), result.horizon, result.level
    (['Weibull', 'Gamma'], 1022.0, 0.95)
    >>> result.table["aic"].round(1).tolist()
    [2311.7, 2313.5]
    """

    fits: Mapping[str, SurvregFit]
    horizon: float
    level: float
    _means: Sequence[MeanCurves]
    _table: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """A row for each group and family.

        After any `group`, and `family`, come the fit's `df`, `loglik`, `aic`, `bic` and `converged`. Then come the
        group's `median`, a `survival_<time>` for each time, and `rmst` with its `se`, `lower` and `upper`. With groups,
        `difference` is the `rmst` less the first group's, and has `difference_se`, `_lower` and `_upper`.
        """
        return self._table.copy()

    def summary(self) -> Summary:
        """How well each family fits, and what it predicts in each group.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import survstat as ss
        >>> result = ss.compare_families("Surv(time, status) ~ 1", ss.datasets.load("lung"), horizon=1826)
        >>> result.summary().facts["Lowest AIC"]
        'Weibull'
        """
        names = list(self.fits)
        blocks = [self._table[first : first + len(names)] for first in range(0, len(self._table), len(names))]
        first = self.fits[names[0]]
        facts = {"Formula": first.formula} | first._facts()
        del facts["Call"]
        facts["Horizon"] = f"{self.horizon:,.6g}; follow-up ends at {first._span[1]:,.6g}"
        facts |= {f"Lowest {name.upper()}": names[int(blocks[0][name].argmin())] for name in ("aic", "bic")}
        tables = [_criteria(blocks[0])]
        tables += [self._predictions(block, k) for k, block in enumerate(blocks)]
        return Summary("Parametric families compared", facts, tables, self._notes())

    def _predictions(self, block: pd.DataFrame, k: int) -> Sheet:
        decimals = max(_DIGITS - 1 - int(np.floor(np.log10(self.horizon))), 0)

        def interval(*columns: str) -> list[str]:
            cells = [format_each(block[name].to_numpy(), f"%.{decimals}f") for name in columns]
            return [f"{value} ({lower} to {upper})" for value, lower, upper in zip(*cells, strict=True)]

        cells = {"median": format_each(block["median"].to_numpy(), f"%.{decimals}f")}
        for name in block.columns[block.columns.str.startswith("survival_")]:
            time = float(name.removeprefix("survival_"))
            cells[f"S({time:.6g})"] = format_each(block[name].to_numpy(), "%.3f")
        coverage = f"({100 * self.level:g}% CI)"
        cells[f"rmst {coverage}"] = interval("rmst", "lower", "upper")
        if k:
            cells[f"difference {coverage}"] = interval("difference", "difference_lower", "difference_upper")
        label = self._means[k].group.label
        return Sheet(cells, [f"{label}: {name}" if label else name for name in self.fits])

    def _notes(self) -> list[str]:
        notes = ["rmst is the mean time up to the horizon. Its interval takes the family to be right."]
        if len(self._means) > 1:
            notes.append(f"A difference is that of rmst from {self._means[0].group.label}.")
        if any(means.is_mixed for means in self._means):
            notes.append(_UNADJUSTED if len(self._means) > 1 else _POOLED)
            first = next(iter(self.fits.values()))._rows("comparing")
            if first.y.entry is not None and first.factor("id") is None:
                notes.append("Every row counts in a mean. If a subject has several, give id.")
        if self._table["median"].isna().any():
            notes.append("A median of NA lies past the horizon.")
        if any(fit._excess for fit in self.fits.values()):
            notes.append("The families describe the excess hazard. The figures add the life table's deaths to it.")
        if any(means.start for means in self._means):
            notes.append("The figures are given survival to the group's first entry.")
        unsettled = [name for name, fit in self.fits.items() if not fit.converged]
        if unsettled:
            notes.append(f"No finite best fit was found for: {listing(unsettled, 12)}.")
        notes.append("AIC and BIC judge the fit within follow-up, and say nothing of the time after it.")
        return notes

    def plot(self, ax: Any = None, *, scale: str = "survival", paper: str = "weibull") -> Axes:
        """Draw each family over what the rows show by themselves, in a panel for each group.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or a list of them, optional
            One for each group; by default those of a new figure.
        scale : {"survival", "hazard", "probability"}
            The curves over Kaplan-Meier's (Turnbull's, for intervals); the hazards over a smoothed one; or the share
            that has failed against log time, on probability paper.
        paper : {"weibull", "lognormal", "loglogistic"}
            The family that is a straight line on that paper.

        Returns
        -------
        matplotlib.axes.Axes
            The first, if there are several.

        Examples
        --------
        >>> import survstat as ss
        >>> result = ss.compare_families("Surv(time, status) ~ sex", ss.datasets.load("lung"), horizon=1826)
        >>> result.plot(scale="hazard").get_ylabel()
        'Hazard'
        """
        from survstat.plots.families import plot_families

        return plot_families(self._means, list(self.fits), self.horizon, ax, scale, paper)


def _criteria(block: pd.DataFrame) -> Sheet:
    cells = {"df": format_each(block["df"].to_numpy(), "%.3g")}
    cells["log-likelihood"] = format_each(block["loglik"].to_numpy(), "%.1f")
    for name in ("aic", "bic"):
        values = block[name].to_numpy()
        cells[name.upper()] = format_each(values, "%.1f")
        cells[f"{name.upper()} - lowest"] = format_each(values - values.min(), "%.1f")
    return Sheet(cells, block["family"].tolist())
