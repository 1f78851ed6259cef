"""`finegray`: the weighted rows on which Cox's model is Fine and Gray's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import flag
from survstat._util.errors import InputError
from survstat._util.grouping import runs
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Rows, codes_of
from survstat.data.surv import Surv
from survstat.data.table import Table, collected
from survstat.data.types import Data, PerRow
from survstat.fitting.competing import check_competing_risks
from survstat.fitting.multistate import StateRows
from survstat.formula.frame import model_frame
from survstat.formula.scope import check_env
from survstat.formula.syntax import Formula, parse, sum_node
from survstat.formula.terms import dot_columns, expand
from survstat.losses.cox import CoxLoss
from survstat.losses.fine_gray import ObservationCurves, only_cause
from survstat.reshape.columns import MOST_ROWS, named_columns, take_columns


def finegray(
    formula: str,
    data: Data,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    etype: object = None,
    prefix: str = "fg",
    count: str | None = None,
    id: PerRow | None = None,
    timefix: bool = True,
    env: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Extend those who have a competing event, with fading weights, so that a Cox model of the rows is Fine and Gray's.

    `crr` fits the model directly, and far faster. These rows are for what only `coxph` has, such as `cox_zph`.

    Parameters
    ----------
    formula : str
        ``Surv(time, status)`` or ``Surv(start, stop, status)`` on the left, where the status is categorical. The
        columns that the right side names are kept, missing values and all. ``strata(g)`` gives each group its own
        weights.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows that lack the response, a stratum or a weight are dropped.
    weights, subset : str or array-like, optional
        Case weights, and the rows to use, as in `coxph`.
    etype : optional
        The cause of interest; by default the first after censoring.
    prefix : str
        The beginning of the new columns' names.
    count : str, optional
        The name of a column that is 0 in an original row, and numbers the rows added after it.
    id : str or array-like, optional
        Each row's subject, where some have several rows.
    timefix : bool
        Whether times that differ only by rounding are tied.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    pandas.DataFrame
        The kept columns, then `fgstart`, `fgstop`, `fgstatus` and `fgwt`. ``attrs["event"]`` names the cause.

    See Also
    --------
    crr : Fits the model without these rows.

    Notes
    -----
    The new rows can number the competing events times the events of the cause. More than 100 million are refused.

    References
    ----------
    Geskus, R. B. (2011). Cause-specific cumulative incidence estimation and the Fine and Gray model under both left
    truncation and right censoring. Biometrics, 67, 39-49.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"time": [1, 2, 3, 4], "status": ["other", "censored", "ill", "censored"], "x": [5, 6, 7, 8]}
    >>> ss.finegray("Surv(time, factor(status)) ~ x", data, etype="ill").round(2)
       x  fgstart  fgstop  fgstatus  fgwt
    0  5      0.0     2.0         0  1.00
    1  5      2.0     4.0         0  0.67
    2  6      0.0     2.0         0  1.00
    3  7      0.0     3.0         1  1.00
    4  8      0.0     4.0         0  1.00
    """
    left, right = parse(formula)
    data = collected(data)
    table = Table(data)
    strata = expand(formula, dot_columns(formula, table.positions)).specials.get("strata", ())
    frame = model_frame(
        Formula(left, sum_node(strata)).text,
        data,
        fitter="finegray",
        specials=("strata",),
        weights=weights,
        subset=subset,
        columns={} if id is None else {"id": RowArgument(role="subject", value=id)},
        env=env,
        merge_ties=flag("timefix", timefix),
    )
    k, _ = check_competing_risks(frame, "finegray", etype)
    extended = _extend(frame, k + 1, None if timefix else 0.0)
    columns = take_columns(table, named_columns(formula, right, table, check_env(env)), frame.rows[extended.row])
    if not isinstance(prefix, str) or not isinstance(count, str | None):
        raise InputError("prefix and count must be text")
    for name, values in (
        (f"{prefix}start", extended.start),
        (f"{prefix}stop", extended.stop),
        (f"{prefix}status", np.where(frame.y.cause == k + 1, 1, 0)[extended.row]),
        (f"{prefix}wt", extended.weight),
        (count, extended.added),
    ):
        if name in columns:
            raise InputError(f"there is already a column {name!r}: give another prefix or count")
        if name is not None:
            columns[name] = values
    result = pd.DataFrame(columns, copy=False)
    result.attrs["event"] = frame.y.causes[k]
    return result


class _Extended(NamedTuple):
    """The new rows."""

    row: np.ndarray  # the position of the row that each comes from
    added: np.ndarray  # how many of that row's come before it
    start: np.ndarray
    stop: np.ndarray
    weight: np.ndarray


def _extend(rows: Rows, cause: int, rounding: float | None) -> _Extended:
    """After a competing event, a row is added for each stretch of constant weight that holds an event of the cause."""
    y = rows.y
    if y.entry is None:
        least = y.lower.min()
        y = Surv._from_fields(**vars(y) | {"entry": np.full(len(y), 0.0 if least > 0 else 2 * least - 1)})
    assert y.entry is not None
    loss = CoxLoss(only_cause(y, cause), codes_of(rows.strata), rows.weights, "breslow", rounding)
    curves = ObservationCurves(loss, y, None, rounding)

    # The weights change after each censoring and each entry, but not where a subject's rows only join.
    censored = ~y.event
    entering = np.ones(len(y), dtype=bool)
    if rows.factor("id") is not None and rows.y.entry is not None:
        previous = StateRows.unchecked(y, rows.factor("id"), None).previous
        entering = (previous < 0) | (y.entry > y.lower[previous]) | (loss.weights != loss.weights[previous])
        if loss.strata is not None:
            entering |= loss.strata != loss.strata[previous]
        censored[previous[~entering]] = False
    is_end = np.zeros(len(loss.times), dtype=bool)
    is_end[loss.cell[censored]] = True
    is_end[curves.first_point[entering] - 1] = True
    is_end[loss.cell_starts[1:] - 1] = True
    ends = np.flatnonzero(is_end)
    event_cells = np.flatnonzero(loss.deaths)
    stretches, firsts = np.unique(ends.searchsorted(event_cells), return_index=True)
    held_cells = event_cells[firsts]

    strata = rows.stratum_codes()
    order = np.argsort(strata, kind="stable")
    competing = (y.event & ~loss.event)[order]
    cell = loss.cell[order]
    own_end = ends[ends.searchsorted(cell)]
    first = held_cells.searchsorted(own_end, "right")
    counts = 1 + competing * (held_cells.searchsorted(loss.cell_starts[1:])[strata[order]] - first)
    if counts.sum() > MOST_ROWS:
        raise InputError(
            f"finegray would make {counts.sum():,} rows, above the limit of {MOST_ROWS:,}: use crr, which needs none, "
            "or round the times"
        )
    openings = counts.cumsum() - counts
    added = runs(counts)[1]
    held = added + (first - 1).repeat(counts)  # the original rows' figures are put right below
    start = loss.times[ends[stretches - 1]][held]
    stop = loss.times[ends[stretches]][held]
    weight = curves.survival[held_cells][held]
    weight *= (loss.weights[order] / curves.survival[cell]).repeat(counts)
    start[openings] = y.entry[order]
    stop[openings] = np.where(competing, loss.times[own_end], y.lower[order])
    weight[openings] = loss.weights[order]
    return _Extended(order.repeat(counts), added, start, stop, weight)
