"""A survfit's printout and summary, in R's layout."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat.models.survfit.tables import horizons
from survstat.report import Summary, format_column, listing

if TYPE_CHECKING:
    from survstat.models.survfit.fit import SurvFit

_MOST_GROUPS = 60
_MOST_LINES = 500


def _trimmed(values: Iterable[float], digits: int) -> list[str]:
    """Times and counts: equal decimals, and none that is 0 in every row."""
    cells = format_column(np.asarray(values, dtype=float), digits)
    while (ends := {cell[-1] for cell in cells if "." in cell}) and ends <= {"0", "."} and "e" not in "".join(cells):
        cells = [cell[:-1] if "." in cell else cell for cell in cells]
    return cells


def _title(fit: SurvFit) -> str:
    return f"{fit.method} survival curve{'s' if len(fit._records) > 1 else ''}"


def _group_cells(table: pd.DataFrame) -> pd.DataFrame:
    shown = table[:_MOST_GROUPS]
    return pd.DataFrame({name: _trimmed(shown[name], 4) for name in shown}, shown.index)


def _notes(fit: SurvFit) -> list[str]:
    estimate, table, notes = fit._estimate, fit._estimate.table, []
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
    table = fit.table.drop(columns=["n.start", "rmean", "se(rmean)"]).rename(columns={"n.max": "n", "n.id": "n"})
    if np.allclose(table["records"], table["n"], rtol=1e-9):
        table = table.drop(columns="records")
    return Summary(_title(fit), fit._facts(), [_group_cells(table)], _notes(fit))


def _time_cells(fit: SurvFit, rows: pd.DataFrame) -> pd.DataFrame:
    cells = {"time": _trimmed(rows["time"], 5), "n.risk": _trimmed(rows["n_risk"], 3)}
    cells["n.event"] = _trimmed(rows["n_event"], 3)
    names = {"survival": "surv", "std.err": "std_err"}
    if fit.conf_type != "none":
        names |= {f"{end} {100 * fit.conf_int:g}% CI": end for end in ("lower", "upper")}
    cells |= {title: ["NA" if np.isnan(v) else f"{v:.4f}" for v in rows[name]] for title, name in names.items()}
    stubs = [""] * len(rows)
    if "strata" in rows:
        for i in np.flatnonzero(np.diff(rows["strata"].cat.codes.to_numpy(int), prepend=-1)):
            stubs[i] = rows["strata"].iloc[i]
    return pd.DataFrame(cells, stubs)


def summarise(fit: SurvFit, by_time: pd.DataFrame, by_group: pd.DataFrame, rmean: Any) -> Summary:
    source = {"Turnbull": "observed information", "Kaplan-Meier": "Greenwood"}.get(fit.method, "Aalen")
    facts = fit._facts() | {"Variance": "robust" if fit.robust else source}
    if fit.conf_type != "none":
        facts["Variance"] += f"; limits on the {fit.conf_type} scale"
    notes, shown = _notes(fit), by_time
    if "rmean" in by_group:
        ends = horizons(fit, rmean if not isinstance(rmean, str) else "common" if rmean[0] == "c" else "individual")
        end = f"{ends[0]:g}" if (ends == ends[0]).all() else "each group's last time"
        notes.insert(0, f"rmean is the area under the curve from {fit.origin:g} to {end}.")
        if fit.robust and fit.method != "Turnbull":
            notes.insert(1, "As in R, se(rmean) is not robust; the standard error of fit.rmst() is.")
    if len(by_time) > _MOST_LINES:
        shown = by_time.iloc[np.linspace(0, len(by_time) - 1, _MOST_LINES // 10).astype(int)]
        notes.append(f"{len(shown)} of {len(by_time):,} times are shown: choose some with times=, or see .table.")
    cells = [_time_cells(fit, shown), _group_cells(by_group.drop(columns="n.start"))]
    return Summary(_title(fit), facts, cells, notes, table=by_time, groups=by_group)
