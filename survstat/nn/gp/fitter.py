"""`deepgp`: from a formula and a frame to a fit."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.optimize import minimize

from survstat._util.arguments import generator, has_fractions
from survstat._util.threads import serial_blas
from survstat.data.holdout import canonical_order
from survstat.fitting.calls import describe_call
from survstat.formula import model_frame
from survstat.learners.heads import Targets
from survstat.learners.heads.draws import DISTS, DrawsHead
from survstat.nn.gp.fit import DeepGPFit, checked_sizes
from survstat.nn.gp.layers import DeepGP
from survstat.nn.training.autograd import kernel_loss
from survstat.nn.training.callbacks import Callback
from survstat.nn.training.drawn import checked_targets
from survstat.nn.training.inputs import Standardiser
from survstat.nn.training.runtime import as_input, default_device, device_of
from survstat.nn.training.trainer import Run, Schedule, train
from survstat.results.fit import Env

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MOST_COLUMNS = 1000

# The default schedule. The posterior narrows as the rows grow, so the optimiser's own error must fall with it, or the
# bands miss. Batches therefore grow in proportion to the rows: small, noisy ones can also prune the first layer early.
_BATCHES = 30  # in an epoch
_BATCH_SIZES = (256, 2048)
_EPOCHS = 40
_STEPS = (600, 1200)  # the epochs are made more or fewer, to stay within these
_FEWEST_EPOCHS = 15  # however many steps that takes


def deepgp(
    formula: str,
    data: Any,
    dist: str | None = None,
    *,
    latent: int = 3,
    inducing: int = 32,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float = 0.03,
    callbacks: Sequence[Callback] | Callback | None = None,
    verbose: bool | None = False,
    device: Any = None,
    seed: int | None = 0,
    weights: str | ArrayLike | None = None,
    subset: str | ArrayLike | None = None,
    env: Env = None,
) -> DeepGPFit:
    """Fit two layers of Gaussian processes to the location and spread of each cause's log time.

    The model follows Alaa and van der Schaar (2017).

    Args:
        formula: As in R, with any censoring and delayed entry. A categorical status means competing risks.
        data: A frame, a dict of columns or a list of records. Rows with missing values are dropped.
        dist: The family of a time around the second layer's output: "lognormal", "weibull" or "loglogistic".
            By default, the one that best fits the times around a short first fit.
        latent: The outputs of the first layer, which are the inputs of the second.
        inducing: The inducing points of each layer. More can follow a more winding effect.
        epochs: The passes over the rows. By default there are 15, or enough for 600 steps. No rows are held out.
        batch_size: The most rows in a step. By default 256, or a hundredth of the rows up to 2,048.
        learning_rate: Adam's first step size. It falls to 0 over the second half of training.
        callbacks: Functions that are given each `Epoch`, such as `Log()` and `Checkpoint(path)`.
        verbose: True shows a progress bar at once, False once training has proved long, and None never.
        device: Where to train. It must have double precision.
        seed: For the start, the batches and the draws.
        weights: Whole numbers count rows. Others are sampling weights, which count as their effective sample size.
        subset: The rows to use, as a column name, a mask or positions.
        env: Outside variables and functions that the formula names.
    """
    call = describe_call(deepgp, locals())
    latent, inducing = checked_sizes(latent, inducing)
    random = generator(seed)
    device = device_of(device)
    frame = model_frame(
        formula, data, fitter="deepgp", weights=weights, subset=subset, env=env, most_columns=MOST_COLUMNS
    )
    targets = checked_targets(frame, "deepgp")
    order = canonical_order(frame)
    n = len(order)
    schedule = Schedule(
        epochs=1 if epochs is None else epochs,
        batch_size=int(np.clip(math.ceil(n / _BATCHES), *_BATCH_SIZES)) if batch_size is None else batch_size,
        learning_rate=learning_rate,
        patience=None,
        clip=5,
        anneal=True,
        callbacks=callbacks,
        verbose=verbose,
    )
    if epochs is None:
        batches = math.ceil(n / schedule.batch_size)
        steps = np.clip(_EPOCHS * batches, *_STEPS)
        schedule = replace(schedule, epochs=max(math.ceil(steps / batches), _FEWEST_EPOCHS))

    head = DrawsHead.around(targets, DISTS[0] if dist is None else dist, pooled=False)
    scaling = Standardiser.of(frame.x, frame.weights)
    standard = scaling(frame.x)
    with serial_blas(), default_device("cpu"):
        module = DeepGP(frame.x.shape[1], latent, len(head.locations), inducing)
        module.place(standard[order], random)
    x = as_input(standard, module.to(device))
    size = _sample_size(frame.weights, n)

    def run(network: DeepGP, head: DrawsHead, plan: Schedule, **options: Any) -> Run:
        def loss(rows: np.ndarray) -> torch.Tensor:
            times = kernel_loss(head.loss(targets.take(rows)), network(x[rows]), 1 / len(rows))
            return times + network.penalty() / size

        return train(network, loss, order, None, plan, **options)

    if dist is None:  # on copies, so that the result is the same as if the family had been named
        pilot = copy.deepcopy(module)
        brief = replace(schedule, epochs=math.ceil(schedule.epochs / 4), callbacks=())
        run(pilot, head, brief, random=copy.deepcopy(random), label="deepgp's choice of dist")
        head = _best_family(targets, pilot.typical_scores(x))

    fit_of = partial(DeepGPFit._of, call, frame, module, head, scaling)
    return fit_of(run(module, head, schedule, random=random, snapshot=fit_of, label="deepgp"))


def _best_family(targets: Targets, scores: np.ndarray) -> DrawsHead:
    """The head with the highest likelihood when each cause's location and log scale are linear in their `scores`."""
    z = Standardiser.of(scores.T)(scores.T).T

    def least_loss(head: DrawsHead) -> float:
        loss = head.loss(targets)

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            level, slope = flat.reshape(2, -1, 1)
            value, gradient = loss(level + slope * z)
            return value / z.shape[1], np.r_[gradient.mean(axis=1), (gradient * z).mean(axis=1)]

        result = minimize(objective, np.zeros(2 * len(z)), jac=True, method="L-BFGS-B", bounds=[(-5, 5)] * 2 * len(z))
        return float(np.nan_to_num(result.fun, nan=np.inf))

    with serial_blas(), np.errstate(all="ignore"):
        return min((DrawsHead.around(targets, dist, pooled=False) for dist in DISTS), key=least_loss)


def _sample_size(weights: np.ndarray | None, rows: int) -> float:
    """How many rows stand against the prior."""
    if weights is None:
        return rows
    return float(1 / ((weights / weights.sum()) ** 2).sum() if has_fractions(weights) else weights.sum())
