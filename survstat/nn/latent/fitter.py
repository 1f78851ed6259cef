"""`deeplatent`: from a formula and a frame to a fit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from survstat._util.arguments import generator, number
from survstat._util.errors import InputError
from survstat.fitting.calls import describe_call, keeps_gaps
from survstat.formula import model_frame
from survstat.learners.heads.draws import DRAWS, DrawsHead
from survstat.nn.latent.columns import column_kinds, scaling_of, sources
from survstat.nn.latent.fit import DeepLatentFit, checked_sizes
from survstat.nn.latent.layers import DeepLatent
from survstat.nn.training.autograd import head_loss, kernel_loss
from survstat.nn.training.callbacks import Callback
from survstat.nn.training.drawn import checked_targets, even_normals
from survstat.nn.training.inputs import split_rows
from survstat.nn.training.runtime import as_input, device_of, seeded
from survstat.nn.training.trainer import Schedule, train
from survstat.results.fit import Env

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MOST_COLUMNS = 5000


@keeps_gaps(lambda given: ())
def deeplatent(
    formula: str,
    data: Any,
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
    device: Any = None,
    seed: int | None = 0,
    weights: str | ArrayLike | None = None,
    subset: str | ArrayLike | None = None,
    env: Env = None,
) -> DeepLatentFit:
    """Fit layers of latent variables that generate both covariates and times, after Ranganath et al. (2016).

    Args:
        formula: As in R, with any censoring, delayed entry or competing risks. `cluster(id)` keeps the rows of a
            patient on one side of the validation split.
        data: A frame, a dict of columns or a list of records. A row is used if it has its outcome and any covariate.
        dist: The family of a time given the latent variables: "weibull", "lognormal" or "loglogistic".
        latent: The size of each latent layer, from the one next to the data.
        hidden: The hidden layers of each network that links two layers.
        outcome_weight: How much the times count, beside the covariates. By default 25, or the columns if more.
        masking: The mean share of the variables that is hidden from the encoder in training, up to 0.5. It teaches
            the model to do without variables that the training rows never lack.
        epochs: The most passes over the rows.
        batch_size: The most rows in a step. By default an eighth of them, from 32 to 512.
        learning_rate: AdamW's step size.
        weight_decay: AdamW's decay of the weight matrices.
        validation: The share of the rows that is held out, to choose the epoch by the likelihood of their times.
        patience: Stop after this many epochs without a better validation loss. None runs every epoch.
        callbacks: Functions that are given each `Epoch`, such as `Log()` and `Checkpoint(path)`.
        verbose: True shows a progress bar at once, False once training has proved long, and None never.
        device: Where to train. It must have double precision.
        seed: For the start, the split, the batches and the draws.
        weights: Case weights, as a column name or an array. Their scale does not matter.
        subset: The rows to use, as a column name, a mask or positions.
        env: Outside variables and functions that the formula names.
    """
    call = describe_call(deeplatent, locals())
    latent, hidden = checked_sizes(latent, hidden)
    random = generator(seed)
    device = device_of(device)
    if number("masking", masking, least=0) > 0.5:
        raise InputError(f"masking must be at most 0.5, not {masking!r}")
    frame = model_frame(
        formula,
        data,
        fitter="deeplatent",
        specials=("cluster",),
        weights=weights,
        subset=subset,
        env=env,
        codes=True,
        keep_missing="any",
        most_columns=MOST_COLUMNS,
    )
    targets = checked_targets(frame, "deeplatent")
    fitting, held_out = split_rows(frame, validation, random)
    if (empty := np.isnan(frame.x).all(axis=0)).any():
        raise InputError(f"{frame.design.names[empty.argmax()]} is missing in every row used: drop it from the formula")
    default = max(frame.x.shape[1], 25)
    weight = number("outcome_weight", default if outcome_weight is None else outcome_weight, least=1e-6)
    schedule = Schedule(
        epochs=epochs,
        batch_size=min(max(-(-len(fitting) // 8), 32), 512) if batch_size is None else batch_size,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        patience=patience,
        clip=5,
        tolerance=1e-4,
        averaging=3,
        callbacks=callbacks,
        verbose=verbose,
    )

    own = targets.take(fitting)
    binary = ((frame.x == 0) | (frame.x == 1) | np.isnan(frame.x)).all(axis=0)
    kinds = column_kinds(frame.design, np.flatnonzero(binary).tolist())
    if (slots := sum(max(kind, 1) for kind in kinds)) > MOST_COLUMNS:
        raise InputError(f"there are {slots:,} columns and levels, above deeplatent's limit of {MOST_COLUMNS:,}")
    head = DrawsHead.around(own, dist, pooled=True)
    scaling = scaling_of(frame.x[fitting], own.weights, kinds)
    with seeded(random):
        module = DeepLatent(kinds, latent, hidden, len(head.locations))
    module.normals.copy_(even_normals(DRAWS, len(head.locations), random))
    module.to(device)
    x, uses, shares = (as_input(a, module) for a in (scaling(frame.x), sources(frame.design), targets.case_weights))

    def loss(rows: np.ndarray) -> torch.Tensor:
        known = x[rows]
        batch = targets.take(rows)
        if not module.training:
            return head_loss(head, module(known), batch)
        rates = 2 * masking * torch.rand(len(rows), 1, device=device)
        hide = (torch.rand(len(rows), len(uses), device=device) < rates).to(uses) @ uses > 0
        posterior = module.encode(known.masked_fill(hide, torch.nan))
        times = kernel_loss(head.loss(batch), module.scores(*posterior), 1 / len(rows))
        covariates = -(module.covariate_bound(known, *posterior) * shares[rows]).mean() / weight
        return times + (covariates - covariates.detach())  # both give gradients; the history shows the times alone

    fit_of = partial(DeepLatentFit._of, call, frame, module, head, scaling)
    return fit_of(train(module, loss, fitting, held_out, schedule, random=random, snapshot=fit_of, label="deeplatent"))
