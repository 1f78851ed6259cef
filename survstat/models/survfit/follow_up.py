"""How long the subjects of a survfit were followed, by the reverse Kaplan-Meier curve."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.surv import Surv
from survstat.models.survfit import contrasts, subjects
from survstat.nonparametric.estimate import kaplan_meier

if TYPE_CHECKING:
    from survstat.models.survfit.fit import SurvFit


def follow_up(fit: SurvFit, probs: Any) -> pd.DataFrame:
    rows = _one_for_each_subject(fit)
    censoring = Surv(rows.y.lower, ~rows.y.event)
    tables = []
    for groups in filter(None, [rows.strata, Factor(np.zeros(len(rows), dtype=np.intp), ("all",))]):
        estimate = kaplan_meier(
            censoring, rows.weights, groups.codes, robust=fit.robust, cluster=codes_of(rows.cluster)
        )
        design = replace(fit.design, strata_levels=groups.levels)
        reverse = replace(fit, design=design, _estimate=estimate, _records=np.bincount(groups.codes))
        tables.append(contrasts.quantiles(reverse, probs))
    return pd.concat(tables)


def _one_for_each_subject(fit: SurvFit) -> Rows:
    if fit.method == "Turnbull":
        raise InputError("follow_up needs exact or right-censored times, and this fit has left- or interval-censored")
    rows = fit._rows("follow_up")
    if rows.y.entry is not None and rows.factor("id") is not None:
        rows = subjects.join_continuing_rows(rows)
    if rows.y.entry is not None and (rows.y.entry > fit.origin).any():
        raise InputError(
            "follow_up needs each subject to be followed from the start until one event. If their rows are split, give "
            "survfit their id=; otherwise fit one row for each, with its time from entry to exit"
        )
    return rows
