"""`survnet`: its arguments and its data. PyTorch is imported when it is called."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from survstat._util.extras import require
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import check_response
from survstat.formula import model_frame
from survstat.learners.heads import Network
from survstat.linear.standardise import check_magnitude
from survstat.results.fit import Env

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike

    from survstat.nn.net.fit import SurvnetFit


def survnet(
    formula: str,
    data: Any,
    loss: str = "logistic",
    *,
    hidden: Sequence[int] | int | None = None,
    network: torch.nn.Module | None = None,
    activation: str | None = None,
    dropout: float | None = None,
    ramps: int | None = None,
    ensemble: int | None = None,
    shared_shape: bool = False,
    breaks: ArrayLike | str | None = None,
    smoothing: float = 0.0,
    ranking: float | None = None,
    sigma: float | None = None,
    ties: str | None = None,
    parms: Any = None,
    k: int | None = None,
    knots: ArrayLike | None = None,
    bknots: ArrayLike | None = None,
    scale: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    validation: float | str | None = "auto",
    patience: int | None = 10,
    callbacks: Sequence[Callable[..., object]] | None = None,
    device: Any = None,
    seed: int | None = 0,
    verbose: bool | None = False,
    weights: str | ArrayLike | None = None,
    subset: str | ArrayLike | None = None,
    env: Env = None,
    n_jobs: int | None = 1,
) -> SurvnetFit:
    """Fit a neural network to censored times.

    Without `hidden` or `network` it is the mean of five small networks, each stopped early on its own fifth of the
    rows. Giving either makes one plain network, unless `ramps`, `dropout` or `ensemble` ask for more.

    Args:
        formula: As in R: "Surv(time, status) ~ age + sex". The rows of a `cluster()` are held out together.
        data: A frame, a dict of columns or a list of records. Rows with missing values are dropped.
        loss: "logistic" (a hazard for each time bin), "plann", "mtlr", "deephit", "piecewise", "cox", "luck",
            "mixture", or a family of `survreg`, whose own "logistic" is "logistic-distribution" here.
        hidden: The units of each hidden layer. With `()` the model is linear.
        network: Any module, which is given rows x standardised columns. A copy is trained, with the output layer added.
        activation: "relu", "silu", "tanh" or "sigmoid".
        dropout: The share of hidden units that each training step leaves out.
        ramps: The most piecewise-linear inputs to add for each numeric column.
        ensemble: The number of networks, whose scores are averaged.
        shared_shape: Whether covariates only move a family's first parameter, or all of a row's hazards alike.
        breaks: Where to cut time: a list of times; a number of them, at quantiles; "density"; or "learn".
        smoothing: The weight of the mean squared step between neighbouring log hazards, or log odds.
        ranking: The weight of the ranking term: 0.01 for "deephit" and 1 for "luck".
        sigma: The scale of DeepHit's ranking term: 0.1.
        ties: For "cox" and "luck": "efron", "breslow" or "exact".
        parms: The degrees of freedom of "t".
        k, knots, bknots, scale: For "spline", as in `survreg`.
        epochs: The most passes over the rows: by default 500, or 30 without validation.
        batch_size: The most rows in a step. By default it grows with the data, from 64 to 1,024.
        learning_rate: AdamW's: by default 0.003, or 0.01 for "plann".
        weight_decay: AdamW's: by default 0 for a plain network, and otherwise up to 1.
        validation: The share of rows that each network holds out, to choose its epoch. 0 or None holds out none.
        patience: Stop after this many epochs with no better validation loss. None runs them all.
        callbacks: Functions that are given each `survstat.nn.Epoch`, such as `Log()` and `Checkpoint(path)`.
        device: Where to train, such as "cuda". By default it is where `network` is, or PyTorch's default device.
        seed: For the starting weights, the rows held out and the batches. None differs each time.
        verbose: True shows a progress bar at once, False once training has proved long, and None never.
        weights: Case weights, as a column name or an array.
        subset: The rows to use, as a column name, a mask or positions.
        env: Outside variables and functions that the formula names.
        n_jobs: PyTorch's threads, for a `network` of your own. The last digits may then depend on their number.
    """
    given = dict(locals())
    call = describe_call(survnet, given)
    require("torch", "survnet")
    from survstat.nn.net.training import fit_network

    use = Network.named(loss)
    options = use.read(given)
    name = f"survnet(loss={use.name!r})"
    specials = {"cluster"} | use.takes & {"strata", "offset"}
    frame = model_frame(formula, data, fitter=name, specials=specials, weights=weights, subset=subset, env=env)
    check_response(frame.y, name, use.takes, frame.rows, cluster=frame.cluster)
    check_magnitude(frame.x, frame.design.names)
    return fit_network(frame, use, options, given, call)
