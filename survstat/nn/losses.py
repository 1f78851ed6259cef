"""The package's likelihoods, for a training loop of your own."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import numbers
from survstat._util.errors import InputError
from survstat.curves import SurvivalCurves
from survstat.data.surv import Surv
from survstat.fitting.checks import check_response
from survstat.learners.heads import Network, Targets
from survstat.nn.breaks import make_head
from survstat.nn.training.autograd import head_loss
from survstat.nn.training.runtime import as_array


def _array(values: Any) -> Any:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values


class SurvivalLoss:
    """A loss of `survnet` as an autograd function of a tensor of rows x `size` scores, on any device.

    Call it with a batch's scores and its positions in `y`, or with scores and a `Surv` of other rows. The result is
    the weighted mean over the rows, in at least single precision. It has first derivatives only.

    Args:
        loss: As in `survnet`.
        y: The training rows, which fix the time bins or knots.
        weights: Their case weights, which must be positive.
        strata: Their strata, for "cox".
        options: `breaks`, `ranking`, `sigma`, `ties`, `parms`, `k`, `knots`, `bknots` or `scale`, as in `survnet`.

    Attributes:
        size: The number of scores in a row.
        start: The scores that fit best without covariates: a good start for the last layer's bias.
    """

    def __init__(self, loss: str, y: Surv, *, weights: Any = None, strata: Any = None, **options: Any) -> None:
        if unknown := sorted(options.keys() - Network.all_options()):
            raise InputError(f"each option must be one of {', '.join(Network.all_options())}, not {unknown[0]!r}")
        self._use = Network.named(loss)
        options = self._use.read(options)
        self._name = f"loss={self._use.name!r}"
        check_response(self._complete(y), self._name, self._use.takes)
        if weights is not None:
            weights = numbers("weights", _array(weights), least=1e-300)
        if strata is not None and "strata" not in self._use.takes:
            raise InputError(f"{self._name} does not support strata")
        codes, self._levels = (None, pd.Index([])) if strata is None else pd.Series(_array(strata)).factorize()
        for name, values in (("weights", weights), ("strata", codes)):
            if values is not None and (values.shape != (len(y),) or (values < 0).any()):
                raise InputError(f"{name} must have a value for each of the {len(y):,} rows of y")
        self._targets = Targets(y, weights, codes)
        self._head = make_head(self._use, options, self._targets)
        self.size = self._head.size
        self.start = torch.tensor(self._head.start(self._targets))

    def __repr__(self) -> str:
        return f"<SurvivalLoss with {self._name}: {len(self._targets.y):,} rows x {self.size}>"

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

    def _codes(self, strata: Any, rows: int) -> np.ndarray | None:
        if (strata is None) != (self._targets.strata is None):
            raise InputError("strata must be given for other rows if, and only if, the training rows have them")
        codes = None if strata is None else self._levels.get_indexer(pd.Series(_array(strata)))
        if codes is not None and (len(codes) != rows or (codes < 0).any()):
            raise InputError(f"strata must be one of the training rows' for each of the {rows:,} rows")
        return codes

    def __call__(self, scores: torch.Tensor, rows: Any = None, *, strata: Any = None) -> torch.Tensor:
        """`rows` are positions in `y`, by default all of them, or else a `Surv`, which may come with its `strata`."""
        if isinstance(rows, Surv):
            if self._complete(rows).causes != self._targets.y.causes:
                raise InputError("these rows do not have the training rows' causes")
            check_response(rows, self._name, self._use.takes, needs_events=False)
            targets = Targets(rows, None, self._codes(strata, len(rows)))
        elif strata is not None:
            raise InputError("strata is for a Surv of other rows: the training rows have theirs already")
        else:
            try:
                targets = self._targets if rows is None else self._targets.take(_array(rows))
            except IndexError as error:
                raise InputError(f"rows must be a Surv, or positions in y: {error}") from None
        return head_loss(self._head, self._checked("scores", scores, len(targets.y)), targets)

    def curves(
        self, scores: torch.Tensor, training: torch.Tensor | None = None, *, strata: Any = None
    ) -> SurvivalCurves:
        """The curves of any rows. For their baseline, "cox" and "luck" need the scores of all `training` rows."""
        head = self._head
        values = self._scores("scores", scores)
        if head.finishes:
            head = head.finish(self._scores("training", training, len(self._targets.y)), self._targets)
        return head.curves(values, pd.RangeIndex(values.shape[1]), self._codes(strata, values.shape[1]))
