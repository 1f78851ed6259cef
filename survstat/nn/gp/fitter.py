"""`deepgp`: from a formula and a frame to a fit."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.optimize import minimize

from survstat._util.arguments import generator, has_fractions, whole
from survstat._util.threads import serial_blas
from survstat.data.holdout import canonical_order
from survstat.data.rows import Rows
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.learners.heads.draws import DISTS, DrawsHead
from survstat.nn.gp.fit import DeepGPFit, checked_sizes
from survstat.nn.gp.layers import DeepGP
from survstat.nn.training.autograd import kernel_loss
from survstat.nn.training.callbacks import Callback
from survstat.nn.training.drawn import checked_outcomes
from survstat.nn.training.inputs import InputScaling
from survstat.nn.training.runtime import as_input, default_device, device_of
from survstat.nn.training.trainer import Schedule, train
from survstat.results.fit import Env

MOST_COLUMNS = 1000

# The default schedule. The posterior narrows as the rows grow, so the optimiser's own error must fall with it, or the
# bands miss. Batches therefore grow in proportion to the rows: small, noisy ones can also prune the first layer early.
_BATCHES = 30  # in an epoch
_BATCH_SIZES = (256, 2048)
_EPOCHS = 40
_STEPS = (600, 1200)  # the epochs are made more or fewer, to stay within these
_FEWEST_EPOCHS = 15  # however many steps that takes
_CLIP = 5.0  # the largest norm of a gradient, which one draw far in a tail would otherwise dominate

# The choice of a family
_PILOT_SHARE = 0.25  # of the epochs
_MOST_ADJUSTMENT = 5.0  # of an intercept or slope, since a cause with few events may have no optimum


@Declaration(responses=DrawsHead.takes, most_columns=MOST_COLUMNS)
def deepgp(
    call: Call,
    formula: str,
    data: Data,
    dist: str | None = None,
    *,
    latent: int = 3,
    inducing: int = 32,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float = 0.03,
    callbacks: Sequence[Callback] | Callback | None = None,
    verbose: bool | None = False,
    device: torch.device | str | None = None,
    seed: int | None = 0,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
) -> DeepGPFit:
    """Fit two layers of Gaussian processes to the location and scale of each cause's log time.

    Parameters
    ----------
    formula : str
        As in R, with any censoring and delayed entry. A categorical status means competing risks.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows with missing values are dropped.
    dist : {"lognormal", "weibull", "loglogistic"}, optional
        The family of a time around the second layer's output. By default it is the likeliest of them around a first
        fit with a quarter of the epochs, and `fit.dist` names it.
    latent : int
        The outputs of the first layer, which are the inputs of the second.
    inducing : int
        The inducing points of each layer. More can follow a more winding effect.
    epochs : int, optional
        The times that every row is used. By default there are enough for 600 to 1,200 steps, and at least 15. The
        prior limits overfitting, so no rows are held out.
    batch_size : int, optional
        The most rows in a step. By default it is a thirtieth of them, from 256 to 2,048.
    learning_rate : float
        Adam's first step size. It falls to 0 over the second half of training.
    callbacks : callable or sequence of callables, optional
        Functions that are given each `Epoch`, such as `Log()` and `Checkpoint(path)`.
    verbose : bool or None
        True shows a progress bar at once, False once training has proved long, and None never.
    device : str or torch.device, optional
        Where to train. It must have double precision.
    seed : int or None
        For the start, the batches and the draws.
    weights : str or array-like, optional
        Whole numbers count rows. Others are sampling weights, which count as their effective sample size.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    DeepGPFit
        It has `summary`, `predict`, `save`, and `curves` with credible bands.

    See Also
    --------
    deeplatent : A latent-variable model, for covariates that are often missing.

    References
    ----------
    Alaa, A. M. and van der Schaar, M. (2017). Deep multi-task Gaussian processes for survival analysis with competing
    risks. Advances in Neural Information Processing Systems 30.

    Salimbeni, H. and Deisenroth, M. (2017). Doubly stochastic variational inference for deep Gaussian processes.
    Advances in Neural Information Processing Systems 30.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.nn.deepgp("Surv(time, status) ~ karno", veteran, "weibull", epochs=2)  # only two, to be quick
    >>> curves = fit.curves({"karno": [60]})
    >>> lower, upper = curves.bands([90])
    >>> lower.item() < curves.survival([90]).item() < upper.item()
    True
    """
    sizes = checked_sizes(latent, inducing)
    random = generator(seed)
    device = device_of(device)
    frame = call.read()
    outcomes = checked_outcomes(frame, "deepgp")
    order = canonical_order(frame)
    n = len(order)
    if batch_size is None:
        batch_size = int(np.clip(math.ceil(n / _BATCHES), *_BATCH_SIZES))
    if epochs is None:
        epochs = _default_epochs(math.ceil(n / whole("batch_size", batch_size, least=1)))
    schedule = call.fill(Schedule, epochs=epochs, batch_size=batch_size, patience=None, clip=_CLIP, anneal=True)

    head = DrawsHead.around(outcomes, DISTS[0] if dist is None else dist, pooled=False)
    scaling = InputScaling.of(frame.x, frame.weights)
    standard = scaling(frame.x)
    with serial_blas(), default_device("cpu"):
        module = DeepGP(frame.x.shape[1], sizes["latent"], len(head.locations), sizes["inducing"])
        module.place(standard[order], random)
    x = as_input(standard, module.to(device))
    size = _sample_size(frame.weights, n)

    def negative_bound(network: DeepGP, head: DrawsHead, rows: np.ndarray) -> torch.Tensor:
        """An unbiased estimate of minus the evidence lower bound, for each row."""
        times = kernel_loss(head.loss(outcomes.take(rows)), network(x[rows]), 1 / len(rows))
        return times + network.penalty() / size

    if dist is None:  # on copies, so that the result is the same as if the family had been named
        pilot = copy.deepcopy(module)
        brief = replace(schedule, epochs=math.ceil(schedule.epochs * _PILOT_SHARE), callbacks=())
        loss = partial(negative_bound, pilot, head)
        train(pilot, loss, order, None, brief, random=copy.deepcopy(random), label="deepgp's choice of dist")
        head = _best_family(outcomes, pilot.typical_scores(x))

    fit_of = partial(DeepGPFit._of, call.text, frame, module, head, scaling)
    loss = partial(negative_bound, module, head)
    return fit_of(train(module, loss, order, None, schedule, random=random, snapshot=fit_of, label="deepgp"))


def _default_epochs(batches: int) -> int:
    steps = np.clip(_EPOCHS * batches, *_STEPS)
    return max(math.ceil(steps / batches), _FEWEST_EPOCHS)


def _best_family(outcomes: Rows, scores: np.ndarray) -> DrawsHead:
    """The head with the highest likelihood when each cause's location and log scale are linear in their `scores`."""
    z = InputScaling.of(scores.T)(scores.T).T

    def least_loss(head: DrawsHead) -> float:
        loss = head.loss(outcomes)

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            level, slope = flat.reshape(2, -1, 1)
            value, gradient = loss(level + slope * z)
            return value / z.shape[1], np.r_[gradient.mean(axis=1), (gradient * z).mean(axis=1)]

        bounds = [(-_MOST_ADJUSTMENT, _MOST_ADJUSTMENT)] * (2 * len(z))
        result = minimize(objective, np.zeros(2 * len(z)), jac=True, method="L-BFGS-B", bounds=bounds)
        return float(np.nan_to_num(result.fun, nan=np.inf))

    with serial_blas(), np.errstate(all="ignore"):
        return min((DrawsHead.around(outcomes, dist, pooled=False) for dist in DISTS), key=least_loss)


def _sample_size(weights: np.ndarray | None, rows: int) -> float:
    """How many rows stand against the prior."""
    if weights is None:
        return rows
    if has_fractions(weights):  # Kish's effective sample size
        return float(1 / ((weights / weights.sum()) ** 2).sum())
    return float(weights.sum())
