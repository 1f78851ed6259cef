"""How long the subjects of a survfit were followed, by the reverse Kaplan-Meier curve."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import probabilities
from survstat._util.errors import InputError
from survstat.data.rows import Rows, codes_of
from survstat.data.surv import Surv
from survstat.models.survfit import contrasts, subjects
from survstat.nonparametric.estimate import kaplan_meier

if TYPE_CHECKING:
    from survstat.models.survfit.fit import SurvFit


def follow_up(fit: SurvFit, probs: Any) -> pd.DataFrame:
    shares = probabilities("probs", probs)
    rows = _one_for_each_subject(fit)
    labels = fit.strata
    group = rows.stratum_codes()
    if rows.strata is not None:  # a second copy of the rows makes one more group
        group = np.append(group, np.full(len(rows), len(labels)))
        labels = [*labels, "all"]
        rows = Rows.concatenate([rows, rows])
    censoring = Surv(rows.y.lower, ~rows.y.event)
    estimate = kaplan_meier(censoring, rows.weights, group, robust=fit.robust, cluster=codes_of(rows.cluster))
    reverse = replace(fit, _estimate=estimate, _records=np.bincount(group))
    return contrasts.stack(labels, "prob", shares, [contrasts.quantile_columns(reverse, prob) for prob in shares])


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
