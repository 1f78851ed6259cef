"""`survnet`: its arguments and its data. PyTorch is imported when it is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from survstat._util.extras import require
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.learners.heads import NetworkLossSpec
from survstat.linear.standardise import check_magnitude
from survstat.results.fit import Env

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike

    from survstat.nn.net.fit import SurvnetFit
    from survstat.nn.training.callbacks import Callback


def _takes(arguments: Mapping[str, Any]) -> frozenset[str]:
    """The responses and specials that the loss can honour."""
    return NetworkLossSpec.named(arguments["loss"]).takes


@Declaration(specials=lambda arguments: {"cluster"} | (_takes(arguments) & {"strata", "offset"}), responses=_takes)
def survnet(
    call: Call,
    formula: str,
    data: Data,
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
    parms: float | None = None,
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
    callbacks: Sequence[Callback] | None = None,
    device: torch.device | str | None = None,
    seed: int | None = 0,
    verbose: bool | None = False,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    n_jobs: int | None = 1,
) -> SurvnetFit:
    """Fit a neural network to censored times.

    Without `hidden` or `network` it is the mean of five small networks, each stopped early on its own fifth of the
    rows. Giving either makes one plain network, unless `ramps`, `dropout` or `ensemble` ask for more.

    Parameters
    ----------
    formula : str
        As in R: "Surv(time, status) ~ age + sex". The rows of a `cluster()` are held out together.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows with missing values are dropped.
    loss : str
        "logistic" (a hazard for each time bin), "plann", "mtlr", "deephit", "piecewise", "cox", "luck", "mixture", or
        a family of `survreg`, whose own "logistic" is "logistic-distribution" here.
    hidden : int or sequence of int, optional
        The units of each hidden layer: by default (64, 64), or (32,) for "plann". With `()` the model is linear.
    network : torch.nn.Module, optional
        Any module, which is given rows x standardised columns. A copy is trained, with the output layer added.
    activation : {"relu", "silu", "tanh", "sigmoid"}, optional
        That of the hidden layers; by default "relu".
    dropout : float, optional
        The share of hidden units that each training step leaves out: by default 0.2, or 0 for "plann".
    ramps : int, optional
        The most inputs to add for each numeric column, each of which rises between two of its quantiles. By default
        there are up to 5 for a column, and 256 in all.
    ensemble : int, optional
        The number of networks, whose scores are averaged: by default 5, or 1 above 50,000 rows.
    shared_shape : bool
        Whether covariates only move a family's first parameter, or all of a row's hazards alike.
    breaks : array-like, int or str, optional
        Where to cut time: a list of times; a number of them, at quantiles; "density"; or "learn". By default their
        number is the root of that of the events, from 3 to 20.
    smoothing : float
        The weight of the mean squared step between neighbouring log hazards, or log odds.
    ranking : float, optional
        The weight of the ranking term: by default 0.01 for "deephit" and 1 for "luck".
    sigma : float, optional
        The scale of DeepHit's ranking term; by default 0.1.
    ties : {"efron", "breslow", "exact"}, optional
        For "cox" and "luck".
    parms : float, optional
        The degrees of freedom of "t".
    k, knots, bknots, scale : optional
        For "spline", as in `survreg`.
    epochs : int, optional
        The most times that every row is used: by default 500, or 30 without validation.
    batch_size : int, optional
        The most rows in a step. By default it grows with the data, from 64 to 1,024.
    learning_rate : float, optional
        AdamW's: by default 0.003, or 0.01 for "plann".
    weight_decay : float, optional
        AdamW's: by default 0 for a plain network, and otherwise 1, falling as 1 / rows above 4,096 rows.
    validation : float, "auto" or None
        The share of rows that each network holds out, to choose its epoch. 0 or None holds out none. "auto" is a
        fifth, or a tenth above 50,000 rows, or none for a linear Cox or `survreg` model.
    patience : int or None
        Stop after this many epochs with no better validation loss. None runs them all.
    callbacks : callable or sequence of callables, optional
        Functions that are given each `Epoch`, such as `Log()` and `Checkpoint(path)`.
    device : str or torch.device, optional
        Where to train, such as "cuda". By default it is where `network` is, or PyTorch's default device.
    seed : int or None
        For the starting weights, the rows held out and the batches. None differs each time.
    verbose : bool or None
        True shows a progress bar at once, False once training has proved long, and None never.
    weights : str or array-like, optional
        Case weights, as a column name or an array.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    n_jobs : int or None
        PyTorch's threads, for a `network` of your own. The last digits may then depend on their number.

    Returns
    -------
    SurvnetFit
        It has `summary`, `plot`, `predict`, `curves`, `history`, `importance` and `save`.

    See Also
    --------
    survboost : Boosted trees, with many of the same losses.
    survstat.nn.SurvivalLoss : The losses, for a training loop of your own.

    References
    ----------
    Faraggi, D. and Simon, R. (1995). A neural network model for survival data. Statistics in Medicine 14, 73-82.

    Biganzoli, E., Boracchi, P., Mariani, L. and Marubini, E. (1998). Feed forward neural networks for the analysis of
    censored survival data: a partial logistic regression approach. Statistics in Medicine 17, 1169-1186.

    Lee, C., Zame, W. R., Yoon, J. and van der Schaar, M. (2018). DeepHit: a deep learning approach to survival analysis
    with competing risks. AAAI Conference on Artificial Intelligence.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survnet("Surv(time, status) ~ karno + age", veteran, epochs=2)  # only two, to be quick
    >>> fit.curves({"karno": [60], "age": [60]}).survival([30, 180]).round(1)
    array([[0.7, 0.2]])
    """
    require("torch", "survnet")
    from survstat.nn.net.options import SurvnetOptions
    from survstat.nn.net.training import fit_network

    spec = NetworkLossSpec.named(loss)
    loss_options = spec.read(call.arguments)
    frame = call.read(label=f"survnet(loss={spec.name!r})")
    check_magnitude(frame.matrix, frame.design.names)
    return fit_network(frame, call.fill(SurvnetOptions, spec=spec), loss_options, call.text)
