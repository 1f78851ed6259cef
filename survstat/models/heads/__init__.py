"""What raw scores mean: the loss that fits them and the curves that they give, whichever learner makes them."""

from survstat.models.heads.base import Head, Loss, LossHead, Targets
from survstat.models.heads.binned import BinnedHead
from survstat.models.heads.hazard import CoxHead, RankHead
from survstat.models.heads.log_time import LogTimeHead
from survstat.models.heads.parametric import ParametricHead, PiecewiseHead

__all__ = [
    "BinnedHead",
    "CoxHead",
    "Head",
    "LogTimeHead",
    "Loss",
    "LossHead",
    "ParametricHead",
    "PiecewiseHead",
    "RankHead",
    "Targets",
]
