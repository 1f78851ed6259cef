"""The simpler predictions that `survrnn` is compared with. Each gives every user's gap after their last session."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from survstat.models.cox.fitter import coxph
from survstat.nn.rnn.fitter import build_network, sizes_of, train_network
from survstat.nn.rnn.log import TIMING
from survstat.nn.rnn.network import Stretches
from survstat.nn.rnn.problem import Problem
from survstat.nn.training.runtime import as_input

_RIDGE = 1.0  # for columns that are nearly collinear, as the timing's are in short logs


def cox_gaps(problem: Problem, horizon: float) -> np.ndarray:
    """From a Cox model of every gap, on its session's timing and the user's mean inputs up to then."""
    sessions = problem.sessions
    frame = problem.frame
    x = problem.inputs
    means = pd.DataFrame(x).groupby(sessions.user).cumsum().to_numpy() / (sessions.turn[:, None] + 1)
    table = pd.DataFrame(np.c_[means, x[:, -len(TIMING) :]]).add_prefix("x")
    table = table.loc[:, table.std() > 1e-9]
    data = table.iloc[frame.rows].assign(gap=frame.y.time, returned=frame.y.event)
    ridge = _RIDGE * float(problem.weights[frame.rows].mean())
    fit = coxph("Surv(gap, returned) ~ .", data, weights=frame.weights, robust=False, ridge=ridge)
    absence = sessions.absence
    gaps = fit.curves(table.iloc[sessions.latest]).conditional(absence)._rmst((absence + horizon)[None])[0]
    return np.fmax(gaps, absence)  # NaN where the model gives so long an absence no chance: then, due at once


def squared_error_gaps(problem: Problem, given: Mapping[str, Any], random: np.random.Generator) -> np.ndarray:
    """From the same network, trained by squared error on the gaps that ended. None is put below the absence."""
    sessions = problem.sessions
    gaps = sessions.gaps.time / problem.unit
    weights = problem.weights * sessions.gaps.event
    start = np.average(gaps, weights=weights * ~problem.held_out, keepdims=True)
    module = build_network(problem, given, start, start, 0, random)

    def loss(outputs: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        errors = (outputs[:, 0] - as_input(gaps[rows], module)) / start.item()
        return errors**2 @ as_input(weights[rows] / weights[rows].sum(), module)

    train_network(module, problem, {**given, "callbacks": ()}, loss, weights, random=random, label="baseline")
    outputs = Stretches.of(sessions.turn, sizes_of(given).history).outputs(module, problem.inputs)
    return np.maximum(outputs[sessions.latest, 0] * problem.unit, sessions.absence)
