"""What metrics need of a multi-state fit: each subject's outcome, and the rows stacked for one concordance."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.surv import Surv
from survstat.data.types import Data
from survstat.fitting.absorption import Histories
from survstat.models.cox.multistate.parts import counted
from survstat.models.cox.multistate.stacking import SOURCE, members_of, stacked, with_clusters
from survstat.results.fit import Env

if TYPE_CHECKING:
    from survstat.models.cox.multistate.fit import MultiStateFit

Ranking = tuple[Surv, np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]


def histories_of(fit: MultiStateFit, rows: Rows, newdata: Data | None, env: Env) -> Histories:
    """Those of the `rows` of `newdata`, or of the training rows."""
    if newdata is None:
        source = rows.numbers(SOURCE)
        assert source is not None
        return Histories(rows.y, rows.factor("id"), source)
    names = {"id": fit._id_column, "istate": fit._istate_column}
    return Histories.read(replace(rows, y=fit.design.response(newdata, env)), newdata, names, fit.states, "coxph")


def with_history(fit: MultiStateFit, newdata: Data | None, env: Env) -> Rows:
    """The rows with their response and their states, as the training rows have them."""
    rows = fit._rows_of(newdata, env)
    if newdata is None:
        return rows
    y, subject, source = histories_of(fit, rows, newdata, env)
    return replace(rows, y=y, cluster=subject if fit.robust else None).with_columns(**{SOURCE: source})


def stacked_ranking(fit: MultiStateFit, rows: Rows) -> Ranking:
    """The response, risk, stratum, weight and cluster of each copy of a row, for the transitions with coefficients."""
    structure = fit._structure
    rows = with_clusters(rows) if fit.robust else rows
    members = members_of(rows, fit.design, structure)
    parts = []
    for part, block in zip(fit._parts, structure.blocks, strict=True):
        if part in counted(fit._parts):
            own = stacked(rows, structure, block, members, part.design.strata_levels)
            strata = Factor(block.baselines[own.stratum_codes()], ())
            parts.append(replace(own.with_x(part._scores(own)[:, None]), strata=strata))
    whole = Rows.concatenate(parts)
    whole = whole.take(np.flatnonzero(~np.isnan(whole.x[:, 0])))
    codes = np.unique(whole.stratum_codes(), return_inverse=True)[1]
    return whole.y, whole.x[:, 0], codes, whole.weights, codes_of(whole.cluster)
