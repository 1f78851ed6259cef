"""A survfit's printout and summary, in R's layout."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.report import Sheet, Summary, format_column, format_each, listing
from survstat.models.survfit import tables
from survstat.nonparametric.chain import START

if TYPE_CHECKING:
    from survstat.models.survfit.fit import SurvFit
    from survstat.models.survfit.states import AalenJohansenFit

MOST_GROUPS = 60  # rows of the table by group: as many as pandas shows
_MOST_TIMES = 500  # rows of the table by time that are shown in full
_SAMPLED_TIMES = 50  # those shown of a longer one
_ROUNDING = 1e-9  # relative: weights that add up to the number of rows but for this are not shown apart


def trimmed(values: np.ndarray, digits: int) -> list[str]:
    """Times and counts: equal decimals, and none that is 0 in every row."""
    cells = format_column(values, digits)
    spare = min((len(cell) - len(cell.rstrip("0").rstrip(".")) for cell in cells if "." in cell), default=0)
    if not spare or any("e" in cell for cell in cells):
        return cells
    return [cell[:-spare] if "." in cell else cell for cell in cells]


def _title(fit: SurvFit) -> str:
    return f"{fit.method} survival curve{'s' if len(fit._records) > 1 else ''}"


def _group_cells(table: Sheet) -> Sheet:
    shown = table.take(slice(MOST_GROUPS))
    return Sheet({name: trimmed(shown[name], 4) for name in shown.columns if name != "n.start"}, shown.index)


def _notes(fit: SurvFit) -> list[str]:
    """Remarks on the curves themselves."""
    estimate = fit._estimate
    table = estimate.table
    notes = []
    if fit.thinned:
        notes.append(
            f"The curves are kept at {len(table.times):,} times, where they are exact; counts pool those between."
        )
    if fit.method == "Turnbull":
        notes.append("Each interval's probability is placed at its middle; fit.hazards() lists the intervals.")
    if table.entered is not None:
        ended_early = np.unique(table.groups[table.before(estimate.survival, 1) == 0])
        if len(ended_early):
            labels = fit.strata
            notes.append(
                f"Everyone at risk had the event before others entered, so the curve is 0 from then on: "
                f"{listing([labels[g] for g in ended_early])}. Begin later, when more are at risk."
            )
    return notes


def _group_notes(fit: SurvFit) -> list[str]:
    count = len(fit._records)
    if count <= MOST_GROUPS:
        return _notes(fit)
    return [f"These are the first {MOST_GROUPS} of {count:,} groups; fit.table has them all.", *_notes(fit)]


def _span(fit: SurvFit, rmean: tables.Horizon) -> str:
    """The times over which the restricted means are taken, in words."""
    ends = tables.horizons(fit, rmean)
    end = f"{ends[0]:g}" if (ends == ends[0]).all() else "each group's last time"
    return f"from {fit.origin:g} to {end}"


def brief(fit: SurvFit) -> Summary:
    """What printing a fit shows."""
    table = tables.by_group(fit, "none")
    columns = {"n" if name in ("n.max", "n.id") else name: column for name, column in table.columns.items()}
    if np.allclose(columns["records"], columns["n"], rtol=_ROUNDING):
        del columns["records"]
    cells = _group_cells(Sheet(columns, table.index))
    return Summary(_title(fit), fit._facts(), [cells], _group_notes(fit))


def _time_cells(by_time: tables.TimeSheet, shown: np.ndarray, figures: dict[str, list[str]]) -> Sheet:
    """The times and counts in the `shown` rows, and then `figures`. A group's first row has its label."""
    digits = {"time": 5, "n_risk": 3, "n_event": 3}
    cells = {name.replace("_", "."): trimmed(by_time[name][shown], digits[name]) for name in digits}
    stubs = [""] * len(shown)
    if "strata" in by_time.levels:
        groups = by_time["strata"][shown]
        for i in np.flatnonzero(np.diff(groups, prepend=-1)):
            stubs[i] = by_time.levels["strata"][groups[i]]
    return Sheet(cells | figures, stubs)


def _shown_times(count: int) -> tuple[np.ndarray, list[str]]:
    """Which of `count` times to show, and a note if that is not all."""
    if count <= _MOST_TIMES:
        return np.arange(count), []
    note = f"{_SAMPLED_TIMES} of {count:,} times are shown: choose some with times=, or see .table."
    return np.linspace(0, count - 1, _SAMPLED_TIMES).astype(int), [note]


def summarise(fit: SurvFit, by_time: tables.TimeSheet, by_group: Sheet, rmean: tables.Horizon) -> Summary:
    source = {"Turnbull": "observed information", "Kaplan-Meier": "Greenwood"}.get(fit.method, "Aalen")
    facts = fit._facts() | {"Variance": "robust" if fit.robust else source}
    if fit.conf_type != "none":
        facts["Variance"] += f"; limits on the {fit.conf_type} scale"
    notes = []
    if rmean != "none":
        notes.append(f"rmean is the area under the curve {_span(fit, rmean)}.")
        if fit.robust and fit.method != "Turnbull":
            notes.append("se(rmean) is made from the curve's robust variance; fit.rmst() has the exact jackknife's.")
    shown, on_times = _shown_times(len(by_time))
    names = {"survival": "surv", "std.err": "std_err"}
    if fit.conf_type != "none":
        names |= {f"{end} {100 * fit.conf_int:g}% CI": end for end in ("lower", "upper")}
    figures = {title: format_each(by_time[name][shown], "%.4f") for title, name in names.items()}
    cells = [_time_cells(by_time, shown, figures), _group_cells(by_group)]
    return Summary(_title(fit), facts, cells, notes + _group_notes(fit) + on_times, table=by_time, groups=by_group)


def _states_title(fit: AalenJohansenFit) -> str:
    return f"Aalen-Johansen {'cumulative incidence' if fit._estimate.is_competing else 'probability in state'}"


def _state_notes(fit: AalenJohansenFit, by_group: Sheet, rmean: tables.Horizon) -> list[str]:
    sentences = []
    if fit.states[0].strip() == START:
        sentences.append(f"{START} is the state before any event.")
    if rmean != "none":
        sentences.append(f"rmean is the mean time in a state {_span(fit, rmean)}.")
    notes = [" ".join(sentences)] if sentences else []
    if len(by_group) > MOST_GROUPS:
        notes.append(f"These are the first {MOST_GROUPS} of the {len(by_group):,} rows of fit.table.")
    return notes + _notes(fit)


def transition_cells(table: pd.DataFrame) -> Sheet:
    """A `transition_table`, to print, less any state that nobody is followed in."""
    table = table[table.any(axis=1)]
    columns = {name if name == "(censored)" else f"to {name}": table[name] for name in table}
    cells = {heading: [f"{count:,}" for count in counts] for heading, counts in columns.items()}
    return Sheet(cells, [f"from {state}" for state in table.index])


def _transitions(fit: AalenJohansenFit) -> list[Sheet]:
    """Those of competing risks are plain from the numbers of events."""
    return [] if fit._estimate.is_competing else [transition_cells(fit.transitions)]


def brief_states(fit: AalenJohansenFit) -> Summary:
    """What printing a fit with states shows."""
    table = fit._by_group("common")
    cells = [*_transitions(fit), _group_cells(table)]
    return Summary(_states_title(fit), fit._facts(), cells, _state_notes(fit, table, "common"))


def summarise_states(
    fit: AalenJohansenFit, by_time: tables.TimeSheet, by_group: Sheet, rmean: tables.Horizon
) -> Summary:
    """`by_time` has a block of rows for each state. They are shown side by side."""
    competing = fit._estimate.is_competing
    block = len(by_time) // len(fit.states)
    shown, on_times = _shown_times(block)
    figures = {}
    for k, state in enumerate(fit.states):
        rows = shown + k * block
        figures[f"Pr({state})"] = [f"{value:.4f}" for value in by_time["pstate"][rows]]
        if k > 0 or not competing:
            figures[f"se({state})"] = [f"{value:.4f}" for value in by_time["std_err"][rows]]
    facts = fit._facts() | {"Variance": "infinitesimal jackknife"}
    if fit.conf_type != "none":
        facts["Variance"] += f"; .table has limits on the {fit.conf_type} scale"
    counted = by_time
    if not competing:
        totals = {name: by_time[name].reshape(len(fit.states), block).sum(axis=0) for name in ("n_risk", "n_event")}
        counted = replace(by_time, columns=by_time.columns | totals)
    cells = [_time_cells(counted, shown, figures), *_transitions(fit), _group_cells(by_group)]
    notes = _state_notes(fit, by_group, rmean) + on_times
    return Summary(_states_title(fit), facts, cells, notes, table=by_time, groups=by_group)
