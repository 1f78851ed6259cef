"""What the fitters that take random effects share: reading the terms, refusing what cannot be done, and the results."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from survstat._util.errors import FormulaError, InputError, warn
from survstat._util.threads import serial_blas
from survstat.data.rows import codes_of
from survstat.fitting.frames import Frames
from survstat.formula import Design, ModelFrame
from survstat.formula.coding import has_blank
from survstat.formula.evaluate import evaluate
from survstat.formula.functions.random import read_random_term
from survstat.linear.effects import RandomTerm
from survstat.optimize.levels import Levels
from survstat.optimize.likelihood import PenalisedFit
from survstat.optimize.mixed import Effects, MixedFit, MixedLikelihood, fit_mixed
from survstat.results.random import NO_EFFECTS, RandomEffect, RandomEffects
from survstat.results.variance import has_sampling_weights


class WithEffects(NamedTuple):
    """A fit with the formula's random terms. If it has none that vary, `mixed` and `levels` are None."""

    fit: PenalisedFit
    effects: RandomEffects = NO_EFFECTS
    mixed: MixedFit | None = None
    levels: Levels | None = None


def refuse_random_terms(design: Design, obstacles: Mapping[str, object]) -> None:
    """Refuse the design's random terms, if it has any, with the first of the `obstacles` that is true."""
    for obstacle, present in obstacles.items():
        if present and design.random_terms:
            raise InputError(f"a random effect, such as {design.random_terms[0]}, cannot be used with {obstacle}")


def robust_with_random_terms(frames: Frames, robust: bool | None) -> bool | None:
    """A fitter's argument `robust`, which random terms make False, since they model the dependence themselves."""
    if not frames.design.random_terms:
        return robust
    refuse_random_terms(frames.design, {"a Dask DataFrame": not frames.parts.in_memory})
    refuse_random_terms(
        frames.design,
        {"cluster() or robust=True, which allow for dependence in another way": robust or frames.parts.block.cluster},
    )
    if robust is None and has_sampling_weights(frames):
        warn(
            "with random effects, weights count as numbers of rows, so their scale bears on the variances and the "
            "standard errors. Give robust=False if that is meant"
        )
    return False


def read_random_terms(frame: ModelFrame) -> list[RandomTerm]:
    """The formula's random terms, checked against the rows."""
    assert frame.scope is not None
    terms: dict[str, RandomTerm] = {}
    for label in frame.design.random_terms:
        levels = frame.design.codings[label].levels
        term = read_random_term(frame.design.expanded.variables[label], frame.scope, evaluate, len(levels))
        if len(levels) < 2 and not term.is_null:
            raise InputError(
                f"{label} has only one group in the rows used ({levels[0]}), but a random effect needs several: "
                "remove it from the formula"
            )
        if has_blank(levels):
            raise InputError(f"{label} has blank text in some rows, which would count as one group: make it missing")
        if term.name in terms:
            raise FormulaError(f"{terms[term.name].label} and {label} have the same groups: remove one")
        terms[term.name] = term
    return list(terms.values())


def add_random_effects(
    frame: ModelFrame,
    plain: PenalisedFit,
    likelihood: MixedLikelihood,
    maxit: int,
    *,
    baseline: bool,
    order: np.ndarray | slice = slice(None),
) -> WithEffects:
    """Refit with the formula's random terms, starting from the `plain` fit.

    A model with a `baseline` has one for each stratum, in place of an intercept. It holds its rows in this `order`.
    """
    terms = read_random_terms(frame)
    varying = [term for term in terms if not term.is_null]
    if not varying:
        nothing = tuple(_null_effect(term, frame, plain) for term in terms)
        return WithEffects(plain, RandomEffects(terms=nothing, integrated_loglik=plain.loglik))
    codes = [np.asarray(codes_of(frame.factor(term.label)), dtype=np.intp)[order] for term in varying]
    levels = Levels(varying, codes, frame.stratum_codes()[order] if baseline else None)
    with serial_blas(), np.errstate(all="ignore"):
        mixed = fit_mixed(likelihood, levels, plain, maxit)
    shown = np.repeat([term.sparse is False for term in varying], levels.sizes)
    found = {}
    for term, span, estimates in zip(varying, levels.spans, mixed.effects, strict=True):
        covariance = None
        if mixed.among is not None and term.sparse is False:
            with_parameters = -mixed.regression[span] @ mixed.fit.optimum.covariance
            covariance = np.hstack([with_parameters, mixed.among[span][:, shown]])
        found[term] = _named(term, estimates, covariance)
    is_test = not plain.penalty and mixed.fit.optimum.converged and all(term.method == "likelihood" for term in terms)
    effects = RandomEffects(
        terms=tuple(found.get(term) or _null_effect(term, frame, plain) for term in terms),
        integrated_loglik=mixed.integrated_loglik,
        gain=mixed.integrated_loglik - plain.loglik if is_test and likelihood.is_true else math.nan,
    )
    return WithEffects(mixed.fit, effects, mixed, levels)


def _named(term: RandomTerm, estimates: Effects, covariance: np.ndarray | None = None) -> RandomEffect:
    return RandomEffect(
        label=term.label, name=term.name, distribution=term.distribution, covariance=covariance, **estimates._asdict()
    )


def _null_effect(term: RandomTerm, frame: ModelFrame, plain: PenalisedFit) -> RandomEffect:
    count = len(frame.design.codings[term.label].levels)
    slopes = np.zeros((count + 1, len(plain.optimum.parameters)))
    return _named(term, Effects(0.0, 0.0, np.zeros(count), np.zeros(count), np.zeros(count + 1), slopes))
