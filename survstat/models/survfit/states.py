"""What survfit returns for a categorical status."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice
from survstat._util.report import Sheet, Summary
from survstat.formula import Design
from survstat.models.survfit import display, tables
from survstat.models.survfit.fit import SurvFit
from survstat.nonparametric.aalen_johansen import StateEstimate, relative
from survstat.nonparametric.product_limit import running_sum
from survstat.results.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

START = "(s0)"  # R's name for the state before any event
_TITLE = "Aalen-Johansen cumulative incidence"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AalenJohansenFit(SurvFit):
    """The probability of each state, for each group.

    `quantile`, `rmst`, their differences and `hazards` are about the time to any event.
    """

    kind: ClassVar[str] = "aalen-johansen"

    _estimate: StateEstimate

    @property
    def method(self) -> str:
        return "Aalen-Johansen"

    @property
    def states(self) -> list[str]:
        """ "(s0)", which is to have had no event, and then the causes."""
        return [START + " " * (START in self.causes), *self.causes]

    @property
    def table(self) -> pd.DataFrame:
        """R's table, with a row for each state of each group: `n`, `nevent`, and the restricted mean time there."""
        return self._table.frame()

    @cached_property
    def _table(self) -> Sheet:
        return self._by_group("common")

    def _by_group(self, rmean: Any) -> Sheet:
        estimate = self._estimate
        count = len(self._records)
        events = np.add.reduceat(estimate.events, estimate.table.starts[:-1], axis=1)
        columns = {"n": np.tile(self._records, len(self.states)), "nevent": np.append(np.zeros(count), events)}
        if not isinstance(rmean, str) or rmean != "none":
            means, variances = estimate.time_in_states(self.origin, tables.horizons(self, rmean))
            columns |= {"rmean": means.ravel(), "se(rmean)": np.sqrt(variances).ravel()}
        groups = [f"{label}, " for label in self.design.strata_levels] or [""]
        return Sheet(columns, [g + state for state in self.states for g in groups], "state")

    def _by_time(self, times: Any, censored: bool, extend: bool) -> tables.TimeSheet:
        """A block of rows for each state. The times and counts are those of the curve of any event."""
        estimate = self._estimate
        table = self._estimate.table
        overall = tables.by_time(self, times, censored, extend)
        group = overall.columns.get("strata", np.zeros(len(overall), int))
        step = estimate.steps.search(table.times, group, overall["time"], "right") - 1
        begun = step >= table.starts[group]
        opens = np.diff(group, prepend=-1) > 0
        count = len(self.states)

        def cumulated(values: np.ndarray) -> np.ndarray:
            return np.array([running_sum(row, table.starts)[step] * begun for row in values])

        events = estimate.events[:, step]
        if times is not None:
            totals = cumulated(estimate.events)
            events = np.where(opens, totals, np.diff(totals, prepend=0))
        pstate = np.where(begun, estimate.pstate[:, step], np.eye(count, 1)).ravel()
        errors = np.sqrt(estimate.errors[0][:, step] * begun).ravel()
        columns = {"time": np.tile(overall["time"], count), "state": np.repeat(np.arange(count), len(step))}
        columns |= {"n_risk": np.tile(overall["n_risk"], count), "n_event": np.append(overall["n_event"], events)}
        columns |= {"n_censor": np.tile(overall["n_censor"], count), "pstate": pstate, "std_err": errors}
        columns["lower"], columns["upper"] = self._limits(pstate, relative(errors, pstate) ** 2)
        columns["cumhaz"] = np.append(overall["cumhaz"], cumulated(estimate.events / table.n_risk))
        return tables.TimeSheet.of(self, columns, np.tile(group, count), state=self.states)

    def summary(
        self, times: ArrayLike | None = None, *, censored: bool = False, extend: bool = False, rmean: Any = "common"
    ) -> Summary:
        """Each state's probability, as `.table`, and the mean time in it, as `.groups`. See `SurvFit.summary`."""
        rmean = choice("rmean", rmean, ("common", "individual", "none")) if isinstance(rmean, str) else rmean
        by_time = self._by_time(times, censored, extend)
        by_group = self._by_group(rmean)
        size = len(by_time) // len(self.states)
        notes = self._notes(by_group, rmean)
        shown = display._shown_times(size, notes)
        figures = {}
        for k, state in enumerate(self.states):
            for title, name in (("Pr", "pstate"), ("se", "std_err"))[: 2 if k else 1]:
                figures[f"{title}({state})"] = [f"{v:.4f}" for v in by_time[name][shown + k * size].tolist()]
        cells = display._time_cells(by_time, shown, figures)
        facts = self._facts() | {"Variance": "infinitesimal jackknife"}
        if self.conf_type != "none":
            facts["Variance"] += f"; .table has limits on the {self.conf_type} scale"
        return Summary(_TITLE, facts, [cells, display._group_cells(by_group)], notes, table=by_time, groups=by_group)

    def _notes(self, by_group: Sheet, rmean: Any) -> list[str]:
        notes = [f"{self.states[0].strip()} is the state before any event."]
        if "rmean" in by_group.columns:
            ends = tables.horizons(self, rmean)
            end = f"{ends[0]:g}" if (ends == ends[0]).all() else "each group's last time"
            notes[0] += f" rmean is the mean time in a state from {self.origin:g} to {end}."
        if len(by_group) > display._MOST_GROUPS:
            notes.append(f"These are the first {display._MOST_GROUPS} of the {len(by_group):,} rows of fit.table.")
        return notes + display._notes(self)[len(self._records) > display._MOST_GROUPS :]

    def to_frame(self) -> pd.DataFrame:
        """Each state's probability at every time in the data, censored ones too."""
        return self._by_time(None, True, False).frame()

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw each cause's cumulative incidence in each group, with bands and the numbers at risk.

        Args:
            ax: The axes to draw on; by default those of a new figure.
            cause: The cause to draw, or a list of them; by default all.
            conf_int, risk_table: Whether to draw each. By default they are drawn where there is room.
            times: The ticks of the time axis, at which the numbers at risk are shown.
            xlim: The first and the last time to show.
            labels: One for each group.
            color: One for each group, or if there is only one group, for each cause drawn.
        """
        from survstat.plots.competing import plot_states

        return plot_states(self, ax, **options)

    def _brief(self) -> Summary:
        return Summary(_TITLE, self._facts(), [display._group_cells(self._table)], self._notes(self._table, "common"))

    def __repr__(self) -> str:
        return self._brief().as_text()

    def _repr_html_(self) -> str:
        return self._brief().as_html()

    def _cause_risk(self, rows: Rows, k: int) -> np.ndarray:
        lost = self._estimate.time_in_states(self.origin, tables.horizons(self, "common"))[0][k + 1]
        return np.append(lost, np.nan)[self._group_of(rows)]

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        return values, arrays | {name: getattr(self._estimate, name) for name in ("events", "pstate", "errors")}

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        own = super()._restore(values, arrays, design)
        causes = design.status_coding.levels[1:]
        overall = {field.name: getattr(own["_estimate"], field.name) for field in fields(own["_estimate"])}
        count = len(causes) + 1
        size = len(overall["survival"])
        shapes = {"events": (count - 1, size), "pstate": (count, size), "errors": (3, count, size)}
        for name, shape in shapes.items():
            array = arrays[name]
            if (
                array.shape != shape
                or not np.isfinite(array).all()
                or (array[:2] if array.ndim > 2 else array).min() < 0
            ):
                raise ValueError(f"its {name} cannot be right")
        if not np.allclose(arrays["pstate"].sum(axis=0), 1):
            raise ValueError("its states' probabilities do not add up to 1")
        overall |= {name: arrays[name] for name in shapes}
        return own | {"_estimate": StateEstimate(**overall, causes=causes)}
