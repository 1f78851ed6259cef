"""A parametric likelihood with random effects in its location. See "survreg" in docs/methods/random-effects.md."""

from dataclasses import replace

import numpy as np

from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.fitting.random import WithEffects, add_random_effects, read_random_terms
from survstat.formula import ModelFrame
from survstat.linear.blocks import RowChoice
from survstat.models.survreg.families import Entry
from survstat.models.survreg.layout import ParameterLayout
from survstat.models.survreg.problem import loss_of
from survstat.models.survreg.sums import Centring
from survstat.optimize.levels import Curvature, Levels
from survstat.optimize.likelihood import PenalisedFit
from survstat.optimize.mixed import MixedLikelihood
from survstat.results.random import EffectErrors


def add_effects(
    frame: ModelFrame, entry: Entry, layout: ParameterLayout, plain: PenalisedFit, maxit: int
) -> WithEffects:
    """`add_random_effects`, fitted with the far columns centred, and reported for the columns as they were given."""
    for term in read_random_terms(frame):
        if term.distribution == "gamma" and not entry.distribution.positive:
            raise InputError(
                f"{term.label} multiplies the time, which this family does not take the logarithm of: "
                f"use (1 | {term.name}), or a family of positive times"
            )
    centring = Centring(layout)
    start = plain.optimum._replace(parameters=centring.for_centred(plain.optimum.parameters))
    model = _MixedSurvreg(entry, frame, centring.applied_to(layout))
    found = add_random_effects(frame, plain._replace(optimum=start), model, maxit, baseline=False)
    if found.mixed is None:
        return found._replace(fit=plain)
    optimum = found.fit.optimum
    optimum = optimum._replace(
        parameters=centring.for_given(optimum.parameters), covariance=centring.covariance_for_given(optimum.covariance)
    )
    to_centred = centring.for_centred(np.eye(layout.size))
    effects = []
    for effect in found.effects:
        covariance = effect.covariance
        if covariance is not None:
            covariance = np.hstack([centring.for_given(covariance[:, : layout.size].T).T, covariance[:, layout.size :]])
        effects.append(replace(effect, slopes=effect.slopes @ to_centred, covariance=covariance))
    return WithEffects(found.fit._replace(optimum=optimum), replace(found.effects, terms=tuple(effects)))


def covariance_with_effects(
    layout: ParameterLayout, covariance: np.ndarray, errors: EffectErrors, rows: RowChoice
) -> np.ndarray:
    """`layout.covariance`, with what the errors of the rows' random effects add to their locations."""
    result = layout.covariance(covariance, rows)
    slopes = errors.slopes[rows]
    with_parameters = -slopes @ covariance
    for component, span in layout.take(rows).spans:
        own = with_parameters[:, span]
        values = own[:, 0] if component.is_single else np.einsum("ij,ij->i", component.matrix.to_dense(), own)
        result[0, component.parameter] += component.sign * values
        result[component.parameter, 0] += component.sign * values
    result[0, 0] += errors.variances[rows] - np.einsum("ij,ij->i", with_parameters, slopes)
    return result


class _MixedSurvreg(MixedLikelihood):
    """The loss is the mean of those at two locations, one posterior standard deviation either side of the mean.

    With the effects merely maximised over, the scale would be too small by the share of the rows that they use up.
    """

    integrates = True

    def __init__(self, entry: Entry, rows: Rows, layout: ParameterLayout) -> None:
        self._loss = loss_of(entry, rows.y, rows.weights)
        self._layout = layout
        self._nodes = [np.zeros(len(rows))]
        self.unit = float(self._loss.weights.mean())
        self.events = float(self._loss.weights @ rows.y.event)
        self.sign = int(entry.direction)

    def set_posterior(self, shift: np.ndarray, variance: np.ndarray) -> None:
        sd = np.sqrt(variance)
        self._nodes = [shift - sd, shift + sd]

    def _scores(self, parameters: np.ndarray, added: np.ndarray) -> np.ndarray:
        scores = self._layout.scores(parameters)
        scores[0] += added
        return scores

    def evaluate(self, parameters: np.ndarray, added: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        at_nodes = [self._loss.rows(self._scores(parameters, added + node)) for node in self._nodes]
        slopes = np.mean([own for _, own in at_nodes], axis=0)
        value = np.mean([values.sum() for values, _ in at_nodes])
        return float(value), self._layout.gradient(slopes), slopes[0]

    def loglik(self, parameters: np.ndarray, added: np.ndarray) -> float:
        return -float(self._loss.rows(self._scores(parameters, added))[0].sum())

    def curvature(self, parameters: np.ndarray, added: np.ndarray, levels: Levels) -> Curvature:
        second = self._loss.curvature(self._scores(parameters, added + self._nodes[0]))
        for node in self._nodes[1:]:
            second += self._loss.curvature(self._scores(parameters, added + node))
        second /= len(self._nodes)
        cross = np.empty((levels.count, self._layout.size))
        for component, span in self._layout.spans:
            weights = component.sign * second[0, component.parameter]
            if component.is_single:
                cross[:, span.start] = levels.by_level(weights)
            else:
                cross[:, span] = levels.matrix.cross(component.matrix, weights)
        return Curvature(fixed=self._layout.products(lambda j, k: second[j, k]), cross=cross, weights=second[0, 0])
