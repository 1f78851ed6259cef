"""`deeplatent`: from a formula and a frame to a fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from survstat._util.arguments import generator, number
from survstat._util.errors import InputError
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.learners.heads import case_weights
from survstat.learners.heads.draws import DRAWS, DrawsHead
from survstat.nn.latent.columns import column_kinds, scaling_of, sources
from survstat.nn.latent.fit import DeepLatentFit, checked_sizes
from survstat.nn.latent.layers import DeepLatent
from survstat.nn.training.autograd import head_loss, kernel_loss
from survstat.nn.training.callbacks import Callback
from survstat.nn.training.drawn import checked_outcomes, even_normals
from survstat.nn.training.inputs import split_rows
from survstat.nn.training.runtime import as_input, device_of, seeded
from survstat.nn.training.trainer import Schedule, train
from survstat.results.fit import Env

MOST_COLUMNS = 5000
_MOST_MASKING = 0.5  # a row's share is uniform up to twice the mean, and cannot pass 1
_LEAST_OUTCOME_WEIGHT = 25  # by default: with less, the latent variables serve the covariates and neglect the times

# The schedule
_BATCHES = 8  # in an epoch, by default
_BATCH_SIZES = (32, 512)
_CLIP = 5.0  # the largest norm of a gradient
_TOLERANCE = 1e-4  # a smaller gain in a row's mean loss does not renew the patience
_AVERAGED_EPOCHS = 3


@Declaration(
    specials=("cluster",), responses=DrawsHead.takes, codes=True, keep_missing="any", most_columns=MOST_COLUMNS
)
def deeplatent(
    call: Call,
    formula: str,
    data: Data,
    dist: str = "weibull",
    *,
    latent: Sequence[int] | int = (16, 8),
    hidden: Sequence[int] | int = 64,
    outcome_weight: float | None = None,
    masking: float = 0.2,
    epochs: int = 300,
    batch_size: int | None = None,
    learning_rate: float = 0.005,
    weight_decay: float = 0.1,
    validation: float | None = 0.2,
    patience: int | None = 15,
    callbacks: Sequence[Callback] | Callback | None = None,
    verbose: bool | None = False,
    device: torch.device | str | None = None,
    seed: int | None = 0,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
) -> DeepLatentFit:
    """Fit layers of latent variables that generate both covariates and times.

    Parameters
    ----------
    formula : str
        As in R, with any censoring, delayed entry or competing risks. `cluster(id)` keeps the rows of a patient on one
        side of the validation split.
    data : DataFrame
        A frame, a dict of columns or a list of records. A row is used if it has its outcome and any covariate.
    dist : {"weibull", "lognormal", "loglogistic"}
        The family of a time, given the latent variables.
    latent : int or sequence of int
        The size of each latent layer, from the one next to the data.
    hidden : int or sequence of int
        The hidden layers of each network that links two layers.
    outcome_weight : float, optional
        How much the times count beside the covariates: at 1 they count alike. By default it is 25, or the number of
        columns if that is more.
    masking : float
        The mean share of the variables that is hidden from the encoder in training, up to 0.5. It teaches the model to
        do without variables that the training rows never lack.
    epochs : int
        The most times that every row is used.
    batch_size : int, optional
        The most rows in a step. By default it is an eighth of them, from 32 to 512.
    learning_rate, weight_decay : float
        AdamW's step size, and its decay of the weight matrices.
    validation : float or None
        The share of the rows that is held out, to choose the epoch by the likelihood of their times.
    patience : int or None
        Stop after this many epochs with no better validation loss. None runs them all.
    callbacks : callable or sequence of callables, optional
        Functions that are given each `Epoch`, such as `Log()` and `Checkpoint(path)`.
    verbose : bool or None
        True shows a progress bar at once, False once training has proved long, and None never.
    device : str or torch.device, optional
        Where to train. It must have double precision.
    seed : int or None
        For the start, the split, the batches and the draws.
    weights : str or array-like, optional
        Case weights, as a column name or an array. Their scale does not matter.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    DeepLatentFit
        It has `summary`, `predict`, `curves`, `embed`, `impute` and `save`.
        Its `history` has the loss of the times alone.

    See Also
    --------
    deepgp : A deep Gaussian process, with credible bands.

    References
    ----------
    Ranganath, R., Perotte, A., Elhadad, N. and Blei, D. (2016). Deep survival analysis. Machine Learning for
    Healthcare Conference.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")  # meal.cal is missing in 47 of its 228 rows
    >>> fit = ss.nn.deeplatent("Surv(time, status) ~ age + meal.cal", lung, epochs=2)  # only two, to be quick
    >>> fit.n
    228
    >>> fit.curves({"age": [60], "meal.cal": [None]}).survival([365]).round(1)
    array([[0.4]])
    """
    latent, hidden = checked_sizes(latent, hidden)
    random = generator(seed)
    device = device_of(device)
    if number("masking", masking, least=0) > _MOST_MASKING:
        raise InputError(f"masking must be at most {_MOST_MASKING}, not {masking!r}")
    frame = call.read()
    outcomes = checked_outcomes(frame, "deeplatent")
    fitting, held_out = split_rows(frame, validation, random)
    empty = np.isnan(frame.x).all(axis=0)
    if empty.any():
        raise InputError(f"{frame.design.names[empty.argmax()]} is missing in every row used: drop it from the formula")
    if outcome_weight is None:
        outcome_weight = max(frame.x.shape[1], _LEAST_OUTCOME_WEIGHT)
    weight = number("outcome_weight", outcome_weight, least=1e-6)
    if batch_size is None:
        batch_size = int(np.clip(math.ceil(len(fitting) / _BATCHES), *_BATCH_SIZES))
    schedule = call.fill(Schedule, batch_size=batch_size, clip=_CLIP, tolerance=_TOLERANCE, averaging=_AVERAGED_EPOCHS)

    own = outcomes.take(fitting)
    binary = ((frame.x == 0) | (frame.x == 1) | np.isnan(frame.x)).all(axis=0)
    kinds = column_kinds(frame.design, np.flatnonzero(binary).tolist())
    slots = sum(max(kind, 1) for kind in kinds)
    if slots > MOST_COLUMNS:
        raise InputError(f"there are {slots:,} columns and levels, above deeplatent's limit of {MOST_COLUMNS:,}")
    head = DrawsHead.around(own, dist, pooled=True)
    scaling = scaling_of(frame.x[fitting], own.weights, kinds)
    with seeded(random):
        module = DeepLatent(kinds, latent, hidden, len(head.locations))
    module.normals.copy_(even_normals(DRAWS, len(head.locations), random))
    module.to(device)
    x = as_input(scaling(frame.x), module)
    uses = as_input(sources(frame.design), module)
    shares = as_input(case_weights(outcomes), module)

    def loss(rows: np.ndarray) -> torch.Tensor:
        known = x[rows]
        batch = outcomes.take(rows)
        if not module.training:
            return head_loss(head, module(known), batch)
        rates = 2 * masking * torch.rand(len(rows), 1, device=device)
        hidden_variables = torch.rand(len(rows), len(uses), device=device) < rates
        hidden_columns = hidden_variables.to(uses) @ uses > 0
        posterior = module.encode(known.masked_fill(hidden_columns, torch.nan))
        times = kernel_loss(head.loss(batch), module.scores(*posterior), 1 / len(rows))
        covariates = -(module.covariate_bound(known, *posterior) * shares[rows]).mean() / weight
        return times + (covariates - covariates.detach())  # both give gradients; the history shows the times alone

    fit_of = partial(DeepLatentFit._of, call.text, frame, module, head, scaling)
    return fit_of(train(module, loss, fitting, held_out, schedule, random=random, snapshot=fit_of, label="deeplatent"))
