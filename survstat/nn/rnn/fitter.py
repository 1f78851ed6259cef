"""`survrnn`: from an event log to a model of the time until each user returns."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import choice, generator
from survstat._util.errors import InputError, Note, holding_warnings, warn
from survstat.data.surv import Surv
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import check_response
from survstat.learners.heads import ParametricHead, Targets
from survstat.models.survreg.families import FAMILIES
from survstat.nn.rnn.fit import ReturnFit
from survstat.nn.rnn.gaps import DISTS, gap_scores, head_of, time_unit
from survstat.nn.rnn.log import Columns
from survstat.nn.rnn.network import Architecture, Recurrent, SessionLoss, Stretches, train_on_sessions
from survstat.nn.rnn.problem import Problem
from survstat.nn.training.autograd import head_loss
from survstat.nn.training.callbacks import Callback
from survstat.nn.training.fit import own_module
from survstat.nn.training.prescored import held_out_concordance
from survstat.nn.training.runtime import device_of, seeded
from survstat.nn.training.trainer import Run, Schedule
from survstat.results.fit import Env
from survstat.results.rows import Counts, Training

Given = Mapping[str, Any]  # `survrnn`'s arguments, which its baselines share
_CLIP = 5.0
_STEEPEST = 50  # the most that a fixed shape may add to the log hazard over a gap


def survrnn(
    formula: str,
    data: Any,
    *,
    user: str,
    time: str,
    end: Any = None,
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
    weights: Any = None,
    subset: Any = None,
    env: Env = None,
    device: Any = None,
    seed: int | None = 0,
    verbose: bool | None = False,
) -> ReturnFit:
    """Fit a recurrent network for the gap from each session to the user's next, after Grob et al. (2018).

    After each session the network gives the distribution of the gap. Each user's last gap is censored at `end`.

    Args:
        formula: The features of a row, with nothing before the ~. The timing of sessions is always an input, so
            "~ 1" will do.
        data: The log, in any order. A user's rows with the same time are one session, with their mean features.
        user, time: Its columns. Times are numbers or dates; gaps between dates are in days.
        end: When observation ends; by default, with the log. Later rows play no part.
        duration: A column of the sessions' lengths, if gaps are to run from their ends.
        dist: The family of the gaps: "gompertz", "lognormal" or "piecewise". By default a network is trained for each,
            and the one with the best likelihood on the held-out users is kept.
        shape: Of Gompertz's hazard, exp(score + shape * gap). "varying" has the network give it. "shared" learns one
            for all, and a number fixes it, per unit of time; these two imply that family.
        hidden, layers: The units in each layer, and the number of LSTM layers.
        history: The network reads at least this many earlier sessions, if there are as many, and under twice as many.
        network: A module in the place of the LSTM, from sequences x sessions x `hidden` to the same. It is copied.
        dropout: Of the recurrent layer's outputs.
        batch_size: The sequences in a step. By default a sixteenth of them, kept from 16 to 256.
        validation: The share of users who are held out to decide when to stop.
        epochs, learning_rate, weight_decay, patience, callbacks, verbose: As in `Schedule`.
        weights: Case weights, for the gaps that follow the rows. A session of weight 0 is still read as history.
        subset: The rows that make up the log.
        env: Outside variables and functions that the formula names.
        device: Where PyTorch trains.
        seed: For the split, the starting weights and the batches.
    """
    given = dict(locals())
    random = generator(seed)
    dists = _families(dist, sizes_of(given))
    problem = problem_of(given, random)
    if len(dists) > 1 and problem.frame.y.upper.min() == 0:  # as when a session lasts until the next
        dists = [name for name in dists if "event at 0" in FAMILIES[name].takes]
    if len(dists) == 1:
        return _fit(problem, given, dists[0], random, callbacks)
    best = min((_trial(problem, given, name, copy.deepcopy(random)) for name in dists), key=lambda trial: trial.loss)
    if callbacks:  # which are to see one training, that of the fit that is returned
        return _fit(problem, given, best.fit.dist, random, callbacks)
    for note in best.notes:
        warn(*note)
    return best.fit


def _families(dist: str | None, sizes: Architecture) -> list[str]:
    """Those to choose from."""
    if sizes.shape == "varying":
        return list(DISTS) if dist is None else [choice("dist", dist, DISTS)]
    if dist not in (None, "gompertz"):
        raise InputError(f"shape is for dist='gompertz', not {dist!r}")
    return ["gompertz"]


class _Trial(NamedTuple):
    fit: ReturnFit
    loss: float  # of the held-out users' gaps, or of all if none is held out
    notes: list[Note]  # its warnings


def _trial(problem: Problem, given: Given, dist: str, random: np.random.Generator) -> _Trial:
    with holding_warnings() as notes:
        fit = _fit(problem, given, dist, random, ())
    held_out = problem.held_out[problem.frame.rows]
    rows = np.flatnonzero(held_out) if held_out.any() else np.arange(len(held_out))
    scores = np.ascontiguousarray(fit._rows("the choice of a family").extra["scores"][rows].T)
    loss = fit._head.loss(Targets.of(problem.frame).take(rows))(scores)[0]
    return _Trial(fit, np.inf if np.isnan(loss) else loss, notes)


def _fit(problem: Problem, given: Given, dist: str, random: np.random.Generator, callbacks: Any) -> ReturnFit:
    """Train the network for one family."""
    sizes = sizes_of(given)
    sessions = problem.sessions
    frame = problem.frame
    unit = problem.unit
    check_response(frame.y, "survrnn", FAMILIES[dist].takes)
    head = head_of(dist, Targets.of(frame))
    targets = Targets(Surv(sessions.gaps.time / time_unit(head, unit), sessions.gaps.event), problem.weights)
    start, steps = _start(head, targets.take(np.flatnonzero((problem.weights > 0) & ~problem.held_out)), sizes, unit)
    module = build_network(problem, given, start, steps, int(sizes.shape != "varying"), random)
    module.shared.requires_grad_(sizes.shape == "shared")

    def fit_of(run: Run) -> ReturnFit:
        trained = copy.deepcopy(module).cpu().double().eval()
        outputs = Stretches.of(sessions.turn, sizes.history).outputs(trained, problem.inputs)
        scores = gap_scores(head, outputs, unit)[frame.rows]
        held_out = np.flatnonzero(problem.held_out[frame.rows])
        return ReturnFit(
            call=describe_call(survrnn, given),
            counts=Counts.of(frame),
            converged=run.converged,
            design=frame.design,
            network=trained,
            validation_concordance=held_out_concordance(Targets.of(frame), head.risk(scores.T), held_out),
            n_users=len(sessions.users),
            horizon=sessions.end - float(sessions.start.min()),
            _training=replace(Training.of(frame), extra={"scores": scores}),
            _run=run,
            _head=head,
            _scaling=problem.scaling,
            _columns=Columns(given["user"], given["time"], given["duration"]),
            _sizes=sizes,
            _unit=unit,
            _dates=sessions.clock.dates,
            _own=given["network"] is not None,
        )

    def loss(outputs: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return head_loss(head, outputs, targets.take(rows))

    options = {"random": random, "snapshot": fit_of, "label": f"survrnn, {dist}"}
    return fit_of(train_network(module, problem, {**given, "callbacks": callbacks}, loss, problem.weights, **options))


def sizes_of(given: Given) -> Architecture:
    if given["network"] is not None and given["layers"] != 1:
        raise InputError("layers has no meaning with network, which takes the place of the LSTM")
    return Architecture(**{field.name: given[field.name] for field in fields(Architecture)})


def problem_of(given: Given, random: np.random.Generator) -> Problem:
    options = {name: given[name] for name in ("formula", "data", "end", "weights", "subset", "env", "validation")}
    return Problem.of(columns=Columns(given["user"], given["time"], given["duration"]), random=random, **options)


def build_network(
    problem: Problem, given: Given, start: np.ndarray, steps: np.ndarray, shared: int, random: np.random.Generator
) -> Recurrent:
    own = None if given["network"] is None else own_module(given["network"]).float()
    place = device_of(given["device"])
    with seeded(random, place):
        module = Recurrent(problem.x.shape[1], sizes_of(given), start, steps, shared, own).to(place)
        if own is not None:
            module.require_causal()
    return module


def train_network(
    module: Recurrent, problem: Problem, given: Given, loss: SessionLoss, weights: np.ndarray, **options: Any
) -> Run:
    """Train on the sessions whose `weights` are above 0. `options` are the trainer's."""
    stretches = Stretches.of(problem.sessions.turn, sizes_of(given).history)
    size = given["batch_size"]
    schedule = Schedule(
        batch_size=int(np.clip(len(stretches.first) // 16, 16, 256)) if size is None else size,
        clip=_CLIP,
        averaging=2,
        **{
            name: given[name]
            for name in ("epochs", "learning_rate", "weight_decay", "patience", "callbacks", "verbose")
        },
    )
    return train_on_sessions(module, problem.inputs, stretches, loss, weights, problem.held_out, schedule, **options)


def _start(head: ParametricHead, targets: Targets, sizes: Architecture, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """The scores that fit without inputs, and for each a change that matters."""
    if head.dist != "gompertz":
        start = head.start(targets)
        return start, head.units(targets, start)
    gaps = targets.y.time
    weights = targets.case_weights
    steps = np.array([1, 1 / np.sqrt(np.average(gaps**2, weights=weights))])
    if isinstance(sizes.shape, str):
        return head.start(targets), steps
    shape = sizes.shape * unit
    if shape * gaps.max() > _STEEPEST:
        raise InputError(
            f"shape is per unit of time, and must be under {_STEEPEST / gaps.max() / unit:.3g} for these gaps"
        )
    exposure = weights @ head.curves(np.array([[0], [shape]]), pd.RangeIndex(1)).cumhaz(gaps)[0]
    return np.array([np.log(weights @ targets.y.event / exposure), shape]), steps
