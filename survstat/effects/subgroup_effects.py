"""What subgroups returns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from survstat._util.publication import format_interval, format_p_value
from survstat._util.report import Reported, Sheet, Summary, listing, shorten
from survstat.effects.columns import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OVERALL = "Overall"
NOT_ESTIMABLE = "Not estimable"


class Effect(NamedTuple):
    """That of one arm against the reference, or of one unit of a number, in some rows."""

    arm: str  # blank for a number
    n: int
    events: int
    estimate: float
    lower: float
    upper: float
    arm_counts: tuple[int, ...]  # the n and the events of the arm, and then of the reference


class Subgrouping(NamedTuple):
    """The effects at each level of one variable, and the test that they are the same."""

    variable: str
    effects: dict[str, list[Effect]]
    p: float


class Line(NamedTuple):
    """One line of the printout and of the plot. A heading has no `effect`."""

    label: str
    depth: int
    effect: Effect | None = None
    p: float = math.nan

    @property
    def counts(self) -> str:
        if self.effect is None:
            return ""
        counts = self.effect.arm_counts or (self.effect.n, self.effect.events)
        return " vs ".join(f"{events:,}/{n:,}" for n, events in zip(counts[::2], counts[1::2], strict=True))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Subgroups(Reported):
    """A treatment's effect in each subgroup, as `subgroups` returns.

    Attributes
    ----------
    variable : str
        The treatment.
    reference : str or None
        The arm that the others are compared with. It is None if the treatment is a number with more than two values.
    ratio_name : str or None
        What the effect is, such as "hazard ratio". If None, it is a coefficient.
    test : str
        That of the interactions: "likelihood ratio" or "Wald".
    level : float
        The coverage of the intervals.

    See Also
    --------
    subgroups : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> result = ss.subgroups(ss.coxph, "Surv(time, status) ~ sex", ss.datasets.load("lung"), "sex", by="age > 65")
    >>> result.variable, result.reference, result.ratio_name, result.test, result.level
    ('sex', '1', 'hazard ratio', 'likelihood ratio', 0.95)
    >>> result.table["ratio"].round(2).to_dict()
    {('Overall', 'all'): 0.59, ('age > 65', 'FALSE'): 0.71, ('age > 65', 'TRUE'): 0.43}
    """

    variable: str
    reference: str | None
    ratio_name: str | None
    test: str
    level: float
    _term: str
    _call: str
    _overall: list[Effect]
    _subgroupings: list[Subgrouping]
    _labels: Labels

    @property
    def table(self) -> pd.DataFrame:
        """A row for all the data, and one for each variable and level, which with three or more arms has one for each.

        The columns are `n`, `events`, the `ratio` (or `coef`) with `lower` and `upper`, and the variable's
        `p_interaction`. With arms there are `n_arm`, `events_arm`, `n_reference` and `events_reference` too. The counts
        are not weighted.
        """
        keys = []
        rows = []
        for variable, levels, p in [Subgrouping(OVERALL, {"all": self._overall}, math.nan), *self._subgroupings]:
            for level, effects in levels.items():
                keys += [(variable, level, effect.arm) for effect in effects]
                rows += [(e.n, e.events, e.estimate, e.lower, e.upper, p, *e.arm_counts) for e in effects]
        columns = ["n", "events", "ratio" if self.ratio_name else "coef", "lower", "upper", "p_interaction"]
        if self.reference is not None:
            columns += ["n_arm", "events_arm", "n_reference", "events_reference"]
        index = pd.MultiIndex.from_tuples(keys, names=["variable", "level", "arm"])
        return pd.DataFrame(rows, index if len(self._overall) > 1 else index.droplevel("arm"), columns)

    @property
    def _contrast(self) -> str:
        if self.reference is None:
            return f"one unit of {self._shown(self._term)}"
        arms = listing([self._shown(self.variable, effect.arm) for effect in self._overall])
        return f"{self._shown(self.variable)}: {arms} vs {self._shown(self.variable, self.reference)}"

    def _shown(self, variable: str, level: str | None = None) -> str:
        """The user's label for a variable, or for one of its levels."""
        if level is None:
            return self._labels.variables([variable])
        words = self._labels.level(variable, level)
        return {"FALSE": "No", "TRUE": "Yes"}.get(words, words)

    def _lines(self) -> Iterator[Line]:
        yield from self._lines_of(OVERALL, 0, self._overall)
        for variable, levels, p in self._subgroupings:
            yield Line(self._shown(variable), 0, p=p)
            for level, effects in levels.items():
                yield from self._lines_of(self._shown(variable, level), 1, effects)

    def _lines_of(self, name: str, depth: int, effects: list[Effect]) -> list[Line]:
        if len(effects) == 1:
            return [Line(name, depth, effects[0])]
        return [Line(name, depth), *(Line(self._shown(self.variable, e.arm), depth + 1, e) for e in effects)]

    def summary(self) -> Summary:
        """The table of the forest plot.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX, and has the `table`.

        Examples
        --------
        >>> import survstat as ss
        >>> result = ss.subgroups(ss.coxph, "Surv(time, status) ~ sex", ss.datasets.load("lung"), "sex", by="age > 65")
        >>> result.summary().facts["Effect"]
        'sex: 2 vs 1'
        """
        lines = list(self._lines())
        arms = [line.effect is not None and len(self._overall) > 1 for line in lines]
        variables = ["" if line.depth else line.label for line in lines]
        levels = [line.label if line.depth and not is_arm else "" for line, is_arm in zip(lines, arms, strict=True)]
        name = (self.ratio_name or "coefficient").capitalize()
        cells = {
            "Level": levels,
            "Arm": [line.label if is_arm else "" for line, is_arm in zip(lines, arms, strict=True)],
            "Events/N": [line.counts for line in lines],
            f"{name} ({100 * self.level:g}% CI)": [self._interval(line.effect) for line in lines],
            "p interaction": [format_p_value(line.p) for line in lines],
        }
        if not any(arms):
            del cells["Arm"]
        facts = {"Model": shorten(self._call, 300), "Effect": self._contrast}
        notes = [
            f"Each subgroup has a fit of its own. The p-values are those of {self.test} tests, and are unadjusted."
        ]
        return Summary("Subgroup analysis", facts, [Sheet(cells, variables)], notes, table=self.table)

    @staticmethod
    def _interval(effect: Effect | None) -> str:
        return "" if effect is None else format_interval(effect.estimate, effect.lower, effect.upper) or NOT_ESTIMABLE

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the forest plot, with a dotted line at the overall effect.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure. The columns of text lie outside them, so give a
            figure of your own `layout="constrained"`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> result = ss.subgroups(ss.coxph, "Surv(time, status) ~ sex", ss.datasets.load("lung"), "sex", by="age > 65")
        >>> result.plot().get_xlabel().splitlines()
        ['Hazard ratio (95% CI)', 'sex: 2 vs 1']
        """
        from survstat.plots.subgroups import plot_subgroups

        return plot_subgroups(self, ax)
