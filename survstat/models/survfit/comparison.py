"""The rows that a rank test compares, and the options that `survdiff` and `maxcombo` share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from survstat._util.arguments import has_fractions, number
from survstat._util.errors import InputError
from survstat._util.grouping import members_by_group
from survstat.data.rows import codes_of
from survstat.data.surv import Surv
from survstat.fitting.checks import remark_on_response
from survstat.fitting.declaration import Call
from survstat.fitting.subjects import cluster_by_subject
from survstat.fitting.transitions import refuse_multistate
from survstat.formula import ModelFrame
from survstat.models.survfit.groups import Groups
from survstat.nonparametric.gray import gray
from survstat.nonparametric.logrank import LogRank, PooledRisk, Weighting
from survstat.nonparametric.risk import rank_keys
from survstat.results.variance import is_robust

MAX_GROUPS = 5000  # their covariance is a full matrix
_MOST_ROBUST_CELLS = 30_000_000  # rows x groups: eight such arrays take 2 GB
_LARGEST_POWER = 10  # in size: a higher one puts all the weight on the first or the last few events


def read_weighting(rho: Any, gamma: Any) -> Weighting:
    """Fleming and Harrington's. A negative `gamma` would give the first event an infinite weight."""
    rho = number("rho", rho, least=-_LARGEST_POWER, most=_LARGEST_POWER)
    return Weighting(rho, number("gamma", gamma, least=0, most=_LARGEST_POWER))


def read_rows(call: Call) -> ModelFrame:
    """Those of a rank test, which must be exact or right-censored."""
    frame = call.read()
    counts = frame.y.counts()
    if counts["left"] or counts["interval"]:
        raise InputError(
            f"{call.name} does not support left- or interval-censored rows; compare such groups with survreg, "
            "or with survfit(...).rmst_difference()"
        )
    groups = frame.factor("groups")
    if groups is not None and len(groups.levels) > MAX_GROUPS:
        raise InputError(
            f"the formula makes {len(groups.levels):,} groups, and {call.name}'s limit is {MAX_GROUPS:,}; "
            "if a variable is continuous, use cut() or coxph"
        )
    remark_on_response(frame.y, call.name, frame.rows)
    return frame


@dataclass(frozen=True, eq=False)
class Comparison:
    """Rows in two or more groups, and how the variance of their differences is found."""

    y: Surv
    group: np.ndarray
    strata: np.ndarray | None
    weights: np.ndarray | None
    cluster: np.ndarray | None  # only if `robust`
    robust: bool

    @classmethod
    def of(cls, frame: ModelFrame, call: Call) -> Comparison:
        groups = frame.factor("groups")
        if groups is None or len(groups.levels) < 2:
            raise InputError(f"{call.name} needs two or more groups, from variables of the formula outside strata()")
        frame = cluster_by_subject(frame, call.arguments["robust"])
        robust = is_robust(call.arguments["robust"], frame)
        if not robust and has_fractions(frame.weights):
            raise InputError("with robust=False, weights are numbers of subjects, so they must be whole")
        if robust and len(frame) * len(groups.levels) > _MOST_ROBUST_CELLS:
            raise InputError(f"{len(groups.levels):,} groups in {len(frame):,} rows are too many for a robust variance")
        if frame.y.cause is not None:
            refuse_multistate(frame.y, call.name, codes_of(frame.factor("id") or frame.cluster))
        cluster = codes_of(frame.cluster) if robust else None
        return cls(frame.y, groups.codes, codes_of(frame.strata), frame.weights, cluster, robust)

    def pooled(self) -> PooledRisk:
        return (PooledRisk.of if self.robust else PooledRisk.counted)(self.y, self.group, self.strata, self.weights)

    def tests(self, weighting: Weighting) -> list[LogRank]:
        """The log-rank test, or else Gray's for each cause."""
        if self.y.cause is None:
            pooled = self.pooled()
            return [pooled.robust_test(weighting, self.cluster) if self.robust else pooled.test(weighting)]
        if self.robust:
            raise InputError("Gray's test has no robust variance: with clusters or sampling weights, use crr")
        if weighting.gamma or weighting.at_risk:
            raise InputError("Gray's test of competing risks takes rho, but no gamma or method")
        return gray(self.y, self.group, self.strata, self.weights, weighting.rho)

    @cached_property
    def _members(self) -> list[np.ndarray]:
        return members_by_group(self.group)

    def pair(self, first: int, second: int) -> Comparison:
        """The rows of two groups alone."""
        rows = np.append(self._members[first], self._members[second])

        def recoded(codes: np.ndarray | None) -> np.ndarray | None:
            return None if codes is None else rank_keys(codes[rows], int(codes[rows].max()) + 1)[1]

        return replace(
            self,
            y=self.y[rows],
            group=(self.group[rows] == second).astype(np.intp),
            strata=recoded(self.strata),
            weights=None if self.weights is None else self.weights[rows],
            cluster=recoded(self.cluster),
        )


def groups_of(frame: ModelFrame) -> Groups:
    groups = frame.factor("groups")
    return Groups(("all",) if groups is None else groups.levels, frame.design.grouping)
