"""The head of models that give each row several draws of every cause's location and log scale."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from survstat._util.arguments import choice
from survstat.curves.draws import DrawnCurves, Posterior
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.learners.heads.base import Loss
from survstat.learners.heads.outcomes import case_weights, outcome_rows
from survstat.learners.heads.parametric import ParametricHead
from survstat.losses.fine_gray import only_cause
from survstat.models.survreg.families import FAMILIES
from survstat.models.survreg.problem import loss_of
from survstat.models.survreg.start import typical_times
from survstat.results.codecs import Array, Flag, ListOf, Text
from survstat.results.saving import Reader, require, saved

DISTS = ("lognormal", "weibull", "loglogistic")
DRAWS = 32  # behind a predicted curve
_FEWEST_EVENTS = 5  # distinct times, from which a covariate-free fit is trusted
_MOST_STRETCH = 8.0  # of a draw's log scale from the covariate-free fit's, so that its density stays finite
_MOST_LOG_SCALE = 100  # in a saved file, far beyond any fit
_FEW_EVENTS_SCALES = (0.1, 1)  # with few events: from a sharp peak to an exponential
_GRID = 101  # times at which curves are shown by default


def _by_cause(y: Surv) -> list[Surv]:
    return [y] if y.cause is None else [only_cause(y, k + 1) for k in range(len(y.causes))]


def _signed_parts(y: Surv) -> list[tuple[int, Surv]]:
    """Responses without delayed entry whose losses add up to that of `y`: the outcome, less lasting to entry."""
    if y.entry is None:
        return [(1, y)]
    outcome = vars(y) | {"lower": np.maximum(y.lower, y.entry), "entry": None}
    cause = None if y.cause is None else np.zeros_like(y.cause)
    lasting = outcome | {"lower": y.entry, "upper": np.full(len(y), np.inf), "cause": cause}
    return [(1, Surv._from_fields(**outcome)), (-1, Surv._from_fields(**lasting))]


def _start(plain: ParametricHead, rows: Rows) -> np.ndarray:
    """One cause's covariate-free fit. With few events it is a Weibull that expects as many, or half of one."""
    times = typical_times(rows.y, positive=True)
    event = rows.y.event
    weights = case_weights(rows)
    if len(np.unique(times[event])) >= _FEWEST_EVENTS:
        return plain.start(rows)
    logs = np.log(times[times > 0])
    scale = np.clip(logs.std(), *_FEW_EVENTS_SCALES)
    events = weights[event].sum() or weights.mean() / 2
    return np.array([scale * logsumexp(logs / scale, b=weights[times > 0] / events), np.log(scale)])


@dataclass(frozen=True, eq=False, kw_only=True)
class DrawsHead(ParametricHead):
    """The scores are (location, log scale) x causes x draws. They are 0 at the covariate-free fit of each cause.

    Attributes
    ----------
    pooled : bool
        Whether the loss is that of the draws' mixture. Otherwise it is the mean of their losses.
    """

    kind: ClassVar[str] = "draws"
    takes: ClassVar[frozenset[str]] = FAMILIES["weibull"].takes - {"offset"} | {"causes"}

    causes: list[str] = field(metadata=saved(ListOf(Text(), into=list)))
    pooled: bool = field(metadata=saved(Flag()))
    locations: np.ndarray = field(metadata=saved(Array("parts")))
    log_scales: np.ndarray = field(metadata=saved(Array("parts", least=-_MOST_LOG_SCALE, most=_MOST_LOG_SCALE)))

    @classmethod
    def around(cls, rows: Rows, dist: str, pooled: bool) -> Self:
        """The head whose scores of 0 are these rows' covariate-free fit."""
        plain = ParametricHead.of(rows, choice("dist", dist, DISTS))
        y = rows.y
        starts = np.array([_start(plain, outcome_rows(own, rows.weights)) for own in _by_cause(y)])
        shared: dict[str, Any] = {name: getattr(plain, name) for name in ("dist", "settings", "horizon", "last_time")}
        return cls(**shared, causes=list(y.causes), pooled=pooled, locations=starts[:, 0], log_scales=starts[:, 1])

    @property
    def size(self) -> int:
        return 2 * len(self.locations) * DRAWS

    def parameters(self, scores: np.ndarray) -> np.ndarray:
        count = len(self.locations)
        shift, stretch = scores.reshape(2, count, len(scores) // (2 * count), -1)
        location = self.locations[:, None, None]
        log_scale = self.log_scales[:, None, None]
        theta = np.empty((2, *shift.shape))  # filled in place, since the draws of many rows are large
        np.multiply(np.exp(log_scale), shift, out=theta[0])
        stretch.clip(-_MOST_STRETCH, _MOST_STRETCH, out=theta[1])
        theta += np.array([location, log_scale])
        return theta.reshape(scores.shape)

    def _row_losses(self, y: Surv, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Draws x rows, added over causes, and the gradient, for parameters x causes x draws x rows."""
        repeats = np.tile(np.arange(len(y)), theta.shape[2])
        slopes = np.empty_like(theta)
        losses = np.zeros(theta.shape[2:])
        for k, own in enumerate(_by_cause(y)):
            flat = np.ascontiguousarray(theta[:, k]).reshape(2, -1)
            values, gradient = loss_of(self.entry, own[repeats], None).rows(flat)
            losses += values.reshape(losses.shape)
            slopes[:, k] = gradient.reshape(2, *losses.shape)
        return losses, slopes

    def _of_mixture(self, y: Surv, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses, slopes = self._row_losses(y, theta)
        least = losses.min(axis=0)
        shares = np.exp(least - losses)
        total = shares.sum(axis=0)
        return least - np.log(total / len(losses)), np.where(shares > 0, slopes, 0) * (shares / total)

    def loss(self, rows: Rows) -> Loss:
        y = rows.y
        weights = case_weights(rows)
        # Entry selects among the draws too, so it is the mixture, and not each draw, that is conditioned on it.
        parts = _signed_parts(y) if self.pooled else [(1, y)]

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray]:
            theta = self.parameters(scores).reshape(2, len(self.locations), -1, len(y))
            value = 0.0
            gradient = np.zeros(theta.shape)
            with np.errstate(all="ignore"):  # the trainer reports a loss that is not finite
                for sign, part in parts:
                    losses, slopes = (self._of_mixture if self.pooled else self._row_losses)(part, theta)
                    factors = sign * weights / (1 if self.pooled else theta.shape[2])
                    value = value + (losses * factors).sum()
                    gradient = gradient + slopes * factors
                gradient[0] *= np.exp(self.log_scales)[:, None, None]
            return value, gradient.reshape(scores.shape)

        return evaluate

    def start(self, rows: Rows) -> np.ndarray:
        return np.zeros(self.size)

    def units(self, rows: Rows, start: np.ndarray) -> np.ndarray:
        return np.ones(self.size)

    def curves(
        self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None, posterior: Posterior | None = None
    ) -> DrawnCurves:
        times = np.linspace(0, self.last_time, _GRID)
        part = self.entry.distribution
        return DrawnCurves(index, times, part, self.parameters(scores), tuple(self.causes), posterior)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(
            self.dist in DISTS and len(self.locations) == max(len(self.causes), 1),
            "its covariate-free fit is not valid",
        )
