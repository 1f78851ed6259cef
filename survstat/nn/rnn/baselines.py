"""The simpler predictions that `survrnn` is compared with. Each gives every user's gap after their last session."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch

from survstat.data.surv_ties import NearTies
from survstat.models.cox.estimate import fit_cox
from survstat.nn.rnn.inputs import TrainingLog
from survstat.nn.rnn.log import TIMING
from survstat.nn.rnn.training import SessionTrainer
from survstat.nn.training.runtime import as_input

_RIDGE = 1.0  # for columns that are nearly collinear, as the timing's are in short logs
_LEAST_SD = 1e-9  # a standardised input that varies less is constant, but for rounding


def cox_gaps(log: TrainingLog, horizon: float) -> np.ndarray:
    """From a Cox model of every gap, on its session's timing and the user's mean inputs up to then."""
    sessions = log.sessions
    frame = log.frame
    means = pd.DataFrame(log.inputs).groupby(sessions.user).cumsum().to_numpy() / (sessions.turn[:, None] + 1)
    x = np.c_[means, log.inputs[:, -len(TIMING) :]]
    x = x[:, x.std(axis=0) > _LEAST_SD]
    rows = frame.tied(NearTies.of(frame.y)).detached().with_x(x[frame.rows])
    cox = fit_cox(rows, ridge=_RIDGE * float(log.weights[frame.rows].mean()))
    absence = sessions.absence
    gaps = cox.curves(x[sessions.latest], sessions.users).conditional(absence)._rmst((absence + horizon)[None])[0]
    return np.fmax(gaps, absence)  # NaN where the model gives so long an absence no chance: then, due at once


def squared_error_gaps(trainer: SessionTrainer, random: np.random.Generator) -> np.ndarray:
    """From the same network, trained by squared error on the gaps that ended. None is put below the absence."""
    log = trainer.log
    sessions = log.sessions
    gaps = sessions.gaps.time / log.unit
    weights = log.weights * sessions.gaps.event
    mean_gap = np.average(gaps, weights=weights * ~log.held_out, keepdims=True)
    module = trainer.new_network(mean_gap, mean_gap, 0, random)

    def loss(outputs: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        errors = (outputs[:, 0] - as_input(gaps[rows], module)) / mean_gap.item()
        return errors**2 @ as_input(weights[rows] / weights[rows].sum(), module)

    trainer.without_callbacks().train(module, loss, weights, random, "baseline")
    return np.maximum(trainer.outputs(module)[sessions.latest, 0] * log.unit, sessions.absence)
