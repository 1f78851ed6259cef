"""Maximum likelihood with random effects, which may be too many for a covariance matrix.

docs/methods/random-effects.md gives the reasoning.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, cg

from survstat._util.errors import InputError
from survstat.linear.effects import GammaPrior, GaussianPrior, prior_of
from survstat.linear.penalty import Penalty, StrengthSearch
from survstat.optimize.bordered import BorderedFactor
from survstat.optimize.cholesky import Cholesky
from survstat.optimize.levels import Curvature, Levels
from survstat.optimize.likelihood import PenalisedFit, Point, run_round

_FIRST_VARIANCE = 0.25  # where the search begins, in units of the inverse of one event's information
_AIC_VARIANCES = (1e-8, 100.0)  # between which AIC is minimised, in the same units
_MOST_VARIANCE = 1e6  # in the same units. A search that passes this has no end
_ABSORBED = 1e-8  # the share of a term's degrees of freedom, below which all that other terms leave it is rounding
_AIC_TOLERANCE = 1e-3  # in the log of the variance
_MOST_REFITS = 100  # in the search for the variances, which usually takes under 10
_ROUND_LENGTH = 30  # iterations of L-BFGS-B, after which a fresh Hessian is worth its cost
_FINISHED = 1e-9  # Newton's decrement, within which one more Newton step leaves only rounding
_ROUNDING = 16 * math.ulp(1)  # the relative error of a sum over many rows
_SLACK = 10  # a round judges the decrement by an older Hessian, so the new one's may be this much larger
_SOLVE_TOLERANCE = 1e-4  # of conjugate gradients. The information's error is about its square
_MOST_SOLVE_STEPS = 50  # of conjugate gradients, which usually take under 5
# R's diagonal can leave a covariate that is constant in each of a few large groups no information at all. It is used
# only while it leaves this share in every direction, so that no standard error is 30% too large.
_LEAST_INFORMATION_KEPT = 0.6


class MixedLikelihood(ABC):
    """What the solver needs of a model: its loss when something is added to each row's linear predictor.

    Attributes
    ----------
    unit : float
        The mean case weight.
    events : float
        The weighted number of events.
    sign : int
        That of an effect which raises the risk.
    symmetric : bool
        Whether a group's log-likelihood is about symmetric in its effect, as with odds, rather than as with hazards.
    is_true : bool
        False for a pseudo-likelihood, whose ratio is no test.
    integrates : bool
        Whether the loss is averaged over the effects' posterior, which `set_posterior` gives it.
    """

    unit: float
    events: float
    sign: int = 1
    symmetric: bool = False
    is_true: bool = True
    integrates: bool = False

    @abstractmethod
    def evaluate(self, parameters: np.ndarray, added: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Minus the log-likelihood, and its gradients in the `parameters` and in what is `added` to each row."""

    @abstractmethod
    def curvature(self, parameters: np.ndarray, added: np.ndarray, levels: Levels) -> Curvature:
        """The second derivatives of that."""

    def loglik(self, parameters: np.ndarray, added: np.ndarray) -> float:
        """The log-likelihood, given the effects."""
        return -self.evaluate(parameters, added)[0]

    def set_posterior(self, shift: np.ndarray, variance: np.ndarray) -> None:
        """Take each row's sum of effects to have this variance, about a mean that is so far from the estimate."""
        raise NotImplementedError


class Effects(NamedTuple):
    """The estimates of one random term. The last two fields end with an entry for a new group.

    A prediction's error from the effect is `residual_variances`, less `slopes` times that of the model's parameters.
    """

    variance: float
    df: float
    values: np.ndarray
    se: np.ndarray
    residual_variances: np.ndarray
    slopes: np.ndarray


class MixedFit(NamedTuple):
    """Where a fit with random effects ended."""

    fit: PenalisedFit  # of the model's own parameters. Its log-likelihood is given the effects, and its df has theirs
    effects: list[Effects]
    integrated_loglik: float
    added: np.ndarray  # to each row's linear predictor
    regression: np.ndarray  # minus the derivative of the best effects in the parameters, as levels x parameters
    prior: np.ndarray  # the curvature of each level's penalty
    among: np.ndarray | None  # the effects' covariance, if a term shows them among the coefficients


def fit_mixed(model: MixedLikelihood, levels: Levels, plain: PenalisedFit, maxit: int) -> MixedFit:
    """Add random effects to a `plain` fit, which has shown the parameters that are aliased or diverging.

    `maxit` is for each set of variances.
    """
    levels.check_size(len(plain.optimum.parameters))
    by_aic = [k for k, term in enumerate(levels.terms) if term.method in ("aic", "caic")]
    if len(by_aic) > 1:
        raise InputError(f"only one frailty can be chosen by AIC: give {levels.terms[by_aic[1]].label} theta or df")
    try:
        solver = _Solver(model, levels, plain, maxit)
        if by_aic and maxit:
            solver.minimise_aic(by_aic[0])
        else:
            solver.tune()
        return solver.result()
    except (FloatingPointError, np.linalg.LinAlgError):
        raise InputError(
            f"the likelihood overflows with {' + '.join(term.label for term in levels.terms)}, as the effects grow "
            "without limit: fix a smaller variance with frailty(..., theta = ), or remove the term"
        ) from None


class _Solver:
    """The estimates so far, from which each further fit starts. The model's own parameters come before the effects."""

    def __init__(self, model: MixedLikelihood, levels: Levels, plain: PenalisedFit, maxit: int) -> None:
        self._model = model
        self._levels = levels
        self._plain = plain
        self._maxit = maxit
        self._p = len(plain.optimum.parameters)
        self._free = ~plain.optimum.aliased
        self._penalty = plain.penalty
        self._estimates = np.concatenate([plain.optimum.parameters, np.zeros(levels.count)])
        self._iterations = plain.optimum.iterations
        self._converged = False
        self._measure()
        self._unit_variance = model.events / max(np.abs(self._curvature.weights).sum(), np.finfo(float).tiny)
        priors = [
            prior_of(term, self._p + np.r_[span], _FIRST_VARIANCE * self._unit_variance, model.sign, model.symmetric)
            for term, span in zip(levels.terms, levels.spans, strict=True)
        ]
        self._set_priors(priors)
        self._refuse_absorbed_terms()

    def _refuse_absorbed_terms(self) -> None:
        """Refuse to estimate the variance of groups whose differences the rest of the model already has."""
        held = np.concatenate([np.zeros(self._p), self._held_variances()])
        for term, prior in zip(self._levels.terms, self._priors, strict=True):
            df = abs(prior.level_df(self._estimates, self._factor.variances).sum())
            if term.method != "fixed" and df < _ABSORBED * prior.level_df(self._estimates, held).sum():
                raise InputError(
                    f"the variance of {term.label} cannot be estimated, since strata or other terms already give each "
                    "of its groups an effect: remove it, or them"
                )

    def _split(self, estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's own parameters, and what the effects add to each row."""
        return estimates[: self._p], self._levels.by_row(estimates[self._p :])

    def _objective(self, estimates: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient, slopes = self._model.evaluate(*self._split(estimates))
        gradient = np.concatenate([gradient, self._levels.by_level(slopes)])
        for penalty in (self._penalty, Penalty(self._priors)):
            value += penalty.value(estimates)
            gradient += penalty.gradient(estimates)
        return value, gradient

    def _measure(self) -> None:
        """Find the loss's curvature at the estimates."""
        self._curvature = self._model.curvature(*self._split(self._estimates), self._levels)
        if not np.isfinite(self._curvature.fixed.sum() + self._curvature.weights.sum()):
            raise FloatingPointError("the curvature is not finite")
        self._level_weights = np.maximum(self._levels.by_level(self._curvature.weights), 0)
        self._information = self._levels.information(self._curvature)

    def _set_priors(self, priors: Sequence[GaussianPrior]) -> None:
        """Factor the last curvature under these priors."""
        self._priors = tuple(priors)
        self._prior = np.concatenate([prior.curvature(self._estimates) for prior in priors])
        self._fixed = self._penalty.added_to(self._curvature.fixed)
        self._factor = self._levels.factor(
            self._information, self._curvature.cross, self._fixed, self._prior, self._free
        )

    def _held_variances(self) -> np.ndarray:
        """Each effect's variance if all else, even a baseline, were known."""
        return 1 / (self._level_weights + self._prior)

    @property
    def _is_conjugate(self) -> bool:
        """Whether there is only a gamma frailty. With proportional hazards, `_held_variances` then make all exact."""
        return len(self._priors) == 1 and isinstance(self._priors[0], GammaPrior)

    def _point(self) -> Point:
        """The objective at the estimates. A model that `integrates` is first given the posterior there."""
        if self._model.integrates:
            held = self._held_variances()
            shifts = [prior.mean_shift(held[prior.positions - self._p]) for prior in self._priors]
            variances = self._levels.row_variances(self._factor, held)
            self._model.set_posterior(self._levels.by_row(np.concatenate(shifts)), variances)
        return Point(self._estimates, *self._objective(self._estimates))

    def _minimise(self) -> None:
        """Go to the optimum under the present penalties, by rounds of L-BFGS-B."""
        self._converged = False
        point = self._point()
        left = self._maxit
        while left > 0 and not self._converged:
            rounding = _ROUNDING * abs(point.value)
            tolerance = max(_FINISHED * self._model.unit, rounding)
            point, taken = run_round(self._objective, point, self._factor, tolerance, min(_ROUND_LENGTH, left))
            left -= max(taken, 1)
            self._iterations += taken
            self._estimates = point.parameters
            self._measure()
            self._set_priors(self._priors)
            if self._model.integrates:
                point = self._point()
            whitened = self._factor.whiten(point.gradient)
            self._converged = bool(whitened @ whitened / 2 <= _SLACK * tolerance)
        if self._converged and not self._plain.optimum.diverging.any():
            self._estimates = self._estimates - self._factor.unwhiten(whitened)

    def _reported_factor(self) -> BorderedFactor:
        """The factor that gives variances and degrees of freedom: R's, where that is wanted and sound."""
        curvature = self._curvature
        if curvature.diagonal is None or not self._levels.as_in_r:
            return self._factor
        diagonal = curvature.diagonal() + self._prior
        own = self._levels.diagonal_factor(diagonal, curvature.cross, self._fixed, self._free)
        finite = self._free & ~self._plain.optimum.diverging
        exact = Cholesky.forced(self._factor.columns(self._p)[: self._p], finite).inverse()
        sound = not finite.any() or Cholesky.of(own.schur - _LEAST_INFORMATION_KEPT * exact, finite) is not None
        return own if sound else self._factor

    def _correction(self) -> tuple[np.ndarray, float]:
        """What to add to the effects' variances, and to the log determinant, where `_factor` overstates information."""
        left, true = self._levels.diagonal_shares(self._curvature, self._information)
        df = 1 - self._prior * self._factor.variances[self._p :]
        change = 1 - (1 - true) * np.clip(df / left, 0, 1 - np.finfo(float).eps)  # in the penalised information
        return df * (1 - true / change) / self._prior, float(left @ np.log(change))

    def _variances(self, factor: BorderedFactor) -> np.ndarray:
        """Those of all the estimates, from the `_reported_factor`."""
        variances = factor.variances.copy()
        if factor is self._factor:
            variances[self._p :] += self._correction()[0]
        return variances

    def tune(self) -> None:
        """Fit until no penalty asks for another strength."""
        fixed_search = StrengthSearch()
        random_search = StrengthSearch()
        p = self._p
        for _ in range(_MOST_REFITS):
            self._minimise()
            if not self._converged:
                return
            if self._is_conjugate and self._priors[0].tuned:
                factor = self._reported_factor() if self._penalty else self._factor
                variances = np.concatenate([np.zeros(p), self._held_variances()])
            else:
                factor = self._reported_factor()
                variances = self._variances(factor)
            priors = random_search.next_penalty(Penalty(self._priors), self._estimates, variances)
            penalty = fixed_search.next_penalty(self._penalty, self._estimates[:p], factor.columns(p)[:p])
            if priors is None and penalty is None:
                return
            self._penalty = penalty or self._penalty
            self._set_priors(self._priors if priors is None else cast(tuple[GaussianPrior, ...], priors.terms))
            self._refuse_endless_search()
        self._converged = False

    def _refuse_endless_search(self) -> None:
        for prior in self._priors:
            if not prior.is_fixed and prior.strength * self._unit_variance * _MOST_VARIANCE < 1:
                cure = "give it fewer df" if prior.df else "fix it with frailty(..., theta = ), or remove the term"
                raise InputError(f"the variance of {prior.name} heads for infinity in these data: {cure}")

    def minimise_aic(self, k: int) -> None:
        """Choose the variance of term `k` by AIC, or by Hurvich and Tsai's corrected AIC, and tune the others."""
        corrected = self._levels.terms[k].method == "caic"
        events = self._model.events

        def half_aic(log_variance: float) -> float:
            priors = list(self._priors)
            priors[k] = priors[k].at(math.exp(-log_variance))
            self._set_priors(priors)
            self.tune()
            df = float(self._priors[k].level_df(self._estimates, self._variances(self._reported_factor())).sum())
            if corrected:
                df += (df + 1) * (df + 2) / max(events - df - 2, np.finfo(float).eps)
            return df - self._model.loglik(*self._split(self._estimates))

        bounds = np.log(np.multiply(_AIC_VARIANCES, self._unit_variance))
        half_aic(optimize.minimize_scalar(half_aic, bounds=bounds, options={"xatol": _AIC_TOLERANCE}).x)

    def _exact_columns(self) -> np.ndarray:
        """The columns of the inverse Hessian for the model's own parameters, by conjugate gradients."""
        p = self._p
        curvature = self._curvature
        product = curvature.product
        assert product is not None
        free = np.concatenate([self._free, np.ones(self._levels.count, dtype=bool)])

        def hessian_times(vector: np.ndarray) -> np.ndarray:
            own, by_row = self._split(vector)
            effects = self._levels.by_level(product(by_row)) + self._prior * vector[p:] + curvature.cross @ own
            return free * np.concatenate([self._fixed @ own + vector[p:] @ curvature.cross, effects])

        factor = self._factor
        size = len(factor.whiten(self._estimates))
        whitened = LinearOperator((size, size), lambda z: factor.whiten(hessian_times(factor.unwhiten(z))), dtype=float)
        columns = np.zeros((len(free), p))
        for j in np.flatnonzero(self._free).tolist():
            target = factor.whiten(np.eye(1, len(free), j)[0])
            solution = cg(whitened, target, rtol=_SOLVE_TOLERANCE, maxiter=_MOST_SOLVE_STEPS)[0]
            columns[:, j] = factor.unwhiten(solution)
        return columns

    def result(self) -> MixedFit:
        """The estimates, with their covariance."""
        p = self._p
        levels = self._levels
        plain = self._plain.optimum
        factor = self._reported_factor()
        approximate = factor is self._factor and levels.has_baseline and not levels.exact
        columns = self._exact_columns() if approximate and not plain.diverging.any() else factor.columns(p)
        covariance = (columns[:p] + columns[:p].T) / 2
        regression = -columns[p:] @ Cholesky.forced(covariance, self._free).inverse()
        variances = self._variances(factor)
        effects = [self._effects(prior, variances, regression) for prior in self._priors]
        parameters, added = self._split(self._estimates)
        loglik = self._model.loglik(parameters, added)
        optimum = plain._replace(
            parameters=parameters.copy(),
            value=self._penalty.value(parameters) - loglik,
            covariance=covariance,
            converged=self._converged and (factor.definite or bool(plain.diverging.any())),
            iterations=self._iterations,
        )
        fit = PenalisedFit.of(optimum, self._penalty)
        fit = fit._replace(df=fit.df + sum(each.df for each in effects))
        among = factor.columns(p + levels.count)[p:, p:] if levels.shown else None
        integrated = loglik - self._cost_of_effects()
        if not np.isfinite(integrated + covariance.sum() + variances.sum()):
            raise FloatingPointError("the estimates are not finite")
        return MixedFit(fit, effects, integrated, added, regression, self._prior, among)

    def _cost_of_effects(self) -> float:
        """What integrating the effects out takes from the log-likelihood, by Laplace's method."""
        held = self._held_variances()
        if self._is_conjugate:
            cost = -float(np.log(held).sum()) / 2
        else:
            cost = self._levels.log_determinant(self._factor, self._information, self._p) / 2
            cost += self._correction()[1] / 2
        for prior in self._priors:
            cost += prior.value(self._estimates) - prior.log_volume(held[prior.positions - self._p])
        return cost

    def _effects(self, prior: GaussianPrior, variances: np.ndarray, regression: np.ndarray) -> Effects:
        own = prior.positions - self._p
        held = self._held_variances()[own]
        residual_variances = np.append(held, 0)
        slopes = np.pad(regression[own], ((0, 1), (0, 0)))
        if self._levels.has_baseline:
            # The baseline has absorbed the effects' mean, so a prediction errs as its effect less that mean does.
            weights = np.maximum(self._level_weights[own], np.finfo(float).tiny)
            shrinkage = self._prior[own] * held
            mean_variance = max(1 / (weights @ shrinkage) - 1 / weights.sum(), 0)
            residual_variances += np.append(shrinkage, 1) ** 2 * mean_variance
            residual_variances[:-1] = np.maximum(residual_variances[:-1] - (1 - shrinkage**2) / weights.sum(), 0)
            slopes -= weights @ slopes[:-1] / weights.sum()
        return Effects(
            variance=1 / prior.strength,
            df=max(float(prior.level_df(self._estimates, variances).sum()), 0.0),
            values=self._estimates[prior.positions],
            se=np.sqrt(variances[prior.positions]),
            residual_variances=residual_variances,
            slopes=slopes,
        )
