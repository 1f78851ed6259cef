"""maxcombo: the largest of several weighted log-rank statistics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from survstat._util.arguments import choice, numbers
from survstat._util.errors import InputError
from survstat._util.report import Sheet, Summary, format_each, format_p, state_p
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.subjects import ID_AND_CLUSTER
from survstat.models.survfit.comparison import Comparison, read_rows, read_weighting
from survstat.models.survfit.group_test import RankTest, described
from survstat.models.survfit.groups import GroupName
from survstat.nonparametric.logrank import Weighting
from survstat.nonparametric.maximum import NormalMaximum
from survstat.results.fit import Env

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_WEIGHTINGS = 12  # with more dimensions than these make, the integral would lose its accuracy


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MaxCombo(RankTest):
    """A max-combo test, as `maxcombo` returns.

    Attributes
    ----------
    call : str
        The call that made it, as text.
    counts : Counts
        The rows used, by kind of censoring, and those dropped.
    n_strata : int
        The number of strata; 1 without any.
    robust : bool
        Whether the variance holds for sampling weights and clusters.
    alternative : str
        As given to `maxcombo`.

    See Also
    --------
    maxcombo : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> test = ss.maxcombo("Surv(time, status) ~ sex", ss.datasets.load("lung"))
    >>> test.name, round(test.statistic, 2), round(test.pvalue, 4)
    ('max-combo', 3.57, 0.001)
    >>> list(test.table), test.correlation.shape
    (['rho', 'gamma', 'z', 'p_unadjusted', 'p'], (4, 4))
    """

    alternative: str
    _reference: int
    _weightings: tuple[Weighting, ...]
    _z: np.ndarray  # NaN under a weighting that leaves nothing to compare
    _correlation: np.ndarray

    @property
    def name(self) -> str:
        """What the test is called: "max-combo"."""
        return "max-combo"

    @property
    def _evidence(self) -> np.ndarray:
        """Each z, turned so that a larger one speaks more for the alternative."""
        return {"two-sided": np.abs(self._z), "less": -self._z, "greater": self._z}[self.alternative]

    @cached_property
    def _maximum(self) -> NormalMaximum:
        tested = ~np.isnan(self._z)
        return NormalMaximum(self._correlation[np.ix_(tested, tested)], self.alternative == "two-sided")

    def _adjusted(self, evidence: float) -> float:
        return np.nan if np.isnan(evidence) else self._maximum.tail(evidence)

    @property
    def statistic(self) -> float:
        """The largest z in the direction of the `alternative`, or if that is two-sided, in size."""
        return float(np.fmax.reduce(self._evidence))

    @cached_property
    def pvalue(self) -> float:
        """The p-value, which allows for having picked the largest. NaN if the groups are never at risk together."""
        return self._adjusted(self.statistic)

    @property
    def _names(self) -> list[str]:
        return [f"G({rho:g}, {gamma:g})" for rho, gamma, _ in self._weightings]

    @property
    def correlation(self) -> pd.DataFrame:
        """That of the statistics, if the groups are alike."""
        return pd.DataFrame(self._correlation, pd.Index(self._names), pd.Index(self._names), copy=True)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each weighting: `rho`, `gamma`, `z`, its own `p_unadjusted`, and a `p` that allows for the others.

        `z` is negative where the group that is not the reference has fewer events than expected.
        """
        return self._sheet.frame()

    @cached_property
    def _sheet(self) -> Sheet:
        rho, gamma, _ = np.array(self._weightings).T
        single = ndtr(-self._evidence) * (2 if self.alternative == "two-sided" else 1)
        adjusted = np.array([self._adjusted(evidence) for evidence in self._evidence])
        columns = {"rho": rho, "gamma": gamma, "z": self._z, "p_unadjusted": single, "p": adjusted}
        return Sheet(columns, self._names, "test")

    @property
    def _contrast(self) -> str:
        labels = self._groups.labels
        return f"{labels[1 - self._reference].rstrip()} against {labels[self._reference].rstrip()}"

    def summary(self) -> Summary:
        """Each weighted statistic, and the test of the largest.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX, and its `table` is that of the test.

        Examples
        --------
        >>> import survstat as ss
        >>> test = ss.maxcombo("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> test.summary().facts["Groups"]
        'sex=2 against sex=1; z < 0 means fewer events'
        """
        table = self._sheet
        cells = {
            "z": format_each(table["z"], "%.3f"),
            "p": [format_p(p) for p in table["p_unadjusted"]],
            "adjusted p": [format_p(p) for p in table["p"]],
        }
        facts = self._facts() | {"Groups": f"{self._contrast}; z < 0 means fewer events"}
        sides = {"two-sided": "two-sided", "less": "one-sided for fewer events", "greater": "one-sided for more events"}
        note = f"Max-combo {state_p(self.pvalue)}, {sides[self.alternative]}"
        return Summary("Max-combo test", facts, [Sheet(cells, table.index)], [note], table=table)

    def plot(self, ax: Axes | None = None, level: float = 0.95) -> Axes:
        """Draw each statistic, and the value that the largest must pass.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.
        level : float
            One less the size of the test.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ss.maxcombo("Surv(time, status) ~ sex", ss.datasets.load("lung")).plot().get_xlabel()
        'z of sex=2 against sex=1'
        """
        from survstat.plots.maxcombo import plot_maxcombo

        return plot_maxcombo(self, ax, level)


@Declaration(specials=("strata", "cluster"), columns=ID_AND_CLUSTER, right_side="groups", merge_ties=False)
def maxcombo(
    call: Call,
    formula: str,
    data: Data,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    rho: Sequence[float] = (0, 0, 1, 1),
    gamma: Sequence[float] = (0, 1, 0, 1),
    alternative: str = "two-sided",
    reference: GroupName = None,
    robust: bool | None = None,
    id: PerRow | None = None,
    cluster: PerRow | None = None,
) -> MaxCombo:
    """Test whether two groups share one survival curve, when they might differ early, late or throughout.

    It takes the largest of several Fleming-Harrington statistics, and allows for that choice through their joint
    normal distribution. No random numbers are used, so the p-value is always the same.

    Parameters
    ----------
    formula : str
        Such as "Surv(time, status) ~ arm + strata(centre)", with two groups. The response may have delayed entry.
    data : DataFrame
        A frame, a dict of columns or records. Rows with missing values are dropped.
    weights, subset : str or array-like, optional
        As in `survdiff`.
    env : mapping, optional
        Outside variables and functions that the formula names.
    rho, gamma : sequence of float
        The powers of each statistic, as in `survdiff`. There may be 12 statistics. By default they are G(0, 0), which
        is the log-rank test, G(0, 1) for late differences, G(1, 0) for early ones, and G(1, 1) for those between.
    alternative : {"two-sided", "less", "greater"}
        "less" looks only for a lower hazard than the reference's, and "greater" for a higher.
    reference : str, number or tuple, optional
        The control group, by its level. By default it is the first.
    robust : bool, optional
        As in `survdiff`.
    id, cluster : str or array-like, optional
        As in `survdiff`.

    Returns
    -------
    MaxCombo
        It has `pvalue`, `statistic`, `table`, `summary` and `plot`.

    See Also
    --------
    survdiff : One such test, for any number of groups.

    References
    ----------
    Lee, J. W. (1996). Some versatile tests based on the simultaneous use of weighted log-rank statistics. Biometrics
    52, 721-725.

    Examples
    --------
    >>> import survstat as ss
    >>> test = ss.maxcombo("Surv(time, status) ~ trt + strata(celltype)", ss.datasets.load("veteran"))
    >>> round(test.pvalue, 2)
    0.53
    """
    weightings = _read_weightings(rho, gamma)
    alternative = choice("alternative", alternative, ("two-sided", "less", "greater"))
    frame = read_rows(call)
    if frame.y.cause is not None:
        raise InputError(
            f"maxcombo does not support competing risks: say which is the event, as in {frame.y.status_name} == "
            "'value', or use Gray's test in survdiff"
        )
    comparison = Comparison.of(frame, call)
    fields = described(call, frame)
    groups = fields["_groups"]
    if len(groups) > 2:
        raise InputError(f"maxcombo compares two groups, but the formula makes {len(groups):,}: pick two with subset=")
    base = groups.reference(reference)
    scores, covariance = comparison.pooled().scores(1 - base, weightings, comparison.robust, comparison.cluster)
    variance = covariance.diagonal()
    sd = np.sqrt(np.where(variance > 0, variance, np.nan))
    return MaxCombo(
        **fields,
        robust=comparison.robust,
        alternative=alternative,
        _reference=base,
        _weightings=weightings,
        _z=scores / sd,
        _correlation=covariance / sd / sd[:, None],
    )


def _read_weightings(rho: Any, gamma: Any) -> tuple[Weighting, ...]:
    rhos = numbers("rho", rho)
    gammas = numbers("gamma", gamma)
    if rhos.ndim != 1 or rhos.shape != gammas.shape or not 1 <= len(rhos) <= _MOST_WEIGHTINGS:
        raise InputError(f"rho and gamma must be lists of the same length, from 1 to {_MOST_WEIGHTINGS}")
    return tuple(dict.fromkeys(map(read_weighting, rhos, gammas)))
