"""The losses that a network can have, by name, and the head that each one means."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from survstat.arguments import choice, number
from survstat.errors import InputError
from survstat.losses.cox import TIES
from survstat.models import heads
from survstat.models.heads import LossHead, Targets
from survstat.models.heads.ranked import LEAST_SIGMA
from survstat.models.mtlr.bins import complete_grid
from survstat.models.parametric.families import FAMILIES
from survstat.nn.breaks import place_breaks

# survreg's "logistic" needs another name here.
_FAMILIES = {"logistic-distribution" if dist == "logistic" else dist: dist for dist in FAMILIES}
_HEADS: dict[str, type[LossHead]] = {
    "cox": heads.CoxHead,
    "luck": heads.LuckHead,
    "logistic": heads.LogisticHead,
    "plann": heads.LogisticHead,
    "mtlr": heads.BinnedHead,
    "deephit": heads.DeepHitHead,
    "piecewise": heads.PiecewiseHead,
    "mixture": heads.MixtureHead,
    "spline": heads.SplineHead,
}
LOSSES = tuple(_HEADS | _FAMILIES)
_OWNERS = {
    "breaks": ("piecewise", "logistic", "plann", "mtlr", "deephit", "luck"),
    "ranking": ("deephit", "luck"),
    "sigma": ("deephit",),
    "ties": ("cox", "luck"),
    **{
        name: tuple(loss for loss, dist in _FAMILIES.items() if name in FAMILIES[dist].arguments)
        for name in ("parms", "k", "knots", "bknots")
    },
    "scale": ("spline",),  # a network cannot fix the scale of R's families
}
_MOST_SCORES = 2000


def require_owner(name: str, loss: str, owners: tuple[str, ...]) -> None:
    if loss not in owners:
        raise InputError(f"{name} is for loss={' or '.join(map(repr, owners))}, not {loss!r}")


@dataclass(frozen=True, kw_only=True)
class Objective:
    """A loss and its own arguments, as `survnet` describes them. Making one refuses those of other losses."""

    loss: str
    breaks: Any = None
    ranking: float | None = None
    sigma: float | None = None
    ties: str | None = None
    parms: Any = None
    k: int | None = None
    knots: Any = None
    bknots: Any = None
    scale: str | None = None

    def __post_init__(self) -> None:
        vars(self)["loss"] = choice("loss", self.loss, LOSSES)
        for field in fields(self)[1:]:
            if getattr(self, field.name) is not None:
                require_owner(field.name, self.loss, _OWNERS[field.name])

    @property
    def is_regression(self) -> bool:
        """Whether it is `coxph` or `survreg` when there is no hidden layer, with few enough weights to need no care."""
        return self.loss == "cox" or (self.loss in _FAMILIES and self.loss != "piecewise")

    @property
    def takes(self) -> frozenset[str]:
        if self.loss in _HEADS:
            return _HEADS[self.loss].takes
        return FAMILIES[_FAMILIES[self.loss]].takes

    def head(self, targets: Targets, risk: np.ndarray | None = None) -> LossHead:
        """The head for these rows. `risk`, their hazard ratios, sharpens breaks that are learnt."""
        model: Any = _HEADS.get(self.loss, heads.ParametricHead)
        own: dict[str, Any] = {}
        if self.ranking is not None:
            own["ranking"] = number("ranking", self.ranking, least=0)
        if self.sigma is not None:
            own["sigma"] = number("sigma", self.sigma, least=LEAST_SIGMA)
        if self.ties is not None:
            own["ties"] = choice("ties", self.ties, TIES)
        if self.loss in _OWNERS["breaks"]:
            count = min(max(math.isqrt(int(targets.y.event.sum())), 3), 10 if self.loss == "luck" else 20)
            points = place_breaks(self.breaks, targets, binned=self.loss != "piecewise", count=count, risk=risk)
            if self.loss == "piecewise":
                return model.of(targets, "piecewise", breaks=points)
            own["points"] = complete_grid(points, targets.y)
        if issubclass(model, heads.BinnedHead):
            own["causes"] = [*targets.y.causes]
            if (cells := len(own["points"]) * len(own["causes"])) > _MOST_SCORES:
                raise InputError(f"causes x bins is {cells:,}, above the limit of {_MOST_SCORES:,}: lower breaks")
        elif self.loss == "mixture":
            own["horizon"], own["last_time"] = targets.span()
        elif self.loss in _FAMILIES:
            given = {name: getattr(self, name) for name in ("parms", "k", "knots", "bknots", "scale")}
            return model.of(targets, _FAMILIES[self.loss], **given)
        return model(**own)


def time_runs(head: heads.Head) -> np.ndarray:
    """The positions of the scores that belong to time bins, as causes x bins. It is empty if none do."""
    if isinstance(head, heads.BinnedHead):
        return np.arange(len(head.points) * max(len(head.causes), 1)).reshape(-1, len(head.points))
    if isinstance(head, heads.PiecewiseHead | heads.LuckHead):
        return np.arange(isinstance(head, heads.LuckHead), head.size)[None]
    return np.zeros((0, 0), dtype=np.intp)
