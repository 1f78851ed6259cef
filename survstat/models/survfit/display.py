"""A survfit's printout and summary, in R's layout."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.report import Sheet, Summary, format_column, format_each, listing
from survstat.models.survfit import tables

if TYPE_CHECKING:
    from survstat.models.survfit.fit import SurvFit

_MOST_GROUPS = 60
_MOST_LINES = 500


def _trimmed(values: np.ndarray, digits: int) -> list[str]:
    """Times and counts: equal decimals, and none that is 0 in every row."""
    cells = format_column(values, digits)
    spare = min((len(cell) - len(cell.rstrip("0").rstrip(".")) for cell in cells if "." in cell), default=0)
    return [cell[:-spare] if "." in cell else cell for cell in cells] if spare and "e" not in "".join(cells) else cells


def _title(fit: SurvFit) -> str:
    return f"{fit.method} survival curve{'s' if len(fit._records) > 1 else ''}"


def _group_cells(table: Sheet) -> Sheet:
    shown = table.take(slice(_MOST_GROUPS))
    return Sheet({name: _trimmed(shown[name], 4) for name in shown.columns if name != "n.start"}, shown.index)


def _notes(fit: SurvFit) -> list[str]:
    estimate = fit._estimate
    table = fit._estimate.table
    notes = []
    if table.n_groups > _MOST_GROUPS:
        notes.append(f"These are the first {_MOST_GROUPS} of {table.n_groups:,} groups; fit.table has them all.")
    if fit.thinned:
        notes.append(
            f"The curves are kept at {len(table.times):,} times, where they are exact; counts pool those between."
        )
    if fit.method == "Turnbull":
        notes.append("Each interval's probability is placed at its middle; fit.hazards() lists the intervals.")
    if table.entered is not None and (cut := np.unique(table.groups[table.before(estimate.survival, 1) == 0])).size:
        notes.append(
            f"Everyone at risk had the event before others entered, so the curve is 0 from then on: "
            f"{listing([fit.strata[g] for g in cut[:1000]])}. Begin later, when more are at risk."
        )
    return notes


def brief(fit: SurvFit) -> Summary:
    table = tables.by_group(fit, "none")
    columns = {"n" if name in ("n.max", "n.id") else name: column for name, column in table.columns.items()}
    if (abs(columns["records"] - columns["n"]) <= 1e-8 + 1e-9 * columns["n"]).all():
        del columns["records"]
    cells = _group_cells(Sheet(columns, table.index))
    return Summary(_title(fit), fit._facts(), [cells], _notes(fit))


def _time_cells(by_time: tables.TimeSheet, shown: np.ndarray, figures: dict[str, list[str]]) -> Sheet:
    """The times and counts in the `shown` rows, and then `figures`. A group's first row has its label."""
    digits = {"time": 5, "n_risk": 3, "n_event": 3}
    cells = {name.replace("_", "."): _trimmed(by_time[name][shown], digits[name]) for name in digits}
    stubs = [""] * len(shown)
    if "strata" in by_time.levels:
        groups = by_time["strata"][shown]
        for i in np.flatnonzero(np.diff(groups, prepend=-1)):
            stubs[i] = by_time.levels["strata"][groups[i]]
    return Sheet(cells | figures, stubs)


def _shown_times(count: int, notes: list[str]) -> np.ndarray:
    """Which of `count` times to show. If not all, `notes` is told."""
    if count <= _MOST_LINES:
        return np.arange(count)
    notes.append(f"{_MOST_LINES // 10} of {count:,} times are shown: choose some with times=, or see .table.")
    return np.linspace(0, count - 1, _MOST_LINES // 10).astype(int)


def summarise(fit: SurvFit, by_time: tables.TimeSheet, by_group: Sheet, rmean: Any) -> Summary:
    source = {"Turnbull": "observed information", "Kaplan-Meier": "Greenwood"}.get(fit.method, "Aalen")
    facts = fit._facts() | {"Variance": "robust" if fit.robust else source}
    if fit.conf_type != "none":
        facts["Variance"] += f"; limits on the {fit.conf_type} scale"
    notes = _notes(fit)
    if "rmean" in by_group.columns:
        ends = tables.horizons(
            fit, rmean if not isinstance(rmean, str) else "common" if rmean[0] == "c" else "individual"
        )
        end = f"{ends[0]:g}" if (ends == ends[0]).all() else "each group's last time"
        notes.insert(0, f"rmean is the area under the curve from {fit.origin:g} to {end}.")
        if fit.robust and fit.method != "Turnbull":
            notes.insert(1, "As in R, se(rmean) is not robust; the standard error of fit.rmst() is.")
    shown = _shown_times(len(by_time), notes)
    names = {"survival": "surv", "std.err": "std_err"}
    if fit.conf_type != "none":
        names |= {f"{end} {100 * fit.conf_int:g}% CI": end for end in ("lower", "upper")}
    figures = {title: format_each(by_time[name][shown], "%.4f") for title, name in names.items()}
    cells = [_time_cells(by_time, shown, figures), _group_cells(by_group)]
    return Summary(_title(fit), facts, cells, notes, table=by_time, groups=by_group)
