"""`survnet`'s steps from a model frame to a fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from survstat._util.arguments import flag, generator, number
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.threads import serial_blas, thread_count
from survstat.data.holdout import canonical_order, validation_folds
from survstat.formula import ModelFrame
from survstat.learners.heads import CoxHead, outcomes_of
from survstat.nn.breaks import check_learnable, make_head, placement
from survstat.nn.net.architecture import DenseArchitecture
from survstat.nn.net.features import InputFeatures, OutputLink
from survstat.nn.net.fit import SurvnetFit
from survstat.nn.net.objective import EnsembleObjective, Split
from survstat.nn.net.options import FOLDS, MANY_ROWS, SurvnetOptions
from survstat.nn.net.scorer import Scorer
from survstat.nn.training.inputs import split_rows, validation_share
from survstat.nn.training.run import Run
from survstat.nn.training.runtime import device_of, seeded
from survstat.nn.training.trainer import Schedule, train
from survstat.nn.training.weights import own_module
from survstat.results.counts import Counts

# The brief Cox network that helps to place breaks
_PILOT_LAYERS = DenseArchitecture(hidden=(32,))
_PILOT_SCHEDULE = Schedule(epochs=20, batch_size=64, learning_rate=0.01, patience=3, verbose=None)
_PILOT_BATCHES = 40  # the most in an epoch
_PILOT_HELD_OUT = slice(4, None, 5)
_MOST_LOG_RATIO = 8  # so that a few rows cannot have all the exposure


def _splits(frame: ModelFrame, validation: float | str, members: int, random: np.random.Generator) -> list[Split]:
    """Nothing is held out unless every member would have events to fit, and some member events to be judged by."""
    order = canonical_order(frame)
    event = frame.y.event
    if validation == "auto":
        least_folds = 2 * FOLDS if len(order) > MANY_ROWS else FOLDS
        folds = validation_folds(frame, max(members, least_folds), random)[order]
        splits = [Split(order[folds != member], order[folds == member]) for member in range(members)]
    else:
        splits = [Split(*split_rows(frame, validation, random)) for _ in range(members)] if validation else []
    can_fit = all(event[split.fitting].any() and len(split.held_out) for split in splits)
    can_judge = any(event[split.held_out].any() for split in splits)
    if can_fit and can_judge:
        return splits
    if validation and validation != "auto":
        warn(f"survnet holds out no rows, since validation={validation:g} would leave one part without events")
    return [Split(order, order[:0])] * members


def _hazard_ratios(frame: ModelFrame, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Of `rows`, by a brief Cox network. Without them, the frail leaving first would look like a falling hazard."""
    # It holds out some of `rows`, since those that judge the main network must not stop this one.
    split = Split(np.delete(rows, _PILOT_HELD_OUT), rows[_PILOT_HELD_OUT])
    head = CoxHead()
    outcomes = outcomes_of(frame)
    features = InputFeatures.of(frame.x[split.fitting], None, 0)
    link = OutputLink.of(head, outcomes, "free")
    scorer = Scorer(_PILOT_LAYERS, features.width, 1, 1)
    objective = EnsembleObjective(scorer, features, link, head, frame, [split], 0, random)
    plan = replace(_PILOT_SCHEDULE, batch_size=max(len(rows) // _PILOT_BATCHES, _PILOT_SCHEDULE.batch_size))
    validation = objective.validation_loss if len(split.held_out) else None
    train(scorer, objective.batch_loss, objective.slots, validation, plan, random=random)
    scores = scorer.trained().scores(features, link, frame.x[rows])[0]
    return np.exp((scores - np.median(scores)).clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO))


def _device(options: SurvnetOptions) -> torch.device:
    """The one that was named; or else that of the user's module; or else PyTorch's default."""
    if options.device is None and options.network is not None:
        for weight in options.network.parameters():
            return device_of(weight.device)
    return device_of(options.device)


def _validation(options: SurvnetOptions, linear: bool) -> float | str:
    """The share of rows to hold out, or "auto" for a fold for each member."""
    if not (isinstance(options.validation, str) and options.validation == "auto"):
        return validation_share(options.validation)
    return 0 if linear and options.spec.regression else "auto"


@torch.inference_mode(False)  # in which a module would silently get no gradient
def fit_network(frame: ModelFrame, options: SurvnetOptions, loss_options: Mapping[str, Any], call: str) -> SurvnetFit:
    """Train the networks. `loss_options` are those of `survnet`'s arguments that go to the loss's head."""
    spec = options.spec
    outcomes = outcomes_of(frame)
    trunk = None if options.network is None else own_module(options.network)
    shape = options.architecture(len(frame), len(frame.y.causes))
    smoothing = number("smoothing", options.smoothing, least=0)
    if smoothing:
        spec.require("smoothing", lambda other: other.smoothing)
    shared_shape = flag("shared_shape", options.shared_shape)
    if shared_shape and not spec.shared_shape:
        raise InputError(f"loss={spec.name!r} has no form with shared_shape")
    learns_breaks = placement(loss_options.get("breaks")) == "learn"
    if learns_breaks:
        check_learnable(outcomes)
    ramps = options.ramps_per_column()
    threads = thread_count(options.n_jobs)
    if not shape.own:  # the built-in layers are too small to gain from more
        threads = 1
    device = _device(options)
    random = generator(options.seed)

    linear = not shape.hidden and not shape.own
    splits = _splits(frame, _validation(options, linear), shape.ensemble, random)
    validated = bool(len(splits[0].held_out))
    plan = options.schedule(len(frame), validated)
    exact = linear and not validated and not plan.weight_decay and spec.has_optimum
    # An ensemble fits every row, and its members need one grid. Each still starts from its own rows, in the objective.
    rows = splits[0].fitting if shape.ensemble == 1 else canonical_order(frame)
    seen = outcomes.take(rows)

    with seeded(random, device, threads), serial_blas():
        head = make_head(spec, loss_options, seen, _hazard_ratios(frame, rows, random) if learns_breaks else None)
        if spec.time_input:
            shape = replace(shape, bins=head.runs.shape[1])
        features = InputFeatures.of(frame.x[rows], seen.weights, ramps)
        if shared_shape:
            link = OutputLink.of(head, seen, "shared")
        else:
            link = OutputLink.of(head, seen, "free" if exact or shape.bins else "smooth")
        scorer = Scorer(shape, features.width, link.basis.shape[1], head.size, trunk).to(device)

        def objective_of(module: Scorer) -> EnsembleObjective:
            return EnsembleObjective(module, features, link, head, frame, splits, smoothing, random)

        def fit_of(run: Run) -> SurvnetFit:
            network = scorer.trained()
            finished = head
            if head.finishes:
                scores = network.scores(features, link, frame.x)
                if frame.offset is not None:
                    scores[0] += frame.offset
                finished = head.finish(scores, outcomes)
            return SurvnetFit(
                call=call,
                counts=Counts.of(frame),
                converged=run.converged,
                design=frame.design,
                loss=spec.name,
                _network=network,
                _training=frame.detached(),
                _run=run,
                _head=finished,
                _architecture=shape,
                _features=features,
                _link=link,
            )

        objective = objective_of(scorer)
        with np.errstate(over="ignore", invalid="ignore"):  # the trainer reports a loss that is not finite
            run = train(
                scorer,
                objective.batch_loss,
                objective.slots,
                objective.validation_loss if validated else None,
                plan,
                random=random,
                snapshot=fit_of,
                label="survnet",
                threads=threads,
                shuffle=objective.shuffle,
            )
            ran_every_epoch = run.converged and len(run.losses) == plan.epochs
            if exact and ran_every_epoch and not objective_of(scorer.cpu().double()).solve():
                warn("survnet did not converge: the model may have more weights than the data fix", ConvergenceWarning)
                run = replace(run, converged=False)
        was_to_stop_early = validated and options.epochs is None and plan.patience is not None
        if was_to_stop_early and ran_every_epoch and run.kept == plan.epochs:
            warn(f"survnet was still improving after {plan.epochs} epochs: raise epochs", ConvergenceWarning)
            run = replace(run, converged=False)
        return fit_of(run)
