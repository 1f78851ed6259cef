"""`survrnn`: from an event log to a model of the time until each user returns."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import choice, generator
from survstat._util.errors import InputError, Note, holding_warnings, warn
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import check_response
from survstat.fitting.declaration import Call, Declaration
from survstat.learners.heads import (
    ParametricHead,
    case_weights,
    outcome_rows,
    outcomes_of,
)
from survstat.models.survreg.families import FAMILIES
from survstat.nn.rnn.fit import ReturnFit
from survstat.nn.rnn.gaps import DISTS, gap_scores, head_of, time_unit
from survstat.nn.rnn.training import SessionTrainer
from survstat.nn.training.autograd import head_loss
from survstat.nn.training.callbacks import Callback
from survstat.nn.training.prescored import held_out_concordance, scores_in
from survstat.nn.training.run import Run
from survstat.results.counts import Counts
from survstat.results.fit import Env

if TYPE_CHECKING:
    from survstat.nn.rnn.log import Moment

_STEEPEST = 50  # the most that a fixed shape may add to the log hazard over a gap, which keeps single precision finite


@Declaration(
    left_side=False,
    columns=dict.fromkeys(("user", "time", "duration"), RowArgument("unread")),
    cluster_by=lambda arguments: arguments["user"],
    keep_missing="any",
    indivisible="an event log cannot be divided or resampled by rows, since a row's outcome is the time of the user's "
    "next: compare survrnn's settings with survstat.nn.backtest_returns, or evaluate a fit on other users",
)
def survrnn(
    call: Call,
    formula: str,
    data: Data,
    *,
    user: str,
    time: str,
    end: Moment | None = None,
    duration: str | None = None,
    dist: str | None = None,
    shape: str | float = "varying",
    hidden: int = 32,
    layers: int = 1,
    history: int = 32,
    network: torch.nn.Module | None = None,
    dropout: float = 0.2,
    epochs: int = 100,
    batch_size: int | None = None,
    learning_rate: float = 0.005,
    weight_decay: float = 0.0,
    validation: float | None = 0.2,
    patience: int | None = 8,
    callbacks: Sequence[Callback] | Callback | None = (),
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    device: torch.device | str | None = None,
    seed: int | None = 0,
    verbose: bool | None = False,
) -> ReturnFit:
    """Fit a recurrent network for the gap from each session to the user's next.

    After each session the network gives the distribution of the gap. Each user's last gap is censored at `end`.

    Parameters
    ----------
    formula : str
        The features of a row, with nothing before the ~. The timing of sessions is always an input, so "~ 1" will do.
    data : DataFrame
        The log, in any order. A user's rows with the same time are one session, with their mean features.
    user, time : str
        Its columns. Times are numbers or dates; gaps between dates are in days.
    end : number, date or str, optional
        When observation ends; by default, with the log. Later rows play no part.
    duration : str, optional
        A column of the sessions' lengths, as timedeltas or as numbers in the unit of the gaps. Gaps then run from the
        sessions' ends.
    dist : {"gompertz", "lognormal", "piecewise"}, optional
        The family of the gaps. By default a network is trained for each, and the one with the best likelihood on the
        held-out users is kept.
    shape : "varying", "shared" or float
        Of Gompertz's hazard, exp(score + shape * gap). "varying" has the network give it. "shared" learns one for all,
        and a number fixes it, per unit of time; these two imply that family.
    hidden, layers : int
        The units in each layer, and the number of LSTM layers.
    history : int
        The network reads at least this many earlier sessions, if there are as many, and under twice as many.
    network : torch.nn.Module, optional
        A layer in the place of the LSTM, from sequences x sessions x `hidden` to the same, such as
        `torch.nn.GRU(32, 32, batch_first=True)`. It is copied. One that looks ahead is refused.
    dropout : float
        The share of the recurrent layer's outputs that each training step leaves out.
    epochs : int
        The most times that every session is used.
    batch_size : int, optional
        The sequences in a step. By default it is a sixteenth of them, from 16 to 256.
    learning_rate, weight_decay : float
        AdamW's step size, and its decay of the weight matrices.
    validation : float or None
        The share of users who are held out to decide when to stop.
    patience : int or None
        Stop after this many epochs with no better validation loss. None runs them all.
    callbacks : callable or sequence of callables, optional
        Functions that are given each `Epoch`, such as `Log()` and `Checkpoint(path)`.
    weights : str or array-like, optional
        Case weights, for the gaps that follow the rows. A session of weight 0 is still read as history.
    subset : str or array-like, optional
        The rows that make up the log, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    device : str or torch.device, optional
        Where PyTorch trains.
    seed : int or None
        For the split, the starting weights and the batches.
    verbose : bool or None
        True shows a progress bar at once, False once training has proved long, and None never.

    Returns
    -------
    ReturnFit
        It has `forecast` and `wait_curves` by user, `curves` and `predict` by row, `summary` and `save`.

    See Also
    --------
    backtest_returns : Its scores on a later window, beside three baselines.
    simulate_visits : A log with a known signal.

    Notes
    -----
    A date without a time of day is its first moment. To merge a day's rows into one session, use `dt.floor("D")`. An
    `end` or `now` without a time zone is in the log's, which is UTC for times in text or without a zone. Rows after it
    play no part, not even in knots or levels.

    A missing feature is replaced by its training mean, since dropping the row would join two gaps.

    References
    ----------
    Grob, G. L., Cardoso, A., Liu, C. H. B., Little, D. A. and Chamberlain, B. P. (2018). A recurrent neural network
    survival model: predicting web user return time. ECML PKDD.

    Examples
    --------
    >>> import survstat as ss
    >>> log = ss.nn.simulate_visits(20)
    >>> fit = ss.nn.survrnn("~ rating", log, user="user", time="time", dist="gompertz", hidden=4, epochs=2)
    >>> fit.forecast(log, within=30).columns.tolist()
    ['last_seen', 'absence', 'wait', 'gap', 'median_wait', 'p_return']
    """
    random = generator(seed)
    trainer = SessionTrainer.of(call, random)
    dists = _families(dist, trainer)
    if len(dists) == 1:
        return _fit(trainer, dists[0], random, call.text)
    trials = [_trial(trainer.without_callbacks(), name, copy.deepcopy(random), call.text) for name in dists]
    best = min(trials, key=lambda trial: trial.loss)
    if callbacks:  # which are to see one training, that of the fit that is returned
        return _fit(trainer, best.fit.dist, random, call.text)
    for note in best.notes:
        warn(*note)
    return best.fit


def _families(dist: str | None, trainer: SessionTrainer) -> list[str]:
    """Those to choose from."""
    if trainer.sizes.shape != "varying":
        if dist not in (None, "gompertz"):
            raise InputError(f"shape is for dist='gompertz', not {dist!r}")
        return ["gompertz"]
    if dist is not None:
        return [choice("dist", dist, DISTS)]
    if trainer.log.frame.y.upper.min() == 0:  # as when a session lasts until the next
        return [name for name in DISTS if "event at 0" in FAMILIES[name].takes]
    return list(DISTS)


class _Trial(NamedTuple):
    fit: ReturnFit
    loss: float  # of the held-out users' gaps, or of all if none is held out
    notes: list[Note]  # its warnings


def _trial(trainer: SessionTrainer, dist: str, random: np.random.Generator, call: str) -> _Trial:
    with holding_warnings() as notes:
        fit = _fit(trainer, dist, random, call)
    rows = fit._rows("the choice of a family")
    held_out = trainer.log.held_out[trainer.log.frame.rows]
    if held_out.any():
        rows = rows.take(np.flatnonzero(held_out))
    loss = fit._head.loss(rows)(scores_in(rows))[0]
    return _Trial(fit, np.inf if np.isnan(loss) else loss, notes)


def _fit(trainer: SessionTrainer, dist: str, random: np.random.Generator, call: str) -> ReturnFit:
    """Train the network for one family."""
    log = trainer.log
    shape = trainer.sizes.shape
    sessions = log.sessions
    frame = log.frame
    check_response(frame.y, "survrnn", FAMILIES[dist].takes)
    head = head_of(dist, frame)
    outcomes = outcome_rows(Surv(sessions.gaps.time / time_unit(head, log.unit), sessions.gaps.event), log.weights)
    start, steps = _start(head, outcomes.take(np.flatnonzero((log.weights > 0) & ~log.held_out)), shape, log.unit)
    module = trainer.new_network(start, steps, 0 if shape == "varying" else 1, random)
    module.shared.requires_grad_(shape == "shared")

    def fit_of(run: Run) -> ReturnFit:
        trained = copy.deepcopy(module).cpu().double().eval()
        scores = gap_scores(head, trainer.outputs(trained), log.unit)[frame.rows]
        held_out = np.flatnonzero(log.held_out[frame.rows])
        return ReturnFit(
            call=call,
            counts=Counts.of(frame),
            converged=run.converged,
            design=frame.design,
            network=trained,
            validation_concordance=held_out_concordance(outcomes_of(frame), head.risk(scores.T), held_out),
            n_users=len(sessions.users),
            horizon=sessions.end - float(sessions.start.min()),
            _training=frame.detached().with_columns(scores=scores),
            _run=run,
            _head=head,
            _scaling=log.scaling,
            _columns=log.columns,
            _sizes=trainer.sizes,
            _unit=log.unit,
            _dates=sessions.clock.dates,
            _own=trainer.own is not None,
        )

    def loss(outputs: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return head_loss(head, outputs, outcomes.take(rows))

    return fit_of(trainer.train(module, loss, log.weights, random, f"survrnn, {dist}", fit_of))


def _start(head: ParametricHead, outcomes: Rows, shape: str | float, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """The scores that fit without inputs, and for each a change that matters."""
    if head.dist != "gompertz":
        start = head.start(outcomes)
        return start, head.units(outcomes, start)
    gaps = outcomes.y.time
    weights = case_weights(outcomes)
    steps = np.array([1, 1 / np.sqrt(np.average(gaps**2, weights=weights))])
    if isinstance(shape, str):
        return head.start(outcomes), steps
    shape *= unit
    if shape * gaps.max() > _STEEPEST:
        raise InputError(
            f"shape is per unit of time, and must be under {_STEEPEST / gaps.max() / unit:.3g} for these gaps"
        )
    exposure = weights @ head.curves(np.array([[0], [shape]]), pd.RangeIndex(1)).cumhaz(gaps)[0]
    return np.array([np.log(weights @ outcomes.y.event / exposure), shape]), steps
