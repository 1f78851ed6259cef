"""`survnet`'s defaults, and its steps from a model frame to a fit."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from survstat._util.arguments import flag, generator, number, whole
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.threads import serial_blas, thread_count
from survstat.data.holdout import canonical_order, validation_folds
from survstat.formula import ModelFrame
from survstat.learners.heads import CoxHead, Network, Targets
from survstat.nn.breaks import check_learnable, make_head, placement
from survstat.nn.net.features import Features, Link
from survstat.nn.net.fit import SurvnetFit, scores_of
from survstat.nn.net.objective import EnsembleObjective, Split
from survstat.nn.net.scorer import Architecture, Scorer
from survstat.nn.training.fit import own_module
from survstat.nn.training.inputs import split_rows, validation_share
from survstat.nn.training.runtime import device_of, seeded
from survstat.nn.training.trainer import Run, Schedule, train
from survstat.results.rows import Counts, Training

_FOLDS = 5
_FIFTH = slice(4, None, 5)
_MANY_ROWS = 50_000  # beyond these, one network does as well as five


def _with_defaults(given: Mapping[str, Any], frame: ModelFrame, use: Network) -> dict[str, Any]:
    """The arguments, with a value for each that was left to the data."""
    n = len(frame.y)
    own = given["network"] is not None
    plain = own or given["hidden"] is not None
    batch = min(max(n // 16, 64), 256) if n <= _MANY_ROWS else min(n // 200, 1024)
    defaults = {
        "hidden": (64, 64),
        "activation": "relu",
        "dropout": 0.0 if plain else 0.2,
        "ramps": 0 if plain else 5,
        "ensemble": 1 if plain or n > _MANY_ROWS else _FOLDS,
        "batch_size": batch,
        "learning_rate": 0.003,
        "weight_decay": 0.0 if plain else min(16 * batch / n, 1),  # no more in an epoch, however long
        **use.defaults,
    } | ({"hidden": ()} if own else {})
    return {**given, **{name: value for name, value in defaults.items() if given[name] is None}}


def _splits(frame: ModelFrame, validation: float | str, members: int, random: np.random.Generator) -> list[Split]:
    """Nothing is held out unless every member would have events to fit, and some member events to be judged by."""
    order = canonical_order(frame)
    event = frame.y.event
    if validation == "auto":
        folds = validation_folds(frame, max(members, _FOLDS * (1 + (len(order) > _MANY_ROWS))), random)[order]
        splits = [Split(order[folds != member], order[folds == member]) for member in range(members)]
    else:
        splits = [Split(*split_rows(frame, validation, random)) for _ in range(members)] if validation else []
    if all(event[rows].any() and len(held) for rows, held in splits) and any(event[held].any() for _, held in splits):
        return splits
    if validation and validation != "auto":
        warn(f"survnet holds out no rows, since validation={validation:g} would leave one part without events")
    return [Split(order, order[:0])] * members


def _hazard_ratios(frame: ModelFrame, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Of `rows`, by a brief Cox network. Without them, the frail leaving first would look like a falling hazard."""
    split = Split(np.delete(rows, _FIFTH), rows[_FIFTH])  # the main network's held-out rows must not stop this one
    head = CoxHead()
    targets = Targets.of(frame)
    features = Features.of(frame.x[split[0]], None, 0)
    link = Link.of(head, targets, "free")
    scorer = Scorer(Architecture(hidden=(32,)), features.width, 1, 1)
    objective = EnsembleObjective(scorer, features, link, head, frame.x, targets, None, [split], 0, random)
    plan = Schedule(epochs=20, batch_size=max(len(rows) // 40, 64), learning_rate=0.01, patience=3, verbose=None)
    train(
        scorer,
        objective.batch_loss,
        objective.slots,
        objective.validation_loss if len(split[1]) else None,
        plan,
        random=random,
    )
    scores = scores_of(scorer, features, link, frame.x[rows])[0]
    return np.exp((scores - np.median(scores)).clip(-8, 8))


@torch.inference_mode(False)  # in which a module of the user's would silently get no gradient
def fit_network(
    frame: ModelFrame, use: Network, of_loss: Mapping[str, Any], given: Mapping[str, Any], call: str
) -> SurvnetFit:
    options = _with_defaults(given, frame, use)
    targets = Targets.of(frame)
    trunk = None if given["network"] is None else own_module(given["network"])
    shape = Architecture(
        **{name: options[name] for name in ("hidden", "activation", "dropout", "ensemble")},
        causes=max(len(frame.y.causes), 1) if use.by_cause else 1,
        own=trunk is not None,
    )
    for name in ("activation", "dropout"):
        if given[name] and not shape.hidden:
            raise InputError(f"{name} is for the layers of hidden, but there are none")
    if smoothing := number("smoothing", given["smoothing"], least=0):
        use.require("smoothing", lambda other: other.smoothing)
    if (shared := flag("shared_shape", given["shared_shape"])) and not use.shared_shape:
        raise InputError(f"loss={use.name!r} has no form with shared_shape")
    if learn := placement(of_loss.get("breaks")) == "learn":
        check_learnable(targets)
    ramps = whole("ramps", options["ramps"], least=0, most=64)
    threads = thread_count(given["n_jobs"])
    threads = threads if shape.own else 1  # our own layers are too small to gain from more
    held_by = next(trunk.parameters(), None) if trunk is not None and given["device"] is None else None
    device = device_of(given["device"] if held_by is None else held_by.device)
    random = generator(given["seed"])

    linear = not shape.hidden and trunk is None
    validation = given["validation"]
    if not (isinstance(validation, str) and validation == "auto"):
        validation = validation_share(validation)
    elif linear and use.regression:
        validation = 0
    splits = _splits(frame, validation, shape.ensemble, random)
    validated = bool(len(splits[0][1]))
    plan = Schedule(
        **{name: options[name] for name in ("batch_size", "learning_rate", "weight_decay", "callbacks", "verbose")},
        epochs=(500 if validated else 30) if given["epochs"] is None else given["epochs"],
        patience=given["patience"],
        tolerance=1e-4,
        averaging=2,
    )
    if plan.batch_size == 1 and use.compares_rows:
        raise InputError(f"batch_size must be at least 2, since loss={use.name!r} compares the rows of a batch")
    exact = linear and not validated and not plan.weight_decay and use.has_optimum
    # An ensemble fits every row, and its members need one grid. Each still starts from its own rows, in the objective.
    rows = splits[0][0] if shape.ensemble == 1 else canonical_order(frame)
    seen = targets.take(rows)

    with seeded(random, device, threads), serial_blas():
        head = make_head(use, of_loss, seen, _hazard_ratios(frame, rows, random) if learn else None)
        shape = replace(shape, bins=head.runs.shape[1] * use.time_input)
        features = Features.of(frame.x[rows], seen.weights, ramps)
        link = Link.of(head, seen, "shared" if shared else "free" if exact or shape.bins else "smooth")
        scorer = Scorer(shape, features.width, link.basis.shape[1], head.size, trunk).to(device)
        parts = (features, link, head, frame.x, targets, frame.offset, splits, smoothing, random)
        objective = EnsembleObjective(scorer, *parts)

        def fit_of(run: Run) -> SurvnetFit:
            # Our own layers predict on the CPU in double precision, so a row's result owes nothing to its batch.
            network = copy.deepcopy(scorer) if trunk is not None else copy.deepcopy(scorer).cpu().double()
            finished = head
            if head.finishes:
                scores = scores_of(network, features, link, frame.x)
                scores[0] += 0 if frame.offset is None else frame.offset
                finished = head.finish(scores, targets)
            return SurvnetFit(
                call=call,
                counts=Counts.of(frame),
                converged=run.converged,
                design=frame.design,
                loss=use.name,
                network=network,
                _training=Training.of(frame),
                _run=run,
                _head=finished,
                _architecture=shape,
                _features=features,
                _link=link,
            )

        validate = objective.validation_loss if validated else None
        with np.errstate(over="ignore", invalid="ignore"):  # the trainer reports a loss that is not finite
            run = train(
                scorer,
                objective.batch_loss,
                objective.slots,
                validate,
                plan,
                random=random,
                snapshot=fit_of,
                label="survnet",
                threads=threads,
            )
            whole_run = run.converged and len(run.losses) == plan.epochs
            if exact and whole_run and not EnsembleObjective(scorer.cpu().double(), *parts).solve():
                warn("survnet did not converge: the model may have more weights than the data fix", ConvergenceWarning)
                run = replace(run, converged=False)
        if validated and whole_run and run.kept == plan.epochs and given["epochs"] is None and plan.patience:
            warn(f"survnet was still improving after {plan.epochs} epochs: raise epochs", ConvergenceWarning)
            run = replace(run, converged=False)
        return fit_of(run)
