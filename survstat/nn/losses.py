"""The package's likelihoods, for a training loop of your own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import numbers
from survstat._util.errors import InputError
from survstat.curves import SurvivalCurves
from survstat.data.rows import Factor
from survstat.data.surv import Surv
from survstat.fitting.checks import check_response
from survstat.learners.heads import (
    NetworkLossSpec,
    outcome_rows,
)
from survstat.nn.breaks import make_head
from survstat.nn.training.autograd import head_loss
from survstat.nn.training.runtime import as_array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    Values = ArrayLike | torch.Tensor


def _array(values: Any) -> Any:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values


class SurvivalLoss:
    """A loss of `survnet` as an autograd function of a tensor of rows x `size` scores, on any device.

    Call it with a batch's scores and its positions in `y`, or with scores and a `Surv` of other rows. The result is
    the weighted mean over the rows, in at least single precision. It has first derivatives only.

    Parameters
    ----------
    loss : str
        As in `survnet`.
    y : Surv
        The training rows, which fix the time bins or knots.
    weights : array-like or Tensor, optional
        Their case weights, which must be positive.
    strata : array-like or Tensor, optional
        Their strata, for "cox".
    **options
        `breaks`, `ranking`, `sigma`, `ties`, `parms`, `k`, `knots`, `bknots` or `scale`, as in `survnet`.

    Attributes
    ----------
    size : int
        The number of scores in a row.
    start : Tensor
        The scores that fit best without covariates: a good start for the last layer's bias.

    See Also
    --------
    survnet : The whole fit, from a formula.
    train : A training loop.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> loss = ss.nn.SurvivalLoss("exponential", ss.Surv(veteran["time"], veteran["status"]))
    >>> loss.size, round(loss.start.exp().item())  # the mean time is the days at risk for each death
    (1, 130)
    """

    def __init__(
        self, loss: str, y: Surv, *, weights: Values | None = None, strata: Values | None = None, **options: Any
    ) -> None:
        known = NetworkLossSpec.all_options()
        unknown = sorted(options.keys() - known)
        if unknown:
            raise InputError(f"each option must be one of {', '.join(known)}, not {unknown[0]!r}")
        self._spec = NetworkLossSpec.named(loss)
        options = self._spec.read(options)
        self._name = f"loss={self._spec.name!r}"
        check_response(self._complete(y), self._name, self._spec.takes)
        weights_array = None if weights is None else numbers("weights", _array(weights), least=1e-300)
        if strata is not None and "strata" not in self._spec.takes:
            raise InputError(f"{self._name} does not support strata")
        codes = None
        self._levels = pd.Index([])
        if strata is not None:
            codes, self._levels = pd.Series(_array(strata)).factorize()
        for name, values in (("weights", weights_array), ("strata", codes)):
            if values is not None and (values.shape != (len(y),) or (values < 0).any()):
                raise InputError(f"{name} must have a value for each of the {len(y):,} rows of y")
        self._outcomes = outcome_rows(y, weights_array, self._factor(codes))
        self._positions = np.arange(len(y))
        self._head = make_head(self._spec, options, self._outcomes)
        self.size = self._head.size
        self.start = torch.tensor(self._head.start(self._outcomes))

    def __repr__(self) -> str:
        return f"<SurvivalLoss with {self._name}: {len(self._outcomes.y):,} rows x {self.size}>"

    @staticmethod
    def _complete(y: Any) -> Surv:
        if not isinstance(y, Surv) or not len(y) or y.isna().any():
            raise InputError("y must be a Surv with some rows, none of them missing")
        return y

    def _checked(self, name: str, scores: Any, rows: int | None = None) -> torch.Tensor:
        if not isinstance(scores, torch.Tensor) or not scores.is_floating_point() or not scores.ndim:
            raise InputError(f"{name} must be a floating-point tensor of rows x {self.size}")
        wanted = (len(scores) if rows is None else rows, self.size)
        if (*scores.shape, 1)[: max(scores.ndim, 2)] != wanted or not len(scores):
            raise InputError(f"{name} must be {wanted[0]:,} rows x {self.size}, not {tuple(scores.shape)}")
        return scores

    def _scores(self, name: str, scores: Any, rows: int | None = None) -> np.ndarray:
        return np.array(as_array(self._checked(name, scores, rows)).reshape(-1, self.size).T, order="C")

    def _factor(self, codes: np.ndarray | None) -> Factor | None:
        return None if codes is None else Factor(codes, tuple(map(str, self._levels)))

    def _codes(self, strata: Any, rows: int) -> np.ndarray | None:
        if (strata is None) != (self._outcomes.strata is None):
            raise InputError("strata must be given for other rows if, and only if, the training rows have them")
        codes = None if strata is None else self._levels.get_indexer(pd.Series(_array(strata)))
        if codes is not None and (len(codes) != rows or (codes < 0).any()):
            raise InputError(f"strata must be one of the training rows' for each of the {rows:,} rows")
        return codes

    def __call__(
        self, scores: torch.Tensor, rows: Values | Surv | None = None, *, strata: Values | None = None
    ) -> torch.Tensor:
        """Compute the loss of a batch.

        Parameters
        ----------
        scores : Tensor
            Rows x `size`.
        rows : array-like, Tensor or Surv, optional
            Their positions in `y`, by default all of them; or the outcomes of other rows.
        strata : array-like or Tensor, optional
            Those of the other rows.

        Returns
        -------
        Tensor
            The weighted mean over the rows.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> loss = ss.nn.SurvivalLoss("exponential", ss.Surv(veteran["time"], veteran["status"]))
        >>> round(loss(loss.start.expand(137, 1)).item(), 2)
        5.48
        """
        if isinstance(rows, Surv):
            if self._complete(rows).causes != self._outcomes.y.causes:
                raise InputError("these rows do not have the training rows' causes")
            check_response(rows, self._name, self._spec.takes, needs_events=False)
            outcomes = outcome_rows(rows, None, self._factor(self._codes(strata, len(rows))))
        elif strata is not None:
            raise InputError("strata is for a Surv of other rows: the training rows have theirs already")
        else:
            try:
                positions = self._positions if rows is None else np.atleast_1d(self._positions[_array(rows)])
            except IndexError as error:
                raise InputError(f"rows must be a Surv, or positions in y: {error}") from None
            outcomes = self._outcomes.take(positions)
        return head_loss(self._head, self._checked("scores", scores, len(outcomes.y)), outcomes)

    def curves(
        self, scores: torch.Tensor, training: torch.Tensor | None = None, *, strata: Values | None = None
    ) -> SurvivalCurves:
        """Make the survival curves of any rows.

        Parameters
        ----------
        scores : Tensor
            Rows x `size`.
        training : Tensor, optional
            The scores of all the rows of `y`, from which "cox" and "luck" take their baseline hazard.
        strata : array-like or Tensor, optional
            Those of the rows of `scores`.

        Returns
        -------
        SurvivalCurves

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> loss = ss.nn.SurvivalLoss("exponential", ss.Surv(veteran["time"], veteran["status"]))
        >>> loss.curves(loss.start[None]).median().round()
        array([90.])
        """
        head = self._head
        values = self._scores("scores", scores)
        if head.finishes:
            head = head.finish(self._scores("training", training, len(self._outcomes.y)), self._outcomes)
        return head.curves(values, pd.RangeIndex(values.shape[1]), self._codes(strata, values.shape[1]))
